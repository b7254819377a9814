"""Parsing dates and times from text and from numbers."""

import re
from collections.abc import Hashable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklar.numerics.types import BoolArray
from sklar.schema.patterns import match_cells

_FORMATS_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%d %b %Y",
    "%d %B %Y",
    "%d %b %y",
    "%b %d %Y",
    "%B %d %Y",
    "%b %Y",
    "%B %Y",
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p")
_DATE_COLUMN_NAME = re.compile(r"(?i)(.*(?<!to)[ _.-])?(date|datum|fecha)")


def parse_date_candidates(cells: pa.Array, date_order: str | None) -> list[pd.Series]:
    """Parse dates, with NaT for invalid cells. Return two results if day and month order is ambiguous.

    Times with an offset are converted to UTC.
    """
    is_iso = match_cells(cells, r"\d{4}-\d\d(?:-.*)?")
    has_offset = match_cells(cells, r".*:\d\d[\d.]* ?(?:Z|UTC|[-+]\d[\d:]*)").any()
    text = pc.replace_substring_regex(cells, " ?UTC$", "Z") if has_offset else cells
    dates = pd.to_datetime(text.to_pandas().where(is_iso), format="ISO8601", errors="coerce", utc=True)
    candidates = [dates.dt.as_unit("us").dt.tz_localize(None)]
    if dates.count() < len(cells) - cells.null_count:
        tokens = pc.replace_substring_regex(cells, "[-/., ]+", " ").to_pandas()
        dates = _parse_remaining(candidates[0], tokens, _UNAMBIGUOUS_FORMATS)
        is_dotted = match_cells(cells, r"\d\d?\.\d.*").any()  # no locale writes month.day.year
        orders = [date_order] if date_order else ["dmy"] if is_dotted else ["dmy", "mdy"]
        candidates = [_parse_remaining(dates, tokens, _FORMATS_BY_ORDER[order]) for order in orders]
        candidates.sort(key=lambda candidate: -candidate.count())
        if candidates[-1].count() < candidates[0].count() or candidates[-1].equals(candidates[0]):
            candidates = candidates[:1]
    return [dates.dt.tz_localize("UTC") if has_offset else dates for dates in candidates]


def match_ambiguous_centuries(cells: pa.Array) -> BoolArray:
    """Return a mask of the dates with a two-digit year from 30 to 68: 19xx in spreadsheets, but 20xx in POSIX."""
    return match_cells(cells, r"\d\d?[-/. ]+\w+[-/. ]+(?:[3-5]\d|6[0-8])(?:[Tt ].*)?")


def is_date_name(name: Hashable) -> bool:
    """Return whether a column's name denotes a date."""
    return bool(_DATE_COLUMN_NAME.fullmatch(str(name)))


def convert_numeric_dates(name: Hashable, values: pd.Series, notes: list[str]) -> pd.Series:
    """Convert numbers such as 20240103 or the spreadsheet serial 45294 to dates, if `name` denotes a date."""
    if values.dtype.kind not in "if" or not is_date_name(name) or not values.count():
        return values
    numbers = values.astype(float)
    if numbers.dropna().between(10_000, 80_000).all():  # 1927 to 2119
        date_format = "spreadsheet serial numbers"
        dates = pd.to_datetime(numbers, unit="D", origin="1899-12-30").dt.round("s")
    else:
        date_format = "YYYYMMDD"
        digits = numbers.where(numbers.between(1e7, 1e8) & (numbers % 1 == 0)).astype("Int64").astype(str)
        dates = pd.to_datetime(digits, format="%Y%m%d", errors="coerce")
    if dates.count() < values.count():
        return values
    notes.append(f"Parsed the numbers in {name!r} as dates ({date_format}).")
    return dates.dt.as_unit("us")


def _parse_remaining(dates: pd.Series, tokens: pd.Series, date_formats: tuple[str, ...]) -> pd.Series:
    """Fill each NaT in `dates` by parsing `tokens` with the first format that matches."""
    unparsed = tokens[dates.isna()].dropna()
    time_formats = _TIME_FORMATS if unparsed.str.contains(":", regex=False).any() else ("",)
    for format_string in (date + time for date in date_formats for time in time_formats):
        if unparsed.empty:
            break
        # Trying a format on a long column is slow, so try a few hundred cells first.
        sample = unparsed.iloc[:: len(unparsed) // 300 + 1]
        if pd.to_datetime(sample, format=format_string, errors="coerce").count():
            parsed = pd.to_datetime(unparsed, format=format_string, errors="coerce")
            dates, unparsed = dates.fillna(parsed.dt.as_unit("us")), unparsed[parsed.isna()]
    return dates
