"""Student's t distribution on folded probabilities, some thirty times faster than the incomplete beta function.

A t variate x is held as its *score* s = asinh(x / √ν), which cannot overflow and has density ∝ cosh(s)^-ν. A
tail probability p is held as the cumulative *hazard* -log(2p) of |x|. Each is a smooth, nearly linear function of
the other, which is tabulated as a piecewise polynomial. The table for any ν is interpolated from sixteen
across its octave.
"""

from collections.abc import Callable
from functools import lru_cache
from math import copysign, log2, sqrt

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import betainc, betaincc, poch

from sklar.numerics.elementary import LOG_2, exp, expm1, log1p_finite, log_below
from sklar.numerics.elementwise import elementwise
from sklar.numerics.interpolation import LogGridPolynomial
from sklar.numerics.types import FloatArray, FloatOrArray

_NU_NODE_COUNT = 16
_NU_NODES = chebyshev.chebpts1(_NU_NODE_COUNT)  # within an octave of ν
_BASIS_TO_NODE_WEIGHTS = np.linalg.inv(chebyshev.chebvander(_NU_NODES, _NU_NODE_COUNT - 1)).T
_MAX_HAZARD = 760.0  # beyond the hazard of the smallest float


def student_score(u: FloatArray, nu: FloatOrArray) -> FloatArray:
    """Return the score whose distribution function is the folded probability u."""
    return np.copysign(_evaluate_tables(_get_score_table, _to_hazard(u), nu), -u)


def student_score_cdf(s: FloatArray, nu: FloatOrArray) -> FloatArray:
    """Evaluate the folded distribution function at a score."""
    return _from_hazard(_evaluate_tables(_get_hazard_table, np.abs(s), nu), s)


def log_student_normalizer(nu: FloatOrArray) -> FloatArray:
    """Return the logarithm of the score's density at zero."""
    return np.log(poch(nu / 2, 0.5) / sqrt(np.pi))


@elementwise
def log_cosh(s: float) -> float:
    """log(cosh(s)), with full relative precision near zero."""
    expm1_value = expm1(abs(s))
    return (
        abs(s) - LOG_2 if abs(s) > 20 else log1p_finite(0.5 * expm1_value * expm1_value / (1.0 + expm1_value))
    )


@elementwise
def _to_hazard(u: float) -> float:
    return abs(log_below(2.0 * abs(u)))


@elementwise
def _from_hazard(hazard: float, s: float) -> float:
    return copysign(0.5 * exp(-hazard), -s)


def _evaluate_tables(
    get_table: Callable[[float], LogGridPolynomial], x: FloatArray, nu: FloatOrArray
) -> FloatArray:
    if not isinstance(nu, np.ndarray) or nu.ndim == 0:
        return get_table(float(nu))(x)
    values, labels = np.unique(nu, return_inverse=True)
    x, labels = np.broadcast_arrays(x, labels.reshape(nu.shape))
    # Where nu is constant along the last axis, whole rows are sorted by it, not single values.
    width = x.shape[-1] if nu.shape[-1] == 1 and x.size else 1
    rows, labels = x.reshape(-1, width), labels[..., ::width].ravel()
    order, out = np.argsort(labels, kind="stable"), np.empty(rows.shape)
    stops = np.cumsum(np.bincount(labels, minlength=len(values))).tolist()
    for value, start, stop in zip(values.tolist(), [0, *stops], stops, strict=False):
        group = order[start:stop]
        out[group] = get_table(value)(rows[group])
    return out.reshape(x.shape)


def _compute_nu_nodes(octave: int) -> FloatArray:
    return 2.0 ** (octave + (_NU_NODES + 1) / 2)


def _interpolate_in_nu(
    fit_octave: Callable[[int], LogGridPolynomial],
) -> Callable[[float], LogGridPolynomial]:
    """Turn tables at the Chebyshev nodes of each octave of ν into a table for any ν."""

    @lru_cache(maxsize=512)
    def get_table(nu: float) -> LogGridPolynomial:
        octave, position = divmod(log2(nu), 1)
        basis = np.cos(np.arange(_NU_NODE_COUNT) * np.arccos(2 * position - 1))
        return fit_octave(int(octave)).combine_linearly(_BASIS_TO_NODE_WEIGHTS @ basis)

    return get_table


@lru_cache(maxsize=64)
def _fit_hazard_tables(octave: int) -> LogGridPolynomial:
    nu = _compute_nu_nodes(octave)[:, None, None]
    unit, max_score = min(1.0, 2.0 ** (-octave / 2)), float(_bound_score(2.1 * _MAX_HAZARD, 2.0**octave))
    return LogGridPolynomial.fit(
        lambda s: _compute_exact_hazard(*np.broadcast_arrays(s, nu)), unit, max_score
    )


@lru_cache(maxsize=64)
def _fit_score_tables(octave: int) -> LogGridPolynomial:
    def compute_scores(hazard: FloatArray) -> FloatArray:
        return np.array([_solve_for_score(hazard, nu) for nu in _compute_nu_nodes(octave)])

    return LogGridPolynomial.fit(compute_scores, min(1.0, 2.0**octave) / 2, _MAX_HAZARD)


_get_hazard_table = _interpolate_in_nu(_fit_hazard_tables)
_get_score_table = _interpolate_in_nu(_fit_score_tables)


def _bound_score(hazard: FloatOrArray, nu: float) -> FloatArray:
    """Bound the score from above, by hazard ≥ ν log cosh s."""
    return hazard / nu + np.log1p(np.sqrt(-np.expm1(-2 * hazard / nu)))


def _compute_exact_hazard(s: FloatArray, nu: FloatArray) -> FloatArray:
    hazard = np.empty(s.shape)
    sinh2 = np.sinh(np.minimum(s, 300)) ** 2
    in_far_tail = (nu / 2 + 1) * sinh2 > 60
    # The far tail is a fast hypergeometric series, where the beta function would underflow.
    series, half_nu = np.ones(in_far_tail.sum()), nu[in_far_tail] / 2
    for k in range(30, 0, -1):
        series = 1 - series * (k - 0.5) / ((half_nu + k) * sinh2[in_far_tail])
    hazard[in_far_tail] = nu[in_far_tail] * log_cosh(s[in_far_tail]) - np.log(
        series / (half_nu * np.tanh(s[in_far_tail]))
    )
    hazard[in_far_tail] -= log_student_normalizer(nu[in_far_tail])
    in_center = ~in_far_tail & (np.maximum(nu, 1) * sinh2 < 1)
    hazard[in_center] = -np.log1p(-betainc(0.5, nu[in_center] / 2, np.tanh(s[in_center]) ** 2))
    in_near_tail = ~in_far_tail & ~in_center & (sinh2 < 1)
    hazard[in_near_tail] = -np.log(betaincc(0.5, nu[in_near_tail] / 2, np.tanh(s[in_near_tail]) ** 2))
    in_mid_tail = ~(in_far_tail | in_center | in_near_tail)
    hazard[in_mid_tail] = -np.log(betainc(nu[in_mid_tail] / 2, 0.5, 1 / (1 + sinh2[in_mid_tail])))
    return hazard


def _solve_for_score(hazard: FloatArray, nu: float) -> FloatArray:
    """Invert the hazard by Newton's method from above, which cannot overshoot since the hazard is convex."""
    s = _bound_score(hazard, nu)
    for _ in range(7):
        current_hazard = _evaluate_tables(_get_hazard_table, s, nu)
        s = s - (current_hazard - hazard) / (
            2 * np.exp(current_hazard + log_student_normalizer(nu) - nu * log_cosh(s))
        )
    return s
