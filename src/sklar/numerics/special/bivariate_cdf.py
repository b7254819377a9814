"""Bivariate normal and Student probabilities with relative accuracy, however deep in a tail.

Owen (1956) cuts a quadrant along the ray through its corner into two wedges. A wedge lies beyond the line at
one column's score, and beyond the ray through the point that the other column's conditional score marks on
that line. Near the origin a wedge is half a tail less a Gauss-Legendre integral of the probability of exceeding
each point of the line, over the angle up to the ray. Far out it is a Gauss-Laguerre integral of the same from the
ray onwards. An *exponent* is minus the logarithm of such a probability.
"""

from math import copysign, pi, sqrt

import numpy as np
from numpy.polynomial import laguerre, legendre

from sklar.numerics.elementary import exp, expm1, log1p
from sklar.numerics.elementwise import elementwise, evaluate_polynomial, inlined, select, sum_quadrature
from sklar.numerics.special.student import log_cosh
from sklar.numerics.types import FloatArray


def _prune_rule(nodes: FloatArray, weights: FloatArray) -> tuple[tuple[float, float], ...]:
    """Keep the positive nodes of non-negligible weight. The Legendre integrand is even, so half a rule suffices."""
    return tuple((x, w) for x, w in zip(nodes.tolist(), weights.tolist(), strict=True) if x > 0 and w > 1e-16)


_NORMAL_RULE = _prune_rule(*legendre.leggauss(24))
_STUDENT_RULE = _prune_rule(*legendre.leggauss(36))  # heavy tails stretch the integrand
_LAGUERRE_RULE = _prune_rule(*laguerre.laggauss(20))
_LAGUERRE_THRESHOLD = 4.0  # the exponent along the line at which the rules change
# Below this exponent of the line, the integrand's pole is close enough to need removing.
_POLE_THRESHOLD = 2.5
_ATAN_SERIES = tuple((-1) ** k / (2 * k + 1) for k in range(20))


@elementwise
def compute_quadrant_probability(u: float, v: float, given_u: float, given_v: float, wedges: float) -> float:
    """Compute P(U <= u, V <= v) from folded u and v, each one's conditional score of the other, and the wedge sum."""
    tails = select(given_u > 0, u, 0.0) + select(given_v > 0, v, 0.0)
    return max((tails + select((u < 0) & (v < 0), 1.0, 0.0)) + wedges, 0.0)


@inlined
def compute_normal_wedge(u: float, score: float, conditional: float) -> float:
    """Compute a wedge's probability, with the sign it takes in the quadrant. `score` must not be zero."""
    distance, limit = abs(score), abs(conditional)
    exponent, ray_exponent = 0.5 * distance * distance, 0.5 * limit * limit
    legendre_sum = sum_quadrature(_normal_legendre_integrand, _NORMAL_RULE, (distance, exponent, limit))
    laguerre_sum = sum_quadrature(_normal_laguerre_integrand, _LAGUERRE_RULE, (distance, ray_exponent))
    return _assemble_wedge(
        u, conditional, distance, limit, exponent, ray_exponent, legendre_sum, laguerre_sum
    )


@elementwise
def compute_student_wedge(u: float, score: float, conditional: float, nu: float) -> float:
    """Compute the analogue of `compute_normal_wedge` for the scores of `sklar.numerics.special.student`."""
    decay, limit = expm1(-2 * abs(score)), abs(conditional)
    distance, offset = -decay / (2 + decay), -0.5 * exp(limit) * expm1(-2 * limit)  # a tanh and a sinh
    exponent, ray_exponent = nu * log_cosh(score), (nu + 1) * log_cosh(conditional)
    legendre_sum = sum_quadrature(_student_legendre_integrand, _STUDENT_RULE, (distance, exponent, limit, nu))
    laguerre_sum = sum_quadrature(_student_laguerre_integrand, _LAGUERRE_RULE, (distance, ray_exponent, nu))
    return _assemble_wedge(
        u, conditional, distance, offset, exponent, ray_exponent, legendre_sum, laguerre_sum
    )


@inlined
def _assemble_wedge(
    u: float,
    conditional: float,
    distance: float,
    offset: float,
    exponent: float,
    ray_exponent: float,
    legendre_sum: float,
    laguerre_sum: float,
) -> float:
    near_value = 0.5 * abs(u) - (
        legendre_sum + select(exponent < _POLE_THRESHOLD, _atan2_series(distance, offset), 0.0)
    ) * (0.5 / pi)
    far_value = distance * laguerre_sum * exp(-exponent - ray_exponent) * (0.5 / pi)
    return copysign(
        select(ray_exponent < _LAGUERRE_THRESHOLD, near_value, far_value), select(conditional > 0, -u, u)
    )


@inlined
def _atan2_series(x: float, y: float) -> float:
    """Compute the angle of a point in the first quadrant. Two angle halvings make a short series sufficient."""
    half = y / (x + sqrt(x * x + y * y))
    quarter = half / (1 + sqrt(1 + half * half))
    return 4 * quarter * evaluate_polynomial(quarter * quarter, _ATAN_SERIES)


@inlined
def _normal_legendre_integrand(node: float, distance: float, exponent: float, limit: float) -> float:
    z = node * limit
    survival = exp(-exponent - 0.5 * z * z) - select(exponent < _POLE_THRESHOLD, 1.0, 0.0)
    return limit * distance * survival / (distance * distance + z * z)


@inlined
def _student_legendre_integrand(
    node: float, distance: float, exponent: float, limit: float, nu: float
) -> float:
    expm1_value = expm1(node * limit)
    coshm1 = 0.5 * expm1_value * expm1_value / (1 + expm1_value)
    survival = exp(-exponent - nu * log1p(coshm1)) - select(exponent < _POLE_THRESHOLD, 1.0, 0.0)
    return limit * distance * (1 + coshm1) * survival / (distance * distance + coshm1 * (2 + coshm1))


@inlined
def _normal_laguerre_integrand(node: float, distance: float, ray_exponent: float) -> float:
    y = 2 * (ray_exponent + node)
    return _inverse_sqrt((distance * distance + y) * (distance * distance + y) * y)


@inlined
def _inverse_sqrt(x: float) -> float:
    """Refine a single-precision 1 / √x, which occupies the divider a third as long. Above 1e38 the result is 0."""
    estimate = np.float64(np.float32(1) / np.sqrt(np.float32(x)))
    error = 1 - x * estimate * estimate
    return estimate + estimate * error * (0.5 + 0.375 * error)


@inlined
def _student_laguerre_integrand(node: float, distance: float, ray_exponent: float, nu: float) -> float:
    y = -expm1(-2 / (nu + 1) * (ray_exponent + node))
    return 1 / ((nu + 1) * (distance * distance * (1 - y) + y) * sqrt(y))
