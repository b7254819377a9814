"""Encoding and decoding of dates, times of day and durations, as seconds or as calendar months."""

import datetime
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa

from sklar.numerics.types import Array, FloatArray
from sklar.schema.codecs.series import ARROW_SUFFIX, DecodedArray, cast_series, to_object_array
from sklar.schema.dates import convert_numeric_dates, match_ambiguous_centuries, parse_date_candidates
from sklar.schema.field_validation import CALENDAR_RESOLUTIONS, MICROSECONDS_BY_RESOLUTION, MONTH_RESOLUTIONS
from sklar.schema.patterns import TEXT_TYPE

_MICROSECONDS_PER_SECOND = 10**6
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86_400
_DAY = np.timedelta64(1, "D")
# The ranges of seconds that pandas can hold: the years 1 to 9999, or 292 years from 1970 in nanoseconds.
_DATE_RANGE, _NANOSECOND_RANGE = (-62_135_596_800, 253_402_300_799), (-9_223_200_000, 9_223_200_000)
_DURATION_RANGE = (-9e12, 9e12)
_MONTH_RANGE = (-23_627, 96_358)


def encode_datetimes(values: pd.Series, resolution: str | None, time_zone: str | None) -> FloatArray:
    """Count seconds or months from 1970: in local time for whole days, and otherwise in UTC.

    A value without a zone is in `time_zone`.
    """
    stamps = _parse_datetimes(values, time_zone)
    if stamps.dt.tz is None and time_zone and resolution not in CALENDAR_RESOLUTIONS:
        stamps = _localize(stamps, time_zone)
    if stamps.dt.tz is not None:
        zone = time_zone if resolution in CALENDAR_RESOLUTIONS else None
        stamps = stamps.dt.tz_convert(zone or "UTC").dt.tz_localize(None)
    array = stamps.to_numpy()
    if resolution not in MONTH_RESOLUTIONS:
        return _to_seconds(array)
    array = array + _DAY * (resolution == "month end")
    months = array.astype("M8[M]")
    starts, ends = (_to_seconds((months + np.timedelta64(shift, "M")).astype("M8[s]")) for shift in (0, 1))
    return months.astype(np.int64) + (_to_seconds(array) - starts) / (ends - starts)


def decode_datetimes(
    values: FloatArray, dtype: str, resolution: str | None, time_zone: str | None
) -> DecodedArray:
    """Invert `encode_datetimes`, rounding to `resolution`."""
    if resolution in MONTH_RESOLUTIONS:
        months = values.round().clip(*_MONTH_RANGE).astype("M8[M]")
        values = _to_seconds(months.astype("M8[s]") - _DAY * (resolution == "month end"))
    low, high = _NANOSECOND_RANGE if "[ns]" in dtype else _DATE_RANGE
    max_offset = _SECONDS_PER_DAY if time_zone else 0
    ticks = _to_microseconds(values, resolution, low + max_offset, high - max_offset)
    stamps = pd.Series(ticks.view("M8[us]"), copy=False)
    if dtype == "date":
        return to_object_array(pa.array(stamps).cast(pa.date32()).to_pandas())
    if dtype.startswith("period"):
        return stamps.dt.to_period(pd.PeriodDtype(dtype).freq).array
    if not time_zone:
        return cast_series(stamps, dtype)
    stamps = _localize(stamps, time_zone if resolution in CALENDAR_RESOLUTIONS else "UTC")
    stamps = stamps.dt.tz_convert(time_zone).dt.as_unit(dtype.split("[")[1].removesuffix("]"))
    return pd.arrays.ArrowExtensionArray(pa.array(stamps)) if dtype.endswith(ARROW_SUFFIX) else stamps.array


def encode_durations(values: pd.Series) -> FloatArray:
    """Convert durations, times of day, or text such as "2 days" or "13:45" to seconds."""
    if values.dtype.kind == "m":
        return _to_seconds(pa.array(values).to_numpy(zero_copy_only=False))
    if values.dtype.kind not in "biuf" and pd.api.types.infer_dtype(values) == "time":
        times = pa.array(values, from_pandas=True).cast(pa.time64("us"), safe=False).cast(pa.int64())
        return times.to_numpy(zero_copy_only=False) / _MICROSECONDS_PER_SECOND
    indices, distinct = values.factorize()
    durations = pd.to_timedelta([*map(_normalize_duration, distinct.tolist()), None])
    return _to_seconds(durations.to_numpy())[indices]


def decode_durations(values: FloatArray, dtype: str, resolution: str | None) -> DecodedArray:
    """Convert seconds to durations, rounding to `resolution`."""
    low, high = _NANOSECOND_RANGE if "[ns]" in dtype else _DURATION_RANGE
    return cast_series(pd.Series(_to_microseconds(values, resolution, low, high), copy=False), dtype)


def decode_times(values: FloatArray, dtype: str, resolution: str | None) -> DecodedArray:
    """Convert seconds from midnight to times of day, rounding to `resolution`."""
    last = _SECONDS_PER_DAY - 0.5 / _MICROSECONDS_PER_SECOND
    ticks = _to_microseconds(values, resolution, 0, last).view(np.int64)
    times = pa.array(ticks, mask=np.isnan(values)).cast(pa.time64("us"))
    if dtype == "time":
        return to_object_array(times.to_pandas())
    return cast_series(pd.Series(pd.arrays.ArrowExtensionArray(times)), dtype)


def _to_seconds(array: Array) -> FloatArray:
    ticks_per_second = _TICKS_PER_SECOND[np.datetime_data(array.dtype)[0]]
    seconds, ticks = np.divmod(array.view(np.int64), ticks_per_second)
    return np.where(np.isnat(array), np.nan, seconds + ticks / ticks_per_second)


def _to_microseconds(seconds: FloatArray, resolution: str | None, low: float, high: float) -> Array:
    """Round to the nearest multiple of `resolution` from `low` to `high` seconds."""
    size = MICROSECONDS_BY_RESOLUTION.get(resolution or "", 1)
    is_missing, scale = np.isnan(seconds), _MICROSECONDS_PER_SECOND / size
    counts = np.rint(np.where(is_missing, 0, seconds.clip(low, high)) * scale).astype(np.int64)
    counts = counts.clip(max=int(high * _MICROSECONDS_PER_SECOND) // size)
    return np.where(is_missing, np.timedelta64("NaT", "us"), (counts * size).view("m8[us]"))


def _localize(stamps: pd.Series, time_zone: str) -> pd.Series:
    is_summer_time = np.ones(len(stamps), bool)
    return stamps.dt.tz_localize(time_zone, ambiguous=is_summer_time, nonexistent="shift_forward")


def _parse_datetimes(values: pd.Series, time_zone: str | None) -> pd.Series:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.cat.categories.array.take(values.cat.codes.to_numpy(), allow_fill=True))
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if isinstance(values.dtype, pd.ArrowDtype):
        values = pa.array(values).to_pandas(date_as_object=False)
    if not values.count():
        return pd.Series(pd.NaT, values.index, "M8[us]")
    if values.dtype == object:
        values = values.infer_objects()
        if isinstance(values.dtype, pd.PeriodDtype):
            return values.dt.to_timestamp()
    values = convert_numeric_dates("date", values, [])
    if values.dtype.kind == "M":
        return values
    indices, distinct = values.factorize()
    stamps = pd.DatetimeIndex(_parse_distinct_datetimes(distinct, time_zone))
    return pd.Series(stamps.array.take(indices, allow_fill=True))


def _parse_distinct_datetimes(values: pd.Index, time_zone: str | None) -> pd.Series:
    text = pa.array(values.astype(str), TEXT_TYPE)
    if (is_ambiguous := match_ambiguous_centuries(text)).any():
        raise ValueError(
            f"the century of {values[is_ambiguous.argmax()]!r} is ambiguous, unlike in YYYY-MM-DD"
        )
    stamps, *alternatives = parse_date_candidates(text, None)
    if alternatives:
        raise ValueError(f"the order of day and month in {values[0]!r} is ambiguous, unlike in YYYY-MM-DD")
    if stamps.hasnans:
        raise ValueError(f"found {values.tolist()[stamps.isna().argmax()]!r}")
    if stamps.dt.tz is not None and time_zone:
        is_local = ~pd.Series(values.astype(str)).str.contains(r":\d\d[\d.]* ?(?:Z|UTC|[-+]\d)")
        stamps = stamps.mask(is_local, _localize(stamps.dt.tz_localize(None), time_zone).dt.tz_convert("UTC"))
    return stamps


def _normalize_duration(value: object) -> object:
    if isinstance(value, Real) and not isinstance(value, np.timedelta64):
        raise ValueError(f"the number {value} has no unit")
    if isinstance(value, datetime.time):
        value = value.replace(tzinfo=None).isoformat()
    return f"{value}:00" if isinstance(value, str) and value.count(":") == 1 else value
