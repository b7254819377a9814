"""Ranks as intervals: each distinct value of a column occupies its jump in the empirical distribution function."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from sklar.numerics.ranks import RankedColumn
from sklar.numerics.types import FloatArray, IntArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class RankPartition:
    """Each row's level (its dense rank), and the `edges`, from 0 to 1, of the levels' intervals."""

    levels: IntArray
    edges: FloatArray

    @classmethod
    def from_values(cls, column: FloatArray, weights: FloatArray | None) -> Self:
        """Rank a column that has no missing values."""
        ranked = RankedColumn.from_values(column)
        cumulative = ranked.compute_cumulative_weights(weights)
        return cls(ranked.levels, cumulative / cumulative[-1])

    def compute_bin_fractions(self, bin_count: int) -> csr_array:
        """Compute the fraction of each level's interval (rows) in each of `bin_count` equal bins (columns)."""
        from scipy.sparse import csr_array

        edges = self.edges * bin_count
        edges = np.where(np.abs(edges - np.rint(edges)) < 1e-14 * bin_count, np.rint(edges), edges)
        first_bins = np.minimum(edges[:-1].astype(int), bin_count - 1)
        spans = np.maximum(np.ceil(edges[1:]).astype(int) - first_bins, 1)
        levels, bins = concatenate_ranges(first_bins, spans)
        widths = np.minimum(edges[levels + 1], bins + 1) - np.maximum(edges[levels], bins)
        fractions = np.divide(widths, np.diff(edges)[levels], out=np.ones(bins.size), where=spans[levels] > 1)
        return csr_array((fractions, bins, np.r_[0, spans.cumsum()]), shape=(spans.size, bin_count))

    def compute_fractions_below(self, probability: float) -> FloatArray:
        """Compute the fraction of each row's interval that lies below `probability`."""
        with np.errstate(all="ignore"):
            fractions = np.clip((probability - self.edges[:-1]) / np.diff(self.edges), 0, 1)
        return np.nan_to_num(fractions)[self.levels]


def concatenate_ranges(starts: IntArray, lengths: IntArray) -> tuple[IntArray, IntArray]:
    """Concatenate the ranges [start, start + length). Return each element's range index, and the elements."""
    range_indices = np.repeat(np.arange(lengths.size), lengths)
    return range_indices, np.arange(range_indices.size) + (starts + lengths - lengths.cumsum())[range_indices]


def normalize_row_weights(row_count: int, weights: FloatArray | None) -> FloatArray:
    """Return row weights that sum to one."""
    return np.full(row_count, 1 / row_count) if weights is None else weights / weights.sum()


def compute_effective_row_count(row_count: int, weights: FloatArray | None) -> float:
    """Compute Kish's effective sample size."""
    return row_count if weights is None else 1 / np.sum((weights / weights.sum()) ** 2)


def estimate_tail_dependence(
    columns: list[RankPartition], weights: FloatArray | None, level: float | None
) -> tuple[FloatArray, FloatArray]:
    """Estimate, for all pairs, P(one column is in its lower `level` tail | the other is), and the upper analogue."""
    row_count = columns[0].levels.size
    level = min(0.5, compute_effective_row_count(row_count, weights) ** -0.5) if level is None else level
    if weights is None:
        level = max(1, round(level * row_count)) / row_count
    masses = normalize_row_weights(row_count, weights)
    in_lower = np.array([column.compute_fractions_below(level) for column in columns])
    in_upper = 1 - np.array([column.compute_fractions_below(1 - level) for column in columns])
    lower, upper = (np.minimum((in_tail * masses) @ in_tail.T / level, 1) for in_tail in (in_lower, in_upper))
    is_constant = [column.edges.size <= 2 for column in columns]
    for matrix in (lower, upper):
        matrix[is_constant] = matrix[:, is_constant] = np.nan
        np.fill_diagonal(matrix, 1)
    return lower, upper
