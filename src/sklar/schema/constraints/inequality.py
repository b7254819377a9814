"""Inequalities between columns."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from sklar.numerics.types import BoolArray, FloatOrArray
from sklar.schema.constraints.base import (
    Bounds,
    Constraint,
    Interval,
    Rows,
    format_name,
    validate_names,
    validate_numbers,
)
from sklar.schema.constraints.lattice import round_down, round_up
from sklar.values import frozen


@frozen
class Inequality(Constraint):
    """A chain of inequalities, such as `low <= open < high`. Bounds propagate along the whole chain.

    Args:
        names: The columns, from least to greatest.
        is_strict: For each consecutive pair, whether equality is excluded.
        steps: The step of each column, or 0 for a continuous one.
    """

    names: Sequence[Hashable]
    is_strict: Sequence[bool]
    steps: Sequence[float]

    def __post_init__(self) -> None:
        names = validate_names(self.names)
        if [type(flag) for flag in self.is_strict] != [bool] * (len(names) - 1):
            raise ValueError(f"is_strict must be {len(names) - 1} booleans, one for each inequality.")
        steps = validate_numbers(self.steps, "steps", len(names), least=0)
        self._set_fields(names=names, is_strict=tuple(self.is_strict), steps=steps)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns, from least to greatest."""
        return tuple(self.names)

    def __str__(self) -> str:
        operators = ["", *(" < " if is_strict else " <= " for is_strict in self.is_strict)]
        return "".join(
            operator + format_name(name) for operator, name in zip(operators, self.names, strict=True)
        )

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`."""
        links = zip(pairwise(self.names), self.is_strict, strict=True)
        return np.logical_and.reduce(
            [values[a] < values[b] if is_strict else values[a] <= values[b] for (a, b), is_strict in links]
        )

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound `column` from below by the columns before it, and from above by those after it."""
        position = self.columns.index(column)
        low: FloatOrArray = -np.inf
        high: FloatOrArray = np.inf
        for index in range(position):
            low = np.maximum(low, lower[self.names[index]])
            low = round_up(low, self.steps[index + 1], self.is_strict[index])
        for index in range(len(self.names) - 1, position, -1):
            high = np.minimum(high, upper[self.names[index]])
            high = round_down(high, self.steps[index - 1], self.is_strict[index - 1])
        return low, high
