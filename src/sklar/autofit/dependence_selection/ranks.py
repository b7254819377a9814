"""Transforming columns to the copula scale, as points or as intervals of ranks."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from sklar.autofit.policy import SelectionPolicy
from sklar.core.intervals import IntervalData
from sklar.inference.margin_fit.censoring import infer_censored_structure
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.ranks import RankIntervals
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.column import Column

# Plotting positions (rank - 0.6) / (n - 0.2), whose normal scores have a variance within 3% of 1 from 10 rows on.
_CALIBRATED_UNIT_WEIGHT = -0.2


class RankedRows(NamedTuple):
    """Unfolded probabilities of shape `(columns, rows)`, in two forms that differ only in the exact values.

    Attributes:
        standard: The usual pseudo-observations, rank / (n + 1).
        calibrated: Positions whose normal scores have unit variance. The usual ones are underdispersed, which in a
            short table raises the likelihood of dependent copulas even where the columns are independent.
    """

    standard: IntervalData
    calibrated: IntervalData

    def select_rows(self, mask: BoolArray) -> RankedRows:
        """Return the rows under `mask`."""
        return self if mask.all() else RankedRows(self.standard[:, mask], self.calibrated[:, mask])


def compute_rank_intervals(
    columns: list[Column], rows: IntArray, completed: Mapping[Hashable, Column], policy: SelectionPolicy
) -> RankedRows:
    """Rank `rows` within each column, or within its `completed` form if it has one. A missing value is (0, 1]."""
    bounds = np.empty((2, 2, len(columns), rows.size))

    def transform_column(j: int) -> None:
        bounds[:, :, j] = _compute_probability_bounds(
            completed.get(columns[j].name, columns[j]), rows, policy
        )
        bounds[:, :, j, np.isnan(columns[j].values[rows])] = [[0], [1]]

    map_in_threads(transform_column, range(len(columns)))
    return RankedRows(IntervalData(*bounds[0]), IntervalData(*bounds[1]))


def _compute_probability_bounds(column: Column, rows: IntArray, policy: SelectionPolicy) -> FloatArray:
    """Return an array of shape `(2, 2, rows)`: the standard and the calibrated lower and upper bounds."""
    exact = frequencies = column.frequencies
    if column.censored.any():
        frequencies = infer_censored_structure(column, with_point_masses=False).merge_frequencies()
    cumulative, total = np.r_[0, frequencies.cumulative_counts], frequencies.total
    values = column.values[rows]
    order, levels = values.argsort(), np.empty(values.size, np.intp)
    levels[order] = frequencies.values[:-1].searchsorted(values[order])  # sorted keys are much faster
    tie_counts = frequencies.counts[levels]
    if column.censored.any() and len(exact):  # weight redistributed from censored values is not a tie
        tie_counts = exact.counts[exact.values[:-1].searchsorted(values)]
    is_interval = tie_counts > max(2, policy.min_interval_probability * total)
    ranks = RankIntervals.from_levels(levels, cumulative)
    standard = ranks.to_probability_bounds(is_interval)
    # A weight redistributed from censored values may be below 1, so a position is kept within its own jump.
    positions = np.clip(
        ranks.to_pseudo_observations(_CALIBRATED_UNIT_WEIGHT),
        (3 * ranks.lower + ranks.upper) / (4 * total),
        (ranks.lower + 3 * ranks.upper) / (4 * total),
    )
    bounds = np.array([standard, np.where(is_interval, standard, positions)])
    if column.intervals is not None:
        is_censored = column.censored[rows]
        censored = column.intervals[rows[is_censored]]
        indices = frequencies.values.searchsorted([censored.lower, censored.upper], "right")
        bounds[:, :, is_censored] = cumulative[indices] / total
    return np.minimum(bounds, 1)
