"""Limits that stop a small model file from claiming much memory or time."""

import math
from collections.abc import Iterable

import numpy as np

MAX_FILE_BYTES = 2**29
MAX_CONTAINER_COUNT = 5_000_000
MAX_ELEMENT_COUNT = 100_000_000
MAX_DEPTH = 64
DEPTH_LIMIT_MESSAGE = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


def check_depth(depth: int) -> None:
    """Raise `ValueError` if a node is nested too deeply."""
    if depth > MAX_DEPTH:
        raise ValueError(DEPTH_LIMIT_MESSAGE)


def check_element_count(element_count: int, limit: int = MAX_ELEMENT_COUNT) -> None:
    """Raise `ValueError` before an oversized array is allocated."""
    if element_count > limit:
        raise ValueError(f"it exceeds the limit of {limit:,} elements")


def check_broadcast_size(shapes: Iterable[tuple[int, ...]]) -> None:
    """Raise `ValueError` if small arrays would broadcast to an oversized one, as a column and a row do."""
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:  # the arrays are not the parameters of one batch
        return
    check_element_count(math.prod(shape))
