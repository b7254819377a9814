"""Scores and hypothesis tests of value at risk forecasts."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, chdtrc, xlogy

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray

# The Basel Committee's zones begin at these cumulative probabilities of the exceedance count.
_YELLOW_PROBABILITY, _RED_PROBABILITY = 0.95, 0.9999


class BacktestStatistic(NamedTuple):
    """A test statistic, and the probability of a more extreme one if the forecasts are right."""

    statistic: float
    pvalue: float


def compute_pinball_loss(losses: FloatArray, value_at_risk: FloatArray, level: float) -> float:
    """Compute the mean quantile loss, which the true quantile minimises in expectation."""
    return float(np.mean((level - (losses <= value_at_risk)) * (losses - value_at_risk)))


def run_kupiec_test(exceedances: BoolArray, level: float) -> BacktestStatistic:
    """Test by the likelihood ratio that the exceedance rate is 1 - `level`."""
    counts = np.bincount(exceedances, minlength=2)
    return _run_likelihood_ratio_test(
        _maximize_loglik(counts) - float(counts @ np.log([level, 1 - level])), 1
    )


def run_independence_test(exceedances: BoolArray, is_observed: BoolArray) -> BacktestStatistic:
    """Test that an exceedance does not change the probability of one on the next row (Christoffersen 1998)."""
    transitions = (2 * exceedances[:-1] + exceedances[1:])[is_observed[:-1] & is_observed[1:]]
    counts = np.bincount(transitions, minlength=4).reshape(2, 2)
    return _run_likelihood_ratio_test(
        sum(map(_maximize_loglik, counts)) - _maximize_loglik(counts.sum(axis=0)), 1
    )


def combine_tests(kupiec: BacktestStatistic, independence: BacktestStatistic) -> BacktestStatistic:
    """Test the rate and the independence together, as Christoffersen's conditional coverage."""
    return _run_likelihood_ratio_test((kupiec.statistic + independence.statistic) / 2, 2)


def compute_shortfall_ratios(
    losses: FloatArray, value_at_risk: FloatOrArray, shortfall: FloatOrArray, level: float
) -> FloatArray:
    """Divide each loss's excess over the value at risk by its forecast mean. Right forecasts give a mean of 1."""
    excess = np.maximum(losses - value_at_risk, 0)
    with np.errstate(divide="ignore", invalid="ignore"):  # a discrete loss may have no forecast excess
        return np.where(excess > 0, excess / ((1 - level) * (shortfall - value_at_risk)), 0)


def run_shortfall_test(ratios: FloatArray, simulated_means: FloatArray) -> BacktestStatistic:
    """Test one-sidedly that the mean of `ratios` is like those of losses simulated from the forecasts."""
    mean = float(ratios.mean())
    return BacktestStatistic(mean, float((1 + np.sum(simulated_means >= mean)) / (1 + simulated_means.size)))


def classify_traffic_light(exceedance_count: int, row_count: int, level: float) -> str:
    """Return the Basel zone of an exceedance count: "green", "yellow" or "red"."""
    probability = bdtr(exceedance_count, row_count, 1 - level) if exceedance_count else 0
    return (
        "green"
        if probability < _YELLOW_PROBABILITY
        else "yellow"
        if probability < _RED_PROBABILITY
        else "red"
    )


def _maximize_loglik(counts: np.ndarray) -> float:
    return float(xlogy(counts, counts / max(counts.sum(), 1)).sum())


def _run_likelihood_ratio_test(gain: float, degrees_of_freedom: int) -> BacktestStatistic:
    statistic = max(2 * float(gain), 0.0)
    return BacktestStatistic(statistic, float(chdtrc(degrees_of_freedom, statistic)))
