"""Selection of a vine's edges and pair copulas, tree by tree."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklar.copulas.families.basic import Independence
from sklar.copulas.vines.likelihood import split_columns
from sklar.copulas.vines.recursion import TreeInputs
from sklar.copulas.vines.structure import Edge
from sklar.inference.observations import Observations
from sklar.inference.pair_batch import PairBatch, compute_unit_mean_weights
from sklar.inference.vines.candidates import PairCandidates
from sklar.inference.vines.criteria import VineCriterion
from sklar.inference.vines.estimator import FittedTree, create_vine
from sklar.inference.vines.latent import LatentCells
from sklar.inference.vines.pair_selection import PairCopulaSelector, PairEstimate
from sklar.inference.vines.structure import StructureRule
from sklar.numerics.parallel.jobs import track_progress
from sklar.numerics.parallel.threads import map_in_threads


class SelectedVine(NamedTuple):
    """The selected trees, their log-likelihood, and that log-likelihood minus the criterion's penalties."""

    trees: list[FittedTree]
    loglik: float
    score: float


@dataclass(frozen=True)
class VineSelector:
    """The settings of `fit_vine` that do not depend on the structure."""

    candidates: PairCandidates
    criterion: VineCriterion
    max_tree_count: int
    stops_early: bool

    def select_vine(self, data: Observations, rule: StructureRule, label: str | None = None) -> SelectedVine:
        """Select the edges by `rule`, and their copulas by the criterion. `label` names a progress bar."""
        selected, cells = self.select_trees(data, rule, label), LatentCells(data)
        if not cells.coarse_mask:
            return selected
        # With latent values, the edges' log-likelihoods do not add up to the vine's.
        with np.errstate(all="ignore"):
            loglik = cells.estimate_loglik(create_vine(selected.trees))
        return SelectedVine(selected.trees, loglik, selected.score + (loglik - selected.loglik))

    def select_trees(self, data: Observations, rule: StructureRule, label: str | None = None) -> SelectedVine:
        """Like `select_vine`, with the sum of the edges' log-likelihoods, which needs no integral, as `loglik`."""
        weights, scale = compute_unit_mean_weights(data), data.row_count / data.sample_size
        penalty = scale * self.criterion.parameter_penalty  # the searches use weights of mean 1
        inputs, levels = (
            TreeInputs.from_columns(split_columns(data.values)),
            list[tuple[FittedTree, float, float]](),
        )
        cells, fitted_edges, placeholder = LatentCells(data), list[Edge](), Independence()
        for index in track_progress(range(self.max_tree_count), label):
            edge_penalty = scale * self.criterion.compute_edge_penalty(index + 1)
            selector = PairCopulaSelector(self.candidates, weights, penalty, edge_penalty)
            with np.errstate(all="ignore"):
                edges = [Edge(*key, placeholder) for key in rule.select_edges(inputs, index, selector)]
                latent = _select_latent_copulas(cells, fitted_edges, edges, selector)
                tree, loglik = _fit_tree(inputs, edges, selector, latent)
                inputs = inputs.propagate_through(tree.edges)
            fitted_edges += tree.edges
            score = loglik - sum(
                penalty * estimate.degrees_of_freedom + edge_penalty * (not edge.independent)
                for edge, estimate in zip(*tree, strict=True)
            )
            parameterless_count = sum(estimate.degrees_of_freedom == 0 for estimate in tree.estimates)
            is_last = self.stops_early and score <= penalty * parameterless_count
            if not (is_last and index and score <= 0):
                levels.append((tree, loglik / scale, score / scale))
            if is_last:
                break
        while len(levels) > 1 and all(edge.independent for edge in levels[-1][0].edges):
            levels.pop()
        trees, logliks, scores = zip(*levels, strict=True)
        return SelectedVine(list(trees), sum(logliks), sum(scores))


def _select_latent_copulas(
    cells: LatentCells, earlier_edges: list[Edge], edges: list[Edge], selector: PairCopulaSelector
) -> dict[int, PairEstimate]:
    """Select the copulas of those `edges` that are given a coarse column, and return them by index."""

    @np.errstate(all="ignore")
    def select_copula(k: int) -> PairEstimate | None:
        batch = cells.create_edge_batch(earlier_edges, edges[k])
        return None if batch is None else selector.select_for_particles(batch)

    indices = [k for k, edge in enumerate(edges) if edge.mask & cells.coarse_mask]
    estimates = zip(indices, map_in_threads(select_copula, indices), strict=True)
    return {k: estimate for k, estimate in estimates if estimate}


def _fit_tree(
    inputs: TreeInputs, edges: list[Edge], selector: PairCopulaSelector, latent: dict[int, PairEstimate]
) -> tuple[FittedTree, float]:
    """Select the copulas that are not in `latent`. Return the tree and the sum of its edges' log-likelihoods."""
    pairs = {k: inputs.get_edge_inputs(edge) for k, edge in enumerate(edges) if k not in latent}
    estimates = latent | dict(zip(pairs, selector.select_copulas(list(pairs.values())), strict=True))
    tree = FittedTree.from_estimates(edges, [estimates[k] for k in range(len(edges))])
    # A batched search only predicts the gain of its last step, so the likelihood is evaluated again where it is cheap.
    loglik = sum(
        latent[k].score + selector.penalty * latent[k].degrees_of_freedom
        if k in latent
        else PairBatch(*pairs[k], selector.weights).compute_logliks(edge.copula)
        for k, edge in enumerate(tree.edges)
        if not edge.independent
    )
    return tree, float(loglik)
