"""The section on clusters: the groups of rows that share a label, in the data and in the model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sklar.inference.diagnostics import ModelComparison
from sklar.numerics.types import FloatArray
from sklar.plots.groups import GROUP_COLORS
from sklar.report.elements import Section
from sklar.report.formatting import format_column_list, format_column_name
from sklar.results import Table

_MAX_COLUMN_COUNT = 5
_MIN_EXPLAINED_FRACTION = 0.1


class Grouping(NamedTuple):
    """A column of labels, and the fraction of the variance in rank that it explains in other columns, by index."""

    column_index: int
    explained: dict[int, float]


def select_grouping(comparison: ModelComparison) -> Grouping | None:
    """Select the column of few labels that explains the most variance in the ranks of the ordered columns."""
    ranks = pd.DataFrame(comparison.u[:, comparison.ordered_indices], columns=comparison.ordered_indices)
    groupings = []
    for index, column in enumerate(comparison.columns):
        if column.is_nominal and 1 < len(column.labels) <= len(GROUP_COLORS) and not ranks.empty:
            means = ranks.groupby(comparison.values[comparison.ranked_rows, index]).transform("mean")
            # Subtract the fraction that as many random groups would explain.
            fractions = means.var() / ranks.var() - (len(column.labels) - 1) / ranks.count()
            groupings.append(Grouping(index, fractions.nlargest(_MAX_COLUMN_COUNT).to_dict()))
    return max(groupings, key=lambda grouping: sum(grouping.explained.values()), default=None)


def build_section(comparison: ModelComparison) -> Section | None:
    """Compare each group's share and medians between the data and the model, if a column of labels forms clusters."""
    if (grouping := select_grouping(comparison)) is None:
        return None
    explained = {
        j: fraction for j, fraction in grouping.explained.items() if fraction >= _MIN_EXPLAINED_FRACTION
    }
    if not explained:
        return None
    column, strongest = comparison.columns[grouping.column_index], next(iter(explained))
    finding = (
        f"The {len(column.labels)} groups of {format_column_name(column.name)} differ in "
        f"{format_column_list(comparison.names[j] for j in explained)}. They explain {explained[strongest]:.0%} of "
        f"the variance in the ranks of {format_column_name(comparison.names[strongest])}."
    )
    rows = []
    shares = comparison.compute_label_shares(grouping.column_index)
    sources = {"data": comparison.values, "model": comparison.reference_sample}
    for code, label in enumerate(column.labels):
        for (source, values), share in zip(sources.items(), shares[:, code], strict=True):
            members = values[values[:, grouping.column_index] == code]
            medians = [_compute_median(comparison, j, members[:, j]) for j in explained]
            rows.append([str(label) if source == "data" else None, source, f"{share:.0%}", *medians])
    header = [str(column.name), "source", "share", *(str(comparison.names[j]) for j in explained)]
    return Section(
        "Groups", finding, [Table("Each group's share of the rows, and its medians", header, rows)]
    )


def _compute_median(comparison: ModelComparison, index: int, values: FloatArray) -> float | str | None:
    if not (observed := values[~np.isnan(values)]).size:
        return None
    column, median = comparison.columns[index], float(np.quantile(observed, 0.5, method="lower"))
    if not column.is_number:
        return column.format_value(median)
    return int(median) if column.step == 1 and median.is_integer() else median
