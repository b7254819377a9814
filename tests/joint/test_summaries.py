"""Means, quantiles, imputation, risk and return periods."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import sklar
from benchmarks.areas._gaussian_truth import conditional_normal, gaussian_vine, random_correlation
from sklar import Joint

CORR = random_correlation(3, 4)
NORMAL = Joint(sklar.Gaussian(corr=CORR), [stats.norm()] * 3, list("abc"))
VINE = Joint(gaussian_vine(CORR), [stats.norm()] * 3, list("abc"))


@pytest.mark.parametrize(("model", "tolerance"), [(NORMAL, 1e-10), (VINE, 0.04)], ids=["full", "vine"])
def test_means_and_quantiles_given_values(model, tolerance):
    _, (mean,), ((variance,),) = conditional_normal(CORR, {0: 3, 2: -1})
    given, levels = {"a": 3, "c": -1}, [0.05, 0.5, 0.9]
    assert model.mean(given).to_dict() == pytest.approx({"a": 3, "b": mean, "c": -1}, abs=tolerance / 3)
    table = model.quantile(levels, given)
    assert table.index.tolist() == levels
    assert table["b"].tolist() == pytest.approx(stats.norm(mean, variance**0.5).ppf(levels), abs=tolerance)


def test_mean_given_a_range_matches_the_truncated_normal():
    expected = stats.truncnorm(2, np.inf).mean() * CORR[0]
    assert NORMAL.mean({"a": (2, None)}).to_numpy() == pytest.approx(expected, abs=3e-4)


def test_extreme_quantiles_are_the_ends_of_the_support():
    ends = NORMAL.quantile([0, 1], {"a": (2, 3)})
    assert [*ends["a"], *ends["b"]] == pytest.approx([2, 3, -np.inf, np.inf], rel=1e-14)
    assert NORMAL.quantile(0, {"a": 2})["b"] == -np.inf


def test_means_of_heavy_tails_and_counts():
    margins = [stats.pareto(1.1), stats.lognorm(3), stats.poisson(3.3), stats.pareto(1), stats.cauchy()]
    means = Joint(sklar.Independence(5), margins).mean()
    assert means == pytest.approx([11, np.exp(4.5), 3.3, np.inf, np.nan], rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("method", ["mean", "median"])
def test_imputation_matches_regression_and_preserves_observed_values(method):
    table = pd.DataFrame({"c": [1, np.nan, 2], "b": [np.nan, np.nan, 0], "a": [2, 1, 1], "id": list("xyz")})
    before = table.copy()
    imputed = NORMAL.impute(table, method)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(imputed[["a", "id"]], table[["a", "id"]])
    assert imputed["b"].tolist() == pytest.approx(
        [conditional_normal(CORR, {0: 2, 2: 1})[1][0], CORR[0, 1], 0]
    )
    assert imputed["c"].tolist() == pytest.approx([1, CORR[0, 2], 2])
    polars = NORMAL.impute(pl.DataFrame(table.to_dict("list")), method)
    assert polars["b"].to_list() == imputed["b"].tolist()


def test_imputation_preserves_a_nullable_integer_dtype():
    model = Joint(sklar.Gumbel(3), [stats.poisson(4), stats.norm()], ["n", "x"])
    table = pd.DataFrame({"n": pd.array([None, 2], dtype="Int64"), "x": [0.0, np.nan]})
    assert model.impute(table)["n"].tolist() == [4, 2]
    assert model.impute(table)["n"].dtype == "Int64"


@pytest.mark.parametrize("model", [NORMAL, VINE], ids=["full", "vine"])
def test_imputed_draws_preserve_the_joint_distribution(model):
    rows = NORMAL.sample(2500, rng=0).to_numpy()
    incomplete = np.where(np.random.default_rng(1).random(rows.shape) < 0.5, np.nan, rows)
    assert np.cov(model.impute(incomplete, "draw", rng=2).T) == pytest.approx(CORR, abs=0.1)


def test_risk_of_a_normal_sum_is_within_its_standard_errors():
    weights, levels = np.array([1, -2, 0.5]), np.array([0.9, 0.99])
    std, z = np.sqrt(weights @ CORR @ weights), stats.norm.ppf(levels)
    risks = [NORMAL.risk(weights, levels, n=2**14, rng=seed) for seed in range(8)]
    for name, expected in [("value_at_risk", z), ("expected_shortfall", stats.norm.pdf(z) / (1 - levels))]:
        errors = [(getattr(risk, name) - std * expected) / getattr(risk, f"{name}_stderr") for risk in risks]
        assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.8
    assert "expected shortfall" in repr(risks[0])


def test_conditional_risk():
    risk = NORMAL.risk({"a": 1, "b": 1}, 0.95, given={"a": 3}, n=2**14)
    expected = stats.norm(3 + 3 * CORR[0, 1], np.sqrt(1 - CORR[0, 1] ** 2)).ppf(0.95)
    assert risk.value_at_risk == pytest.approx(expected, abs=2e-3)


def test_expected_shortfall_splits_an_atom():
    risk = Joint(sklar.Independence(), [stats.bernoulli(0.1)] * 2).risk(level=0.95, n=2**14)
    assert (risk.value_at_risk, risk.expected_shortfall) == pytest.approx((1, 1.2), abs=0.01)


def test_infinite_mean_gives_infinite_expected_shortfall():
    model = Joint(sklar.Frank(2), [stats.pareto(0.8), stats.norm()])
    assert model.risk(n=2**13).expected_shortfall == np.inf
    assert model.risk([-1, 1], n=2**13).expected_shortfall < 2


def test_return_periods_of_a_gumbel_pair():
    copula, u = sklar.Gumbel(2), np.array([[0.99, 0.95], [0.3, 0.2]])
    model, t = Joint(copula, [stats.uniform()] * 2), copula.cdf(u)
    probabilities = {"and": 1 - u.sum(axis=1) + t, "or": 1 - t, "kendall": 1 - t + t * np.log(t) / 2}
    for kind, probability in probabilities.items():
        assert model.return_period(u, kind, events_per_year=2.5) == pytest.approx(
            1 / (2.5 * probability), rel=1e-7
        )


def test_return_periods_in_the_far_tail():
    model, q = Joint(sklar.Gumbel(2), [stats.expon()] * 2), np.exp(-60)
    assert model.return_period([60, 60], "or") == pytest.approx(1 / (2**0.5 * q), rel=1e-7)
    assert model.return_period([60, 60], "kendall") == pytest.approx(2 / (2**0.5 * q), rel=1e-6)
    assert model.return_period({1: 60}, "kendall") == pytest.approx(1 / q)


def test_kendall_period_of_three_columns_by_formula_and_simulation():
    expected = 1 / stats.gamma(3).cdf(-3 * np.log(0.95))
    for copula, tolerance in [(sklar.Independence(3), 1e-9), (sklar.Gaussian(0, dim=3), 0.05)]:
        model = Joint(copula, [stats.uniform()] * 3)
        assert model.return_period([0.95] * 3, "kendall") == pytest.approx(expected, rel=tolerance)


def test_return_periods_of_a_pair_outside_the_first_vine_tree():
    for kind, tolerance in [("and", 1e-4), ("or", 1e-4), ("kendall", 0.05)]:
        expected = NORMAL.return_period({"c": 3, "a": 2}, kind)
        assert VINE.return_period({"c": 3, "a": 2}, kind) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("margin", [stats.poisson(2), stats.norm(2)], ids=["counts", "continuous"])
def test_kendall_period_matches_empirical_frequency(margin):
    model = Joint(sklar.Gumbel(1.5, dim=3), [margin] * 3)
    frequency = np.mean(model.cdf(model.sample(50_000, rng=0)) > model.cdf([3, 3, 2]) + 1e-12)
    assert model.return_period([3, 3, 2], "kendall") == pytest.approx(1 / frequency, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL.quantile(95), "q must lie between 0 and 1"),
        (lambda: NORMAL.impute([[0, 1, np.nan]], "mode"), "method must be"),
        (lambda: NORMAL.risk(level=99), "level must lie"),
        (lambda: NORMAL.risk([1, 2]), "weights must have shape"),
        (lambda: NORMAL.risk(level=1 - 1e-9), "lower the level"),
        (lambda: NORMAL.risk(given={"a": np.zeros(2)}), "one condition"),
        (lambda: NORMAL.return_period({}), "at least one column"),
        (lambda: NORMAL.return_period({"a": 1}, "both"), "kind must be"),
        (lambda: NORMAL.return_period({"a": 1}, events_per_year=0), "positive number"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dim", [2, 3])
def test_batched_kendall_periods_match_individual_ones(dim):
    thetas, levels = np.array([[1.5], [3]]), np.linspace(-1, 3, 3 * dim).reshape(3, dim)
    batched = Joint(sklar.Gumbel(thetas, dim=dim), [stats.norm()] * dim).return_period(levels, "kendall")
    for (theta,), periods in zip(thetas, batched, strict=True):
        model = Joint(sklar.Gumbel(theta, dim=dim), [stats.norm()] * dim)
        assert periods == pytest.approx([model.return_period(row, "kendall") for row in levels], rel=1e-9)


def test_risk_is_reproducible_by_default():
    assert NORMAL.risk(n=2**13).value_at_risk == NORMAL.risk(n=2**13, rng=0).value_at_risk


def test_conditions_in_a_frame_give_labelled_results_for_the_selected_columns():
    given = pd.DataFrame({"a": [3.0, 0.0], "c": [-1.0, 1.0]}, index=["p", "q"])
    expected = NORMAL.quantile([0.1, 0.9], {name: column.to_numpy() for name, column in given.items()})[
        ..., 1
    ]
    quantiles = VINE.quantile([0.1, 0.9], given, columns="b")
    assert (list(quantiles), list(quantiles.index)) == (
        ["b"],
        [(0.1, "p"), (0.1, "q"), (0.9, "p"), (0.9, "q")],
    )
    assert quantiles["b"].to_numpy() == pytest.approx(expected.ravel(), abs=0.01)
    assert VINE.mean(given, columns=["b"])["b"].to_dict() == pytest.approx(
        dict(zip("pq", expected.mean(axis=0), strict=True)), abs=0.01
    )
    imputed = NORMAL.impute({"a": "1,5", "b": np.nan, "c": np.nan}, columns="b")
    assert imputed == pytest.approx({"a": "1,5", "b": 1.5 * CORR[0, 1], "c": np.nan}, nan_ok=True)


@pytest.mark.parametrize(
    "copula", [sklar.Student(0.6, 3, dim=7), sklar.Clayton(2, dim=7)], ids=["student", "clayton"]
)
def test_many_patterns_of_missing_cells_agree_with_exact_conditionals(copula):
    model, rng = Joint(copula, [stats.norm()] * 7), np.random.default_rng(0)
    rows = model.sample(150, rng=rng)
    rows[rng.random(rows.shape) < [1, *[0.4] * 6]] = np.nan
    givens = [{j: value for j, value in enumerate(row) if not np.isnan(value)} for row in rows]
    exact = np.array(
        [model.quantile((np.arange(100) + 0.5) / 100, given, columns=0)[:, 0] for given in givens]
    )
    for method in ("mean", "median"):
        errors = (model.impute(rows, method)[:, 0] - getattr(np, method)(exact, axis=1)) / exact.std(axis=1)
        assert np.mean(errors**2) < 0.02
    draws = model.impute(rows, "draw", rng=1)[:, :1]
    assert stats.kstest((exact < draws).mean(axis=1), "uniform").pvalue > 0.01


@pytest.mark.filterwarnings("ignore:The sampler did not mix")  # no particle moves between the two modes
def test_contradictory_values_give_the_quantiles_and_samples_of_the_dominant_mode():
    model = Joint(sklar.Vine.d_vine([[sklar.Gumbel(3), sklar.Clayton(4)]]), [stats.norm()] * 3)
    grid, levels = np.linspace(-6, 6, 4001), [0.1, 0.5, 0.9]
    cumulative = model.pdf({0: 3.5, 1: grid, 2: -3}).cumsum()
    expected = np.interp(levels, cumulative / cumulative[-1], grid)
    assert model.quantile(levels, {0: 3.5, 2: -3}, n=2047, columns=1)[:, 0] == pytest.approx(
        expected, abs=0.03
    )
    draws = model.sample(1000, rng=0, given={0: 3.5, 2: -3})[:, 1]
    assert np.quantile(draws, levels) == pytest.approx(expected, abs=0.05)


def test_quantiles_given_several_atoms_match_the_filtered_sample():
    model = Joint(sklar.Gumbel(2, dim=3), [stats.bernoulli(0.3), stats.poisson(2), stats.norm()])
    rows, levels = model.sample(200_000, rng=0), [0.1, 0.5, 0.9]
    expected = np.quantile(rows[(rows[:, 0] == 1) & (rows[:, 1] == 3), 2], levels)
    assert model.quantile(levels, {0: 1, 1: 3}, columns=2)[:, 0] == pytest.approx(expected, abs=0.02)
