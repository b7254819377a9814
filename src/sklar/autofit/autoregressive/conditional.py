"""Estimation of one variable's distribution given its parents: a regression, then boosted trees."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklar.autofit.autoregressive.boosting import BoostingFit, fit_boosted_trees
from sklar.autofit.autoregressive.location_scale import LocationScaleFit, fit_location_scale
from sklar.autofit.autoregressive.ridge import SplineDesign
from sklar.autofit.policy import SelectionPolicy
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.conditional import Conditional, append_mean_codes, suppress_unlikely_bins
from sklar.joint.autoregressive.score_distribution import MARGIN_WEIGHTS, NormalMixture, ScoreDistribution
from sklar.joint.autoregressive.variables import MAX_SCORE, Predictors, Variable
from sklar.numerics.folded import subtract_folded
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import Array, FloatArray, IntArray

_MIN_BIN_COUNT, _MAX_BIN_COUNT = 16, 44
_MIN_BIN_MASS = 1e-12
_THRESHOLDS = (0.0, 0.03, 0.1, 0.3, 1.0)
# A constraint that excludes less of the margin than this, on average, does not affect the estimates.
_MIN_TRUNCATED_FRACTION = 1e-3


class ConditionalSample(NamedTuple):
    """The rows from which a conditional is estimated.

    Attributes:
        variable: The variable to predict.
        values: Its values.
        parents: The variables that predict it, by their indices in the network.
        predictors: Their encoded values.
        feasible: The closed interval to which constraints confine each value, if any do.
        has_margin: Whether the values are a sample of the variable's margin.
    """

    variable: Variable
    values: FloatArray
    parents: Mapping[int, Variable]
    predictors: Predictors
    feasible: IntervalData | None
    has_margin: bool


def create_independent_conditional() -> Conditional:
    """Return the conditional under which a variable follows its margin."""
    return Conditional((), np.array([-MAX_SCORE, MAX_SCORE]), np.array(MARGIN_WEIGHTS))


def fit_conditional(
    sample: ConditionalSample, policy: SelectionPolicy, rng: np.random.Generator | None
) -> tuple[Conditional, FloatArray]:
    """Fit one conditional, without trees if `rng` is `None`, and return it with its held-out gains over the margin."""
    variable, row_count = sample.variable, len(sample.values)
    edges = variable.compute_bin_edges(int(np.clip(1.4 * np.sqrt(row_count), _MIN_BIN_COUNT, _MAX_BIN_COUNT)))
    if not sample.parents or row_count < policy.min_row_count or edges.size == 2:
        return create_independent_conditional(), np.zeros(row_count)
    scores = variable.to_score_intervals(IntervalData.from_points(sample.values))
    truncation, regression = _find_truncated_scores(sample), None
    if not variable.is_nominal or edges.size == 3:
        design = SplineDesign.from_parents(list(sample.parents.values()), sample.predictors)
        positions = variable.encode(sample.values).positions[0]
        regression = fit_location_scale(design, scores, positions, sample.has_margin, policy, truncation)
    conditional, masses, gains = _score_regression(
        regression, list(sample.parents), edges, scores, truncation
    )
    if rng:
        is_nominal = [p.is_nominal for p in sample.parents.values() for _ in range(p.code_row_count)]
        codes = append_mean_codes(sample.predictors.codes, regression.mean if regression else None)
        bins = edges[1:-1].searchsorted(scores.midpoints)
        boosting = fit_boosted_trees(
            codes,
            np.array([*is_nominal, False]),
            bins,
            masses,
            variable.mark_adjacent_bins(edges),
            policy,
            rng,
        )
        # The threshold applies before the truncation, so truncated masses cannot select it.
        threshold = (
            _select_threshold(boosting, edges, bins, policy) if boosting.trees and not truncation else 0.0
        )
        conditional, gains = (
            replace(conditional, trees=boosting.trees, threshold=threshold),
            gains + boosting.gains,
        )
    return (conditional if regression or conditional.trees else create_independent_conditional()), gains


def _find_truncated_scores(sample: ConditionalSample) -> IntervalData | None:
    if not sample.feasible:
        return None
    scores = sample.variable.to_score_intervals(sample.feasible)
    return scores if _compute_margin_masses(scores).mean() < 1 - _MIN_TRUNCATED_FRACTION else None


def _compute_margin_masses(scores: IntervalData) -> FloatArray:
    return subtract_folded(normal_cdf(scores.upper), normal_cdf(scores.lower))


def _score_regression(
    regression: LocationScaleFit | None,
    parents: list[int],
    edges: FloatArray,
    scores: IntervalData,
    truncation: IntervalData | None,
) -> tuple[Conditional, Array, FloatArray]:
    """Return the conditional without trees, and each row's out-of-fold bin probabilities and gain over the margin."""
    conditional, mixture = (
        Conditional(parents, edges, np.array(MARGIN_WEIGHTS)),
        NormalMixture.from_standard_normal(),
    )
    if regression:
        model, weights, transformation, mean, scale = regression
        conditional = Conditional(parents, edges, weights, model, transformation=transformation)
        mixture = NormalMixture.from_regular_component(weights, mean, scale)
    transformation = conditional.transformation
    latent, latent_edges = transformation.to_latent_intervals(scores), transformation.to_latent(edges)
    masses = mixture.compute_bin_masses(latent_edges, scores.lower.size)
    likelihoods = mixture.compute_likelihoods(latent.lower, latent.upper).sum(axis=0)
    if truncation:
        ends = transformation.to_latent_intervals(truncation)
        distribution = ScoreDistribution(transformation, latent_edges, mixture, masses)
        restricted, shares = distribution.restrict_masses(ends.lower, ends.upper)
        normalized = restricted / restricted.sum(axis=1, keepdims=True)
        masses = np.where(np.isfinite(normalized), normalized, masses) + np.float32(_MIN_BIN_MASS)
        likelihoods /= shares
    likelihoods *= transformation.compute_density_factors(scores)
    gains = np.log(likelihoods / np.where(scores.is_exact, 1, _compute_margin_masses(scores)))
    return conditional, masses, np.nan_to_num(gains, neginf=0, posinf=0)


def _select_threshold(
    boosting: BoostingFit, edges: FloatArray, bins: IntArray, policy: SelectionPolicy
) -> float:
    """Select the `Conditional.threshold` with the best held-out likelihood, if it is significantly better than 0."""
    is_held_out, logliks = np.isfinite(boosting.gains), []
    masses, bins = boosting.masses[is_held_out], bins[is_held_out]
    for threshold in _THRESHOLDS:
        suppressed = suppress_unlikely_bins(masses, edges, threshold)
        logliks.append(np.log(suppressed[np.arange(bins.size), bins] / suppressed.sum(axis=1), dtype=float))
    best = np.argmax(np.sum(logliks, axis=1))
    return _THRESHOLDS[best] if policy.is_significant(logliks[best] - logliks[0]) else 0.0
