"""The finite differences and optimisers that every fit uses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sklar
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.regression.likelihood import CopulaLikelihood
from sklar.numerics.differences import compute_quadratic_model
from sklar.numerics.optimize import maximize, maximize_likelihood_batch


def create_concave_quadratic(size, rng):
    """Return the function, its maximiser and its Hessian."""
    root, maximizer = rng.normal(size=(size, 2 * size + 2)), rng.uniform(-0.9, 0.9, size)
    hessian = -10 * root @ root.T
    return (
        lambda z: np.einsum("...i,ij,...j->...", z - maximizer, hessian, z - maximizer) / 2,
        maximizer,
        hessian,
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(0, 10**6))
def test_quadratic_is_recovered_inside_the_box_and_on_its_boundary(size, seed):
    rng = np.random.default_rng(seed)
    (objective, maximizer, hessian), bound = create_concave_quadratic(size, rng), np.ones(size)
    points = np.clip(rng.normal(size=(3, size)), -1, 1)

    def evaluate_within_box(z):
        assert np.abs(z).max() <= 1
        return objective(z)

    values, gradients, hessians = compute_quadratic_model(evaluate_within_box, points, -bound, bound)
    assert_allclose(values, objective(points), atol=1e-8)
    assert_allclose(gradients, (points - maximizer) @ hessian, atol=1e-6)
    assert_allclose(hessians, [hessian] * 3, atol=1e-3)


@pytest.mark.parametrize("size", [1, 3, 14])
def test_single_and_batched_searches_find_the_maximum(size):
    (objective, maximizer, _), bound = (
        create_concave_quadratic(size, np.random.default_rng(size)),
        np.ones(size),
    )
    single = maximize(objective, bound, -bound, bound)
    points, _, converged = maximize_likelihood_batch(
        lambda _, z: objective(z), np.array([bound, -bound]), -bound, bound, -np.inf * np.ones(2), 1
    )
    assert single.converged
    assert converged.all()
    assert_allclose([single.point, *points], [maximizer] * 3, atol=1e-3)


@pytest.mark.parametrize("family", [sklar.Clayton(1.0), sklar.Student(0.3, 5), sklar.CubicSection(0.2, 0.1)])
def test_batch_of_points_has_the_likelihoods_of_each(family):
    space = ParameterSpace(family)
    likelihood = CopulaLikelihood(Observations.from_table(family.sample(50, rng=0)), space)
    points = np.linspace(np.maximum(space.low, -2), np.minimum(space.high, 2), 7)
    with np.errstate(all="ignore"):
        for batch in (points, points[1:]):
            assert_allclose(
                likelihood.compute_loglik_batch(batch),
                list(map(likelihood.compute_loglik, batch)),
                rtol=1e-10,
            )


@pytest.mark.parametrize("family", [sklar.Clayton, sklar.Frank, sklar.Joe])
def test_one_parameter_fit_reaches_the_maximum_under_strong_dependence(family):
    for seed in range(12):
        u = sklar.pseudo_obs(sklar.Gumbel.from_tau([0.9, 0.995][seed % 2]).sample(200, rng=seed))
        for weights in (None, np.ones(len(u))):  # the search starts from tau, or from the grid
            fit = sklar.fit_copula(u, family, weights=weights)
            neighbors = family(fit.params["theta"] * np.array([[0.999], [1.001]]))
            assert (neighbors.logpdf(u).sum(axis=1) < fit.loglik).all()
