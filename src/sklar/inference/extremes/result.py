"""The result of `fit_block_maxima` and `fit_exceedances`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import validate_numbers
from sklar.inference.intervals import IntervalEstimate
from sklar.inference.margin_fit.likelihood import SHAPE_SIGNS, FamilyFit
from sklar.inference.uncertainty import UncertainFit, format_labels
from sklar.joint.return_periods import to_event_probability
from sklar.margins import Margin
from sklar.numerics.differences import compute_partial_hessian, is_negative_definite
from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.values import frozen

_PRINTED_PERIODS = np.array([2, 10, 50, 100, 1000])
_REPLICATE_COUNT = 999
_MIN_REGULAR_SHAPE = -0.5  # below it the estimate is not asymptotically normal (Smith 1985)


class EventModel(NamedTuple):
    """The distribution of an event's size, and the mean number of events in a year."""

    margin: Margin
    events_per_year: float


@frozen
class ExtremeValueFit(Result, UncertainFit):
    """A generalised extreme value or generalised Pareto fit. `sample_models` draws pairs `(margin, events_per_year)`.

    Args:
        estimation: The maximum of the likelihood.
        events: The block maxima, or the peaks.
        events_per_year: The mean number of them in a year.
        threshold: The value that the peaks exceed, or `None` for block maxima.
        notes: Messages about omitted data.
    """

    estimation: FamilyFit
    events: pd.Series
    events_per_year: float
    threshold: float | None = None
    notes: Sequence[str] = ()

    @property
    def model(self) -> Margin:
        """The distribution of one event, for use as a margin of a `Joint`."""
        return self.estimation.margin

    @property
    def params(self) -> dict[str, float]:
        """The `shape` ξ, which is positive for a heavy tail, the `scale`, and for block maxima the `loc`."""
        values = {name: float(self.model.params[name]) for name in self.model.parameter_domains}
        return {"shape": SHAPE_SIGNS[self.estimation.family] * values.pop("c")} | values

    @cached_property
    @np.errstate(all="ignore")
    def stderr(self) -> dict[str, float]:
        """The standard errors of `params`, from the observed information: NaN if the shape is below -0.5."""
        likelihood, offsets = self.estimation.likelihood, self.estimation.offsets
        hessian = compute_partial_hessian(
            lambda point: likelihood.compute_logliks(point[None])[0],
            offsets,
            np.ones(offsets.size, bool),
            *likelihood.box,
        )
        if self.params["shape"] < _MIN_REGULAR_SHAPE or not is_negative_definite(hessian):
            return dict.fromkeys(self.params, np.nan)
        # The derivative of each parameter by its offset.
        slopes = {"shape": 1.0, "loc": likelihood.start.params["scale"], "scale": self.params["scale"]}
        errors = np.sqrt(np.diag(np.linalg.inv(-hessian)))
        return {name: float(slopes[name] * error) for name, error in zip(self.params, errors, strict=True)}

    def return_level(self, period: ArrayLike, *, confidence: float = 0.95) -> IntervalEstimate:
        """Compute the value that one event in `period` years exceeds on average, with an interval.

        Args:
            period: Return periods in years, of any shape.
            confidence: The interval's nominal coverage.

        Returns:
            The return level and its interval.

        Raises:
            ValueError: If a period is not longer than the mean time between events.
        """
        annual_rate = to_event_probability(period, self.events_per_year) * self.events_per_year
        result = self.compute_interval(
            lambda model: model.margin.isf(np.minimum(annual_rate / model.events_per_year, 1)),
            confidence=confidence,
            name="Return level",
        )
        return replace(result, labels=format_labels("period", period))

    def return_period(self, level: ArrayLike, *, confidence: float = 0.95) -> IntervalEstimate:
        """Compute the mean time between events above `level`, with an interval.

        Args:
            level: Values of any shape.
            confidence: The interval's nominal coverage.

        Returns:
            The period in years, and its interval. It is infinite beyond the end of a bounded tail.

        Raises:
            ValueError: If a level is NaN, or below the threshold.
        """
        levels, minimum = (
            validate_numbers(level, "level"),
            -np.inf if self.threshold is None else self.threshold,
        )
        if not np.all(levels >= minimum):
            raise ValueError(f"level must be at least {minimum:g}, not {level!r}.")

        @np.errstate(divide="ignore")
        def compute_period(model: EventModel) -> FloatArray:
            return 1 / (model.events_per_year * model.margin.sf(levels))

        result = self.compute_interval(compute_period, confidence=confidence, name="Return period in years")
        return replace(result, labels=format_labels("level", levels))

    @override
    def tables(self) -> list[Table]:
        count = len(self.events)
        title = f"Generalised extreme value distribution of {count:,} block maxima"
        if self.threshold is not None:
            title = f"Generalised Pareto distribution of {count:,} peaks over {self.threshold:g}"
        rows = [(name, value, self.stderr[name]) for name, value in self.params.items()]
        summary = f"{self.events_per_year:.4g} events per year; log-likelihood {self.estimation.loglik:.2f}"
        periods = _PRINTED_PERIODS[_PRINTED_PERIODS * self.events_per_year > 1]
        return [
            Table(title, ("parameter", "estimate", "std. error"), rows, [summary, *self.notes]),
            *(self.return_level(periods).tables() if periods.size else ()),
        ]

    @property
    def _default_replicate_count(self) -> int:
        return _REPLICATE_COUNT

    def _get_fitted_model(self) -> EventModel:
        return EventModel(self.model, self.events_per_year)

    def _draw_models(self, count: int, rng: np.random.Generator) -> list[EventModel]:
        event_count, rates = len(self.events), np.full(count, self.events_per_year)
        if self.threshold is not None:  # the posterior of a Poisson rate under Jeffreys' prior
            rates *= rng.standard_gamma(event_count + 0.5, count) / event_count
        return list(
            map(EventModel, self.estimation.sample_posterior(count, rng), rates.tolist(), strict=True)
        )
