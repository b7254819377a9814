"""Choosing and estimating the filter of one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.timeseries.filters import Autoregression, ColumnFilter, Transform
from sklar.timeseries.garch import VARIANCE_MODELS, fit_garch
from sklar.timeseries.latent_values import fit_latent_values
from sklar.timeseries.regression import PeriodCandidates, Terms, select_terms, solve_least_squares
from sklar.timeseries.seasonality import Seasonality, find_dominant_period
from sklar.timeseries.support import Support
from sklar.timeseries.time_grid import TimeGrid

MIN_VALUE_COUNT = 50
DEFAULT_MAX_ORDER = 12
_MIN_RELATIVE_RESIDUAL = 1e-7
_ROUNDING_ERROR = 1e-13
_SCORING_ITERATION_COUNT = 8
_MAX_RELATIVE_MAGNITUDE = 8.0  # of a standardised residual, so that one crash does not look like a season


@dataclass(frozen=True)
class FilterOptions:
    """The filters to choose among. `seasonal_periods=None` detects them."""

    max_order: int = DEFAULT_MAX_ORDER
    variance_models: tuple[str, ...] = VARIANCE_MODELS
    seasonal_periods: tuple[float, ...] | None = None


def fit_filter(
    column: Column, kind: str, times: FloatArray, grid: TimeGrid, options: FilterOptions
) -> tuple[ColumnFilter, Column]:
    """Fit the filter of `column` under the transform `kind`, positioned before its first row.

    A pilot fit gives the variances by which the final regression is weighted. Without them, a few turbulent weeks
    would decide the lags and the seasons.

    Returns:
        The filter, and the input of its `filter_latent` that it was fitted to.
    """
    transform = Transform(kind)
    changes, spans, _ = transform.filter_levels(column)
    values = np.where(spans == 1, changes, np.nan)
    _validate_values(
        Column(column.name, values),
        kind,
        1 if kind == "log-return" else np.nanmax(np.abs(column.values), initial=0),
    )
    support = Support.from_column(column, kind != "none")
    candidates = list_period_candidates(values, grid, options)
    fit_unweighted_mean = partial(
        fit_mean, times=times, weights=np.ones(values.size), max_order=options.max_order
    )
    if kind == "none":
        values = support.to_latent(values)
        if support.has_atoms or support.uses_root:
            # Imputations would confirm any season that they were drawn with, so the observed values select them.
            periods = fit_unweighted_mean(values, candidates=candidates).seasonality.periods
            refit_mean = partial(fit_unweighted_mean, candidates=dict.fromkeys(periods, 0))
            values, support = fit_latent_values(column.values, support, times, refit_mean)
        column = Column(column.name, values)
    mean = fit_unweighted_mean(values, candidates=candidates)
    residuals = _compute_residuals(column, values, times, mean)
    variances, _ = fit_garch(residuals, options.variance_models[-1:]).filter_shocks(residuals)
    magnitudes = np.abs(residuals) / np.sqrt(variances)
    log_scale = _fit_log_scale(magnitudes, times, grid, options, mean.seasonality.periods)
    seasonal_scales = np.exp(log_scale.evaluate(times))
    mean = fit_mean(
        values, times, variances.min() / variances / seasonal_scales**2, candidates, options.max_order
    )
    shocks = _compute_residuals(column, values, times, mean) / seasonal_scales
    return ColumnFilter(
        transform, mean, fit_garch(shocks, options.variance_models), log_scale, support
    ), column


def list_period_candidates(values: FloatArray, grid: TimeGrid, options: FilterOptions) -> dict[float, int]:
    """List the requested periods, or else the calendar's and the one that the periodogram suggests."""
    if options.seasonal_periods is not None:
        return dict.fromkeys(options.seasonal_periods, 0)
    calendar = dict.fromkeys(grid.seasonal_periods, len(grid.seasonal_periods))
    return calendar | {p: values.size for p in [find_dominant_period(values)] if p not in calendar}


def fit_mean(
    values: FloatArray, times: FloatArray, weights: FloatArray, candidates: PeriodCandidates, max_order: int
) -> Autoregression:
    """Select and fit the conditional mean, positioned before the first of `values`."""
    center = np.nanmedian(values)
    scale = np.nanmean(np.abs(values - center))
    standardized = (values - center) / scale
    terms = select_terms(standardized, times, weights, candidates, max_order)
    solution = solve_least_squares(terms.build_design(standardized, times), standardized, weights)
    (constant,), seasonal, coefficients = np.split(solution, [1, solution.size - terms.order])
    return Autoregression(
        center * (1 - coefficients.sum()) + scale * constant,
        coefficients,
        np.full(terms.order, values[~np.isnan(values)][0]),
        Seasonality(terms.periods, terms.frequencies, scale * seasonal),
    )


def remove_seasonality(
    values: FloatArray, times: FloatArray, grid: TimeGrid, options: FilterOptions
) -> FloatArray:
    """Subtract the seasonal cycles that an autoregression cannot explain."""
    weights, candidates = np.ones(values.size), list_period_candidates(values, grid, options)
    seasonality = fit_mean(values, times, weights, candidates, 1).seasonality
    design = Terms(tuple(seasonality.periods), seasonality.frequencies, 0).build_design(values, times)
    return values - design @ solve_least_squares(design, values, weights)


def _validate_values(column: Column, kind: str, magnitude: float) -> None:
    """Reject too few values, or ones that vary only by the rounding error of numbers of this `magnitude`."""
    suffix = "" if kind == "none" else f" after the transform {kind!r}"
    if column.observed_count < MIN_VALUE_COUNT:
        raise ValueError(
            f"Column {column.name!r} has {column.observed_count} values{suffix}, "
            f"but a time series fit needs at least {MIN_VALUE_COUNT}."
        )
    if np.ptp(column.frequencies.values) <= _ROUNDING_ERROR * magnitude:
        raise ValueError(
            f"Column {column.name!r} is constant{suffix}, so it has no variance to model: omit it."
        )


def _compute_residuals(
    column: Column, values: FloatArray, times: FloatArray, mean: Autoregression
) -> FloatArray:
    residuals = values - mean.filter_values(values, times)[0]
    residuals[np.flatnonzero(~np.isnan(values))[: mean.order]] = np.nan
    if np.nanmax(np.abs(residuals)) < _MIN_RELATIVE_RESIDUAL * (np.nanmax(values) - np.nanmin(values)):
        raise ValueError(f"Column {column.name!r} is deterministic, so it has no variance to model: omit it.")
    return residuals


def _fit_log_scale(
    magnitudes: FloatArray,
    times: FloatArray,
    grid: TimeGrid,
    options: FilterOptions,
    mean_periods: Sequence[float],
) -> Seasonality:
    """Fit a seasonal factor to absolute standardised residuals, by a gamma regression with a log link."""
    magnitudes = np.minimum(magnitudes / np.nanmean(magnitudes), _MAX_RELATIVE_MAGNITUDE)
    searched = list_period_candidates(magnitudes, grid, options)
    # A period that the mean requires is only a candidate for the scale.
    candidates = {period: size or 1 for period, size in searched.items()} | dict.fromkeys(mean_periods, 1)
    weights = np.ones(times.size)
    terms = select_terms(magnitudes, times, weights, candidates, 0)
    if not terms.periods:
        return Seasonality()
    design = terms.build_design(magnitudes, times)
    solution = np.zeros(design.shape[1])
    for _ in range(_SCORING_ITERATION_COUNT):
        solution += solve_least_squares(design, magnitudes * np.exp(-design @ solution) - 1, weights)
    return Seasonality(terms.periods, terms.frequencies, solution[1:])
