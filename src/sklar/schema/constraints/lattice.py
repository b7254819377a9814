"""Rounding to the multiples of a column's step. A step of 0 stands for a continuous column."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np

from sklar.numerics.types import FloatOrArray

# A value within this fraction of a step from a multiple is that multiple, up to floating-point error.
_STEP_TOLERANCE = 1e-6
_RELATIVE_TOLERANCE = 4 * np.finfo(float).eps
_MAX_DENOMINATOR = 10**9
_MAX_DIGIT_COUNT = 17


def round_to_step(values: FloatOrArray, step: float) -> FloatOrArray:
    """Return the nearest multiple of `step`, as the float nearest to its decimal value."""
    if not step:
        return values
    numerator, denominator = _to_ratio(step)
    return np.rint(values * denominator / numerator) * numerator / denominator + 0.0


def round_up(values: FloatOrArray, step: float, is_strict: bool = False) -> FloatOrArray:
    """Return the least multiple of `step` that is at least `values`, or above them if `is_strict`."""
    if not step:
        return np.where(np.isinf(values), values, np.nextafter(values, np.inf)) if is_strict else values
    numerator, denominator = _to_ratio(step)
    multiples = values * denominator / numerator
    slack = np.clip(_RELATIVE_TOLERANCE * np.abs(multiples), _STEP_TOLERANCE, 0.25)
    multiples = np.floor(multiples + slack) + 1 if is_strict else np.ceil(multiples - slack)
    return multiples * numerator / denominator + 0.0


def round_down(values: FloatOrArray, step: float, is_strict: bool = False) -> FloatOrArray:
    """Return the greatest multiple of `step` that is at most `values`, or below them if `is_strict`."""
    return 0.0 - round_up(-values, step, is_strict)


def find_shortest_decimal(low: float, high: float) -> float:
    """Return a number from `low` to `high` with the fewest significant digits, as near their middle as possible."""
    if low <= 0 <= high:
        return 0.0
    middle = float(low / 2 + high / 2)
    first = -math.floor(math.log10(max(abs(low), abs(high))))
    candidates = (round(middle, decimals) for decimals in range(first, first + _MAX_DIGIT_COUNT))
    return next((value for value in candidates if low <= value <= high), middle)


@lru_cache(maxsize=1024)
def _to_ratio(step: float) -> tuple[float, float]:
    fraction = Fraction(step).limit_denominator(_MAX_DENOMINATOR)
    return (
        (float(fraction.numerator), float(fraction.denominator)) if float(fraction) == step else (step, 1.0)
    )
