"""Tawn's asymmetric logistic copula."""

from math import inf

from sklar.copulas.base import Copula
from sklar.copulas.extreme_value import ExtremeValue, compile_extreme_value_formulas
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import exp, expm1, log, log_compensated, softplus
from sklar.numerics.elementwise import elementwise, inlined, select
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@elementwise
def _compute_ridge_location(psi1: float, psi2: float) -> float:
    return log(max(psi2, MIN_PROBABILITY) / max(psi1, MIN_PROBABILITY))


@elementwise
def _compute_log_slope(s: float, psi1: float, psi2: float, theta: float) -> float:
    weight = select(psi2 > 0, psi1, 0.0)
    log_logistic_slope = (1 - theta) / theta * softplus(theta * (_compute_ridge_location(psi1, psi2) - s))
    return select(
        weight == 1,
        log_logistic_slope,
        log_compensated(1 - weight + weight * exp(log_logistic_slope), weight * expm1(log_logistic_slope)),
    )


@inlined
def _compute_transposed_log_slope(s: float, psi1: float, psi2: float, theta: float) -> float:
    return _compute_log_slope(s, psi2, psi1, theta)


@elementwise
def _compute_log_curvature(s: float, psi1: float, psi2: float, theta: float) -> float:
    scaled_offset, amplitude = (
        theta * (s - _compute_ridge_location(psi1, psi2)),
        select(psi2 > 0, psi1 * (theta - 1), 0.0),
    )
    return log(amplitude) + (1 - theta) / theta * softplus(-scaled_offset) - softplus(scaled_offset)


@frozen
class Tawn(ExtremeValue):
    """Tawn's (1988) asymmetric logistic copula, an extreme-value copula.

    ℓ(x, y) = (1 - psi1) x + (1 - psi2) y + ((psi1 x)^theta + (psi2 y)^theta)^(1/theta). It is Gumbel's copula if
    `psi1` and `psi2` are 1, and not exchangeable if they differ.

    Args:
        psi1: The weight of the first column, in [0, 1].
        psi2: The weight of the second column, in [0, 1].
        theta: The strength of dependence, at least 1.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    psi1: FloatOrArray = parameter(Interval(0, 1), typical=(0.2, 1))
    psi2: FloatOrArray = parameter(Interval(0, 1), typical=(0.2, 1))
    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.2, 8), null=1)

    def _compute_ridge_location(self) -> FloatOrArray:
        return _compute_ridge_location(self.psi1, self.psi2)

    _log_slope, _log_curvature, _cdf, _logpdf, _h = compile_extreme_value_formulas(
        _compute_log_slope, _compute_transposed_log_slope, _compute_log_curvature
    )

    def _marginal(self, columns: list[int]) -> Copula:
        return Tawn(self.psi2, self.psi1, self.theta)
