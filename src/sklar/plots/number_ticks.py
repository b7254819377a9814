"""Ticks for axes of numbers, with short labels that do not overlap."""

from collections.abc import Sequence
from typing import override

import numpy as np
from matplotlib.axis import XAxis
from matplotlib.ticker import Formatter, Locator

_SUFFIXES = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k"}
_MAX_SUFFIXED_MAGNITUDE = 1e15
# In units of the font size. `Axis.get_tick_space` counts labels of the last width.
_CHARACTER_WIDTH, _LABEL_GAP, _MAX_OVERHANG, _TICK_SPACE_WIDTH = 0.65, 0.3, 0.5, 3


class NumberFormatter(Formatter):
    """Labels without an offset or an exponent beside the axis, which would overlap the next panel.

    Args:
        has_suffixes: Whether to write 2,500,000 as 2.5M.
        zero_tolerance: The magnitude up to which a tick is 0 with a rounding error.
    """

    def __init__(self, has_suffixes: bool, zero_tolerance: float = 0) -> None:
        self._suffixes, self._zero_tolerance = _SUFFIXES if has_suffixes else {}, zero_tolerance

    @override
    def __call__(self, x: float, pos: int | None = None) -> str:
        if abs(x) <= self._zero_tolerance:
            return "0"
        units = (unit for unit in self._suffixes.items() if unit[0] <= abs(x) < _MAX_SUFFIXED_MAGNITUDE)
        size, suffix = next(units, (1, ""))
        return self.fix_minus(f"{x / size:.12g}{suffix}")


class NonOverlappingLocator(Locator):
    """Every k-th tick of `base`, for the smallest k at which the labels do not overlap on a horizontal axis when drawn.

    It also omits a tick whose label would extend beyond the axis, towards the next panel.
    """

    def __init__(self, base: Locator, axis: XAxis) -> None:
        self._base, self._axis = base, axis

    @override
    def __call__(self) -> Sequence[float]:
        axis, ticks = self._axis, np.asarray(self._base())
        low, high = axis.get_transform().transform(axis.get_view_interval())
        fractions = (axis.get_transform().transform(ticks) - low) / (high - low)
        is_visible = (fractions >= 0) & (fractions <= 1)
        ticks, length = ticks[is_visible], _TICK_SPACE_WIDTH * max(axis.get_tick_space(), 1)
        centers = length * fractions[is_visible]
        radii = _CHARACTER_WIDTH / 2 * np.array([len(axis.get_major_formatter()(tick)) for tick in ticks])
        indices = np.flatnonzero(np.minimum(centers, length - centers) >= radii - _MAX_OVERHANG)
        for stride in range(1, indices.size):
            kept = indices[::stride]
            if (np.abs(np.diff(centers[kept])) >= radii[kept][1:] + radii[kept][:-1] + _LABEL_GAP).all():
                return ticks[kept].tolist()
        return ticks[indices[:1] if indices.size else slice(1)].tolist()

    @override
    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return self._base.nonsingular(v0, v1)
