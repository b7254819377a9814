"""The result of `sklar.fit_time_series`."""

from collections.abc import Hashable, Mapping
from itertools import compress
from typing import Any, cast, override

import numpy as np
import pandas as pd

from sklar.autofit.result import TableFit
from sklar.copulas.correlation import cov2corr
from sklar.copulas.elliptical import Elliptical
from sklar.inference.margin_fit.result import MarginChoice, tabulate_margins
from sklar.inference.serial_dependence import serial_dependence
from sklar.results import Result, Table
from sklar.timeseries.filters import ColumnFilter
from sklar.timeseries.model import TimeSeriesModel
from sklar.timeseries.seasonality import Seasonality
from sklar.timeseries.time_grid import format_date
from sklar.values import frozen

_FILTER_HEADER = (
    "column",
    "mean",
    "variance",
    "alpha",
    "gamma",
    "beta",
    "next volatility",
    "median volatility",
)
_SUPPORT_NOTES = {
    "is_integer": "Simulated levels of {} are integers.",
    "uses_root": "The filters normalise {}; paths and risk are in the original units, and non-negative.",
}
_MAX_PLAUSIBLE_INNOVATION = 20
_DIAGNOSTIC_ALPHA = 0.001


@frozen
class TimeSeriesFit(Result):
    """A fitted time series model. Its frames have one row per step, with the oldest first.

    Args:
        model: The model, at the last row.
        levels: The modelled columns before any transform, and so with one more row if there is one.
        data: The values after any transform. NaN marks a missing value, or a change that spans missing rows.
        volatility: The conditional standard deviation of each value, given the rows before it. For a column that
            is normalised, it is that of the latent variable.
        innovations: The standardised residuals.
        margins: The margin of each column's innovations and the reason for it, by name.
        dependence: The result of `sklar.fit` on the innovations, or `None` for one column.
        set_aside: For each column that is not in the model, the reason.
        notes: Conversions and warnings.
    """

    model: TimeSeriesModel
    levels: pd.DataFrame
    data: pd.DataFrame
    volatility: pd.DataFrame
    innovations: pd.DataFrame
    margins: Mapping[Hashable, MarginChoice]
    dependence: TableFit | None
    set_aside: Mapping[Hashable, str]
    notes: tuple[str, ...]

    @override
    def tables(self) -> list[Table]:
        index, dim = self.data.index, self.model.dim
        title = f"Time series of {dim} column{'s' * (dim > 1)} and {len(index):,} rows"
        if isinstance(index, pd.DatetimeIndex):
            title += f", from {format_date(index[0])} to {format_date(index[-1])}"
        reasons = [(str(name), reason) for name, reason in self.set_aside.items()]
        return [
            Table(title, notes=self._list_notes()),
            *[Table("Omitted columns", ("column", "reason"), reasons)] * bool(reasons),
            Table(
                "Filters",
                _FILTER_HEADER,
                list(map(self._describe_filter, self.data, self.model.filters, strict=True)),
            ),
            tabulate_margins(list(self.margins.values())),
            *(
                [*self.dependence.ranking.tables(), *self.dependence.estimation.tables()]
                if self.dependence
                else ()
            ),
            *self._tabulate_dynamic_correlation(),
        ]

    def _describe_filter(self, name: Hashable, column_filter: ColumnFilter) -> list[Any]:
        mean, garch = column_filter.mean, column_filter.garch
        seasonal_scale = column_filter.compute_seasonal_scales(self.model.time_grid.list_next_times(1))[0]
        return [
            str(name),
            (f"AR({mean.order})" if mean.order else "constant") + _describe_seasonality(mean.seasonality),
            garch.name + _describe_seasonality(column_filter.log_scale),
            *(parameter or None for parameter in (garch.alpha, garch.gamma, garch.beta)),
            float(seasonal_scale * np.sqrt(garch.variance)),
            float(self.volatility[name].median()),
        ]

    def _tabulate_dynamic_correlation(self) -> list[Table]:
        if not (dcc := self.model.dynamic_correlation):
            return []
        long_run, pairs = self.model.innovations.copula, np.triu_indices(self.model.dim, 1)
        means = [
            float(matrix[pairs].mean()) for matrix in (cov2corr(dcc.state), cast(Elliptical, long_run).corr)
        ]
        header = ("a", "b", "nu", "next mean correlation", "long-run mean correlation")
        return [
            Table("Dynamic correlation (DCC)", header, [(dcc.a, dcc.b, long_run.params.get("nu"), *means)])
        ]

    def _list_notes(self) -> list[str]:
        notes = []
        for kind, label in (("log-return", "log-returns"), ("diff", "differences")):
            names = [
                str(n) for n, f in zip(self.data, self.model.filters, strict=True) if f.transform.kind == kind
            ]
            if names:
                subject = "every column" if len(names) == self.model.dim else ", ".join(names)
                notes.append(f"Modelled the {label} of {subject}; paths and risk are in {label} too.")
        supports = dict(zip(self.data, (f.support for f in self.model.filters), strict=True))
        notes += [
            message.format(", ".join(names))
            for attribute, message in _SUPPORT_NOTES.items()
            if (names := [str(name) for name, support in supports.items() if getattr(support, attribute)])
        ]
        if missing_count := int(self.levels.isna().sum().sum()):
            notes.append(f"The filters step over the missing values ({missing_count:,}).")
        notes += [
            f"{name} moves by {z:.0f} standard deviations at {format_date(column.abs().idxmax())}. It is modelled "
            "as real: if it is an error or an unadjusted split, correct it."
            for name, column in self.innovations.items()
            if (z := column.abs().max()) > _MAX_PLAUSIBLE_INNOVATION
        ]
        is_dependent = serial_dependence(self.innovations).dependent(_DIAGNOSTIC_ALPHA).any(axis=0)
        if is_dependent.any():
            names = list(map(str, compress(self.data, is_dependent)))
            notes.append(
                f"Some serial dependence remains in the innovations of {', '.join(names)}: "
                "see sklar.serial_dependence(fit.innovations)."
            )
        return [*notes, *self.notes]


def _describe_seasonality(seasonality: Seasonality) -> str:
    return "".join(f", period {period:.5g}" for period in seasonality.periods)
