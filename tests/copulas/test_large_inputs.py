"""The samplers and formulas that only large inputs reach, and the closed forms of Kendall's tau."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sklar
from sklar.copulas.archimedean import Archimedean
from sklar.numerics.folded import below

POINT_COUNT = 2**16
COPULAS = [
    *(sklar.Gaussian(rho) for rho in (-0.999999, 0.0, 0.6)),
    *(sklar.Student(rho, nu) for rho, nu in [(0.6, 4.5), (-0.9, 0.01), (0.3, 1e6)]),
    *(sklar.Frank(theta) for theta in (-599, -3, 0, 1e-9, 8, 5000)),
    *(family(theta) for family in (sklar.Gumbel, sklar.Joe) for theta in (1, 1 + 1e-9, 2.5, 1e4)),
    sklar.Gumbel(3).rotate(90),
    *(family(theta, dim=3) for family in (sklar.Clayton, sklar.Frank) for theta in (0, 2.5, 900)),
    sklar.Gumbel(1.7, dim=3),
    sklar.Gaussian(0.5, dim=3),
]


@pytest.mark.parametrize("copula", COPULAS, ids=repr)
def test_rosenblatt_transform_of_a_large_sample_is_uniform(copula):
    u = copula.sample(POINT_COUNT, rng=0)
    assert ((u > 0) & (u < 1)).all()
    counts, _ = np.histogramdd(copula.rosenblatt(u), 8, [(0, 1)] * copula.dim)
    assert stats.chisquare(counts.ravel()).pvalue > 1e-4


@pytest.mark.parametrize("family", [sklar.Gaussian, sklar.Frank, sklar.Gumbel, sklar.Joe])
def test_large_sample_of_a_batch_follows_each_member(family):
    taus = [0.2, 0.7]
    u = family.from_tau(taus).sample(POINT_COUNT // 4, rng=0)
    assert_allclose([stats.kendalltau(*u[:, k].T).statistic for k in range(2)], taus, atol=0.02)


def test_large_sample_is_independent_of_the_thread_count(monkeypatch):
    samples = []
    for thread_count in "13":
        monkeypatch.setenv("SKLAR_NUM_THREADS", thread_count)
        samples.append(sklar.Joe(2.5).sample(2 * POINT_COUNT + 1, rng=0))
    assert_array_equal(*samples)


def test_enlarged_blocks_cover_every_wide_point():
    copula = sklar.Clayton(2, dim=40)
    u = copula.sample(20_001, rng=0)
    assert stats.kstest(u[:, -1], "uniform").pvalue > 1e-4
    assert stats.kendalltau(u[:, 0], u[:, -1]).statistic == pytest.approx(0.5, abs=0.015)
    assert_allclose(copula.logpdf(u)[::100], copula.logpdf(u[::100]), rtol=1e-12)


@pytest.mark.parametrize("family", [sklar.Frank, sklar.Gumbel, sklar.Joe])
@pytest.mark.parametrize("theta", [1, 1.001, 4, 90, 2000])
def test_multivariate_logpdf_matches_the_log_space_form(family, theta):
    copula, rng = family(theta, dim=12), np.random.default_rng(0)
    columns = rng.choice([-0.5, 0.5], 1200) * rng.random((12, 1200)) ** np.geomspace(0.1, 40, 1200)
    with np.errstate(all="ignore"):
        parts = [Archimedean._sum_generator_terms(copula, part) for part in np.split(columns, 4, axis=1)]
        expected = np.concatenate([copula._log_psi(log_sum, 12) - jacobian for log_sum, jacobian in parts])
        assert_allclose(copula._stacked_logpdf(columns), expected, rtol=1e-10, atol=1e-9)
    assert np.isfinite(copula.logpdf(np.clip(below(columns).T, 0.01, 0.99))).all()


def compute_frank_tau(theta):
    return 1 - 4 / theta * (1 - mpmath.quad(lambda s: theta * s / mpmath.expm1(theta * s), [0, 0.01, 0.1, 1]))


def compute_joe_tau(theta):
    return 1 + 2 / (2 - theta) * (mpmath.digamma(2) - mpmath.digamma(2 / theta + 1))


@pytest.mark.parametrize(
    ("family", "compute_tau", "thetas"),
    [
        (sklar.Frank, compute_frank_tau, [-40, -1e-7, 0.5, 2.999, 3.001, 1000]),
        (sklar.Joe, compute_joe_tau, [1 + 1e-12, 1.3, 2 - 1e-9, 7, 1e9]),
    ],
)
def test_kendall_tau_matches_high_precision_and_inverts(family, compute_tau, thetas):
    with mpmath.workdps(40):
        expected = [float(compute_tau(mpmath.mpf(theta))) for theta in thetas]
    assert_allclose(family(thetas).kendall_tau(), expected, rtol=1e-14)
    taus = np.linspace(0, 0.999, 2000)
    assert_allclose(family.from_tau(taus).kendall_tau(), taus, atol=1e-12)
