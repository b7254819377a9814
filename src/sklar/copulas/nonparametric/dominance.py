"""Dominance counting: the weight of the rows that lie at or below a point in every column."""

import numpy as np

from sklar.numerics.interpolation import find_intervals
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray, IntArray

_MAX_TABLE_SIZE = 2**20


class DominanceCounter:
    """A summed-area table on a coarse grid of ranks, with a scan of one slab of rows per column for the remainder.

    Weights are integers, so that sums are exact and vectorise.
    """

    def __init__(self, rows: FloatArray, weights: IntArray) -> None:
        row_count, dim = rows.shape
        orders = np.argsort(rows.T, axis=1)
        self._sorted_columns = [column[order] for column, order in zip(rows.T, orders, strict=True)]
        ranks = np.empty((dim, row_count), np.int32)
        np.put_along_axis(ranks, orders, np.arange(row_count, dtype=np.int32), axis=1)
        bins = int(min(_MAX_TABLE_SIZE, 16 * row_count) ** (1 / dim))
        # With many columns the grid is too coarse to save time, and one slab holds every row.
        uses_grid = bins > 2 * dim
        self._slab_width, self._bin_count = (
            (row_count // (bins - 1) + 1, bins) if uses_grid else (row_count + 1, 1)
        )
        self._summed_areas = np.zeros((self._bin_count,) * dim if uses_grid else 1, np.int64)
        if uses_grid:
            np.add.at(self._summed_areas, tuple(ranks // self._slab_width + 1), weights)
            for axis in range(dim):
                self._summed_areas = self._summed_areas.cumsum(axis=axis)
        orders = orders if uses_grid else orders[:1]
        self._slabs, self._weights = np.array([ranks[:, order] for order in orders]), weights[orders]

    def count_dominated(self, columns: FloatArray) -> IntArray:
        """Sum the weights of the rows at or below each point; `columns` has shape (dim, points)."""
        rank_limits = np.array([*map(find_intervals, self._sorted_columns, columns, strict=True)])
        totals = np.empty(columns.shape[1], np.int64)
        index = self._slab_width, self._bin_count, self._summed_areas.ravel(), self._slabs, self._weights
        # Short calls keep Ctrl-C responsive when each point scans many rows.
        for (points,) in split_into_blocks(totals.shape, 1 + self._slab_width * len(rank_limits) // 2048):
            totals[points] = _sum_dominated_weights(np.ascontiguousarray(rank_limits[:, points]), *index)
        return totals


@compile_kernel
def _sum_dominated_weights(
    rank_limits: IntArray,
    width: int,
    bin_count: int,
    summed_areas: IntArray,
    slabs: IntArray,
    weights: IntArray,
) -> IntArray:
    dim, size = rank_limits.shape
    totals, limit, sign_bits = np.empty(size, np.int64), np.empty(dim, np.int32), np.empty(width, np.int32)
    for point in range(size):
        total = table_index = 0
        for j in range(dim):
            limit[j] = rank_limits[j, point]
        for j in range(len(slabs)):
            slab = int(np.uint32(limit[j]) // np.uint32(width))
            start, count = np.uint64(slab * width), np.uint64(limit[j] - slab * width)
            # A row's sign bit stays set while its ranks are below all the limits.
            for i in range(count):
                sign_bits[i] = -1
            for k in range(dim):
                if k != j:
                    bound = limit[k]
                    for i in range(count):
                        sign_bits[i] &= np.int32(slabs[j, k, start + i] - bound)
            for i in range(count):
                total += weights[j, start + i] * (sign_bits[i] < 0)
            limit[j], table_index = start, table_index * bin_count + slab
        totals[point] = total + summed_areas[table_index]
    return totals
