"""Inferring the schema of one column of a frame, within what the user declared, and encoding the column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sklar.core.errors import OptionError
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.schema.declarations import Declaration
from sklar.schema.dtypes import describe_dtype, get_label_dtype, get_time_zone
from sklar.schema.field_validation import (
    LABEL_TYPES,
    MICROSECONDS_BY_RESOLUTION,
    MONTH_RESOLUTIONS,
    Label,
    to_label,
)
from sklar.schema.specification import ColumnSchema

_MAX_DECLARED_LABEL_COUNT = 30_000  # models index labels with 16-bit integers
_MIN_MONTH_COUNT = 3


def infer_column_type(values: pd.Series, declaration: Declaration) -> str:
    """Return the declared type of a parsed column, or else the one that its dtype denotes."""
    column_type = declaration.type or describe_dtype(values)[0]
    return "nominal" if declaration.labels and column_type not in LABEL_TYPES else column_type


def encode_column(values: pd.Series, declaration: Declaration, original: pd.Series) -> Column:
    """Infer the schema of a parsed column that has at least one value, and encode the column.

    Numbers are decoded to the dtype of `original`, which is the column before its missing-value codes were masked.

    Raises:
        ValueError: If a value is not of the declared type, or not among the declared labels.
    """
    column_type = infer_column_type(values, declaration)
    if column_type in LABEL_TYPES:
        schema, encoded = _encode_labels(values, column_type, declaration.labels)
    else:
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = pd.Series(values.to_numpy(), name=values.name)
        own_type, dtype = describe_dtype(values)
        dtype = (
            dtype
            if own_type == column_type
            else "int64"
            if (own_type, column_type) == ("boolean", "number")
            else None
        )
        time_zone = get_time_zone(values) if column_type == "datetime" else None
        schema = ColumnSchema(values.name, column_type, dtype=dtype, time_zone=time_zone)
        if schema.is_number:
            encoded = schema.encode(values)
        else:
            schema, encoded = _encode_times(values, schema, declaration)
    if original.dtype.kind in "iu" and schema.dtype == "float64":
        schema = replace(schema, dtype=describe_dtype(original)[1])
    return Column(values.name, encoded, schema=declaration.apply_range(schema))


def count_labels(values: pd.Series) -> tuple[pd.Index, IntArray]:
    """Return the distinct values in order of first occurrence, and their counts."""
    indices, distinct = values.factorize()
    return distinct, np.bincount(indices + 1, minlength=1)[1:]


def _encode_labels(
    values: pd.Series, column_type: str, declared: Sequence[Label]
) -> tuple[ColumnSchema, FloatArray]:
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    categories = tuple(map(to_label, values.cat.categories.tolist())) if is_categorical else None
    labels, dtype = tuple(declared or _list_labels(values, column_type)), get_label_dtype(values)
    if len(labels) > _MAX_DECLARED_LABEL_COUNT:
        raise ValueError(
            f"Column {values.name!r} has {len(labels):,} labels, and the limit is {_MAX_DECLARED_LABEL_COUNT:,}."
        )
    if column_type == "boolean" and describe_dtype(values)[0] != "boolean":
        labels, dtype, categories = (False, True), "bool", None
    elif categories is not None:
        categories = labels if column_type == "ordinal" else tuple(dict.fromkeys([*categories, *labels]))
    schema = ColumnSchema(values.name, column_type, labels, dtype=dtype, categories=categories)
    if declared and not _can_decode_labels(schema):
        schema = replace(schema, dtype="object")
    codes = schema.encode(values)
    if (is_unknown := codes < 0).any():
        row = int(is_unknown.argmax())
        raise OptionError(
            f"Column {values.name!r} has {to_label(values.iloc[row])!r} in row {row + 1}, which is not among "
            "its labels: correct the value, or the column's entry in {schema}.",
            schema=None,
        )
    return (schema, codes) if column_type == "ordinal" else _sort_by_frequency(schema, codes)


def _list_labels(values: pd.Series, column_type: str) -> list[Label]:
    if column_type != "ordinal":
        distinct = count_labels(values)[0]
    elif isinstance(values.dtype, pd.CategoricalDtype):
        distinct = values.cat.categories
    elif describe_dtype(values)[0] != "nominal":
        distinct = count_labels(values)[0].sort_values()
    else:
        raise ValueError(
            f"The labels of column {values.name!r} have no order of their own: list them in schema, "
            "as in {'type': 'ordinal', 'labels': ['low', 'high']}."
        )
    return list(dict.fromkeys(map(to_label, distinct.tolist())))


def _can_decode_labels(schema: ColumnSchema) -> bool:
    """Test whether the column's dtype can hold every label, as an integer dtype cannot hold "other"."""
    codes = np.arange(len(schema.labels))
    try:
        return np.array_equal(schema.encode(schema.decode(codes)), codes)
    except ValueError, TypeError, OverflowError:
        return False


def _sort_by_frequency(schema: ColumnSchema, codes: FloatArray) -> tuple[ColumnSchema, FloatArray]:
    """Order the labels by falling frequency, and ties by first occurrence."""
    label_count = len(schema.labels)
    indices = np.where(np.isnan(codes), label_count, codes).astype(np.intp)
    first_rows = np.full(label_count + 1, indices.size)
    np.minimum.at(first_rows, indices, np.arange(indices.size))
    order = np.lexsort((first_rows[:-1], -np.bincount(indices, minlength=label_count + 1)[:-1]))
    labels = tuple(schema.labels[index] for index in order)
    return replace(schema, labels=labels), np.append(order.argsort(), np.nan)[indices]


def _encode_times(
    values: pd.Series, schema: ColumnSchema, declaration: Declaration
) -> tuple[ColumnSchema, FloatArray]:
    """Encode at the coarsest resolution that holds every value, and the declared resolution or step."""
    if declaration.source and (declared := declaration.source.resolution):
        step = MICROSECONDS_BY_RESOLUTION.get(declared, 0) / 1e6
    else:
        step = replace(schema, step=declaration.step).step or 0.0
    local_seconds = replace(schema, resolution="day").encode(values)
    if _is_multiple(np.append(local_seconds, step), "day"):
        if schema.type == "datetime" and not step:
            for resolution in MONTH_RESOLUTIONS:
                months = replace(schema, resolution=resolution).encode(values)
                distinct = np.unique(months[~np.isnan(months)])
                if distinct.size >= _MIN_MONTH_COUNT and not (distinct % 1).any():
                    return replace(schema, resolution=resolution), months
        return replace(schema, resolution="day"), local_seconds
    seconds = schema.encode(values) if schema.time_zone else local_seconds
    finer = (unit for unit in MICROSECONDS_BY_RESOLUTION if unit != "day")
    resolution = next((unit for unit in finer if _is_multiple(np.append(seconds, step), unit)), "microsecond")
    dtype = None if schema.dtype == "date" else schema.dtype  # date objects, among which some have a time
    return replace(schema, resolution=resolution, dtype=dtype), seconds


def _is_multiple(seconds: FloatArray, resolution: str) -> bool:
    microseconds = np.rint(seconds[~np.isnan(seconds)] * 1e6).astype(np.int64)
    return not (microseconds % MICROSECONDS_BY_RESOLUTION[resolution]).any()
