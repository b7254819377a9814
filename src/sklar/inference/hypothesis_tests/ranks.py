"""A table as integer rank intervals, which preserve its ties, and its empirical copula."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sklar.copulas.nonparametric.dominance import DominanceCounter
from sklar.core.frames import get_column_names
from sklar.core.intervals import FoldedIntervalData
from sklar.inference.inputs import to_ordinal_table, validate_column_count
from sklar.inference.observations import Observations
from sklar.inference.ties import flag_heavy_ties
from sklar.numerics.folded import fold
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.ranks import RankedColumn, RankIntervals
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

#: The columns of a marginal copula on which a statistic is computed.
type ColumnGroup = list[int]

_MIN_ROW_COUNT = 10
_MAX_JOINT_DIM = 4  # in more columns few rows dominate another, and the full copula has little power
_MAX_JOINT_ROW_COUNT = 5000


class RankTable(RankIntervals):
    """The integer rank intervals of a complete table, of shape `(dim, rows)`."""

    @classmethod
    def from_table(cls, table: FloatArray) -> RankTable:
        """Rank each column of a table of shape `(rows, dim)`."""
        columns = [RankedColumn.from_values(column).compute_intervals() for column in table.T]
        return cls(np.array([c.lower for c in columns]), np.array([c.upper for c in columns]), len(table))

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.upper)

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.upper.shape[1]

    @property
    def has_ties(self) -> bool:
        """Whether some column has equal values."""
        return bool((self.upper - self.lower > 1).any())

    def extract_tie_pattern(self) -> RankTable:
        """Sort each column, which discards the dependence."""
        return RankTable(np.sort(self.lower), np.sort(self.upper), self.total)

    def apply_tie_pattern(self, columns: FloatArray) -> RankTable:
        """Rank `columns` with the ties of this sorted table (Kojadinovic 2017)."""
        ordinals = compute_ordinal_ranks(columns)
        lower, upper = (
            np.take_along_axis(self.lower, ordinals, 1),
            np.take_along_axis(self.upper, ordinals, 1),
        )
        return RankTable(lower, upper, self.total)

    def break_ties(self, rng: np.random.Generator) -> IntArray:
        """Return ranks from 1, with ties broken at random."""
        return (
            compute_ordinal_ranks(self.upper + rng.random(self.upper.shape)) + 1
            if self.has_ties
            else self.upper
        )

    def find_discrete_columns(self) -> BoolArray:
        """Mask the heavily tied columns, which a fit takes as intervals."""
        return flag_heavy_ties(self.to_observations(np.zeros(self.dim, bool)))

    def to_observations(self, is_discrete: BoolArray) -> Observations:
        """Convert to pseudo-observations, with intervals in the discrete columns."""
        if not is_discrete.any():
            return Observations.from_points(fold(self.to_pseudo_observations()))
        return Observations(FoldedIntervalData(*fold(self.to_probability_bounds(is_discrete[:, None]))))

    def to_evaluation_points(self, is_discrete: BoolArray) -> FloatArray:
        """Return the folded points at which the empirical copula is known despite ties."""
        return fold(self.upper / (self.row_count + ~is_discrete[:, None]))


def select_complete_rows(
    x: Any, name: str, columns: Sequence[Hashable] | None = None
) -> tuple[FloatArray, list[str]]:
    """Return the rows without missing values, and a note if there were others. A frame is reduced to `columns`."""
    names = get_column_names(x)
    if columns and names and set(columns) <= set(names):
        x, names = x[list(columns)], list(columns)
    table = to_ordinal_table(x, name)
    validate_column_count(table, name)
    rows = table[~np.isnan(table).any(axis=1)]
    if len(rows) < _MIN_ROW_COUNT:
        raise ValueError(
            f"{name} needs at least {_MIN_ROW_COUNT} rows without missing values, but has {len(rows)}."
        )
    if (is_constant := (rows == rows[0]).all(axis=0)).any():
        j = int(is_constant.argmax())
        raise ValueError(f"Column {names[j] if names else j!r} of {name} is constant: remove it.")
    dropped_count = len(table) - len(rows)
    return rows, [f"Rows with missing cells ({dropped_count:,}) were left out."] if dropped_count else []


def list_column_groups(dim: int, row_count: int, pairs: bool | None) -> list[ColumnGroup]:
    """List every pair of columns, or one group of all columns."""
    if pairs is None:
        pairs = dim > _MAX_JOINT_DIM or row_count > _MAX_JOINT_ROW_COUNT
    return [list(group) for group in itertools.combinations(range(dim), 2 if pairs else dim)]


def describe_column_groups(groups: Sequence[ColumnGroup]) -> list[str]:
    """Return a note if the statistic is a sum over several groups."""
    return [f"The statistic is the sum over the {len(groups)} pairs of columns."] * (len(groups) > 1)


def compute_ordinal_ranks(columns: Array) -> IntArray:
    """Rank along the last axis from 0. Ties are ordered arbitrarily."""
    ordinals = np.empty(columns.shape, int)
    np.put_along_axis(ordinals, np.argsort(columns), np.arange(columns.shape[1]), 1)
    return ordinals


def compute_empirical_cdf(points: IntArray, queries: IntArray) -> FloatArray:
    """For each query, compute the fraction of the points that it dominates. Both have shape `(dim, count)`."""
    count = points.shape[1]
    if len(points) == 2:
        return sum_dominated_weights(points, np.ones((count, 1)), queries)[:, 0] / count
    counter = DominanceCounter(points.T.astype(float), np.ones(count, np.int64))
    return counter.count_dominated(queries.astype(float)) / count


@compile_kernel
def sum_dominated_weights(points: Array, weights: Array, queries: Array) -> Array:
    """For each bivariate integer query, sum the rows of `weights` of the points it dominates, by a Fenwick tree."""
    size, count = max(points.max(), queries.max()) + 2, points.shape[1]
    # For each value of the first column, a linked list of its points and then its queries.
    heads, next_items = np.full(size, -1), np.empty(count + queries.shape[1], np.int64)
    for item in range(next_items.size - 1, -1, -1):
        x = points[0, item] if item < count else queries[0, item - count]
        next_items[item], heads[x] = heads[x], item
    tree, sums = np.zeros((size, weights.shape[1])), np.zeros((queries.shape[1], weights.shape[1]))
    for item in heads:
        while item >= 0:
            if item < count:
                node = points[1, item] + 1
                while node < size:
                    for k in range(weights.shape[1]):
                        tree[node, k] += weights[item, k]
                    node += node & -node
            else:
                node = queries[1, item - count] + 1
                while node > 0:
                    for k in range(weights.shape[1]):
                        sums[item - count, k] += tree[node, k]
                    node &= node - 1
            item = next_items[item]
    return sums
