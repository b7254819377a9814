"""Tables of cell masses with uniform margins: maximum likelihood from counts, and Sinkhorn scaling."""

import numpy as np

from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, IntArray

_MIN_BARRIER = 1e-11  # the count, relative to the mean, that replaces zero
_MAX_ITERATION_COUNT = 200


def fit_cell_masses(counts: FloatArray) -> FloatArray:
    """Find the masses with uniform margins that maximise Σ count × log(mass), by an interior-point method.

    Sinkhorn scaling of the counts does not give them. At the optimum mass × dual = count, where a cell's dual
    variable is the sum of the Lagrange multipliers of its margins. Primal-dual Newton steps solve this, while
    the barrier parameter, which replaces the counts of empty cells, decreases towards zero.
    """
    shape = np.array(counts.shape)
    constraints = (np.indices(counts.shape).reshape(shape.size, -1).T + (shape.cumsum() - shape)).copy()
    totals = np.repeat(counts.size / shape, shape)
    scaled = counts.ravel() * (counts.size / counts.sum())
    masses, duals, barrier, min_count = np.ones(counts.size), np.ones(counts.size), 0.5, scaled.min()
    for _ in range(_MAX_ITERATION_COUNT):
        raise_if_cancelled()
        step_length, step_norm = _take_newton_step(scaled, barrier, constraints, totals, masses, duals)
        if barrier > max(min_count, _MIN_BARRIER):
            barrier = max(barrier * (1 - 0.9 * step_length), _MIN_BARRIER)
        elif step_norm < 1e-9:
            break
    return masses.reshape(counts.shape) / counts.size


def compute_margin_error(masses: FloatArray) -> float:
    """Compute the largest relative deviation of a margin from uniform, for masses that sum to one."""
    return max(np.abs(_compute_margin_density(masses, axis) - 1).max() for axis in range(masses.ndim))


def apply_sinkhorn_scaling(masses: FloatArray, max_iterations: int, tolerance: float = 1e-13) -> FloatArray:
    """Normalise each margin in turn, which preserves all odds ratios."""
    for _ in range(max_iterations):
        raise_if_cancelled()
        if not compute_margin_error(masses) > tolerance:
            break
        for axis in range(masses.ndim):
            masses = masses / _compute_margin_density(masses, axis)
    return masses


def _compute_margin_density(masses: FloatArray, axis: int) -> FloatArray:
    other_axes = tuple(other for other in range(masses.ndim) if other != axis)
    return masses.sum(axis=other_axes, keepdims=True) * masses.shape[axis]


@compile_kernel
def _take_newton_step(
    counts: FloatArray,
    barrier: float,
    constraints: IntArray,
    totals: FloatArray,
    masses: FloatArray,
    duals: FloatArray,
) -> tuple[float, float]:
    """Update `masses` and `duals` in place. Return the step length and the maximum norm of the full step.

    `constraints[cell]` lists the cell's margin constraints in increasing order; `totals` holds their right sides.
    """
    cell_count, dim = constraints.shape
    system, multiplier_step = np.zeros((totals.size, totals.size)), np.empty(totals.size)
    for j in range(totals.size):
        multiplier_step[j] = -totals[j]
    for i in range(cell_count):
        for j in range(dim):
            multiplier_step[constraints[i, j]] += max(counts[i], barrier) / duals[i]
            for k in range(j + 1):
                system[constraints[i, j], constraints[i, k]] += masses[i] / duals[i]
    _solve_semidefinite(system, multiplier_step)
    mass_step, dual_step, max_decrease, step_norm = np.empty(cell_count), np.zeros(cell_count), 0.0, 0.0
    for i in range(cell_count):
        for j in range(dim):
            dual_step[i] += multiplier_step[constraints[i, j]]
        mass_step[i] = (max(counts[i], barrier) - masses[i] * dual_step[i]) / duals[i] - masses[i]
        max_decrease = max(max_decrease, -mass_step[i] / masses[i], -dual_step[i] / duals[i])
        step_norm = max(step_norm, abs(mass_step[i]))
    step_length = min(1.0, 0.95 / max_decrease) if max_decrease > 0 else 1.0  # fraction-to-boundary rule
    for i in range(cell_count):
        masses[i] += step_length * mass_step[i]
        duals[i] += step_length * dual_step[i]
    return step_length, step_norm


@compile_kernel
def _solve_semidefinite(system: FloatArray, x: FloatArray) -> None:
    """Solve in place by Cholesky factorisation of the lower triangle. Redundant equations get the value zero."""
    size = x.size
    for i in range(size):
        for j in range(i + 1):
            residual = system[i, j]
            for k in range(j):
                residual -= system[i, k] * system[j, k]
            if j < i:
                system[i, j] = residual / system[j, j]
                x[i] -= system[i, j] * x[j]
            else:
                system[i, i] = np.sqrt(residual) if residual > 1e-14 * system[i, i] else np.inf
                x[i] /= system[i, i]
    for i in range(size - 1, -1, -1):
        x[i] /= system[i, i]
        for j in range(i):
            x[j] -= system[i, j] * x[i]
