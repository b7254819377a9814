"""A column that is a tabulated function of others."""

from collections.abc import Hashable, Sequence

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray
from sklar.schema.constraints.base import (
    Bounds,
    Constraint,
    Interval,
    Rows,
    format_name,
    validate_names,
    validate_numbers,
)
from sklar.schema.constraints.lattice import round_up
from sklar.values import frozen


@frozen
class Lookup(Constraint):
    """A piecewise constant function, as in `state determined by zip` or `category determined by wind`.

    Each input's thresholds divide the real line into cells, so the function is total.

    Args:
        output: The dependent column.
        inputs: The columns that determine it.
        thresholds: For each input, the greatest value in each cell but the last, in increasing order.
        steps: The step of each input: 1 for label codes, and 0 for a continuous column.
        table: The encoded value of `output` in each cell, with one axis for each input.
    """

    output: Hashable
    inputs: Sequence[Hashable]
    thresholds: Sequence[FloatArray]
    steps: Sequence[float]
    table: FloatArray

    def __post_init__(self) -> None:
        inputs = validate_names(self.inputs, min_count=1)
        validate_names([self.output, *inputs])
        thresholds, table = (
            tuple(np.array(row, float) for row in self.thresholds),
            np.array(self.table, float),
        )
        for row in thresholds:
            if row.ndim != 1 or not np.isfinite(row).all() or (np.diff(row) <= 0).any():
                raise ValueError("thresholds must hold finite, increasing vectors.")
            row.flags.writeable = False
        shape = tuple(row.size + 1 for row in thresholds)
        if len(shape) != len(inputs) or table.shape != shape or not np.isfinite(table).all():
            raise ValueError(f"table must be finite, with one axis for each input and the shape {shape}.")
        steps = validate_numbers(self.steps, "steps", len(inputs), least=0)
        self._set_fields(inputs=inputs, thresholds=thresholds, steps=steps, table=table)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The dependent column, then the inputs."""
        return self.output, *self.inputs

    @property
    def dependent(self) -> Hashable:
        """The column that is looked up."""
        return self.output

    def __str__(self) -> str:
        return f"{format_name(self.output)} determined by {', '.join(map(format_name, self.inputs))}"

    def evaluate(self, values: Bounds) -> FloatArray:
        """Look up `output` for the `values` of the inputs."""
        return self.table[
            tuple(self._find_cells(axis, values[name]) for axis, name in enumerate(self.inputs))
        ]

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`."""
        return self.evaluate(values) == values[self.output]

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound `output` by the table, or an input by the hull of the cells that can give `output`."""
        if column == self.output:
            if all(np.array_equal(lower[name], upper[name]) for name in self.inputs):
                value = self.evaluate(lower)
                return value, value
            return float(self.table.min()), float(self.table.max())
        if np.all(lower[self.output] <= self.table.min()) and np.all(upper[self.output] >= self.table.max()):
            return -np.inf, np.inf
        axis = self.inputs.index(column)
        first, last = self._find_feasible_cells(axis, lower, upper)
        thresholds = self.thresholds[axis]
        starts = np.r_[-np.inf, round_up(thresholds, self.steps[axis], is_strict=True), np.inf]
        return starts[first], np.r_[-np.inf, thresholds, np.inf][last + 1]

    def _find_cells(self, axis: int, values: FloatOrArray) -> IntArray:
        return np.searchsorted(self.thresholds[axis] + self.steps[axis] / 2, values)

    def _find_feasible_cells(self, axis: int, lower: Bounds, upper: Bounds) -> tuple[IntArray, IntArray]:
        """Return the first and last cell of `axis` that the other bounds allow, or the cell count and -1."""
        levels = np.unique(self.table)
        ends: list[IntArray] = [
            np.searchsorted(levels, lower[self.output]),
            np.searchsorted(levels, upper[self.output], "right"),
        ]
        for other, name in enumerate(self.inputs):
            if other != axis:
                ends += [self._find_cells(other, lower[name]), self._find_cells(other, upper[name]) + 1]
        ends = list(np.broadcast_arrays(*ends))
        # Rows share few distinct ranges, so the table is searched once for each.
        groups = np.zeros(ends[0].size, np.intp)
        for end in ends:
            keys = groups * (end.max(initial=0) + 1) + end.ravel()
            _, rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        ranks = np.moveaxis(levels.searchsorted(self.table), axis, 0)
        hulls = np.empty((2, rows.size), np.intp)
        for group, row in enumerate(rows):
            start, stop, *limits = (end.flat[row] for end in ends)
            block = ranks[:, *map(slice, limits[::2], limits[1::2], strict=True)]
            cells = np.nonzero((block >= start) & (block < stop))[0]
            hulls[:, group] = cells[[0, -1]] if cells.size else (len(ranks), -1)
        first, last = hulls[:, groups].reshape(2, *ends[0].shape)
        return first, last
