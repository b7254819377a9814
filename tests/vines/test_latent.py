"""Vines fitted to columns with few distinct values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar
from sklar import Frank, Gaussian, Independence, Vine, fit_vine
from sklar.inference.observations import Observations
from sklar.numerics.folded import fold

CHAIN = Vine.d_vine([[Frank(10), Frank(10)], [Independence()]])


def sample_table(vine, level_counts, row_count):
    """A level count of 0 leaves a column continuous."""
    u = vine.sample(row_count, rng=0)
    return np.where(level_counts, np.floor(u * level_counts), u)


@pytest.mark.parametrize("level_counts", [[2, 2, 2], [0, 2, 0], [3, 4, 0]])
@pytest.mark.parametrize("theta", [0, 3])
def test_a_later_tree_does_not_count_the_latent_variation_of_a_given_column(level_counts, theta):
    truth = Vine.d_vine([[Frank(10), Frank(10)], [Frank(theta)]])
    table = sample_table(truth, level_counts, 3000)
    fit = fit_vine(table, [Frank], structure=truth, discrete=np.flatnonzero(level_counts))
    assert fit.model.edges[2].copula.kendall_tau() == pytest.approx(Frank(theta).kendall_tau(), abs=0.06)
    assert_allclose(
        np.corrcoef(sample_table(fit.model, level_counts, 50_000).T), np.corrcoef(table.T), atol=0.03
    )


@pytest.mark.parametrize("level_counts", [[2, 2, 2], [0, 3, 0]])
def test_loglik_is_the_sum_of_the_rows_log_likelihoods(level_counts):
    table, discrete = sample_table(CHAIN, level_counts, 300), np.flatnonzero(level_counts)
    fit = fit_vine(table, [Frank], discrete=discrete)
    lower, upper = (fold(bounds.T) for bounds in sklar.pseudo_intervals(table, discrete))
    with np.errstate(all="ignore"):
        total, baseline = (m.folded.log_likelihood(lower, upper).sum() for m in (fit.model, Independence(3)))
    assert fit.loglik == pytest.approx(total - baseline, abs=0.5)


@pytest.mark.parametrize("level_counts", [[2, 2, 2], [0, 2, 0]])
def test_joint_and_stepwise_fits_agree(level_counts):
    truth = Vine.d_vine([[Frank(10), Frank(10)], [Frank(2)]])
    lower, u = sklar.pseudo_intervals(sample_table(truth, level_counts, 600), np.flatnonzero(level_counts))
    stepwise = fit_vine(u, [Frank], structure=truth, lower=lower)
    fixed = {name: stepwise.params[name] for name in ("0,1.theta", "1,2.theta")}
    joint = sklar.fit_copula(u, truth, lower=lower, fixed=fixed)
    assert joint.params["0,2.theta"] == pytest.approx(stepwise.params["0,2.theta"], abs=0.3)
    assert joint.params["0,2.theta"] == pytest.approx(2, abs=2 * stepwise.stderr["0,2.theta"])
    assert joint.loglik == pytest.approx(stepwise.loglik, abs=0.2)


def test_stderr_of_a_latent_edge_matches_its_sampling_deviation():
    truth = Vine.d_vine([[Frank(10), Frank(10)], [Frank(2)]])
    fit = fit_vine(sample_table(truth, [0, 2, 0], 800), [Frank], structure=truth, discrete=[1])
    # The standard deviation of the estimates from 60 seeds.
    assert fit.stderr["0,2.theta"] == pytest.approx(0.4, rel=0.2)


def test_heavily_tied_pseudo_observations_are_discrete():
    table = sample_table(CHAIN, [2, 3, 0], 300)
    table[::7, 1] = np.nan
    expected = fit_vine(table, [Frank], discrete=[0, 1])
    assert fit_vine(sklar.pseudo_obs(table), [Frank]).params == pytest.approx(expected.params)


def test_frequency_weights_equal_repeated_rows():
    table = sample_table(CHAIN, [2, 2, 2], 300)
    rows, counts = np.unique(table, axis=0, return_counts=True)
    options = {"weights": counts, "weight_type": "frequency"}
    weighted = fit_vine(sklar.pseudo_obs(rows, **options), [Frank], structure=CHAIN, **options)
    repeated = fit_vine(table, [Frank], structure=CHAIN, discrete=[0, 1, 2])
    assert weighted.loglik == pytest.approx(repeated.loglik, abs=0.05)
    assert_allclose(
        *([e.copula.kendall_tau() for e in fit.model.edges] for fit in (weighted, repeated)), atol=0.01
    )


def test_templates_and_refits_use_the_same_likelihood():
    truth = Vine.d_vine([[Gaussian(0.8)] * 2, [Gaussian(0.3)]])
    lower, u = sklar.pseudo_intervals(sample_table(truth, [0, 2, 0], 400), [1])
    fit = fit_vine(u, [Gaussian], structure=truth, lower=lower)
    from_template = fit_vine(u, [Gaussian(0.1)], structure=truth, lower=lower)
    refit = fit.estimator.fit(Observations.from_table(u, lower))
    for other in (from_template, refit):
        assert other.params == pytest.approx(fit.params, abs=0.02)
        assert other.loglik == pytest.approx(fit.loglik, abs=0.2)
