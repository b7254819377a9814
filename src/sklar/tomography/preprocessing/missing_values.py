"""Interpolation of a scan's masked values from the nearest measured rays."""

import numpy as np
from scipy import ndimage

from sklar.numerics.types import BoolArray, FloatArray

WIDE_GAP_SHAPE = (3, 5)  # views and bins


def interpolate_missing(sinogram: FloatArray, angles: FloatArray) -> FloatArray:
    """Replace NaN by linear interpolation along the detector and between views, weighted towards the shorter gap."""
    is_missing = np.isnan(sinogram)
    if not is_missing.any():
        return sinogram
    order = np.argsort(angles)
    views = sinogram[order]
    along_bins, bin_gaps = _interpolate_rows(views, np.arange(views.shape[1], dtype=float))
    # Between views, a point halfway to the edge of the field moves by this many bins per radian.
    along_views, view_gaps = _interpolate_rows(views.T, angles[order] * views.shape[1] / 4)
    weights = np.array([bin_gaps, view_gaps.T + 1]) ** -2.0
    estimates = np.nan_to_num([along_bins, along_views.T])
    total_weights = weights.sum(axis=0)
    result = np.empty(sinogram.shape)
    result[order] = np.sum(weights * estimates, axis=0) / np.where(total_weights > 0, total_weights, np.nan)
    result = np.where(is_missing, result, sinogram)
    # The crossing of a missing view and a missing bin has neighbours only after the first pass.
    return result if is_missing.all() else interpolate_missing(result, angles)


def _interpolate_rows(rows: FloatArray, positions: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Interpolate NaN in each row, and return the width of each value's gap too. It is infinite in an empty row."""
    length = rows.shape[1]
    indices, is_measured = np.arange(length), ~np.isnan(rows)
    previous = np.maximum.accumulate(np.where(is_measured, indices, -1), axis=1)
    following = np.minimum.accumulate(np.where(is_measured, indices, length)[:, ::-1], axis=1)[:, ::-1]
    is_empty = ~is_measured.any(axis=1, keepdims=True)
    # Beyond the first or last measured value, that value is repeated.
    left = np.where(previous < 0, following, previous).clip(0, length - 1)
    right = np.where(following == length, left, following)
    left_distances, right_distances = (np.abs(positions - positions[ends]) for ends in (left, right))
    gaps = np.maximum(left_distances + right_distances, 1e-9)
    left_values, right_values = (np.take_along_axis(rows, ends, axis=1) for ends in (left, right))
    values = left_values + (right_values - left_values) * left_distances / gaps
    return values, np.where(is_empty, np.inf, gaps)


def has_wide_gaps(is_missing: BoolArray) -> bool:
    """Return whether some missing values are too far from all measured ones for interpolation to be accurate."""
    return bool(
        is_missing.any() and ndimage.minimum_filter(is_missing, WIDE_GAP_SHAPE, mode="constant").any()
    )
