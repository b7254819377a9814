"""The values that a column can take: its step and its bounds, declared or inferred from the values alone."""

from dataclasses import replace
from typing import Self

import numpy as np

from sklar.margins.grid import MIN_STEP, Grid
from sklar.schema.column import Column
from sklar.schema.frequency_table import FrequencyTable, count_decimal_places
from sklar.values import frozen

#: The number of rows that must share a value before an automatic margin may store it.
MIN_SHARED_COUNT = 3
# A finer step, such as the cents of large amounts, is applied to the quantiles only.
_MAX_STEPS_PER_IQR = 250
# A few values may share a factor by chance. It is part of the step once that chance is below this.
_MAX_COMMON_FACTOR_CHANCE = 1e-3
_SECONDS_PER_DAY = 86_400.0
# Proportions, percentages and angles end at these. The others often end a scale, but do not prove that one exists.
_HARD_LIMITS = (1.0, np.pi, 2 * np.pi, 100.0, 180.0, 360.0)
_SOFT_LIMITS = (4.0, 5.0, 10.0, 20.0, 24.0, 60.0)
# The limits of values of both signs: correlations, angles, latitudes, net percentages and longitudes.
_SYMMETRIC_LIMITS = (1.0, np.pi / 2, np.pi, 90.0, 100.0, 180.0)
_LIMIT_WINDOW = 0.1  # the fraction of the values' range, next to a limit, in which they must crowd
_MIN_WINDOW_COUNT, _MIN_WINDOW_FRACTION = 4, 0.01
_MAX_SPACINGS_TO_LIMIT = 5
_MIN_STEPS_TO_LIMIT = 20
_RATING_MAXIMA = (5, 7, 10)


@frozen
class Domain:
    """The closed bounds and the step of a column's possible values.

    Args:
        lower: The lowest possible value, or -inf.
        upper: The highest possible value, or inf.
        step: The spacing of the possible values, or 0 if they are not rounded.
    """

    lower: float = -np.inf
    upper: float = np.inf
    step: float = 0.0

    def restrict(self, lower: float = -np.inf, upper: float = np.inf) -> Self:
        """Intersect with the range from `lower` to `upper`, and move the bounds inwards to multiples of the step."""
        lower, upper = max(self.lower, lower), min(self.upper, upper)
        if self.step:
            grid = Grid(self.step)
            lower, upper = grid.to_value(np.array([grid.to_ceiling_index(lower), grid.to_floor_index(upper)]))
        return replace(self, lower=float(lower), upper=float(upper))

    def round_frequencies(self, frequencies: FrequencyTable) -> FrequencyTable:
        """Round the values to the nearest possible ones."""
        if not self.step:
            return frequencies
        values = np.clip(Grid(self.step).round(frequencies.values), self.lower, self.upper)
        is_unchanged = np.array_equal(values, frequencies.values)
        return frequencies if is_unchanged else FrequencyTable.from_values(values, frequencies.counts)

    def is_coarse(self, frequencies: FrequencyTable) -> bool:
        """Return whether single steps are so probable that a margin of `frequencies` must be discrete."""
        counts, size, threshold = frequencies.counts, len(frequencies), frequencies.tie_threshold
        # One frequent value, such as the zeros of rainfall, is no evidence that the step is coarse.
        has_heavy_ties = counts.max() >= threshold and (counts >= threshold / 2).sum() >= min(3, size)
        iqr = frequencies.values[3 * size // 4] - frequencies.values[size // 4]
        return bool(self.step and (has_heavy_ties or iqr <= _MAX_STEPS_PER_IQR * self.step))


def infer_domain(column: Column) -> Domain:
    """Infer the step and the hard bounds of `column`, except for those that its schema declares.

    Raises:
        ValueError: If a value is outside the declared bounds, or no multiple of the step is within them.
    """
    schema, frequencies = column.schema, tabulate_recorded_values(column)
    # The ends of censored intervals are no evidence that the true values are rounded.
    has_exact_values = len(column.frequencies) > 1 or not column.censored.any()
    step = _infer_step(frequencies) * has_exact_values if schema.step is None else schema.step
    if 0 < step < MIN_STEP:
        raise ValueError(
            f"The step of column {column.name!r} must be 0 or at least {MIN_STEP:g}, not {step:g}."
        )
    inferred = _infer_hard_bounds(column, Domain(step=step).round_frequencies(frequencies), step)
    lower = inferred.lower if schema.lower is None else schema.lower
    upper = inferred.upper if schema.upper is None else schema.upper
    values = Grid(step).snap(frequencies.values[[0, -1]]) if step else frequencies.values[[0, -1]]
    for value, bound, name, sign in zip(
        values, (schema.lower, schema.upper), ("lower", "upper"), (-1, 1), strict=True
    ):
        if bound is not None and sign * value > sign * bound:
            raise ValueError(
                f"Column {column.name!r} has {schema.format_value(value)}, which is beyond its declared "
                f"{name} bound of {schema.format_value(bound)}."
            )
    domain = Domain(step=step).restrict(lower, upper)
    if domain.lower > domain.upper:
        raise ValueError(
            f"Column {column.name!r} has no multiple of step={step:g} from {lower:g} to {upper:g}."
        )
    return domain


def infer_offset_grid(column: Column) -> tuple[float, float]:
    """Return the step and the offset of a grid that misses 0, or an offset of 0 if the values are on no such grid.

    The step is declared, or is inferred for dates, whose origin is arbitrary.
    """
    values, step = column.frequencies.values, column.schema.step
    if column.censored.any() or (step is None and column.schema.type != "datetime"):
        return 0.0, 0.0
    differences = FrequencyTable(values - values[0], column.frequencies.counts)
    step = _infer_step(differences) if step is None else step
    if step < MIN_STEP or Grid(step).contains(values[0]) or not Grid(step).contains(differences.values).all():
        return 0.0, 0.0
    return step, round(float(values[0] % step), count_decimal_places(np.array([values[0], step])) or 0)


def tabulate_recorded_values(column: Column) -> FrequencyTable:
    """Tabulate the exact values, and the finite ends of the censored ones."""
    intervals, exact = column.censored_intervals, column.frequencies
    if not intervals.lower.size:
        return exact
    ends = np.r_[intervals.lower, intervals.upper]
    ends = ends[np.isfinite(ends)]
    return FrequencyTable.from_values(np.r_[exact.values, ends], np.r_[exact.counts, np.ones(ends.size)])


def infer_natural_bounds(frequencies: FrequencyTable, step: float) -> Domain:
    """Preserve the sign of the values, and bound proportions, percentages and angles."""
    minimum, maximum = frequencies.values[[0, -1]]
    domain = _preserve_sign(frequencies, step)
    if step == 1 and minimum >= 0 and maximum == 1:
        return domain.restrict(upper=1.0)
    if minimum >= 0:
        limit = _find_limit(frequencies, step, _HARD_LIMITS)
        return domain.restrict(upper=limit) if minimum <= limit / 2 else domain
    negated = FrequencyTable(-frequencies.values[::-1], frequencies.counts[::-1])
    limit = max(_find_limit(table, step, _SYMMETRIC_LIMITS) for table in (frequencies, negated))
    return domain.restrict(-limit, limit) if min(-minimum, maximum) >= limit / 2 else domain


def infer_soft_limit(frequencies: FrequencyTable, step: float) -> float:
    """Return the round number at which the values evidently end, or inf."""
    minimum, maximum = frequencies.values[[0, -1]]
    if (
        step == 1
        and minimum >= 1
        and maximum in _RATING_MAXIMA
        and frequencies.counts[-1] >= MIN_SHARED_COUNT
    ):
        return float(maximum)
    if minimum >= 0 and maximum <= 1:
        return 1.0
    return _find_limit(frequencies, step, (*_HARD_LIMITS, *_SOFT_LIMITS))


def _infer_step(frequencies: FrequencyTable) -> float:
    """Return the greatest common divisor of the values, or their last decimal place if it may be chance."""
    decimals = count_decimal_places(frequencies.values)
    if decimals is None:
        return 0.0
    values, unit = frequencies.values[frequencies.values != 0], 1 / 10**decimals
    while (
        frequencies.step and Grid(10 * unit).contains(np.array(frequencies.step)) and unit < frequencies.step
    ):
        unit *= 10
    if unit > 1 and 10.0**-values.size > _MAX_COMMON_FACTOR_CHANCE:
        return 1.0
    factor = max(round(frequencies.step / unit), 1)
    if factor == 2:  # values that heap on multiples of 10 are even anyway
        values = values[~Grid(10 * unit).contains(values)]
    log_chance = -(values.size - 1) * np.log(factor)  # the first value is a multiple of itself
    return frequencies.step if log_chance <= np.log(_MAX_COMMON_FACTOR_CHANCE) else unit


def _infer_hard_bounds(column: Column, frequencies: FrequencyTable, step: float) -> Domain:
    domain, minimum = Domain(step=step), frequencies.values[0]
    if column.schema.type == "datetime":
        return domain
    if column.schema.type == "time":
        return domain.restrict(0.0, _SECONDS_PER_DAY - step)
    if column.censored.any():
        intervals = column.censored_intervals
        if minimum < 0 or intervals.upper.min() <= 0:
            return domain
        return domain.restrict(step if minimum > 0 and intervals.lower.min() > 0 else 0.0)
    if not column.schema.is_number:
        return _preserve_sign(frequencies, step)
    return infer_natural_bounds(frequencies, step)


def _preserve_sign(frequencies: FrequencyTable, step: float) -> Domain:
    minimum, maximum = frequencies.values[[0, -1]]
    return Domain(0.0 if minimum >= 0 else -np.inf, 0.0 if minimum < 0 and maximum <= 0 else np.inf, step)


def _find_limit(frequencies: FrequencyTable, step: float, limits: tuple[float, ...]) -> float:
    """Return the lowest of `limits` that the values crowd up to and do not exceed, or inf."""
    minimum, maximum = frequencies.values[[0, -1]]
    for limit in sorted(limits):
        if maximum > limit + step / 2 or limit < _MIN_STEPS_TO_LIMIT * step:
            continue
        window = _LIMIT_WINDOW * (limit - minimum)
        count = frequencies.counts[frequencies.values.searchsorted(limit - window) :].sum()
        is_crowded = count >= max(_MIN_WINDOW_COUNT, _MIN_WINDOW_FRACTION * frequencies.total)
        # An angle may be recorded in sectors of several steps, so a gap of 2% of the range is always allowed.
        if is_crowded and limit - maximum <= max(
            1.5 * step, window / 5, _MAX_SPACINGS_TO_LIMIT * window / count
        ):
            return float(max(limit, maximum))
    return np.inf
