"""The multiples of a decimal step, and a table of a discrete margin's probabilities on them."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from sklar.margins.base import fill_nan_from
from sklar.margins.search import FoldedSearch
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray

type Formula = Callable[[FloatArray], FloatArray]

MIN_STEP = 1e-15
#: The input size from which a `GridTable` saves more time than its construction takes.
MIN_SIZE_FOR_TABLE = 4096
_TOLERANCE = 1e-6  # in steps: the rounding error of decimal fractions is far below it
_MAX_TABLE_SIZE = 1 << 16
_UNTABULATED_PROBABILITIES = (1e-6, 1e-3, 2e-2)


@dataclass(frozen=True)
class Grid:
    """The multiples of `step`, each as the float that its decimal parses to. Indices are floats."""

    step: float

    @cached_property
    def _fraction(self) -> tuple[float, float]:
        """The step as a fraction, so that three steps of 0.1 give the float that prints as 0.3."""
        step = Fraction(self.step).limit_denominator(10**15)
        simplest = next(
            s for digits in range(16) if float(s := step.limit_denominator(10**digits)) == float(step)
        )
        return float(simplest.numerator), float(simplest.denominator)

    def to_value(self, index: FloatOrArray) -> FloatArray:
        """Return `index` times the step."""
        return np.multiply(index, self._fraction[0]) / self._fraction[1] + 0.0

    def to_floor_index(self, x: FloatOrArray) -> FloatArray:
        """Compute floor(x / step), tolerating the rounding error of decimal fractions."""
        steps = np.divide(x, self.step)
        return np.floor(steps + (_TOLERANCE + 4e-16 * np.minimum(np.abs(steps), 1e14)))

    def to_ceiling_index(self, x: FloatOrArray) -> FloatArray:
        """Compute ceil(x / step), with the same tolerance."""
        return -self.to_floor_index(-x)

    def contains(self, x: FloatArray) -> BoolArray:
        """Test which values are multiples of the step, within the tolerance."""
        return (self.to_floor_index(x) == self.to_ceiling_index(x)) & np.isfinite(x)

    def round(self, x: FloatOrArray) -> FloatArray:
        """Round to the nearest multiple."""
        return self.to_value(np.rint(np.divide(x, self.step)))

    def snap(self, x: FloatArray) -> FloatArray:
        """Remove the rounding error of values that are multiples of the step, and keep the others."""
        return np.where(self.contains(x), self.round(x), x)


@dataclass(frozen=True)
class GridTable:
    """The folded cdf at consecutive multiples of a step. Outside them, it falls back to the margin's formulas."""

    grid: Grid
    first_index: float
    folded: FloatArray
    exact_folded: Formula
    exact_quantile: Formula

    @classmethod
    def from_formulas(cls, grid: Grid, folded: Formula, quantile: Formula) -> Self | None:
        """Tabulate a margin whose atoms are on `grid`. Return `None` if its bulk spans too many steps."""
        tails = np.array(_UNTABULATED_PROBABILITIES)
        for first, last in zip(
            *grid.to_floor_index(np.array([quantile(tails), quantile(-tails)])), strict=True
        ):
            if last - first < _MAX_TABLE_SIZE and max(-first, last) < 2**52:
                values = grid.to_value(np.arange(first - 1, last + 1))
                return cls(grid, first - 1, folded(values), folded, quantile)
        return None

    def to_folded(self, x: FloatArray, left: bool = False) -> FloatArray:
        """Evaluate the folded cdf, or its limit from the left."""
        index = self.grid.to_ceiling_index(x) - 1 if left else self.grid.to_floor_index(x)
        positions = np.clip(index - (self.first_index - 1), 0, self.folded.size + 1).astype(np.intp)
        return fill_nan_from(
            self._padded_folded.take(positions), index, lambda i: self.exact_folded(self.grid.to_value(i))
        )

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Evaluate the quantiles at folded probabilities."""
        x = self._padded_values.take(self._search.find_indices(folded))
        x[folded == 0] = np.nan
        return fill_nan_from(x, folded, self.exact_quantile)

    @cached_property
    def _padded_folded(self) -> FloatArray:
        return np.r_[np.nan, self.folded, np.nan]

    @cached_property
    def _padded_values(self) -> FloatArray:
        return np.r_[np.nan, self.grid.to_value(self.first_index + np.arange(1, self.folded.size)), np.nan]

    @cached_property
    def _search(self) -> FoldedSearch:
        return FoldedSearch(self.folded)
