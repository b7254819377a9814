"""`sklar.fit_time_series`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.autofit import pipeline
from sklar.autofit.dependence_selection.candidates import CopulaSpec
from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.autofit.result import TableFit
from sklar.autofit.transforms import TransformSpec
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.families.basic import Independence
from sklar.inference.margin_fit.named import MarginSpec
from sklar.inference.margin_fit.result import MarginChoice
from sklar.joint.distribution import Joint
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.conversion import TableLike
from sklar.schema.missing import MissingSpec
from sklar.timeseries.correlation import fit_dynamic_correlation
from sklar.timeseries.data import ColumnNames, SeriesData, read_series
from sklar.timeseries.filter_selection import DEFAULT_MAX_ORDER, fit_filter
from sklar.timeseries.filters import ColumnFilter, FilteredColumn
from sklar.timeseries.model import TimeSeriesModel, transform_innovations
from sklar.timeseries.normalization import calibrate_spline
from sklar.timeseries.options import CopulaOption, MarginOption, ModelOptions, PeriodOption
from sklar.timeseries.result import TimeSeriesFit
from sklar.timeseries.skew_student import MIN_DEGREES_OF_FREEDOM, SkewStudent
from sklar.timeseries.support import Support
from sklar.timeseries.time_grid import Steps, TimeGrid, format_date

_ELLIPTICAL_COPULAS = ("gaussian", "student")
_MAX_VINE_COLUMN_COUNT = 10
_MIN_COMPLETE_FRACTION, _MIN_CENSORED_FRACTION = 0.85, 0.05
_VOLATILITY_ERROR_VARIANCE = 3.0  # times 1 / n: about (1 + 3 / df) / 2 for each of four parameters
_MAX_KOLMOGOROV_STATISTIC = 1.0  # √n times the distance; a correct skewed t rarely exceeds it


def fit_time_series(
    table: TableLike,
    *,
    transform: TransformSpec = None,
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
) -> TimeSeriesFit:
    """Model series over time: a filter for each column, and margins and a copula for the filters' innovations.

    A filter has an autoregressive mean, a constant, GARCH or GJR variance, and seasonality in either. Each part is
    selected by an information criterion. The result is deterministic.

    Args:
        table: A frame, a dict of columns, an array or one series. Rows are sorted by the dates in the index or a
            column; without dates, the oldest row comes first. NaN is missing.
        transform: "log-return", "diff" or "none", or a dict of these by column. It is required for a column with a
            unit root, such as a price.
        columns: The columns to model. By default, all that hold numbers, except constants and indices.
        exclude: Columns to omit.
        dcc: Whether the correlations vary over time, by dynamic conditional correlation.
        max_order: The most lags of the mean.
        variance: "constant", "garch" or "gjr", or "auto" to select one for each column.
        seasonal_periods: The seasonal periods in rows, or `()` for none. By default they are detected.
        margins: The family of the innovations, or a dict of them by column, as in `sklar.fit`. The default is a
            skewed t, or a semiparametric margin where that does not fit.
        copulas: The copulas to rank, as in `sklar.fit`. The default is Gaussian and Student, and a vine for up to
            10 columns without `dcc`.
        missing: Missing-value codes: one, a list, or a dict of either by column.
        date_order: `"dmy"` or `"mdy"`, for dates stored as text such as 01/02/2024. By default it is inferred.

    Returns:
        The fit, whose `model` continues from the last row.

    Raises:
        ValueError: If a column has fewer than 50 values, a date occurs twice, a required `transform` is absent, or
            an option is invalid.
    """
    data = read_series(table, columns, exclude, missing, date_order)
    options = ModelOptions.from_arguments(
        data, transform, dcc, max_order, variance, seasonal_periods, margins, copulas
    )
    return fit_series(data, options, "Fitting filters")


def fit_series(data: SeriesData, options: ModelOptions, progress_label: str | None = None) -> TimeSeriesFit:
    """Fit the filters, then the distribution of their innovations, then any dynamic correlation."""
    dim = len(data.columns)
    steps, grid = TimeGrid.from_dates(data.dates).advance(data.dates, len(data.index))
    jobs = map_jobs(
        partial(_fit_column, steps.times, grid, options), map(steps.expand, data.columns), progress_label, dim
    )
    filters, filtered, choices = zip(*jobs, strict=True)

    def to_frame(columns: ArrayLike) -> pd.DataFrame:
        values = np.transpose(columns)[steps.rows]
        return pd.DataFrame(values, data.index, data.names).iloc[count_leading_rows(data, options) :]

    values, _, scales, innovations, limits = map(to_frame, zip(*filtered, strict=True))
    margins = {choice.column: choice for choice in choices}
    dependence = _fit_dependence(innovations, limits, margins, options) if dim > 1 else None
    copula = dependence.copula if dependence and dependence.copula else Independence(dim=dim)
    joint = Joint(copula, [choice.margin for choice in choices], data.names if data.has_names else None)
    missing_codes = [list(map(str, data.missing_codes[name])) for name in data.names]
    model = TimeSeriesModel(filters, joint, grid, missing_codes=missing_codes)
    if options.dcc and dependence:
        model = _add_dynamic_correlation(model, filtered)
    notes = (
        *data.notes,
        *_describe_gaps(steps, data),
        *(note for choice in choices for note in choice.notes),
    )
    return TimeSeriesFit(
        model,
        pd.DataFrame({column.name: column.values for column in data.columns}, data.index),
        values,
        scales,
        innovations,
        margins,
        dependence,
        data.omitted,
        notes,
    )


def count_leading_rows(data: SeriesData, options: ModelOptions) -> int:
    """Return the number of first rows that the transforms consume."""
    return int(any(options.transforms[name] != "none" for name in data.names))


def _describe_gaps(steps: Steps, data: SeriesData) -> list[str]:
    if not (gaps := np.diff(steps.rows) - 1).any():
        return []
    return [
        f"Absent dates count as missing steps ({gaps.sum():,}); the longest gap ends at "
        f"{format_date(data.index[gaps.argmax() + 1])}."
    ]


def _fit_column(
    times: FloatArray, grid: TimeGrid, options: ModelOptions, column: Column
) -> tuple[ColumnFilter, FilteredColumn, MarginChoice]:
    initial, latent = fit_filter(column, options.transforms[column.name], times, grid, options.filters)
    filtered, final = initial.filter_latent(latent, times)
    rows_without_lags = np.flatnonzero(~np.isnan(filtered.values))[: initial.mean.order]
    filtered.innovations[rows_without_lags] = np.nan
    choice = _fit_margin(Column(column.name, filtered.innovations), options.margins.get(column.name))
    if (support := initial.value_support) == Support():
        return final, filtered, choice
    if support.root_knots and choice.margin.kind == "continuous":
        support = calibrate_spline(support, filtered, choice.margin)
    # The innovations stay those of the fit: draws given only the earlier rows would overstate them.
    _, final = replace(initial, support=support).filter_column(column, times)
    return final, initial.attach_levels(filtered, column.values), choice


def _fit_margin(column: Column, family: MarginSpec | None) -> MarginChoice:
    """Fit `family`, or a default that keeps every value: unlike an outlier in a table, a crash is no error."""
    if family is not None:
        return fit_column_margin(column, family)
    values = np.sort(column.values[~np.isnan(column.values)])
    margin = SkewStudent.fit(values)
    distance = np.abs(margin.cdf(values) - (np.arange(values.size) + 0.5) / values.size).max()
    if distance * np.sqrt(values.size) <= _MAX_KOLMOGOROV_STATISTIC:
        # The error of an estimated volatility mixes scales, which adds twice its relative variance to 1 / df.
        df = max(1 / (1 / margin.df + 2 * _VOLATILITY_ERROR_VARIANCE / values.size), MIN_DEGREES_OF_FREEDOM)
        return MarginChoice(column.name, replace(margin, df=df), "skewed t", "it fits")
    return replace(fit_column_margin(column, "semiparametric"), reason="a skewed t does not fit")


def _fit_dependence(
    innovations: pd.DataFrame,
    limits: pd.DataFrame,
    margins: Mapping[Hashable, MarginChoice],
    options: ModelOptions,
) -> TableFit:
    has_vine = not options.dcc and innovations.shape[1] <= _MAX_VINE_COLUMN_COUNT
    default: list[CopulaSpec] = [*_ELLIPTICAL_COPULAS, *["vine"] * has_vine]
    # Each column's zeros were imputed separately, which would weaken the dependence.
    flags = {
        name: f"{name} is censored" for name in limits if limits[name].notna().mean() > _MIN_CENSORED_FRACTION
    }
    table = innovations.copy()
    for name, flag in flags.items():
        table[name], table[flag] = limits[name].fillna(table[name]), limits[name].notna()
    # Incomplete rows need a simulated likelihood, which is too slow to justify for a small fraction of rows.
    complete = table.dropna()
    rows = complete if len(complete) >= _MIN_COMPLETE_FRACTION * len(table) else table
    return pipeline.fit(
        rows.reset_index(drop=True),
        censored={name: ("left", flag) for name, flag in flags.items()},
        constraints=False,
        margins={name: choice.margin for name, choice in margins.items()},
        copulas=default if options.copulas is None else options.copulas,
    )


def _add_dynamic_correlation(model: TimeSeriesModel, filtered: Sequence[FilteredColumn]) -> TimeSeriesModel:
    if not isinstance(constant := model.innovations.copula, Elliptical):
        raise ValueError(
            f"dcc needs a Gaussian or Student copula, but copulas gave {type(constant).__name__}."
        )
    rows = transform_innovations(model.innovations, filtered)
    dcc, copula = fit_dynamic_correlation(rows, constant)
    joint = replace(model.innovations, copula=copula)
    return replace(model, innovations=joint, dynamic_correlation=dcc.filter_rows(rows, copula))
