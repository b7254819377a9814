"""Margins that SciPy evaluates by root finding, quadrature or summation, and the lookup tables for them."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import sklar
from sklar.margins import EmpiricalMargin, ParametricMargin, SciPyMargin, as_margin

LEVELS = np.r_[np.random.default_rng(0).random(300), 1e-6, 1e-4]


class Quartic(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-(x**4)) / (2 * special.gamma(1.25))


class CountedLogistic(stats.rv_continuous):
    evaluation_count = 0

    def _cdf(self, x):
        CountedLogistic.evaluation_count += x.size
        return special.expit(x)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.exponnorm(1.5),
        stats.foldnorm(1, loc=-3),
        stats.norminvgauss(1.25, 0.5),
        stats.Mixture([stats.Normal(), stats.Normal(mu=6, sigma=0.3)], weights=[0.7, 0.3]),
    ],
    ids=["exponnorm", "foldnorm", "norminvgauss", "mixture"],
)
def test_quantiles_without_a_formula_invert_the_cdf(distribution):
    x = as_margin(distribution).ppf(LEVELS)
    np.testing.assert_allclose(distribution.cdf(x[-30:]), LEVELS[-30:], rtol=1e-7)


def test_quantiles_from_a_density_alone():
    np.testing.assert_allclose(as_margin(Quartic()).isf(LEVELS), stats.gennorm(4).isf(LEVELS), atol=1e-7)


def test_large_sample_needs_few_cdf_evaluations():
    CountedLogistic.evaluation_count = 0
    draws = as_margin(CountedLogistic()).sample(200_000, rng=0)
    assert CountedLogistic.evaluation_count < 5000
    np.testing.assert_allclose(draws, as_margin(stats.logistic).sample(200_000, rng=0), atol=1e-6)


@pytest.mark.parametrize("parameterization", ["S0", "S1"])
@pytest.mark.parametrize(("alpha", "beta"), [(1.8, -0.5), (1.1, 0.3), (0.7, 0.5)])
def test_stable_tails_continue_where_scipy_returns_zero(alpha, beta, parameterization):
    distribution = stats.levy_stable(alpha, beta, loc=1, scale=2)
    distribution.parameterization = parameterization
    margin = as_margin(distribution)
    for side, tail, quantile in ((-1, margin.cdf, margin.ppf), (1, margin.sf, margin.isf)):
        near, far = tail(side * np.array([2999.5, 3000.5]))
        assert near - far == pytest.approx(distribution.pdf(side * 3000), rel=1e-6, abs=0)
        assert tail(quantile(1e-20)) == pytest.approx(1e-20, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.betabinom(60, 2.3, 0.6),
        stats.betanbinom(5, 9.3, 1, loc=2),
        stats.logser(0.9),
        stats.poisson_binom([0.1, 0.6, 0.7]),
        stats.skellam(15, 8),
    ],
    ids=lambda d: d.dist.name,
)
def test_cumulative_masses_match_scipy(distribution):
    margin = as_margin(distribution)
    x = margin.ppf(LEVELS)
    np.testing.assert_array_equal(x[-10:], distribution.ppf(LEVELS[-10:]))
    np.testing.assert_array_equal(margin.ppf(LEVELS[-10:]), x[-10:])
    np.testing.assert_allclose(margin.cdf(x), distribution.cdf(x), rtol=1e-12)


def test_discrete_power_tail_is_extrapolated():
    margin, k = as_margin(stats.zipf(1.5)), np.array([10, 1e4, 1e6, 1e15])
    expected = [float(mpmath.zeta(1.5, int(n) + 1) / mpmath.zeta(1.5)) for n in k]
    np.testing.assert_allclose(margin.sf(k), expected, rtol=2e-5)
    assert margin.isf(expected[-1]) == pytest.approx(1e15, rel=1e-4)


def test_quantiles_of_very_large_counts():
    assert (as_margin(stats.poisson(1e14)).isf(0.16) - 1e14) / 1e7 == pytest.approx(
        stats.norm.isf(0.16), abs=1e-3
    )


def test_masked_entries_are_missing():
    masked = np.ma.masked_array([1.0, 2.0], [False, True])
    np.testing.assert_array_equal(np.isnan(as_margin(stats.norm).cdf(masked)), [False, True])
    with pytest.raises(ValueError, match="missing"):
        EmpiricalMargin(masked)


def test_invalid_margins_and_sample_sizes_raise():
    margin = ParametricMargin("expon", {"scale": 1})
    with pytest.raises(ValueError, match="already"):
        SciPyMargin(margin)
    with pytest.raises(ValueError, match="limit"):
        margin.sample(10**12)
    with pytest.raises(ValueError, match="broadcast"):
        ParametricMargin("norm", {"loc": [1, 2], "scale": [1, 2, 3]})


@pytest.mark.parametrize(
    "mixture",
    [
        stats.Mixture([stats.Normal(), stats.Normal(mu=0.37, sigma=1e-4)], weights=[0.7, 0.3]),
        stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=2, b=3)]),
    ],
)
def test_lookup_tables_resolve_narrow_peaks_and_gaps(mixture):
    p = np.random.default_rng(0).random(6000)
    x = as_margin(mixture).ppf(p)
    assert mixture.cdf(x) == pytest.approx(p, abs=1e-7)
    joint = sklar.Joint(sklar.Independence(2), [mixture, mixture])
    assert joint.logpdf(np.c_[x, x]) == pytest.approx(2 * mixture.logpdf(x), abs=1e-9)


@pytest.mark.slow
def test_quantiles_of_a_slowly_converging_power_tail():
    distribution = stats.betanbinom(200, 3, 500)
    median = as_margin(distribution).ppf(0.5)
    below = distribution.pmf(np.arange(median)).sum()
    assert below < 0.5 <= below + distribution.pmf(median)


def test_overflowing_pmf_raises():
    class OverflowingPoisson(stats.rv_discrete):
        def _pmf(self, k):
            return 300.0**k * np.exp(-300) / special.factorial(k)

    with pytest.raises(ValueError, match="overflows"):
        as_margin(OverflowingPoisson(b=2000)()).ppf(0.5)
