"""Estimation of the position of the rotation axis on the detector."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from sklar.numerics.types import FloatArray, IntArray
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.preprocessing.noise import estimate_noise
from sklar.tomography.preprocessing.scaling import compute_binary_scale
from sklar.tomography.validation import validate_finite_array, validate_sinogram_shape

MIN_BIN_COUNT, MAX_PAIR_COUNT, MAX_CENTROID_COUNT = 16, 16, 200
# A smaller offset, in bins or in standard errors, leaves the axis at the centre of the detector.
MIN_OFFSET, MIN_Z_SCORE = 0.15, 5.0


class _AxisOffset(NamedTuple):
    """An estimate of the axis's offset from the centre of the detector, in bins."""

    value: float
    standard_error: float


def find_center(sinogram: ArrayLike, angles: ArrayLike) -> float:
    """Estimate the position of the rotation axis.

    Opposite views are mirror images about the axis, and are registered by cross-correlation. Without such views,
    the centroids of an object that stays within the detector follow a sinusoid about the axis. If that fails too,
    the first and last views of a half turn are nearly opposite.

    Args:
        sinogram: Shape `(view, bin)`, or `(slice, view, bin)` for a stack, whose slices are averaged.
        angles: The angle of each view, in radians.

    Returns:
        The axis as a bin index. It is the detector's centre, (bins − 1) / 2, unless the offset is significant.

    Raises:
        ValueError: If `sinogram` is not finite or does not have one view per angle, or `angles` look like degrees.
    """
    views = validate_finite_array(sinogram, "sinogram")
    validate_sinogram_shape(views.shape, angles)
    views = views.reshape(-1, *views.shape[-2:]).mean(axis=0)
    return estimate_center(views, ScanGeometry.from_arguments(angles, views.shape[1]))


def estimate_center(sinogram: FloatArray, geometry: ScanGeometry) -> float:
    """Run `find_center` on validated input, with a `geometry` whose axis is at the centre of the detector."""
    if geometry.bin_count < MIN_BIN_COUNT:
        return geometry.center
    estimators = [_estimate_from_centroids, _estimate_from_opposite_views]
    for estimator in reversed(estimators) if geometry.is_full_turn else estimators:
        if (offset := estimator(sinogram, geometry)) is not None:
            threshold = max(MIN_OFFSET, MIN_Z_SCORE * offset.standard_error)
            is_significant = threshold < abs(offset.value) < geometry.center
            return geometry.center + (round(float(offset.value), 2) if is_significant else 0)
    return geometry.center


def _estimate_from_centroids(sinogram: FloatArray, geometry: ScanGeometry) -> _AxisOffset | None:
    """Regress the views' centroids on 1, cos θ and sin θ. The intercept is the offset."""
    stride, bin_count = -(-len(sinogram) // MAX_CENTROID_COUNT), geometry.bin_count
    views, directions = sinogram[::stride], geometry.directions[::stride]
    end_width = max(2, bin_count // 50)
    end_levels = np.column_stack([views[:, :end_width].mean(axis=1), views[:, -end_width:].mean(axis=1)])
    noise, background = estimate_noise(views[:: -(-len(views) // 8)]), np.median(end_levels)
    truncation = np.maximum(np.abs(end_levels - background) - 3 * noise / np.sqrt(end_width), 0)
    masses = views.sum(axis=1) - background * bin_count
    design = np.column_stack([np.ones(len(views)), directions])
    is_truncated = truncation.max() + abs(background) > 0.05 * views.max()
    if is_truncated or masses.min() <= 0 or np.linalg.matrix_rank(design, 1e-6) < 3:
        return None
    centroids, pseudoinverse = views @ geometry.bin_centers / masses, np.linalg.pinv(design)
    coefficients = pseudoinverse @ centroids
    residual_variance = np.sum((centroids - design @ coefficients) ** 2) / max(len(views) - 3, 1)
    # Truncation at the detector's ends shifts a centroid, as noise and the finite bin width do.
    moment_errors = np.hypot(noise * np.sqrt(bin_count**3 / 12), truncation.sum(axis=1) * bin_count**2 / 16)
    variances = np.maximum((moment_errors / masses) ** 2 + 0.03**2, residual_variance)
    return _AxisOffset(coefficients[0], np.sqrt(pseudoinverse[0] ** 2 @ variances))


def _estimate_from_opposite_views(sinogram: FloatArray, geometry: ScanGeometry) -> _AxisOffset | None:
    """Register the views that are most nearly opposite with each other's mirror images."""
    opposite_indices, angle_errors = _find_opposite_views(geometry.angles)
    order = np.argsort(np.abs(angle_errors))
    min_error = angle_errors[order[0]]
    if abs(min_error) > np.pi / 45:
        return None

    def register_pairs(indices: IntArray) -> _AxisOffset | None:
        return _register_rows(sinogram[indices], sinogram[opposite_indices[indices], ::-1])

    if abs(min_error) < 1e-3 or geometry.is_full_turn:
        indices = np.flatnonzero(np.abs(angle_errors) <= abs(min_error) + 1e-3)
        return register_pairs(indices[:: -(-len(indices) // MAX_PAIR_COUNT)])
    # The angle error biases the shift. A pair with a larger error gives a linear extrapolation to zero error.
    second_pair = order[angle_errors[order] / min_error > 1.5][:1]
    if (
        not len(second_pair)
        or not (near := register_pairs(order[:1]))
        or not (far := register_pairs(second_pair))
    ):
        return None
    ratio = min_error / (angle_errors[second_pair[0]] - min_error)
    bias = ratio * (far.value - near.value)
    standard_error = math.hypot((1 + ratio) * near.standard_error, ratio * far.standard_error, bias / 4)
    return _AxisOffset(near.value - bias, standard_error)


def _find_opposite_views(angles: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the index of the view most nearly opposite to each, and the pair's angle minus π."""
    order = np.argsort(angles % (2 * np.pi))
    insertion_indices = np.searchsorted(angles[order] % (2 * np.pi), (angles + np.pi) % (2 * np.pi))
    neighbors = order[np.stack([insertion_indices - 1, insertion_indices % len(order)])]
    angle_errors = (angles[neighbors] - angles) % (2 * np.pi) - np.pi
    nearest = np.abs(angle_errors).argmin(axis=0), np.arange(len(angles))
    return neighbors[nearest], angle_errors[nearest]


def _register_rows(a: FloatArray, b: FloatArray) -> _AxisOffset | None:
    """Estimate half the shift that minimises the normalised squared difference of `a` and `b` on their overlap."""
    bin_count, scale = a.shape[1], max(compute_binary_scale(a), compute_binary_scale(b))
    a, b = a / scale, b / scale
    length, lags = fft.next_fast_len(2 * bin_count, real=True), np.arange(1 - bin_count, bin_count)

    def correlate_rows(x: FloatArray, y: FloatArray) -> FloatArray:
        return fft.irfft(np.sum(fft.rfft(x, length) * fft.rfft(y, length).conj(), axis=0), length)[lags]

    ones, overlap_sizes = np.ones((1, bin_count)), len(a) * (bin_count - np.abs(lags))
    sums, squares = (
        correlate_rows(np.sum(a**k, axis=0)[None], ones) + correlate_rows(ones, np.sum(b**k, axis=0)[None])
        for k in (1, 2)
    )
    centered_squares = squares - sums**2 / (2 * overlap_sizes)
    # Short or constant overlaps give spurious matches.
    is_valid = (np.abs(lags) < bin_count - max(8, bin_count // 25)) & (
        centered_squares > 1e-4 * centered_squares.max() + 1e-9 * squares.max()
    )
    squared_differences = squares - 2 * correlate_rows(a, b)
    costs = np.divide(squared_differences, centered_squares, where=is_valid, out=np.ones(len(lags)))
    best_index = int(np.argmin(costs))
    if costs[best_index] > 0.2:
        return None
    left_cost, min_cost, right_cost = costs[best_index - 1 : best_index + 2]
    curvature = left_cost - 2 * min_cost + right_cost + np.finfo(float).tiny
    shift = lags[best_index] + (left_cost - right_cost) / (2 * curvature)
    return _AxisOffset(shift / 2, np.sqrt(abs(min_cost) / curvature / overlap_sizes[best_index]))
