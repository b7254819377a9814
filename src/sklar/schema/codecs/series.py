"""Converting values of any library to a pandas series, and a series to a named dtype."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from sklar.core.frames import is_series
from sklar.numerics.types import Array

type DecodedArray = Array | ExtensionArray

ARROW_SUFFIX = "[pyarrow]"


def to_series(values: Any) -> tuple[pd.Series, tuple[int, ...]]:
    """Flatten a scalar, a list, an array or a series of any library. Return it with its original shape."""
    if isinstance(values, pd.Series | pd.Index | ExtensionArray):
        series = pd.Series(values, copy=False)
    elif isinstance(values, pa.Array) or is_series(values):
        series = values.to_pandas()
    else:
        array = values if isinstance(values, np.ndarray | np.generic) else np.array(values, dtype=object)
        return pd.Series(array.ravel(), dtype=object if array.dtype.kind in "OUS" else None), array.shape
    return series, series.shape


def cast_series(values: pd.Series, dtype: str) -> DecodedArray:
    """Cast to `dtype`, or to its nullable counterpart if `dtype` cannot hold the missing values."""
    if dtype.endswith(ARROW_SUFFIX):
        arrow_type = pa.type_for_alias(dtype.removesuffix(ARROW_SUFFIX))
        return pd.arrays.ArrowExtensionArray(pa.array(values, from_pandas=True).cast(arrow_type, safe=False))
    if dtype.startswith(("int", "uint", "bool")) and values.hasnans:
        dtype = "boolean" if dtype.startswith("bool") else dtype.replace("u", "U").replace("i", "I")
    values = values.astype(dtype)
    is_numpy_number = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    return (
        np.array(values)
        if is_numpy_number
        else to_object_array(values)
        if dtype == "object"
        else values.array
    )


def to_object_array(values: pd.Series) -> Array:
    """Convert to Python objects, with `None` for missing values."""
    return values.to_numpy(object, copy=True, na_value=None)
