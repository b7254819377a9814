"""The cubical complex of a grid: its cells, its masks, and its decomposition into tiles."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from sklar.fields.validation import Shape
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray

type Tile = tuple[slice, ...]
type AxisSubset = tuple[int, ...]


def count_dimensions(shape: Shape) -> int:
    """Count the axes of length greater than 1."""
    return sum(length > 1 for length in shape)


def sum_over_tiles(measure: Callable[[Tile], Array], shape: Shape, tile_size: int) -> Array:
    """Evaluate an additive `measure`, such as an LKC, on tiles of about `tile_size` samples in parallel."""
    signed_tiles = _bisect_tile(tuple(slice(0, length) for length in shape), tile_size, 1)
    return np.sum(map_in_threads(lambda item: item[0] * measure(item[1]), signed_tiles), axis=0)


def _bisect_tile(tile: Tile, tile_size: int, sign: int) -> Iterator[tuple[int, Tile]]:
    """Yield tiles with inclusion-exclusion signs: the plane that two halves share has the opposite sign."""
    lengths = [span.stop - span.start for span in tile]
    if math.prod(lengths) <= tile_size or max(lengths) < 4:
        yield sign, tile
        return
    # Long contiguous rows are the fastest to read, so the last axis is split last.
    axis = int(np.argmax([*lengths[:-1], min(lengths[-1], max(4, lengths[-1] // 8))]))
    start, stop = tile[axis].start, tile[axis].stop
    middle = (start + stop) // 2
    for low, high, factor in [(start, middle + 1, 1), (middle, stop, 1), (middle, middle + 1, -1)]:
        yield from _bisect_tile((*tile[:axis], slice(low, high), *tile[axis + 1 :]), tile_size, sign * factor)


def iterate_cell_minima(values: Array, axis_count: int) -> Iterator[tuple[AxisSubset, Array]]:
    """Yield each subset of the first `axis_count` axes, with the minimum vertex value of each cell spanning it."""
    if axis_count == 0:
        yield (), values
        return
    axis, leading = axis_count - 1, (slice(None),) * (axis_count - 1)
    for spanned_axes, minima in iterate_cell_minima(values, axis):
        yield spanned_axes, minima
        if minima.shape[axis] > 1:
            yield (*spanned_axes, axis), np.minimum(minima[*leading, :-1], minima[*leading, 1:])


def apply_mask(values: Array, mask: BoolArray) -> FloatArray:
    """Return `values` as contiguous floats, with NaN outside `mask`."""
    is_all_true = mask.all() if any(mask.strides) else mask.flat[0]  # the default mask has zero strides
    return np.ascontiguousarray(values if is_all_true else np.where(mask, values, np.nan), dtype=float)


def split_into_slabs(shape: Shape, slab_size: int = 2**20) -> list[slice]:
    """Split the first axis into slices of about `slab_size` samples each."""
    step = max(1, slab_size // math.prod(shape[1:]))
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
