"""A mixture of normal distributions with one correlation matrix, from which the chains of random completions start.

A chain rarely crosses between separate modes, so it must start in each with that mode's probability.
"""

from typing import Self

import numpy as np

from sklar.numerics.conditional_normal import complete_normal, condition_normal
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import Value, frozen

_MAX_CLUSTER_COUNT, _ROWS_PER_CLUSTER = 12, 40
_MIN_CLUSTER_SIZE = 8  # the mean of fewer rows would disclose them
_K_MEANS_ITERATION_COUNT, _EM_ITERATION_COUNT = 10, 6
_MIN_PENALTY = 0.3


@frozen
class Clusters(Value):
    """The components of the mixture.

    Args:
        weights: Their probabilities, of shape `(clusters,)`.
        centers: Their means, of shape `(clusters, coordinates)`.
        scales: Their standard deviations, in the same shape.
        precision: The inverse covariance of every component once it is standardised.
    """

    weights: FloatArray
    centers: FloatArray
    scales: FloatArray
    precision: FloatArray

    def __post_init__(self) -> None:
        self._set_fields(**{name: np.asarray(value, float) for name, value in self._state().items()})
        count, dim = self.weights.size, len(self.precision)
        if not (
            self.centers.shape == self.scales.shape == (count, dim) and self.precision.shape == (dim, dim)
        ):
            raise ValueError(
                f"centers and scales must have the shape {(count, dim)}, and precision {(dim, dim)}."
            )

    @classmethod
    def from_rows(cls, z: FloatArray, precision: FloatArray, rng: np.random.Generator) -> Self:
        """Fit shuffled, standardised rows with NaN for missing cells, by stochastic EM from a k-means partition.

        `precision` is that of a single normal distribution, which completes the rows at first.
        """
        completed = complete_normal(precision, z, rng.standard_normal((*z.shape, 1)))[..., 0]
        centers = completed[: np.clip(len(z) // _ROWS_PER_CLUSTER, 1, _MAX_CLUSTER_COUNT)]
        for _ in range(_K_MEANS_ITERATION_COUNT):
            labels = (2 * completed @ centers.T - np.vecdot(centers, centers)).argmax(axis=1)
            membership = _list_members(labels)
            centers = membership @ completed / membership.sum(axis=1, keepdims=True)
        clusters = cls._from_labels(completed, labels)
        for _ in range(_EM_ITERATION_COUNT):
            labels = clusters._draw_labels(z, rng)
            completed = clusters._complete_within(z, labels, rng.standard_normal((*z.shape, 1)))[..., 0]
            clusters = cls._from_labels(completed, labels)
        return clusters

    @classmethod
    def _from_labels(cls, z: FloatArray, labels: IntArray) -> Self:
        membership = _list_members(labels)
        counts = membership.sum(axis=1, keepdims=True)
        centers = membership @ z / counts
        residuals = z - membership.T @ centers
        scales = np.sqrt((membership @ residuals**2 + _MIN_PENALTY) / counts)
        return cls(
            counts[:, 0] / len(z), centers, scales, estimate_precision(residuals / (membership.T @ scales))
        )

    def complete(self, rng: np.random.Generator, z: FloatArray, noise: FloatArray) -> FloatArray:
        """Draw each row's cluster, and apply `complete_normal` within it."""
        return self._complete_within(z, self._draw_labels(z, rng), noise)

    def _draw_labels(self, z: FloatArray, rng: np.random.Generator) -> IntArray:
        """Draw each row's cluster, given those of its coordinates `z` that are not NaN."""
        scores = np.log(self.weights) - ~np.isnan(z) @ np.log(self.scales).T
        conditionals = list(condition_normal(self.precision, z))
        for k, (center, scale) in enumerate(zip(self.centers, self.scales, strict=True)):
            residuals = np.nan_to_num((z - center) / scale)
            gradients = residuals @ self.precision
            scores[:, k] -= np.vecdot(gradients, residuals) / 2
            for rows, columns, _, factor in conditionals:  # integrate out the missing coordinates
                scores[rows, k] += (np.vecmat(gradients[rows[:, None], columns], factor) ** 2).sum(axis=1) / 2
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def _complete_within(self, z: FloatArray, labels: IntArray, noise: FloatArray) -> FloatArray:
        centers, scales = self.centers[labels], self.scales[labels]
        return centers[..., None] + scales[..., None] * complete_normal(
            self.precision, (z - centers) / scales, noise
        )


def estimate_precision(z: FloatArray) -> FloatArray:
    """Invert the covariance of centred rows, shrunk towards the identity by more the fewer there are per coordinate."""
    row_count, dim = z.shape
    penalty = _MIN_PENALTY + dim**2 / row_count
    return np.linalg.inv((z.T @ z + penalty * np.eye(dim)) / (row_count + penalty))


def _list_members(labels: IntArray) -> FloatArray:
    """Return indicators of shape `(clusters, rows)`, in which small clusters have joined the largest."""
    sizes = np.bincount(labels)
    merged = np.where(sizes[labels] < _MIN_CLUSTER_SIZE, sizes.argmax(), labels)
    return (merged == np.unique(merged)[:, None]).astype(float)
