"""The queries that a fit answers with an interval, from models drawn according to the fit's uncertainty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.condition import ImpossibleCondition
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer, validate_probability
from sklar.inference.intervals import IntervalEstimate, RiskInterval, count_tail_draws
from sklar.joint.distribution import Given, PartialRows
from sklar.joint.losses import ColumnWeights, LossFunction
from sklar.joint.return_periods import ReturnPeriodKind
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import Seed

DEFAULT_REPLICATE_COUNT, _MAX_REPLICATE_COUNT = 199, 100_000
_MIN_REPLICATE_ROW_COUNT, _MIN_REPLICATE_EXCEEDANCE_COUNT = 2**13, 80


class UncertainFit:
    """A fit that can draw models from its uncertainty. A subclass supplies `_draw_models`."""

    def sample_models(self, replicates: int | None = None, rng: Seed = None) -> list[Any]:
        """Draw models that the data support as they do the fitted one.

        Args:
            replicates: The number of models: by default 199, or 39 for a model that must be refitted in full.
            rng: A seed or a NumPy generator. The default is a fixed seed, and its models are kept for later calls.

        Returns:
            Equally likely models, of the fitted model's type.
        """
        count = self._default_replicate_count if replicates is None else replicates
        count = validate_integer(count, "replicates", 1, _MAX_REPLICATE_COUNT)
        if rng is not None:
            return self._draw_models(count, np.random.default_rng(rng))
        if count not in self._models_by_count:
            self._models_by_count[count] = self._draw_models(count, create_reproducible_rng(None))
        return list(self._models_by_count[count])

    def compute_interval(
        self,
        statistic: Callable[[Any], Any],
        *,
        confidence: float = 0.95,
        replicates: int | None = None,
        rng: Seed = None,
        name: str = "Statistic",
    ) -> IntervalEstimate:
        """Evaluate any function of the model, with an interval for the uncertainty of the fit.

        Args:
            statistic: Maps a model to numbers, as `lambda model: model.mean()` does.
            confidence: The interval's nominal coverage.
            replicates: The number of models, as in `sample_models`; by default enough for `confidence`.
            rng: A seed or a NumPy generator, as in `sample_models`.
            name: The title of the printed result.

        Returns:
            The statistic of the fitted model, and its interval.

        Raises:
            ValueError: If `confidence` is not in (0, 1), or `replicates` is too small for it.
        """
        replicates = self._choose_replicate_count(confidence, replicates)
        estimate = statistic(self._get_fitted_model())
        draws = _evaluate_models(statistic, self.sample_models(replicates, rng))
        return IntervalEstimate.from_draws(name, estimate, draws, confidence, self._uncertainty_sources)

    @property
    def _default_replicate_count(self) -> int:
        return DEFAULT_REPLICATE_COUNT

    @property
    def _uncertainty_sources(self) -> str:
        return "parameter"

    @cached_property
    def _models_by_count(self) -> dict[int, list[Any]]:
        return {}

    def _get_fitted_model(self) -> Any:
        raise NotImplementedError

    def _draw_models(self, count: int, rng: np.random.Generator) -> list[Any]:
        raise NotImplementedError

    def _choose_replicate_count(self, confidence: float, replicates: int | None) -> int:
        validate_probability(confidence, "confidence", 0.95)
        minimum = math.ceil(2 / (1 - confidence) - 1 - 1e-9)
        if replicates is None:
            return max(self._default_replicate_count, minimum)
        if not count_tail_draws(validate_integer(replicates, "replicates", 1), confidence):
            raise ValueError(
                f"confidence={confidence:g} needs replicates of at least {minimum}, not {replicates}."
            )
        return replicates


class UncertainJointFit(UncertainFit):
    """The queries of a fitted `Joint` or `TableModel`, with intervals."""

    n: float

    def probability(
        self,
        lower: PartialRows | None = None,
        upper: PartialRows | None = None,
        given: Given | None = None,
        equal: PartialRows | None = None,
        *,
        confidence: float = 0.95,
        replicates: int | None = None,
        rng: Seed = None,
    ) -> IntervalEstimate:
        """Compute `model.probability`, with an interval for the uncertainty of the fit.

        Args:
            lower: Exclusive lower bounds on some columns.
            upper: Inclusive upper bounds.
            given: The condition.
            equal: The values that some columns must have.
            confidence: The interval's nominal coverage.
            replicates: The number of models, as in `compute_interval`.
            rng: A seed or a NumPy generator, as in `sample_models`.

        Returns:
            The probability and its interval.
        """
        return self.compute_interval(
            lambda model: model.probability(lower, upper, given, equal),
            confidence=confidence,
            replicates=replicates,
            rng=rng,
            name="Probability",
        )

    def quantile(
        self,
        q: ArrayLike,
        given: Given | None = None,
        *,
        confidence: float = 0.95,
        replicates: int | None = None,
        rng: Seed = None,
    ) -> IntervalEstimate:
        """Compute `model.quantile` for the columns of numbers, with intervals for the uncertainty of the fit.

        Args:
            q: A probability, or a list of them.
            given: The condition.
            confidence: The intervals' nominal coverage.
            replicates: The number of models, as in `compute_interval`.
            rng: A seed or a NumPy generator, as in `sample_models`.

        Returns:
            The quantiles and their intervals, labelled as the model labels them.
        """

        def compute_quantiles(model: Any) -> Any:
            quantiles = model.quantile(q, given, self._choose_row_count())
            if model.schema and hasattr(quantiles, "axes"):
                return quantiles[[name for name in model.names if model.schema[name].is_number]].astype(float)
            return quantiles

        return self.compute_interval(
            compute_quantiles, confidence=confidence, replicates=replicates, rng=rng, name="Quantile"
        )

    def return_period(
        self,
        levels: PartialRows,
        kind: ReturnPeriodKind = "and",
        events_per_year: float = 1.0,
        *,
        confidence: float = 0.95,
        replicates: int | None = None,
        rng: Seed = None,
    ) -> IntervalEstimate:
        """Compute `model.return_period`, with an interval for the uncertainty of the fit.

        Args:
            levels: A mapping from some columns to numbers, or rows.
            kind: "and", "or" or "kendall".
            events_per_year: The mean number of rows per year.
            confidence: The interval's nominal coverage.
            replicates: The number of models, as in `compute_interval`.
            rng: A seed or a NumPy generator, as in `sample_models`.

        Returns:
            The period in years, and its interval.
        """
        return self.compute_interval(
            lambda model: model.return_period(levels, kind, events_per_year),
            confidence=confidence,
            replicates=replicates,
            rng=rng,
            name="Return period in years",
        )

    def risk(
        self,
        weights: ColumnWeights | None = None,
        level: ArrayLike = 0.99,
        given: Given | None = None,
        n: int | None = None,
        rng: Seed = None,
        *,
        loss: LossFunction | None = None,
        confidence: float = 0.95,
        replicates: int | None = None,
    ) -> RiskInterval:
        """Compute `model.risk`, with intervals for the uncertainty of the fit.

        Args:
            weights: The weights of the columns in the loss.
            level: The level of the value at risk, or a list of them.
            given: One condition.
            n: The number of rows to simulate from the fitted model.
            rng: A seed or a NumPy generator, as in `sample_models`.
            loss: Instead of `weights`, a function of a table of rows.
            confidence: The intervals' nominal coverage.
            replicates: The number of models, as in `compute_interval`.

        Returns:
            Both measures with their intervals, and separately their Monte Carlo standard errors.
        """
        replicates = self._choose_replicate_count(confidence, replicates)
        risk = self._get_fitted_model().risk(weights, level, given, n, rng, loss=loss)
        row_count = self._choose_row_count(_MIN_REPLICATE_EXCEEDANCE_COUNT / (1 - np.max(risk.level)))

        def compute_measures(model: Any) -> list[Any]:
            result = model.risk(weights, level, given, row_count, loss=loss, totals_only=True)
            return [result.value_at_risk, result.expected_shortfall]

        # The short simulations share their random numbers, so the fitted model's error estimates the others' too.
        estimates = np.array([risk.value_at_risk, risk.expected_shortfall])
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(compute_measures(self._get_fitted_model()) - estimates, posinf=0, neginf=0)
        draws = np.array(_evaluate_models(compute_measures, self.sample_models(replicates, rng))) - errors
        labels, stderrs = (
            format_labels("level", risk.level),
            (risk.value_at_risk_stderr, risk.expected_shortfall_stderr),
        )
        value, shortfall = (
            IntervalEstimate.from_draws(
                name, estimates[k], list(draws[:, k]), confidence, self._uncertainty_sources
            )
            for k, name in enumerate(("Value at risk", "Expected shortfall"))
        )
        return RiskInterval(
            replace(value, labels=labels, monte_carlo_stderr=stderrs[0]),
            replace(shortfall, labels=labels, monte_carlo_stderr=stderrs[1]),
        )

    def _choose_row_count(self, minimum: float = 0) -> int:
        """Return a power of two of simulated rows whose error is small against the sampling error of the data."""
        return 2 ** math.ceil(math.log2(max(_MIN_REPLICATE_ROW_COUNT, min(4 * self.n, 2**20), minimum)))


def format_labels(name: str, values: ArrayLike) -> list[str]:
    """Label each of `values` for the rows of an `IntervalEstimate`."""
    return [f"{name} {value:.10g}" for value in np.ravel(values).tolist()]


def _evaluate_models(statistic: Callable[[Any], Any], models: Sequence[Any]) -> list[Any]:
    """Apply `statistic` to each model, except those under which its condition is impossible."""

    def evaluate_model(model: Any) -> Any:
        try:
            return statistic(model)
        except ImpossibleCondition:
            return None

    draws = [
        value
        for value in map_jobs(evaluate_model, models, "Evaluating models", len(models))
        if value is not None
    ]
    if not draws:
        raise ImpossibleCondition("given is impossible under every drawn model: it is far beyond the data.")
    return draws
