"""Completion of the views for filtered backprojection, which needs every ray and weights all of them equally."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.methods.filtered_backprojection import compute_filtered_backprojection, is_offset_turn
from sklar.tomography.methods.truncation import extend_truncated_views
from sklar.tomography.preprocessing.missing_values import has_wide_gaps, interpolate_missing
from sklar.tomography.projection_data import ProjectionData

REPROJECTION_COUNT = 4
MAX_INTERPOLATED_FRACTION = 0.1  # of the values; more are reprojected even if no gap is wide
#: A gap between views is filled if it exceeds both this many mean gaps and this angle.
MIN_GAP_RATIO, MIN_GAP = 4.0, np.deg2rad(3)
MAX_NOISE_RATIO = 2.0  # to the typical noise; noisier values are smoothed


def complete_views(data: ProjectionData) -> tuple[FloatArray, ScanGeometry, float]:
    """Return views without gaps or very noisy bins, their geometry, and their noise."""
    if not data.geometry.is_densely_sampled and not is_offset_turn(data.geometry):
        return data.sinogram, data.geometry, data.noise
    views, noise = (
        (data.sinogram, data.noise) if np.ndim(data.relative_variances) == 0 else _limit_noise(data)
    )
    missing_angles = _list_missing_angles(data.geometry)
    if not len(missing_angles) and np.ndim(data.relative_variances) == 0:
        return views, data.geometry, noise
    geometry = replace(data.geometry, angles=np.r_[data.geometry.angles, missing_angles])
    measured = np.vstack([views, np.full((len(missing_angles), geometry.bin_count), np.nan)])
    views, is_missing = interpolate_missing(measured, geometry.angles), np.isnan(measured)
    if has_wide_gaps(is_missing) or is_missing.mean() > MAX_INTERPOLATED_FRACTION:
        for _ in range(REPROJECTION_COUNT):
            predicted = _reproject_views(views, geometry, noise, is_nonnegative=not data.has_negative_signal)
            views = predicted + interpolate_missing(measured - predicted, geometry.angles)
    return views, geometry, noise


def _limit_noise(data: ProjectionData) -> tuple[FloatArray, float]:
    """Blend each very noisy value with a weighted mean of its neighbours. Masked values become NaN."""
    variances = data.standard_errors**2
    is_bright = np.abs(data.sinogram) >= 0.1 * np.abs(data.sinogram[data.is_measured]).max()
    max_variance = MAX_NOISE_RATIO**2 * np.median(variances[data.is_measured & is_bright])
    views = data.measured_sinogram
    if np.any(variances[data.is_measured] > max_variance):
        order = np.argsort(data.geometry.angles)
        weights = 1 / variances[order]
        sums, totals = (ndimage.gaussian_filter(x, 1) for x in (weights * data.sinogram[order], weights))
        local_means = sums / np.where(totals > 0, totals, np.nan)
        views[order] = local_means + (views[order] - local_means) * np.minimum(max_variance * weights, 1)
    noise_variances = data.noise**2 * np.broadcast_to(data.relative_variances, views.shape)[data.is_measured]
    return views, float(np.sqrt(np.minimum(noise_variances, max_variance).mean()))


def _list_missing_angles(geometry: ScanGeometry) -> FloatArray:
    """Return angles at the mean spacing within each wide gap, next to the view that precedes the gap."""
    period = 2 * np.pi if is_offset_turn(geometry) else np.pi
    angles = geometry.angles[np.argsort(geometry.angles % period)]
    gaps = np.diff(angles % period, append=angles[0] % period + period)
    step = period / len(geometry.compute_angular_gaps(period))
    is_wide = gaps > max(MIN_GAP_RATIO * step, MIN_GAP)
    fillers = [
        start + np.linspace(0, gap, round(gap / step) + 1)[1:-1]
        for start, gap in zip(angles[is_wide], gaps[is_wide], strict=True)
    ]
    return np.concatenate([np.empty(0), *fillers])


def _reproject_views(
    views: FloatArray, geometry: ScanGeometry, noise: float, is_nonnegative: bool
) -> FloatArray:
    """Reconstruct the whole field of view, and project it again."""
    from sklar.tomography.radon import create_pixel_unit_radon  # deferred, since it imports numba

    geometry = replace(geometry, shape=(int(2 * geometry.detector_radius),) * 2)
    extended = extend_truncated_views(views, geometry, noise)
    image = compute_filtered_backprojection(extended, geometry, "shepp-logan", 1.0)
    return create_pixel_unit_radon(geometry).forward(np.maximum(image, 0) if is_nonnegative else image)
