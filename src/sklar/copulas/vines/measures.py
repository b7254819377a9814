"""Monte Carlo estimates of dependence measures for all pairs of a vine's columns at once."""

from collections.abc import Sequence

import numpy as np

from sklar.copulas.vines.sequential import VariableStep, VineConditional, plan_recursion
from sklar.copulas.vines.structure import Edge, find_sampling_order
from sklar.numerics.folded import below, fold
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import FloatArray, IntArray

_COMPARISONS_PER_ROW = 64  # adds an error of 0.0007 to that of comparing all pairs of rows
_TAIL_LEVELS = (1e-200, 1e-280)
_CONVERGENCE_RTOL = 0.01  # a ratio that changes more than this between the two levels has no limit
_EVALUATION_BUDGET = 2**22  # draws times columns times edges
_LOG2_DRAW_COUNT_RANGE = (7, 14)
_MIN_THREADED_DRAW_COUNT = 2**11  # with fewer, threads mostly wait for the GIL
_NEGLIGIBLE_RATIO = 1e-9
_TASK_COUNT = 8  # fixed, so that the order of summation does not depend on the thread count


def estimate_kendall_matrix(u: FloatArray) -> FloatArray:
    """Estimate Kendall's tau by an incomplete U-statistic: matrix products replace one sort per pair."""
    u, total = np.random.default_rng(0).permutation(u.astype(np.float32)), np.zeros((u.shape[1],) * 2)
    for shift in range(1, _COMPARISONS_PER_ROW + 1):
        signs = np.sign(u - np.roll(u, shift, axis=0))
        total += signs.T @ signs
    return total / np.sqrt(np.outer(total.diagonal(), total.diagonal()))


def estimate_tail_matrices(edges: Sequence[Edge], dim: int) -> FloatArray:
    """Estimate the lower and upper tail dependence coefficients, with shape (2, dim, dim).

    Far in a tail, ratios of distances to the corner do not depend on the level. Fix one column at distance q, and let
    y be q over each drawn column's distance. The coefficient of columns j and k is the mean of min(y_j, y_k) / sum(y),
    summed over the choices of the fixed column, so each draw informs every pair that it takes into the tail.
    """
    draw_count = 1 << int(np.clip(np.log2(_EVALUATION_BUDGET / (dim * len(edges))), *_LOG2_DRAW_COUNT_RANGE))
    points = below(sample_sobol(draw_count, dim - 1, 0))

    def sum_given(columns: IntArray) -> FloatArray:
        totals = np.zeros((2, dim, dim))
        for column in columns.tolist():
            # Each column shifts the points differently, so that the errors of the terms are independent.
            uniforms = fold((points + np.random.default_rng(column).random((dim - 1, 1))) % 1)
            order = find_sampling_order(edges, dim, [column])
            with np.errstate(all="ignore"):
                ratios = _sample_tail_ratios(plan_recursion(edges, order), uniforms)[np.argsort(order)]
            for side, total in enumerate(totals):
                _add_pairwise_minima(ratios[:, side] / ratios[:, side].sum(axis=0), total)
        return totals

    tasks, is_threaded = np.array_split(np.arange(dim), _TASK_COUNT), draw_count >= _MIN_THREADED_DRAW_COUNT
    totals = np.sum(map_in_threads(sum_given, tasks, is_threaded), axis=0)
    scales = np.sqrt(totals.diagonal(axis1=1, axis2=2))
    return np.round(totals / (scales[:, :, None] * scales[:, None]), 6)


def _sample_tail_ratios(steps: list[VariableStep], uniforms: FloatArray) -> FloatArray:
    """Draw y for each step's column, given the first in each tail, with shape (dim, 2, draws)."""
    conditional, levels = VineConditional(steps), np.multiply.outer(_TAIL_LEVELS, [[1], [-1]])
    columns = np.empty((len(steps), 2, 2, uniforms.shape[1]))
    columns[0], columns[1:] = levels, uniforms[:, None, None]
    for column in columns:
        column[...] = conditional.condition_on_quantile(column.copy())
    ratios, limits = (np.abs(levels) / below(np.sign(levels) * columns)).swapaxes(0, 1)
    return np.where(np.abs(limits - ratios) <= _CONVERGENCE_RTOL * ratios, limits, 0)


def _add_pairwise_minima(values: FloatArray, total: FloatArray) -> None:
    """Add to `total[j, k]` the sum over draws of the minimum of `values[j]` and `values[k]`."""
    from scipy.spatial.distance import pdist, squareform

    sums = values.sum(axis=1)
    active = np.flatnonzero(sums > _NEGLIGIBLE_RATIO)
    distances = squareform(pdist(values[active], "cityblock"))  # 2 min(a, b) = a + b - |a - b|
    total[np.ix_(active, active)] += np.maximum(np.add.outer(sums[active], sums[active]) - distances, 0) / 2
