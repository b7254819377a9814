import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import sklar
from sklar import Bernstein, Checkerboard
from sklar.copulas.nonparametric.beta_kernels import _sample_beta
from sklar.copulas.nonparametric.uniform_margins import fit_cell_masses
from sklar.numerics.folded import below

BISTOCHASTIC = np.array([[0.5, 0.5, 0], [0.2, 0.1, 0.7], [0.3, 0.4, 0.3]])


def test_bistochastic_matrix_round_trips_through_discrete_copula():
    copula = Checkerboard(BISTOCHASTIC)
    discrete = np.pad(BISTOCHASTIC.cumsum(0).cumsum(1) / 3, (1, 0))
    assert_allclose(copula.to_discrete(), discrete)
    assert_allclose(Checkerboard.from_discrete(discrete).to_bistochastic(), BISTOCHASTIC, atol=1e-15)
    assert_allclose(copula.pdf([[0.1, 0.9], [0.5, 0.9], [0, 0], [1, 1]]), [0, 2.1, 1.5, 0.9])


def test_from_copula_matches_source_on_grid():
    grid = np.stack(np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 1, 8), indexing="ij"), axis=-1)
    tawn = sklar.Tawn(0.4, 0.9, 3)
    assert_allclose(Checkerboard.from_copula(tawn, (3, 7)).cdf(grid), tawn.cdf(grid), atol=1e-14)


def test_diagonal_table_measures_and_tails_match_closed_forms():
    copula = Checkerboard(np.eye(5))
    assert (copula.kendall_tau(), copula.spearman_rho()) == pytest.approx((1 - 1 / 5, 1 - 1 / 25))
    assert copula.sf([1 - 2**-50] * 2) == pytest.approx(5 * 2.0**-100, rel=1e-12, abs=0)
    assert copula.cdf([1e-100, 1e-100]) == pytest.approx(5e-200, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("create_copula", "message"),
    [
        (lambda: Checkerboard([[1, 2], [3, 4]]), "balanced"),
        (lambda: Checkerboard([[2, -1], [-1, 2]]), "negative"),
        (lambda: Checkerboard([1, 1]), "axis"),
        (lambda: Checkerboard.balanced([[1, 1], [0, 0]]), "zeros"),
        (lambda: Checkerboard.from_copula(sklar.Clayton(1, dim=9), 100), "limit"),
        (lambda: Checkerboard.from_discrete([[0, 0, 0], [0, 0.6, 0.5], [0, 0.5, 1]]), r"cell \(0, 1\)"),
        (lambda: Checkerboard.from_discrete([[0, 0, 0], [0, 0.3, 0.4], [0, 0.5, 1]]), "margin"),
    ],
)
def test_invalid_table_raises(create_copula, message):
    with pytest.raises(ValueError, match=message):
        create_copula()


def test_balancing_preserves_odds_ratio():
    (a, b), (c, d) = Checkerboard.balanced([[1, 2], [3, 40]]).masses
    assert (a + b, a + c, a * d / (b * c)) == pytest.approx((0.5, 0.5, 40 / 6))


def test_likelihood_fit_differs_from_sinkhorn_scaling():
    assert_allclose(fit_cell_masses(np.array([[6.0, 1], [2, 1]])), [[0.35, 0.15], [0.15, 0.35]])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 6), min_size=2, max_size=3), st.integers(0, 10**6))
def test_fitted_masses_maximize_constrained_likelihood(shape, seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.exponential(size=shape) ** 2) * rng.exponential(size=shape)
    counts.flat[0] += 1
    masses = Checkerboard(fit_cell_masses(counts)).masses
    margins = np.array([(index == i).ravel() for index in np.indices(shape) for i in np.unique(index)])
    totals = np.repeat(1 / np.array(shape), shape)
    assert_allclose(margins @ masses.ravel(), totals, rtol=1e-9)
    # The log-likelihood is concave, so its directional derivative towards any other table bounds the gain.
    gradient = np.divide(counts, masses, out=np.zeros(shape), where=counts > 0).ravel()
    assert -optimize.linprog(-gradient, A_eq=margins, b_eq=totals).fun < counts.sum() * (1 + 1e-6)


@pytest.mark.parametrize(("family", "options"), [(Checkerboard, {"bins": 4}), (Bernstein, {"degree": 7})])
def test_frequency_weights_match_repeated_rows(family, options):
    u, weights = sklar.Gumbel(2).sample(50, rng=0), np.arange(50) % 3
    repeated = sklar.fit_copula(np.repeat(u, weights, axis=0), family, **options)
    weighted = sklar.fit_copula(u, family, weights=weights, weight_type="frequency", **options)
    assert_allclose(weighted.model.masses, repeated.model.masses, atol=1e-12)
    assert weighted.aic == pytest.approx(repeated.aic)


def test_smoothing_leaves_no_cell_empty():
    u = sklar.Gumbel(20).sample(40, rng=0)
    assert sklar.fit_copula(u, Checkerboard, bins=4, smoothing=0.5).model.pdf([0.1, 0.9]) > 0.1


def test_selection_prefers_a_table_where_no_family_fits():
    u = Checkerboard(BISTOCHASTIC[[1, 0, 2]]).sample(400, rng=0)
    assert isinstance(
        sklar.select(u, [sklar.Frank, Checkerboard, Bernstein]).best.model, Checkerboard | Bernstein
    )


def test_bernstein_cdf_matches_polynomial_of_discrete_copula():
    source, (u, v) = sklar.Tawn(0.4, 0.9, 3), (0.3, 0.8)
    corners = Checkerboard.from_copula(source, (4, 6)).to_discrete()
    expected = stats.binom.pmf(range(5), 4, u) @ corners @ stats.binom.pmf(range(7), 6, v)
    assert Bernstein.from_copula(source, (4, 6)).cdf([u, v]) == pytest.approx(expected, rel=1e-13)


def test_degree_two_bernstein_matches_fgm_including_boundary():
    copula, fgm = Bernstein([[3, 1], [1, 3]]), sklar.FGM(0.5)
    u = np.stack(np.meshgrid(*[[0, 1e-100, 0.4, 1 - 1e-12, 1]] * 2), axis=-1)
    for method in ("cdf", "sf", "pdf", "h", "h_inverse"):
        assert_allclose(getattr(copula, method)(u), getattr(fgm, method)(u), rtol=1e-10)
    assert (copula.kendall_tau(), copula.spearman_rho()) == pytest.approx((1 / 9, 1 / 6))


@pytest.mark.parametrize("k", [0, 1, 20, 39])
def test_beta_sampler_matches_beta_distribution(k):
    draws = below(_sample_beta(np.full(20_000, k + 1.0), 41.0, np.random.default_rng(0)))
    assert stats.kstest(draws, stats.beta(k + 1, 40 - k).cdf).pvalue > 0.01


def test_selected_degree_increases_with_dependence():
    weak, strong = (
        sklar.fit_copula(c.sample(500, rng=0), Bernstein).model for c in (sklar.FGM(0.3), sklar.Gumbel(4))
    )
    assert len(weak.matrix) <= 8
    assert len(strong.matrix) >= 32
