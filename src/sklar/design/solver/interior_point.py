"""A primal-dual interior-point method for the weights on a small set of candidates.

Doubling the weights adds log 2 to the objective and preserves the limits, so the maximiser of objective - Σ weights
sums to 1 without a constraint. Each limit is an inequality *row*. A maximin objective adds a row for each model,
whose multipliers are the model weights.
"""

from typing import NamedTuple

import numpy as np

from sklar.design.criteria import CriterionFunction
from sklar.design.solver.objective import DesignObjective, ModelMatrices, SettingTerms, sum_weighted
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import BoolArray, FloatArray

_MAX_ITERATION_COUNT = 150


class _Variables(NamedTuple):
    """The positive variables of the method, or a step in them."""

    weights: FloatArray
    weight_slacks: FloatArray
    multipliers: FloatArray
    row_slacks: FloatArray


class _Linearization(NamedTuple):
    """The Lagrangian's gradient plus 1 and its negated Hessian, and each row's value and gradient."""

    sensitivities: FloatArray
    curvature: FloatArray
    row_values: FloatArray
    row_gradients: FloatArray
    is_model_row: BoolArray


def run_interior_point(
    objective: DesignObjective, terms: SettingTerms, tolerance: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the optimal weights, each model's weight in the sensitivity, and each limit's multiplier."""
    can_bind = (terms.excess > 0).any(axis=0)
    excess, count = terms.excess[:, can_bind], len(terms)
    model_row_count = len(terms.matrices) if objective.prior is None else 0
    multipliers = np.concatenate([np.ones(size) / size for size in (model_row_count, excess.shape[1])])
    current = _Variables(np.full(count, 1 / count), np.ones(count), multipliers, np.ones(len(multipliers)))
    barrier, best, smallest_gap = 0.1 / count, current, np.inf
    for _ in range(_MAX_ITERATION_COUNT):
        raise_if_cancelled()
        linearization = _linearize(objective, terms.matrices, excess, current)
        if (gap := _compute_gap(current, linearization)) < smallest_gap:
            best, smallest_gap = current, gap
        if gap < tolerance:
            break
        # Reduce the barrier only near the central path, or weights that belong in the support collapse to zero.
        if _compute_centrality_error(current, linearization, barrier) < 2 * barrier:
            barrier = max(barrier / 12, tolerance / (count + len(multipliers) + 1) / 5)
        updates = list(zip(current, _solve_newton_step(current, linearization, barrier), strict=True))
        step_length = 1 / max(1, *(np.max(-change / value, initial=0) / 0.95 for value, change in updates))
        current = _Variables(*(value + step_length * change for value, change in updates))
    limit_multipliers = np.zeros(len(can_bind))
    limit_multipliers[can_bind] = best.multipliers[model_row_count:]
    model_weights = best.multipliers[:model_row_count] if objective.prior is None else objective.prior
    return best.weights, model_weights, limit_multipliers


def _linearize(
    objective: DesignObjective, matrices: ModelMatrices, excess: FloatArray, current: _Variables
) -> _Linearization:
    information = objective.compute_information(matrices, current.weights)
    derivatives = map(
        CriterionFunction.compute_weight_derivatives, objective.criteria, information, matrices, strict=True
    )
    values, gradients, curvatures = map(np.array, zip(*derivatives, strict=True))
    model_row_count = len(current.multipliers) - excess.shape[1]
    model_weights = current.multipliers[:model_row_count] if objective.prior is None else objective.prior
    return _Linearization(
        model_weights @ gradients - excess @ current.multipliers[model_row_count:],
        sum_weighted(curvatures, model_weights),
        np.concatenate([(values - objective.offsets)[:model_row_count], -current.weights @ excess]),
        np.concatenate([gradients[:model_row_count], -excess.T]),
        np.arange(len(current.multipliers)) < model_row_count,
    )


def _compute_gap(current: _Variables, linearization: _Linearization) -> float:
    """Sum the violations of dual feasibility, complementary slackness and the limits."""
    sensitivities, _, row_values, _, is_model_row = linearization
    margins = row_values - is_model_row * row_values[is_model_row].min(initial=1e300)
    dual_gap = sensitivities.max() - 1 + current.weights @ np.abs(1 - sensitivities)
    return float(dual_gap + current.multipliers @ np.abs(margins) - margins.min(initial=0))


def _compute_centrality_error(current: _Variables, linearization: _Linearization, barrier: float) -> float:
    residuals = linearization.row_values - current.row_slacks
    residuals -= linearization.is_model_row * (current.multipliers * linearization.is_model_row @ residuals)
    weight_errors = current.weights * (1 - linearization.sensitivities) - barrier
    return float(np.abs(np.concatenate([weight_errors, current.multipliers * residuals])).max())


def _solve_newton_step(current: _Variables, linearization: _Linearization, barrier: float) -> _Variables:
    """Solve the KKT system. Its last unknown is the minimum over the models, or 0 if there are no model rows."""
    weights, weight_slacks, multipliers, row_slacks = current
    sensitivities, curvature, row_values, row_gradients, is_model_row = linearization
    count = len(weights)
    system = np.diag(
        np.concatenate([weight_slacks / weights, row_slacks / multipliers, [not is_model_row.any()]])
    )
    system[:count, :count] += curvature
    system[:count, count:-1], system[count:-1, :count] = -row_gradients.T, row_gradients
    system[count:-1, -1], system[-1, count:-1] = -1.0 * is_model_row, is_model_row
    rhs = [sensitivities - 1 + barrier / weights, barrier / multipliers - row_values, np.zeros(1)]
    solution = np.linalg.solve(system, np.concatenate(rhs))
    weight_step, multiplier_step = solution[:count], solution[count:-1]
    return _Variables(
        weight_step,
        barrier / weights - weight_slacks * (1 + weight_step / weights),
        multiplier_step,
        barrier / multipliers - row_slacks * (1 + multiplier_step / multipliers),
    )
