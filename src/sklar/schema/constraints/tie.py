"""The indicator through which a model gives a probability to the equality of two columns."""

from collections.abc import Hashable

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.constraints.base import Bounds, Constraint, Interval, Rows, format_name
from sklar.schema.constraints.inequality import Inequality
from sklar.values import frozen


@frozen
class Tie(Constraint):
    """A hidden variable that is 1 where two columns are equal, and 0 where a strict inequality holds.

    An amount that is capped at a limit equals it in many rows, which no smooth conditional distribution allows.

    Args:
        inequality: The strict inequality between the two columns.
    """

    inequality: Inequality

    def __post_init__(self) -> None:
        if not isinstance(self.inequality, Inequality) or self.inequality.is_strict != (True,):
            raise ValueError("inequality must be a strict inequality between two columns.")

    @property
    def indicator(self) -> str:
        """The name of the hidden variable."""
        return " == ".join(map(format_name, self.inequality.columns))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The indicator, the lesser column and the greater one."""
        return self.indicator, *self.inequality.columns

    def compute_indicator(self, values: Rows) -> FloatArray:
        """Return the indicator of each row, or NaN where either column is missing."""
        lesser, greater = (values[name] for name in self.inequality.columns)
        return np.where(np.isnan(lesser) | np.isnan(greater), np.nan, lesser == greater)

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`."""
        is_tied = self.compute_indicator(values) == 1
        return np.where(values[self.indicator] == 1, is_tied, self.inequality.is_satisfied(values))

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound the indicator by which case the ranges allow, or a column by the case that the indicator selects."""
        indicator, lesser, greater = self.columns
        if column == indicator:
            can_differ = np.less(lower[lesser], upper[greater])
            return 1.0 - can_differ, 1.0 * np.less_equal(lower[greater], upper[lesser])
        other = greater if column == lesser else lesser
        low, high = self.inequality.compute_bounds(column, lower, upper)
        is_tied, is_untied = np.greater(lower[indicator], 0), np.less(upper[indicator], 1)
        return (
            np.where(is_tied, lower[other], np.where(is_untied, low, -np.inf)),
            np.where(is_tied, upper[other], np.where(is_untied, high, np.inf)),
        )
