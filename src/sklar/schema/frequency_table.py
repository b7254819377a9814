"""The distinct values of a column and their counts."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.values import frozen

_MAX_DECIMAL_PLACES = 8
_MAX_INTEGER = 1e15  # larger floats may be integers only for lack of precision


@frozen
class FrequencyTable:
    """Distinct values and their counts.

    Args:
        values: The distinct values, in increasing order.
        counts: The count of each. Counts are fractional once censored observations are redistributed.
    """

    values: FloatArray
    counts: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray, counts: FloatArray | None = None) -> Self:
        """Tabulate `values`, each with its count or with 1. Adding 0.0 turns -0.0 into 0.0."""
        if counts is None:
            distinct, integer_counts = np.unique(values, return_counts=True)
            return cls(distinct + 0.0, integer_counts.astype(float))
        distinct, inverse = np.unique(values[counts > 0], return_inverse=True)
        return cls(distinct + 0.0, np.bincount(inverse, counts[counts > 0]))

    def __len__(self) -> int:
        return self.values.size

    def __getitem__(self, index: BoolArray | IntArray | slice) -> Self:
        return type(self)(self.values[index], self.counts[index])

    @cached_property
    def cumulative_counts(self) -> FloatArray:
        """The count up to and including each value."""
        return self.counts.cumsum()

    @property
    def total(self) -> float:
        """The sum of the counts."""
        return float(self.cumulative_counts[-1])

    @cached_property
    def is_integer(self) -> bool:
        """Whether every value is an integer."""
        values = self.values
        return bool(np.abs(values[[0, -1]]).max() < _MAX_INTEGER and (values == values.round()).all())

    @cached_property
    def step(self) -> float:
        """The greatest decimal number of which every value is a multiple, or 0 if there is none."""
        decimals = count_decimal_places(self.values)
        if decimals is None:
            return 0.0
        return float(np.gcd.reduce(np.rint(self.values * 10**decimals).astype(np.int64)) / 10**decimals)

    @property
    def tie_threshold(self) -> float:
        """The count at which a Kolmogorov-Smirnov test would start to detect a smoothed-out tie."""
        return max(4.0, 0.5 * float(np.sqrt(self.total)))

    def interpolate(self, ranks: FloatArray, step: float = 0.0) -> FloatArray:
        """Return the value that has each of `ranks` as the count below it, so the minimum is at 0.5.

        With a `step`, each count is spread evenly over its rounding interval. Without, values are interpolated.
        """
        cumulative, last = self.cumulative_counts, len(self) - 1
        index = cumulative[:-1].searchsorted(ranks)
        offset = ranks - cumulative[index] + self.counts[index] / 2
        if step:
            return self.values[index] + step * np.clip(offset / self.counts[index], -0.5, 0.5)
        neighbor = np.clip(index + np.where(offset < 0, -1, 1), 0, last)
        fraction = np.abs(offset) / ((self.counts[index] + self.counts[neighbor]) / 2)
        return self.values[index] + fraction * (self.values[neighbor] - self.values[index])

    def quantile(self, p: ArrayLike) -> FloatArray:
        """Evaluate the inverse of the empirical cdf."""
        return self.values[self.cumulative_counts[:-1].searchsorted(np.multiply(p, self.total))]

    def find_bin_starts(self, max_bin_count: int) -> IntArray:
        """Return the first index of each of at most `max_bin_count` bins, which are narrowest in the tails."""
        if len(self) <= max_bin_count:
            return np.arange(len(self))
        probabilities = np.sin(np.linspace(0, np.pi / 2, max_bin_count - 1, endpoint=False)) ** 2
        return np.unique(
            np.r_[self.cumulative_counts.searchsorted(probabilities * self.total), len(self) - 1]
        )


def count_decimal_places(values: FloatArray) -> int | None:
    """Return the number of decimal places to which `values` are rounded, or `None` if they are not rounded."""

    def is_rounded(subset: FloatArray, decimals: int) -> bool:
        scaled = np.abs(subset) * 10**decimals
        return bool(((np.abs(scaled - scaled.round()) <= 1e-14 * scaled) & (scaled < 1e12)).all())

    if (values == values.round()).all():
        return 0 if (np.abs(values) < _MAX_INTEGER).all() else None
    sample = values[:: values.size // 50 + 1]
    candidates = range(1, _MAX_DECIMAL_PLACES + 1)
    return next((d for d in candidates if is_rounded(sample, d) and is_rounded(values, d)), None)
