"""Euler characteristic densities of order d ≥ 1. Each is a weight function times a polynomial.

The coefficients alternate in sign, and the cancellation grows with the degrees of freedom. They are therefore
computed once in arbitrary precision, and expanded about the centre of the distribution as well as about zero. The
few values at which both expansions still cancel are also summed in arbitrary precision.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import eval_hermitenorm, xlogy

from sklar.numerics.types import FloatArray

if TYPE_CHECKING:
    from mpmath import MPContext, mpf

#: Maps `(mp, d, *degrees_of_freedom)` to polynomial coefficients, in order of increasing power.
type CoefficientFunction = Callable[..., list[mpf]]

#: The largest condition number of a sum that is evaluated in double precision.
_MAX_CONDITION_NUMBER = 1e4


def compute_gaussian_density(u: FloatArray, d: int) -> FloatArray:
    """Compute ρ_d(u) of the Gaussian field."""
    u = np.clip(u, -40, 40)
    return (2 * np.pi) ** (-(d + 1) / 2) * eval_hermitenorm(d - 1, u) * np.exp(-(u**2) / 2)


def compute_t_density(u: FloatArray, d: int, df: float) -> FloatArray:
    """Compute ρ_d(u) of Student's t field."""
    x = np.clip(u / np.sqrt(df), -1e150, 1e150)
    return _get_polynomial(_compute_t_coefficients, d, 0.0, df)(x, -(df - 1) / 2 * np.log1p(x**2))


def compute_chi2_density(u: FloatArray, d: int, k: float) -> FloatArray:
    """Compute ρ_d(u) of the chi-square field."""
    polynomial = _get_polynomial(_compute_chi2_coefficients, d, k, k)
    return _evaluate_on_positive_axis(u, d, k, polynomial, lambda x: -x / 2)


def compute_f_density(u: FloatArray, d: int, k: float, df: float) -> FloatArray:
    """Compute ρ_d(u) of the F field."""
    polynomial = _get_polynomial(_compute_f_coefficients, d, k / df, k, df)
    return _evaluate_on_positive_axis(
        u * (k / df), d, k, polynomial, lambda x: -(df + k - 2) / 2 * np.log1p(x)
    )


def compute_hotelling_density(u: FloatArray, d: int, p: int, df: float) -> FloatArray:
    """Compute ρ_d(u) of Hotelling's T² field."""
    polynomial = _get_polynomial(_compute_hotelling_coefficients, d, p / (df - p + 1), p, df)
    return _evaluate_on_positive_axis(u / df, d, p, polynomial, lambda x: -(df - 1) / 2 * np.log1p(x))


class _DensityPolynomial(NamedTuple):
    """A polynomial stored as `exp(log_factor)` times arbitrary-precision `coefficients`.

    `signs` and `log_magnitudes` describe the coefficients in double precision. Column 0 is for powers of x, and
    column 1 for powers of x - center.
    """

    mp: MPContext
    log_factor: float
    coefficients: list[mpf]
    center: float
    signs: FloatArray
    log_magnitudes: FloatArray

    def __call__(self, x: FloatArray, log_weight: FloatArray) -> FloatArray:
        """Evaluate the polynomial times `exp(log_weight)`. Either factor may be outside the range of floats."""
        flat, powers = np.ravel(x), np.arange(len(self.coefficients))[:, None]
        column = (np.abs(flat - self.center) < np.abs(flat)).astype(int)
        offset = flat - column * self.center
        log_terms = self.log_magnitudes.take(column, axis=1) + xlogy(powers, np.abs(offset))
        log_scale = log_terms.max(axis=0, initial=-1e6)
        magnitudes = np.exp(log_terms - log_scale)
        signs = self.signs.take(column, axis=1) * np.where(powers % 2, np.sign(offset), 1)
        value = np.sum(signs * magnitudes, axis=0)
        for i in np.flatnonzero(magnitudes.sum(axis=0) > _MAX_CONDITION_NUMBER * np.abs(value)):
            total = self.mp.fdot(self.coefficients, [self.mp.mpf(flat[i]) ** n for n in range(len(powers))])
            value[i], log_scale[i] = self.mp.sign(total), self.mp.log(abs(total))
        with np.errstate(over="ignore"):
            return (value * np.exp(np.ravel(log_weight) + self.log_factor + log_scale)).reshape(np.shape(x))


def _evaluate_on_positive_axis(
    x: FloatArray,
    d: int,
    k: float,
    polynomial: _DensityPolynomial,
    log_decay: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    """Evaluate x^((k - d)/2) exp(log_decay(x)) polynomial(x), or 0 for x ≤ 0, where the set is the whole region."""
    positive = np.where(x > 0, np.minimum(x, 1e300), 1.0)
    return np.where(x > 0, polynomial(positive, (k - d) / 2 * np.log(positive) + log_decay(positive)), 0.0)


@lru_cache(maxsize=1024)
def _get_polynomial(
    compute_coefficients: CoefficientFunction, d: int, center: float, *df: float
) -> _DensityPolynomial:
    from mpmath import MPContext

    # A private context, since mpmath's global precision is shared with other threads and callers.
    mp = MPContext()
    term_count = d + (int(df[0]) if compute_coefficients is _compute_hotelling_coefficients else 0)
    mp.dps = 60 + term_count * (4 + int(math.log10(1 + max(df))))
    coefficients = compute_coefficients(mp, d, *map(mp.mpf, df))
    factor = max(map(abs, coefficients)) or mp.one
    coefficients = [c / factor for c in coefficients]
    shifted = list(coefficients)
    # Taylor shift, by one pass of Horner's scheme per coefficient.
    for power in range(d - 1 if center else 0):
        for i in range(d - 2, power - 1, -1):
            shifted[i] += center * shifted[i + 1]
    pairs = list(zip(coefficients, shifted, strict=True))
    signs = np.array([[mp.sign(c) for c in pair] for pair in pairs], float)
    log_magnitudes = np.array([[mp.ln(abs(c), prec=64) for c in pair] for pair in pairs], float)
    return _DensityPolynomial(mp, float(mp.log(factor)), coefficients, center, signs, log_magnitudes)


def _sum_terms(mp: MPContext, terms: list[mpf]) -> mpf:
    """Sum `terms`, returning exactly zero if they cancel to within rounding error."""
    total = mp.fsum(terms)
    return total if abs(total) > 1e10 * mp.eps * mp.fsum(terms, absolute=True) else mp.zero


def _compute_t_coefficients(mp: MPContext, d: int, df: mpf) -> list[mpf]:
    """Compute the coefficients of the powers of u / √df."""
    return [_compute_t_coefficient(mp, d, df, power) for power in range(d)]


def _compute_t_coefficient(mp: MPContext, d: int, df: mpf, power: int) -> mpf:
    j, is_odd = divmod(d - 1 - power, 2)
    if is_odd or not 0 <= power < d:
        return mp.zero
    hermite_coefficient = math.factorial(d - 1) // (math.factorial(j) * math.factorial(power) * (-2) ** j)
    gamma_ratio = mp.gammaprod([(df + 1) / 2], [(df + 1 - power) / 2])
    return hermite_coefficient * gamma_ratio * mp.sqrt(2**power / (2 * mp.pi) ** (d + 1))


def _compute_chi2_coefficients(mp: MPContext, d: int, k: mpf) -> list[mpf]:
    """Compute the coefficients of the powers of u."""
    constant = mp.fac(d - 1) / ((2 * mp.pi) ** (mp.mpf(d) / 2) * 2 ** (k / 2 - 1) * mp.gamma(k / 2))
    return _compute_double_sums(mp, d, k, lambda i: constant / mp.fac(i), lambda j: mp.ldexp(1, -j))


def _compute_f_coefficients(mp: MPContext, d: int, k: mpf, df: mpf) -> list[mpf]:
    """Compute the coefficients of the powers of k u / df."""
    if df + k <= d:
        raise ValueError(
            f"Too few degrees of freedom: an F field has an EC density of order {d} only if k + df > {d}."
        )
    constant = 2 * mp.fac(d - 1) / ((4 * mp.pi) ** (mp.mpf(d) / 2) * mp.gamma(df / 2) * mp.gamma(k / 2))
    return _compute_double_sums(
        mp, d, k, lambda i: constant * mp.binomial(df - 1, i), lambda j: mp.gamma((df + k - d) / 2 + j)
    )


def _compute_double_sums(
    mp: MPContext, d: int, k: mpf, f: Callable[[int], mpf], g: Callable[[int], mpf]
) -> list[mpf]:
    """Compute, for each n < d, the sum over i + j = n of ± f(i) g(j) C(k - 1, d - 1 - 2j - i) / j!."""
    f_terms, g_terms = [f(i) for i in range(d)], [g(j) / mp.fac(j) for j in range((d + 1) // 2)]
    binomials = [mp.binomial(k - 1, m) for m in range(d)]
    return [
        (-1) ** (d - 1 + n)
        * _sum_terms(
            mp, [f_terms[n - j] * g_terms[j] * binomials[d - 1 - n - j] for j in range(min(n + 1, d - n))]
        )
        for n in range(d)
    ]


def _compute_hotelling_coefficients(mp: MPContext, d: int, p: mpf, df: mpf) -> list[mpf]:
    """Compute the coefficients of the powers of u / df. √T² is the maximum of a t field over a sphere."""
    variate_count = int(p)
    sphere_lkc = {
        j: 2 * mp.sqrt(4 * mp.pi) ** j * mp.gamma((p + 1) / 2) / (mp.fac(j) * mp.gamma((p + 1 - j) / 2))
        for j in range((variate_count - 1) % 2, variate_count, 2)
    }
    return [
        _sum_terms(mp, [lkc * _compute_t_coefficient(mp, d + j, df, power) for j, lkc in sphere_lkc.items()])
        for power in range(variate_count - d, variate_count + d, 2)  # lower powers cancel
    ]
