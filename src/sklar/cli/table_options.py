"""The options of every command that reads a table."""

import functools
from collections.abc import Callable
from typing import Any

import click

_SEPARATOR_ALIASES = {"tab": "\t", r"\t": "\t", "space": " "}


def _group_codes_by_column(
    _: click.Context, __: click.Parameter, codes: tuple[str, ...]
) -> dict[str | None, list[str]]:
    """Group `CODE` and `COLUMN=CODE` by column, with `None` for every column."""
    grouped: dict[str | None, list[str]] = {}
    for item in codes:
        column, _equals, code = item.rpartition("=")
        grouped.setdefault(column or None, []).append(code)
    return grouped


_OPTION_SETTINGS: dict[str, dict[str, Any]] = {
    "missing": {
        "metavar": "[COLUMN=]CODE",
        "multiple": True,
        "callback": _group_codes_by_column,
        "help": "A code for a missing value, such as -99. Repeatable.",
    },
    "text": {
        "metavar": "COLUMN",
        "multiple": True,
        "help": "Keep this column as text, such as codes with leading zeros. Repeatable.",
    },
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook, by name or number."},
    "header": {
        "metavar": "ROW",
        "type": click.IntRange(0),
        "help": "The row of column names, or 0 for none.",
    },
    "separator": {
        "metavar": "CHARACTER",
        "callback": lambda _, __, value: _SEPARATOR_ALIASES.get(value, value),
        "help": "The character between cells, such as ';', tab or space.",
    },
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "date_order": {"type": click.Choice(["dmy", "mdy"]), "help": "How to read dates such as 01/02/2024."},
    "encoding": {"metavar": "NAME", "help": "The text's encoding, such as cp1251."},
}


def table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `read_table`'s options to a command, which receives the specified ones as the dict `table`."""

    @functools.wraps(command)
    def call_with_table_options(*args: Any, **options: object) -> Any:
        values = {name: options.pop(f"table_{name}") for name in _OPTION_SETTINGS}
        table = {name: value for name, value in values.items() if value not in (None, (), {})}
        return command(*args, table=table, **options)

    for name, settings in reversed(_OPTION_SETTINGS.items()):
        click.option(f"--{name.replace('_', '-')}", f"table_{name}", **settings)(call_with_table_options)
    return call_with_table_options
