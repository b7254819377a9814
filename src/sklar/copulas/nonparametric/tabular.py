"""The base of checkerboard and Bernstein copulas: a table of masses, each spread by a product of kernels."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import validate_points
from sklar.copulas.nonparametric.base import NonparametricCopula
from sklar.copulas.nonparametric.uniform_margins import apply_sinkhorn_scaling, compute_margin_error
from sklar.copulas.piecewise import PiecewiseSmoothCopula
from sklar.numerics.folded import fold_pair
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray
from sklar.values import frozen

#: The limits on a table's grid points, and on its bins along one axis.
MAX_CORNER_COUNT, MAX_BIN_COUNT = 2**24, 2048
_MARGIN_TOLERANCE = 1e-6  # admits tables stored in single precision


@frozen
class TabularCopula(PiecewiseSmoothCopula, NonparametricCopula):
    """A copula defined by a table with uniform margins and one axis per column."""

    matrix: Any  # any array-like argument; stored as a read-only float array

    rotations = ()
    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def __post_init__(self) -> None:
        self._set_fields(matrix=_validate_table(self.matrix))
        masses = self.matrix / self.matrix.sum()
        if (error := compute_margin_error(masses)) > _MARGIN_TOLERANCE:
            raise ValueError(
                f"matrix must have equal row sums and equal column sums, but one has a relative error of "
                f"{error:.3g}. {type(self).__name__}.balanced(matrix) rescales its rows and columns."
            )
        self._set_fields(_masses=apply_sinkhorn_scaling(masses, 20) if error > 1e-13 else masses)
        super().__post_init__()

    @property
    @override
    def dim(self) -> int:
        return self.matrix.ndim

    @property
    def masses(self) -> FloatArray:
        """`matrix`, normalised to sum to one."""
        return vars(self)["_masses"]

    @property
    def degrees_of_freedom(self) -> float:
        """The number of cells, less the number of independent margin constraints."""
        return self.matrix.size - 1 - sum(count - 1 for count in self.matrix.shape)

    @classmethod
    def balanced(cls, matrix: ArrayLike) -> Self:
        """Build the copula from any table of masses by Sinkhorn scaling, which preserves odds ratios.

        Args:
            matrix: Non-negative masses, with one axis per column.

        Returns:
            The copula of the rescaled table.

        Raises:
            ValueError: If `matrix` is invalid, or its zeros rule out uniform margins.
        """
        table = _validate_table(matrix)
        with np.errstate(all="ignore"):
            masses = apply_sinkhorn_scaling(table / table.sum(), 10_000)
        if not compute_margin_error(masses) < 1e-12:
            raise ValueError("matrix has too many zeros to be rescaled: add a small number to every cell.")
        return cls(masses)

    @classmethod
    def from_copula(cls, copula: Copula, bins: int | Sequence[int]) -> Self:
        """Discretise a copula on a regular grid.

        Args:
            copula: An unbatched copula.
            bins: The number of bins along every axis, or one number per column.

        Returns:
            The copula whose table holds the masses that `copula` gives the cells.

        Raises:
            ValueError: If `copula` is a batch, or `bins` exceeds 2,048 per axis or 2²⁴ grid points.
        """
        if not isinstance(copula, Copula) or copula.batch_shape:
            raise ValueError(f"copula must be a single copula, not {copula!r}.")
        edges = [np.arange(count + 1) / count for count in validate_bins(bins, copula.dim)]
        values = copula.cdf(np.stack(np.meshgrid(*edges, indexing="ij"), axis=-1))
        # Rounding, and the error of a quasi-Monte Carlo cdf, can make a mass negative.
        return cls(apply_sinkhorn_scaling(np.maximum(compute_cell_masses(values), 0), 1000, 1e-9))

    def _marginal(self, columns: list[int]) -> Copula:
        key = tuple(columns)
        if key not in self._marginal_cache:
            self._marginal_cache[key] = type(self)(np.einsum(self.masses, range(self.dim), columns))
        return self._marginal_cache[key]

    @cached_property
    def _marginal_cache(self) -> dict[tuple[int, ...], Copula]:
        return {}

    def _rotate(self, degrees: int) -> Copula:
        return type(self)(np.flip(self.matrix) if degrees == 180 else np.rot90(self.matrix, degrees // 90))

    def _tail_dependence(self) -> tuple[float, float]:
        return 0.0, 0.0


def _validate_table(matrix: ArrayLike) -> FloatArray:
    table = validate_points(matrix, None, "matrix")
    if table.ndim < 2 or not table.size:
        raise ValueError(
            f"matrix must have an axis for each of two or more columns, not shape {table.shape}."
        )
    validate_bins(table.shape, table.ndim)
    if not (table.min() >= 0 and 0 < table.max() < 1e300):
        raise ValueError("matrix must hold finite, non-negative masses that are not all zero.")
    return table


def validate_bins(bins: Any, dim: int, name: str = "bins") -> tuple[int, ...]:
    """Return the number of bins along each axis, from one integer or `dim` of them."""
    counts = tuple(bins) if np.ndim(bins) else (bins,) * dim
    if len(counts) != dim or not all(
        isinstance(n, int | np.integer) and 1 <= n <= MAX_BIN_COUNT for n in counts
    ):
        raise ValueError(
            f"{name} must be an integer from 1 to {MAX_BIN_COUNT}, or {dim} of them, not {bins!r}."
        )
    if math.prod(int(count) + 1 for count in counts) > MAX_CORNER_COUNT:
        raise ValueError(
            f"A table of {dim} columns with {name}={bins} exceeds the limit of {MAX_CORNER_COUNT:,} grid points: "
            "use fewer cells, or a vine of small tables."
        )
    return tuple(map(int, counts))


def compute_cell_masses(cdf_values: FloatArray) -> FloatArray:
    """Difference a distribution function on a grid along every axis."""
    for axis in range(cdf_values.ndim):
        cdf_values = np.diff(cdf_values, axis=axis)
    return cdf_values


def contract_leading_axes(masses: FloatArray, factors: Sequence[FloatArray]) -> FloatArray:
    """Compute Σ mass × Π factor over the leading axes, per point. `factors[j]` has shape (bins in j, points)."""
    point_count, table = factors[0].shape[1], masses.reshape(len(masses), -1).T
    result = np.empty((math.prod(masses.shape[len(factors) :]), point_count))
    for (points,) in split_into_blocks((point_count,), len(table) // 4 + 1):
        sums = table @ factors[0][:, points]
        for factor in factors[1:]:
            sums = np.einsum("kp,kjp->jp", factor[:, points], sums.reshape(len(factor), -1, sums.shape[1]))
        result[:, points] = sums
    return result


def compute_bin_edges(bin_count: int) -> FloatArray:
    """Compute the folded edges of equal bins, from 0 to 1."""
    indices = np.arange(bin_count + 1)
    return fold_pair(indices / bin_count, indices[::-1] / bin_count)
