"""Naming the dtype and the time zone of a column in the terms that a `ColumnSchema` stores."""

import datetime

import pandas as pd
import pyarrow as pa

from sklar.schema.codecs.series import ARROW_SUFFIX
from sklar.schema.field_validation import is_valid_dtype, is_valid_time_zone

_TYPES_BY_KIND = dict.fromkeys("iuf", "number") | {"b": "boolean", "M": "datetime", "m": "duration"}
# By the result of `pandas.api.types.infer_dtype`.
_TYPES_AND_DTYPES_OF_OBJECTS = {
    **dict.fromkeys(["floating", "mixed-integer-float", "integer-na", "decimal"], ("number", "float64")),
    **dict.fromkeys(["datetime", "datetime64", "period"], ("datetime", "datetime64[us]")),
    **dict.fromkeys(["timedelta", "timedelta64"], ("duration", "timedelta64[us]")),
    "integer": ("number", "int64"),
    "boolean": ("boolean", "bool"),
    "date": ("datetime", "date"),
    "time": ("time", "time"),
}


def normalize_storage(values: pd.Series) -> pd.Series:
    """Convert sparse columns, and Arrow types such as dictionaries and decimals, to dtypes that samples can have."""
    if isinstance(values.dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(values.dtype, pd.ArrowDtype):
        arrow_type = values.dtype.pyarrow_dtype
        if (
            pa.types.is_dictionary(arrow_type)
            or pa.types.is_null(arrow_type)
            or pa.types.is_decimal(arrow_type)
            or pa.types.is_nested(arrow_type)
        ):
            return pa.array(values).to_pandas().rename(values.name)
    return values


def describe_dtype(values: pd.Series) -> tuple[str, str | None]:
    """Return the column type that the dtype or the objects of `values` denote, and the dtype to decode it to.

    The dtype of a categorical column is that of its categories. It is `None` if samples cannot have it.
    """
    dtype, name = values.dtype, str(values.dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordinal" if dtype.ordered else "nominal", get_label_dtype(pd.Series(dtype.categories))
    if pd.api.types.is_object_dtype(dtype):
        column_type, name = _TYPES_AND_DTYPES_OF_OBJECTS.get(
            pd.api.types.infer_dtype(values), ("nominal", name)
        )
        if name == "int64" and values.dropna().abs().max() >= 2**63:
            name = "float64"
    elif isinstance(dtype, pd.PeriodDtype):
        column_type = "datetime"
    elif isinstance(dtype, pd.ArrowDtype) and pa.types.is_time(dtype.pyarrow_dtype):
        column_type = "time"
    else:
        column_type = _TYPES_BY_KIND.get(dtype.kind, "nominal")
    if column_type == "datetime" and name.startswith("date") and name.endswith(ARROW_SUFFIX):
        name = name.partition("[")[0] + ARROW_SUFFIX
    elif column_type == "datetime" and ", " in name:  # the time zone is a field of its own
        name = name.partition(", ")[0] + "]" + ARROW_SUFFIX * name.endswith(ARROW_SUFFIX)
    return column_type, name if is_valid_dtype(name, column_type) else None


def get_label_dtype(values: pd.Series) -> str | None:
    """Return the dtype to which the labels of `values` are restored."""
    name = describe_dtype(values)[1]
    if name and name.startswith("datetime64") and "," not in name and (time_zone := get_time_zone(values)):
        return f"{name.removesuffix(']')}, {time_zone}]"
    return name


def get_time_zone(values: pd.Series) -> str | None:
    """Return the name of the time zone of some timestamps. A zone without a standard name becomes UTC."""
    row = values.notna().argmax()
    zone: datetime.tzinfo | None = getattr(values.iloc[row], "tzinfo", None)
    if zone is None:
        return None
    offset = zone.utcoffset(None)
    name = str(zone if offset is None else datetime.timezone(offset))
    return name if is_valid_time_zone(name) else "UTC"
