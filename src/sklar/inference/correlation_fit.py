"""Fisher scoring for the correlation matrix of a Gaussian or Student copula, which is too large for a search.

A t vector is a normal one with a latent scale, and missing values are latent too, so the score is that of a normal
likelihood at the expected scatter matrix.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.copulas.correlation import cov2corr
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.optimize import MaximizationResult, maximize
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.special.normal import normal_score
from sklar.numerics.special.student import log_student_normalizer, student_score
from sklar.numerics.types import FloatArray, IntArray

#: The smallest eigenvalue of a fitted matrix. Columns that determine one another reach it.
MIN_EIGENVALUE = 1e-10

_MAX_PROFILE_ROW_COUNT = 50_000
_MAX_ITERATIONS = 500


class _ScoringIterate(NamedTuple):
    corr: FloatArray
    precision: FloatArray
    mean_loglik: float
    expected_scatter: FloatArray


def compute_elliptical_scores(u: FloatArray, nu: float) -> FloatArray:
    """Compute the normal quantiles of folded probabilities, or their t quantiles if `nu` is finite."""
    return normal_score(u) if nu == np.inf else np.sqrt(nu) * np.sinh(student_score(u, nu))


def make_positive_definite(corr: FloatArray) -> FloatArray:
    """Return `corr` itself if it is positive definite; otherwise raise its eigenvalues to minus the smallest."""
    if _is_positive_definite(corr):
        return corr
    values, vectors = np.linalg.eigh(corr)
    return cov2corr((vectors * np.maximum(values, max(-values[0], 2 * MIN_EIGENVALUE))) @ vectors.T)


def maximize_profile_likelihood(
    data: Observations, scalar_space: ParameterSpace
) -> tuple[FloatArray, MaximizationResult]:
    """Return the maximum likelihood matrix, and the optimum over `scalar_space`: nu, or no parameter.

    Values must be exact or missing. The search over nu uses a subsample, and the matrix uses all rows.
    """
    corr = None

    def fit_matrix(rows: Observations, point: FloatArray) -> tuple[_ScoringIterate, bool]:
        nonlocal corr
        nu = (scalar_space.params | scalar_space.to_params(point)).get("nu", np.inf)
        best, converged = _run_fisher_scoring(rows, nu, corr)
        corr = best.corr
        return best, converged

    is_warm_start = not np.array_equal(scalar_space.params["corr"], np.eye(data.dim))
    sample = data.subsample(_MAX_PROFILE_ROW_COUNT)
    start, box = (
        scalar_space.to_point({} if is_warm_start else {"nu": 8.0}),
        (scalar_space.low, scalar_space.high),
    )
    optimum = maximize(lambda z: sample.row_count * fit_matrix(sample, z)[0].mean_loglik, start, *box, 1e-3)
    best, converged = fit_matrix(data, optimum.point)
    loglik = float(best.mean_loglik * data.sample_size)
    return best.corr, MaximizationResult(optimum.point, loglik, converged and optimum.converged)


def _run_fisher_scoring(
    data: Observations, nu: float, start: FloatArray | None
) -> tuple[_ScoringIterate, bool]:
    """Return the maximum likelihood matrix at `nu`, and whether the iteration converged."""
    likelihood = _EllipticalLikelihood(data, nu)
    if start is None:
        start = make_positive_definite(cov2corr(likelihood.scatter + 1e-30 * np.eye(data.dim)))
    best = likelihood.evaluate_at(start)
    for _ in range(_MAX_ITERATIONS):
        raise_if_cancelled()
        step, predicted_gain = _compute_scoring_step(best, nu)
        if predicted_gain * data.row_count < 1e-9:
            return best, True
        trials = filter(_is_positive_definite, (best.corr + step / 2**halvings for halvings in range(12)))
        improvements = (t for t in map(likelihood.evaluate_at, trials) if t.mean_loglik > best.mean_loglik)
        if (improved := next(improvements, None)) is None:
            return best, True
        best = improved
    return best, False


class _EllipticalLikelihood:
    """The likelihood of a correlation matrix at fixed nu. `x` holds the elliptical scores, with 0 where missing."""

    def __init__(self, data: Observations, nu: float) -> None:
        self.nu, self.is_missing = nu, data.widths > 0
        self.x = np.where(self.is_missing, 0, compute_elliptical_scores(data.upper, nu))
        self.row_fractions = data.row_weights / data.sample_size
        self.observed_counts = data.dim - self.is_missing.sum(axis=0)
        self.marginal_loglik = self._compute_log_kernel(self.x**2, 1).sum(axis=0) @ self.row_fractions
        if nu < np.inf:
            constants = log_student_normalizer(nu + np.arange(data.dim)) - log_student_normalizer(nu)
            self.marginal_loglik -= np.r_[0, constants.cumsum()][self.observed_counts] @ self.row_fractions

    @cached_property
    def scatter(self) -> FloatArray:
        return (self.x * self.row_fractions) @ self.x.T

    def evaluate_at(self, corr: FloatArray) -> _ScoringIterate:
        precision, loglik = np.linalg.inv(corr), -np.linalg.slogdet(corr)[1] / 2 - self.marginal_loglik
        if self.nu == np.inf and not self._missing_blocks:
            return _ScoringIterate(
                corr, precision, loglik - np.vdot(precision, self.scatter) / 2, self.scatter
            )
        x, missing_covariance, half_log_determinant = self._impute_conditional_means(precision)
        distances = np.einsum("in,in->n", x, precision @ x)
        x = x * np.sqrt(self.row_fractions * (1 + self.observed_counts / self.nu) / (1 + distances / self.nu))
        loglik += (
            self._compute_log_kernel(distances, self.observed_counts) @ self.row_fractions
            + half_log_determinant
        )
        return _ScoringIterate(corr, precision, loglik, x @ x.T + missing_covariance)

    def _compute_log_kernel(self, squared_distances: FloatArray, dim: int | IntArray) -> FloatArray:
        """Compute the unnormalised log-density in `dim` dimensions at squared Mahalanobis distances."""
        if self.nu == np.inf:
            return -squared_distances / 2
        return -(self.nu + dim) / 2 * np.log1p(squared_distances / self.nu)

    @cached_property
    def _missing_blocks(self) -> list[tuple[IntArray, IntArray]]:
        """Blocks of rows with equally many missing values, and those values' columns as `(rows, count)`."""
        blocks: list[tuple[IntArray, IntArray]] = []
        missing_counts = len(self.x) - self.observed_counts
        for count in np.unique(missing_counts[missing_counts > 0]).tolist():
            rows = np.flatnonzero(missing_counts == count)
            columns = np.nonzero(self.is_missing.T[rows])[1].reshape(-1, count)
            blocks += [(rows[block], columns[block]) for block in split_into_blocks(rows.shape, count**2)]
        return blocks

    def _impute_conditional_means(self, precision: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        """Return the completed scores, and the row means of the conditional covariance and half its log-determinant."""
        mean_covariance, half_log_determinant = np.zeros(precision.shape), 0.0
        x, y = (self.x.copy(), precision @ self.x) if self._missing_blocks else (self.x, self.x)
        for rows, columns in self._missing_blocks:
            cells, pairs = (columns, rows[:, None]), (columns[:, :, None], columns[:, None, :])
            covariances = np.linalg.inv(precision[pairs])
            x[cells] = -np.einsum("nij,nj->ni", covariances, y[cells])
            np.add.at(mean_covariance, pairs, self.row_fractions[rows, None, None] * covariances)
            half_log_determinant += self.row_fractions[rows] @ np.linalg.slogdet(covariances)[1] / 2
        return x, mean_covariance, half_log_determinant


def _compute_scoring_step(iterate: _ScoringIterate, nu: float) -> tuple[FloatArray, float]:
    """Return the step that keeps the unit diagonal, and its predicted gain in mean log-likelihood."""
    corr, precision, _, scatter = iterate
    residual = scatter - corr
    # R Λ R, for a diagonal Λ, is the smallest change in the Fisher metric that restores the diagonal.
    multipliers = np.linalg.solve(corr * corr, np.transpose([residual.diagonal(), corr.diagonal()]))
    step, scale_direction = (
        matrix - (corr * multiplier) @ corr
        for matrix, multiplier in zip((residual, corr), multipliers.T, strict=True)
    )
    # Heavy tails carry little information on the overall scale (Lange, Little and Taylor 1989).
    if nu < np.inf:
        total = nu + len(corr)
        step += scale_direction * np.vdot(precision, step) / (total - np.vdot(precision, scale_direction))
        step *= (total + 2) / total
    step = (step + step.T) / 2
    np.fill_diagonal(step, 0)
    return step, float(np.vdot(precision @ residual, step @ precision)) / 4


def _is_positive_definite(corr: FloatArray) -> bool:
    try:
        np.linalg.cholesky(corr - MIN_EIGENVALUE * np.eye(len(corr)))
    except np.linalg.LinAlgError:
        return False
    return True
