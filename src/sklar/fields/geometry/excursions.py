"""The LKCs of the excursion sets of a field that is linear on each simplex.

Such a set is a polyhedron whose faces follow the contour between the samples. A simplex of dimension d adds to
L_d in proportion to its volume above the level, and to L_(d-1) in proportion to its cross-section at the level.
The volume weight and the section weight depend on the adjacent simplices, but not on the level.
"""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.topology.euler import euler_curve
from sklar.fields.topology.lattice import Tile, apply_mask, sum_over_tiles
from sklar.fields.topology.level_index import LevelIndex
from sklar.fields.topology.triangulation import (
    ArrayIndex,
    KuhnTriangulation,
    Mesh,
    Triangulation,
    validate_triangulable,
)
from sklar.fields.validation import validate_axis_lengths, validate_levels, validate_magnitude, validate_mask
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import BoolArray, FloatArray, IntArray


def lkc_curves(
    values: ArrayLike,
    levels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    spacing: ArrayLike = 1.0,
    mesh: Mesh | None = None,
) -> FloatArray:
    """Compute the Euclidean LKCs of {values ≥ level} at every level.

    They are exact for the field interpolated linearly between samples, so they have no staircase bias.

    Args:
        values: An array of N ≤ 3 dimensions, or one value per vertex of `mesh`. NaN is in no set.
        levels: Levels of any shape, in the units of `values`.
        mask: The search region, with the shape of `values`. `None` selects every sample.
        spacing: The distance between grid samples: a scalar or one value per axis.
        mesh: The triangle mesh that carries `values`, with N = 2. `None` means a regular grid.

    Returns:
        L0..LN with shape `(N + 1, *levels.shape)`, in the units of `spacing` or of the mesh. L0 is `euler_curve`,
        LN the volume and L(N-1) half the surface area. In three dimensions L1 is twice the mean width.

    Raises:
        ValueError: If `values` has an infinity or more than three dimensions, or the shapes disagree.
    """
    values, levels = to_real_array(values, "values"), validate_levels(levels)
    region, level_index = validate_mask(mask, values.shape), LevelIndex(levels)
    validate_triangulable(values.shape, "lkc_curves")
    validate_magnitude(values, region, "values")
    spacing = validate_axis_lengths(spacing, values.ndim, "spacing")
    if spacing.max() > 1e6 * spacing.min():
        raise ValueError(
            f"spacing must not differ between axes by more than a factor of 1e6, but is {spacing}."
        )

    def compute_tile_curves(tile: Tile) -> FloatArray:
        grid = KuhnTriangulation(values[tile].shape)
        flat = grid.flatten_values(apply_mask(values[tile], region[tile]))
        return _compute_curves(grid, flat, level_index, lambda family: np.array(family) * spacing)

    if mesh is None:
        ndim, curves = values.ndim, sum_over_tiles(compute_tile_curves, values.shape, 40_000)
    else:
        mesh.check(values.shape, "values")
        points = {
            family: mesh.vertices[np.stack(corners, axis=1)] for family, corners in mesh.corners.items()
        }
        ndim, curves = 2, _compute_curves(mesh, apply_mask(values, region), level_index, points.__getitem__)
    curves = np.pad(curves, [(0, ndim), (0, 0)])[: ndim + 1, level_index.inverse_indices]
    curves[0] = euler_curve(values, levels, mask, mesh=mesh)
    return curves


def _compute_curves[Family](
    triangulation: Triangulation[Family],
    values: FloatArray,
    level_index: LevelIndex,
    get_coordinates: Callable[[Family], FloatArray],
) -> FloatArray:
    """Compute L1..L3 at each distinct level, in rows 1 to 3. Row 0 is zero."""
    if np.isinf(values).any():
        raise ValueError("values must not be infinite, since they are interpolated. Mask them, or use NaN.")
    ranks = level_index.compute_ranks(values)
    curves = np.zeros((4, level_index.levels.size))
    volume_weights = {family: np.ones(triangulation.slots(family)) for family in triangulation.corners}
    section_weights = {family: np.full(triangulation.slots(family), 0.5) for family in triangulation.corners}
    for family, corners in reversed(list(triangulation.corners.items())):
        corner_values = np.stack([values[corner] for corner in corners])
        is_present = ~np.isnan(corner_values.sum(axis=0))
        volume, gram = _compute_simplex_geometry(get_coordinates(family))
        # Inner products of the field's gradient with the gradients of the barycentric coordinates.
        products = np.einsum(
            "...ij,j...->i...", gram, corner_values - corner_values[0], optimize=gram.ndim == 2
        )
        gradient_norm = np.sqrt(np.abs(np.einsum("i...,i...", products, corner_values - corner_values[0])))
        if len(corners) > 2:
            for kept in itertools.combinations(range(len(corners)), len(corners) - 1):
                _add_to_faces(volume_weights, triangulation.face(family, kept), -0.5 * is_present)
        if len(corners) == 4:
            projections = products / np.maximum(gradient_norm, MIN_PROBABILITY)
            _add_dihedral_angles(
                triangulation, family, gram, projections, is_present, volume_weights, section_weights
            )
        count = is_present.size
        weights = np.stack([volume_weights[family][:count], section_weights[family][:count] * gradient_norm])
        weights[0, np.abs(weights[0]) < 1e-12] = 0.0  # the dihedral angles at an interior edge sum to 2π
        weights = np.where(is_present, weights * volume, 0.0)
        if len(corners) == 2:
            weights[1] = 0.0  # L0 comes from the Euler curve
        corner_ranks = np.stack([ranks[corner] for corner in corners])
        volume_sums, section_sums = _sweep_levels(corner_values, corner_ranks, weights, level_index.levels)
        curves[len(corners) - 1] += volume_sums
        curves[len(corners) - 2] += section_sums
    return curves


def _compute_simplex_geometry(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the volumes of simplices, and the Gram matrices of their barycentric coordinates' gradients."""
    ndim = points.shape[-2] - 1
    difference_matrix = np.column_stack([-np.ones(ndim), np.eye(ndim)])
    edges = difference_matrix @ points
    edge_gram = edges @ edges.mT
    volume = np.sqrt(np.abs(np.linalg.det(edge_gram))) / math.factorial(ndim)
    return volume, difference_matrix.T @ np.linalg.pinv(edge_gram, hermitian=True) @ difference_matrix


def _add_dihedral_angles[Family](
    triangulation: Triangulation[Family],
    family: Family,
    gram: FloatArray,
    projections: FloatArray,
    is_present: BoolArray,
    volume_weights: Mapping[Family, FloatArray],
    section_weights: Mapping[Family, FloatArray],
) -> None:
    """Add each tetrahedron's angles, divided by 2π: between faces to its edges, and with the section to its faces."""
    norms = np.sqrt(np.diag(gram))
    for i, j in itertools.combinations(range(4), 2):
        kept = tuple(corner for corner in range(4) if corner not in (i, j))
        angle = math.acos(gram[i, j] / (norms[i] * norms[j])) / (2 * math.pi)
        _add_to_faces(volume_weights, triangulation.face(family, kept), angle * is_present)
    for opposite in range(4):
        kept = tuple(corner for corner in range(4) if corner != opposite)
        angles = np.arccos(np.clip(projections[opposite] / norms[opposite], -1, 1)) / (2 * math.pi)
        _add_to_faces(
            section_weights, triangulation.face(family, kept), np.where(is_present, angles - 0.5, 0.0)
        )


def _add_to_faces[Family](
    weights: Mapping[Family, FloatArray], face: tuple[Family, ArrayIndex], increments: FloatArray
) -> None:
    family, index = face
    if isinstance(index, slice):
        weights[family][index] += increments
    else:
        np.add.at(weights[family], index, increments)


@compile_kernel
def _sweep_levels(
    corner_values: FloatArray, corner_ranks: IntArray, weights: FloatArray, levels: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Sum over simplices the weighted volume fraction above each level, and its weighted negative derivative."""
    volume_sums, section_sums = np.zeros(levels.size), np.zeros(levels.size)
    weight_by_min_rank = np.zeros(levels.size + 1)
    ndim = len(corner_values) - 1
    v, rank = np.empty(4), np.empty(4, np.uint32)
    for i in range(corner_values.shape[1]):
        volume_weight, section_weight = weights[0, i], weights[1, i]
        if volume_weight == 0 and section_weight == 0:
            continue
        for corner in range(ndim + 1):  # insertion sort
            v[corner], rank[corner] = corner_values[corner, i], corner_ranks[corner, i]
            for k in range(corner, 0, -1):
                v[k - 1], v[k] = min(v[k - 1], v[k]), max(v[k - 1], v[k])
                rank[k - 1], rank[k] = min(rank[k - 1], rank[k]), max(rank[k - 1], rank[k])
        weight_by_min_rank[rank[0]] += volume_weight
        for piece in range(ndim):
            if rank[piece] == rank[piece + 1]:
                continue
            origin, c0, c1, c2, c3 = _compute_fraction_polynomial(v[0], v[1], v[2], v[3], ndim, piece)
            for k in range(np.uint64(rank[piece]), np.uint64(rank[piece + 1])):
                x = levels[k] - origin
                volume_sums[k] += volume_weight * (c0 + x * (c1 + x * (c2 + x * c3)))
                section_sums[k] -= section_weight * (c1 + x * (2 * c2 + 3 * x * c3))
    total = 0.0  # the weight of the simplices that lie entirely above the level
    for k in range(levels.size, 0, -1):
        total += weight_by_min_rank[k]
        volume_sums[k - 1] += total
    return volume_sums, section_sums


@compile_kernel
def _compute_fraction_polynomial(
    a: float, b: float, c: float, d: float, ndim: int, piece: int
) -> tuple[float, ...]:
    """Return `origin` and the coefficients in (level - origin) of a simplex's volume fraction above the level.

    The corner values are a ≤ b ≤ c ≤ d, and the level lies between corners `piece` and `piece + 1`.
    """
    if ndim == 1:
        return b, 0.0, -1 / (b - a), 0.0, 0.0
    if ndim == 2:
        if piece == 0:
            return a, 1.0, 0.0, -1 / ((b - a) * (c - a)), 0.0
        return c, 0.0, 0.0, 1 / ((c - a) * (c - b)), 0.0
    if piece == 0:
        return a, 1.0, 0.0, 0.0, -1 / ((b - a) * (c - a) * (d - a))
    if piece == 2:
        return d, 0.0, 0.0, 0.0, -1 / ((d - a) * (d - b) * (d - c))
    scale = 1 / ((c - a) * (d - a))
    cubic = scale * (c - a + d - b) / ((c - b) * (d - b))
    return b, 1 - scale * (b - a) ** 2, -3 * scale * (b - a), -3 * scale, cubic
