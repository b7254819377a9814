"""Checkerboard copulas, which correspond to discrete copulas and to bistochastic matrices."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.evaluation import fold_columns, stack_columns, validate_points
from sklar.copulas.nonparametric.grid_lookup import (
    compute_bin_overlaps,
    compute_row_cdf,
    compute_row_quantiles,
    find_cell_indices,
    interpolate_multilinear,
)
from sklar.copulas.nonparametric.rank_intervals import compute_effective_row_count
from sklar.copulas.nonparametric.tabular import (
    TabularCopula,
    compute_bin_edges,
    compute_cell_masses,
    contract_leading_axes,
    validate_bins,
)
from sklar.copulas.nonparametric.uniform_margins import fit_cell_masses
from sklar.copulas.protocols import ColumnList
from sklar.core.validation import validate_positive
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen

#: The limit on the sum of the bin counts over all axes in a likelihood fit, whose time is cubic in that sum.
MAX_FITTED_BIN_COUNT = 512


@frozen
class Checkerboard(TabularCopula):
    """A copula whose density is constant on each cell of a regular grid.

    `fit_copula(u, Checkerboard, bins=, smoothing=)` finds the maximum-likelihood table with exactly uniform
    margins. `smoothing` is a pseudo-count added to each cell, so that none is empty.

    Args:
        matrix: `matrix[i, j]` is proportional to the mass of bin i of the first column and bin j of the second,
            so a bistochastic matrix is valid. More axes give more columns.

    Raises:
        ValueError: If `matrix` has a negative or non-finite entry, or margins that are not uniform to 1e-6.
    """

    @classmethod
    def from_discrete(cls, values: ArrayLike) -> Self:
        """Build the multilinear extension of a discrete copula.

        Args:
            values: Shape `(n + 1, m + 1, ...)`, where `values[i, j]` is C(i/n, j/m).

        Returns:
            The checkerboard copula with n × m cells that agrees with `values` at the grid points.

        Raises:
            ValueError: If `values` is not grounded, has non-uniform margins or gives a cell negative mass.
        """
        grid = validate_points(values, None, "values")
        if grid.ndim < 2 or min(grid.shape) < 2:
            raise ValueError(
                f"values must be a table of at least 2×2 grid points, not of shape {grid.shape}."
            )
        for axis, size in enumerate(grid.shape):
            lines = np.moveaxis(grid, axis, 0).reshape(size, -1)
            if not np.abs(lines[0]).max() < 1e-9:
                raise ValueError(
                    f"values must start with zeros along axis {axis}: include the grid points at 0."
                )
            if not np.abs(lines[:, -1] - np.linspace(0, 1, size)).max() < 1e-7:
                raise ValueError(
                    f"The margin of values along axis {axis} must rise from 0 to 1 in equal steps."
                )
        masses = compute_cell_masses(grid)
        if not masses.min() > -1e-12:
            cell = tuple(map(int, np.unravel_index(masses.argmin(), masses.shape)))
            raise ValueError(f"values is not a discrete copula: cell {cell} has mass {masses[cell]:g}.")
        return cls(np.maximum(masses, 0))

    def to_discrete(self) -> FloatArray:
        """Convert to a discrete copula.

        Returns:
            The distribution function at the grid points, one entry longer than `matrix` along each axis.
        """
        return self._grid_cdf.copy()

    def to_bistochastic(self) -> FloatArray:
        """Convert to the transition matrix from the first column's bins to the second's.

        Returns:
            An array shaped like `matrix` whose rows sum to 1, as do its columns if it is square.

        Raises:
            ValueError: If the copula has more than two columns.
        """
        if self.dim != 2:
            raise ValueError(
                f"A transition matrix requires two columns, not {self.dim}: use marginal([i, j])."
            )
        return self.masses * len(self.masses)

    @classmethod
    def _estimate(
        cls,
        u: FloatArray,
        weights: FloatArray | None = None,
        bins: int | Sequence[int] | None = None,
        smoothing: float = 0.0,
    ) -> Self:
        return cls(fit_cell_masses(_compute_histogram(u, weights, bins, smoothing)))

    @cached_property
    def _bin_counts(self) -> IntArray:
        return np.array(self.matrix.shape)

    @cached_property
    def _grid_cdf(self) -> FloatArray:
        values = np.pad(self.masses, (1, 0))
        for axis in range(self.dim):
            values = values.cumsum(axis=axis)
        return np.minimum(values, 1)

    @cached_property
    def _log_densities(self) -> FloatArray:
        return np.log(self.masses.ravel() * self.masses.size)

    @cached_property
    def _cumulative_rows(self) -> FloatArray:
        """The last column's conditional masses, accumulated from either end. An empty row is made uniform."""
        rows = self.masses.reshape(-1, self.masses.shape[-1])
        rows = np.where(rows.any(axis=1, keepdims=True), rows, 1.0)
        cumulative = np.pad([rows, rows[:, ::-1]], [(0, 0), (0, 0), (1, 0)]).cumsum(axis=2)
        return cumulative / cumulative[..., -1:]

    def _cdf(self, *u: FloatArray) -> FloatArray:
        shape, columns = _flatten_columns(u)
        return interpolate_multilinear(columns, self._bin_counts, self._grid_cdf.ravel()).reshape(shape)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        shape, columns = _flatten_columns(u)
        return self._log_densities.take(find_cell_indices(columns, self._bin_counts)).reshape(shape)

    def _h(self, *u: FloatArray) -> FloatArray:
        return self._evaluate_within_rows(compute_row_cdf, u)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        return self._evaluate_within_rows(compute_row_quantiles, u)

    def _evaluate_within_rows(self, kernel: Callable[..., FloatArray], u: ColumnList) -> FloatArray:
        shape, columns = _flatten_columns(u)
        rows = find_cell_indices(columns, self._bin_counts[:-1])
        return kernel(rows, columns[-1], self._cumulative_rows).reshape(shape)

    def _integrate_volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        volume, bin_counts = np.empty(lower[0].size), self.matrix.shape
        for block in split_into_blocks(volume.shape, max(bin_counts)):
            indicators = [
                np.arange(count)[:, None] == find_cell_indices(np.array([column[block]]), np.array([count]))
                for column, count in zip(given, bin_counts[: len(given)], strict=True)
            ]
            intervals = zip(lower, upper, bin_counts[len(given) :], strict=True)
            overlaps = [
                compute_bin_overlaps(low[block], high[block], count) for low, high, count in intervals
            ]
            volume[block] = contract_leading_axes(self.masses, [*indicators, *overlaps])[0]
            if given:
                total = contract_leading_axes(self.masses, indicators).sum(axis=0)
                volume[block] /= np.where(total > 0, total, 1)
        return volume

    def _kendall_tau(self) -> float:
        row_sums = self._grid_cdf[1:] + self._grid_cdf[:-1]
        return np.sum(self.masses * (row_sums[:, 1:] + row_sums[:, :-1])) - 1

    def _spearman_rho(self) -> float:
        first, second = ((np.arange(count) + 0.5) / count - 0.5 for count in self.matrix.shape)
        return 12 * first @ self.masses @ second

    def _get_breakpoints(self, column: int) -> FloatArray:
        return compute_bin_edges(self.matrix.shape[column])[1:-1]


def _compute_histogram(
    u: FloatArray, weights: FloatArray | None, bins: int | Sequence[int] | None, smoothing: float
) -> FloatArray:
    """Sum the row weights in each cell. By default there are n^(1 / (dim + 2)) bins per axis."""
    row_count, dim = u.shape
    if bins is None:
        bins = max(2, round(compute_effective_row_count(row_count, weights) ** (1 / (dim + 2))))
    shape = validate_bins(bins, dim)
    if sum(shape) > MAX_FITTED_BIN_COUNT:
        raise ValueError(
            f"bins must sum to at most {MAX_FITTED_BIN_COUNT} over the columns, not {sum(shape)}."
        )
    smoothing = validate_positive(smoothing, "smoothing", allow_zero=True)
    cell_indices = find_cell_indices(fold_columns(u), np.array(shape))
    counts = np.bincount(cell_indices, weights, math.prod(shape)).reshape(shape) + smoothing
    if not counts.sum() > 0:
        raise ValueError("u must have at least one row with positive weight.")
    return counts


def _flatten_columns(u: ColumnList) -> tuple[tuple[int, ...], FloatArray]:
    columns = stack_columns(u)
    return columns.shape[1:], columns.reshape(len(u), -1)
