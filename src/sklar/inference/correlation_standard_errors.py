"""Analytic sandwich standard errors of a Gaussian or Student correlation matrix, which is too large to difference."""

from typing import NamedTuple, Self

import numpy as np

from sklar.copulas.base import Copula
from sklar.inference.correlation_fit import compute_elliptical_scores
from sklar.inference.observations import Observations
from sklar.inference.parameter_vectors import Params, to_symmetric_matrix
from sklar.inference.standard_errors import (
    MAX_SCORE_EVALUATIONS,
    compute_influence,
    compute_influence_stderr,
    compute_rank_corrected_scores,
    sum_over_higher_ranks,
)
from sklar.numerics.folded import below
from sklar.numerics.ranks import RankedColumn
from sklar.numerics.types import FloatArray

_MAX_DIM = 60  # a larger matrix gets no standard errors


def compute_correlation_stderr(data: Observations, model: Copula, includes_nu: bool) -> Params:
    """Compute the standard errors of `corr`, and of `nu` if `includes_nu`.

    With missing values they are those of the complete rows, rescaled to the number of rows that have each pair.
    """
    is_observed = data.widths == 0
    complete = data.select(np.flatnonzero(is_observed.all(axis=0)))
    if data.dim > _MAX_DIM or (data.has_intervals and complete.row_count <= 5 * data.dim):
        return {}
    sample = complete.subsample(min(30_000, max(1000, 2 * MAX_SCORE_EVALUATIONS // data.dim**3)))
    unit_errors = _compute_complete_stderr(sample, model, includes_nu) * np.sqrt(sample.sample_size)
    pair_count, pair_sizes = data.dim * (data.dim - 1) // 2, (is_observed * data.row_weights) @ is_observed.T
    errors = {"corr": to_symmetric_matrix(unit_errors[:pair_count], data.dim) / np.sqrt(pair_sizes)}
    return errors | ({"nu": float(unit_errors[-1] / np.sqrt(complete.sample_size))} if includes_nu else {})


class _CorrelationScores(NamedTuple):
    """With precision P and y = P x, a row's score for the entry (a, b) is `weight * y[a] * y[b] - P[a, b]`."""

    y: FloatArray
    weight: FloatArray

    @classmethod
    def from_data(cls, data: Observations, precision: FloatArray, nu: float) -> Self:
        x = compute_elliptical_scores(data.upper, nu)
        y = precision @ x
        return cls(y, (1 + data.dim / nu) / (1 + np.einsum("in,in->n", x, y) / nu))

    def compute_scatter(self, row_weights: FloatArray) -> FloatArray:
        return (self.y * self.weight * row_weights) @ self.y.T


def _compute_complete_stderr(data: Observations, model: Copula, includes_nu: bool) -> FloatArray:
    nu, precision = model.params.get("nu", np.inf), np.linalg.inv(model.params["corr"])
    (a, b), row_weights = np.triu_indices(data.dim, 1), data.row_weights
    factors = _CorrelationScores.from_data(data, precision, nu)
    scatter, products = factors.compute_scatter(row_weights), factors.weight * factors.y[a] * factors.y[b]
    hessian = 2 / (nu + data.dim) * (products * row_weights) @ products.T
    hessian += data.sample_size * _compute_symmetric_kron(precision, precision)
    hessian -= _compute_symmetric_kron(precision, scatter) + _compute_symmetric_kron(scatter, precision)
    scores = (
        products - precision[a, b, None] + _compute_rank_correction(data, nu, precision, factors, products)
    )
    if includes_nu:
        step = 1e-3 * nu
        up, down = model.with_params(nu=nu + step), model.with_params(nu=nu - step)
        scatter_up, scatter_down = (
            _CorrelationScores.from_data(data, precision, value).compute_scatter(row_weights)[a, b]
            for value in (nu + step, nu - step)
        )
        mixed_derivatives = (scatter_up - scatter_down) / (2 * step)
        curvature = (
            data.compute_loglik(up) + data.compute_loglik(down) - 2 * data.compute_loglik(model)
        ) / step**2
        hessian = np.block([[hessian, mixed_derivatives[:, None]], [mixed_derivatives, curvature]])

        def compute_nu_scores(rows: Observations) -> FloatArray:
            return (rows.compute_row_logliks(up) - rows.compute_row_logliks(down))[None] / (2 * step)

        scores = np.vstack([scores, compute_rank_corrected_scores(data, compute_nu_scores)])
    return compute_influence_stderr(compute_influence(hessian, scores), data)


def _compute_rank_correction(
    data: Observations, nu: float, precision: FloatArray, factors: _CorrelationScores, products: FloatArray
) -> FloatArray:
    """Compute what `compute_rank_corrected_scores` would add. A value changes both its row's `y` and `weight`."""
    (y, weight), (a, b) = factors, np.triu_indices(data.dim, 1)
    outer, inner = (compute_elliptical_scores(data.upper * scale, nu) for scale in (1 - 1e-6, 1))
    leverage = (inner - outer) / (1e-6 * data.upper) * data.row_weights / data.sample_size  # weighted dx/du
    columns = [RankedColumn.from_values(below(column)) for column in data.upper]
    shifts = [
        sum_over_higher_ranks(column, derivative * weight * y, 0.5)
        for column, derivative in zip(columns, leverage, strict=True)
    ]
    through_y = np.tensordot(precision, shifts, 1)
    correction = through_y[a, b] + through_y[b, a]
    if nu < np.inf:
        for column, derivative in zip(columns, leverage * y * weight * (2 / (nu + data.dim)), strict=True):
            correction -= sum_over_higher_ranks(column, derivative * products, 0.5)
    return correction


def _compute_symmetric_kron(first: FloatArray, second: FloatArray) -> FloatArray:
    """Compute the symmetric Kronecker product, restricted to the entries above the diagonal."""
    a, b = np.triu_indices(len(first), 1)
    return first[np.ix_(a, a)] * second[np.ix_(b, b)] + first[np.ix_(a, b)] * second[np.ix_(b, a)]
