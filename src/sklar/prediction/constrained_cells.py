"""The imputation of cells that rules between columns restrict: one column at a time, with forward checking."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklar.joint.autoregressive.computed_dates import is_in_excluded_slot
from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.imputation import ImputationMethod
from sklar.margins import Weekly
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray
from sklar.numerics.weights import compute_weighted_quantiles, resample_systematically
from sklar.prediction.histogram import ScoreGrid
from sklar.prediction.propagation import CellBounds, ConstraintPropagator
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.inequality import Inequality
from sklar.schema.constraints.lattice import round_down, round_to_step, round_up

#: Maps a column's index and some rows to those cells' distribution, and their imputation if there were no rules.
type CellPredictor = Callable[[int, IntArray], tuple[ScoreDistribution, FloatArray]]

_CANDIDATE_COUNT = 32
_RANGE_LEVELS = np.array([1e-12, 1 - 1e-12])
_MIN_WEIGHT = 1e-9


@dataclass(frozen=True)
class ConstrainedCells:
    """The columns that rules involve.

    Attributes:
        indices: Their indices in the table, with the dependent columns last.
        propagator: The rules, on the columns in that order.
    """

    indices: list[int]
    propagator: ConstraintPropagator

    @classmethod
    def from_rules(
        cls, names: Sequence[Hashable], rules: Sequence[Constraint], steps: Sequence[float]
    ) -> Self:
        """Select from a table's columns `names`, which have the `steps`."""
        involved, dependents = {n for rule in rules for n in rule.columns}, {rule.dependent for rule in rules}
        indices = sorted(map(names.index, involved), key=lambda index: (names[index] in dependents, index))
        return cls(
            indices, ConstraintPropagator([names[j] for j in indices], rules, [steps[j] for j in indices])
        )

    def fill_determined(self, values: FloatArray) -> FloatArray:
        """Return a copy of `values`, of shape `(columns, rows)`, with the missing cells that the rules determine."""
        filled, (lower, upper) = values.copy(), self.propagator.bound_cells(values[self.indices])
        filled[self.indices] = np.where(lower == upper, lower, np.nan)
        return filled

    def enforce_rules(
        self,
        values: FloatArray,
        completed: FloatArray,
        grids: Sequence[ScoreGrid],
        predict: CellPredictor,
        method: ImputationMethod,
        rng: np.random.Generator,
    ) -> None:
        """Overwrite the cells of `completed` that `values` lacks, each by a value that leaves the rules satisfiable."""
        bounds = self.propagator.bound_cells(values[self.indices], self._compute_ranges(grids))
        for position, index in enumerate(self.indices):
            if not (rows := np.flatnonzero(bounds.lower[position] < bounds.upper[position])).size:
                continue
            (distribution, cells), local = predict(index, rows), bounds.select_rows(rows)
            if method != "mean" or self._is_in_equation(position):
                cells = np.asarray(round_to_step(cells, self.propagator.steps[position]))
            if (rejected := np.flatnonzero(~self._assign_column(local, position, cells, grids))).size:
                masses, local = grids[index].compute_masses(distribution), bounds.select_rows(rows)
                for (block,) in split_into_blocks(rejected.shape, _CANDIDATE_COUNT):
                    subset = rejected[block]
                    cells[subset] = self._select_feasible(
                        position, grids, masses[subset], local.select_rows(subset), method, rng
                    )
                self.propagator.assign_column(local, position, cells)
            bounds.lower[:, rows], bounds.upper[:, rows] = local
            self._copy_known(bounds, completed)
        self._copy_known(bounds, completed)

    def _select_feasible(
        self,
        position: int,
        grids: Sequence[ScoreGrid],
        masses: Array,
        bounds: CellBounds,
        method: ImputationMethod,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Impute one column from its distribution given that the rules hold. A conflict leaves only its `bounds`."""
        grid = grids[self.indices[position]]
        low, high = bounds.lower[position, :, None], bounds.upper[position, :, None]
        offsets = rng.random(low.shape) if method == "draw" else np.full(low.shape, 0.5)
        candidates, weights = _list_candidates(
            grid, masses, low, high, self.propagator.steps[position], offsets
        )
        is_feasible = np.zeros(candidates.shape, bool)
        rows, columns = np.nonzero((low <= candidates) & (candidates <= high))
        is_feasible[rows, columns] = self._assign_column(
            bounds.select_rows(rows), position, candidates[rows, columns], grids
        )
        is_feasible |= ~is_feasible.any(axis=1, keepdims=True)
        weights = np.where(is_feasible, weights, 0)
        weights /= weights.sum(axis=1, keepdims=True)
        if method == "draw":
            chosen = resample_systematically(
                np.log(weights, where=is_feasible, out=weights - np.inf), 1, rng
            )[:, 0]
        elif grid.is_nominal:
            chosen = weights.argmax(axis=1)
        else:
            centers = (
                (candidates * weights).sum(axis=1, keepdims=True)
                if method == "mean"
                else compute_weighted_quantiles(candidates, weights, np.array([0.5]))
            )
            chosen = np.where(is_feasible, np.abs(candidates - centers), np.inf).argmin(axis=1)
        return np.clip(candidates[np.arange(chosen.size), chosen], low[:, 0], high[:, 0])

    def _assign_column(
        self, bounds: CellBounds, position: int, values: FloatArray, grids: Sequence[ScoreGrid]
    ) -> BoolArray:
        """Fix one column in place. Return where the rules can hold without a new date in an excluded slot."""
        was_open = bounds.lower < bounds.upper
        is_feasible = self.propagator.assign_column(bounds, position, values)
        for index, lower, is_new in zip(
            self.indices, bounds.lower, was_open & (bounds.lower == bounds.upper), strict=True
        ):
            if isinstance(margin := grids[index].margin, Weekly):
                is_feasible[is_new] &= ~is_in_excluded_slot(margin, lower[is_new])
        return is_feasible

    def _compute_ranges(self, grids: Sequence[ScoreGrid]) -> FloatArray:
        ranges = []
        for index, step in zip(self.indices, self.propagator.steps, strict=True):
            low, high = grids[index].margin.ppf(_RANGE_LEVELS)
            ranges.append([round_down(low, step), round_up(high, step)])
        return np.array(ranges).reshape(-1, 2, 1).swapaxes(0, 1)

    def _is_in_equation(self, position: int) -> bool:
        """Test whether a rule needs the column's value to be a multiple of its step, which a mean need not be."""
        name = self.propagator.names[position]
        return any(
            name in rule.columns and not isinstance(rule, Inequality) for rule in self.propagator.rules
        )

    def _copy_known(self, bounds: CellBounds, completed: FloatArray) -> None:
        completed[self.indices] = np.where(
            bounds.lower == bounds.upper, bounds.lower, completed[self.indices]
        )


def _list_candidates(
    grid: ScoreGrid, masses: Array, low: FloatArray, high: FloatArray, step: float, offsets: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return values and positive weights, of shape `(rows, candidates)`, that stand for each row's distribution.

    They are all labels, or else stratified quantiles from `low` to `high`, and those two ends as a last resort.
    """
    if grid.is_nominal:
        codes = np.broadcast_to(
            np.arange(grid.margin.support()[1] + 1), (len(masses), int(grid.margin.support()[1]) + 1)
        )
        probabilities = np.diff(grid.evaluate_cdf(masses, grid.margin.cdf(codes[:1])), prepend=0)
        return codes, np.maximum(probabilities, _MIN_WEIGHT)
    start, stop = (grid.evaluate_cdf(masses, u) for u in (grid.margin.cdf_left(low), grid.margin.cdf(high)))
    levels = start + (stop - start) * (np.arange(_CANDIDATE_COUNT) + offsets) / _CANDIDATE_COUNT
    quantiles = np.clip(round_to_step(grid.compute_quantiles(masses, levels), step), low, high)
    ends = np.where(np.isfinite([low, high]), [low, high], quantiles[:, :1])
    # Of two solutions at the ends, such as the roots of a square, the one on the likelier side weighs more.
    below_middle = grid.evaluate_cdf(masses, grid.margin.cdf(ends.mean(axis=0)))
    end_weights = _MIN_WEIGHT * np.maximum(np.hstack([below_middle, 1 - below_middle]), _MIN_WEIGHT)
    return np.hstack([quantiles, *ends]), np.hstack([np.ones(quantiles.shape), end_weights])
