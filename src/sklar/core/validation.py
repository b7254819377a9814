"""Validators of common arguments. Each returns the normalised value, or raises `ValueError`."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import Array

#: The maximum element count of one simulated array: 16 GB.
MAX_SAMPLE_ELEMENTS = 2 * 10**9


def validate_integer(value: Any, name: str, minimum: int = 0, maximum: float = math.inf) -> int:
    """Return an integer from `minimum` to `maximum`. An integral float such as 1e6 is accepted."""
    integral = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not integral or not minimum <= value <= maximum:
        allowed_range = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be a whole number {allowed_range}, not {value!r}.")
    return int(value)


def validate_sample_size(n: object, width: int) -> int:
    """Return the row count `n` of a sample with `width` columns."""
    count = n if type(n) is int and n >= 0 else validate_integer(n, "n")
    if count * width > MAX_SAMPLE_ELEMENTS:
        raise ValueError(
            f"{count:,} rows exceed the limit of {MAX_SAMPLE_ELEMENTS:,} numbers at once: draw them in batches."
        )
    return count


def validate_positive(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Return a finite, positive float."""
    if not 0 <= (number := _to_float_or_nan(value)) < math.inf or (number == 0 and not allow_zero):
        raise ValueError(
            f"{name} must be a {'non-negative' if allow_zero else 'positive'} number, not {value!r}."
        )
    return number


def validate_probability(value: object, name: str, example: float = 0.05) -> float:
    """Return a float strictly between 0 and 1."""
    if not 0 < (number := _to_float_or_nan(value)) < 1:
        raise ValueError(f"{name} must be a probability between 0 and 1, such as {example}, not {value!r}.")
    return number


def validate_choice(value: object, name: str, choices: Collection[str]) -> str:
    """Return a string from `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def to_real_array(values: ArrayLike, name: str, min_ndim: int = 1) -> Array:
    """Convert to a non-empty real array, keeping the dtype and avoiding a copy."""
    try:
        array = np.asarray(fill_masked(values))
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular: its parts must all have the same shape.") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}.")
    if array.ndim < min_ndim:
        raise ValueError(f"{name} needs {min_ndim} or more axes, but has shape {array.shape}.")
    return array


def to_float_array(values: ArrayLike, name: str) -> Array:
    """Convert to a float64 array, which may be empty, avoiding a copy."""
    try:
        array = np.asarray(fill_masked(values))
        if array.dtype != object:
            return array.astype(float, casting="same_kind", copy=False)
        if text := [value for value in array.flat if isinstance(value, str | bytes)]:
            raise TypeError(f"{text[0]!r} is text")
        return array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None


def validate_sample_weights(weights: ArrayLike, row_count: int, name: str = "weights") -> Array:
    """Return `weights` as floats: one finite, non-negative value per row, with a positive, finite sum."""
    array = to_float_array(weights, name)
    if array.shape != (row_count,):
        raise ValueError(f"{name} must have one value per row, shape ({row_count},), not {array.shape}.")
    if (is_invalid := ~(np.isfinite(array) & (array >= 0))).any():
        index = is_invalid.argmax()
        raise ValueError(f"{name} must be finite and non-negative, but {name}[{index}] is {array[index]}.")
    with np.errstate(over="ignore"):
        total = array.sum()
    if not 0 < total < math.inf:
        raise ValueError(f"{name} must not be all zero, and must have a finite sum; the sum is {total}.")
    return array


def fill_masked(values: Any) -> Any:
    """Replace a masked array's masked entries, which `np.asarray` would expose, by NaN."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(values.dtype if values.dtype.kind == "f" else float), np.nan)
    return values


def _to_float_or_nan(value: object) -> float:
    """Convert a real scalar to a float, and anything else to NaN, which fails every comparison."""
    scalar = value[()] if isinstance(value, np.ndarray) else value
    return float(scalar) if isinstance(scalar, Real) else math.nan
