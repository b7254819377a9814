"""Approximate designs, which hold proportions of the trials, and exact designs, which hold run counts."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.design.information.evaluator import compute_accurate_information
from sklar.design.model import Model
from sklar.design.spaces import validate_settings
from sklar.design.validation import (
    MAX_RUN_COUNT,
    validate_optional_weights,
    validate_run_count,
    validate_type,
)
from sklar.numerics.types import FloatArray, IntArray
from sklar.results import Result, Table
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
class Design(Result):
    """An approximate design: a proportion `weights[i]` of the trials at the setting `points[i]`.

    Args:
        points: The settings: shape `(k,)` for one factor, and `(k, factors)` or a data frame for several.
        weights: Non-negative, shape `(k,)`; equal by default. They are normalised to sum to 1.
        factors: The factors' names. By default a frame's column names, or else `x`, or `x1`, `x2`, …

    Raises:
        ValueError: If a value is not finite, a weight is negative, or the shapes disagree.
    """

    points: FloatArray
    weights: FloatArray
    factors: tuple[str, ...]

    def __init__(
        self, points: ArrayLike, weights: ArrayLike | None = None, factors: Sequence[str] | None = None
    ):
        settings, names = validate_settings(points, "points", factors)
        weights = validate_optional_weights(weights, len(settings), "weights")
        self._set_fields(points=settings, weights=weights / weights.sum(), factors=names)

    def information(self, model: Model) -> FloatArray:
        """Compute M, the mean Fisher information of a trial.

        Args:
            model: A model with p parameters, evaluated at its guess.

        Returns:
            Shape `(p, p)`. Estimates from N trials have a covariance of about M⁻¹ / N.

        Raises:
            ValueError: If the information for a parameter is infinite.
        """
        support = self.weights > 0
        matrices = compute_accurate_information(model, self.points[support], retry_count=0)
        return np.tensordot(self.weights[support], matrices, 1)

    def round(self, runs: int) -> Schedule:
        """Round to an exact design, by the efficient rounding of Pukelsheim and Rieder.

        Args:
            runs: The total number of trials.

        Returns:
            A schedule with at least one run at each point of positive weight.

        Raises:
            ValueError: If `runs` is less than the number of such points.
        """
        points, weights = self.points[self.weights > 0], self.weights[self.weights > 0]
        if (runs := validate_run_count(runs)) < len(weights):
            raise ValueError(
                f"runs must be at least {len(weights)}, one for each point of the design, not {runs}."
            )
        counts = np.ceil((runs - len(weights) / 2) * weights).astype(int)
        while counts.sum() < runs:
            counts[np.argmin(counts / weights)] += 1
        while counts.sum() > runs:
            counts[np.argmax((counts - 1) / weights)] -= 1
        return Schedule(points, counts, self.factors)

    def to_frame(self) -> pd.DataFrame:
        """Convert to a pandas data frame.

        Returns:
            A row for each point, with a column for each factor and one for the weight or run count.
        """
        return self.tables()[0].to_frame()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()` as a CSV file.

        Args:
            path: The output file.
        """
        from sklar.io.tables.writing import write_table

        write_table(self.to_frame(), path)

    @override
    def tables(self) -> list[Table]:
        return [self._build_table("Design", "weight", self.weights)]

    def _build_table(
        self, title: str, column_name: str, column: FloatArray | IntArray, notes: Sequence[str] = ()
    ) -> Table:
        settings = self.points.reshape(len(column), -1).tolist()
        rows = [[*setting, value] for setting, value in zip(settings, column.tolist(), strict=True)]
        return Table(title, [*self.factors, column_name], rows, notes)

    def _set_fields(self, **fields: object) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)


@frozen
class Schedule(Design):
    """An exact design: `counts[i]` runs at `points[i]`. Repeated points are merged, and `+` joins two schedules.

    Args:
        points: The settings: shape `(k,)` for one factor, and `(k, factors)` or a data frame for several.
        counts: Non-negative integers, shape `(k,)`; 1 by default.
        factors: The factors' names, as in `Design`.

    Raises:
        ValueError: If a count is negative or fractional, or the shapes disagree.
    """

    counts: IntArray

    def __init__(
        self, points: ArrayLike, counts: ArrayLike | None = None, factors: Sequence[str] | None = None
    ):
        settings, names = validate_settings(points, "points", factors)
        counts = validate_optional_weights(counts, len(settings), "counts")
        if np.any(counts % 1) or counts.sum() > MAX_RUN_COUNT:
            raise ValueError(
                f"counts must be integers with a sum of at most {MAX_RUN_COUNT:.0e}; for proportions, use Design."
            )
        unique_settings, inverse = np.unique(settings[counts > 0], axis=0, return_inverse=True)
        merged_counts = np.bincount(inverse.ravel(), counts[counts > 0]).astype(np.int64)
        super().__init__(unique_settings, merged_counts, names)
        self._set_fields(counts=merged_counts)

    @property
    def runs(self) -> int:
        """The number of trials."""
        return int(self.counts.sum())

    def __add__(self, other: Schedule) -> Schedule:
        if not isinstance(other, Schedule):
            return NotImplemented
        other = align_schedule(other, self.factors, "The second schedule")
        return Schedule(
            np.concatenate([self.points, other.points]), [*self.counts, *other.counts], self.factors
        )

    @override
    def tables(self) -> list[Table]:
        return [self._build_table(f"Schedule of {self.runs} runs", "runs", self.counts)]


def align_schedule(schedule: Schedule, factors: Sequence[str], name: str) -> Schedule:
    """Order the schedule's factors like `factors`: by name if the names are the same, and otherwise by position."""
    if len(schedule.factors) != len(factors):
        raise ValueError(
            f"{name} has the factors {list(schedule.factors)}, which must match {list(factors)}."
        )
    if len(factors) == 1 or set(schedule.factors) != set(factors):
        return schedule
    return Schedule(schedule.points[:, [*map(schedule.factors.index, factors)]], schedule.counts, factors)


def validate_schedule(value: object, name: str) -> Schedule:
    """Return `value` if it is a `Schedule`."""
    return validate_type(value, Schedule, name, "Convert a design with its round(runs) method.")
