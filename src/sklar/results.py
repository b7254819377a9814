"""Results that print as tables: as text in a terminal, as HTML in Jupyter, as JSON for programs."""

import html
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
class Table:
    """A titled table with notes below it. Cells are numbers, text, or `None` for a blank."""

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    notes: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        """Return the rows as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(list(self.rows), columns=list(self.columns))

    def to_dict(self) -> dict[str, Any]:
        """Convert to values that `json.dumps` accepts. Non-finite numbers become `None`."""
        rows = [dict(zip(self.columns, map(to_json_value, row), strict=True)) for row in self.rows]
        return {"title": self.title, "rows": rows, "notes": list(self.notes)}

    def __repr__(self) -> str:
        cells = self.cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        justifiers = [str.rjust if numeric else str.ljust for numeric in self._flag_numeric_columns()]
        body = [
            "  ".join(
                justify(cell, width) for cell, justify, width in zip(row, justifiers, widths, strict=True)
            )
            for row in cells
        ]
        return "\n".join([self.title, *(f"  {line}".rstrip() for line in [*body, *self.notes])])

    def _repr_html_(self) -> str:
        alignments = ["right" if numeric else "left" for numeric in self._flag_numeric_columns()]
        rows = [
            "".join(
                f'<{tag} style="text-align:{alignment}">{html.escape(cell)}</{tag}>'
                for cell, alignment in zip(row, alignments, strict=True)
            )
            for index, row in enumerate(self.cells(group_digits=True))
            for tag in ["td" if index else "th"]
        ]
        table = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if rows else ""
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<h4>{html.escape(self.title)}</h4>{table}{notes}"

    def cells(self, group_digits: bool = False) -> list[list[str]]:
        """Format the header and the rows as text. `group_digits` gives large amounts thousands separators."""
        columns = map(
            _format_grouped_column if group_digits else _format_column, zip(*self.rows, strict=True)
        )
        return (
            [list(map(_format_cell, self.columns)), *map(list, zip(*columns, strict=True))]
            if self.rows
            else []
        )

    def _flag_numeric_columns(self) -> list[bool]:
        return [any(isinstance(cell, Real) for cell in column) for column in zip(*self.rows, strict=True)]


class Result:
    """Base of every result: a `@frozen` subclass supplies `tables`, and inherits every output format."""

    def tables(self) -> list[Table]:
        """List the tables that the result prints.

        Returns:
            Tables with a `title`, `columns`, `rows` and `notes`, and a `to_frame` method.
        """
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Export the result.

        Returns:
            Values that `json.dumps` accepts, with the printed tables under `"tables"`.
        """
        return {"tables": [table.to_dict() for table in self.tables()]}

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.tables()))

    def _repr_html_(self) -> str:
        return "\n".join(table._repr_html_() for table in self.tables())


def _format_column(cells: Sequence[object]) -> list[str]:
    """Align large numbers on two decimals, unless a small number in the column would lose its digits."""
    magnitudes = [abs(cell) for cell in cells if isinstance(cell, float) and cell and math.isfinite(cell)]
    is_aligned = bool(magnitudes) and min(magnitudes) >= 1 and 100 <= max(magnitudes) < 1e9
    return [f"{cell:.2f}" if is_aligned and isinstance(cell, float) else _format_cell(cell) for cell in cells]


def _format_grouped_column(cells: Sequence[Any]) -> list[str]:
    """Format like `_format_column`, but write 1016440.3 as 1,016,440. Years and postal codes are too small for it."""
    magnitudes = [abs(float(cell)) if isinstance(cell, Real) else 0 for cell in cells]
    if not any(1e5 <= magnitude < 1e15 for magnitude in magnitudes):
        return _format_column(cells)
    return [
        f"{cell:,.0f}" if 1e3 <= magnitude < 1e15 else _format_cell(cell)
        for cell, magnitude in zip(cells, magnitudes, strict=True)
    ]


def _format_cell(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "yes" if cell else "no"
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return f"{cell:.2f}" if 100 <= abs(float(cell)) < 1e9 else f"{cell:.4g}"
    return str(cell)


def to_json_value(cell: object) -> int | float | str | None:
    """Convert a table cell to a JSON scalar. A non-finite number becomes `None`."""
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    return cell if cell is None or isinstance(cell, int | str) else str(cell)
