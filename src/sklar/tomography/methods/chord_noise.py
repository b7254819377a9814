"""The noise of signals that form no smooth profiles, from the evidence of a Gaussian process."""

import numpy as np
from scipy.special import logsumexp, softmax

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.matrix_data import MatrixData, MatrixGeometry
from sklar.tomography.measurements import split_variances
from sklar.tomography.methods.gaussian_process import GaussianProcessModel

MAX_TRAINING_FRAME_COUNT = 24
#: The candidate noise levels, as fractions of a frame's peak.
RELATIVE_LEVELS = np.geomspace(2e-3, 0.5, 33)
#: The candidate ratios of the process's strongest component to the noise.
SIGNAL_TO_NOISE_RATIOS = np.geomspace(0.3, 3e4, 40)


@single_threaded_blas
def estimate_frame_noise(frames: FloatArray, geometry: MatrixGeometry, row_scales: FloatArray) -> FloatArray:
    """Estimate one standard deviation for each of `frames`, whose signals are `row_scales` times the values.

    The variance is a constant, as from electronics, plus a multiple of the frame's squared peak, as from errors
    of calibration. All frames share the two coefficients.
    """
    peaks = np.nanmax(np.abs(frames), axis=1)
    if not (indices := np.flatnonzero(peaks)).size:
        return peaks
    ranks = np.linspace(0, len(indices) - 1, min(len(indices), MAX_TRAINING_FRAME_COUNT)).astype(int)
    indices = indices[np.argsort(peaks[indices])[ranks]]
    constants = np.geomspace(RELATIVE_LEVELS[0] * peaks[indices[0]], RELATIVE_LEVELS[-1] * peaks.max(), 80)
    fractions = np.r_[0, RELATIVE_LEVELS] if len(indices) > 1 else np.zeros(1)
    log_likelihoods, models = np.zeros((len(constants), len(fractions))), dict[bytes, GaussianProcessModel]()
    for frame, peak in zip(frames[indices], peaks[indices], strict=True):
        if (key := np.isnan(frame).tobytes()) not in models:
            models[key] = _build_unit_noise_model(geometry, row_scales, np.isnan(frame))
        levels = np.hypot(constants[:, None] / peak, fractions)
        log_likelihoods += _compute_log_likelihoods(models[key], frame / peak, levels)
    # Few signals only bound the noise from above. A uniform prior on the level, unlike one on its logarithm, then
    # keeps the estimate near that bound, so that the fits do not follow the noise.
    levels = np.hypot(constants[:, None], np.multiply.outer(peaks, fractions)[:, None])
    weights = softmax(log_likelihoods + np.log(levels[indices[-1]]))
    return np.sqrt(np.sum(weights * levels**2, axis=(1, 2)))


def _build_unit_noise_model(
    geometry: MatrixGeometry, row_scales: FloatArray, is_masked: BoolArray
) -> GaussianProcessModel:
    variances = np.where(is_masked, np.inf, (row_scales.max() / row_scales) ** 2)[None]
    data = MatrixData(np.zeros(variances.shape), geometry, *split_variances(variances))
    return GaussianProcessModel(data, geometry.support.astype(float))


def _compute_log_likelihoods(
    model: GaussianProcessModel, signals: FloatArray, levels: FloatArray
) -> FloatArray:
    """Integrate the likelihood of each noise level over the process's hyperparameters."""
    stds = SIGNAL_TO_NOISE_RATIOS / max(spectrum.singular_values.max() for spectrum in model.spectra)
    quadratic_forms, log_determinants = model.compute_likelihood_terms(np.nan_to_num(signals), stds)
    costs = np.outer(RELATIVE_LEVELS**-2, quadratic_forms) + log_determinants.ravel()
    table = np.interp(np.log(levels), np.log(RELATIVE_LEVELS), logsumexp(-costs / 2, axis=1))
    return table - np.isfinite(signals).sum() * np.log(np.maximum(levels, RELATIVE_LEVELS[0]))
