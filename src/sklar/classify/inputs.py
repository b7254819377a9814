"""Validation of the training table, and of the row to explain, by scikit-learn's conventions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, column_or_1d

from sklar.autofit.estimator_inputs import (
    count_label_codes,
    encode_features,
    infer_features,
    is_identifier,
    restrict_labels,
    validate_row_weights,
)
from sklar.core.frames import is_frame
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.schema.identifiers import MAX_FEW_LABEL_COUNT
from sklar.schema.specification import ColumnSchema, Schema

type RowLike = ArrayLike | Mapping[str, Any]


class TrainingTable(NamedTuple):
    """The encoded features, the classes, each row's class index and the weights, without the rows of weight 0."""

    schema: Schema
    x: FloatArray
    classes: Array
    labels: IntArray
    weights: FloatArray


def validate_single_row(estimator: BaseEstimator, row: RowLike, schema: Schema) -> FloatArray:
    """Encode a vector, a mapping by name or a table of one row as features of shape `(features,)`."""
    names = getattr(estimator, "feature_names_in_", None)
    if isinstance(row, Mapping | pd.Series) and names is not None:
        if absent := [name for name in names if name not in row]:
            raise ValueError(f"row has no feature {absent[0]!r}: use NaN for a missing value.")
        table = pd.DataFrame([[row[name] for name in names]], columns=names)
    else:
        cells = row if isinstance(row, np.ndarray) or is_frame(row) else np.array(row, object)
        table = row if is_frame(row) else pd.DataFrame(np.atleast_2d(np.asarray(cells)), columns=names)
    if len(table) != 1:
        raise ValueError(f"explain takes one row, not {len(table)}.")
    return encode_features(estimator, table, schema)[0]


def validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> TrainingTable:
    """Validate and encode the arguments of `fit`."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    (schema, x), labels = infer_features(estimator, X), column_or_1d(y, warn=True)
    check_consistent_length(x, labels)
    weights = validate_row_weights(sample_weight, len(x))
    if not weights.all():
        x, labels, weights = (array[weights > 0] for array in (x, labels, weights))
    columns = list(schema.columns)
    for index, column in enumerate(columns):
        if column.is_nominal:
            columns[index], x[:, index] = _sort_labels(
                *_drop_unique_identifiers(column, x[:, index]), weights
            )
    return TrainingTable(Schema(columns), x, *_encode_classes(labels), weights)


def _drop_unique_identifiers(column: ColumnSchema, codes: FloatArray) -> tuple[ColumnSchema, FloatArray]:
    """Treat an identifier or a free text that occurs in one row as missing, as it is in a new row."""
    if len(column.labels) <= MAX_FEW_LABEL_COUNT or not is_identifier(column, codes):
        return column, codes
    kept = np.flatnonzero(count_label_codes(column, codes) > 1)
    return restrict_labels(column, kept), np.where(np.isin(codes, kept), kept.searchsorted(codes), np.nan)


def _sort_labels(
    column: ColumnSchema, codes: FloatArray, weights: FloatArray
) -> tuple[ColumnSchema, FloatArray]:
    """Order the labels by falling weight and then as text, so that the order of the rows does not matter."""
    indices = np.nan_to_num(codes, nan=len(column.labels)).astype(int)
    totals = np.bincount(indices, weights, len(column.labels) + 1)[:-1]
    order = np.lexsort([np.array(list(map(str, column.labels))), -totals])
    labels = tuple(column.labels[index] for index in order[: max(np.count_nonzero(totals), 1)])
    return replace(column, labels=labels), np.append(order.argsort(), np.nan)[indices]


def _encode_classes(y: Array) -> tuple[Array, IntArray]:
    """Return the sorted classes and each row's class index. Classes that have no order are sorted by `repr`."""
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y is missing (NaN) in {missing.sum():,} rows: remove those rows.")
    if y.dtype.kind == "f" and not (np.isfinite(y).all() and np.all(y == y.round())):
        raise ValueError("Unknown label type: continuous. If y's values are classes, pass y.astype(str).")
    if y.dtype != object:
        return np.unique(y, return_inverse=True)
    codes, classes = pd.factorize(y)
    try:
        order = classes.argsort()
    except TypeError:
        order = np.argsort(list(map(repr, classes)))
    return classes[order], order.argsort()[codes]
