"""Margins against SciPy, high precision and exact kernel sums."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sklar.margins import EmpiricalMargin, KernelDensity, ParametricMargin, Rounded, Truncated, as_margin
from sklar.margins.families import FAMILIES


@pytest.mark.parametrize(
    "distribution",
    [
        stats.gamma(0.05),
        stats.gamma(300, loc=-7),
        stats.beta(0.2, 0.1),
        stats.t(1.5),
        stats.laplace(),
        stats.triang(0.3),
        stats.weibull_max(2),
        stats.poisson(40),
        stats.nbinom(0.3, 0.01),
    ],
    ids=lambda d: d.dist.name,
)
def test_tabulated_quantiles_match_scipy(distribution):
    p = np.r_[np.random.default_rng(0).random(6000), np.geomspace(1e-9, 0.5, 200)]
    margin = as_margin(distribution)
    np.testing.assert_allclose(margin.ppf(p), distribution.ppf(p), rtol=1e-10, atol=1e-13)
    np.testing.assert_allclose(margin.isf(p), distribution.isf(p), rtol=1e-10, atol=1e-13)


def test_far_upper_tails_keep_their_relative_accuracy():
    assert as_margin(stats.norm()).to_folded(30.0) == pytest.approx(
        -float(mpmath.ncdf(-30)), rel=1e-12, abs=0
    )
    counts = as_margin(stats.poisson(3))
    k = counts.isf(1e-40)
    assert counts.sf(k) <= 1e-40 < counts.sf_left(k)
    mass = mpmath.ncdf(-19.5) - mpmath.ncdf(-20.5)
    assert Rounded(stats.norm()).logpdf(20) == pytest.approx(float(mpmath.log(mass)), rel=1e-12)


@pytest.mark.parametrize(
    "distribution", [stats.norm([0.0, 1, 2]), stats.Normal(mu=[0.0, 1, 2]), stats.poisson([1.0, 2, 3])]
)
def test_array_parameters_broadcast(distribution):
    margin, x = as_margin(distribution), np.array([[0.0], [1], [4], [5]])
    assert margin.batch_shape == (3,)
    np.testing.assert_allclose(margin.cdf(x), distribution.cdf(x))
    np.testing.assert_allclose(margin.isf(margin.sf(x)), np.tile(x, 3), atol=1e-12)
    assert margin.sample(7, rng=0).shape == (7, 3)


@pytest.mark.parametrize(
    "invalid", [stats.gamma, stats.gamma(-1), "norm", stats.Normal, stats.multivariate_normal()]
)
def test_invalid_distribution_raises(invalid):
    with pytest.raises(ValueError, match="margin"):
        as_margin(invalid)


def test_scipy_margins_compare_by_value():
    assert as_margin(stats.t(4)) == as_margin(stats.t(df=4))
    assert as_margin(stats.t(4)) != as_margin(stats.t(4 + 1e-9))
    assert repr(as_margin(stats.gamma(2, scale=0.5))) == "gamma(a=2, scale=0.5)"


def test_kernel_density_is_the_weighted_kernel_sum():
    rng = np.random.default_rng(0)
    data, weights, x = rng.gamma(2, size=200), rng.random(200), np.linspace(-0.3, 6, 50)
    kernels, margin = stats.norm(data, 0.4), KernelDensity.fit(data, weights, bandwidth=0.4)
    np.testing.assert_allclose(margin.pdf(x), kernels.pdf(x[:, None]) @ weights / weights.sum(), rtol=3e-3)
    np.testing.assert_allclose(margin.cdf(x), kernels.cdf(x[:, None]) @ weights / weights.sum(), atol=3e-4)


def test_kernel_density_has_no_boundary_bias():
    margin = KernelDensity.fit(np.linspace(0, 1, 2000), lower=0, upper=1)
    np.testing.assert_allclose(margin.pdf([-0.01, 0, 0.5, 1, 1.01]), [0, 1, 1, 1, 0], atol=5e-3)


@pytest.mark.parametrize("outlier", [1e3, 1e12, 1e30])
def test_outlier_affects_the_kernel_density_only_by_its_weight(outlier):
    data = np.random.default_rng(0).normal(size=99)
    margin = KernelDensity.fit(np.r_[data, outlier], bandwidth=0.3)
    assert margin.nodes.size < 400
    assert margin.pdf(0.0) == pytest.approx(0.99 * KernelDensity.fit(data, bandwidth=0.3).pdf(0.0), rel=1e-3)
    assert np.isfinite(margin.logpdf([outlier / 3, -1e9])).all()


def test_constant_column_requires_a_bandwidth():
    with pytest.raises(ValueError, match="min_bandwidth"):
        KernelDensity.fit([2, 2, 2])
    assert KernelDensity.fit([2, 2], min_bandwidth=0.5).pdf(2) == pytest.approx(
        2 * stats.norm.pdf(0), rel=5e-3
    )


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=30), st.floats(0.01, 100))
def test_any_sample_gives_proper_distributions(data, bandwidth):
    p = np.linspace(0.01, 0.99, 23)
    kernel_density = KernelDensity.fit(data, bandwidth=bandwidth)
    np.testing.assert_allclose(kernel_density.cdf(kernel_density.ppf(p)), p, atol=1e-6)
    np.testing.assert_allclose(EmpiricalMargin(data).cdf(data), stats.ecdf(data).cdf.evaluate(data))


@pytest.mark.parametrize("family", FAMILIES)
@given(data=st.data())
def test_closed_forms_match_scipy(family, data):
    ranges = {"loc": st.floats(-5, 5), "p": st.floats(0.01, 0.99)}
    names = list(FAMILIES[family].domains)
    margin = ParametricMargin(
        family, {name: data.draw(ranges.get(name, st.floats(0.7, 30))) for name in names}
    )
    reference, p = margin.to_scipy(), np.array([1e-5, 0.0123, 0.321, 0.789])
    x = np.r_[reference.ppf(p), reference.isf(p)]
    np.testing.assert_allclose(np.r_[margin.ppf(p), margin.isf(p)], x, rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(
        margin.logpdf(x), getattr(reference, "logpmf" if margin.whole else "logpdf")(x), rtol=1e-8, atol=1e-9
    )
    np.testing.assert_allclose([margin.cdf(x), margin.sf(x)], [reference.cdf(x), reference.sf(x)], rtol=1e-8)
    np.testing.assert_array_equal(margin.ppf([0, 1]), reference.support())
    np.testing.assert_array_equal(margin.cdf([-np.inf, np.inf]), [0, 1])


def test_truncation_far_in_a_tail_matches_scipy():
    margin, reference, x = Truncated(stats.norm(), 9, 12), stats.truncnorm(9, 12), np.array([9.01, 9.5, 11])
    np.testing.assert_allclose([margin.pdf(x), margin.sf(x)], [reference.pdf(x), reference.sf(x)], rtol=1e-10)
    np.testing.assert_allclose(margin.isf(reference.sf(x)), x, rtol=1e-12)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.gamma([0.5, 2], -3, 2),
        stats.beta(2, 3, loc=1, scale=4),
        stats.t(np.inf),
        stats.poisson(3, loc=2),
        stats.nbinom(3, 1.0),
        stats.lomax(2, 1),
        stats.expon(),
        stats.poisson(0),
    ],
    ids=lambda d: d.dist.name,
)
def test_closed_forms_of_scipy_margins_respect_loc_and_limiting_parameters(distribution):
    margin, x, p = as_margin(distribution), np.array([[-4.0], [0], [2], [4], [9]]), np.array([[0.1], [0.8]])
    density = distribution.pmf if margin.kind == "discrete" else distribution.pdf
    np.testing.assert_allclose([margin.pdf(x), margin.sf(x)], [density(x), distribution.sf(x)], rtol=1e-12)
    np.testing.assert_allclose(margin.ppf(p), distribution.ppf(p), rtol=1e-12)
