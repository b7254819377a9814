"""The queries that the fit of one margin answers with an interval."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import validate_numbers
from sklar.core.validation import validate_positive
from sklar.inference.intervals import IntervalEstimate, RiskInterval
from sklar.inference.uncertainty import UncertainFit, format_labels
from sklar.joint.return_periods import to_event_probability
from sklar.joint.risk import validate_levels
from sklar.margins import Margin
from sklar.margins.moments import compute_tail_mean
from sklar.numerics.folded import fold, subtract_folded
from sklar.numerics.types import FloatArray


class UncertainMarginFit(UncertainFit):
    """The queries of a fitted margin, with intervals. For another seed or number of models, see `compute_interval`."""

    def probability(
        self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf, *, confidence: float = 0.95
    ) -> IntervalEstimate:
        """Compute P(lower < X <= upper), with an interval for the uncertainty of the fit.

        Args:
            lower: Exclusive lower bounds.
            upper: Inclusive upper bounds, which broadcast against `lower`.
            confidence: The interval's nominal coverage.

        Returns:
            The probability and its interval.

        Raises:
            ValueError: If a bound is NaN, or `lower` exceeds `upper`.
        """
        low, high = validate_numbers(lower, "lower"), validate_numbers(upper, "upper")
        if not np.all(low <= high):
            raise ValueError(f"lower must be at most upper, not {lower!r} and {upper!r}.")
        return self.compute_interval(
            lambda margin: subtract_folded(margin.to_folded(high), margin.to_folded(low)),
            confidence=confidence,
            name="Probability",
        )

    def quantile(self, q: ArrayLike, *, confidence: float = 0.95) -> IntervalEstimate:
        """Compute quantiles, with intervals for the uncertainty of the fit.

        Args:
            q: Probabilities of any shape.
            confidence: The intervals' nominal coverage.

        Returns:
            The quantiles and their intervals.
        """
        return self._evaluate_at(lambda margin: margin.ppf(q), "Quantile", format_labels("q", q), confidence)

    def return_period(
        self, level: ArrayLike, events_per_year: float = 1.0, *, confidence: float = 0.95
    ) -> IntervalEstimate:
        """Compute the mean time between values above `level`, with an interval for the uncertainty of the fit.

        Args:
            level: Values of any shape.
            events_per_year: The mean number of rows per year.
            confidence: The interval's nominal coverage.

        Returns:
            The period in years, and its interval.
        """
        rate, levels = validate_positive(events_per_year, "events_per_year"), validate_numbers(level, "level")
        compute_period = np.errstate(divide="ignore")(lambda margin: 1 / (rate * margin.sf(levels)))
        return self._evaluate_at(
            compute_period, "Return period in years", format_labels("level", levels), confidence
        )

    def return_level(
        self, period: ArrayLike, events_per_year: float = 1.0, *, confidence: float = 0.95
    ) -> IntervalEstimate:
        """Compute the value that is exceeded once in `period` on average, with an interval.

        Args:
            period: Return periods in years, of any shape.
            events_per_year: The mean number of rows per year.
            confidence: The interval's nominal coverage.

        Returns:
            The return level and its interval.

        Raises:
            ValueError: If a period is not longer than the mean time between rows.
        """
        probability, labels = to_event_probability(period, events_per_year), format_labels("period", period)
        return self._evaluate_at(lambda margin: margin.isf(probability), "Return level", labels, confidence)

    def risk(self, level: ArrayLike = 0.99, *, confidence: float = 0.95) -> RiskInterval:
        """Compute the value at risk and the expected shortfall by quadrature, with intervals. Large values are losses.

        Args:
            level: The level of the value at risk, or a list of them.
            confidence: The intervals' nominal coverage.

        Returns:
            Both measures and their intervals.
        """
        levels = validate_levels(level)
        labels = format_labels("level", levels)

        def compute_shortfall(margin: Margin) -> FloatArray:
            return np.reshape(
                [compute_tail_mean(margin, fold(p)) for p in levels.ravel().tolist()], levels.shape
            )[()]

        return RiskInterval(
            self._evaluate_at(lambda margin: margin.ppf(levels), "Value at risk", labels, confidence),
            self._evaluate_at(compute_shortfall, "Expected shortfall", labels, confidence),
        )

    def _evaluate_at(
        self, statistic: Callable[[Margin], FloatArray], name: str, labels: list[str], confidence: float
    ) -> IntervalEstimate:
        return replace(self.compute_interval(statistic, confidence=confidence, name=name), labels=labels)
