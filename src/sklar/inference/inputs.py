"""Conversion and validation of the tables that users pass."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import MAX_COLUMN_COUNT
from sklar.copulas.evaluation import validate_points
from sklar.core.frames import get_observed_values, is_frame, is_series, take_rows, to_float_array
from sklar.numerics.types import Array, FloatArray, IntArray


def to_float_table(x: ArrayLike, name: str = "x") -> FloatArray:
    """Convert to shape `(rows, columns)`. A one-dimensional array is one column."""
    if is_frame(x):
        x = to_float_array(x, name)
    if x is None or np.isscalar(x):
        raise ValueError(f"{name} must be a table of rows and columns, not {x!r}.")
    table = validate_points(x, None, name)
    if table.ndim > 2:
        raise ValueError(f"{name} must be a table of rows and columns, not of shape {table.shape}.")
    return table if table.ndim == 2 else table[:, None]


def to_ordinal_table(x: ArrayLike, name: str = "x") -> FloatArray:
    """Convert like `to_float_table`, but replace integers that floats would tie by their dense ranks."""
    table = to_float_table(x, name)
    if getattr(x, "dtype", None) == np.float64 or not (is_large := np.abs(table) >= 2**53).any():
        return table
    table = table.copy()
    source = x if isinstance(x, np.ndarray) or is_frame(x) or is_series(x) else np.array(x, object)
    for j in np.flatnonzero(is_large.any(axis=0)).tolist():
        rows = np.flatnonzero(~np.isnan(table[:, j]))
        table[rows, j] = np.unique(_get_exact_values(source, rows, j), return_inverse=True)[1]
    return table


def validate_column_count(table: FloatArray, name: str = "x") -> None:
    """Reject a table with no pair of columns, or with too many to allocate a value per pair."""
    if not 2 <= table.shape[1] <= MAX_COLUMN_COUNT:
        raise ValueError(
            f"{name} needs two or more columns, at most {MAX_COLUMN_COUNT:,}, and a row per observation; "
            f"it has shape {table.shape}."
        )


def _get_exact_values(source: Any, observed_rows: IntArray, column: int) -> Array:
    if is_frame(source):
        return get_observed_values(source, column)
    values = np.asarray(take_rows(source, observed_rows))
    return values if values.ndim == 1 else values[:, column]
