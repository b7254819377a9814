"""Estimation of a normal score's mean and scale by EM, where a tied value is an interval of scores."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sklar.autofit.autoregressive.ridge import RidgeFit, SplineDesign
from sklar.autofit.autoregressive.transformation import fit_transformation, widen_tails
from sklar.autofit.policy import SelectionPolicy
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.location_scale import LOG_SCALE_LIMITS, LocationScale
from sklar.joint.autoregressive.score_distribution import NormalMixture
from sklar.joint.autoregressive.transformation import IDENTITY, Transformation
from sklar.numerics.folded import subtract_folded
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray

_EM_ITERATION_COUNT, _LINK_ITERATION_COUNT, _TRUNCATED_ITERATION_COUNT, _WEIGHT_ITERATION_COUNT = 5, 2, 5, 20
# Squared standardised residuals beyond this are down-weighted, as in Huber's estimator.
_OUTLIER_THRESHOLD = 10.0
# A single index improves the fit only where the residual scale is small enough for the link's curvature to show.
_MAX_SCALE_FOR_LINK, _MIN_SEGMENTS_FOR_LINK, _LINK_KNOT_COUNT = 0.3, 4, 128
_SCALE_FACTORS = (0.7, 0.85, 1.0, 1.1)
_INITIAL_WEIGHTS, _WEIGHT_PSEUDO_COUNT = (0.9, 0.09, 0.01), 0.3
_PILOT_WEIGHTS = (0.99, 0.007, 0.003)
_MIN_ROWS_PER_KNOT = 5
_MAX_MIXTURE_ROWS = 8000


class LocationScaleFit(NamedTuple):
    """The model, its component weights and latent scale, and each row's out-of-fold mean and scale."""

    model: LocationScale
    weights: FloatArray
    transformation: Transformation
    mean: FloatArray
    scale: FloatArray


def fit_location_scale(
    design: SplineDesign,
    scores: IntervalData,
    positions: FloatArray,
    has_margin: bool,
    policy: SelectionPolicy,
    truncation: IntervalData | None = None,
) -> LocationScaleFit | None:
    """Regress the `scores` on the design, or return `None` if neither mean nor scale depends on it.

    `positions` encodes the variable itself in its spline basis, for the link function. `has_margin` says that
    the rows are a sample of the variable's margin, from which the latent scale can be estimated. `truncation`
    holds the scores to which constraints confine each row.
    """
    row_count, term_count = len(positions), design.offsets[-1]
    mean = log_scale = RidgeFit(np.zeros(term_count), np.zeros(row_count))
    transformation, observed = IDENTITY, scores
    for iteration in range(_EM_ITERATION_COUNT):
        if has_margin and iteration:
            mean, log_scale = _standardize_predictions(mean, log_scale)
            transformation = fit_transformation(
                np.array(_PILOT_WEIGHTS), mean.predictions, _to_scale(log_scale)
            )
            scores = transformation.to_latent_intervals(observed)
        is_homoscedastic = iteration < _EM_ITERATION_COUNT - 2
        mean, log_scale = _run_em_iteration(design, scores, mean, log_scale, policy, is_homoscedastic)
        if not is_homoscedastic and not (mean.coefficients[1:].any() or log_scale.coefficients[1:].any()):
            return None
    index, link = np.zeros(term_count), np.zeros((2, 1))
    if positions.max() >= _MIN_SEGMENTS_FOR_LINK and np.median(_to_scale(log_scale)) < _MAX_SCALE_FOR_LINK:
        expected, _, weights = _compute_expectations(scores, mean.predictions, _to_scale(log_scale))
        transformed = _find_canonical_transform(design, positions, expected, weights)
        index, predicted = design.fit_ridge(transformed, weights, policy.min_z_score)
        link = np.array([_average_blocks(transformed), _average_blocks(expected)])
        design = design.add_linear_term(np.interp(predicted, *link))
        for _ in range(_LINK_ITERATION_COUNT):
            mean, log_scale = _run_em_iteration(design, scores, mean, log_scale, policy)
    weights, log_scale = _fit_component_weights(scores, mean, log_scale)
    if has_margin:  # the final weights and scales differ from those that the latent scale was estimated with
        calibrated = fit_transformation(weights, mean.predictions, _to_scale(log_scale))
        transformation = widen_tails(transformation, calibrated)
    if truncation:
        scores, truncation = map(transformation.to_latent_intervals, (observed, truncation))
        for _ in range(_TRUNCATED_ITERATION_COUNT):
            mean, log_scale = _run_em_iteration(
                design, scores, mean, log_scale, policy, truncation=truncation
            )
        weights, log_scale = _fit_component_weights(scores, mean, log_scale, truncation)
    coefficients = np.column_stack([mean.coefficients, log_scale.coefficients])
    slopes, intercepts = coefficients[term_count:-1] if len(coefficients) > term_count else np.zeros((2, 2))
    model = LocationScale(
        np.column_stack([coefficients[:term_count], index]),
        np.vstack([link[0], slopes[:, None] * link[1] + intercepts[:, None]]),
        *((mean.predictions.min(), mean.predictions.max()) if has_margin else ()),
    )
    return LocationScaleFit(model, weights, transformation, mean.predictions, _to_scale(log_scale))


def _to_scale(log_scale: RidgeFit) -> FloatArray:
    return np.exp(np.clip(log_scale.predictions, *LOG_SCALE_LIMITS))


def _standardize_predictions(mean: RidgeFit, log_scale: RidgeFit) -> tuple[RidgeFit, RidgeFit]:
    """Give the latent variable mean 0 and variance 1, since nothing else identifies its location and scale."""
    deviation = np.sqrt(mean.predictions.var() + np.mean(_to_scale(log_scale) ** 2))
    return (
        mean._replace(predictions=(mean.predictions - mean.predictions.mean()) / deviation),
        log_scale._replace(predictions=log_scale.predictions - np.log(deviation)),
    )


def _run_em_iteration(
    design: SplineDesign,
    scores: IntervalData,
    mean: RidgeFit,
    log_scale: RidgeFit,
    policy: SelectionPolicy,
    is_homoscedastic: bool = False,
    truncation: IntervalData | None = None,
) -> tuple[RidgeFit, RidgeFit]:
    """Update the mean by weighted least squares, and the log-scale by one step of Fisher scoring."""
    scale = _to_scale(log_scale)
    expected, variance, weights = _compute_expectations(scores, mean.predictions, scale, truncation)
    mean = design.fit_ridge(expected, weights, policy.min_z_score)
    squares = np.minimum(((expected - mean.predictions) ** 2 + variance) / scale**2, _OUTLIER_THRESHOLD)
    average = max(squares.mean(), 1e-8)
    rescaled = np.log(scale) + np.log(average) / 2
    if is_homoscedastic:
        return mean, RidgeFit(log_scale.coefficients, rescaled)
    working_response = rescaled + (squares / average - 1) / 2
    return mean, design.fit_ridge(working_response, np.ones(len(scale)), policy.min_z_score)


def _compute_expectations(
    scores: IntervalData, mean: FloatArray, scale: FloatArray, truncation: IntervalData | None = None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the mean and variance of each score within its interval, and its robust regression weight."""
    first, second = _compute_standard_moments(scores, mean, scale)
    if truncation:  # the gradient of the truncated likelihood: what the truncation alone explains is removed
        first_shift, second_shift = _compute_standard_moments(truncation, mean, scale)
        first, second = first - first_shift, second - second_shift + 1
    weights = _OUTLIER_THRESHOLD / np.maximum(second, _OUTLIER_THRESHOLD) / scale**2
    return mean + scale * first, scale**2 * (second - first**2), weights / weights.mean()


def _compute_standard_moments(
    intervals: IntervalData, mean: FloatArray, scale: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the first two moments of a standardised normal variable within each interval."""
    start, stop = (intervals.lower - mean) / scale, (intervals.upper - mean) / scale
    mass = subtract_folded(normal_cdf(stop), normal_cdf(start))
    is_wide = mass > 1e-9
    divisor = np.where(is_wide, mass, 1) * np.sqrt(2 * np.pi)
    start_density, stop_density = np.exp(-(start**2) / 2) / divisor, np.exp(-(stop**2) / 2) / divisor
    first = np.where(is_wide, start_density - stop_density, np.clip(0, start, stop))
    return first, np.where(is_wide, 1 + start * start_density - stop * stop_density, first**2)


def _find_canonical_transform(
    design: SplineDesign, positions: FloatArray, scores: FloatArray, weights: FloatArray
) -> FloatArray:
    """Find the spline of the variable that the design predicts best (alternating conditional expectations)."""
    basis = np.clip(positions - np.arange(np.ceil(positions.max()))[:, None], 0, 1)
    basis -= np.average(basis, axis=1, weights=weights)[:, None]
    gram, moments = (by_fold.sum(axis=0) for by_fold in design.compute_cross_products(basis, weights))
    explained = moments.T @ np.linalg.solve(gram + 0.01 * design.precision, moments)
    total = (basis * weights) @ basis.T + 1e-6 * np.eye(len(basis))
    transformed = linalg.eigh(explained, total)[1][:, -1] @ basis
    return transformed * np.copysign(1 / transformed.std(), transformed @ scores)


def _average_blocks(values: FloatArray) -> FloatArray:
    """Approximate quantiles by the means of consecutive order statistics, so that none is one row's value."""
    blocks = np.array_split(np.sort(values), max(2, min(_LINK_KNOT_COUNT, len(values) // _MIN_ROWS_PER_KNOT)))
    return np.array([block.mean() for block in blocks])


def _fit_component_weights(
    scores: IntervalData, mean: RidgeFit, log_scale: RidgeFit, truncation: IntervalData | None = None
) -> tuple[FloatArray, RidgeFit]:
    """Fit the mixture weights by EM for each factor on the scale. Return the best, with its log-scale."""
    rows = slice(_MAX_MIXTURE_ROWS)
    means, scales, candidates = mean.predictions[rows], _to_scale(log_scale)[rows], []
    for factor in _SCALE_FACTORS:
        mixture = NormalMixture.from_regular_component(np.ones(len(_INITIAL_WEIGHTS)), means, factor * scales)
        likelihoods, totals = (
            np.maximum(mixture.compute_likelihoods(ends.lower[rows], ends.upper[rows]), 1e-200)
            if ends
            else np.ones(mixture.means.shape)
            for ends in (scores, truncation)
        )
        weights = np.array(_INITIAL_WEIGHTS)
        for _ in range(_WEIGHT_ITERATION_COUNT):
            counts = weights * (likelihoods @ (1 / (weights @ likelihoods))) + _WEIGHT_PSEUDO_COUNT
            weights = counts / (totals @ (1 / (weights @ totals)))
            weights /= weights.sum()
        candidates.append((np.log(weights @ likelihoods / (weights @ totals)).sum(), np.log(factor), weights))
    _, shift, weights = max(candidates, key=lambda candidate: candidate[0])
    intercept, *others = log_scale.coefficients
    return weights, RidgeFit(np.array([intercept + shift, *others]), log_scale.predictions + shift)
