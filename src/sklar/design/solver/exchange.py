"""The exchange algorithm: optimise the weights, add the maxima of the sensitivity, and repeat."""

from dataclasses import dataclass

import numpy as np

from sklar.design.solver.constrained_maxima import find_constrained_maxima
from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.local_maxima import find_local_maxima
from sklar.design.solver.objective import DesignObjective, Sensitivity, SettingTerms
from sklar.design.solver.support import Support, select_support
from sklar.design.solver.weights import (
    WeightSolution,
    find_feasible_support,
    optimize_weights,
    prune_pool,
    select_initial_pool,
)
from sklar.numerics.types import Array, FloatArray, IntArray

_MAX_START_COUNT = 60
_MAX_EXCHANGE_COUNT = 60


@dataclass(frozen=True)
class ExchangeSolution:
    """A design of the free trials. `sensitivity` proves that no feasible objective exceeds `upper_bound`."""

    grid: InformationGrid
    objective: DesignObjective
    support: Support
    upper_bound: float
    sensitivity: Sensitivity
    model_weights: FloatArray

    def compute_efficiency_bound(self, objective_value: float) -> float:
        """Bound the efficiency of a design with this value of the objective."""
        return min(float(np.exp(objective_value - self.upper_bound)), 1.0)


def solve_design(grid: InformationGrid, objective: DesignObjective, max_gap: float) -> ExchangeSolution:
    """Find a design with few support points whose objective is provably within `max_gap` of the optimum."""
    constraints = ", ".join(map(repr, grid.problem.restrictions.constraints))
    if (feasible_indices := find_feasible_support(grid.terms.excess)) is None:
        raise ValueError(f"No design on {grid.space} satisfies the constraints ({constraints}): relax them.")
    # The criterion is flat at its maximum, so accurate support points need a tolerance far below `max_gap`.
    tolerance = max(max_gap / (300 if grid.is_finite or grid.space.dim == 1 else 10), 2e-9)
    points, pool, max_sensitivity = _run_exchange(grid, objective, feasible_indices, tolerance)
    upper_bound = pool.sensitivity.value + np.log(max_sensitivity)
    support = select_support(grid, objective, points, pool.weights, upper_bound - max_gap, tolerance)
    if constraints and support.value < upper_bound - 1:
        raise ValueError(
            f"No design that satisfies the constraints ({constraints}) can estimate the criterion's parameters: "
            f"relax them."
        )
    return ExchangeSolution(grid, objective, support, upper_bound, pool.sensitivity, pool.model_weights)


def _run_exchange(
    grid: InformationGrid, objective: DesignObjective, feasible_indices: IntArray, tolerance: float
) -> tuple[Array, WeightSolution, float]:
    """Return the points of the final pool, their weights, and the maximum sensitivity on the space."""
    points, terms, maxima = grid.points, grid.terms, grid.points[:0]
    indices, gap = select_initial_pool(objective, terms), 1e-2
    if grid.is_finite:
        pool = optimize_weights(objective, terms, indices, feasible_indices, tolerance)
        return points[pool.indices], pool, float(pool.sensitivity(terms).max())
    for iteration in range(_MAX_EXCHANGE_COUNT):
        weight_tolerance = max(gap / 100, tolerance / 3)
        pool = optimize_weights(objective, terms, indices, feasible_indices, weight_tolerance)
        sensitivities, in_support = pool.sensitivity(terms), pool.weights > 1e-6
        # Support points come in clusters around the optimal ones, so the centroids are good candidates.
        centroids = grid.merge_clusters(points[pool.indices[in_support]], pool.weights[in_support], 1.01)
        starts = _append_distinct(grid, centroids, maxima)
        starts = _append_distinct(grid, starts, grid.find_grid_maxima(sensitivities)[:_MAX_START_COUNT])
        new_points, new_terms, new_values = _propose_points(
            grid, pool.sensitivity, starts, centroids, tolerance
        )
        if new_values[0] < 1 + tolerance and weight_tolerance < tolerance and grid.space.dim > 1:
            # A narrow ridge can lie between the grid points of a box, so try random starts before stopping.
            starts = grid.sample_starts(sensitivities, _MAX_START_COUNT, iteration)
            new_points, new_terms, new_values = _propose_points(
                grid, pool.sensitivity, starts, new_points, tolerance
            )
        max_sensitivity = float(sensitivities.max(initial=new_values[0]))
        maxima, gap = new_points[new_values > 0.5][:_MAX_START_COUNT], min(max_sensitivity - 1, 1e-2)
        if gap < tolerance and weight_tolerance < tolerance:
            break
        indices = np.concatenate(
            [prune_pool(pool, sensitivities), len(points) + np.flatnonzero(new_values > 0.9)]
        )
        points = np.concatenate([points, new_points])
        terms = terms.concatenate(new_terms)
    return points[pool.indices], pool, max_sensitivity


def _propose_points(
    grid: InformationGrid,
    sensitivity: Sensitivity,
    starts: FloatArray,
    extra_points: FloatArray,
    tolerance: float,
) -> tuple[FloatArray, SettingTerms, FloatArray]:
    """Return the local maxima near `starts` and `extra_points`, with terms and sensitivities, highest first."""
    if grid.problem.restrictions.is_smooth:
        maxima = find_local_maxima(
            lambda points: sensitivity(grid.evaluate_whitened(points)),
            starts,
            grid.get_cell_sizes(starts),
            tolerance,
            early_stop_iteration=5 if grid.is_interpolated else 2,
        )
        maxima = grid.merge_clusters(maxima, np.ones(len(maxima)), 1e-3)
    else:
        maxima = find_constrained_maxima(grid, sensitivity, starts, tolerance)
    points = np.unique(np.concatenate([maxima, extra_points]), axis=0)
    terms = grid.evaluate_whitened(points)
    values = sensitivity(terms)
    order = np.argsort(-values)
    return points[order], terms.select(order), values[order]


def _append_distinct(grid: InformationGrid, points: FloatArray, new_points: FloatArray) -> FloatArray:
    """Concatenate, and drop each point within 0.3 grid cells of an earlier one."""
    combined = np.concatenate([points, new_points])
    is_duplicate = np.tril(grid.compute_cell_distances(combined) < 0.3, -1).any(axis=1)
    return combined[~is_duplicate]
