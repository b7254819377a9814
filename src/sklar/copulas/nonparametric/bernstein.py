"""Bernstein copulas, from a table or from data, and the empirical beta copula."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from sklar.copulas.nonparametric.beta_kernels import BetaKernelCopula, compute_kernel_pdfs
from sklar.copulas.nonparametric.empirical import SampleBasedCopula
from sklar.copulas.nonparametric.rank_intervals import (
    RankPartition,
    compute_effective_row_count,
    concatenate_ranges,
    normalize_row_weights,
)
from sklar.copulas.nonparametric.tabular import TabularCopula, contract_leading_axes, validate_bins
from sklar.numerics.folded import fold
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.search import sample_indices
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The row limit of an empirical beta copula, whose cost per point is linear in the row count.
MAX_BETA_ROW_COUNT = 50_000
_VALIDATION_ROW_COUNT = 2000
_CANDIDATE_DEGREES = (2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128, 181, 256)
_MAX_NON_IMPROVING_DEGREES = 4


@frozen
class Bernstein(BetaKernelCopula, TabularCopula):
    """The Bernstein polynomial that smooths a checkerboard copula. Sancetta and Satchell (2004).

    `fit_copula(u, Bernstein, degree=)` smooths the data's table of ranks, with exactly uniform margins for any
    degree, ties and weights. By default the degree maximises the leave-one-out likelihood.

    Args:
        matrix: Cell masses as for `Checkerboard`. Its shape gives the degrees.

    Raises:
        ValueError: If `matrix` has a negative or non-finite entry, or margins that are not uniform to 1e-6.
    """

    @classmethod
    def _estimate(
        cls, u: FloatArray, weights: FloatArray | None = None, degree: int | Sequence[int] | None = None
    ) -> Self:
        columns = [RankPartition.from_values(column, weights) for column in u.T]
        row_masses, dim = normalize_row_weights(len(u), weights), len(columns)
        if degree is not None:
            return cls(_bin_rank_boxes(columns, row_masses, validate_bins(degree, dim, "degree")))
        max_degree = min(int(2 ** (18 / dim)), int(compute_effective_row_count(len(u), weights)))
        best, best_score, non_improving_count = cls(np.ones(validate_bins(1, dim, "degree"))), 0.0, 0
        for candidate in (m for m in _CANDIDATE_DEGREES if m <= max_degree):
            raise_if_cancelled()
            model = cls(_bin_rank_boxes(columns, row_masses, validate_bins(candidate, dim, "degree")))
            if (score := model._score_leave_one_out(columns, row_masses)) > best_score:
                best, best_score, non_improving_count = model, score, 0
            elif (non_improving_count := non_improving_count + 1) == _MAX_NON_IMPROVING_DEGREES:
                break
        return best

    def _score_leave_one_out(self, columns: list[RankPartition], row_masses: FloatArray) -> float:
        """Compute the mean log-density of a subsample of rows, each under the fit to all other rows."""
        row_count = row_masses.size
        rows = np.random.default_rng(0).choice(
            row_count, min(row_count, _VALIDATION_ROW_COUNT), replace=False
        )
        factors, self_terms = [], row_masses[rows]
        for column, degree in zip(columns, self._degrees, strict=True):
            levels = column.levels[rows]
            factors.append(
                compute_kernel_pdfs(fold((column.edges[levels] + column.edges[levels + 1]) / 2), degree)
            )
            self_terms = self_terms * column.compute_bin_fractions(degree)[levels].multiply(
                factors[-1].T
            ).sum(axis=1)
        densities = np.maximum(self._sum_mixture(factors) - self_terms, 1e-12) / (1 - row_masses[rows])
        return np.average(np.log(densities), weights=row_masses[rows])

    @property
    def _degrees(self) -> tuple[int, ...]:
        return self.matrix.shape

    def _contract_factors(self, factors: Sequence[FloatArray]) -> FloatArray:
        return contract_leading_axes(self.masses, factors)

    def _sample_kernel_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> Sequence[IntArray]:
        return np.unravel_index(sample_indices(self._cumulative_masses, shape, rng), self._degrees)

    @cached_property
    def _cumulative_masses(self) -> FloatArray:
        return self.masses.cumsum()


@frozen
class EmpiricalBeta(BetaKernelCopula, SampleBasedCopula):
    """The empirical copula with each rank r of n spread as Beta(r, n + 1 - r). Segers, Sibuya and Tsukahara (2017).

    It is a true copula with a density, and has no tuning parameter. Tied values share their ranks equally.

    Args:
        u: Pseudo-observations in [0, 1], of shape `(rows, dim)`, with at most 50,000 rows.
        weights: One non-negative weight per row, on any scale. By default they are equal.

    Raises:
        ValueError: If `u` or `weights` has the wrong shape or range.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.u) > MAX_BETA_ROW_COUNT:
            raise ValueError(
                f"u has {len(self.u):,} rows, which exceeds the limit of {MAX_BETA_ROW_COUNT:,}: fit a Bernstein."
            )

    @property
    def _degrees(self) -> tuple[int, ...]:
        return (len(self.u),) * self.dim

    @cached_property
    def _level_kernel_weights(self) -> list[csr_array | None]:
        """Per column, each level's weights on the kernels; None stands for the identity matrix."""
        row_count = len(self.u)
        return [
            None
            if self.weights is None and column.edges.size > row_count
            else column.compute_bin_fractions(row_count)
            for column in self._rank_partitions
        ]

    @cached_property
    def _level_aggregator(self) -> csr_array:
        """The matrix that sums weighted rows by their level in the last column."""
        from scipy.sparse import csr_array

        return csr_array((self._row_masses, (self._rank_partitions[-1].levels, np.arange(len(self.u)))))

    def _contract_factors(self, factors: Sequence[FloatArray]) -> FloatArray:
        product, (*leading_weights, last_weights) = None, self._level_kernel_weights
        for factor, weights, column in zip(factors, leading_weights, self._rank_partitions[:-1], strict=True):
            by_row = (factor if weights is None else weights @ factor).take(column.levels, axis=0)
            product = by_row if product is None else product * by_row
        by_level = self._level_aggregator @ product
        return by_level if last_weights is None else last_weights.T @ by_level

    def _sample_kernel_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> Sequence[IntArray]:
        rows, row_count, indices = self._sample_row_indices(shape, rng), len(self.u), []
        for column, weights in zip(self._rank_partitions, self._level_kernel_weights, strict=True):
            levels = column.levels[rows]
            if weights is not None:
                jittered = rng.uniform(column.edges[levels], column.edges[levels + 1])
                levels = np.minimum((jittered * row_count).astype(int), row_count - 1)
            indices.append(levels)
        return indices


def _bin_rank_boxes(columns: list[RankPartition], masses: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Compute each cell's mass when each row is spread uniformly over the box of its rank intervals."""
    levels = np.array([column.levels for column in columns])
    if levels.max() < masses.size // 4:  # heavily tied rows span many cells, so merge duplicates first
        levels, labels = np.unique(levels, axis=1, return_inverse=True)
        masses = np.bincount(labels.ravel(), masses)
    rows, cells = np.arange(masses.size), np.zeros(masses.size, int)
    for column, column_levels, bin_count in zip(columns, levels, shape, strict=True):
        fractions, row_levels = column.compute_bin_fractions(bin_count), column_levels[rows]
        parents, entries = concatenate_ranges(
            fractions.indptr[row_levels], np.diff(fractions.indptr)[row_levels]
        )
        rows, masses = rows[parents], masses[parents] * fractions.data[entries]
        cells = cells[parents] * bin_count + fractions.indices[entries]
    return np.bincount(cells, masses, math.prod(shape)).reshape(shape)
