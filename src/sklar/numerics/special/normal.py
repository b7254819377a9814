"""The standard normal distribution on folded probabilities, for use inside formulas."""

from math import copysign, inf, sqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx, ndtr, ndtri

from sklar.numerics.elementary import exp, log, log_below, log_compensated
from sklar.numerics.elementwise import elementwise, evaluate_polynomial, inlined
from sklar.numerics.jit.registry import NUMPY_EQUIVALENTS
from sklar.numerics.types import FloatArray

# Numerators and denominators of the three rational approximations of Wichura (1988), algorithm AS 241.
# fmt: off
_CENTRAL_COEFFICIENTS = (
    (3.3871328727963666080e0, 1.3314166789178437745e2, 1.9715909503065514427e3, 1.3731693765509461125e4,
     4.5921953931549871457e4, 6.7265770927008700853e4, 3.3430575583588128105e4, 2.5090809287301226727e3),
    (1.0, 4.2313330701600911252e1, 6.8718700749205790830e2, 5.3941960214247511077e3,
     2.1213794301586595867e4, 3.9307895800092710610e4, 2.8729085735721942674e4, 5.2264952788528545610e3),
)
_TAIL_COEFFICIENTS = (
    (1.42343711074968357734e0, 4.63033784615654529590e0, 5.76949722146069140550e0, 3.64784832476320460504e0,
     1.27045825245236838258e0, 2.41780725177450611770e-1, 2.27238449892691845833e-2, 7.7454501427834140764e-4),
    (1.0, 2.05319162663775882187e0, 1.67638483018380384940e0, 6.89767334985100004550e-1,
     1.48103976427480074590e-1, 1.51986665636164571966e-2, 5.475938084995344946e-4, 1.05075007164441684324e-9),
)
_FAR_TAIL_COEFFICIENTS = (
    (6.65790464350110377720e0, 5.46378491116411436990e0, 1.78482653991729133580e0, 2.96560571828504891230e-1,
     2.6532189526576123093e-2, 1.2426609473880784386e-3, 2.71155556874348757815e-5, 2.0103343992922881327e-7),
    (1.0, 5.99832206555887937690e-1, 1.36929880922735805310e-1, 1.48753612908506148525e-2,
     7.868691311456132591e-4, 1.8463183175100546818e-5, 1.4215117583164458887e-7, 2.04426310338993978564e-15),
)
# fmt: on

_PIVOT = 5.0


def _fit_scaled_tail_polynomial() -> tuple[float, ...]:
    """Interpolate (z + pivot) exp(z²/2) Φ(-z), which is smooth in t = (z - pivot) / (z + pivot) on [-1, 1]."""

    def evaluate_transformed(t: FloatArray) -> FloatArray:
        z = _PIVOT * (1 + t) / (1 - t)
        return (z + _PIVOT) * erfcx(z / sqrt(2)) / 2

    return tuple(map(float, Chebyshev.interpolate(evaluate_transformed, 22).convert(kind=Polynomial).coef))


_SCALED_TAIL_COEFFICIENTS = _fit_scaled_tail_polynomial()


@inlined
def _evaluate_rational(x: float, coefficients: tuple[tuple[float, ...], ...]) -> tuple[float, float]:
    return evaluate_polynomial(x, coefficients[0]), evaluate_polynomial(x, coefficients[1])


@elementwise
def normal_score(u: float) -> float:
    """The normal quantile of a folded probability."""
    q, r = 0.5 - abs(u), sqrt(-log_below(abs(u)))
    if q <= 0.425:
        numerator, denominator = _evaluate_rational(0.180625 - q * q, _CENTRAL_COEFFICIENTS)
        numerator *= q
    elif r <= 5:
        numerator, denominator = _evaluate_rational(r - 1.6, _TAIL_COEFFICIENTS)
    else:
        numerator, denominator = _evaluate_rational(r - 5.0, _FAR_TAIL_COEFFICIENTS)
    return copysign(inf if u == 0 else numerator / denominator, -u)


@inlined
def _compute_scaled_tail(z: float) -> float:
    """exp(z²/2) Φ(-z) for z ≥ 0."""
    inverse = 1.0 / (z + _PIVOT)
    return inverse * evaluate_polynomial(1.0 - 2.0 * _PIVOT * inverse, _SCALED_TAIL_COEFFICIENTS)


@elementwise
def normal_cdf(z: float) -> float:
    """Φ(z), folded."""
    return copysign(min(exp(-0.5 * z * z) * _compute_scaled_tail(abs(z)), 0.5), -z)


@elementwise
def normal_logcdf(z: float) -> float:
    """Log Φ(z)."""
    if z < 0:
        return log(_compute_scaled_tail(abs(z))) - 0.5 * z * z
    tail = abs(normal_cdf(z))
    return log_compensated(1.0 - tail, -tail)


NUMPY_EQUIVALENTS[normal_cdf] = lambda z: np.copysign(ndtr(-abs(z)), -z)
NUMPY_EQUIVALENTS[normal_score] = lambda u: np.copysign(ndtri(abs(u)), -u)
