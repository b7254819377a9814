"""A linear Gaussian model of an image: a given amplitude times a stationary Gaussian process.

Its posterior and its evidence have closed forms. The process's correlation length and standard deviation have
uniform priors on geometric grids.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import compute_pixel_centers, resample_image
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.cosine_basis import CosineBasis
from sklar.tomography.methods.laplace import compute_matern_stds

MAX_POINT_COUNT, MAX_BASIS_SIZE, BASIS_SIZE_PER_VALUE = 3000, 800, 10
MIN_RELATIVE_AMPLITUDE = 3e-3
#: As fractions of the amplitude's effective width.
CORRELATION_LENGTHS = (0.03, 0.06, 0.12, 0.24, 0.48)


class Spectrum(NamedTuple):
    """The prior at one correlation length, and the singular value decomposition of its whitened projection."""

    coefficient_stds: FloatArray
    value_directions: FloatArray
    singular_values: FloatArray
    coefficient_directions: FloatArray


class GaussianProcessModel:
    """The model `amplitude` × process of the image that `data` measure."""

    def __init__(
        self,
        data: Measurements,
        amplitude: FloatArray,
        correlation_lengths: Sequence[float] = CORRELATION_LENGTHS,
    ) -> None:
        self.data, self.amplitude = data, amplitude
        threshold = MIN_RELATIVE_AMPLITUDE * amplitude.max()
        factor = int(np.ceil(np.sqrt(np.sum(amplitude > threshold) / MAX_POINT_COUNT)))
        self.factor = min(factor, data.sinogram.shape[1])
        self.coarse = coarse = data.downsample(self.factor)
        weights = resample_image(
            ndimage.gaussian_filter(amplitude, (factor - 1) / 3), coarse.geometry.shape, self.factor
        )
        is_active = weights >= min(threshold, weights.max())
        cells = compute_pixel_centers(weights.shape)[is_active]
        width = compute_effective_width(amplitude)
        basis_size = min(MAX_BASIS_SIZE, BASIS_SIZE_PER_VALUE * coarse.sinogram.size)
        self.basis = CosineBasis.from_points(cells * self.factor, 0.1 * width + self.factor, basis_size)
        functions = self.basis.evaluate_functions(cells * self.factor) * weights[is_active, None]
        projections = (coarse.build_matrix(cells) @ functions).T * self.factor**2
        features = coarse.marginalize_nuisance(projections / coarse.residual_errors.ravel())
        self.spectra = [
            _decompose_features(features, compute_matern_stds(self.basis.wavenumbers, length * width))
            for length in correlation_lengths
        ]

    def whiten_residuals(self, residuals: FloatArray) -> FloatArray:
        """Convert residuals of the data's shape to the whitened values that the model describes."""
        return self.coarse.whiten_residuals(self.data.merge_bins(residuals, self.factor))

    def compute_likelihood_terms(self, values: FloatArray, stds: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the quadratic form of whitened `values`, and the log determinant of their covariance.

        Both have shape (correlation length, standard deviation), for the process's standard deviations `stds`.
        """
        quadratic_forms, log_determinants = [], []
        for spectrum in self.spectra:
            variances = np.outer(stds, spectrum.singular_values) ** 2
            explained = variances / (1 + variances) @ (spectrum.value_directions @ values) ** 2
            quadratic_forms.append(values @ values - explained)
            log_determinants.append(np.log1p(variances).sum(axis=1))
        return np.array(quadratic_forms), np.array(log_determinants)

    def sample_posterior(
        self,
        values: FloatArray,
        training_values: FloatArray,
        stds: FloatArray,
        count: int,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Draw `count` images given whitened `values`, with hyperparameters drawn given `training_values`."""
        probabilities = softmax(-np.add(*self.compute_likelihood_terms(training_values, stds)) / 2)
        choices = rng.choice(probabilities.size, count, p=probabilities.ravel())
        coefficients = rng.standard_normal((count, len(self.basis.orders)))
        for row, choice in zip(coefficients, choices, strict=True):
            spectrum, std = self.spectra[choice // len(stds)], stds[choice % len(stds)]
            signals = std * spectrum.singular_values
            means = signals / (1 + signals**2) * (spectrum.value_directions @ values)
            shrinkages = (1 - 1 / np.hypot(1, signals)) * (spectrum.coefficient_directions @ row)
            row += (means - shrinkages) @ spectrum.coefficient_directions
            row *= std * spectrum.coefficient_stds
        grid = compute_pixel_centers(self.data.geometry.shape)
        return self.amplitude * self.basis.evaluate_series(coefficients, grid)


def compute_effective_width(image: FloatArray) -> float:
    """Compute the side of the uniform square with the same L1 and L2 norms as `image`."""
    return float(np.abs(image).sum() / np.linalg.norm(image))


def _decompose_features(features: FloatArray, coefficient_stds: FloatArray) -> Spectrum:
    """Decompose `features`, of shape (coefficient, value), by the eigenvectors of the smaller Gram matrix."""
    scaled = features * coefficient_stds[:, None]
    wide = scaled if len(scaled) <= scaled.shape[1] else scaled.T
    eigenvalues, eigenvectors = np.linalg.eigh(wide @ wide.T)
    is_resolved = eigenvalues > 1e-12 * eigenvalues[-1]
    singular_values, eigenbasis = np.sqrt(eigenvalues[is_resolved]), eigenvectors[:, is_resolved].T
    projected_basis = eigenbasis @ wide / singular_values[:, None]
    value_directions, coefficient_directions = (
        (projected_basis, eigenbasis) if wide is scaled else (eigenbasis, projected_basis)
    )
    return Spectrum(coefficient_stds, value_directions, singular_values, coefficient_directions)
