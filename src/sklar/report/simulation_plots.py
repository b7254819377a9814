"""The data beside a simulation: one small image for each pair of columns, so that they wrap on a narrow page."""

import itertools

import pandas as pd

from sklar import plots
from sklar.inference.diagnostics import ModelComparison, get_subsample_indices
from sklar.inference.named_model import ColumnPair
from sklar.plots.scatter import DEFAULT_COLUMN_COUNT, MAX_JITTERED_LEVELS, MAX_POINT_COUNT
from sklar.report.elements import Gallery
from sklar.report.formatting import format_column_list, format_column_name, select_notes
from sklar.report.groups import select_grouping
from sklar.report.images import PHONE_WIDTH, render_plot

_MAX_PAIR_COUNT = 4
_HEIGHT, _LEGEND_HEIGHT = 2.4, 0.5  # inches


def render_simulation(comparison: ModelComparison) -> Gallery:
    """Plot the most dependent pairs, coloured by the column of labels that separates the rows best."""
    row_count, column_count = comparison.values.shape
    pairs, grouping = _select_pairs(comparison), select_grouping(comparison)
    color_by = comparison.names[grouping.column_index] if grouping else None
    images = [
        render_plot(
            f"The data beside a simulation: {format_column_list(names)}",
            (PHONE_WIDTH, _HEIGHT + _LEGEND_HEIGHT * bool(grouping)),
            plots.simulation,
            comparison,
            columns=names,
            color_by=color_by,
        )
        for names in ([comparison.names[j] for j in pair] for pair in pairs)
    ]
    rows, pair_count = (
        get_subsample_indices(row_count, MAX_POINT_COUNT),
        column_count * (column_count - 1) // 2,
    )
    level_counts = pd.DataFrame(comparison.values[rows][:, list(itertools.chain(*pairs))]).nunique()
    notes = {
        "The data, in blue, and as many rows simulated from the model, in orange.": not grouping,
        f"The data and as many simulated rows, coloured by {format_column_name(color_by)}.": grouping,
        "The two should look alike.": True,
        f"Shown: {len(pairs)} of {pair_count:,} pairs, from among the most dependent.": len(pairs)
        < pair_count,
        f"Shown: {MAX_POINT_COUNT:,} random rows of {row_count:,}.": row_count > MAX_POINT_COUNT,
        "Columns with few values are jittered.": (level_counts <= MAX_JITTERED_LEVELS).any(),
    }
    return Gallery(images, " ".join(select_notes(notes)))


def _select_pairs(comparison: ModelComparison) -> list[ColumnPair]:
    """Select pairs of the most dependent columns: first those that add a column, and then the strongest others."""
    indices = comparison.list_most_dependent_columns(DEFAULT_COLUMN_COUNT)
    ranked = [pair for pair in comparison.pairs if set(pair) <= set(indices)]
    candidates = list(dict.fromkeys([*ranked, *itertools.combinations(indices, 2)]))
    covering: list[ColumnPair] = []
    for pair in candidates:
        if not set(pair) <= set(itertools.chain(*covering)):
            covering.append(pair)
    return list(dict.fromkeys([*covering, *candidates]))[:_MAX_PAIR_COUNT]
