"""Time series columns: the tests for a unit root and for serial dependence, differences and log-returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from sklar.core.errors import OptionError
from sklar.core.notes import SerialDependenceNote
from sklar.inference.serial_dependence import serial_dependence
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.arguments import validate_column_names
from sklar.schema.column import Column
from sklar.schema.frequency_table import count_decimal_places
from sklar.schema.identifiers import detect_time_index, is_calendar_field
from sklar.schema.time_axis import is_monotonic

type TransformSpec = str | Mapping[Hashable, str] | None

MAX_DUPLICATE_DATE_FRACTION = 0.2
_MIN_SERIAL_ROW_COUNT, _MAX_SERIAL_ROW_COUNT = 30, 5000
_SERIAL_ALPHA, _MIN_SERIAL_CORRELATION = 0.001, 0.06
_MAX_RETURN_STATISTIC = 0.35
TRANSFORMS = ("none", "diff", "log-return")
_TRANSFORM_ALIASES = {
    "none": "none",
    "diff": "diff",
    "difference": "diff",
    "logreturn": "log-return",
    "logdiff": "log-return",
}


def resolve_transforms(transform: TransformSpec, columns: Sequence[Column]) -> dict[Hashable, str]:
    """Return the transform of each column that has one. In a mapping, the key `None` gives the default."""
    by_column: dict[Hashable, str | None] = (
        dict(transform) if isinstance(transform, Mapping) else {None: transform}
    )
    default = by_column.pop(None, None)
    validate_column_names(by_column, [column.name for column in columns], "transform")
    kinds = {c.name: by_column.get(c.name, default if is_measurement(c) else None) for c in columns}
    return {name: _normalize_name(kind) for name, kind in kinds.items() if kind is not None}


def is_measurement(column: Column) -> bool:
    """Return whether a column holds numbers that are measured over time, and are not a time index."""
    return column.schema.is_number and detect_time_index(column) is None


def check_unit_roots(columns: Sequence[Column], order: IntArray, is_dated: bool) -> list[str]:
    """Raise `OptionError` if dated columns may have a unit root. For undated ones, return a note."""
    # A calendar field, such as the month of each row, is autocorrelated by construction.
    integrated = [
        c for c in columns if is_measurement(c) and not is_calendar_field(c) and has_unit_root(c, order)
    ]
    if integrated and is_dated:
        raise create_unit_root_error(integrated)
    # Sorting a table by a column makes that column autocorrelated, which is harmless.
    if unsorted := [str(c.name) for c in integrated if not is_monotonic(c.values)]:
        return [
            f"The rows of {_join_names(unsorted)} are strongly autocorrelated. If they are a time series, "
            "dependence between such columns can be spurious: consider the transform 'diff' or 'log-return'."
        ]
    return []


def describe_serial_dependence(
    columns: Sequence[Column], order: IntArray, times: FloatArray | None
) -> list[str]:
    """Return a note if successive rows clearly depend on each other, which a model of independent rows ignores.

    Args:
        columns: The modelled columns, after any transform.
        order: Their row indices in chronological order.
        times: The time of each row in that order. Without times, only columns that resemble returns are examined,
            since the order of other rows may mean nothing.
    """
    rows = order[-_MAX_SERIAL_ROW_COUNT:]
    measured = [
        c for c in columns if c.schema.is_number and (times is not None or _resembles_returns(c, rows))
    ]
    measured = [c for c in measured if is_measurement(c) and not is_calendar_field(c)]
    is_panel = times is not None and (np.diff(times) == 0).mean() > MAX_DUPLICATE_DATE_FRACTION
    if is_panel or not measured or rows.size < _MIN_SERIAL_ROW_COUNT:
        return []
    result = serial_dependence(np.transpose([column.values[rows] for column in measured]))
    strengths = np.array([np.nan_to_num(np.abs(lags)).max(axis=0) for lags in (result.level, result.spread)])
    level, spread = result.dependent(_SERIAL_ALPHA) & (strengths >= _MIN_SERIAL_CORRELATION)
    findings = [
        f"{finding} in {_join_names([str(column.name) for column in compress(measured, mask)])}"
        for finding, mask in (("autocorrelation", level), ("volatility clustering", spread))
        if mask.any()
    ]
    if not findings or (times is None and not spread.any()):
        return []
    return [
        SerialDependenceNote(f"The rows have serial dependence: {'; '.join(findings)}."),
        SerialDependenceNote(
            "This model takes rows as independent, so its probabilities and risk are averages over the whole period, "
            "not forecasts of the next row, and its standard errors may be too small. To forecast from the latest "
            "state, use {time_series}.",
            time_series=None,
        ),
    ]


def _resembles_returns(column: Column, rows: IntArray) -> bool:
    """Return whether the values are centred near 0 and nearly uncorrelated, unlike those of a sorted table."""
    values = column.values[rows]
    values = values[~np.isnan(values)]
    if values.size < _MIN_SERIAL_ROW_COUNT or not np.ptp(values):
        return False
    is_centered = abs(np.sign(values).mean()) < _MAX_RETURN_STATISTIC
    return bool(is_centered and abs(_estimate_autocorrelation(values)) < _MAX_RETURN_STATISTIC)


def _normalize_name(kind: str) -> str:
    key = "".join(filter(str.isalpha, str(kind).lower())).removesuffix("s")
    if key not in _TRANSFORM_ALIASES:
        raise ValueError(f"transform must be 'log-return', 'diff' or 'none', not {kind!r}.")
    return _TRANSFORM_ALIASES[key]


def apply_transform(column: Column, kind: str, order: IntArray) -> Column:
    """Compute each row's change from its predecessor in `order`, with NaN for the first row."""
    if kind == "none":
        return column
    if not column.schema.is_number:
        raise ValueError(f"Column {column.name!r} does not hold numbers, so it cannot be transformed.")
    if column.intervals is not None:
        raise ValueError(f"Column {column.name!r} is censored, so it cannot be transformed.")
    levels = column.values[order]
    if kind == "log-return":
        validate_log_return_levels(column)
    changes = np.diff(levels) if kind == "diff" else np.log(levels[1:] / levels[:-1])
    if kind == "diff" and (decimals := count_decimal_places(column.frequencies.values)) is not None:
        changes = changes.round(decimals)  # so that equal changes stay tied
    values = np.full(levels.size, np.nan)
    values[order[1:]] = changes
    # A difference may be negative, or overflow a narrow dtype.
    dtype = "int64" if kind == "diff" and "int" in (column.schema.dtype or "").lower() else "float64"
    return Column(column.name, values, schema=replace(column.schema, dtype=dtype))


def validate_log_return_levels(column: Column) -> None:
    """Raise `ValueError` unless every observed value is positive."""
    if (column.values <= 0).any():
        raise ValueError(
            f"Column {column.name!r} has {np.nanmin(column.values):g}, and log-returns need positive values: "
            "use the transform 'diff' for it."
        )


def has_unit_root(column: Column, order: IntArray) -> bool:
    """Return whether a unit root cannot be rejected. A random walk has n(1 - ρ) < 25 in over 99% of samples."""
    if len(column.frequencies) < 8:
        return False
    size = column.observed_count
    white_noise_bound = 2.5 / np.sqrt(size)
    return _estimate_autocorrelation(column.values[order]) > max(1 - 25 / size, white_noise_bound, 0.6)


def _estimate_autocorrelation(values: FloatArray) -> float:
    """Estimate the lag-1 autocorrelation from von Neumann's ratio, which is robust to a trend."""
    values = values[~np.isnan(values)]
    values = values / np.abs(values).max()
    return float(1 - np.mean(np.diff(values) ** 2) / (2 * values.var()))


def create_unit_root_error(columns: list[Column]) -> OptionError:
    """Build the error that asks for a transform of `columns`."""
    is_positive = all(np.nanmin(column.values) > 0 for column in columns)
    return OptionError(
        f"The column{'s' * (len(columns) > 1)} {_join_names([repr(c.name) for c in columns])} may have a "
        "unit root, as a random walk does, which gives spurious dependence. Set {transform} to "
        + "'log-return' for prices, " * is_positive
        + "'diff' for changes, or 'none' to model the values as they are.",
        transform=None,
    )


def _join_names(names: Sequence[str], max_count: int = 4) -> str:
    return ", ".join(names[:max_count]) + f" and {len(names) - max_count} more" * (len(names) > max_count)
