"""Reading a table as numeric series in chronological order."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from sklar.autofit.preparation import MAX_COLUMN_COUNT
from sklar.core.errors import OptionError
from sklar.core.frames import get_series_name, is_frame, is_series
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.arguments import to_list, validate_column_names
from sklar.schema.column import Column
from sklar.schema.conversion import FrameParser, TableLike, to_dataframe, to_float_values
from sklar.schema.identifiers import detect_identifier, detect_time_index, is_calendar_field
from sklar.schema.missing import MissingCode, MissingSpec, detect_missing_codes, resolve_missing_codes
from sklar.schema.time_axis import find_time_axis
from sklar.timeseries.time_grid import format_date

type ColumnNames = Hashable | Iterable[Hashable] | None


@dataclass(frozen=True)
class SeriesData:
    """Series with the oldest row first.

    Attributes:
        columns: The values as given, with NaN for missing ones.
        index: The date of each row, or else its label in the table.
        has_names: Whether the table named its columns.
        omitted: The reason for each column of the table that is not a series.
        notes: Conversions and warnings.
        missing_codes: The missing-value codes of each column of the table.
    """

    columns: Sequence[Column]
    index: pd.Index
    has_names: bool
    omitted: Mapping[Hashable, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    missing_codes: Mapping[Hashable, Sequence[MissingCode]] = field(default_factory=dict)

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns."""
        return [column.name for column in self.columns]

    @property
    def dates(self) -> pd.DatetimeIndex | None:
        """The index, if it holds dates."""
        return self.index if isinstance(self.index, pd.DatetimeIndex) else None

    def select_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        """Keep only these rows."""
        columns = [Column(column.name, column.values[rows]) for column in self.columns]
        return replace(self, columns=columns, index=self.index[rows])


def read_series(
    table: TableLike,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
    missing: MissingSpec = None,
    date_order: str | None = None,
) -> SeriesData:
    """Select the numeric series of `table`, and sort its rows by time. See `fit_time_series` for the options."""
    frame = _to_frame(table)
    if frame.empty:
        raise ValueError(f"The table is empty: it has the shape {frame.shape}.")
    required, excluded = list(dict.fromkeys(to_list(columns))), to_list(exclude)
    validate_column_names(required, frame.columns, "columns")
    validate_column_names(excluded, frame.columns, "exclude")
    parser, codes = FrameParser(frame, date_order=date_order), resolve_missing_codes(missing, frame.columns)
    axis = find_time_axis(frame, {}, parser, allow_constant=True)
    series, omitted = [], dict.fromkeys(excluded, "excluded")
    for name in required or frame.columns:
        if name in omitted or (axis and name == axis.name and not required):
            continue
        values = to_float_values(parser.parse_column(frame[name], codes[name], is_required=bool(required)))
        if values is None and required:
            raise ValueError(f"Column {name!r} does not hold numbers, so it cannot be a time series.")
        if values is None:
            omitted[name] = "not numbers"
        elif not required and (reason := _screen_column(Column(name, values))):
            omitted[name] = reason
        else:
            series.append(Column(name, values))
            series[-1].validate_finite()
        if len(series) > MAX_COLUMN_COUNT:
            message = (
                f"The table exceeds the limit of {MAX_COLUMN_COUNT:,} columns: select some with {{columns}}."
            )
            raise OptionError(message, columns=None)
    if not series:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(omitted.items())[:10])
        raise ValueError(f"The table has no column of numbers to model ({reasons or 'only dates'}).")
    notes = [*frame.attrs.get("notes", ()), *parser.notes]
    notes += [note for column in series for note in detect_missing_codes(column)]
    has_names = is_frame(table) or list(frame.columns) != list(range(frame.shape[1]))
    data = SeriesData(series, axis.labels if axis else frame.index, has_names, omitted, notes, codes)
    return _sort_by_time(data) if axis else data


def _to_frame(table: TableLike) -> pd.DataFrame:
    """Convert a table, or one series."""
    if isinstance(table, pd.Series):
        return table.to_frame()
    if is_series(table):
        return pd.DataFrame({get_series_name(table) or 0: np.asarray(table)})
    is_vector = isinstance(table, np.ndarray | list | tuple) and len(table) and np.isscalar(table[0])
    return pd.DataFrame(table) if is_vector and np.asarray(table).dtype.names is None else to_dataframe(table)


def _screen_column(column: Column) -> str | None:
    """Return why a column of numbers is not a series, or `None` if it is one."""
    if len(column.frequencies) < 2:
        return "constant" if column.observed_count else "empty"
    if detect_time_index(column) is not None or is_calendar_field(column):
        return "a time index"
    return detect_identifier(column)


def _sort_by_time(data: SeriesData) -> SeriesData:
    """Sort the rows, and drop the empty ones that have no date or that pad weekday data to whole weeks."""
    has_value = np.any([~np.isnan(column.values) for column in data.columns], axis=0)
    is_dropped = np.asarray(data.index.isna())
    if (is_dropped & has_value).any():
        raise ValueError(
            f"Row {(is_dropped & has_value).argmax() + 1} has values but no date: correct or drop it."
        )
    if data.dates is not None and not has_value[is_weekend := data.dates.day_of_week >= 5].any():
        is_dropped = is_dropped | (is_weekend & has_value.any())
    if is_dropped.any():
        note = f"Dropped {is_dropped.sum():,} empty rows on weekends or without a date."
        data = replace(data.select_rows(~is_dropped), notes=[*data.notes, note])
    if data.index.has_duplicates:
        raise ValueError(
            f"The date {format_date(data.index[data.index.duplicated()][0])} occurs more than once, but a time "
            "series needs one row per date: drop the duplicates, or pivot a long table to one column per series."
        )
    return data.select_rows(data.index.argsort())


def parse_new_rows(
    rows: TableLike,
    names: Sequence[Hashable] | None,
    dim: int,
    missing_codes: Sequence[Sequence[str]],
    date_order: str | None,
) -> SeriesData:
    """Read the rows that continue a model's series: a table, or one row. Without `names`, match by position."""
    if isinstance(rows, pd.Series) and (dim > 1 or (names and names[0] in rows.index)):
        rows = rows.to_frame().T.infer_objects()
    elif isinstance(rows, Mapping) and not any(np.ndim(value) for value in rows.values()):
        rows = pd.DataFrame([rows])
    elif isinstance(rows, np.ndarray | list | tuple | float) and np.asarray(rows).dtype.kind in "iuf":
        array: FloatArray = np.asarray(rows, float)
        rows = array.reshape(-1, 1) if dim == 1 and array.ndim < 2 else np.atleast_2d(array)
    frame = _to_frame(rows)
    if names and list(frame.columns) != list(range(frame.shape[1])):
        if absent := [name for name in names if name not in frame.columns]:
            raise ValueError(f"rows lacks the column {absent[0]!r}: pass it, with NaN for missing values.")
    elif frame.shape[1] != dim:
        raise ValueError(f"rows must have {dim} columns, not {frame.shape[1]}.")
    else:
        frame = frame.set_axis(names or range(dim), axis=1)
    missing = dict(zip(names or range(dim), missing_codes, strict=False))
    return read_series(frame, names or range(dim), missing=missing, date_order=date_order)
