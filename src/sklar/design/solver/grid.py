"""A design problem on a grid over its space, in the solver's coordinates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.ndimage import generate_binary_structure, maximum_filter
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sklar.design.criteria import CriterionFunction
from sklar.design.estimability import EstimableSubspace
from sklar.design.model import validate_information_size
from sklar.design.solver.objective import ModelMatrices, SettingTerms
from sklar.design.solver.problem import DesignProblem, build_mesh
from sklar.design.spaces import Box
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

# Levels per factor in the grid of a box, by the number of factors.
_LEVEL_COUNTS = {1: 401, 2: 41, 3: 13, 4: 7, 5: 5, 6: 4, 7: 3, 8: 3}
_LEVELS_PER_PANEL = 48
_REGION_SAMPLE_SIZE = 20_000


class InformationGrid:
    """Several models on a grid over one space, each whitened so that its mean information is the identity.

    Points are in the solver's coordinates (see `DesignSpace`). A finite space is its own grid. The excess over each
    limit is divided by `excess_scales`, its typical magnitude.
    """

    def __init__(self, problem: DesignProblem, criteria: Sequence[CriterionFunction]) -> None:
        self.problem, self.criteria, self.space = problem, criteria, problem.restrictions.space
        self.is_finite = not isinstance(self.space, Box)
        self.is_interpolated = problem.functions[0].interpolant is not None
        self._levels, self.points = self._build_points()
        raw_matrices = [function.evaluate_coordinates(self.points) for function in problem.functions]
        terms = problem.build_terms(self.space.to_settings(self.points), raw_matrices)
        means = [
            function.interpolant.node_mean if function.interpolant else matrices.mean(axis=0)
            for function, matrices in zip(problem.functions, raw_matrices, strict=True)
        ]
        self._bases, self.whitened_criteria = [], []
        means = problem.add_fixed_information(means)
        for function, criterion, mean in zip(problem.functions, criteria, means, strict=True):
            subspace = EstimableSubspace.from_information(mean / terms.costs.mean())
            hint = "fix or remove parameters, or widen the space"
            subspace.require_estimable(
                criterion.contrasts, function.model.names, "any design on this space", hint
            )
            self._bases.append(subspace.basis)
            self.whitened_criteria.append(
                CriterionFunction(subspace.basis.T @ criterion.contrasts, criterion.uses_trace)
            )
        self.excess_scales = np.array(
            [np.median(column[column > 0]) if column.any() else 1 for column in np.abs(terms.excess.T)]
        )
        self.terms = self._whiten_and_clip(terms)

    def whiten(self, terms: SettingTerms) -> SettingTerms:
        """Transform from the models' parameters to whitened ones, and scale the excess."""
        matrices: ModelMatrices = [
            basis.T @ m @ basis for basis, m in zip(self._bases, terms.matrices, strict=True)
        ]
        return SettingTerms(matrices, terms.excess / self.excess_scales, terms.costs)

    def evaluate_whitened(self, points: Array) -> SettingTerms:
        """Compute the whitened terms at points that need not lie on the grid."""
        matrices = [function.evaluate_coordinates(points) for function in self.problem.functions]
        return self._whiten_and_clip(self.problem.build_terms(self.space.to_settings(points), matrices))

    def contains(self, points: FloatArray) -> BoolArray:
        """Mark the points of shape `(..., dim)` that lie in the region."""
        x = self.space.to_settings(points.reshape(-1, points.shape[-1]))
        return self.problem.restrictions.contains(x).reshape(points.shape[:-1])

    def find_grid_maxima(self, sensitivities: FloatArray) -> FloatArray:
        """Return the grid's local maxima, highest first. `sensitivities` starts with the grid's values."""
        values = sensitivities[: len(self.points)]
        if self.problem.restrictions.has_region:
            maxima = values[self._neighbors].max(axis=1)
        else:
            footprint = generate_binary_structure(self.space.dim, 1)
            table = values.reshape([len(self._levels)] * self.space.dim)
            maxima = maximum_filter(table, footprint=footprint, mode="nearest").ravel()
        indices = np.flatnonzero((values >= maxima) & (values > 0.3))
        return self.points[indices[np.argsort(-values[indices])]]

    def sample_starts(self, sensitivities: FloatArray, count: int, seed: int) -> FloatArray:
        """Sample `count` points from the grid cells of highest sensitivity."""
        rng = np.random.default_rng(seed)
        points = self.points[
            rng.permutation(np.argsort(-sensitivities[: len(self.points)])[: 4 * count])[:count]
        ]
        jitter = rng.uniform(-0.5, 0.5, points.shape) * self.get_cell_sizes(points)[:, None]
        starts = np.clip(points + jitter, 0, 1)
        return np.where(self.contains(starts)[:, None], starts, points)

    def get_cell_sizes(self, points: FloatArray) -> FloatArray:
        """Return the grid spacing at each point."""
        return np.interp(points[:, 0], self._levels[1:], np.diff(self._levels))

    def compute_cell_distances(self, points: FloatArray) -> FloatArray:
        """Compute the pairwise Chebyshev distances, in grid cells."""
        positions = np.interp(points, self._levels, np.arange(len(self._levels)))
        return np.abs(positions[:, None] - positions).max(axis=-1)

    def merge_clusters(self, points: FloatArray, weights: FloatArray, max_distance: float) -> FloatArray:
        """Replace each single-linkage cluster by its weighted centroid. `max_distance` is in grid cells.

        If the sensitivity can jump, the centroid may lie on the wrong side, so the point of most weight is used.
        """
        count, labels = connected_components(self.compute_cell_distances(points) <= max_distance)
        memberships = (labels == np.arange(count)[:, None]) * weights
        if not self.problem.restrictions.is_smooth:
            return points[memberships.argmax(axis=1)]
        centroids = memberships @ points / memberships.sum(axis=1, keepdims=True)
        on_boundary = np.minimum(centroids, 1 - centroids) < 1e-4 * self.get_cell_sizes(centroids)[:, None]
        return np.where(on_boundary, centroids.round(), centroids)

    def to_rounded_settings(self, points: FloatArray, resolution: float) -> FloatArray:
        """Convert to settings in the region, without decimal digits finer than `resolution` grid cells."""
        assert isinstance(self.space, Box)
        x = self.space.to_settings(points)
        precision = resolution * self.get_cell_sizes(points)[:, None] * (self.space.high - self.space.low)
        scale = (10 ** -np.floor(np.log10(precision))).reshape(x.shape)
        rounded = np.clip(np.round(x * scale) / scale + 0.0, self.space.low, self.space.high)
        rounded = np.where(points.reshape(x.shape) % 1 == 0, x, rounded)
        return np.where(self.problem.restrictions.contains(rounded), rounded.T, x.T).T

    @cached_property
    def _neighbors(self) -> IntArray:
        count = min(4 * self.space.dim + 1, len(self.points))
        return np.asarray(KDTree(self.points).query(self.points, list(range(1, count + 1)))[1])

    def _whiten_and_clip(self, terms: SettingTerms) -> SettingTerms:
        """Whiten, and remove the slightly negative eigenvalues that interpolation leaves."""
        terms = self.whiten(terms)
        if not any(function.interpolant or function.surface for function in self.problem.functions):
            return terms
        matrices: ModelMatrices = [
            (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT
            for values, vectors in map(np.linalg.eigh, terms.matrices)
        ]
        return SettingTerms(matrices, terms.excess, terms.costs)

    def _build_points(self) -> tuple[FloatArray, Array]:
        """Return the levels, which all factors share and which define a cell, and the points of the grid."""
        functions, dim = self.problem.functions, self.space.dim
        if self.is_finite:
            points = self.space.places()
            validate_information_size(len(points), "candidates", *(function.model for function in functions))
            return np.empty(0), points
        if self.is_interpolated:
            edges = np.unique(np.concatenate([f.interpolant.breakpoints for f in functions if f.interpolant]))
            levels = np.append(
                np.linspace(edges[:-1], edges[1:], _LEVELS_PER_PANEL, endpoint=False, axis=1), 1
            )
        else:
            levels = np.linspace(0, 1, _LEVEL_COUNTS[dim])
        mesh = build_mesh(levels, dim)
        return self._sample_region(mesh) if self.problem.restrictions.has_region else (levels, mesh)

    def _sample_region(self, mesh: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Replace the points of `mesh` outside the region by random ones inside, and shrink the cells to match."""
        dim = self.space.dim
        points = np.concatenate([mesh, np.random.default_rng(0).random((_REGION_SAMPLE_SIZE, dim))])
        allowed = self.problem.restrictions.require_allowed(self.contains(points))
        level_count = round(_LEVEL_COUNTS[dim] / allowed.mean() ** (1 / dim))
        return np.linspace(0, 1, level_count), points[allowed][: len(mesh)]
