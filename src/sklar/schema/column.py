"""An encoded column that is ready to model."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from sklar.core.errors import OptionError
from sklar.core.intervals import IntervalData
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.frequency_table import FrequencyTable
from sklar.schema.specification import ColumnSchema
from sklar.values import frozen

_MAX_MAGNITUDE = 1e305
_PLAIN_NUMBERS = ColumnSchema(None)


@frozen
class Column:
    """A named column of encoded values, which may be censored.

    Args:
        name: The column's name.
        values: The recorded values, with NaN for missing ones.
        intervals: For a censored column, the interval that contains each true value.
        schema: The column's type and encoding. By default it holds plain numbers.
    """

    name: Hashable
    values: FloatArray
    intervals: IntervalData | None = None
    schema: ColumnSchema = _PLAIN_NUMBERS

    def __post_init__(self) -> None:
        if self.schema is _PLAIN_NUMBERS:
            object.__setattr__(self, "schema", ColumnSchema(self.name))

    @cached_property
    def censored(self) -> BoolArray:
        """A mask of the censored rows."""
        return np.zeros(self.values.size, bool) if self.intervals is None else self.intervals.is_censored

    @cached_property
    def censored_intervals(self) -> IntervalData:
        """The intervals of the censored rows."""
        return IntervalData(*np.empty((2, 0))) if self.intervals is None else self.intervals[self.censored]

    @cached_property
    def frequencies(self) -> FrequencyTable:
        """The frequency table of the exact values."""
        return FrequencyTable.from_values(self.values[~(self.censored | np.isnan(self.values))])

    @property
    def observed_count(self) -> int:
        """The number of rows that are not missing."""
        return int(self.frequencies.counts.sum()) + self.censored_intervals.upper.size

    def select_rows(self, rows: BoolArray | IntArray) -> Self:
        """Return the column with only these rows."""
        return replace(
            self, values=self.values[rows], intervals=None if self.intervals is None else self.intervals[rows]
        )

    def validate_finite(self) -> None:
        """Raise `OptionError` for an infinity, or a value so large that differences would overflow."""
        if (is_too_large := np.abs(self.values) > _MAX_MAGNITUDE).any():
            value = float(self.values[is_too_large][0])
            problem = "an infinite value" if np.isinf(value) else f"a magnitude above {_MAX_MAGNITUDE:g}"
            raise OptionError(
                f"Column {self.name!r} has {problem} in row {is_too_large.argmax() + 1}: "
                "correct it, or set {missing}.",
                missing=value,
            )
