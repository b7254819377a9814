"""A rounded margin whose grid does not contain 0."""

from typing import override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen

_MAX_DECIMALS = 15


@frozen
class Shifted(Margin):
    """The distribution of a rounded quantity plus a constant, such as dates that are all Mondays.

    Args:
        base: A margin or SciPy distribution, without array parameters.
        offset: The constant.
        decimals: The decimal places of `offset` and of the step of `base`. Sums are rounded to them.

    Raises:
        ValueError: If `base` has array parameters, `offset` is not finite, or `decimals` is not from 0 to 15.
    """

    base: Margin
    offset: float
    decimals: int = 0

    _wrapped_field = "base"

    def __post_init__(self) -> None:
        self._set_fields(base=as_margin(self.base), offset=float(self.offset))
        if self.base.batch_shape or not np.isfinite(self.offset):
            raise ValueError("base must be a single distribution, and offset must be finite.")
        if not (isinstance(self.decimals, int) and 0 <= self.decimals <= _MAX_DECIMALS):
            raise ValueError(f"decimals must be an integer from 0 to {_MAX_DECIMALS}, not {self.decimals!r}.")

    @property
    @override
    def whole(self) -> bool:
        return self.base.whole and self.offset % 1 == 0

    @override
    def support(self) -> tuple[float, float]:
        low, high = self._add_offset(np.array(self.base.support()))
        return float(low), float(high)

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        inner = self._subtract_offset(x)
        quantized = self.base.quantize(inner)
        return np.where(quantized == inner, x, self._add_offset(quantized))

    def _add_offset(self, x: FloatArray) -> FloatArray:
        return np.round(x + self.offset, self.decimals)

    def _subtract_offset(self, x: FloatArray) -> FloatArray:
        """Subtract the offset, and remove the rounding error that this adds to a decimal."""
        difference = x - self.offset
        return np.where(np.round(x, self.decimals) == x, np.round(difference, self.decimals), difference)

    def _folded(self, x: FloatArray) -> FloatArray:
        return self.base._folded(self._subtract_offset(x))

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self.base._folded_left(self._subtract_offset(x))

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return self.base._logpdf(self._subtract_offset(x))

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self.base._is_atom(self._subtract_offset(x))

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self._add_offset(self.base._quantile(folded))
