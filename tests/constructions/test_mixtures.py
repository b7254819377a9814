import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar
from sklar import Clayton, Comonotone, Countermonotone, Frank, Gumbel, Independence, Khoudraji, Mixture

POINT = [0.3, 0.6]


def test_frechet_family_measures_match_closed_forms():
    a, b = 0.5, 0.2
    copula = Mixture([Comonotone(), Countermonotone(), Independence()], [a, b, 1 - a - b])
    assert copula.kendall_tau() == pytest.approx((a - b) * (a + b + 2) / 3, abs=1e-10)
    assert copula.spearman_rho() == pytest.approx(a - b)
    assert copula.tail_dependence() == (a, a)


def test_conditioning_on_equal_columns_selects_comonotone_member():
    u = Mixture([Comonotone(3), Independence(3)], [0.25, 0.75]).sample(1024, rng=0, quasi=True)
    assert np.isclose(u[:, 0], u[:, 2], rtol=1e-9).mean() == pytest.approx(0.25, abs=0.01)


def test_checkerboard_mixture_tau_matches_merged_table():
    first, second = (sklar.Checkerboard.from_copula(c, 4) for c in (Clayton(3), Frank(-4)))
    table = sklar.Checkerboard(0.3 * first.masses + 0.7 * second.masses)
    assert Mixture([first, second], [0.3, 0.7]).kendall_tau() == pytest.approx(table.kendall_tau(), abs=1e-9)


def test_weights_and_members_broadcast():
    w, theta = np.array([0, 0.4, 1]), np.array([[1.0], [3.0]])
    copula = Mixture([Clayton(theta), Gumbel(2)], [w, 1 - w])
    assert_allclose(copula.pdf(POINT), w * Clayton(theta).pdf(POINT) + (1 - w) * Gumbel(2).pdf(POINT))
    single = Mixture([Clayton(3), Gumbel(2)], [0.4, 0.6])
    assert copula.h_inverse(POINT)[1, 1] == pytest.approx(single.h_inverse(POINT))
    assert copula.kendall_tau()[1, 1] == pytest.approx(single.kendall_tau())
    draws = copula.sample(3000, rng=0)
    assert_allclose((draws < 0.2).all(axis=-1).mean(axis=0), copula.cdf([0.2, 0.2]), atol=0.025)


def test_zero_weight_member_is_ignored():
    assert Mixture([Clayton(2), Frank(-3)], [0, 1]).pdf([0, 0]) == pytest.approx(0.15718708947376786)


def test_weight_domain_depends_on_earlier_weights():
    copula = Mixture([Clayton(2), Gumbel(2), Frank(3)])
    assert copula.declaration("weight1", {"weight0": 0.75}).domain.high == 0.25
    assert copula.with_params(weight0=0.5, weight1=0.125).weights == (0.5, 0.125, 0.375)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "sum to 1"),
        ([1.5, -0.5], "negative"),
        ([1], "one entry"),
        ([np.nan, 1], "missing"),
        (3, "list"),
    ],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        Mixture([Clayton(2), Gumbel(2)], weights)


def test_equal_tau_members_have_requested_tau():
    tau = np.array([0, 0.05, 0.95])
    copula = sklar.EqualTauMixture([sklar.Joe, Frank], 0.5).with_params(tau=tau)
    for member in copula.members:
        assert_allclose(member.kendall_tau(), tau, atol=1e-11)
    with pytest.raises(ValueError, match=r"tau in \[0, "):
        copula.with_params(tau=-0.2)


def test_equal_tau_accepts_rotated_family_with_negative_tau():
    copula = sklar.EqualTauMixture([Gumbel(2).rotate(90), Frank], -0.4)
    assert_allclose([member.kendall_tau() for member in copula.members], -0.4)


@pytest.mark.parametrize(
    ("truth", "template"),
    [
        (
            Mixture([Clayton(6), Gumbel(2).rotate(90)], [0.3, 0.7]),
            Mixture([Clayton(1), Gumbel(3).rotate(90)]),
        ),
        (
            sklar.EqualTauMixture([Clayton, Gumbel], 0.6, [0.25, 0.75]),
            sklar.EqualTauMixture([Clayton, Gumbel], 0.2),
        ),
        (Khoudraji(Clayton(6), 0.4, 0.1), Khoudraji(Clayton(1), 0.2, 0.2)),
    ],
    ids=["mixture", "equal-tau", "khoudraji"],
)
def test_fit_recovers_parameters(truth, template):
    u = truth.sample(1500, rng=1)
    fit = sklar.fit_copula(u, template)
    assert fit.loglik >= truth.logpdf(u).sum()
    for name, value in truth.params.items():
        assert abs(fit.params[name] - value) < 3.5 * fit.stderr[name]


def test_khoudraji_gumbel_matches_tawn_in_tails():
    copula, tawn = Khoudraji(Gumbel(3), 0.6, 0.1), sklar.Tawn(0.4, 0.9, 3)
    nodes = [1e-200, 1e-9, 0.3, 1 - 1e-6, 1 - 1e-13]
    u = np.stack(np.meshgrid(nodes, nodes), axis=-1)
    assert_allclose(copula.logpdf(u), tawn.logpdf(u), rtol=1e-9, atol=1e-9)
    for method in ("cdf", "sf", "h"):
        assert_allclose(getattr(copula, method)(u), getattr(tawn, method)(u), rtol=1e-8)
    for measure in ("kendall_tau", "spearman_rho", "tail_dependence"):
        assert_allclose(getattr(copula, measure)(), getattr(tawn, measure)(), atol=1e-9)


@pytest.mark.parametrize("point", [(1e-250, 1e-250), (1e-6, 0.9), (0.999, 1e-12)])
def test_khoudraji_is_accurate_where_base_underflows(point):
    def cdf(u, v):
        s, t = u ** mp.mpf(0.75), v ** mp.mpf(0.875)
        return u**0.25 * v**0.125 * s * t * (1 + (1 - s) * (1 - t) / 2)

    with mp.workdps(60):
        u, v = map(mp.mpf, point)
        density = mp.diff(lambda x, y: cdf(u * x, v * y), (1, 1), (1, 1)) / (u * v)
    assert Khoudraji(sklar.FGM(0.5), 0.25, 0.125).pdf(point) == pytest.approx(float(density), rel=1e-10)


def test_khoudraji_at_parameter_bounds():
    u = [[0.3, 0.6], [0, 0.5], [1, 0.2], [0, 0], [1, 1]]
    assert_allclose(Khoudraji(Frank(4), 0, 0).pdf(u), Frank(4).pdf(u))
    assert_allclose(Khoudraji(Frank(4), 1, 0.3).pdf(u), 1)


def test_khoudraji_comonotone_matches_marshall_olkin():
    copula = Khoudraji(Comonotone(), 0.3, 0.6)
    assert copula.kendall_tau() == pytest.approx(0.28 / 0.82, abs=1e-10)
    assert copula.spearman_rho() == pytest.approx(3 * 0.28 / (2.2 - 0.28), abs=1e-10)
    assert copula.tail_dependence() == pytest.approx((0, 0.4))
    assert copula.sf([1 - 2**-40] * 2) == pytest.approx(0.4 * 2**-40, rel=1e-9, abs=0)


@pytest.mark.parametrize(("a", "tau"), [(0.3, 0.5), (0.0, 5 / 7)])
def test_khoudraji_tau_matches_design_examples(a, tau):
    assert Khoudraji(Clayton(5), a, 0).kendall_tau() == pytest.approx(tau, abs=1e-9)


def test_non_exchangeability_matches_known_values_and_grid_search():
    shuffle = sklar.Checkerboard(np.roll(np.eye(3), 1, axis=1))
    assert sklar.non_exchangeability(shuffle) == pytest.approx(1, abs=1e-8)
    assert sklar.non_exchangeability(Gumbel(2)) == 0
    copula, grid = (
        Khoudraji(Clayton(5), 0.4, np.array([0.4, 0])),
        np.mgrid[0:1:400j, 0:1:400j].T[..., None, :],
    )
    expected = 3 * np.abs(copula.cdf(grid) - copula.cdf(grid[..., ::-1])).max(axis=(0, 1))
    assert_allclose(sklar.non_exchangeability(copula), expected, atol=1e-5)


def test_mixture_from_tau_has_requested_tau():
    copula = sklar.Mixture.from_tau(0.4, members=[sklar.Clayton(1), sklar.Independence()], weight0=0.7)
    assert copula.kendall_tau() == pytest.approx(0.4)
    assert copula.weights == pytest.approx((0.7, 0.3))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_unbatched_mixture_matches_batch_of_one(degrees):
    families, weights = [sklar.Clayton, sklar.Gumbel, sklar.Frank], [0.3, 0, 0.7]
    single, batch = (sklar.EqualTauMixture(families, tau, weights).rotate(degrees) for tau in (0.4, [0.4]))
    u = np.r_[[[0, 0], [1, 1], [0.3, 1], [1 - 1e-9, 1 - 1e-8]], np.random.default_rng(0).random((9, 2))]
    for name in ("cdf", "sf", "h", "logpdf"):
        assert_allclose(getattr(single, name)(u), getattr(batch, name)(u), rtol=1e-9, err_msg=name)
        assert getattr(single, name)(u[9]) == pytest.approx(getattr(batch, name)(u[9])[0])
