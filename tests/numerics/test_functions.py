"""The vectorised special functions and rank statistics against mpmath and SciPy."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from sklar.numerics import elementary
from sklar.numerics.ranks import compute_kendall_matrix, compute_spearman_matrix
from sklar.numerics.scalar_optimize import maximize_scalar
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.special.student import student_score, student_score_cdf

MAGNITUDES = 10.0 ** np.concatenate([np.linspace(-323, 308, 500), np.linspace(-3, 3, 2000)])
VALUES = np.concatenate([MAGNITUDES, -MAGNITUDES, [0, -1, np.inf, -np.inf, np.nan]])
TAIL_PROBABILITIES = np.concatenate([10 ** np.linspace(-300, -1, 40), np.linspace(0.1, 0.499, 20)])


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "asinh"])
def test_elementary_functions_agree_with_numpy(name):
    with np.errstate(all="ignore"):
        assert_allclose(getattr(elementary, name)(VALUES), getattr(np, name)(VALUES), rtol=2e-15, atol=1e-322)


def test_normal_distribution():
    assert_allclose(normal_score(TAIL_PROBABILITIES), special.ndtri(TAIL_PROBABILITIES), rtol=1e-14)
    assert_allclose(normal_cdf(-special.ndtri(TAIL_PROBABILITIES)), -TAIL_PROBABILITIES, rtol=1e-12)


@pytest.mark.parametrize("nu", [0.2, 1, 4.5, 300])
def test_student_distribution(nu):
    scores = student_score(TAIL_PROBABILITIES, nu)
    with mpmath.workdps(40):
        exact = [mpmath.betainc(nu / 2, 0.5, 0, mpmath.sech(s) ** 2, regularized=True) / 2 for s in scores]
    assert_allclose(np.array(exact, float), TAIL_PROBABILITIES, rtol=3e-12)
    assert_allclose(student_score_cdf(scores, nu), TAIL_PROBABILITIES, rtol=3e-12)


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_rank_correlations_with_ties_missing_values_and_weights(seed, levels):
    rng = np.random.default_rng(seed)
    x, weights = rng.integers(levels, size=(60, 2)).astype(float), rng.integers(1, 4, 60)
    x[rng.random(x.shape) < 0.1] = np.nan
    rows = x.repeat(weights, axis=0)
    rows = rows[~np.isnan(rows).any(axis=1)]
    assert compute_kendall_matrix(x, 1.0 * weights)[0, 1] == pytest.approx(
        stats.kendalltau(*rows.T).statistic
    )
    assert compute_spearman_matrix(x, 1.0 * weights)[0, 1] == pytest.approx(stats.spearmanr(rows).statistic)


@given(st.floats(-12, 12), st.sampled_from([np.cosh, lambda x: np.hypot(x, 0.1), lambda x: np.exp(x) - x]))
def test_scalar_search_finds_the_maximum_or_the_bound(optimum, convex_function):
    point, _ = maximize_scalar(lambda x: -float(convex_function(x - optimum)), [0, 1, 2], -10, 10)
    assert point == pytest.approx(np.clip(optimum, -10, 10), abs=1e-5)
