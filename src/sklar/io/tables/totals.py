"""Detecting rows that are sums of other rows, in a parsed table."""

import numpy as np
import pandas as pd
import pyarrow as pa

from sklar.io.tables.footer import TOTAL_PATTERN
from sklar.io.tables.grid import map_columns
from sklar.io.tables.rows import format_rows
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.patterns import TEXT_TYPE, match_cells, match_labels

_LABEL_PATTERN = rf"(?:.*[ _-])?{TOTAL_PATTERN}(?:[ .:_-].*)?"  # also "North total" and "Total 2024"
_UNAMBIGUOUS_LABEL_PATTERN = r"(?i)(?:.*[ _-])?(?:grand|sub)[ -]?totals?(?:[ .:_-].*)?"
_RELATIVE_TOLERANCE = 1e-9


def select_data_rows(frame: pd.DataFrame, row_numbers: IntArray, notes: list[str]) -> BoolArray:
    """Return a mask that is false for subtotals and for a final sum.

    Raises:
        ValueError: If rows appear to be subtotals, but their values do not confirm it.
    """
    numeric = frame.loc[:, [dtype.kind in "if" for dtype in frame.dtypes]]
    is_data = np.ones(len(frame), bool)
    if numeric.empty:
        return is_data
    is_data[_find_subtotals(frame, numeric, row_numbers, notes)] = False
    last_index = np.flatnonzero(is_data)[-1]
    if _has_final_sum(numeric, is_data):
        notes.append(f"Skipped row {row_numbers[last_index]}, which is the sum of the rows above it.")
        is_data[last_index] = False
    return is_data


def _find_subtotals(
    frame: pd.DataFrame, numeric: pd.DataFrame, row_numbers: IntArray, notes: list[str]
) -> IntArray:
    """Return the indices of the rows that are labelled as totals, if all of them are sums."""
    labels = [
        pa.chunked_array([pa.array(column, TEXT_TYPE)]).combine_chunks()
        for _, column in frame.loc[:, [isinstance(dtype, pd.StringDtype) for dtype in frame.dtypes]].items()
    ]
    matches = map_columns(lambda cells: match_labels(cells, _LABEL_PATTERN), labels, len(frame))
    is_labelled = np.any(matches, axis=0)
    indices = np.flatnonzero(is_labelled)
    if not indices.size or is_labelled.all():
        return indices[:0]
    values = numeric.to_numpy(float, na_value=np.nan)
    is_sum, has_sum = _compare_with_sums(values, indices)
    rows = format_rows(row_numbers[indices] - 1)
    if is_sum.all() and has_sum.any():
        notes.append(f"Skipped {rows}, the subtotals of the rows above.")
        return indices
    # A label that most rows do not confirm, such as "Total" beside "Partial", is a category.
    is_unambiguous = any(
        match_cells(cells.take(indices), _UNAMBIGUOUS_LABEL_PATTERN).any() for cells in labels
    )
    if is_unambiguous or has_sum.mean() > 0.5:
        raise ValueError(
            f"The labels in {rows} denote totals, but not every value is the sum of the rows above. "
            "Delete these rows, or relabel them if they are data."
        )
    return indices[:0]


def _compare_with_sums(values: FloatArray, indices: IntArray) -> tuple[BoolArray, BoolArray]:
    """Compare each row in `indices` with the sum of the other rows since the previous one, and since the start.

    Returns:
        Whether all of a row's values are such sums, and whether any is the sum of several non-zero terms.
    """
    totals = np.where(np.isfinite(values[indices]), values[indices], np.nan)
    terms = np.where(np.isfinite(values), values, 0.0)
    terms[indices] = 0
    terms, starts = terms[: indices[-1] + 1], np.append(0, indices[:-1] + 1)
    group_sums, group_counts = np.add.reduceat(terms, starts), np.add.reduceat(terms != 0, starts, dtype=int)
    is_sum, has_sum = np.zeros((2, len(indices)), bool)
    for sums, counts in [(group_sums, group_counts), (group_sums.cumsum(0), group_counts.cumsum(0))]:
        is_equal = np.isclose(sums, totals, rtol=_RELATIVE_TOLERANCE, atol=0)
        is_sum |= (is_equal | np.isnan(totals)).all(axis=1) & is_equal.any(axis=1)
        has_sum |= (is_equal & (counts > 1)).any(axis=1)
    return is_sum, has_sum


def _has_final_sum(numeric: pd.DataFrame, is_data: BoolArray) -> bool:
    """Return whether the last row is the sum of the others, whatever its label, unless that could be a coincidence."""
    term_count = 0
    for _, column in numeric.items():
        values = column.to_numpy()[is_data]
        terms = values[:-1][np.isfinite(values[:-1])]
        if np.isfinite(values[-1]) and terms.any():
            if abs(terms.sum(dtype=float) - values[-1]) > _RELATIVE_TOLERANCE * abs(values[-1]):
                return False
            term_count += np.count_nonzero(terms) * (values[-1] != 0) * (np.unique(terms).size > 3)
    return bool(term_count >= 10)
