"""Normal scores that are constrained to intervals, by the simulator of Geweke, Hajivassiliou and Keane (GHK)."""

from typing import NamedTuple

import numpy as np

from sklar.numerics.folded import MIN_PROBABILITY, subtract_folded
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray


class GHKSample(NamedTuple):
    """Weighted draws from a normal distribution within a box.

    Attributes:
        scores: The draws, of shape `(dim, rows, draws)`.
        log_weights: Their weights, of shape `(rows, draws)`. The mean weight estimates the box's probability, times
            the Gaussian copula density of the coordinates whose interval is a point.
        log_densities: The Gaussian copula's log-density at each draw.
    """

    scores: FloatArray
    log_weights: FloatArray
    log_densities: FloatArray


def invert_truncated_normal(
    mean: FloatArray, sd: FloatOrArray, bounds: FloatArray, levels: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the quantiles at the folded `levels` between `bounds[0]` and `bounds[1]`, and the intervals' masses."""
    start, stop = normal_cdf((bounds - mean) / sd)
    mass = subtract_folded(stop, start)
    # A level is measured from the nearer end, which keeps the precision of both tails.
    u = np.where(np.signbit(levels), stop, start) + levels * mass
    u -= np.rint(u) + 0.0  # folds a probability that has crossed 1/2, and keeps the sign of zero
    return np.minimum(np.maximum(mean + sd * normal_score(u), bounds[0]), bounds[1]), mass


def sample_ghk(
    corr: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    order: IntArray,
    levels: FloatArray,
    max_score: float,
) -> GHKSample:
    """Draw each coordinate within its interval, given the coordinates before it.

    Args:
        corr: The correlation matrix.
        lower: The lower bounds, of shape `(dim, rows)`.
        upper: The upper bounds.
        order: Each row's coordinates in the order of drawing, in the same shape. Narrow intervals should lead.
        levels: The folded uniforms of the last steps, of shape `(steps, rows, draws)`. The intervals of any earlier
            steps must be points.
        max_score: The limit on the magnitude of a draw.
    """
    step_count, row_count, draw_count = levels.shape
    columns, rows = order[len(order) - step_count :], np.arange(row_count)
    points, bounds = upper.clip(-max_score, max_score), np.array([lower, upper])[:, columns, rows, None]
    points[columns, rows] = 0
    factor, offsets, point_log_densities = _condition_on_points(corr, points, columns.T)
    draws = np.empty((row_count, step_count, draw_count))
    log_weights, log_densities = np.zeros((2, row_count, draw_count)) + point_log_densities[:, None]
    for k in range(step_count):
        sd = 1 / factor[:, k, k, None]
        mean = -sd * (offsets[:, k, None] + (factor[:, k, None, :k] @ draws[:, :k])[:, 0])
        z, latent = bounds[1, k].repeat(draw_count, 1), np.flatnonzero(bounds[0, k] < bounds[1, k])
        z[latent], mass = invert_truncated_normal(
            mean[latent], sd[latent], bounds[:, k, latent], levels[k, latent]
        )
        draws[:, k] = z = z.clip(-max_score, max_score)
        increments = (z**2 - ((z - mean) / sd) ** 2) / 2 - np.log(sd)
        log_densities += increments
        increments[latent] = np.log(np.maximum(mass, MIN_PROBABILITY))
        log_weights += increments
    scores = points[..., None].repeat(draw_count, axis=2)
    scores[columns, rows] = draws.swapaxes(0, 1)
    return GHKSample(scores, log_weights, log_densities)


def _condition_on_points(
    corr: FloatArray, points: FloatArray, columns: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Condition each row's `columns`, of shape `(rows, steps)`, on its other `points`, which are 0 in `columns`.

    Returns:
        Lower triangular factors and offsets such that `factor @ x + offset` is standard normal for the values `x`
        of `columns`, and the Gaussian copula's log-density at the other coordinates.
    """
    precision, reverse = np.linalg.inv(corr), columns[:, ::-1]
    cholesky = np.linalg.cholesky(precision[reverse[:, :, None], reverse[:, None]])
    products = points.T @ precision
    offsets = np.take_along_axis(products, reverse, 1)
    for k in range(columns.shape[1]):  # forward substitution in all rows at once
        offsets[:, k] = (offsets[:, k] - np.vecdot(cholesky[:, k, :k], offsets[:, :k])) / cholesky[:, k, k]
    exponents = np.vecdot(points.T, points.T - products) + np.vecdot(offsets, offsets)
    log_determinants = np.linalg.slogdet(corr)[1] + 2 * np.log(cholesky.diagonal(0, 1, 2)).sum(axis=1)
    factor = np.ascontiguousarray(cholesky.mT[:, ::-1, ::-1])
    return factor, offsets[:, ::-1], (exponents - log_determinants) / 2
