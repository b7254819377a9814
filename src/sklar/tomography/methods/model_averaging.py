"""Reconstruction from few views by Bayesian model averaging.

Smooth densities are weighted by their evidence. Total variation has no evidence, so it is weighted against the
best density by Stein's unbiased risk estimate (SURE) of the error in predicting new noisy views.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.copula import fit_copula_models
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.iterative import reconstruct_maxent
from sklar.tomography.methods.log_smooth import fit_elliptical_models, fit_log_smooth_models
from sklar.tomography.methods.mixture import fit_mixture_models
from sklar.tomography.methods.model_selection import (
    ScoredEstimate,
    combine_posteriors,
    downsample_for_fitting,
    select_by_evidence,
    upsample_estimate,
)
from sklar.tomography.methods.penalized import (
    PenalizedLeastSquares,
    choose_tuning_factor,
    reconstruct_smooth,
    reconstruct_tv,
)
from sklar.tomography.projection_data import ProjectionData

MIN_BIN_COUNT, MAX_DIRECTION_COUNT = 16, 48
EVIDENCE_TEMPERATURE = 3.0  # tempers the evidence, because the Laplace approximation is inaccurate
#: Noise alone produces differences in SURE of about the square root of the value count, and at most this.
MAX_RISK_SCALE = 20.0
# If the best smooth density's risk exceeds that of total variation, and of noise, by this ratio, then the object
# has sharp edges and no copula will fit it.
MAX_SMOOTH_RISK_RATIO = 1.5
MIN_MODEL_WEIGHT = 0.01
SMOOTH_FAMILIES: dict[str, Callable[[Measurements], list[ScoredEstimate]]] = {
    "mixture": fit_mixture_models,
    "log-smooth": fit_log_smooth_models,
    "elliptical": fit_elliptical_models,
}


@single_threaded_blas
def reconstruct_few_views(
    data: Measurements, families: Collection[str] = tuple(SMOOTH_FAMILIES)
) -> ImageEstimate:
    """Select or average methods when there are too few views for FBP. Sparse samples get only these `families`."""
    if data.has_negative_signal or not data.has_positive_mass:
        reconstruct_penalized = reconstruct_smooth if data.is_sparsely_sampled else reconstruct_tv
        return reconstruct_penalized(data, nonnegative=not data.has_negative_signal)
    if isinstance(data, ProjectionData):
        if data.geometry.direction_count < 3 or data.geometry.bin_count < MIN_BIN_COUNT:
            return reconstruct_maxent(data)
        if data.geometry.direction_count > MAX_DIRECTION_COUNT:
            return reconstruct_tv(data)
    if data.is_sparsely_sampled:
        return _average_by_evidence(_fit_smooth_models(data, families))
    return _average_with_total_variation(data)


def _fit_smooth_models(data: Measurements, families: Collection[str]) -> list[ScoredEstimate]:
    return [candidate for name in families for candidate in SMOOTH_FAMILIES[name](data)]


def _average_with_total_variation(data: Measurements) -> ImageEstimate:
    tuning_factor, coarse_data = choose_tuning_factor(data), downsample_for_fitting(data)
    tv_problem = PenalizedLeastSquares(data.downsample(tuning_factor), "tv", nonnegative=True)
    tv_risk = tv_problem.estimate_risk(tv_problem.select_weight())

    def estimate_risk(candidate: ScoredEstimate) -> float:
        image = upsample_estimate(candidate.estimate, coarse_data, data).image
        residuals = data.merge_bins(data.projector.forward(image) - data.sinogram, tuning_factor)
        return (
            float(np.sum(tv_problem.data.whiten_residuals(residuals) ** 2)) + 2 * candidate.degrees_of_freedom
        )

    candidates = _fit_smooth_models(coarse_data, SMOOTH_FAMILIES)
    best = select_by_evidence(candidates)
    # A copula model would only duplicate a single Gaussian.
    is_single_gaussian = best.estimate.settings.get("components") == 1
    value_count = int(tv_problem.data.is_measured.sum())
    max_risk = MAX_SMOOTH_RISK_RATIO * max(tv_risk, value_count)
    if not is_single_gaussian and estimate_risk(best) < max_risk:
        candidates += fit_copula_models(coarse_data, discard_poor_fits=True)
    risk_difference = estimate_risk(select_by_evidence(candidates)) - tv_risk
    tv_weight = float(expit(risk_difference / min(np.sqrt(value_count), MAX_RISK_SCALE)))
    smooth_estimate = upsample_estimate(_average_by_evidence(candidates), coarse_data, data)
    if tv_weight < MIN_MODEL_WEIGHT:
        return smooth_estimate
    tv_estimate = tv_problem.reconstruct() if tuning_factor == 1 else reconstruct_tv(data)
    if tv_weight > 1 - MIN_MODEL_WEIGHT:
        return tv_estimate
    terms = [(1 - tv_weight, smooth_estimate), (tv_weight, tv_estimate)]
    return replace(_average_estimates(terms), terms=tuple(terms))


def _average_by_evidence(candidates: list[ScoredEstimate]) -> ImageEstimate:
    weights = softmax([candidate.log_evidence / EVIDENCE_TEMPERATURE for candidate in candidates])
    estimates = [candidate.estimate for candidate in candidates]
    average = _average_estimates(list(zip(weights, estimates, strict=True)))
    return replace(average, sample_fit=combine_posteriors(candidates))


def _average_estimates(terms: list[tuple[float, ImageEstimate]]) -> ImageEstimate:
    """Average the images. The settings and model are those of the dominant method's highest-weighted estimate."""
    terms = sorted((term for term in terms if term[0] >= MIN_MODEL_WEIGHT), key=lambda term: -term[0])
    total, method_weights = sum(weight for weight, _ in terms), defaultdict[str, float](float)
    for weight, estimate in terms:
        for method, fraction in (estimate.method_weights or {estimate.method: 1}).items():
            method_weights[method] += float(fraction * weight / total)
    sorted_weights = dict(sorted(method_weights.items(), key=lambda item: -item[1]))
    dominant = max((estimate for _, estimate in terms), key=lambda estimate: sorted_weights[estimate.method])
    image = np.asarray(sum(weight / total * estimate.image for weight, estimate in terms))
    return replace(dominant, image=image, method_weights=sorted_weights)
