"""Data frames of any library that narwhals supports: pandas, Polars, Arrow and others.

pandas frames are handled natively where they have an index to keep, or column names that narwhals rejects.
"""

from collections.abc import Hashable, Mapping
from types import ModuleType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sklar.numerics.types import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd

type Frame = Any  # the libraries' frame classes have no common base

_ARRAY_TYPES = (np.ndarray, np.generic, float, int, list, tuple, dict, str, NoneType)
_NUMERIC_OBJECT_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


def _import_narwhals() -> ModuleType:
    """Import narwhals on first use: it takes 50 ms, which callers that pass arrays avoid."""
    import narwhals.stable.v2 as nw

    return nw


def is_frame(value: object) -> bool:
    """Return whether `value` is an in-memory data frame or an Arrow table."""
    if isinstance(value, _ARRAY_TYPES):
        return False
    return _is_pandas_frame(value) or _import_narwhals().dependencies.is_into_dataframe(value)


def is_series(value: object) -> bool:
    """Return whether `value` is a pandas or Polars series, or an Arrow chunked array."""
    return not isinstance(value, _ARRAY_TYPES) and _import_narwhals().dependencies.is_into_series(value)


def has_labels(value: object) -> bool:
    """Return whether `value` is indexed by column name: a frame, a mapping, or a pandas series as one row."""
    return get_labels(value) is not None


def get_labels(value: Any) -> list[Hashable] | None:
    """Return a frame's column names, a mapping's keys or a pandas series' index; otherwise `None`."""
    if isinstance(value, Mapping):
        return list(value)
    if is_series(value) and _import_narwhals().dependencies.is_pandas_like_series(value):
        return list(value.index)
    return get_column_names(value)


def get_column_names(table: Any) -> list[Any] | None:
    """Return the column names of a frame, or `None` if `table` is not a frame."""
    if not is_frame(table):
        return None
    return list(table.columns) if _is_pandas_frame(table) else _import_narwhals().from_native(table).columns


def get_series_name(values: Any) -> Hashable | None:
    """Return the name of a series, or `None` if it has none or `values` is not a series."""
    return (
        (_import_narwhals().from_native(values, series_only=True).name or None) if is_series(values) else None
    )


def get_observed_values(table: Frame, index: int) -> NDArray[Any]:
    """Return the column at position `index` in its own dtype, without nulls, so large integers stay exact."""
    if _is_pandas_frame(table):
        return table.iloc[:, index].dropna().to_numpy()
    column = _import_narwhals().from_native(table)[:, index].drop_nulls()
    return (column.filter(~column.is_nan()) if column.dtype.is_float() else column).to_numpy()


def to_float_array(table: Frame, argument: str) -> FloatArray:
    """Convert a frame to an array of shape `(rows, columns)`, with NaN for nulls.

    Raises:
        ValueError: If a column is neither numeric nor boolean. The message calls the frame `argument`.
    """
    if _is_pandas_frame(table):
        from pandas.api.types import infer_dtype

        untyped = table.select_dtypes(exclude=["number", "bool"])
        _reject_columns(
            [name for name, values in untyped.items() if infer_dtype(values) not in _NUMERIC_OBJECT_TYPES],
            argument,
        )
        if untyped.shape[1]:  # `float` rejects `pd.NA` among objects
            table = table.astype(object).where(table.notna(), np.nan)
        return table.to_numpy(float, na_value=np.nan)
    nw = _import_narwhals()
    frame = nw.from_native(table)
    _reject_columns(
        [name for name, dtype in frame.schema.items() if not (dtype.is_numeric() or dtype == nw.Boolean)],
        argument,
    )
    return np.asarray(frame.with_columns(nw.selectors.boolean().cast(nw.Float64)).to_numpy(), float)


def to_pandas(table: Any) -> pd.DataFrame | None:
    """Convert a frame, collecting it if it is lazy. Return `None` if `table` is not a frame."""
    if isinstance(table, _ARRAY_TYPES):
        return None
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        return table
    nw = _import_narwhals()
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        return frame.to_pandas()
    if not is_series(table) and hasattr(table, "__arrow_c_stream__"):  # such as a record batch
        return nw.from_arrow(table, backend="pyarrow").to_pandas()
    return None


def take_rows(table: Any, indices: IntArray) -> Any:
    """Select rows by position from a frame, a series or an array, keeping its type."""
    if not (is_frame(table) or is_series(table)):
        return table[indices]
    if _is_pandas_frame(table):
        return table.iloc[indices]
    return _import_narwhals().from_native(table, allow_series=True)[indices].to_native()


def wrap_like_input(table: Any, values: NDArray[Any]) -> Any:
    """Return `values` as a frame with the type and labels of `table`, if that is a frame of their shape."""
    if not is_frame(table) or values.shape != table.shape:
        return values
    if _is_pandas_frame(table):
        return type(table)(values, index=table.index, columns=table.columns)
    return _create_like(table, values)


def wrap_column_matrix(table: Any, matrix: NDArray[Any]) -> Any:
    """Label a matrix of shape `(columns, columns)` by the columns of `table`, if that is a frame."""
    if not is_frame(table):
        return matrix
    if _is_pandas_frame(table):
        return type(table)(matrix, index=list(table.columns), columns=list(table.columns))
    return _create_like(table, matrix)


def replace_columns(table: Any, columns: Mapping[Any, Any]) -> Any:
    """Copy a frame, a dict or a pandas series with new values for some columns.

    An integer column keeps its dtype if all its new values are integers.
    """
    integral = {name for name, values in columns.items() if np.all(values % 1 == 0)}
    if is_frame(table) and not _is_pandas_frame(table):
        nw = _import_narwhals()
        frame = nw.from_native(table)
        dtypes = {name: frame.schema[name] for name in integral if frame.schema[name].is_integer()}
        replacements = (
            nw.new_series(name, values, backend=frame.implementation).cast(dtypes.get(name, nw.Float64))
            for name, values in columns.items()
        )
        return frame.with_columns(*replacements).to_native()
    result = table.copy()
    for name, values in columns.items():
        result[name] = values
        if name in integral and getattr(table[name], "dtype", np.dtype(float)).kind in "iu":
            result[name] = result[name].astype(table[name].dtype)
    return result


def assign_columns(table: Frame, columns: Mapping[Any, pd.Series]) -> Frame:
    """Copy a frame of any library, replacing some columns by pandas series of any dtype, matched by position."""
    if _is_pandas_frame(table):
        result = table.copy()
        for name, values in columns.items():
            result[name] = values.array
        return result
    import pyarrow as pa

    nw = _import_narwhals()
    frame = nw.from_native(table)
    replacements = nw.from_arrow(pa.table(dict(columns)), backend=frame.implementation)
    return frame.with_columns(*replacements.iter_columns()).to_native()


def _is_pandas_frame(value: object) -> bool:
    return _import_narwhals().dependencies.is_pandas_like_dataframe(value)


def _create_like(table: Frame, values: NDArray[Any]) -> Frame:
    nw = _import_narwhals()
    frame = nw.from_native(table)
    return nw.from_numpy(values, schema=frame.columns, backend=frame.implementation).to_native()


def _reject_columns(non_numeric: list[Any], argument: str) -> None:
    if non_numeric:
        raise ValueError(f"Column {non_numeric[0]!r} of {argument} is not numeric: remove or convert it.")
