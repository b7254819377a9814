"""Fitting the candidate copulas to the same rows, and selecting one by held-out likelihood."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklar.autofit.dependence_selection.candidates import CandidateModels
from sklar.autofit.dependence_selection.held_out import (
    HELD_OUT_CRITERION,
    HeldOutRanking,
    ScoredFit,
    compute_difference_stderrs,
    rank_candidates,
)
from sklar.autofit.dependence_selection.ranks import RankedRows, compute_rank_intervals
from sklar.autofit.dependence_selection.separation import regularize_separated_fit
from sklar.autofit.dependence_selection.simulated_likelihood import SimulatedLikelihood
from sklar.autofit.incomplete_margins import ImputedMarginChoice
from sklar.autofit.policy import SelectionPolicy
from sklar.copulas.families.basic import Independence
from sklar.core.intervals import IntervalData
from sklar.inference.fit import Fit
from sklar.inference.imputation.imputer import MonteCarloImputer
from sklar.inference.margin_fit.result import MarginChoice
from sklar.inference.observations import Observations
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.values import frozen

#: Takes each row's gain before the candidates are refined by EM, and a bound on the increase of their mean.
type RefinementTest = Callable[[FloatArray, float], bool]

_MIN_ROW_COUNT = 3
# The size of the ranked sample, whose cost grows as rows × columns².
_MAX_SAMPLE_COST, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 5_000_000, 2000, 50_000
_LOGLIK_DECIMALS = 9  # rounding keeps a model at independence from printing a log-likelihood of 5e-12


@frozen
class DependenceSelection:
    """The selected copula, and the evidence for it.

    Args:
        fit: The selected fit.
        ranking: Every candidate's fit to `rows`, with the selected one first.
        rows: The indices of the ranked rows.
        u: Those rows on the copula scale, with intervals imputed from the selected model.
        notes: Messages for the user.
        gains: The selected model's held-out log-likelihood of each of `rows`, relative to independence. It is 0 for
            a row with fewer than two values.
    """

    fit: Fit
    ranking: HeldOutRanking
    rows: IntArray
    u: FloatArray
    notes: tuple[str, ...]
    gains: FloatArray


class _RankedCandidates(NamedTuple):
    ranked: list[ScoredFit]
    skipped: Mapping[str, str]
    u: FloatArray


def select_dependence(
    columns: list[Column],
    candidates: CandidateModels,
    policy: SelectionPolicy,
    rows: IntArray | None = None,
    choices: Iterable[MarginChoice] = (),
    should_refine: RefinementTest | None = None,
) -> DependenceSelection:
    """Select the simplest candidate than which no other is clearly better in held-out log-likelihood.

    Args:
        columns: The columns to join.
        candidates: The copulas to rank.
        policy: The thresholds of the selection.
        rows: The rows to rank on. A proper subset is a screening, in which intervals are simulated less
            precisely. By default a long table is sampled, and the selected model refitted to all rows.
        choices: The result of `fit_margins`. Ranks are taken among its imputed values, where it has any.
        should_refine: Whether the caller needs the candidates refined by EM, as they are by default.

    Raises:
        ValueError: If `rows` is `None`, and fewer than three rows have two values.
    """
    rng, notes = np.random.default_rng(0), list[str]()
    completed = {
        choice.column: choice.completed for choice in choices if isinstance(choice, ImputedMarginChoice)
    }
    is_usable = np.sum([~np.isnan(column.values) for column in columns], axis=0) >= 2
    sample = _sample_rows(np.flatnonzero(is_usable), len(columns), rng) if rows is None else rows
    ranks = compute_rank_intervals(columns, sample, completed, policy)
    is_ranked = is_usable[sample]
    is_rough = rows is not None and rows.size < is_usable.size

    def expand_gains(candidate: ScoredFit) -> FloatArray:
        gains = np.zeros(sample.size)
        gains[is_ranked] = candidate.gains
        return gains

    def needs_refinement(best: ScoredFit, max_score: float) -> bool:
        return not should_refine or should_refine(
            expand_gains(best), (max_score - best.score) / best.gains.size
        )

    ranked, skipped, ranked_u = _fit_and_rank(
        ranks.select_rows(is_ranked), candidates, policy, rng, is_rough, needs_refinement
    )
    names = [column.name for column in columns]
    fits = tuple(replace(c.fit, columns=names, loglik=_round_loglik(c.fit.loglik)) for c in ranked)
    scores = tuple(_round_loglik(candidate.score) for candidate in ranked)
    stderrs = tuple(map(_round_loglik, compute_difference_stderrs(ranked)))
    fit = fits[0]
    if rows is None and sample.size < (usable_count := np.count_nonzero(is_usable)):
        notes.append(f"Dependence models were ranked on {sample.size:,} random rows of {usable_count:,}.")
        is_complete = all(column.frequencies.total == column.values.size for column in columns)
        if is_complete and ranks.standard.is_exact.all() and fit.estimator:
            u = compute_rank_intervals(columns, np.flatnonzero(is_usable), completed, policy).standard.upper
            fit = replace(fit.estimator.fit(Observations.from_table(u.T)), columns=names)
            notes[-1] += " The selected model was then fitted to all rows."
    u = _sample_uniformly(ranks.standard, rng)
    u[is_ranked] = ranked_u
    ranking = HeldOutRanking(fits, HELD_OUT_CRITERION, scores, skipped, stderrs)
    return DependenceSelection(fit, ranking, sample, u, tuple(notes), expand_gains(ranked[0]))


def _sample_rows(usable: IntArray, dim: int, rng: np.random.Generator) -> IntArray:
    if usable.size < _MIN_ROW_COUNT:
        raise ValueError(
            f"Too few rows have values in two or more columns: {usable.size}, where a fit needs {_MIN_ROW_COUNT}."
        )
    size = int(np.clip(_MAX_SAMPLE_COST / dim**2, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
    return usable if usable.size <= size else np.sort(rng.choice(usable, size, replace=False))


def _fit_and_rank(
    ranks: RankedRows,
    candidates: CandidateModels,
    policy: SelectionPolicy,
    rng: np.random.Generator,
    is_rough: bool,
    needs_refinement: Callable[[ScoredFit, float], bool],
) -> _RankedCandidates:
    """Use the exact likelihood for points or for two columns, and otherwise the simulated one."""
    standard, calibrated = ranks
    dim, row_count = standard.upper.shape
    if row_count < _MIN_ROW_COUNT or np.count_nonzero(np.ptp(standard.midpoints, axis=1)) < 2:
        independence = ScoredFit(Fit(Independence(dim=dim), 0.0, max(row_count, 1), 0), np.zeros(row_count))
        return _RankedCandidates([independence], {}, _sample_uniformly(standard, rng))
    is_exact = standard.is_exact.all()
    if is_exact or dim == 2:
        ranking = candidates.fit_all(standard.upper.T, None, standard.lower.T, policy)
        data = Observations.from_table(calibrated.upper.T, calibrated.lower.T)
        fits = [regularize_separated_fit(fit, standard) if dim == 2 else fit for fit in ranking]
        scored = [ScoredFit.from_row_logliks(f, data.compute_row_logliks(f.model), policy) for f in fits]
        ranked = rank_candidates(scored, policy)
        imputer = None if is_exact else MonteCarloImputer(standard, rng, is_rough)
    else:
        imputer = MonteCarloImputer(standard, rng, is_rough)
        likelihood = SimulatedLikelihood(imputer, calibrated, policy)
        ranking = candidates.fit_all(*imputer.impute_rows(), None, policy)
        scored = likelihood.score_fits(ranking)
        ranked = rank_candidates(scored, policy)
        if needs_refinement(ranked[0], likelihood.bound_refined_score(scored)):
            ranked = rank_candidates(likelihood.refine_candidates(scored), policy)
            ranked[0] = likelihood.rescore_vine(
                ranked[0] if is_rough else likelihood.refit_exactly(ranked[0])
            )
    imputed = imputer.impute_rows(ranked[0].fit.model, imputation_count=1)[0] if imputer else standard.upper.T
    return _RankedCandidates(
        ranked, ranking.skipped, np.where(standard.is_exact.T, standard.upper.T, imputed)
    )


def _sample_uniformly(intervals: IntervalData, rng: np.random.Generator) -> FloatArray:
    """Impute under independence, and return points of shape `(rows, dim)`."""
    return (intervals.upper - intervals.widths * rng.random(intervals.upper.shape)).T


def _round_loglik(loglik: float) -> float:
    return round(loglik, _LOGLIK_DECIMALS) + 0.0
