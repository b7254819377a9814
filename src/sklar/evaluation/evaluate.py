"""`sklar.evaluate_sample`."""

from collections.abc import Hashable, Iterator

from sklar.core.frames import Frame
from sklar.core.seeds import create_reproducible_rng
from sklar.evaluation.disclosure import score_copies, score_proximity
from sklar.evaluation.distributions import score_margins, score_pairs
from sklar.evaluation.encoding import EncodedTables, encode_tables
from sklar.evaluation.prediction import (
    MIN_DETECTION_ROW_COUNT,
    score_detection,
    score_utility,
    select_targets,
)
from sklar.evaluation.result import SampleEvaluation
from sklar.numerics.types import Seed
from sklar.schema.arguments import validate_column_names


def evaluate_sample(
    real: Frame,
    synthetic: Frame,
    holdout: Frame | None = None,
    *,
    target: Hashable | list[Hashable] | None = None,
    rng: Seed = None,
) -> SampleEvaluation:
    """Score a synthetic table from any generator for fidelity to the real table, and for disclosure of its rows.

    Tables may be pandas, Polars or Arrow, with numbers, labels, booleans, dates, times and missing cells. Columns
    are matched by name, and those that only one table has are listed and not scored. Large tables are subsampled.

    Args:
        real: The table on which the generator was trained.
        synthetic: The table to score.
        holdout: Real rows on which the generator was not trained, from a random split. Detection and utility are
            measured on them, and they are the baseline for proximity and copies. Without them, the baseline is
            each real row's nearest other real row.
        target: The column, or a list of columns, to predict for the utility score. The default is up to three
            evenly spaced columns, and an empty list skips the score.
        rng: The seed or generator for subsampling. By default repeated calls agree.

    Returns:
        The scores `margins`, `pairs`, `detection`, `utility`, `proximity` and `copies`, each with its `value` and
        its `ideal`, and the details by column, pair and target.

    Raises:
        ValueError: If a table has fewer than 10 rows or an infinite value, the tables' columns or types do not
            match, they share over 500 columns, or `target` is not among the scored columns.
    """
    tables = encode_tables(real, synthetic, holdout)
    targets = select_targets(tables) if target is None else _find_targets(tables, target)
    margin_rng, pair_rng, detection_rng, utility_rng, proximity_rng = create_reproducible_rng(rng).spawn(5)
    return SampleEvaluation(
        margin_scores=score_margins(tables, margin_rng),
        pair_scores=score_pairs(tables, pair_rng),
        detection=score_detection(tables, detection_rng),
        utility_scores=score_utility(tables, targets, utility_rng),
        proximity=score_proximity(tables, proximity_rng),
        copies=score_copies(tables),
        notes=tuple(_describe_limits(tables)),
    )


def _find_targets(tables: EncodedTables, target: Hashable | list[Hashable]) -> list[int]:
    names = target if isinstance(target, list) else [target]
    validate_column_names(names, tables.names, "target")
    if names and len(tables.names) < 2:
        raise ValueError(f"target {names[0]!r} is the only scored column, so no column can predict it.")
    return [tables.names.index(name) for name in names]


def _describe_limits(tables: EncodedTables) -> Iterator[str]:
    if tables.unmatched:
        yield f"Not scored, because only one table has them: {', '.join(map(repr, tables.unmatched))}."
    if tables.holdout is None:
        yield "Without a holdout, detection and utility use the training rows, so they reward memorisation."
        yield "The baseline of proximity and copies is each training row's nearest other training row."
    row_count = min(len(tables.real if tables.holdout is None else tables.holdout), len(tables.synthetic))
    if row_count < MIN_DETECTION_ROW_COUNT:
        yield f"With only {row_count} rows in a table, detection stays near 0.5 even if the tables differ."
