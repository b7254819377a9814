"""Local maxima of the sensitivity function on the unit cube."""

from collections.abc import Callable

import numpy as np

from sklar.numerics.optimize import NewtonState, run_newton
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_MAX_ITERATION_COUNT = 30


def find_local_maxima(
    sensitivity: Callable[[FloatArray], FloatArray],
    starts: FloatArray,
    initial_radii: FloatArray,
    tolerance: float,
    early_stop_iteration: int,
) -> FloatArray:
    """Run trust-region Newton searches from `starts`, accurately enough to tell how far the maxima exceed 1.

    Once a value exceeds 1 + `tolerance` the design is known not to be optimal, and the exact maxima matter less.
    All searches then end after `early_stop_iteration` iterations.
    """
    dim, max_excess = starts.shape[1], -np.inf

    def evaluate_batch(_: IntArray, points: FloatArray) -> FloatArray:
        return sensitivity(points.reshape(-1, dim)).reshape(points.shape[:2])

    def should_stop(state: NewtonState, iteration: int) -> BoolArray:
        nonlocal max_excess
        max_excess, steps = max(max_excess, float(state.values.max()) - 1), state.trials - state.points
        # A search far below 1 need only show that it will not reach 1.
        is_near_maximum = np.abs(steps).max(axis=1) < state.radii[:, 0] / 2
        min_gains = np.maximum(max(tolerance, max_excess) / 3, is_near_maximum * (1 - state.values) / 20)
        last_iteration = early_stop_iteration if max_excess > tolerance else _MAX_ITERATION_COUNT
        return (np.vecdot(steps, state.gradients) <= min_gains) | (iteration >= last_iteration)

    return run_newton(
        evaluate_batch,
        starts,
        np.zeros(dim),
        np.ones(dim),
        should_stop,
        max_step=0.5,
        trust_radii=initial_radii,
        difference_step=initial_radii / 100,
        forward_mixed=True,
    ).trials
