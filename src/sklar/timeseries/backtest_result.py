"""The result of `sklar.backtest_risk`."""

from functools import cached_property
from typing import Any, override

import numpy as np
import pandas as pd

from sklar.numerics.types import BoolArray, FloatArray
from sklar.results import Result, Table, to_json_value
from sklar.timeseries import backtest_statistics as statistics
from sklar.timeseries.backtest_statistics import BacktestStatistic
from sklar.timeseries.time_grid import format_date
from sklar.values import frozen

#: One value per forecast row: a pandas series if the table had dates or was a pandas object, and otherwise an array.
type RowValues = pd.Series | FloatArray

_COLUMNS = ("loss", "value_at_risk", "expected_shortfall", "historical_value_at_risk")


@frozen
class RiskBacktest(Result):
    """One-step forecasts for each row after the first window, with their tests.

    The values per row are pandas series if the table had dates or a pandas index, and otherwise arrays. The oldest
    row comes first. Each test has a `statistic` and a `pvalue`, and skips the rows whose loss is missing.

    Args:
        level: The confidence level.
        window: The number of rows in each fit.
        refit_interval: The number of rows between fits.
        loss: The realised loss, or NaN if a weighted column has no one-step value in that row.
        value_at_risk: The forecast of its quantile at `level`.
        expected_shortfall: The forecast of its mean beyond that quantile.
        historical_value_at_risk: The quantile of the `window` previous losses, for comparison.
        shortfall_test: The one-sided test of the losses' excess over the value at risk. Its statistic is the mean
            ratio of the realised excess to the forecast one, and exceeds 1 if the shortfall is underestimated.
        notes: Conversions and warnings.
    """

    level: float
    window: int
    refit_interval: int
    loss: RowValues
    value_at_risk: RowValues
    expected_shortfall: RowValues
    historical_value_at_risk: RowValues
    shortfall_test: BacktestStatistic
    notes: tuple[str, ...]

    @property
    def exceedances(self) -> pd.Series | BoolArray:
        """Whether each loss exceeded its value at risk."""
        return self.loss > self.value_at_risk

    @property
    def pinball_loss(self) -> float:
        """The mean quantile loss of `value_at_risk`. Lower is better."""
        return self._compute_pinball_loss(self.value_at_risk)

    @property
    def historical_pinball_loss(self) -> float:
        """The mean quantile loss of historical simulation."""
        return self._compute_pinball_loss(self.historical_value_at_risk)

    @property
    def kupiec(self) -> BacktestStatistic:
        """Kupiec's test that the exceedance rate is 1 - `level`."""
        return statistics.run_kupiec_test(np.asarray(self.exceedances)[self._is_observed], self.level)

    @property
    def christoffersen(self) -> BacktestStatistic:
        """Christoffersen's test that exceedances in successive rows are independent."""
        return statistics.run_independence_test(np.asarray(self.exceedances), self._is_observed)

    @property
    def conditional_coverage(self) -> BacktestStatistic:
        """Christoffersen's joint test of the rate and the independence."""
        return statistics.combine_tests(self.kupiec, self.christoffersen)

    def to_frame(self) -> pd.DataFrame:
        """Collect the values per row.

        Returns:
            A pandas frame of the losses and the three forecasts.
        """
        return pd.DataFrame({name: getattr(self, name) for name in _COLUMNS})

    @override
    def to_dict(self) -> dict[str, Any]:
        frame = self.to_frame()
        columns = {name: list(map(to_json_value, frame[name])) for name in _COLUMNS}
        return {**super().to_dict(), "index": list(map(format_date, frame.index)), **columns}

    @override
    def tables(self) -> list[Table]:
        index, row_count = self.to_frame().index, int(self._is_observed.sum())
        title = f"Backtest of the one-step {100 * self.level:.10g}% value at risk on {row_count:,} rows"
        if isinstance(index, pd.DatetimeIndex):
            title += f", from {format_date(index[0])} to {format_date(index[-1])}"
        scores = []
        for name, forecasts in (
            ("model", self.value_at_risk),
            ("historical simulation", self.historical_value_at_risk),
        ):
            count = int(np.sum(self.loss > forecasts))
            zone = statistics.classify_traffic_light(count, row_count, self.level)
            scores.append(
                (name, count, row_count * (1 - self.level), zone, self._compute_pinball_loss(forecasts))
            )
        tests = [
            ("Kupiec: exceedance rate", *self.kupiec),
            ("Christoffersen: independence", *self.christoffersen),
            ("Christoffersen: conditional coverage", *self.conditional_coverage),
            ("Expected shortfall: realised / forecast excess", *self.shortfall_test),
        ]
        notes = [f"Refitted every {self.refit_interval:,} rows to the {self.window:,} before.", *self.notes]
        if skipped_count := len(index) - row_count:
            notes.append(f"Rows with a missing loss ({skipped_count:,}) have a forecast but are not scored.")
        return [
            Table(
                title, ("forecast", "exceedances", "expected", "Basel zone", "pinball loss"), scores, notes
            ),
            Table(
                "Tests of the model",
                ("test", "statistic", "p-value"),
                tests,
                ["A small p-value rejects the model."],
            ),
        ]

    @cached_property
    def _is_observed(self) -> BoolArray:
        return ~np.isnan(np.asarray(self.loss))

    def _compute_pinball_loss(self, forecasts: RowValues) -> float:
        losses, values = (np.asarray(array)[self._is_observed] for array in (self.loss, forecasts))
        return statistics.compute_pinball_loss(losses, values, self.level)
