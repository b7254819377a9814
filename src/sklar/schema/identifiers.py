"""Detecting columns that are neither measurements nor categories: identifiers, free text and time indices."""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column

if TYPE_CHECKING:
    import pandas as pd

#: Up to this many repeated labels are categories, however they are spelled or named.
MAX_FEW_LABEL_COUNT = 20
_MAX_SINGLETON_FRACTION = 0.5
_MIN_SENTENCE_WORD_COUNT = 5
_MIN_MATCH_FRACTION = 0.8
_TEXT_SAMPLE_SIZE = 500
_PATTERNS_BY_REASON = {
    "e-mail addresses": re.compile(r"[^@\s]+@[^@\s]+\.\w+"),
    "UUIDs": re.compile(r"(?i)\{?[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}\}?"),
    "an identifier": re.compile(r"\+?(\(?\d\)?[-. ]?){9,15}"),
}
_KEY_WORDS = {"id", "idx", "uid", "serial", "rownames", "unnamed"}
_IDENTIFIER_WORDS = _KEY_WORDS | {"zip", "zipcode", "postcode"}
_TIME_WORDS = {"date", "time", "timestamp", "year", "yr", "month", "quarter", "week", "day", "period", "t"}


def has_time_name(name: Hashable) -> bool:
    """Return whether a column name contains a word such as `year`."""
    return not _TIME_WORDS.isdisjoint(split_words(name))


def is_calendar_field(column: Column) -> bool:
    """Return whether a column holds integers under a name such as `month` or `order_year`."""
    words = split_words(column.name)
    return bool(words) and words[-1] in _TIME_WORDS and column.frequencies.is_integer


def detect_time_index(column: Column) -> FloatArray | None:
    """Return the time of each row if the column is a numeric time index, and otherwise `None`.

    A time index has a name such as `year`, is monotonic, and holds years, timestamps or evenly spaced values.
    """
    frequencies, steps = column.frequencies, np.diff(column.values)
    if not (
        has_time_name(column.name) and len(frequencies) > 2 and ((steps >= 0).all() or (steps <= 0).all())
    ):
        return None
    minimum, maximum = frequencies.values[[0, -1]]
    if (
        minimum >= 1500 and maximum <= 2200 and frequencies.counts.max() <= 12
    ):  # monthly rows repeat each year
        return np.arange(column.values.size) * np.sign(steps.sum())
    is_timestamp = minimum >= 150001 and frequencies.is_integer
    return column.values if steps.all() and (is_timestamp or np.allclose(steps, steps[0], atol=0)) else None


def detect_identifier(column: Column) -> str | None:
    """Return "row numbers" or "an identifier" if the column only labels its rows, and otherwise `None`."""
    frequencies, words = column.frequencies, split_words(column.name)
    if not frequencies.is_integer:
        return None
    is_unique = len(frequencies) == column.values.size
    if is_unique:
        # Filtering rows leaves gaps in their numbering; a sorted measurement has larger gaps.
        steps = np.diff(column.values) * np.sign(column.values[-1] - column.values[0])
        if (steps > 0).all() and ((steps == 1).mean() >= 0.6 or (steps == steps[0]).all()):
            return "row numbers"
    last_word = words[-1] if words else ""
    if _has_identifier_name(column.name, _IDENTIFIER_WORDS):
        return "an identifier" if len(frequencies) > 2 else None
    # An "index" or a "number" may be a measurement, unless its values are unique.
    if is_unique and (last_word in ("no", "nr", "number", "code", "key") or words == ["index"]):
        return "an identifier"
    return None


def detect_text_identifier(name: Hashable, labels: pd.Index, counts: IntArray) -> str | None:
    """Describe a column whose distinct `labels`, with their `counts`, are not categories. Otherwise return `None`."""
    # By Good and Turing, this fraction of new rows would have a label that the table lacks.
    is_nearly_unique = np.sum(counts == 1) > _MAX_SINGLETON_FRACTION * counts.sum()
    if not is_nearly_unique and counts.size <= MAX_FEW_LABEL_COUNT:
        return None
    sample = [str(label).strip() for label in labels[:: counts.size // _TEXT_SAMPLE_SIZE + 1]]
    for reason, pattern in _PATTERNS_BY_REASON.items():
        if np.mean([bool(pattern.fullmatch(label)) for label in sample]) >= _MIN_MATCH_FRACTION:
            return reason
    has_sentences = np.median([len(label.split()) for label in sample]) >= _MIN_SENTENCE_WORD_COUNT
    if has_sentences and np.mean(counts == 1) > _MAX_SINGLETON_FRACTION:
        return "free text"
    if _has_identifier_name(name, _KEY_WORDS):
        return "an identifier"
    return ("unique text" if counts.max() == 1 else "nearly unique text") if is_nearly_unique else None


def _has_identifier_name(name: Hashable, last_words: set[str]) -> bool:
    words = split_words(name)
    return bool(words) and (words[-1] in last_words or words[0] == "id")


def split_words(name: Hashable) -> list[str]:
    """Split a name such as `customerID` or `policy_no` into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))]
