"""The closed-form conditional quantiles of the BB families, against their generators in high precision."""

import itertools

import mpmath
import numpy as np
import pytest
from mpmath import exp, expm1, log1p, mpf

import sklar
from sklar.numerics.folded import subtract_folded

TAILS = [1e-130, 1e-9, 0.3]
FOLDED_LEVELS = [*TAILS, *(-tail for tail in TAILS)]
RELATIVE_TOLERANCE = 1e-10
COPULAS = [
    sklar.Joe(3),
    *(sklar.BB1(*values) for values in [(0.7, 1.6), (1e-9, 1), (1e-4, 1.001), (40, 1.05), (3, 60)]),
    *(sklar.BB6(*values) for values in [(1.5, 1.6), (1, 1), (1 + 1e-6, 1.01), (30, 1), (2, 60)]),
    *(sklar.BB7(*values) for values in [(1.8, 1.2), (1, 1e-9), (1.01, 50), (30, 0.01)]),
    *(sklar.BB8(*values) for values in [(4, 0.8), (1, 0.5), (3, 1), (60, 1 - 1e-9), (200, 1e-6)]),
]


def invert_joe(u, theta):
    return -log1p(-((1 - u) ** theta))


def compute_joe_slope(t, theta):
    return exp(-t) * (-expm1(-t)) ** (1 / theta - 1)


def compute_h(copula, u, v):
    """Compute ψ'(ψ⁻¹(u) + ψ⁻¹(v)) / ψ'(ψ⁻¹(u))."""
    theta, delta = mpf(copula.theta), mpf(copula.params.get("delta", 1))
    inverse, slope = {
        sklar.BB1: (
            lambda p: (p**-theta - 1) ** delta,
            lambda t: (1 + t ** (1 / delta)) ** (-1 - 1 / theta) * t ** (1 / delta - 1),
        ),
        sklar.BB6: (
            lambda p: invert_joe(p, theta) ** delta,
            lambda t: compute_joe_slope(t ** (1 / delta), theta) * t ** (1 / delta - 1),
        ),
        sklar.BB7: (
            lambda p: expm1(delta * invert_joe(p, theta)),
            lambda t: compute_joe_slope(log1p(t) / delta, theta) / (1 + t),
        ),
        sklar.BB8: (
            lambda p: invert_joe(delta * p, theta) - invert_joe(delta, theta),
            lambda t: compute_joe_slope(t + invert_joe(delta, theta), theta),
        ),
    }[sklar.BB8 if isinstance(copula, sklar.Joe) else type(copula)]
    t = inverse(u)
    return slope(t + inverse(v)) / slope(t)


def unfold_exactly(u):
    return mpf(u) + (u < 0)


@pytest.mark.parametrize("copula", COPULAS, ids=repr)
def test_h_inverse_brackets_the_level_in_both_tails(copula):
    points = list(itertools.product(FOLDED_LEVELS, repeat=2))
    quantiles = copula.folded.h_inverse(*np.transpose(points)).tolist()
    with mpmath.workdps(300):
        for (u, w), v in zip(points, quantiles, strict=True):
            bounds = sorted(unfold_exactly(v * (1 + sign * RELATIVE_TOLERANCE)) for sign in (-1, 1))
            low, high = (compute_h(copula, unfold_exactly(u), bound) for bound in bounds)
            assert low <= unfold_exactly(w) <= high, (u, w, v)


@pytest.mark.parametrize("family", [sklar.BB1, sklar.BB6, sklar.BB7, sklar.BB8])
def test_h_inverse_is_finite_and_monotone_at_extreme_levels(family):
    tails = np.geomspace(1e-300, 0.49, 60)
    levels = np.r_[tails, -tails[::-1]]
    for copula in (copula for copula in COPULAS if isinstance(copula, family)):
        v = copula.folded.h_inverse(levels[:, None], levels)
        assert (np.abs(v) <= 0.5).all()
        assert (subtract_folded(v[:, 1:], v[:, :-1]) >= -1e-12 * np.abs(v[:, 1:])).all()
