"""Parsing of `--given` options into the conditions of a model."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklar.schema.specification import ColumnSchema

type _Value = float | str
type Condition = _Value | tuple[_Value | None, _Value | None]


def parse_conditions(items: Iterable[str], columns: Sequence[ColumnSchema]) -> dict[int, Condition]:
    """Parse `NAME=VALUE`, `NAME=LOW:HIGH` and `NAME=LOW..HIGH` into conditions by column index."""
    names, conditions = [str(column.name) for column in columns], {}
    for item in items:
        # Both a name and a label may contain "=".
        name = max((name for name in names if item.startswith(f"{name}=")), key=len, default=None)
        if name is None:
            raise ValueError(f"--given {item} must be NAME=VALUE, with a name among {', '.join(names)}.")
        if (index := names.index(name)) in conditions:
            raise ValueError(f"--given names {name} twice: specify an interval as {name}=LOW:HIGH.")
        conditions[index] = _parse_condition(item.removeprefix(f"{name}="), columns[index])
    return conditions


def _parse_condition(text: str, column: ColumnSchema) -> Condition:
    """Read `text` as one value if it is one, since labels and times contain colons, and otherwise as a range."""
    if column.is_nominal or (column.labels and _is_valid_value(text, column)):
        return text
    ranges = _list_ranges(text, "..", column)
    if not ranges and text.strip(":") == text and _is_valid_value(text, column):
        return _convert_value(text, column)
    ranges = ranges or _list_ranges(text, ":", column)
    if len(ranges) > 1:
        raise ValueError(f"--given {column.name}={text} is ambiguous: write the range as 'LOW .. HIGH'.")
    if ranges:
        return ranges[0]
    if column.labels:
        return text  # the model's error lists the labels
    noun = "numbers" if column.is_number else f"values of the type {column.type}"
    raise ValueError(
        f"--given takes {column.name}=VALUE or {column.name}=LOW..HIGH with {noun}, not {text!r}."
    )


def _list_ranges(text: str, separator: str, column: ColumnSchema) -> list[Condition]:
    """Split `text` at each occurrence of `separator` that leaves a value or nothing on both sides."""
    ranges: list[Condition] = []
    for match in re.finditer(f"(?={re.escape(separator)})", text):
        ends = text[: match.start()].strip(), text[match.start() + len(separator) :].strip()
        if all(not end or _is_valid_value(end, column) for end in ends):
            low, high = (_convert_value(end, column) if end else None for end in ends)
            ranges.append((low, high))
    return ranges


def _convert_value(text: str, column: ColumnSchema) -> _Value:
    return float(text) if column.is_number else text


def _is_valid_value(text: str, column: ColumnSchema) -> bool:
    try:
        encoded = float(column.encode(_convert_value(text, column)))
    except ValueError:
        return False
    return encoded >= 0 if column.labels else not math.isnan(encoded)
