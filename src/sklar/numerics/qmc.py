"""Randomised quasi-Monte Carlo (QMC): scrambled Sobol' points, and means with standard errors from replicates."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import BoolArray, FloatArray, IntArray, Seed

#: Maps folded points of shape `(dim, m, 1)` and `k` function indices to values of shape `(m, k)`.
type Integrand = Callable[[FloatArray, IntArray], FloatArray]
#: Maps the means, three relative standard errors and the point count so far to a mask of the means to refine.
type RefinementRule = Callable[[FloatArray, FloatArray, int], BoolArray]
#: Maps function indices to their means, computed by another method.
type FallbackEstimator = Callable[[IntArray], FloatArray]

_BIT_COUNT = 30
_REPLICATE_COUNT = 8
_INITIAL_REPLICATE_SIZE = 128
_MAX_POINT_COUNT = 2**20
_MAX_CACHED_POINT_COUNT = 1024
_FALLBACK_REPLICATE_SIZE = 2**12
_FALLBACK_RELATIVE_ERROR = 0.01


class QMCEstimate(NamedTuple):
    """Means and their standard errors, of the same shape."""

    mean: FloatArray
    stderr: FloatArray


def sample_sobol(n: int, dim: int, rng: Seed) -> FloatArray:
    """Return the first `n` points of a scrambled Sobol' sequence, folded, with shape `(dim, n)`."""
    return _to_folded_midpoints(_generate_digital_net(n, dim, rng))


def average_replicates(replicates: FloatArray, axis: int = -1) -> QMCEstimate:
    """Compute the mean and its standard error from independent estimates along `axis`."""
    # Rescale, because the squares of probabilities below 1e-154 underflow.
    scale = np.abs(replicates).max(axis=axis, keepdims=True)
    deviation = (replicates / np.where(scale > 0, scale, 1)).std(axis=axis, ddof=1) * scale.squeeze(axis)
    return QMCEstimate(replicates.mean(axis=axis), deviation / math.sqrt(replicates.shape[axis]))


def _exceeds_default_tolerance(means: FloatArray, relative_errors: FloatArray, point_count: int) -> BoolArray:
    return (relative_errors > np.minimum(1e-3, 1e-5 / np.abs(means))) & (point_count < _MAX_POINT_COUNT)


def estimate_qmc_means(
    integrand: Integrand,
    function_count: int,
    dim: int,
    *,
    point_count: int | None = None,
    should_refine: RefinementRule = _exceeds_default_tolerance,
    fallback_estimator: FallbackEstimator | None = None,
) -> QMCEstimate:
    """Integrate several functions over the unit cube, on eight digital shifts of one Sobol' sequence.

    The points are the same on every call, so the result is deterministic.

    Args:
        integrand: Evaluates the functions with the given indices. It is called from several threads.
        function_count: The number of functions.
        dim: The dimension of the cube.
        point_count: A fixed total number of points, preferably a power of two, and at least 8. With `None`, the
            points are doubled for as long as `should_refine` selects a function.
        should_refine: The default stops when three standard errors are below both 1e-5 and 0.001 times the mean,
            or after 2**20 points.
        fallback_estimator: Replaces each mean whose three standard errors still exceed 1% of it after 2**15
            points. The `stderr` of such a mean is NaN.

    Returns:
        Means and standard errors of shape `(function_count,)`.
    """
    sums = np.zeros((_REPLICATE_COUNT, function_count))
    means, stderrs = np.zeros(function_count), np.zeros(function_count)
    active_indices = np.arange(function_count)
    start, size = 0, _INITIAL_REPLICATE_SIZE if point_count is None else point_count // _REPLICATE_COUNT
    while active_indices.size:
        generate_net = _get_cached_digital_net if size <= _MAX_CACHED_POINT_COUNT else _generate_digital_net
        sums[:, active_indices] += _sum_replicates(
            integrand, generate_net(size, dim, 0)[:, start:], active_indices
        )
        with np.errstate(all="ignore"):
            estimate = average_replicates(sums[:, active_indices] / size, axis=0)
            means[active_indices], stderrs[active_indices] = estimate
            if point_count is not None:
                break
            relative_errors = 3 * estimate.stderr / np.abs(estimate.mean)
            needs_points = should_refine(estimate.mean, relative_errors, _REPLICATE_COUNT * size)
        is_inaccurate = relative_errors > _FALLBACK_RELATIVE_ERROR
        if fallback_estimator and size >= _FALLBACK_REPLICATE_SIZE and is_inaccurate.any():
            indices = active_indices[is_inaccurate]
            means[indices], stderrs[indices] = fallback_estimator(indices), np.nan
            needs_points &= ~is_inaccurate
        active_indices, start, size = active_indices[needs_points], size, 2 * size
    return QMCEstimate(means, stderrs)


def _sum_replicates(integrand: Integrand, net: IntArray, function_indices: IntArray) -> FloatArray:
    """Sum each function over each digital shift of `net`, giving shape `(replicate, function)`."""
    dim, point_count = net.shape

    @np.errstate(all="ignore")
    def sum_block(block: BlockIndex) -> FloatArray:
        function_slice, point_slice = block
        points = _to_folded_midpoints(net[:, None, point_slice] ^ _get_digital_shifts(dim))
        values = integrand(points.reshape(dim, -1, 1), function_indices[function_slice])
        return values.reshape(_REPLICATE_COUNT, -1, values.shape[-1]).sum(axis=1)

    # Each dimension costs a few Python calls however few the points, so the block size has a lower bound.
    blocks = split_into_blocks((function_indices.size, point_count), _REPLICATE_COUNT * min(1 + dim // 4, 8))
    sums = np.zeros((_REPLICATE_COUNT, function_indices.size))
    for (function_slice, _), block_sums in zip(blocks, map_in_threads(sum_block, blocks), strict=True):
        sums[:, function_slice] += block_sums
    return sums


def _generate_digital_net(n: int, dim: int, rng: Seed) -> IntArray:
    """Generate `n` scrambled Sobol' points as `_BIT_COUNT`-bit integers, with shape `(dim, n)`."""
    from scipy.stats.qmc import Sobol

    engine = Sobol(dim, bits=_BIT_COUNT, rng=np.random.default_rng(rng))
    net = np.empty((dim, n), np.uint32)
    # SciPy warns unless its first batch is a power of two. Short batches are also quicker to transpose.
    batch_size = min(_MAX_CACHED_POINT_COUNT, 2 ** int(n).bit_length())
    for start in range(0, n, batch_size):
        net[:, start : start + batch_size] = engine.random(batch_size)[: n - start].T * 2**_BIT_COUNT
    return net


_get_cached_digital_net = lru_cache(maxsize=32)(_generate_digital_net)


@lru_cache(maxsize=32)
def _get_digital_shifts(dim: int) -> IntArray:
    return np.random.default_rng(1).integers(2**_BIT_COUNT, size=(dim, _REPLICATE_COUNT, 1), dtype=np.uint32)


def _to_folded_midpoints(net: IntArray) -> FloatArray:
    """Convert cell indices to folded midpoints. Read as a sign, the leading bit subtracts 1 from the upper half."""
    return (net << 2 | 2).view(np.int32) * 2.0 ** -(_BIT_COUNT + 2)
