"""Formatting of names, numbers and lists for the report's sentences."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from sklar.plots.style import format_column_label
from sklar.results import Table

_AMOUNT_WITH_EXPONENT = re.compile(r"(?<=[= (\[])-?\d(\.\d+)?e\+(0[5-9]|1[0-4])\b")


def format_column_name(column: Hashable) -> str:
    """Format a column's name for use in a sentence."""
    return format_column_label(column, 80)


def format_column_list(columns: Iterable[Hashable], max_count: int = 5) -> str:
    """Join names as in "a, b and c", or "a, b, c and 4 more"."""
    names = [format_column_name(column) for column in columns]
    if len(names) > max_count + 1:
        names[max_count:] = [f"{len(names) - max_count} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def select_notes(conditions: Mapping[str, object]) -> list[str]:
    """Return the notes whose conditions are true."""
    return [note for note, condition in conditions.items() if condition]


def format_count(count: int, noun: str) -> str:
    """Format a count as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def format_percentage(fraction: float) -> str:
    """Format a fraction as a percentage that is never rounded to 0% or 100%."""
    return "under 1%" if fraction < 0.005 else "over 99%" if fraction > 0.995 else f"{fraction:.0%}"


def expand_exponents(message: str) -> str:
    """Write the amounts in a message of the library in full: 1.01644e+06 as 1,016,440."""
    return _AMOUNT_WITH_EXPONENT.sub(lambda match: f"{float(match[0]):,.0f}", message)


def expand_margin_exponents(table: Table) -> Table:
    """Apply `expand_exponents` to a table's column "margin", if it has one."""
    rows = [
        [
            expand_exponents(cell) if name == "margin" and isinstance(cell, str) else cell
            for name, cell in zip(table.columns, row, strict=True)
        ]
        for row in table.rows
    ]
    return replace(table, rows=rows)
