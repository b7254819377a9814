"""A continuous quantity recorded to a fixed step."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin, MarginKind
from sklar.margins.grid import MIN_SIZE_FOR_TABLE, MIN_STEP, Grid, GridTable
from sklar.numerics.folded import above, below
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen


@frozen
class Rounded(Margin):
    """A continuous distribution, rounded to the nearest multiple of `step` and then clipped.

    Args:
        base: A continuous margin or SciPy distribution, without array parameters.
        step: The spacing of the recorded values, in the data's units.
        lower: Smaller values are recorded as the first multiple of `step` from here on.
        upper: Larger values are recorded as the last multiple of `step` up to here.

    Raises:
        ValueError: If `base` is not a single continuous distribution, or no multiple of `step` is within the bounds.
    """

    base: Margin
    step: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        self._set_fields(base=as_margin(self.base), step=float(self.step))
        self._set_fields(lower=float(self.lower), upper=float(self.upper))
        if self.base.kind != "continuous" or self.base.batch_shape:
            raise ValueError("base must be a single continuous distribution.")
        if not (MIN_STEP <= self.step < np.inf and self._index_range[0] <= self._index_range[1]):
            raise ValueError("step must be positive, with a multiple of it between lower and upper.")

    @property
    @override
    def kind(self) -> MarginKind:
        return "discrete"

    @property
    @override
    def whole(self) -> bool:
        return self.step % 1 == 0

    @override
    def support(self) -> tuple[float, float]:
        low, high = self._grid.to_value(self._index_range)
        return float(low), float(high)

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        # Integers are usually counts, for which a fractional value is an error and not a measurement.
        return x if self.step == 1 else self._grid.round(x)

    @property
    def _atom_step(self) -> float:
        return self.step

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.step)

    @cached_property
    def _index_range(self) -> FloatArray:
        low, high = np.divide(self.base.support(), self.step)
        first, last = self._grid.to_ceiling_index(self.lower), self._grid.to_floor_index(self.upper)
        return np.array([max(first, np.floor(low + 0.5 + 1e-9)), min(last, np.ceil(high - 0.5 - 1e-9))])

    @cached_property
    def _table(self) -> GridTable | None:
        return GridTable.from_formulas(self._grid, self._compute_cdf, self._round_base_quantiles)

    def _compute_cdf(self, x: FloatArray) -> FloatArray:
        return self._evaluate_cdf_at_index(self._grid.to_floor_index(x))

    def _evaluate_cdf_at_index(self, index: FloatArray) -> FloatArray:
        folded = self.base._folded((index + 0.5) * self.step)
        return np.where(
            index < self._index_range[0], 0.0, np.where(index >= self._index_range[1], -0.0, folded)
        )

    def _round_base_quantiles(self, folded: FloatArray) -> FloatArray:
        # The 1e-9 keeps a probability that lies exactly on a cell's upper edge in that cell.
        index = np.ceil(self.base._quantile(folded) / self.step - (0.5 + 1e-9))
        return self._grid.to_value(np.clip(index, *self._index_range))

    def _folded(self, x: FloatArray) -> FloatArray:
        if x.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.to_folded(x)
        return self._compute_cdf(x)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        if x.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.to_folded(x, left=True)
        return self._evaluate_cdf_at_index(self._grid.to_ceiling_index(x) - 1)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        left, right = self._folded_left(x), self._folded(x)
        mass = np.where(np.signbit(left), above(left) - above(right), below(right) - below(left))
        log_mass = np.log(mass)
        # Far in a tail the cdf underflows or cancels, while the log-density is still finite.
        if (is_lost := mass <= 0).any() and (is_lost := is_lost & self._is_atom(x)).any():
            log_mass[is_lost] = self.base._logpdf(x[is_lost]) + np.log(self.step)
        return log_mass

    def _is_atom(self, x: FloatArray) -> BoolArray:
        index = self._grid.to_floor_index(x)
        return self._grid.contains(x) & (index >= self._index_range[0]) & (index <= self._index_range[1])

    def _quantile(self, folded: FloatArray) -> FloatArray:
        if folded.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.from_folded(folded)
        return self._round_base_quantiles(folded)
