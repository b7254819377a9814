"""The section on the fidelity and disclosure scores of a simulation."""

import math

import pandas as pd

from sklar.autofit.result import TableFit
from sklar.evaluation.evaluate import evaluate_sample
from sklar.evaluation.result import SampleEvaluation
from sklar.evaluation.scores import Score
from sklar.inference.diagnostics import ModelComparison, get_subsample_indices
from sklar.report.elements import Block, Section
from sklar.report.formatting import select_notes

_TITLE = "Fidelity and disclosure"
_MAX_ROW_COUNT, _MAX_COLUMN_COUNT = 1500, 20
# By how much a score may exceed its ideal before the section is marked, in addition to its sampling error.
_DETECTION_TOLERANCE, _PROXIMITY_TOLERANCE, _COPY_TOLERANCE = 0.1, 0.1, 0.01
_INTRODUCTION = (
    "As many rows were simulated as were compared, with the data's pattern of missing cells. The scores are "
    "in-sample: the model was fitted to these rows, so its fidelity to new rows can be lower. For out-of-sample "
    "scores, fit a part of the table and pass the rest to sklar.evaluate_sample as holdout. No score is a "
    "guarantee of privacy."
)


def build_section(fit: TableFit, comparison: ModelComparison) -> Section:
    """Score a simulation against the rows to which the model was fitted."""
    rows = get_subsample_indices(len(fit.data), _MAX_ROW_COUNT)
    indices = comparison.list_most_dependent_columns(_MAX_COLUMN_COUNT)
    real = fit.data.iloc[rows, indices]
    synthetic = pd.DataFrame(fit.model.sample(rows.size, rng=0, include_missing=True))
    try:
        scores = evaluate_sample(real, synthetic.iloc[:, indices].set_axis(real.columns, axis=1))
    except ValueError as reason:
        return Section(_TITLE, "", [f"The simulation was not scored. {reason}"])
    notes = {
        f"To save time, {rows.size:,} random rows of the {len(fit.data):,} were compared, so proximity and copies "
        "refer to those rows only.": rows.size < len(fit.data),
        f"Only {len(indices)} of the {fit.data.shape[1]} columns were compared.": len(indices)
        < fit.data.shape[1],
        "Censored values count as exact here, while the simulation is not censored.": fit.censored,
    }
    blocks: list[Block] = [_INTRODUCTION, *select_notes(notes), *scores.tables()]
    finding, caution = _summarize_scores(scores, rows.size)
    return Section(_TITLE, finding, blocks, caution)


def _summarize_scores(scores: SampleEvaluation, row_count: int) -> tuple[str, bool]:
    def exceeds_ideal(score: Score, tolerance: float) -> bool:
        """Allow two standard errors of a proportion."""
        return score.value > score.ideal + tolerance + 2 * math.sqrt(
            score.ideal * (1 - score.ideal) / row_count
        )

    warning_notes = select_notes(
        {
            "The simulation differs clearly from the data.": exceeds_ideal(
                scores.detection, _DETECTION_TOLERANCE
            ),
            "Simulated rows are closer to the data than new rows would be.": (
                exceeds_ideal(scores.proximity, _PROXIMITY_TOLERANCE)
                or exceeds_ideal(scores.copies, _COPY_TOLERANCE)
            ),
        }
    )
    summary = (
        f"In-sample, a classifier separates simulated rows from the data with an AUC of {scores.detection.value:.2f}, "
        f"where 0.5 is ideal. Of the simulated rows, {scores.copies.value:.1%} equal a row of the data, against "
        f"{scores.copies.ideal:.1%} expected of new rows."
    )
    return " ".join([summary, *warning_notes]), bool(warning_notes)
