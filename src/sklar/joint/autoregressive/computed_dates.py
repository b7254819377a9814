"""The weekly cycle of a date that a formula computes, as in `end == start + duration`.

Rows whose date falls in an excluded slot, such as a weekend, are rejected. That alone would favour the durations that
rarely lead to one, such as whole weeks, which the data already do. So those are thinned to the rate of the others.
"""

import math
from functools import lru_cache

import numpy as np

from sklar.margins import Weekly
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.numerics.types import BoolArray, FloatArray

_SECONDS_PER_WEEK = 7 * 86_400
_MIN_THINNING_PROBABILITY = 0.2

_list_pieces = lru_cache(maxsize=8)(Weekly.list_pieces)


def is_in_excluded_slot(margin: Weekly, dates: FloatArray) -> BoolArray:
    """Test whether `dates` lie in slots of negligible factor. Those beyond the margin's pieces move by whole weeks."""
    edges, slots = _list_pieces(margin)
    if np.ptp(edges) < _SECONDS_PER_WEEK:
        return np.zeros(dates.shape, bool)
    excess = dates - np.clip(dates, np.nextafter(edges[0], np.inf), edges[-1])
    inside = dates - np.copysign(np.ceil(np.abs(excess) / _SECONDS_PER_WEEK), excess) * _SECONDS_PER_WEEK
    return np.r_[margin.factors, 1][slots[edges.searchsorted(inside)]] <= NEGLIGIBLE_PROBABILITY


def compute_thinning_probabilities(start: Weekly, end: Weekly, durations: FloatArray) -> FloatArray:
    """Return the probability of keeping each row, which gives all `durations`, in seconds, one rejection rate."""
    slot_count = math.lcm(start.factors.size, end.factors.size)
    weights, factors = (margin.factors.repeat(slot_count // margin.factors.size) for margin in (start, end))
    is_allowed = np.tile(factors > NEGLIGIBLE_PROBABILITY, 2)
    rates = np.correlate(is_allowed[:-1].astype(float), weights / weights.sum())  # by lag, in slots
    lags = np.rint(np.nan_to_num(durations % _SECONDS_PER_WEEK) * slot_count / _SECONDS_PER_WEEK).astype(int)
    lowest = max(rates.min(), _MIN_THINNING_PROBABILITY * rates.max())
    return lowest / np.maximum(rates[lags % slot_count], lowest)
