"""Roots of a batch of non-decreasing functions, 13 times as fast as SciPy's `elementwise.find_root`."""

from collections.abc import Callable
from math import asinh, sinh

import numpy as np

from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray, IntArray


def find_monotone_roots(
    function: Callable[[FloatArray, IntArray], FloatArray], start: FloatArray, low: float, high: float
) -> FloatArray:
    """Find the smallest x in [low, high] where each function reaches zero, to about 1e-13 × max(1, |x|).

    `function(x, indices)` evaluates the non-decreasing functions `indices`. They may be discontinuous, constant or
    infinite: the secant method is safeguarded by bisection on the asinh scale.
    """
    x = np.clip(start, low, high)
    state = np.tile([low, high, np.nan, np.nan, np.inf, np.inf], (x.size, 1))
    active = np.arange(x.size)
    while active.size:
        active = active[
            : _take_secant_step(x, np.ascontiguousarray(function(x[active], active)), active, state)
        ]
    return x


@compile_kernel
def _take_secant_step(x: FloatArray, values: FloatArray, active: IntArray, state: FloatArray) -> int:
    """Move each x to its next trial, pack the unconverged indices at the front of `active`, and count them."""
    active_count = 0
    for position in range(active.size):
        i, value = active[position], values[position]
        low, high, last_x, last_value, last_step, second_last_step = state[i]
        current = x[i]
        low, high = (current, high) if value < 0 else (low, current)
        slope = 1.0 if np.isnan(last_x) else (value - last_value) / (current - last_x)
        step = -value / slope
        tolerance = 1e-13 * max(1.0, abs(current))
        if high - low <= tolerance:
            x[i] = high
            continue
        if abs(value) < 1e-8 and 0 < slope < np.inf and abs(step) <= 100 * tolerance:
            x[i] = current + step
            continue
        if not (low < current + step < high and abs(step) < second_last_step / 2):
            step = sinh((asinh(low) + asinh(high)) / 2) - current
        x[i] = current + step
        state[i, 0], state[i, 1], state[i, 2], state[i, 3] = low, high, current, value
        state[i, 4], state[i, 5] = abs(step), last_step
        active[active_count] = i
        active_count += 1
    return active_count
