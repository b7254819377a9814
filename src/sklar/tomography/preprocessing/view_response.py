"""Estimation of each view's background, gain and offset from the consistency of many views.

Parallel views of an object within the detector have equal sums, and their centroids follow a sinusoid. In other
scans both vary smoothly with the angle, so only the fluctuation from view to view can be found.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import fft

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.preprocessing.background import Background, estimate_background
from sklar.tomography.preprocessing.noise import compute_rms_difference
from sklar.tomography.preprocessing.robust import compute_robust_std

MIN_JUMP_Z_SCORE = 7.0  # of the largest difference between adjacent views, in standard errors of one view
MIN_JUMP_RATIO = 1.7  # of that difference to the standard deviation of all views
MIN_GAIN_JUMP, MIN_OFFSET_JUMP = 0.02, 0.25  # relative, and in bins
MIN_FLICKER = 0.003  # of the mean level
MIN_FLICKER_VIEW_COUNT = 60  # fewer views differ too much for a trend to follow the object
NOISE_VIEW_COUNT, LOW_FREQUENCY_VIEW_COUNT = 32, 64
MIN_TREND_DEGREE, MAX_TREND_DEGREE = 8, 24


class ViewResponse(NamedTuple):
    """View k measures `gains[k]` times the true view, shifted by `offsets[k]` bins, plus `backgrounds[k]`."""

    backgrounds: FloatArray
    gains: FloatArray
    offsets: FloatArray


def estimate_view_response(
    sinogram: FloatArray, geometry: ScanGeometry, noise: float, is_parallel: bool
) -> ViewResponse:
    """Estimate the response of the views of a finite sinogram. What is not significant stays at 0, 1 and 0."""
    noise = max(noise, _estimate_low_frequency_noise(sinogram))
    background = estimate_background(sinogram, geometry, noise)
    response = ViewResponse(background.levels, np.ones(len(sinogram)), np.zeros(len(sinogram)))
    if not background.is_empty_bin.any():
        if len(sinogram) < MIN_FLICKER_VIEW_COUNT:
            return response
        return _estimate_flicker(sinogram, geometry.angles, noise, response)
    # Counting noise can be confined to a few bins, which a robust estimate ignores.
    noise = max(noise, compute_rms_difference(sinogram[:: len(sinogram) // NOISE_VIEW_COUNT or 1]))
    is_covered = ~background.is_empty_bin
    count = int(is_covered.sum())
    sums = sinogram @ is_covered - count * background.levels
    sum_error = np.hypot(noise * np.sqrt(count), count * background.standard_error)
    # Without a clearly non-zero mass, neither a gain nor a centroid is defined.
    if np.min(sums * np.sign(sums.mean())) <= 10 * sum_error:
        return response
    gains = sums / (sums.mean() if is_parallel else _fit_trend(sums, geometry.angles))
    order = np.argsort(geometry.angles % np.pi)
    # Beam hardening changes the sums too, but continuously and equally in opposite views.
    if _has_jumps(gains[np.r_[order, order[0]]], sum_error / abs(sums.mean()), MIN_GAIN_JUMP):
        response = response._replace(gains=gains)
    elif background.standard_error and np.std(gains) < 1.5 * sum_error / abs(sums.mean()):
        # The gains are equal, so the whole of each view measures its background.
        residuals = (gains - 1) * sums.mean() / len(is_covered)
        response = response._replace(backgrounds=background.levels + residuals)
    return response._replace(offsets=_estimate_offsets(sinogram, geometry, noise, background, is_parallel))


def translate_views(views: FloatArray, shifts: FloatArray) -> FloatArray:
    """Shift each view periodically by band-limited interpolation, which keeps the resolution and the noise."""
    phases = np.exp(-2j * np.pi * np.outer(shifts, fft.rfftfreq(views.shape[1])))
    return fft.irfft(fft.rfft(views) * phases, views.shape[1])


def _estimate_low_frequency_noise(sinogram: FloatArray) -> float:
    """Estimate the white noise that would give the same error in sums of bins as the real, correlated noise."""
    width = max(4, sinogram.shape[1] // 64)
    first_views = np.arange(0, len(sinogram) - 2, -(-len(sinogram) // LOW_FREQUENCY_VIEW_COUNT))
    triples = sinogram[first_views + np.arange(3)[:, None], : sinogram.shape[1] // width * width]
    sums = np.diff(triples, 2, axis=0).reshape(-1, width) @ np.ones(width)
    differences = np.diff(sums.reshape(len(first_views), -1), 2, axis=1)
    return compute_robust_std(differences) / (6 * np.sqrt(width))


def _fit_trend(values: FloatArray, angles: FloatArray) -> FloatArray:
    """Fit a polynomial in the angle, which follows the object but not the fluctuation between views."""
    degree = int(np.clip(len(values) // 8, MIN_TREND_DEGREE, MAX_TREND_DEGREE))
    design = legendre.legvander(2 * (angles - angles.min()) / (np.ptp(angles) or 1) - 1, degree)
    return design @ np.linalg.lstsq(design, values)[0]


def _has_jumps(values: FloatArray, standard_error: float, min_jump: float) -> bool:
    """Return whether adjacent `values` differ by more than noise and a smooth variation explain."""
    return bool(
        np.abs(np.diff(values)).max()
        > max(MIN_JUMP_Z_SCORE * standard_error, MIN_JUMP_RATIO * values.std(), min_jump)
    )


def _estimate_offsets(
    sinogram: FloatArray, geometry: ScanGeometry, noise: float, background: Background, is_parallel: bool
) -> FloatArray:
    """Estimate the offsets as the centroids' residuals, shrunk by the share of their variance that is noise."""
    is_covered = ~background.is_empty_bin
    r = geometry.bin_centers * is_covered
    sums = sinogram @ is_covered - is_covered.sum() * background.levels
    centroids = (sinogram @ r - r.sum() * background.levels) / sums
    distance_sums = r.sum() - is_covered.sum() * centroids
    distance_squares = r @ r - centroids * (r.sum() + distance_sums)
    moment_variances = noise**2 * distance_squares + (background.standard_error * distance_sums) ** 2
    error = float(np.sqrt(np.mean(moment_variances / sums**2)))
    if is_parallel:
        residuals = centroids - geometry.directions @ np.linalg.lstsq(geometry.directions, centroids)[0]
    else:
        residuals = centroids - _fit_trend(centroids, geometry.angles)
    if not _has_jumps(residuals[np.argsort(geometry.angles)], error, MIN_OFFSET_JUMP):
        return np.zeros(len(sinogram))
    return residuals.mean() + (residuals - residuals.mean()) * max(1 - error**2 / residuals.var(), 0)


def _estimate_flicker(
    sinogram: FloatArray, angles: FloatArray, noise: float, response: ViewResponse
) -> ViewResponse:
    """Attribute the fluctuation of truncated views' means to the gain if their contrast follows it."""
    means = sinogram.mean(axis=1) - response.backgrounds
    flicker = compute_robust_std(np.diff(means[np.argsort(angles)], 4)) / np.sqrt(70)
    if flicker <= max(3 * noise / np.sqrt(sinogram.shape[1]), MIN_FLICKER * np.abs(means).mean()):
        return response
    contrasts = sinogram.std(axis=1)
    mean_trend, contrast_trend = _fit_trend(means, angles), _fit_trend(contrasts, angles)
    if min(means.min(), mean_trend.min(), contrast_trend.min()) > 0:
        changes = means / mean_trend - 1
        if changes @ (contrasts / contrast_trend - 1) > changes @ changes / 2:
            return response._replace(gains=1 + changes)
    return response._replace(backgrounds=response.backgrounds + means - mean_trend)
