"""Conditional quantiles of single columns: exact where the sequential conditional gives them, and else simulated."""

import numpy as np

from sklar.copulas.conditioning.gaussian_proposal import WeightedRows
from sklar.copulas.conditioning.importance import create_importance_samplers, group_rows_by_constraints
from sklar.copulas.conditioning.particles import ConditionalParticles, has_many_patterns
from sklar.copulas.evaluation import index_batch
from sklar.copulas.protocols import Capability, Conditionable
from sklar.numerics.elementary import logit
from sklar.numerics.folded import above, below, fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.types import FloatArray
from sklar.numerics.weights import normalize_log_weights, search_cumulative


def compute_folded_quantiles(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, columns: list[int], w: FloatArray, n: int
) -> FloatArray:
    """Compute quantiles at folded levels `w`, of shape `(len(columns), rows, len(w))`. An impossible row is NaN."""
    u = np.repeat(upper[columns, :, None], w.size, axis=-1)
    is_simulated = subtract_folded(upper, lower)[columns] > 0
    for rows, fixed, bounded in (
        () if has_many_patterns(lower, upper) else group_rows_by_constraints(lower, upper)
    ):
        for index, j in enumerate(columns):
            if j not in fixed and bounded in ([], [j]):
                face = [*fixed, j]
                members = index_batch(copula, rows).marginal(face)
                if (
                    exact := _compute_exact_quantiles(members, lower[face][:, rows], upper[face][:, rows], w)
                ) is not None:
                    u[index, rows], is_simulated[index, rows] = exact, False
    if is_simulated.any():
        indices, rows = np.flatnonzero(is_simulated.any(axis=1)), np.flatnonzero(is_simulated.any(axis=0))
        simulated = [columns[index] for index in indices]
        quantiles = _simulate_quantiles(
            index_batch(copula, rows), lower[:, rows], upper[:, rows], simulated, w, n
        )
        cells = np.ix_(indices, rows)
        u[cells] = np.where(is_simulated[cells][..., None], quantiles, u[cells])
    bounds = np.where(np.signbit(w), upper[columns, :, None], lower[columns, :, None])
    return np.where((w == 0) & ~np.isnan(u), bounds, u)


def _compute_exact_quantiles(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, w: FloatArray
) -> FloatArray | None:
    """Compute the last column's quantiles with all others fixed; `None` if that needs integration."""
    ((_, sampler),) = create_importance_samplers(copula, lower, upper)
    if sampler.order[-1] != copula.dim - 1 or Capability.EXACT_CONDITIONALS not in copula.capabilities:
        return None
    columns, log_weight = sampler.propagate_particles([w[None]], copula.dim)
    return np.where(log_weight > -np.inf, columns[copula.dim - 1], np.nan)


def _simulate_quantiles(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, columns: list[int], w: FloatArray, n: int
) -> FloatArray:
    def compute_quantiles(particles: WeightedRows, _: np.random.Generator) -> FloatArray:
        low, high = (bound[columns][:, particles.rows] for bound in (lower, upper))
        is_free = subtract_folded(high, low) > 0
        weights = normalize_log_weights(particles.log_weights)[np.nonzero(is_free)[1]]
        quantiles = high[..., None].repeat(w.size, axis=-1)
        quantiles[is_free] = interpolate_quantiles(
            particles.u[is_free], weights, low[is_free], high[is_free], w
        )
        return quantiles

    particles = ConditionalParticles(copula, lower, upper, columns)
    return particles.reduce(compute_quantiles, w.size, n, np.random.default_rng(0), quasi=True)


def interpolate_quantiles(
    u: FloatArray, weights: FloatArray, lower: FloatArray, upper: FloatArray, w: FloatArray
) -> FloatArray:
    """Return the quantiles at folded levels `w` of weighted particles `u`, of shape `(rows, particles)`.

    They are interpolated between the order statistics, and from the extreme ones to each row's bounds.
    """
    order = logit(u).argsort(axis=1)
    weights = np.take_along_axis(weights, order, 1)
    knots = np.column_stack([lower, np.take_along_axis(u, order, 1), upper])
    levels = np.column_stack(
        [np.zeros(len(u)), np.minimum(weights.cumsum(axis=1) - weights / 2, 1), np.ones(len(u))]
    )
    rows, segments = np.arange(len(u))[:, None], search_cumulative(levels[:, 1:], below(w))
    from_start = np.maximum(below(w) - levels[rows, segments], 0)
    to_end = np.maximum(above(w) - (1 - levels[rows, segments + 1]), 0)
    widths = from_start + to_end
    fractions = np.where(widths > 0, fold_pair(from_start / widths, to_end / widths), 0.5)
    return interpolate_folded(knots[rows, segments], knots[rows, segments + 1], fractions)
