"""The intervals to which the rules between columns confine the missing cells of each row."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.equations import EquationSystem, find_equation_systems
from sklar.schema.constraints.formulas import Formula
from sklar.schema.constraints.lattice import round_down, round_up

_MAX_PASS_COUNT = 100
#: An interval that keeps more than this fraction of its width is not propagated further.
_MAX_REMAINING_FRACTION = 0.95


class CellBounds(NamedTuple):
    """Closed intervals of shape `(columns, rows)`. Both ends of a known cell are its value."""

    lower: FloatArray
    upper: FloatArray

    def select_rows(self, rows: IntArray) -> CellBounds:
        """Return a copy of the intervals of `rows`, which may repeat."""
        return CellBounds(self.lower.take(rows, axis=1), self.upper.take(rows, axis=1))


@dataclass(frozen=True)
class ConstraintPropagator:
    """Interval propagation through `rules`, on the columns `names`, whose values are multiples of `steps`."""

    names: Sequence[Hashable]
    rules: Sequence[Constraint]
    steps: Sequence[float]

    def bound_cells(self, values: FloatArray, ranges: FloatArray | None = None) -> CellBounds:
        """Bound each NaN of `values`, of shape `(columns, rows)`.

        `ranges`, of shape `(2, columns, 1)`, holds each column's plausible values. A row that the rules force
        outside them is bounded by the rules alone.
        """
        is_missing = np.isnan(values)
        bounds = CellBounds(
            *np.where(is_missing, [[[-np.inf]], [[np.inf]]] if ranges is None else ranges, values)
        )
        is_consistent = self._narrow_bounds(bounds, is_missing)
        if ranges is not None and (rows := np.flatnonzero(~is_consistent)).size:
            bounds.lower[:, rows], bounds.upper[:, rows] = self.bound_cells(values[:, rows])
        return bounds

    def assign_column(self, bounds: CellBounds, index: int, values: FloatArray) -> BoolArray:
        """Fix the column `index` at `values` and narrow the others, in place. Return where the rules can hold."""
        is_inside = (bounds.lower[index] <= values) & (values <= bounds.upper[index])
        bounds.lower[index] = bounds.upper[index] = values
        is_changed = np.zeros(bounds.lower.shape, bool)
        is_changed[index] = True
        return self._narrow_bounds(bounds, is_changed) & is_inside

    @np.errstate(all="ignore")
    def _narrow_bounds(self, bounds: CellBounds, is_changed: BoolArray) -> BoolArray:
        """Apply the rules one at a time, and then simultaneously. Return the rows without a conflict."""
        is_consistent = self._apply_rules(bounds, is_changed)
        for system in self._systems:
            is_consistent &= self._apply_rules(bounds, self._solve_system(system, bounds))
        return is_consistent

    def _solve_system(self, system: EquationSystem, bounds: CellBounds) -> BoolArray:
        """Narrow `bounds` in place to the system's roots, and return the cells that changed."""
        indices, is_changed = list(map(self.names.index, system.columns)), np.zeros(bounds.lower.shape, bool)
        roots = system.solve(bounds.lower[indices], bounds.upper[indices])
        # Beside a column with a step, a continuous one must be able to absorb its rounding.
        is_rounded = np.isfinite(roots.lowest)[np.take(self.steps, indices) > 0].any(axis=0)
        for index, lowest, highest, error in zip(indices, *roots, strict=True):
            lower, upper, step = bounds.lower[index], bounds.upper[index], self.steps[index]
            low = np.maximum(lower, round_up(lowest - error * is_rounded, step))
            high = np.minimum(upper, round_down(highest + error * is_rounded, step))
            is_changed[index] = rows = (low <= high) & ((low > lower) | (high < upper))
            lower[rows], upper[rows] = low[rows], high[rows]
        return is_changed

    def _apply_rules(self, bounds: CellBounds, is_changed: BoolArray) -> BoolArray:
        """Apply the rules of the changed cells until no interval shrinks. Return the rows without a conflict."""
        is_consistent = np.ones(is_changed.shape[1], bool)
        for _ in range(_MAX_PASS_COUNT):
            was_changed, is_changed = is_changed, np.zeros(is_changed.shape, bool)
            for rule, indices in zip(self.rules, self._rule_indices, strict=True):
                if (rows := np.flatnonzero(was_changed[indices].any(axis=0))).size:
                    cells = np.ix_(indices, rows)
                    local = CellBounds(bounds.lower[cells], bounds.upper[cells])
                    widths = local.upper - local.lower
                    is_consistent[rows] &= _apply_rule(rule, [self.steps[j] for j in indices], local)
                    is_changed[cells] |= local.upper - local.lower < _MAX_REMAINING_FRACTION * widths
                    bounds.lower[cells], bounds.upper[cells] = local
            if not is_changed.any():
                break
        return is_consistent

    @cached_property
    def _systems(self) -> list[EquationSystem]:
        return find_equation_systems(self.rules)

    @cached_property
    def _rule_indices(self) -> list[list[int]]:
        return [list(map(self.names.index, rule.columns)) for rule in self.rules]


def _apply_rule(rule: Constraint, steps: Sequence[float], bounds: CellBounds) -> BoolArray:
    """Narrow the `bounds` of the rule's columns in place, unless one would be empty. Return where the rule can hold."""
    is_open = bounds.lower < bounds.upper
    open_counts = is_open.sum(axis=0)
    is_consistent = (open_counts > 0) | rule.is_satisfied(dict(zip(rule.columns, bounds.lower, strict=True)))
    for position, step in enumerate(steps):
        # A rule is exact only if the other columns are known in all the rows that it receives.
        for is_last, is_selected in (True, open_counts == 1), (False, open_counts > 1):
            if (rows := np.flatnonzero(is_open[position] & is_selected)).size:
                start, stop = _bound_column(rule, position, bounds.select_rows(rows), is_last)
                low, high = round_up(start, step), round_down(stop, step)
                is_valid = np.greater_equal(high, low)
                is_consistent[rows] &= is_valid
                for ends, narrowed in zip(bounds, (low, high), strict=True):
                    ends[position, rows] = np.where(is_valid, narrowed, ends[position, rows])
    return is_consistent


def _bound_column(
    rule: Constraint, position: int, bounds: CellBounds, is_last: bool
) -> tuple[FloatArray, FloatArray]:
    """Intersect a column's interval with the rule's. If `is_last`, the rule's other columns are known."""
    name, (lower, upper) = rule.columns[position], (dict(zip(rule.columns, e, strict=True)) for e in bounds)
    start, stop = rule.compute_bounds(name, lower, upper)
    low, high = np.fmax(lower[name], start), np.fmin(upper[name], stop)
    if is_last and isinstance(rule, Formula) and not rule.step:
        # The interval is only as wide as the floating-point tolerance.
        middle = np.clip((start + stop) / 2, low, high)
        is_solved = (low <= high) & rule.is_satisfied(lower | {name: middle})
        low, high = np.where(is_solved, middle, low), np.where(is_solved, middle, high)
    return np.where(low == np.inf, np.nan, low), np.where(high == -np.inf, np.nan, high)
