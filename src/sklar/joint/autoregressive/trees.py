"""An ensemble of decision trees whose leaves hold a log-odds for each bin of a variable."""

from functools import cached_property
from math import log2

import numpy as np

from sklar.joint.autoregressive.variables import CODE_COUNT
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.jit.intrinsics import VECTOR_SIZE, add_vector, independent_range
from sklar.numerics.types import Array
from sklar.values import Value, frozen

#: Leaves are integer multiples of this log-odds.
LEAF_RESOLUTION = 2.0**-8

_ROWS_PER_WORD, _ROWS_PER_BLOCK, _ROWS_PER_TILE = 64, 4096, 256
# For each byte, the word whose eight bytes are its bits.
_BITS_AS_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)
# The odds relative to the likeliest bin's, by difference in log-odds, down to a floor of exp(-25).
_ODDS = np.exp(-np.arange(0, 25, LEAF_RESOLUTION), dtype=np.float32)


@frozen
class TreeEnsemble(Value):
    """Complete binary trees of equal depth, stored in breadth-first order.

    Args:
        features: Shape `(trees, splits)`: the row of codes that each split reads.
        masks: Same shape, 64 bits each: bit c is set if code c goes to the second child.
        leaves: Shape `(trees, splits + 1, bins)`: non-negative log-odds in units of `LEAF_RESOLUTION`.
    """

    features: Array
    masks: Array
    leaves: Array

    def __post_init__(self) -> None:
        features, masks = np.asarray(self.features, np.uint16), np.asarray(self.masks, np.uint64)
        leaves = np.asarray(self.leaves, np.uint16)
        if leaves.ndim != 3 or leaves.shape[1].bit_count() != 1 or leaves.shape[1] > 256:
            raise ValueError("leaves must have shape (trees, 2 ** depth, bins), with a depth of at most 8.")
        if not features.shape == masks.shape == (len(leaves), leaves.shape[1] - 1):
            raise ValueError("features and masks must have one entry for each split of each tree.")
        self._set_fields(features=features, masks=masks, leaves=leaves)

    def tilt_masses(self, masses: Array, codes: Array) -> None:
        """Multiply `masses`, of shape `(rows, bins)`, by the odds that `codes` of shape `(features, rows)` lead to."""
        for start in range(0, len(masses), _ROWS_PER_BLOCK):
            block = masses[start : start + _ROWS_PER_BLOCK]
            row_sets = build_row_sets(codes[:, start : start + _ROWS_PER_BLOCK])
            log_odds = np.zeros((len(block), self._padded_leaves.shape[2]), np.int32)
            for trees in self._overflow_free_groups:
                leaves = find_leaves(row_sets, self.features[trees], self.masks[trees])
                totals = np.zeros(log_odds.shape, np.uint16)
                _sum_leaves(totals, leaves, self._padded_leaves[trees])
                log_odds += totals
            _apply_log_odds(block, log_odds, _ODDS)

    @cached_property
    def _padded_leaves(self) -> Array:
        return np.pad(self.leaves, [(0, 0), (0, 0), (0, -self.leaves.shape[2] % VECTOR_SIZE)])

    @cached_property
    def _overflow_free_groups(self) -> list[slice]:
        """Runs of trees whose largest leaves sum to less than 2 ** 16."""
        starts, total = [0], 0
        for tree, largest in enumerate(self.leaves.max(axis=(1, 2), initial=0).tolist()):
            if (total := total + largest) >= 2**16:
                starts.append(tree)
                total = largest
        return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def build_row_sets(codes: Array) -> Array:
    """Return, for each feature and code, the bit set of the rows whose code is at least that large."""
    row_sets = np.zeros((len(codes), CODE_COUNT, -(-codes.shape[1] // _ROWS_PER_WORD)), np.uint64)
    _mark_rows(np.ascontiguousarray(codes), row_sets)
    return row_sets


@compile_kernel
def _mark_rows(codes: Array, row_sets: Array) -> None:
    for feature in range(len(codes)):
        for row in range(codes.shape[1]):
            bit = np.uint64(1) << np.uint64(row % _ROWS_PER_WORD)
            row_sets[feature, codes[feature, row], row // _ROWS_PER_WORD] |= bit
        for code in range(CODE_COUNT - 1, 0, -1):
            for word in range(row_sets.shape[2]):
                row_sets[feature, code - 1, word] |= row_sets[feature, code, word]


def find_leaves(row_sets: Array, features: Array, masks: Array) -> Array:
    """Return the leaf that each row reaches in each tree, of shape `(trees, rows)` with rows padded to whole words."""
    leaves = np.zeros((len(features), row_sets.shape[2] * _ROWS_PER_WORD), np.uint8)
    members = np.empty((2 * features.shape[1] + 1, row_sets.shape[2]), np.uint64)
    members[0] = ~np.uint64(0)
    second, level_bits = np.zeros((2, row_sets.shape[2]), np.uint64)
    buffers = members, second, level_bits, level_bits.view(np.uint8)
    _route_row_sets(
        row_sets, features.astype(np.intp), masks ^ (masks << 1), leaves.view(np.uint64), *buffers
    )
    return leaves


@compile_kernel
def _route_row_sets(
    row_sets: Array,
    features: Array,
    transitions: Array,
    leaves: Array,
    members: Array,
    second: Array,
    level_bits: Array,
    level_bytes: Array,
) -> None:
    """Split bit sets of rows level by level, and append each level's bit to the bytes of `leaves`.

    A split's second child is the symmetric difference of the `row_sets` at the codes where its mask changes.
    """
    split_count, word_count = features.shape[1], row_sets.shape[2]
    for tree in range(len(features)):
        for node in range(split_count):
            feature, remaining = features[tree, node], transitions[tree, node]
            while remaining:
                higher = remaining & (remaining - np.uint64(1))
                code, remaining = int(log2(float(remaining ^ higher)) + 0.5), higher
                for word in range(word_count):
                    second[word] ^= row_sets[feature, code, word]
            for word in range(word_count):
                moved, second[word] = members[node, word] & second[word], 0
                members[2 * node + 1, word] = members[node, word] ^ moved
                members[2 * node + 2, word] = moved
                level_bits[word] |= moved
            if (node + 1) & (node + 2) == 0:  # the last node of a level
                for index in range(len(level_bytes)):
                    leaves[tree, index] += leaves[tree, index] + _BITS_AS_BYTES[level_bytes[index]]
                    level_bytes[index] = 0


@compile_kernel
def _sum_leaves(totals: Array, leaves: Array, padded_leaves: Array) -> None:
    tree_count, leaf_count, width = padded_leaves.shape
    row_count = len(totals)
    for start in range(0, row_count, _ROWS_PER_TILE):
        for tree in range(tree_count):
            for offset in range(0, width, VECTOR_SIZE):
                first = tree * leaf_count * width + offset
                for row in range(start, min(start + _ROWS_PER_TILE, row_count)):
                    leaf = np.int64(leaves[tree, np.uint64(row)])
                    add_vector(totals, row * width + offset, padded_leaves, first + leaf * width)


@compile_kernel
def _apply_log_odds(masses: Array, log_odds: Array, odds: Array) -> None:
    for row in independent_range(len(masses)):
        maximum = 0
        for index in range(masses.shape[1]):
            maximum = max(maximum, log_odds[row, index])
        for index in range(masses.shape[1]):
            masses[row, index] *= odds[np.uint32(min(maximum - log_odds[row, index], len(odds) - 1))]
