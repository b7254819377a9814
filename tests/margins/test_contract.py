"""The contract that every margin must satisfy."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats

from sklar.margins import (
    EmpiricalMargin,
    Extended,
    Heaped,
    KernelDensity,
    ParametricMargin,
    ParetoTail,
    PointMasses,
    Rounded,
    Semiparametric,
    Shifted,
    Truncated,
    Weekly,
    as_margin,
)
from sklar.margins.contaminated import ContaminatedMargin

DATA = np.random.default_rng(0).gamma(2, size=300)
CONTINUOUS = {
    "old style": stats.gamma(2.5, scale=3),
    "unfrozen": stats.norm,
    "new style": stats.Normal(mu=1, sigma=2),
    "new transformed": stats.exp(stats.Normal()),
    "closed form": ParametricMargin("weibull_min", {"c": 1.5, "scale": 2}),
    "contaminated": ContaminatedMargin(as_margin(stats.norm(1, 2)), 0.05, 0.0, 3.0),
    "truncated": Truncated(stats.gamma(2), upper=3),
    "kernel": KernelDensity.fit(DATA),
    "kernel with bounds": KernelDensity.fit(DATA, DATA, lower=0, upper=40),
    "kernel with a gap": KernelDensity.fit(np.r_[DATA, DATA + 60], bandwidth=0.8),
    "semiparametric": Semiparametric(
        [1, 2, 2.5, 6], [0.1, 0.4, 0.7, 0.95], ParetoTail(0.5, bound=0), ParetoTail(2, 0.3)
    ),
    "soft floor": Extended(stats.gamma(1, loc=2), 0.5),
    "heavy tail past the median": Semiparametric([1, 2], [0.1, 0.3], ParetoTail(1, 0.2), ParetoTail(2)),
}
WITH_ATOMS = {
    "poisson": stats.poisson(3),
    "closed-form counts": ParametricMargin("nbinom", {"n": 2.5, "p": 0.3}),
    "truncated counts": Truncated(stats.poisson(2), 0.5, 7),
    "shifted": stats.binom(9, 0.4, loc=0.5),
    "explicit atoms": stats.rv_discrete(values=([0.5, 2, 7.25], [0.2, 0.5, 0.3])),
    "empirical": EmpiricalMargin(DATA.round()),
    "rounded": Rounded(stats.norm(1, 0.5), 0.1, lower=0),
    "rainfall": PointMasses([0], [0.6], stats.gamma(2)),
    "inner atoms": PointMasses([1, -0.5], [0.2, 0.1], stats.norm()),
    "new discrete": stats.Binomial(n=12, p=0.3),
    "heaped": Heaped(Rounded(stats.gamma(9, scale=0.5), 0.1), [0.5, 2], [0.3, 0.1], [4.2], [0.05]),
    "weekly": Weekly(Rounded(stats.norm(0, 5)), [1, 1, 2, 0.5, 1, 1, 1], 1),  # 0 is a midnight
    "heaped and continuous": Heaped(stats.norm(5, 2), [1], [0.5]),
    "soft cap": Extended(Rounded(stats.uniform(0.95, 2.1), 0.1), 1, 0.1, lower=0),
    "shifted grid": Shifted(Rounded(stats.norm(1, 0.5), 0.2), 0.1, decimals=1),
    "zero-inflated": PointMasses([0], [0.3], stats.poisson(4)),
}


def parametrize_margins(group):
    return pytest.mark.parametrize("margin", list(map(as_margin, group.values())), ids=list(group))


@parametrize_margins(CONTINUOUS)
def test_quantiles_invert_both_tails(margin):
    p = np.array([1e-30, 1e-9, 0.01, 0.2, 0.499, 0.5, 0.51, 0.9])
    np.testing.assert_allclose(margin.cdf(margin.ppf(p)), p, rtol=1e-8)
    reachable = p[p > (0 if np.isinf(margin.support()[1]) else 1e-10)]
    np.testing.assert_allclose(
        margin.sf(margin.isf(reachable)), reachable, rtol=1e-8, atol=2e-16 * np.isfinite(margin.support()[1])
    )


@parametrize_margins(CONTINUOUS)
def test_density_integrates_to_the_cdf(margin):
    x = np.linspace(*margin.ppf([0.02, 0.99]), 100_001)
    area = integrate.cumulative_trapezoid(margin.pdf(x), x, initial=0)
    np.testing.assert_allclose(area, margin.cdf(x) - 0.02, atol=3e-5)


@parametrize_margins(WITH_ATOMS)
def test_atoms_are_the_jumps_of_the_cdf(margin):
    x = np.unique(margin.sample(200, rng=0))
    atoms = x[margin.is_atom(x)]
    assert atoms.size == x.size if margin.kind == "discrete" else 0 < atoms.size < x.size
    np.testing.assert_allclose(margin.cdf(atoms) - margin.cdf_left(atoms), margin.pdf(atoms), atol=1e-14)
    np.testing.assert_allclose(margin.sf_left(atoms) - margin.sf(atoms), margin.pdf(atoms), atol=1e-14)
    np.testing.assert_allclose(margin.ppf(margin.cdf(x)), x, atol=1e-10)
    np.testing.assert_allclose(margin.isf(margin.sf(x)), x, atol=1e-10)
    assert not margin.is_atom(atoms + 0.013).any()
    np.testing.assert_array_equal(margin.cdf(atoms + 0.013), margin.cdf_left(atoms + 0.013))


@parametrize_margins(CONTINUOUS | WITH_ATOMS)
def test_samples_follow_the_cdf(margin):
    draws = margin.sample(40_000, rng=1)
    x = margin.ppf([0.05, 0.3, 0.5, 0.8, 0.97])
    np.testing.assert_allclose((draws[:, None] <= x).mean(axis=0), margin.cdf(x), atol=0.01)
    assert margin.whole == (draws % 1 == 0).all()


@parametrize_margins(CONTINUOUS | WITH_ATOMS)
def test_boundary_values_and_shapes(margin):
    np.testing.assert_array_equal(margin.cdf([-np.inf, np.nan, np.inf]), [0, np.nan, 1])
    np.testing.assert_array_equal(margin.sf_left([-np.inf, np.inf]), [1, 0])
    np.testing.assert_array_equal(margin.pdf([-np.inf, np.nan, np.inf]), [0, np.nan, 0])
    np.testing.assert_array_equal(margin.ppf([0, 1]), margin.support())
    assert margin.cdf(np.ones((2, 0))).shape == (2, 0)
    assert isinstance(margin.ppf(0.3), float)
    with pytest.raises(ValueError, match="between 0 and 1"):
        margin.ppf(1.5)


@parametrize_margins(CONTINUOUS | WITH_ATOMS)
def test_pickle_round_trip_after_use(margin):
    draws = margin.sample(6000, rng=0)
    copy = pickle.loads(pickle.dumps(margin))
    assert copy == margin
    np.testing.assert_array_equal(copy.sample(6000, rng=0), draws)


@parametrize_margins(WITH_ATOMS)
def test_large_inputs_agree_with_small_ones(margin):
    folded = np.r_[np.random.default_rng(0).random(5000) - 0.5, 1e-12, -1e-12, 0.0, -0.0]
    x = margin.from_folded(folded)
    np.testing.assert_allclose(x, np.hstack([margin.from_folded(part) for part in np.array_split(folded, 4)]))
    x[::2] += 0.013
    for left in (False, True):
        expected = np.hstack([margin.to_folded(part, left) for part in np.array_split(x, 4)])
        np.testing.assert_allclose(margin.to_folded(x, left), expected, rtol=1e-9)
