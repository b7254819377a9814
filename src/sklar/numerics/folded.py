"""Probabilities that are as precise near 1 as near 0.

A probability p is *folded* into one float: p itself up to 1/2, and -(1 - p) above. So 0 is 0.0, 1 is -0.0,
1 - 1e-40 is -1e-40, and the complement of a folded probability is its negative. Folded values are not ordered
like the probabilities they represent: compare them with `subtract_folded`.
"""

from typing import Any

import numpy as np

from sklar.numerics.types import FloatOrArray

ZERO, ONE = 0.0, -0.0
#: The floor for probabilities, and other positive quantities, whose logarithm or reciprocal must be finite.
MIN_PROBABILITY = 1e-300


def fold_pair(p: FloatOrArray, q: FloatOrArray) -> Any:
    """Fold a probability p whose complement q is known to full precision too."""
    return np.copysign(np.minimum(p, q), q - p)


def fold(p: FloatOrArray) -> Any:
    """Fold a plain probability."""
    return fold_pair(p, 1.0 - p)


def below(u: FloatOrArray) -> Any:
    """Unfold `u` to the probability that it represents."""
    return u + np.signbit(u)


def above(u: FloatOrArray) -> Any:
    """Unfold `u` to the complement of its probability."""
    return below(-u)


def subtract_folded(u: FloatOrArray, v: FloatOrArray) -> Any:
    """Subtract probability `v` from `u`, without losing precision when both are near 1."""
    return (u - v) + (1.0 * np.signbit(u) - np.signbit(v))


def interpolate_folded(start: FloatOrArray, stop: FloatOrArray, fraction: FloatOrArray) -> Any:
    """Interpolate linearly from `start` to `stop`. The three arguments and the result are folded."""
    stop_weight, start_weight = below(fraction), above(fraction)
    return fold_pair(
        start_weight * below(start) + stop_weight * below(stop),
        start_weight * above(start) + stop_weight * above(stop),
    )


def clip_to_interior(u: FloatOrArray, min_distance: float = MIN_PROBABILITY) -> Any:
    """Move folded probabilities to at least `min_distance` from 0 and from 1."""
    return np.copysign(np.maximum(np.abs(u), min_distance), u)
