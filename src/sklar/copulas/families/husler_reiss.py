"""The Hüsler-Reiss copula."""

from math import inf, pi, sqrt

from sklar.copulas.extreme_value import ExtremeValue, compile_extreme_value_formulas
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import log
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.special.normal import normal_logcdf
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@inlined
def _compute_normal_score(s: float, theta: float) -> float:
    return 1 / theta + theta / 2 * s


@elementwise
def _compute_log_slope(s: float, theta: float) -> float:
    return normal_logcdf(_compute_normal_score(s, theta))


@elementwise
def _compute_log_curvature(s: float, theta: float) -> float:
    return log(theta / sqrt(8 * pi)) - _compute_normal_score(s, theta) ** 2 / 2


@frozen
class HuslerReiss(ExtremeValue):
    """The Hüsler-Reiss (1989) copula, the limit of Gaussian maxima: ∂ℓ/∂x = Φ(1/theta + theta log(x / y) / 2).

    Args:
        theta: At least 0, which is independence.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(0, inf), typical=(0.4, 8))

    exchangeable = True

    _log_slope, _log_curvature, _cdf, _logpdf, _h = compile_extreme_value_formulas(
        _compute_log_slope, _compute_log_slope, _compute_log_curvature
    )
