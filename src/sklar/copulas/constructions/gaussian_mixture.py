"""The copula of a mixture of normal distributions, by the inversion method."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any, Self, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.mixture import Mixture
from sklar.copulas.evaluation import flatten_batch, stack_columns, validate_points
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.piecewise import PiecewiseSmoothCopula
from sklar.copulas.protocols import ColumnList, Columns
from sklar.core.parameters import Interval, Parameter
from sklar.numerics.elementary import exp, logsumexp
from sklar.numerics.gaussian_mixture import (
    GaussianComponents,
    compute_folded_mixture_cdf,
    solve_mixture_quantiles,
    validate_mixture_shapes,
)
from sklar.numerics.search import sample_indices
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen

MAX_COMPONENT_COUNT = 100


@frozen
class GaussianMixtureCopula(PiecewiseSmoothCopula):
    """The copula of Σ weights[k] N(means[k], covariances[k]).

    A copula is invariant to each column's location and scale, so the parameters are relative to component 0:
    `mean1_0` and `scale1_0` are those of component 1 in column 0. The others are `member0.rho` (or `.corr`), …
    and `weight0`, …. They take scalars, not batches.

    Args:
        weights: Shape `(k,)`, summing to one, with k at most 100.
        means: Shape `(k, dim)`, with dim at least 2.
        covariances: Positive definite matrices, of shape `(k, dim, dim)`.

    Raises:
        ValueError: If the shapes disagree, or the weights, means or covariances are invalid.
    """

    weights: Any  # any array-like arguments; all three are stored as read-only float arrays
    means: Any
    covariances: Any

    rotations = ()

    def __post_init__(self) -> None:
        weights, means, covariances = (
            validate_points(value, None, name) for name, value in self._state().items()
        )
        validate_mixture_shapes(weights, means, covariances)
        if weights.size > MAX_COMPONENT_COUNT or means.shape[1] < 2:
            raise ValueError(f"means must have at most {MAX_COMPONENT_COUNT} rows, and two or more columns.")
        is_finite = np.isfinite(means).all() and np.isfinite(covariances).all()
        if not is_finite or not (covariances.diagonal(0, 1, 2) > 0).all():
            raise ValueError("means and covariances must be finite, and the variances positive.")
        self._set_fields(weights=weights, means=means, covariances=covariances)
        self._copula_mixture  # noqa: B018 (validates the weights and the correlations)

    @property
    @override
    def dim(self) -> int:
        return self.means.shape[1]

    @cached_property
    def _copula_mixture(self) -> Mixture:
        """The mixture of the components' own copulas."""
        correlations = GaussianComponents.from_covariances(
            self.weights, self.means, self.covariances
        ).correlations
        return Mixture([Gaussian(corr=corr) for corr in correlations], self.weights)

    @cached_property
    def _distribution(self) -> GaussianComponents:
        """The components, standardised so that the first has means 0 and standard deviations 1."""
        raw = GaussianComponents.from_covariances(self.weights, self.means, self.covariances)
        return replace(
            raw, means=(raw.means - raw.means[0]) / raw.scales[0], scales=raw.scales / raw.scales[0]
        )

    @property
    @override
    def params(self) -> dict[str, Any]:
        return self._copula_mixture.params | {
            f"{kind}{k}_{j}": float(values[k, j])
            for kind, values in (("mean", self._distribution.means), ("scale", self._distribution.scales))
            for k in range(1, len(values))
            for j in range(self.dim)
        }

    @override
    def with_params(self, **values: Any) -> Self:
        current = self.params
        if all(np.array_equal(value, current.get(name, np.nan)) for name, value in values.items()):
            return self
        margin_values = [values.pop(name, value) for name, value in current.items() if "_" in name]
        mixture: Any = self._copula_mixture.with_params(**values)
        if mixture.batch_shape or any(map(np.ndim, margin_values)):
            raise ValueError("A GaussianMixtureCopula takes a single value for each parameter, not a batch.")
        means, scales = np.reshape(margin_values, (2, -1, self.dim))
        if not (scales > 0).all():
            raise ValueError("A GaussianMixtureCopula needs each scale above 0.")
        means, scales = np.vstack([np.zeros(self.dim), means]), np.vstack([np.ones(self.dim), scales])
        correlations = np.array([member.corr for member in mixture.members])
        return type(self)(
            np.array(mixture.weights), means, correlations * scales[:, None] * scales[..., None]
        )

    @override
    def declaration(self, name: str, earlier: Mapping[str, Any] | None = None) -> Parameter:
        if name.startswith("mean"):
            return Parameter(Interval(-inf, inf), typical=(-3, 3))
        if name.startswith("scale"):
            return Parameter(Interval(0, inf, "neither"), typical=(0.5, 2))
        return self._copula_mixture.declaration(name, earlier)

    def _compute_scores(self, u: ColumnList) -> FloatArray:
        """Standardise the marginal quantiles of `u` by each component, with shape (components, columns, ...)."""
        distribution = self._distribution
        x = stack_columns([distribution.compute_marginal_quantiles(column, j) for j, column in enumerate(u)])
        return np.stack([distribution.compute_scores(column, j) for j, column in enumerate(x)], axis=1)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        scores, distribution = self._compute_scores(u), self._distribution
        marginal_terms = (np.log(self.weights / distribution.scales.T) - scores.T**2 / 2).T
        return logsumexp(distribution.compute_log_terms(scores)[0]) - logsumexp(marginal_terms).sum(axis=0)

    def _condition_last_column(self, given: ColumnList) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self._distribution.condition_last_column(self._compute_scores(given))

    def _h(self, *u: FloatArray) -> FloatArray:
        shape, _, (*given, last) = flatten_batch(self, u)
        weights, means, scales = self._condition_last_column(given)
        x = self._distribution.compute_marginal_quantiles(last, self.dim - 1)
        return compute_folded_mixture_cdf(weights, (x - means) / scales).reshape(shape)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        shape, _, (*given, w) = flatten_batch(self, u)
        x = solve_mixture_quantiles(*self._condition_last_column(given), w)
        return self._distribution.compute_marginal_cdf(x, self.dim - 1).reshape(shape)

    def _cdf(self, *u: FloatArray) -> Any:
        terms = zip(
            self._copula_mixture._list_weighted_members(), normal_cdf(self._compute_scores(u)), strict=True
        )
        return sum(weight * member.folded.cdf(*points) for (weight, member), points in terms)

    def _volume(self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool) -> Any:
        count, weights = len(given), self.weights
        low, high = (self._compute_scores([*given, *bounds]) for bounds in (lower, upper))
        if given:
            log_terms = self._distribution.compute_log_terms(low[:, :count])[0]
            weights = exp(log_terms - logsumexp(log_terms))
        terms = zip(weights, self._copula_mixture.members, normal_cdf(low), normal_cdf(high), strict=True)
        return sum(
            weight * np.nan_to_num(member.folded.volume(a[count:], b[count:], a[:count], approximate))
            for weight, member, a, b in terms
        )

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        labels = sample_indices(self.weights.cumsum(), shape, rng)
        columns = self._distribution.transform_innovations(labels, rng.standard_normal((self.dim, *shape)))
        return [self._distribution.compute_marginal_cdf(x, j) for j, x in enumerate(columns)]

    def _marginal(self, columns: list[int]) -> Copula:
        return type(self)(self.weights, self.means[:, columns], self.covariances[:, columns][:, :, columns])

    def _rotate(self, degrees: int) -> Copula:
        quarter_turn = np.array([[0, -1], [1, 0]])
        rotation = {90: quarter_turn, 180: -np.eye(self.dim), 270: -quarter_turn}[degrees]
        return type(self)(self.weights, self.means @ rotation.T, rotation @ self.covariances @ rotation.T)

    def _kendall_tau(self) -> float:
        k, i = np.indices((self.weights.size,) * 2)
        return (
            4 * np.sum(self.weights[k] * self.weights[i] * self._compute_dominance(k, i, i, same_draw=True))
            - 1
        )

    def _spearman_rho(self) -> float:
        k, i, j = np.indices((self.weights.size,) * 3)
        weights = self.weights[k] * self.weights[i] * self.weights[j]
        return 12 * np.sum(weights * self._compute_dominance(k, i, j, same_draw=False)) - 3

    def _compute_dominance(self, k: IntArray, i: IntArray, j: IntArray, same_draw: bool) -> FloatArray:
        """Compute the probability that a draw from component k exceeds one from i in column 0, and from j in 1."""
        means, cov = self.means, self.covariances
        x_scale, y_scale = np.sqrt(cov[k, 0, 0] + cov[i, 0, 0]), np.sqrt(cov[k, 1, 1] + cov[j, 1, 1])
        scores = (means[k, 0] - means[i, 0]) / x_scale, (means[k, 1] - means[j, 1]) / y_scale
        rho = (cov[k, 0, 1] + same_draw * cov[i, 0, 1]) / (x_scale * y_scale)
        return Gaussian(rho).folded.cdf(*map(normal_cdf, scores))

    def _tail_dependence(self) -> tuple[float, float]:
        return 0.0, 0.0

    def _find_ridges(self, u: FloatArray) -> list[FloatArray]:
        conditional_means = self._condition_last_column([np.where(u == 0, 0.5, u).ravel()])[1]
        return [self._distribution.compute_marginal_cdf(x, 1).reshape(u.shape) for x in conditional_means]
