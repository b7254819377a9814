"""Importance weights, and the conditional normal distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.areas._gaussian_truth import conditional_normal, random_correlation
from sklar.numerics import weights
from sklar.numerics.conditional_normal import condition_normal


def test_effective_sample_size_counts_equal_weights():
    log_weights = np.array([[900.0] * 4, [0, 0, -np.inf, -np.inf], [-np.inf] * 4])
    assert_allclose(weights.compute_effective_sample_size(log_weights), [4, 2, 0])


@pytest.mark.parametrize("seed", range(5))
def test_resampled_counts_and_quantiles_match_the_weights(seed):
    rng = np.random.default_rng(seed)
    log_weights = np.where(rng.random((6, 20)) < 0.3, -np.inf, rng.normal(0, 2, (6, 20)))
    normalized, values, levels = (
        weights.normalize_log_weights(log_weights),
        rng.random((6, 20)),
        rng.random(7),
    )
    counts = [np.bincount(row, minlength=20) for row in weights.resample_systematically(log_weights, 50, rng)]
    assert (np.abs(counts - 50 * normalized) < 1).all()
    expected = np.quantile(values, levels, axis=1, weights=normalized, method="inverted_cdf").T
    assert_array_equal(weights.compute_weighted_quantiles(values, normalized, levels), expected)


def test_conditional_normal_matches_the_schur_complement():
    rng, corr = np.random.default_rng(0), random_correlation(5, 0)
    x = np.where(rng.random((12, 5)) < [0, 0.5, 0.5, 0.5, 1], np.nan, rng.normal(size=(12, 5)))
    for block in condition_normal(np.linalg.inv(corr), x):
        for row, mean, factor in zip(x[block.rows], block.mean, block.factor, strict=True):
            _, *expected = conditional_normal(corr, {j: v for j, v in enumerate(row) if not np.isnan(v)})
            assert_allclose(mean[:, 0], expected[0])
            assert_allclose(factor @ factor.T, expected[1])
