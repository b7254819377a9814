"""The training rows in a canonical order, and their stratified cross-validation folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

FOLD_COUNT = 5


@dataclass(frozen=True)
class TrainingSet:
    """Distinct rows, sorted by class and shuffled within each class."""

    x: FloatArray
    labels: IntArray
    weights: FloatArray  # within a class, they sum to its number of independent observations
    class_proportions: FloatArray  # in the whole table
    has_frequency_weights: bool  # whether a weight counts separate observations that happen to be equal
    label_counts: IntArray  # the number of labels of each nominal feature, and 0 for an ordered one

    @classmethod
    def from_rows(
        cls,
        x: FloatArray,
        labels: IntArray,
        weights: FloatArray,
        label_counts: IntArray,
        rng: np.random.RandomState,
    ) -> Self:
        """Merge equal rows, so that the fit depends neither on their order nor on repetition versus weighting."""
        _, first_indices, inverse = np.unique(
            _build_sort_keys(x, labels), return_index=True, return_inverse=True
        )
        order = rng.permutation(first_indices.size)
        order = order[np.argsort(labels[first_indices][order], kind="stable")]
        x, labels, weights = (
            x[first_indices[order]],
            labels[first_indices[order]],
            np.bincount(inverse, weights)[order],
        )
        totals, distinct_counts = np.bincount(labels, weights), np.bincount(labels)
        is_coarse = _has_coarse_grid(x)
        sizes = np.maximum(totals, distinct_counts) if is_coarse else distinct_counts
        return cls(
            x, labels, weights * (sizes / totals)[labels], totals / totals.sum(), is_coarse, label_counts
        )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | IntArray | BoolArray) -> Self:
        return replace(self, x=self.x[rows], labels=self.labels[rows], weights=self.weights[rows])

    @property
    def class_count(self) -> int:
        """The number of classes in the whole table."""
        return self.class_proportions.size

    @cached_property
    def class_subsets(self) -> list[Self]:
        """The rows of each class."""
        boundaries = self.labels.searchsorted(np.arange(self.class_count + 1))
        return [self[start:stop] for start, stop in pairwise(boundaries)]

    @cached_property
    def class_sizes(self) -> FloatArray:
        """The number of observations in each class."""
        return np.bincount(self.labels, self.weights, self.class_count)

    @cached_property
    def observation_counts(self) -> FloatArray:
        """The number of separate observations that each row stands for."""
        return (
            np.maximum(np.floor(self.weights + 1e-9), 1) if self.has_frequency_weights else np.ones(len(self))
        )

    def subsample(self, max_row_count: int) -> Self:
        """Keep about `max_row_count` rows, by capping the size of every class at the same number."""
        if len(self) <= max_row_count:
            return self
        counts, caps = np.bincount(self.labels), np.geomspace(2, max(max_row_count, 2), 200)
        cap = np.interp(max_row_count, np.minimum.outer(caps, counts).sum(axis=1), caps)
        return self[np.arange(len(self)) - self.labels.searchsorted(self.labels) < cap]

    def iterate_folds(self) -> Iterator[tuple[Self, Self]]:
        """Yield training and validation sets, assigned round-robin. A class of one observation is never held out."""
        counts = self.observation_counts
        stops = counts.cumsum()
        can_hold_out = np.bincount(self.labels, counts)[self.labels] > 1
        for fold in range(FOLD_COUNT):
            held_out_counts = (stops + fold) // FOLD_COUNT - (stops - counts + fold) // FOLD_COUNT
            fractions = held_out_counts / counts * can_hold_out
            if fractions.any():
                yield self._scale_weights(1 - fractions), self._scale_weights(fractions)

    def expand_weights(self, max_row_count: int) -> tuple[FloatArray, IntArray, IntArray]:
        """Repeat the rows in proportion to their weights, and return them with their labels and folds.

        The classes alternate, so the first rows are a sample with the size of every class capped at the same number.
        """
        rng, parts, fold_offset = np.random.default_rng(0), [], 0
        for subset in self.subsample(max_row_count).class_subsets:
            unit = 1.0 if self.has_frequency_weights else np.clip(np.median(subset.weights), 0.5, 1)
            repeats = subset.weights * min(1 / unit, max_row_count / subset.weights.sum())
            # Systematic resampling: the rows of median weight appear once.
            indices = np.repeat(
                np.arange(len(subset)), np.diff((repeats.cumsum() + 0.501).astype(int), prepend=0)
            )
            # Copies of one observation share a fold.
            groups = (
                np.arange(indices.size)
                if self.has_frequency_weights
                else np.cumsum(np.diff(indices, prepend=0) > 0)
            )
            order = rng.permutation(indices.size)
            folds = (groups[order] + fold_offset) % FOLD_COUNT
            parts.append((subset.x[indices[order]], subset.labels[indices], folds, np.arange(indices.size)))
            fold_offset += groups[-1] + 1
        x, labels, folds, ranks = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(ranks, kind="stable")[:max_row_count]
        return x[order], labels[order], folds[order]

    def _scale_weights(self, fractions: FloatArray) -> Self:
        return replace(self, weights=self.weights * fractions)[fractions > 0]


def _build_sort_keys(x: FloatArray, labels: IntArray) -> Array:
    """Encode rows as bytes with the same lexicographic order, which sort many times faster than by column."""
    keys = np.empty((len(x), x.shape[1] + 1))
    keys[:, 0], keys[:, 1:] = labels, x
    keys[np.isnan(keys)] = np.inf
    keys += 0.0  # removes negative zeros
    bits = keys.view(np.int64)
    bits ^= (bits >> 63) | np.iinfo(np.int64).min
    return bits.astype(">i8").view(f"V{keys.shape[1] * 8}").ravel()


def _has_coarse_grid(x: FloatArray) -> bool:
    """Test whether the columns have so few distinct values that equal rows arise by chance, and not by copying."""
    cell_count = 1
    for column in x.T:
        cell_count *= np.unique(column).size
        if cell_count > 5 * len(x):
            return False
    return True
