"""Validation of the arguments that recur in `sklar.fields`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array, validate_integer
from sklar.numerics.types import Array, BoolArray, FloatArray

type Shape = tuple[int, ...]
type ShapeLike = int | Sequence[int]

MAX_DIMENSION = 100
#: The limit for algorithms whose cost doubles with each axis.
MAX_AXIS_COUNT = 16
MAX_REPLICATE_COUNT = 10**6
#: Data and lengths stay within this factor of 1, so that their cubes neither overflow nor underflow.
MAX_MAGNITUDE = 1e80


def validate_mask(mask: ArrayLike | None, shape: Shape) -> BoolArray:
    """Return a boolean array, true where `mask` is neither zero nor NaN. `None` gives a zero-stride view."""
    if mask is None:
        return np.broadcast_to(True, shape)
    array = to_real_array(mask, "mask")
    if array.shape != shape:
        raise ValueError(f"mask has shape {array.shape}, but the field has shape {shape}: they must match.")
    if array.dtype != bool:
        array = (array > 0) | (array < 0)
    if not array.any():
        raise ValueError("mask is empty: it must be true at the points to analyse.")
    return array


def validate_levels(levels: ArrayLike) -> FloatArray:
    """Return `levels` as floats of any shape, none of them NaN."""
    if np.asarray(levels).dtype.kind in "cSU":
        raise ValueError(f"levels must be real numbers, not {levels!r}.")
    array = np.asarray(levels, dtype=float)
    if np.isnan(array).any():
        raise ValueError("levels must not contain NaN.")
    return array


def validate_lkc(lkc: ArrayLike) -> FloatArray:
    """Return L0..LN as a vector of finite floats."""
    array = np.asarray(lkc, dtype=float)
    if array.ndim != 1 or not array.size or not np.isfinite(array).all():
        raise ValueError(f"lkc must be a vector of finite numbers L0..LN, as box_lkc returns, not {array}.")
    validate_integer(array.size - 1, "The dimension of lkc", 0, MAX_DIMENSION)
    return array


def validate_shape(shape: ShapeLike) -> Shape:
    """Return the shape of a grid as a tuple. A scalar is the length of a one-dimensional grid."""
    lengths = np.atleast_1d(np.asarray(shape, dtype=object))
    if not lengths.size:
        raise ValueError("shape must have at least one axis.")
    return tuple(validate_integer(length, "Each entry of shape", 1) for length in lengths)


def validate_lengths(value: ArrayLike, name: str) -> FloatArray:
    """Return positive floats of any shape, within a factor `MAX_MAGNITUDE` of 1."""
    array = np.asarray(value, dtype=float)
    if not ((array >= 1 / MAX_MAGNITUDE) & (array <= MAX_MAGNITUDE)).all():
        raise ValueError(
            f"{name} must be positive, from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}, not {array}."
        )
    return array


def validate_axis_lengths(value: ArrayLike, ndim: int, name: str) -> FloatArray:
    """Return one positive float per axis, from a scalar or from `ndim` values."""
    array = np.asarray(value, dtype=float)
    if array.shape not in [(), (1,), (ndim,)]:
        raise ValueError(f"{name} must be one number or {ndim}, one per axis, but has shape {array.shape}.")
    return np.broadcast_to(validate_lengths(array, name), (ndim,))


def validate_axis_count(axis_count: int, name: str) -> None:
    """Reject more axes than an enumeration of all their subsets can handle."""
    if axis_count > MAX_AXIS_COUNT:
        raise ValueError(
            f"{name} has {axis_count} axes, and the limit is {MAX_AXIS_COUNT}: the cost doubles with each axis."
        )


def validate_magnitude(values: Array, mask: BoolArray, name: str) -> None:
    """Reject values inside `mask` whose squares and cubes would overflow or underflow."""
    if values.dtype.itemsize < 8 or values.dtype.kind != "f":
        return
    where = mask if any(mask.strides) else True
    magnitude = max(abs(ufunc.reduce(values, None, where=where, initial=0)) for ufunc in (np.fmin, np.fmax))
    if 0 < magnitude < 1 / MAX_MAGNITUDE or MAX_MAGNITUDE < magnitude < np.inf:
        raise ValueError(
            f"The largest magnitude in {name} is {magnitude:.3g}. "
            f"Rescale {name} so that it is from {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}."
        )
