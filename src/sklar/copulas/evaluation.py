"""Array handling shared by all copulas: validation, folding, batches, and evaluation in blocks on threads."""

import math
import operator
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.protocols import Batched, ColumnList, Columns
from sklar.core.validation import to_float_array, validate_sample_size
from sklar.numerics.elementary import unfold
from sklar.numerics.folded import MIN_PROBABILITY, clip_to_interior, fold
from sklar.numerics.generator import VectorizedGenerator
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.blocks import BLOCK_SIZE, BlockIndex, slice_broadcast, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray, Seed

_FLOAT = np.dtype(float)
_call_ignoring_float_errors = np.errstate(all="ignore")(operator.call)  # faster than a `with` block
_MAX_NARROW_DIM, _MAX_BLOCK_GROWTH, _MIN_ENLARGED_BLOCK_COUNT = 8, 4, 6


def validate_points(points: ArrayLike, dim: int | None, name: str = "u") -> FloatArray:
    """Return `points` as floats of shape `(..., dim)`."""
    array = points if type(points) is np.ndarray and points.dtype is _FLOAT else to_float_array(points, name)
    if not array.ndim or dim not in (None, array.shape[-1]):
        raise ValueError(f"{name} must have shape (..., {dim}), one column per variable, not {array.shape}.")
    return array


def fold_columns(points: FloatArray, name: str = "u") -> FloatArray:
    """Convert points of shape `(..., dim)` to folded columns of shape `(dim, ...)`; reject any outside the cube."""
    return fold_and_count_boundary(points, name)[0]


def fold_and_count_boundary(points: FloatArray, name: str = "u") -> tuple[FloatArray, int]:
    """Return `fold_columns(points)` and the number of values that are 0 or 1, from one pass."""
    dim = points.shape[-1]
    columns = np.empty((dim, *points.shape[:-1]))
    invalid_count, boundary_count = _fold_into(columns.ravel(), points.ravel(), dim)
    if invalid_count:
        index = tuple(np.argwhere(~((points >= 0) & (points <= 1)))[0])
        hint = "remove missing values" if np.isnan(points[index]) else "use sklar.pseudo_obs on raw data"
        raise ValueError(
            f"{name} must lie in [0, 1], but column {index[-1]} holds {points[index]:g}: {hint}."
        )
    return columns, boundary_count


def unfold_columns(columns: Columns, out: FloatArray | None = None) -> FloatArray:
    """Convert folded columns to points of shape `(..., dim)`, in the contiguous array `out` if it is given."""
    if out is not None and len(columns) == 2 and columns[0].shape == columns[1].shape == out.shape[:-1]:
        _unfold_pair_into(out.ravel(), columns[0].ravel(), columns[1].ravel())
        return out
    stacked = stack_columns(columns)
    points = np.empty((*stacked.shape[1:], len(stacked))) if out is None else out
    if points.size != stacked.size:
        raise ValueError(f"out has shape {points.shape}, but the columns have shape {stacked.shape}.")
    _unfold_into(points.ravel(), stacked.ravel(), len(stacked))
    return points


def stack_columns(columns: Columns, batch_shape: tuple[int, ...] = ()) -> FloatArray:
    """Stack columns along a new first axis, broadcast against each other and against `batch_shape`."""
    shapes = {column.shape for column in columns}
    if len(shapes) == 1 and not batch_shape:
        return np.ascontiguousarray(columns)
    shape = np.broadcast_shapes(*shapes, batch_shape)
    return np.array([np.broadcast_to(column, shape) for column in columns])


def move_off_boundary(u: FloatArray, distance: float = MIN_PROBABILITY) -> FloatArray:
    """Apply `clip_to_interior` to folded values of exactly 0 or 1 only, so that others keep their tail accuracy."""
    return u if u.all() else np.where(u == 0, clip_to_interior(u, distance), u)


def evaluate_in_blocks[Model: Batched](
    model: Model, formula: Callable[..., Array], points: ColumnList, *value_shape: int
) -> Array:
    """Evaluate `formula(model, *points)` in blocks, on threads.

    Each array in `points` has shape `(..., dim)` and broadcasts against the batch. The result has shape
    `(..., *value_shape)`.
    """
    shape = points[0].shape[:-1]
    if len(points) > 1 or model.batch_shape:
        shape = _broadcast_with_batch([array.shape[:-1] for array in points], model.batch_shape)
    if not shape:
        return evaluate_in_blocks(model, formula, [array[None] for array in points], *value_shape)[0]
    width, result_shape = model.get_block_width(max(1, points[0].shape[-1])), shape + value_shape
    if 0 < math.prod(shape) * width <= BLOCK_SIZE:
        values = _call_ignoring_float_errors(formula, model, *points)
        return values if values.shape == result_shape else np.broadcast_to(values, result_shape).copy()
    out = np.empty(result_shape)

    def fill_block(block: BlockIndex) -> None:
        with np.errstate(all="ignore"):
            arrays = [slice_broadcast(array, (*block, slice(None))) for array in points]
            out[block] = formula(_slice_batch(model, block), *arrays)

    map_in_threads(fill_block, _split_points(shape, points[0].shape[-1], width))
    return out


def sample_in_blocks[Model: Batched](
    model: Model, sample_block: Callable[..., FloatArray], n: int, dim: int, rng: Seed
) -> FloatArray:
    """Apply `fill_with_samples` to a sampler that returns its points: `sample_block(model, shape, generator)`."""

    def copy_block(members: Model, out: FloatArray, generator: np.random.Generator) -> None:
        out[...] = _call_ignoring_float_errors(sample_block, members, out.shape[:-1], generator)

    return fill_with_samples(model, copy_block, n, dim, rng)


def fill_with_samples[Model: Batched](
    model: Model, fill_block: Callable[..., None], n: int, dim: int, rng: Seed
) -> FloatArray:
    """Call `fill_block(model, out, generator)` on contiguous blocks of an array of shape `(n, *batch, dim)`.

    `fill_block` sets NumPy's error state itself, since a compiled sampler needs none.
    """
    batch_shape = model.batch_shape
    out = np.empty((validate_sample_size(n, math.prod(batch_shape) * dim), *batch_shape, dim))
    generator = _get_unseeded_rng() if rng is None else np.random.default_rng(rng)
    if 0 < out.size <= BLOCK_SIZE or 0 < out.size // dim * model.get_block_width(dim) <= BLOCK_SIZE:
        fill_block(model, out, generator)
        return out
    entropy = generator.integers(2**63, size=2).view(np.uint32).tolist()

    def run_job(job: tuple[int, BlockIndex]) -> None:
        index, block = job
        block_rng = VectorizedGenerator(np.random.PCG64(np.array([index, *entropy], np.uint32)))
        fill_block(_slice_batch(model, block), out[block], block_rng)

    map_in_threads(run_job, enumerate(_split_points(out.shape[:-1], dim, model.get_block_width(dim))))
    return out


def split_evenly(count: int, max_size: int) -> list[slice]:
    """Split a positive `count` of rows into the fewest blocks of equal size, so that threads finish together."""
    size = math.ceil(count / math.ceil(count / max_size))
    return [slice(start, start + size) for start in range(0, count, size)]


def flatten_batch[Model: Batched](
    model: Model, columns: Sequence[Any]
) -> tuple[tuple[int, ...], Model, list[Array]]:
    """Broadcast the batch and `columns` together. Return that shape, and both flattened for `index_batch`."""
    shape = np.broadcast_shapes(*map(np.shape, columns), model.batch_shape)

    def flatten_array(values: Array) -> Array:
        return (values if np.shape(values) == shape else np.broadcast_to(values, shape)).ravel()

    return shape, model.map_batch(flatten_array), [flatten_array(np.asarray(column)) for column in columns]


def index_batch[Model: Batched](model: Model, index: Any) -> Model:
    """Select members of a flattened batch with any NumPy index."""
    return model.map_batch(lambda values: values[index])


def group_rows_by_pattern(flags: BoolArray, mask: BoolArray) -> list[tuple[list[int], IntArray | slice]]:
    """Group the rows under `mask` by `flags[:, row]`. Return each group's flagged indices and its rows."""
    if mask.size and mask.all() and (flags == flags[:, :1]).all():
        return [(np.flatnonzero(flags[:, 0]).tolist(), slice(None))]
    rows = np.flatnonzero(mask)
    rows = rows[np.lexsort(flags[:, rows])]
    starts = np.flatnonzero((flags[:, rows[1:]] != flags[:, rows[:-1]]).any(axis=0)) + 1
    return [
        (np.flatnonzero(flags[:, group[0]]).tolist(), group) for group in np.split(rows, starts) if rows.size
    ]


@cache
def _get_unseeded_rng() -> np.random.Generator:
    """Reuse one generator, because seeding is slower than a small sample. A forked child must not share it."""
    return np.random.default_rng()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_get_unseeded_rng.cache_clear)


def _split_points(shape: tuple[int, ...], dim: int, width: int) -> list[BlockIndex]:
    """Split into blocks. Many wide points get larger blocks, which amortise the calls on one value per point."""
    growth = min(math.prod(shape) * dim // (_MIN_ENLARGED_BLOCK_COUNT * BLOCK_SIZE), _MAX_BLOCK_GROWTH)
    if growth < 2 or len(shape) > 1 or not _MAX_NARROW_DIM < dim <= width:
        return split_into_blocks(shape, width)
    return [(rows,) for rows in split_evenly(shape[0], growth * BLOCK_SIZE // dim)]


def _slice_batch[Model: Batched](model: Model, block: BlockIndex) -> Model:
    return model.map_batch(lambda values: slice_broadcast(values, block))


def _broadcast_with_batch(shapes: list[tuple[int, ...]], batch_shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes, batch_shape)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(
            f"Points with leading shape {listed} do not broadcast with parameters of shape {batch_shape}."
        ) from None


@compile_kernel
def _fold_into(columns: FloatArray, points: FloatArray, dim: int) -> tuple[int, int]:
    """Transpose and fold between flat arrays. Count the values outside [0, 1], and those that are 0 or 1."""
    point_count, invalid_count, boundary_count = len(points) // dim, 0, 0
    for i in range(point_count):
        for j in range(dim):
            columns[np.uint64(j * point_count + i)] = points[np.uint64(i * dim + j)]
    for i in range(len(columns)):
        invalid_count += not ((columns[i] >= 0.0) & (columns[i] <= 1.0))
        columns[i] = fold(columns[i])
        boundary_count += columns[i] == 0.0
    return invalid_count, boundary_count


@compile_kernel
def _unfold_into(points: FloatArray, columns: FloatArray, dim: int) -> None:
    """Write sequentially. LLVM would turn two nested loops into gather instructions, which take twice as long."""
    point_count, row, column_start = len(points) // dim, 0, 0
    for i in range(len(points)):
        points[i] = unfold(columns[np.uint64(column_start + row)])
        column_start += point_count
        if column_start == len(points):
            row, column_start = row + 1, 0


@compile_kernel
def _unfold_pair_into(points: FloatArray, first: FloatArray, second: FloatArray) -> None:
    """Interleave two columns. With a constant stride, the loop is vectorised."""
    for i in range(len(first)):
        points[np.uint64(2 * i)], points[np.uint64(2 * i + 1)] = unfold(first[i]), unfold(second[i])
