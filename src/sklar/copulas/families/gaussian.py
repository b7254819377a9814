"""The Gaussian copula."""

from collections.abc import Hashable, Sequence
from math import copysign, sqrt

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.closed_form import closed_form
from sklar.copulas.correlation import apply_matrix
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.evaluation import stack_columns
from sklar.copulas.protocols import Columns
from sklar.numerics.elementary import cos_turns, log
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.generator import to_rayleigh_variate
from sklar.numerics.special.bivariate_cdf import compute_normal_wedge, compute_quadrant_probability
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class MultivariateGaussian(Elliptical):
    """The formulas of the Gaussian copula that hold in any dimension."""

    def _to_scores(self, u: FloatArray) -> FloatArray:
        return normal_score(u)

    def _from_scores(self, scores: FloatArray) -> FloatArray:
        return normal_cdf(scores)

    def _innovation_cdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        return normal_cdf(innovation)

    def _innovation_quantile(self, w: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        return normal_score(w)

    def _innovation_logpdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        return -(innovation**2) / 2

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._stacked_logpdf(stack_columns(u, self.batch_shape))

    def _stacked_logpdf(self, columns: FloatArray) -> FloatArray:
        scores = normal_score(columns)
        innovations = apply_matrix(self._inverse_cholesky, scores)
        quadratic_form = np.einsum("i...,i...", scores, scores) - np.einsum(
            "i...,i...", innovations, innovations
        )
        return quadratic_form / 2 - self._half_log_determinant

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        if self._prefers_pair_sampler(shape):
            return self._sample_pair(shape, rng)
        return normal_cdf(apply_matrix(self._cholesky, rng.standard_normal((self.dim, *shape))))


@frozen
class Gaussian(MultivariateGaussian):
    """The copula of the multivariate normal distribution. It has no tail dependence.

    Args:
        rho: One correlation for every pair of columns, above -1 / (dim - 1) and below 1.
        corr: A positive semidefinite correlation matrix, instead of `rho`. A singular one gives no density.
        dim: The number of columns: 2 by default, or the size of `corr`.
        labels: Distinct column labels for an array `corr`; a frame has its own. `Joint` matches them to its names.

    Raises:
        ValueError: If not exactly one of `rho` and `corr` is given, or a parameter is outside its domain.
    """

    def __init__(
        self,
        rho: ArrayLike | None = None,
        *,
        corr: ArrayLike | None = None,
        dim: int | None = None,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        self._initialize_correlation(rho, corr, dim, labels)

    @closed_form
    def _cdf(u: float, v: float, rho: float) -> float:
        x, y = _to_nonzero_score(u), _to_nonzero_score(v)
        residual_given_u, residual_given_v = (
            _standardize_residual(x, y, rho),
            _standardize_residual(y, x, rho),
        )
        return compute_quadrant_probability(
            u,
            v,
            residual_given_u,
            residual_given_v,
            compute_normal_wedge(u, x, residual_given_u) + compute_normal_wedge(v, y, residual_given_v),
        )

    @closed_form
    def _logpdf(u: float, v: float, rho: float) -> float:
        y = normal_score(v)
        residual = _standardize_residual(normal_score(u), y, rho)
        return 0.5 * ((y - residual) * (y + residual) - log((1 - rho) * (1 + rho)))

    @closed_form
    def _h(u: float, v: float, rho: float) -> float:
        return normal_cdf(_standardize_residual(normal_score(u), normal_score(v), rho))

    @closed_form
    def _h_inverse(u: float, w: float, rho: float) -> float:
        return normal_cdf(rho * normal_score(u) + sqrt((1 - rho) * (1 + rho)) * normal_score(w))

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Project a spherical normal vector, drawn in polar coordinates, on two directions."""
        level, turns = rng.random((2, *shape))
        radius = to_rayleigh_variate(level)
        return [_project_to_uniform(radius, turns, x) for x in (0.0, np.arccos(self.rho) / (2 * np.pi))]

    def _spearman_rho(self) -> FloatOrArray:
        return np.arcsin(self.rho / 2) * 6 / np.pi

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0


@elementwise
def _project_to_uniform(radius: float, turns: float, offset: float) -> float:
    return normal_cdf(radius * cos_turns(turns - offset))


@inlined
def _standardize_residual(x: float, y: float, rho: float) -> float:
    return (y - rho * x) * (1 / sqrt((1 - rho) * (1 + rho)))


@inlined
def _to_nonzero_score(u: float) -> float:
    return copysign(max(abs(normal_score(u)), 1e-100), -u)
