"""Correlation matching, singular and nearest matrices, reordering, and CoVaR."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sklar

CORRELATION = np.array([[1, 0.6, -0.2], [0.6, 1, 0.1], [-0.2, 0.1, 1]])
LABELLED = pd.DataFrame(CORRELATION, list("abc"), list("abc"))
INDEFINITE = np.array([[1.0, 1, 0], [1, 1, 1], [0, 1, 1]])


def test_pearson_correlation_of_lognormals_matches_its_closed_form():
    model = sklar.match_correlation([stats.lognorm(1), stats.lognorm(2)], [[1, 0.4], [0.4, 1]], "pearson")
    assert model.copula.rho == pytest.approx(np.log1p(0.4 * np.sqrt(np.expm1(1) * np.expm1(4))) / 2, rel=1e-8)


@pytest.mark.parametrize("measure", ["pearson", "spearman", "kendall"])
def test_margins_with_atoms_get_the_labelled_matrix(measure):
    margins = {"c": stats.bernoulli(0.3), "a": stats.gamma(2), "b": stats.poisson(1)}
    rows = sklar.match_correlation(margins, LABELLED, measure).sample(2**14, rng=0, quasi=True)
    np.testing.assert_allclose(rows[list("abc")].corr(measure), CORRELATION, atol=0.005)


def test_unattainable_correlation_is_refused_or_clipped():
    arguments = [stats.lognorm(1)] * 2, [[1, -0.9], [-0.9, 1]], "pearson"
    with pytest.raises(ValueError, match=f"from {-np.exp(-1):.4g} to 1"):
        sklar.match_correlation(*arguments)
    assert sklar.match_correlation(*arguments, nearest=True).copula.rho == pytest.approx(-1)
    with pytest.raises(ValueError, match="no variance"):
        sklar.match_correlation([stats.t(2)] * 2, np.eye(2), "pearson")


@pytest.mark.parametrize(("family", "others"), [(sklar.Gaussian, {}), (sklar.Student, {"nu": 4})])
def test_rank_correlation_matrices_construct_a_copula(family, others):
    by_tau, by_rho = family.from_tau(LABELLED, **others), family.from_rho(CORRELATION, **others)
    np.testing.assert_allclose([by_tau.kendall_tau(), by_rho.spearman_rho()], [CORRELATION] * 2, atol=1e-7)
    assert by_tau.labels == ("a", "b", "c")
    with pytest.raises(ValueError, match="nearest=True"):
        family.from_tau(INDEFINITE, **others)
    assert family.from_tau(INDEFINITE, nearest=True, **others).corr[0, 2] == pytest.approx(0.1573, abs=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(3, 12), st.integers(0, 1000))
def test_nearest_correlation_satisfies_the_projection_inequality(dim, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.uniform(-1, 1, (dim, dim)), 1)
    matrix = upper + upper.T + np.eye(dim)
    nearest = sklar.find_nearest_correlation(matrix)
    assert np.linalg.eigvalsh(nearest)[0] > -1e-12
    for other in (np.eye(dim), np.corrcoef(rng.normal(size=(dim, 3)))):
        assert ((matrix - nearest) * (other - nearest)).sum() < 1e-5


def test_singular_matrix_gives_draws_and_probabilities_but_no_density():
    loadings = np.array([[1, 0], [0, 1], [0.6, 0.8]])
    copula = sklar.Gaussian(corr=loadings @ loadings.T)
    scores = stats.norm.ppf(copula.sample(100, rng=0))
    np.testing.assert_allclose(scores[:, 2], scores[:, :2] @ [0.6, 0.8], atol=1e-5)
    assert copula.cdf([0.5, 0.5, 0.5]) == pytest.approx(0.25, abs=1e-3)
    with pytest.raises(ValueError, match="no density"):
        copula.pdf([0.5, 0.5, 0.5])
    np.testing.assert_allclose(*sklar.Gaussian(corr=np.ones((2, 2))).sample(10, rng=0).T, atol=1e-6)
    with pytest.raises(ValueError, match="find_nearest_correlation"):
        sklar.Gaussian(corr=INDEFINITE)


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_reordering_keeps_the_values_and_matches_the_labels(frame_type):
    rng = np.random.default_rng(0)
    samples = frame_type({"c": rng.permutation(2000), "a": rng.lognormal(size=2000), "b": rng.random(2000)})
    copula = sklar.Gaussian.from_rho(LABELLED)
    reordered = sklar.reorder_samples(samples, copula, rng=0)
    assert type(reordered) is frame_type
    assert list(reordered.dtypes) == list(samples.dtypes)
    np.testing.assert_array_equal(np.sort(reordered.to_numpy(), 0), np.sort(samples.to_numpy(), 0))
    np.testing.assert_allclose(stats.spearmanr(reordered[list("abc")].to_numpy())[0], CORRELATION, atol=0.02)


def test_reordering_an_array_to_any_copula():
    reordered = sklar.reorder_samples(np.tile(np.arange(3000), (2, 1)).T, sklar.Clayton(2), rng=0)
    assert stats.kendalltau(*reordered.T).statistic == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_covar_matches_the_normal_formulas():
    model = sklar.Joint(sklar.Gaussian(0.6), {"bank": stats.norm(), "system": stats.norm()})
    at = sklar.compute_covar(model, "bank", 0.05, {"system": -1}, kind="at", n=2**14)
    assert at.delta == pytest.approx(0.6 * stats.norm.isf(0.05), abs=0.01)
    assert at.value == pytest.approx(0.6 * stats.norm.isf(0.05) + 0.8 * stats.norm.isf(0.01), abs=0.01)
    beyond = sklar.compute_covar(model, "bank", 0.05, {"system": -1}, n=2**14)
    assert model.cdf([stats.norm.ppf(0.05), -beyond.value]) == pytest.approx(0.05 * 0.01, rel=0.1)
