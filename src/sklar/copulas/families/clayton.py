"""The Clayton copula."""

from collections.abc import Mapping
from dataclasses import replace
from math import copysign, inf
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.archimedean import Archimedean, LinearGenerator, MpmathGenerator
from sklar.copulas.closed_form import closed_form
from sklar.copulas.generators import MIN_PARAMETER, NEGLIGIBLE_RATE, sample_log_gamma
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.elementary import (
    exp,
    exp_nonpositive,
    expm1,
    expm1_nonpositive,
    expm1_over,
    fold_exp,
    log,
    log1p,
    log1p_finite,
    log1p_over,
    log1p_scaled_exp,
    log_below,
    log_compensated,
    softplus,
)
from sklar.numerics.elementwise import elementwise, inlined, select
from sklar.numerics.folded import subtract_folded
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class Clayton(Archimedean):
    """The Clayton (1978) copula, with lower tail dependence: ψ(t) = (1 + t)^(-1/theta).

    Args:
        theta: At least 0, which is independence, or at least -1 for two columns. A negative value gives a region
            of zero density at the lower corner.
        dim: The number of columns.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(-1, inf), typical=(-0.4, 12), null=0)
    dim: int = 2

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        declaration = super()._declare_parameter(name, earlier)
        return (
            declaration if self.dim == 2 else replace(declaration, domain=Interval(0, inf), typical=(0.1, 12))
        )

    @property
    @override
    def has_density(self) -> bool:
        return self.theta > -1 if type(self.theta) is float else bool(np.all(self.theta > -1))

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        concentration = 1 / np.maximum(self.theta, MIN_PARAMETER)
        log_rising_factorial = np.log(np.add.outer(concentration, np.arange(order))).sum(axis=-1)
        return _log_psi(log_t, log_rising_factorial, concentration + order)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return clayton_log_psi_inverse(u, self.theta)

    def _get_linear_generator(self) -> LinearGenerator:
        return LinearGenerator(_psi_from_t, 1 / max(float(self.theta), MIN_PARAMETER))

    def _stacked_logpdf(self, columns: FloatArray) -> FloatArray:
        """Express each column relative to the smallest, as the bivariate form does, so no large terms cancel."""
        theta, dim, log_ratios = self.theta, len(columns), log_below(columns)
        rate, log_min = np.maximum(theta, NEGLIGIBLE_RATE), log_ratios.min(axis=0)
        log_ratios -= log_min
        total = _integrate_decay(log_ratios, rate).sum(axis=0) - (dim - 1) * _integrate_decay(-log_min, rate)
        constant = np.log1p(np.multiply.outer(theta, np.arange(dim))).sum(axis=-1)
        excess = log1p(-rate * total) / rate
        return (
            constant - (1 + theta) * log_ratios.sum(axis=0) - (dim - 1) * log_min - (1 + dim * theta) * excess
        )

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        return sample_log_gamma(1 / np.maximum(self.theta, MIN_PARAMETER), shape, rng)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator:
        theta = mp.mpf(max(self.theta, MIN_PARAMETER))
        return lambda t: (1 + t) ** (-1 / theta), lambda u: u**-theta - 1

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        x, y = -log_below(u), -log_below(v)
        return exp(-max(x, y) - compute_log_cdf_excess(max(x, y), min(x, y), theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        x, y = -log_below(u), -log_below(v)
        rate = copysign(max(abs(theta), NEGLIGIBLE_RATE), theta)
        increment = -exp(-rate * abs(x - y)) * expm1(-rate * min(x, y))
        excess = log1p_finite(increment) * (1 / rate)
        value = log1p(theta) + min(x, y) - theta * abs(x - y) - (1 + 2 * theta) * excess
        return select(increment > -1, value, -inf)

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        if theta == -1:
            return -0.0 if subtract_folded(v, -u) >= 0 else 0.0
        x, y = -log_below(u), -log_below(v)
        return fold_exp(
            -(1 + theta) * (max(y - x, 0.0) + compute_log_cdf_excess(max(x, y), min(x, y), theta))
        )

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        x, excess = -log_below(u), -log_below(w) * (1 / (1 + theta))
        rate = max(abs(theta), MIN_PARAMETER)
        fraction = -expm1_nonpositive(-rate * excess)
        if theta >= 0:
            return fold_exp(-log1p_scaled_exp(fraction, rate * (x + excess)) * (1 / rate))
        power = exp(-rate * x)
        return fold_exp(
            log_compensated(power * exp(-rate * excess) - expm1(-rate * x), -power * fraction) * (1 / rate)
        )

    def _kendall_tau(self) -> FloatOrArray:
        return self.theta / (self.theta + 2)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 2 ** (-1 / np.maximum(self.theta, MIN_PARAMETER)), 0.0

    @classmethod
    @override
    def from_tau(cls, tau: ArrayLike, **others: Any) -> Self:
        tau = np.asarray(tau, dtype=float)
        if not np.all((tau >= -1) & (tau < 1)):
            return super().from_tau(tau, **others)
        return cls(2 * tau / (1 - tau), **others)


@inlined
def compute_log_cdf_excess(x: float, y: float, theta: float) -> float:
    """Compute -log C - x, where x = -log u and y = -log v. It is infinite outside the support."""
    return log1p_over(theta, exp(theta * (y - x)) * expm1_over(-theta, y))


@elementwise
def _log_psi(log_t: float, log_rising_factorial: float, power: float) -> float:
    return log_rising_factorial - power * softplus(log_t)


@elementwise
def clayton_log_psi_inverse(u: float, theta: float) -> float:
    """Evaluate log ψ⁻¹(u) for Clayton's generator."""
    power = max(-max(theta, MIN_PARAMETER) * log_below(u), 5e-324)
    return power + log(-expm1(-power))


@elementwise
def _psi_from_t(t: float, concentration: float) -> float:
    return exp_nonpositive(-concentration * log1p_finite(t))


@elementwise
def _integrate_decay(x: float, rate: float) -> float:
    """Integrate exp(-rate s) from 0 to `x`, where neither argument is negative."""
    return expm1_nonpositive(-rate * x) * (-1 / rate)
