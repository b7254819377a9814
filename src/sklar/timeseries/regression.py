"""Selecting the lags and the seasonal harmonics of a series by the BIC of a weighted least-squares fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklar.numerics.types import FloatArray
from sklar.timeseries.seasonality import build_harmonics

#: Maps a candidate period to the number of periods among which it was chosen, or to 0 if it is required.
type PeriodCandidates = Mapping[float, int]

_MAX_HARMONIC_COUNT = 12
_MIN_CYCLE_COUNT = 2
_MIN_ROWS_PER_TERM = 10
_RIDGE = 1e-12  # relative to the row count; harmonics of different periods may coincide
_SINGULAR_VALUE_CUTOFF = 1e-7


@dataclass(frozen=True)
class Terms:
    """The regressors of a series: a constant, harmonics at `frequencies` of `periods`, and `order` lags."""

    periods: tuple[float, ...]
    frequencies: FloatArray
    order: int

    def build_design(self, values: FloatArray, times: FloatArray) -> FloatArray:
        """Return the regressors of each row, with NaN for a lag that is missing or precedes the series."""
        lags = sliding_window_view(np.r_[np.full(self.order, np.nan), values[:-1]], self.order)[:, ::-1]
        return np.column_stack([np.ones(values.size), build_harmonics(times, self.frequencies), lags])


def solve_least_squares(design: FloatArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the coefficients that minimise the weighted sum of squares over the complete rows."""
    rows = _weight_complete_rows(design, values, weights)
    return np.linalg.lstsq(rows[:, :-1], rows[:, -1], _SINGULAR_VALUE_CUTOFF)[0]


def select_terms(
    values: FloatArray, times: FloatArray, weights: FloatArray, candidates: PeriodCandidates, max_order: int
) -> Terms:
    """Add seasonal periods greedily, each with its best number of harmonics, and then choose the order.

    Args:
        values: A standardised series, with NaN for missing values.
        times: The time of each value, in steps.
        weights: The inverse variance of each value's error, up to a factor.
        candidates: The periods to try.
        max_order: The most lags to try.
    """
    max_term_count = int(np.count_nonzero(~np.isnan(values))) // _MIN_ROWS_PER_TERM
    harmonics = {
        period: np.arange(1, min(period // 2, _MAX_HARMONIC_COUNT, max_term_count) + 1) / period
        for period, search_size in candidates.items()
        if not search_size or _MIN_CYCLE_COUNT * period <= np.ptp(times) + 1
    }
    frequencies = np.unique(np.round([*chain(*harmonics.values())], 14))
    indices = {period: frequencies.searchsorted(f.round(14)).tolist() for period, f in harmonics.items()}
    full = Terms((), frequencies, _limit_order(values, min(max_order, max_term_count)))
    criterion = _Criterion(_weight_complete_rows(full.build_design(values, times), values, weights), full)
    periods, selected = list[float](), set[int]()
    best_score, order = criterion.evaluate(selected)
    while remaining := [period for period in indices if period not in periods]:
        remaining = [period for period in remaining if not candidates[period]] or remaining
        trials = [
            (*criterion.evaluate(subset := selected.union(indices[period][:count])), period, subset)
            for period in remaining
            for count in range(1, len(indices[period]) + 1)
        ]
        penalties = [2 * np.log(candidates[period] or 1) for *_, period, _ in trials]
        scores = np.add([trial[0] for trial in trials], penalties)
        score, trial_order, period, subset = trials[scores.argmin()]
        if candidates[period] and scores.min() >= best_score:
            break
        best_score, order, selected = score, trial_order, subset
        periods.append(period)
    return Terms(tuple(sorted(periods)), frequencies[sorted(selected)], order)


class _Criterion:
    """The BIC of regressions on subsets of `terms`, from one Gram matrix of the regressors and the response."""

    def __init__(self, rows: FloatArray, terms: Terms) -> None:
        self.row_count, self.terms = len(rows), terms
        self.gram = rows.T @ rows + _RIDGE * len(rows) * np.eye(rows.shape[1])

    def evaluate(self, harmonics: set[int]) -> tuple[float, int]:
        """Return the lowest BIC over all orders with these harmonics, and that order."""
        order = self.terms.order
        columns = [
            0,
            *(2 * index + offset for index in harmonics for offset in (1, 2)),
            *range(-order - 1, 0),
        ]
        # The last row of the Cholesky factor holds the sum of squares that each successive regressor explains.
        squares = np.linalg.cholesky(self.gram.take(columns, 0).take(columns, 1))[-1, -order - 1 :] ** 2
        residual_sums = squares[::-1].cumsum()[::-1]
        term_counts = 2 * len(harmonics) + np.arange(order + 1)
        scores = self.row_count * np.log(residual_sums) + term_counts * np.log(self.row_count)
        return float(scores.min()), int(scores.argmin())


def _limit_order(values: FloatArray, max_order: int) -> int:
    """Return the highest order at which a third of the observed values have all their lags."""
    positions = np.arange(values.size)
    run_lengths = positions - np.maximum.accumulate(np.where(np.isnan(values), positions, -1))
    return int(min(max_order, np.quantile(run_lengths[run_lengths > 0], 2 / 3) - 1))


def _weight_complete_rows(design: FloatArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    rows = np.column_stack([design, values]) * np.sqrt(weights / weights.mean())[:, None]
    return rows[~np.isnan(rows).any(axis=1)]
