"""Derivatives and frailty distributions that several Archimedean generators share, all on a log scale."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from sklar.numerics.elementary import exp, log, log_inverse_cloglog, logsumexp
from sklar.numerics.elementwise import inlined
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

#: A parameter this close to zero gives independence to double precision, and is still a safe divisor.
MIN_PARAMETER = 1e-25
#: Likewise, and a power of two, so that multiplying by it and dividing again is exact.
NEGLIGIBLE_RATE = 2.0**-80
#: Numbers whose logarithms are within this bound are safe to add on a linear scale.
MAX_LINEAR_EXPONENT = 600.0
_MIN_HORNER_SIZE = 1000  # below this, two NumPy calls per term cost more than an exponential per value


def log_series_derivative(log_t: FloatArray, order: int, alpha: FloatOrArray) -> FloatArray:
    """Compute log |d^order/dt^order (1 - exp(-t))^alpha / alpha|, for order ≥ 1 and alpha ≤ 1.

    At alpha = 0 the function is log(1 - exp(-t)). The derivative is (1 - exp(-t))^alpha times a polynomial with
    positive coefficients in 1 / (exp(t) - 1).
    """
    log_complement = log_inverse_cloglog(log_t)
    return alpha * log_complement + _evaluate_log_polynomial(
        -exp(log_t) - log_complement, _compute_series_factors, order, alpha
    )


def log_stable_derivative(log_t: FloatArray, order: int, alpha: FloatOrArray) -> FloatArray:
    """Compute log |d^order/dt^order exp(-t^alpha)|, for alpha ≤ 1.

    The derivative is a polynomial in t^alpha times exp(-t^alpha) / t^order.
    """
    log_power = alpha * log_t
    if order == 0:
        return -exp(log_power)
    return (
        np.log(alpha)
        - exp(log_power)
        - order * log_t
        + _evaluate_log_polynomial(log_power, _compute_stable_factors, order, alpha)
    )


@inlined
def compute_halley_step(residual: float, slope: float, curvature: float) -> float:
    """Compute the amount that Halley's method subtracts, from a function's value and first two derivatives."""
    inverse_slope = 1 / slope
    newton = residual * inverse_slope
    return newton / (1 - 0.5 * newton * (curvature * inverse_slope))


def sample_log_gamma(
    concentration: FloatOrArray, shape: tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    """Draw logarithms of gamma variates, which would themselves underflow for a small `concentration`."""
    return log(rng.standard_gamma(concentration + 1, shape)) - rng.standard_exponential(shape) / concentration


def sample_log_geometric(
    log_rate: FloatOrArray, shape: tuple[int, ...], rng: np.random.Generator
) -> FloatArray:
    """Draw logarithms of geometric variates on 1, 2, …, which exceed k with probability exp(-k rate)."""
    log_exponential = log(rng.standard_exponential(shape)) - log_rate
    return np.where(log_exponential > 40, log_exponential, log(1 + np.floor(exp(log_exponential))))


#: The factors by which one more differentiation carries the coefficient of power j to the powers j and j + 1.
type Recurrence = Callable[[int, IntArray, FloatOrArray], tuple[Any, Any]]


def _compute_series_factors(order: int, j: IntArray, alpha: FloatOrArray) -> tuple[Any, Any]:
    return j, j - alpha


def _compute_stable_factors(order: int, j: IntArray, alpha: FloatOrArray) -> tuple[Any, Any]:
    return order - alpha * j, alpha


def _evaluate_log_polynomial(
    log_x: FloatArray, recurrence: Recurrence, order: int, alpha: FloatOrArray
) -> FloatArray:
    if order == 1:
        return log_x
    coefficients = (_compute_log_coefficients if np.ndim(alpha) else _get_cached_log_coefficients)(
        recurrence, order, alpha
    )
    if coefficients.ndim == 1 and log_x.size >= _MIN_HORNER_SIZE:
        max_coefficient = np.abs(coefficients[np.isfinite(coefficients)]).max()
        is_linear = np.abs(log_x) < (MAX_LINEAR_EXPONENT - max_coefficient) / order
        values = log_x + log(_evaluate_horner(exp(log_x), np.exp(coefficients)))
        if not is_linear.all():
            values[~is_linear] = _sum_log_terms(log_x[~is_linear], coefficients)
        return values
    return _sum_log_terms(log_x, coefficients)


def _evaluate_horner(x: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Compute NumPy's `polyval` in place, which takes half the time."""
    total = np.full(x.shape, coefficients[-1])
    for coefficient in coefficients[-2::-1].tolist():
        total *= x
        total += coefficient
    return total


def _sum_log_terms(log_x: FloatArray, coefficients: FloatArray) -> FloatArray:
    order, batch_shape = coefficients.shape[-1], coefficients.shape[:-1]
    shape = (order, *[1] * (log_x.ndim - len(batch_shape)), *batch_shape)
    log_powers = np.multiply.outer(np.arange(1, order + 1), log_x)
    return logsumexp(np.moveaxis(coefficients, -1, 0).reshape(shape) + log_powers)


def _compute_log_coefficients(recurrence: Recurrence, order: int, alpha: FloatOrArray) -> FloatArray:
    alpha = np.asarray(alpha)[..., None]
    table = np.full((*alpha.shape[:-1], order), -np.inf)
    table[..., 0] = 0
    for degree in range(1, order):
        from_same_power, from_lower_power = (
            table[..., :degree] + np.log(factor)
            for factor in recurrence(degree, np.arange(1, degree + 1), alpha)
        )
        table[..., :degree] = from_same_power
        table[..., 1 : degree + 1] = np.logaddexp(table[..., 1 : degree + 1], from_lower_power)
    return table


_get_cached_log_coefficients: Callable[..., FloatArray] = lru_cache(maxsize=256)(_compute_log_coefficients)
