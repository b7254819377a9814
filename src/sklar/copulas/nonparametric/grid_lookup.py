"""Compiled lookups in tables on a regular grid. Columns are folded, and stacked with shape (dim, points)."""

import numpy as np

from sklar.numerics.elementwise import inlined
from sklar.numerics.folded import above, below, fold_pair, subtract_folded
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray, IntArray


@inlined
def _locate_bin(u: float, bin_count: int) -> tuple[int, float, float]:
    """Return the right-closed bin that contains `u`, and the fractions of it below and above `u`."""
    is_upper, x = np.signbit(u), abs(u) * bin_count
    index = np.floor(x) if is_upper else max(np.ceil(x) - 1.0, 0.0)
    fraction = x - index
    return (
        int(bin_count - 1 - index if is_upper else index),
        1 - fraction if is_upper else fraction,
        fraction if is_upper else 1 - fraction,
    )


@compile_kernel
def find_cell_indices(columns: FloatArray, bin_counts: IntArray) -> IntArray:
    """Find the index of each point's cell in a flattened table of shape `bin_counts`."""
    indices = np.zeros(columns.shape[1], np.int64)
    for j in range(bin_counts.size):
        for i in range(indices.size):
            indices[i] = indices[i] * bin_counts[j] + _locate_bin(columns[j, i], bin_counts[j])[0]
    return indices


@compile_kernel
def interpolate_multilinear(columns: FloatArray, bin_counts: IntArray, table: FloatArray) -> FloatArray:
    """Interpolate in a flattened table of values at the grid points."""
    dim, size = columns.shape
    starts, corner_weights = np.zeros(size, np.int64), np.empty((dim, 2, size))
    for j in range(dim):
        for i in range(size):
            index, corner_weights[j, 1, i], corner_weights[j, 0, i] = _locate_bin(
                columns[j, i], bin_counts[j]
            )
            starts[i] = starts[i] * (bin_counts[j] + 1) + index
    values, term = np.zeros(size), np.empty(size)
    for corner in range(1 << dim):
        offset = 0
        for j in range(dim):
            offset = offset * (bin_counts[j] + 1) + (corner >> j & 1)
        for i in range(size):
            term[i] = table[np.uint64(starts[i] + offset)]
        for j in range(dim):
            weights = corner_weights[j, corner >> j & 1]
            for i in range(size):
                term[i] *= weights[i]
        for i in range(size):
            values[i] += term[i]
    return values


@compile_kernel
def compute_row_cdf(rows: IntArray, u: FloatArray, cumulative: FloatArray) -> FloatArray:
    """Compute the folded cdf within table rows. `cumulative[0]` sums from the left, `[1]` from the right."""
    bin_count = cumulative.shape[2] - 1
    values = np.empty(u.size)
    for i in range(u.size):
        index, left, right = _locate_bin(u[i], bin_count)
        row, reversed_index = rows[i], bin_count - index
        cdf = right * cumulative[0, row, index] + left * cumulative[0, row, index + 1]
        sf = right * cumulative[1, row, reversed_index] + left * cumulative[1, row, reversed_index - 1]
        values[i] = fold_pair(cdf, sf)
    return values


@compile_kernel
def compute_row_quantiles(rows: IntArray, w: FloatArray, cumulative: FloatArray) -> FloatArray:
    """Invert `compute_row_cdf`, searching from the nearer tail."""
    bin_count = cumulative.shape[2] - 1
    values = np.empty(w.size)
    for i in range(w.size):
        tail, row, mass = int(np.signbit(w[i])), rows[i], abs(w[i])
        index, span = 0, bin_count
        while span > 1:
            half = span >> 1
            index += half * (cumulative[tail, row, index + half] < mass)
            span -= half
        start, stop = cumulative[tail, row, index], cumulative[tail, row, index + 1]
        quantile = (index + (mass - start) / (stop - start)) / bin_count
        complement = (bin_count - 1 - index + (stop - mass) / (stop - start)) / bin_count
        values[i] = fold_pair(quantile, complement) * (1 - 2 * tail)
    return values


def compute_bin_overlaps(lower: FloatArray, upper: FloatArray, bin_count: int) -> FloatArray:
    """Compute the fraction of each bin that lies in (lower, upper], with shape (bin_count, points)."""
    edges = np.arange(bin_count + 1)[:, None]
    from_left = np.diff(np.clip(edges, bin_count * below(lower), bin_count * below(upper)), axis=0)
    from_right = -np.diff(np.clip(edges[::-1], bin_count * above(upper), bin_count * above(lower)), axis=0)
    fractions = np.where(np.signbit(lower), from_right, from_left)
    # Within one bin, subtract the bounds before scaling them, which avoids cancellation.
    is_within_bin = np.count_nonzero(fractions, axis=0) == 1
    return np.where(is_within_bin & (fractions > 0), bin_count * subtract_folded(upper, lower), fractions)
