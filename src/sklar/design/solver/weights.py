"""Optimal weights on a finite set: column generation around a primal-dual interior-point method.

The *pool* is the subset of the candidates in the restricted problem.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog

from sklar.design.solver.interior_point import run_interior_point
from sklar.design.solver.objective import DesignObjective, ModelMatrices, Sensitivity, SettingTerms
from sklar.numerics.types import FloatArray, IntArray


@dataclass(frozen=True)
class WeightSolution:
    """Weights on the candidates `indices`, and the sensitivity that bounds their suboptimality."""

    indices: IntArray
    weights: FloatArray
    model_weights: FloatArray
    sensitivity: Sensitivity


def optimize_weights(
    objective: DesignObjective,
    terms: SettingTerms,
    indices: IntArray,
    feasible_indices: IntArray,
    tolerance: float,
) -> WeightSolution:
    """Optimise the weights over all candidates by column generation, starting from the pool `indices`.

    Every pool includes `feasible_indices`, so that it can satisfy the limits.
    """
    for _ in range(200):
        indices = np.union1d(indices, feasible_indices)
        pool = terms.select(indices)
        weights, model_weights, multipliers = run_interior_point(objective, pool, tolerance / 10)
        information = objective.compute_information(pool.matrices, weights)
        sensitivity = objective.linearize(information, model_weights, multipliers)
        solution = WeightSolution(indices, weights / weights.sum(), model_weights, sensitivity)
        sensitivities = sensitivity(terms)
        if sensitivities.max() < sensitivities[indices].max(initial=1) + tolerance:
            break
        new_indices = _generate_columns(objective, terms, information, model_weights, multipliers)
        # Each active limit can add a support point.
        best_indices = np.argsort(-sensitivities)[: np.count_nonzero(multipliers > tolerance)]
        indices = np.concatenate([prune_pool(solution, sensitivities), new_indices, best_indices])
    return solution


def select_initial_pool(objective: DesignObjective, terms: SettingTerms) -> IntArray:
    """Select candidates that together are informative about every contrast."""
    model_weights = np.full(len(terms.matrices), 1 / len(terms.matrices))
    information: ModelMatrices = [np.eye(m.shape[-1]) for m in terms.matrices]
    return _generate_columns(objective, terms, information, model_weights, np.zeros(terms.excess.shape[1]))


def find_feasible_support(excess: FloatArray) -> IntArray | None:
    """Return a few candidates on which some design satisfies every limit, or `None` if there are none."""
    count, limit_count = excess.shape
    if not limit_count:
        return np.empty(0, int)
    if (max_excess := excess.max(axis=1)).min() < 0:
        return max_excess.argmin(keepdims=True)
    # The last variable is the largest mean excess. Its lower bound keeps the solution sparse.
    result = linprog(
        np.append(np.zeros(count), 1),
        A_ub=np.column_stack([excess.T, -np.ones(limit_count)]),
        b_ub=np.zeros(limit_count),
        A_eq=np.append(np.ones(count), 0)[None],
        b_eq=[1],
        bounds=[(0, None)] * count + [(-1e-3, None)],
        options={"primal_feasibility_tolerance": 1e-10},
    )
    return np.flatnonzero(result.x[:-1] > 0) if result.success and result.fun < 1e-10 else None


def prune_pool(solution: WeightSolution, sensitivities: FloatArray) -> IntArray:
    """Keep the support and the 40 best other candidates, which constrain the sensitivity at a singular optimum."""
    pool_sensitivities = sensitivities[solution.indices]
    in_support = solution.weights > np.maximum(1 - pool_sensitivities, 1e-7)
    order = np.argsort(-(pool_sensitivities + in_support))
    return solution.indices[order[: 40 + in_support.sum()]]


def _generate_columns(
    objective: DesignObjective,
    terms: SettingTerms,
    information: ModelMatrices,
    model_weights: FloatArray,
    multipliers: FloatArray,
) -> IntArray:
    """Return the candidates that a few steps of the vertex direction method visit, which are well spread out."""
    parameter_count, indices = max(m.shape[-1] for m in terms.matrices), []
    for _ in range(2 * parameter_count + 4):
        sensitivities = objective.linearize(information, model_weights, multipliers)(terms)
        indices.append(best := sensitivities.argmax())
        step = (1 - 1 / max(sensitivities[best], 1)) / (parameter_count + 1)
        information = [
            (1 - step) * total + step * m[best] for total, m in zip(information, terms.matrices, strict=True)
        ]
    return np.unique(indices)
