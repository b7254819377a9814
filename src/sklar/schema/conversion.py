"""Converting frames, arrays and dicts to typed columns, by the rules that `read_table` applies to files."""

import os
from collections.abc import Hashable, Mapping, Sequence

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from sklar.core.frames import Frame, to_pandas
from sklar.numerics.types import FloatArray
from sklar.schema.missing import MissingCode, mask_missing_numbers, mask_missing_text
from sklar.schema.patterns import TEXT_TYPE, match_cells, trim_cells
from sklar.schema.text_columns import (
    SAMPLE_SIZE,
    ColumnType,
    TextColumnParser,
    infer_text_type,
    validate_format_options,
)

type TableLike = Frame | Mapping[Hashable, ArrayLike] | ArrayLike

_TYPES_BY_DTYPE_KIND = dict.fromkeys("iuf", ColumnType.NUMBER) | {
    "b": ColumnType.BOOLEAN,
    "M": ColumnType.DATE,
    "m": ColumnType.DURATION,
    "c": ColumnType.COMPLEX,
}


def to_dataframe(table: TableLike) -> pd.DataFrame:
    """Convert a table to a pandas frame, without copying where possible. An array's columns are 0, 1, ..."""
    if isinstance(table, str | bytes | os.PathLike):
        raise ValueError("table must be a frame or an array; for a file, pass sklar.read_table(path).")
    if (frame := to_pandas(table)) is None:
        if not isinstance(table, Mapping):
            array = table if isinstance(table, np.ndarray) else np.array(table, dtype=object)
            has_records = array.dtype.names or (array.size and isinstance(array.flat[0], Mapping))
            if array.ndim != 2 and not has_records:
                raise ValueError(
                    f"table must have rows and two or more columns, not the shape {array.shape}."
                )
        frame = pd.DataFrame(table, copy=False)
    elif not isinstance(table, pd.DataFrame):
        frame = _restore_nullable_dtypes(frame, table)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"Two columns are named {name!r}: column names must be unique.")
    return frame


def _restore_nullable_dtypes(frame: pd.DataFrame, table: Frame) -> pd.DataFrame:
    """Cast back the integers and booleans of `table` that became floats and objects because they have nulls."""
    source = nw.from_native(table, pass_through=True)
    if not isinstance(source, nw.DataFrame | nw.LazyFrame):
        return frame
    nullable = {
        name: "boolean" if dtype == nw.Boolean else str(dtype)
        for name, dtype in source.collect_schema().items()
        if (dtype.is_integer() or dtype == nw.Boolean) and name in frame and frame[name].dtype.kind in "fO"
    }
    # Integers past 2**53 have been rounded already, and may have left the range of their dtype.
    return frame.astype(nullable, errors="ignore") if nullable else frame


def get_column_type(values: pd.Series) -> ColumnType:
    """Return the type that a column's dtype denotes."""
    return _TYPES_BY_DTYPE_KIND.get(values.dtype.kind, ColumnType.TEXT)


def to_float_values(values: pd.Series) -> FloatArray | None:
    """Convert numbers or booleans to floats, with NaN for missing values. Return `None` for other types."""
    is_numeric = get_column_type(values) in (ColumnType.NUMBER, ColumnType.BOOLEAN)
    return values.to_numpy(float, na_value=np.nan) if is_numeric else None


class FrameParser:
    """Parses the untyped columns of one frame: strings, Python objects and categories.

    Args:
        frame: The frame. Its text columns are evidence for an ambiguous decimal mark.
        decimal: The decimal mark, or `None` to infer it.
        date_order: "dmy", "mdy", or `None` to infer it.

    Attributes:
        notes: A note on each conversion that changed a column's meaning.
    """

    def __init__(
        self, frame: pd.DataFrame, decimal: str | None = None, date_order: str | None = None
    ) -> None:
        validate_format_options(decimal, date_order)
        self.notes: list[str] = []
        samples = (
            _to_text_cells(values.iloc[:SAMPLE_SIZE]) for _, values in frame.items() if _is_text(values)
        )
        self._text_parser = TextColumnParser(
            samples,
            range(1, len(frame) + 1),
            self.notes,
            decimal=decimal,
            date_order=date_order,
            skip_option="exclude",
        )

    def parse_column(
        self, values: pd.Series, codes: Sequence[MissingCode] = (), is_required: bool = False
    ) -> pd.Series:
        """Return a column in the dtype of its inferred type, with `codes` as missing values.

        Raises:
            AmbiguousColumnError: As `TextColumnParser.parse_column` does.
        """
        values = _convert_typed_objects(values)
        # In a frame, unlike a file, a categorical column is text on purpose.
        is_parsable = _is_text(values) and not isinstance(values.dtype, pd.CategoricalDtype)
        if is_parsable and _infer_type_from_sample(values, codes) is not ColumnType.TEXT:
            values = self._parse_text(values, codes, is_required)
        return mask_missing_numbers(values, codes)

    def parse_dates(self, values: pd.Series) -> pd.Series:
        """Parse a column of dates, even a categorical one. Any other text is returned unparsed."""
        values = _convert_typed_objects(values)
        is_date_text = _is_text(values) and _infer_type_from_sample(values, ()) is ColumnType.DATE
        return self._parse_text(values, (), is_required=False) if is_date_text else values

    def _parse_text(self, values: pd.Series, codes: Sequence[MissingCode], is_required: bool) -> pd.Series:
        note_count = len(self.notes)
        parsed = self._text_parser.parse_column(values.name, _to_text_cells(values), codes, is_required)
        if parsed is None:
            del self.notes[note_count:]  # it was text already, so nothing changed
            return values
        return pd.Series(parsed, name=values.name, copy=False)


def parse_numeric_column(values: pd.Series, codes: Sequence[MissingCode] = ()) -> FloatArray | None:
    """Parse one column as floats, with NaN for missing values. Return `None` if it is not numeric."""
    return to_float_values(FrameParser(values.to_frame()).parse_column(values, codes, is_required=True))


def _is_text(values: pd.Series) -> bool:
    return get_column_type(values) is ColumnType.TEXT


def _convert_typed_objects(values: pd.Series) -> pd.Series:
    """Convert the columns whose elements have a type although their dtype does not."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype == object:
        match pd.api.types.infer_dtype(values):
            case "floating" | "integer" | "mixed-integer-float" | "decimal" | "boolean":
                return values.where(values.notna(), np.nan).astype(float)
            case "date" | "datetime":
                return pd.to_datetime(values, utc=True)
    return values


def _infer_type_from_sample(values: pd.Series, codes: Sequence[MissingCode]) -> ColumnType:
    """Infer the type of a text column without converting all of it. Zero-padded codes such as 01234 are text."""
    observed = values.dropna()
    sample = mask_missing_text(_to_text_cells(observed.iloc[:: len(observed) // SAMPLE_SIZE + 1]), codes)
    return ColumnType.TEXT if match_cells(sample, r"0\d+").any() else infer_text_type(sample)


def _to_text_cells(values: pd.Series) -> pa.Array:
    return trim_cells(pa.chunked_array([pa.array(values.astype("str"), TEXT_TYPE)]).combine_chunks())
