import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import sklar
from sklar import Checkerboard, Clayton, Frank, Gaussian, Gumbel, Product

INDEPENDENCE, M, W = sklar.Independence(), sklar.Comonotone(), sklar.Countermonotone()
TAWN = sklar.Tawn(0.4, 0.9, 3)
U = np.array([[0.3, 0.6], [0.85, 0.2], [0.05, 0.1]])


def test_product_satisfies_algebraic_identities():
    assert INDEPENDENCE @ TAWN == TAWN @ INDEPENDENCE == INDEPENDENCE
    assert M @ TAWN == TAWN @ M == TAWN
    assert W @ W == M
    assert Gaussian(0.5) @ Gaussian(-0.5) == Gaussian(-0.25)
    assert sklar.FGM(0.75) @ sklar.FGM(0.5) == sklar.FGM(0.125)
    u, v = U.T
    assert_allclose((W @ TAWN).cdf(U), v - TAWN.cdf(np.c_[1 - u, v]))
    assert_allclose((TAWN @ W).cdf(U), u - TAWN.cdf(np.c_[u, 1 - v]))


def test_checkerboards_multiply_as_matrices():
    a, b = np.roll(np.eye(3), 1, axis=0), np.array([[0.5, 0.5, 0], [0.2, 0.1, 0.7], [0.3, 0.4, 0.3]])
    assert_allclose((Checkerboard(a) @ Checkerboard(b)).to_bistochastic(), a @ b)


def test_powers_of_frechet_mixture_merge_equal_members():
    step = sklar.Mixture([M, W, INDEPENDENCE], [0.5, 0.25, 0.25])
    cube = step @ step @ step
    assert len(cube.members) == 3
    assert cube.spearman_rho() == 0.25**3


@pytest.mark.slow
@pytest.mark.parametrize(
    "create_factors",
    [
        lambda: (Gaussian(0.99), Gaussian(-0.7)),
        lambda: (sklar.CubicSection(1, 0.7), sklar.CubicSection(-0.5, 0.3)),
        lambda: (Checkerboard.from_copula(TAWN, (3, 4)), Checkerboard.from_copula(Frank(-5), (7, 2))),
        lambda: (sklar.Bernstein.from_copula(TAWN, (3, 4)), sklar.Bernstein.from_copula(Frank(-5), (7, 2))),
        lambda: (sklar.Mixture([M, Gaussian(0.6)]), Gaussian(0.3)),
        lambda: (W, TAWN),
        lambda: (TAWN, W),
    ],
    ids=["gaussian", "cubic", "checkerboard", "bernstein", "mixture", "W-first", "W-last"],
)
def test_quadrature_and_closed_forms_agree(create_factors):
    first, second = create_factors()
    exact, numerical = first @ second, Product([first, second])
    assert not isinstance(exact, Product)
    assert numerical.spearman_rho() == pytest.approx(exact.spearman_rho(), abs=1e-8)
    u = np.r_[U, [[1e-9, 1e-7], [1 - 1e-8, 1 - 1e-6], [1e-5, 1 - 1e-5]]]
    for method in ("cdf", "sf", "h", "pdf"):
        assert_allclose(getattr(numerical, method)(u), getattr(exact, method)(u), rtol=1e-8, err_msg=method)


@pytest.mark.parametrize(("first", "rtol"), [(Clayton(8), 1e-8), (Clayton(-0.6), 1e-7)], ids=repr)
def test_product_cdf_matches_defining_integral(first, rtol):
    for u, v in U:
        support_limit = [(1 - u**0.6) ** (1 / 0.6)]
        integrand = lambda t: first.h([u, t], given=1) * TAWN.h([t, v])  # noqa: B023, E731
        expected = integrate.quad(integrand, 0, 1, points=support_limit, epsabs=0, epsrel=1e-10)[0]
        assert (first @ TAWN).cdf([u, v]) == pytest.approx(expected, rel=rtol)


@pytest.mark.parametrize("other", [TAWN, Clayton(-0.4)], ids=repr)
def test_product_integrates_density_with_singular_curve(other):
    product, step = other @ Clayton(-0.8), np.array([0, 1e-5])
    assert_allclose(product.h(U, given=1), (product.cdf(U + step) - product.cdf(U - step)) / 2e-5, rtol=1e-5)
    assert_allclose(product.pdf(U), (product.h(U + step) - product.h(U - step)) / 2e-5, rtol=1e-3)


def test_long_products_match_the_closed_form():
    steps = [Gaussian(rho) for rho in (0.9, -0.97, 0.8, 0.95, 0.99, 0.7)]
    exact, numerical = Gaussian(np.prod([step.rho for step in steps])), Product(steps)
    u = np.r_[U, [[2e-12, 1e-9], [1e-5, 1 - 1e-5]]]
    for method in ("cdf", "sf", "h", "pdf"):
        assert_allclose(getattr(numerical, method)(u), getattr(exact, method)(u), rtol=1e-8, err_msg=method)
    assert numerical.kendall_tau() == pytest.approx(exact.kendall_tau(), abs=1e-9)
    assert numerical.spearman_rho() == pytest.approx(exact.spearman_rho(), abs=1e-9)


def test_product_grid_matches_adaptive_quadrature_of_batch():
    first, u = sklar.Tawn(0.97, 0.33, 3.3).rotate(90), np.r_[U, [[1.05e-5, 0.9055]]]
    for method in ("cdf", "sf", "h", "pdf"):
        single, batch = (getattr(first @ Frank(theta), method)(u) for theta in (6.5, [6.5]))
        assert_allclose(single, batch, rtol=1e-8, err_msg=method)


def test_product_boundary_values_are_limits():
    # Given u at the boundary, Gumbel's intermediate value converges to it too, at the rate 1 / log(u).
    product, boundary_points = Gumbel(2) @ Frank(3), np.array([[0, 0], [1, 1], [0, 0.3], [1, 0.3], [0, 1]])
    assert_allclose(product.pdf(boundary_points), Frank(3).pdf(boundary_points))
    assert_allclose(product.marginal([1, 0]).pdf(boundary_points[:, ::-1]), Frank(3).pdf(boundary_points))
    assert_allclose(product.h(boundary_points), Frank(3).h(boundary_points))
    assert_allclose(product.h_inverse(boundary_points), Frank(3).h_inverse(boundary_points))
    assert_allclose(product.pdf([0.3, 0]), product.pdf([0.3, 1e-12]))
    singular = sklar.Khoudraji(M, 0.3, 0.6) @ Frank(3)
    assert singular.pdf([0.3, 0]) == pytest.approx(singular.pdf([0.3, 1e-12]), rel=1e-5)
    assert Product([Gumbel(2)] * 6).h([0, 0.3]) == 1
    assert (Gumbel(2) @ Gumbel(3)).pdf([[1, 1], [0.3, 1]]).tolist() == [np.inf, 0]


def test_product_is_associative_and_broadcasts():
    assert Clayton(2) @ Gaussian(0.5) @ Gaussian(0.5) == Clayton(2) @ Gaussian(0.25)
    assert Product([Gaussian(0.5)] * 3).cdf(U[0]) == pytest.approx(Gaussian(0.125).cdf(U[0]), rel=1e-8)
    assert_allclose((Clayton([1, 2, 3]) @ TAWN).pdf(U)[1], (Clayton(2) @ TAWN).pdf(U[1]))
    with pytest.raises(ValueError, match="two columns"):
        Clayton(2, dim=3) @ TAWN


@pytest.mark.parametrize("copula", [Clayton(3), TAWN, W, Gaussian(np.array([0.999, -0.2]))], ids=repr)
def test_markov_chain_matches_sequential_recurrence(copula):
    chain = sklar.markov_chain(copula, 300, rng=0, start=0.3)
    innovations = (np.random.default_rng(0).random(chain.shape) - 0.5) % 1
    assert np.all(chain[0] == 0.3)
    assert_allclose(chain[1:], copula.h_inverse(np.stack([chain[:-1], innovations[1:]], axis=-1)), rtol=1e-10)


def test_markov_chain_at_lag_two_follows_product():
    chain = sklar.markov_chain(TAWN, 30_000, rng=0)
    assert_allclose(sklar.Empirical(np.c_[chain[:-2], chain[2:]]).cdf(U), (TAWN @ TAWN).cdf(U), atol=0.012)
    assert sklar.markov_chain(TAWN, 1e1).shape == (10,)
    assert sklar.markov_chain(TAWN, 0).shape == (0,)
    assert sklar.markov_chain(TAWN, 5, start=np.full((2, 3), 0.5)).shape == (5, 2, 3)


def test_divergences_match_closed_forms():
    assert sklar.kl_divergence(Gaussian(0.9), INDEPENDENCE) == pytest.approx(-np.log(1 - 0.81) / 2)
    wrapped_gaussian = sklar.Mixture([Gaussian(0.99)])
    assert sklar.jeffreys_divergence(wrapped_gaussian, Gaussian(-0.3)) == pytest.approx(
        sklar.jeffreys_divergence(Gaussian(0.99), Gaussian(-0.3)), rel=1e-8
    )
    # Clayton's entropy at theta = 1 is that of Gumbel's bivariate logistic distribution.
    assert sklar.kl_divergence(Clayton(1), INDEPENDENCE) == pytest.approx(np.log(2) - 0.5, abs=1e-9)


def test_checkerboard_divergence_matches_discrete_entropy():
    p, q = Checkerboard.from_copula(TAWN, (6, 4)), Checkerboard.from_copula(Frank(-2), 2)
    expected = stats.entropy(p.masses.ravel(), np.kron(q.masses, np.ones((3, 2))).ravel())
    assert sklar.kl_divergence(p, q) == pytest.approx(expected, abs=1e-10)


def test_divergence_handles_three_columns_and_unequal_supports():
    p, q = Gaussian(0.6, dim=3), Gaussian(0.1, dim=3)
    assert sklar.kl_divergence(sklar.Mixture([p]), q) == pytest.approx(sklar.kl_divergence(p, q), abs=1e-3)
    assert sklar.kl_divergence(INDEPENDENCE, Clayton(-0.4)) == np.inf
    assert 0 < sklar.kl_divergence(Clayton(-0.4), INDEPENDENCE) < np.inf
    assert_allclose(sklar.kl_divergence(Gumbel([2, 3]), Gumbel(2))[0], 0)
    with pytest.raises(ValueError, match="density"):
        sklar.kl_divergence(M, INDEPENDENCE)


def test_constructions_work_as_vine_pair_copulas():
    copulas = [
        sklar.Khoudraji(Clayton(4), 0.4, 0),
        Checkerboard.from_copula(TAWN, 4),
        sklar.Mixture([Frank(4), TAWN]),
    ]
    vine = sklar.Vine([[(0, 1, copulas[0]), (1, 2, copulas[1])], [(0, 2, copulas[2])]])
    u = vine.sample(5, rng=0)
    conditionals = np.c_[copulas[0].h(u[:, :2], given=1), copulas[1].h(u[:, 1:])]
    assert_allclose(
        vine.pdf(u), copulas[0].pdf(u[:, :2]) * copulas[1].pdf(u[:, 1:]) * copulas[2].pdf(conditionals)
    )
