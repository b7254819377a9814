"""Ranks and rank correlations, with ties, weights and missing values."""

import itertools
from dataclasses import dataclass
from math import sqrt

import numpy as np

from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

_MAX_TASK_SIZE = 2**16
_MIN_PARALLEL_SIZE = 5000  # values per task; smaller tasks spend more time on the GIL than a thread saves


@dataclass(frozen=True)
class RankIntervals:
    """Tied ranks as intervals: a value occupies the ranks (lower, upper] out of `total`.

    `lower` is the count or weight of the smaller values, and `upper` adds that of the equal ones. Both are NaN for a
    missing value.
    """

    lower: Array
    upper: Array
    total: float

    @classmethod
    def from_levels(cls, levels: IntArray, cumulative_weights: Array) -> RankIntervals:
        """Look up dense ranks (-1 if missing) in cumulative weights that start at 0."""
        lower, upper = cumulative_weights[levels], cumulative_weights[levels + 1]
        if (is_missing := levels < 0).any():
            lower, upper = np.where(is_missing, np.nan, lower), np.where(is_missing, np.nan, upper)
        return cls(lower, upper, cumulative_weights[-1])

    @property
    def midranks(self) -> FloatArray:
        """The centre of each interval, which is the average rank minus one half."""
        return (self.lower + self.upper) / 2

    def to_pseudo_observations(self, unit_weight: float = 1.0) -> FloatArray:
        """Return midranks over `total` + 1, where one observation has the weight `unit_weight`."""
        return (self.lower + self.upper + unit_weight) / (2 * (self.total + unit_weight))

    def to_probability_bounds(self, is_interval: BoolArray | bool = True) -> FloatArray:
        """Stack the bounds of each value's jump in the empirical cdf, along a new first axis.

        Where `is_interval` is false, both bounds are the value's pseudo-observation.
        """
        bounds = np.array([self.lower, self.upper]) / self.total
        return np.where(is_interval, bounds, self.to_pseudo_observations())


@dataclass(frozen=True)
class RankedColumn:
    """A column's sort order without its missing rows, and each row's level: its dense rank, or -1 if missing."""

    order: IntArray
    levels: IntArray

    @classmethod
    def from_values(cls, column: Array) -> RankedColumn:
        """Rank a one-dimensional array in which NaN is missing."""
        column = np.ascontiguousarray(column)
        order = np.argsort(column)[: column.size - np.count_nonzero(np.isnan(column))]
        sorted_values, levels = column[order], np.full(column.size, -1)
        levels[order[:1]] = 0
        levels[order[1:]] = np.cumsum(sorted_values[1:] != sorted_values[:-1])
        return cls(order, levels)

    def compute_cumulative_weights(self, weights: FloatArray | None = None) -> Array:
        """Return 0, then the weight (or integer count) of the rows up to and including each level."""
        level_weights = np.bincount(self.levels + 1, weights, minlength=1)
        level_weights[0] = 0
        return np.cumsum(level_weights)

    def compute_intervals(self, weights: FloatArray | None = None) -> RankIntervals:
        """Return the interval of ranks that each row shares with its ties."""
        return RankIntervals.from_levels(self.levels, self.compute_cumulative_weights(weights))


def compute_kendall_matrix(x: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Compute Kendall's tau-b of every pair of columns over its complete rows, in O(n log n) per pair."""
    row_weights = np.ones(len(x)) if weights is None else weights
    row_count, dim = x.shape
    columns = map_in_threads(RankedColumn.from_values, x.T, is_threaded=row_count > _MIN_PARALLEL_SIZE)
    levels, matrix = np.array([column.levels for column in columns]), np.eye(dim)
    # A task pairs one column with a range of later ones: with all of them, unless the table is long.
    step = max(1, _MAX_TASK_SIZE // max(row_count, 1))
    tasks = [(i, slice(j, j + step)) for i in range(dim) for j in range(i + 1, dim, step)]

    def fill_entries(task: tuple[int, slice]) -> None:
        i, others = task
        matrix[i, others] = matrix[others, i] = _sweep_rows(
            columns[i].order, levels[i], levels[others], row_weights
        )[0]

    map_in_threads(fill_entries, tasks, is_threaded=x.size // 2 > _MIN_PARALLEL_SIZE)
    return matrix


def compute_net_concordance(x: RankedColumn, y: RankedColumn, weights: FloatArray) -> FloatArray:
    """For each row, compute the weight of the concordant rows minus that of the discordant ones."""
    forward, backward = (
        _sweep_rows(order, x.levels, y.levels[None], weights)[1] for order in (x.order, x.order[::-1].copy())
    )
    return forward - backward


def compute_spearman_matrix(x: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Compute Spearman's rho of every pair of columns over its complete rows."""
    is_observed = ~np.isnan(x)
    if is_observed.all():
        ranks = [RankedColumn.from_values(column).compute_intervals(weights).midranks for column in x.T]
        cov = (
            np.atleast_2d(np.cov(ranks, aweights=weights, ddof=0)) if len(x) else np.zeros((x.shape[1],) * 2)
        )
        with np.errstate(invalid="ignore"):
            return cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    matrix = np.eye(x.shape[1])
    for i, j in itertools.combinations(range(x.shape[1]), 2):
        rows = is_observed[:, i] & is_observed[:, j]
        pair = compute_spearman_matrix(x[rows][:, [i, j]], None if weights is None else weights[rows])
        matrix[i, j] = matrix[j, i] = pair[0, 1]
    return matrix


def _sweep_rows(
    order: IntArray, x: IntArray, ys: IntArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return tau-b of the levels `x` with each of `ys`, and each row's net concordance with the rows before it.

    The concordance is that of the last of `ys`, and `order` sorts `x`.
    """
    size, taus, concordance = ys.max(initial=-1) + 2, np.empty(len(ys)), np.zeros(x.size)
    _sweep_fenwick_trees(ys, x, order, weights, np.empty(size), np.empty(size), taus, concordance)
    return taus, concordance


@compile_kernel
def _sweep_fenwick_trees(
    ys: Array,
    x: Array,
    order: Array,
    weights: Array,
    tree: Array,
    level_weights: Array,
    taus: Array,
    concordance: Array,
) -> None:
    """`level_weights` accumulates the visited weight at each level of y, and `tree` is its Fenwick tree."""
    for j in range(len(ys)):
        for node in range(tree.size):
            tree[node] = level_weights[node] = 0.0
        visited = total = untied_x = untied_y = 0.0
        start, y = 0, ys[j]
        while start < order.size:
            stop = start
            while stop < order.size and x[order[stop]] == x[order[start]]:
                stop += 1
            for position in range(start, stop):
                row = order[position]
                if y[row] >= 0:
                    below, node = 0.0, y[row]
                    while node > 0:
                        below += tree[node]
                        node &= node - 1
                    concordance[row] = 2 * below + level_weights[y[row]] - visited
                    total += weights[row] * concordance[row]
                    untied_x += weights[row] * visited
            for position in range(start, stop):
                row = order[position]
                if y[row] >= 0:
                    untied_y += weights[row] * (visited - level_weights[y[row]])
                    visited += weights[row]
                    level_weights[y[row]] += weights[row]
                    node = y[row] + 1
                    while node < tree.size:
                        tree[node] += weights[row]
                        node += node & -node
            start = stop
        taus[j] = total / sqrt(untied_x * untied_y)
