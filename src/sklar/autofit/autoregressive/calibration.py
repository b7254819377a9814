"""Calibration of a network's conditionals, so that each variable's marginal tails are those of its fitted margin.

A conditional is estimated from few rows in the tails, and errors accumulate along the network. The margin, which is
estimated from the column alone, is the more accurate there. In the body it is not: the trees correct its misfit.
"""

from dataclasses import replace
from typing import override

import numpy as np
from scipy import special

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.autoregressive.sweep import Sweep
from sklar.joint.autoregressive.transformation import Transformation
from sklar.joint.autoregressive.variables import MAX_SCORE
from sklar.numerics.folded import below, subtract_folded
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import Array, FloatArray

# A short table's margins are too uncertain to need more than the smaller count, which compiles no lookup table.
_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_SHORT_TABLE_SIZE = 4096, 8192, 800
# Half of the simulated rows draw one variable's normal score with this standard deviation, to reach its tails.
_INFLATED_SCALE = 2.5
_BODY_SCORE = 2.0
_ITERATION_COUNT, _MAX_FACTOR = 8, 20.0
_TAIL_SCORES = np.r_[2.25:4:0.25, 4:6.1:0.5]
_TAIL_OFFSETS = np.r_[0, np.geomspace(0.005, 10, 47)]
_TAIL_ROW_COUNT, _MIN_KNOT_SPACING = 512, 0.1


def calibrate_marginals(network: Network, training_row_count: int, rng: np.random.Generator) -> Network:
    """Adjust each conditional in turn, on rows that are simulated from the adjusted ones before it."""
    if not any(conditional and conditional.parents for conditional in network.conditionals):
        return network
    indices = network.find_ancestors(range(network.dim))
    row_count = _MIN_ROW_COUNT if training_row_count <= _MAX_SHORT_TABLE_SIZE else _MAX_ROW_COUNT
    uniforms, weights = _sample_weighted_uniforms(row_count, len(indices), rng)
    sweep = _CalibrationSweep(network, weights)
    sweep.run(indices, uniforms)
    return replace(network, conditionals=sweep.conditionals)


class _CalibrationSweep(Sweep):
    """A sweep without evidence, which calibrates each conditional before it draws from it."""

    def __init__(self, network: Network, weights: FloatArray) -> None:
        unbounded = np.full((network.dim, 1), np.inf)
        super().__init__(network, IntervalData(-unbounded, unbounded), weights.size)
        self.conditionals, self._weights = list(network.conditionals), weights

    @override
    def predict_scores(
        self, index: int, conditional: Conditional, feasible: IntervalData | None
    ) -> ScoreDistribution:
        distribution = super().predict_scores(index, conditional, feasible)
        weights = self._weights * np.isfinite(self.log_weights)
        if not (conditional.parents and weights.any()):
            return distribution
        transformation, masses = conditional.transformation, distribution.masses
        if feasible:
            ends = transformation.to_latent_intervals(feasible)
            masses = distribution.restrict_masses(ends.lower, ends.upper)[0]
        factors = _fit_bin_factors(masses, weights, conditional.edges)
        distribution = replace(distribution, masses=distribution.masses * factors.astype(np.float32))
        if conditional.location_scale:
            transformation = _calibrate_outer_bins(distribution, conditional.edges, weights)
        self.conditionals[index] = replace(conditional, factors=factors, transformation=transformation)
        return replace(
            distribution, transformation=transformation, edges=transformation.to_latent(conditional.edges)
        )


def _sample_weighted_uniforms(
    row_count: int, dim: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return quantile levels of shape `(dim, rows)` that oversample the tails, and the rows' importance weights."""
    scores = special.ndtri(below(sample_sobol(row_count, dim, rng)))
    rows = np.arange(row_count // 2)
    scores[rows * dim // rows.size, rows] *= _INFLATED_SCALE
    ratios = np.exp(scores**2 * (1 - _INFLATED_SCALE**-2) / 2) / _INFLATED_SCALE
    return special.ndtr(scores).clip(1e-15, 1 - 1e-15), 2 / (1 + ratios.mean(axis=0))


def _fit_bin_factors(masses: Array, weights: FloatArray, edges: FloatArray) -> FloatArray:
    """Match the mean probability of each bin in a tail to the margin's, by iterative proportional fitting.

    A correction is shrunk by its Monte Carlo error, so that it adds no noise to a bin that already matches.
    """
    cdf, totals = normal_cdf(edges), masses.sum(axis=1, dtype=float)
    is_valid = totals > 0
    probabilities, weights = masses[is_valid] / totals[is_valid, None], weights[is_valid]
    weights = weights / weights.sum()
    means = np.maximum(weights @ probabilities, 1e-300)
    errors = np.log(np.maximum(subtract_folded(cdf[1:], cdf[:-1]), 1e-300) / means)
    errors *= (edges[:-1] < -_BODY_SCORE) | (edges[1:] > _BODY_SCORE)
    variances = weights**2 @ (probabilities / means - 1) ** 2
    targets = means * np.exp(np.nan_to_num(errors**3 / (errors**2 + variances)))
    factors = np.ones(means.size)
    for _ in range(_ITERATION_COUNT):
        means = np.maximum((weights / (probabilities @ factors)) @ probabilities, 1e-300)
        factors = np.clip(targets / targets.sum() / means, 1 / _MAX_FACTOR, _MAX_FACTOR)
    return factors


def _calibrate_outer_bins(
    distribution: ScoreDistribution, edges: FloatArray, weights: FloatArray
) -> Transformation:
    """Replace the knots within the first and the last bin, which changes no bin's probability."""
    old = distribution.transformation
    inner = np.union1d(old.scores[(edges[1] < old.scores) & (old.scores < edges[-2])], edges[[1, -2]])
    lower, upper = (_fit_tail_knots(distribution, edges, weights, sign) for sign in (-1, 1))
    return Transformation(*np.hstack([lower[:, ::-1], [inner, old.to_latent(inner)], upper]))


def _fit_tail_knots(
    distribution: ScoreDistribution, edges: FloatArray, weights: FloatArray, sign: int
) -> FloatArray:
    """Pair scores and latent values of equal tail probability, outwards in the last bin (first if `sign` is -1)."""
    outer, inner = (-1, -2) if sign > 0 else (0, 1)
    start_score, start = sign * edges[inner], sign * distribution.edges[inner]
    cumulative = (weights * distribution.masses[:, outer] / distribution.masses.sum(axis=1)).cumsum()
    rows = cumulative.searchsorted((np.arange(_TAIL_ROW_COUNT) + 0.5) / _TAIL_ROW_COUNT * cumulative[-1])
    mixture = distribution.mixture
    standardized = (sign * mixture.means[:, rows] - start - _TAIL_OFFSETS[:, None, None]) / mixture.scales[
        :, rows
    ]
    survival = (mixture.weights * special.ndtr(standardized)).sum(axis=1) + 1e-300
    pooled = np.log((survival / survival[0]).mean(axis=1))
    scores = _TAIL_SCORES[start_score + _MIN_KNOT_SPACING < _TAIL_SCORES]
    expected = special.log_ndtr(-scores) - special.log_ndtr(-start_score)
    latent = start + np.interp(-expected, -pooled, _TAIL_OFFSETS) + 1e-6 * (scores - start_score)
    last_shift = np.r_[start - start_score, latent - scores][-1]
    return sign * np.array([np.r_[scores, MAX_SCORE], np.r_[latent, MAX_SCORE + last_shift]])
