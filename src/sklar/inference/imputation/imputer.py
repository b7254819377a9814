"""Multiple imputation and simulated likelihood for rows with tied, censored or missing values.

Such a row's likelihood is an integral over its intervals, which is intractable for a vine. So the intervals are
sampled under a fitted Gaussian copula G, as an importance proposal. Any copula C is fitted to imputed rows, and a
row's likelihood under C is its likelihood under G times the mean of the density ratio c / g over its draws.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sklar.copulas.base import Copula
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.student import Student
from sklar.copulas.vines.vine import Vine
from sklar.core.intervals import IntervalData
from sklar.inference.fit import Fit, FitMethod
from sklar.inference.imputation.latent_scores import LatentScoreSampler
from sklar.inference.observations import Observations
from sklar.inference.parameter_vectors import to_symmetric_matrix
from sklar.inference.vines.estimator import compute_edge_stderr
from sklar.numerics.folded import below, fold
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.numerics.weights import resample_systematically

_MAX_DIM_FOR_CORRELATION_STDERR = 20
_MAX_ROWS_FOR_VINE_STDERR = 5000
_NEGLIGIBLE_INFORMATION_LOSS = 0.02
_TARGET_PROPOSAL_ELEMENTS = 1_000_000
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT, _MAX_IMPUTATION_COUNT = 8, 32, 8
_TARGET_IMPUTED_ELEMENTS = 15_000  # a short table is imputed several times, to reduce Monte Carlo error
_INITIAL_SWEEP_COUNT, _CONTINUATION_SWEEP_COUNT = 6, 2


class _StudentChain(NamedTuple):
    corr: FloatArray
    draws: FloatArray


class MonteCarloImputer:
    """Imputes interval-valued observations under any copula, by sampling importance resampling.

    Args:
        intervals: Unfolded probabilities of shape `(dim, rows)`. At least one interval must have width.
        rng: The source of randomness.
        is_rough: Whether to use the fewest draws, for speed.

    Attributes:
        missing_information_fraction: For each column, roughly the fraction of its variance that is unobserved.
    """

    def __init__(self, intervals: IntervalData, rng: np.random.Generator, is_rough: bool = False) -> None:
        self.intervals, self.rng = intervals, rng
        self.missing_information_fraction = (intervals.widths**2).mean(axis=1)
        self._is_incomplete = (intervals.lower < intervals.upper).any(axis=0)
        self._exact_rows = Observations.from_points(fold(intervals.upper[:, ~self._is_incomplete]))
        self._sampler = LatentScoreSampler(intervals[:, self._is_incomplete], rng)
        corr = self._sampler.estimate_correlation(normal_score(self._exact_rows.upper), is_rough)
        affordable_count = 0 if is_rough else _TARGET_PROPOSAL_ELEMENTS // self._sampler.lower.size
        self._draw_count = int(np.clip(affordable_count, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT))
        scores, self._gaussian_logliks = self._sampler.sample_scores(corr, self._draw_count)
        self._proposals = Observations.from_points(normal_cdf(scores).reshape(len(scores), -1))
        self._gaussian_logpdfs = self._compute_proposal_logpdfs(Gaussian(corr=corr))
        # Cache of log importance ratios per vine, shared by likelihood estimation and imputation.
        self._vine_log_ratios: dict[Vine, FloatArray] = {}
        self._student_chain: _StudentChain | None = None

    def impute_rows(
        self, copula: Copula | None = None, imputation_count: int | None = None
    ) -> tuple[FloatArray, FloatArray | None]:
        """Impute under `copula`, or by default under the fitted Gaussian copula.

        Returns:
            Points of shape `(n, dim)`, with `imputation_count` consecutive rows for each incomplete row, and their
            frequency weights, which are `None` for a single imputation.
        """
        incomplete_count, dim = len(self._gaussian_logpdfs), self._proposals.dim
        count = imputation_count or int(
            np.clip(_TARGET_IMPUTED_ELEMENTS // (incomplete_count * dim), 1, _MAX_IMPUTATION_COUNT)
        )
        if isinstance(copula, Student):  # in high dimensions, its importance weights degenerate
            draws = self._advance_student_chain(copula, count)
        else:
            draws = self._resample_proposals(copula, count)
        is_imputed = np.repeat(self._is_incomplete, np.where(self._is_incomplete, count, 1))
        u = np.empty((is_imputed.size, dim))
        u[is_imputed], u[~is_imputed] = below(draws).reshape(dim, -1).T, below(self._exact_rows.upper).T
        return u, np.where(is_imputed, 1 / count, 1) if count > 1 else None

    def _resample_proposals(self, copula: Copula | None, count: int) -> FloatArray:
        """Return folded draws of shape `(dim, incomplete rows, count)`."""
        log_weights = (
            np.zeros_like(self._gaussian_logpdfs) if copula is None else self._compute_log_ratios(copula)
        )
        offsets = self._draw_count * np.arange(len(log_weights))[:, None]
        indices = resample_systematically(log_weights, count, self.rng) + offsets
        return self._proposals.upper.take(indices, axis=1)

    def _advance_student_chain(self, copula: Student, count: int) -> FloatArray:
        """Draw by Gibbs sampling: from the last such draws if only `nu` has changed, and else from the proposals."""
        chain = self._student_chain
        if chain and chain.draws.shape[-1] == count and np.array_equal(chain.corr, copula.corr):
            draws = self._sampler.run_student_gibbs(chain.draws, copula, _CONTINUATION_SWEEP_COUNT)
        else:
            start = self._resample_proposals(copula, count)
            draws = self._sampler.run_student_gibbs(start, copula, _INITIAL_SWEEP_COUNT)
        self._student_chain = _StudentChain(copula.corr, draws)
        return draws

    def _compute_row_logliks(self, copula: Copula) -> FloatArray:
        """Estimate each row's log-likelihood, relative to independence."""
        log_ratios = self._compute_log_ratios(copula)
        max_log_ratios = log_ratios.max(axis=1, keepdims=True)
        ratios = np.exp(log_ratios - max_log_ratios)
        means = ratios.mean(axis=1)
        # The log of a sample mean is biased downwards by half the mean's relative variance.
        bias_corrections = ratios.var(axis=1, ddof=1) / (2 * self._draw_count * means**2)
        logliks = np.empty(self._is_incomplete.size)
        logliks[self._is_incomplete] = (
            self._gaussian_logliks + max_log_ratios[:, 0] + np.log(means) + bias_corrections
        )
        if self._exact_rows.row_count:
            logliks[~self._is_incomplete] = self._exact_rows.compute_row_logliks(copula)
        return logliks

    def rescore_fit(self, fit: Fit) -> tuple[Fit, FloatArray]:
        """Give a fit to imputed rows the likelihood and standard errors of the observed data.

        Returns:
            The fit, and each row's log-likelihood relative to independence.
        """
        row_count = self._is_incomplete.size
        if abs(fit.loglik) < 1e-6:  # independence, in any family, needs no integral
            return replace(fit, n=row_count), np.zeros(row_count)
        logliks, errors = self._compute_row_logliks(fit.model), partial(self._compute_stderr, fit)
        method = FitMethod.SIMULATED_LIKELIHOOD
        return replace(fit, loglik=float(logliks.sum()), n=row_count, method=method, errors=errors), logliks

    def _compute_proposal_logpdfs(self, copula: Copula) -> FloatArray:
        return self._proposals.compute_row_logliks(copula).reshape(-1, self._draw_count)

    def _compute_log_ratios(self, copula: Copula) -> FloatArray:
        if isinstance(copula, Vine) and copula in self._vine_log_ratios:
            return self._vine_log_ratios[copula]
        log_ratios = self._compute_proposal_logpdfs(copula) - self._gaussian_logpdfs
        log_ratios = np.nan_to_num(log_ratios, nan=-1e100, neginf=-1e100)
        return (
            self._vine_log_ratios.setdefault(copula, log_ratios) if isinstance(copula, Vine) else log_ratios
        )

    def _compute_stderr(self, fit: Fit) -> dict[str, FloatOrArray]:
        """Inflate the standard errors from the imputed rows to account for the missing information."""
        model = fit.model
        if self.missing_information_fraction.max() < _NEGLIGIBLE_INFORMATION_LOSS:
            return dict(fit.stderr)
        if isinstance(model, Vine):
            data = Observations.from_table(self.intervals.upper.T, self.intervals.lower.T)
            return dict(compute_edge_stderr(data, model, max_row_count=_MAX_ROWS_FOR_VINE_STDERR))
        stderr: dict[str, FloatOrArray] = {}
        for name, value in fit.params.items():
            if name == "corr" and model.dim <= _MAX_DIM_FOR_CORRELATION_STDERR:
                variance = self._compute_added_variance(partial(_compute_correlation_scores, value), model)
                stderr[name] = np.sqrt(fit.stderr[name] ** 2 + to_symmetric_matrix(variance, model.dim))
            elif name != "corr" and not np.isnan(fit.stderr[name]):
                variance = self._compute_added_variance(
                    partial(_compute_parameter_scores, model, name), model
                )
                stderr[name] = float(np.sqrt(fit.stderr[name] ** 2 + variance.item()))
        return stderr

    def _compute_added_variance(
        self, compute_scores: Callable[[Observations], FloatArray], model: Copula
    ) -> FloatArray:
        """Compare the observed and complete information. A row's score is the mean over its draws (Louis 1982)."""
        weights, draw_count = softmax(self._compute_log_ratios(model), axis=1), self._draw_count
        if self._exact_rows.row_count:
            exact_scores = compute_scores(self._exact_rows)
        else:
            exact_scores = compute_scores(self._proposals.select(slice(1))) * 0
        exact_information, imputed_information, half_means = exact_scores @ exact_scores.T, 0.0, [0.0, 0.0]
        for k in range(draw_count):
            scores = compute_scores(self._proposals.select(slice(k, None, draw_count)))
            imputed_information += (scores * weights[:, k]) @ scores.T
            half_means[2 * k // draw_count] += 2 * scores * weights[:, k]
        cross_product = np.inner(
            *half_means
        )  # the halves' Monte Carlo errors are independent, so add no bias
        observed = exact_information + (cross_product + cross_product.T) / 2
        if len(observed) > self._is_incomplete.size / 4 or not np.linalg.eigvalsh(observed)[0] > 0:
            return np.full(len(observed), np.nan)
        complete = exact_information + imputed_information
        return np.maximum(np.diag(np.linalg.inv(observed) - np.linalg.inv(complete)), 0)


def _compute_parameter_scores(model: Copula, name: str, rows: Observations) -> FloatArray:
    perturbed = model.with_params(**{name: model.params[name] * (1 + 1e-6)})
    return (rows.compute_row_logliks(perturbed) - rows.compute_row_logliks(model))[None] / (
        1e-6 * model.params[name]
    )


def _compute_correlation_scores(corr: FloatArray, rows: Observations) -> FloatArray:
    precision, (i, j) = np.linalg.inv(corr), np.triu_indices(len(corr), 1)
    weighted_scores = precision @ normal_score(rows.upper)
    return weighted_scores[i] * weighted_scores[j] - precision[i, j, None]
