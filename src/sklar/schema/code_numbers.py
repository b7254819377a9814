"""Detecting integers that were issued and not measured, such as telephone and account numbers."""

from collections.abc import Sequence

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.identifiers import has_time_name, split_words

_CODE_WORDS = {
    *("phone", "telephone", "tel", "mobile", "cell", "cellphone", "fax", "msisdn", "imei", "contact"),
    *("account", "acct", "iban", "card", "ssn", "passport", "isbn", "ean", "upc", "barcode", "sku"),
    *("customer", "member", "patient", "ticket", "tracking", "reference", "ref"),
}
_SUFFIX_WORDS = {"no", "nr", "num", "number", "code", "key"}
_QUANTITY_WORDS = {
    *("amount", "assets", "balance", "budget", "bytes", "cap", "cents", "cost", "count", "debt", "distance"),
    *("duration", "gdp", "income", "pop", "population", "price", "profit", "revenue", "salary", "sales"),
    *("size", "total", "value", "views", "volume", "weight", "eur", "usd", "epoch", "unix", "ts", "at"),
}
_MIN_WIDTH, _MIN_NAMED_WIDTH, _MIN_LONG_WIDTH = 6, 7, 9
_MAX_CODE = 2e19
_MIN_WIDTH_FRACTION = 0.8  # a tenth of all codes lose a leading zero
_MIN_DISTINCT_FRACTION = 0.9
_MIN_DISTINCT_COUNT = 10
# Unix times from 1995 to 2036, in seconds to nanoseconds, and times written as YYYYMMDDhhmm or YYYYMMDDhhmmss.
_TIMESTAMP_SCALES, _TIMESTAMP_RANGE = (1e9, 1e11, 1e12, 1e13, 1e15, 1e18), (0.79, 2.1)
_MIN_LATEST_TIMESTAMP = 1.01  # codes often count up from a power of ten
_MAX_EDGE_GAP = 8  # in mean gaps; a uniform sample exceeds it with probability exp(-8)
_MIN_BLOCK_GAP = 200  # in median gaps
_MIN_Z_SCORE = 4.0
_SAMPLE_SIZE = 5000


def detect_code_numbers(column: Column, others: Sequence[Column]) -> str | None:
    """Return "an identifier" or "row numbers" if a column's integers are codes, and otherwise `None`.

    Long integers are codes under a name such as `phone`. Under any other name, codes are nearly unique, have one
    width, are spread evenly over the ranges that were issued, and are uncorrelated with the columns `others`.
    """
    values, words = column.frequencies.values, split_words(column.name)
    is_integer = 0 <= values[0] <= values[-1] < _MAX_CODE and (values == values.round()).all()
    if not is_integer or values.size < _MIN_DISTINCT_COUNT or not _QUANTITY_WORDS.isdisjoint(words):
        return None
    widths = np.log10(np.maximum(values, 1)).astype(int) + 1
    is_long = np.mean(widths >= _MIN_NAMED_WIDTH) >= _MIN_WIDTH_FRACTION
    if is_long and words and words[-1] in _CODE_WORDS | _SUFFIX_WORDS and words != ["number"]:
        return "an identifier"
    if values.size < _MIN_DISTINCT_FRACTION * column.observed_count or has_time_name(column.name):
        return None
    if values.size == column.values.size == values[-1] - values[0] + 1:
        reason = "row numbers"  # of a table that was shuffled
    elif _has_code_distribution(values, widths):
        reason = "an identifier"
    else:
        return None
    return None if any(_are_correlated(column, other) for other in others if other is not column) else reason


def _has_code_distribution(values: FloatArray, widths: FloatArray) -> bool:
    width = int(np.median(widths))
    codes = values[widths == width]
    if width < _MIN_WIDTH or codes.size < _MIN_WIDTH_FRACTION * values.size or not (codes % 10).any():
        return False
    if width >= _MIN_LONG_WIDTH:
        return not _are_timestamps(values) and _is_piecewise_uniform(codes)
    # Measurements often have six to eight digits, but do not fill that range to both its ends.
    low, high = 10.0 ** (width - 1), 10.0**width
    edge_gap = max(codes[0] - low, high - codes[-1]) / (high - low) * codes.size
    return bool(edge_gap < min(_MAX_EDGE_GAP, codes.size / 10) and _is_piecewise_uniform(codes))


def _are_timestamps(values: FloatArray) -> bool:
    low, high = _TIMESTAMP_RANGE
    return any(
        low * scale <= values[0] and _MIN_LATEST_TIMESTAMP * scale <= values[-1] <= high * scale
        for scale in _TIMESTAMP_SCALES
    )


def _is_piecewise_uniform(values: FloatArray) -> bool:
    """Compare, by BIC, uniform blocks such as area codes with a normal and a log-normal distribution."""
    size, gaps = values.size, np.diff(values)
    starts = np.r_[0, np.flatnonzero(gaps > _MIN_BLOCK_GAP * np.median(gaps)) + 1]
    counts = np.diff(starts, append=size)
    lengths = (values[starts + counts - 1] - values[starts]) * (counts + 1) / np.maximum(counts - 1, 1)
    # An outlier is a block of its own, which says nothing about its density.
    densities = counts / size / np.where(counts > 1, lengths, np.ptp(values))
    uniform_loglik = counts @ np.log(densities) - 1.5 * (starts.size - 1) * np.log(size)
    log_scale = min(np.log(values.std()), np.log(np.log(values).std()) + np.log(values).mean())
    return bool(uniform_loglik > -size * (log_scale + (1 + np.log(2 * np.pi)) / 2))


def _are_correlated(column: Column, other: Column) -> bool:
    """Test Spearman's rho on evenly spaced rows."""
    rows = slice(None, None, column.values.size // _SAMPLE_SIZE + 1)
    pairs = np.array([column.values[rows], other.values[rows]])
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not pairs.size or not np.ptp(pairs, axis=1).all():
        return False
    ranks = [np.sort(row).searchsorted(row) for row in pairs]
    return bool(abs(np.corrcoef(ranks)[0, 1]) * np.sqrt(pairs.shape[1]) > _MIN_Z_SCORE)
