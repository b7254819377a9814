"""Deciding which columns of a table cannot be modelled, and why."""

from collections.abc import Collection, Hashable, Sequence

import pandas as pd

from sklar.schema.code_numbers import detect_code_numbers
from sklar.schema.column import Column
from sklar.schema.declarations import Declaration
from sklar.schema.identifiers import (
    MAX_FEW_LABEL_COUNT,
    detect_identifier,
    detect_text_identifier,
    detect_time_index,
)
from sklar.schema.inference import count_labels, infer_column_type

MIN_VALUE_COUNT = 3
_MAX_LABEL_COUNT = 5000
_MIN_MEAN_CATEGORY_SIZE = 5


def screen_values(values: pd.Series, declaration: Declaration, is_required: bool) -> str | None:
    """Return why a parsed column is omitted before it is encoded, or `None` to keep it.

    Raises:
        ValueError: If the column `is_required`, but cannot be modelled.
    """
    reason = None
    if (count := values.count()) < MIN_VALUE_COUNT:
        reason = f"too few values ({count})" if count else "empty"
    elif values.dtype.kind == "c":
        reason = "complex numbers"
    elif infer_column_type(values, declaration) == "nominal":
        try:
            labels, counts = count_labels(values)
        except TypeError:
            reason = "nested values"
        else:
            if not is_required:
                reason = f"too many labels ({counts.size:,})" if counts.size > _MAX_LABEL_COUNT else None
                reason = detect_text_identifier(values.name, labels, counts) or reason
    if reason and is_required:
        raise ValueError(f"Column {values.name!r} cannot be modelled: {reason}.")
    return reason


def screen_numbers(columns: Sequence[Column], required: Collection[Hashable]) -> dict[Hashable, str]:
    """Describe each column of numbers, other than those `required`, that only identifies its rows."""
    numbers = [column for column in columns if column.schema.is_number]
    candidates = [
        c for c in numbers if not (c.name in required or _is_category(c)) and detect_time_index(c) is None
    ]
    reasons = {c.name: reason for c in candidates if (reason := detect_identifier(c))}
    others = [column for column in numbers if column.name not in reasons]
    return reasons | {
        c.name: reason
        for c in candidates
        if c.name not in reasons and (reason := detect_code_numbers(c, others))
    }


def _is_category(column: Column) -> bool:
    """Return whether a few values each recur in many rows, as those of `store_id` may."""
    return len(column.frequencies) <= min(
        MAX_FEW_LABEL_COUNT, column.observed_count / _MIN_MEAN_CATEGORY_SIZE
    )
