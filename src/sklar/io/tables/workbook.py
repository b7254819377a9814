"""Reading one sheet of a workbook as a grid of text cells."""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from sklar.core.errors import OptionError
from sklar.core.extras import import_optional
from sklar.core.notes import OptionNote
from sklar.io.tables.grid import Grid, validate_shape
from sklar.schema.patterns import TEXT_TYPE, trim_cells

_MAX_NOTE_ROW_COUNT = 50


def read_workbook_grid(data: bytes, sheet: str | int | None, decimal: str, notes: list[str]) -> Grid:
    """Format one sheet's cells as text, so that titles and invalid cells are handled as in delimited text."""
    calamine = import_optional("python_calamine", "tables")
    workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = workbook.sheet_names
    listing = ", ".join(map(repr, names))
    load_sheet = functools.cache(functools.partial(workbook.get_sheet_by_name, load_merged_cells=False))
    if sheet is None:
        visible_names = [
            metadata.name
            for metadata in workbook.sheets_metadata
            if metadata.visible == calamine.SheetVisibleEnum.Visible
            and metadata.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        sheet = _select_data_sheet(visible_names, load_sheet, listing)
        if len(names) > 1:
            notes.append(
                OptionNote(f"Read the sheet {sheet!r} of {listing}; {{sheet}} selects another.", sheet=None)
            )
    elif sheet not in names:
        if not (str(sheet).isdecimal() and 1 <= int(sheet) <= len(names)):
            raise ValueError(f"It has no sheet {sheet!r}, only {listing}.")
        sheet = names[int(sheet) - 1]
    last_row, last_column = load_sheet(sheet).end or (0, 0)
    validate_shape(last_row + 1, last_column + 1)
    rows = load_sheet(sheet).to_python(skip_empty_area=False, preserve_errors=True)
    columns = (
        [
            cell.value if isinstance(cell, calamine.CellError) else _format_cell(cell, decimal)
            for cell in cells
        ]
        for cells in zip(*rows, strict=True)
    )
    arrays = [trim_cells(pa.array(column, TEXT_TYPE)) for column in columns]
    if not arrays:
        raise ValueError("It is empty.")
    return Grid(arrays, np.full(len(rows), len(arrays)))


def _select_data_sheet(visible_names: list[str], load_sheet: Callable[[str], Any], listing: str) -> str:
    """Return the name of the only visible sheet that is neither empty nor a note."""
    names = [name for name in visible_names if load_sheet(name).height]
    if len(names) > 1:
        names = [name for name in names if not _is_note_sheet(load_sheet(name))]
    if len(names) != 1:
        problem = "Several sheets have data" if names else "No visible sheet has a table"
        raise OptionError(f"{problem}: set {{sheet}} to one of {listing}.", sheet=None)
    return names[0]


def _is_note_sheet(sheet: Any) -> bool:
    """Return whether a sheet is one short column of text."""
    is_short_column = sheet.width == 1 and sheet.height <= _MAX_NOTE_ROW_COUNT
    return is_short_column and all(isinstance(cell, str) for (cell,) in sheet.to_python())


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)
