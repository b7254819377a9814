"""Margins that describe how a quantity was recorded, against direct simulation and summation."""

import numpy as np
import pytest
from scipy import integrate, stats

from sklar.margins import Extended, Heaped, Quantized, Rounded


def test_heaped_masses_are_those_of_the_mixture_of_roundings():
    base = stats.norm(50, 8)
    x = np.arange(30.0, 71.0)
    expected = sum(
        weight * (x % step == 0) * (base.cdf(x + step / 2) - base.cdf(x - step / 2))
        for step, weight in [(1, 0.5), (5, 0.3), (10, 0.2)]
    )
    np.testing.assert_allclose(Heaped(Rounded(base), [5, 10], [0.3, 0.2]).pdf(x), expected, rtol=0.01)


def test_heaping_keeps_the_tails_of_the_base():
    base = Rounded(stats.lognorm(1.5, scale=5000), lower=1)
    margin = Heaped(base, [1000, 5000], [0.5, 0.4])
    np.testing.assert_allclose(margin.cdf([20, 400]), base.cdf([20, 400]), rtol=1e-6)
    np.testing.assert_allclose(margin.sf([1e7, 1e9]), base.sf([1e7, 1e9]), rtol=1e-6)


def test_quantized_is_continuous_and_samples_exact_decimals():
    base = stats.gamma(0.9, scale=40)
    margin = Quantized(base, 0.01)
    draws = margin.sample(5000, rng=0)
    assert margin.kind == "continuous"
    assert draws.tolist() == [float(f"{x:.2f}") for x in draws]
    assert margin.pdf(12.345) == pytest.approx(base.pdf(12.345))
    assert np.isfinite(margin.logpdf(0))


def test_the_tails_of_extended_have_a_negligible_probability():
    discrete = Extended(stats.randint(3, 8), 2, 1, lower=0, upper=50)
    assert discrete.pdf(np.arange(3)).sum() == pytest.approx(1e-9, rel=1e-9, abs=0)
    assert discrete.pdf(np.arange(8, 51)).sum() == pytest.approx(1e-9, rel=1e-9, abs=0)
    assert discrete.pdf([-1, 8.5, 51]).tolist() == [0, 0, 0]
    assert discrete.isf(0.999 * discrete.sf_left(12)) == 12
    continuous = Extended(stats.uniform(), 2, upper=9)
    assert integrate.quad(lambda x: 1e9 * continuous.pdf(x), 1, 9)[0] == pytest.approx(1)
    assert np.isfinite(continuous.logpdf(-1e30))


@pytest.mark.parametrize(
    ("create_margin", "message"),
    [
        (lambda: Heaped(stats.norm(), [0], [0.5]), "steps must be"),
        (lambda: Heaped(stats.norm(), [1, 2], [0.5, 0.5]), "sum to less than 1"),
        (lambda: Heaped(stats.norm(50), [100], [0.5]), "no multiple"),
        (lambda: Extended(stats.uniform(), 0), "scale must be positive"),
        (lambda: Quantized(stats.poisson(2)), "continuous"),
    ],
)
def test_invalid_arguments_are_rejected(create_margin, message):
    with pytest.raises(ValueError, match=message):
        create_margin()
