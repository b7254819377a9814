"""Posterior draws of a few-view image.

A draw picks one of the averaged models, and its parameters. It then adds a discrepancy: a Gaussian process whose
size the residuals bound, and which is free in the views' null space. So an object outside every model is still
covered. For a method without a model, the process describes all of the image's structure.
"""

from functools import cached_property

import numpy as np
from scipy import ndimage

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.types import FloatArray
from sklar.tomography.image_moments import render_matched_gaussian
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate, sample_mixture
from sklar.tomography.methods.gaussian_process import GaussianProcessModel, compute_effective_width

#: The range of standard deviations of the process, relative to the image's local amplitude.
MIN_DISCREPANCY_STD, MAX_STD, STD_COUNT = 0.015, 2.0, 22
#: A fit absorbs part of the discrepancy that the views show, so its residuals understate the rest.
DISCREPANCY_INFLATION = 1.4
#: Without a model, K views leave at least this number over K² of structure: two views cannot reveal any.
MIN_STRUCTURE_STD = 5.5
#: A wrong density can fit n sparse samples. Its error is this number over n times its distance from a Gaussian, and
#: has these correlation lengths, since the samples would reveal longer ones.
UNRESOLVED_VALUE_COUNT, UNRESOLVED_CORRELATION_LENGTHS = 22, (0.06, 0.12)
AMPLITUDE_BLUR = 0.05  # as a fraction of the image's effective width
#: The error of a regularised image over that of the process, which knows nothing of positivity or flat regions.
REGULARIZED_ERROR_RATIO = 0.7
#: Edges are misplaced on a scale that the process does not resolve: by this many pixels, over this length.
EDGE_SHIFT_STD, EDGE_SHIFT_LENGTH = 0.7, 2.0


class ImagePosterior:
    """The posterior about `estimate`. `translation_covariance` is that of the whole image's position, if uncertain."""

    def __init__(
        self, estimate: ImageEstimate, data: Measurements, translation_covariance: FloatArray | None
    ) -> None:
        terms = estimate.terms or ((1.0, estimate),)
        self.translation_covariance = translation_covariance
        self.weights = np.array([weight for weight, _ in terms])
        self.samplers = [_EstimatePosterior(term, data).sample_images for _, term in terms]

    @single_threaded_blas
    def sample_images(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw `count` images."""
        images = sample_mixture(self.weights, self.samplers, count, rng)
        if self.translation_covariance is not None:
            shifts = rng.multivariate_normal(np.zeros(2), self.translation_covariance, count)
            for image, (x, y) in zip(images, shifts, strict=True):
                image[:] = ndimage.shift(image, (-y, x))
        return images


class _EstimatePosterior:
    def __init__(self, estimate: ImageEstimate, data: Measurements) -> None:
        self.estimate, self.data = estimate, data

    def sample_images(self, count: int, rng: np.random.Generator) -> FloatArray:
        image, sample_fit = self.estimate.image, self.estimate.sample_fit
        if not image.any():
            return np.zeros((count, *image.shape))
        errors = self._process.sample_posterior(
            *self._whitened_values, np.geomspace(self._min_std, MAX_STD, STD_COUNT), count, rng
        )
        if sample_fit:
            return sample_fit(count, rng) + DISCREPANCY_INFLATION * errors
        return REGULARIZED_ERROR_RATIO * errors + self._perturb_edges(count, rng)

    @cached_property
    def _min_std(self) -> float:
        """The standard deviation that the process has even if the values show none."""
        image, data = self.estimate.image, self.data
        if not self.estimate.sample_fit:
            return MIN_STRUCTURE_STD / max(data.rays_per_pixel, 2) ** 2
        if not data.is_sparsely_sampled:
            return MIN_DISCREPANCY_STD
        structure = float(np.linalg.norm(image - render_matched_gaussian(image)) / np.linalg.norm(image))
        return max(MIN_DISCREPANCY_STD, min(structure * UNRESOLVED_VALUE_COUNT / data.is_measured.sum(), 1))

    @cached_property
    def _process(self) -> GaussianProcessModel:
        image = self.estimate.image
        amplitude = self._blur_image(np.abs(image))
        if not (self.data.is_sparsely_sampled and self.estimate.sample_fit):
            return GaussianProcessModel(self.data, amplitude)
        # The object may be bright where the image is not.
        amplitude = np.maximum(amplitude, render_matched_gaussian(image) * self.data.boundary_mask)
        return GaussianProcessModel(self.data, amplitude, UNRESOLVED_CORRELATION_LENGTHS)

    @cached_property
    def _whitened_values(self) -> tuple[FloatArray, FloatArray]:
        """The image's residuals, and the values from which the process's size and smoothness are inferred."""
        image, data = self.estimate.image, self.data
        # A method without a model has fitted its residuals, so they would understate the process.
        reference = image if self.estimate.sample_fit else self._blur_image(image)
        residuals, training_values = (
            self._process.whiten_residuals(data.sinogram - data.projector.forward(fit))
            for fit in (image, reference)
        )
        return residuals, training_values

    def _blur_image(self, image: FloatArray) -> FloatArray:
        return (
            ndimage.gaussian_filter(image, AMPLITUDE_BLUR * compute_effective_width(image))
            * self.data.boundary_mask
        )

    def _perturb_edges(self, count: int, rng: np.random.Generator) -> FloatArray:
        image = self.estimate.image
        slopes = ndimage.gaussian_gradient_magnitude(image, 1) * self.data.boundary_mask
        shifts = ndimage.gaussian_filter(
            rng.standard_normal((count, *image.shape)), EDGE_SHIFT_LENGTH, mode="wrap", axes=(1, 2)
        )
        return image + slopes * shifts * (EDGE_SHIFT_STD / np.sqrt(np.mean(shifts**2)))
