"""The features and row weights of the scikit-learn estimators: numbers, labels, booleans and dates, as floats."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from sklar.core.frames import is_frame
from sklar.core.validation import to_float_array, validate_sample_weights
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.conversion import FrameParser, to_dataframe
from sklar.schema.declarations import Declaration
from sklar.schema.frame_columns import parse_frame_column
from sklar.schema.identifiers import detect_text_identifier
from sklar.schema.inference import encode_column
from sklar.schema.specification import ColumnSchema, Schema
from sklar.schema.text_columns import AmbiguousColumnError

_PLACEHOLDER_LABEL = "(omitted)"


def infer_features(estimator: BaseEstimator, X: Any) -> tuple[Schema, FloatArray]:
    """Infer the schema of `X` in `fit`, and record its column count and names on `estimator`.

    Returns:
        The schema, in which an array's columns are named 0, 1, ..., and the encoded values, of shape
        `(rows, features)` with NaN for a missing cell. A frame's empty column is one of labels, so any later
        value is an unseen label.
    """
    table = _validate_table(estimator, X, reset=True)
    if isinstance(table, np.ndarray):
        return create_numeric_schema(range(table.shape[1])), _validate_finite(table, range(table.shape[1]))
    parser = FrameParser(table)
    schemas, columns = zip(*(_infer_column(values, parser) for _, values in table.items()), strict=True)
    return Schema(schemas), _validate_finite(np.column_stack(columns), table.columns)


def encode_features(estimator: BaseEstimator, X: Any, schema: Schema) -> FloatArray:
    """Encode `X` by the `schema` from `infer_features`. A missing cell or an unseen label becomes NaN."""
    table = _validate_table(estimator, X, reset=False)
    frame = pd.DataFrame(table, copy=False)
    if all(map(_is_numpy_number, set(frame.dtypes))) and all(column.is_number for column in schema.columns):
        return _validate_finite(frame.to_numpy(float), schema.names)
    parser, encoded = FrameParser(frame), np.empty(frame.shape)
    for index, (column, (_, values)) in enumerate(zip(schema.columns, frame.items(), strict=True)):
        if column.labels:
            encoded[:, index] = np.where((codes := column.encode(values)) < 0, np.nan, codes)
        else:
            encoded[:, index] = column.encode(_parse_column(values, parser)) if values.count() else np.nan
    return _validate_finite(encoded, schema.names)


def create_numeric_schema(names: Any) -> Schema:
    """Return the schema of columns of floats."""
    return Schema([ColumnSchema(name) for name in names])


def count_label_codes(column: ColumnSchema, codes: FloatArray) -> IntArray:
    """Count the rows that have each of the labels of `column`."""
    return np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(column.labels))


def is_identifier(column: ColumnSchema, codes: FloatArray) -> bool:
    """Return whether the encoded values `codes` are labels of identifiers or free text."""
    if column.type != "nominal" or not (counts := count_label_codes(column, codes)).any():
        return False
    return (
        detect_text_identifier(column.name, pd.Index(column.labels)[counts > 0], counts[counts > 0])
        is not None
    )


def restrict_labels(column: ColumnSchema, indices: Iterable[int] = ()) -> ColumnSchema:
    """Return a nominal schema with only the labels at `indices`, so that a saved model discloses no others."""
    if labels := tuple(column.labels[index] for index in indices):
        return replace(column, labels=labels, categories=column.categories and labels)
    return ColumnSchema(column.name, "nominal", (_PLACEHOLDER_LABEL,))


def validate_row_weights(sample_weight: ArrayLike | None, row_count: int) -> FloatArray:
    """Convert scikit-learn's `sample_weight`, which may be `None` or a scalar, to shape `(row_count,)`."""
    weights = to_float_array(1.0 if sample_weight is None else sample_weight, "sample_weight")
    weights = weights if weights.ndim else np.full(row_count, weights)
    return validate_sample_weights(weights, row_count, "sample_weight")


def _validate_table(estimator: BaseEstimator, X: Any, reset: bool) -> pd.DataFrame | FloatArray:
    """Check the shape and the column names. Return floats for an array of numbers, and otherwise a frame."""
    if is_frame(X):
        table = to_dataframe(X)
        if not table.size:
            raise ValueError(f"X must have at least one row and one column, not the shape {table.shape}.")
        validate_data(estimator, table, reset=reset, skip_check_array=True)
        return table
    array = check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")
    validate_data(estimator, array, reset=reset, skip_check_array=True)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    # NumPy converts a list of numbers and text to text, and NaN to "nan".
    cells = np.array(X, dtype=object) if array.dtype.kind == "U" else array
    if cells.dtype == object and (types := [t for t in set(map(type, cells.flat)) if t.__hash__ is None]):
        raise TypeError(f"Each cell of the X argument must be a string or a number, not {types[0].__name__}.")
    return pd.DataFrame(cells)


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.itemsize <= 8


def _parse_column(values: pd.Series, parser: FrameParser) -> pd.Series:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {values.name!r} of X is {values.dtype}.")
    try:
        return parse_frame_column(values, parser, (), Declaration(), is_required=False)
    except AmbiguousColumnError as error:
        problem = str(error).partition(". ")[0]
        raise ValueError(f"{problem}. Convert that column of X to numbers, dates or categories.") from None


def _infer_column(values: pd.Series, parser: FrameParser) -> tuple[ColumnSchema, FloatArray]:
    if _is_numpy_number(values.dtype) and values.count():
        return ColumnSchema(values.name, dtype=str(values.dtype)), values.to_numpy(float)
    # Text without a digit holds no numbers or dates, and parsing it would cost as much as a small fit.
    is_plain_text = values.dtype == "str" and not re.search(r"\d", "".join(values.dropna().unique()))
    parsed = values if is_plain_text else _parse_column(values, parser)
    if not parsed.count():
        return restrict_labels(ColumnSchema(values.name)), np.full(len(values), np.nan)
    column = encode_column(parsed, Declaration(), values)
    return column.schema, column.values


def _validate_finite(values: FloatArray, names: Any) -> FloatArray:
    if (is_infinite := np.isinf(values)).any():
        row, column = np.argwhere(is_infinite)[0].tolist()
        raise ValueError(
            f"Column {names[column]!r} of X contains infinity in row {row + 1}: correct it, or replace it by NaN."
        )
    return values
