"""Stepwise estimation of a vine whose trees, families and rotations are given."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.nonparametric.checkerboard import Checkerboard
from sklar.copulas.rotated import Rotated
from sklar.copulas.vines.likelihood import split_columns
from sklar.copulas.vines.recursion import TreeInputs, iterate_edge_inputs
from sklar.copulas.vines.structure import Edge
from sklar.copulas.vines.vine import Vine
from sklar.inference.estimators import LikelihoodEstimator, NonparametricEstimator, ParametricEstimator
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Estimator, FitMethod
from sklar.inference.maximum_likelihood import BatchedPairSearch
from sklar.inference.observations import Observations
from sklar.inference.pair_batch import (
    PairBatch,
    VineColumnPair,
    compute_unit_mean_weights,
    group_into_batches,
    to_observations,
)
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.standard_errors import compute_sandwich_stderr
from sklar.inference.vines.candidates import get_pair_search
from sklar.inference.vines.latent import LatentCells, compute_joint_stderr, fit_particles_by_em
from sklar.inference.vines.pair_selection import PairEstimate
from sklar.inference.vines.result import VineFit
from sklar.numerics.types import FloatArray

_REFIT_STDERR_ROW_COUNT = 5000


class FittedTree(NamedTuple):
    """One tree's edges, and the estimate behind each."""

    edges: list[Edge]
    estimates: list[PairEstimate]

    @classmethod
    def from_estimates(cls, edges: Sequence[Edge], estimates: list[PairEstimate]) -> FittedTree:
        """Replace each edge's copula by its estimate."""
        pairs = zip(edges, estimates, strict=True)
        return cls(
            [Edge(e.first, e.second, e.mask, estimate.create_copula()) for e, estimate in pairs], estimates
        )


@dataclass(frozen=True)
class StepwiseVineEstimator(ParametricEstimator):
    """Maximum likelihood edge by edge and tree by tree, starting from the template's parameters."""

    template: Vine

    def fit(self, data: Observations) -> VineFit:
        """Fit the template's parameters to `data`. Standard errors use a subsample of a long table."""
        with np.errstate(all="ignore"):
            trees = self._fit_trees(data)
            cells, vine = LatentCells(data), create_vine(trees)
            loglik = cells.estimate_loglik(vine) if cells.coarse_mask else data.compute_loglik(vine)
            return create_vine_fit(data, trees, loglik, _REFIT_STDERR_ROW_COUNT)

    def reestimate(self, data: Observations) -> Vine:
        """Return only the model. The caller sets `np.errstate`."""
        return create_vine(self._fit_trees(data))

    def _fit_trees(self, data: Observations) -> list[FittedTree]:
        inputs, weights = TreeInputs.from_columns(split_columns(data.values)), compute_unit_mean_weights(data)
        cells, trees = LatentCells(data), list[FittedTree]()
        for tier in self.template.tiers:
            earlier, estimates = [edge for tree in trees for edge in tree.edges], {}
            for k, edge in enumerate(tier):
                if not edge.independent and (batch := cells.create_edge_batch(earlier, edge)):
                    estimates[k] = _fit_particles(edge.copula, batch)
            others = {k: edge for k, edge in enumerate(tier) if k not in estimates}
            copulas, pairs = (
                [e.copula for e in others.values()],
                list(map(inputs.get_edge_inputs, others.values())),
            )
            estimates.update(zip(others, _fit_pair_copulas(copulas, pairs, weights), strict=True))
            trees.append(FittedTree.from_estimates(tier, [estimates[k] for k in range(len(tier))]))
            inputs = inputs.propagate_through(trees[-1].edges)
        return trees


def create_vine_fit(
    data: Observations,
    trees: Sequence[FittedTree],
    loglik: float,
    max_stderr_row_count: int | None = None,
) -> VineFit:
    """Assemble the result of a stepwise fit."""
    vine, fitted = create_vine(trees), [pair for tree in trees for pair in zip(*tree, strict=True)]
    boundary = tuple(
        edge.prefix + name for edge, estimate in fitted for name in estimate.find_boundary_names()
    )
    given = {column for edge in vine.edges if not edge.independent for column in edge.given}
    coarse_mask = LatentCells(data).coarse_mask
    return VineFit(
        vine,
        loglik,
        data.sample_size,
        sum(estimate.degrees_of_freedom for _, estimate in fitted),
        FitMethod.STEPWISE_LIKELIHOOD,
        all(estimate.converged for _, estimate in fitted),
        boundary,
        columns=data.names,
        errors=partial(compute_edge_stderr, data, vine, boundary, max_stderr_row_count),
        coarse=tuple(data.names[j] if data.names else j for j in sorted(given) if coarse_mask >> j & 1),
        estimator=StepwiseVineEstimator(vine),
    )


def compute_edge_stderr(
    data: Observations, vine: Vine, boundary: Collection[str] = (), max_row_count: int | None = None
) -> dict[str, float]:
    """Compute the standard errors of each edge's parameters.

    An edge treats the earlier trees as known, unless it is given a coarse column: it then depends strongly on them.
    """
    sample, coarse_mask = data.subsample(max_row_count or data.row_count), LatentCells(data).coarse_mask
    has_latent_edge = any(edge.mask & coarse_mask and edge.copula.params for edge in vine.edges)
    joint_errors = compute_joint_stderr(data, vine, boundary) if has_latent_edge else {}
    scale = (sample.sample_size / data.sample_size) ** 0.5
    errors: dict[str, float] = {}
    inputs = iterate_edge_inputs(vine.tiers, split_columns(sample.values))
    for edge, (copula, *pair) in zip(vine.edges, inputs, strict=True):
        if edge.mask & coarse_mask:
            errors |= {name: error for name, error in joint_errors.items() if name.startswith(edge.prefix)}
            continue
        space = ParameterSpace(copula, [name for name in copula.params if edge.prefix + name in boundary])
        edge_errors = compute_sandwich_stderr(
            to_observations(pair, sample.weights, sample.weight_type), space
        )
        errors |= {edge.prefix + name: scale * error for name, error in edge_errors.items()}
    return errors


def create_vine(trees: Sequence[FittedTree]) -> Vine:
    """Assemble the vine of the fitted trees."""
    return Vine([[(edge.first, edge.second, edge.copula) for edge in tree.edges] for tree in trees])


def _fit_particles(copula: Copula, batch: PairBatch) -> PairEstimate:
    if search := _find_pair_search(copula):
        return _fit_batch(search, [copula], batch)[0]
    estimator = _create_unbatched_estimator(copula)
    return PairEstimate.from_fit(fit_particles_by_em(estimator, batch)) if estimator else _keep_copula(copula)


def _fit_pair_copulas(
    copulas: list[Copula], pairs: list[VineColumnPair], weights: FloatArray
) -> list[PairEstimate]:
    estimates, indices_by_search = {}, defaultdict(list)
    for k, copula in enumerate(copulas):
        if search := _find_pair_search(copula):
            indices_by_search[search].append(k)
        elif estimator := _create_unbatched_estimator(copula):
            estimates[k] = PairEstimate.from_fit(estimator.fit(to_observations(pairs[k], weights)))
        else:
            estimates[k] = _keep_copula(copula)
    for search, members in indices_by_search.items():
        members.sort(key=lambda k: _get_quarter_turns(copulas[k]))
        for group in group_into_batches([pairs[k] for k in members]):
            indices = [members[position] for position in group]
            batch = PairBatch.from_pairs([pairs[k] for k in indices], weights)
            estimates.update(
                zip(indices, _fit_batch(search, [copulas[k] for k in indices], batch), strict=True)
            )
    return [estimates[k] for k in range(len(copulas))]


def _fit_batch(search: BatchedPairSearch, copulas: list[Copula], batch: PairBatch) -> list[PairEstimate]:
    """Maximise each pair's likelihood from its copula. The copulas must be sorted by rotation."""
    quarter_turns = np.array([_get_quarter_turns(copula) for copula in copulas])
    starts = np.array([search.to_point(copula.params) for copula in copulas])
    rotated = batch.rotate_pairs(np.arange(len(copulas)), quarter_turns)
    optima = search.maximize_likelihoods(rotated, np.full(len(copulas), -np.inf), starts)
    return [PairEstimate.from_point(search, *result) for result in zip(quarter_turns, *optima, strict=True)]


def _keep_copula(copula: Copula) -> PairEstimate:
    return PairEstimate(0.0, 0, lambda: copula)


def _create_unbatched_estimator(copula: Copula) -> Estimator | None:
    if is_nonparametric(family := type(copula)):
        options = {"bins": copula.matrix.shape} if isinstance(copula, Checkerboard) else {}
        return NonparametricEstimator(family, options)
    return LikelihoodEstimator(copula) if copula.params else None


def _get_quarter_turns(copula: Copula) -> int:
    return copula.degrees // 90 if isinstance(copula, Rotated) else 0


def _find_pair_search(copula: Copula) -> BatchedPairSearch | None:
    """Return the batched search whose space contains this copula, up to rotation."""
    base = copula.base if isinstance(copula, Rotated) else copula
    if not base.params:
        return None
    try:
        search = get_pair_search(type(base))  # type: ignore[arg-type]
    except ValueError:  # the class has no default member, as with a mixture
        return None
    if search.params.keys() != base.params.keys() or search.template.with_params(**base.params) != base:
        return None
    nearest = search.to_params(search.to_point(base.params))
    return search if np.allclose(list(nearest.values()), list(base.params.values())) else None
