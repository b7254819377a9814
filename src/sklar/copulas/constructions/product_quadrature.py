"""Adaptive quadrature, per point, over the intermediate value of a two-step chain. Columns and batch are flat."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.discretized_chain import EndpointFunction, compute_endpoint_mass
from sklar.copulas.evaluation import index_batch
from sklar.copulas.piecewise import find_split_points, find_support_limits
from sklar.copulas.protocols import ColumnList
from sklar.numerics.elementary import fold_logit, logit
from sklar.numerics.folded import ONE, ZERO, above, below, clip_to_interior, subtract_folded
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.types import FloatArray, IntArray

_MAX_LOGIT = 740.0
_LOGIT_PADDING = 36.0  # the integrand is negligible this far beyond the most extreme point
# Smaller levels have negligible weight, and are slow if the second step is a product.
_MIN_QUANTILE_LEVEL = 1e-12


def integrate_adaptively(
    first: Copula,
    second: Copula,
    functions: Sequence[EndpointFunction],
    arguments: Sequence[ColumnList],
    tolerance: float,
) -> FloatArray:
    """Compute `DiscretizedMarkovChain.compute_expectation`, splitting at either step's breakpoints and ridges."""
    from_ends, to_ends = [first, second._transposed], [first._transposed, second]
    splits = [
        split
        for transition, columns in zip(from_ends, arguments, strict=True)
        for column in columns
        if column.any()
        for split in find_split_points([transition], np.where(column == 0, 0.5, column))
    ]
    u, points = arguments[0][0], [*arguments[0], *arguments[1]]

    def evaluate_end(j: int, t: FloatArray, active: IntArray) -> FloatArray:
        return functions[j](index_batch(to_ends[j], active), t, *(column[active] for column in arguments[j]))

    def multiply_ends(t: FloatArray, active: IntArray) -> FloatArray:
        return np.where((weight := evaluate_end(0, t, active)) > 0, weight * evaluate_end(1, t, active), 0)

    def evaluate_at_quantile(w: FloatArray, active: IntArray) -> FloatArray:
        return evaluate_end(1, index_batch(first, active).folded.h_inverse(u[active], w), active)

    # At a limit of its support, the first step's density can be infinite.
    if functions[0] is compute_endpoint_mass or (first.has_density and not find_support_limits(first)):
        return _integrate_piecewise(multiply_ends, splits, points, tolerance)
    # An atom of the intermediate value spans a range of quantile levels, so split on both sides of it.
    splits = [
        np.broadcast_to(split * factor, u.shape) for split in splits for factor in (1 - 1e-14, 1 + 1e-14)
    ]
    return _integrate_piecewise(
        evaluate_at_quantile, [first.folded.h(u, t) for t in splits], points, tolerance
    )


def integrate_from_boundary(
    first: Copula, second: Copula, function: EndpointFunction, start: FloatArray, arguments: ColumnList
) -> FloatArray:
    """Compute the last end's expectation given a `start` of 0 or 1. Interior values can converge too slowly to it."""

    def compute_quantiles(w: FloatArray, active: IntArray) -> FloatArray:
        return index_batch(first, active).folded.h_inverse(
            start[active], clip_to_interior(w, _MIN_QUANTILE_LEVEL)
        )

    def evaluate_end(t: FloatArray, active: IntArray) -> FloatArray:
        values = function(index_batch(second, active), t, *(column[active] for column in arguments))
        return np.broadcast_to(values, t.shape)

    indices = np.arange(start.size)
    lowest, highest = compute_quantiles(np.array([[ZERO], [ONE]]), indices)
    if not subtract_folded(highest, lowest).any():
        return evaluate_end(lowest, indices)
    return integrate_unit_interval(
        lambda w, active: evaluate_end(compute_quantiles(w, active), active), indices.size
    )


def _integrate_piecewise(
    integrand: Callable[[FloatArray, IntArray], FloatArray],
    splits: ColumnList,
    points: ColumnList,
    tolerance: float,
) -> FloatArray:
    """Integrate over (0, 1) between `splits`, on the log-odds scale, which resolves the tails."""
    size = points[0].size
    split_logits = np.array([np.broadcast_to(logit(split), size) for split in splits or [np.array(0.5)]])
    magnitudes = np.abs(np.nan_to_num([*split_logits, *map(logit, points)], posinf=0, neginf=0))
    limit = np.minimum(magnitudes.max(axis=0) + _LOGIT_PADDING, _MAX_LOGIT)
    bounds = np.sort([-limit, *np.clip(split_logits, -limit, limit), limit], axis=0)

    def sum_panels(nodes: FloatArray, active: IntArray) -> FloatArray:
        total = np.zeros((len(nodes), active.size))
        for start, stop in itertools.pairwise(bounds[:, active]):
            t = fold_logit(start * above(nodes) + stop * below(nodes))
            jacobian = (stop - start) * np.abs(t) * (1 - np.abs(t))
            # A node can round to a bound at which the integrand is infinite.
            total += np.nan_to_num(jacobian * integrand(t, active), posinf=0)
        return total

    return integrate_unit_interval(sum_panels, size, tolerance)
