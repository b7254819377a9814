"""The fan chart of a time series model, and the plot of a backtest."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer
from sklar.numerics.types import FloatArray, Seed
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    REFERENCE_COLOR,
    format_column_label,
    get_or_create_axes,
    label_axes,
)
from sklar.timeseries.backtest_result import RiskBacktest
from sklar.timeseries.filters import Transform
from sklar.timeseries.model import TimeSeriesModel
from sklar.timeseries.result import TimeSeriesFit
from sklar.timeseries.simulation import Scenario
from sklar.timeseries.time_grid import format_date

_FIGURE_SIZE = (8.0, 4.0)
_BAND_OPACITIES = {0.98: 0.15, 0.9: 0.3, 0.5: 0.55}  # by coverage, widest first
_PATH_COUNT = 5000
_HISTORY_PER_STEP, _MIN_HISTORY = 3, 30


def fan(
    source: TimeSeriesFit | TimeSeriesModel,
    horizon: int = 20,
    *,
    column: Hashable | None = None,
    given: Scenario | None = None,
    history: int | None = None,
    rng: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the median and the central 50%, 90% and 98% intervals of a column's future levels, such as prices.

    Args:
        source: The result of `sklar.fit_time_series`, or its model, which has no history to draw.
        horizon: The number of steps.
        column: A name or position. By default, the first column.
        given: A stress scenario, as in `TimeSeriesModel.sample_paths`.
        history: The number of observed rows to draw. By default, three times `horizon` and at least 30.
        rng: A seed or a NumPy generator. The default is a fixed seed.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `source` is of another type, or `column` is unknown.
    """
    model = source.model if isinstance(source, TimeSeriesFit) else source
    if not isinstance(model, TimeSeriesModel):
        raise ValueError(f"source must come from sklar.fit_time_series, not be a {type(source).__name__}.")
    names = tuple(model.names or range(model.dim))
    j = 0 if column is None else ColumnResolver(model.dim, names).resolve_index(column, "column")
    paths = model.sample_paths(_PATH_COUNT, horizon, create_reproducible_rng(rng), given=given, levels=True)[
        ..., j
    ]
    history = max(_MIN_HISTORY, _HISTORY_PER_STEP * horizon) if history is None else history
    history, ax = validate_integer(history, "history"), get_or_create_axes(ax, _FIGURE_SIZE)
    if isinstance(source, TimeSeriesFit) and history:
        past = source.levels.iloc[-history:, j].to_numpy()
        ax.plot(np.arange(1 - past.size, 1), past, color=DATA_COLOR, linewidth=1.2, label="observed")
    _draw_bands(ax, paths, model.filters[j].transform)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.legend(
        frameon=False, fontsize="small", ncols=5, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0
    )
    origin = "the last row" if model.last_date is None else format_date(model.last_date)
    return label_axes(ax, f"steps after {origin}", format_column_label(names[j]))


def _draw_bands(ax: Axes, paths: FloatArray, transform: Transform) -> None:
    steps = np.arange(1, paths.shape[1] + 1)
    if transform.last_level is not None and not transform.missing_count:
        paths, steps = np.insert(paths, 0, transform.last_level, axis=1), np.r_[0, steps]
    ax.plot(steps, np.median(paths, axis=0), color=MODEL_COLOR, linewidth=1.5, label="median")
    for coverage, opacity in _BAND_OPACITIES.items():
        low, high = np.quantile(paths, [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
        ax.fill_between(
            steps, low, high, color=MODEL_COLOR, alpha=opacity, linewidth=0, label=f"{coverage:.0%}"
        )


def backtest(result: RiskBacktest, *, ax: Axes | None = None) -> Axes:
    """Draw the realised losses against their forecasts, and mark the exceedances.

    Args:
        result: The result of `sklar.backtest_risk`.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `result` is of another type.
    """
    if not isinstance(result, RiskBacktest):
        raise ValueError(f"result must come from sklar.backtest_risk, not be a {type(result).__name__}.")
    frame, ax = result.to_frame(), get_or_create_axes(ax, _FIGURE_SIZE)
    is_dated, is_exceeded = isinstance(frame.index, pd.DatetimeIndex), np.asarray(result.exceedances)
    x = frame.index.tz_localize(None).to_numpy() if is_dated else np.arange(1, len(frame) + 1)
    ax.plot(x, frame["loss"], ".", color=DATA_COLOR, markersize=3, alpha=0.5, label="loss")
    ax.plot(x, frame["historical_value_at_risk"], color=REFERENCE_COLOR, linewidth=1, label="historical VaR")
    ax.plot(
        x,
        frame["expected_shortfall"],
        color=MODEL_COLOR,
        linewidth=0.7,
        alpha=0.4,
        label="expected shortfall",
    )
    ax.plot(
        x, frame["value_at_risk"], color=MODEL_COLOR, linewidth=1.2, label=f"{100 * result.level:.10g}% VaR"
    )
    ax.plot(x[is_exceeded], frame["loss"][is_exceeded], "x", color="black", markersize=5, label="exceedance")
    if is_dated:
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.legend(frameon=False, fontsize="small", ncols=5, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    expected_count = frame["loss"].count() * (1 - result.level)
    title = f"{is_exceeded.sum():,} exceedances, {expected_count:.1f} expected (Kupiec p = {result.kupiec.pvalue:.2g})"
    return label_axes(ax, "" if is_dated else "rows after the first window", "loss", title)
