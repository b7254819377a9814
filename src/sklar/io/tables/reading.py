"""`sklar.read_table`."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sklar.core.notes import MissingHeaderNote, OptionNote
from sklar.io.errors import UnknownColumnError, wrap_read_errors
from sklar.io.sources import Source, get_source_name, read_bytes
from sklar.io.tables.delimited import convert_to_utf8, read_text_grid
from sklar.io.tables.grid import map_columns
from sklar.io.tables.layout import find_layout, make_names_unique
from sklar.io.tables.number_blocks import parse_number_blocks
from sklar.io.tables.parquet import read_parquet_columns
from sklar.io.tables.totals import select_data_rows
from sklar.io.tables.workbook import read_workbook_grid
from sklar.numerics.types import IntArray
from sklar.schema.arguments import to_list, validate_column_names
from sklar.schema.dates import convert_numeric_dates, is_date_name
from sklar.schema.missing import MissingCode, MissingSpec, mask_missing_numbers, resolve_missing_codes
from sklar.schema.text_columns import (
    AmbiguousColumnError,
    TextColumnParser,
    to_text_array,
    validate_format_options,
)

MAX_BYTES = 2**31
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    source: Source,
    *,
    name: str | None = None,
    columns: Collection[str] | None = None,
    text: Collection[str] = (),
    missing: MissingSpec = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    date_order: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, a workbook or Parquet, and parse its numbers, dates and booleans.

    Titles, units, totals and empty rows are skipped.

    Args:
        source: A path, `"-"` for standard input, or a file's bytes.
        name: The source's name in messages.
        columns: The required columns. The others are read too, but stay text if they are ambiguous.
        text: Columns to keep as text.
        missing: Additional missing-value codes: one, a list, or a dict of either by column.
        sheet: A workbook's sheet, by name or by number from 1. It is required if several sheets have data.
        separator: The character between cells. By default it is detected.
        decimal: The decimal mark, `"."` or `","`. By default it is inferred.
        encoding: The text encoding. It is required unless the text is Unicode or Windows-1252.
        header: The number of the row of column names, from 1, or 0 if there is none. By default it is detected.
        date_order: `"dmy"` or `"mdy"`, for dates such as 01/02/2024. By default it is inferred.

    Returns:
        A pandas frame. Its `attrs["notes"]` lists the skipped rows and the conversions.

    Raises:
        ValueError: If the file is corrupt or too large, a column has a few invalid cells, or a sheet, subtotal,
            decimal mark or date is ambiguous. The message names the cell and the option that resolves it.
        OSError: If the path does not exist or is not readable.
        ModuleNotFoundError: If the file is a workbook and the `tables` extra is not installed.
    """
    frame = _read_frame(
        source,
        name=name,
        columns=columns,
        text=text,
        missing=missing,
        sheet=sheet,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        header=header,
        date_order=date_order,
    )
    pa.default_memory_pool().release_unused()  # otherwise Arrow retains the memory of the text cells
    return frame


def read_passthrough_table(source: Source, columns: Collection[str], **options: Any) -> pd.DataFrame:
    """Parse `columns` as `read_table` does with `options`, and keep the other columns, row names too, verbatim."""
    return _read_frame(source, columns=columns, is_passthrough=True, **options)


def read_numeric_table(source: Source, **options: Any) -> pd.DataFrame:
    """Read a table as `read_table` does with `options`, except that zero-padded digits such as 045 are numbers."""
    return _read_frame(source, has_padded_codes=False, **options)


def _read_frame(
    source: Source,
    *,
    columns: Collection[str] | None = None,
    name: str | None = None,
    text: Collection[str] = (),
    missing: MissingSpec = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    date_order: str | None = None,
    is_passthrough: bool = False,
    has_padded_codes: bool = True,
) -> pd.DataFrame:
    _validate_layout_options(separator, header)
    validate_format_options(decimal, date_order)
    notes: list[str] = []
    required = None if columns is None else to_list(columns)
    with wrap_read_errors(name or get_source_name(source), "a table"):
        raw = _read_raw_table(
            read_bytes(source, MAX_BYTES), sheet, separator, decimal, encoding, header, notes
        )
        parser = TextColumnParser(
            [column for column in raw.columns.values() if isinstance(column, pa.Array)],
            raw.row_numbers,
            notes,
            separator=raw.separator,
            decimal=decimal,
            date_order=date_order,
            has_padded_codes=has_padded_codes,
        )
        frame = _parse_columns(raw, parser, required, to_list(text), missing)
        has_row_numbers = raw.has_row_names and frame.dtypes.iloc[0].kind == "i"
        is_data = select_data_rows(frame.iloc[:, 1:] if has_row_numbers else frame, raw.row_numbers, notes)
    if is_passthrough:
        for column_name, cells in raw.columns.items():
            if column_name not in (required or ()):
                frame[column_name] = cells.to_pandas() if isinstance(cells, pa.Array) else cells
    if not is_data.all():
        frame = frame[is_data].reset_index(drop=True)
    if raw.has_row_names and not is_passthrough:
        frame = _set_row_names(frame)
    frame.attrs["notes"] = notes
    return frame


class _RawTable(NamedTuple):
    """Columns by name, as Arrow text unless the file declares their types, and the file's row numbers."""

    columns: dict[str, pa.Array | pd.Series]
    row_numbers: IntArray
    separator: str | None = None
    has_row_names: bool = False


def _validate_layout_options(separator: str | None, header: int | None) -> None:
    if separator is not None and not (isinstance(separator, str) and re.fullmatch(r'[^"\r\n]', separator)):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    if header is not None and not (isinstance(header, int | np.integer) and header >= 0):
        raise ValueError(f"header must be a row number from 1, or 0 for no header, not {header!r}.")


def _read_raw_table(
    data: bytes,
    sheet: str | int | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    header: int | None,
    notes: list[str],
) -> _RawTable:
    if data.startswith(_PARQUET_SIGNATURE) and data.endswith(_PARQUET_SIGNATURE):
        columns, has_row_names = read_parquet_columns(data, notes)
        row_count = len(next(iter(columns.values())))
        return _RawTable(columns, np.arange(1, row_count + 1), has_row_names=has_row_names)
    if data.startswith(_WORKBOOK_SIGNATURES):
        grid = read_workbook_grid(data, sheet, decimal or ".", notes)
    else:
        data = convert_to_utf8(data, encoding, notes)
        grid = read_text_grid(data, separator)
    del data
    layout = find_layout(grid, header, notes)
    names = make_names_unique(layout.names or [""] * len(layout.columns), notes)
    if not layout.names and header is None:
        notes.append(
            MissingHeaderNote(
                "Found no header, so the columns are x1, x2, ...; if there is one, set {header}.",
                header=None,
            )
        )
    has_row_names = len(layout.names) > 1 and layout.names[0] in ("", "Unnamed: 0")
    return _RawTable(
        dict(zip(names, layout.columns, strict=True)), layout.row_numbers, grid.separator, has_row_names
    )


def _parse_columns(
    raw: _RawTable,
    parser: TextColumnParser,
    required: list[str] | None,
    text: list[str],
    missing: MissingSpec,
) -> pd.DataFrame:
    validate_column_names(required or (), raw.columns, "columns")
    for name in text:
        try:
            validate_column_names([name], raw.columns, "{text}")
        except ValueError as error:
            raise UnknownColumnError(str(error), text=None, column=name) from None
    codes = resolve_missing_codes(missing, raw.columns)

    blocks = list(
        parse_number_blocks(
            {name: cells for name, cells in raw.columns.items() if isinstance(cells, pa.Array)},
            {name for name in raw.columns if name in text or codes[name] or is_date_name(name)},
            parser.decimal,
        )
    )
    parsed_names = {name for block in blocks for name in block.columns.tolist()}
    names = [name for name in raw.columns if name not in parsed_names]

    def parse_named_column(name: str) -> tuple[pd.Series, list[str]]:
        cells, column_parser = raw.columns[name], parser.copy_without_notes()
        if not isinstance(cells, pa.Array):
            series = cells.astype("string") if name in text else cells
        elif name in text:
            series = pd.Series(to_text_array(cells, codes[name]), copy=False)
        else:
            series = _parse_cells(column_parser, name, cells, codes[name], required)
        series = convert_numeric_dates(name, mask_missing_numbers(series, codes[name]), column_parser.notes)
        return series.copy(), column_parser.notes  # a view of Arrow's memory is read-only

    results = map_columns(parse_named_column, names, len(raw.row_numbers))
    parser.notes.extend(note for _, notes in results for note in notes)
    frame = pd.DataFrame({name: series for name, (series, _) in zip(names, results, strict=True)}, copy=False)
    return pd.concat([*blocks, frame], axis=1)[list(raw.columns)] if blocks else frame


def _parse_cells(
    parser: TextColumnParser, name: str, cells: pa.Array, codes: list[MissingCode], required: list[str] | None
) -> pd.Series:
    """Parse a column. If it is ambiguous and only other columns are `required`, keep it as text."""
    values = None
    try:
        values = parser.parse_column(name, cells, codes, name in (required or ()))
    except AmbiguousColumnError as error:
        if required is None or name in required:
            raise
        parser.notes.append(OptionNote(f"Kept as text: {error.template}", **error.options))
    return pd.Series(to_text_array(cells, codes) if values is None else values, copy=False)


def _set_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Use the unnamed first column, as R and pandas write it, as the index. Dates and floats stay a column."""
    name = frame.columns[0]
    if frame[name].dtype.kind == "M":
        return frame if "date" in frame else frame.rename(columns={name: "date"})
    if frame[name].dtype.kind == "f":
        return frame
    return frame.set_axis(pd.Index(frame.pop(name).to_numpy()))
