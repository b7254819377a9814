"""The filter of one column: its transform, its conditional mean and its conditional scale.

Each part is an immutable value that holds its parameters and its state. Filtering returns the part's next state.
"""

from dataclasses import field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklar.autofit.transforms import TRANSFORMS, validate_log_return_levels
from sklar.core.validation import validate_choice, validate_integer
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.timeseries.garch import Garch
from sklar.timeseries.seasonality import Seasonality
from sklar.timeseries.support import Support, compute_truncated_quantiles
from sklar.values import Value, frozen

_LATENT_TOLERANCE, _MAX_LATENT_ITERATION_COUNT = 1e-9, 200


@frozen
class Transform(Value):
    """The map from a column's levels to the values that are modelled.

    Args:
        kind: "log-return", "diff" or "none".
        last_level: The last observed level, unless there is none yet or `kind` is "none".
        missing_count: The number of missing levels since then.
    """

    kind: str = "none"
    last_level: float | None = None
    missing_count: int = 0

    def __post_init__(self) -> None:
        validate_choice(self.kind, "kind", TRANSFORMS)
        validate_integer(self.missing_count, "missing_count")

    def filter_levels(self, column: Column) -> tuple[FloatArray, FloatArray, Self]:
        """Return each row's change since the last observed level, the steps that it spans, and the next state."""
        if self.kind == "none":
            return column.values, np.ones(column.values.size), self
        levels = np.r_[np.nan if self.last_level is None else self.last_level, column.values]
        positions = np.r_[-self.missing_count, 1 : levels.size]
        latest = np.maximum.accumulate(np.where(np.isnan(levels), 0, np.arange(levels.size)))
        previous, last = levels[latest[:-1]], latest[-1]
        if self.kind == "log-return":
            validate_log_return_levels(column)
        changes = column.values - previous if self.kind == "diff" else np.log(column.values / previous)
        last_level = None if np.isnan(levels[last]) else float(levels[last])
        state = replace(self, last_level=last_level, missing_count=int(positions[-1] - positions[last]))
        return changes, (positions[1:] - positions[latest[:-1]]).astype(float), state

    def accumulate_levels(self, paths: FloatArray) -> FloatArray:
        """Invert the transform along the last axis of `paths`, from the last observed level."""
        if self.last_level is None:
            return paths
        totals = paths.cumsum(axis=-1)
        return self.last_level + totals if self.kind == "diff" else self.last_level * np.exp(totals)


@frozen
class Autoregression(Value):
    """The conditional mean: `intercept` + `seasonality` + Σ `coefficients` × `lags`.

    Args:
        intercept: The constant term.
        coefficients: The weight of each lag, from lag 1.
        lags: The last values, with the most recent first.
        seasonality: The seasonal term.
    """

    intercept: float
    coefficients: FloatArray
    lags: FloatArray
    seasonality: Seasonality = field(default_factory=Seasonality)

    def __post_init__(self) -> None:
        coefficients, lags = np.asarray(self.coefficients, float), np.asarray(self.lags, float)
        if (
            lags.shape != (len(coefficients),)
            or not np.isfinite([self.intercept, *coefficients, *lags]).all()
        ):
            raise ValueError("coefficients and lags must hold equally many finite numbers.")
        self._set_fields(intercept=float(self.intercept), coefficients=coefficients, lags=lags)

    @property
    def order(self) -> int:
        """The number of lags."""
        return self.lags.size

    def compute_offsets(self, times: FloatArray) -> FloatArray:
        """Return the part of the mean that does not depend on the lags."""
        return self.intercept + self.seasonality.evaluate(times)

    def filter_values(self, values: FloatArray, times: FloatArray) -> tuple[FloatArray, Self]:
        """Return the mean of each of `values` given the earlier ones, and the next state."""
        history, offsets = np.r_[self.lags[::-1], values], self.compute_offsets(times)
        lags = sliding_window_view(history, self.order)[:, ::-1]
        # As a lag, a missing value is replaced by its forecast.
        for index in np.flatnonzero(np.isnan(values)):
            history[self.order + index] = offsets[index] + lags[index] @ self.coefficients
        return offsets + lags[:-1] @ self.coefficients, replace(self, lags=lags[-1])


class FilteredColumn(NamedTuple):
    """A column's transformed values, and the forecast of each from the earlier rows.

    Attributes:
        values: The transformed values. NaN marks a missing one, or a change that spans several steps.
        means: The conditional means of their latent variable.
        scales: Its conditional scales.
        innovations: The standardised residuals, with NaN also where the first lag of the mean is missing.
        limits: The highest possible innovation of each value that is censored at 0, with NaN for the other values.
    """

    values: FloatArray
    means: FloatArray
    scales: FloatArray
    innovations: FloatArray
    limits: FloatArray


@frozen
class ColumnFilter(Value):
    """One column as mean + exp(`log_scale`) × √variance × innovation, after its transform.

    Args:
        transform: The transform and the last level.
        mean: The conditional mean.
        garch: The conditional variance of the residuals, once they are divided by the seasonal scale.
        log_scale: The logarithm of the seasonal scale.
        support: The possible levels. Without a transform, the other parts describe its latent variable.
    """

    transform: Transform
    mean: Autoregression
    garch: Garch
    log_scale: Seasonality = field(default_factory=Seasonality)
    support: Support = field(default_factory=Support)

    @property
    def value_support(self) -> Support:
        """The support of the transformed values."""
        return self.support if self.transform.kind == "none" else Support()

    def compute_seasonal_scales(self, times: FloatArray) -> FloatArray:
        """Return the factor by which the season multiplies a residual at each of `times`."""
        return np.exp(self.log_scale.evaluate(times))

    def filter_column(self, column: Column, times: FloatArray) -> tuple[FilteredColumn, Self]:
        """Filter the levels of new rows, and return the next state."""
        widened = replace(self, support=self.support.widen(column.values))
        if self.transform.kind != "none":
            return widened.filter_latent(column, times)
        filtered, state = widened.filter_latent(widened._impute_latent(column, times), times)
        return widened.attach_levels(filtered, column.values), state

    def attach_levels(self, filtered: FilteredColumn, levels: FloatArray) -> FilteredColumn:
        """Replace the latent values of `filtered` by their `levels`, and add the limits of the censored ones."""
        lower, upper = self.support.compute_bounds(levels)
        is_censored = (lower == -np.inf) & ~np.isnan(filtered.innovations)
        limits = np.where(is_censored, (upper - filtered.means) / filtered.scales, np.nan)
        return filtered._replace(values=levels, limits=limits)

    def _impute_latent(self, column: Column, times: FloatArray) -> Column:
        """Draw the latent value behind each atom from its forecast, by iterating to the sequential solution."""
        latent = np.array(self.support.to_latent(column.values))
        lower, upper = self.support.compute_bounds(column.values)
        atoms = np.flatnonzero(lower < upper)
        uniforms = self.support.hash_times(times[atoms])
        for _ in range(min(atoms.size, _MAX_LATENT_ITERATION_COUNT)):
            _, means, scales, *_ = self.filter_latent(Column(column.name, latent), times)[0]
            previous = latent[atoms]
            latent[atoms] = compute_truncated_quantiles(
                uniforms, means[atoms], scales[atoms], lower[atoms], upper[atoms]
            )
            if (np.abs(latent[atoms] - previous) <= _LATENT_TOLERANCE * scales[atoms]).all():
                break
        return Column(column.name, latent)

    def filter_latent(self, column: Column, times: FloatArray) -> tuple[FilteredColumn, Self]:
        """Filter exact values of the latent variable, or levels under a transform, and return the next state."""
        changes, spans, transform = self.transform.filter_levels(column)
        means, mean = self.mean.filter_values(changes / spans, times)
        seasonal_scales = self.compute_seasonal_scales(times)
        # A change across missing rows is a sum of steps, and still informs the variance.
        shocks = (changes - spans * means) / np.sqrt(spans) / seasonal_scales
        variances, garch = self.garch.filter_shocks(shocks)
        values, scales = np.where(spans == 1, changes, np.nan), seasonal_scales * np.sqrt(variances)
        innovations = (values - means) / scales
        if self.mean.order:
            innovations[1:][np.isnan(changes[:-1])] = np.nan
        state = replace(self, transform=transform, mean=mean, garch=garch)
        return FilteredColumn(values, means, scales, innovations, np.full(values.size, np.nan)), state
