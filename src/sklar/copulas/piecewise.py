"""Composite quadrature on the unit square, split along the curves on which a copula is not smooth.

A *breakpoint* is a value of one column at which the density may jump. A *ridge* is a curve v(u) near which the
mass may concentrate. Both are folded.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.numerics.elementary import logit
from sklar.numerics.folded import MIN_PROBABILITY, ONE, ZERO, below, interpolate_folded, subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.quadrature import get_gauss_legendre_rule, get_tanh_sinh_rule
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

#: Folded nodes and their weights.
type QuadratureRule = tuple[FloatArray, FloatArray]

_MAX_POINT_COUNT = 2_000_000
_TOLERANCE = 1e-7  # on the difference between successive rules; each refinement roughly squares the error


@frozen
class PiecewiseSmoothCopula(Copula):
    """A copula that reports its breakpoints and ridges to the quadrature."""

    def _get_breakpoints(self, column: int) -> FloatArray:
        return np.empty(0)

    def _find_ridges(self, u: FloatArray) -> list[FloatArray]:
        return []


def get_breakpoints(copula: Copula, column: int) -> FloatArray:
    """Return the breakpoints of one column of any copula."""
    return copula._get_breakpoints(column) if isinstance(copula, PiecewiseSmoothCopula) else np.empty(0)


def find_ridges(copula: Copula, u: FloatArray) -> list[FloatArray]:
    """Evaluate the ridges of any copula. A parametric family's are its conditional median and support limits."""
    if isinstance(copula, PiecewiseSmoothCopula):
        return copula._find_ridges(u)
    return [copula.folded.h_inverse(u, np.full(u.shape, w)) for w in (0.5, *find_support_limits(copula))]


def find_support_limits(copula: Copula) -> list[float]:
    """List the folded conditional probabilities at which a family's support ends before a corner of the square."""
    if isinstance(copula, PiecewiseSmoothCopula) or not copula.has_density:
        return []
    corners = np.array([1e-100, -1e-100]).reshape(2, *[1] * len(copula.batch_shape))
    is_outside = copula.folded.logpdf(corners[None], corners[:, None]) == -np.inf
    return [w for w, side in zip((MIN_PROBABILITY, -MIN_PROBABILITY), is_outside, strict=True) if side.any()]


def find_split_points(copulas: Sequence[Copula], u: FloatArray) -> list[FloatArray]:
    """List all breakpoints and ridges in the second column of some bivariate copulas."""
    breakpoints = np.unique(np.concatenate([get_breakpoints(copula, 1) for copula in copulas]))
    return [*breakpoints, *(ridge for copula in copulas for ridge in find_ridges(copula, u))]


def build_composite_rule(
    split_points: Sequence[FloatOrArray], shape: tuple[int, ...], rule: QuadratureRule
) -> QuadratureRule:
    """Repeat `rule` between split points that broadcast to `shape`. Nodes run along a new first axis."""
    bounds = np.array([np.broadcast_to(point, shape) for point in (ZERO, *split_points, ONE)])
    bounds = np.take_along_axis(bounds, np.argsort(logit(bounds), axis=0), axis=0)[:, None]
    nodes, weights = (values.reshape(-1, *[1] * len(shape)) for values in rule)
    weights = weights * subtract_folded(bounds[1:], bounds[:-1])
    nodes = np.where(weights > 0, interpolate_folded(bounds[:-1], bounds[1:], nodes), 0.5)
    return nodes.reshape(-1, *shape), weights.reshape(-1, *shape)


def integrate_unit_square(
    integrand: Callable[[FloatArray, FloatArray], FloatArray],
    u_splits: Sequence[float],
    find_v_splits: Callable[[FloatArray], list[FloatArray]],
    tolerance: float = _TOLERANCE,
) -> float:
    """Integrate `integrand(u, v)`, splitting u at `u_splits` and v at `find_v_splits(u)`."""
    u_splits = list(np.unique([*u_splits, 0.5]))  # increasing and decreasing ridges cross at the centre
    total = np.inf
    for rule in _iterate_rules((len(u_splits) + 1) * (len(find_v_splits(np.array([0.5]))) + 1)):
        u, u_weights = build_composite_rule(u_splits, (), rule)
        v_splits = [np.broadcast_to(point, u.shape) for point in find_v_splits(u)]
        previous, total = total, 0.0
        for block in split_into_blocks(u.shape, 2 * (len(v_splits) + 1) * rule[0].size):
            raise_if_cancelled()
            v, weights = build_composite_rule([point[block] for point in v_splits], u[block].shape, rule)
            total += np.where(weights > 0, weights * integrand(u[block], v), 0).sum(axis=0) @ u_weights[block]
        if not np.isfinite(total) or abs(total - previous) < tolerance:
            break
    return float(total)


def _iterate_rules(panel_count: int) -> Iterator[QuadratureRule]:
    """Yield successively finer rules that keep `panel_count` panels within `_MAX_POINT_COUNT`."""
    max_node_count = int(np.sqrt(_MAX_POINT_COUNT / panel_count))
    rules = [
        rule for level in range(2, 7) if (rule := get_tanh_sinh_rule(level, 3.0))[0].size <= max_node_count
    ]
    yield from rules or [get_gauss_legendre_rule(max(2, max_node_count))]


def map_over_batch(measure: Callable[..., FloatOrArray], *copulas: Copula) -> Any:
    """Apply a measure of unbatched copulas to each element of their broadcast batch."""
    shape = np.broadcast_shapes(*(copula.batch_shape for copula in copulas))
    batches = [flatten_batch(copula, [np.empty(shape)])[1] for copula in copulas]
    with np.errstate(all="ignore"):
        values = [measure(*(index_batch(batch, i) for batch in batches)) for i in range(int(np.prod(shape)))]
    return np.array(values).reshape(shape) if shape else values[0]


def integrate_product_rho(first: Copula, second: Copula) -> float:
    """Compute Spearman's rho of `first @ second` from each end's mean given the intermediate variable."""
    transitions = first.marginal([1, 0]), second
    t_splits = list(np.unique([*get_breakpoints(first, 1), *get_breakpoints(second, 0), 0.5]))
    rho = np.inf
    for rule in _iterate_rules(
        (len(t_splits) + 1) * (len(find_split_points(transitions, np.array([0.5]))) + 1)
    ):
        t, terms = build_composite_rule(t_splits, (), rule)
        for transition in transitions:
            v, weights = build_composite_rule(find_split_points([transition], t), t.shape, rule)
            terms = terms * (weights * subtract_folded(v, transition.folded.h(t, v))).sum(axis=0)
        previous, rho = rho, float(12 * terms.sum())
        if abs(rho - previous) < _TOLERANCE:
            break
    return rho


def integrate_concordance(first: Copula, second: Copula, tolerance: float = _TOLERANCE) -> float:
    """Compute the concordance function Q(C, D) = 1 - 4 ∫∫ ∂₁C ∂₂D of two unbatched bivariate copulas."""
    transposed = second.marginal([1, 0])

    def multiply_partials(u: FloatArray, v: FloatArray) -> FloatArray:
        return below(first.folded.h(u, v)) * below(transposed.folded.h(v, u))

    copulas = [first] if first is second else [first, second]
    u_splits = [*get_breakpoints(first, 0), *get_breakpoints(second, 0)]
    return 1 - 4 * integrate_unit_square(
        multiply_partials, u_splits, lambda u: find_split_points(copulas, u), tolerance
    )


def integrate_kendall_tau(copula: Copula, tolerance: float = _TOLERANCE) -> FloatOrArray:
    """Compute Kendall's tau as Q(C, C), which needs no `h_inverse` at the nodes."""
    return map_over_batch(lambda single: integrate_concordance(single, single, tolerance), copula)


def integrate_spearman_rho(copula: Copula) -> FloatOrArray:
    """Compute Spearman's rho as 12 ∫∫ (C - Π), which needs no `h_inverse` at the nodes."""

    def integrate_single(single: Copula) -> float:
        return 12 * integrate_unit_square(
            lambda u, v: single.folded.cdf(u, v) - below(u) * below(v),
            list(get_breakpoints(single, 0)),
            lambda u: find_split_points([single], u),
        )

    return map_over_batch(integrate_single, copula)
