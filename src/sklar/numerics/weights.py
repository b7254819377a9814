"""Importance weights: normalisation, effective sample size, resampling and weighted summaries.

Particles lie along the last axis. A log-weight of -inf marks a particle of weight zero.
"""

import numpy as np

from sklar.numerics.types import FloatArray, IntArray


def normalize_log_weights(log_weights: FloatArray) -> FloatArray:
    """Return weights that sum to 1, or are all 0 where every log-weight is -inf."""
    weights = np.exp(log_weights - np.maximum(log_weights.max(axis=-1, keepdims=True), np.finfo(float).min))
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)


def compute_effective_sample_size(log_weights: FloatArray) -> FloatArray:
    """Compute Kish's effective sample size: from 1 to the particle count, or 0 if every weight is zero."""
    squares = np.square(normalize_log_weights(log_weights)).sum(axis=-1)
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)


def resample_systematically(
    log_weights: FloatArray, count: int, rng: np.random.Generator, shares_offset: bool = False
) -> IntArray:
    """Select `count` particles in each row of `log_weights`, of shape `(rows, particles)`.

    Returns:
        Increasing indices of shape `(rows, count)`. A row whose weights are all zero repeats its last particle.
        With `shares_offset`, all rows use one random number.
    """
    row_count, particle_count = log_weights.shape
    offsets = rng.random((1 if shares_offset else row_count, 1))
    totals = np.minimum(normalize_log_weights(log_weights).cumsum(axis=1) * count + offsets, count).astype(
        int
    )
    totals[:, -1] = count
    copy_counts = np.diff(totals, prepend=0).ravel()
    return np.tile(np.arange(particle_count), row_count).repeat(copy_counts).reshape(row_count, count)


def compute_weighted_quantiles(values: FloatArray, weights: FloatArray, levels: FloatArray) -> FloatArray:
    """Return quantiles of shape `(*values.shape[:-1], levels)`, each one of the `values`. `weights` sum to 1."""
    order = values.argsort(axis=-1)
    cumulative = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1).cumsum(axis=-1)
    ranks = search_cumulative(cumulative, np.clip(levels, np.finfo(float).tiny, 1) * cumulative[..., -1:])
    return np.take_along_axis(values, np.take_along_axis(order, ranks, -1), -1)


def search_cumulative(cumulative: FloatArray, targets: FloatArray) -> IntArray:
    """Return the index of the first sum that reaches each target, or else the last index.

    This is `numpy.searchsorted` along the last axis, in all rows at once. The other axes broadcast.
    """
    last = cumulative.shape[-1] - 1
    counts = np.zeros((*cumulative.shape[:-1], targets.shape[-1]), np.intp)
    for bit in reversed(range(last.bit_length())):
        candidates = np.minimum(counts + 2**bit, last)
        counts = np.where(np.take_along_axis(cumulative, candidates - 1, -1) < targets, candidates, counts)
    return counts


def allocate_particles(budget: int, condition_count: int, minimum: int) -> int:
    """Divide `budget` among conditions: a power of two each, since Sobol' points are balanced at those sizes."""
    return max(minimum, 2 ** (budget // max(condition_count, 1)).bit_length() // 2)
