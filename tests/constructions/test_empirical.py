import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sklar
from sklar import Empirical, EmpiricalBeta

U = sklar.pseudo_obs(np.random.default_rng(0).random((60, 3)).cumsum(axis=1))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 700), st.sampled_from([2, 2, 3, 4, 9]), st.sampled_from([1, 9]), st.booleans())
def test_empirical_cdf_and_sf_match_row_counts(size, dim, digits, weighted):
    rng = np.random.default_rng(size)
    u, weights = rng.random((size, dim)).round(digits), rng.exponential(size=size) if weighted else None
    x = np.r_[u[:9], rng.random((9, dim)) ** 0.3, rng.choice([0, 0.5, 1], (9, dim)), np.ones((1, dim))]
    copula = Empirical(u, weights)
    assert_allclose(copula.cdf(x), np.average((u <= x[:, None]).all(axis=2), 1, weights), atol=1e-15)
    assert_allclose(copula.sf(x), np.average((u > x[:, None]).all(axis=2), 1, weights), atol=1e-15)


def test_random_and_quasi_samples_are_data_rows():
    copula = Empirical(U)
    assert set(map(tuple, copula.sample(2000, rng=0))) == set(map(tuple, U))
    assert set(map(tuple, copula.sample(256, rng=0, quasi=True)[:, 1:])) == set(map(tuple, U[:, 1:]))


def test_conditioning_selects_tied_rows():
    copula = Empirical([[0.25, 0.2], [0.25, 0.8], [0.25, 0.4], [0.8, 0.6]])
    assert_allclose(copula.h([[0.7, 0.5], [0.8, 0.5], [0.8, 0.6]]), [2 / 3, 0, 1])
    assert_array_equal(copula.h_inverse([[0.1, 0.3], [0.1, 0.5], [0.1, 0.9]]), [0.2, 0.4, 0.8])


def test_empirical_joint_round_trips_with_sample_measures(tmp_path):
    sklar.save(sklar.Joint(Empirical(U), [stats.norm()] * 3), tmp_path / "model.json")
    joint = sklar.load(tmp_path / "model.json")
    assert joint.cdf([0, 0, 0]) == (U <= 0.5).all(axis=1).mean()
    assert_allclose(joint.copula.spearman_rho(), stats.spearmanr(U).statistic)
    assert joint.copula.kendall_tau()[0, 2] == pytest.approx(stats.kendalltau(*U.T[::2]).statistic)
    with pytest.raises(ValueError, match="no density"):
        joint.copula.pdf(U)


@pytest.mark.parametrize("family", [Empirical, EmpiricalBeta])
def test_invalid_pseudo_observations_raise(family):
    with pytest.raises(ValueError, match="pseudo_obs"):
        family(U * 3)
    with pytest.raises(ValueError, match="table with rows"):
        family(U[:0])


def test_empirical_beta_matches_definition():
    x = np.array([[0.3, 0.5, 0.6], [1e-3, 0.01, 0.02], [0.999, 0.9, 0.99]])
    kernels = stats.beta(np.rint(U * 61), 61 - np.rint(U * 61))
    for method in ("cdf", "pdf", "sf"):
        expected = getattr(kernels, method)(x[:, None]).prod(axis=2).mean(axis=1)
        assert_allclose(getattr(EmpiricalBeta(U), method)(x), expected, rtol=1e-11)


def test_empirical_beta_equals_full_degree_bernstein_with_ties():
    u = sklar.pseudo_obs(U[:, :2].round(1))
    beta, bernstein = EmpiricalBeta(u), sklar.fit_copula(u, sklar.Bernstein, degree=60).model
    assert_allclose(beta.pdf(u), bernstein.pdf(u))
    assert_allclose(beta.cdf([[0.37, 1 - 1e-15], [1 - 1e-15, 0.81]]), [0.37, 0.81])


def test_high_degree_bernstein_tau_matches_closed_form():
    copula = sklar.Bernstein.from_copula(sklar.Clayton(4), 150)
    k = np.arange(1, 151)
    # The probability that one order statistic is below another's is a beta-binomial tail.
    precedence = stats.betabinom.pmf(k, 150, k[:, None], 151 - k[:, None])[:, ::-1].cumsum(axis=1)[:, ::-1]
    expected = 4 * np.sum(copula.masses * (precedence @ copula.masses @ precedence.T)) - 1
    assert copula.kendall_tau() == pytest.approx(expected, abs=1e-10)


def test_sample_measures_keep_labels_and_skip_missing_values():
    table = pd.DataFrame(U.round(1), columns=list("abc"))
    table.iloc[:7, 1] = np.nan
    pd.testing.assert_frame_equal(sklar.kendall_tau(table), table.corr("kendall"))
    pd.testing.assert_frame_equal(sklar.spearman_rho(table), table.corr("spearman"))
    assert sklar.tail_dependence(table)[0].loc["a", "b"] == sklar.tail_dependence(table.iloc[7:, :2])[0]


def test_sample_tail_dependence_matches_known_values():
    lower, upper = sklar.tail_dependence(sklar.Clayton(2).sample(100_000, rng=0))
    assert (lower, upper) == pytest.approx((2**-0.5, 0), abs=0.06)
    assert sklar.tail_dependence(np.c_[range(10), [0, 5, 1, 2, 3, 4, 6, 7, 9, 8]], 0.2) == pytest.approx(
        (0.5, 1)
    )


@pytest.mark.parametrize("level", [None, 0.13, 0.5])
def test_comonotone_sample_has_tail_dependence_one(level):
    assert sklar.tail_dependence(np.c_[range(30), range(30)], level) == pytest.approx((1, 1))
