"""Temperature scaling: calibration of the class probabilities on held-out rows."""

import numpy as np
from scipy.special import log_softmax, softmax

from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray, IntArray

_LOG_TEMPERATURE_RANGE = np.log([0.1, 1e4])
_BISECTION_COUNT = 9
# Precisions of a Gaussian prior on the log-temperature, below and above 0. Without the prior, a few held-out rows
# that all happen to be classified correctly would drive the temperature to zero.
_PRIOR_PRECISIONS = 10.0, 1.0


def calibrate_temperatures(
    logliks: FloatArray,
    log_priors: FloatArray,
    labels: IntArray,
    weights: FloatArray,
    temperature: float | None,
) -> tuple[FloatArray, FloatArray]:
    """Return each model's temperature and its log-loss on each row. A given `temperature` is used for all models.

    `logliks` has shape `(models, classes, rows)`.
    """
    temperatures, losses = np.empty(len(logliks)), np.empty((len(logliks), labels.size))
    true_class, log_priors = (slice(None), labels, np.arange(labels.size)), log_priors[:, None]
    for block in split_into_blocks(temperatures.shape, logliks[0].size):
        log_ratios = logliks[block].astype(float)
        log_ratios -= log_ratios[true_class][:, None]
        temperatures[block] = temperature or _optimize_temperatures(log_ratios, log_priors, weights)
        logits = log_ratios / temperatures[block][:, None, None] + log_priors
        losses[block] = -log_softmax(logits, axis=1)[true_class]
    return temperatures, losses


def _optimize_temperatures(log_ratios: FloatArray, log_priors: FloatArray, weights: FloatArray) -> FloatArray:
    """Bisect on the penalised loss's derivative in log-temperature. `log_ratios` are relative to the true class."""
    low, high = np.repeat(_LOG_TEMPERATURE_RANGE[:, None], len(log_ratios), axis=1)
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        tempered = log_ratios * np.exp(-middle)[:, None, None]
        likelihood_gradient = (
            np.einsum("mkn,mkn->mn", softmax(tempered + log_priors, axis=1), tempered) @ weights
        )
        is_too_low = likelihood_gradient > np.where(middle < 0, *_PRIOR_PRECISIONS) * middle
        low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
    return np.exp((low + high) / 2)
