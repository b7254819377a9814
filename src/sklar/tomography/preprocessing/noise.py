"""Simulation and estimation of the noise in a sinogram."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy import ndimage

from sklar.core.validation import validate_choice, validate_positive
from sklar.numerics.types import BoolArray, FloatArray, Seed
from sklar.tomography.preprocessing.robust import compute_robust_std
from sklar.tomography.validation import validate_finite_array, validate_masked_array

DIFFERENCE_ORDER = 4
MIN_BIN_COUNT = 3 * DIFFERENCE_ORDER
CLIP_THRESHOLD = 3.5  # standard deviations
CLIPPED_NORMAL_RMS = 0.99694  # of a standard normal variable truncated at ±CLIP_THRESHOLD
MAX_SAMPLE_SIZE = 6_000


def add_noise(
    sinogram: ArrayLike, level: float = 0.01, *, kind: str = "gaussian", rng: Seed = None
) -> FloatArray:
    """Simulate measurement noise.

    Args:
        sinogram: Noise-free values, of any shape.
        level: The noise's standard deviation at the sinogram's peak, as a fraction of that peak.
        kind: `"gaussian"` has the same variance in every bin. `"poisson"` counts emitted particles, so empty bins
            stay empty. `"transmission"` counts photons with survival probability exp(−sinogram), so the values
            must be attenuations.
        rng: A seed or generator.

    Returns:
        A noisy copy of `sinogram`.

    Raises:
        ValueError: If `level` is negative or implies too many counts, or a counting model gets negative values.
    """
    values = validate_finite_array(sinogram, "sinogram")
    validate_choice(kind, "kind", ("gaussian", "poisson", "transmission"))
    peak_value, generator = np.abs(values).max(), np.random.default_rng(rng)
    std = validate_positive(level, "level", allow_zero=True) * peak_value
    if std == 0:
        return values.copy()
    if kind == "gaussian":
        return values + generator.normal(0, std, values.shape)
    if values.min() < 0:
        raise ValueError(f"{kind} noise needs a sinogram without negative values: use kind='gaussian'.")
    if kind == "poisson":
        if level < 1e-9:
            raise ValueError(f"level={level} implies too many counts: pass 0, or at least 1e-9.")
        value_per_count = level * std
        return generator.poisson(values / value_per_count) * value_per_count
    log_photon_count = peak_value - 2 * np.log(std)
    if log_photon_count > 40:
        raise ValueError(
            f"An attenuation of {peak_value:g} needs too many photons for level={level}: pass the sinogram in "
            "attenuation lengths, for example through pixel_size."
        )
    return log_photon_count - np.log(np.maximum(generator.poisson(np.exp(log_photon_count - values)), 0.5))


def estimate_noise(sinogram: ArrayLike) -> float:
    """Estimate the standard deviation of a sinogram's noise, assumed independent between bins.

    Fourth differences along the detector cancel a smooth signal, and sigma clipping excludes the few large
    differences at edges.

    Args:
        sinogram: Shape `(..., bin)`. NaN and masked bins are ignored.

    Returns:
        The standard deviation, in the sinogram's unit. Zero with fewer than 12 bins, where noise cannot be
        distinguished from signal.

    Raises:
        ValueError: If `sinogram` is empty, or has infinite values or only masked ones.
    """
    views = np.atleast_2d(validate_masked_array(sinogram, "sinogram"))
    if views.shape[-1] < MIN_BIN_COUNT:
        return 0.0
    views = views.reshape(-1, views.shape[-1])
    views = views[:: min(len(views), -(-views.size // MAX_SAMPLE_SIZE))]
    return estimate_masked_noise(views, np.ones(views.shape, bool))


def estimate_heteroscedastic_variances(
    sinogram: FloatArray, positions: FloatArray | None = None
) -> FloatArray | None:
    """Fit a variance that is linear in the signal, as for counts. Return None unless it clearly increases."""
    if sinogram.shape[1] < MIN_BIN_COUNT:
        return None
    is_measured = ~np.isnan(sinogram)
    sums, counts = (
        ndimage.uniform_filter1d(values, DIFFERENCE_ORDER + 1)
        for values in (np.nan_to_num(sinogram), is_measured.astype(float))
    )
    signal = sums / np.maximum(counts, 1 / (DIFFERENCE_ORDER + 1))
    signal = np.maximum(signal - max(np.quantile(signal[is_measured], 0.1), 0), 0)  # without a background
    is_low = is_measured & (signal < 0.02 * signal.max())
    is_high = is_measured & (signal > 0.2 * signal.max())
    if min(is_low.sum(), is_high.sum()) < 40:
        return None
    low_std, high_std = (estimate_masked_noise(sinogram, mask, positions) for mask in (is_low, is_high))
    if high_std <= 2 * low_std:
        return None
    return low_std**2 + (high_std**2 - low_std**2) * signal / signal[is_high].mean()


def compute_rms_difference(sinogram: FloatArray, positions: FloatArray | None = None) -> float:
    """Compute the statistic of `estimate_noise` without sigma clipping, so that edges contribute."""
    if sinogram.shape[1] < MIN_BIN_COUNT:
        return 0.0
    squares = _compute_normalized_differences(sinogram, DIFFERENCE_ORDER, positions) ** 2
    return float(np.sqrt(np.nansum(squares) / max(np.isfinite(squares).sum(), 1)))


def estimate_masked_noise(views: FloatArray, mask: BoolArray, positions: FloatArray | None = None) -> float:
    """Estimate the noise of the bins in `mask`. By default their `positions` are evenly spaced."""

    def estimate_at_order(order: int) -> float:
        magnitudes = np.abs(_compute_normalized_differences(views, order, positions)[mask])
        return _compute_sigma_clipped_std(magnitudes[~np.isnan(magnitudes)])

    std, high_order_std = estimate_at_order(DIFFERENCE_ORDER), estimate_at_order(2 * DIFFERENCE_ORDER)
    # Unlike noise, the contribution of a narrow peak decreases with the order.
    return high_order_std if 0 < high_order_std < std / 2 else std


def _compute_normalized_differences(
    views: FloatArray, order: int, positions: FloatArray | None = None
) -> FloatArray:
    """Compute centred divided differences that skip NaN, scaled to preserve the variance of independent noise."""
    differences, is_measured, margin = np.full(views.shape, np.nan), ~np.isnan(views), order // 2
    if positions is None and is_measured.all():
        differences[:, margin:-margin] = np.diff(views, order) / math.sqrt(math.comb(2 * order, order))
        return differences
    rows, columns = np.nonzero(is_measured)
    if len(rows) <= order:
        return differences
    is_one_view = rows[order:] == rows[:-order]
    values, nodes = (
        sliding_window_view(array, order + 1)[is_one_view]
        for array in (views[is_measured], columns if positions is None else positions[is_measured])
    )
    weights = 1 / np.prod(nodes[:, :, None] - nodes[:, None] + np.eye(order + 1), axis=2)
    centers = rows[margin:-margin][is_one_view], columns[margin:-margin][is_one_view]
    differences[centers] = np.vecdot(weights, values) / np.linalg.norm(weights, axis=1)
    return differences


def _compute_sigma_clipped_std(magnitudes: FloatArray) -> float:
    nonzero = magnitudes[magnitudes > 0]  # padding and bins without counts carry no information on the noise
    if len(nonzero) <= 0.15 * magnitudes.size:
        return 0.0
    std = compute_robust_std(nonzero)
    for _ in range(4):
        std *= np.sqrt(np.mean((nonzero[nonzero <= CLIP_THRESHOLD * std] / std) ** 2)) / CLIPPED_NORMAL_RMS
    return float(std)
