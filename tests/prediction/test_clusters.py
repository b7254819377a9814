"""The mixture from which random completions start."""

import numpy as np
import pytest
from scipy import stats

import sklar
from sklar.prediction.clusters import Clusters


def test_incomplete_rows_take_each_cluster_with_its_posterior_probability():
    corr = np.array([[1, 0.6, 0.3], [0.6, 1, -0.2], [0.3, -0.2, 1]])
    weights, centers, scales = (
        [0.7, 0.3],
        np.array([[0, 0, 0], [1, 0.5, 50]]),
        np.array([[1, 1, 1], [0.5, 2, 3]]),
    )
    clusters, rng = Clusters(weights, centers, scales, np.linalg.inv(corr)), np.random.default_rng(0)
    draws = clusters.complete(
        rng, np.tile([0.8, -0.5, np.nan], (20_000, 1)), rng.standard_normal((20_000, 3, 1))
    )
    densities = [
        weight
        * stats.multivariate_normal(center[:2], (corr * np.outer(scale, scale))[:2, :2]).pdf([0.8, -0.5])
        for weight, center, scale in zip(weights, centers, scales, strict=True)
    ]
    assert np.mean(draws[:, 2] > 25) == pytest.approx(densities[1] / sum(densities), abs=0.01)


def test_draws_reach_a_rare_cluster_whose_columns_are_all_missing():
    rng = np.random.default_rng(0)
    is_rare = np.arange(500) < 75
    table = rng.normal(size=(500, 5)) + 6 * is_rare[:, None]
    draws = sklar.CopulaImputer("draw", constraints=False).fit(table).transform(np.full((3000, 5), np.nan))
    assert np.mean(draws > 3) == pytest.approx(is_rare.mean(), abs=0.035)
