"""The transformation kernel copula: a nonparametric bivariate copula stored as a bilinear density table."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import flatten_batch, validate_points
from sklar.copulas.nonparametric.base import NonparametricCopula
from sklar.copulas.nonparametric.kernel_density import (
    CANDIDATE_BANDWIDTHS,
    MAX_KNOT_SCORE,
    BinnedKernelEstimator,
)
from sklar.copulas.protocols import ColumnList
from sklar.core.validation import validate_positive
from sklar.numerics.folded import ONE, ZERO, below, fold, fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen

MAX_KNOT_COUNT = 512


class _KnotInterval(NamedTuple):
    """The knots around a value. `outer` is on the side of its nearer end of (0, 1), and `fraction` starts there."""

    outer: IntArray
    inner: IntArray
    fraction: FloatArray
    width: FloatArray

    def interpolate_rows(self, table: FloatArray, column: IntArray) -> FloatArray:
        return (1 - self.fraction) * table[self.outer, column] + self.fraction * table[self.inner, column]


@frozen
class KernelCopula(NonparametricCopula):
    """A bivariate density of any shape with exactly uniform margins, estimated by `fit_copula(u, KernelCopula)`.

    The fit smooths the rows' normal scores with a Gaussian kernel proportional to their covariance, and shrinks
    them so that smoothing preserves that covariance. Its option `bandwidth`, from 0.075 to 1, is the kernel's
    scale relative to the scores'. By default it maximises the leave-one-out likelihood; 1 gives a Gaussian copula.

    Args:
        density: A square table of 2 to 512 rows. `density[i, j]` is the positive density at
            `(knots[i], knots[j])`, and values in between are bilinear.
        degrees_of_freedom: The effective number of parameters, for information criteria.

    Raises:
        ValueError: If `density` has the wrong shape, is not positive and finite, or has non-uniform margins.
    """

    density: Any  # any array-like argument; stored as a read-only float array
    degrees_of_freedom: float = 0.0

    rotations = ()
    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def __post_init__(self) -> None:
        self._set_fields(
            density=_validate_density(self.density), degrees_of_freedom=float(self.degrees_of_freedom)
        )
        weights = _compute_trapezoid_weights(len(self.density))
        if not np.abs(np.array([self.density @ weights, weights @ self.density]) - 1).max() < 1e-9:
            raise ValueError("density must have uniform margins: KernelCopula.balanced(density) rescales it.")
        super().__post_init__()

    @classmethod
    def balanced(cls, density: ArrayLike, degrees_of_freedom: float = 0.0) -> Self:
        """Build the copula from any density table by Sinkhorn scaling to uniform margins.

        Args:
            density: A square table of 2 to 512 rows, with positive values at the knots.
            degrees_of_freedom: The effective number of parameters, for information criteria.

        Returns:
            The copula of the rescaled table.

        Raises:
            ValueError: If `density` has the wrong shape, or is not positive and finite.
        """
        table = _validate_density(density)
        weights = _compute_trapezoid_weights(len(table))
        row_scales = column_scales = np.ones(len(table))
        for _ in range(2000):
            previous, row_scales = row_scales, 1 / (table @ (weights * column_scales))
            column_scales = 1 / ((weights * row_scales) @ table)
            if np.abs(row_scales / previous - 1).max() < 1e-12:
                break
        # A rank-one correction removes the margin error that remains.
        table = table * np.outer(row_scales, column_scales)
        table *= (1 - 1e-13) / (table @ weights).max()
        deficits = np.maximum([1 - table @ weights, 1 - weights @ table], 1e-16)
        return cls(table + np.outer(*deficits) / (weights @ deficits[0]), degrees_of_freedom)

    @cached_property
    def knots(self) -> FloatArray:
        """The values of either column at which `density` is tabulated, increasing from 0 to 1."""
        return below(self._folded_knots)

    @classmethod
    def _estimate(
        cls, u: FloatArray, weights: FloatArray | None = None, bandwidth: float | None = None
    ) -> Self:
        if u.shape[1] != 2 or len(u) < 3:
            raise ValueError(
                f"KernelCopula needs two columns and 3 or more rows, not {u.shape}: use fit_vine."
            )
        if (
            bandwidth is not None
            and not CANDIDATE_BANDWIDTHS[0] <= validate_positive(bandwidth, "bandwidth") <= 1
        ):
            raise ValueError(
                f"bandwidth must lie between {CANDIDATE_BANDWIDTHS[0]:g} and 1, not {bandwidth!r}."
            )
        estimator = BinnedKernelEstimator(u, np.ones(len(u)) if weights is None else weights)
        bandwidth = float(bandwidth or max(CANDIDATE_BANDWIDTHS, key=estimator.score_leave_one_out))
        return cls.balanced(
            estimator.evaluate_at_knots(bandwidth), estimator.compute_degrees_of_freedom(bandwidth)
        )

    @cached_property
    def _folded_knots(self) -> FloatArray:
        return _compute_folded_knots(len(self.density))

    @cached_property
    def _knot_spacings(self) -> FloatArray:
        return subtract_folded(self._folded_knots[1:], self._folded_knots[:-1])

    @cached_property
    def _tail_masses(self) -> FloatArray:
        """Each row's mass below each knot, followed in as many further columns by its mass above each knot."""
        trapezoids = (self.density[:, 1:] + self.density[:, :-1]) * (self._knot_spacings / 2)
        cdf, sf = (np.pad(t, [(0, 0), (1, 0)]).cumsum(axis=1) for t in (trapezoids, trapezoids[:, ::-1]))
        return np.hstack([cdf, sf[:, ::-1]])

    def _locate_interval(self, u: FloatArray) -> _KnotInterval:
        index = np.searchsorted(self.knots[1:-1], np.abs(u))
        outer, width = (
            np.where(np.signbit(u), len(self.density) - 1 - index, index),
            self._knot_spacings[index],
        )
        return _KnotInterval(
            outer, outer + 1 - 2 * np.signbit(u), (np.abs(u) - self.knots[index]) / width, width
        )

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        x, y = map(self._locate_interval, u)
        outer_pdf, inner_pdf = (
            x.interpolate_rows(self.density, y.outer),
            x.interpolate_rows(self.density, y.inner),
        )
        return np.log((1 - y.fraction) * outer_pdf + y.fraction * inner_pdf)

    def _h(self, *u: FloatArray) -> FloatArray:
        (x, y), size, is_upper = map(self._locate_interval, u), len(self.density), np.signbit(u[1])
        outer_pdf, inner_pdf = (
            x.interpolate_rows(self.density, y.outer),
            x.interpolate_rows(self.density, y.inner),
        )
        pdf = outer_pdf + y.fraction * (inner_pdf - outer_pdf)
        tail = x.interpolate_rows(self._tail_masses, y.outer + size * is_upper)
        tail = tail + y.width * y.fraction * (outer_pdf + pdf) / 2
        complement = x.interpolate_rows(self._tail_masses, y.inner + size * ~is_upper)
        complement = complement + y.width * (1 - y.fraction) * (pdf + inner_pdf) / 2
        return np.copysign(1, u[1]) * fold_pair(tail, complement) / (tail + complement)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        x, size, is_upper, mass = (
            self._locate_interval(u[0]),
            len(self.density),
            np.signbit(u[1]),
            np.abs(u[1]),
        )

        def to_knot_index(offset: IntArray) -> IntArray:
            return np.where(is_upper, size - 1 - offset, offset)

        def interpolate_tail_mass(offset: IntArray) -> FloatArray:
            return x.interpolate_rows(self._tail_masses, to_knot_index(offset) + size * is_upper)

        # Binary search from the nearer tail, then solve the quadratic within the interval.
        offset = np.zeros(np.broadcast_shapes(u[0].shape, mass.shape), int)
        for stride in 2 ** np.arange((size - 2).bit_length())[::-1]:
            candidate = np.minimum(offset + stride, size - 2)
            offset = np.where(interpolate_tail_mass(candidate) < mass, candidate, offset)
        outer_pdf, inner_pdf = (x.interpolate_rows(self.density, to_knot_index(offset + k)) for k in (0, 1))
        remainder = (mass - interpolate_tail_mass(offset)) / self._knot_spacings[offset]
        discriminant = np.maximum(outer_pdf**2 + 2 * (inner_pdf - outer_pdf) * remainder, 0)
        fraction = np.clip(2 * remainder / (outer_pdf + np.sqrt(discriminant)), 0, 1)
        bounds = self._folded_knots[offset], self._folded_knots[offset + 1]
        return np.copysign(1, u[1]) * interpolate_folded(*bounds, fold(fraction))

    def _cdf(self, *u: FloatArray) -> FloatArray:
        shape, _, upper = flatten_batch(self, u)
        return self._volume([np.full(upper[0].size, ZERO)] * 2, upper, [], False).reshape(shape)

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        volume = np.empty(upper[0].size)
        for rows in split_into_blocks(volume.shape, len(self.density)):
            x, y = (
                self._integrate_basis(low[rows], high[rows]) for low, high in zip(lower, upper, strict=True)
            )
            volume[rows] = np.einsum("nj,nj->n", x @ self.density, y)
        return volume

    def _integrate_basis(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Integrate each knot's hat function (columns) over each interval (rows)."""
        low, high, starts, stops = (
            lower[:, None],
            upper[:, None],
            self._folded_knots[:-1],
            self._folded_knots[1:],
        )
        spans = [
            subtract_folded(high, starts),
            subtract_folded(stops, low),
            np.minimum(subtract_folded(high, low), self._knot_spacings),
        ]
        overlaps = np.maximum(np.min(spans, axis=0), 0)
        rising = overlaps * (np.maximum(subtract_folded(low, starts), 0) + overlaps / 2) / self._knot_spacings
        return np.pad(overlaps - rising, [(0, 0), (0, 1)]) + np.pad(rising, [(0, 0), (1, 0)])

    @cached_property
    def _basis_cross_integrals(self) -> FloatArray:
        """∫ (the antiderivative of hat function i) × (hat function j), by two-point Gauss-Legendre quadrature."""
        identity, total = np.eye(len(self.density)), np.zeros(self.density.shape)
        for fraction in 0.5 + np.array([-1, 1]) / np.sqrt(12):
            nodes = interpolate_folded(self._folded_knots[:-1], self._folded_knots[1:], fold(fraction))
            basis = (1 - fraction) * identity[:-1] + fraction * identity[1:]
            total += (
                self._integrate_basis(np.full(nodes.size, ZERO), nodes).T * (self._knot_spacings / 2) @ basis
            )
        return total

    def _kendall_tau(self) -> float:
        integrals = self._basis_cross_integrals
        return 4 * np.sum(integrals.T @ self.density @ integrals * self.density) - 1

    def _spearman_rho(self) -> float:
        first_moments = self._basis_cross_integrals.sum(axis=0)
        return 12 * first_moments @ self.density @ first_moments - 3

    def _tail_dependence(self) -> tuple[float, float]:
        return 0.0, 0.0

    def _marginal(self, columns: list[int]) -> Copula:
        return KernelCopula(self.density.T, self.degrees_of_freedom)

    def _rotate(self, degrees: int) -> Copula:
        return KernelCopula(np.rot90(self.density, degrees // 90), self.degrees_of_freedom)


def _compute_folded_knots(count: int) -> FloatArray:
    return np.concatenate(
        [[ZERO], normal_cdf(np.linspace(-MAX_KNOT_SCORE, MAX_KNOT_SCORE, count)[1:-1]), [ONE]]
    )


def _compute_trapezoid_weights(count: int) -> FloatArray:
    """Compute the area under each knot's hat function."""
    knots = _compute_folded_knots(count)
    return np.convolve(subtract_folded(knots[1:], knots[:-1]), [0.5, 0.5])


def _validate_density(density: ArrayLike) -> FloatArray:
    table = validate_points(density, None, "density")
    if table.ndim != 2 or table.shape[0] != table.shape[1] or not 2 <= len(table) <= MAX_KNOT_COUNT:
        raise ValueError(
            f"density must be a square table of 2 to {MAX_KNOT_COUNT} rows, not of shape {table.shape}."
        )
    if not np.all((table > 0) & (table < np.inf)):
        raise ValueError("density must hold positive, finite numbers: replace zeros by a small value.")
    return table
