"""Detection of infinite information that comes from the boundary of a copula's support.

Let the density vanish like t^k at the distance t from a curve inside the unit cube. A parameter that moves the curve
relative to the responses has a score of order 1/t, whose variance is finite only if k > 1. The conditional quantile
of probability w lies at t ∝ w^(1 / (k + 1)), so quantiles reveal k without any quadrature.
"""

from collections.abc import Sequence

import numpy as np

from sklar.copulas.base import Copula
from sklar.joint.distribution import Joint
from sklar.numerics.special.normal import normal_score

#: The largest k that counts as steep. From 1 to here the variance is finite, but converges too slowly to compute.
_MAX_STEEP_EXPONENT = 1.5
_PROBABILITY_RATIO = 100
_TAIL_PROBABILITIES = np.array([[1], [-1]]) * 1e-4 / _PROBABILITY_RATIO ** np.arange(3)  # folded
_CONDITIONING_VALUES = np.array([0.1, 0.4, -0.2])  # folded
_PROBE_PROBABILITIES = np.array([[0.2], [-0.3]])  # folded


def has_steep_boundary(copula: Copula) -> bool:
    """Test whether the density falls to zero inside the unit cube, with k of at most `_MAX_STEEP_EXPONENT`."""
    given = [_CONDITIONING_VALUES[:, None, None, None]] * (copula.dim - 1)
    scores = normal_score(copula.folded.h_inverse(*given, _TAIL_PROBABILITIES[..., None]))
    outer, inner = np.abs(scores[:, :, 2] - scores[:, :, 1]), np.abs(scores[:, :, 1] - scores[:, :, 0])
    max_ratio = _PROBABILITY_RATIO ** (-1 / (_MAX_STEEP_EXPONENT + 1))
    return bool(np.any(np.isfinite(scores).all(axis=2) & (outer <= max_ratio * inner)))


def moves_boundary(joint: Joint, perturbed: Joint, responses: Sequence[int]) -> bool:
    """Test whether two distributions differ in the copula or the margins of `responses`."""
    before, after = (
        [item.margins[j].from_folded(_PROBE_PROBABILITIES) for j in responses] for item in (joint, perturbed)
    )
    is_same_copula = perturbed.copula.marginal(responses) == joint.copula.marginal(responses)
    return not (is_same_copula and all(map(np.array_equal, before, after, strict=True)))
