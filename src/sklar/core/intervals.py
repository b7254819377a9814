"""Observations that are exact, known only to lie in an interval, or missing."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sklar.numerics.folded import ONE, ZERO, fold, interpolate_folded, subtract_folded
from sklar.numerics.types import BoolArray, FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class IntervalData:
    """Observations on the real line, each in the interval (lower, upper].

    Equal bounds mark an exact value, and the bounds of `SUPPORT` a missing one. Construction neither validates nor
    copies. Passing one array as both bounds declares that every value is exact, which selects the fast paths.

    Args:
        lower: The exclusive lower bounds, of any shape.
        upper: The inclusive upper bounds, of the same shape.
    """

    SUPPORT: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    lower: FloatArray
    upper: FloatArray

    @classmethod
    def from_points(cls, values: FloatArray) -> Self:
        """Wrap exact values, none of which is NaN."""
        return cls(values, values)

    @property
    def has_intervals(self) -> bool:
        """False if every value is declared exact. It reads no element; `simplify` makes it definitive."""
        return self.lower is not self.upper

    @property
    def widths(self) -> FloatArray:
        """The length of each interval, which is 0 for an exact value."""
        return self.upper - self.lower

    @property
    def log_widths(self) -> FloatArray:
        """The log-length of each interval, and 0 for an exact value."""
        widths = self.widths
        return np.log(widths + (widths == 0))

    @property
    def midpoints(self) -> FloatArray:
        """The centre of each interval."""
        return self.lower / 2 + self.upper / 2 if self.has_intervals else self.upper

    @property
    def is_exact(self) -> BoolArray:
        """A mask of the exact values."""
        return self.lower == self.upper

    @property
    def is_missing(self) -> BoolArray:
        """A mask of the intervals that cover the whole support."""
        return (self.lower == self.SUPPORT[0]) & (self.upper == self.SUPPORT[1]) & (self.widths > 0)

    @property
    def is_censored(self) -> BoolArray:
        """A mask of the values that are neither exact nor missing: censored, rounded or discrete."""
        return (self.widths > 0) & ~self.is_missing

    def simplify(self) -> Self:
        """Return the same observations, declared exact if no interval has width."""
        return self.from_points(self.upper) if self.has_intervals and self.is_exact.all() else self

    def mark_missing(self, mask: BoolArray) -> Self:
        """Return a copy in which the values under `mask` are missing."""
        if not mask.any():
            return self
        lower, upper = self.SUPPORT
        return type(self)(np.where(mask, lower, self.lower), np.where(mask, upper, self.upper))

    def replace_with_points(self, mask: BoolArray, values: FloatArray | float) -> Self:
        """Return a copy with exact `values` under `mask`."""
        upper = np.where(mask, values, self.upper)
        return type(self)(np.where(mask, values, self.lower) if self.has_intervals else upper, upper)

    def __getitem__(self, index: Any) -> Self:
        upper = self.upper[index]
        return type(self)(self.lower[index] if self.has_intervals else upper, upper)

    def __neg__(self) -> Self:
        """Reflect the observations: x becomes -x, and a folded probability u becomes 1 - u."""
        lower = -self.upper
        return type(self)(lower, -self.lower if self.has_intervals else lower)


class FoldedIntervalData(IntervalData):
    """`IntervalData` whose bounds are folded probabilities, so that a missing value is (0.0, -0.0].

    Never compare the bounds with `<` or `==`: folded values are not ordered, and 0.0 equals -0.0.
    """

    __slots__ = ()
    SUPPORT = (ZERO, ONE)

    @classmethod
    def from_probabilities(cls, lower: FloatArray, upper: FloatArray) -> Self:
        """Fold bounds that are plain probabilities."""
        folded = fold(upper)
        return cls(folded if lower is upper else fold(lower), folded)

    @property
    def widths(self) -> FloatArray:
        """The probability of each interval: 0 for an exact value and 1 for a missing one."""
        return subtract_folded(self.upper, self.lower) if self.has_intervals else np.zeros(self.upper.shape)

    @property
    def midpoints(self) -> FloatArray:
        """The folded centre of each interval."""
        return interpolate_folded(self.lower, self.upper, 0.5) if self.has_intervals else self.upper

    @property
    def is_exact(self) -> BoolArray:
        """A mask of the exact values."""
        return self.widths == 0
