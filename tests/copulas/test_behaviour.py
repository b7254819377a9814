"""Known values, limits, batches and invalid input."""

from math import inf

import numpy as np
import pandas as pd
import pytest
import pyvinecopulib as pv
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import sklar
from sklar.numerics.folded import below
from tests.copulas.cases import CORR, MULTIVARIATE_FAMILIES, PARAMETRIC_FAMILIES, create_typical_members


@pytest.mark.parametrize(
    ("copula", "method", "point", "expected"),
    [
        (sklar.Gumbel(70), "logpdf", (0.001, 0.00101), 7.853480760614409),
        (sklar.Clayton(1e-15), "cdf", (0.4, 0.7), 0.28),
        (sklar.BB1(1e-40, 1), "pdf", (0.4, 0.7), 1),
        (sklar.Gumbel(1).rotate(180), "h", (5e-324, 0.3), 0.3),
        (sklar.Gumbel(1).rotate(180), "h_inverse", (1e-30, 1e-160), 1e-160),
        (sklar.Gumbel(1), "pdf", (0.4, 0.7), 1),
        (sklar.Gaussian(0.5), "logpdf", (1 - 1e-12, 1 - 1e-12), 16.638509732104005),
        (sklar.Frank(-3), "pdf", (0, 0), 0.15718708947376786),
        (sklar.Gumbel(3, dim=3), "logpdf", (0.6, 0.6, 0.6), 1.9151546480670405),
        (sklar.Clayton(-0.5), "cdf", (0.1, 0.1), 0),
        (sklar.Clayton(-0.7), "pdf", (0.1, 0.1), 0),
        (sklar.Clayton(2), "pdf", (0, 0), inf),
        (sklar.Clayton(2), "pdf", (1, 1), 3),
        (sklar.Clayton(2), "pdf", (0, 0.3), 0),
        (sklar.Clayton(2), "h", (0, 0.3), 1),
        (sklar.Gaussian(0), "pdf", (0, 1), 1),
        (sklar.Gaussian(0.01), "pdf", (0, 0.001), 0),
        (sklar.Galambos(0), "pdf", (0, 0.3), 1),
        (sklar.HuslerReiss(0), "h", (1, 0.3), 0.3),
        (sklar.Tawn(0.4, 0.7, 3), "pdf", (0, 0.5), 0.3 * 0.5**-0.7),
        (sklar.Tawn(0.4, 0, 3), "cdf", (0.2, 0.5), 0.1),
        (sklar.Student(0.5, 200), "h", (0, 0.3), stats.t.cdf(0.5 * (201 / 0.75) ** 0.5, 201)),
        (sklar.Student(0.5, 3), "h", (1, 0.3), stats.t.cdf(-0.5 * (4 / 0.75) ** 0.5, 4)),
        (sklar.Gaussian(0.5, dim=3), "cdf", (1, 0.5, 0.5), 1 / 3),
        (sklar.Clayton(0, dim=3), "sf", [1 - 2**-40] * 3, 2**-120),
        (sklar.Clayton(2, dim=3), "sf", [1 - 2**-40] * 3, 15 * 2**-120),
    ],
)
def test_known_values(copula, method, point, expected):
    assert getattr(copula, method)(point) == pytest.approx(expected, rel=1e-10, abs=0)


def test_negative_clayton_sample_lies_in_its_support():
    u = sklar.Clayton(-0.4).sample(20_000, rng=0)
    assert np.all((u**0.4).sum(axis=1) >= 1)
    assert stats.kendalltau(*u.T).statistic == pytest.approx(-0.25, abs=0.015)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize(
    "copula",
    [sklar.Tawn(0.4, 0.8, 3), sklar.BB1(0.7, 2), sklar.BB6(2, 1.5), sklar.BB7(2, 1.5), sklar.BB8(3, 0.7)],
)
def test_parameters_and_rotations_match_pyvinecopulib(copula, degrees):
    family, values = getattr(pv.BicopFamily, type(copula).__name__.lower()), list(copula.params.values())
    reference = pv.Bicop.from_family(family, degrees, np.array(values)[:, None])
    actual, u = copula.rotate(degrees), np.random.default_rng(0).uniform(0.05, 0.95, (20, 2))
    assert_allclose([actual.pdf(u), actual.cdf(u)], [reference.pdf(u), reference.cdf(u)], rtol=1e-8)
    assert_allclose(
        [actual.h(u), actual.h(u, given=1)], [reference.hfunc1(u), reference.hfunc2(u)], rtol=1e-8
    )


@pytest.mark.parametrize("nu", [0.3, 1, 4.5, 60, inf])
@pytest.mark.parametrize("rho", [-0.99, -0.4, 0.6, 0.99])
def test_elliptical_cdf_keeps_relative_accuracy(rho, nu):
    copula = sklar.Gaussian(rho) if nu == inf else sklar.Student(rho, nu)
    for u, v in [(0.5, 0.5), (0.45, 0.998), (0.02, 0.3), (1e-4, 2e-4), (1e-9, 0.9), (1e-12, 1e-10)]:
        expected = integrate.quad(lambda s, u=u, v=v: u * np.exp(-s) * copula.h([u * np.exp(-s), v]), 0, 45, epsabs=0,
                               epsrel=1e-11, points=[1e-3, 0.1, 1, 5], limit=200)[0]  # fmt: skip
        assert copula.cdf([u, v]) == pytest.approx(expected, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize("threshold", [0, 2, 7])
def test_gaussian_orthants_in_five_dimensions(threshold):
    def integrand(z):
        return stats.norm.pdf(z) * stats.norm.sf((threshold - 0.5**0.5 * z) / 0.5**0.5) ** 5

    expected = integrate.quad(integrand, -8, 20, points=[0, 5, 10], epsabs=0)[0]
    copula, corner = sklar.Gaussian(0.5, dim=5), [stats.norm.sf(threshold)] * 5
    assert abs(copula.cdf(corner) - expected) < 1.5 * min(1e-5, 1e-3 * expected)
    assert copula.cdf(corner) == pytest.approx(copula.cdf([corner, [0.3] * 5])[0], rel=1e-12, abs=0)


@pytest.mark.parametrize("dim", [3, 17])
def test_archimedean_volume_matches_the_frailty_integral(dim):
    lower = np.linspace(0, 0.4, dim)
    upper = np.minimum(lower + 0.7, 1)

    def integrand(v):
        with np.errstate(divide="ignore"):
            return stats.gamma.pdf(v, 2) * np.prod(np.exp(v - v * upper**-0.5) - np.exp(v - v * lower**-0.5))

    expected = integrate.quad(integrand, 0, 60, epsabs=0, epsrel=1e-11)[0]
    assert sklar.Clayton(0.5, dim=dim).volume(lower, upper) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    "copula",
    [sklar.Gaussian(corr=CORR), sklar.Student(corr=CORR, nu=[3, 8]), sklar.Joe([2, 3], dim=3).rotate(180)],
    ids=repr,
)
def test_measure_matrices_match_bivariate_marginals(copula):
    def compute_measures(c):
        return np.array([c.kendall_tau(), c.spearman_rho(), *c.tail_dependence()])

    assert_allclose(
        compute_measures(copula)[..., 2, 0], compute_measures(copula.marginal([2, 0])), rtol=1e-12
    )


def test_asymptotic_independence_gives_a_coefficient_of_exactly_zero():
    assert sklar.Gumbel(2).rotate(90).tail_dependence() == (0, 0)


def test_trivariate_student_matches_scipy():
    copula, u = sklar.Student(corr=CORR, nu=3.5), np.array([[0.3, 0.6, 0.8], [0.01, 0.05, 0.97]])
    x, joint = stats.t.ppf(u, 3.5), stats.multivariate_t(shape=CORR, df=3.5)
    assert_allclose(copula.logpdf(u), joint.logpdf(x) - stats.t.logpdf(x, 3.5).sum(axis=1), rtol=1e-10)
    assert_allclose(copula.cdf(u), joint.cdf(x, maxpts=200_000, random_state=0), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dim"),
    [(f, 2) for f in PARAMETRIC_FAMILIES]
    + [(f, 3) for f in MULTIVARIATE_FAMILIES if f in PARAMETRIC_FAMILIES],
)
def test_batch_matches_its_members(family, dim):
    members = create_typical_members(family, **({"dim": 3} if dim == 3 else {}))
    batch = members[0].with_params(**{name: [m.params[name] for m in members] for name in members[0].params})
    u = np.random.default_rng(0).random((3, 1, dim))
    for method in ("cdf", "logpdf", "inverse_rosenblatt"):
        expected = np.concatenate([getattr(member, method)(u) for member in members], axis=1)
        assert_allclose(getattr(batch, method)(u), expected, rtol=1e-9, atol=1e-12)
    assert_allclose(batch.kendall_tau(), [member.kendall_tau() for member in members], rtol=1e-12)
    sample = batch.sample(3000, rng=0)
    assert sample.shape == (3000, 2, dim)
    taus = [stats.kendalltau(*sample[:, k, :2].T).statistic for k in range(2)]
    assert_allclose(taus, batch.marginal([0, 1]).kendall_tau(), atol=0.05)


def test_scalar_point_broadcasts_against_batch_and_arrays():
    scalar, array = np.float64(0.2), np.array([0.2, -0.4])
    assert_allclose(
        sklar.BB7(2, 2).folded.logpdf(scalar, array), sklar.BB7(2, 2).logpdf([[0.2, 0.2], [0.2, 0.6]])
    )
    assert_allclose(sklar.Joe([2, 3]).h_inverse([0.2, 0.6])[0], sklar.Joe(2).h_inverse([0.2, 0.6]))


@pytest.mark.slow
def test_from_tau_fixes_or_solves_for_nested_parameters():
    copula = sklar.Khoudraji.from_tau(0.3, base=sklar.Student(0.5, 4), a=0.1, b=0.2, **{"base.nu": 4})
    assert copula.kendall_tau() == pytest.approx(0.3)
    assert_allclose(
        sklar.Khoudraji.from_tau([0.3, 0.4], base=sklar.Comonotone(), a=0.1).kendall_tau(), [0.3, 0.4]
    )


def test_results_are_independent_of_blocks_and_thread_count(monkeypatch):
    copula, results = sklar.Clayton(np.linspace(0.5, 4, 300)), []
    for threads in ("1", "3"):
        monkeypatch.setenv("SKLAR_NUM_THREADS", threads)
        u = copula.sample(400, rng=0)
        results.append([u[..., 1], copula.logpdf(u)])
    assert_array_equal(*results)
    assert_allclose(results[0][1][:, -1], sklar.Clayton(4).logpdf(u[:, -1]), rtol=1e-12)


@pytest.mark.parametrize("family", [f for f in PARAMETRIC_FAMILIES if len(f.template().params) == 1])
def test_from_tau_and_from_rho(family):
    assert_allclose(family.from_tau([0.05, 0.2]).kendall_tau(), [0.05, 0.2], rtol=1e-10)
    assert family.from_rho(0.3).spearman_rho() == pytest.approx(0.3, rel=1e-9)


@pytest.mark.parametrize(
    "convert", [np.float32, np.asfortranarray, pd.DataFrame, lambda u: u.tolist(), lambda u: u[::1]]
)
def test_array_like_inputs_are_accepted(convert):
    u = np.array([[0.25, 0.5], [0.75, 0.125]])
    u.flags.writeable = False
    for copula in (sklar.Joe(2), sklar.BB1(1, 2)):
        assert_array_equal(copula.logpdf(convert(u)), copula.logpdf(u))


def test_frames_keep_their_labels():
    table = pd.DataFrame(CORR * 4, index=list("abc"), columns=list("abc"))
    pd.testing.assert_frame_equal(sklar.corr2cov(sklar.cov2corr(table), [2, 2, 2]), table)
    assert list(sklar.Gumbel(2).rosenblatt(pd.DataFrame({"x": [0.2], "y": [0.4]}))) == ["x", "y"]


def test_custom_extreme_value_family_needs_only_slope_and_curvature():
    @sklar.frozen
    class Logistic(sklar.ExtremeValue):
        exchangeable = True

        def _log_slope(self, s):
            return -np.logaddexp(0, -2 * s) / 2

        def _log_curvature(self, s):
            return self._log_slope(s) - np.logaddexp(0, 2 * s)

    u = np.array([[0.2, 0.9], [1e-5, 0.4]])
    for method in ("cdf", "logpdf", "h"):
        assert_allclose(getattr(Logistic(), method)(u), getattr(sklar.Gumbel(2), method)(u), rtol=1e-12)


def test_custom_family_needs_only_a_density():
    @sklar.frozen
    class Tilted(sklar.Copula):
        theta: float = sklar.parameter(sklar.Interval(-1, 1), typical=(-0.9, 0.9), null=0)

        def _logpdf(self, u, v):
            return np.log1p(self.theta * (1 - 2 * below(u)) * (1 - 2 * below(v)))

    actual, reference, u = Tilted(0.7), sklar.FGM(0.7), np.array([[0.2, 0.9], [1e-5, 0.4]])
    for method in ("cdf", "sf", "h", "h_inverse"):
        assert_allclose(getattr(actual, method)(u), getattr(reference, method)(u), rtol=1e-9)
    sample = reference.sample(500, rng=0)
    assert sklar.fit_copula(sample, Tilted).params == pytest.approx(
        sklar.fit_copula(sample, sklar.FGM).params
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.Gumbel(0.5), r"theta in \[1, inf\), not 0.5"),
        (lambda: sklar.Gumbel(np.nan), "not nan"),
        (lambda: sklar.Frank(2).cdf([10**400, 0.5]), "real numbers"),
        (lambda: sklar.Frank(2).cdf(np.array(["0.1", "0.5"], object)), "'0.1' is text"),
        (lambda: sklar.Gumbel("2"), "must be a number"),
        (lambda: sklar.Clayton(-0.2, dim=3), "in 3 dimensions"),
        (lambda: sklar.Clayton(1, dim=10**9), "dim must be"),
        (lambda: sklar.CubicSection(0, 1.2), r"beta in \[-1, 1\]"),
        (lambda: sklar.BB1([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: sklar.Gaussian(), "either rho"),
        (lambda: sklar.Gaussian(-0.6, dim=3), r"\(-0.5, 1\)"),
        (lambda: sklar.Gaussian(corr=[[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]), "eigenvalue -0.8"),
        (lambda: sklar.Gaussian(corr=4 * CORR), "cov2corr"),
        (lambda: sklar.Frank(2).cdf([0.5, 1.2]), "column 1 holds 1.2"),
        (lambda: sklar.Frank(2).h([0.5, np.nan], given=1), "column 1 holds nan"),
        (lambda: sklar.Frank(2).cdf([0.5, 0.5, 0.5]), "shape"),
        (lambda: sklar.Frank(2).volume([0.5, 0.5], [0.4, 0.6]), "swap"),
        (lambda: sklar.Frank(2).sample(-1), "whole number"),
        (lambda: sklar.Frank(2).sample(10**12), "limit"),
        (lambda: sklar.Frank(2).rotate(45), "degrees"),
        (lambda: sklar.Comonotone().pdf([0.5, 0.5]), "no density"),
        (lambda: sklar.Clayton(-1).pdf([0.5, 0.5]), "no density"),
        (lambda: sklar.Gumbel.from_tau(-0.3), "rotate"),
        (lambda: sklar.AMH.from_tau(0.5), "to 0.333"),
        (lambda: sklar.BB1.from_tau(0.5), "all but one"),
    ],
)
def test_invalid_input_raises_a_specific_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
