"""`sklar.backtest_risk`: rolling one-step forecasts that use no later row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress, repeat
from typing import NamedTuple

import numpy as np
import pandas as pd

from sklar.autofit.transforms import TransformSpec
from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.elliptical import Elliptical
from sklar.core.errors import OptionError
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer, validate_probability
from sklar.joint.distribution import Joint
from sklar.joint.loss_sample import LossSample
from sklar.joint.losses import ColumnWeights, validate_column_weights
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import FloatArray, Seed
from sklar.schema.conversion import TableLike
from sklar.schema.missing import MissingSpec
from sklar.timeseries.backtest_result import RiskBacktest, RowValues
from sklar.timeseries.backtest_statistics import compute_shortfall_ratios, run_shortfall_test
from sklar.timeseries.correlation import build_copula, get_degrees_of_freedom
from sklar.timeseries.data import ColumnNames, SeriesData, read_series
from sklar.timeseries.estimation import count_leading_rows, fit_series
from sklar.timeseries.filter_selection import DEFAULT_MAX_ORDER, MIN_VALUE_COUNT
from sklar.timeseries.filters import FilteredColumn, Transform
from sklar.timeseries.model import TimeSeriesModel, filter_series, transform_innovations
from sklar.timeseries.options import CopulaOption, MarginOption, ModelOptions, PeriodOption
from sklar.timeseries.support import Support
from sklar.timeseries.time_grid import TimeGrid, format_date

_SAMPLE_SIZE, _DCC_SAMPLE_SIZE = 2**15, 2**14  # DCC needs a sample for each row, not one for each fit
_MIN_EXCEEDANCE_COUNT = 150
_MAX_LEVEL = 0.9999
_NULL_REPLICATE_COUNT = 1999


def backtest_risk(
    table: TableLike,
    weights: ColumnWeights | None = None,
    *,
    transform: TransformSpec = None,
    level: float = 0.99,
    window: int = 1000,
    refit_interval: int = 50,
    rng: Seed = None,
    columns: ColumnNames = None,
    exclude: ColumnNames = None,
    dcc: bool = False,
    max_order: int = DEFAULT_MAX_ORDER,
    variance: str = "auto",
    seasonal_periods: PeriodOption = None,
    margins: MarginOption = None,
    copulas: CopulaOption = None,
    missing: MissingSpec = None,
    date_order: str | None = None,
) -> RiskBacktest:
    """Forecast each row's value at risk and expected shortfall from the rows before it, and test the forecasts.

    The model is that of `fit_time_series` on the columns with a weight. It is refitted on a rolling window, in
    parallel through joblib, and between fits its state is updated with every row.

    Args:
        table: The series, as in `fit_time_series`.
        weights: A number for each column, or a mapping from some columns to numbers; by default all 1. Large sums
            are losses, so give returns negative weights.
        transform: "log-return", "diff" or "none", or a dict of these by column.
        level: The confidence level, at most 0.9999.
        window: The number of rows in each fit, counted after the transform.
        refit_interval: The number of rows between fits.
        rng: A seed or a NumPy generator. The default is a fixed seed, so repeated calls agree.
        columns: The columns to read.
        exclude: Columns to omit.
        dcc: Whether the correlations vary over time.
        max_order: The most lags of the mean.
        variance: "constant", "garch", "gjr" or "auto".
        seasonal_periods: The seasonal periods in rows, or `()` for none. By default they are detected.
        margins: The family of the innovations, or a dict of them by column.
        copulas: The copulas to rank.
        missing: Missing-value codes.
        date_order: `"dmy"` or `"mdy"`, for dates stored as text.

    Returns:
        The forecasts and the realised losses, with the pinball loss and tests of coverage and of the shortfall.

    Raises:
        ValueError: If no loss follows the first window, a window cannot be fitted, or an option is invalid.
    """
    if (level := validate_probability(level, "level", 0.99)) > _MAX_LEVEL:
        raise ValueError(f"level must be at most {_MAX_LEVEL} in a backtest, not {level}.")
    window = validate_integer(window, "window", MIN_VALUE_COUNT)
    refit_interval = validate_integer(refit_interval, "refit_interval", 1)
    data = read_series(table, columns, exclude, missing, date_order)
    options = ModelOptions.from_arguments(
        data, transform, dcc, max_order, variance, seasonal_periods, margins, copulas
    )
    resolver = ColumnResolver(len(data.columns), tuple(data.names) if data.has_names else None)
    by_index = dict(sorted(validate_column_weights(resolver, weights).items()))
    data = replace(data, columns=[data.columns[j] for j in by_index])
    seed = create_reproducible_rng(rng).integers(2**63)
    job = _Backtest(
        data, options, np.array(list(by_index.values())), level, window, refit_interval, int(seed)
    )
    return job.run(is_indexed=data.dates is not None or isinstance(table, pd.DataFrame | pd.Series))


class _Forecasts(NamedTuple):
    """The forecasts of consecutive rows, and each null replicate's sum of shortfall ratios over those rows."""

    value_at_risk: FloatArray
    expected_shortfall: FloatArray
    null_sums: FloatArray


@dataclass(frozen=True)
class _Backtest:
    data: SeriesData
    options: ModelOptions
    weights: FloatArray
    level: float
    window: int
    refit_interval: int
    seed: int

    @property
    def first_row(self) -> int:
        """The index of the first row with a forecast, and so the number of rows that each fit reads."""
        return self.window + count_leading_rows(self.data, self.options)

    def run(self, is_indexed: bool) -> RiskBacktest:
        all_losses = pd.Series(self._compute_losses())
        losses, index = all_losses.to_numpy()[self.first_row :], self.data.index[self.first_row :]
        if not (is_observed := ~np.isnan(losses)).any():
            raise OptionError(
                f"The table has {len(all_losses):,} rows, and no loss after a first window of {self.window:,}: "
                "lower {window}.",
                window=None,
            )
        starts = range(self.first_row, len(all_losses), self.refit_interval)
        blocks = map_jobs(self._forecast_block, starts, "Backtesting", len(starts))
        values_at_risk, shortfalls, null_sums = zip(*blocks, strict=True)
        value_at_risk, shortfall = np.concatenate(values_at_risk), np.concatenate(shortfalls)
        historical = (
            all_losses.rolling(self.window, min_periods=1).quantile(self.level).shift()[self.first_row :]
        )
        ratios = compute_shortfall_ratios(losses, value_at_risk, shortfall, self.level)[is_observed]

        def attach_index(values: FloatArray) -> RowValues:
            return pd.Series(values, index) if is_indexed else values

        return RiskBacktest(
            self.level,
            self.window,
            self.refit_interval,
            attach_index(losses),
            attach_index(value_at_risk),
            attach_index(shortfall),
            attach_index(historical.to_numpy()),
            run_shortfall_test(ratios, sum(null_sums) / ratios.size),
            (
                *self.data.notes,
                *(f"Omitted {name!r}: {reason}." for name, reason in self.data.omitted.items()),
            ),
        )

    def _compute_losses(self) -> FloatArray:
        steps, _ = TimeGrid.from_dates(self.data.dates).advance(self.data.dates, len(self.data.index))
        transforms = (
            Transform(self.options.transforms[c.name]).filter_levels(steps.expand(c))
            for c in self.data.columns
        )
        values = [np.where(spans == 1, changes, np.nan)[steps.rows] for changes, spans, _ in transforms]
        return self.weights @ values

    def _forecast_block(self, start: int) -> _Forecasts:
        """Fit the window before row `start`, and forecast the rows up to the next fit."""
        try:
            model = fit_series(
                self.data.select_rows(slice(start - self.first_row, start)), self.options
            ).model
        except ValueError as error:
            raise ValueError(
                f"In the window before {format_date(self.data.index[start])}: {error}"
            ) from error
        filtered, steps, _ = filter_series(
            model, self.data.select_rows(slice(start, start + self.refit_interval))
        )
        values, means, scales, *_ = np.array(filtered).transpose(1, 2, 0)[:, steps.rows]
        rng, null_sums, measures = (
            np.random.default_rng([self.seed, start]),
            np.zeros(_NULL_REPLICATE_COUNT),
            [],
        )
        samples = _generate_innovation_samples(model, filtered, self.level, int(rng.integers(2**63)))
        samples = compress(samples, np.isin(np.arange(steps.times.size), steps.rows))
        for row, mean, scale, innovations in zip(values, means, scales, samples, strict=False):
            losses = self._to_losses(innovations, mean, scale, model)
            sample = LossSample.from_equally_likely(["loss"], losses[None], self.level)
            value_at_risk, shortfall = sample.estimate_totals(self.level)
            null_ratios = compute_shortfall_ratios(
                rng.choice(losses, null_sums.size), value_at_risk, shortfall, self.level
            )
            null_sums += 0 if np.isnan(row).any() else null_ratios
            measures.append((value_at_risk, shortfall))
        value_at_risk, shortfall = np.transpose(measures)
        return _Forecasts(value_at_risk, shortfall, null_sums)

    def _to_losses(
        self, innovations: FloatArray, means: FloatArray, scales: FloatArray, model: TimeSeriesModel
    ) -> FloatArray:
        supports = [column_filter.value_support for column_filter in model.filters]
        if all(support == Support() for support in supports):
            return innovations @ (self.weights * scales) + self.weights @ means
        columns = (means + scales * innovations).T
        return self.weights @ list(map(Support.to_levels, supports, columns, strict=True))


def _generate_innovation_samples(
    model: TimeSeriesModel, filtered: list[FilteredColumn], level: float, seed: int
) -> Iterator[FloatArray]:
    """Yield a quasi-random sample of each row's innovations, given the rows before it."""
    copula, margins, dcc = model.innovations.copula, model.innovations.margins, model.dynamic_correlation
    size = max(
        _DCC_SAMPLE_SIZE if dcc else _SAMPLE_SIZE,
        2 ** math.ceil(math.log2(_MIN_EXCEEDANCE_COUNT / (1 - level))),
    )
    if not (dcc and isinstance(copula, Elliptical)):
        return repeat(Joint(copula, margins).sample(size, seed, quasi=True))
    steps = dcc.generate_steps(transform_innovations(model.innovations, filtered), copula)
    states = chain([dcc.state], (state for _, state in steps))
    copulas = (build_copula(state, get_degrees_of_freedom(copula)) for state in states)
    return (Joint(current, margins).sample(size, seed, quasi=True) for current in copulas)
