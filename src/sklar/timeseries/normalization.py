"""Estimating the monotone map under which a skewed series is closest to a Gaussian autoregression.

This is a transformation model (Hothorn, Möst and Bühlmann 2018): a linear spline of the levels' square root, fitted by
conditional maximum likelihood. Unlike normal scores, it is not distorted by seasons or by a slowly moving level.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtr, ndtri

from sklar.margins import Margin
from sklar.numerics.optimize import maximize_vectorized
from sklar.numerics.types import FloatArray, IntArray
from sklar.timeseries.filters import Autoregression, FilteredColumn
from sklar.timeseries.seasonality import build_harmonics
from sklar.timeseries.support import Support

_MIN_TAIL_COUNT = 10  # of values beyond the outermost knots
_KNOT_SPACING = 0.6  # in normal scores
_LOG_SLOPE_STEP_SD = 0.2  # of the prior on the difference between adjacent pieces
_CALIBRATION_SAMPLE_SIZE, _GOLDEN_RATIO = 2**17, (1 + 5**0.5) / 2
_MIN_RELATIVE_GAP = 0.25  # in standard deviations
_MAX_RELATIVE_SHIFT = 0.5  # in conditional standard deviations; within a gap a quantile is indeterminate
_MAX_LOG_SLOPE = 15.0
_LOGLIK_TOLERANCE = 1e-2


def add_knots(support: Support, levels: FloatArray) -> Support:
    """Give `support` an identity spline, with knots at its censoring limits and at quantiles of `levels`."""
    limits = np.array([0.0] * support.has_zeros + [support.maximum - support.is_integer])
    ends = np.r_[
        limits[np.isfinite(limits)], _select_knot_levels(levels[(levels > 0) & (levels < support.maximum)])
    ]
    if not (knots := np.unique(np.sqrt(np.floor(ends) + 0.5 if support.is_integer else ends))).size:
        return support
    knots = np.r_[-knots[-1] - 1, knots, 2 * knots[-1] + 1]
    return replace(support, root_knots=knots, latent_knots=knots)


def _select_knot_levels(levels: FloatArray) -> list[float]:
    """Select quantiles at even normal scores, and both ends of each wide gap, such as one between two seasons."""
    if levels.size < 2 * _MIN_TAIL_COUNT:
        return []
    roots, depth = np.sqrt(np.sort(levels)), -ndtri(_MIN_TAIL_COUNT / levels.size)
    quantiles = np.quantile(roots, ndtr(np.linspace(-depth, depth, int(2 * depth / _KNOT_SPACING) + 1)))
    inner = roots[_MIN_TAIL_COUNT:-_MIN_TAIL_COUNT]
    gaps = np.flatnonzero(np.diff(inner) > _MIN_RELATIVE_GAP * roots.std())
    # Rounding keeps observed values out of the saved model.
    rounded = [float(f"{root**2:.2g}") for root in np.r_[quantiles, inner[gaps], inner[gaps + 1]]]
    return [level for level in rounded if levels.min() <= level < levels.max()]


def refit_spline(
    support: Support, latent: FloatArray, mean: Autoregression, times: FloatArray
) -> tuple[Support, FloatArray]:
    """Maximise the likelihood of the spline's slopes, given the lag coefficients and the harmonics of `mean`.

    Args:
        support: The current spline.
        latent: The values under it, with NaN for missing ones.
        mean: Their conditional mean.
        times: The time of each value.

    Returns:
        The new spline, and the values under it, which have mean 0 and variance 1.
    """
    knots = np.array(support.latent_knots)
    edges = np.r_[-np.inf, knots[1:-1], np.inf]
    ramps = np.clip(latent[:, None], edges[:-1], edges[1:])  # up to a constant, they add up to `latent`
    filtered = sliding_window_view(ramps, mean.order + 1, axis=0) @ np.r_[-mean.coefficients[::-1], 1]
    is_complete = ~np.isnan(filtered[:, 0])
    rows = mean.order + np.flatnonzero(is_complete)
    design = np.c_[np.ones(rows.size), build_harmonics(times[rows], mean.seasonality.frequencies)]
    residuals = filtered[is_complete] - design @ np.linalg.lstsq(design, filtered[is_complete])[0]
    counts = np.bincount(knots[1:-1].searchsorted(latent[rows]), minlength=knots.size - 1)
    gram = residuals.T @ residuals
    log_slopes = np.log(np.diff(knots) / np.diff(support.root_knots))
    objective = partial(_compute_log_posteriors, gram * counts.sum() / gram.sum(), counts, log_slopes)
    bound = np.full(counts.size, _MAX_LOG_SLOPE)
    factors = np.exp(maximize_vectorized(objective, 0 * bound, -bound, bound, _LOGLIK_TOLERANCE).point)
    values = (ramps - np.r_[knots[1], knots[1:-1]]) @ factors
    new_knots = np.r_[0, np.cumsum(factors * np.diff(knots))]
    center, scale = np.nanmean(values), np.nanstd(values)
    return replace(support, latent_knots=(new_knots - new_knots[1] - center) / scale), (
        values - center
    ) / scale


def calibrate_spline(support: Support, filtered: FilteredColumn, margin: Margin) -> Support:
    """Move the spline so that, over all rows, the forecasts expect as many values below each knot as there are.

    This marginal calibration corrects the tails where the latent variable is not quite a Gaussian autoregression.

    Args:
        support: The fitted spline.
        filtered: The latent values under it, with their one-step forecasts.
        margin: The distribution of their innovations.
    """
    latent, means, scales, *_ = np.array(filtered)[:, ~np.isnan(filtered.innovations)]
    knots, repeat_count = np.array(support.latent_knots), -(-_CALIBRATION_SAMPLE_SIZE // latent.size)
    levels = (np.arange(1, repeat_count * latent.size + 1) * _GOLDEN_RATIO % 1).reshape(latent.size, -1)
    forecasts = means[:, None] + scales[:, None] * margin.ppf(levels)
    counts = np.sort(latent).searchsorted(knots[1:-1], "right")
    counts = counts + np.linspace(0, 1, knots.size)[1:-1]  # increasing even if a piece holds no value
    shifts = np.quantile(forecasts, counts / (latent.size + 1)) - knots[1:-1]
    limit = _MAX_RELATIVE_SHIFT * np.median(scales)
    return replace(support, latent_knots=knots + np.pad(shifts.clip(-limit, limit), 1, "edge"))


def _compute_log_posteriors(
    gram: FloatArray, counts: IntArray, log_slopes: FloatArray, log_factors: FloatArray
) -> FloatArray:
    """Score rows of `log_factors`, which multiply the slopes, for residuals of unit variance."""
    factors, steps = np.exp(log_factors), np.diff(log_slopes + log_factors) / _LOG_SLOPE_STEP_SD
    return log_factors @ counts - (np.vecdot(factors @ gram, factors) + np.vecdot(steps, steps)) / 2
