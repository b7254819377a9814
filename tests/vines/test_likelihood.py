"""The vine likelihood of discrete and missing values."""

import itertools
from functools import partial

import numpy as np
import pytest
import pyvinecopulib as pv
from numpy.testing import assert_allclose

import sklar
from sklar import Clayton, Gaussian, Vine
from sklar.copulas.vines.likelihood import sum_edge_log_ratios
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.folded import fold
from tests.vines.cases import MIXED_VINE, create_gaussian_vine


def compute_log_likelihood(copula, lower, upper, approximate=False):
    with np.errstate(all="ignore"):
        return copula.folded.log_likelihood(fold(np.transpose(lower)), fold(np.transpose(upper)), approximate)


def apply_recursion_by_differences(vine, lower, upper):
    data = FoldedIntervalData(fold(lower.T), fold(upper.T))
    with np.errstate(all="ignore"):
        return sum_edge_log_ratios(vine.tiers, data) + data.log_widths.sum(axis=0)


def to_bounds_with_missing(u, missing):
    return np.where(missing, 0.0, u), np.where(missing, 1.0, u)


@pytest.mark.parametrize(
    "estimate", [apply_recursion_by_differences, partial(compute_log_likelihood, approximate=True)]
)
def test_approximate_cell_probabilities_sum_to_one(estimate):
    bin_edges = np.array([0, 0.15, 0.6, 1])
    cells = np.array(list(itertools.product(range(3), repeat=5)))
    assert np.exp(estimate(MIXED_VINE, bin_edges[cells], bin_edges[cells + 1])).sum() == pytest.approx(
        1, abs=1e-10
    )


def test_two_bernoulli_margins_match_closed_form():
    vine = Vine.d_vine([[Clayton(2), sklar.Independence()]])
    assert_allclose(
        np.exp(compute_log_likelihood(vine, [[0, 0, 0.3]], [[0.5, 0.5, 0.3]])), 0.37796447300922725
    )


@pytest.mark.parametrize("types", ["ddddd", "cdcdc", "dccdd"])
def test_recursion_by_differences_agrees_with_pyvinecopulib(types):
    u, discrete = MIXED_VINE.sample(40, rng=0), np.array([kind == "d" for kind in types])
    lower, upper = (np.where(discrete, rounded(u * 4) / 4, u) for rounded in (np.floor, np.ceil))
    reference = pv.Vinecop.from_json(sklar.to_vinecopulib(MIXED_VINE))
    reference.var_types = list(types)
    expected = np.log(reference.pdf(np.hstack([upper, lower]))) + discrete.sum() * np.log(0.25)
    assert_allclose(apply_recursion_by_differences(MIXED_VINE, lower, upper), expected, atol=2e-3)


def test_approximate_likelihood_of_mixed_rows_matches_gaussian_copula():
    gaussian, vine = create_gaussian_vine(4, 2)
    u = vine.sample(12, rng=0)
    u[0] = 0.5
    is_censored = u < 0.4
    lower, upper = np.where(is_censored, 0, u), np.where(is_censored, 0.4, u)
    lower[1, 2], upper[1, 2] = 0, 1
    expected = compute_log_likelihood(gaussian, lower, upper)
    assert_allclose(compute_log_likelihood(vine, lower, upper, approximate=True), expected, atol=0.02)


def test_narrow_intervals_converge_to_density():
    u = MIXED_VINE.sample(10, rng=1)
    half_width = 1e-4 * np.minimum(u, 1 - u)
    assert_allclose(
        compute_log_likelihood(MIXED_VINE, u - half_width, u + half_width)
        - np.log(2 * half_width).sum(axis=1),
        MIXED_VINE.logpdf(u),
        atol=1e-5,
    )


def test_markov_tree_marginalizes_every_missing_pattern():
    edges = [(3, 0, 0.9), (3, 1, -0.6), (4, 3, 0.98), (2, 4, 0.7), (2, 5, -0.8)]
    tree, precision = Vine([[(a, b, Gaussian(rho)) for a, b, rho in edges]]), np.eye(6)
    for a, b, rho in edges:
        precision[np.ix_([a, b], [a, b])] += np.array([[rho**2, -rho], [-rho, rho**2]]) / (1 - rho**2)
    gaussian = Gaussian(corr=np.linalg.inv(precision))
    bounds = to_bounds_with_missing(tree.sample(64, rng=0), list(itertools.product([False, True], repeat=6)))
    assert_allclose(
        compute_log_likelihood(tree, *bounds), compute_log_likelihood(gaussian, *bounds), atol=1e-5
    )


def test_multi_tree_vine_marginalizes_missing_values():
    gaussian, vine = create_gaussian_vine(4, 2)
    bounds = to_bounds_with_missing(vine.sample(5, rng=0), np.eye(5, 4, dtype=bool))
    assert_allclose(
        compute_log_likelihood(vine, *bounds), compute_log_likelihood(gaussian, *bounds), atol=5e-3
    )


def test_edge_terms_are_zero_where_they_depend_on_missing_value():
    u = MIXED_VINE.sample(2, rng=0)
    expected, u[0, 1] = MIXED_VINE.edge_terms(u), np.nan
    expected[0, [1 in (edge.first, edge.second, *edge.given) for edge in MIXED_VINE.edges]] = 0
    assert_allclose(MIXED_VINE.edge_terms(u), expected)
