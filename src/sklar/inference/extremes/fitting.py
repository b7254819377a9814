"""The generalised extreme value distribution of block maxima, and the generalised Pareto one of exceedances."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.core.intervals import IntervalData
from sklar.core.validation import validate_positive
from sklar.inference.extremes.events import (
    YEAR,
    Block,
    Separation,
    compute_block_maxima,
    compute_observed_years,
    extract_peaks,
    has_dates,
    parse_record,
)
from sklar.inference.extremes.result import ExtremeValueFit
from sklar.inference.margin_fit.likelihood import GroupedData, MarginLikelihood, create_pareto_likelihood
from sklar.margins import ParametricMargin
from sklar.numerics.types import FloatArray

_MIN_EVENT_COUNT = 5
_MAX_LISTED_BLOCKS = 10


def fit_block_maxima(
    data: Any,
    block: Block | None = None,
    *,
    dates: ArrayLike | None = None,
    blocks_per_year: float | None = None,
) -> ExtremeValueFit:
    """Fit the generalised extreme value distribution to the maxima of blocks, by maximum likelihood.

    Args:
        data: One series, with NaN for missing values. Negate it to study minima.
        block: As in `extract_block_maxima`. By default calendar years if there are dates; without dates, each value
            is taken as a maximum.
        dates: The time of each value, if `data` has no index of dates.
        blocks_per_year: By default it follows from the dates, and is 1 without them.

    Returns:
        The fit, with return levels and return periods.

    Raises:
        ValueError: If `data` is not one numeric series, or has fewer than five distinct maxima.
    """
    record = _parse_series(data, dates)
    block = ("Y" if has_dates(record) else 1) if block is None else block
    frame, omitted = compute_block_maxima(record, block)
    maxima = _validate_events(frame.iloc[:, 0], f"maxima with block={block!r}")
    if blocks_per_year is None:
        blocks_per_year = _count_blocks_per_year(record, frame.index, block)
    scale = 0.78 * maxima.std()  # that of a Gumbel distribution, whose support holds any data
    start = ParametricMargin("genextreme", {"c": 0, "loc": np.quantile(maxima, np.exp(-1)), "scale": scale})
    likelihood = MarginLikelihood(
        "genextreme", start, GroupedData(IntervalData.from_points(maxima), np.ones(maxima.size))
    )
    listed = ", ".join(map(str, omitted[:_MAX_LISTED_BLOCKS])) + ", ..." * (len(omitted) > _MAX_LISTED_BLOCKS)
    notes = [f"Incomplete blocks were omitted: {listed}."] * bool(omitted)
    rate = validate_positive(blocks_per_year, "blocks_per_year")
    return ExtremeValueFit(likelihood.maximize(), frame.iloc[:, 0], rate, None, notes)


def fit_exceedances(
    data: Any,
    threshold: float,
    separation: Separation = 0,
    *,
    dates: ArrayLike | None = None,
    years: float | None = None,
) -> ExtremeValueFit:
    """Fit the generalised Pareto distribution and a Poisson rate to the peaks over a threshold.

    Args:
        data: One series, with NaN for missing values, or only its exceedances.
        threshold: The value that an event must exceed.
        separation: The largest gap between exceedances of one event, as in `extract_peaks`.
        dates: The time of each value, if `data` has no index of dates.
        years: The length of the record. By default the span of the dates, less the share of missing values and,
            in a regularly sampled record, any interval of over a year without rows.

    Returns:
        The fit, with return levels and return periods.

    Raises:
        ValueError: If `data` is not one numeric series, there are fewer than five distinct peaks, or there are
            neither dates nor `years`.
    """
    record = _parse_series(data, dates)
    peaks = extract_peaks(record.iloc[:, 0], threshold, separation)
    excesses = _validate_events(peaks, f"peaks over threshold={threshold:g}") - threshold
    if years is None and not has_dates(record):
        raise ValueError("The rate of events needs the length of the record: pass years=, or dates=.")
    years = validate_positive(compute_observed_years(record) if years is None else years, "years")
    fit = create_pareto_likelihood(excesses, float(threshold)).maximize()
    return ExtremeValueFit(fit, peaks, excesses.size / years, float(threshold))


def _parse_series(data: Any, dates: ArrayLike | None) -> pd.DataFrame:
    if np.ndim(data) != 1:
        raise ValueError(f"data must be one series, not of shape {np.shape(data)}.")
    return parse_record(data, dates)


def _validate_events(events: pd.Series, description: str) -> FloatArray:
    if (count := events.nunique()) < _MIN_EVENT_COUNT:
        raise ValueError(f"data has {count} distinct {description}, but a fit needs {_MIN_EVENT_COUNT}.")
    return events.to_numpy(float)


def _count_blocks_per_year(record: pd.DataFrame, labels: pd.Index, block: Block) -> float:
    if isinstance(block, str):
        # Over 400 periods the leap days average out, to within the rounding below.
        first = labels[0]
        return float(f"{400 * YEAR / ((first + 400).start_time - first.start_time):.4g}")
    return record.count().iloc[0] / block / compute_observed_years(record) if has_dates(record) else 1.0
