"""The Student t copula.

Bivariate formulas work on the scores of `sklar.numerics.special.student`, asinh(t / √ν), which cannot overflow.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from math import copysign, inf, sqrt

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from sklar.copulas.correlation import apply_matrix
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.evaluation import stack_columns
from sklar.copulas.generators import sample_log_gamma
from sklar.copulas.protocols import Columns
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import (
    asinh,
    cos_turns,
    exp,
    expm1_nonpositive,
    log,
    log1p,
    log1p_finite,
    log_below,
)
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.folded import below
from sklar.numerics.generator import sample_folded_uniforms
from sklar.numerics.quadrature import get_tanh_sinh_rule
from sklar.numerics.special.bivariate_cdf import compute_quadrant_probability, compute_student_wedge
from sklar.numerics.special.student import log_cosh, log_student_normalizer, student_score, student_score_cdf
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

_ASYMPTOTIC_SCORE = 60.0  # above this score, sinh and cosh both equal exp / 2 in double precision


@frozen
class Student(Elliptical):
    """The copula of the multivariate t distribution, with equal dependence in both tails.

    Args:
        rho: One correlation for every pair of columns, above -1 / (dim - 1) and below 1.
        nu: The degrees of freedom, above 0. The limit of large `nu` is `Gaussian`.
        corr: A positive semidefinite correlation matrix, instead of `rho`. A singular one gives no density.
        dim: The number of columns: 2 by default, or the size of `corr`.
        labels: Distinct column labels for an array `corr`; a frame has its own. `Joint` matches them to its names.

    Raises:
        ValueError: If not exactly one of `rho` and `corr` is given, or a parameter is outside its domain.
    """

    nu: FloatOrArray = parameter(Interval(0, inf, "neither"), typical=(2.5, 30), null=inf)

    def __init__(
        self,
        rho: ArrayLike | None = None,
        nu: ArrayLike | None = None,
        *,
        corr: ArrayLike | None = None,
        dim: int | None = None,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        self._set_fields(nu=nu)
        self._initialize_correlation(rho, corr, dim, labels)

    @property
    def _boundary_formulas(self) -> frozenset[str]:
        return frozenset({"h", "h_inverse"} if self.dim == 2 else {"cdf"})

    @cached_property
    def _log_normalizer(self) -> FloatOrArray:
        return _compute_log_normalizer(self.nu, self.dim)

    @cached_property
    def _cdf_nu(self) -> FloatOrArray:
        """`nu`, clipped to where the cdf has converged in double precision and the scores stay in range."""
        return np.clip(self.nu, 1e-60, 1e60)[()]

    def _to_scores(self, u: FloatArray) -> FloatArray:
        return _to_t_variate(student_score(u, self.nu), 1.0)

    def _from_scores(self, scores: FloatArray) -> FloatArray:
        return student_score_cdf(asinh(scores), self.nu)

    def _innovation_cdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        return student_score_cdf(asinh(innovation / np.sqrt(1 + squared_norm)), self.nu + k)

    def _innovation_quantile(self, w: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        return _to_t_variate(student_score(w, self.nu + k), np.sqrt(1 + squared_norm))

    def _innovation_logpdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        nu = self.nu + k
        log_kernel = np.log1p(innovation**2 / (1 + squared_norm))
        return log_student_normalizer(nu) - (np.log1p(squared_norm) + (nu + 1) * log_kernel) / 2

    def _cdf(self, *u: FloatArray) -> FloatArray:
        if self.dim > 2:
            return super()._cdf(*u)
        pair = stack_columns(u, self.batch_shape)
        scores = student_score(pair, self._cdf_nu) - 1e-100 * pair
        residuals = _compute_residual_score(scores, scores[::-1], self.rho)
        first, second = compute_student_wedge(pair, scores, residuals, self._cdf_nu)
        return compute_quadrant_probability(*pair, *residuals, first + second)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        if self.dim == 2:
            s, t = student_score(u[0], self.nu), student_score(u[1], self.nu)
            return self._log_normalizer + _compute_bivariate_log_kernel(s, t, self.rho, self.nu)
        variates, shift, log_factor = _transform_margins(stack_columns(u, self.batch_shape), self.nu)
        innovations = apply_matrix(self._inverse_cholesky, variates)
        log_radius = log1p(np.einsum("i...,i...", innovations, innovations)) / 2 + shift
        return (
            self._log_normalizer - self._half_log_determinant + log_factor - (self.nu + self.dim) * log_radius
        )

    def _bind_logpdf(self, u: Columns, parameter_names: Sequence[str]) -> Callable[..., FloatArray] | None:
        if len(u) != 2 or list(parameter_names) != ["rho", "nu"]:
            return None
        columns = stack_columns(u)

        @lru_cache(maxsize=4)  # the points of a finite-difference stencil share three values of nu
        def transform_margins(nu: float) -> tuple[FloatArray, FloatArray]:
            variates, shift, log_factor = _transform_margins(columns, nu)
            return variates, log_factor + (_compute_log_normalizer(nu, 2) - (nu + 2) * shift)

        def compute_logpdf(rho: float, nu: float) -> FloatArray:
            variates, log_factor = transform_margins(nu)
            return log_factor + _compute_log_radial_kernel(variates[0], variates[1], rho, nu)

        return compute_logpdf

    def _h(self, *u: FloatArray) -> FloatArray:
        if self.dim > 2:
            return super()._h(*u)
        s, t = student_score(u[0], self.nu), student_score(u[1], self.nu)
        return student_score_cdf(_compute_residual_score(s, t, self.rho), self.nu + 1)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        if self.dim > 2:
            return super()._h_inverse(*u)
        s, residual = student_score(u[0], self.nu), student_score(u[1], self.nu + 1)
        return student_score_cdf(_invert_residual_score(s, residual, self.rho), self.nu)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        if self.dim == 2:
            return super()._sample(shape, rng)
        normal = apply_matrix(self._cholesky, rng.standard_normal((self.dim, *shape)))
        log_scale = -(sample_log_gamma(self.nu / 2, shape, rng) + np.log(2)) / 2
        excess = np.maximum(log_scale - _ASYMPTOTIC_SCORE, 0)
        scores = asinh(normal * exp(log_scale - excess))
        return student_score_cdf(scores + np.copysign(excess, scores) if excess.any() else scores, self.nu)

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Project a spherical t vector, drawn in polar coordinates (Bailey, 1994), on two directions."""
        level, turns = sample_folded_uniforms((2, *shape), rng)
        log_radius = _to_log_radius(level, self.nu)
        offsets = 0.0, np.arccos(self.rho) / (2 * np.pi)
        return [student_score_cdf(_project_score(log_radius, turns, x), self.nu) for x in offsets]

    def _spearman_rho(self) -> FloatOrArray:
        return np.vectorize(_integrate_spearman_rho, otypes=[float])(self.rho, self.nu)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        both = betainc((self.nu + 1) / 2, 0.5, (1 + self.rho) / 2)
        return both, both


def _compute_log_normalizer(nu: FloatOrArray, dim: int) -> FloatOrArray:
    terms = log_student_normalizer(np.add.outer(nu, np.arange(dim)))
    return (terms - terms[..., :1]).sum(axis=-1)[()]


def _transform_margins(columns: FloatArray, nu: FloatOrArray) -> tuple[FloatArray, FloatOrArray, FloatArray]:
    """Return the t variates over √ν exp(shift), the shift that prevents overflow, and the margins' log-Jacobian."""
    scores = student_score(columns, nu)
    shift = np.maximum(np.abs(scores).max(axis=0) - 200, 0) if np.any(nu < 4) else 0.0
    return _scaled_sinh(scores, shift), shift, (nu + 1) * log_cosh(scores).sum(axis=0)


def _integrate_spearman_rho(rho: float, nu: float) -> float:
    """Average the Gaussian copula's value over the three chi-square scales that Spearman's rho compares."""
    shrinkage, weights = _tabulate_shrinkage(float(nu))
    return float(6 / np.pi * weights @ np.arcsin(rho * shrinkage) @ weights)


@lru_cache(maxsize=8)
def _tabulate_shrinkage(nu: float) -> tuple[FloatArray, FloatArray]:
    nodes, weights = get_tanh_sinh_rule(5)
    first = betaincinv(nu / 2, nu / 2, below(nodes))[:, None]
    second = betaincinv(nu / 2, nu, below(nodes))
    return np.sqrt(first * second / (second + (1 - second) * first[::-1] + 1e-320)), weights


@elementwise
def _scaled_sinh(s: float, shift: float) -> float:
    """Compute sinh(s) exp(-shift)."""
    return copysign(0.5 * exp(abs(s) - shift) * expm1_nonpositive(-2 * abs(s)), s)


@elementwise
def _to_t_variate(s: float, scale: float) -> float:
    """Compute scale sinh(s), capped for finite `s` so that sums of squares cannot overflow."""
    return s if abs(s) == inf else copysign(min(scale * abs(_scaled_sinh(s, 0.0)), 1e150), s)


@elementwise
def _to_log_radius(level: float, nu: float) -> float:
    """Return the logarithm of a radius over √ν that has the folded survival probability `level`."""
    exponent = log_below(level) * (2 / nu)
    return 0.5 * (log(-expm1_nonpositive(exponent)) - exponent)


@elementwise
def _project_score(log_radius: float, turns: float, offset: float) -> float:
    """Compute asinh(radius cos(2π (turns - offset))) without overflow."""
    capped = min(log_radius, _ASYMPTOTIC_SCORE)
    t = exp(capped) * cos_turns(turns - offset)
    return copysign(log1p_finite(abs(t) + t * t / (1 + sqrt(1 + t * t))) + (log_radius - capped), t)


@inlined
def _compute_sinh_residual(s: float, t: float, rho: float) -> float:
    """Compute (sinh t - rho sinh s) / (cosh s √(1 - rho²))."""
    decay = expm1_nonpositive(-2 * abs(s))
    numerator = 2 * _scaled_sinh(t, abs(s)) - rho * copysign(decay, s)
    return numerator / ((2 + decay) * sqrt((1 - rho) * (1 + rho)))


@elementwise
def _compute_residual_score(s: float, t: float, rho: float) -> float:
    """Compute the score of `t` given `s`, which has one more degree of freedom."""
    return asinh(_compute_sinh_residual(s, t, rho))


@elementwise
def _invert_residual_score(s: float, residual: float, rho: float) -> float:
    magnitude = min(abs(s), _ASYMPTOTIC_SCORE)
    sinh_t = (
        sqrt((1 - rho) * (1 + rho))
        * _scaled_sinh(residual, 0.0)
        * sqrt(1 + _scaled_sinh(magnitude, 0.0) ** 2)
    )
    sinh_t += rho * copysign(_scaled_sinh(magnitude, 0.0), s)
    return asinh(sinh_t) + copysign(abs(s) - magnitude, sinh_t)


@elementwise
def _compute_log_radial_kernel(x: float, y: float, rho: float, nu: float) -> float:
    """Compute the terms of the bivariate log-density that depend on `rho`, from `_transform_margins`."""
    determinant = (1 - rho) * (1 + rho)
    squared_norm = x * x + (y - rho * x) ** 2 * (1 / determinant)
    return -0.5 * ((nu + 2) * log1p(squared_norm) + log(determinant))


@elementwise
def _compute_bivariate_log_kernel(s: float, t: float, rho: float, nu: float) -> float:
    larger, smaller = (s, t) if abs(s) > abs(t) else (t, s)
    conditional = (nu + 2) * log1p(_compute_sinh_residual(larger, smaller, rho) ** 2) + log(
        (1 - rho) * (1 + rho)
    )
    return (nu + 1) * log_cosh(smaller) - log_cosh(larger) - 0.5 * conditional
