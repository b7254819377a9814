"""Finding the time of each row of a frame."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.schema.conversion import FrameParser, get_column_type
from sklar.schema.dates import convert_numeric_dates
from sklar.schema.identifiers import detect_time_index, has_time_name
from sklar.schema.text_columns import AmbiguousColumnError, ColumnType


class TimeAxis(NamedTuple):
    """The index or the column that dates the rows.

    Attributes:
        name: Its name.
        times: Numbers that increase with the time of each row, with NaN where it is missing.
        labels: The dates, or else numbers that differ between rows.
    """

    name: Hashable
    times: FloatArray
    labels: pd.Index

    @property
    def is_constant(self) -> bool:
        """Whether all dated rows have the same time."""
        return bool(np.nanmin(self.times) == np.nanmax(self.times))


def find_time_axis(
    frame: pd.DataFrame,
    parsed: Mapping[Hashable, pd.Series],
    parser: FrameParser,
    is_required: bool = True,
    allow_constant: bool = False,
) -> TimeAxis | None:
    """Return the time column: a monotonic one before others, dates before numbers, and otherwise the first.

    Args:
        frame: The table, whose index counts as the first column.
        parsed: The columns that have been parsed already.
        parser: The parser of the other columns.
        is_required: Whether ambiguous dates are an error. Otherwise they are skipped.
        allow_constant: Whether a column with a single date counts, if there is no other.
    """
    ranked = []
    for axis in _generate_candidates(frame, parsed, parser, is_required):
        is_unsorted = not is_monotonic(axis.times[np.isfinite(axis.times)])
        defects = axis.is_constant, is_unsorted, not isinstance(axis.labels, pd.DatetimeIndex)
        if not any(defects):
            return axis
        if allow_constant or not axis.is_constant:
            ranked.append((defects, axis))
    return min(ranked, key=lambda item: item[0])[1] if ranked else None


def argsort_by_time(times: FloatArray | None, row_count: int) -> IntArray:
    """Return the row indices in chronological order. A row without a time follows the row above it."""
    rows = np.arange(row_count)
    if times is None:
        return rows
    dated_rows = np.flatnonzero(np.isfinite(times))
    filled = times[dated_rows[np.maximum(dated_rows.searchsorted(rows, "right") - 1, 0)]]
    return rows[::-1] if (np.diff(filled) <= 0).all() else filled.argsort(kind="stable")


def is_monotonic(values: FloatArray) -> bool:
    """Return whether `values` never decreases or never increases. Steps to or from NaN are ignored."""
    steps = np.diff(values)
    return not ((steps < 0).any() and (steps > 0).any())


def _generate_candidates(
    frame: pd.DataFrame, parsed: Mapping[Hashable, pd.Series], parser: FrameParser, is_required: bool
) -> Iterator[TimeAxis]:
    names = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf" or has_time_name(name)]
    for raw in [
        pd.Series(frame.index.get_level_values(-1)),
        *(parsed.get(name, frame[name]) for name in names),
    ]:
        try:
            values = convert_numeric_dates(raw.name, parser.parse_dates(raw), parser.notes)
        except AmbiguousColumnError:
            if is_required:
                raise
            continue
        if axis := _to_time_axis(values):
            yield axis


def _to_time_axis(values: pd.Series) -> TimeAxis | None:
    match get_column_type(values):
        case ColumnType.DATE if 2 * values.count() > len(values):
            seconds = (values - values.min()).dt.total_seconds().to_numpy(float, na_value=np.nan)
            return TimeAxis(values.name, seconds, pd.DatetimeIndex(values))
        case ColumnType.NUMBER if has_time_name(values.name):
            times = detect_time_index(Column(values.name, values.to_numpy(float, na_value=np.nan)))
            if times is not None:  # a year that monthly rows repeat gives only their direction
                return TimeAxis(
                    values.name, times, pd.Index(values if values.is_unique else times - times.min())
                )
    return None
