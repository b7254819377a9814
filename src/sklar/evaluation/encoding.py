"""Matching the columns of real and synthetic tables by name, and encoding them on common scales."""

from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from sklar.core.frames import Frame, to_pandas
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.field_validation import Label, to_label
from sklar.schema.specification import ColumnSchema
from sklar.values import frozen

MIN_ROW_COUNT, MAX_COLUMN_COUNT = 10, 500

_TYPES_BY_INFERRED_DTYPE = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date", "period"], "datetime"),
    **dict.fromkeys(["timedelta64", "timedelta", "time"], "duration"),
    "boolean": "boolean",
}
_BOOLEAN_KEYS = {"true": "1", "false": "0"}


@frozen
class EncodedTables:
    """Tables of shape `(rows, columns)` with the same columns, and NaN for missing cells.

    Args:
        names: The names of the columns.
        is_nominal: A mask of the columns of unordered labels, which are coded 0, 1, ... by falling real frequency.
        real: The rows on which the generator was trained.
        synthetic: The rows to score.
        holdout: Real rows on which the generator was not trained, if any.
        unmatched: The names of the columns that only one of `real` and `synthetic` has.
    """

    names: tuple[Hashable, ...]
    is_nominal: BoolArray
    real: FloatArray
    synthetic: FloatArray
    holdout: FloatArray | None
    unmatched: tuple[Hashable, ...]


def encode_tables(real: Frame, synthetic: Frame, holdout: Frame | None) -> EncodedTables:
    """Encode the columns that `real` and `synthetic` share, in the order of `real`."""
    tables = {"real": real, "synthetic": synthetic} | ({} if holdout is None else {"holdout": holdout})
    frames = {argument: _validate_frame(table, argument) for argument, table in tables.items()}
    real_names, synthetic_names = frames["real"].columns, frames["synthetic"].columns
    names = tuple(name for name in real_names if name in synthetic_names)
    if not names:
        raise ValueError(
            f"real and synthetic have no column name in common: {list(real_names)} and {list(synthetic_names)}."
        )
    if len(names) > MAX_COLUMN_COUNT:
        raise ValueError(
            f"real and synthetic share {len(names):,} columns, and the limit is {MAX_COLUMN_COUNT}: select some."
        )
    if holdout is not None and (absent := [name for name in names if name not in frames["holdout"].columns]):
        raise ValueError(f"holdout has no column {absent[0]!r}, which real and synthetic have.")
    arrays = {argument: np.empty((len(frame), len(names)), order="F") for argument, frame in frames.items()}
    is_nominal = np.zeros(len(names), bool)
    for index, name in enumerate(names):
        columns, is_nominal[index] = _encode_column(name, {key: frame[name] for key, frame in frames.items()})
        for argument, values in columns.items():
            if np.isinf(values).any():
                raise ValueError(f"Column {name!r} of {argument} has an infinite value.")
            arrays[argument][:, index] = values
    unmatched = tuple(name for name in (*real_names, *synthetic_names) if name not in names)
    return EncodedTables(
        names, is_nominal, arrays["real"], arrays["synthetic"], arrays.get("holdout"), unmatched
    )


def subsample_rows(rows: FloatArray, row_count: int, rng: np.random.Generator) -> FloatArray:
    """Return at most `row_count` rows, drawn without replacement and in random order."""
    return rows[rng.choice(len(rows), min(row_count, len(rows)), replace=False)]


def pool_rare_labels(codes: FloatArray, label_count: int) -> FloatArray:
    """Merge the rarest labels into one, so that at most `label_count` remain. NaN is kept."""
    return np.minimum(codes, label_count - 1)


def _validate_frame(table: Frame, argument: str) -> pd.DataFrame:
    frame = to_pandas(table)
    if frame is None:
        raise ValueError(f"{argument} must be a pandas, Polars or Arrow table, not {type(table).__name__}.")
    if frame.columns.has_duplicates:
        raise ValueError(
            f"{argument} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    if len(frame) < MIN_ROW_COUNT:
        raise ValueError(f"{argument} must have at least {MIN_ROW_COUNT} rows, not {len(frame)}.")
    return frame


def _infer_type(values: pd.Series) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype) or not values.count():
        return "nominal"
    return _TYPES_BY_INFERRED_DTYPE.get(pd.api.types.infer_dtype(values), "nominal")


def _encode_column(name: Hashable, columns: Mapping[str, pd.Series]) -> tuple[dict[str, FloatArray], bool]:
    """Encode one column of each table by the type in `real`. Also return whether it is nominal."""
    real_type, dtype = _infer_type(columns["real"]), columns["real"].dtype
    if real_type == "boolean":
        return _encode_labels(columns, _BOOLEAN_KEYS), True
    if real_type != "nominal":
        return _encode_quantities(ColumnSchema(name, real_type), columns), False
    if not isinstance(dtype, pd.CategoricalDtype):
        # A generator may have parsed the text in `real` as numbers, dates or booleans.
        if (synthetic_type := _infer_type(columns["synthetic"])) == "boolean":
            return _encode_labels(columns, _BOOLEAN_KEYS), True
        if synthetic_type != "nominal":
            with suppress(ValueError):
                return _encode_quantities(ColumnSchema(name, synthetic_type), columns), False
    elif dtype.ordered:
        schema = ColumnSchema(name, "ordinal", tuple(map(to_label, dtype.categories)))
        codes = {argument: schema.encode(values) for argument, values in columns.items()}
        if not any((values < 0).any() for values in codes.values()):
            return codes, False
    return _encode_labels(columns, {}), True


def _encode_quantities(schema: ColumnSchema, columns: Mapping[str, pd.Series]) -> dict[str, FloatArray]:
    encoded = {}
    for argument, values in columns.items():
        try:
            encoded[argument] = schema.encode(values)
        except ValueError as error:
            raise ValueError(f"{argument} does not match the column types of real. {error}") from None
    return encoded


def _encode_labels(columns: Mapping[str, pd.Series], aliases: Mapping[str, str]) -> dict[str, FloatArray]:
    """Code the labels of all tables by falling frequency in `real`, with ties in order of first occurrence."""
    codes_by_key: dict[str, int] = {}
    codes = {}
    for argument, values in columns.items():
        try:
            indices, labels = values.factorize()
        except TypeError, NotImplementedError:  # unhashable cells, such as lists
            indices, labels = values.astype(object).map(str, na_action="ignore").factorize()
        keys = (aliases.get(key.lower(), key) for key in map(_format_label, map(to_label, labels.tolist())))
        codes[argument] = np.array([*(codes_by_key.setdefault(key, len(codes_by_key)) for key in keys), -1])[
            indices
        ]
    counts = np.bincount(codes["real"][codes["real"] >= 0], minlength=len(codes_by_key))
    ranks = np.append(np.argsort(np.argsort(-counts, kind="stable")), np.nan)
    return {argument: ranks[values] for argument, values in codes.items()}


def _format_label(label: Label) -> str:
    """Convert to text, so that 1, 1.0 and "1" are one label."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
