"""Searching sorted folded probabilities in constant expected time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklar.margins.base import to_sort_key
from sklar.numerics.folded import below
from sklar.numerics.types import FloatArray, IntArray

_MIN_SIZE_FOR_GUIDE = 2048
_BINS_PER_ENTRY, _MAX_BIN_COUNT = 32, 1 << 16


@dataclass(frozen=True)
class FoldedSearch:
    """A guide table over increasing folded probabilities. Only a bin that holds an entry needs a binary search."""

    entries: FloatArray

    def find_indices(self, folded: FloatArray) -> IntArray:
        """Return the index of the first entry that is at least each probability."""
        if folded.size < _MIN_SIZE_FOR_GUIDE:
            return self._keys.searchsorted(to_sort_key(folded))
        indices = self._guide.take((below(folded) * (self._guide.size - 1)).astype(np.intp), mode="clip")
        unresolved = np.flatnonzero(indices < 0)
        indices[unresolved] = self._keys.searchsorted(to_sort_key(folded[unresolved]))
        return indices

    @cached_property
    def _keys(self) -> FloatArray:
        return to_sort_key(self.entries)

    @cached_property
    def _guide(self) -> IntArray:
        """For each bin of probabilities, the number of entries below it, or -1 if it holds an entry."""
        bin_count = min(_BINS_PER_ENTRY * self.entries.size, _MAX_BIN_COUNT)
        counts = np.bincount((below(self.entries) * bin_count).astype(np.intp), minlength=bin_count + 1)
        return np.where(counts > 0, -1, counts.cumsum())
