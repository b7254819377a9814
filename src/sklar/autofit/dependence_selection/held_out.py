"""The held-out log-likelihood of fitted copulas, and the rule that selects one by it.

Leave-one-out cross-validation is asymptotically the fitted log-likelihood less the number of parameters (Stone
1977). That estimate needs no refit, so it is used, with further terms for short tables and for discrete choices.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklar.autofit.policy import SelectionPolicy, compute_sum_stderr
from sklar.copulas.rotated import Rotated
from sklar.copulas.vines.vine import Vine
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Fit, Ranking
from sklar.numerics.types import FloatArray
from sklar.results import Table, to_json_value
from sklar.values import frozen

HELD_OUT_CRITERION = "held-out log-likelihood"

_MIN_ROW_LOGLIK = -745.0  # the logarithm of the smallest positive float


@dataclass(frozen=True)
class ScoredFit:
    """A fit, and its estimated held-out log-likelihood.

    Attributes:
        fit: The fitted copula.
        gains: Each row's held-out log-likelihood, relative to independence.
        optimism: The amount by which their sum is below the fitted log-likelihood: the effective parameter count.
    """

    fit: Fit
    gains: FloatArray
    optimism: float = 0.0

    @classmethod
    def from_row_logliks(cls, fit: Fit, row_logliks: FloatArray, policy: SelectionPolicy) -> Self:
        """Subtract from each fitted row's log-likelihood an equal share of the fit's optimism."""
        finite = np.nan_to_num(row_logliks, nan=_MIN_ROW_LOGLIK, neginf=_MIN_ROW_LOGLIK)
        optimism = estimate_optimism(fit, policy)
        return cls(fit, np.maximum(finite, _MIN_ROW_LOGLIK) - optimism / finite.size, optimism)

    @property
    def score(self) -> float:
        """The held-out log-likelihood of all rows."""
        return float(self.gains.sum())

    @property
    def complexity(self) -> tuple[bool, bool, float, bool]:
        """A sort key: parametric families by parameter count and rotation, then vines, then nonparametric copulas."""
        model = self.fit.model
        is_vine = isinstance(model, Vine)
        return is_nonparametric(type(model)), is_vine, self.fit.degrees_of_freedom, isinstance(model, Rotated)


@frozen
class HeldOutRanking(Ranking):
    """The selected copula, followed by the others in order of held-out log-likelihood.

    Args:
        fits: The fits, in order.
        criterion: "held-out log-likelihood".
        scores: Each fit's held-out log-likelihood, relative to independence.
        skipped: The reason why each omitted candidate could not be fitted, by name.
        stderrs: The standard error of each score's difference from the first.
    """

    stderrs: tuple[float, ...] = ()

    def tables(self) -> list[Table]:
        """Tabulate the fits.

        Returns:
            One table with a row per fit, and notes on the rule and the skipped candidates.
        """
        (table,) = super().tables()
        columns = ["model", "parameters", self.criterion, "difference", "std. error", "note"]
        rows = [
            [*row[:2], score, *((score - self.scores[0], stderr) if index else (None, None)), row[-1]]
            for index, (row, score, stderr) in enumerate(
                zip(table.rows, self.scores, self.stderrs, strict=True)
            )
        ]
        rule = "The first is selected: it is the simplest model than which no other is clearly better."
        return [Table(f"Copulas, by {self.criterion}", columns, rows, [rule, *table.notes])]

    def to_dict(self) -> dict[str, Any]:
        """Export the ranking as values that `json.dumps` accepts.

        Returns:
            The entries of `Ranking.to_dict`, and `stderrs`.
        """
        return super().to_dict() | {"stderrs": list(map(to_json_value, self.stderrs))}


def estimate_optimism(fit: Fit, policy: SelectionPolicy) -> float:
    """Estimate by how much the fitted log-likelihood exceeds that of as many new rows."""
    model = fit.model
    # The inverse Wishart mean: an estimated covariance of this size inflates new rows' distances by the ratio.
    block_size = model.dim if any(map(np.ndim, model.params.values())) else 1
    optimism = fit.degrees_of_freedom * fit.n / max(fit.n - block_size - 2, 1)
    if isinstance(model, Vine):
        edge_count = sum(not edge.independent for edge in model.edges)
        return optimism + compute_edge_selection_cost(edge_count, model.dim, policy)
    return optimism + policy.choice_cost * is_nonparametric(type(model))


def compute_edge_selection_cost(edge_count: int, dim: int, policy: SelectionPolicy) -> float:
    """Bound the optimism of selecting `edge_count` of all pairs as dependent, and a family for each.

    The best of m equally good choices gains about log m by chance.
    """
    return math.log(math.comb(math.comb(dim, 2), edge_count)) + policy.choice_cost * edge_count


def sort_by_score(candidates: Iterable[ScoredFit]) -> list[ScoredFit]:
    """Sort from the highest held-out log-likelihood to the lowest."""
    return sorted(candidates, key=lambda candidate: -candidate.score)


def rank_candidates(candidates: Sequence[ScoredFit], policy: SelectionPolicy) -> list[ScoredFit]:
    """Return the simplest candidate than which no other is clearly better, followed by the others by score."""

    def is_clearly_better(alternative: ScoredFit, current_best: ScoredFit) -> bool:
        differences = alternative.gains - current_best.gains
        if is_nonparametric(type(alternative.fit.model)):
            return policy.prefers_flexible(differences)
        return policy.prefers_copula(differences, abs(alternative.optimism - current_best.optimism))

    ordered = sort_by_score(candidates)
    undominated = [
        candidate
        for index, candidate in enumerate(ordered)
        if not any(is_clearly_better(other, candidate) for other in ordered[:index])
    ]
    selected = min(undominated, key=lambda candidate: candidate.complexity)
    return [selected, *(candidate for candidate in ordered if candidate is not selected)]


def compute_difference_stderrs(ranked: Sequence[ScoredFit]) -> tuple[float, ...]:
    """Compute the standard error of each candidate's paired difference from the first."""
    return tuple(compute_sum_stderr(candidate.gains - ranked[0].gains) for candidate in ranked)
