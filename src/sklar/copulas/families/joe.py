"""The Joe copula."""

from math import inf
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polydiv, polymul, polysub, polyval
from scipy.special import zeta

from sklar.copulas.archimedean import Archimedean, MpmathGenerator
from sklar.copulas.closed_form import closed_form
from sklar.copulas.families.gumbel import compute_upper_tail_coefficient
from sklar.copulas.generators import (
    MAX_LINEAR_EXPONENT,
    compute_halley_step,
    log_series_derivative,
    sample_log_gamma,
    sample_log_geometric,
)
from sklar.copulas.protocols import Columns
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import (
    LOG_2,
    LOG_EPSILON,
    complement_loglog,
    exp,
    exp_nonpositive,
    expm1,
    expm1_nonpositive,
    fold_exp,
    log,
    log1mexp,
    log1p,
    log1p_finite,
    log_below,
    log_finite,
    log_inverse_cloglog,
    log_softplus,
    softplus,
)
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.generator import sample_folded_uniforms
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

#: With b = 1 - 2 / theta, Kendall's tau is 1 - (1 - b) Σ ζ(k + 2, 2) b^k. This is that series over its factor 1 + b.
_TAU_SERIES = polydiv(polysub([1], polymul([1, -1], zeta(np.arange(2, 58), 2))), [1, 1])[0]


@frozen
class Joe(Archimedean):
    """The Joe (1993) copula, with strong upper tail dependence: ψ(t) = 1 - (1 - exp(-t))^(1/theta).

    Args:
        theta: At least 1, which is independence.
        dim: The number of columns.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 12), null=1)
    dim: int = 2

    def _psi(self, log_t: FloatArray) -> FloatArray:
        return joe_psi(log_t, self.theta)

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        if order == 0:
            return log_below(self._psi(log_t))
        return log_series_derivative(log_t, order, 1 / self.theta) - np.log(self.theta)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return _log_psi_inverse(u, self.theta)

    def _log_margin_derivative(self, u: FloatArray, log_t: FloatArray) -> FloatArray:
        return (1 - self.theta) * log_below(-u) - exp(log_t) - np.log(self.theta)

    def _sum_generator_terms(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_powers = _compute_log_power(columns, self.theta)
        t = -log1mexp(log_powers).sum(axis=0)
        if t.min(initial=1) < MIN_PROBABILITY:
            return super()._sum_generator_terms(columns)
        return log(t), (1 / self.theta - 1) * log_powers.sum(axis=0) - t - len(columns) * np.log(self.theta)

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        """Draw from Sibuya's distribution: geometric, with a beta-distributed success probability."""
        alpha = 1 / self.theta
        log_odds = sample_log_gamma(alpha, shape, rng) - sample_log_gamma(1 - alpha, shape, rng)
        return sample_log_geometric(log_softplus(log_odds), shape, rng)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator:
        theta = mp.mpf(self.theta)
        return lambda t: 1 - (-mp.expm1(-t)) ** (1 / theta), lambda u: -mp.log1p(-((1 - u) ** theta))

    # With a = (1 - u)^theta and b = (1 - v)^theta, C = 1 - (a + b - ab)^(1/theta).

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        high, low = _compute_log_powers(u, v, theta)
        product = expm1(high) * expm1(low)
        log_total = log1p(-product if product < 0.5 else -exp(low - high) * expm1(high)) + (
            0.0 if product < 0.5 else high
        )
        return -expm1(log_total * (1 / theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        high, low = _compute_log_powers(u, v, theta)
        increment = -exp_nonpositive(low - high) * expm1(high)
        alpha, log_increment = 1 / theta, log1p_finite(increment)
        log_factor = log(theta - 1 + exp(high) * (1 + increment))
        return (alpha - 2) * log_increment + (1 - alpha) * (low - high) - alpha * high + log_factor

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        log_b, log_odds = _compute_log_power(v, theta), _to_log_odds(_compute_log_power(u, theta))
        return fold_exp(log1mexp(log_b) - (theta - 1) / theta * softplus(log_b - log_odds))

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        log_b = solve_joe_conditional(_compute_log_power(u, theta), log_below(w), (theta - 1) / theta)
        return -fold_exp(log_b * (1 / theta))

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        u, first, second = sample_folded_uniforms((3, *shape), rng)
        return [u, _sample_conditional(u, first, second, self.theta)]

    def _kendall_tau(self) -> FloatOrArray:
        return 2 * ((self.theta - 1) / self.theta) * polyval(1 - 2 / self.theta, _TAU_SERIES)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, compute_upper_tail_coefficient(self.theta)


@elementwise
def joe_psi(log_t: float, theta: float) -> float:
    """Evaluate Joe's generator, folded."""
    return -fold_exp(log_inverse_cloglog(log_t) * (1 / theta))


@elementwise
def _log_psi_inverse(u: float, theta: float) -> float:
    return complement_loglog(log(-theta * log_below(-u)))


@elementwise
def _sample_conditional(u: float, first: float, second: float, theta: float) -> float:
    """Map two uniforms to a draw given `u`. h is a product of two survival functions of b, so b is a minimum."""
    log_a, k = _compute_log_power(u, theta), max((theta - 1) / theta, MIN_PROBABILITY)
    growth = expm1(min(-log_below(second) * (1 / k), MAX_LINEAR_EXPONENT))
    log_b = min(log_below(first), log_a + log_finite(growth / -expm1_nonpositive(log_a)))
    return -fold_exp(log_b * (1 / theta))


@elementwise
def _compute_log_power(u: float, theta: float) -> float:
    return theta * log_below(-u)


@inlined
def _compute_log_powers(u: float, v: float, theta: float) -> tuple[float, float]:
    """Compute log a and log b, the greater first."""
    x, y = _compute_log_power(u, theta), _compute_log_power(v, theta)
    return max(x, y), min(x, y)


@inlined
def solve_joe_conditional(log_a: float, log_w: float, k: float) -> float:
    """Solve w = (1 - b) (1 + b / odds)^-k for log b, where odds = a / (1 - a) and `k` is in [0, 1]."""
    # With g = log(1 + b / odds), solve odds (exp(g) - 1) + w exp(k g) = 1 from above. Larger odds than the cap
    # give the same b, and g would underflow.
    log_odds, k = min(_to_log_odds(log_a), -LOG_EPSILON), max(k, MIN_PROBABILITY)
    g = min(softplus(log(-expm1_nonpositive(log_w)) - log_odds), -log_w * (1 / k))
    g = _apply_halley_step(_apply_halley_step(g, log_odds, log_w, k), log_odds, log_w, k)
    g = _apply_halley_step(_apply_halley_step(g, log_odds, log_w, k), log_odds, log_w, k)
    g = _apply_halley_step(g, log_odds, log_w, k)
    is_near_one = k * g + log_w < -LOG_2
    return log1mexp(k * g + log_w if is_near_one else -g) + (0.0 if is_near_one else g + log_odds)


@inlined
def _to_log_odds(log_a: float) -> float:
    """Compute log(a / (1 - a))."""
    return log_a - log(-expm1(log_a))


@inlined
def _apply_halley_step(g: float, log_odds: float, log_w: float, k: float) -> float:
    first, second = exp(g + log_odds), expm1(k * g + log_w)
    return g - compute_halley_step(
        second - first * expm1(-g), first + k * (1 + second), first + k * k * (1 + second)
    )
