"""Conditions that leave two separate modes give each its probability."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar


def test_given_square_has_both_roots_in_proportion_to_their_density():
    x = np.random.default_rng(0).normal(0.3, 1, 600)
    model = sklar.fit(pd.DataFrame({"x": x, "y": x**2})).model
    densities = np.exp(model.logpdf({"x": np.array([-1.5, 1.5]), "y": 2.25}))
    draws = model.sample(2000, rng=0, given={"y": 2.25}).x
    np.testing.assert_allclose(draws.abs(), 1.5, rtol=1e-6)
    assert (draws > 0).mean() == pytest.approx(densities[1] / densities.sum(), abs=0.03)
    rows = model.sample(20_000, rng=0)
    assert model.probability(lower={"x": 0}, given={"y": (1, 4)}) == pytest.approx(
        (rows.x[rows.y.between(1, 4)] > 0).mean(), abs=0.02
    )
    assert model.probability(lower={"y": 1}) == pytest.approx((rows.y > 1).mean(), abs=0.015)


def test_opposite_extremes_give_symmetric_modes_equal_shares():
    model = sklar.Joint(sklar.Vine.d_vine([[sklar.Student(0.95, 4)] * 2]), [stats.norm()] * 3)
    draws = model.sample(1000, rng=0, given={0: -3.1, 2: 3.1})[:, 1]
    assert (draws > 0).mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("rho", "nu", "first", "last"), [(0.9, 3, -2.3, 2.3), (0.95, 3, 2.5, -3)])
def test_quantiles_and_imputations_cover_both_modes(rho, nu, first, last):
    model = sklar.Joint(
        sklar.Vine.d_vine([[sklar.Student(rho, nu), sklar.Student(0.9, 4)]]), [stats.norm()] * 3
    )
    grid, levels = np.linspace(-8, 8, 4001), [0.1, 0.3, 0.7, 0.9]
    cdf = model.pdf({0: first, 1: grid, 2: last}).cumsum()
    cdf /= cdf[-1]
    quantiles = model.quantile(levels, {0: first, 2: last}, columns=1)[:, 0]
    assert np.interp(quantiles, grid, cdf) == pytest.approx(levels, abs=0.01)
    draws = model.impute(np.tile([first, np.nan, last], (400, 1)), "draw", rng=0)[:, 1]
    assert (draws < 0).mean() == pytest.approx(np.interp(0, grid, cdf), abs=0.1)


def test_imputed_draws_give_a_mild_contradiction_its_rarer_mode():
    model = sklar.Joint(
        sklar.Vine.d_vine([[sklar.Student(0.97, 3), sklar.Student(0.9, 4)]]), [stats.norm()] * 3
    )
    grid = np.linspace(-8, 8, 4001)
    densities = model.pdf({0: -2, 1: grid, 2: 0.3})
    draws = model.impute(np.tile([-2, np.nan, 0.3], (3000, 1)), "draw", rng=0)[:, 1]
    assert (draws > -0.85).mean() == pytest.approx(densities[grid > -0.85].sum() / densities.sum(), abs=0.02)
