"""Finite mixtures of multivariate normal distributions: densities, marginals, conditionals and sampling.

A *score* is a coordinate standardised by one component's mean and standard deviation. An *innovation* is a score
whitened by that component's correlation matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from sklar.numerics.elementary import exp, logsumexp, unfold
from sklar.numerics.folded import fold_pair
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, IntArray

_TABULATED_SCORES = np.linspace(-6, 6, 97)


def validate_mixture_shapes(
    weights: FloatArray, means: FloatArray, covariances: FloatArray, dim: int | None = None
) -> None:
    """Require shapes (k,), (k, dim) and (k, dim, dim). By default `dim` is the last axis of `means`."""
    count, label = weights.size, "dim" if dim is None else dim
    dim = means.shape[-1] if dim is None else dim
    shapes = weights.shape, means.shape, covariances.shape
    if shapes != ((count,), (count, dim), (count, dim, dim)):
        raise ValueError(
            f"weights, means and covariances must have shapes (k,), (k, {label}) and (k, {label}, {label}), "
            f"not {shapes[0]}, {shapes[1]} and {shapes[2]}."
        )


def compute_folded_mixture_cdf(weights: FloatArray, scores: FloatArray) -> FloatArray:
    """Compute Σ weights[k] Φ(scores[k]) as a folded probability."""
    terms = normal_cdf(scores)
    return fold_pair((weights * unfold(terms)).sum(axis=0), (weights * unfold(-terms)).sum(axis=0))


def solve_mixture_quantiles(
    weights: FloatArray, means: FloatArray, scales: FloatArray, u: FloatArray, start: FloatArray | None = None
) -> FloatArray:
    """Compute quantiles of univariate mixtures at folded `u`. The parameters have shape (k, 1) or (k, len(u))."""
    target = normal_score(np.where(u == 0, 0.5, u))
    component_quantiles = means + scales * target  # these bracket the root

    def compute_residual(x: FloatArray, active: IntArray) -> FloatArray:
        weight, mean, scale = (a if a.shape[1] == 1 else a.take(active, 1) for a in (weights, means, scales))
        return normal_score(compute_folded_mixture_cdf(weight, (x - mean) / scale)) - target[active]

    start = (weights * component_quantiles).sum(axis=0) if start is None else start
    bracket = component_quantiles.min(initial=0), component_quantiles.max(initial=0)
    return np.where(u == 0, np.copysign(np.inf, -u), find_monotone_roots(compute_residual, start, *bracket))


@dataclass(frozen=True, eq=False)
class GaussianComponents:
    """Unchecked `weights` (k,) that sum to 1, `means` and `scales` (k, dim), and `correlations` (k, dim, dim)."""

    weights: FloatArray
    means: FloatArray
    scales: FloatArray
    correlations: FloatArray

    @classmethod
    def from_covariances(cls, weights: FloatArray, means: FloatArray, covariances: FloatArray) -> Self:
        """Split covariances of shape (k, dim, dim) into standard deviations and correlations."""
        scales = np.sqrt(covariances.diagonal(0, 1, 2))
        return cls(weights, means, scales, covariances / (scales[:, None] * scales[..., None]))

    @cached_property
    def cholesky_factors(self) -> FloatArray:
        """The lower Cholesky factor of each correlation matrix."""
        return np.linalg.cholesky(self.correlations)

    @np.errstate(over="ignore")
    def pdf(self, *coordinates: FloatArray) -> FloatArray:
        """Evaluate the density at one array per column. The arrays broadcast, so a grid may be sparse."""
        density = np.zeros(np.broadcast_shapes(*(x.shape for x in coordinates)))
        factors = self.scales[..., None] * self.cholesky_factors
        for weight, mean, factor in zip(self.weights, self.means, factors, strict=True):
            innovations: list[FloatArray] = []
            for j, x in enumerate(coordinates):  # forward substitution
                residual = x - mean[j]
                for coefficient, innovation in zip(factor[j], innovations, strict=False):
                    residual = residual - coefficient * innovation
                innovations.append(residual / factor[j, j])
            squared_norm = sum((z**2 for z in innovations[1:]), innovations[0] ** 2)
            density += weight / (np.sqrt(2 * np.pi) * factor.diagonal()).prod() * np.exp(-squared_norm / 2)
        return density

    def compute_projection_cdf(self, directions: FloatArray, offsets: FloatArray) -> FloatArray:
        """Compute P(direction · X ≤ offset) for `directions` (views, dim), with shape (views, offsets)."""
        scaled = directions * self.scales[:, None]
        scales = np.sqrt(np.einsum("kvi,kij,kvj->kv", scaled, self.correlations, scaled))
        terms = zip(self.weights, (self.means @ directions.T)[..., None], scales[..., None], strict=True)
        return np.asarray(sum(weight * ndtr((offsets - mean) / scale) for weight, mean, scale in terms))

    def sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw points of shape (count, dim)."""
        labels = rng.choice(len(self.weights), count, p=self.weights)
        innovations = rng.standard_normal((count, self.means.shape[1]))
        return np.stack(self.transform_innovations(labels, innovations.T), axis=-1)

    def transform_innovations(self, labels: IntArray, innovations: FloatArray) -> list[FloatArray]:
        """Map standard normal variates of shape (dim, ...) to the columns of draws from components `labels`."""
        columns = []
        for j, row in enumerate(self.cholesky_factors.transpose(1, 2, 0)):
            score = (row.take(labels, axis=1) * innovations).sum(axis=0)
            columns.append(self.means[:, j].take(labels) + self.scales[:, j].take(labels) * score)
        return columns

    def compute_scores(self, x: FloatArray, column: int) -> FloatArray:
        """Standardise values of one column by each component, along a new first axis."""
        means, scales = (values[:, column].reshape(-1, *[1] * x.ndim) for values in (self.means, self.scales))
        return (x - means) / scales

    def compute_marginal_cdf(self, x: FloatArray, column: int) -> FloatArray:
        """Compute one column's distribution function, folded."""
        weights = self.weights.reshape(-1, *[1] * x.ndim)
        return compute_folded_mixture_cdf(weights, self.compute_scores(x, column))

    def compute_marginal_quantiles(self, u: FloatArray, column: int) -> FloatArray:
        """Invert `compute_marginal_cdf`."""
        start = np.asarray(np.interp(normal_score(u.ravel()), *self._quantile_tables[column]))
        parameters = self.weights[:, None], self.means[:, column, None], self.scales[:, column, None]
        return solve_mixture_quantiles(*parameters, u.ravel(), start).reshape(u.shape)

    def compute_log_terms(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute each component's weighted log-density, without the 2π constant, and its innovations.

        `scores` has shape (k, count, ...) and covers the first `count` columns.
        """
        count = scores.shape[1]
        innovations = np.einsum("kij,kj...->ki...", self._whitening_matrices[:, :count, :count], scores)
        determinants = (self.scales * self.cholesky_factors.diagonal(0, 1, 2))[:, :count].prod(axis=1)
        squared_norms = np.einsum("ki...,ki...->k...", innovations, innovations)
        return (np.log(self.weights / determinants) - squared_norms.T / 2).T, innovations

    def condition_last_column(self, scores: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the last column's weights, means and scales given the others' `scores` (k, dim - 1, points)."""
        log_terms, innovations = self.compute_log_terms(scores)
        row, means, scales = self.cholesky_factors[:, -1], self.means[:, -1:], self.scales[:, -1:]
        shift = np.einsum("ki,kip->kp", row[:, :-1], innovations)
        return exp(log_terms - logsumexp(log_terms)), means + scales * shift, scales * row[:, -1:]

    @cached_property
    def _whitening_matrices(self) -> FloatArray:
        return np.tril(np.linalg.inv(self.cholesky_factors))

    @cached_property
    def _quantile_tables(self) -> list[tuple[FloatArray, FloatArray]]:
        """Per column, normal scores of marginal probabilities and their quantiles, to start the root finder."""
        values = self.means.T[..., None] + self.scales.T[..., None] * _TABULATED_SCORES
        values = np.sort(values.reshape(len(values), -1))
        return [(normal_score(self.compute_marginal_cdf(x, j)), x) for j, x in enumerate(values)]
