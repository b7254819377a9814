import numpy as np
import pytest
from scipy import stats

from sklar.numerics.folded import below
from sklar.numerics.qmc import average_replicates, estimate_qmc_means, sample_sobol

POWERS = np.array([1, 2, 5])


def evaluate_monomials(points, indices):
    return np.prod(below(points), axis=0) ** POWERS[indices]


def test_sobol_points_are_scipy_cell_midpoints():
    expected = stats.qmc.Sobol(3, rng=5).random_base2(11)[:1500].T + 2.0**-31
    assert np.array_equal(below(sample_sobol(1500, 3, 5)), expected)


@pytest.mark.parametrize("scale", [0.0, 1e-250, 1.0, 1e250])
def test_stderr_of_replicates_matches_scipy_at_any_scale(scale):
    replicates = np.random.default_rng(0).normal(size=(8, 3))
    mean, stderr = average_replicates(scale * replicates, axis=0)
    assert mean == pytest.approx(scale * replicates.mean(axis=0), rel=1e-12, abs=0)
    assert stderr == pytest.approx(scale * stats.sem(replicates), rel=1e-12, abs=0)


@pytest.mark.parametrize("sign", [1, -1])
def test_means_meet_default_tolerance_and_stderr_covers_error(sign):
    mean, stderr = estimate_qmc_means(
        lambda points, indices: sign * evaluate_monomials(points, indices), 3, 3
    )
    assert (3 * stderr <= np.minimum(1e-5, 1e-3 * np.abs(mean))).all()
    assert (np.abs(mean - sign * (POWERS + 1.0) ** -3) <= 5 * stderr).all()


def test_fixed_point_count_disables_refinement():
    point_counts = []

    def evaluate_and_count(points, indices):
        point_counts.append(points.shape[1])
        return evaluate_monomials(points, indices)

    estimate = estimate_qmc_means(evaluate_and_count, 3, 3, point_count=64)
    assert sum(point_counts) == 64
    assert (estimate.stderr > 0).all()


def test_fallback_replaces_only_inaccurate_means():
    def evaluate_smooth_and_peaked(points, indices):
        return np.prod(below(points), axis=0) ** np.array([1, 200])[indices]

    mean, stderr = estimate_qmc_means(evaluate_smooth_and_peaked, 2, 3, fallback_estimator=lambda i: 7.0 * i)
    assert mean == pytest.approx([1 / 8, 7], rel=1e-4)
    assert np.isnan(stderr).tolist() == [False, True]
