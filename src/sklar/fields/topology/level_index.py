"""Ranking of values among a fixed set of levels, by bucketed binary search."""

import numpy as np

from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import Array, FloatArray, IntArray


class LevelIndex:
    """A lookup table of equal-width buckets that ranks a value among `levels` in about one comparison.

    Attributes:
        levels: The distinct levels, in increasing order.
        inverse_indices: For each of the original levels, its index in `levels`.
    """

    def __init__(self, levels: Array) -> None:
        self.levels, inverse_indices = np.unique(levels.astype(float), return_inverse=True)
        self.inverse_indices = inverse_indices.reshape(levels.shape)
        finite = self.levels[np.abs(self.levels) < 1e300]
        low, high = (finite[0], finite[-1]) if finite.size else (0.0, 0.0)
        bucket_count = max(self.levels.size, min(64 * self.levels.size, 2**14), 1)
        self._bucket_map = float(low), bucket_count / max(high - low, 1e-290), float(bucket_count + 2)
        buckets = _assign_buckets(self.levels, *self._bucket_map)
        run_lengths = np.diff(buckets, prepend=-1, append=bucket_count + 3)
        self._bucket_starts = np.arange(run_lengths.size, dtype=np.uint32).repeat(run_lengths)

    def compute_ranks(self, values: FloatArray) -> IntArray:
        """Count the levels at or below each of the contiguous `values`. NaN has rank 0."""
        flat = values.reshape(-1)
        flat = flat if flat.flags.writeable else flat.copy()  # avoids a second compiled specialisation
        buckets = _assign_buckets(flat, *self._bucket_map)
        return _search_buckets(flat, buckets, self.levels, self._bucket_starts).reshape(values.shape)


@compile_kernel
def _assign_buckets(values: FloatArray, low: float, scale: float, last_bucket: float) -> IntArray:
    """Map values to buckets monotonically, so that a value is compared only with levels in its own bucket."""
    buckets = np.empty(values.size, np.uint32)
    for i in range(values.size):
        position = (values[i] - low) * scale + 1.5
        position = position if position > 0 else 0.0
        buckets[i] = np.int32(position if position < last_bucket else last_bucket)
    return buckets


@compile_kernel
def _search_buckets(values: FloatArray, buckets: IntArray, levels: FloatArray, starts: IntArray) -> IntArray:
    """Overwrite each value's bucket with its rank, by binary search among the levels in that bucket."""
    for i in range(values.size):
        low, high = starts[buckets[i]], starts[buckets[i] + np.uint32(1)]
        while low < high:
            middle = np.uint32((low + high) >> 1)
            if values[i] >= levels[middle]:
                low = np.uint32(middle + 1)
            else:
                high = middle
        buckets[i] = low
    return buckets
