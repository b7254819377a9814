"""Sampling weights and frequency weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar

X = sklar.Gumbel(2).sample(200, rng=0)
U = sklar.pseudo_obs(X)
WEIGHTS = np.random.default_rng(0).exponential(size=len(U))


@pytest.mark.parametrize("total", [1e-9, 1, 1.01, 1e9])
def test_equal_weights_match_the_unweighted_result(total):
    weights = np.full(len(U), total / len(U))
    expected, actual = sklar.select(U).best, sklar.select(U, weights=weights).best
    assert actual.name == expected.name == "Gumbel"
    assert_allclose([actual.bic, actual.stderr["theta"]], [expected.bic, expected.stderr["theta"]], rtol=1e-5)
    assert_allclose(sklar.fit_vine(U, weights=weights).aic, expected.aic, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-200, 0.01, 1e200])
@pytest.mark.parametrize(
    "compute",
    [
        lambda w: sklar.pseudo_obs(X, weights=w),
        lambda w: sklar.pseudo_intervals(np.ceil(X * [3, 1e6]), [0], weights=w),
        lambda w: sklar.select(U, criterion="bic", weights=w).scores,
        lambda w: sklar.fit_copula(U, sklar.Gumbel, weights=w).stderr["theta"],
        lambda w: sklar.fit_copula(U, sklar.Gumbel, method="tau", weights=w).stderr["theta"],
        lambda w: sklar.fit_copula(U, sklar.Checkerboard, weights=w).aic,
        lambda w: sklar.fit_vine(U, weights=w).bic,
        lambda w: sklar.kendall_tau(X, weights=w),
        lambda w: sklar.tail_dependence(X, weights=w),
    ],
)
def test_results_are_independent_of_the_scale_of_sampling_weights(compute, scale):
    assert_allclose(compute(scale * WEIGHTS), compute(WEIGHTS), rtol=1e-5)


def test_sample_size_depends_on_the_weight_type():
    weights = np.tile([1, 3], 100)
    assert sklar.fit_copula(U, sklar.Gumbel, weights=weights).n == pytest.approx(160)
    assert sklar.fit_copula(U, sklar.Gumbel, weights=weights, weight_type="frequency").n == 400


@pytest.mark.slow
@pytest.mark.parametrize("method", ["likelihood", "tau"])
def test_standard_errors_hold_under_informative_sampling(method):
    rng, results = np.random.default_rng(0), []
    for _ in range(150):
        population = sklar.Gumbel(2).sample(1500, rng)
        inclusion_probabilities = np.where(np.ptp(population, axis=1) > 0.25, 0.1, 0.6)
        is_sampled = rng.random(len(population)) < inclusion_probabilities
        weights = 1 / inclusion_probabilities[is_sampled]
        u = sklar.pseudo_obs(population[is_sampled], weights=weights)
        fit = sklar.fit_copula(u, sklar.Gumbel, method=method, weights=weights)
        results.append((fit.params["theta"], fit.stderr["theta"]))
    estimates, errors = np.transpose(results)
    assert estimates.mean() == pytest.approx(2, rel=0.04)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.15)


def test_frequency_weights_must_count_more_than_one_row():
    with pytest.raises(ValueError, match="weight_type='sampling'"):
        sklar.fit_copula(U, sklar.Gumbel, weights=np.full(len(U), 1e-3), weight_type="frequency")
