"""Sampling from a discrete distribution by binary search of its cumulative masses."""

import numpy as np

from sklar.numerics.interpolation import find_intervals
from sklar.numerics.types import FloatArray, IntArray


def sample_indices(cumulative: FloatArray, shape: tuple[int, ...], rng: np.random.Generator) -> IntArray:
    """Draw indices in proportion to the masses whose cumulative sums are `cumulative`."""
    return find_intervals(cumulative[:-1], rng.random(shape) * cumulative[-1])
