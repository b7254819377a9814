"""The Frank copula."""

from collections.abc import Mapping
from dataclasses import replace
from math import copysign, inf
from typing import Any, override

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import spence, zeta

from sklar.copulas.archimedean import Archimedean, LinearGenerator, MpmathGenerator
from sklar.copulas.base import Copula
from sklar.copulas.closed_form import closed_form
from sklar.copulas.generators import (
    MAX_LINEAR_EXPONENT,
    MIN_PARAMETER,
    log_series_derivative,
    sample_log_geometric,
)
from sklar.copulas.protocols import Columns
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.elementary import (
    complement_loglog,
    exp,
    exp_nonpositive,
    expm1,
    expm1_nonpositive,
    expm1_over,
    log,
    log1p_finite,
    log1p_over,
    log_below,
    log_compensated_finite,
    log_inverse_cloglog,
    logaddexp,
    loglog,
    softplus,
    unfold,
)
from sklar.numerics.elementwise import elementwise, inlined, select
from sklar.numerics.folded import MIN_PROBABILITY, above, below, fold, fold_pair, subtract_folded
from sklar.numerics.generator import sample_folded_uniforms
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

_MIN_RATE = 2.0**-57  # independence to double precision, and an exact factor that rarely underflows
_MAX_SERIES_RATE = 3.0
#: Kendall's tau over theta, in powers of theta².
_TAU_SERIES = [
    8 * (-1) ** (k + 1) * zeta(2 * k) / ((2 * k + 1) * (2 * np.pi) ** (2 * k)) for k in range(1, 26)
]


@frozen
class Frank(Archimedean):
    """The Frank (1979) copula, which is radially symmetric for two columns and has no tail dependence.

    ψ(t) = -log(1 - (1 - exp(-theta)) exp(-t)) / theta.

    Args:
        theta: Any real number for two columns, and otherwise at least 0. Zero is independence.
        dim: The number of columns.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(-inf, inf), typical=(-20, 30), null=0)
    dim: int = 2

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        declaration = super()._declare_parameter(name, earlier)
        return (
            declaration if self.dim == 2 else replace(declaration, domain=Interval(0, inf), typical=(0.3, 30))
        )

    @property
    @override
    def rotations(self) -> tuple[int, ...]:
        return () if self.dim == 2 else (180,)

    @property
    def _rate(self) -> FloatOrArray:
        return np.maximum(np.abs(self.theta), MIN_PARAMETER)

    def _psi(self, log_t: FloatArray) -> FloatArray:
        return _psi(log_t, self._rate)

    def _get_linear_generator(self) -> LinearGenerator:
        return LinearGenerator(_psi_from_t, float(self._rate))

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        if order == 0:
            return log_below(self._psi(log_t))
        return log_series_derivative(_log_shifted_argument(log_t, self._rate), order, 0.0) - np.log(
            self._rate
        )

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return _log_psi_inverse(u, self._rate)

    def _log_margin_derivative(self, u: FloatArray, log_t: FloatArray) -> FloatArray:
        return _log_margin_derivative(u, self._rate)

    def _sum_generator_terms(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Sum log(1 - exp(-theta u)), which determines both results unless it underflows."""
        rate, dim, u = self._rate, len(columns), unfold(columns)
        if u.min(initial=1) * np.min(rate) < MIN_PROBABILITY or np.max(rate) > MAX_LINEAR_EXPONENT:
            return super()._sum_generator_terms(columns)
        total = _log_decayed_fraction(u, rate).sum(axis=0)
        t = dim * _log_decayed_fraction(np.ones(np.shape(rate)), rate) - total
        return log(np.maximum(t, 0)), total + rate * u.sum(axis=0) - dim * np.log(rate)

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        """Draw from the logarithmic distribution, as a mixture of geometric distributions."""
        return sample_log_geometric(complement_loglog(log(self._rate * rng.random(shape))), shape, rng)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator:
        rate = mp.mpf(float(self._rate))
        normalizer = mp.expm1(-rate)
        return (
            lambda t: -mp.log1p(normalizer * mp.exp(-t)) / rate,
            lambda u: -mp.log(mp.expm1(-rate * u) / normalizer),
        )

    # Reflecting one column negates theta. The formulas use that to avoid cancellation.

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        rate = abs(theta)
        low, high = (u, v) if subtract_folded(u, v) < 0 else (v, u)
        normalizer, first = _integrate_decay(rate, 1.0), _integrate_decay(rate, below(low))
        product = first * (_integrate_decay(rate, below(high)) * (1 / normalizer))
        if theta < 0:
            overlap = subtract_folded(u, -v)
            offset = overlap - 600 / rate if rate * overlap > 600 else 0.0
            return offset + log1p_over(rate, product * exp(rate * (overlap - offset)))
        ratio = (exp(-rate * subtract_folded(high, low)) * first + _integrate_decay(rate, above(low))) * (
            1 / normalizer
        )
        is_small = rate * product < 0.5
        return (0.0 if is_small else below(low)) + log1p_over(
            -rate, product if is_small else (1 - ratio) * (1 / rate)
        )

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        # By radial symmetry, the first column is at most 1/2.
        rate, p, q = max(abs(theta), _MIN_RATE), abs(u), unfold(v * copysign(1, u) * copysign(1, theta))
        exponent, normalizer = -rate * abs(p - q), -expm1_nonpositive(-rate)
        low_change = expm1_nonpositive(-rate * min(p, q))
        high_decay = exp_nonpositive(-rate) / max(1 + low_change, 2.0**-53)
        excess = low_change * (high_decay - exp_nonpositive(exponent)) * (1 / normalizer)
        return log(rate / normalizer) + exponent - 2 * log1p_finite(excess)

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        rate, difference = abs(theta), subtract_folded(u * copysign(1, theta), v)
        decay = exp(-rate * abs(difference))
        lower_mass = _integrate_decay(rate, below(v)) * (decay if difference > 0 else 1.0)
        upper_mass = _integrate_decay(rate, above(v)) * (1.0 if difference > 0 else decay)
        return fold_pair(lower_mass, upper_mass) / (lower_mass + upper_mass)

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        rate, u = max(abs(theta), _MIN_RATE), u * copysign(1, theta)
        # By radial symmetry, the quantile is at most 1/2.
        sign = select(unfold(w) * exp(rate * (unfold(u) - 0.5)) <= unfold(-w), 1.0, -1.0)
        u, w = sign * u, sign * w
        odds = -expm1(-rate) * unfold(w) / (unfold(w) * exp(-rate * unfold(-u)) + unfold(-w))
        return sign * min(softplus(rate * unfold(u) + log(odds)) * (1 / rate), 0.5)

    def _prefers_pair_sampler(self, shape: tuple[int, ...]) -> bool:
        return super()._prefers_pair_sampler(shape) and bool(np.max(self._rate) < MAX_LINEAR_EXPONENT)

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        u, w = sample_folded_uniforms((2, *shape), rng)
        return [u, _sample_conditional(u, w, self.theta)]

    def _rotate(self, degrees: int) -> Copula:
        if self.dim > 2:
            return super()._rotate(degrees)
        return self if degrees == 180 else Frank(-self.theta)

    def _kendall_tau(self) -> FloatOrArray:
        """Evaluate 1 - 4 (1 - D(theta)) / theta with Debye's function D, by a series where that would cancel."""
        rate = np.maximum(np.abs(self.theta), _MAX_SERIES_RATE)
        complement = -np.expm1(-rate)
        debye = (np.pi**2 / 6 - spence(complement)) / rate + np.log(complement)
        series = self.theta * polyval(np.square(self.theta), _TAU_SERIES)
        return np.where(rate > _MAX_SERIES_RATE, np.copysign(1 - 4 * (1 - debye) / rate, self.theta), series)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0


@inlined
def _integrate_decay(rate: float, x: float) -> float:
    """Integrate exp(-rate s) from 0 to `x`."""
    return expm1_over(-rate, x)


@elementwise
def _log_decayed_fraction(x: float, rate: float) -> float:
    """Compute log(1 - exp(-rate x)), where rate x is from 1e-307 to 700."""
    return log_compensated_finite(-expm1_nonpositive(-rate * x), -exp_nonpositive(-rate * x))


@elementwise
def _sample_conditional(u: float, w: float, theta: float) -> float:
    """Invert h on a linear scale, where exp(theta) is finite. By radial symmetry, the level is at most 1/2."""
    rate, sign = max(abs(theta), _MIN_RATE), copysign(1, w)
    scaled = abs(w) * exp(rate * unfold(u * sign * copysign(1, theta)))
    v = log1p_finite(-expm1(-rate) * scaled / (scaled * exp(-rate) + (1 - abs(w)))) * (1 / rate)
    return sign * (v - select(v > 0.5, 1.0, 0.0))


@elementwise
def _log_shifted_argument(log_t: float, rate: float) -> float:
    """Compute log(t - log(1 - exp(-rate))), in which the generator is a logarithmic series."""
    return logaddexp(log_t, complement_loglog(log(rate)))


@elementwise
def _psi(log_t: float, rate: float) -> float:
    if rate < 1:  # the log-space form has an error of about |log(rate)| ulp
        return fold(_psi_from_t(exp(log_t), rate))
    return fold(min(-log_inverse_cloglog(_log_shifted_argument(log_t, rate)) * (1 / rate), 1.0))


@elementwise
def _psi_from_t(t: float, rate: float) -> float:
    decay = exp_nonpositive(-t)
    log_argument = log_compensated_finite(exp(-rate) * decay - expm1_nonpositive(-t), expm1(-rate) * decay)
    return min(abs(log_argument) * (1 / rate), 1.0)


@elementwise
def _log_psi_inverse(u: float, rate: float) -> float:
    log_fraction = log(_integrate_decay(rate, below(u)) * (1 / _integrate_decay(rate, 1.0)))
    return loglog(
        log_fraction,
        log(_integrate_decay(rate, above(u)) * (1 / _integrate_decay(rate, 1.0))) - rate * below(u),
    )


@elementwise
def _log_margin_derivative(u: float, rate: float) -> float:
    return rate * below(u) + log(_integrate_decay(rate, below(u)))
