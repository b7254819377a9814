"""Formatting new values as the existing cells of their column are written."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from sklar.schema.frequency_table import count_decimal_places

_SIGNIFICANT_DIGIT_COUNT, _EXTRA_DECIMAL_COUNT = 15, 2
_SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")


def format_like_cells(values: pd.Series, cells: pd.Series, parsed: pd.Series) -> pd.Series:
    """Convert `values` to text that reads back together with `cells`, whose values are `parsed`.

    A value that the column already holds gets the text of its first occurrence.
    """
    is_example = parsed.notna() & ~parsed.duplicated()
    cells, parsed = cells[is_example], parsed[is_example]
    known = values.astype(object).map(dict(zip(parsed, cells, strict=True))).astype(object)
    if parsed.dtype.kind in "iuf":
        formatted = _format_numbers(values, cells, parsed)
    elif parsed.dtype.kind == "M" and len(parsed):
        formatted = _format_dates(values, cells, parsed)
    else:
        formatted = values.map(str)
    return known.where(known.notna(), formatted)


def _format_numbers(values: pd.Series, cells: pd.Series, parsed: pd.Series) -> pd.Series:
    """Follow the column's decimal mark and percent sign. A mean gets a few more decimals than the cells."""
    scale, suffix = (100, "%") if cells.str.contains("%").any() else (1, "")
    with_decimal_point = pd.to_numeric(cells.str.replace(r"[^\d.]", "", regex=True), errors="coerce")
    is_misread = ~np.isclose(with_decimal_point, scale * parsed.abs().astype(float))
    has_decimal_comma = (is_misread & cells.str.contains(r"^[^eE]*[.,][^eE]*$")).any()
    if (decimals := count_decimal_places(parsed.to_numpy(float))) is not None:
        values = values.astype(float).round(decimals + _EXTRA_DECIMAL_COUNT)
    text = (values.astype(float) * scale).map(f"{{:.{_SIGNIFICANT_DIGIT_COUNT}g}}".format)
    return (text.str.replace(".", ",") if has_decimal_comma else text) + suffix


def _format_dates(values: pd.Series, cells: pd.Series, parsed: pd.Series) -> pd.Series:
    """Use a format that reads all of the column's dates, or else ISO 8601."""
    if cells.str.fullmatch(r"\d{5}(\.\d*)?").all():
        return ((values - _SPREADSHEET_EPOCH) / pd.Timedelta(days=1)).map("{:.10g}".format)
    for is_day_first in (False, True):
        with warnings.catch_warnings(action="ignore"):  # pandas warns if it has to override `dayfirst`
            date_format = guess_datetime_format(cells.iloc[0], dayfirst=is_day_first)
        is_usable = date_format and "%z" not in date_format.lower()
        if is_usable and pd.to_datetime(cells, format=date_format, errors="coerce").eq(parsed).all():
            return values.dt.strftime(date_format)
    return values.astype(str)
