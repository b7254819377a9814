"""The likelihood of rows with interval values under the distribution that a vine samples.

The recursion by differences takes a conditioning column's whole interval as one condition, whereas the vine conditions
on a point in it. Where the two differ, the likelihood is the mean weight of sequential importance sampling within the
intervals, which is integrated here for many rows at once by quasi-Monte Carlo.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sklar.copulas.conditioning.importance import SequentialImportanceSampler, create_importance_samplers
from sklar.copulas.conditioning.likelihood import (
    estimate_log_likelihood,
    estimate_log_means,
    integrate_plain_weights,
)
from sklar.copulas.evaluation import index_batch
from sklar.copulas.protocols import Conditionable
from sklar.copulas.vines.recursion import VineColumn
from sklar.copulas.vines.structure import Edge
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.folded import below, fold
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.numerics.weights import allocate_particles

# Up to this width, relative to its distance from 0 and 1, an interval conditions as a point does, to about its square.
_MAX_NARROW_WIDTH = 1e-3
# Up to this mean width, the recursion by differences biases an edge's Kendall's tau by less than about 0.01.
_MAX_FINE_WIDTH = 0.06
_WIDENED_HALF_WIDTH = 5e-5  # relative to the distance from 0 and 1; `h` differences still have 11 digits
# With fixed points, the rows share a budget. Each gets at least 8 points per column, or 128 if that is fewer.
_FIXED_POINT_BUDGET, _FIXED_POINTS_PER_COLUMN = 2**14, 8
_MAX_REQUIRED_POINT_COUNT, _MAX_FIXED_POINT_COUNT = 128, 1024
_POINT_COUNTS = (32, 128, 512, 2_048, 8_192, 32_768)
# The accepted relative standard error is this factor times the point count times the squared cost of a point, in
# evaluations of pair copulas. A row of five columns stops near 0.3%, and one of ten near 1.5%.
_TOLERANCE_FACTOR = 3e-8
_TOLERANCE_RANGE = (1e-4, 0.05)


def flag_coarse_columns(data: FoldedIntervalData, weights: FloatArray | None = None) -> BoolArray:
    """Flag the columns of `data`, of shape (dim, rows), whose intervals are too wide to condition on as a whole."""
    excess_widths = ~data.is_missing * (data.widths - _MAX_FINE_WIDTH)
    return (excess_widths.sum(axis=1) if weights is None else excess_widths @ weights) > 0


def flag_inexact_rows(
    edges: Sequence[Edge], data: FoldedIntervalData, approximate: bool = False
) -> BoolArray:
    """Flag the rows of `data`, of shape (dim, rows), for which the recursion by differences is not exact.

    It is exact if each interval enters one dependent edge at most, and is in the conditioning set of none.
    With `approximate`, it is also accepted if none of the other columns is coarse.
    """
    use_counts, conditioning_mask = np.zeros(len(data.upper), int), 0
    for edge in edges:
        if not edge.independent:
            use_counts[[edge.first, edge.second]] += 1
            conditioning_mask |= edge.mask
    shared = data[[j for j, count in enumerate(use_counts) if count > 1 or conditioning_mask >> j & 1]]
    if approximate and not flag_coarse_columns(shared).any():
        return np.zeros(data.upper.shape[1], bool)
    return (shared.is_censored & (shared.widths > _MAX_NARROW_WIDTH * np.abs(shared.midpoints))).any(axis=0)


def estimate_cell_log_likelihood(
    vine: Conditionable, data: FoldedIntervalData, approximate: bool = False
) -> FloatArray:
    """Estimate the log-likelihood of each row of `data`, of shape (dim, rows). The result is deterministic.

    With `approximate`, all rows share one order and a fixed number of points, which suits a sum to be maximised.
    """
    # A difference of conditional probabilities across a very narrow interval would cancel.
    cells = VineColumn(data).collapse_narrow_intervals().data
    if approximate:
        cells = widen_exact_values(cells)
    total = _integrate_on_fixed_points(vine, cells) if approximate else _integrate_to_tolerance(vine, cells)
    return total + (data.log_widths - cells.log_widths).sum(axis=0)


def widen_exact_values(cells: FoldedIntervalData) -> FoldedIntervalData:
    """Replace the exact values of each column that has intervals by narrow intervals, so that all rows are alike."""
    is_widened = cells.is_exact & ~cells.is_exact.all(axis=1, keepdims=True)
    half_widths = _WIDENED_HALF_WIDTH * np.abs(cells.upper)
    # A value within the half-width of 1/2 crosses the fold, which `fold` and `below` restore.
    lower, upper = (
        np.where(np.abs(u) > 0.5, fold(below(u)), u)
        for u in (cells.upper - half_widths, cells.upper + half_widths)
    )
    return FoldedIntervalData(
        np.where(is_widened, lower, cells.lower), np.where(is_widened, upper, cells.upper)
    )


def _integrate_on_fixed_points(vine: Conditionable, cells: FoldedIntervalData) -> FloatArray:
    mean_widths, (dim, row_count) = cells.widths.mean(axis=1), cells.upper.shape
    # Narrow cells come first. The rounding keeps the order constant under finite differences of the bounds.
    order = vine._get_sampling_order(np.argsort(np.floor(np.log(mean_widths)), kind="stable").tolist())
    fixed = frozenset(np.flatnonzero(mean_widths == 0).tolist())
    sampler = SequentialImportanceSampler(
        index_batch(vine, np.arange(row_count)[:, None]),
        cells.lower[..., None],
        cells.upper[..., None],
        order,
        fixed,
        frozenset(order) - fixed,
    )
    minimum = min(2 ** (_FIXED_POINTS_PER_COLUMN * dim - 1).bit_length(), _MAX_REQUIRED_POINT_COUNT)
    point_count = allocate_particles(_FIXED_POINT_BUDGET, row_count, minimum)
    return estimate_log_means(sampler, min(point_count, _MAX_FIXED_POINT_COUNT))


def _integrate_to_tolerance(vine: Conditionable, cells: FoldedIntervalData) -> FloatArray:
    total = np.empty(cells.upper.shape[1])
    for rows, sampler in _create_samplers(vine, cells):
        if sampler.latent_count:
            total[rows] = integrate_plain_weights(
                sampler, _POINT_COUNTS, partial(_compute_tolerance, sampler)
            )
        else:
            total[rows] = estimate_log_means(sampler, 1)
    rows = np.flatnonzero(np.isnan(total))
    if rows.size:  # their weights need a proposal that adapts to each row
        total[rows] = estimate_log_likelihood(
            index_batch(vine, rows), cells.lower[:, rows], cells.upper[:, rows]
        )
    return total


def _create_samplers(
    vine: Conditionable, cells: FoldedIntervalData
) -> Iterator[tuple[IntArray, SequentialImportanceSampler]]:
    """Group the rows by their sampling order: exact values first, and then the narrowest interval.

    A row's order depends on that row alone, and so does its estimate.
    """
    narrowest = np.where(cells.is_exact, np.inf, cells.widths).argmin(axis=0)
    for rows, sampler in create_importance_samplers(vine, cells.lower, cells.upper):
        for column in np.unique(narrowest[rows]).tolist():
            leading = [*sorted(sampler.fixed), column, *sorted(sampler.bounded - {column})]
            is_member = narrowest[rows] == column
            order = vine._get_sampling_order(leading)
            yield rows[is_member], replace(sampler.select_rows(is_member), order=order)


def _compute_tolerance(sampler: SequentialImportanceSampler, point_count: int, _: FloatArray) -> float:
    return float(np.clip(_TOLERANCE_FACTOR * point_count * sampler.particle_cost**2, *_TOLERANCE_RANGE))
