"""The adaptive proposal distribution of the latent normal scores, fitted to weighted particles.

Arrays have shape `(rows, latent, particles)`, and each row is an independent problem.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.numerics.weights import compute_effective_sample_size, normalize_log_weights

_MIN_FITTED_AXIS_COUNT = 4
_MIN_ADAPTATION_SIZE, _MIN_ADAPTATION_FRACTION, _MAX_TEMPERING_COUNT = 8, 0.04, 12
#: The tail weight of an axis that stays normal. It is positive because it is a divisor.
_NORMAL_TAIL_WEIGHT = 1e-9


@dataclass(frozen=True)
class ImportanceProposal:
    """A heavy-tailed map from standard normal noise z to scores: mean + factor @ (sinh(tail_weight z) / tail_weight).

    A condition seldom shifts the scores along more than a few axes. Those come first in the noise, where
    quasi-random points are most uniform. The others stay standard normal, and so have no estimation error.
    """

    mean: FloatArray
    factor: FloatArray
    tail_weight: FloatArray

    @classmethod
    def create_identity(cls, row_count: int, latent_count: int) -> Self:
        """Return the standard normal proposal."""
        shape, factor = (row_count, latent_count, 1), np.tile(np.eye(latent_count), (row_count, 1, 1))
        return cls(np.zeros(shape), factor, np.full(shape, _NORMAL_TAIL_WEIGHT))

    @classmethod
    def create_heavy_tailed(cls, row_count: int, latent_count: int) -> Self:
        """Return a proposal with the centre and the scale of the standard normal, and heavier tails."""
        proposal = cls.create_identity(row_count, latent_count)
        proposal.tail_weight[:] = _choose_tail_weight(np.array(latent_count))
        return proposal

    def fit(self, rows: IntArray, scores: FloatArray, log_weights: FloatArray) -> None:
        """Match `rows`, in place, to the moments of weighted particles."""
        weights = normalize_log_weights(log_weights)[:, None]
        mean = (scores * weights).sum(axis=-1, keepdims=True)
        covariance = ((scores - mean) * weights) @ (scores - mean).mT
        aspect_ratio = scores.shape[1] / compute_effective_sample_size(log_weights)[:, None, None]
        axes, is_fitted = _find_informative_axes(mean, covariance, aspect_ratio)
        # If too few particles span every axis, the current proposal regularises the estimate.
        covariance += np.where(aspect_ratio > 0.25, 0.3, 1e-6) * (self.factor[rows] @ self.factor[rows].mT)
        rotated = np.where(is_fitted & is_fitted.mT, axes.mT @ covariance @ axes, np.eye(scores.shape[1]))
        self.mean[rows] = axes @ (is_fitted * (axes.mT @ mean))
        self.factor[rows] = axes @ np.linalg.cholesky(rotated)
        tail_weight = _choose_tail_weight(is_fitted.sum(axis=1, keepdims=True))
        self.tail_weight[rows] = np.where(is_fitted, tail_weight, _NORMAL_TAIL_WEIGHT)

    def to_scores(self, rows: IntArray, noise: FloatArray) -> FloatArray:
        """Map noise to scores."""
        tail_weight = self.tail_weight[rows]
        return self.mean[rows] + self.factor[rows] @ (np.sinh(tail_weight * noise) / tail_weight)

    def to_noise(self, rows: IntArray, scores: FloatArray) -> FloatArray:
        """Invert `to_scores`."""
        whitened = np.linalg.inv(self.factor[rows]) @ (scores - self.mean[rows])
        return np.arcsinh(self.tail_weight[rows] * whitened) / self.tail_weight[rows]

    def compute_log_ratio(self, rows: IntArray, noise: FloatArray, scores: FloatArray) -> FloatArray:
        """Compute the log of the standard normal density of `scores` over their proposal density."""
        log_determinant = np.linalg.slogdet(self.factor[rows]).logabsdet[:, None]
        terms = np.log(np.cosh(self.tail_weight[rows] * noise)) + (noise**2 - scores**2) / 2
        return log_determinant + terms.sum(axis=1)


def temper_log_weights(log_weights: FloatArray) -> FloatArray:
    """Flatten each row of weights that rests on too few particles: a proposal fitted to those would keep one mode."""
    min_size = max(_MIN_ADAPTATION_SIZE, _MIN_ADAPTATION_FRACTION * log_weights.shape[-1])
    for _ in range(_MAX_TEMPERING_COUNT):
        if not (is_degenerate := compute_effective_sample_size(log_weights) < min_size).any():
            break
        log_weights = np.where(is_degenerate[:, None], log_weights / 2, log_weights)
    return log_weights


def _choose_tail_weight(axis_count: IntArray) -> FloatArray:
    """Return the tail weight that costs a normal target under a tenth of its efficiency."""
    return (0.06 / axis_count) ** 0.25


def _find_informative_axes(
    mean: FloatArray, covariance: FloatArray, aspect_ratio: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Order axes by the deviation of their moments from the standard normal's, and flag the significant ones."""
    latent_count = mean.shape[1]
    excess = covariance - np.eye(latent_count)
    deviations, axes = np.linalg.eigh(excess @ excess + mean @ mean.mT)
    # Sampling error alone moves a variance up to 2 sqrt(aspect_ratio) from 1 (Marchenko and Pastur).
    is_significant = deviations[:, ::-1, None] > np.minimum(6 * aspect_ratio, 0.5)
    return axes[..., ::-1], is_significant | (np.arange(latent_count)[:, None] < _MIN_FITTED_AXIS_COUNT)
