"""Excursion sets and their Euler characteristics."""

from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.topology.lattice import (
    Tile,
    apply_mask,
    count_dimensions,
    iterate_cell_minima,
    sum_over_tiles,
)
from sklar.fields.topology.level_index import LevelIndex
from sklar.fields.topology.triangulation import Mesh
from sklar.fields.validation import validate_axis_count, validate_levels, validate_mask
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

TILE_SIZE = 150_000


def excursion_set(values: ArrayLike, level: float, mask: ArrayLike | None = None) -> BoolArray:
    """Compute the excursion set {values ≥ level}.

    Args:
        values: The field, of any shape. NaN is never in the set.
        level: The level, in the units of `values`.
        mask: The search region, with the shape of `values`. `None` selects every sample.

    Returns:
        A boolean array with the shape of `values`.

    Raises:
        ValueError: If `level` is NaN, or `mask` is empty or has another shape.
    """
    values = to_real_array(values, "values")
    is_above = values >= validate_levels(level)
    is_above &= validate_mask(mask, values.shape)
    return is_above


def euler_curve(
    values: ArrayLike, levels: ArrayLike, mask: ArrayLike | None = None, *, mesh: Mesh | None = None
) -> IntArray:
    """Compute the exact Euler characteristic of {values ≥ level} at every level, in one pass.

    Samples are vertices, and an edge, square or cube is in the set when all its vertices are. This is
    4-connectivity in images and 6-connectivity in volumes.

    Args:
        values: An array of up to 16 axes, or one value per vertex of `mesh`. NaN is in no set.
        levels: Levels of any shape, in the units of `values`.
        mask: The search region, with the shape of `values`. `None` selects every sample.
        mesh: The triangle mesh that carries `values`. `None` means a regular grid.

    Returns:
        Integers with the shape of `levels`.

    Raises:
        ValueError: If a level is NaN, `mask` is empty, the shapes disagree, or `values` has too many axes.
    """
    values, levels = to_real_array(values, "values"), validate_levels(levels)
    mask = validate_mask(mask, values.shape)
    level_index = LevelIndex(levels)
    if mesh is None:
        counts = _count_grid_cells(values, mask, level_index)
    else:
        mesh.check(values.shape, "values")
        ranks = level_index.compute_ranks(apply_mask(values, mask))
        counts = _count_mesh_simplices(ranks, mesh, level_index.levels.size + 1)
    return np.cumsum(counts[::-1])[::-1][1:][level_index.inverse_indices]


def euler_characteristic(region: ArrayLike, *, mesh: Mesh | None = None) -> int:
    """Compute the Euler characteristic of a binary region, with the connectivity of `euler_curve`.

    Args:
        region: An array of up to 16 axes, or one value per vertex of `mesh`. Zero and NaN are outside.
        mesh: The triangle mesh that carries `region`. `None` means a regular grid.

    Returns:
        The Euler characteristic: in two dimensions, the number of components minus the number of holes.

    Raises:
        ValueError: If `region` has too many axes or does not match `mesh`.
    """
    region = to_real_array(region, "region")
    return int(euler_curve((region > 0) | (region < 0), 0.5, mesh=mesh))


def euler_steps(
    values: ArrayLike, mask: ArrayLike | None = None, *, mesh: Mesh | None = None
) -> tuple[FloatArray, IntArray]:
    """Compute the complete Euler curve as a step function.

    Args:
        values: An array of up to 16 axes, or one value per vertex of `mesh`. NaN is in no set.
        mask: The search region, with the shape of `values`. `None` selects every sample.
        mesh: The triangle mesh that carries `values`. `None` means a regular grid.

    Returns:
        Vectors `(levels, ec)`. The EC is `ec[i]` for levels in the interval `(levels[i - 1], levels[i]]`.

    Raises:
        ValueError: If `mask` is empty, the shapes disagree, or `values` has too many axes.
    """
    values = to_real_array(values, "values")
    levels = np.unique(values[validate_mask(mask, values.shape) & ~np.isnan(values)]).astype(float)
    ec = euler_curve(values, levels, mask, mesh=mesh)
    is_step = np.diff(ec, append=0) != 0
    return levels[is_step], ec[is_step]


def _count_grid_cells(values: Array, mask: BoolArray, level_index: LevelIndex) -> IntArray:
    """Count the cells, with sign (-1)^dimension, by the rank of their minimum vertex."""
    validate_axis_count(count_dimensions(values.shape), "values")
    axis_order = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
    values, mask = (np.atleast_1d(array.transpose(axis_order).squeeze()) for array in (values, mask))

    def count_tile_cells(tile: Tile) -> IntArray:
        ranks = level_index.compute_ranks(apply_mask(values[tile], mask[tile]))
        counts = np.zeros(level_index.levels.size + 1, np.int64)
        for spanned_axes, minima in iterate_cell_minima(ranks, ranks.ndim - 1):
            _count_row_extrema(minima.reshape(-1, ranks.shape[-1]), (-1) ** len(spanned_axes), counts)
        return counts

    return sum_over_tiles(count_tile_cells, values.shape, max(TILE_SIZE, 16 * level_index.levels.size))


@compile_kernel
def _count_row_extrema(rows: IntArray, sign: int, counts: IntArray) -> None:
    """Add to `counts`. Along a row, vertices and edges cancel except for +1 at maxima and -1 at minima."""
    extrema, weights = np.empty(rows.shape[1], np.uint32), np.empty(rows.shape[1], np.int64)
    for row in rows:
        extremum_count, was_rising, rank = np.uint64(0), np.int64(1), row[0]
        for next_rank in row[1:]:
            # Branchless: every sample is written, but the index advances only at an extremum.
            is_rising = np.int64(next_rank >= rank)
            extrema[extremum_count], weights[extremum_count] = rank, was_rising - is_rising
            extremum_count += np.uint64(was_rising ^ is_rising)
            was_rising, rank = is_rising, next_rank
        counts[rank] += sign * was_rising
        for i in range(extremum_count):
            counts[extrema[i]] += sign * weights[i]


def _count_mesh_simplices(ranks: IntArray, mesh: Mesh, rank_count: int) -> IntArray:
    """Count the simplices, with sign (-1)^dimension, by the rank of their minimum vertex."""
    counts = np.bincount(ranks, minlength=rank_count)
    for corners in mesh.corners.values():
        minima = reduce(np.minimum, [ranks[corner] for corner in corners])
        counts -= (-1) ** len(corners) * np.bincount(minima, minlength=rank_count)
    return counts
