"""Margin selection on columns that imitate real data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sklar
from sklar.inference.margin_fit.likelihood import MarginLikelihood

ROW_COUNT = 800


def sample_lognormal(rng, mean=0.0):
    return rng.lognormal(mean, size=ROW_COUNT)


def sample_mask(rng, probability):
    return rng.random(ROW_COUNT) < probability


UNBOUNDED_COLUMNS = {
    "two groups": lambda rng: rng.normal(size=ROW_COUNT) + 20 * sample_mask(rng, 0.3),
    "heavy tail": lambda rng: rng.pareto(1.2, ROW_COUNT) + 1,
    "far outlier": lambda rng: np.r_[rng.normal(size=ROW_COUNT - 1), 1e9],
    "negative": lambda rng: -sample_lognormal(rng),
    "tiny": lambda rng: 1e-12 * sample_lognormal(rng),
    "far from zero": lambda rng: 1e12 + rng.normal(size=ROW_COUNT),
    "rainfall": lambda rng: (rng.gamma(0.7, 8, ROW_COUNT) * sample_mask(rng, 0.4)).round(1),
    "rare claims": lambda rng: sample_lognormal(rng) * sample_mask(rng, 0.02),
    "inflated counts": lambda rng: rng.poisson(6, ROW_COUNT) * sample_mask(rng, 0.6),
    "zipf": lambda rng: rng.zipf(2, ROW_COUNT),
    "signed counts": lambda rng: rng.poisson(2, ROW_COUNT) - rng.poisson(2, ROW_COUNT),
    "digit preference": lambda rng: np.where(
        sample_mask(rng, 0.4), sample_lognormal(rng, 4).round(-1), sample_lognormal(rng, 4).round()
    ),
    "thousands": lambda rng: sample_lognormal(rng, 9).round(-3),
    "thirds": lambda rng: rng.binomial(30, 0.4, ROW_COUNT) / 3,
    "float32": lambda rng: rng.normal(0, 3, ROW_COUNT).round(1).astype(np.float32),
    "coded": lambda rng: np.where(sample_mask(rng, 0.1), -99, sample_lognormal(rng)),
}
BOUNDED_COLUMNS = {
    "flag": lambda rng: sample_mask(rng, 0.03),
    "rating": lambda rng: rng.choice([1, 2, 3, 4, 5], ROW_COUNT, p=[0.1, 0.2, 0.45, 0.245, 0.005]),
    "scale from zero": lambda rng: rng.binomial(4, 0.5, ROW_COUNT),
    "class": lambda rng: rng.integers(0, 3, ROW_COUNT),
    "hour": lambda rng: rng.integers(0, 24, ROW_COUNT),
    "cap": lambda rng: np.minimum(sample_lognormal(rng), 3),
    "integer cap": lambda rng: np.minimum(sample_lognormal(rng, 10).round(), 50_001),
    "clipped proportion": lambda rng: np.clip(rng.normal(0.5, 0.4, ROW_COUNT), 0, 1),
    "percent": lambda rng: (100 * rng.beta(5, 1, ROW_COUNT)).round(),
}


def generate_column(name):
    return (UNBOUNDED_COLUMNS | BOUNDED_COLUMNS)[name](np.random.default_rng(1)).astype(float)


def assert_support_matches_data(margin, x):
    draws = margin.sample(20_000, rng=0)
    assert np.isfinite(draws).all()
    assert np.isfinite(margin.logpdf(x)).all()
    for predicate in (lambda v: v > 0, lambda v: v >= 0, lambda v: v <= 0, lambda v: (v >= 0) & (v <= 1)):
        assert predicate(draws).all() or not predicate(x).all()
    assert (draws % 1 == 0).all() or (x % 1).any() or np.abs(x).max() >= 1e15
    return draws


@pytest.mark.parametrize("name", UNBOUNDED_COLUMNS | BOUNDED_COLUMNS)
def test_samples_match_the_column(name):
    x = generate_column(name)
    margin = (choice := sklar.fit_margin(x)).margin
    assert stats.ks_2samp(x, assert_support_matches_data(margin, x), method="asymp").pvalue > 0.1
    assert bool(choice.notes) == (name == "far outlier")
    assert (margin.sf(x.max()) < 2e-9) == (name in BOUNDED_COLUMNS or name == "far outlier")


@given(
    st.lists(
        st.one_of(st.integers(-3, 40), st.floats(-1e4, 1e6).map(lambda v: round(v, 2)), st.floats(1e-6, 1)),
        min_size=1,
        max_size=15,
        unique=True,
    ),
    st.integers(10, 300),
    st.sampled_from([None, "semiparametric"]),
)
def test_the_margin_supports_every_observed_value(values, size, family):
    rng = np.random.default_rng(size)
    x = np.r_[values, rng.choice(values, size, p=rng.dirichlet(np.ones(len(values))))].astype(float)
    assert_support_matches_data(sklar.fit_margin(x, family).margin, x)


@pytest.mark.parametrize(
    "true_margin",
    [
        stats.norm(170, 10),
        stats.lognorm(1.5, scale=3),
        stats.gamma(0.4, scale=3),
        stats.t(3, 1, 2),
        stats.beta(0.5, 0.7),
        stats.poisson(3),
        stats.nbinom(3, 0.4),
    ],
    ids=lambda true_margin: true_margin.dist.name,
)
def test_the_true_family_is_selected(true_margin):
    choice = sklar.fit_margin(true_margin.rvs(5000, random_state=0))
    assert choice.family == true_margin.dist.name
    x = true_margin.ppf([0.01, 0.5, 0.99])
    np.testing.assert_allclose(choice.margin.cdf(x), true_margin.cdf(x), rtol=0.25)


def test_the_tail_extrapolates_beyond_the_sample_maximum():
    rng = np.random.default_rng(0)
    floods = stats.genpareto(0.3, loc=40, scale=10)
    x = np.r_[rng.uniform(5, 15, 3000), floods.rvs(3000, random_state=rng)]
    choice = sklar.fit_margin(x)
    assert choice.family == "semiparametric"
    assert 0.2 < choice.margin.sf(floods.isf(2e-5)) / 1e-5 < 5
    assert choice.margin.cdf(39) - choice.margin.cdf(16) < 1e-3


@pytest.mark.parametrize("family", ["gamma", "weibull", stats.lognorm, "fisk", "invgauss"])
def test_a_named_family_reaches_the_maximum_likelihood(family):
    x = np.random.default_rng(0).gamma(2, 3, 500)
    choice = sklar.fit_margin(x, family)
    scipy_family = getattr(stats, choice.family)
    assert choice.margin.logpdf(x).sum() == pytest.approx(
        scipy_family(*scipy_family.fit(x, floc=0)).logpdf(x).sum(), abs=1e-4
    )


@pytest.mark.parametrize(("threshold", "scale"), [(65, 26), (0, 26), (-40, 26), (3e6, 1e5), (0.002, 1e-4)])
def test_genpareto_finds_the_threshold(threshold, scale):
    x = stats.genpareto(0.2, threshold, scale).ppf((np.arange(154) + 0.5) / 154)
    margin = sklar.fit_margin(x, "genpareto").margin
    assert margin.support()[0] == threshold
    assert margin.params["c"] == pytest.approx(0.2, abs=0.02)


def test_genpareto_does_not_store_the_minimum():
    x = stats.genpareto(0.2, 61.2345, 26).rvs(300, random_state=0)
    assert x.min() - 1 < sklar.fit_margin(x, stats.genpareto).margin.support()[0] < x.min()


@pytest.mark.parametrize("round_values", [np.round, np.ceil])
def test_genpareto_fits_rounded_exceedances(round_values):
    x = round_values(stats.genpareto(0.2, 65, 10).ppf((np.arange(500) + 0.5) / 500))
    margin = sklar.fit_margin(x, "genpareto").margin
    assert margin.pdf(x.min()) == pytest.approx(np.mean(x == x.min()), rel=0.1)
    assert margin.sf(110) == pytest.approx(np.mean(x > 110), rel=0.1)


def test_a_named_family_keeps_zeros_and_integers():
    x = generate_column("rare claims")
    assert sklar.fit_margin(x, "lognormal").margin.pdf(0) == pytest.approx((x == 0).mean())
    assert sklar.fit_margin(generate_column("digit preference"), "gamma").margin.whole
    assert_support_matches_data(
        sklar.fit_margin(generate_column("percent"), "kernel").margin, generate_column("percent")
    )


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("gamma", "outside the support"),
        ("poisson", "outside the support"),
        ("gama", "one of"),
        (stats.expon(), "outside the support"),
    ],
)
def test_an_incompatible_family_is_rejected(family, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_margin(generate_column("coded"), family)


@pytest.mark.parametrize("true_margin", [stats.weibull_min(1.5, scale=10), stats.dgamma(4, loc=30)])
def test_censored_values_are_redistributed(true_margin):
    rng = np.random.default_rng(0)
    x, limits = (
        true_margin.rvs(2000, random_state=rng),
        true_margin.ppf(rng.uniform(0.2, 1, 2000)).clip(max=true_margin.ppf(0.9)),
    )
    margin = sklar.fit_margin(np.minimum(x, limits), censored=x > limits).margin
    p = np.array([0.1, 0.4, 0.7, 0.88])
    np.testing.assert_allclose(margin.cdf(true_margin.ppf(p)), p, atol=0.03)
    assert margin.sf(true_margin.ppf(0.95)) > 0.01


@pytest.mark.parametrize("size", [30, 340, 5000])
def test_a_coarse_step_is_kept_however_few_the_ties(size):
    x = np.random.default_rng(0).normal(44, 5, size)
    draws = sklar.fit_margin(x.round(1)).margin.sample(100, rng=0)
    np.testing.assert_array_equal(draws, draws.round(1))
    assert sklar.fit_margin(x.round(4)).margin.kind == "continuous"


@pytest.mark.parametrize(
    "distribution",
    [stats.lognorm(1), stats.truncnorm(-0.7, 9, loc=0.7), stats.t(3), stats.beta(2, 5), stats.nbinom(3, 0.2)],
    ids=lambda distribution: distribution.dist.name,
)
def test_stopping_searches_early_does_not_change_the_family(distribution, monkeypatch):
    columns = [distribution.rvs(size, random_state=size).round(2) for size in (40, 600)]
    actual = [sklar.fit_margin(x).family for x in columns]
    monkeypatch.setattr(
        MarginLikelihood, "maximize_if_viable", lambda self, tolerance, *_: self.maximize(tolerance)
    )
    assert actual == [sklar.fit_margin(x).family for x in columns]
