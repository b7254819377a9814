"""Extracting extreme events from a record: the maxima of blocks, and the peaks of clusters above a threshold."""

from collections.abc import Hashable
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnResolver, validate_numbers
from sklar.core.frames import get_series_name
from sklar.core.validation import validate_integer
from sklar.numerics.types import FloatArray
from sklar.schema.conversion import FrameParser, to_dataframe
from sklar.schema.time_axis import find_time_axis

#: A number of rows, or a pandas period such as "Y", "Y-SEP" or "M".
type Block = int | str
#: A number of rows, or a duration such as "72h".
type Separation = int | str | timedelta

YEAR = pd.Timedelta(days=365.2425)
_MIN_BLOCK_COVERAGE = 0.8
# Monthly rows and weekday rows count as regular, and the clusters in a record of only exceedances do not.
_STEP_TOLERANCE, _MIN_REGULAR_FRACTION, _MAX_MEAN_STEP_COUNT = 0.1, 0.75, 1.6


class BlockMaxima(NamedTuple):
    """The maxima of each column by block, and the labels of the blocks that were too incomplete."""

    maxima: pd.DataFrame
    omitted: list[Any]


def extract_block_maxima(data: Any, block: Block = "Y", *, dates: ArrayLike | None = None) -> Any:
    """Take each column's maximum in each block of time.

    Args:
        data: A series or a table of numbers, with NaN for missing values.
        block: A pandas period, such as "Y" for calendar years, "Y-SEP" for years that end in September or "M"; or a
            number of rows.
        dates: The time of each row, if `data` has no index or column of dates.

    Returns:
        A pandas series or frame by block. In a regularly sampled record, a maximum is NaN if its block has less than
        80% of the usual number of values, and a block without any maximum is omitted.

    Raises:
        ValueError: If `data` is not numeric, or `block` is invalid or needs dates.
    """
    return _match_dimension(compute_block_maxima(parse_record(data, dates), block).maxima, data)


def extract_peaks(
    data: Any,
    threshold: float,
    separation: Separation = 0,
    *,
    column: Hashable = 0,
    dates: ArrayLike | None = None,
) -> Any:
    """Take the row at the peak of each cluster of values above `threshold` (runs declustering).

    Args:
        data: A series or a table of numbers, with NaN for missing values.
        threshold: The value that an event must exceed.
        separation: Exceedances belong to one cluster if they are at most this far apart: a number of rows, or a
            duration such as "72h". With 0, every exceedance is an event.
        column: The name or position of the column that defines the events.
        dates: The time of each row, if `data` has no index or column of dates.

    Returns:
        A pandas series or frame with one row per event.

    Raises:
        ValueError: If `data` is not numeric, `threshold` is not finite, or `separation` is invalid or needs dates.
    """
    record = parse_record(data, dates)
    index = ColumnResolver(record.shape[1], tuple(record.columns)).resolve_index(column, "column")
    if np.ndim(threshold) or not np.isfinite(validate_numbers(threshold, "threshold")):
        raise ValueError(f"threshold must be one finite number, not {threshold!r}.")
    values = record.iloc[:, index].to_numpy()
    rows = np.flatnonzero(values > threshold)
    positions, max_gap = _to_positions(record, separation)
    clusters = np.cumsum(np.diff(positions[rows], prepend=-np.inf) > max_gap) if max_gap else rows
    return _match_dimension(record.iloc[pd.Series(values[rows], rows).groupby(clusters).idxmax()], data)


def parse_record(data: Any, dates: ArrayLike | None) -> pd.DataFrame:
    """Convert a series or a table to a frame of floats, in chronological order if it has dates."""
    if np.ndim(data) == 1:
        index = data.index if isinstance(data, pd.Series) else None
        frame = pd.DataFrame({get_series_name(data) or "x": validate_numbers(data, "data")}, index)
    else:
        frame = to_dataframe(data)
    frame = _index_by_dates(frame) if dates is None else frame.set_axis(_parse_dates(dates, len(frame)))
    frame = pd.DataFrame(
        {name: validate_numbers(frame[name], f"{name!r} in data") for name in frame}, frame.index
    )
    if np.isinf(frame.to_numpy()).any():
        raise ValueError("data must hold finite numbers, or NaN for missing ones.")
    if not has_dates(frame):
        return frame
    if frame.index.hasnans:
        raise ValueError("dates has missing values: drop those rows.")
    return frame.sort_index(kind="stable")


def has_dates(record: pd.DataFrame) -> bool:
    """Return whether the rows are indexed by time."""
    return isinstance(record.index, pd.DatetimeIndex)


def compute_block_maxima(record: pd.DataFrame, block: Block) -> BlockMaxima:
    """Compute the maxima of a parsed record. See `extract_block_maxima`."""
    if isinstance(block, str):
        _require_dates(record, "block", block)
        groups = record.groupby(record.index.tz_localize(None).to_period(block))
        is_regular = pd.Series(record.index).diff().value_counts(normalize=True).max() >= 0.5
    else:
        groups, is_regular = (
            record.groupby(np.arange(len(record)) // validate_integer(block, "block", 1)),
            True,
        )
    counts = groups.count()
    maxima = groups.max().where(counts >= is_regular * _MIN_BLOCK_COVERAGE * counts[counts > 0].median())
    is_omitted = maxima.isna().all(axis=1)
    return BlockMaxima(maxima[~is_omitted], list(maxima.index[is_omitted]))


def compute_observed_years(record: pd.DataFrame) -> float:
    """Compute the length of a dated record of one column, without the share of its rows that is missing.

    In a regularly sampled record, an interval of over a year without rows is missing too.
    """
    intervals = np.diff(((record.index - record.index[0]) / YEAR).to_numpy())
    if not intervals.size:
        return 0.0
    step = np.median(intervals)
    observed = intervals[intervals <= max(1, _MAX_MEAN_STEP_COUNT * step)]
    is_regular = (
        np.isclose(observed, step, rtol=_STEP_TOLERANCE).mean() >= _MIN_REGULAR_FRACTION
        and observed.mean() <= _MAX_MEAN_STEP_COUNT * step
    )
    return float((observed if is_regular else intervals).mean() * record.count().iloc[0])


def _index_by_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Make the index or the first column that holds dates, of any dtype, the `DatetimeIndex` of `frame`."""
    axis = find_time_axis(frame, {}, FrameParser(frame), allow_constant=True)
    if not (axis and isinstance(axis.labels, pd.DatetimeIndex)):
        return frame
    return frame.drop(columns=[axis.name], errors="ignore").set_axis(axis.labels)


def _parse_dates(dates: ArrayLike, row_count: int) -> pd.DatetimeIndex:
    """Parse the `dates` argument. Text has one date order, which is inferred from all of it."""
    if np.shape(dates) != (row_count,) or np.asarray(dates).dtype.kind in "biuf":
        raise ValueError(f"dates must hold a date, not a number, for each of the {row_count:,} rows.")
    values = pd.Series(pd.Index(np.asarray(dates)), name="dates")  # an index infers the dtype of objects
    return pd.DatetimeIndex(pd.to_datetime(FrameParser(values.to_frame()).parse_dates(values))).rename(None)


def _to_positions(record: pd.DataFrame, separation: Separation) -> tuple[FloatArray, float]:
    """Return each row's position and the largest gap in a cluster, both in rows or both in seconds."""
    if not isinstance(separation, str | timedelta):
        return np.arange(len(record), dtype=float), validate_integer(separation, "separation")
    _require_dates(record, "separation", separation)
    if not (max_gap := pd.Timedelta(separation).total_seconds()) >= 0:
        raise ValueError(f"separation must not be negative, not {separation!r}.")
    return (record.index - record.index.min()).total_seconds().to_numpy(), max_gap


def _require_dates(record: pd.DataFrame, argument: str, value: object) -> None:
    if not has_dates(record):
        raise ValueError(
            f"{argument}={value!r} needs an index of dates or dates=; otherwise pass a number of rows."
        )


def _match_dimension(frame: pd.DataFrame, data: Any) -> Any:
    return frame.iloc[:, 0] if np.ndim(data) == 1 else frame
