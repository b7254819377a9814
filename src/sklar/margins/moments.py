"""Means and tail shapes of a distribution, from its quantile function."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.folded import ONE, above, interpolate_folded
from sklar.numerics.quadrature import get_tanh_sinh_rule
from sklar.numerics.types import FloatArray

#: The estimated Pareto shape from which a tail counts as having no mean. The exact threshold is 1.
INFINITE_MEAN_SHAPE = 0.999
#: Nodes end 2e-14 from 0 and 1, where most margins' quantiles are still accurate.
QUADRATURE_HALF_WIDTH = 3.0

_SMOOTH_QUADRATURE_LEVEL, _STEP_QUADRATURE_LEVEL = 7, 11


class QuantileFunction(Protocol):
    """The part of `Margin` that this module uses."""

    @property
    def kind(self) -> str:
        """Whether the margin is "continuous", "discrete" or "mixed"."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the array parameters broadcast to."""

    def to_folded(self, x: FloatArray, left: bool = False) -> FloatArray:
        """Evaluate the folded P(X <= x), or P(X < x) if `left`."""

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Evaluate the quantile at a folded probability."""


def compute_tail_mean(margin: QuantileFunction, start: float) -> FloatArray:
    """Compute the mean of the quantile function above the folded probability `start`: the mean itself at 0."""
    is_continuous = margin.kind == "continuous"
    nodes, weights = get_tanh_sinh_rule(
        _SMOOTH_QUADRATURE_LEVEL if is_continuous else _STEP_QUADRATURE_LEVEL, QUADRATURE_HALF_WIDTH
    )
    levels = _prepend_axis(interpolate_folded(start, ONE, nodes), margin)
    quantiles = margin.from_folded(levels)
    mean = integrate_with_pareto_tails(quantiles, nodes, weights)
    if is_continuous:
        return mean[()]
    # The rule puts a jump between two nodes at the boundary of their cells. Move it to the edge of the atom.
    right, left = (above(margin.to_folded(quantiles, left)) / above(start) for left in (False, True))
    is_atom, cell_boundaries = left > right, _prepend_axis(np.cumsum(weights[::-1])[-2::-1], margin)
    offsets = is_atom[:-1] * (right[:-1] - cell_boundaries) + is_atom[1:] * (left[1:] - cell_boundaries)
    shifts = np.diff(quantiles, axis=0) * offsets / (1 + (is_atom[:-1] & is_atom[1:]))
    return (mean + shifts.sum(axis=0))[()]


def integrate_with_pareto_tails(quantiles: FloatArray, nodes: FloatArray, weights: FloatArray) -> FloatArray:
    """Sum a tanh-sinh rule along the first axis, and add an extrapolated Pareto tail beyond each outermost node."""
    median, inner_offset = quantiles[len(quantiles) // 2], len(quantiles) // 12
    deviations = quantiles - median
    with np.errstate(all="ignore"):
        total = median + np.tensordot(weights[1:-1], deviations[1:-1], 1)
        for outer, inner in ((0, inner_offset), (-1, -1 - inner_offset)):
            shape = estimate_pareto_shape(deviations[inner], deviations[outer], nodes[inner], nodes[outer])
            tail_weight = abs(nodes[outer]) / np.where(shape < INFINITE_MEAN_SHAPE, 1 - shape, 0)
            total = total + deviations[outer] * (weights[outer] / 2 + tail_weight)
    return total


def estimate_pareto_shape(
    inner: FloatArray, outer: FloatArray, inner_probability: float, outer_probability: float
) -> FloatArray:
    """Estimate a tail's Pareto shape from two quantiles' distances to the median and their tail probabilities."""
    with np.errstate(all="ignore"):
        return np.where(inner != 0, np.log(outer / inner) / np.log(inner_probability / outer_probability), 0)


def estimate_tail_shape(margin: QuantileFunction, sign: float) -> float:
    """Estimate the limiting Pareto shape of a margin's upper tail, or of its lower one if `sign` is negative."""
    median, inner, outer = margin.from_folded(np.copysign([0.5, 1e-8, 1e-13], -sign))
    return float(np.fmax(estimate_pareto_shape(inner - median, outer - median, 1e-8, 1e-13), 0))


def compute_pickands_shape(quantiles: ArrayLike, ratio: float) -> FloatArray:
    """Compute the generalised Pareto shape through three `quantiles` whose tail probabilities fall by `ratio` each.

    It is -inf if two consecutive quantiles are equal.
    """
    with np.errstate(all="ignore"):
        inner, outer = np.abs(np.diff(quantiles, axis=0))
        return np.where((inner != 0) & (outer != 0), np.log(outer / inner) / np.log(ratio), -np.inf)


def estimate_local_tail_shape(margin: QuantileFunction, sign: float) -> FloatArray:
    """Compute the Pickands shape of the upper tail, or the lower if `sign` is negative, from 1e-3 to 1e-7."""
    levels = _prepend_axis(np.copysign([1e-3, 1e-5, 1e-7], -sign), margin)
    return compute_pickands_shape(margin.from_folded(levels), 100)[()]


def _prepend_axis(values: ArrayLike, margin: QuantileFunction) -> FloatArray:
    return np.reshape(values, (-1, *[1] * len(margin.batch_shape)))
