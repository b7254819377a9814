"""Validation of the arguments that recur in tomography. Each function returns the value to use."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array, validate_choice, validate_integer, validate_positive
from sklar.numerics.types import FloatArray, FloatOrArray

#: The side of a square image, or (rows, columns).
type ShapeLike = int | tuple[int, ...]

MAX_SIDE_LENGTH = 16_384
MAX_VIEW_COUNT = 100_000
MAX_ITERATIONS = 1_000_000
#: The instrument faults that `corrections` can name.
CORRECTIONS = ("blocked-views", "rings", "background", "gain", "offset", "noise-correlation")
GOLDEN_ANGLE_STEPS = np.pi * np.outer([1, 2], [(5**0.5 - 1) / 2, (3 - 5**0.5) / 2]).ravel()


def validate_real_array(values: ArrayLike, name: str) -> FloatArray:
    """Convert to non-empty float64, with NaN for masked entries. Reject strings and complex numbers."""
    return to_real_array(values, name, 0).astype(float, copy=False)


def validate_finite_array(
    values: ArrayLike, name: str, hint: str = "Replace them with finite numbers."
) -> FloatArray:
    """Convert to float64, and reject masked entries, NaN and infinities."""
    array = validate_real_array(values, name)
    if not np.isfinite(array).all():
        invalid_indices = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        raise ValueError(
            f"{name} has NaN, infinite or masked values: {len(invalid_indices)}, "
            f"the first at index {invalid_indices[0].tolist()}. {hint}"
        )
    return array


def validate_masked_array(values: ArrayLike, name: str) -> FloatArray:
    """Convert to float64 with NaN for masked entries. Reject infinities, and an array that is all masked."""
    array = validate_real_array(values, name)
    if np.isfinite(array).all():
        return array
    if len(infinite_indices := np.argwhere(np.isinf(np.atleast_1d(array)))):
        raise ValueError(
            f"{name} has infinite values: {len(infinite_indices)}, the first at index "
            f"{infinite_indices[0].tolist()}. Set them to NaN to exclude them."
        )
    if np.isnan(array).all():
        raise ValueError(f"{name} has only NaN or masked values.")
    return array


def validate_noise(noise: ArrayLike | None, shape: tuple[int, ...]) -> FloatOrArray | None:
    """Require None, a non-negative number, or non-negative values that broadcast to `shape`."""
    if noise is None:
        return None
    if np.ndim(noise) == 0:
        return validate_positive(np.asarray(noise).item(), "noise", allow_zero=True)
    errors = validate_real_array(noise, "noise")
    if (errors < 0).any():
        raise ValueError(f"noise must be non-negative, but its minimum is {np.nanmin(errors):g}.")
    try:
        return np.broadcast_to(errors, shape)
    except ValueError:
        raise ValueError(f"noise has shape {errors.shape}, which does not broadcast to {shape}.") from None


def validate_corrections(
    corrections: bool | Collection[str], choices: Collection[str] = CORRECTIONS
) -> frozenset[str]:
    """Convert True, False or names from `choices` to a set of names."""
    if isinstance(corrections, bool | np.bool_):
        return frozenset(choices if corrections else ())
    names = corrections if np.iterable(corrections) and not isinstance(corrections, str) else [corrections]
    return frozenset(validate_choice(name, "corrections", choices) for name in names)


def validate_points(points: ArrayLike) -> FloatArray:
    """Require finite points of shape (..., 2)."""
    array = validate_finite_array(points, "points")
    if array.shape[-1:] != (2,):
        raise ValueError(f"points must have shape (..., 2), not {array.shape}.")
    return array


def validate_count(value: object, name: str, maximum: int = MAX_SIDE_LENGTH) -> int:
    """Require an integer from 1 to `maximum`."""
    return validate_integer(value, name, 1, maximum)


def validate_iterations(iterations: int) -> int:
    """Require an integer from 1 to `MAX_ITERATIONS`."""
    return validate_count(iterations, "iterations", MAX_ITERATIONS)


def validate_pixel_size(pixel_size: float) -> float:
    """Require a length whose square neither overflows nor underflows."""
    if not 1e-100 <= (length := validate_positive(pixel_size, "pixel_size")) <= 1e100:
        raise ValueError(f"pixel_size must be from 1e-100 to 1e100, not {pixel_size!r}: use another unit.")
    return length


def validate_image_shape(shape: ShapeLike | None) -> tuple[int, int]:
    """Convert a pair, or the side of a square, to (rows, columns)."""
    sides = tuple(shape) if np.iterable(shape) else (shape, shape)
    if len(sides) != 2:
        raise ValueError(f"shape must be one side length or (rows, columns), not {shape!r}.")
    return validate_count(sides[0], "The image's height"), validate_count(sides[1], "The image's width")


def validate_angles(angles: ArrayLike) -> FloatArray:
    """Require a vector of angles in radians. Reject values that are almost certainly degrees."""
    angles = np.atleast_1d(validate_finite_array(angles, "angles"))
    if angles.ndim != 1:
        raise ValueError(f"angles must be a list with one angle per view, not of shape {angles.shape}.")
    validate_count(len(angles), "The number of angles", MAX_VIEW_COUNT)
    max_angle = np.abs(angles).max()
    are_integers = bool(np.all(angles == np.round(angles)))
    # Golden-angle schemes are the only common sequences in radians that span many turns.
    is_golden_angle = (
        len(angles) > 1 and np.isclose(np.diff(angles)[:, None], GOLDEN_ANGLE_STEPS, atol=1e-3).all(0).any()
    )
    if max_angle > (2 if are_integers else 4.001) * np.pi and not is_golden_angle:
        raise ValueError(
            f"angles reach {max_angle:g}, so they look like degrees, but must be radians: pass "
            "np.deg2rad(angles). If they are radians already, pass angles % (2 * np.pi)."
        )
    return angles


def validate_sinogram_shape(shape: tuple[int, ...], angles: ArrayLike) -> tuple[int, ...]:
    """Require the shape of a sinogram, or of a stack of them, with one view per angle."""
    angle_count = len(validate_angles(angles))
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"sinogram must be (view, bin) or (slice, view, bin), not of shape {shape}.")
    if shape[-2] == angle_count:
        return shape
    hint = "Pass one angle per view."
    if len(shape) == 2 and shape[1] == angle_count:
        hint = "It must be (view, bin): pass sinogram.T."
    elif shape[0] == angle_count:
        hint = "A stack must be (slice, view, bin): pass sinogram.swapaxes(0, 1)."
    raise ValueError(
        f"sinogram has shape {shape}, so {shape[-2]} views, but angles has {angle_count}. {hint}"
    )
