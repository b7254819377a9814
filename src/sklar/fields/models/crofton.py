"""Quasi-Monte Carlo integration over the boundary of a level set, by Crofton's formula.

The Gaussian Minkowski functionals are integrals, over the boundary, of its curvatures and of the normal derivatives
of the Gaussian density. Random lines intersect the boundary in proportion to its area, and independent replicates
of the lines give a standard error.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import eval_hermitenorm, ndtr

from sklar.core.validation import validate_integer
from sklar.numerics.folded import MIN_PROBABILITY, below
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import BoolArray, FloatArray, IntArray

#: Maps Gaussian components of shape `(k, ...)` to values of shape `(...)`.
type ComponentFunction = Callable[[FloatArray], FloatArray]

REPLICATE_COUNT = 16
MAX_COMPONENT_COUNT = 32
MAX_LINE_COUNT = 2**20
_DIFFERENCE_STEP = 1e-4
_COARSE_DIFFERENCE_STEP = 0.02
#: The positions along each line at which the function is tabulated to bracket its crossings.
_GRID_POSITIONS = np.linspace(-8, 8, 193)


class LevelCrossings(NamedTuple):
    """The intersections of the lines with the boundary of {function ≥ level}. Each array has one entry for each."""

    level: float
    line_indices: IntArray
    positions: FloatArray
    is_entering: BoolArray


class CroftonIntegrator:
    """Quasi-random lines parallel to the component axes, with the values of `function` along them."""

    def __init__(self, function: ComponentFunction, component_count: int, line_count: int) -> None:
        k = validate_integer(component_count, "components", 1, MAX_COMPONENT_COUNT)
        line_count = validate_integer(line_count, "lines", 16 * REPLICATE_COUNT, MAX_LINE_COUNT)
        self.function = function
        replicate_size = 2 ** math.ceil(math.log2(line_count / REPLICATE_COUNT))
        points = np.hstack([sample_sobol(replicate_size, k + 1, seed) for seed in range(REPLICATE_COUNT)])
        origins = normal_score(points[1:])
        # Each line follows one axis, preferring the axes along which the function changes most.
        axis_weights = np.mean(self._compute_normals(origins)[0] ** 2, axis=1) ** 2 + 0.05 / k**2
        self.axis_probabilities = axis_weights / axis_weights.sum()
        self.directions = np.eye(k)[
            :, np.searchsorted(np.cumsum(self.axis_probabilities)[:-1], below(points[0]))
        ]
        origins *= 1 - self.directions
        # Importance sampling from a wider Gaussian, so that more lines intersect a set far in the tail.
        scale = 1 + 1.2 / math.sqrt(k + 1)
        self.origins = scale * origins
        weights = np.exp((1 - scale**2) * np.sum(origins**2, axis=0) / 2).reshape(REPLICATE_COUNT, -1)
        self.weights = (weights / weights.sum(axis=1, keepdims=True)).ravel()
        self.values = np.stack(
            [
                self._evaluate_function(self.origins + position * self.directions)
                for position in _GRID_POSITIONS
            ],
            axis=1,
        )

    def find_crossings(self, level: float) -> LevelCrossings:
        """Locate the points at which the function crosses `level`, by bisection."""
        is_inside = self.values >= level
        line_indices, grid_indices = np.nonzero(is_inside[:, 1:] != is_inside[:, :-1])
        is_entering = is_inside[line_indices, grid_indices + 1]
        origins, directions = self.origins[:, line_indices], self.directions[:, line_indices]
        step = (_GRID_POSITIONS[1] - _GRID_POSITIONS[0]) / 2
        positions = _GRID_POSITIONS[grid_indices] + step
        for _ in range(30):
            step /= 2
            is_past_crossing = (
                self._evaluate_function(origins + positions * directions) >= level
            ) == is_entering
            positions += np.where(is_past_crossing, -step, step)
        return LevelCrossings(level, line_indices, positions, is_entering)

    def estimate_probability(self, crossings: LevelCrossings) -> FloatArray:
        """Estimate the Gaussian measure of the set from each replicate."""
        starts_inside = self.values[:, 0] >= crossings.level
        initial = self._sum_by_replicate(np.arange(len(self.values)), starts_inside)
        increments = np.where(crossings.is_entering, 1, -1) * ndtr(-crossings.positions)
        return initial + self._sum_by_replicate(crossings.line_indices, increments)

    def estimate_densities(self, crossings: LevelCrossings, order: int, inset: float = 0.0) -> FloatArray:
        """Estimate ρ_1..ρ_order from each replicate, for the boundary at distance `inset` inside the crossed one."""
        line_indices, positions = crossings.line_indices, crossings.positions
        densities = np.zeros((order, REPLICATE_COUNT))
        if not order or not line_indices.size:
            return densities
        points = self.origins[:, line_indices] + positions * self.directions[:, line_indices]
        normals, gradient_norms = self._compute_normals(points)
        # Moving a distance s outwards multiplies area by Π(1 + sκ), and density by exp(-s normal_coordinate - s²/2).
        area_coefficients = np.zeros((order, line_indices.size))
        area_coefficients[0] = 1.0
        if order > 1 or inset > 0:
            for curvature in self._compute_principal_curvatures(points, normals, gradient_norms):
                shifted = np.pad(area_coefficients[:-1], [(1, 0), (0, 0)])
                area_coefficients = area_coefficients * (1 - inset * curvature) + shifted * curvature
        normal_coordinates = np.sum(points * normals, axis=0) - inset
        intersection_rates = np.maximum(
            self.axis_probabilities @ np.abs(normals), self.axis_probabilities.min()
        )
        log_weights = inset * normal_coordinates + inset**2 / 2 - positions**2 / 2
        weights = np.exp(log_weights) / (math.sqrt(2 * math.pi) * intersection_rates)
        for j in range(order):
            derivative = sum(
                math.perm(j, i) * area_coefficients[i] * eval_hermitenorm(j - i, -normal_coordinates)
                for i in range(j + 1)
            )
            densities[j] = self._sum_by_replicate(line_indices, weights * derivative) / (2 * math.pi) ** (
                (j + 1) / 2
            )
        return densities

    def estimate_upper_quantiles(self, tail_probabilities: FloatArray) -> FloatArray:
        """Estimate the function's inverse survival function from the tabulated values of every eighth line."""
        weights = np.outer(self.weights[::8], np.exp(-(_GRID_POSITIONS**2) / 2)).ravel()
        order = np.argsort(-(values := self.values[::8].ravel()))
        survival = np.cumsum(weights[order]) / weights.sum()
        return values[order[np.searchsorted(survival, tail_probabilities)]]

    def _compute_normals(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the outward unit normals, which oppose the gradient, and the gradient's norms."""
        steps = _DIFFERENCE_STEP * np.eye(len(points))[:, :, None]
        differences = [
            self._evaluate_function(points - h) - self._evaluate_function(points + h) for h in steps
        ]
        negative_gradient = np.stack(differences) / (2 * _DIFFERENCE_STEP)
        norms = np.maximum(np.linalg.norm(negative_gradient, axis=0), MIN_PROBABILITY)
        return negative_gradient / norms, norms

    def _compute_principal_curvatures(
        self, points: FloatArray, normals: FloatArray, gradient_norms: FloatArray
    ) -> FloatArray:
        """Compute the eigenvalues of the shape operator, from a central-difference Hessian."""
        k = len(points)
        axes, center_values = np.eye(k)[:, :, None], self._evaluate_function(points)

        def differentiate_twice(direction: FloatArray, step: float = _DIFFERENCE_STEP) -> FloatArray:
            forward, backward = (self._evaluate_function(points + h * direction) for h in (step, -step))
            return (forward + backward - 2 * center_values) / step**2

        diagonal = np.stack([differentiate_twice(axis) for axis in axes])
        coarse_diagonal = np.stack([differentiate_twice(axis, _COARSE_DIFFERENCE_STEP) for axis in axes])
        _validate_differentiability(diagonal / gradient_norms, coarse_diagonal / gradient_norms)
        hessian = np.eye(k) * diagonal.T[:, None]
        for i, j in itertools.combinations(range(k), 2):
            mixed = (differentiate_twice(axes[i] + axes[j]) - diagonal[i] - diagonal[j]) / 2
            hessian[:, i, j] = hessian[:, j, i] = mixed
        projection = np.eye(k) - normals.T[:, :, None] * normals.T[:, None, :]
        return np.linalg.eigvalsh(projection @ (-hessian / gradient_norms[:, None, None]) @ projection).T

    def _sum_by_replicate(self, line_indices: IntArray, terms: FloatArray | BoolArray) -> FloatArray:
        replicate_indices = line_indices * REPLICATE_COUNT // len(self.values)
        return np.bincount(replicate_indices, terms * self.weights[line_indices], REPLICATE_COUNT)

    def _evaluate_function(self, points: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(points), dtype=float)
        if values.shape != points.shape[1:] or np.isnan(values).any():
            raise ValueError(
                "The function must map g of shape (components, ...) to non-NaN values of shape (...)."
            )
        return values


def _validate_differentiability(fine_curvatures: FloatArray, coarse_curvatures: FloatArray) -> None:
    """Reject a kink. A coarse step detects its curvature, which a fine step and the integral both miss."""
    excess = np.abs(coarse_curvatures - fine_curvatures)
    is_near_kink = (excess > 5 + np.abs(fine_curvatures).max(axis=0)).any(axis=0)
    if is_near_kink.sum() > max(5, 0.001 * is_near_kink.size):
        raise ValueError(
            "The function is not differentiable everywhere, like min, max and abs. Use Conjunction, combine "
            "hitting sets with & and |, or pass the distance to a convex set to distance_set."
        )
