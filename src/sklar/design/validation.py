"""Argument checks and size limits shared by the design functions."""

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import fill_masked, validate_integer, validate_sample_weights
from sklar.numerics.types import FloatArray

MAX_RUN_COUNT = 10**12
#: The limit on the elements of an argument, or of the information matrices of all settings together: 2 GB.
MAX_ELEMENT_COUNT = 250_000_000


def to_finite_array(values: object, name: str) -> FloatArray:
    """Copy `values` into an array of finite floats."""
    if (size := getattr(values, "size", 0)) > MAX_ELEMENT_COUNT:
        raise ValueError(f"{name} may hold at most {MAX_ELEMENT_COUNT:,} numbers, not {size:,}.")
    try:
        array = np.asarray(fill_masked(values))
        array = array.astype(float, casting="unsafe" if array.dtype == object else "same_kind")
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a number or an array of numbers, not {values!r}.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)].flat[0]}.")
    return array


def validate_run_count(runs: object) -> int:
    """Return `runs` as a positive integer."""
    return validate_integer(runs, "runs", 1, MAX_RUN_COUNT)


def validate_type[T](value: object, expected_type: type[T], name: str, hint: str = "") -> T:
    """Return `value` if it is an instance of `expected_type`, a class of `sklar.design`."""
    if not isinstance(value, expected_type):
        message = f"{name} must be a design.{expected_type.__name__}, not a {type(value).__name__}. {hint}"
        raise ValueError(message.rstrip())
    return value


def validate_optional_weights(weights: ArrayLike | None, count: int, name: str) -> FloatArray:
    """Return `count` non-negative weights, which default to 1."""
    return np.ones(count) if weights is None else validate_sample_weights(weights, count, name)
