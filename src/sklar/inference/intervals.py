"""Estimates with intervals for the uncertainty of a fitted model."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np

from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.results import Result, Table
from sklar.values import frozen


@frozen
class IntervalEstimate(Result):
    """A quantity under the fitted model, and its range over the models that the data also support.

    Args:
        name: What the quantity is.
        estimate: Its value under the fitted model: a number, an array, or a pandas object.
        lower: The lower end of the interval, in the same form.
        upper: The upper end.
        confidence: The interval's nominal coverage.
        draws: The quantity under each drawn model, along the first axis.
        sources: The kinds of uncertainty that the interval covers.
        labels: The label of each element of `estimate` in the printed table, or `None` for its index.
        monte_carlo_stderr: The simulation error of `estimate`, if it is reported. More rows of data narrow the
            interval, and more simulated rows reduce only this error.
    """

    name: str
    estimate: Any
    lower: Any
    upper: Any
    confidence: float
    draws: FloatArray
    sources: str
    labels: Sequence[str] | None = None
    monte_carlo_stderr: FloatOrArray | None = None

    @classmethod
    def from_draws(
        cls, name: str, estimate: Any, draws: Sequence[Any], confidence: float, sources: str
    ) -> Self:
        """Take equal-tailed order statistics, widened if necessary to include the estimate.

        Args:
            name: What the quantity is.
            estimate: Its value under the fitted model.
            draws: Its values under the drawn models.
            confidence: The interval's nominal coverage.
            sources: The kinds of uncertainty that the draws cover.

        Returns:
            The estimate with its interval.
        """
        values, point = np.array(draws, float), np.asarray(estimate, float)
        ordered, rank = np.sort(values, axis=0), max(1, count_tail_draws(len(values), confidence))
        lower, upper = np.minimum(ordered[rank - 1], point), np.maximum(ordered[-rank], point)
        return cls(
            name,
            estimate,
            _wrap_like(estimate, lower),
            _wrap_like(estimate, upper),
            confidence,
            values,
            sources,
        )

    @override
    def tables(self) -> list[Table]:
        percentage = f"{100 * self.confidence:g}%"
        columns = {
            "estimate": self.estimate,
            f"{percentage} lower": self.lower,
            f"{percentage} upper": self.upper,
        }
        if self.monte_carlo_stderr is not None:
            columns["Monte Carlo stderr"] = self.monte_carlo_stderr
        cells = {name: np.ravel(np.asarray(values, float)).tolist() for name, values in columns.items()}
        if labels := self.labels or _list_labels(self.estimate):
            cells = {"at": list(labels)} | cells
        note = f"The interval covers {self.sources} uncertainty ({len(self.draws)} models), not Monte Carlo error."
        return [Table(self.name, list(cells), list(zip(*cells.values(), strict=True)), [note])]


@frozen
class RiskInterval(Result):
    """The risk measures of a fit, with intervals.

    Args:
        value_at_risk: The value at risk at each level.
        expected_shortfall: The expected shortfall at each level.
    """

    value_at_risk: IntervalEstimate
    expected_shortfall: IntervalEstimate

    @override
    def tables(self) -> list[Table]:
        return [*self.value_at_risk.tables(), *self.expected_shortfall.tables()]


def count_tail_draws(draw_count: int, confidence: float) -> int:
    """Return the rank from each end of the order statistics that enclose a further draw with `confidence`."""
    return math.floor((draw_count + 1) * (1 - confidence) / 2 + 1e-9)


def _wrap_like(template: Any, values: FloatArray) -> Any:
    """Give `values` the labels of `template` if that is a pandas object."""
    if not hasattr(template, "axes"):
        return values[()]
    labelled = template.astype(float)
    labelled.iloc[:] = values
    return labelled


def _list_labels(values: Any) -> list[str]:
    axes = getattr(values, "axes", None) or [range(size) for size in np.shape(values)]
    return [", ".join(map(str, labels)) for labels in itertools.product(*axes)] if axes else []
