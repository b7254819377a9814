"""The spacing of a series' dates, which gives each row a time in steps and each seasonal cycle its period."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from sklar.core.validation import validate_choice, validate_positive
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.values import Value, frozen

_DAY_SECONDS = 86_400.0
_YEAR_DAYS = 365.25
_EPOCH = np.datetime64("1970-01-01")
#: The length of each calendar cycle, by unit.
_CYCLE_LENGTHS = {
    "row": (4, 5, 7, 12, 24, _YEAR_DAYS),
    "second": (_DAY_SECONDS, 7 * _DAY_SECONDS, _YEAR_DAYS * _DAY_SECONDS),
    "weekday": (5, _YEAR_DAYS * 5 / 7),
    "month": (12,),
}
_MIN_MONTH_DAYS = 28
_MIN_REGULAR_FRACTION = 0.8  # of the intervals between rows that are one step
_MIN_OCCUPANCY = 0.6  # the fraction of the grid's times that have a row, which trading hours do not reach
_MAX_CLOSURE_SECONDS = 11.5 * _DAY_SECONDS  # the longest holidays of stock exchanges
_MAX_JITTER_FACTOR, _MAX_IRREGULAR_FACTOR = 1.5, 5  # of a regular interval, and of a long irregular one
_MAX_GAP_STEP_COUNT = 5000


class Steps(NamedTuple):
    """The time of each step, and the index of the step of each row. The other steps fill gaps between dates."""

    times: FloatArray
    rows: IntArray

    def expand(self, column: Column) -> Column:
        """Return `column` with a value for each step, which is NaN in a gap."""
        values = np.full(self.times.size, np.nan)
        values[self.rows] = column.values
        return Column(column.name, values)


@frozen
class TimeGrid(Value):
    """Evenly spaced times, and the position of the last observed row on them.

    Args:
        unit: "second", "weekday", "month", or "row" if the rows are undated or irregular.
        step: The interval between rows, in units.
        last_time: The time of the last row, in steps.
        last_date: Its date in ISO 8601, if the rows have dates.
        closure_seconds: The longest interval between rows that is one step, such as a holiday, or `None` for any.
        row_seconds: The mean of such intervals, by which the steps of a longer one are counted if `unit` is "row".
    """

    unit: str = "row"
    step: float = 1.0
    last_time: float = -1.0
    last_date: str | None = None
    closure_seconds: float | None = None
    row_seconds: float = 1.0

    def __post_init__(self) -> None:
        validate_choice(self.unit, "unit", _CYCLE_LENGTHS)
        self._set_fields(step=validate_positive(self.step, "step"), last_time=float(self.last_time))

    @classmethod
    def from_dates(cls, dates: pd.DatetimeIndex | None) -> Self:
        """Infer the spacing of increasing `dates`. The grid is positioned before any row."""
        if dates is None:
            return cls()
        seconds = _count_units(dates, "second")
        durations = np.diff(seconds)
        days = np.median(durations) / _DAY_SECONDS
        is_weekdays = round(days) == 1 and (dates.day_of_week < 5).all()
        unit = "month" if days >= _MIN_MONTH_DAYS else "weekday" if is_weekdays else "second"
        intervals, longest_step = (
            np.diff(_count_units(dates, unit)),
            _MAX_JITTER_FACTOR * float(np.median(durations)),
        )
        step, closure = float(np.median(intervals)), max(longest_step, _MAX_CLOSURE_SECONDS)
        is_regular = step > 0 and np.mean(intervals == step) >= _MIN_REGULAR_FRACTION
        if is_regular and step >= _MIN_OCCUPANCY * intervals[durations <= closure].mean():
            return cls(unit, step, closure_seconds=closure if _has_closures(seconds) else longest_step)
        closure = max(closure, _MAX_IRREGULAR_FACTOR * float(np.quantile(durations, 0.95)))
        return cls(closure_seconds=closure, row_seconds=float(durations[durations <= closure].mean()))

    @property
    def seasonal_periods(self) -> list[float]:
        """The periods of the usual seasonal cycles, in steps."""
        return [length / self.step for length in _CYCLE_LENGTHS[self.unit] if length >= 2 * self.step]

    def list_next_times(self, count: int) -> FloatArray:
        """Return the times of the `count` steps after the last row."""
        return self.last_time + np.arange(1.0, count + 1)

    def advance(self, dates: pd.DatetimeIndex | None, row_count: int) -> tuple[Steps, Self]:
        """Return the steps up to the last of some new rows, and the grid after them. Undated rows are the next steps.

        Raises:
            ValueError: If the first of `dates` is not later than `last_date`.
        """
        if dates is None:
            times = self.list_next_times(row_count)
            return Steps(times, np.arange(row_count)), replace(self, last_time=times[-1])
        durations = np.r_[self._measure_seconds_until(dates[0]), (dates[1:] - dates[:-1]).total_seconds()]
        is_gap = durations > (self.closure_seconds or np.inf)
        if self.unit == "row":
            times = self.last_time + np.where(is_gap, np.rint(durations / self.row_seconds), 1).cumsum()
        else:
            times = _count_units(dates, self.unit) / self.step
        spans = np.where(is_gap, np.rint(np.diff(times, prepend=self.last_time)), 1)
        spans = np.clip(spans, 1, _MAX_GAP_STEP_COUNT).astype(int)
        rows = spans.cumsum() - 1
        steps = Steps(np.repeat(times - rows, spans) + np.arange(rows[-1] + 1), rows)
        return steps, replace(self, last_time=times[-1], last_date=dates[-1].isoformat())

    def _measure_seconds_until(self, first: pd.Timestamp) -> float:
        if self.last_date is None:
            return 0.0
        last = pd.Timestamp(self.last_date)
        if (first.tz is None) != (last.tz is None):
            first, last = first.tz_localize(None), last.tz_localize(None)
        if first <= last:
            raise ValueError(
                f"rows starts at {format_date(first)}, but the model has seen the rows up to "
                f"{format_date(last)}: pass only later ones."
            )
        return (first - last).total_seconds()


def format_date(label: object) -> str:
    """Format a row's label, without the time of day if it is a date at midnight."""
    return str(label).partition(" 00:00:00")[0]


def _has_closures(seconds: FloatArray) -> bool:
    """Test whether an hour of the day, or a day of the week, regularly has few rows."""
    step, span = np.median(np.diff(seconds)), np.ptp(seconds)
    counts = (
        np.bincount((seconds // length % count).astype(int), minlength=count)
        for length, count in ((_DAY_SECONDS / 24, 24), (_DAY_SECONDS, 7))
        if step <= length and span >= 2 * length * count
    )
    return any(row_counts.min() < row_counts.mean() / 2 for row_counts in counts)


def _count_units(dates: pd.DatetimeIndex, unit: str) -> FloatArray:
    """Count units from 1970 in local time, which daily cycles follow."""
    local = dates.tz_localize(None).to_numpy()
    if unit == "weekday":
        return np.busday_count(_EPOCH, local.astype("datetime64[D]")).astype(float)
    if unit == "month":
        return local.astype("datetime64[M]").astype(float)
    return (local - _EPOCH) / np.timedelta64(1, "s")
