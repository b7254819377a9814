"""Covariance functions of unit-variance Gaussian fields."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, kve

from sklar.core.validation import to_real_array, validate_positive
from sklar.fields.geometry.metric import FOUR_LN_2, fwhm_to_metric
from sklar.fields.geometry.regions import mask_lkc
from sklar.fields.geometry.shapes import box_lkc
from sklar.fields.validation import ShapeLike, validate_axis_lengths, validate_lengths, validate_shape
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatArray

#: Maps an array of distances to correlations of the same shape.
type CorrelationFunction = Callable[[FloatArray], FloatArray]
type CovarianceLike = Covariance | VaryingCovariance | CorrelationFunction
type _NestedTuple = float | tuple[_NestedTuple, ...]

_LENGTHS_NAME = "The covariance's fwhm or length"


@dataclass(frozen=True)
class Covariance:
    """A stationary covariance: a function of distance, after each principal axis is divided by its length scale.

    A subclass supplies `correlation` and `lengths`. Calling an instance on lags of shape `(..., N)` returns the
    covariances, of shape `(...)`.

    Args:
        rotation: The orientation of the principal axes: an angle in radians in two dimensions, or an orthogonal
            matrix whose columns are their directions. `None` aligns them with the grid.
    """

    rotation: ArrayLike | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # Tuples instead of arrays make a covariance hashable, so that its factorisation can be cached.
        for name, value in vars(self).items():
            if np.ndim(value):
                object.__setattr__(self, name, _to_nested_tuple(np.asarray(value, dtype=float)))
        validate_axis_lengths(self.lengths, np.size(self.lengths), _LENGTHS_NAME)

    @property
    def lengths(self) -> ArrayLike:
        """The length scale: a scalar, or one value per principal axis."""
        raise NotImplementedError

    def correlation(self, distance: FloatArray) -> FloatArray:
        """Evaluate the correlation function.

        Args:
            distance: Non-negative distances of any shape, in units of `lengths`.

        Returns:
            Correlations with the shape of `distance`.
        """
        raise NotImplementedError

    def __call__(self, lags: ArrayLike) -> FloatArray:
        """Evaluate the covariance at `lags` of shape `(..., N)`."""
        lags = to_real_array(lags, "lags")
        return self.correlation(np.linalg.norm(lags @ self.to_isotropic(lags.shape[-1]).T, axis=-1))

    def metric(self, ndim: int) -> FloatArray:
        """Compute the matrix of second spectral moments.

        Args:
            ndim: The number of dimensions.

        Returns:
            The covariance of the field's gradient, of shape `(ndim, ndim)`, in units of 1 / length².

        Raises:
            ValueError: If the field is not differentiable.
        """
        transform = self.to_isotropic(ndim)
        return self._compute_spectral_moment(2) * transform.T @ transform

    def lkc(self, shape: ShapeLike, spacing: ArrayLike = 1.0) -> FloatArray:
        """Compute the LKCs of the grid that `simulate` fills.

        Args:
            shape: The number of samples along each of the N axes.
            spacing: The distance between samples: a scalar or one value per axis.

        Returns:
            L0..LN, of shape `(N + 1,)`.

        Raises:
            ValueError: If the field is not differentiable.
        """
        step_counts = np.array(validate_shape(shape)) - 1
        ndim = step_counts.size
        return box_lkc(
            step_counts * validate_axis_lengths(spacing, ndim, "spacing"), metric=self.metric(ndim)
        )

    def error_rate(self) -> float:
        """Compute the exponential rate at which the expected EC converges to P(maximum ≥ u).

        The bound holds for a Gaussian field on a convex region, if the correlation decreases with distance.

        Returns:
            The constant c for which the error decays at least as fast as exp(-c u²). The probability itself
            decays with c = 1/2.

        Raises:
            ValueError: If the fourth spectral moment does not exist.
        """
        return (1 + 1 / (self._compute_spectral_moment(4) / self._compute_spectral_moment(2) ** 2 - 1)) / 2

    def to_isotropic(self, ndim: int) -> FloatArray:
        """Compute the linear map to coordinates in which the covariance is isotropic.

        Args:
            ndim: The number of dimensions.

        Returns:
            The `(ndim, ndim)` matrix A for which the covariance at lag h is `correlation(‖A h‖)`.

        Raises:
            ValueError: If `rotation` or `lengths` does not match `ndim`, or `rotation` is not orthogonal.
        """
        rotation = np.eye(ndim) if self.rotation is None else np.asarray(self.rotation, dtype=float)
        if rotation.ndim == 0:
            cos, sin = np.cos(rotation), np.sin(rotation)
            rotation = np.array([[cos, -sin], [sin, cos]])
        if rotation.shape != (ndim, ndim) or not np.allclose(rotation @ rotation.T, np.eye(ndim)):
            raise ValueError(f"rotation must be an orthogonal {ndim}×{ndim} matrix, or in 2-D an angle.")
        return rotation.T / validate_axis_lengths(self.lengths, ndim, _LENGTHS_NAME)[:, None]

    def _compute_spectral_moment(self, order: int) -> float:
        """Apply Richardson extrapolation to finite differences at two steps, which agree only if the moment exists."""
        candidate_steps = 2.0 ** np.arange(-40, 40)
        min_semivariance = 1e-6 if order == 2 else 1e-4
        step = candidate_steps[np.argmax(1 - self.correlation(candidate_steps) > min_semivariance)]
        semivariances = 1 - self.correlation(step * np.array([0.5, 1, 2]))
        differences = 2 * semivariances[:2] if order == 2 else 8 * semivariances[:2] - 2 * semivariances[1:]
        fine, coarse = differences / (step * np.array([0.5, 1])) ** order
        if not abs(fine - coarse) < 0.02 * fine:
            raise ValueError(
                f"The covariance is not smooth enough at distance 0 to have a spectral moment of order {order}."
            )
        return float(fine + (fine - coarse) / 3)


@dataclass(frozen=True)
class GaussianCovariance(Covariance):
    """The covariance of white noise smoothed by a Gaussian kernel.

    Args:
        fwhm: The kernel's full width at half maximum: a scalar or one value per principal axis.
        rotation: The orientation of the principal axes, as in `Covariance`.

    Raises:
        ValueError: If `fwhm` is not positive.
    """

    fwhm: ArrayLike

    @property
    @override
    def lengths(self) -> ArrayLike:
        return self.fwhm

    @override
    def correlation(self, distance: FloatArray) -> FloatArray:
        return np.exp(-FOUR_LN_2 / 2 * distance**2)

    def _compute_spectral_moment(self, order: int) -> float:
        return FOUR_LN_2 if order == 2 else 3 * FOUR_LN_2**2


@dataclass(frozen=True)
class Matern(Covariance):
    """The Matérn covariance, with argument √(2 nu) × distance / length.

    Args:
        nu: The smoothness, in (0, 50]. Any value can be simulated. LKCs need nu > 1, and the expectations of this
            package nu > 2.
        length: The length scale: a scalar or one value per principal axis.
        rotation: The orientation of the principal axes, as in `Covariance`.

    Raises:
        ValueError: If `nu` is out of range or `length` is not positive.
    """

    nu: float
    length: ArrayLike

    def __post_init__(self) -> None:
        super().__post_init__()
        if validate_positive(self.nu, "nu") > 50:
            raise ValueError(
                f"nu must be at most 50, not {self.nu}. Use GaussianCovariance, which is the limit."
            )

    @property
    @override
    def lengths(self) -> ArrayLike:
        return self.length

    @override
    def correlation(self, distance: FloatArray) -> FloatArray:
        x = np.clip(math.sqrt(2 * self.nu) * distance, MIN_PROBABILITY, 1e4)
        log_factor = (1 - self.nu) * math.log(2) - gammaln(self.nu) + self.nu * np.log(x) - x
        return np.exp(np.minimum(log_factor + np.log(kve(self.nu, x)), 0.0))

    def _compute_spectral_moment(self, order: int) -> float:
        if self.nu <= order / 2:
            raise ValueError(
                f"A Matérn field has a spectral moment of order {order} only if nu > {order // 2}, but nu={self.nu}."
            )
        second_moment = self.nu / (self.nu - 1)
        return second_moment if order == 2 else 3 * second_moment * self.nu / (self.nu - 2)


@dataclass(frozen=True)
class RadialCovariance(Covariance):
    """A user-defined correlation function of distance.

    Args:
        function: Maps an array of distances, in units of `length`, to correlations. It must be 1 at distance 0.
        length: The length scale: a scalar or one value per principal axis.
        rotation: The orientation of the principal axes, as in `Covariance`.

    Raises:
        ValueError: If `function(0)` is not 1, or `length` is not positive.
    """

    function: CorrelationFunction
    length: ArrayLike = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.allclose(variance := self.correlation(np.zeros(1)), 1.0, rtol=1e-9):
            raise ValueError(
                f"The covariance must be 1 at distance 0, not {variance[0]}. Scale the simulated field instead."
            )

    @property
    @override
    def lengths(self) -> ArrayLike:
        return self.length

    @override
    def correlation(self, distance: FloatArray) -> FloatArray:
        values = np.asarray(self.function(distance), dtype=float)
        if values.shape != np.shape(distance) or not np.isfinite(values).all():
            raise ValueError(
                "The covariance function must return one finite number for each distance in an array."
            )
        return values


class VaryingCovariance:
    """The covariance of white noise smoothed by a Gaussian kernel whose width varies over the grid.

    The field is not stationary, but has variance 1 everywhere.

    Args:
        fwhm: The kernel's full width at half maximum at each sample, with the shape of the grid.

    Raises:
        ValueError: If a width is not positive.
    """

    def __init__(self, fwhm: ArrayLike) -> None:
        self.fwhm = validate_lengths(to_real_array(fwhm, "fwhm"), "fwhm").copy()

    def __repr__(self) -> str:
        return f"VaryingCovariance(fwhm {self.fwhm.min():g} to {self.fwhm.max():g}, shape {self.fwhm.shape})"

    def lkc(self, spacing: ArrayLike = 1.0) -> FloatArray:
        """Compute the LKCs of the grid. The gradient of the width adds a term to the metric.

        Args:
            spacing: The distance between samples, in the units of `fwhm`: a scalar or one value per axis.

        Returns:
            L0..LN, of shape `(N + 1,)`.

        Raises:
            ValueError: If the grid has more than three dimensions.
        """
        ndim = self.fwhm.ndim
        spacing = validate_axis_lengths(spacing, ndim, "spacing")
        gradient = np.stack(
            [np.gradient(np.log(self.fwhm), spacing[i], axis=i) for i in range(ndim)], axis=-1
        )
        metric = np.multiply.outer(fwhm_to_metric(self.fwhm), np.eye(ndim))
        metric += ndim / 2 * gradient[..., :, None] * gradient[..., None, :]
        return mask_lkc(np.ones(self.fwhm.shape, bool), spacing=spacing, metric=metric)


def _to_nested_tuple(array: FloatArray) -> _NestedTuple:
    return tuple(map(_to_nested_tuple, array)) if array.ndim else float(array)
