"""Smoothed order statistics, which describe a column without disclosing a value that only one row has."""

import numpy as np
from scipy.special import ndtri

from sklar.numerics.types import FloatArray

_BLOCK_SIZE = 5  # consecutive order statistics, of which the middle three are averaged


def smooth_order_statistics(values: FloatArray, counts: FloatArray, extrapolate: bool = False) -> FloatArray:
    """Replace each unique value by an interpolation between the trimmed means of blocks of order statistics.

    Args:
        values: One or more finite numbers, in increasing order.
        counts: The number of observations that each entry stands for. A value of two or more observations stays.
        extrapolate: Whether the outermost values continue along a normal tail, instead of equalling the outer means.
    """
    size, runs = values.size, np.append(0, np.cumsum(values[1:] > values[:-1]))
    is_repeated = np.bincount(runs, counts)[runs] >= 2
    scores = ndtri((np.arange(size) + 0.5) / size)
    if size <= _BLOCK_SIZE + 1:
        magnitude = np.abs(values).max() or 1.0
        smoothed = magnitude * (np.mean(values / magnitude) + np.std(values / magnitude) * scores)
        return np.where(is_repeated, values, smoothed)
    centers = np.linspace(2, size - 3, size // _BLOCK_SIZE + 1).round().astype(int)
    medians, knot_scores = values[centers], scores[centers]
    knots = medians + (values[centers - 1] - medians) / 3 + (values[centers + 1] - medians) / 3
    smoothed = np.interp(scores, knot_scores, knots)
    if extrapolate:
        slope = (knots[-1] - knots[0]) / (knot_scores[-1] - knot_scores[0])
        smoothed += slope * (scores - scores.clip(knot_scores[0], knot_scores[-1]))
    return np.where(is_repeated, values, smoothed)


def compute_trimmed_ranges(x: FloatArray, counts: FloatArray) -> FloatArray:
    """Return the lowest and highest value of each column, shape `(2, columns)`, or NaN for an empty column.

    An extreme that is a single observation is replaced by the mean of the three values that follow it.
    """
    ends = []
    for sign in (1, -1):
        values = sign * x
        lowest = np.sort(np.partition(values, min(3, len(x) - 1), axis=0)[:4], axis=0)
        sizes = np.count_nonzero(~np.isnan(x), axis=0)
        trimmed = np.where(
            sizes > _BLOCK_SIZE + 1,
            (lowest[1:] / 3).sum(axis=0),
            np.nansum(values / np.maximum(sizes, 1), axis=0),
        )
        is_repeated = counts @ (values == lowest[0]) >= 2
        ends.append(sign * np.where(is_repeated | (sizes == 0), lowest[0], trimmed))
    return np.array(ends)


def tabulate_quantiles(values: FloatArray, size: int) -> FloatArray:
    """Return smoothed quantiles of the observed `values` at `size` equally spaced levels. Integers stay integers."""
    observed = np.sort(values[~np.isnan(values)])
    smoothed = np.sort(smooth_order_statistics(observed, np.ones(observed.size)))
    quantiles = interpolate_quantiles(smoothed, (np.arange(size) + 0.5) / size)
    return quantiles if (observed % 1).any() else quantiles.round()


def interpolate_quantiles(table: FloatArray, levels: FloatArray) -> FloatArray:
    """Interpolate a sorted sample at `levels`. A repeated entry is an atom, next to which the nearest is taken."""
    positions = np.clip(levels * table.size - 0.5, 0, table.size - 1)
    nearest, is_tie = positions.round().astype(int), table[1:] == table[:-1]
    is_atom = np.append(is_tie, False) | np.append(False, is_tie)
    return np.where(is_atom[nearest], table[nearest], np.interp(positions, np.arange(table.size), table))
