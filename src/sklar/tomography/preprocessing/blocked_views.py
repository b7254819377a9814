"""Detection of views that do not show the object: a closed shutter, a dropped frame, a bar in the beam."""

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.preprocessing.robust import compute_robust_std

MIN_VIEW_COUNT, MIN_BIN_COUNT = 3, 16
#: The change of a view's mean, relative to the typical magnitude, that is never and that is always examined.
MIN_MEAN_CHANGE, MAX_MEAN_CHANGE = 0.05, 0.5
MIN_Z_SCORE = 6.0
MIN_CORRELATION_RATIO = 0.8  # of a view's correlation with its neighbour to the typical one
MAX_ROUGHNESS_RATIO = 4.0  # of a view's second differences to the typical ones
MIN_RELATIVE_ROUGHNESS = 0.02  # of the typical magnitude: noise-free views have almost none
#: Correlations of adjacent bins, below which a view is only noise and above which it shows an object.
MAX_NOISE_CORRELATION, MIN_OBJECT_CORRELATION = 0.4, 0.8


def find_blocked_views(sinogram: FloatArray, angles: FloatArray, has_similar_neighbors: bool) -> BoolArray:
    """Find the views whose mean is an outlier, and which a change of gain or background does not explain.

    Args:
        sinogram: Finite values of shape `(view, bin)`.
        angles: The angle of each view.
        has_similar_neighbors: Whether the views are close enough to be compared. If not, only a view that is pure
            noise counts as blocked.
    """
    means = sinogram.mean(axis=1)
    if len(sinogram) < MIN_VIEW_COUNT or sinogram.shape[1] < MIN_BIN_COUNT:
        return np.zeros(len(sinogram), bool)
    magnitude = float(np.median(np.abs(sinogram[:: -(-len(sinogram) // 31)]).mean(axis=1)))
    changes = means - np.median(means)
    threshold = np.clip(
        MIN_Z_SCORE * compute_robust_std(changes), MIN_MEAN_CHANGE * magnitude, MAX_MEAN_CHANGE * magnitude
    )
    is_outlier = np.abs(changes) > max(threshold, np.median(np.abs(changes)))
    if not is_outlier.any():
        return is_outlier
    if has_similar_neighbors:
        return _reject_dissimilar_views(sinogram, np.argsort(angles), is_outlier, magnitude)
    correlations = np.sum(_standardize_rows(sinogram[:, 1:]) * _standardize_rows(sinogram[:, :-1]), axis=1)
    shows_object = np.median(correlations[~is_outlier]) > MIN_OBJECT_CORRELATION
    return is_outlier & (correlations < MAX_NOISE_CORRELATION) & shows_object


def _standardize_rows(rows: FloatArray) -> FloatArray:
    """Scale each row to mean 0 and norm 1. A constant row becomes zero."""
    centered = rows - rows.mean(axis=1, keepdims=True)
    return centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-9 * np.abs(rows).max() + 1e-300)


def _reject_dissimilar_views(
    sinogram: FloatArray, order: IntArray, is_outlier: BoolArray, magnitude: float
) -> BoolArray:
    """Accept each outlier that resembles the last accepted view, in a pass in each direction, and return the rest."""
    shapes, inliers = _standardize_rows(sinogram), order[~is_outlier[order]]
    min_correlation = MIN_CORRELATION_RATIO * np.median(np.sum(shapes[inliers[1:]] * shapes[inliers[:-1]], 1))
    roughness = np.quantile(np.abs(np.diff(sinogram, 2)), 0.8, axis=1)
    typical_roughness = max(np.median(roughness[inliers]), MIN_RELATIVE_ROUGHNESS * magnitude)
    is_smooth = roughness <= MAX_ROUGHNESS_RATIO * typical_roughness
    is_blocked = is_outlier.copy()
    for indices in (order, order[::-1]):
        reference = None
        for index in indices:
            if is_blocked[index] and is_smooth[index] and reference is not None:
                is_blocked[index] = shapes[index] @ reference <= min_correlation
            if not is_blocked[index]:
                reference = shapes[index]
    return is_blocked
