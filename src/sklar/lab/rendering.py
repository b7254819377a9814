"""The HTML of the values that a script prints. All text is escaped."""

import html
from dataclasses import replace
from numbers import Real

import pandas as pd

from sklar.lab.option_labels import format_with_controls
from sklar.report.formatting import expand_margin_exponents
from sklar.results import Result, Table

_MAX_COLUMN_COUNT = 30
_MIN_GROUPED_MAGNITUDE, _MAX_GROUPED_MAGNITUDE = 1e5, 1e15  # years and postal codes are below the minimum


def render_html(*values: object) -> str:
    """Render the arguments of `print`: a result or a data frame as tables, and anything else as text."""
    match values:
        case [pd.DataFrame() as frame]:
            return _render_frame(frame)
        case [Result() as result]:
            return "".join(map(_render_table, result.tables()))
    return f"<p>{html.escape(' '.join(map(format_with_controls, values)))}</p>"


def _render_table(table: Table) -> str:
    return replace(
        expand_margin_exponents(table), notes=list(map(format_with_controls, table.notes))
    )._repr_html_()


def _render_frame(frame: pd.DataFrame) -> str:
    return frame.apply(_format_column).to_html(border=0, max_cols=_MAX_COLUMN_COUNT)


def _format_column(cells: pd.Series) -> pd.Series:
    """Format cells of any types. If one number is large, all get thousands separators."""
    if cells.dtype.kind in "mM":
        return cells.astype(str).fillna("")
    cells = cells.astype(object)
    is_grouped = any(_is_number(cell) and abs(cell) >= _MIN_GROUPED_MAGNITUDE for cell in cells)
    format_number = _format_grouped_number if is_grouped else "{:.6g}".format
    texts = cells.map(lambda cell: format_number(cell) if _is_number(cell) else str(cell), na_action="ignore")
    return texts.astype(object).fillna("")


def _format_grouped_number(value: float) -> str:
    is_whole = _MIN_GROUPED_MAGNITUDE <= abs(value) < _MAX_GROUPED_MAGNITUDE or isinstance(value, int)
    return f"{round(value):,}" if is_whole else f"{value:,.6g}"


def _is_number(cell: object) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)
