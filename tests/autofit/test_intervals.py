"""Intervals of fits, against exact posteriors and sampling errors. The benchmarks simulate their coverage."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar.margins import PointMasses, as_margin

PAIRS = sklar.Joint(sklar.Gaussian(0.9), {"a": stats.norm(), "b": stats.norm()}).sample(200, rng=0)


@pytest.fixture(scope="module")
def pair_fit():
    return sklar.fit(PAIRS, margins="norm", copulas=["gaussian"])


def test_interval_of_a_normal_mean_is_students():
    x = np.random.default_rng(0).normal(50, 3, 12)
    result = sklar.fit_margin(x, "norm").compute_interval(
        lambda margin: margin.params["loc"], replicates=1999
    )
    expected = stats.t.interval(0.95, 11, x.mean(), stats.sem(x))
    assert (result.lower, result.upper) == pytest.approx(expected, abs=0.3 * stats.sem(x))


def test_annual_maxima_have_an_interval_that_covers_other_families():
    maxima = stats.genextreme(-0.1, 100, 20).rvs(25, random_state=1)
    choice = sklar.fit_margin(maxima)
    result = choice.return_period(190)
    assert "genextreme" in repr(choice.sample_models())
    for family in ("gumbel", "gev", "lognormal"):
        assert result.lower < 1 / sklar.fit_margin(maxima, family).margin.sf(190) < result.upper
    assert "parameter and model uncertainty" in repr(result)


def test_gev_is_selected_unless_it_ends_near_the_record():
    levels = (np.arange(2000) + 0.5) / 2000
    heavy = sklar.fit_margin(stats.genextreme(-0.3, 0, 20).ppf(levels))
    assert heavy.family == "genextreme"
    assert " 0.30 " in repr(heavy)
    assert sklar.fit_margin(stats.genextreme(0.7, 0, 20).ppf(levels[40::80])).family != "genextreme"


@pytest.mark.slow
@pytest.mark.parametrize("family", [None, "empirical", "semiparametric"])
def test_probability_of_a_margin_has_the_binomial_error(family):
    x = PointMasses([0], [0.3], stats.gamma(2)).sample(400, rng=0).round(2)
    result = sklar.fit_margin(x, family).probability(lower=0.5)
    assert result.draws.std() == pytest.approx(
        np.sqrt(result.estimate * (1 - result.estimate) / 400), rel=0.25
    )


def test_errors_of_dependent_margins_are_dependent(pair_fit):
    means = np.array(
        [[margin.params["loc"] for margin in model.margins] for model in pair_fit.sample_models()]
    )
    assert means.sum(axis=1).std() == pytest.approx(stats.sem(PAIRS.sum(axis=1)), rel=0.15)
    rhos = pair_fit.compute_interval(lambda model: model.copula.rho).draws
    assert rhos.std() == pytest.approx((1 - pair_fit.copula.rho**2) / np.sqrt(200), rel=0.3)


def test_risk_separates_monte_carlo_error_from_the_interval(pair_fit):
    fit = sklar.fit_joint(PAIRS, sklar.Gaussian, "norm")
    results = [
        f.risk(level=0.9, n=2**14, replicates=9, confidence=0.8).value_at_risk for f in (fit, pair_fit)
    ]
    expected = PAIRS.sum(axis=1).std() * np.sqrt((1 + stats.norm.ppf(0.9) ** 2 / 2) / 200)
    for result in results:
        assert result.draws.std() == pytest.approx(expected, rel=0.6)
        assert result.monte_carlo_stderr < expected / 5
        assert "Monte Carlo stderr" in repr(result)


def test_quantiles_keep_their_labels_and_periods_invert_probabilities(pair_fit):
    result = pair_fit.quantile([0.1, 0.9], replicates=9, confidence=0.8)
    pd.testing.assert_frame_equal(result.estimate, pair_fit.model.quantile([0.1, 0.9]))
    assert ((result.lower < result.estimate) & (result.estimate < result.upper)).all(axis=None)
    period, probability = (
        query({"a": 2, "b": 2}, replicates=9, confidence=0.8)
        for query in (pair_fit.return_period, pair_fit.probability)
    )
    assert period.lower == pytest.approx(1 / probability.upper)


def test_models_do_not_depend_on_the_worker_count(pair_fit):
    with joblib.parallel_config(n_jobs=1):
        serial = pair_fit.sample_models(4, rng=1)
    assert serial == pair_fit.sample_models(4, rng=1)


def test_table_model_is_refitted():
    table = pd.DataFrame({"x": PAIRS["a"], "label": np.where(PAIRS["b"] > 0, "high", "low")})
    result = sklar.fit(table).probability(equal={"label": "high"}, replicates=9, confidence=0.8)
    assert result.draws.std() == pytest.approx(0.5 / np.sqrt(200), rel=0.6)


def test_missing_cells_widen_the_interval_of_their_column():
    rng = np.random.default_rng(0)
    table = sklar.Joint(sklar.Gaussian(0.7), {"x": stats.norm(), "y": stats.norm()}).sample(300, rng)
    table["y"] = table["y"].mask(rng.random(300) < stats.logistic.cdf(1.5 * table["x"]))
    fit = sklar.fit(table, margins="norm", copulas=["gaussian"])
    draws = fit.compute_interval(
        lambda model: [model.margins[1].ppf(0.5), model.copula.rho], replicates=39
    ).draws
    # The standard error of the regression estimator of the mean. With complete rows it would be 0.058.
    x = table.dropna()["x"]
    expected = np.sqrt(0.49 / 300 + 0.51 / x.size * (1 + (x.mean() - table["x"].mean()) ** 2 / x.var()))
    assert expected < draws[:, 0].std() < 1.7 * expected
    assert draws[:, 1].mean() == pytest.approx(fit.copula.rho, abs=0.03)


def test_too_few_replicates_are_refused(pair_fit):
    with pytest.raises(ValueError, match="at least 199"):
        pair_fit.probability({"a": 0}, confidence=0.99, replicates=50)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.poisson(3),
        stats.nbinom(2, 0.001),
        stats.lomax(1.135),
        stats.lomax(0.9),
        stats.genextreme([0.3, 0, -0.5]),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_mean_of_a_margin(distribution):
    np.testing.assert_allclose(as_margin(distribution).mean(), distribution.mean(), rtol=1e-5)


def test_mean_and_shortfall_with_atoms():
    assert PointMasses([50], [0.3], stats.uniform()).mean() == pytest.approx(15.35)
    risk = sklar.fit_margin([0, 1, 1, 0], stats.bernoulli(0.02)).risk(0.9)
    assert risk.expected_shortfall.estimate == pytest.approx(0.2)


def test_intervals_of_a_tail_in_no_family_are_as_wide_as_the_error_of_a_sample_quantile():
    truth, row_count = stats.burr12(3, 0.6), 500
    fits = (sklar.fit_margin(truth.rvs(row_count, random_state=seed)) for seed in range(7))
    intervals = [fit.compute_interval(lambda margin: margin.ppf(0.99), replicates=39) for fit in fits]
    stderr = np.sqrt(0.99 * 0.01 / row_count) / truth.pdf(truth.ppf(0.99))
    assert np.median([i.upper - i.lower for i in intervals]) == pytest.approx(2 * 1.96 * stderr, rel=0.3)
