"""LKCs of search regions that include the width and orientation of the smoothing kernel."""

import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_positive
from sklar.fields.geometry.metric import FOUR_LN_2
from sklar.fields.geometry.regions import compute_mask_extents
from sklar.fields.geometry.shapes import list_axis_subsets
from sklar.fields.validation import validate_axis_lengths, validate_lengths, validate_lkc, validate_mask
from sklar.numerics.types import FloatArray


def scale_space_lkc(lkc: ArrayLike, w1: float, w2: float, kappa: float | None = None) -> FloatArray:
    """Compute the LKCs of a region searched over a range of kernel widths (Siegmund and Worsley 1995).

    Args:
        lkc: The region's L0..LN at width 1, such as `box_lkc(sides, fwhm=1)` when the widths are FWHMs.
        w1: The smallest kernel width.
        w2: The largest kernel width.
        kappa: The variance of the field's derivative with respect to log width. The default, N/2, is that of
            the Gaussian kernel.

    Returns:
        L0..L(N+1), of shape `(N + 2,)`.

    Raises:
        ValueError: Unless 0 < `w1` ≤ `w2` and `kappa` is positive.
    """
    region_lkc = np.append(validate_lkc(lkc), 0.0)
    ndim = region_lkc.size - 2
    if validate_lengths(validate_positive(w1, "w1"), "w1") > validate_positive(w2, "w2"):
        raise ValueError(f"w1 must not exceed w2, but {w1} > {w2}.")
    kappa = validate_positive(ndim / 2 if kappa is None else kappa, "kappa")
    result = region_lkc * [(w1**-i + w2**-i) / 2 for i in range(ndim + 2)]
    for i in range(1, ndim + 2):
        for j in range((ndim - i + 1) // 2 + 1):
            m = i + 2 * j - 1
            width_integral = (w1**-m - w2**-m) / m if m else math.log(w2 / w1)
            curvature = (-4 * math.pi * kappa) ** -j / ((1 - 2 * j) * math.factorial(j))
            result[i] += width_integral * math.sqrt(kappa) * curvature * math.perm(m, 2 * j) * region_lkc[m]
    return result


def rotation_space_lkc(
    mask: ArrayLike,
    fwhm: ArrayLike,
    angles: ArrayLike = ((0, math.pi / 2), (0, math.pi)),
    *,
    spacing: ArrayLike = 1.0,
) -> FloatArray:
    """Approximate the LKCs of a volume searched with ellipsoidal Gaussian kernels of varying size and direction.

    Every face of the eight-dimensional region is measured in the exact metric, so L0, L7 and L8 are exact. The
    other LKCs omit the curvature terms. Ranges that contain one ellipsoid twice count it twice.

    Args:
        mask: The volume, with three axes. Zero and NaN are outside.
        fwhm: A range `(low, high)` for each of the kernel's three axes, in the units of `spacing`: shape `(3, 2)`.
        angles: The ranges in radians of the rotation about axis 1 of the volume and of the subsequent rotation
            about axis 2: shape `(2, 2)`.
        spacing: The distance between samples: a scalar or one value per axis.

    Returns:
        L0..L8, of shape `(9,)`.

    Raises:
        ValueError: If an argument has another shape, or a range is not finite and increasing.
    """
    mask = validate_mask(mask, np.shape(mask))
    fwhm, angles = np.asarray(fwhm, dtype=float), np.asarray(angles, dtype=float)
    if mask.ndim != 3 or fwhm.shape != (3, 2) or angles.shape != (2, 2):
        raise ValueError(
            "mask must have three axes, fwhm shape (3, 2) and angles shape (2, 2), "
            f"but their shapes are {mask.shape}, {fwhm.shape} and {angles.shape}."
        )
    ranges = np.vstack([np.log(validate_lengths(fwhm, "fwhm")), angles])
    if not (np.isfinite(ranges).all() and (np.diff(ranges) >= 0).all()):
        raise ValueError("Each range in fwhm and angles must be a finite (low, high), with low ≤ high.")
    # Each parameter has its two endpoints, for the faces that fix it, and Gauss nodes, for the faces that span it.
    nodes, weights = np.polynomial.legendre.leggauss(7)
    half_widths = np.diff(ranges)[:, 0] / 2
    points = ranges[:, :1] + half_widths[:, None] * (1 + np.r_[-1, nodes, 1])
    endpoint_weights, gauss_weights = (
        np.r_[0.5, 0 * weights, 0.5],
        np.outer(half_widths, np.r_[0, weights, 0]),
    )
    spatial_metric, scale_factors = _compute_kernel_metric(*np.meshgrid(*points, indexing="ij"))
    lkc = np.zeros(9)
    for axes, extent in compute_mask_extents(mask, validate_axis_lengths(spacing, 3, "spacing")).items():
        volume = extent * np.sqrt(np.linalg.det(spatial_metric[..., list(axes), :][..., list(axes)]))
        for spanned in list_axis_subsets(5):
            rule = reduce(
                np.multiply.outer, [gauss_weights[i] if i in spanned else endpoint_weights for i in range(5)]
            )
            lkc[len(axes) + len(spanned)] += np.sum(
                rule * volume * math.prod(scale_factors[i] for i in spanned)
            )
    return lkc


def _compute_kernel_metric(*parameters: FloatArray) -> tuple[FloatArray, list[FloatArray]]:
    """Compute the spatial metric and the scale factor of each kernel parameter. The coordinates are orthogonal."""
    *log_widths, polar_angle, azimuth = parameters
    cos, sin, zero = np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)
    radial, vertical = np.stack([cos, sin, zero], -1), np.stack([zero, zero, zero + 1], -1)
    sin_polar, cos_polar = np.sin(polar_angle), np.cos(polar_angle)
    axes = [
        cos_polar[..., None] * radial - sin_polar[..., None] * vertical,
        np.stack([-sin, cos, zero], -1),
        sin_polar[..., None] * radial + cos_polar[..., None] * vertical,
    ]
    scaled_axes = np.stack(
        [axis * np.exp(-w)[..., None] for axis, w in zip(axes, log_widths, strict=True)], -1
    )
    # Rotating one axis towards another changes the kernel at the rate sinh(log of the ratio of their widths).
    w0, w1, w2 = log_widths
    polar_factor = np.abs(np.sinh(w0 - w2))
    azimuth_factor = np.hypot(cos_polar * np.sinh(w0 - w1), sin_polar * np.sinh(w1 - w2))
    width_factor = zero + math.sqrt(0.5)
    return FOUR_LN_2 * scaled_axes @ scaled_axes.mT, [*[width_factor] * 3, polar_factor, azimuth_factor]
