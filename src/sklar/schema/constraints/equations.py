"""Bounds on the unknown cells that several formulas determine together, as `a + b` and `a - b` determine both."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.formulas import Formula, LinearRule

_START_COUNT, _START_LOG_SD, _MAX_ITERATION_COUNT = 12, 2.0, 60
_RIDGE, _MIN_RESOLUTION, _MAX_SLOPE = 1e-13, 1 - 1e-4, 1e100
_STEP_TOLERANCE, _SAME_ROOT_TOLERANCE = 1e-11, 1e-9
#: The linearised error of a product is inflated by this factor, and trusted up to this fraction of the root.
_NONLINEAR_ERROR_FACTOR, _MAX_NONLINEAR_ERROR = 1.5, 0.2
_UNSOLVED = np.reshape([-np.inf, np.inf, 0], (3, 1, 1))  # the fields of `Roots`


class Roots(NamedTuple):
    """The solutions for each cell, in arrays of shape `(columns, rows)`.

    Attributes:
        lowest: The lowest solution, or -inf if the cell is known or is not determined.
        highest: The highest one, or inf.
        error: The distance from a solution that the formulas' rounding allows.
    """

    lowest: FloatArray
    highest: FloatArray
    error: FloatArray


@dataclass(frozen=True)
class EquationSystem:
    """Formulas that are linked by shared columns, and are solved by the Gauss-Newton method."""

    formulas: Sequence[Formula]

    @cached_property
    def columns(self) -> list[Hashable]:
        """The names of the columns, in the order of the first axis of all arrays."""
        return list(dict.fromkeys(name for formula in self.formulas for name in formula.columns))

    @np.errstate(all="ignore")
    def solve(self, lower: FloatArray, upper: FloatArray) -> Roots:
        """Solve for the cells whose closed bounds, of shape `(columns, rows)`, differ."""
        # The particles of one condition are consecutive, and often equal.
        is_first = np.ones(lower.shape[1], bool)
        is_first[1:] = ((lower[:, 1:] != lower[:, :-1]) | (upper[:, 1:] != upper[:, :-1])).any(axis=0)
        lower, upper = lower[:, is_first], upper[:, is_first]
        roots = _UNSOLVED * np.ones(lower.shape)
        is_unknown = lower < upper
        order = np.lexsort(is_unknown)
        for rows in np.split(order, np.flatnonzero(np.diff(is_unknown[:, order]).any(axis=0)) + 1):
            if rows.size and (subsystem := self._select_subsystem(is_unknown[:, rows[0]])):
                cells = np.array([[self.columns.index(name)] for name in subsystem.columns]), rows
                roots[:, cells[0], rows] = subsystem._find_roots(lower[cells], upper[cells])
        return Roots(*roots[..., is_first.cumsum() - 1])

    def _select_subsystem(self, is_unknown: BoolArray) -> EquationSystem | None:
        """Return the formulas that determine an unknown, or `None` if each has at most one and so needs no other."""
        is_involved = self._generic_jacobian[:, is_unknown] != 0
        if not is_involved.size or is_involved.sum(axis=1).max() < 2:
            return None
        inverse, is_determined = _invert_jacobians(self._generic_jacobian[:, is_unknown])
        if not is_determined.any():
            return None
        is_needed = (np.abs(inverse[is_determined]) > 1 - _MIN_RESOLUTION).any(axis=0)
        return EquationSystem(list(compress(self.formulas, is_needed)))

    @cached_property
    def _generic_jacobian(self) -> FloatArray:
        """The Jacobian at a point that satisfies the formulas by no coincidence."""
        values = dict(
            zip(self.columns, np.random.default_rng(0).uniform(1, 2, (len(self.columns), 1)), strict=True)
        )
        for formula in list(self.formulas) * len(self.formulas):
            values[formula.output] = formula.evaluate(values)
        return self._linearize(np.array(list(values.values())))[1][0]

    def _find_roots(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the fields of `Roots` for rows that share their unknown columns."""
        is_unknown = lower[:, 0] < upper[:, 0]
        is_linear = all(
            _is_linear(formula, set(compress(self.columns, is_unknown))) for formula in self.formulas
        )
        starts = _list_starts(lower, upper, 1 if is_linear else _START_COUNT)
        values = self._run_newton(starts.reshape(len(starts), -1), is_unknown)
        residuals, jacobians = self._linearize(values)
        inverses, is_determined = _invert_jacobians(jacobians[..., is_unknown])
        max_errors = np.array([formula.max_error for formula in self.formulas])
        slack = _SAME_ROOT_TOLERANCE * np.matvec(np.abs(jacobians), np.abs(values.T))
        is_root = (np.abs(residuals) <= max_errors.sum() + slack).all(axis=1).reshape(starts.shape[1:])
        errors = np.full(values.shape, np.inf)
        errors[is_unknown] = np.where(is_determined, np.abs(inverses) @ max_errors, np.inf).T
        if not is_linear:
            errors = np.where(
                errors < _MAX_NONLINEAR_ERROR * np.abs(values), _NONLINEAR_ERROR_FACTOR * errors, np.inf
            )
        values, errors = values.reshape(starts.shape), errors.reshape(starts.shape)
        is_root &= ((values + errors >= lower[..., None]) & (values - errors <= upper[..., None])).all(axis=0)
        lowest, highest = (
            values.min(2, where=is_root, initial=np.inf),
            values.max(2, where=is_root, initial=-np.inf),
        )
        error = errors.max(2, where=is_root, initial=0)
        if (rows := np.flatnonzero(is_root.any(axis=1))).size:
            # All the columns of a unique root come from one start, so their floating-point errors agree.
            first = values[:, rows, is_root[rows].argmax(axis=1)]
            is_unique = (highest - lowest)[:, rows] <= _SAME_ROOT_TOLERANCE * np.abs(first)
            lowest[:, rows], highest[:, rows] = np.where(
                is_unique, first, [lowest[:, rows], highest[:, rows]]
            )
        is_solved = is_root.any(axis=1) & (error < np.inf)
        return np.where(is_solved, [lowest, highest, error], _UNSOLVED)

    def _run_newton(self, values: FloatArray, is_unknown: BoolArray) -> FloatArray:
        values, active = values.copy(), np.arange(values.shape[1])
        for _ in range(_MAX_ITERATION_COUNT):
            residuals, jacobians = self._linearize(values[:, active])
            steps = np.matvec(_invert_jacobians(jacobians[..., is_unknown])[0], residuals).T
            cells = np.argwhere(is_unknown), active
            values[cells] -= steps
            if not (
                active := active[(np.abs(steps) > _STEP_TOLERANCE * np.abs(values[cells])).any(axis=0)]
            ).size:
                break
        return values

    def _linearize(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the residuals, of shape `(rows, formulas)`, and their derivatives along a last axis of columns."""
        rows = dict(zip(self.columns, values, strict=True))
        jacobians = np.zeros((values.shape[1], len(self.formulas), len(values)))
        for k, formula in enumerate(self.formulas):
            for name, slope in zip(formula.columns, [-1, *formula.differentiate(rows)], strict=True):
                jacobians[:, k, self.columns.index(name)] = slope
        return np.transpose(
            [formula.evaluate(rows) - rows[formula.output] for formula in self.formulas]
        ), jacobians


def find_equation_systems(rules: Iterable[Constraint]) -> list[EquationSystem]:
    """Group the formulas among `rules` by shared columns, and omit those that share none."""
    systems: list[EquationSystem] = []
    for rule in rules:
        if isinstance(rule, Formula):
            linked = [system for system in systems if not set(rule.columns).isdisjoint(system.columns)]
            systems = [system for system in systems if system not in linked]
            systems.append(
                EquationSystem([*(formula for system in linked for formula in system.formulas), rule])
            )
    return [system for system in systems if len(system.formulas) > 1]


def _is_linear(formula: Formula, unknowns: set[Hashable]) -> bool:
    exponents = [
        weight for name, weight in zip(formula.inputs, formula.weights, strict=True) if name in unknowns
    ]
    return isinstance(formula, LinearRule) or exponents in ([], [1])


def _invert_jacobians(jacobians: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return pseudo-inverses of equilibrated matrices, and whether each unknown is free of the null space."""
    jacobians = np.where(np.abs(jacobians) < _MAX_SLOPE, jacobians, 0)  # also where they are NaN
    column_norms = np.linalg.norm(jacobians, axis=-2, keepdims=True).clip(1 / _MAX_SLOPE)
    row_norms = np.linalg.norm(jacobians / column_norms, axis=-1, keepdims=True).clip(1 / _MAX_SLOPE)
    scaled = jacobians / column_norms / row_norms
    inverses = np.linalg.solve(scaled.mT @ scaled + _RIDGE * np.eye(scaled.shape[-1]), scaled.mT)
    return inverses / column_norms.mT / row_norms.mT, np.vecdot(inverses, scaled.mT) > _MIN_RESOLUTION


def _list_starts(lower: FloatArray, upper: FloatArray, count: int) -> FloatArray:
    """Scatter the unknown cells over their signs and magnitudes, with shape `(columns, rows, count)`."""
    rng, is_known = np.random.default_rng(0), lower == upper
    magnitudes = np.sqrt(1 + np.abs(lower).max(axis=0, where=is_known, initial=0))[:, None]
    factors = rng.lognormal(0, _START_LOG_SD, (len(lower), 1, count))
    signs = np.where(np.arange(count) % 2, rng.choice([-1, 1], factors.shape), 1)
    signs = np.where(lower[..., None] >= 0, 1, np.where(upper[..., None] <= 0, -1, signs))
    return np.where(is_known[..., None], lower[..., None], signs * factors * magnitudes)
