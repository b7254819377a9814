"""The compiled projector of the Radon transform.

The projector is distance-driven: a line of pixels projects onto the detector as adjacent intervals, and each
pixel distributes its mass over the bins that its interval overlaps. So every view preserves the image's mass,
the weights are non-negative, and the adjoint is the same computation with pixels and bins exchanged.
"""

from functools import partial

import numpy as np

from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.threads import map_in_threads, raise_if_cancelled
from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import ScanGeometry, make_centered_grid

ROWS_PER_BLOCK = 32  # output rows that share one cumulative sum, and fit in the CPU cache together
# In iterations of the innermost loop. Ctrl-C cannot interrupt a kernel call, so its length is bounded.
MIN_THREADED_WORK, MAX_WORK_PER_CALL = 2_000_000, 2**30
FIXED_POINT_BITS = 40
FIXED_POINT_SCALE = 2.0**FIXED_POINT_BITS


class LineProjector:
    """The projector for the views whose rays are closest to normal to the image's rows, or (transposed) columns.

    `pixel_steps` and `line_steps` are each view's change in r from one pixel, and from one line, to the next.
    """

    def __init__(
        self,
        geometry: ScanGeometry,
        view_mask: BoolArray,
        pixel_steps: FloatArray,
        line_steps: FloatArray,
        is_transposed: bool,
    ) -> None:
        self.view_indices, self.is_transposed = np.flatnonzero(view_mask), is_transposed
        self.bin_count = geometry.bin_count
        line_count, self.line_length = geometry.shape[::-1] if is_transposed else geometry.shape
        # On the detector, pixel edge i of a line is at start[view, line] + i * step[view].
        self.step = pixel_steps[view_mask, None]
        line_offsets = line_steps[view_mask, None] * make_centered_grid(line_count)
        self.start = geometry.center + 0.5 + line_offsets - self.step * self.line_length / 2

    def project(self, image: FloatArray) -> FloatArray:
        """Compute the views at `view_indices`."""
        lines = image.T if self.is_transposed else image
        return _rebin_rows(lines, -self.start / self.step, 1 / self.step, self.bin_count) * np.sign(self.step)

    def backproject(self, views: FloatArray) -> FloatArray:
        """Apply the adjoint of `project`."""
        lines = _rebin_rows(views / self.step, self.start.T, self.step.T, self.line_length)
        return lines.T if self.is_transposed else lines


def _rebin_rows(source: FloatArray, start: FloatArray, step: FloatArray, cell_count: int) -> FloatArray:
    """Compute out[a, i], the sum over b of the integral of source[b] over start[a, b] + [i, i + 1] * step[a, b]."""
    raise_if_cancelled()  # every iterative method passes through here, including those that SciPy drives
    source, start, steps = np.array(source, order="C"), np.ascontiguousarray(start), np.empty(start.shape)
    steps[:] = step
    integrals = np.zeros((len(start), cell_count + 1))
    block_size = min(ROWS_PER_BLOCK, max(1, MAX_WORK_PER_CALL // (len(source) * cell_count)))

    def integrate_block(first_row: int) -> None:
        rows, workspace = slice(first_row, first_row + block_size), np.zeros((source.shape[1] + 2, 2))
        _accumulate_integrals(source, start[rows], steps[rows], workspace, integrals[rows])

    first_rows = range(0, len(start), block_size)
    if start.size * cell_count > MIN_THREADED_WORK:
        map_in_threads(integrate_block, first_rows)
    else:
        for first_row in first_rows:
            integrate_block(first_row)
    return integrals[:, 1:] - integrals[:, :-1]


@partial(compile_kernel, fastmath={"contract"})
def _accumulate_integrals(
    source: FloatArray, start: FloatArray, step: FloatArray, workspace: FloatArray, out: FloatArray
) -> None:
    """Add to out[a, i] the integral of each row b of `source` from 0 to start[a, b] + i * step[a, b].

    `workspace` holds one row's antiderivative, which at t in cell j is workspace[j + 1, 0] + t * workspace[j + 1, 1].
    Its first and last rows are padding for indices that rounding puts out of range.
    """
    n, edge_count = source.shape[1], np.float64(out.shape[1])
    for b in range(len(source)):
        total = 0.0
        for j in range(n):
            workspace[j + 1, 0], workspace[j + 1, 1] = total - j * source[b, j], source[b, j]
            total += source[b, j]
        workspace[n + 1, 0] = total
        for a in range(len(out)):
            origin, stride, row = start[a, b], step[a, b], out[a]
            index_at_zero, index_at_end = -origin / stride, (n - origin) / stride
            low = np.int64(min(max(np.ceil(min(index_at_zero, index_at_end)), 0.0), edge_count))
            high = np.int64(min(max(np.ceil(max(index_at_zero, index_at_end)), 0.0), edge_count))
            past_end = row[high:] if stride > 0 else row[:low]
            for i in range(len(past_end)):
                past_end[i] += total
            # A fixed-point cell index avoids a conversion from float in the innermost loop.
            t, interior = origin + low * stride, row[low:high]
            cell, cell_step = np.int64((t + 1) * FIXED_POINT_SCALE), np.int64(stride * FIXED_POINT_SCALE)
            for i in range(len(interior)):
                k = np.uint64(cell >> FIXED_POINT_BITS)
                interior[i] += workspace[k, 0] + t * workspace[k, 1]
                t += stride
                cell += cell_step
