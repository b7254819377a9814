"""Exponentials and logarithms without branches or library calls, so that formulas built on them use SIMD.

Each is within a few units in the last place, and treats zeros, infinities and NaN as NumPy does. The variants
that compiled code alone calls have a restricted domain, and take about half the time.
"""

from math import inf, nan

import numpy as np

from sklar.numerics import folded
from sklar.numerics.elementwise import elementwise, evaluate_polynomial, inlined, select
from sklar.numerics.jit.registry import NUMPY_EQUIVALENTS

# These are plain NumPy functions, which formulas call too.
for _function in (folded.fold_pair, folded.fold, folded.below, folded.above, folded.subtract_folded):
    inlined(_function)

LOG_2 = 0.6931471805599453
_LOG_2_HIGH = float(np.float32(LOG_2))  # short enough for its multiples to be exact
_LOG_2_LOW = -1.904654299957768e-09
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
# Chebyshev approximations, in increasing degree: (exp(r) - 1 - r) / r² for |r| ≤ log(2) / 2, (2 atanh(s) / s - 2) / s²
# in s² for |s| ≤ 3 - √8, and sin(πx) / x in x² for |x| ≤ 1/2.
# fmt: off
_EXPM1_SERIES = (
    0.5000000000000001, 0.16666666666666669, 0.041666666666624164, 0.008333333333330065, 0.0013888888917196719,
    0.00019841269863040545, 2.4801521322368692e-05, 2.7557268480310024e-06, 2.7620075879983367e-07,
    2.5100375832561234e-08,
)
_ATANH_SERIES = (
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508, 0.18182889125261723,
    0.15331721600556042, 0.14616449685043406,
)
_SINE_SERIES = (
    3.141592653589793, -5.167712780049969, 2.5501640398773007, -0.5992645293189447, 0.0821458865731029,
    -0.007370430505916944, 0.0004662998161898394, -2.1903497074626018e-05, 7.697826768224191e-07,
)
# fmt: on
_SCALE_EXPONENT = 60.0  # a factor of 2 to this power makes a subnormal number normal
_SCALE = 2.0**_SCALE_EXPONENT
_SHIFT = np.uint64(52)
_TO_EXPONENT = np.float64(1.0).view(np.uint64) - np.float64(0.5**0.5).view(np.uint64)
_TWICE_BIAS = np.uint64(2046)
_TWO_52 = np.float64(2.0**52).view(np.uint64)

#: Below this exponent, exp(x) is below the machine epsilon.
LOG_EPSILON = -37.0


@inlined
def _from_exponent_bits(bits: np.uint64) -> float:
    """Return the power of two whose biased exponent is in the low bits."""
    return np.uint64(bits << _SHIFT).view(np.float64)


@inlined
def _reduce_exp(x: float, bias: float) -> tuple[float, np.uint64]:
    """Write exp(x) as (1 + fraction) 2^k. Return the fraction, and an integer with k + `bias` in its low bits."""
    shifted = x * (1 / LOG_2) + (_ROUNDING_OFFSET + bias)
    k = shifted - (_ROUNDING_OFFSET + bias)
    r = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW
    return r + r * r * evaluate_polynomial(r, _EXPM1_SERIES), np.float64(shifted).view(np.uint64)


@inlined
def _decompose_exp(x: float) -> tuple[float, float, float]:
    """Write exp(x) as (1 + fraction) a b. The power of two is split, since it may overflow one float."""
    fraction, bits = _reduce_exp(min(max(x, -746.0), 710.0), 2046.0)
    half = bits >> np.uint64(1)
    return fraction, _from_exponent_bits(half), _from_exponent_bits(bits - half)


@inlined
def exp_nonpositive(x: float) -> float:
    """exp(x) for x ≤ 0. A result below 1e-307 may be flushed to zero."""
    fraction, bits = _reduce_exp(max(x, -709.0), 1023.0)
    return fraction * _from_exponent_bits(bits) + _from_exponent_bits(bits)


@inlined
def expm1_nonpositive(x: float) -> float:
    """exp(x) - 1 for x ≤ 0."""
    fraction, bits = _reduce_exp(max(x, -709.0), 1023.0)
    return fraction * _from_exponent_bits(bits) + (_from_exponent_bits(bits) - 1.0)


@elementwise
def exp(x: float) -> float:
    """The exponential function, by range reduction and a Taylor polynomial."""
    fraction, a, b = _decompose_exp(x)
    return (fraction * a + a) * b


@elementwise
def expm1(x: float) -> float:
    """exp(x) - 1."""
    fraction, a, b = _decompose_exp(x)
    return select(x > 40.0, (fraction * a + a) * b, fraction * (a * b) + (a * b - 1.0))


@inlined
def _reduce_log(x: float, scale_exponent: float) -> tuple[float, float]:
    """Return the power of two that brings x within a factor √2 of 1, and -log2 of it minus `scale_exponent`."""
    exponent = (np.float64(x).view(np.uint64) + _TO_EXPONENT) >> _SHIFT
    k = np.uint64(exponent | _TWO_52).view(np.float64) - (2.0**52 + 1023.0 + scale_exponent)
    return _from_exponent_bits(_TWICE_BIAS - exponent), k


@inlined
def _assemble_log(f: float, k: float) -> float:
    """log((1 + f) 2^k), where 1 + f is within a factor √2 of 1."""
    s = f / (2.0 + f)
    return k * LOG_2 + (f - s * (f - s * s * evaluate_polynomial(s * s, _ATANH_SERIES)))


@inlined
def log_finite(x: float) -> float:
    """log(x) for x from 1e-307 to 1e307."""
    factor, k = _reduce_log(x, 0.0)
    return _assemble_log(x * factor - 1.0, k)


@inlined
def log1p_finite(x: float) -> float:
    """log(1 + x) for x above -1 and up to 1e307."""
    factor, k = _reduce_log(1.0 + x, 0.0)
    return _assemble_log(x * factor + (factor - 1.0), k)


@inlined
def log_compensated_finite(x: float, x_minus_one: float) -> float:
    """`log_compensated` for x from 1e-307 to 1e307."""
    factor, k = _reduce_log(x, 0.0)
    return _assemble_log(select(k == 0, x_minus_one, x * factor - 1.0), k)


@elementwise
def log_compensated(x: float, x_minus_one: float) -> float:
    """log(x), given x - 1 to full precision as well."""
    scaled = x * select(x < 1.0, _SCALE, 1 / _SCALE)
    factor, k = _reduce_log(scaled, select(x < 1.0, _SCALE_EXPONENT, -_SCALE_EXPONENT))
    value = _assemble_log(select(k == 0, x_minus_one, scaled * factor - 1.0), k)
    return select(x > 0, select(x < inf, value, x), select(x == 0, -inf, nan))


@elementwise
def log(x: float) -> float:
    """The natural logarithm."""
    return log_compensated(x, x - 1.0)


@elementwise
def log1p(x: float) -> float:
    """log(1 + x)."""
    return log_compensated(1.0 + x, x)


@elementwise
def expm1_over(rate: float, x: float) -> float:
    """(exp(rate x) - 1) / rate, which is x at rate 0."""
    return select(abs(rate * x) < 1e-17, x, expm1(rate * x) * (1.0 / rate))


@elementwise
def log1p_over(rate: float, x: float) -> float:
    """log(1 + rate x) / rate, which is x at rate 0. The logarithm of a negative number counts as -inf."""
    return select(abs(rate * x) < 1e-17, x, log1p(max(rate * x, -1.0)) * (1.0 / rate))


@elementwise
def asinh(x: float) -> float:
    """The inverse hyperbolic sine."""
    size = abs(x)
    is_huge = size > 1e150
    value = log1p(size if is_huge else size + size * size / (1.0 + np.sqrt(1.0 + size * size)))
    return np.copysign(value + LOG_2 if is_huge else value, x)


@elementwise
def softplus(x: float) -> float:
    """log(1 + exp(x))."""
    return max(x, 0.0) + log1p_finite(exp(-abs(x)))


@inlined
def log1p_scaled_exp(scale: float, x: float) -> float:
    """log(1 + scale exp(x)) for `scale` in (0, 1], which saves the logarithm of `softplus(x + log(scale))`."""
    capped = min(x, select(scale > 1e-200, 600.0, 1100.0))  # here the product is finite, and 1 is negligible
    root = exp(0.5 * capped)
    return log1p_finite(scale * root * root) + (x - capped)


@elementwise
def logaddexp(x: float, y: float) -> float:
    """log(exp(x) + exp(y))."""
    return max(x, y) + log1p_finite(exp(select(x == y, 0.0, -abs(x - y))))


@elementwise
def log1mexp(x: float) -> float:
    """log(1 - exp(x)) for x ≤ 0."""
    fraction, a, b = _decompose_exp(x)
    return log_compensated(-(fraction * (a * b) + (a * b - 1.0)), -(fraction * a + a) * b)


@elementwise
def log_softplus(x: float) -> float:
    """log(log(1 + exp(x)))."""
    return select(x < LOG_EPSILON, x, log(softplus(x)))


@elementwise
def log_inverse_cloglog(log_t: float) -> float:
    """log(1 - exp(-t)) from log t."""
    return select(log_t < LOG_EPSILON, log_t, log1mexp(-exp(log_t)))


@elementwise
def complement_loglog(log_t: float) -> float:
    """Map log(-log p) to log(-log(1 - p))."""
    t = exp(log_t)
    return select(-t < LOG_EPSILON, -t, log(-log_inverse_cloglog(log_t)))


@elementwise
def loglog(log_p: float, log_q: float) -> float:
    """log(-log p), from the logarithms of p and of q = 1 - p."""
    return select(log_q < LOG_EPSILON, log_q, log(-select(log_p < -LOG_2, log_p, log1p(-exp(log_q)))))


@elementwise
def log_below(u: float) -> float:
    """The logarithm of a folded probability."""
    offset, scaled = 0.5 * _SCALE - np.copysign(0.5 * _SCALE, u), u * _SCALE
    factor, k = _reduce_log(offset + scaled, _SCALE_EXPONENT)
    return select(offset + scaled == 0, -inf, _assemble_log(scaled * factor + (offset * factor - 1.0), k))


@elementwise
def unfold(u: float) -> float:
    """Compute `below` in one compiled pass, and without a comparison."""
    return u + (0.5 - np.copysign(0.5, u))


@elementwise
def fold_exp(log_p: float) -> float:
    """The folded probability with this logarithm."""
    fraction, a, b = _decompose_exp(log_p)
    return select(log_p < -LOG_2, (fraction * a + a) * b, -abs(fraction * (a * b) + (a * b - 1.0)))


@elementwise
def logit(u: float) -> float:
    """The log-odds of a folded probability."""
    return np.copysign(log(abs(u) / (1.0 - abs(u))), -u)


@elementwise
def fold_logit(z: float) -> float:
    """The folded probability with these log-odds."""
    odds = exp(-abs(z))
    return np.copysign(odds / (1.0 + odds), -z)


@inlined
def sin_pi(x: float) -> float:
    """sin(πx) for |x| ≤ 1/2. The C library's sine would prevent SIMD."""
    return x * evaluate_polynomial(x * x, _SINE_SERIES)


@inlined
def cos_turns(x: float) -> float:
    """cos(2πx)."""
    return sin_pi(0.5 - 2.0 * abs(x - np.rint(x)))


NUMPY_EQUIVALENTS.update(
    {exp: np.exp, exp_nonpositive: np.exp, expm1: np.expm1, expm1_nonpositive: np.expm1}
    | {log: np.log, log_finite: np.log, log1p: np.log1p, log1p_finite: np.log1p}
    | {log_below: lambda u: np.log1p(np.minimum(u, 0)) + np.log(np.maximum(u, np.signbit(u)))}
)


def logsumexp(terms: np.ndarray) -> np.ndarray:
    """log(sum(exp(terms))) over the first axis."""
    maximum = np.clip(terms.max(axis=0), -1e308, 1e308)
    return maximum + log(exp(terms - maximum).sum(axis=0))
