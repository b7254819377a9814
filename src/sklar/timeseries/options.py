"""The validated options that `fit_time_series` and `backtest_risk` share."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from sklar.autofit.dependence_selection.candidates import CopulaSpec
from sklar.autofit.transforms import TransformSpec, create_unit_root_error, has_unit_root, resolve_transforms
from sklar.core.validation import validate_choice, validate_integer
from sklar.inference.margin_fit.named import MarginSpec
from sklar.schema.arguments import to_list, validate_column_names
from sklar.schema.column import Column
from sklar.timeseries.data import SeriesData
from sklar.timeseries.filter_selection import MIN_VALUE_COUNT, FilterOptions, remove_seasonality
from sklar.timeseries.garch import VARIANCE_MODELS
from sklar.timeseries.time_grid import TimeGrid

type MarginOption = MarginSpec | Mapping[Hashable, MarginSpec] | None
type CopulaOption = CopulaSpec | Iterable[CopulaSpec] | None
type PeriodOption = float | Iterable[float] | None

_MAX_ORDER = 500


@dataclass(frozen=True)
class ModelOptions:
    """The transform and any margin of each column by name, and the filters and copulas to choose among."""

    transforms: Mapping[Hashable, str]
    filters: FilterOptions
    margins: Mapping[Hashable, MarginSpec | None]
    copulas: list[CopulaSpec] | None
    dcc: bool

    @classmethod
    def from_arguments(
        cls,
        data: SeriesData,
        transform: TransformSpec,
        dcc: bool,
        max_order: int,
        variance: str,
        seasonal_periods: PeriodOption,
        margins: MarginOption,
        copulas: CopulaOption,
    ) -> Self:
        """Validate the arguments of `fit_time_series` against `data`."""
        validate_choice(variance, "variance", ("auto", *VARIANCE_MODELS))
        if not isinstance(dcc, bool | np.bool_):
            raise ValueError(f"dcc must be True or False, not {dcc!r}.")
        filters = FilterOptions(
            validate_integer(max_order, "max_order", 0, _MAX_ORDER),
            VARIANCE_MODELS if variance == "auto" else (variance,),
            _validate_periods(seasonal_periods, len(data.index)),
        )
        if isinstance(margins, list | tuple):
            raise ValueError(f"margins must be one family or a dict of them by column, not {margins!r}.")
        by_column = margins if isinstance(margins, Mapping) else dict.fromkeys(data.names, margins)
        validate_column_names(by_column, data.names, "margins")
        requested = resolve_transforms(transform, data.columns)
        _reject_unit_roots(data, [c for c in data.columns if c.name not in requested], filters)
        transforms = {name: requested.get(name, "none") for name in data.names}
        return cls(transforms, filters, by_column, None if copulas is None else to_list(copulas), bool(dcc))


def _validate_periods(seasonal_periods: PeriodOption, row_count: int) -> tuple[float, ...] | None:
    periods = to_list(seasonal_periods)
    if not all(isinstance(period, Real) and 2 <= float(period) <= row_count for period in periods):
        raise ValueError(
            f"seasonal_periods must hold numbers of steps from 2 to the row count, {row_count:,}, "
            f"not {seasonal_periods!r}."
        )
    return None if seasonal_periods is None else tuple(map(float, periods))


def _reject_unit_roots(data: SeriesData, columns: list[Column], options: FilterOptions) -> None:
    """Raise `OptionError` for a column that may be a random walk, even once its seasons are removed."""
    order = np.arange(len(data.index))
    if unit_root_columns := [
        column
        for column in columns
        if column.observed_count >= MIN_VALUE_COUNT and has_unit_root(column, order)
    ]:
        steps, grid = TimeGrid.from_dates(data.dates).advance(data.dates, order.size)
        adjusted = (
            Column(c.name, remove_seasonality(steps.expand(c).values, steps.times, grid, options)[steps.rows])
            for c in unit_root_columns
        )
        if integrated := [
            c for c, rest in zip(unit_root_columns, adjusted, strict=True) if has_unit_root(rest, order)
        ]:
            raise create_unit_root_error(integrated)
