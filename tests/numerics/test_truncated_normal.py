"""Truncated normal quantiles and the GHK simulator, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from sklar.numerics.truncated_normal import invert_truncated_normal, sample_ghk


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.5, 2), (-30, -29), (20, np.inf), (0.1, 0.2)])
def test_quantiles_are_precise_in_both_tails(bounds):
    tails, expected = np.array([1e-200, 1e-9, 0.3, 0.5]), stats.truncnorm(*bounds, loc=1, scale=2)
    ends = 1 + 2 * np.array(bounds, float)[:, None]
    lower, upper = (invert_truncated_normal(np.ones(4), 2.0, ends, sign * tails)[0] for sign in (1, -1))
    mirrored = stats.truncnorm(-bounds[1], -bounds[0], loc=-1, scale=2)
    np.testing.assert_allclose(lower[1:], expected.ppf(tails[1:]), atol=1e-7)
    np.testing.assert_allclose(upper[1:], -mirrored.ppf(tails[1:]), atol=1e-7)
    if bounds[0] == -np.inf:
        assert [lower[0], upper[0]] == pytest.approx(1 + 2 * stats.norm.ppf(1e-200) * np.array([1, -1]))


@pytest.mark.parametrize("step_count", [2, 3, 4])
def test_ghk_estimates_a_density_times_a_conditional_probability(step_count):
    rng = np.random.default_rng(0)
    corr = np.corrcoef(rng.normal(size=(4, 7)))
    points, boxed = [3, 0], [2, 1]
    lower, upper = np.array([[0.7, -1, 0.2, -1.1], [0.7, np.inf, 1.5, -1.1]])
    levels = rng.random((step_count, 1, 20_000)) - 0.5
    sample = sample_ghk(corr, lower[:, None], upper[:, None], np.array([points + boxed]).T, levels, 8)

    def compute_copula_logpdf(z, matrix):
        return stats.multivariate_normal(cov=matrix).logpdf(z) - stats.norm.logpdf(z).sum(axis=-1)

    marginal, cross = corr[np.ix_(points, points)], corr[np.ix_(points, boxed)]
    slopes = np.linalg.solve(marginal, cross).T
    conditional = stats.multivariate_normal(
        slopes @ upper[points], corr[np.ix_(boxed, boxed)] - slopes @ cross
    )
    probability = conditional.cdf(upper[boxed], lower_limit=lower[boxed])
    expected = np.exp(compute_copula_logpdf(upper[points], marginal)) * probability
    scores = sample.scores[:, 0].T
    assert np.exp(sample.log_weights).mean() == pytest.approx(expected, rel=0.01)
    assert ((lower <= scores) & (scores <= upper)).all()
    np.testing.assert_allclose(sample.log_densities[0], compute_copula_logpdf(scores, corr), atol=1e-9)
