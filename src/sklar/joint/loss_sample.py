"""Quantiles, tail means and their Euler allocation, from a weighted sample of the largest losses."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.numerics.qmc import average_replicates
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

REPLICATE_COUNT = 16
#: Contributions to the value at risk use the rows within this fraction of the tail probability, on each side.
_WINDOW_FRACTION = 0.4
#: Rows that tie at the value at risk count as an atom if they hold this fraction of that window.
_MIN_ATOM_FRACTION = 0.05
_RETAINED_TAIL_MULTIPLE, _RETAINED_EXTRA_ROW_COUNT = 2, 64


class RiskMeasures(NamedTuple):
    """The value at risk and expected shortfall, or one component's part of them, with Monte Carlo errors."""

    value_at_risk: FloatOrArray
    value_at_risk_stderr: FloatOrArray
    expected_shortfall: FloatOrArray
    expected_shortfall_stderr: FloatOrArray


@dataclass(frozen=True)
class LossSample:
    """Simulated losses in descending order. Rows far below the value at risk may be omitted.

    Attributes:
        names: The names of the loss's components.
        components: Their values, of shape `(components, rows)`.
        probabilities: The probability that each row represents.
        replicates: The index of the independent replicate that each row belongs to.
    """

    names: Sequence[Hashable]
    components: FloatArray
    probabilities: FloatArray
    replicates: IntArray

    @classmethod
    def from_unsorted(
        cls,
        names: Sequence[Hashable],
        components: FloatArray,
        probabilities: FloatArray,
        replicates: IntArray,
    ) -> LossSample:
        """Sort the rows by descending loss."""
        order = np.argsort(-components.sum(axis=0))
        return cls(names, components[:, order], probabilities[order], replicates[order])

    @classmethod
    def from_equally_likely(
        cls, names: Sequence[Hashable], components: FloatArray, level: float
    ) -> LossSample:
        """Keep the rows that the measures at `level` or above depend on. Consecutive batches are the replicates."""
        row_count, kept = components.shape[1], find_largest_rows(components.sum(axis=0), level)
        probabilities, replicates = np.full(kept.size, 1 / row_count), kept * REPLICATE_COUNT // row_count
        return cls.from_unsorted(names, components[:, kept], probabilities, replicates)

    @cached_property
    def losses(self) -> FloatArray:
        """The sum of the components."""
        return self.components.sum(axis=0)

    def select_replicate(self, index: int) -> LossSample:
        """Return one replicate as a sample of its own."""
        rows = self.replicates == index
        probabilities = self.probabilities[rows] * REPLICATE_COUNT
        return LossSample(self.names, self.components[:, rows], probabilities, self.replicates[rows])

    def get_upper_quantile(self, tail_probability: FloatOrArray) -> FloatArray:
        """Return the smallest loss that is exceeded with at most `tail_probability`."""
        return self.losses[self._find_row(tail_probability)]

    def estimate_totals(self, level: float) -> tuple[float, float]:
        """Return the value at risk and the expected shortfall, without standard errors or contributions."""
        value = float(self.get_upper_quantile(1 - level))
        return value, value + float(self.probabilities @ np.maximum(self.losses - value, 0)) / (1 - level)

    def estimate_measures(self, level: float) -> FloatArray:
        """Return the four `RiskMeasures` of the loss and then of each component, with shape `(1 + components, 4)`."""
        tail_probability = 1 - level
        row = self._find_row(tail_probability)
        value = float(self.losses[row])
        tail = slice(0, np.count_nonzero(self.losses > value))
        exceedance_stderr = self._sum_rows(np.ones((1, tail.stop)), tail)[1][0]
        # Quasi-random replicates can have identical exceedance counts, so add the resolution of one row.
        half_width = 2 * math.hypot(exceedance_stderr, self.probabilities[row])
        high, low = self.get_upper_quantile(tail_probability + np.array([-half_width, half_width]))
        parts, part_stderrs = self._allocate_quantile(value, tail_probability)
        values, stderr = np.append(value, parts), (high - low) / 4
        stderrs = np.append(stderr, np.hypot(part_stderrs, stderr * parts / (np.abs(parts).sum() or 1)))
        excesses = np.vstack([self.losses[tail], self.components[:, tail]]) - values[:, None]
        mean_excesses, excess_stderrs = self._sum_rows(excesses / tail_probability, tail)
        return np.column_stack([values, stderrs, values + mean_excesses, excess_stderrs])

    @cached_property
    def _cumulative_probabilities(self) -> FloatArray:
        return np.cumsum(self.probabilities)

    def _find_row(self, tail_probability: FloatOrArray) -> IntArray:
        tolerant = tail_probability * (1 + 1e-9)  # a level such as 0.99 often falls exactly between two rows
        return np.minimum(self._cumulative_probabilities.searchsorted(tolerant), self.losses.size - 1)

    def _sum_rows(self, terms: FloatArray, rows: slice) -> tuple[FloatArray, FloatArray]:
        """Sum probability × term over `rows`, for each row of `terms`, with the standard error of the sum."""
        replicates, weights = self.replicates[rows], self.probabilities[rows] * REPLICATE_COUNT
        sums = [np.bincount(replicates, weights * term, REPLICATE_COUNT) for term in terms]
        return average_replicates(np.array(sums, float))

    def _allocate_quantile(self, value: float, tail_probability: float) -> tuple[FloatArray, FloatArray]:
        """Estimate E[component | loss = value] by local linear regression, whose estimates add up to `value`."""
        half_width = _WINDOW_FRACTION * min(tail_probability, 1 - tail_probability)
        first, last = self._find_row(tail_probability + np.array([-half_width, half_width]))
        ties = slice(np.count_nonzero(self.losses > value), np.count_nonzero(self.losses >= value))
        is_atom = self.probabilities[ties].sum() > 2 * half_width * _MIN_ATOM_FRACTION
        rows = ties if is_atom and ties.stop - ties.start > 1 else slice(first, last + 1)
        window_probability = self.probabilities[rows].sum()
        weights, components = self.probabilities[rows] / window_probability, self.components[:, rows]
        means = components @ weights
        deviations = self.losses[rows] - self.losses[rows] @ weights
        is_constant = self.losses[rows][0] == self.losses[rows][-1]
        centered = components - means[:, None]
        slopes = 0 * means if is_constant else centered @ (weights * deviations) / (weights @ deviations**2)
        residuals = (centered - slopes[:, None] * deviations) / window_probability
        return means + slopes * (value - means.sum()), self._sum_rows(residuals, rows)[1]


def find_largest_rows(losses: FloatArray, level: float) -> IntArray:
    """Return the indices of the equally likely `losses` that the measures at `level` or above can depend on."""
    count = math.ceil(_RETAINED_TAIL_MULTIPLE * (1 - level) * losses.size) + _RETAINED_EXTRA_ROW_COUNT
    return np.arange(losses.size) if count >= losses.size else np.argpartition(losses, -count)[-count:]
