"""Queries on a few columns of many, on many conditions, and on extreme orthants."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import sklar
from benchmarks.areas._gaussian_truth import gaussian_vine, random_correlation
from sklar import Joint
from sklar.margins import PointMasses, Rounded

CORR = random_correlation(8, 6, noise=0.05)
NORMAL = Joint(sklar.Gaussian(corr=CORR), [stats.norm()] * 8)


@pytest.mark.parametrize("given", [None, {3: 0.97}, {3: 0.6, 5: (0.9, None), 7: (None, 0.8), 9: (0.2, 0.9)}])
@pytest.mark.parametrize(
    "copula",
    [sklar.Gumbel(2, dim=30), sklar.Clayton(2, dim=30).rotate(180), sklar.Frank(5, dim=30)],
    ids=["gumbel", "survival clayton", "frank"],
)
def test_high_dimensional_archimedean_sample_matches_probability(copula, given):
    u = copula.sample(10_000, rng=0, quasi=given is None, given=given)
    for upper in ({0: 0.8}, {5: 0.95}, {7: 0.6, 1: 0.8}, {9: 0.7}):
        p = copula.probability(upper=upper, given=given)
        fraction = np.all([u[:, j] <= bound for j, bound in upper.items()], axis=0).mean()
        assert fraction == pytest.approx(p, abs=4 * (p * (1 - p) / len(u)) ** 0.5)


def test_rare_condition_falls_back_from_frailty_to_sequential_sampling():
    copula, given = sklar.Gumbel(2, dim=14), {0: 1 - 1e-9}
    level = np.median(copula.sample(2000, rng=0, given=given)[:, 5])
    assert copula.probability(upper={5: level}, given=given) == pytest.approx(0.5, abs=0.05)


def test_extreme_orthant_probability_agrees_for_gaussian_and_its_vine():
    """The reference is a product quadrature rule on three normal scores, with nodes clustered at the corner."""
    level, cov = 4.3, CORR[np.ix_([0, 5, 3], [0, 5, 3])] - np.outer(*[CORR[1, [0, 5, 3]]] * 2)
    nodes, weights = np.polynomial.legendre.leggauss(40)
    steps, weights = (nodes + 1) ** 2, weights * 2 * (nodes + 1)
    points = np.stack(np.meshgrid(*[level + steps] * 3), axis=-1)
    density = stats.multivariate_normal(3.1 * CORR[1, [0, 5, 3]], cov).pdf(points)
    expected = density @ weights @ weights @ weights
    for model in (NORMAL, Joint(gaussian_vine(CORR), NORMAL.margins)):
        probability = model.probability(dict.fromkeys([0, 5, 3], level), given={1: 3.1})
        assert probability == pytest.approx(expected, rel=5e-3, abs=0)


def test_tail_dependence_of_nonadjacent_vine_columns():
    vine = sklar.Vine.d_vine([[sklar.Gumbel(2), sklar.Frank(5)]])
    assert vine.marginal([2, 0]).tail_dependence() == pytest.approx((0, 0), abs=5e-3)


def test_risk_of_a_column_subset_matches_the_normal_sum():
    risk = NORMAL.risk({6: 1, 2: -2}, n=2**14)
    expected = stats.norm.isf(0.01) * (5 - 4 * CORR[2, 6]) ** 0.5
    assert risk.value_at_risk == pytest.approx(expected, abs=4 * risk.value_at_risk_stderr)


def test_conditional_means_span_several_blocks():
    x = np.linspace(-2, 2, 800).reshape(2, 400)
    np.testing.assert_allclose(NORMAL.mean({1: x}), x[..., None] * CORR[1], atol=1e-9)


def test_unqueried_margin_contributes_its_batch_shape():
    model = Joint(sklar.Frank(3), [stats.norm(), stats.norm([0, 1, 2])])
    assert model.probability({0: 0}).tolist() == [0.5] * 3


def test_oversized_broadcast_is_rejected():
    row, column = np.zeros(10**5), np.zeros((10**5, 1))
    for query in (
        lambda: NORMAL.probability({0: row, 1: column}),
        lambda: NORMAL.sample(1, given={0: row, 1: column}),
        lambda: NORMAL.quantile(row, given={0: column}),
    ):
        with pytest.raises(ValueError, match="several calls"):
            query()


def test_off_grid_value_of_a_rounded_column_conditions_on_its_bin():
    margin = PointMasses([0.123], [0.2], Rounded(stats.norm(), 0.1))
    model = Joint(sklar.Frank(4), [margin, stats.norm()])
    off_grid, on_grid, atom, step = model.probability({1: 0}, given={0: np.array([0.52, 0.5, 0.123, 0.1])})
    assert off_grid == on_grid
    assert atom > step


def test_impute_keeps_a_polars_integer_dtype():
    model = Joint(sklar.Frank(4), [stats.norm(), stats.poisson(3)], ["x", "k"])
    imputed = model.impute(pl.DataFrame({"x": [0.0, 1.0], "k": [None, 2]}))
    assert (imputed["k"].dtype, imputed["k"].to_list()) == (pl.Int64, [3, 2])


def test_imputed_draws_are_independent_of_thread_count(monkeypatch):
    x = NORMAL.sample(2500, rng=0)
    x[:, 2], imputed = np.nan, []
    for threads in "12":
        monkeypatch.setenv("SKLAR_NUM_THREADS", threads)
        imputed.append(NORMAL.impute(x, "draw", rng=1))
    np.testing.assert_array_equal(*imputed)
    assert imputed[0][:, 2].std() == pytest.approx(1, abs=0.06)
