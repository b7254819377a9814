"""Rules on whether columns equal given values: equivalences and one-hot groups."""

from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from sklar.numerics.types import BoolArray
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
from sklar.values import Value, frozen


@frozen
class Indicator(Value):
    """The condition that a column equals a value.

    Args:
        name: The column.
        value: The encoded value.
        literal: The value as it is printed, such as `0` or `'no'`.
        step: The column's step: 1 for label codes, and 0 for a continuous column.
        side: 1 if all the column's other values are above `value`, -1 if all are below, and otherwise 0.
    """

    name: Hashable
    value: float
    literal: str
    step: float
    side: int

    def __post_init__(self) -> None:
        (value,) = validate_numbers([self.value], "value", 1)
        (step,) = validate_numbers([self.step], "step", 1, least=0)
        if not isinstance(self.literal, str):
            raise ValueError(f"literal must be a string, not {self.literal!r}.")
        if type(self.side) is not int or abs(self.side) > 1:
            raise ValueError(f"side must be -1, 0 or 1, not {self.side!r}.")
        self._set_fields(value=value, step=step)

    def __str__(self) -> str:
        return f"{format_name(self.name)} == {self.literal}"

    def evaluate_bounds(self, lower: Bounds, upper: Bounds) -> tuple[BoolArray, BoolArray]:
        """Return where the condition is certainly true, and where it is certainly false."""
        low, high = np.asarray(lower[self.name]), np.asarray(upper[self.name])
        return (low == self.value) & (high == self.value), (low > self.value) | (high < self.value)

    def bound_column(self, must_hold: BoolArray, must_fail: BoolArray) -> Interval:
        """Bound the column, given where the condition is required to be true and where to be false."""
        above = round_up(self.value, self.step, is_strict=True) if self.side > 0 else -np.inf
        below = round_down(self.value, self.step, is_strict=True) if self.side < 0 else np.inf
        return (
            np.maximum(np.where(must_hold, self.value, -np.inf), np.where(must_fail, above, -np.inf)),
            np.minimum(np.where(must_hold, self.value, np.inf), np.where(must_fail, below, np.inf)),
        )


@frozen
class IndicatorRule(Constraint):
    """A rule on how many of its `indicators` are true."""

    indicators: Sequence[Indicator]

    def __post_init__(self) -> None:
        self._set_fields(indicators=tuple(self.indicators))
        if not all(isinstance(indicator, Indicator) for indicator in self.indicators):
            raise ValueError("indicators must hold only Indicator objects.")
        validate_names(self.columns)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The column of each indicator."""
        return tuple(indicator.name for indicator in self.indicators)

    @property
    def has_exact_bounds(self) -> bool:
        """Whether the values at which each indicator is false form an interval."""
        return all(indicator.side for indicator in self.indicators)

    def _count_true(self, values: Rows) -> np.ndarray:
        return np.sum([values[indicator.name] == indicator.value for indicator in self.indicators], axis=0)

    def _evaluate_others(
        self, column: Hashable, lower: Bounds, upper: Bounds
    ) -> tuple[Indicator, Sequence[BoolArray], Sequence[BoolArray]]:
        """Return the indicator of `column`, and where each other one is certainly true and certainly false."""
        others = list(self.indicators)
        indicator = others.pop(self.columns.index(column))
        is_true, is_false = zip(*(other.evaluate_bounds(lower, upper) for other in others), strict=True)
        return indicator, is_true, is_false


@frozen
class Equivalence(IndicatorRule):
    """Conditions that are all true or all false, as in `amount == 0 iff count == 0`."""

    def __str__(self) -> str:
        return " iff ".join(map(str, self.indicators))

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`."""
        return self._count_true(values) % len(self.indicators) == 0

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound `column` wherever another condition is decided."""
        indicator, is_true, is_false = self._evaluate_others(column, lower, upper)
        return indicator.bound_column(reduce(np.logical_or, is_true), reduce(np.logical_or, is_false))


@frozen
class OneHot(IndicatorRule):
    """Mutually exclusive conditions on two-valued columns, such as the dummies of one category.

    Args:
        indicators: The condition under which each column is active.
        is_exhaustive: Whether exactly one is true, rather than at most one.
    """

    is_exhaustive: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.is_exhaustive) is not bool:
            raise ValueError(f"is_exhaustive must be a boolean, not {self.is_exhaustive!r}.")

    def __str__(self) -> str:
        arguments = (format_name(i.name) if i.literal in ("1", "True") else str(i) for i in self.indicators)
        return f"{'one_hot' if self.is_exhaustive else 'at_most_one'}({', '.join(arguments)})"

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`."""
        counts = self._count_true(values)
        return counts == 1 if self.is_exhaustive else counts <= 1

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Make `column` inactive if another is active, and active if no other can be and one must be."""
        indicator, is_true, is_false = self._evaluate_others(column, lower, upper)
        must_hold = reduce(np.logical_and, is_false) & self.is_exhaustive
        return indicator.bound_column(must_hold, reduce(np.logical_or, is_true))
