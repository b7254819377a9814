"""The vine among the candidates: its selection, and the exact likelihood of its first tree."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sklar.autofit.dependence_selection.held_out import compute_edge_selection_cost
from sklar.autofit.dependence_selection.separation import regularize_separated_fit
from sklar.autofit.policy import SelectionPolicy
from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.vines.likelihood import split_columns
from sklar.copulas.vines.recursion import compute_pair_log_ratios, iterate_edge_inputs
from sklar.copulas.vines.vine import Vine
from sklar.core.intervals import IntervalData
from sklar.inference.fit import Fit
from sklar.inference.fit_copula import fit_copula
from sklar.inference.observations import Observations, get_subsample_index
from sklar.inference.vines.candidates import PairCandidates
from sklar.inference.vines.criteria import VineCriterion
from sklar.inference.vines.estimator import StepwiseVineEstimator, create_vine_fit
from sklar.inference.vines.fit import fit_vine
from sklar.inference.vines.graphs import find_maximum_spanning_tree
from sklar.inference.vines.selection import VineSelector
from sklar.inference.vines.structure import EDGE_WEIGHT_FUNCTIONS, GreedyStructure
from sklar.numerics.types import FloatArray

# Limits on the cost of a fit.
_MAX_EDGE_COUNT, _MIN_TREE_COUNT = 600, 3
_MAX_MARKOV_TREE_ROWS = 3000


def select_vine(
    u: FloatArray, weights: FloatArray | None, lower: FloatArray | None, policy: SelectionPolicy
) -> Fit:
    """Select a vine by AIC, and keep the set of its edges that maximises the held-out log-likelihood."""
    truncation = max(_MIN_TREE_COUNT, _MAX_EDGE_COUNT // u.shape[1])
    fit = fit_vine(
        u, truncation=truncation, edge_weight="rho", weights=weights, weight_type="frequency", lower=lower
    )
    data, vine = Observations.from_table(u, lower, weights, "frequency"), fit.model
    net_gains = {
        index: data.sum_logliks(compute_pair_log_ratios(*inputs)) - len(edge.copula.params)
        for index, (edge, inputs) in enumerate(
            zip(vine.edges, iterate_edge_inputs(vine.tiers, split_columns(data.values)), strict=True)
        )
        if not edge.independent
    }
    order = sorted(net_gains, key=lambda index: -net_gains[index])
    costs = [compute_edge_selection_cost(count, vine.dim, policy) for count in range(len(order) + 1)]
    kept_count = int(np.argmax(np.cumsum([0, *(net_gains[index] for index in order)]) - costs))
    if kept_count == len(order):
        return fit
    pruned = replace_edge_copulas(vine, dict.fromkeys(order[kept_count:], Independence()))
    tree_count = max((edge.tree for edge in pruned.edges if not edge.independent), default=1)
    return StepwiseVineEstimator(pruned.truncate(tree_count)).fit(data)


def fit_markov_tree(intervals: IntervalData) -> Fit | None:
    """Select a vine of one tree by AIC, from families with a fast cdf. Its `loglik` is the sum over its edges.

    Returns:
        `None` if a column is constant in the subsample, as a rare binary value may make it.
    """
    sample = intervals[:, get_subsample_index(intervals.upper.shape[1], _MAX_MARKOV_TREE_ROWS)]
    if not np.ptp(sample.midpoints, axis=1).all():
        return None
    data = Observations.from_table(sample.upper.T, sample.lower.T)
    selector = VineSelector(PairCandidates((Clayton, Gumbel, Frank), True, {}), VineCriterion(1.0), 1, False)
    rule = GreedyStructure(find_maximum_spanning_tree, EDGE_WEIGHT_FUNCTIONS["tau"])
    selected = selector.select_trees(data, rule)
    return create_vine_fit(data, selected.trees, selected.loglik)


def fit_coarse_edges(vine: Vine, intervals: IntervalData, policy: SelectionPolicy) -> dict[int, Copula]:
    """Fit by exact likelihood the first tree's edges whose ties make EM slow, and return them by edge index.

    A pair with missing cells is left to EM, since its complete rows may be a biased sample.
    """
    widths, copulas = intervals.widths, {}
    is_coarse = (widths**2).mean(axis=1) > policy.min_reselection_information_loss
    is_eligible = (widths < 1).all(axis=1) & (np.ptp(intervals.midpoints, axis=1) > 0)
    for index, edge in enumerate(vine.tiers[0]):
        columns = [edge.first, edge.second]
        if not edge.independent and is_coarse[columns].any() and is_eligible[columns].all():
            pair = intervals[columns]
            fit = fit_copula(pair.upper.T, edge.copula, lower=pair.lower.T)
            copulas[index] = regularize_separated_fit(fit, pair).model
    return copulas


def replace_edge_copulas(vine: Vine, copulas: Mapping[int, Copula]) -> Vine:
    """Return the vine with other pair copulas at these indices of `vine.edges`."""
    edges = iter(replace(edge, copula=copulas.get(k, edge.copula)) for k, edge in enumerate(vine.edges))
    trees = [[next(edges) for _ in tier] for tier in vine.tiers]
    return Vine([[(edge.first, edge.second, edge.copula) for edge in tree] for tree in trees])
