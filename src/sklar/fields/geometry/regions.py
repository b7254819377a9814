"""Lipschitz-Killing curvatures of masks and meshes, under constant or varying metrics."""

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.geometry.metric import build_metric_matrix, is_positive_definite
from sklar.fields.geometry.shapes import compute_lkc_from_extents, list_axis_subsets
from sklar.fields.geometry.simplices import compute_triangulation_lkc
from sklar.fields.topology.lattice import AxisSubset, Tile, iterate_cell_minima, sum_over_tiles
from sklar.fields.topology.triangulation import (
    ArrayIndex,
    KuhnSimplex,
    KuhnTriangulation,
    Mesh,
    validate_triangulable,
)
from sklar.fields.validation import validate_axis_count, validate_axis_lengths, validate_mask
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray


def mask_lkc(
    mask: ArrayLike,
    *,
    spacing: ArrayLike = 1.0,
    fwhm: ArrayLike | None = None,
    metric: ArrayLike | None = None,
) -> FloatArray:
    """Compute the LKCs of the grid cells whose vertices are all in a mask, as SPM counts resels.

    A curved boundary is measured as its staircase approximation on the grid.

    Args:
        mask: An array of N ≤ 16 axes. Zero and NaN are outside the region.
        spacing: The distance between samples: a scalar or one value per axis.
        fwhm: The smoothness in the units of `spacing`: a scalar or one value per axis.
        metric: Instead of `fwhm`, the metric as in `box_lkc`. For N ≤ 3 it may vary, with shape
            `(*mask.shape, N, N)`.

    Returns:
        L0..LN, of shape `(N + 1,)`.

    Raises:
        ValueError: If `mask` is empty or has too many axes, or the metric is invalid.
    """
    region = validate_mask(mask, np.shape(mask))
    ndim, spacing = region.ndim, validate_axis_lengths(spacing, region.ndim, "spacing")
    if fwhm is not None or metric is None or np.ndim(metric) <= 2:
        return compute_lkc_from_extents(
            compute_mask_extents(region, spacing), build_metric_matrix(ndim, fwhm, metric)
        )
    validate_triangulable(region.shape, "A varying metric")
    matrices = _validate_varying_metric(metric, region, ndim)

    def compute_tile_lkc(tile: Tile) -> FloatArray:
        grid = KuhnTriangulation(region[tile].shape)

        def compute_squared_lengths(family: KuhnSimplex, start: ArrayIndex, end: ArrayIndex) -> FloatArray:
            edge = np.multiply(family[1], spacing)
            squares = grid.flatten_values(np.where(region[tile], matrices[tile] @ edge @ edge, np.nan))
            return (squares[start] + squares[end]) / 2

        return compute_triangulation_lkc(grid, int(region[tile].sum()), compute_squared_lengths)

    return np.pad(sum_over_tiles(compute_tile_lkc, region.shape, 80_000), (0, ndim))[: ndim + 1]


def mesh_lkc(
    mesh: Mesh,
    mask: ArrayLike | None = None,
    *,
    fwhm: ArrayLike | None = None,
    metric: ArrayLike | None = None,
) -> FloatArray:
    """Compute the LKCs of a triangle mesh.

    Args:
        mesh: A mesh of V vertices in D dimensions.
        mask: Of shape `(V,)`. Only simplices whose vertices are all in it count. `None` selects every vertex.
        fwhm: The smoothness in the units of the vertices: a scalar or one value per axis.
        metric: Instead of `fwhm`, the metric as in `box_lkc`, or a varying one of shape `(V, D, D)`.

    Returns:
        L0..L2, of shape `(3,)`.

    Raises:
        ValueError: If `mask` is empty or has another shape, or the metric is invalid.
    """
    vertex_count, ndim = mesh.vertices.shape
    mask = validate_mask(mask, (vertex_count,))
    if fwhm is None and metric is not None and np.ndim(metric) > 2:
        matrices = _validate_varying_metric(metric, mask, ndim)
    else:
        matrices = np.broadcast_to(build_metric_matrix(ndim, fwhm, metric), (vertex_count, ndim, ndim))
    points = np.where(mask[:, None], mesh.vertices, np.nan)

    def compute_squared_lengths(_: str, start: ArrayIndex, end: ArrayIndex) -> FloatArray:
        edges = points[end] - points[start]
        return np.einsum("ei,eij,ej->e", edges, matrices[start] + matrices[end], edges) / 2

    return compute_triangulation_lkc(mesh, int(mask.sum()), compute_squared_lengths)[:3]


def compute_mask_extents(mask: BoolArray, spacing: FloatArray) -> dict[AxisSubset, float]:
    """Compute the mask's extent along each subset of axes: for a box, the product of those side lengths."""
    validate_axis_count(mask.ndim, "mask")

    def to_indicator(axes: AxisSubset) -> tuple[int, ...]:
        return tuple(int(axis in axes) for axis in range(mask.ndim))

    def count_tile_cells(tile: Tile) -> IntArray:
        cell_counts = np.zeros((2,) * mask.ndim, int)
        for spanned_axes, is_present in iterate_cell_minima(mask[tile], mask.ndim):
            cell_counts[to_indicator(spanned_axes)] = np.count_nonzero(is_present)
        return cell_counts

    counts = sum_over_tiles(count_tile_cells, mask.shape, 2**22)
    for axis in range(mask.ndim):  # inclusion-exclusion, one axis at a time
        without_axis, with_axis = np.split(counts, 2, axis)
        without_axis -= with_axis
    return {
        axes: counts[to_indicator(axes)] * spacing[list(axes)].prod() for axes in list_axis_subsets(mask.ndim)
    }


def _validate_varying_metric(metric: ArrayLike, mask: BoolArray, ndim: int) -> Array:
    matrices, expected_shape = to_real_array(metric, "metric"), (*mask.shape, ndim, ndim)
    if matrices.shape != expected_shape or not is_positive_definite(matrices[mask]):
        raise ValueError(
            f"A varying metric must contain positive definite matrices, with shape {expected_shape}."
        )
    return matrices
