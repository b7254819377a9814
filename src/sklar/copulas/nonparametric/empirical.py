"""The empirical copula."""

from functools import cached_property
from typing import Any, Literal, Self, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import flatten_batch, fold_columns, stack_columns, validate_points
from sklar.copulas.fallbacks import sum_over_corners
from sklar.copulas.nonparametric.base import NonparametricCopula
from sklar.copulas.nonparametric.dominance import DominanceCounter
from sklar.copulas.nonparametric.rank_intervals import (
    RankPartition,
    estimate_tail_dependence,
    normalize_row_weights,
)
from sklar.copulas.protocols import ColumnList, Columns
from sklar.copulas.unchecked import FoldedCopula
from sklar.core.validation import validate_sample_weights
from sklar.numerics.folded import below, fold
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.ranks import compute_kendall_matrix, compute_spearman_matrix
from sklar.numerics.search import sample_indices
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.values import frozen


@frozen
class SampleBasedCopula(NonparametricCopula):
    """A copula that stores its pseudo-observations `u` and optional `weights`, without rows of weight zero."""

    u: Any  # any array-like argument; both are stored as read-only float arrays
    weights: Any = None

    rotations = ()

    def __post_init__(self) -> None:
        u, weights = validate_points(self.u, None), self.weights
        if u.ndim != 2 or not len(u) or u.shape[1] < 2:
            raise ValueError(f"u must be a table with rows, and two or more columns, not of shape {u.shape}.")
        fold_columns(u)  # raises for values outside [0, 1]
        if weights is not None:
            weights = validate_sample_weights(weights, len(u))
            u, weights = u[weights > 0], weights[weights > 0]
        self._set_fields(u=u, weights=weights)
        super().__post_init__()

    @property
    @override
    def dim(self) -> int:
        return self.u.shape[1]

    @classmethod
    def _estimate(cls, u: FloatArray, weights: FloatArray | None = None) -> Self:
        return cls(u, weights)

    @cached_property
    def _row_masses(self) -> FloatArray:
        return normalize_row_weights(len(self.u), self.weights)

    @cached_property
    def _rank_partitions(self) -> list[RankPartition]:
        return [RankPartition.from_values(column, self.weights) for column in self.u.T]

    @cached_property
    def _marginal_cache(self) -> dict[tuple[int, ...], Copula]:
        return {}

    def _marginal(self, columns: list[int]) -> Copula:
        if self.dim > 3:
            return type(self)(self.u[:, columns], self.weights)
        if tuple(columns) not in self._marginal_cache:
            self._marginal_cache[tuple(columns)] = type(self)(self.u[:, columns], self.weights)
        return self._marginal_cache[tuple(columns)]

    def _rotate(self, degrees: int) -> Copula:
        if degrees == 180:
            return type(self)(1 - self.u, self.weights)
        u, v = self.u.T
        return type(self)(np.column_stack((1 - v, u) if degrees == 90 else (v, 1 - u)), self.weights)

    def _sample_row_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> IntArray:
        if self.weights is None:
            return rng.integers(len(self.u), size=shape)
        return sample_indices(self._row_masses.cumsum(), shape, rng)


@frozen
class Empirical(SampleBasedCopula):
    """The empirical distribution of pseudo-observations.

    `cdf` is the fraction of rows at or below a point, `sample` resamples rows, and the dependence measures are
    the sample's. Its margins are step functions, so it is a copula only asymptotically and has no density;
    `EmpiricalBeta` is its smooth counterpart. Conditioning on the first column selects the rows at that quantile.

    Args:
        u: Pseudo-observations in [0, 1], of shape `(rows, dim)`.
        weights: One non-negative weight per row, on any scale. By default they are equal.

    Raises:
        ValueError: If `u` or `weights` has the wrong shape or range.
    """

    has_density = False
    _boundary_formulas = frozenset({"h", "h_inverse"})

    @property
    def degrees_of_freedom(self) -> float:
        """The number of rows."""
        return len(self.u)

    @cached_property
    @override
    def folded(self) -> FoldedCopula:
        return _FoldedEmpirical(self)

    @cached_property
    def _integer_weights(self) -> IntArray:
        if self.weights is None:
            return np.ones(len(self.u), np.int64)
        return np.ceil(self._row_masses * 2**61).astype(np.int64)

    @cached_property
    def _counter_and_total(self) -> tuple[DominanceCounter, int]:
        return DominanceCounter(self.u, self._integer_weights), int(self._integer_weights.sum())

    @cached_property
    def _sorted_rows(self) -> tuple[FloatArray, IntArray]:
        """The columns with their rows in lexicographic order, and the cumulative weight before each row."""
        order = np.lexsort(self.u.T[::-1])
        return self.u[order].T.copy(), np.r_[0, self._integer_weights[order].cumsum()]

    def _cdf(self, *u: FloatArray) -> FloatArray:
        columns, (counter, total) = below(stack_columns(u)), self._counter_and_total
        return counter.count_dominated(columns.reshape(self.dim, -1)).reshape(columns.shape[1:]) / total

    def _find_matching_rows(self, given: ColumnList) -> tuple[IntArray, IntArray]:
        """Find the range of sorted rows at this quantile of the first column, and nearest to the later values."""
        columns = self._sorted_rows[0]
        start, stop = np.zeros(given[0].size, int), np.full(given[0].size, len(self.u))
        row = self._find_quantile_row(start, stop, given[0])
        for j, (column, values) in enumerate(zip(columns, given, strict=False)):
            if j:
                x = below(values)
                insertion = _search_within_ranges(column, start, stop, x, "left")
                left, right = np.maximum(insertion - 1, start), np.minimum(insertion, stop - 1)
                row = np.where(x - column[left] <= column[right] - x, left, right)
            start, stop = (
                _search_within_ranges(column, start, stop, column[row], "left"),
                _search_within_ranges(column, start, stop, column[row], "right"),
            )
        return start, stop

    def _find_quantile_row(self, start: IntArray, stop: IntArray, w: FloatArray) -> IntArray:
        cumulative = self._sorted_rows[1]
        target = cumulative[start] + np.ceil(below(w) * (cumulative[stop] - cumulative[start])).astype(
            np.int64
        )
        return np.clip(cumulative.searchsorted(target) - 1, start, stop - 1)

    def _h(self, *u: FloatArray) -> FloatArray:
        shape, _, (*given, last) = flatten_batch(self, u)
        (columns, cumulative), (start, stop) = self._sorted_rows, self._find_matching_rows(given)
        end = _search_within_ranges(columns[-1], start, stop, below(last), "right")
        return fold((cumulative[end] - cumulative[start]) / (cumulative[stop] - cumulative[start])).reshape(
            shape
        )

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        shape, _, (*given, w) = flatten_batch(self, u)
        rows = self._find_quantile_row(*self._find_matching_rows(given), w)
        return fold(self._sorted_rows[0][-1, rows]).reshape(shape)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        return fold(self.u.T[:, self._sample_row_indices(shape, rng)])

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        if self.dim <= 4 and not given:
            counter, total = self._counter_and_total

            def count_below(*u: FloatArray) -> Array:
                return counter.count_dominated(below(np.array(u)))

            return sum_over_corners(count_below, lower, upper)[0] / total
        columns, cumulative = self._sorted_rows
        volume, rows, weights = (
            np.empty(lower[0].size),
            np.arange(len(self.u)),
            np.diff(cumulative).astype(float),
        )
        for block in split_into_blocks(volume.shape, rows.size // 8 + 1):
            selected = np.ones((volume[block].size, rows.size), bool)
            if given:
                start, stop = self._find_matching_rows([column[block] for column in given])
                selected = (start[:, None] <= rows) & (rows < stop[:, None])
            condition_weight = selected @ weights
            for column, low, high in zip(columns[len(given) :], lower, upper, strict=True):
                selected &= (below(low[block])[:, None] < column) & (column <= below(high[block])[:, None])
            volume[block] = selected @ weights / condition_weight
        return volume

    def _kendall_tau(self) -> float:
        return compute_kendall_matrix(self.u, None if self.weights is None else self.weights.copy())[0, 1]

    def _spearman_rho(self) -> float:
        return compute_spearman_matrix(self.u, self.weights)[0, 1]

    def _tail_dependence(self) -> tuple[float, float]:
        lower, upper = estimate_tail_dependence(self._rank_partitions, self.weights, None)
        return lower[0, 1], upper[0, 1]


class _FoldedEmpirical(FoldedCopula):
    """Formulas that do not assume uniform margins."""

    def cdf(self, *u: FloatArray) -> FloatArray:
        return self.copula._cdf(*u)

    def volume(
        self, lower: Columns, upper: Columns, given: Columns = (), approximate: bool = False
    ) -> FloatArray:
        shape, _, flat = flatten_batch(self.copula, [*given, *lower, *upper])
        start, stop = len(given), len(given) + len(lower)
        return np.clip(
            self.copula._volume(flat[start:stop], flat[stop:], flat[:start], approximate), 0, 1
        ).reshape(shape)


def _search_within_ranges(
    values: FloatArray, start: IntArray, stop: IntArray, x: FloatArray, side: Literal["left", "right"]
) -> IntArray:
    """Apply `searchsorted` to each `x` within its own sorted range `values[start:stop]`."""
    while (is_active := start < stop).any():
        middle = (start + stop) // 2
        pivot = values[np.minimum(middle, values.size - 1)]
        is_right = is_active & (pivot < x if side == "left" else pivot <= x)
        start, stop = np.where(is_right, middle + 1, start), np.where(is_right, stop, middle)
    return start
