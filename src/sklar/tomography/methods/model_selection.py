"""Comparison of fitted densities by their evidence, at a resolution that suffices for smooth models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import softmax

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import make_centered_grid
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import FittedDensity, ImageEstimate, ImageSampler, sample_mixture
from sklar.tomography.methods.laplace import PosteriorMode
from sklar.values import frozen

FITTING_BINS_PER_RADIUS = 20
#: Tempers the evidence for posterior draws: a model that fits worse may still be nearer to an object outside all.
POSTERIOR_TEMPERATURE = 6.0


@frozen
class ScoredEstimate:
    """A fitted density's image, with scores that are comparable between kinds of model."""

    estimate: ImageEstimate
    degrees_of_freedom: float
    log_evidence: float
    sample_images: ImageSampler

    @classmethod
    def from_mode(
        cls,
        mode: PosteriorMode,
        render_image: Callable[[FloatArray], FloatArray],
        data: Measurements,
        method: str,
        settings: dict[str, Any] | None = None,
        build_model: Callable[[], FittedDensity] | None = None,
    ) -> Self:
        """Render the mode. Replace the χ² in its evidence, which may come from a coarser grid, by that on `data`."""
        estimate = ImageEstimate(method, render_image(mode.params), settings or {}, build_model)
        log_evidence = mode.log_evidence + (mode.chi_square - data.compute_chi_square(estimate.image)) / 2
        return cls(estimate, mode.degrees_of_freedom, log_evidence, partial(mode.sample_images, render_image))


def combine_posteriors(candidates: list[ScoredEstimate]) -> ImageSampler:
    """Mix the posteriors of the candidates whose tempered evidence is not negligible."""
    weights = softmax([candidate.log_evidence / POSTERIOR_TEMPERATURE for candidate in candidates])
    indices = np.flatnonzero(weights > 1e-3)
    samplers = [candidates[index].sample_images for index in indices]
    return partial(sample_mixture, weights[indices] / weights[indices].sum(), samplers)


def select_by_evidence(candidates: list[ScoredEstimate]) -> ScoredEstimate:
    """Return the candidate with the largest evidence."""
    return max(candidates, key=lambda candidate: candidate.log_evidence)


@single_threaded_blas
def fit_best_model(
    fit_models: Callable[[Measurements], list[ScoredEstimate]], data: Measurements
) -> ImageEstimate:
    """Run `fit_models` at the fitting resolution, and return the best estimate at the original one."""
    coarse_data = downsample_for_fitting(data)
    candidates = fit_models(coarse_data)
    estimate = replace(select_by_evidence(candidates).estimate, sample_fit=combine_posteriors(candidates))
    return upsample_estimate(estimate, coarse_data, data)


def downsample_for_fitting(data: Measurements) -> Measurements:
    """Merge bins if the object spans far more of them than a smooth density needs."""
    if data.is_sparsely_sampled:
        return data
    return data.downsample(data.choose_downsampling_factor(FITTING_BINS_PER_RADIUS))


def upsample_estimate(
    estimate: ImageEstimate, coarse_data: Measurements, data: Measurements
) -> ImageEstimate:
    """Interpolate a smooth estimate from the pixels of `coarse_data` to those of `data`."""
    if coarse_data is data:
        return estimate
    spacing = data.geometry.pixel_size / coarse_data.geometry.pixel_size
    image = np.maximum(_upsample_images(estimate.image, data.boundary_mask, spacing), 0)
    sample_fit = estimate.sample_fit and partial(
        _sample_upsampled, estimate.sample_fit, data.boundary_mask, spacing
    )
    return replace(estimate, image=image, sample_fit=sample_fit)


def _sample_upsampled(
    sample_images: ImageSampler, mask: BoolArray, spacing: float, count: int, rng: np.random.Generator
) -> FloatArray:
    return _upsample_images(sample_images(count, rng), mask, spacing)


def _upsample_images(images: FloatArray, mask: BoolArray, spacing: float) -> FloatArray:
    """Interpolate masses by cubic splines onto the pixels of `mask`, which are `spacing` times as wide."""
    vertical, horizontal = (
        make_interp_spline(make_centered_grid(old), np.eye(old), min(3, old - 1))(
            make_centered_grid(new) * spacing
        )
        for old, new in zip(images.shape[-2:], mask.shape, strict=True)
    )
    return vertical @ images @ horizontal.T * mask * spacing**2
