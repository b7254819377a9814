"""Encoding and decoding of labels. A label that a model file cannot hold, such as a date, is stored as text."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from sklar.numerics.types import FloatArray
from sklar.schema.codecs.series import DecodedArray, cast_series
from sklar.schema.field_validation import Label, to_label

_UNKNOWN_CODE = -1.0


def encode_labels(values: pd.Series, labels: Sequence[Label], dtype: str | None) -> FloatArray:
    """Return each value's index in `labels`, with NaN for a missing value and -1 for an unknown one."""
    indices, distinct = values.factorize()
    # A label also matches its text, which is all that a command line or a text file can give.
    codes: dict[Hashable, int] = {}
    for code, label in enumerate(labels):
        spellings = (str(label), str(label).lower(), str(label).upper()) if isinstance(label, bool) else ()
        codes |= dict.fromkeys(spellings or [str(label)], code)
    codes |= {label: code for code, label in enumerate(labels)}

    def find_code(label: Label) -> float:
        code = codes.get(label, codes.get(str(label)))
        if code is None and dtype and dtype.startswith(("datetime", "timedelta", "period")):
            with suppress(ValueError, TypeError):
                code = codes.get(to_label(pd.Index([label], dtype=dtype)[0]))
        return _UNKNOWN_CODE if code is None else code

    return np.array([*(find_code(to_label(value)) for value in distinct.tolist()), np.nan])[indices]


def decode_labels(
    codes: FloatArray,
    labels: Sequence[Label],
    dtype: str,
    categories: Sequence[Label] | None,
    is_ordered: bool,
) -> DecodedArray:
    """Look up `codes` in `labels`. The result is categorical if `categories` is given, and otherwise of `dtype`."""
    indices = np.where((codes >= 0) & (codes < len(labels)), codes, -1).astype(np.intp)
    if categories is not None:
        positions = {label: position for position, label in enumerate(categories)}
        category_codes = np.array([*(positions[label] for label in labels), -1])[indices]
        index = pd.Index(_restore_labels(categories, dtype), dtype=object if dtype == "object" else None)
        return pd.Categorical.from_codes(category_codes, index, ordered=is_ordered)
    has_missing = bool((indices < 0).any())
    return _restore_labels([*labels, *[None] * has_missing], dtype).take(indices)


def _restore_labels(labels: Sequence[Label | None], dtype: str) -> DecodedArray:
    if dtype.startswith("interval"):
        bound_dtype, closed = dtype.removeprefix("interval[").removesuffix("]").split(", ")
        ends = [None if label is None else tuple(map(float, str(label)[1:-1].split(","))) for label in labels]
        intervals = pd.arrays.IntervalArray.from_tuples(ends, closed=closed)
        return intervals if None in ends else intervals.astype(pd.IntervalDtype(bound_dtype, closed))
    values = pd.Series(labels, dtype=object)
    if dtype in ("date", "time"):
        stamps = pd.to_datetime(values, format="mixed")
        return cast_series(getattr(stamps.dt, dtype), "object")
    return cast_series(values, dtype)
