"""Distances between the real and synthetic distributions of single columns and of pairs.

The ideal of a distance is its mean when the pooled rows are assigned to the two tables at random, which is the
sampling noise at these row counts.
"""

import math

import numpy as np
from scipy.special import gammaln

from sklar.evaluation.encoding import EncodedTables, pool_rare_labels, subsample_rows
from sklar.evaluation.scores import MarginScore, PairScore
from sklar.numerics.types import FloatArray, IntArray

_MAX_ROW_COUNT = 50_000
_MIN_PAIR_ROW_COUNT = 2_000
_MAX_PAIR_CELL_COUNT = 10**8  # rows times pairs
_PERMUTATION_COUNT = 8
_QUANTILE_BIN_COUNT = 5
_LABEL_BIN_COUNT = 10


def score_margins(tables: EncodedTables, rng: np.random.Generator) -> tuple[MarginScore, ...]:
    """Compute the total variation distance of each nominal column, and Kolmogorov's distance of each other one."""
    real, synthetic = (subsample_rows(rows, _MAX_ROW_COUNT, rng) for rows in (tables.real, tables.synthetic))
    scores = []
    for index, name in enumerate(tables.names):
        first, second = (values[~np.isnan(values)] for values in (real[:, index], synthetic[:, index]))
        if first.size and second.size:
            distinct, codes = np.unique(np.concatenate([first, second]), return_inverse=True)
            expected, actual = (
                np.bincount(part, minlength=distinct.size) for part in np.split(codes, [first.size])
            )
            is_nominal = tables.is_nominal[index]
            value, ideal = (
                _compare_frequencies(expected, actual) if is_nominal else _compare_cdfs(expected, actual, rng)
            )
        else:
            value, ideal = first.size != second.size, 0.0
        missing = (float(np.isnan(rows[:, index]).mean()) for rows in (tables.real, tables.synthetic))
        scores.append(MarginScore(name, float(value), float(ideal), *missing))
    return tuple(scores)


def score_pairs(tables: EncodedTables, rng: np.random.Generator) -> tuple[PairScore, ...]:
    """Compute the total variation distance between the contingency tables of each pair of binned columns."""
    column_count = len(tables.names)
    row_limit = _MAX_PAIR_CELL_COUNT // max(math.comb(column_count, 2), 1)
    row_count = min(max(row_limit, _MIN_PAIR_ROW_COUNT), _MAX_ROW_COUNT)
    real, synthetic = (subsample_rows(rows, row_count, rng) for rows in (tables.real, tables.synthetic))
    pooled = np.concatenate([real, synthetic])
    bins = np.array(list(map(_bin_column, pooled.T, tables.is_nominal, strict=True)))
    scores = []
    for index, name in enumerate(tables.names[:-1]):
        first, second = (_count_pairs(part[0], part[1:]) for part in np.hsplit(bins[index:], [len(real)]))
        distances = _compare_frequencies(first.reshape(len(first), -1), second.reshape(len(first), -1))
        values = np.column_stack([*distances, _compute_cramers_v(first), _compute_cramers_v(second)])
        scores += [
            PairScore(name, other, *row)
            for other, row in zip(tables.names[index + 1 :], values.tolist(), strict=True)
        ]
    return tuple(scores)


def _count_pairs(bins: IntArray, other_bins: IntArray) -> IntArray:
    """Return the contingency table of one column with each of some others, of shape `(others, bins, bins)`."""
    size = _LABEL_BIN_COUNT + 1
    cells = size * bins
    return np.array([np.bincount(cells + other, minlength=size**2) for other in other_bins]).reshape(
        -1, size, size
    )


def _bin_column(values: FloatArray, is_nominal: bool) -> IntArray:
    """Assign each value to a frequent label or a quantile bin, counted from 1. Missing values get bin 0."""
    is_observed = ~np.isnan(values)
    observed = values[is_observed]
    bins = np.zeros(values.size, np.intp)
    if is_nominal:
        bins[is_observed] = 1 + pool_rare_labels(observed, _LABEL_BIN_COUNT)
    elif observed.size:
        levels = np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT
        quantiles, repeats = np.unique(np.quantile(observed, levels, method="lower"), return_counts=True)
        # A point mass that spans two quantiles gets a bin of its own, so that a rare value below it is not merged.
        edges = np.union1d(quantiles, np.nextafter(quantiles[repeats > 1], -np.inf))
        bins[is_observed] = 1 + np.searchsorted(edges, observed)
    return bins


def _compare_frequencies(first: IntArray, second: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the total variation distance along the last axis, and its mean over random splits of the pooled rows.

    A count is then hypergeometric, and its mean absolute deviation has a closed form at the integer above its mean.
    """
    first_size, second_size = (counts.sum(axis=-1, keepdims=True) for counts in (first, second))
    pooled, size = first + second, first_size + second_size
    count = pooled * first_size // size + 1
    log_masses = (
        compute_log_binomial(first_size, count)
        + compute_log_binomial(second_size, pooled - count)
        - compute_log_binomial(size, pooled)
    )
    deviations = count * (second_size - pooled + count) * np.exp(log_masses) / (first_size * second_size)
    return np.abs(first / first_size - second / second_size).sum(axis=-1) / 2, deviations.sum(axis=-1)


def compute_log_binomial(n: IntArray | int, k: IntArray) -> FloatArray:
    """Compute the logarithm of a binomial coefficient, which is -inf unless 0 <= k <= n."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _compare_cdfs(first: IntArray, second: IntArray, rng: np.random.Generator) -> tuple[float, float]:
    """Return Kolmogorov's distance between two frequency tables, and its mean over random splits of their sum."""
    pooled = first + second
    splits = np.vstack([first, rng.multivariate_hypergeometric(pooled, int(first.sum()), _PERMUTATION_COUNT)])
    differences = splits / first.sum() - (pooled - splits) / second.sum()
    distances = np.abs(differences.cumsum(axis=-1)).max(axis=-1)
    return distances[0], distances[1:].mean()


def _compute_cramers_v(counts: IntArray) -> FloatArray:
    """Compute Cramér's V of each table without bin 0, where a few rows that lack both values would dominate it."""
    counts = counts[:, 1:, 1:]
    row_sums, column_sums = counts.sum(axis=2), counts.sum(axis=1)
    phi_squared = (counts**2 / np.maximum(row_sums[:, :, None] * column_sums[:, None], 1)).sum(
        axis=(1, 2)
    ) - 1
    level_counts = np.minimum(np.count_nonzero(row_sums, axis=1), np.count_nonzero(column_sums, axis=1))
    return np.sqrt(np.maximum(phi_squared, 0) / np.maximum(level_counts - 1, 1)) * (level_counts > 1)
