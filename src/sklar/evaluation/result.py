"""The result of `sklar.evaluate_sample`."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sklar.evaluation.scores import MarginScore, PairScore, Score, UtilityScore
from sklar.results import Result, Table, to_json_value
from sklar.values import frozen

_PRINTED_PAIR_COUNT = 10
_PRINTED_DECIMALS = 3
_DESCRIPTIONS = {
    "margins": "mean distance between the distributions of a column",
    "pairs": "mean distance between the distributions of a pair",
    "detection": "AUC of a classifier between real and synthetic rows",
    "utility": "mean R² on real rows after training on synthetic rows",
    "proximity": "closeness to the training rows; a copy scores up to 1",
    "copies": "fraction of synthetic rows that equal a training row",
}


@frozen
class SampleEvaluation(Result):
    """Fidelity and disclosure scores of a synthetic table.

    Each score has a `value` and an `ideal`, the expected value for new rows from the real distribution.

    Args:
        margin_scores: For each `column`, the distance between its observed real and synthetic values, and the
            fractions `real_missing` and `synthetic_missing`.
        pair_scores: For each pair of columns `first` and `second`, the distance between its contingency tables,
            and Cramér's V of its observed values as `real_association` and `synthetic_association`.
        detection: The AUC of a classifier between real and synthetic rows.
        utility_scores: For each `target`, R² on real rows after training on synthetic rows. The ideal is R² after
            training on real rows.
        proximity: The fraction of synthetic rows that are closer to the training rows than to the holdout.
        copies: The fraction of synthetic rows that equal a training row.
        notes: What was not scored, and how the scores are limited.
    """

    margin_scores: tuple[MarginScore, ...]
    pair_scores: tuple[PairScore, ...]
    detection: Score
    utility_scores: tuple[UtilityScore, ...]
    proximity: Score
    copies: Score
    notes: tuple[str, ...]

    @property
    def margins(self) -> Score:
        """The mean of `margin_scores`."""
        return _average_scores(self.margin_scores)

    @property
    def pairs(self) -> Score:
        """The mean of `pair_scores`, or NaN for a single column."""
        return _average_scores(self.pair_scores)

    @property
    def utility(self) -> Score:
        """The mean of `utility_scores`, or NaN if no column can be predicted."""
        return _average_scores(self.utility_scores)

    def tables(self) -> list[Table]:
        """List the tables that the result prints.

        Returns:
            The summary, the margins, the pairs that are furthest from their ideal, and the utility by target.
        """
        summary = [(name, *getattr(self, name), description) for name, description in _DESCRIPTIONS.items()]
        pairs = sorted(self.pair_scores, key=lambda score: score.ideal - score.value)[:_PRINTED_PAIR_COUNT]
        tables = [
            Table(
                "Scores of the synthetic table",
                ("score", "value", "ideal", "meaning"),
                _round_rows(summary),
                ("The ideal is the expected score of new rows from the real distribution.", *self.notes),
            ),
            Table(
                "Margins",
                ("column", "distance", "ideal", "missing in real", "missing in synthetic"),
                _round_rows(self.margin_scores),
            ),
            Table(
                f"Pairs, the least accurate {len(pairs)} of {len(self.pair_scores):,}",
                ("first", "second", "distance", "ideal", "Cramér's V in real", "in synthetic"),
                _round_rows(pairs),
            ),
            Table(
                "Utility, as R² on real rows",
                ("target", "trained on synthetic", "trained on real"),
                _round_rows(self.utility_scores),
            ),
        ]
        return [table for table in tables if table.rows]

    def to_dict(self) -> dict[str, Any]:
        """Export the result.

        Returns:
            Values that `json.dumps` accepts: each score and each list of scores by its attribute name, "notes"
            and "tables". NaN becomes `None`.
        """
        summary = {name: _export_score(getattr(self, name)) for name in _DESCRIPTIONS}
        details = {
            name: list(map(_export_score, getattr(self, name)))
            for name in ("margin_scores", "pair_scores", "utility_scores")
        }
        return summary | details | {"notes": list(self.notes)} | super().to_dict()


def _average_scores(scores: Sequence[MarginScore | PairScore | UtilityScore]) -> Score:
    defined = [score for score in scores if not math.isnan(score.value + score.ideal)]
    if not defined:
        return Score(math.nan, math.nan)
    return Score(fmean(score.value for score in defined), fmean(score.ideal for score in defined))


def _export_score(score: Score | MarginScore | PairScore | UtilityScore) -> dict[str, Any]:
    return {name: to_json_value(value) for name, value in score._asdict().items()}


def _round_rows(rows: Sequence[Sequence[object]]) -> list[list[object]]:
    return [[_round_cell(cell) for cell in row] for row in rows]


def _round_cell(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    if math.isnan(cell):
        return None
    # A small fraction, such as one copy in a million rows, must not print as 0.
    return round(cell, _PRINTED_DECIMALS) or float(f"{cell:.1g}")
