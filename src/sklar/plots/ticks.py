"""Ticks for the encoded axes of labels, dates, times and durations."""

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator, NullLocator

from sklar.plots.style import format_column_label, get_literal_text_properties
from sklar.schema.specification import ColumnSchema

MAX_LABEL_COUNT, _MAX_SLANTED_COUNT = 12, 6
_MAX_LABEL_LENGTH, _MAX_HORIZONTAL_LENGTH = 16, 12  # characters, of one label and of all ticks
# The strftime format for ticks that all end with the key.
_DATE_FORMATS = {"-01-01 00:00:00": "%Y", "-01 00:00:00": "%Y-%m", " 00:00:00": "%Y-%m-%d"}
_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def format_label(column: ColumnSchema, code: float) -> str:
    """Format the label that `code` encodes. A negative code is a label that the model lacks."""
    return "(unknown)" if code < 0 else format_column_label(str(column.labels[int(code)]), _MAX_LABEL_LENGTH)


def set_column_ticks(axis: Axis, column: ColumnSchema, tick_count: int = 5) -> None:
    """Label an axis of encoded values, whose limits are set, in the column's own terms."""
    if column.is_number:
        return
    low, high = sorted(axis.get_view_interval())
    if column.labels:
        codes = np.arange(max(np.ceil(low), -1), min(np.floor(high), len(column.labels) - 1) + 1)
        positions = codes[:: -(-codes.size // MAX_LABEL_COUNT) or 1].tolist()
        ticks = {code: format_label(column, code) for code in positions}
    elif column.type == "datetime":
        ticks = _list_date_ticks(column, low, high, tick_count)
    else:
        ticks = _list_duration_ticks(column, low, high, tick_count)
    ticks = {position: text for position, text in ticks.items() if low <= position <= high}
    axis.set_ticks(list(ticks), list(ticks.values()), **get_literal_text_properties())
    axis.set_minor_locator(NullLocator())
    if isinstance(axis, XAxis) and sum(map(len, ticks.values())) > _MAX_HORIZONTAL_LENGTH:
        axis.set_tick_params(
            labelrotation=35 if len(ticks) <= _MAX_SLANTED_COUNT else 90, labelrotation_mode="xtick"
        )


def _list_date_ticks(column: ColumnSchema, low: float, high: float, tick_count: int) -> dict[float, str]:
    start, end = (pd.Timestamp(column.format_value(limit)).tz_localize(None) for limit in (low, high))
    # With fewer than 7 ticks allowed, some ranges have no interval that the locator accepts.
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(tick_count, 7))
    numbers = locator.tick_values(start, max(end, start + pd.Timedelta(seconds=2)))
    stamps = pd.DatetimeIndex(dates.num2date(numbers)).tz_localize(None)
    texts = stamps.strftime("%Y-%m-%d %H:%M:%S")
    default = "%m-%d %H:%M" if texts.str.endswith(":00").all() else "%H:%M:%S"
    pattern = next((p for suffix, p in _DATE_FORMATS.items() if texts.str.endswith(suffix).all()), default)
    ticks = zip(column.encode(stamps).tolist(), stamps.strftime(pattern), strict=True)
    visible = [(position, text) for position, text in ticks if low <= position <= high]
    return dict(visible[:: -(-len(visible) // (tick_count + 1)) or 1])


def _list_duration_ticks(column: ColumnSchema, low: float, high: float, tick_count: int) -> dict[float, str]:
    units = _SECONDS_BY_UNIT.items()
    unit, size = next(((unit, size) for unit, size in units if high - low >= 3 * size), ("s", 1))
    counts = MaxNLocator(tick_count, steps=[1, 2, 3, 6, 10], integer=True).tick_values(
        low / size, high / size
    )
    if column.type == "duration":
        return {count * size: f"{count:g} {unit}" for count in counts}
    positions = [count * size for count in counts if 0 <= count * size < _SECONDS_BY_UNIT["d"]]
    return {x: column.format_value(x).removesuffix(":00" * (size > 1)) for x in positions}
