"""A distribution conditioned on an interval."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin
from sklar.numerics.folded import fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen


@frozen
class Truncated(Margin):
    """A distribution conditioned on `lower` <= X <= `upper`: `Truncated(scipy.stats.norm(3, 2), lower=0)`.

    Args:
        base: A margin or SciPy distribution of any kind, without array parameters.
        lower: The lower bound, inclusive.
        upper: The upper bound, inclusive.

    Raises:
        ValueError: If `base` has array parameters, or no probability within the bounds.
    """

    base: Margin
    lower: float = -np.inf
    upper: float = np.inf

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        self._set_fields(base=as_margin(self.base), lower=float(self.lower), upper=float(self.upper))
        if self.base.batch_shape:
            raise ValueError("base must be a single distribution, without array parameters.")
        if not self._retained_probability > 0:
            raise ValueError(f"{self.base!r} has no probability from {self.lower:g} to {self.upper:g}.")

    @override
    def support(self) -> tuple[float, float]:
        return self._support

    @cached_property
    def _support(self) -> tuple[float, float]:
        low, high = self.base.support()
        if self.kind == "discrete":
            start, stop = self._folded_bounds
            low = self.base.from_folded(interpolate_folded(start, stop, 1e-12)) if self.lower > low else low
            high = (
                self.base.from_folded(interpolate_folded(start, stop, -1e-12)) if self.upper < high else high
            )
        return float(max(low, self.lower)), float(min(high, self.upper))

    @cached_property
    def _folded_bounds(self) -> tuple[FloatArray, FloatArray]:
        return self.base.to_folded(self.lower, left=True), self.base.to_folded(self.upper)

    @cached_property
    def _retained_probability(self) -> float:
        return float(subtract_folded(self._folded_bounds[1], self._folded_bounds[0]))

    def _renormalize(self, folded: FloatArray) -> FloatArray:
        start, stop = self._folded_bounds
        p, q = subtract_folded(folded, start), subtract_folded(stop, folded)
        return fold_pair(
            np.clip(p / self._retained_probability, 0, 1), np.clip(q / self._retained_probability, 0, 1)
        )

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._renormalize(self.base._folded(x))

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._renormalize(self.base._folded_left(x))

    def _is_within_bounds(self, x: FloatArray) -> BoolArray:
        return (self.lower <= x) & (x <= self.upper)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return np.where(
            self._is_within_bounds(x), self.base._logpdf(x) - np.log(self._retained_probability), -np.inf
        )

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self._is_within_bounds(x) & self.base._is_atom(x)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        low, high = self.support()
        x = np.clip(self.base._quantile(interpolate_folded(*self._folded_bounds, folded)), low, high)
        return np.where(folded == 0, np.where(np.signbit(folded), high, low), x)
