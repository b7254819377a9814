"""The Gumbel copula."""

from math import inf
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.archimedean import Archimedean, LinearGenerator, MpmathGenerator
from sklar.copulas.closed_form import closed_form
from sklar.copulas.generators import compute_halley_step, log_stable_derivative
from sklar.copulas.protocols import Columns
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import (
    exp,
    exp_nonpositive,
    expm1,
    expm1_nonpositive,
    fold_exp,
    log,
    log1p,
    log1p_finite,
    log_below,
    log_finite,
    logsumexp,
    sin_pi,
    softplus,
)
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.generator import sample_folded_uniforms
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class Gumbel(Archimedean):
    """The Gumbel (1960) copula, with upper tail dependence: ψ(t) = exp(-t^(1/theta)).

    It is the only Archimedean family that is also an extreme-value family.

    Args:
        theta: At least 1, which is independence.
        dim: The number of columns.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 8), null=1)
    dim: int = 2

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        return log_stable_derivative(log_t, order, 1 / self.theta)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return _log_psi_inverse(u, self.theta)

    def _get_linear_generator(self) -> LinearGenerator:
        return LinearGenerator(_psi_from_t, 1 / float(self.theta))

    def _log_margin_derivative(self, u: FloatArray, log_t: FloatArray) -> FloatArray:
        return _log_margin_derivative(log_t, 1 / self.theta)

    def _sum_generator_terms(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_u = log_below(columns)
        log_t = _log_power(log_u, self.theta)
        log_jacobian = (1 / self.theta - 1) * log_t.sum(axis=0) + log_u.sum(axis=0)
        return logsumexp(log_t), log_jacobian - len(columns) * np.log(self.theta)

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        return _to_log_stable_variate(1 - rng.random(shape), rng.standard_exponential(shape), self.theta)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator:
        theta = mp.mpf(self.theta)
        return lambda t: mp.exp(-(t ** (1 / theta))), lambda u: (-mp.log(u)) ** theta

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        x, y = -log_below(u), -log_below(v)
        return exp(-max(x, y) * exp(_compute_log_norm_ratio(log(min(x, y) / max(x, y)), theta)))

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        x, y = _to_positive_exponential(u), _to_positive_exponential(v)
        log_ratio = log_finite(min(x, y) / max(x, y))
        g = log1p_finite(exp_nonpositive(theta * log_ratio)) * (1 / theta)
        excess = max(x, y) * expm1(g)
        log_factor = log1p((theta - 1) / (max(x, y) + excess))
        return min(x, y) - excess + (theta - 1) * (log_ratio - 2 * g) + log_factor

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        x = _to_positive_exponential(u)
        g = _compute_log_norm_ratio(log(-log_below(v) / x), theta)
        return fold_exp(-x * expm1(g) - (theta - 1) * g)

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        # Solve x (exp(g) - 1) + k g = -log w, starting from Winitzki's approximation of Lambert's W.
        x, minus_log_w, k = _to_positive_exponential(u), -log_below(w), max(theta - 1, 1e-30)
        log1p_argument = softplus(log(x * (1 / k)) + (x + minus_log_w) * (1 / k))
        lambert, linear = (
            log1p_argument * (1 - log1p(log1p_argument) / (2 + log1p_argument)),
            minus_log_w / (x + (theta - 1)),
        )
        g = linear if linear < 0.05 else log(lambert * k / x)
        g = _apply_halley_step(_apply_halley_step(g, x, theta - 1, minus_log_w), x, theta - 1, minus_log_w)
        return fold_exp(-x * exp(g + log(-expm1(-theta * g)) * (1 / theta)))

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        u, first, second = sample_folded_uniforms((3, *shape), rng)
        return [u, _sample_conditional(u, first, second, self.theta)]

    def _kendall_tau(self) -> FloatOrArray:
        return (self.theta - 1) / self.theta

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, compute_upper_tail_coefficient(self.theta)

    @classmethod
    @override
    def from_tau(cls, tau: ArrayLike, **others: Any) -> Self:
        tau = np.asarray(tau, dtype=float)
        if not np.all((tau >= 0) & (tau < 1)):
            return super().from_tau(tau, **others)
        return cls(1 / (1 - tau), **others)


def compute_upper_tail_coefficient(theta: Any) -> Any:
    """Compute 2 - 2^(1/theta), the coefficient of every generator with 1 - ψ(t) ~ t^(1/theta) near 0."""
    return -2 * np.expm1(np.log(2) * (1 - theta) / theta)


@elementwise
def _log_psi_inverse(u: float, theta: float) -> float:
    return _log_power(log_below(u), theta)


@elementwise
def _log_power(log_u: float, theta: float) -> float:
    return theta * log(-log_u)


@elementwise
def _psi_from_t(t: float, alpha: float) -> float:
    return exp_nonpositive(-exp(alpha * log_finite(t)))


@elementwise
def _log_margin_derivative(log_t: float, alpha: float) -> float:
    return log(alpha) + (alpha - 1) * log_t - exp(alpha * log_t)


@elementwise
def _to_log_stable_variate(uniform: float, exponential: float, theta: float) -> float:
    """Return the log of a positive stable variate of index 1 / theta, by Kanter's (1975) representation."""
    log_scale = (theta - 1) * log(max(_sin_pi((theta - 1) / theta * uniform) / exponential, MIN_PROBABILITY))
    return log(_sin_pi(uniform / theta)) - theta * log(_sin_pi(uniform)) + log_scale


@elementwise
def _sample_conditional(u: float, first: float, second: float, theta: float) -> float:
    """Map two uniforms to a draw given `u`. h is a product of two survival functions of g, so g is a minimum."""
    x = -log_below(u)
    g = min(log1p_finite(-log_below(first) / x), -log_below(second) * (1 / max(theta - 1, 1e-30)))
    return fold_exp(-x * exp(g + log_finite(-expm1_nonpositive(-theta * g)) * (1 / theta)))


@inlined
def _sin_pi(x: float) -> float:
    """Compute sin(πx) for x in [0, 1], bounded away from zero."""
    return sin_pi(max(min(x, 1 - x), MIN_PROBABILITY))


@inlined
def _to_positive_exponential(u: float) -> float:
    """Compute -log u, bounded away from zero so that it is a safe divisor."""
    return max(-log_below(u), MIN_PROBABILITY)


@inlined
def _compute_log_norm_ratio(log_ratio: float, theta: float) -> float:
    """Compute log(-log C / x) from log(y / x), where x = -log u and y = -log v."""
    return softplus(theta * log_ratio) * (1 / theta)


@inlined
def _apply_halley_step(g: float, x: float, k: float, minus_log_w: float) -> float:
    excess = x * expm1(g)
    return g - compute_halley_step(excess + k * g - minus_log_w, x + excess + k, x + excess)
