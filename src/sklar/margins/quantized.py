"""A continuous margin whose quantiles are rounded to a fine step."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.base import Margin
from sklar.margins.grid import Grid
from sklar.margins.rounded import Rounded
from sklar.numerics.types import FloatArray
from sklar.values import frozen


@frozen
class Quantized(Margin):
    """A continuous distribution whose quantiles and samples are rounded, such as an amount in cents.

    It samples as `Rounded` does, but has the density and the cdf of `base`, so a `Joint` treats it as continuous.
    The cdf differs from that of the samples by the probability of half a step, so `step` should be fine.

    Args:
        base: A continuous margin or SciPy distribution, without array parameters.
        step: The spacing of the sampled values, in the data's units.
        lower: Smaller quantiles become the first multiple of `step` from here on.
        upper: Larger quantiles become the last multiple of `step` up to here.

    Raises:
        ValueError: If `base` is not a single continuous distribution, or no multiple of `step` is within the bounds.
    """

    base: Margin
    step: float = 1.0
    lower: float = -np.inf
    upper: float = np.inf

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        rounded = self._rounded
        self._set_fields(base=rounded.base, step=rounded.step, lower=rounded.lower, upper=rounded.upper)

    @property
    @override
    def whole(self) -> bool:
        return self._rounded.whole

    @override
    def support(self) -> tuple[float, float]:
        return self._rounded.support()

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        low, high = self.base.support()
        return np.where((low <= x) & (x <= high), np.clip(self._grid.round(x), *self.support()), x)

    @cached_property
    def _rounded(self) -> Rounded:
        return Rounded(self.base, self.step, self.lower, self.upper)

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.step)

    def _move_off_bounds(self, x: FloatArray) -> FloatArray:
        """Move a possible value on a bound of `base`, where the density may be 0 or infinite, into its interval."""
        for bound, value, direction in zip(self.base.support(), self.support(), (1, -1), strict=True):
            if bound == value and np.isfinite(bound):
                x = np.where(x == bound, bound + direction * self.step / 4, x)
        return x

    def _folded(self, x: FloatArray) -> FloatArray:
        return self.base._folded(self._move_off_bounds(x))

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return self.base._logpdf(self._move_off_bounds(x))

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self._rounded._round_base_quantiles(folded)
