"""Local search that moves the runs of an exact design between settings.

A *move* transfers runs from one setting to another, or makes two such transfers at once. Under an active limit,
often only a pair of transfers is both feasible and better.
"""

from dataclasses import dataclass

import numpy as np

from sklar.design.solver.objective import DesignObjective, SettingTerms, sum_weighted
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, IntArray

#: The smallest change in the objective that counts as an improvement.
MIN_GAIN = 1e-9

_MAX_MOVE_COUNT = 1000  # of one local search
_EVALUATION_COUNT = 400  # of the objective, for one move
_PAIR_COUNT = 2000
_EXCESS_TOLERANCE = 1e-11
_VIOLATION_PENALTY = 1e6


@dataclass(frozen=True)
class RunExchange:
    """Local search over run counts on the candidates that `terms` describes, which are whitened."""

    objective: DesignObjective
    terms: SettingTerms
    rng: np.random.Generator

    def improve_counts(
        self, counts: IntArray, neighborhood_ids: IntArray | None = None
    ) -> tuple[IntArray, float]:
        """Make the best move until none improves the score, and return the counts and their score.

        With `neighborhood_ids`, a move transfers all the runs of a setting to a candidate in its neighbourhood.
        """
        counts, score = counts.copy(), self.compute_score(counts)
        for _ in range(_MAX_MOVE_COUNT):
            raise_if_cancelled()
            sources, targets, amounts = self._list_moves(counts, neighborhood_ids)
            scores = self._score_moves(counts, sources, targets, amounts)
            if not scores.max(initial=-np.inf) > score + MIN_GAIN:
                break
            score = float(scores[best := scores.argmax()])
            np.subtract.at(counts, sources[best], amounts[best])
            np.add.at(counts, targets[best], amounts[best])
        return counts, score

    def compute_score(self, counts: IntArray) -> float:
        """Compute the objective, minus a large penalty if a limit is violated."""
        return float(self._score_moves(counts, *np.zeros((3, 1, 2), int))[0])

    def perturb(self, counts: IntArray) -> IntArray:
        """Move a few random runs to random candidates."""
        counts = counts.copy()
        for _ in range(self.rng.integers(2, 3 + np.count_nonzero(counts))):
            counts[self.rng.choice(np.flatnonzero(counts))] -= 1
            counts[self.rng.integers(len(counts))] += 1
        return counts

    def _list_moves(
        self, counts: IntArray, neighborhood_ids: IntArray | None
    ) -> tuple[IntArray, IntArray, IntArray]:
        """Return the sources, targets and run counts of promising moves, each of shape `(moves, 2)`."""
        support = np.flatnonzero(counts)
        is_move = (
            np.ones((len(support), len(counts)), bool)
            if neighborhood_ids is None
            else neighborhood_ids[support, None] == neighborhood_ids
        )
        rows, targets = np.nonzero(is_move)
        sources = support[rows]
        amounts = np.ones_like(sources) if neighborhood_ids is None else counts[sources]
        pairs = self.rng.integers(len(sources), size=(_PAIR_COUNT, 2))
        pairs = pairs[
            (sources[pairs[:, 0]] != sources[pairs[:, 1]]) | (counts[sources] > amounts)[pairs[:, 0]]
        ]
        singles = self._subsample_indices(np.arange(len(sources)), 20 * _PAIR_COUNT)
        indices = np.concatenate([np.column_stack([singles, singles]), pairs])
        moves = sources[indices], targets[indices], amounts[indices]
        moves[2][: len(singles), 1] = 0
        promising = self._filter_moves(counts, *moves)
        groups = promising[promising < len(singles)], promising[promising >= len(singles)]
        selected = np.concatenate(
            [self._subsample_indices(group, _EVALUATION_COUNT // 2) for group in groups]
        )
        return moves[0][selected], moves[1][selected], moves[2][selected]

    def _filter_moves(
        self, counts: IntArray, sources: IntArray, targets: IntArray, amounts: IntArray
    ) -> IntArray:
        """Find the moves that reduce a violation, or else that concavity does not rule out."""
        excess = self.terms.excess
        violations = _compute_violations(self._average_after_moves(excess, counts, sources, targets, amounts))
        shares = counts * self.terms.costs / (counts @ self.terms.costs)
        if violation := _compute_violations(shares @ excess):
            return np.flatnonzero(violations < violation)
        objective = self.objective
        information = objective.compute_information(self.terms.matrices, shares)
        model_weights = objective.prior
        if model_weights is None:
            values = [c.linearize(m)[0] for c, m in zip(objective.criteria, information, strict=True)]
            model_weights = np.eye(len(values))[np.argmin(values - objective.offsets)]
        gains = objective.linearize(information, model_weights, np.empty(0)).compute_gains(
            self.terms.matrices
        )
        bounds = self._average_after_moves(gains[:, None], counts, sources, targets, amounts)[:, 0]
        return np.flatnonzero((violations == 0) & (bounds > shares @ gains + MIN_GAIN))

    def _score_moves(self, counts: IntArray, *moves: IntArray) -> FloatArray:
        values = []
        for criterion, matrices in zip(self.objective.criteria, self.terms.matrices, strict=True):
            size = matrices.shape[-1]
            information = self._average_after_moves(matrices.reshape(-1, size**2), counts, *moves)
            information[:, :: size + 1] += self.objective.ridge
            values.append(criterion.evaluate_batch(information.reshape(-1, size, size)))
        violations = _compute_violations(self._average_after_moves(self.terms.excess, counts, *moves))
        penalties = _VIOLATION_PENALTY * np.log1p(violations / _EXCESS_TOLERANCE)
        return self.objective.combine_values(np.transpose(values)) - penalties

    def _average_after_moves(self, rows: FloatArray, counts: IntArray, *moves: IntArray) -> FloatArray:
        """Average `rows` by the shares of the cost after each move."""
        (sources, targets, amounts), costs = moves, self.terms.costs
        support = np.flatnonzero(counts)
        support_costs = counts[support] * costs[support]
        added, removed = amounts * costs[targets], amounts * costs[sources]
        totals = np.tile(sum_weighted(rows[support], support_costs), (len(sources), 1))
        for k in range(2):
            totals += added[:, k, None] * rows[targets[:, k]] - removed[:, k, None] * rows[sources[:, k]]
        changes = added - removed
        return totals / (support_costs.sum() + changes[:, 0] + changes[:, 1])[:, None]

    def _subsample_indices(self, indices: IntArray, count: int) -> IntArray:
        return indices if len(indices) <= count else self.rng.choice(indices, count, replace=False)


def _compute_violations(mean_excess: FloatArray) -> FloatArray:
    return np.sum(np.where(mean_excess > _EXCESS_TOLERANCE, mean_excess, 0), axis=-1)
