"""Detection of the inequalities that hold with equality in more rows than the columns' steps explain."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.inequality import Inequality
from sklar.schema.constraints.tie import Tie
from sklar.schema.specification import ColumnSchema

# Ties must outnumber the next smallest difference by this factor and this count.
_MIN_TIE_RATIO, _MIN_EXCESS_COUNT = 3, 8
# Ties at fewer values, such as two zeros, are atoms of the margins. Columns with fewer values have a bin for each.
_MIN_TIED_VALUE_COUNT, _MIN_DISTINCT_COUNT = 3, 16


def detect_ties(columns: Sequence[Column], rules: Sequence[Constraint]) -> Iterator[tuple[Tie, Column]]:
    """Yield each tie between adjacent columns of an inequality in `rules`, with the column of its indicator."""
    values = {c.name: c.values for c in columns if c.intervals is None}
    dependents = {rule.dependent for rule in rules}
    links = {
        (names, steps): None
        for rule in rules
        if isinstance(rule, Inequality)
        for names, steps in zip(pairwise(rule.names), pairwise(rule.steps), strict=True)
        if all(name in values and name not in dependents for name in names)
    }
    for names, steps in links:
        if _has_excess_ties(values[names[0]], values[names[1]], min(steps)):
            tie = Tie(Inequality(names, [True], steps))
            schema = ColumnSchema(tie.indicator, "boolean", (False, True))
            yield tie, Column(tie.indicator, tie.compute_indicator(values), schema=schema)


def _has_excess_ties(lesser: FloatArray, greater: FloatArray, step: float) -> bool:
    differences = greater - lesser
    tied = lesser[differences == 0]
    near_count = ((differences > 0) & (differences < 1.5 * step)).sum()
    return (
        tied.size >= _MIN_TIE_RATIO * near_count + _MIN_EXCESS_COUNT
        and np.unique(tied).size >= _MIN_TIED_VALUE_COUNT
        and np.unique(np.r_[lesser, greater]).size >= _MIN_DISTINCT_COUNT
        and bool((differences > 0).any())
    )
