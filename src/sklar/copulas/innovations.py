"""The conditional distributions and box probabilities of an elliptical copula, from its Cholesky factor."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import override

import numpy as np
from scipy.linalg.lapack import dtrtri

from sklar.copulas import fallbacks
from sklar.copulas.base import Copula
from sklar.copulas.conditioning.likelihood import estimate_rare_box_probability
from sklar.copulas.correlation import (
    apply_matrix,
    regularize_correlation,
)
from sklar.copulas.evaluation import index_batch, move_off_boundary, stack_columns
from sklar.copulas.protocols import ColumnList, Columns, SequentialConditional
from sklar.numerics.folded import ZERO, interpolate_folded, subtract_folded
from sklar.numerics.qmc import Integrand
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray
from sklar.values import frozen


@frozen
class InnovationCopula(Copula):
    """A copula whose scores are a Cholesky factor times spherical *innovations*.

    A column's *score* is its quantile under the family's univariate distribution. Innovation k has a known
    distribution given `squared_norm`, the sum of squares of the innovations before it.
    """

    @cached_property
    def corr(self) -> FloatArray:
        """The correlation matrix, of shape `(..., dim, dim)`."""
        raise NotImplementedError

    # Hooks for the families.

    def _to_scores(self, u: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _from_scores(self, scores: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _innovation_cdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        """Evaluate the folded distribution function of innovation `k`."""
        raise NotImplementedError

    def _innovation_quantile(self, w: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        raise NotImplementedError

    def _innovation_logpdf(self, innovation: FloatArray, squared_norm: FloatOrArray, k: int) -> FloatArray:
        """Evaluate the log-density of innovation `k`, up to a constant that does not depend on `k`."""
        raise NotImplementedError

    @property
    def _boundary_formulas(self) -> frozenset[str]:
        return frozenset({"cdf"} if self.dim > 2 else ())

    @cached_property
    def _definite_corr(self) -> FloatArray:
        return self.corr if self.has_density else regularize_correlation(self.corr)

    @cached_property
    def _cholesky(self) -> FloatArray:
        return np.linalg.cholesky(self._definite_corr)

    @cached_property
    def _inverse_cholesky(self) -> FloatArray:
        factor = self._cholesky
        return np.tril(np.linalg.inv(factor) if factor.ndim > 2 else dtrtri(factor, lower=1)[0])

    @cached_property
    def _half_log_determinant(self) -> FloatOrArray:
        return np.log(np.diagonal(self._cholesky, axis1=-2, axis2=-1)).sum(axis=-1)

    def _compute_innovations(self, u: ColumnList) -> FloatArray:
        return apply_matrix(self._inverse_cholesky, self._to_scores(stack_columns(u, self.batch_shape)))

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self.folded.volume([ZERO] * self.dim, u)

    def _h(self, *u: FloatArray) -> FloatArray:
        innovations = self._compute_innovations(u)
        return self._innovation_cdf(innovations[-1], (innovations[:-1] ** 2).sum(axis=0), len(u) - 1)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        innovations = self._compute_innovations([*u[:-1], np.full(u[-1].shape, 0.5)])
        innovations[-1] = self._innovation_quantile(u[-1], (innovations[:-1] ** 2).sum(axis=0), len(u) - 1)
        return self._from_scores(apply_matrix(self._cholesky[..., -1:, :], innovations)[0])

    def _rosenblatt(self, *u: FloatArray) -> Columns:
        if self.dim == 2 or not all(np.all(column) for column in u):
            return super()._rosenblatt(*u)
        innovations = self._compute_innovations(u)
        squared_norms = np.cumsum(innovations**2, axis=0)
        return [
            u[0],
            *(self._innovation_cdf(innovations[k], squared_norms[k - 1], k) for k in range(1, len(u))),
        ]

    def _inverse_rosenblatt(self, *w: FloatArray) -> Columns:
        if self.dim == 2 or not all(np.all(column) for column in w):
            return super()._inverse_rosenblatt(*w)
        innovations, squared_norm = stack_columns(w, self.batch_shape), 0.0
        for k in range(self.dim):
            innovations[k] = self._innovation_quantile(innovations[k], squared_norm, k)
            squared_norm = squared_norm + innovations[k] ** 2
        return self._from_scores(apply_matrix(self._cholesky, innovations))

    def _create_sequential_conditional(self, order: Sequence[int]) -> SequentialConditional:
        if self.dim == 2:
            return super()._create_sequential_conditional(order)
        return EllipticalConditional(self, order)

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        if self.dim == 2:
            return super()._volume(lower, upper, given, approximate)
        integrand = self._create_genz_integrand(lower, upper, given)
        fallback_estimator = partial(estimate_rare_box_probability, self, lower, upper, given)
        return fallbacks.average_conditional_product(
            integrand, lower[0].size, len(lower), approximate, fallback_estimator
        )

    def _create_genz_integrand(self, lower: ColumnList, upper: ColumnList, given: ColumnList) -> Integrand:
        """Return the integrand of Genz's (1992) separation of variables, with the narrowest sides first."""
        m, side_count = len(given), len(lower)
        order = np.argsort(subtract_folded(np.array(upper), np.array(lower)), axis=0, kind="stable")
        low, high = (self._to_scores(np.take_along_axis(np.array(b), order, 0)) for b in (lower, upper))
        columns = np.vstack([np.indices((m, order.shape[1]))[0], order + m])
        given_scores = self._to_scores(move_off_boundary(np.array(given))) if m else low[:0]

        def multiply_conditionals(fractions: FloatArray, rows: IntArray) -> FloatArray:
            members = index_batch(self, rows)
            factor = members._factorize_permuted(columns[:, rows].T)
            given_innovations = np.linalg.solve(factor[:, :m, :m], given_scores[:, rows].T[..., None])[..., 0]
            offsets = np.einsum("nij,nj->in", factor[:, m:, :m], given_innovations)
            innovations = np.empty((side_count, fractions.shape[1], rows.size))
            squared_norm, product = (given_innovations**2).sum(axis=1), np.ones(innovations.shape[1:])
            for side, k in enumerate(range(m, self.dim)):
                location = offsets[side] + np.einsum("nj,jmn->mn", factor[:, k, m:k], innovations[:side])
                bounds = ((bound[side, rows] - location) / factor[:, k, k] for bound in (low, high))
                a, b = (members._innovation_cdf(bound, squared_norm, k) for bound in bounds)
                product *= subtract_folded(b, a)
                if side < side_count - 1:
                    level = interpolate_folded(a, b, fractions[side])
                    innovation = members._innovation_quantile(level, squared_norm, k)
                    innovations[side] = np.where(np.isfinite(innovation), innovation, 0)
                    squared_norm = squared_norm + innovations[side] ** 2
            return product

        return multiply_conditionals

    def _factorize_permuted(self, orders: IntArray) -> FloatArray:
        """Return the Cholesky factor of `corr` under each row's permutation of the columns."""
        matrices = np.broadcast_to(self._definite_corr, (len(orders), self.dim, self.dim))
        rows = np.arange(len(orders))[:, None, None]
        return np.linalg.cholesky(matrices[rows, orders[:, :, None], orders[:, None, :]])


class EllipticalConditional(SequentialConditional):
    """Stores the innovations, so that each column costs one row of the Cholesky factor."""

    def __init__(self, copula: InnovationCopula, order: Sequence[int]) -> None:
        permuted = copula.marginal(order)
        assert isinstance(permuted, InnovationCopula)
        self.copula, self.step = permuted, 0
        self.innovations = np.zeros((copula.dim, 1, 1))
        self.squared_norm: FloatOrArray = 0.0

    @override
    def h(self, u: FloatArray) -> FloatArray:
        innovation = (self.copula._to_scores(u) - self._compute_location()) / self._get_scale()
        return self.copula._innovation_cdf(innovation, self.squared_norm, self.step)

    @override
    def condition_on_value(self, u: FloatArray) -> FloatArray:
        scores, logpdf = self.copula._to_scores(u), self.copula._innovation_logpdf
        innovation = (scores - self._compute_location()) / self._get_scale()
        log_ratio = logpdf(innovation, self.squared_norm, self.step) - logpdf(scores, 0.0, 0)
        log_density = log_ratio - np.log(self._get_scale())
        self._append_innovation(innovation)
        return log_density

    @override
    def condition_on_quantile(self, w: FloatArray) -> FloatArray:
        innovation = self.copula._innovation_quantile(w, self.squared_norm, self.step)
        scores = self._compute_location() + self._get_scale() * innovation
        self._append_innovation(innovation)
        return self.copula._from_scores(scores)

    def _compute_location(self) -> FloatOrArray:
        k = self.step
        return apply_matrix(self.copula._cholesky[..., k : k + 1, :k], self.innovations[:k])[0] if k else 0.0

    def _get_scale(self) -> FloatArray:
        return self.copula._cholesky[..., self.step, self.step]

    def _append_innovation(self, innovation: FloatArray) -> None:
        shape = np.broadcast_shapes(innovation.shape, self.innovations.shape[1:])
        if shape != self.innovations.shape[1:]:
            previous, self.innovations = self.innovations, np.empty((self.copula.dim, *shape))
            self.innovations[: self.step] = previous[: self.step]
        self.innovations[self.step] = innovation
        self.squared_norm, self.step = self.squared_norm + innovation**2, self.step + 1
