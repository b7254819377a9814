"""Lipschitz-Killing curvatures of boxes, balls, spheres and their products, and Steiner's formula."""

import itertools
import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_integer, validate_positive
from sklar.fields.geometry.metric import build_metric_matrix
from sklar.fields.topology.lattice import AxisSubset
from sklar.fields.validation import MAX_DIMENSION, validate_axis_count, validate_lengths, validate_lkc
from sklar.numerics.types import FloatArray


def box_lkc(
    sides: ArrayLike, *, fwhm: ArrayLike | None = None, metric: ArrayLike | None = None
) -> FloatArray:
    """Compute the LKCs of a box.

    Args:
        sides: The N side lengths. A row of n samples has length n - 1.
        fwhm: The smoothness in the units of `sides`: a scalar or one value per axis.
        metric: Instead of `fwhm`, the covariance of the field's gradient: a scalar, one value per axis, or an
            `(N, N)` matrix. With neither, the LKCs are the Euclidean intrinsic volumes.

    Returns:
        L0..LN, of shape `(N + 1,)`.

    Raises:
        ValueError: If a side is negative, the metric is not positive definite, or both `fwhm` and `metric` are set.
    """
    sides = np.atleast_1d(np.asarray(sides, dtype=float))
    if sides.ndim != 1 or not (np.isfinite(sides) & (sides >= 0)).all():
        raise ValueError(f"sides must have one finite, non-negative length per axis, not {sides}.")
    matrix = build_metric_matrix(sides.size, fwhm, metric)
    if np.count_nonzero(matrix) == sides.size:
        return product_lkc(*([1, side] for side in sides * np.sqrt(np.diag(matrix))))
    validate_axis_count(sides.size, "A box with a non-diagonal metric")
    extents = {axes: sides[list(axes)].prod() for axes in list_axis_subsets(sides.size)}
    return compute_lkc_from_extents(extents, matrix)


def ball_lkc(
    radius: float, ndim: int, *, fwhm: ArrayLike | None = None, metric: ArrayLike | None = None
) -> FloatArray:
    """Compute the LKCs of a solid ball, which an anisotropic metric turns into an ellipsoid.

    Args:
        radius: The radius.
        ndim: The number of dimensions.
        fwhm: The smoothness in the units of `radius`: a scalar or one value per axis.
        metric: Instead of `fwhm`, the metric as in `box_lkc`.

    Returns:
        L0..LN, of shape `(ndim + 1,)`.

    Raises:
        ValueError: If `radius` or `ndim` is not positive, or the metric is invalid.
    """
    matrix = build_metric_matrix(validate_integer(ndim, "ndim", 1), fwhm, metric)
    squared_axes = validate_lengths(validate_positive(radius, "radius"), "radius") ** 2 * np.linalg.eigvalsh(
        matrix
    )
    semi_major_axis, squared_axes = np.sqrt(squared_axes[-1]), squared_axes / squared_axes[-1]
    # Each LKC of an ellipsoid is a single integral over t > 0. In log t the trapezium rule is exact to rounding.
    step = 0.125
    log_t = np.arange(-45, 45 - np.log(squared_axes[0]), step)
    orders = np.arange(1, len(matrix) + 1)
    log_factors = np.logaddexp(0, np.log(squared_axes)[:, None] + 2 * log_t)
    log_integrand = np.outer(orders, log_t) - log_factors.sum(axis=0) / 2
    integrals = np.zeros(len(matrix))
    for axis, square in enumerate(squared_axes):
        symmetric_polynomials = np.poly(-np.delete(squared_axes, axis))
        integrals += (
            square * symmetric_polynomials * step * np.exp(log_integrand - log_factors[axis]).sum(axis=1)
        )
    return np.r_[1.0, integrals * np.vectorize(compute_unit_ball_volume)(orders) * semi_major_axis**orders]


def sphere_lkc(
    radius: float, ndim: int = 3, *, fwhm: ArrayLike | None = None, metric: ArrayLike | None = None
) -> FloatArray:
    """Compute the LKCs of the surface of a ball.

    Args:
        radius: The radius.
        ndim: The dimension of the ambient space: 3 for the ordinary sphere.
        fwhm: The smoothness in the units of `radius`: a scalar or one value per axis.
        metric: Instead of `fwhm`, the metric as in `box_lkc`.

    Returns:
        L0..L(ndim - 1), of shape `(ndim,)`.

    Raises:
        ValueError: If `radius` or `ndim` is not positive, or the metric is invalid.
    """
    solid_lkc = ball_lkc(radius, ndim, fwhm=fwhm, metric=metric)[:-1]
    return 2 * solid_lkc * ((ndim - np.arange(ndim)) % 2)


def product_lkc(*factors: ArrayLike) -> FloatArray:
    """Compute the LKCs of a Cartesian product, such as a surface times a time interval.

    Args:
        *factors: The LKC vector of each factor.

    Returns:
        L0..LN, where N is the sum of the factors' dimensions.

    Raises:
        ValueError: If a factor is not a finite vector.
    """
    return reduce(np.convolve, map(validate_lkc, factors), np.ones(1))


def tube_volume(lkc: ArrayLike, radius: ArrayLike, ndim: int | None = None) -> FloatArray:
    """Compute the volume within a distance of a set, by Steiner's formula.

    The result is exact for a convex set, and for a smooth set until the tube overlaps itself.

    Args:
        lkc: The set's Euclidean LKCs L0..LN.
        radius: Non-negative distances of any shape.
        ndim: The dimension of the ambient space. The default is N.

    Returns:
        Volumes with the shape of `radius`.

    Raises:
        ValueError: If `radius` is negative or NaN, or `ndim` is less than N.
    """
    lkc, radius = validate_lkc(lkc), np.asarray(radius, dtype=float)
    ndim = lkc.size - 1 if ndim is None else validate_integer(ndim, "ndim", lkc.size - 1, MAX_DIMENSION)
    if not (radius >= 0).all():
        raise ValueError(f"radius must not be negative or NaN, but is {radius}.")
    return np.sum(
        [compute_unit_ball_volume(ndim - j) * radius ** (ndim - j) * lkc[j] for j in range(lkc.size)], 0
    )


def compute_unit_ball_volume(ndim: int) -> float:
    """Compute the volume of the ball of radius 1."""
    return math.pi ** (ndim / 2) / math.gamma(1 + ndim / 2)


def compute_flag_coefficient(n: int, j: int) -> float:
    """Compute the flag coefficient, the analogue of the binomial coefficient for j-dimensional subspaces."""
    denominator = compute_unit_ball_volume(j) * compute_unit_ball_volume(n - j)
    return math.comb(n, j) * compute_unit_ball_volume(n) / denominator


def get_lkc_dimension(lkc: FloatArray) -> int:
    """Return the order of the last non-zero LKC."""
    return int(np.flatnonzero(lkc).max(initial=0))


def list_axis_subsets(ndim: int) -> list[AxisSubset]:
    """List every subset of `ndim` axes, in order of size."""
    return [axes for size in range(ndim + 1) for axes in itertools.combinations(range(ndim), size)]


def compute_lkc_from_extents(extents: dict[AxisSubset, float], metric: FloatArray) -> FloatArray:
    """Compute the LKCs of a union of boxes, from its extent along each axis subset and a constant metric."""
    lkc = np.zeros(len(metric) + 1)
    for axes, extent in extents.items():
        lkc[len(axes)] += extent * math.sqrt(np.linalg.det(metric[np.ix_(axes, axes)]))
    return lkc
