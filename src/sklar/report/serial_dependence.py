"""The section on serial dependence between rows."""

from collections.abc import Hashable
from itertools import compress

import numpy as np
import pandas as pd

from sklar import plots
from sklar.inference.diagnostics import ModelComparison
from sklar.inference.serial_dependence import SerialDependence, serial_dependence
from sklar.numerics.types import IntArray
from sklar.report.elements import Block, Gallery, Section
from sklar.report.formatting import format_column_list, format_column_name
from sklar.report.images import SMALL_FIGURE_SIZE, render_plot
from sklar.results import Table

_TITLE = "Dependence between rows"
_MAX_CELL_COUNT, _MIN_ROW_COUNT = 1_000_000, 2000
_MAX_GROUP_LEVELS = 12
_MAX_TABLE_ROWS, _MAX_PLOT_COUNT = 12, 3
_INTRODUCTION = (
    "The model takes the rows as independent draws. Here each is compared with those just before it in the "
    "table: its level by its rank, and its spread by that rank's distance from the median."
)


def build_section(comparison: ModelComparison) -> Section | None:
    """Test whether the numbers in neighbouring rows are dependent, and state the consequences."""
    # Sorting by a date is the order in time, so dates must not count as a harmless sort key.
    if not (indices := [j for j in comparison.ordered_indices if comparison.columns[j].is_number]):
        return None
    data = pd.DataFrame({comparison.names[j]: comparison.values[:, j] for j in indices}, copy=False)
    rows = data.iloc[: max(_MAX_CELL_COUNT // data.shape[1], _MIN_ROW_COUNT)]
    if len(rows) < 20:
        return Section(_TITLE, "", ["There are too few rows to tell whether they depend on each other."])
    result = serial_dependence(rows)
    strength = np.nansum(np.r_[result.level, result.spread] ** 2, axis=0)
    order, is_dependent = np.argsort(-strength, kind="stable"), np.logical_or(*result.dependent())
    blocks: list[Block] = [_INTRODUCTION, _tabulate_autocorrelations(result, order)]
    if len(rows) < len(data):
        blocks.append(f"The first {len(rows):,} of {len(data):,} rows were examined.")
    if is_dependent.any() and (keys := _find_sorted_columns(data)):
        finding = (
            f"The table is sorted by {format_column_list(keys)}, which makes neighbouring rows alike. "
            "That is harmless, unless it is also the order in time."
        )
        return Section(_TITLE, finding, blocks)
    if is_dependent.any():
        blocks.append(
            _render_autocorrelations(
                result, [result.columns[j] for j in order if is_dependent[j]][:_MAX_PLOT_COUNT]
            )
        )
    return Section(_TITLE, _summarize_dependence(result), blocks, caution=bool(is_dependent.any()))


def _find_sorted_columns(data: pd.DataFrame) -> list[Hashable]:
    """List the monotonic columns, except those with few values: a year or a group may have time order within it."""
    columns = ((name, column.dropna()) for name, column in data.items())
    return [
        name
        for name, column in columns
        if (column.is_monotonic_increasing or column.is_monotonic_decreasing)
        and column.nunique() > _MAX_GROUP_LEVELS
    ]


def _tabulate_autocorrelations(result: SerialDependence, order: IntArray) -> Table:
    (table,) = result.tables()
    rows = [
        [name, round(level, 2), _format_pvalue(level_p), round(spread, 2), _format_pvalue(spread_p)]
        for name, level, level_p, spread, spread_p in (
            table.rows[j] for j in np.sort(order[:_MAX_TABLE_ROWS])
        )
    ]
    truncation_notes = [
        f"Shown: the {len(rows)} of {order.size} columns with the strongest autocorrelation."
    ] * (len(rows) < order.size)
    return Table("", table.columns, rows, [*table.notes, *truncation_notes])


def _format_pvalue(pvalue: float) -> str:
    return "" if np.isnan(pvalue) else "<\N{NO-BREAK SPACE}0.0001" if pvalue < 1e-4 else f"{pvalue:.2g}"


def _summarize_dependence(result: SerialDependence) -> str:
    level, spread = result.dependent()
    if not (level | spread).any():
        return "There is no clear sign that a row depends on those before it."
    patterns = {
        "Neighbouring rows are related in {}, as in a time series or a table sorted by group.": level,
        "There is volatility clustering in {}.": spread & ~level,
    }
    sentences = [
        text.format(format_column_list(compress(result.columns, mask)))
        for text, mask in patterns.items()
        if mask.any()
    ]
    consequence = (
        "Standard errors and p-values may then be too small, and simulated rows will not have this pattern. "
        "To forecast a time series, use sklar.fit_time_series, or sklar fit --time-series."
    )
    return " ".join([*sentences, consequence])


def _render_autocorrelations(result: SerialDependence, columns: list[Hashable]) -> Gallery:
    images = [
        render_plot(
            f"Autocorrelations of {format_column_name(c)}", SMALL_FIGURE_SIZE, plots.serial, result, column=c
        )
        for c in columns
    ]
    return Gallery(
        images,
        "The most autocorrelated columns. With independent rows, 95% of bars would end in the grey band.",
    )
