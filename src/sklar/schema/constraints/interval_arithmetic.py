"""Elementwise arithmetic on closed intervals whose ends may be infinite.

Each result is the hull of the possible values. Callers suppress NumPy's floating-point warnings.
"""

from functools import reduce

import numpy as np

from sklar.numerics.types import BoolArray, FloatOrArray
from sklar.schema.constraints.base import Interval


def scale_interval(interval: Interval, factor: float) -> Interval:
    """Multiply `interval` by a nonzero `factor`."""
    low, high = interval if factor > 0 else interval[::-1]
    return factor * low, factor * high


def multiply_intervals(first: Interval, second: Interval) -> Interval:
    """Multiply two intervals, taking 0 times infinity as 0."""
    products = [np.where((a == 0) | (b == 0), 0.0, np.multiply(a, b)) for a in first for b in second]
    return reduce(np.minimum, products), reduce(np.maximum, products)


def divide_intervals(numerator: Interval, denominator: Interval) -> Interval:
    """Divide `numerator` by the nonzero values of `denominator`."""
    low, high = denominator
    has_both_signs = (low < 0) & (high > 0)
    reciprocal = (
        np.where(has_both_signs | (high == 0), -np.inf, np.divide(1, high)),
        np.where(has_both_signs | (low == 0), np.inf, np.divide(1, low)),
    )
    return multiply_intervals(numerator, reciprocal)


def solve_product(product: Interval, factor: Interval, is_nonnegative: BoolArray) -> Interval:
    """Bound the `x` for which `x * factor` can lie in `product`. `is_nonnegative` marks where `x >= 0` is known."""
    # A nonnegative x needs a factor with the sign of the product, which may exclude a pole.
    low = np.where(is_nonnegative & (product[0] > 0) & (factor[1] > 0), np.maximum(factor[0], 0), factor[0])
    start, stop = divide_intervals(product, (low, factor[1]))
    is_free = (product[0] <= 0) & (product[1] >= 0) & (factor[0] <= 0) & (factor[1] >= 0)
    return np.where(is_free, -np.inf, start), np.where(is_free, np.inf, stop)


def compute_power(base: Interval, exponent: float) -> Interval:
    """Raise `base` to a positive `exponent`. A fractional power is defined for nonnegative values only."""
    low, high = base
    if exponent % 2 == 0:
        low, high = np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)
    elif exponent % 1:
        low, high = np.maximum(low, 0), np.maximum(high, 0)
    return np.power(low, exponent), np.power(high, exponent)


def compute_root(power: Interval, exponent: float, min_base: FloatOrArray) -> Interval:
    """Bound a base of at least `min_base` whose power with the positive `exponent` lies in `power`."""
    low, high = (np.sign(end) * np.abs(end) ** (1 / exponent) for end in power)
    if exponent % 2 == 0:
        return np.where(np.less(min_base, 0), -high, low), high
    return (np.maximum(low, 0) if exponent % 1 else low), high
