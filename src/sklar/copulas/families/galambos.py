"""The Galambos copula."""

from math import inf

from sklar.copulas.extreme_value import ExtremeValue, compile_extreme_value_formulas
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import log1p, log_inverse_cloglog, log_softplus, softplus
from sklar.numerics.elementwise import elementwise
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@elementwise
def _compute_log_slope(s: float, theta: float) -> float:
    return log_inverse_cloglog(log1p(1 / theta) + log_softplus(theta * s))


@elementwise
def _compute_log_curvature(s: float, theta: float) -> float:
    return log1p(theta) - softplus(-theta * s) - (1 + 1 / theta) * softplus(theta * s)


@frozen
class Galambos(ExtremeValue):
    """The Galambos (1975) extreme-value copula: ℓ(x, y) = x + y - (x^-theta + y^-theta)^(-1/theta).

    Args:
        theta: At least 0, which is independence.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(0, inf), typical=(0.2, 7))

    exchangeable = True

    _log_slope, _log_curvature, _cdf, _logpdf, _h = compile_extreme_value_formulas(
        _compute_log_slope, _compute_log_slope, _compute_log_curvature
    )
