"""Maximisation of smooth functions within box bounds.

`run_newton` is the only Newton iteration. It advances a batch of problems with one call of the objective per
iteration, and its callers differ only in their stopping rule. A single problem is a batch of one.

Coordinates should vary on a scale of about 1. An objective may return -inf where it is undefined.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sklar.numerics.differences import (
    DEFAULT_STEP,
    Objective,
    VectorFunction,
    compute_partial_hessian,
    compute_quadratic_model,
)
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray

#: `objective(indices, points)` evaluates the n problems `indices` at points of shape `(m, n, k)`, giving `(m, n)`.
type BatchObjective = Callable[[IntArray, FloatArray], FloatArray]

_MAX_ITERATION_COUNT = 100
_DEFAULT_TOLERANCE = 1e-5
_MAX_NEWTON_DIMENSION = 10  # above this, a Hessian costs more than the quasi-Newton iterations that it saves
_BATCH_TOLERANCE = 2e-3  # a log-likelihood gain that does not justify another evaluation of a batch
_BACKTRACKING_FACTORS = 3.0 ** -np.arange(10)
_SHORT_STEP = 0.02  # the quadratic model is accurate over a step of this length
_MIN_CURVATURE = 0.01  # corresponds to a standard error of 10 in the coordinate


@dataclass(frozen=True)
class MaximizationResult:
    """The best point of a search, the objective there, and whether the stopping rule was met."""

    point: FloatArray
    value: float
    converged: bool


class NewtonState(NamedTuple):
    """The state of n problems of k coordinates after an iteration of `run_newton`."""

    indices: IntArray  # (n,) positions in the batch
    points: FloatArray  # (n, k) last accepted points
    values: FloatArray  # (n,) the objective at `points`; -inf if no point has been accepted
    gradients: FloatArray  # (n, k)
    hessians: FloatArray  # (n, k, k)
    steps: FloatArray  # (n, k) next steps, before clipping to the bounds
    trials: FloatArray  # (n, k) next points to evaluate
    radii: FloatArray  # (n, 1) limits on the step along each eigenvector of the Hessian
    accepted: BoolArray  # (n,) whether the last trial improved the objective

    @property
    def predicted_gains(self) -> FloatArray:
        """The gain of each full Newton step under the quadratic model."""
        return np.vecdot(self.gradients, self.steps) / 2


def run_newton(
    objective: BatchObjective,
    starts: FloatArray,
    low: FloatArray,
    high: FloatArray,
    should_stop: Callable[[NewtonState, int], BoolArray],
    *,
    max_step: float = 1.0,
    trust_radii: FloatArray | None = None,
    difference_step: FloatOrArray = DEFAULT_STEP,
    forward_mixed: bool = False,
    line_search: bool = False,
) -> NewtonState:
    """Maximise a batch of functions by projected Newton iteration, with finite-difference derivatives.

    A step that does not improve the objective is shortened to a third.

    Args:
        objective: Evaluates the active problems. Each iteration calls it once, on a finite-difference stencil.
        starts: Initial points, shape `(n, k)`.
        low: Lower bounds, shape `(k,)`.
        high: Upper bounds, shape `(k,)`.
        should_stop: Given the state of the active problems and the iteration count, marks those that are finished.
            A problem also stops when rejections have reduced its step to 1% of `difference_step`.
        max_step: The limit on a step along each eigenvector of the Hessian.
        trust_radii: Initial trust-region radii, shape `(n,)`, which can grow to `max_step`. With them, a rejected
            step is recomputed in a smaller region, and a step along a convex direction has the full radius.
        difference_step: The finite-difference step: a scalar, or one for each problem with shape `(n,)`.
        forward_mixed: See `compute_quadratic_model`.
        line_search: After a rejection, compare many shorter steps in one extra call of `objective`.

    Returns:
        The final state of every problem, in the order of `starts`. Its `trials` have not been evaluated.
    """
    count, dim = starts.shape
    trials = np.minimum(np.maximum(starts, low), high)
    indices: IntArray = np.arange(count)
    points, values = trials, np.full(count, -np.inf)
    gradients: FloatArray = np.zeros((count, dim))
    steps: FloatArray = np.zeros((count, dim))
    hessians: FloatArray = np.zeros((count, dim, dim))
    radii = np.full((count, 1), max_step) if trust_radii is None else trust_radii[:, None]
    spacings, is_trust_region = np.full(count, difference_step)[:, None], trust_radii is not None
    finished: list[NewtonState] = []
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        raise_if_cancelled()
        model = compute_quadratic_model(
            partial(objective, indices), trials, low, high, spacings, forward_mixed
        )
        accepted = (model[0] > values) & np.isfinite(model[2].sum(axis=(1, 2)))
        if is_trust_region:
            lengths = np.abs(trials - points).max(axis=1, keepdims=True)
            radii = np.where(accepted[:, None], np.clip(3 * lengths, radii, max_step), lengths / 3)
        if all_accepted := accepted.all():  # the usual case, which needs no indexing
            points, (values, gradients, hessians) = trials, model
        else:
            points = np.where(accepted[:, None], trials, points)
            values[accepted], gradients[accepted], hessians[accepted] = (part[accepted] for part in model)
        newton_steps = _compute_newton_steps(points, gradients, hessians, low, high, radii, is_trust_region)
        steps = (
            newton_steps
            if all_accepted or is_trust_region
            else np.where(accepted[:, None], newton_steps, steps / 3)
        )
        if line_search and not all_accepted:
            shortened = _backtrack_steps(partial(objective, indices), points, values, steps, low, high)
            steps = np.where(accepted[:, None], steps, shortened)
        trials = np.minimum(np.maximum(points + steps, low), high)
        state = NewtonState(indices, points, values, gradients, hessians, steps, trials, radii, accepted)
        stopped = should_stop(state, iteration)
        if not all_accepted:
            stopped = stopped | (~accepted & (np.abs(steps) <= spacings / 100).all(axis=1))
        if (stopped_count := np.count_nonzero(stopped)) == len(indices) or iteration == _MAX_ITERATION_COUNT:
            break
        if stopped_count:
            finished.append(_select_problems(state, stopped))
            active = ~stopped
            indices, points, values, gradients, hessians, steps, trials, radii, _ = _select_problems(
                state, active
            )
            spacings = spacings[active]
    if not finished:
        return state
    state = NewtonState._make(np.concatenate(parts) for parts in zip(*finished, state, strict=True))
    return _select_problems(state, np.argsort(state.indices))


def maximize(
    objective: Objective,
    start: FloatArray,
    low: FloatArray,
    high: FloatArray,
    tolerance: float = _DEFAULT_TOLERANCE,
) -> MaximizationResult:
    """Find the local maximum near `start` of a function that takes one point of shape `(k,)`.

    The last step gains less than `tolerance`, and leaves an error of about its square. More than 10 coordinates
    use L-BFGS-B in place of Newton's method.
    """
    point = np.minimum(np.maximum(start, low), high)
    value = objective(point)
    if not point.size or not math.isfinite(value):
        return MaximizationResult(point, value, math.isfinite(value))
    if point.size > _MAX_NEWTON_DIMENSION:
        return _run_lbfgsb(objective, point, value, low, high, tolerance)

    def evaluate_stencil(stencil: FloatArray, state: NewtonState | None) -> FloatArray:
        # Evaluate the trial first, so that a rejection costs one call and not a whole stencil.
        trial, trial_value = (
            (point, value) if state is None else (state.trials[0], objective(state.trials[0]))
        )
        if state is not None and not trial_value > state.values[0]:
            return np.full(len(stencil), np.nan)
        center_value = trial_value if stencil[0].tobytes() == trial.tobytes() else objective(stencil[0])
        return np.array([center_value, *map(objective, stencil[1:])])

    return _maximize_single(objective, evaluate_stencil, point, low, high, tolerance)


def maximize_vectorized(
    objective: VectorFunction,
    start: FloatArray,
    low: FloatArray,
    high: FloatArray,
    tolerance: float = _DEFAULT_TOLERANCE,
) -> MaximizationResult:
    """Like `maximize`, for a function that maps points of shape `(m, k)` to values of shape `(m,)`."""
    return _maximize_single(
        lambda point: objective(point[None])[0],
        lambda stencil, _: objective(stencil),
        start,
        low,
        high,
        tolerance,
        line_search=True,
    )


def maximize_likelihood_batch(
    objective: BatchObjective,
    starts: FloatArray,
    low: FloatArray,
    high: FloatArray,
    thresholds: FloatArray,
    row_count: int,
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Maximise n log-likelihoods, to the accuracy that model selection needs, in few calls of `objective`.

    A short final step is not evaluated: its gain comes from the quadratic model.

    Args:
        objective: The log-likelihoods.
        starts: Initial points, shape `(n, k)`.
        low: Lower bounds, shape `(k,)`.
        high: Upper bounds, shape `(k,)`.
        thresholds: A problem is abandoned once its maximum is clearly below its threshold. Shape `(n,)`.
        row_count: The number of observations in each log-likelihood.

    Returns:
        The best points, their log-likelihoods, and whether each search converged.
    """
    if not len(starts):
        return starts, np.empty(0), np.empty(0, bool)
    short_step_tolerance = 10 * _BATCH_TOLERANCE + 3e-5 * row_count

    def has_converged(state: NewtonState) -> BoolArray:
        is_short = np.abs(state.steps).max(axis=1) < _SHORT_STEP
        return state.accepted & (
            state.predicted_gains < np.where(is_short, short_step_tolerance, _BATCH_TOLERANCE)
        )

    def should_stop(state: NewtonState, _: int) -> BoolArray:
        upper_bounds = state.values + 4 * state.predicted_gains + 1
        return has_converged(state) | (state.accepted & (upper_bounds <= thresholds[state.indices]))

    state = run_newton(objective, starts, low, high, should_stop)
    converged, steps = has_converged(state), state.trials - state.points
    gains = np.vecdot(state.gradients + np.matvec(state.hessians, steps) / 2, steps)
    extrapolated = converged & (gains > 0) & (np.abs(state.steps).max(axis=1) < 5 * _SHORT_STEP)
    points = np.where(extrapolated[:, None], state.trials, state.points)
    return points, state.values + extrapolated * gains, converged


def is_on_boundary(point: FloatArray, low: FloatArray, high: FloatArray) -> BoolArray:
    """Mark the coordinates that equal a bound."""
    return (point <= low) | (point >= high)


def detect_divergent_coordinates(
    objective: Objective, point: FloatArray, low: FloatArray, high: FloatArray
) -> BoolArray:
    """Mark the interior coordinates that stopped only because the log-likelihood is flat towards a limit."""
    interior, divergent = ~is_on_boundary(point, low, high), np.zeros(point.size, bool)
    hessian = compute_partial_hessian(objective, point, interior, low, high, 1e-2)
    if interior.any() and np.isfinite(hessian).all():
        curvatures, directions = np.linalg.eigh(hessian)
        divergent[interior] = (np.abs(directions[:, np.abs(curvatures) < _MIN_CURVATURE]) > 0.3).any(axis=1)
    return divergent


def _select_problems(state: NewtonState, selection: BoolArray | IntArray) -> NewtonState:
    return NewtonState._make(field[selection] for field in state)


def _maximize_single(
    objective: Objective,
    evaluate_stencil: Callable[[FloatArray, NewtonState | None], FloatArray],
    point: FloatArray,
    low: FloatArray,
    high: FloatArray,
    tolerance: float,
    line_search: bool = False,
) -> MaximizationResult:
    """Run a batch of one, and evaluate its last step. `evaluate_stencil` also receives the previous state."""
    previous_state, converged = None, False

    def evaluate_batch(_: IntArray, stencil: FloatArray) -> FloatArray:
        return evaluate_stencil(stencil[:, 0], previous_state)[:, None]

    def should_stop(state: NewtonState, _: int) -> BoolArray:
        nonlocal previous_state, converged
        previous_state, converged = state, bool(state.accepted[0] and state.predicted_gains[0] < tolerance)
        return np.array([converged])

    # A stencil that crosses a kink or the edge of the support stalls the iteration. Retry with a smaller one.
    for step in (DEFAULT_STEP, DEFAULT_STEP / 30, DEFAULT_STEP / 900):
        state = run_newton(
            evaluate_batch,
            point[None],
            low,
            high,
            should_stop,
            max_step=2.0,
            difference_step=step,
            line_search=line_search,
        )
        point, previous_state = state.points[0], None
        if converged:
            if (value := objective(state.trials[0])) >= state.values[0]:
                return MaximizationResult(state.trials[0], float(value), True)
            break
    # `state.values` is extrapolated next to a bound, and -inf if no stencil was finite.
    return MaximizationResult(point, float(objective(point)), converged)


def _backtrack_steps(
    objective: VectorFunction,
    points: FloatArray,
    values: FloatArray,
    steps: FloatArray,
    low: FloatArray,
    high: FloatArray,
) -> FloatArray:
    """Scale each step by the best of `_BACKTRACKING_FACTORS`, or by zero if none improves on `values`."""
    candidates = np.clip(points + _BACKTRACKING_FACTORS[:, None, None] * steps, low, high)
    candidate_values = objective(candidates)
    factors = _BACKTRACKING_FACTORS[candidate_values.argmax(axis=0)]
    return np.where(candidate_values.max(axis=0) > values, factors, 0.0)[:, None] * steps


def _compute_newton_steps(
    points: FloatArray,
    gradients: FloatArray,
    hessians: FloatArray,
    low: FloatArray,
    high: FloatArray,
    radii: FloatArray,
    is_trust_region: bool,
) -> FloatArray:
    """Compute modified Newton steps, which ascend at any curvature. Coordinates at an active bound are fixed."""
    free = np.where(gradients > 0, points < high, points > low)

    def divide_by_curvature(slopes: FloatArray, curvatures: FloatArray) -> FloatArray:
        return slopes / np.maximum(
            -curvatures if is_trust_region else np.abs(curvatures), np.abs(slopes) / radii + 1e-7
        )

    if points.shape[1] == 1:
        return free * divide_by_curvature(gradients, hessians[..., 0])
    curvatures, directions = np.linalg.eigh(hessians * (free[:, None] & free[..., None]))
    return free * np.matvec(
        directions, divide_by_curvature(np.vecmat(gradients * free, directions), curvatures)
    )


def _run_lbfgsb(
    objective: Objective,
    start: FloatArray,
    start_value: float,
    low: FloatArray,
    high: FloatArray,
    tolerance: float,
) -> MaximizationResult:
    """Run L-BFGS-B in coordinates scaled to unit curvature."""
    from scipy.optimize import minimize

    def compute_loss(point: FloatArray) -> float:
        return min(
            (start_value - objective(np.clip(point, low, high))) * (_DEFAULT_TOLERANCE / tolerance), 1e6
        )

    forward, backward = (np.clip(start + sign * 1e-3 * np.eye(start.size), low, high) for sign in (1, -1))
    second_differences = [
        abs(compute_loss(a) + compute_loss(b) - 2 * compute_loss((a + b) / 2))
        for a, b in zip(forward, backward, strict=True)
    ]
    scales = 1 / np.sqrt([max(value / 1e-6, 1) if value < 1e5 else 1 for value in second_differences])
    scaled_low, scaled_high = (low - start) / scales, (high - start) / scales
    result = minimize(
        lambda scaled: compute_loss(start + scales * scaled),
        np.zeros(start.size),
        method="L-BFGS-B",
        bounds=np.transpose([scaled_low, scaled_high]),
        options={"gtol": 1e-3, "ftol": 1e-9, "maxcor": 30, "maxiter": 300, "maxfun": 10**6, "eps": 1e-5},
    )
    point = np.select(
        [result.x <= scaled_low, result.x >= scaled_high], [low, high], start + scales * result.x
    )
    gradient_norm = np.abs(result.jac[~is_on_boundary(point, low, high)]).max(initial=0)
    return MaximizationResult(point, objective(point), bool(gradient_norm < 0.05))
