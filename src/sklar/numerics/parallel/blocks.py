"""Partitioning of large inputs into blocks that stay in the processor's cache."""

import itertools
import math
from typing import Any

import numpy as np

BlockIndex = tuple[slice, ...]

#: Floats in a block of input.
BLOCK_SIZE = 65536

# Freeing one large allocation raises glibc's thresholds for returning memory to the system. Below them, each block's
# temporary arrays reuse the previous block's pages instead of faulting in new ones.
np.empty(30 * 2**20, np.uint8)


def split_into_blocks(shape: tuple[int, ...], width: int = 1) -> list[BlockIndex]:
    """List the indices that tile an array of `shape`, in which each entry represents `width` floats."""
    capacity = max(1, BLOCK_SIZE // width)
    steps = [max(1, capacity // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    slices = [
        [slice(i, i + step) for i in range(0, size, step)] for size, step in zip(shape, steps, strict=True)
    ]
    return list(itertools.product(*slices))


def slice_broadcast(value: Any, block: BlockIndex) -> Any:
    """Slice the part of `value` that broadcasts against `block`, without expanding it."""
    if np.ndim(value) == 0:
        return value
    slices = block[len(block) - value.ndim :]
    return value[
        tuple(span if size > 1 else slice(None) for span, size in zip(slices, value.shape, strict=True))
    ]
