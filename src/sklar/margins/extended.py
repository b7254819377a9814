"""A margin continued beyond its ends with a negligible probability, so that a new extreme is not impossible."""

from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin, MarginKind
from sklar.margins.grid import MIN_STEP, Grid
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import frozen

#: The probability of values that were never observed, and that samples should not contain.
NEGLIGIBLE_PROBABILITY = 1e-9
_TAIL_INDEX = (
    4  # a power tail does not underflow at any realistic outlier, and this one has a finite variance
)


class _Tail(NamedTuple):
    """A Lomax tail of the excess over `start`, truncated at an excess of `length`."""

    start: float
    direction: int
    length: float
    scale: float

    def compute_sf(self, excess: FloatArray) -> FloatArray:
        end = self._compute_power(self.length)
        return (self._compute_power(np.minimum(excess, self.length)) - end) / (1 - end)

    def compute_logpdf(self, excess: FloatArray) -> FloatArray:
        normalizer = self.scale * (1 - self._compute_power(self.length)) / _TAIL_INDEX
        log_density = -(_TAIL_INDEX + 1) * np.log1p(excess / self.scale) - np.log(normalizer)
        return np.where(excess <= self.length, log_density, -np.inf)

    def compute_isf(self, q: FloatArray) -> FloatArray:
        end = self._compute_power(self.length)
        return self.scale * np.expm1(-np.log(end + q * (1 - end)) / _TAIL_INDEX)

    def _compute_power(self, excess: FloatOrArray) -> FloatArray:
        return np.exp(-_TAIL_INDEX * np.log1p(excess / self.scale))


@frozen
class Extended(Margin):
    """A distribution with a soft bound: beyond each finite end of `base` lies a power tail of probability 1e-9.

    Samples stay within the support of `base` in practice, yet any value from `lower` to `upper` has a finite
    `logpdf` and can be conditioned on.

    Args:
        base: A margin or SciPy distribution, without array parameters.
        scale: The scale of the tails, in the data's units.
        step: The spacing of the values in the tails, or 0 for continuous tails. The tails of a continuous or mixed
            `base` have a density, and only their quantiles are rounded.
        lower: The end of the lower tail. There is none if `base` reaches it.
        upper: The end of the upper tail, likewise.

    Raises:
        ValueError: If `base` has array parameters, `scale` is not positive, or `step` is negative.
    """

    base: Margin
    scale: float
    step: float = 0.0
    lower: float = -np.inf
    upper: float = np.inf

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        self._set_fields(base=as_margin(self.base), scale=float(self.scale), step=float(self.step))
        self._set_fields(lower=float(self.lower), upper=float(self.upper))
        if self.base.batch_shape:
            raise ValueError("base must be a single distribution, without array parameters.")
        if not (0 < self.scale < np.inf and (self.step == 0 or MIN_STEP <= self.step < np.inf)):
            raise ValueError(
                f"scale must be positive and step non-negative, not {self.scale} and {self.step}."
            )
        if not self.lower <= self.upper:
            raise ValueError(f"lower must be at most upper, not {self.lower} and {self.upper}.")

    @property
    @override
    def kind(self) -> MarginKind:
        return "mixed" if self.base.kind == "discrete" and not self.step else self.base.kind

    @property
    @override
    def whole(self) -> bool:
        return self.base.whole and self.step > 0 and self.step % 1 == 0

    @override
    def support(self) -> tuple[float, float]:
        low, high = self.base.support()
        return float(min(low, self.lower)), float(max(high, self.upper))

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        (low, high), quantized = self.base.support(), self.base.quantize(x)
        if self.step in (0, 1):
            return quantized
        return np.where((x < low) | (x > high), self._grid.round(x), self._grid.snap(quantized))

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.step)

    @cached_property
    def _tails(self) -> list[_Tail]:
        ends = zip(self.base.support(), (self.lower, self.upper), (-1, 1), strict=True)
        return [
            _Tail(start, direction, direction * (end - start), self.scale)
            for start, end, direction in ends
            if direction * end > direction * start
        ]

    @cached_property
    def _tail_probabilities(self) -> tuple[float, float]:
        directions = [tail.direction for tail in self._tails]
        return NEGLIGIBLE_PROBABILITY * (-1 in directions), NEGLIGIBLE_PROBABILITY * (1 in directions)

    def _snap(self, x: FloatArray) -> FloatArray:
        return self._grid.snap(x) if self.kind == "discrete" else x

    def _list_excesses(self, x: FloatArray) -> list[tuple[_Tail, BoolArray, FloatArray]]:
        """List each tail that holds some of `x`, with a mask of those values and their excesses."""
        tolerance = 1e-6 * self.step
        masks = [x < t.start - tolerance if t.direction < 0 else x > t.start + tolerance for t in self._tails]
        return [
            (tail, mask, np.abs(self._snap(x[mask]) - tail.start))
            for tail, mask in zip(self._tails, masks, strict=True)
            if mask.any()
        ]

    def _extend_cdf(self, x: FloatArray, left: bool) -> FloatArray:
        lower_mass, upper_mass = self._tail_probabilities
        base_mass = 1 - lower_mass - upper_mass
        base = self.base._folded_left(x) if left else self.base._folded(x)
        folded = fold_pair(lower_mass + base_mass * below(base), upper_mass + base_mass * above(base))
        for tail, mask, excess in self._list_excesses(x):
            if self.kind == "discrete":
                # The atom at k steps has the probability of the excesses from k - 1 to k steps.
                includes_value = left == (tail.direction > 0)
                index = (
                    self._grid.to_ceiling_index(excess) - 1
                    if includes_value
                    else self._grid.to_floor_index(excess)
                )
                excess = index * self.step
            folded[mask] = np.copysign(NEGLIGIBLE_PROBABILITY * tail.compute_sf(excess), -tail.direction)
        return folded

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._extend_cdf(x, left=False)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._extend_cdf(x, left=True)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        log_density = self.base._logpdf(x) + np.log1p(-sum(self._tail_probabilities))
        for tail, mask, excess in self._list_excesses(x):
            if self.kind == "discrete":
                mass = tail.compute_sf(excess - self.step) - tail.compute_sf(excess)
                is_resolved = excess < 1e8 * self.step
                log_tail = np.where(
                    is_resolved, np.log(mass), tail.compute_logpdf(excess) + np.log(self.step)
                )
                log_tail = np.where(self._is_atom(x[mask]), log_tail, -np.inf)
            else:
                log_tail = tail.compute_logpdf(excess)
            log_density[mask] = np.log(NEGLIGIBLE_PROBABILITY) + log_tail
        return log_density

    def _is_atom(self, x: FloatArray) -> BoolArray:
        is_atom = self.base._is_atom(x)
        if self.kind == "discrete":
            for tail, mask, excess in self._list_excesses(x):
                is_atom[mask] = self._grid.contains(x[mask]) & (excess <= tail.length)
        return is_atom

    def _quantile(self, folded: FloatArray) -> FloatArray:
        lower_mass, upper_mass = self._tail_probabilities
        # The probability within the base, moved by more than its rounding error so that a cdf value keeps its atom.
        magnitude = np.abs(folded) - np.where(np.signbit(folded), upper_mass, lower_mass)
        inner = np.copysign(np.maximum(magnitude, 0) / (1 - lower_mass - upper_mass), folded)
        x = self.base._quantile(inner - 1e-15 * np.abs(folded) * (magnitude > 1e-14 * np.abs(folded)))
        if not (magnitude <= 0).any():
            return x
        for tail in self._tails:
            in_tail = (np.signbit(folded) == (tail.direction > 0)) & (magnitude < 0)
            excess = tail.compute_isf(np.abs(folded[in_tail]) / NEGLIGIBLE_PROBABILITY)
            if self.step:
                index = np.maximum(self._grid.to_ceiling_index(excess), 1)
                x[in_tail] = self._grid.round(tail.start + tail.direction * index * self.step)
            else:
                x[in_tail] = tail.start + tail.direction * excess
        low, high = self.support()
        return np.where(folded == 0, np.where(np.signbit(folded), high, low), np.clip(x, low, high))
