"""Detecting isolated extremes, such as typing errors, that no tail of the other values explains."""

import numpy as np
from scipy.special import logsumexp

from sklar.inference.margin_fit.domain import MIN_SHARED_COUNT
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.frequency_table import FrequencyTable

_MAX_P_VALUE = 2e-3
# Weaker evidence suffices if a power law from 0 is also refuted, as when one of 50 heights is ten times the others.
_MAX_WEAK_P_VALUE, _MAX_POWER_LAW_P_VALUE = 0.04, 1e-7
_MIN_EXCESS_RATIO = (
    3.0  # of an outlier to the most extreme other value, both measured from the tail's threshold
)
_MIN_TAIL_SIZE, _MAX_TAIL_SIZE = 6, 100
_MAX_OUTLIER_FRACTION = 0.02  # more are a group of their own
_MAX_OUTLIER_COUNT = 5
# A flat prior on these shapes and log-scales. It reaches tails without a mean, whose extremes must be kept.
_SHAPES = np.linspace(-0.95, 1.95, 30)[:, None, None]
_RELATIVE_SCALES = np.geomspace(0.2, 10, 40)[:, None]


def detect_outliers(frequencies: FrequencyTable, step: float) -> BoolArray:
    """Return a mask of the values that are too extreme for any generalised Pareto tail that fits the others.

    Args:
        frequencies: The values, without point masses.
        step: Their rounding step, or 0.
    """
    is_outlier = np.zeros(len(frequencies), bool)
    negated = FrequencyTable(-frequencies.values[::-1], frequencies.counts[::-1])
    is_outlier[: _count_upper_outliers(negated, step)] = True
    is_outlier[len(frequencies) - _count_upper_outliers(frequencies, step) :] = True
    return is_outlier


def _count_upper_outliers(frequencies: FrequencyTable, step: float) -> int:
    """Return the number of distinct values, at the upper end, that are outliers."""
    total = frequencies.total
    max_row_count = np.clip(np.ceil(_MAX_OUTLIER_FRACTION * total), 1, _MAX_OUTLIER_COUNT)
    for count in range(min(int(max_row_count), len(frequencies) - 2), 0, -1):
        counts = frequencies.counts[-count:]
        if counts.sum() > max_row_count or counts.max() >= MIN_SHARED_COUNT:
            continue
        rest = total - counts.sum()
        size = int(min(rest // 2, 3.5 * np.sqrt(rest), _MAX_TAIL_SIZE))
        tail = frequencies.interpolate(rest - size - 0.5 + np.arange(size + 1), step)
        excess, candidate = tail[1:] - tail[0], frequencies.values[-count] - tail[0]
        if (
            size >= _MIN_TAIL_SIZE
            and candidate > _MIN_EXCESS_RATIO * max(excess[-1], 2 * step)
            and (scale := np.median(excess)) > 0
        ):
            is_refuted = _compute_power_law_p_value(tail, frequencies.values[-count]) < _MAX_POWER_LAW_P_VALUE
            if _compute_p_value(excess / scale, candidate / scale) < (
                _MAX_WEAK_P_VALUE if is_refuted else _MAX_P_VALUE
            ):
                return count
    return 0


def _compute_power_law_p_value(tail: FloatArray, candidate: float) -> float:
    """Compute the probability of the last logarithmic spacing, given the others, if the tail is a power law."""
    if np.sign(tail[0]) * np.sign(candidate) <= 0:
        return 1.0
    log_excess = np.abs(np.log(np.r_[tail[1:], candidate] / tail[0]))
    exposure = log_excess[:-1].sum() + log_excess[-2]
    return float((1 + (log_excess[-1] - log_excess[-2]) / exposure) ** -(tail.size - 1))


def _compute_p_value(excess: FloatArray, candidate: float) -> float:
    """Compute the posterior probability that the next excess above the largest one is at least `candidate`."""

    def compute_log_sf(y: FloatArray) -> FloatArray:
        argument = _SHAPES * y / _RELATIVE_SCALES
        return np.where(argument > -1, -np.log1p(np.maximum(argument, 1e-15 - 1)) / _SHAPES, -np.inf)

    # The likelihood of the values below the maximum, given that one more lies above them.
    log_sf = compute_log_sf(excess)
    log_likelihood = ((1 + _SHAPES) * log_sf - np.log(_RELATIVE_SCALES)).sum(axis=-1)
    log_tail = compute_log_sf(np.array([candidate]))[..., 0]
    return float(np.exp(logsumexp(log_likelihood + log_tail) - logsumexp(log_likelihood + log_sf[..., -1])))
