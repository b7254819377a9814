"""Detection of the detector faults that cause ring artefacts: constant offsets and defective bins.

A bin's offset is a stripe in the sinogram. So is the edge of an object that is concentric with the axis, but that
edge appears at both r and −r, whereas the detector's faults are independent on the two sides.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, ndimage

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.geometry import MAX_ANGULAR_GAP, ScanGeometry
from sklar.tomography.preprocessing.robust import compute_robust_std

BLOCK_COUNT = 32  # groups of consecutive views, whose means replace the views
SECOND_DIFFERENCE_GAIN = 6.0  # in the variance of independent values
#: Variance of the object's curvature relative to the offsets' variance, at least. It bounds the width of a stripe.
MIN_CURVATURE_VARIANCE = 0.002
MIN_RELATIVE_OFFSET = 2e-4  # of the sinogram's range
MIN_SYMMETRY_RATIO = 4.0  # of symmetric to antisymmetric energy, for a feature of the object
DEFECT_QUANTILE = 0.85  # of the blocks: a defect shows in the others
MIN_DEFECT_RATIO = 3.0  # of a bin's error to the curvature around it
MIN_DEFECT_BASELINE = 2.0  # that curvature at least, in units of the noise
MAX_DEFECT_WIDTH = 3
ECCENTRIC_WINDOW = 17  # bins; a ring that is further off centre moves too much to resemble a stripe
MIRROR_MARGIN = 4  # bins at the detector's end, where the test of symmetry is unreliable
RING_VARIANCE_FACTOR = 30.0  # from a ring's smoothed energy to the variance of its curvature
CORRELATION_ALLOWANCE = 10.0  # second differences understate the variance of offsets that are correlated
MIN_Z_SCORE = 6.0  # for a single stripe
MIN_TYPICAL_Z_SCORE = 0.8  # for the 35% quantile, which noise alone puts below 0.45
MAX_SPIKE_MISMATCH = 0.1
REWEIGHTING_ITERATIONS = 8


class Stripes(NamedTuple):
    """Each bin's offset, and the mask of bins whose error varies between views."""

    offsets: FloatArray
    is_defective: BoolArray


def find_stripes(sinogram: FloatArray, geometry: ScanGeometry, noise: float) -> Stripes:
    """Estimate the detector's faults from a finite sinogram. The offsets are zero unless they are significant."""
    center, order = geometry.center, np.argsort(geometry.angles)
    has_missing_wedge = geometry.max_angular_gap > 2 * MAX_ANGULAR_GAP
    block_size = len(sinogram) // BLOCK_COUNT or 1
    starts = np.arange(0, len(sinogram) - block_size + 1, block_size)
    blocks = np.array([sinogram[indices].mean(axis=0) for indices in np.split(order, starts[1:])])
    # The unit of all that follows is the noise of a block's mean.
    unit = max(noise / np.sqrt(block_size), 5 * MIN_RELATIVE_OFFSET * np.ptp(blocks), np.finfo(float).tiny)
    curvatures = np.diff(blocks / unit, 2)
    deviations = curvatures - np.median(curvatures, axis=0)
    is_defective = _find_defective_bins(curvatures, deviations, center - 1)
    # An edge that passes through a bin is confined to a few blocks, which get little weight there.
    energies = ndimage.uniform_filter1d(deviations**2, 5)
    weights = 1 / np.maximum(energies, 2 * SECOND_DIFFERENCE_GAIN)
    curvature = np.average(curvatures, axis=0, weights=weights)
    stripe_variance, ring_energy = _estimate_energies(curvature, np.median(energies, axis=0), center - 1)
    variances = 1 / weights.sum(axis=0) + RING_VARIANCE_FACTOR * ring_energy
    # Without a mirror image, or without all directions, a wider stripe could be a part of the object.
    may_be_outlier = _find_spikes(curvature) | (
        _has_mirror_image(len(curvature), center - 1) & (not has_missing_wedge)
    )
    return Stripes(
        unit * _separate_offsets(curvature, variances, stripe_variance, may_be_outlier), is_defective
    )


def _estimate_energies(
    curvature: FloatArray, block_energies: FloatArray, center: float
) -> tuple[float, FloatArray]:
    """Estimate the stripes' variance in `curvature`, and the local mean square of the object's own rings."""
    symmetric_energy = _compute_symmetric_energy(curvature, center)
    stripe_variance = compute_robust_std(curvature[symmetric_energy <= np.median(symmetric_energy)]) ** 2
    # A slightly eccentric ring is not symmetric in detail, but is strong on both sides and varies between blocks.
    envelope = ndimage.maximum_filter1d(curvature**2, ECCENTRIC_WINDOW)
    eccentric_energy = np.minimum(
        np.minimum(envelope, _reflect_profile(envelope, center, 1)) - 10 * stripe_variance,
        ndimage.maximum_filter1d(block_energies, 5) - 2 * SECOND_DIFFERENCE_GAIN,
    )
    return stripe_variance, np.maximum(
        np.maximum(symmetric_energy - stripe_variance / 2, eccentric_energy), 0
    )


def _reflect_profile(profile: FloatArray, center: float, order: int) -> FloatArray:
    """Sample `profile` at each index's mirror image about `center`, by a spline of `order`."""
    mirror_indices = 2 * center - np.arange(len(profile))
    return ndimage.map_coordinates(profile, [mirror_indices], order=order)


def _has_mirror_image(length: int, center: float) -> BoolArray:
    return np.abs(np.arange(length) - center) <= min(center, length - 1 - center) - MIRROR_MARGIN


def _find_defective_bins(curvatures: FloatArray, deviations: FloatArray, center: float) -> BoolArray:
    """Find short runs of bins that depart by varying amounts from a smooth view, as a stuck or unstable pixel does."""
    # Summing twice recovers the views, up to a linear term that the comparisons below cancel.
    views = np.pad(deviations, ((0, 0), (2, 0))).cumsum(axis=1).cumsum(axis=1)
    magnitudes = np.pad(_compute_upper_magnitudes(deviations), MAX_DEFECT_WIDTH + 2)
    mirrored = _reflect_profile(ndimage.maximum_filter1d(_compute_upper_magnitudes(curvatures), 7), center, 1)
    min_ratios = MIN_DEFECT_RATIO * np.where(_has_mirror_image(len(mirrored), center), 1, 3)
    is_defective = np.zeros(views.shape[1], bool)
    for width in range(1, MAX_DEFECT_WIDTH + 1):
        starts = np.arange(2, views.shape[1] - width - 1)
        # A thin wire is narrow too, but it moves through the bins next to it.
        neighbors = [magnitudes[starts + MAX_DEFECT_WIDTH + 1 + k] for k in (-3, -2, width + 1, width + 2)]
        baselines = np.maximum(np.max([*neighbors, mirrored[starts - 1] / 3], axis=0), MIN_DEFECT_BASELINE)
        # A run's error is bounded by a multiple of its second differences, so most runs need no test.
        bounds = width * np.sum([magnitudes[starts + MAX_DEFECT_WIDTH + 1 + k] for k in range(width)], axis=0)
        is_candidate = bounds > min_ratios[starts - 1] * baselines
        starts, baselines = starts[is_candidate], baselines[is_candidate]
        errors, kinks = _measure_runs(views, starts, width)
        is_start = errors > min_ratios[starts - 1] * np.maximum(baselines, kinks)
        is_defective[np.add.outer(starts[is_start], np.arange(width))] = True
    return is_defective


def _measure_runs(views: FloatArray, starts: IntArray, width: int) -> tuple[FloatArray, FloatArray]:
    """Interpolate linearly across each run of bins. Return the least residual, and the larger change of slope."""
    before, after = views[:, starts - 1], views[:, starts + width]
    slopes = (after - before) / (width + 1)
    errors = [views[:, starts + k] - before - (k + 1) * slopes for k in range(width)]
    kinks = [slopes - before + views[:, starts - 2], slopes + after - views[:, starts + width + 1]]
    return _compute_upper_magnitudes(errors).min(axis=0), _compute_upper_magnitudes(kinks).max(axis=0)


def _compute_upper_magnitudes(values: ArrayLike) -> FloatArray:
    """Compute the `DEFECT_QUANTILE` over the blocks of the magnitudes of `values`, of shape (..., block, bin)."""
    ordered = np.sort(np.abs(values), axis=-2)
    return ordered[..., int(DEFECT_QUANTILE * (ordered.shape[-2] - 1)), :]


def _compute_symmetric_energy(curvature: FloatArray, center: float) -> FloatArray:
    """Compute the local mean square of the part of `curvature` that is too symmetric about `center` for chance."""
    # Smoothing removes the frequencies at which a mirror image cannot be interpolated.
    smoothed = ndimage.gaussian_filter1d(curvature, 1.2)
    mirrored = _reflect_profile(smoothed, center, 3)
    even, odd = (ndimage.gaussian_filter1d((smoothed + sign * mirrored) ** 2, 3) for sign in (1, -1))
    return np.maximum(even - MIN_SYMMETRY_RATIO * odd, 0)


def _separate_offsets(
    curvature: FloatArray, variances: FloatArray, stripe_variance: float, may_be_outlier: BoolArray
) -> FloatArray:
    """Split the views' common second difference into that of independent offsets and that of the object.

    Both parts are heavy-tailed, so the posterior mode is found by iteratively reweighted least squares.
    """
    if not _has_significant_stripes(curvature, variances, may_be_outlier):
        return np.zeros(len(curvature) + 2)
    offset_variance = (
        CORRELATION_ALLOWANCE * max(stripe_variance, float(variances.min())) / SECOND_DIFFERENCE_GAIN
    )
    variances = variances + MIN_CURVATURE_VARIANCE * offset_variance
    offsets = np.pad(curvature, 1)
    residuals = curvature * ~ndimage.binary_dilation(may_be_outlier)
    for _ in range(REWEIGHTING_ITERATIONS):
        offset_variances = offset_variance + np.pad(may_be_outlier, 1) * offsets**2 / 3
        offsets = _solve_offsets(curvature, variances + residuals**2, offset_variances)
        residuals = curvature - np.diff(offsets, 2)
    return offsets


def _find_spikes(curvature: FloatArray) -> BoolArray:
    """Find the bins at which `curvature` has the pattern (1, −2, 1) of a single offset."""
    padded = np.pad(curvature, 1)
    mismatches = np.maximum(np.abs(padded[:-2] + curvature / 2), np.abs(padded[2:] + curvature / 2))
    return mismatches < MAX_SPIKE_MISMATCH * np.abs(curvature)


def _has_significant_stripes(curvature: FloatArray, variances: FloatArray, may_be_outlier: BoolArray) -> bool:
    """Return whether most bins are rougher than their errors and the object explain, or one is far rougher."""
    roughness = np.abs(np.diff(curvature, 4)) / np.sqrt(math.comb(12, 6) / SECOND_DIFFERENCE_GAIN)
    is_precise = variances[2:-2] <= 4 * np.quantile(variances[2:-2], 0.3)
    if np.quantile((roughness / np.sqrt(variances[2:-2]))[is_precise], 0.35) > MIN_TYPICAL_Z_SCORE:
        return True
    object_variances = ndimage.median_filter(curvature**2, 11, mode="mirror")
    return bool(np.any(may_be_outlier & (curvature**2 > MIN_Z_SCORE**2 * (variances + object_variances))))


def _solve_offsets(curvature: FloatArray, variances: FloatArray, offset_variances: FloatArray) -> FloatArray:
    """Compute S Dᵀ (D S Dᵀ + V)⁻¹ `curvature`, for the second difference D and diagonal covariances S and V."""
    left, middle, right = offset_variances[:-2], offset_variances[1:-1], offset_variances[2:]
    bands = np.array([left + 4 * middle + right + variances, -2 * (middle + right), right])
    return offset_variances * np.convolve(linalg.solveh_banded(bands, curvature, lower=True), [1, -2, 1])
