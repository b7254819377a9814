"""Extrapolation of the views of an object that is wider than the detector.

The missing part of a view adds a nearly constant error to the image, which the data cannot determine. Each view is
continued as that of a uniform disc. The disc's size follows from the slope at the detector's ends, and is reduced
if the image would be negative, so that any air in the field of view fixes the constant.
"""

from dataclasses import replace

import numpy as np

from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.tomography.geometry import ScanGeometry, compute_pixel_centers, list_detector_sides
from sklar.tomography.methods.filtered_backprojection import compute_filtered_backprojection, is_offset_turn

MIN_VIEW_COUNT, MIN_BIN_COUNT = 16, 16
MIN_END_LEVEL = 0.01  # of the peak
#: The distance from the detector's end to the object's edge, in detector widths.
MIN_EXTENT, MIN_REDUCED_EXTENT, MAX_EXTENT = 0.02, 0.05, 2.0
COARSE_BIN_COUNT, COARSE_VIEW_COUNT = 40, 45
NEGATIVE_QUANTILE, NEGATIVE_TOLERANCE = 0.05, 0.01  # of the pixels, and of the image's peak
TRIAL_EXTENT_COUNT = 5


def extend_truncated_views(
    sinogram: FloatArray, geometry: ScanGeometry, noise: float, max_extent: float = MAX_EXTENT
) -> FloatArray:
    """Add equally many bins at both ends of the views if the object covers the detector's end, and otherwise none."""
    if not is_truncated(sinogram, geometry, noise):
        return sinogram
    extent = min(_estimate_extent(sinogram, geometry), max_extent)
    if extent > MIN_REDUCED_EXTENT:
        extent = _reduce_extent(sinogram, geometry, extent)
    return _extend_views(sinogram, geometry, extent)


def is_truncated(sinogram: FloatArray, geometry: ScanGeometry, noise: float) -> bool:
    """Return whether many views are clearly not zero at the edge of the field of view."""
    if len(sinogram) < MIN_VIEW_COUNT or geometry.bin_count < MIN_BIN_COUNT:
        return False
    levels = np.abs([side[:, :2].mean(axis=1) for side in _list_outer_sides(sinogram, geometry)])
    peak_value = np.abs(sinogram[:: len(sinogram) // MIN_VIEW_COUNT]).max()
    return bool(np.quantile(levels, 0.95) > 2 * noise + MIN_END_LEVEL * peak_value)


def _list_outer_sides(sinogram: FloatArray, geometry: ScanGeometry) -> list[FloatArray]:
    """Return the views ordered from each end that bounds the field of view: only the far end of an offset turn."""
    return list_detector_sides(sinogram, geometry, only_far_side=is_offset_turn(geometry))


def _estimate_extent(sinogram: FloatArray, geometry: ScanGeometry) -> float:
    """Fit the view of a disc, whose square is linear in r², to the mean squares at and near the detector's ends."""
    depth, radius = geometry.bin_count // 8, geometry.detector_radius
    sides = np.array([side[:, [0, depth]] for side in _list_outer_sides(sinogram, geometry)])
    end_square, inner_square = np.mean(sides**2, axis=(0, 1))
    if inner_square <= end_square:
        return MAX_EXTENT
    squared_radius = radius**2 + depth * (2 * radius - depth) * end_square / (inner_square - end_square)
    return float(np.clip((np.sqrt(squared_radius) - radius) / geometry.bin_count, MIN_EXTENT, MAX_EXTENT))


def _extend_views(sinogram: FloatArray, geometry: ScanGeometry, extent: FloatOrArray) -> FloatArray:
    """Continue each end as the view of a disc, for a distance in proportion to its level.

    An `extent` of shape (trial, 1, 1) gives a stack of sinograms.
    """
    ends, radius = sinogram[:, [0, -1]], geometry.detector_radius
    typical_level = np.sqrt(np.mean([side[:, 0] ** 2 for side in _list_outer_sides(sinogram, geometry)]))
    relative_lengths = np.minimum(extent * np.abs(ends) / (typical_level or 1), 1.25 * MAX_EXTENT)
    lengths = np.maximum(relative_lengths * geometry.bin_count, 1)[..., None]
    distances = np.arange(1, int(lengths.max()) + 1)
    tails = 1 - distances * (2 * radius + distances) / (lengths * (2 * radius + lengths))
    np.sqrt(np.maximum(tails, 0, out=tails), out=tails)
    tails *= ends[..., None]
    views = np.broadcast_to(sinogram, (*tails.shape[:-2], geometry.bin_count))
    return np.concatenate([tails[..., 0, ::-1], views, tails[..., 1, :]], axis=-1)


def _reduce_extent(sinogram: FloatArray, geometry: ScanGeometry, max_extent: float) -> float:
    """Return the largest extent up to `max_extent` at which a coarse image is not clearly negative."""
    factor = max(1, geometry.bin_count // COARSE_BIN_COUNT)
    stride = max(1, len(sinogram) // COARSE_VIEW_COUNT)
    coarse = replace(geometry, angles=geometry.angles[::stride]).downsample(factor)
    coarse = replace(coarse, shape=(int(2 * coarse.detector_radius),) * 2)
    views = sinogram[::stride, : coarse.bin_count * factor].reshape(-1, coarse.bin_count, factor).mean(axis=2)
    extents = np.geomspace(MIN_REDUCED_EXTENT, max_extent, TRIAL_EXTENT_COUNT)
    trials = _extend_views(views * (np.sign(views.mean()) or 1), coarse, extents[:, None, None])
    is_interior = np.linalg.norm(compute_pixel_centers(coarse.shape), axis=-1) < coarse.detector_radius - 2
    images = compute_filtered_backprojection(trials, coarse, "hann", 1.0)[:, is_interior]
    deficits = -np.quantile(images, NEGATIVE_QUANTILE, axis=1) - NEGATIVE_TOLERANCE * images.max(axis=1)
    return float(np.exp(np.interp(0, np.maximum.accumulate(deficits), np.log(extents))))
