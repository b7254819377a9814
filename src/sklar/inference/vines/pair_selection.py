"""Selection of each edge's pair copula."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.inference.fit import Estimator, Fit
from sklar.inference.maximum_likelihood import BatchedPairSearch
from sklar.inference.observations import get_subsample_index
from sklar.inference.pair_batch import PairBatch, VineColumnPair, group_into_batches, to_observations
from sklar.inference.vines.candidates import PairCandidates
from sklar.inference.vines.latent import fit_particles_by_em
from sklar.inference.vines.surrogate import PairMoments, get_likelihood_surrogate
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

# Families are first pruned by their surrogates or, on a longer table, on subsamples of these sizes.
_MAX_SURROGATE_ROW_COUNT = 6000
_SCREENING_SIZES = (2000, 15_000, 100_000)
# Within this error bound, a surrogate is as accurate as a search: its maximum is typically off by 1e-4 nats.
_MAX_SOLVED_ERROR = 0.08
_MIN_ROW_COUNT = 10  # a pair with fewer complete rows is taken as independent


class PairEstimate(NamedTuple):
    """An edge's estimated copula. `score` is its penalised log-likelihood.

    The copula and the names of its parameters on a boundary are lazy, since most estimates only weight an edge.
    """

    score: float
    degrees_of_freedom: float
    create_copula: Callable[[], Copula]
    converged: bool = True
    find_boundary_names: Callable[[], tuple[str, ...]] = tuple

    @classmethod
    def from_fit(cls, fit: Fit, penalty: float = 0.0) -> PairEstimate:
        """Convert a fit, with `penalty` for each degree of freedom."""
        score = fit.loglik - penalty * fit.degrees_of_freedom
        return cls(score, fit.degrees_of_freedom, lambda: fit.model, fit.converged, lambda: fit.boundary)

    @classmethod
    def from_point(
        cls, search: BatchedPairSearch, quarter_turns: int, point: FloatArray, score: float, converged: bool
    ) -> PairEstimate:
        """Convert the result of a batched search."""
        create_copula = partial(search.to_rotated_model, point, int(quarter_turns))
        return cls(score, point.size, create_copula, converged, partial(search.find_boundary_names, point))


_INDEPENDENT = PairEstimate(0.0, 0, cache(Independence))


class _FamilyState(NamedTuple):
    """One family's remaining candidates. Each array has an element per combination of rotation and pair."""

    search: BatchedPairSearch
    quarter_turns: IntArray
    pair_indices: IntArray
    points: FloatArray
    scores: FloatArray
    converged: BoolArray

    def filter_candidates(self, mask: BoolArray) -> _FamilyState:
        arrays: Sequence[Array] = self[1:]
        return _FamilyState(self.search, *(array[mask] for array in arrays))


@dataclass(frozen=True)
class PairCopulaSelector:
    """Selects a copula for pairs of columns.

    A candidate's score is its log-likelihood minus `penalty` for each parameter. That of independence is
    `independence_score`, which is not zero under a prior on the number of dependent edges.
    """

    candidates: PairCandidates
    weights: FloatArray
    penalty: float
    independence_score: float = 0.0

    @property
    def _min_score(self) -> float:
        """The score that a dependent copula must exceed."""
        return self.independence_score if self.candidates.includes_independence else -np.inf

    def select_copulas(self, pairs: Sequence[VineColumnPair]) -> list[PairEstimate]:
        """Return the best candidate for each pair."""
        groups = group_into_batches(pairs)
        results = map_in_threads(lambda group: self._select_for_pairs([pairs[k] for k in group]), groups)
        by_index = {
            k: best for both in zip(groups, results, strict=True) for k, best in zip(*both, strict=True)
        }
        return [by_index[k] for k in range(len(pairs))]

    def select_for_particles(self, batch: PairBatch) -> PairEstimate:
        """Return the best candidate for the one pair of a batch from `LatentCells`."""
        return self._select_for_batch(batch, lambda estimator, _: fit_particles_by_em(estimator, batch))[0]

    def _select_for_pairs(self, pairs: list[VineColumnPair]) -> list[PairEstimate]:
        with np.errstate(all="ignore"):
            return self._select_for_batch(
                PairBatch.from_pairs(pairs, self.weights),
                lambda estimator, k: estimator.fit(to_observations(pairs[k], self.weights)),
            )

    def _select_for_batch(
        self, batch: PairBatch, fit_pair: Callable[[Estimator, int], Fit]
    ) -> list[PairEstimate]:
        is_estimable = batch.observed_weights.sum(axis=1) > min(_MIN_ROW_COUNT, self.weights.size) - 0.5
        baseline = _INDEPENDENT._replace(score=self._min_score)
        best = [baseline if estimable else _INDEPENDENT for estimable in is_estimable]
        for search, *arrays in self._run_successive_halving(batch, is_estimable):
            for quarter_turns, k, point, score, converged in zip(*arrays, strict=True):
                if score > best[k].score:
                    best[k] = PairEstimate.from_point(search, quarter_turns, point, score, converged)
        for estimator in self.candidates.estimators:
            for k in np.flatnonzero(is_estimable).tolist():
                if (estimate := PairEstimate.from_fit(fit_pair(estimator, k), self.penalty)).score > best[
                    k
                ].score:
                    best[k] = estimate
        return [_INDEPENDENT if estimate is baseline else estimate for estimate in best]

    def _run_successive_halving(self, batch: PairBatch, is_estimable: BoolArray) -> list[_FamilyState]:
        """Fit the families on growing subsamples, pruning after each round."""
        states = []
        for search in self.candidates.searches:
            rotations, pair_indices = np.nonzero(search.find_plausible_rotations(batch) & is_estimable)
            states.append(
                _FamilyState(search, search.quarter_turns[rotations], pair_indices, *np.empty((3, 0)))
            )
        solved: list[_FamilyState] = []
        is_exact = not (batch.first.data.has_intervals or batch.second.data.has_intervals)
        if is_exact and batch.particle_count == 1 and batch.row_count <= _MAX_SURROGATE_ROW_COUNT:
            solved, states = self._prune_by_surrogates(batch, states)
        for size in _SCREENING_SIZES:
            if batch.row_count > 3 * size:
                sample = batch.select_rows(get_subsample_index(batch.row_count, size))
                has_margin = size < _SCREENING_SIZES[-1]
                states = self._run_screening_round(sample, states, size / batch.row_count, has_margin)
        return solved + self._run_screening_round(batch, states, 1.0, has_margin=False)

    def _prune_by_surrogates(
        self, batch: PairBatch, states: list[_FamilyState]
    ) -> tuple[list[_FamilyState], list[_FamilyState]]:
        """Drop the candidates that cannot reach their pair's best score, and move the rest to the surrogates' maxima.

        Returns:
            The candidates for which that maximum is accurate, and those that need a search from it.
        """
        moments, lower_bounds = PairMoments.from_batch(batch), np.full(len(batch), self._min_score)
        bounded, solved, unsolved = [], [], []
        for state in states:
            search, quarter_turns, pair_indices, *_ = state
            if not pair_indices.size or (surrogate := get_likelihood_surrogate(search)) is None:
                unsolved.append(state)
                continue
            points, logliks, errors = surrogate.find_maxima(moments, pair_indices, quarter_turns)
            scores = logliks - self.penalty * len(search.free_names)
            np.maximum.at(lower_bounds, pair_indices, scores - errors)
            is_accurate = errors < _MAX_SOLVED_ERROR
            bounded.append(
                (
                    _FamilyState(search, quarter_turns, pair_indices, points, scores, is_accurate),
                    scores + errors,
                )
            )
        for state, upper_bounds in bounded:
            is_viable = upper_bounds >= lower_bounds[state.pair_indices]
            solved.append(state.filter_candidates(is_viable & state.converged))
            unsolved.append(state.filter_candidates(is_viable & ~state.converged))
        return solved, unsolved

    def _run_screening_round(
        self, batch: PairBatch, states: list[_FamilyState], row_fraction: float, has_margin: bool
    ) -> list[_FamilyState]:
        """Keep each pair's best candidate and, with `has_margin`, those within sampling error of it."""
        best_scores = np.full(len(batch), self._min_score if row_fraction == 1 else -np.inf)

        def compute_thresholds(pair_indices: IntArray) -> FloatArray:
            scores = best_scores[pair_indices]
            return scores - has_margin * (6 + 2 * np.sqrt(np.maximum(scores, 0)))

        fitted = []
        for search, quarter_turns, pair_indices, starts, *_ in states:
            if pair_indices.size:
                penalty = row_fraction * self.penalty * len(search.free_names)
                points, logliks, converged = search.maximize_likelihoods(
                    batch.rotate_pairs(pair_indices, quarter_turns),
                    compute_thresholds(pair_indices) + penalty,
                    starts,
                )
                fitted.append(
                    _FamilyState(search, quarter_turns, pair_indices, points, logliks - penalty, converged)
                )
                np.maximum.at(best_scores, pair_indices, logliks - penalty)
        return [
            state.filter_candidates(state.scores >= compute_thresholds(state.pair_indices))
            for state in fitted
        ]
