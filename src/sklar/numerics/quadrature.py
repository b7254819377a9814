"""Quadrature on the unit interval. The tanh-sinh rule handles endpoint singularities and boundary layers."""

from collections.abc import Callable
from functools import cache

import numpy as np

from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray, IntArray

# The five-point Gauss-Lobatto rule. Its end nodes detect a boundary layer that a Gauss-Legendre rule misses.
_LOBATTO_NODE = (1 - (3 / 7) ** 0.5) / 2
_LOBATTO_RULE = (
    np.array([1e-30, _LOBATTO_NODE, 0.5, -_LOBATTO_NODE, -1e-30]),
    np.array([9, 49, 64, 49, 9]) / 180,
)


@cache
def get_tanh_sinh_rule(level: int, truncation: float = 3.2) -> tuple[FloatArray, FloatArray]:
    """Return folded nodes and weights at step 2^-level. The default `truncation` comes within 1e-16 of each end."""
    count = int(truncation * 2**level)
    t = np.arange(-count, count + 1) / 2**level
    distances = 1 / (1 + np.exp(np.pi * np.sinh(np.abs(t))))
    return np.where(t > 0, -distances, distances), np.pi * np.cosh(t) * distances * (1 - distances) / 2**level


@cache
def get_gauss_legendre_rule(count: int) -> tuple[FloatArray, FloatArray]:
    """Return `count` folded Gauss-Legendre nodes and their weights."""
    x, weights = np.polynomial.legendre.leggauss(count)
    return np.copysign((1 - np.abs(x)) / 2, -x), weights / 2


def integrate_unit_interval(
    integrand: Callable[[FloatArray, IntArray], FloatArray], count: int, tolerance: float = 1e-9
) -> FloatArray:
    """Integrate `count` functions over (0, 1), refining each until its relative change is below `tolerance`.

    `integrand(nodes, indices)` receives folded nodes as a column and the indices of unconverged functions. Smooth
    integrands are accepted when two five-point rules agree. The others use tanh-sinh rules, whose error is roughly
    squared when the step halves, so the result is far more accurate than the last change.
    """

    def apply_rule(nodes: FloatArray, weights: FloatArray, indices: IntArray) -> FloatArray:
        blocks = split_into_blocks(indices.shape, nodes.size)
        parts = [weights @ integrand(nodes[:, None], indices[block]) for block in blocks]
        return np.concatenate(parts) if parts else np.empty(0)

    active = np.arange(count)
    integrals = apply_rule(*get_gauss_legendre_rule(5), active)
    active = active[~(np.abs(integrals - apply_rule(*_LOBATTO_RULE, active)) < tolerance * np.abs(integrals))]
    integrals[active] = apply_rule(*get_tanh_sinh_rule(3, 3.5), active)
    for level in range(4, 11):
        nodes, weights = get_tanh_sinh_rule(level, 3.5)
        previous = integrals[active]
        integrals[active] = previous / 2 + apply_rule(nodes[1::2], weights[1::2], active)
        active = active[np.abs(integrals[active] - previous) > tolerance * np.abs(integrals[active])]
        if not active.size:
            break
    return integrals
