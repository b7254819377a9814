"""Detecting totals, statistics and footnotes below the data, by their labels."""

import re

import pyarrow.compute as pc

from sklar.io.tables.grid import Grid
from sklar.io.tables.rows import RowSample, note_skipped_rows
from sklar.numerics.types import BoolArray, IntArray

TOTAL_PATTERN = r"(?i:(?:(?:grand|sub)[ -]?)?(?:totals?|totale|totaal|sum|summe|somme|suma|gesamt))"
_TAIL_ROW_COUNT = 20
_TOTAL_LABEL = re.compile(rf"{TOTAL_PATTERN}[.:]?")
_STATISTIC_LABEL = re.compile(
    r"(?i)(mean|average|avg|mittelwert|moyenne|median|(std?\.?|standard) ?(dev|deviation|err|error)|variance)[.:]?"
)
_AMBIGUOUS_STATISTIC_LABEL = re.compile(r"(?i)(sd|se|std|var|min|max|minimum|maximum|range|count|n)[.:]?")


def drop_footer(grid: Grid, rows: IntArray, is_value_column: BoolArray, notes: list[str]) -> IntArray:
    """Return `rows` without the footer rows at their end, and note those."""
    tail = RowSample(grid.columns, rows[-_TAIL_ROW_COUNT:])
    stop = size = len(tail.rows)
    for index in range(size - 1, 0, -1):
        if _is_footer_row(grid, tail, index, is_value_column):
            stop = index
        elif not _is_ambiguous_statistic(grid, tail, index):  # it is a footer row only below another one
            break
    note_skipped_rows(notes, "below the data", tail.rows[stop:], map(tail.get_first_cell, range(stop, size)))
    return rows[: len(rows) - size + stop]


def _is_ambiguous_statistic(grid: Grid, tail: RowSample, index: int) -> bool:
    is_match = _AMBIGUOUS_STATISTIC_LABEL.fullmatch(tail.get_first_cell(index))
    return bool(is_match) and not _has_repeated_label(grid, tail, index)


def _has_repeated_label(grid: Grid, tail: RowSample, index: int) -> bool:
    column = grid.columns[int(tail.is_filled[index].argmax())]
    return bool(pc.sum(pc.equal(column, tail.get_first_cell(index))).as_py() > 1)


def _is_footer_row(grid: Grid, tail: RowSample, index: int, is_value_column: BoolArray) -> bool:
    label, column = tail.get_first_cell(index), int(tail.is_filled[index].argmax())
    follows_empty_row = tail.rows[index] > tail.rows[index - 1] + 1
    # "Max" or "SD" may be a name or a state, unless it is in a column of values or follows an empty row.
    is_statistic = _STATISTIC_LABEL.fullmatch(label) or (
        (is_value_column[column] or follows_empty_row) and _AMBIGUOUS_STATISTIC_LABEL.fullmatch(label)
    )
    if is_statistic or _TOTAL_LABEL.fullmatch(label):
        return bool(is_value_column.any()) and not _has_repeated_label(grid, tail, index)
    if label.startswith("```"):
        return True
    is_only_cell = tail.filled_counts[index] == 1 and len(grid.columns) > 1
    is_first_column = column == tail.is_filled.any(axis=0).argmax()
    is_prose = " " in label or ":" in label or follows_empty_row
    is_footnote = is_only_cell and is_first_column and is_prose and is_value_column.any()
    return bool((label.endswith(":") or is_footnote) and tail.is_text[index, column])
