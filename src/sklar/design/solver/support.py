"""Reduction of the exchange algorithm's pool to a few distinct support points, within the certified efficiency."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from sklar.design.estimability import EstimableSubspace
from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.interior_point import run_interior_point
from sklar.design.solver.objective import DesignObjective, SettingTerms, sum_weighted
from sklar.design.solver.singular import align_singular_support
from sklar.design.solver.weights import find_feasible_support
from sklar.design.spaces import Box
from sklar.numerics.types import Array, FloatArray, IntArray

_MAX_EXCESS = 1e-7  # relative to a limit's typical excess
_NEGLIGIBLE_WEIGHT = 2e-3
_MAX_MERGE_DISTANCE = 0.02  # relative to the range of each factor


@dataclass(frozen=True)
class Support:
    """A design of the free trials, evaluated by the models themselves. `value` is -inf if it violates a limit."""

    settings: FloatArray
    weights: FloatArray
    criterion_values: FloatArray
    value: float
    is_singular: bool


def select_support(
    grid: InformationGrid,
    objective: DesignObjective,
    points: Array,
    weights: FloatArray,
    min_value: float,
    tolerance: float,
) -> Support:
    """Return a small support whose objective exceeds `min_value`, or else the best one."""
    best = None
    for settings in _iterate_supports(grid, points, weights):
        support = _optimize_support(grid, objective, settings, tolerance)
        if best is None or support.value > best.value:
            best = support
        if best.value > min_value:
            break
    assert best is not None
    while True:
        reduced = (_optimize_support(grid, objective, x, tolerance) for x in _iterate_reductions(grid, best))
        if (smaller := next((item for item in reduced if item.value > min_value), None)) is None:
            return best
        best = smaller


def evaluate_support(
    grid: InformationGrid,
    objective: DesignObjective,
    settings: FloatArray,
    terms: SettingTerms,
    weights: FloatArray,
) -> Support:
    """Evaluate the design with the proportions `weights` of the trials. `terms` is not whitened."""
    shares = weights * terms.costs / (weights @ terms.costs)
    information = [sum_weighted(m, shares) for m in terms.matrices]
    values = np.array(
        [criterion.evaluate(m) for criterion, m in zip(grid.criteria, information, strict=True)]
    )
    is_feasible = np.all(shares @ terms.excess <= _MAX_EXCESS * grid.excess_scales)
    is_singular = any(EstimableSubspace.from_information(m).null_space.size for m in information)
    value = float(objective.combine_values(values)) if is_feasible else -np.inf
    return Support(settings, weights / weights.sum(), values, value, is_singular)


def _optimize_support(
    grid: InformationGrid, objective: DesignObjective, settings: FloatArray, tolerance: float
) -> Support:
    terms = grid.problem.evaluate_settings(settings)
    whitened = grid.whiten(terms)
    indices: IntArray = np.arange(len(terms))
    shares: FloatArray = np.ones(len(terms))
    if find_feasible_support(whitened.excess) is not None:
        indices, shares = _find_sparse_weights(objective, whitened, tolerance)
    terms = terms.select(indices)
    return evaluate_support(grid, objective, settings[indices], terms, shares / terms.costs)


def _iterate_supports(grid: InformationGrid, points: Array, weights: FloatArray) -> Iterator[FloatArray]:
    """Yield candidate supports as settings, from the most merged and rounded to the pool itself."""
    if not grid.is_finite:
        for max_distance, min_weight in [(1.01, 1e-4), (1.01, 1e-6), (0.3, 1e-6), (0.03, 1e-6)]:
            support = grid.merge_clusters(
                points[weights > min_weight], weights[weights > min_weight], max_distance
            )
            if (aligned := align_singular_support(grid, support)) is None:
                yield grid.to_rounded_settings(support, max_distance / 100)
            yield grid.to_rounded_settings(support if aligned is None else aligned, 1e-5)
    for min_weight in (1e-6, 1e-9, 0):
        yield np.unique(grid.space.to_settings(points[weights > min_weight]), axis=0)


def _iterate_reductions(grid: InformationGrid, support: Support) -> Iterator[FloatArray]:
    """Yield the settings without a point of negligible weight, or with two nearby points merged."""
    settings, weights = support.settings, support.weights
    if weights.min() < _NEGLIGIBLE_WEIGHT:
        yield np.delete(settings, weights.argmin(), axis=0)
    if not isinstance(space := grid.space, Box):
        return
    restrictions, count = grid.problem.restrictions, len(settings)
    targets = np.concatenate([settings, restrictions.minimum_settings])
    coordinates = space.to_coordinates(targets)
    distances = np.abs(coordinates[:count, None] - coordinates).max(axis=-1)
    is_fixed = (distances[:, count:] == 0).any(axis=1)
    for i, j in np.argwhere(np.triu(distances < _MAX_MERGE_DISTANCE, 1)):
        if j >= count and not is_fixed[i]:
            yield np.concatenate([np.delete(settings, i, axis=0), targets[[j]]])
        elif j < count:
            yield np.delete(settings, i if weights[i] < weights[j] else j, axis=0)
            centroid = np.average(coordinates[[i, j]], axis=0, weights=weights[[i, j]], keepdims=True)
            if grid.contains(centroid).all() and not is_fixed[[i, j]].any():
                merged = grid.to_rounded_settings(centroid, 1e-3)
                yield np.concatenate([np.delete(settings, [i, j], axis=0), merged])


def _find_sparse_weights(
    objective: DesignObjective, terms: SettingTerms, tolerance: float
) -> tuple[IntArray, FloatArray]:
    """Return a support and its optimal weights. If the optimum is not unique, NNLS selects a sparse one."""
    weights = run_interior_point(objective, terms, tolerance / 10)[0]
    moments = np.column_stack(
        [*(m.reshape(len(m), -1) for m in terms.matrices), terms.excess, np.ones(len(weights))]
    )
    left_vectors, singular_values, _ = np.linalg.svd(moments, full_matrices=False)
    basis = left_vectors[:, singular_values > 1e-7 * singular_values[0]]
    if basis.shape[1] < len(weights):
        weights = nnls(basis.T, weights @ basis, maxiter=100 * len(weights))[0]
    indices = np.flatnonzero(weights > min(tolerance, 1e-8))
    return indices, weights[indices] / weights[indices].sum()
