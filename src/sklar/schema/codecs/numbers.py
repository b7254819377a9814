"""Encoding and decoding of numbers."""

import numpy as np
import pandas as pd

from sklar.numerics.types import Array, FloatArray
from sklar.schema.codecs.series import ARROW_SUFFIX, DecodedArray, cast_series

_MAX_EXACT_POWER = 22  # the largest power of ten that a float64 holds exactly


def encode_numbers(values: pd.Series) -> FloatArray:
    """Convert to float64. A narrower float becomes the decimal that it prints as, so 0.1 stays 0.1."""
    if values.dtype.kind in "mMc":
        raise ValueError(f"the dtype is {values.dtype}")
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return _widen_floats(values.to_numpy(f"f{values.dtype.itemsize}", na_value=np.nan))
    if values.dtype.kind not in "biuf":
        values = values.astype(object).where(values.notna(), np.nan)
    return values.to_numpy(float, na_value=np.nan)


def decode_numbers(values: FloatArray, dtype: str) -> DecodedArray:
    """Cast to `dtype`, rounding and clipping to the range of an integer dtype."""
    if dtype == "float64":
        return values
    if "int" in dtype.lower():
        limits = np.iinfo(dtype.lower().removesuffix(ARROW_SUFFIX))
        # The largest 64-bit integer rounds up as a float, and would overflow.
        values = values.round().clip(limits.min, np.floor(np.nextafter(limits.max + 1.0, 0)))
    return cast_series(pd.Series(values, copy=False), dtype)


def _widen_floats(narrow: Array) -> FloatArray:
    exact = result = narrow.astype(float)
    precision = np.finfo(narrow.dtype).precision
    with np.errstate(all="ignore"):
        exponents = np.floor(np.log10(np.abs(exact)))
        for digit_count in (precision + 1, precision):
            scale = 10 ** (digit_count - 1 - exponents).clip(0, _MAX_EXACT_POWER)
            rounded = np.rint(exact * scale) / scale
            result = np.where(rounded.astype(narrow.dtype) == narrow, rounded, result)
    return result
