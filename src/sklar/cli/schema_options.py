"""The options of `sklar fit` that override the inferred schema."""

import csv
import functools
from collections.abc import Callable
from typing import Any

import click

_TYPES = ("number", "nominal", "ordinal", "boolean", "datetime", "time", "duration", "identifier")

type _Settings = dict[str, Any]


def _to_number_or_text(text: str) -> float | str:
    """Convert a number. The schema itself parses dates, times and durations."""
    try:
        return float(text)
    except ValueError:
        return text.strip()


def _parse_type(text: str) -> _Settings:
    if text not in _TYPES:
        raise ValueError(f"TYPE must be one of {', '.join(_TYPES)}")
    return {"type": text}


def _parse_order(text: str) -> _Settings:
    return {
        "type": "ordinal",
        "labels": [label.strip() for label in next(csv.reader([text], skipinitialspace=True))],
    }


def _parse_bounds(text: str) -> _Settings:
    ends = text.split(".." if ".." in text else ":")
    if len(ends) != 2 or not any(map(str.strip, ends)):
        raise ValueError("expected COLUMN=LOW:HIGH, or COLUMN=LOW..HIGH if a bound contains a colon")
    return {
        key: _to_number_or_text(end) for key, end in zip(("lower", "upper"), ends, strict=True) if end.strip()
    }


# The metavariable, the parser and the help text of each option.
_OPTIONS: dict[str, tuple[str, Callable[[str], _Settings], str]] = {
    "type": ("COLUMN=TYPE", _parse_type, f"Set a column's type: {', '.join(_TYPES)}."),
    "order": (
        "COLUMN=A,B,...",
        _parse_order,
        "Make a column ordinal, with these labels in increasing order.",
    ),
    "bounds": (
        "COLUMN=LOW:HIGH",
        _parse_bounds,
        "Set inclusive bounds. Either is optional, and inf is none.",
    ),
    "step": (
        "COLUMN=STEP",
        lambda text: {"step": _to_number_or_text(text)},
        "Set the spacing of a column's values, or 0 for none.",
    ),
}


def _merge_settings(schema: dict[str, _Settings], item: str, parse: Callable[[str], _Settings]) -> None:
    # A label may contain "=", as "<=50K" does, and otherwise only a column's name may.
    column, _equals, text = item.partition("=") if parse is _parse_order else item.rpartition("=")
    if not (column and text):
        raise ValueError("expected a column, '=' and a value")
    settings = schema.setdefault(column, {})
    for key, value in parse(text).items():
        if settings.setdefault(key, value) != value:
            raise ValueError(f"an earlier option sets the {key} of {column} to {settings[key]}")


def schema_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, which receives them as the dict `schema` of settings by column."""

    @functools.wraps(command)
    def call_with_schema(*args: Any, **options: Any) -> Any:
        schema: dict[str, _Settings] = {}
        for name, (_metavar, parse, _help) in _OPTIONS.items():
            for item in options.pop(f"schema_{name}"):
                try:
                    _merge_settings(schema, item, parse)
                except ValueError as error:
                    raise click.BadParameter(f"{item!r}: {error}.", param_hint=f"--{name}") from None
        return command(*args, schema=schema, **options)

    for name, (metavar, _parse, text) in reversed(_OPTIONS.items()):
        click.option(
            f"--{name}", f"schema_{name}", metavar=metavar, multiple=True, help=f"{text} Repeatable."
        )(call_with_schema)
    return call_with_schema
