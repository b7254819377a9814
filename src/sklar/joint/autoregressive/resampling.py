"""Unweighted rows of a network under one condition, by rejection or by sampling importance resampling."""

from collections.abc import Sequence

import numpy as np

from sklar.joint.autoregressive.importance import ImportanceSampler, Particles
from sklar.numerics.types import FloatArray
from sklar.numerics.weights import compute_effective_sample_size, resample_systematically

#: The most particles that are held at once.
MAX_POOL_SIZE = 2**21

_MIN_POOL_SIZE, _MAX_ROWS_PER_POOL, _POOL_SIZE_MARGIN = 2**12, 2**17, 1.2
# Weighted particles are resampled only from an effective sample this many times larger, so rows rarely repeat.
_RESAMPLING_RATIO, _MIN_RESAMPLED_COUNT = 3, 100
# A pool whose weights are all zero grows by this factor, until it is large enough to declare the condition impossible.
_ZERO_WEIGHT_GROWTH_FACTOR, _MAX_ZERO_WEIGHT_POOL_SIZE = 16, 2**17
_EQUAL_WEIGHT_TOLERANCE = 1e-9


class RowSampler:
    """Draws pools of weighted particles, sized by the rows per particle that the previous pool gave."""

    def __init__(
        self, sampler: ImportanceSampler, outputs: Sequence[int], rng: np.random.Generator, quasi: bool
    ) -> None:
        self._sampler = sampler if sampler.evidence.is_missing.all() else sampler.adapt(_MIN_POOL_SIZE, rng)
        self._outputs, self._rng, self._quasi = outputs, rng, quasi
        self._has_latent_draws = bool(sampler.is_latent.any())
        self._rows_per_particle = 1.0

    def sample(self, n: int) -> FloatArray:
        """Draw `n` rows, with shape `(outputs, n)`."""
        parts: list[FloatArray] = [np.empty((len(self._outputs), 0))]
        remaining_count = n
        while remaining_count:
            parts.append(self._draw_rows(remaining_count))
            remaining_count -= parts[-1].shape[1]
        return parts[-1] if parts[-1].shape[1] == n else np.hstack(parts)

    def _draw_rows(self, max_count: int) -> FloatArray:
        """Draw up to `max_count` rows from one pool."""
        size = max_count
        if self._rows_per_particle < 1:
            max_count = min(max_count, _MAX_ROWS_PER_POOL)
            size = int(_POOL_SIZE_MARGIN * max(max_count, _MIN_RESAMPLED_COUNT) / self._rows_per_particle)
            size = min(max(size, _MIN_POOL_SIZE), MAX_POOL_SIZE)
        pool = self._sampler.sample(self._outputs, size, self._rng, self._quasi)
        values, log_weights = pool.values[:, 0], pool.log_weights[0]
        if not (has_weight := log_weights > -np.inf).any():
            if size >= _MAX_ZERO_WEIGHT_POOL_SIZE or not self._has_latent_draws:
                pool.check_effective_size()
            self._rows_per_particle /= _ZERO_WEIGHT_GROWTH_FACTOR
            return values[:, :0]
        if size < _MIN_POOL_SIZE and self._has_latent_draws:  # its weights could be equal, or even, by chance
            self._rows_per_particle = float(has_weight.mean()) / _RESAMPLING_RATIO
            return values[:, :0]
        if np.ptp(log_weights[has_weight]) <= _EQUAL_WEIGHT_TOLERANCE:
            self._rows_per_particle = float(has_weight.mean())
            return (values if has_weight.all() else values[:, has_weight])[:, :max_count]
        return self._resample_pool(pool, max_count)

    def _resample_pool(self, pool: Particles, max_count: int) -> FloatArray:
        size = pool.log_weights.shape[1]
        available_count = int(compute_effective_sample_size(pool.log_weights)[0] / _RESAMPLING_RATIO)
        self._rows_per_particle = max(available_count, 1) / size
        if size >= MAX_POOL_SIZE:  # rows may then repeat, so that the time stays bounded
            pool.check_effective_size()
            count = min(max_count, _MAX_ROWS_PER_POOL)
        else:
            count = min(max_count, available_count) if available_count >= _MIN_RESAMPLED_COUNT else 0
        return pool.values[
            :, 0, self._rng.permutation(resample_systematically(pool.log_weights, count, self._rng)[0])
        ]
