"""Writing encoded statistics and imputations back in the types of a table's columns."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sklar.core.frames import Frame, assign_columns, has_labels, is_frame
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.specification import ColumnSchema


def decode_statistics(column: ColumnSchema, values: FloatArray) -> Any:
    """Decode means or quantiles, which need not lie on a numeric column's steps."""
    return values if column.is_number else column.decode(values.round() if column.labels else values)


def fill_table(
    table: Any,
    names: Sequence[Hashable],
    columns: Sequence[ColumnSchema],
    values: FloatArray,
    is_missing: BoolArray,
    are_means: bool,
) -> Any:
    """Copy a frame, a mapping or an array, with the encoded `values` in the cells `is_missing`.

    Both arrays have shape `(columns, rows)`. A frame's column of numbers or dates stored as text gets text.
    """
    import pandas as pd

    from sklar.schema.conversion import to_dataframe

    frame, cells = to_dataframe(table) if is_frame(table) else None, {}
    for name, column, row, mask in zip(names, columns, values, is_missing, strict=True):
        if mask.any():
            fits_dtype = not are_means or "float" in (column.dtype or "").lower()
            decoded = column.decode(row[mask]) if fits_dtype else decode_statistics(column, row[mask])
            is_text = frame is not None and pd.api.types.infer_dtype(frame[name]) == "string"
            if is_text and not (column.labels or mask.all()):
                decoded = np.array(list(map(column.format_value, row[mask])), dtype=object)
            cells[name] = mask, decoded
    return _fill_cells(table, frame, names, cells)


def _fill_cells(
    x: Any, frame: Frame | None, names: Sequence[Hashable], cells: Mapping[Hashable, tuple[BoolArray, Any]]
) -> Any:
    """Copy a frame, a mapping or an array, with new values of any type in the masked cells of some columns.

    `frame` is `x` in pandas, if it is a frame.
    """
    import pandas as pd

    def fill_column(column: Any, name: Hashable) -> pd.Series:
        is_missing, values = cells[name]
        kept = pd.Series(column).reset_index(drop=True)
        merged = pd.concat([kept[~is_missing], pd.Series(values, np.flatnonzero(is_missing))]).sort_index()
        if not is_missing.all():
            with suppress(TypeError, ValueError):  # a mean need not fit an integer column
                return cast if (cast := merged.astype(kept.dtype)).eq(merged).all() else merged
        return merged

    if not has_labels(x):
        rows = np.array(x, dtype=None if isinstance(x, np.ndarray) else object)
        for name, (is_missing, values) in cells.items():
            rows.reshape(-1, len(names))[is_missing, names.index(name)] = values
        return rows
    if frame is not None:
        return assign_columns(x, {name: fill_column(frame[name], name) for name in cells})
    completed = copy.copy(x)
    for name in cells:
        filled = fill_column(x[name] if np.ndim(x[name]) else [x[name]], name)
        completed[name] = filled.to_numpy() if np.ndim(x[name]) else filled.iloc[0]
    return completed
