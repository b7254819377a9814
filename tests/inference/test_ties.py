"""Likelihood fits to the midranks of columns with few values."""

import numpy as np
import pytest

import sklar
from sklar.inference.hypothesis_tests.ranks import RankTable
from sklar.inference.ties import create_observations

CORRELATION = 0.5
ESTIMATORS = {
    "fit_copula": lambda u: sklar.fit_copula(u, sklar.Gaussian).model,
    "select": lambda u: sklar.select(u, [sklar.Gaussian]).best.model,
}


def sample_midranks(level_count):
    uniforms = sklar.Gaussian(CORRELATION).sample(4000, rng=level_count)
    return sklar.pseudo_obs(np.floor(level_count * uniforms))


@pytest.mark.parametrize("level_count", [2, 3, 5])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_midranks_give_the_latent_correlation(estimator, level_count):
    model = ESTIMATORS[estimator](sample_midranks(level_count))
    assert model.corr[0, 1] == pytest.approx(CORRELATION, abs=0.06)


@pytest.mark.parametrize(
    ("level_count", "shape", "expected"),
    [(16, (160, 3), True), (20, (1000, 3), False), (20, (1000, 2), True), (100, (5000, 2), False)],
)
def test_fits_and_tests_agree_on_heavy_ties(level_count, shape, expected):
    table = np.random.default_rng(0).random(shape)
    table[:, 0] = np.arange(len(table)) % level_count
    flags = [expected] + [False] * (shape[1] - 1)
    assert create_observations(sklar.pseudo_obs(table), None).is_censored_column.tolist() == flags
    assert RankTable.from_table(table).find_discrete_columns().tolist() == flags


def test_lower_keeps_tied_values_exact():
    u = sample_midranks(3)
    fit = sklar.fit_copula(u, sklar.Gaussian, lower=u)
    assert fit.loglik == pytest.approx(fit.model.logpdf(u).sum())


def test_a_vine_fit_lists_its_coarse_conditioning_columns():
    edge = sklar.Gaussian(CORRELATION)
    vine = sklar.Vine([[(0, 1, edge), (1, 2, edge)], [(0, 2, edge)]])
    table = vine.sample(500, rng=0)
    table[:, 1] = table[:, 1] > 0.5
    assert sklar.fit_vine(sklar.pseudo_obs(table), [sklar.Gaussian], structure=vine).coarse == (1,)
