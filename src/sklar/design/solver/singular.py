"""Exact positioning of the support points of a singular design.

Such a design estimates the contrasts only if they lie in the range of its information matrix, which can fix a
point exactly: the best single dose for estimating a median dose is that dose.
"""

import numpy as np

from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.objective import ModelMatrices
from sklar.numerics.types import FloatArray

_MIN_EIGENVALUE = 1e-7  # of a whitened information matrix


def align_singular_support(grid: InformationGrid, points: FloatArray) -> FloatArray | None:
    """Move `points` by Gauss-Newton steps until the contrasts are estimable. Return `None` at full rank."""
    nullities = [
        np.sum(np.linalg.eigvalsh(m.sum(axis=0)) < _MIN_EIGENVALUE)
        for m in grid.evaluate_whitened(points).matrices
    ]
    if not any(nullities):
        return None
    offsets = grid.get_cell_sizes(points)[:, None, None] * 1e-3 * np.eye(points.shape[1])
    is_interior = (points % 1 > 0) & grid.contains(points[:, None] + np.stack([offsets, -offsets])).all(
        axis=0
    )
    rows, columns = np.nonzero(is_interior)  # coordinates on the boundary stay fixed
    max_steps = grid.get_cell_sizes(points)[rows]
    difference_steps = max_steps * np.where(points[rows, columns] < 0.5, 1e-3, -1e-3)

    def compute_residuals(information: ModelMatrices) -> FloatArray:
        """Project each model's contrasts on the null space of its information."""
        residuals = []
        for matrix, nullity, criterion in zip(information, nullities, grid.whitened_criteria, strict=True):
            null_space = np.linalg.eigh(matrix)[1][..., :nullity]
            projection = null_space @ null_space.mT @ np.linalg.qr(criterion.contrasts)[0]
            residuals.append(projection.reshape(*projection.shape[:-2], -1))
        return np.concatenate(residuals, axis=-1)

    count = len(points)
    for _ in range(5 if rows.size else 0):
        perturbed = points[rows] + difference_steps[:, None] * np.eye(points.shape[1])[columns]
        if not grid.contains(perturbed).all():
            break
        x = grid.space.to_settings(np.concatenate([points, perturbed]))
        matrices = grid.whiten(grid.problem.evaluate_settings(x)).matrices
        information = [m[:count].sum(axis=0) for m in matrices]
        residuals = compute_residuals(information)
        if np.abs(residuals).max() < 1e-9:
            break
        perturbed_information: ModelMatrices = [
            total + m[count:] - m[rows] for total, m in zip(information, matrices, strict=True)
        ]
        differences = compute_residuals(perturbed_information) - residuals
        steps = np.linalg.lstsq(differences.T, -residuals, rcond=1e-3)[0] * difference_steps
        moved = points.copy()
        moved[rows, columns] = np.clip(points[rows, columns] + steps, 0, 1)
        if np.any(np.abs(steps) > max_steps) or not grid.contains(moved).all():
            break
        points = moved
    return points
