"""The Newton iteration and its finite differences, on functions with known maxima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.numerics.differences import compute_quadratic_model
from sklar.numerics.optimize import maximize, maximize_likelihood_batch, maximize_vectorized, run_newton

LOW, HIGH = np.full(2, -2.0), np.full(2, 2.0)


def negative_rosenbrock(z):
    return -100 * (z[..., 1] - z[..., 0] ** 2) ** 2 - (1 - z[..., 0]) ** 2


@pytest.mark.parametrize("maximizer", [maximize, maximize_vectorized])
@pytest.mark.parametrize(("first_high", "expected"), [(2, [1, 1]), (0.5, [0.5, 0.25])])
def test_interior_and_boundary_maxima(maximizer, first_high, expected):
    result = maximizer(negative_rosenbrock, np.array([-1.2, 1]), LOW, np.array([first_high, 2.0]), 1e-8)
    assert result.converged
    assert_allclose(result.point, expected, atol=1e-4)
    assert result.value == negative_rosenbrock(result.point)


@pytest.mark.parametrize("maximizer", [maximize, maximize_vectorized])
@np.errstate(all="ignore")
def test_maximum_closer_to_the_edge_of_the_support_than_the_default_stencil(maximizer):
    def objective(z):
        return np.where(z[..., 0] > 0, np.log(z[..., 0]) - z[..., 0] / 5e-5, -np.inf)

    result = maximizer(objective, np.ones(1), LOW[:1], HIGH[:1])
    assert result.converged
    assert result.point == pytest.approx([5e-5], rel=0.01)


@pytest.mark.parametrize("maximizer", [maximize, maximize_vectorized])
@np.errstate(all="ignore")
def test_infeasible_start_does_not_converge(maximizer):
    result = maximizer(lambda z: z[..., 0] - np.inf, np.zeros(2), LOW, HIGH)
    assert (result.value, result.converged) == (-np.inf, False)


def test_batch_keeps_its_order_when_problems_stop_at_different_iterations():
    centers = np.array([[1.9, -1.9], [0, 0], [0.5, 1], [-1.5, 0.1]])

    def objective(indices, z):
        return -100 * np.cosh(z - centers[indices]).sum(axis=-1)

    thresholds = np.array([-np.inf, -np.inf, -np.inf, 1e4])
    points, _, converged = maximize_likelihood_batch(objective, np.zeros((4, 2)), LOW, HIGH, thresholds, 1)
    assert converged.tolist() == [True, True, True, False]
    assert_allclose(points[:3], centers[:3], atol=1e-3)


def test_trust_region_grows_along_a_convex_direction():
    def should_stop(state, _):
        return (state.trials == state.points).all(axis=1)

    starts, radii = np.array([[1e-3, -1e-3]]), np.array([0.01])
    state = run_newton(lambda _, z: (z**2).sum(axis=-1), starts, LOW, HIGH, should_stop, trust_radii=radii)
    assert state.points.tolist() == [[2, -2]]


@pytest.mark.parametrize("forward_mixed", [False, True])
def test_quadratic_model_with_a_step_for_each_function(forward_mixed):
    hessian, points = np.array([[-2, 0.5], [0.5, -1]]), np.array([[0.3, -1], [2, -2]])
    _, gradients, hessians = compute_quadratic_model(
        lambda z: np.vecdot(z @ hessian, z) / 2, points, LOW, HIGH, np.array([[1e-3], [0.1]]), forward_mixed
    )
    assert_allclose(gradients, points @ hessian, atol=1e-9)
    assert_allclose(hessians, [hessian] * 2, atol=1e-8)


def test_line_search_needs_no_more_calls_after_an_overshoot():
    def count_calls(line_search):
        calls = []

        def evaluate_narrow_peak(_, z):
            calls.append(z)
            return -np.hypot(1, 1000 * z[..., 0])

        def should_stop(state, _):
            return state.accepted & (state.predicted_gains < 1e-10)

        state = run_newton(
            evaluate_narrow_peak, np.array([[0.004]]), LOW[:1], HIGH[:1], should_stop, line_search=line_search
        )
        assert_allclose(state.points, 0, atol=1e-7)
        return len(calls)

    assert count_calls(line_search=True) <= count_calls(line_search=False)
