"""A distribution of dates or timestamps that follows a weekly cycle, such as working days or opening hours."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.base import Margin
from sklar.margins.reweighted import Reweighted
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.field_validation import is_valid_time_zone
from sklar.values import frozen

_SECONDS_PER_WEEK = 7 * 86_400

_FIRST_MONDAY = 4 * 86_400
_MAX_SLOT_COUNT = 1 << 20
_UNWEIGHTED_TAIL_PROBABILITY = 1e-7
_TIME_LIMITS = (-9e9, 2e11)  # in seconds from 1970: the years 1685 to 8300, which pandas can localise


@frozen
class Weekly(Margin):
    """A distribution of seconds from 1970, whose density is multiplied by a factor for each slot of the week.

    The factors apply to at most 1,048,576 slots around the median, and not to the outer 1e-7 of each tail.

    Args:
        base: The distribution to reweight, without array parameters.
        factors: The positive factors of equal slots from Monday 00:00: 7 for days, or 168 for hours.
        step: The spacing of the values of `base`, in seconds, or 0.
        time_zone: The zone whose clock the slots follow, if the seconds count in UTC.
        exempt: Atoms of `base` whose factor is 1, such as a placeholder date.

    Raises:
        ValueError: If `factors` are not positive or do not divide a week into whole seconds, `step` is negative, or
            `time_zone` is unknown.
    """

    base: Margin
    factors: FloatArray
    step: float = 0.0
    time_zone: str | None = None
    exempt: FloatArray = ()  # type: ignore[assignment]

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        factors, exempt = (np.array(array, float, ndmin=1) for array in (self.factors, self.exempt))
        if not isinstance(self.base, Margin) or self.base.batch_shape:
            raise ValueError("base must be a single distribution, without array parameters.")
        is_positive = ((factors > 0) & (factors < np.inf)).all()
        if factors.ndim != 1 or not factors.size or _SECONDS_PER_WEEK % factors.size or not is_positive:
            raise ValueError("factors must be positive, and their count must divide the seconds of a week.")
        if not 0 <= self.step < np.inf or exempt.ndim != 1:
            raise ValueError(f"exempt must be a vector, and step must not be negative, but is {self.step}.")
        if self.time_zone is not None and not is_valid_time_zone(self.time_zone):
            raise ValueError(f"time_zone {self.time_zone!r} is unknown.")
        self._set_fields(factors=factors, exempt=exempt, step=float(self.step))

    @override
    def support(self) -> tuple[float, float]:
        return self.base.support()

    def list_pieces(self) -> tuple[FloatArray, IntArray]:
        """Divide the time axis into left-open pieces that each have one factor.

        Returns:
            The increasing edges, and each piece's index in `factors`. It is -1 for both tails and for `exempt`.
        """
        tail, width = _UNWEIGHTED_TAIL_PROBABILITY, _SECONDS_PER_WEEK // self.factors.size
        low, median, high = self.base.from_folded([tail, 0.5, -tail])
        reach = width * _MAX_SLOT_COUNT / 2
        # A further day on each side covers the offset of any time zone.
        ends = np.clip([max(low, median - reach) - 86_400, min(high, median + reach) + 86_400], *_TIME_LIMITS)
        first, last = ((ends - _FIRST_MONDAY) // width).astype(int)
        indices = np.arange(first, last + 2)
        starts = _convert_to_utc(indices * width + _FIRST_MONDAY, self.time_zone)
        if self.step:  # an edge lies midway between two values, where rounding changes
            starts = median + (np.ceil((starts - median) / self.step - 1e-6) - 0.5) * self.step
        radius = self.step / 2 or np.spacing(np.abs(self.exempt))
        edges = np.unique(np.r_[starts, self.exempt - radius, self.exempt + radius])
        slots = np.r_[-1, indices[:-1] % self.factors.size, -1][np.r_[0, starts.searchsorted(edges, "right")]]
        slots[edges.searchsorted(self.exempt)] = -1
        return edges, slots

    @cached_property
    def _reweighted(self) -> Reweighted:
        edges, slots = self.list_pieces()
        factors = np.r_[self.factors, 1][slots]
        is_change = factors[1:] != factors[:-1]
        return Reweighted(self.base, edges[is_change], factors[np.r_[True, is_change]])

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._reweighted._folded(x)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._reweighted._folded_left(x)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return self._reweighted._logpdf(x)

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self.base._is_atom(x)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self._reweighted._quantile(folded)


def _convert_to_utc(local_seconds: IntArray, time_zone: str | None) -> FloatArray:
    """Return the first instant at which the clock of `time_zone` shows each of the increasing `local_seconds`."""
    if time_zone is None:
        return local_seconds.astype(float)
    import pandas as pd

    from sklar.schema.codecs.times import encode_datetimes

    instants = encode_datetimes(pd.Series(local_seconds.astype("M8[s]")), None, time_zone)
    return np.maximum.accumulate(instants)
