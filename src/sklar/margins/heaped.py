"""A quantity that is recorded at several resolutions, so that its values heap on round numbers."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin, MarginKind
from sklar.margins.grid import MIN_STEP, Grid
from sklar.margins.point_masses import PointMasses
from sklar.margins.reweighted import Reweighted
from sklar.numerics.folded import subtract_folded
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen

_UNHEAPED_TAIL_PROBABILITY = 1e-4
_MAX_HEAP_COUNT = 1 << 15  # per step


def compute_heap_range(base: Margin, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first and last index of the multiples of each step to which `base` is rounded."""
    tail = _UNHEAPED_TAIL_PROBABILITY
    low, median, high = base.from_folded([tail, 0.5, -tail])[:, None] / steps
    first = np.maximum(np.ceil(low - 1e-9), np.floor(median) - _MAX_HEAP_COUNT // 2)
    return first, np.minimum(np.floor(high + 1e-9), first + _MAX_HEAP_COUNT)


def compute_heap_edges(
    first: FloatArray, last: FloatArray, steps: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the ends of the left-open interval that is rounded to the multiples from `first` to `last`."""
    # The addend keeps an atom that lies on an end below it, whatever the rounding error.
    return (first - 0.5 + 1e-9) * steps, (last + 0.5 + 1e-9) * steps


def compute_interval_probabilities(base: Margin, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Compute the probability from `lower` to `upper`. An atom at either end counts one half."""
    ends = np.array([lower, upper])
    start, stop = base.to_folded(ends)
    if base.kind == "continuous":
        return subtract_folded(stop, start)
    left_start, left_stop = base.to_folded(ends, left=True)
    return (subtract_folded(stop, start) + subtract_folded(left_stop, left_start)) / 2


@frozen
class Heaped(Margin):
    """A mixture of a distribution, its roundings to several coarser steps, and point masses.

    `Heaped(Rounded(scipy.stats.gamma(9, scale=500)), [100, 1000], [0.3, 0.2])` is a price that is rounded to hundreds
    in 30% of the rows, and to thousands in 20%. A step has at most 32,769 heaps, around the median, and none in
    the outer 0.01% of each tail. Values beyond its heaps are not rounded.

    Args:
        base: A margin or SciPy distribution, without array parameters. It has the remaining probability.
        steps: The steps, of shape `(s,)`, in the data's units.
        weights: The probability of rounding to each step, of shape `(s,)`.
        values: The locations of further atoms, of shape `(k,)`.
        probabilities: Their probabilities, of shape `(k,)`.

    Raises:
        ValueError: If a step is not positive or has no multiple in the bulk of `base`, or if `weights` and
            `probabilities` are not positive with a sum below 1.
    """

    base: Margin
    steps: FloatArray
    weights: FloatArray
    values: FloatArray = ()  # type: ignore[assignment]
    probabilities: FloatArray = ()  # type: ignore[assignment]

    def __post_init__(self) -> None:
        steps, weights, values, probabilities = (
            np.array(array, float, ndmin=1)
            for array in (self.steps, self.weights, self.values, self.probabilities)
        )
        self._set_fields(base=as_margin(self.base), steps=steps, weights=weights)
        self._set_fields(values=values, probabilities=probabilities)
        if self.base.batch_shape:
            raise ValueError("base must be a single distribution, without array parameters.")
        if steps.ndim != 1 or not steps.size or not ((steps >= MIN_STEP) & (steps < np.inf)).all():
            raise ValueError(f"steps must be one or more positive numbers, not {steps}.")
        if weights.shape != steps.shape or probabilities.shape != values.shape or values.ndim != 1:
            raise ValueError("weights must match steps in shape, and probabilities must match values.")
        if not ((shares := np.r_[weights, probabilities]) > 0).all() or not shares.sum() < 1:
            raise ValueError("weights and probabilities must be positive, and sum to less than 1.")
        self._mixture  # noqa: B018 (raises if a step has no multiple)

    @property
    @override
    def kind(self) -> MarginKind:
        return self._mixture.kind

    @property
    @override
    def whole(self) -> bool:
        return self._mixture.whole

    @override
    def support(self) -> tuple[float, float]:
        return self._mixture.support()

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        return self._mixture.quantize(x)

    @override
    def optimize_for_size(self, count: int, inverse: bool = False) -> Margin:
        return self._mixture.optimize_for_size(count, inverse)

    @cached_property
    def _mixture(self) -> PointMasses:
        """The same distribution, with every heap as a point mass."""
        values, probabilities = [self.values], [self.probabilities]
        first, last = compute_heap_range(self.base, self.steps)
        if (is_empty := ~(first <= last)).any():
            raise ValueError(
                f"steps has {self.steps[is_empty][0]:g}, which has no multiple in the bulk of {self.base!r}."
            )
        lower, upper = compute_heap_edges(first, last, self.steps)
        heaped_weights = self.weights * subtract_folded(
            self.base.to_folded(upper), self.base.to_folded(lower)
        )
        for step, weight, start, stop in zip(self.steps, heaped_weights, first, last, strict=True):
            values.append(heaps := Grid(step).to_value(np.arange(start, stop + 1)))
            masses = compute_interval_probabilities(self.base, heaps - step / 2, heaps + step / 2).clip(0)
            probabilities.append(weight * masses / masses.sum())
        # Beyond a step's heaps its weight stays with the base, so the tails are those of the base.
        edges = np.unique(np.r_[lower, upper])
        is_heaped = (lower <= edges[:, None]) & (edges[:, None] < upper)
        factors = 1 - self.probabilities.sum() - np.r_[0, is_heaped @ self.weights]
        rest = Reweighted(self.base, edges, factors)
        return PointMasses(np.concatenate(values), np.concatenate(probabilities), rest)

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._mixture._folded(x)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._mixture._folded_left(x)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return self._mixture._logpdf(x)

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self._mixture._is_atom(x)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self._mixture._quantile(folded)
