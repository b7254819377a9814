"""Validated observations on the copula scale, and their log-likelihood."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import fold_and_count_boundary, fold_columns
from sklar.copulas.families.basic import Independence
from sklar.core.frames import get_column_names
from sklar.core.intervals import FoldedIntervalData
from sklar.inference.inputs import to_float_table, validate_column_count
from sklar.inference.weights import WeightType, scale_weights_to_sample_size
from sklar.numerics.folded import below
from sklar.numerics.parallel.blocks import BLOCK_SIZE, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

type Index = slice | Array | list[int]
#: `Observations.compute_row_logliks`, or its pairwise counterpart.
type RowLoglikFunction = Callable[[Observations, Copula], FloatArray]

#: From this many rows on, a formula is faster with one parameter value at a time than with a batch.
UNBATCHED_ROW_COUNT = 3000

_MIN_ROW_COUNT = 3
_MAX_ALL_PAIRS_DIM = 6


@dataclass(frozen=True)
class Observations:
    """Folded probabilities of shape `(dim, rows)`, with row weights that sum to the sample size."""

    values: FoldedIntervalData
    weights: FloatArray | None = None
    weight_type: WeightType = "sampling"
    names: Sequence[Hashable] | None = None

    @classmethod
    def from_points(cls, u: FloatArray) -> Observations:
        """Wrap exact folded values of shape `(dim, rows)`, without validation."""
        return cls(FoldedIntervalData.from_points(u))

    @classmethod
    def from_table(
        cls,
        u: ArrayLike,
        lower: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        weight_type: WeightType = "sampling",
    ) -> Observations:
        """Validate the arguments of `fit_copula`. NaN is missing, and rows of weight zero are dropped."""
        high = to_float_table(u, "u")
        low = high if lower is None else to_float_table(lower, "lower")
        validate_column_count(high, "u")
        if low.shape != high.shape:
            raise ValueError(f"lower must have the shape of u, {high.shape}, not {low.shape}.")
        row_weights = scale_weights_to_sample_size(weights, len(high), weight_type)
        if row_weights is not None and not row_weights.all():
            high, low, row_weights = (array[row_weights > 0] for array in (high, low, row_weights))
        if len(high) < _MIN_ROW_COUNT:
            raise ValueError(f"A fit needs at least {_MIN_ROW_COUNT} rows, and u has {len(high)}.")
        if np.count_nonzero(is_missing := np.isnan(high)):
            high, low = np.where(is_missing, 1, high), np.where(is_missing, 0, low)
        upper, boundary_count = fold_and_count_boundary(high)
        is_exact = low is high or np.array_equal(low, high)
        values = FoldedIntervalData(upper if is_exact else fold_columns(low, "lower"), upper)
        data = cls(values, row_weights, weight_type, get_column_names(u))
        # Exact interior values can only fail as a constant column, whose first two values are equal.
        if not is_exact or boundary_count or np.count_nonzero(upper[:, 0] == upper[:, 1]):
            data._validate_columns()
        return data

    @property
    def upper(self) -> FloatArray:
        """The exact values, and the upper bounds of the intervals."""
        return self.values.upper

    @property
    def has_intervals(self) -> bool:
        """Whether some value is an interval or is missing."""
        return self.values.has_intervals

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.upper)

    @property
    def row_count(self) -> int:
        """The number of rows, whatever their weights."""
        return self.upper.shape[1]

    @cached_property
    def sample_size(self) -> float:
        """The number of observations: the sum of the weights."""
        return self.row_count if self.weights is None else float(self.weights.sum())

    @property
    def row_weights(self) -> FloatArray:
        """`weights`, or ones if there are none."""
        return np.ones(self.row_count) if self.weights is None else self.weights

    @cached_property
    def widths(self) -> FloatArray:
        """The probability of each value's interval: 0 if it is exact, and 1 if it is missing."""
        return self.values.widths

    @cached_property
    def is_censored_column(self) -> BoolArray:
        """A mask of the columns that contain a discrete or censored value."""
        if not self.has_intervals:
            return np.zeros(self.dim, bool)
        return ((self.widths > 0) & (self.widths < 1)).any(axis=1)

    @cached_property
    def independence_logliks(self) -> FloatArray:
        """Each row's log-likelihood under independence."""
        return self.values.log_widths.sum(axis=0)

    def to_probabilities(self) -> FloatArray:
        """Return `upper` as plain probabilities, with NaN for missing values."""
        return np.where(self.widths == 1, np.nan, below(self.upper))

    def select(self, rows: Index = slice(None), columns: Index = slice(None)) -> Observations:
        """Return the given rows and columns, without names."""
        weights = None if self.weights is None else self.weights[rows]
        return Observations(self.values[columns][:, rows].simplify(), weights, self.weight_type)

    def subsample(self, max_row_count: int) -> Observations:
        """Return a deterministic subsample of at most `max_row_count` rows."""
        if self.row_count <= max_row_count:
            return self
        return replace(self.select(get_subsample_index(self.row_count, max_row_count)), names=self.names)

    def compute_row_logliks(self, copula: Copula) -> FloatArray:
        """Compute each row's log-likelihood, relative to independence."""
        if not self.has_intervals or isinstance(copula, Independence):
            return _evaluate_in_blocks(copula, copula.folded.stacked_interior_logpdf, self.upper)
        unique, independence_logliks, inverse = self._unique_rows
        formula = partial(copula.folded.log_likelihood, approximate=True)
        logliks = _evaluate_in_blocks(copula, formula, unique.lower, unique.upper)
        return (logliks - independence_logliks)[inverse]

    def compute_pairwise_row_logliks(self, copula: Copula) -> FloatArray:
        """Compute each row's composite log-likelihood: over all column pairs, or a cycle of them if `dim` is large."""
        logliks = (pair.compute_row_logliks(copula.marginal(columns)) for columns, pair in self._column_pairs)
        return np.asarray(sum(logliks))

    def sum_logliks(self, row_logliks: FloatArray) -> float:
        """Return the weighted sum over rows, or -inf if it is NaN."""
        total = float(np.add.reduce(row_logliks) if self.weights is None else self.weights @ row_logliks)
        return total if total == total else -np.inf

    def compute_loglik(self, copula: Copula) -> float:
        """Compute the log-likelihood, relative to independence."""
        return self.sum_logliks(self.compute_row_logliks(copula))

    @cached_property
    def _column_pairs(self) -> list[tuple[list[int], Observations]]:
        cycle = [(j, (j + 1) % self.dim) for j in range(self.dim)]
        pairs = itertools.combinations(range(self.dim), 2) if self.dim <= _MAX_ALL_PAIRS_DIM else cycle
        return [(list(pair), self.select(columns=list(pair))) for pair in pairs]

    @cached_property
    def _unique_rows(self) -> tuple[FoldedIntervalData, FloatArray, Index]:
        """The distinct rows, their `independence_logliks`, and each row's index among them."""
        if not self.widths.all():
            return self.values, self.independence_logliks, slice(None)
        indices, inverse = find_unique_rows([*self.values.lower, *self.upper])
        return self.values[:, indices], self.independence_logliks[indices], inverse

    def _validate_columns(self) -> None:
        def reject_columns(is_invalid: BoolArray, problem: str) -> None:
            if is_invalid.any():
                j = int(is_invalid.argmax())
                raise ValueError(f"Column {self.names[j] if self.names else j!r} of u {problem}.")

        is_on_edge, is_constant = self.upper == 0, (self.upper == self.upper[:, :1]).all(axis=1)
        if self.has_intervals:
            reject_columns((self.widths < 0).any(axis=1), "is below lower: an interval is (lower, u]")
            is_on_edge &= self.widths == 0
            is_constant &= (self.values.lower == self.values.lower[:, :1]).all(axis=1)
        reject_columns(
            is_on_edge.any(axis=1),
            "holds 0 or 1, where the density is zero or infinite: use sklar.pseudo_obs",
        )
        reject_columns(is_constant, "is constant or empty, so its dependence cannot be estimated: remove it")


def get_subsample_index(row_count: int, max_row_count: int) -> slice | IntArray:
    """Index at most `max_row_count` rows: evenly spaced, with a jitter that avoids any period in the data."""
    if row_count <= max_row_count:
        return slice(None)
    strata = np.arange(max_row_count)
    return ((strata + strata**2 * 0.6180339887 % 1) * (row_count / max_row_count)).astype(int)


def find_unique_rows(columns: Sequence[FloatArray]) -> tuple[IntArray, IntArray]:
    """Return the index of each distinct row of folded columns, and each row's position among those."""
    indices = inverse = np.zeros(columns[0].size, int)
    for column in columns:
        _, codes = np.unique(column.view(np.int64), return_inverse=True)  # the bits tell 0.0 from -0.0
        _, indices, inverse = np.unique(inverse * column.size + codes, return_index=True, return_inverse=True)
    return indices, inverse


def _evaluate_in_blocks(
    copula: Copula, formula: Callable[..., FloatArray], *tables: FloatArray
) -> FloatArray:
    """Apply a row-wise formula to tables of shape `(dim, rows)`, in blocks that fit the CPU cache."""
    if tables[0].size <= BLOCK_SIZE:
        return formula(*tables)

    def evaluate_block(block: tuple[slice, ...]) -> FloatArray:
        with np.errstate(all="ignore"):
            return formula(*(table[:, block[0]] for table in tables))

    dim, row_count = tables[0].shape
    blocks = split_into_blocks((row_count,), copula.get_block_width(dim))
    return np.concatenate(map_in_threads(evaluate_block, blocks))
