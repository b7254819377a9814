"""Locating the header and the data in a grid, among titles, units, totals and footnotes."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklar.core.errors import OptionError
from sklar.core.notes import OptionNote
from sklar.io.tables.footer import drop_footer
from sklar.io.tables.grid import HEAD_ROW_COUNT, Grid, map_cells
from sklar.io.tables.rows import RowSample, format_rows, note_skipped_rows, take_rows
from sklar.numerics.types import Array, BoolArray, IntArray
from sklar.schema.patterns import (
    MISSING_TOKENS,
    NUMBER_PATTERN,
    TEXT_TYPE,
    flag_filled_cells,
    match_cells,
    unescape_text,
)
from sklar.values import frozen

_HEAD_CELL_COUNT, _MIN_FULL_HEAD_ROW_COUNT = 50_000, 20
_COMMENT = re.compile(r"#.*|```.*|.*:")
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_UNIT = re.compile(rf"{_BRACKETED.pattern}|-|1/\w+|[^\d\s<>#][^\s]{{0,9}}")


@frozen
class TableLayout:
    """The data columns, their names (none without a header), and the 1-based file row number of each data row."""

    names: list[str]
    columns: list[pa.Array]
    row_numbers: IntArray


def find_layout(grid: Grid, header: int | None, notes: list[str]) -> TableLayout:
    """Locate the data, and the header unless `header` gives its row number (0 for none). Note the skipped rows."""
    is_filled = map_cells(flag_filled_cells, grid.columns)
    rows: IntArray = np.flatnonzero(is_filled.any(axis=0))
    if not rows.size:
        raise ValueError("It is empty.")
    if header and header - 1 not in rows:
        raise OptionError(f"Row {header} is empty, so {{header}} is invalid.", header=header)
    head = RowSample(grid.columns, _select_head_rows(rows[rows >= (header or 1) - 1], is_filled))
    width = _estimate_row_width(head)
    is_full = 2 * head.filled_counts > width
    is_value_column = head.is_value[is_full].sum(axis=0) >= np.maximum(head.is_text[is_full].sum(axis=0), 1)
    if header is None:
        header_index, data_start = _find_header(head, is_value_column, width, notes)
    else:
        header_index, data_start = (0, 1) if header else (None, 0)
    if header_index is None and data_start == 1 and _is_split_at_decimal_comma(grid, head):
        header_index = 0
    if header_index is not None and data_start < len(head.rows):
        data_start += _is_units_row(head, data_start, is_value_column)
    preamble = [index for index in range(data_start) if index != header_index]
    note_skipped_rows(notes, "above the data", head.rows[preamble], map(head.get_first_cell, preamble))
    rows = rows[rows > head.rows[data_start - 1]] if data_start else rows
    rows = drop_footer(grid, rows, is_value_column, notes)
    names = [] if header_index is None else list(head.cells[header_index])
    rows = _drop_repeated_headers(grid, rows, names, notes) if names and is_value_column.any() else rows
    if not rows.size:
        raise ValueError("It has no rows of data.")
    is_data_row = np.zeros(is_filled.shape[1], bool)
    is_data_row[rows] = True
    is_used = (is_filled & is_data_row).any(axis=1)
    if header_index is not None:
        names = _align_names(grid, names, head.rows[header_index], rows, is_filled, notes)
        is_used |= np.array(names) != ""
    used = np.flatnonzero(is_used)
    if grid.separator == " " and (short_rows := rows[~is_filled[used[-1], rows]]).size:
        raise OptionError(
            f"There are fewer than {len(used)} cells in {format_rows(short_rows)}, and spaces do not show which "
            "are missing. Write NA in each blank cell, or set {separator}.",
            separator=None,
        )
    if (short_rows := rows[grid.field_counts[rows] <= used[-1]]).size:
        notes.append(f"The last cells of {format_rows(short_rows)} are absent, and count as missing.")
    columns = take_rows((grid.columns[j] for j in used), rows)
    return TableLayout([names[j] for j in used if names], columns, rows + 1)


def make_names_unique(names: Iterable[str], notes: list[str]) -> list[str]:
    """Normalise column names, and use the column number to fill empty ones and to distinguish duplicates."""
    normalized = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    normalized = unescape_text(pa.array(normalized, TEXT_TYPE)).to_pylist()
    reserved, result = set(normalized), dict[str, None]()
    for number, name in enumerate(normalized, 1):
        unique_name = name
        if not name or name in result:
            unique_name = f"{name}_{number}" if name else f"x{number}"
            while unique_name in reserved:
                unique_name += "_"
            reserved.add(unique_name)
            if name:
                notes.append(f"The name {name!r} is duplicated, so column {number} is named {unique_name!r}.")
        result[unique_name] = None
    return list(result)


def _select_head_rows(rows: IntArray, is_filled: BoolArray) -> IntArray:
    """Select the rows in which to find the header. Those of a wide table end soon after its data begin."""
    rows = rows[:HEAD_ROW_COUNT]
    counts = is_filled[:, rows].sum(axis=0)
    full_row_counts = np.cumsum(2 * counts > counts.max())
    return rows[(counts.cumsum() <= _HEAD_CELL_COUNT) | (full_row_counts <= _MIN_FULL_HEAD_ROW_COUNT)]


def _estimate_row_width(head: RowSample) -> float:
    """Estimate the number of filled cells in a data row, from the later rows, which are not titles."""
    counts = head.filled_counts[head.is_value.any(axis=1)] if head.is_value.any() else head.filled_counts
    return float(np.quantile(counts[len(counts) // 2 :], 0.75, method="higher"))


def _find_header(
    head: RowSample, is_value_column: BoolArray, width: float, notes: list[str]
) -> tuple[int | None, int]:
    """Return the indices in `head` of the header, if there is one, and of the first row after it."""
    counts = head.filled_counts
    is_comment = np.array([bool(_COMMENT.fullmatch(head.get_first_cell(i))) for i in range(len(head.rows))])
    if not is_value_column.any():
        index = int(np.argmax((counts >= width) & ~is_comment))
        return index, index + 1
    label_counts = head.is_text[:, is_value_column].sum(axis=1)
    is_data = (label_counts == 0) & head.is_value[:, is_value_column].any(axis=1) & ~is_comment
    first_full_row = int(np.argmax(is_data & (counts >= min(width, counts[is_data].max(initial=0)))))
    is_wide = 2 * (counts + ~head.is_filled[:, 0]) > width  # the header cell above row names is empty
    block_numbers = np.cumsum(np.diff(head.rows, prepend=0) > 1)  # empty rows separate blocks

    def is_candidate(i: int) -> bool:
        # A comment is the header only if it names every column, as `numpy.savetxt` writes it.
        return (
            is_wide[i] and label_counts[i] and (not is_comment[i] or counts[i] == np.median(counts[i + 1 :]))
        )

    def score_candidate(i: int) -> tuple[int, ...]:
        return (
            label_counts[i],
            len(set(head.cells[i])),
            not is_comment[i],
            block_numbers[i],
            i * is_comment[i],
        )

    if candidates := list(filter(is_candidate, range(first_full_row))):
        index = max(candidates, key=score_candidate)
        return index, index + 1
    index = int(np.argmax(is_data))
    if not is_data.any():
        return index, index + 1
    if _is_numeric_header(head, index, is_value_column):
        notes.append(
            OptionNote(
                f"Used the evenly spaced numbers in row {head.rows[index] + 1} as column names; "
                "if they are data, set {header} to 0.",
                header=None,
            )
        )
        return index, index + 1
    return None, index


def _is_numeric_header(head: RowSample, index: int, is_value_column: BoolArray) -> bool:
    """Return whether a row of numbers names the columns, as years or the positions along a curve do."""
    mask = is_value_column & head.is_filled[index]
    numbers, body = _parse_arithmetic_sequence(head.cells[index, mask]), head.cells[index + 1 :, mask]
    if numbers is None or not body.size:
        return False
    are_years = all(1800 <= number <= 2200 and number.is_integer() for number in numbers)
    if are_years or len(numbers) >= 5:
        return _parse_arithmetic_sequence(body[0]) is None or (
            are_years and body[0, 0][:2] not in ("18", "19", "20")
        )
    # A short 0, 1, 2 is pandas' default header, but may be data if the columns hold integers.
    return numbers == list(range(len(numbers))) and np.mean([cell.isdecimal() for cell in body.flat]) < 0.1


def _parse_arithmetic_sequence(cells: Array) -> list[float] | None:
    """Parse two or more increasing, evenly spaced numbers. Return `None` for any other cells."""
    values = pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce").astype(float)
    if len(values) < 2 or not (np.abs(values) < 1e100).all():
        return None
    steps = np.diff(values)
    return values.tolist() if steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0) else None


def _is_split_at_decimal_comma(grid: Grid, head: RowSample) -> bool:
    """Return whether one name is above pairs of integers: it may be a header above decimal commas, not a title."""
    has_single_name = (
        grid.separator == "," and len(grid.columns) == 2 and grid.field_counts[head.rows[0]] == 1
    )
    return has_single_name and all(re.fullmatch(r"-?\d*", cell) for cell in head.cells[1:].flat)


def _is_units_row(head: RowSample, index: int, is_value_column: BoolArray) -> bool:
    pattern = _UNIT if head.is_filled[index, is_value_column].sum() > 1 else _BRACKETED
    cells = head.cells[index, head.is_filled[index]]
    are_units = all(pattern.fullmatch(cell) and cell not in MISSING_TOKENS for cell in cells)
    return bool(is_value_column.any() and are_units and not head.is_value[index].any())


def _drop_repeated_headers(grid: Grid, rows: IntArray, names: list[str], notes: list[str]) -> IntArray:
    """Drop the copies of the header that concatenating files leaves."""
    if match_cells(pa.array(names), f"{NUMBER_PATTERN}|").all():
        return rows
    repeats = rows
    for column, name in zip(grid.columns, names, strict=True):
        repeats = repeats[pc.equal(*take_rows([column], repeats), name).to_numpy(zero_copy_only=False)]
        if not repeats.size:
            return rows
    note_skipped_rows(notes, "repeating the header", repeats, names)
    return np.setdiff1d(rows, repeats, assume_unique=True)


def _align_names(
    grid: Grid, names: list[str], header_row: int, rows: IntArray, is_filled: BoolArray, notes: list[str]
) -> list[str]:
    """Return one name per column. Raise `OptionError` for a row with more cells than the header."""
    names = [re.sub(r"^# *(?=[^\s]+$)", "", names[0]), *names[1:]]
    name_count = grid.field_counts[header_row]
    is_too_long = is_filled[name_count:, rows].any(axis=0)
    if not is_too_long.any():
        return names
    # R's write.table writes no header cell above its row names.
    if (grid.field_counts[rows] == name_count + 1).all() and _has_row_names(grid, rows, name_count):
        notes.append("The header is one name short, so the first cell of each row is used as its label.")
        return ["", *names[:-1]]
    row = rows[is_too_long.argmax()]
    raise OptionError(
        f"The header in row {header_row + 1} has {name_count} cell{'s' * int(name_count > 1)}, but row {row + 1} has "
        f"{grid.field_counts[row]} cells. Quote the cells that contain {grid.separator!r}, "
        "or set {separator} or {header}.",
        separator=None,
        header=None,
    )


def _has_row_names(grid: Grid, rows: IntArray, name_count: int) -> bool:
    (cells,) = take_rows(grid.columns[:1], rows)
    if pc.count_distinct(cells).as_py() < len(cells):
        return False
    if grid.separator != ",":
        return bool(match_cells(cells, r"\d+|.*\pL.*").all())
    # An unquoted decimal comma gives the same shape, so numeric row names must be 1, 2, 3, ...
    are_row_numbers = len(cells) > 2 and cells.equals(pa.array(np.arange(1, len(cells) + 1)).cast(TEXT_TYPE))
    return name_count > 1 and (are_row_numbers or bool(match_cells(cells, r".*\pL.*").all()))
