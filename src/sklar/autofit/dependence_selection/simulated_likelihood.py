"""Fitting and scoring the candidates where three or more columns have tied, censored or missing values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.autofit.dependence_selection.archimedean import (
    fit_by_pairwise_likelihood,
    is_archimedean,
)
from sklar.autofit.dependence_selection.exact_likelihood import correct_simulated_logliks
from sklar.autofit.dependence_selection.held_out import ScoredFit, sort_by_score
from sklar.autofit.dependence_selection.vines import (
    fit_coarse_edges,
    fit_markov_tree,
    replace_edge_copulas,
    select_vine,
)
from sklar.autofit.monte_carlo_em import run_monte_carlo_em
from sklar.autofit.policy import SelectionPolicy
from sklar.copulas.base import Copula
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.student import Student
from sklar.copulas.vines.vine import Vine
from sklar.core.intervals import FoldedIntervalData, IntervalData
from sklar.inference.estimators import LikelihoodEstimator
from sklar.inference.fit import Fit, Ranking
from sklar.inference.fit_copula import fit_copula
from sklar.inference.imputation.imputer import MonteCarloImputer
from sklar.inference.observations import Index, Observations
from sklar.numerics.folded import fold
from sklar.numerics.types import FloatArray

# Limits on the cost of the steps that use exact likelihoods.
_MAX_PAIRWISE_DIM = 25
_MAX_EXACT_DIM, _MAX_EXACT_CELL_COUNT = 10, 30_000


class _Iterate(NamedTuple):
    """A fit to completed rows, and by how much it raised their log-likelihood."""

    fit: Fit
    data: Observations | None = None
    increase: float = np.inf


@dataclass(frozen=True)
class SimulatedLikelihood:
    """Scores copulas on the intervals of `imputer`, and refines them by Monte Carlo EM.

    Attributes:
        imputer: The imputer of the standard ranks, to which the copulas are fitted.
        calibrated: The calibrated ranks, on which they are scored.
        policy: The thresholds of EM and of pruning.
    """

    imputer: MonteCarloImputer
    calibrated: IntervalData
    policy: SelectionPolicy

    def score_fits(self, ranking: Ranking) -> list[ScoredFit]:
        """Score fits to Gaussian imputations, and sort them from the best."""
        return sort_by_score(map(self._score_fit, ranking))

    def bound_refined_score(self, candidates: list[ScoredFit]) -> float:
        """Bound the best score after `refine_candidates`. Gaussian imputations hide part of any other dependence."""
        gaussian_scores = (c.score for c in candidates if isinstance(c.fit.model, Gaussian))
        best_score = max(candidates[0].score, 0)
        return (2 + self.policy.max_refinement_fraction) * best_score - max(gaussian_scores, default=0)

    def refine_candidates(self, candidates: list[ScoredFit]) -> list[ScoredFit]:
        """Refine the leading results of `score_fits` under their own imputations."""
        pruned = [candidate for candidate in candidates if self._is_pruned(candidate, candidates[0])]
        candidates = sort_by_score(
            self._restart_vine(candidate) if isinstance(candidate.fit.model, Vine) else candidate
            for candidate in candidates
            if not any(candidate is other for other in pruned)
        )
        if self._information_loss > self.policy.min_em_information_loss:
            for index, candidate in enumerate(candidates[: self.policy.em_candidate_count]):
                if candidate.fit.degrees_of_freedom and not isinstance(candidate.fit.model, Gaussian):
                    deficit = max(other.score for other in candidates) - candidate.score
                    candidates[index] = self._run_em(candidate, deficit)
        return [*self._refit_archimedean(candidates), *pruned]

    def refit_exactly(self, candidate: ScoredFit) -> ScoredFit:
        """Use exact likelihoods where they are fast. Gaussian proposals undersample another family's tails."""
        model, intervals = candidate.fit.model, self.imputer.intervals
        if isinstance(model, Vine) and (edges := fit_coarse_edges(model, intervals, self.policy)):
            start = replace(candidate.fit, model=replace_edge_copulas(model, edges))
            return self._score_fit(self._iterate_em(start, 0.0, edges).fit)
        is_small = model.dim <= _MAX_EXACT_DIM and intervals.upper.size <= _MAX_EXACT_CELL_COUNT
        if not (is_archimedean(model) and is_small) or self._has_constant_column:
            return candidate
        exact = fit_copula(intervals.upper.T, model, lower=intervals.lower.T)
        return self._score_exactly(exact)

    def rescore_vine(self, candidate: ScoredFit) -> ScoredFit:
        """Score a vine's complete rows with ties by their exact likelihood."""
        fit, intervals = candidate.fit, self.imputer.intervals
        is_tied = (intervals.widths < 1).all(axis=0) & ~intervals.is_exact.all(axis=0)
        if not (isinstance(fit.model, Vine) and fit.model.dim <= _MAX_EXACT_DIM and is_tied.any()):
            return candidate
        return self._score_exactly(fit, is_tied)

    @property
    def _information_loss(self) -> float:
        return float(self.imputer.missing_information_fraction.mean())

    @property
    def _has_constant_column(self) -> bool:
        return not np.ptp(self.imputer.intervals.midpoints, axis=1).all()

    @cached_property
    def _should_fit_pairs(self) -> bool:
        """Whether ties lose so much information that fits should start from the exact likelihoods of pairs."""
        widths = self.imputer.intervals.widths
        tie_loss = np.mean(widths**2 * (widths < 1))
        return (
            bool(tie_loss > self.policy.min_reselection_information_loss**2)
            and len(widths) <= _MAX_PAIRWISE_DIM
        )

    @cached_property
    def _completed_rows(self) -> tuple[Observations, Observations]:
        """One imputation, with the standard and with the calibrated exact values, to measure their difference."""
        standard = self.imputer.impute_rows(imputation_count=1)[0].T
        calibrated = np.where(self.calibrated.is_exact, self.calibrated.upper, standard)
        return Observations.from_points(fold(standard)), Observations.from_points(fold(calibrated))

    def _score_fit(self, fit: Fit) -> ScoredFit:
        return self._score_rows(*self.imputer.rescore_fit(fit))

    def _score_exactly(self, fit: Fit, rows: Index = slice(None)) -> ScoredFit:
        intervals, row_logliks = self.imputer.intervals[:, rows], self.imputer.rescore_fit(fit)[1]
        data = Observations(FoldedIntervalData.from_probabilities(intervals.lower, intervals.upper))
        row_logliks[rows] = correct_simulated_logliks(fit.model, data, row_logliks[rows])
        return self._score_rows(replace(fit, loglik=float(row_logliks.sum())), row_logliks)

    def _score_rows(self, fit: Fit, row_logliks: FloatArray) -> ScoredFit:
        standard, calibrated = (rows.compute_row_logliks(fit.model) for rows in self._completed_rows)
        return ScoredFit.from_row_logliks(fit, row_logliks + calibrated - standard, self.policy)

    def _is_pruned(self, candidate: ScoredFit, best: ScoredFit) -> bool:
        """Test for a vine far behind a heavy-tailed Student copula, which EM improves as much as it does the vine."""
        model = best.fit.model
        is_heavy_tailed = isinstance(model, Student) and float(model.nu) < self.policy.max_heavy_tail_nu
        is_vine = isinstance(candidate.fit.model, Vine)
        return is_vine and is_heavy_tailed and self.policy.should_prune(best.gains - candidate.gains)

    def _restart_vine(self, vine: ScoredFit) -> ScoredFit:
        """Select the vine again from better imputations. Gaussian ones hide tail dependence."""
        intervals, starts = self.imputer.intervals, [vine]
        if self._should_fit_pairs and (tree := fit_markov_tree(intervals)):
            starts.append(self._score_fit(tree))
        elif self._information_loss <= self.policy.min_reselection_information_loss:
            return vine
        u, weights = self.imputer.impute_rows(starts[-1].fit.model)
        return sort_by_score([*starts, self._score_fit(select_vine(u, weights, None, self.policy))])[0]

    def _refit_archimedean(self, candidates: list[ScoredFit]) -> list[ScoredFit]:
        """Refit the Archimedean copulas near the best score to the tied pairs, and keep each better score."""
        min_score = max(self.policy.min_archimedean_fraction * max(c.score for c in candidates), 0)
        indices = [k for k, c in enumerate(candidates) if is_archimedean(c.fit.model) and c.score > min_score]
        if not (indices and self._should_fit_pairs) or self._has_constant_column:
            return candidates
        fits, refitted = [candidates[k].fit for k in indices], list(candidates)
        for k, model in fit_by_pairwise_likelihood(fits, self.imputer.intervals).items():
            exact = self._score_exactly(replace(fits[k], model=model))
            refitted[indices[k]] = sort_by_score([candidates[indices[k]], exact])[0]
        return refitted

    def _run_em(self, start: ScoredFit, deficit: float) -> ScoredFit:
        """Refine a candidate whose score is `deficit` below the best."""
        fit, data, _ = self._iterate_em(start.fit, deficit, {})
        if fit.fixed != start.fit.fixed and data is not None:
            fit = LikelihoodEstimator(fit.model).fit(data)
        refined = self._score_fit(fit)
        if refined.score >= start.score:
            return refined
        # A Student copula is imputed by Gibbs sampling, which stays accurate where importance weights degenerate.
        is_underestimated = isinstance(fit.model, Student)
        return (
            replace(start, fit=replace(refined.fit, loglik=start.fit.loglik)) if is_underestimated else start
        )

    def _iterate_em(self, start: Fit, deficit: float, fixed_edges: Mapping[int, Copula]) -> _Iterate:
        """Run EM until it converges or cannot recover `deficit`. Matrices, which are slow to fit, stay fixed."""
        matrices = tuple(name for name, value in start.params.items() if np.ndim(value))

        def impute_rows(iterate: _Iterate) -> Observations:
            u, weights = self.imputer.impute_rows(iterate.fit.model)
            return Observations.from_table(u, weights=weights, weight_type="frequency")

        def refit_model(iterate: _Iterate, data: Observations, _: int) -> _Iterate:
            model = iterate.fit.model
            estimator = LikelihoodEstimator(model, matrices) if matrices else iterate.fit.estimator
            assert estimator is not None
            fit = estimator.fit(data)
            if fixed_edges:
                vine = replace_edge_copulas(fit.model, fixed_edges)
                fit = replace(fit, model=vine, loglik=data.compute_loglik(vine))
            return _Iterate(fit, data, fit.loglik - data.compute_loglik(model))

        def should_stop(previous: _Iterate, updated: _Iterate) -> bool:
            tolerance = self.policy.em_tolerance * updated.fit.degrees_of_freedom
            # One small increase may be Monte Carlo error, so convergence needs two.
            has_converged = max(previous.increase, updated.increase) <= tolerance
            return has_converged or abs(updated.increase) * self.policy.em_extrapolation_factor < deficit

        limit = self.policy.max_em_iteration_count
        return run_monte_carlo_em(_Iterate(start), impute_rows, refit_model, limit, should_stop)
