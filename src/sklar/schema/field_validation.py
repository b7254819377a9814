"""The values that the fields of a `ColumnSchema` may hold, all of which a model file can store."""

import math
import re
import zoneinfo
from collections.abc import Iterable

import numpy as np

type Label = bool | int | float | str

LABEL_TYPES = ("nominal", "ordinal", "boolean")
TIME_TYPES = ("datetime", "time", "duration")
#: The plural noun for the values of each type of column.
NOUNS_BY_TYPE = dict.fromkeys(LABEL_TYPES, "labels") | {
    "number": "numbers",
    "datetime": "dates",
    "time": "times of day",
    "duration": "durations",
}

MICROSECONDS_BY_RESOLUTION = {
    "day": 86_400_000_000,
    "hour": 3_600_000_000,
    "minute": 60_000_000,
    "second": 1_000_000,
    "millisecond": 1000,
    "microsecond": 1,
}
MONTH_RESOLUTIONS = ("month", "month end")
CALENDAR_RESOLUTIONS = (*MONTH_RESOLUTIONS, "day")

_UNIT = r"\[[mun]?s\]"
_DTYPE_PATTERNS = {
    "number": r"(u?int|U?Int)(8|16|32|64)|float(16|32|64)|Float(32|64)|(u?int(8|16|32|64)|float|double)\[pyarrow\]",
    "datetime": rf"date|datetime64{_UNIT}|period\[[A-Za-z]+(-[A-Z]{{3}})?\]"
    rf"|(date32|date64|timestamp{_UNIT})\[pyarrow\]",
    "time": r"time|(time32\[m?s\]|time64\[[un]s\])\[pyarrow\]",
    "duration": rf"timedelta64{_UNIT}|duration{_UNIT}\[pyarrow\]",
}
_LABEL_DTYPE_PATTERN = (
    rf"{'|'.join(_DTYPE_PATTERNS.values())}|object|str|string|bool|boolean|(bool|string|large_string)\[pyarrow\]"
    rf"|interval\[(int|float)64, (left|right|both|neither)\]|datetime64\[[mun]?s, (UTC[-+:\d]*|[A-Z][-+\w/]*)\]"
)


def to_label(value: object) -> Label:
    """Convert a value to a Python boolean, number or string. A value of any other type becomes its text."""
    if isinstance(value, np.bool_ | np.number | np.str_) and not isinstance(value, np.timedelta64):
        value = value.item()
    return (
        value if isinstance(value, Label.__value__) and type(value).__module__ == "builtins" else str(value)
    )


def validate_labels(values: object, argument: str) -> tuple[Label, ...]:
    """Convert `values` to distinct labels, none of which is missing."""
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise ValueError(f"{argument} must be a list, not {values!r}.")
    items = list(values)
    if any(item is None or (isinstance(item, float) and math.isnan(item)) for item in items):
        raise ValueError(f"{argument} must not hold a missing value.")
    labels = tuple(map(to_label, items))
    if len(set(labels)) < len(labels):
        raise ValueError(f"{argument} must be distinct.")
    return labels


def is_valid_dtype(dtype: object, column_type: str) -> bool:
    """Return whether a column of `column_type` can be decoded to `dtype`."""
    pattern = _DTYPE_PATTERNS.get(column_type, _LABEL_DTYPE_PATTERN)
    return isinstance(dtype, str) and re.fullmatch(pattern, dtype) is not None


def is_valid_time_zone(name: object) -> bool:
    """Return whether `name` is an IANA time zone, or a fixed offset such as "UTC+01:00"."""
    if not isinstance(name, str):
        return False
    try:
        return bool(re.fullmatch(r"UTC([-+]([01]\d|2[0-3]):[0-5]\d)?", name) or zoneinfo.ZoneInfo(name))
    except ValueError, KeyError, OSError:
        return False
