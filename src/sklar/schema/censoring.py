"""Parsing the `censored=` argument."""

from collections.abc import Callable, Hashable

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column

type CensoringSpec = str | int | tuple[str, str | int]

CENSORING_KINDS = ("right", "left", "interval")


def parse_censoring_spec(spec: CensoringSpec) -> tuple[str, Hashable]:
    """Return the kind of censoring and the column that records it, from `"flag"` or `("left", "flag")`."""
    kind, source = spec if isinstance(spec, tuple | list) and len(spec) == 2 else ("right", spec)
    if kind not in CENSORING_KINDS or not isinstance(source, str | int | np.integer):
        raise ValueError(
            "censored must map each column to the name of its flag column, to ('left', flag column) "
            f"or to ('interval', column of upper bounds), not to {spec!r}."
        )
    return kind, source


def create_censored_column(
    name: Hashable, spec: CensoringSpec, read_column: Callable[[Hashable], FloatArray]
) -> Column:
    """Create the column `name`, with the interval that contains each of its true values."""
    kind, source = parse_censoring_spec(spec)
    values, source_values = read_column(name), read_column(source)
    if kind == "interval":
        lower = np.where(np.isnan(values), -np.inf, values)
        upper = np.where(np.isnan(source_values), np.inf, source_values)
        if (is_invalid := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            raise ValueError(
                f"In row {is_invalid.argmax() + 1}, {name!r} is above its upper bound in {source!r}."
            )
        intervals = IntervalData(lower, upper)
        values = np.where(intervals.is_missing, np.nan, np.where(np.isinf(lower), upper, lower))
        return Column(name, values, intervals)
    if (is_invalid := ~np.isin(source_values, [0, 1]) & ~np.isnan(values)).any():
        raise ValueError(
            f"Column {source!r} must be 1 where {name!r} is censored and 0 where it is not, "
            f"but row {is_invalid.argmax() + 1} has {source_values[is_invalid][0]:g}."
        )
    is_censored = source_values == 1
    lower = np.where(is_censored & (kind == "left"), -np.inf, values)
    upper = np.where(is_censored & (kind == "right"), np.inf, values)
    return Column(name, values, IntervalData(lower, upper).mark_missing(np.isnan(values)))
