"""Estimation of the weekdays and the times of day that a column of dates favours or never has."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from sklar.inference.margin_fit.result import MarginChoice
from sklar.margins import EmpiricalMargin, Weekly
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.field_validation import MONTH_RESOLUTIONS
from sklar.schema.frequency_table import FrequencyTable

_DAYS_PER_WEEK, _SLOTS_PER_DAY = 7, 96
# In nats beyond the logarithm of the slot count, which the best of that many change points reaches by chance.
_CHANGE_POINT_PENALTY = 2.5
# A value with this fraction of the rows and this multiple of the median count, such as a placeholder, has no cycle.
_MIN_EXEMPT_FRACTION, _MIN_EXEMPT_RATIO = 0.005, 10
_MIN_MOVED_PROBABILITY = 1e-6


def add_weekly_cycle(column: Column, choice: MarginChoice) -> MarginChoice:
    """Reweight the margin of dates wherever a part of the day or the week has significantly more or fewer rows."""
    schema, frequencies = column.schema, column.frequencies
    is_date = schema.type == "datetime" and schema.resolution not in MONTH_RESOLUTIONS
    if not is_date or column.censored.any() or isinstance(choice.margin, EmpiricalMargin):
        return choice
    has_clock = schema.resolution != "day"
    slots_per_day = _SLOTS_PER_DAY if has_clock else 1
    min_count = max(
        _MIN_EXEMPT_FRACTION * frequencies.total, _MIN_EXEMPT_RATIO * float(np.median(frequencies.counts))
    )
    frequent = frequencies.values[frequencies.counts >= min_count]
    margin = Weekly(
        choice.margin,
        np.ones(_DAYS_PER_WEEK * slots_per_day),
        choice.step,
        schema.time_zone if has_clock else None,  # whole days count in local time
        frequent[choice.margin.is_atom(frequent)],
    )
    observed, expected, durations = _tabulate_slots(margin, frequencies)
    if not observed.any():
        return choice
    # The margin may follow the gaps in part, so closed slots are tested against a constant rate.
    is_open = _fit_factors(observed, durations) > 0
    factors = is_open * _fit_factors(observed, expected * is_open)
    factors *= expected.sum() / np.vdot(factors, expected)  # so the exempt values keep their probabilities
    if np.vdot(abs(factors - 1), expected) < _MIN_MOVED_PROBABILITY:
        return choice
    return replace(choice, margin=replace(margin, factors=factors.ravel().clip(NEGLIGIBLE_PROBABILITY)))


def _tabulate_slots(margin: Weekly, frequencies: FrequencyTable) -> Iterator[FloatArray]:
    """Yield, by day and slot, the row count, the base's probability, and the time within the data's range."""
    edges, slots = margin.list_pieces()
    first, last = frequencies.values[[0, -1]] + np.array([-0.5, 0.5]) * margin.step
    for indices, weights in (
        (slots[edges.searchsorted(frequencies.values)], frequencies.counts),
        (slots, np.diff(np.r_[0, margin.base.cdf(edges), 1]).clip(0)),
        (slots, np.diff(np.r_[first, edges.clip(first, last), last])),
    ):
        yield np.bincount(indices + 1, weights, margin.factors.size + 1)[1:].reshape(_DAYS_PER_WEEK, -1)


def _fit_factors(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Fit the times of day that all days share, then the weekdays, then the slots in which one day differs."""
    factors, expected = np.ones(observed.shape), expected * (observed.sum() / expected.sum())
    for axis in (0, 1, ()):
        counts, means = (array.sum(axis=axis, keepdims=True) for array in (observed, expected * factors))
        factors *= _fit_piecewise_ratios(counts.ravel(), means.ravel()).reshape(counts.shape)
    return factors


def _fit_piecewise_ratios(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Return piecewise constant ratios of Poisson counts to `expected`, by penalised optimal partitioning."""
    penalty = np.log(observed.size) + _CHANGE_POINT_PENALTY
    counts, means = np.r_[0, observed.cumsum()], np.r_[0, expected.cumsum()]
    scores, starts, piece_ratios = np.zeros(counts.size), np.zeros(counts.size, int), np.ones(counts.size)
    for stop in range(1, counts.size):
        count, mean = counts[stop] - counts[:stop], np.maximum(means[stop] - means[:stop], 1e-12)
        totals = scores[:stop] + xlogy(count, count / mean) - penalty
        starts[stop] = start = totals.argmax()
        scores[stop], piece_ratios[stop] = totals[start], count[start] / mean[start]
    ratios, stop = np.empty(observed.size), observed.size
    while stop:
        ratios[starts[stop] : stop], stop = piece_ratios[stop], int(starts[stop])
    return ratios
