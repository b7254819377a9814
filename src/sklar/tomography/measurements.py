"""The forward model of the few-view methods: any linear measurement of an image, with its noise."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import sparse

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import frozen

#: A value whose given noise exceeds the typical level by this factor is treated as masked.
MAX_NOISE_RATIO = 100.0
MAX_VARIANCE_RATIO = 4.0  # to the 90th percentile: a larger variance is an outlier


class PixelGrid(Protocol):
    """The pixels of an image."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""

    @property
    def pixel_size(self) -> float:
        """The width of a pixel."""


class Projector(Protocol):
    """A linear map from images to measured values."""

    def forward(self, image: FloatArray, /) -> FloatArray:
        """Predict the values of `image`."""

    def backward(self, values: FloatArray, /) -> FloatArray:
        """Apply the adjoint of `forward`."""


@frozen
class WeightedProjector:
    """A projector whose output is multiplied by `weights`."""

    projector: Projector
    weights: FloatArray

    def forward(self, image: FloatArray) -> FloatArray:
        """Predict the weighted values of `image`."""
        return self.weights * self.projector.forward(image)

    def backward(self, values: FloatArray) -> FloatArray:
        """Apply the adjoint of `forward`."""
        return self.projector.backward(self.weights * values)


@frozen
class Measurements(ABC):
    """Measured values, scaled to a peak near 1, with lengths in pixels. `noise` is their standard deviation.

    `sinogram` has shape (view, bin), with one row if the values do not form views. It is finite: a masked value
    is a placeholder with infinite variance.
    """

    sinogram: FloatArray
    geometry: PixelGrid
    noise: float
    #: Each value's variance divided by `noise` squared.
    relative_variances: FloatOrArray = 1.0
    #: As a fraction of the peak. Below this, the error of pixels and models exceeds that of the data.
    relative_noise_floor: float = 2e-3
    #: Shape (parameter, view, bin): the effect of one prior standard deviation of each nuisance parameter.
    nuisance_effects: FloatArray | None = None

    @property
    @abstractmethod
    def projector(self) -> Projector:
        """The map from an image, whose pixels hold masses, to `sinogram`."""

    @abstractmethod
    def build_matrix(self, points: FloatArray, side: float = 1.0) -> sparse.sparray:
        """Build the matrix from unit masses, on squares of this `side` at `points`, to the flattened values."""

    @abstractmethod
    def downsample(self, factor: int) -> Self:
        """Merge `factor` pixels along each side into one that holds their mass, and merge bins likewise."""

    @property
    @abstractmethod
    def support(self) -> BoolArray:
        """The mask of pixels that may be non-zero."""

    @property
    @abstractmethod
    def mass(self) -> float:
        """An estimate of the sum of the image."""

    @property
    @abstractmethod
    def centroid(self) -> FloatArray:
        """An estimate of the object's centre of mass, (x, y)."""

    @property
    @abstractmethod
    def rms_radius(self) -> float:
        """An estimate of the object's standard deviation, averaged over directions."""

    @property
    @abstractmethod
    def covariance(self) -> FloatArray:
        """An estimate of the object's covariance matrix."""

    @property
    @abstractmethod
    def rays_per_pixel(self) -> float:
        """The mean number of rays through a pixel. For parallel views, it is their count."""

    @property
    @abstractmethod
    def has_positive_mass(self) -> bool:
        """Whether the mass is significantly positive."""

    @property
    @abstractmethod
    def has_negative_signal(self) -> bool:
        """Whether the values are more negative than noise explains, so that the object is negative too."""

    @property
    def is_mass_measured(self) -> bool:
        """Whether the values determine `mass` without a model."""
        return False

    @property
    def discretization_error(self) -> float:
        """The RMS difference between the values of an object with sharp edges and those of its pixel image."""
        return 0.0

    @property
    def preconditioner_gains(self) -> FloatArray:
        """A filter on the DCT coefficients of each row of `sinogram` that approximates (A Aᵀ)⁻¹ up to a factor."""
        return np.ones(self.sinogram.shape[1])

    @property
    def boundary_mask(self) -> BoolArray:
        """The mask of pixels inside a boundary that the user gave."""
        return np.ones(self.geometry.shape, bool)

    @property
    def is_sparsely_sampled(self) -> bool:
        """Whether there are too few values to resolve edges or more than a few peaks."""
        return False

    @property
    def measured_radius(self) -> float:
        """Half the length of a typical view's measured bins, or zero if the values do not form views."""
        return 0.0

    def merge_bins(self, values: FloatArray, factor: int) -> FloatArray:
        """Convert `values` of shape (..., view, bin) to the bins and the unit of `downsample(factor)`."""
        return values

    def find_visual_hull(self, points: FloatArray, padding: float) -> BoolArray:
        """Return the mask of `points` that no view shows to be over `padding` away from the object."""
        return np.ones(points.shape[:-1], bool)

    @cached_property
    def is_measured(self) -> BoolArray:
        """The mask of values that are not masked."""
        return np.broadcast_to(np.isfinite(self.relative_variances), self.sinogram.shape)

    @cached_property
    def peak_value(self) -> float:
        """The largest magnitude in the sinogram."""
        return float(np.abs(self.sinogram).max())

    @property
    def effective_noise(self) -> float:
        """The RMS residual to expect of an approximate model: the noise, or the noise floor if that is larger."""
        return max(self.noise, self._noise_floor)

    @cached_property
    def standard_errors(self) -> FloatArray:
        """The effective noise of each value. It is infinite where the value is masked."""
        noise = self.noise * np.sqrt(np.where(self.is_measured, self.relative_variances, 0))
        return np.where(self.is_measured, np.maximum(noise, self._noise_floor), np.inf)

    @property
    def _noise_floor(self) -> float:
        return max(self.relative_noise_floor * self.peak_value, self.discretization_error)

    @cached_property
    def weighted_projector(self) -> WeightedProjector:
        """The projector, with weights that reduce each value's noise to at most `effective_noise`."""
        is_noisier = self.standard_errors > self.effective_noise
        weights = np.ones(self.sinogram.shape)
        np.divide(self.effective_noise, self.standard_errors, out=weights, where=is_noisier)
        return WeightedProjector(self.projector, weights)

    @cached_property
    def weighted_sinogram(self) -> FloatArray:
        """The values that `weighted_projector` predicts."""
        return self.weighted_projector.weights * self.sinogram

    @property
    def residual_errors(self) -> FloatArray:
        """The standard deviation of each residual of the true image."""
        return self.standard_errors

    def compute_chi_square(self, image: FloatArray) -> float:
        """Compute the sum of the squared whitened residuals of `image`."""
        return float(np.sum(self.whiten_residuals(self.projector.forward(image) - self.sinogram) ** 2))

    def whiten_residuals(self, residuals: FloatArray) -> FloatArray:
        """Flatten residuals of the sinogram's shape, and transform them to independent standard normal ones."""
        return self.marginalize_nuisance((residuals / self.residual_errors).ravel())

    def marginalize_nuisance(self, standardized: FloatArray) -> FloatArray:
        """Shrink the components of `standardized`, of shape (..., value), that nuisance parameters can explain.

        With standardised effects T, the residuals have covariance I + TᵀT. This applies its inverse square root.
        """
        if self.nuisance_effects is None:
            return standardized
        singular_values, directions = self._nuisance_spectrum
        shrinkages = 1 - 1 / np.hypot(1, singular_values)
        return standardized - (standardized @ directions.T * shrinkages) @ directions

    def estimate_nuisance(self, image: FloatArray) -> FloatArray:
        """Compute the nuisance parameters' posterior means given `image`, in prior standard deviations."""
        effects = self._standardized_effects
        residuals = (self.sinogram - self.projector.forward(image)) / self.standard_errors
        return np.linalg.solve(effects @ effects.T + np.eye(len(effects)), effects @ residuals.ravel())

    @property
    def nuisance_log_determinant(self) -> float:
        """The log determinant of I + TᵀT, by which nuisance parameters lower twice the log evidence."""
        return (
            0.0 if self.nuisance_effects is None else float(np.log1p(self._nuisance_spectrum[0] ** 2).sum())
        )

    @property
    def _standardized_effects(self) -> FloatArray:
        return np.reshape(np.asarray(self.nuisance_effects) / self.standard_errors, (-1, self.sinogram.size))

    @cached_property
    def _nuisance_spectrum(self) -> tuple[FloatArray, FloatArray]:
        _, singular_values, directions = np.linalg.svd(self._standardized_effects, full_matrices=False)
        return singular_values, directions

    def choose_downsampling_factor(self, min_bins_per_radius: float) -> int:
        """Return the largest factor that leaves `min_bins_per_radius` pixels within `rms_radius`."""
        return max(1, int(self.rms_radius / min_bins_per_radius))


def split_variances(variances: FloatArray, caps_outliers: bool = False) -> tuple[float, FloatArray]:
    """Split variances, which are infinite at masked values, into an RMS noise level and relative variances.

    With `caps_outliers`, a few very noisy values do not raise the level, to which iterative methods fit all others.
    """
    finite = variances[np.isfinite(variances)]
    if caps_outliers and finite.any():
        finite = np.minimum(finite, MAX_VARIANCE_RATIO * np.quantile(finite[finite > 0], 0.9))
    mean_variance = float(finite.mean()) if finite.size else 0.0
    return np.sqrt(mean_variance), variances / (mean_variance or 1)


def mask_uninformative_values(values: FloatArray, noise: FloatOrArray | None) -> FloatArray:
    """Set to NaN the values whose `noise` is NaN, infinite, or far above both its median and the signal."""
    if noise is None or np.ndim(noise) == 0:
        return values
    errors = np.where(np.isnan(values), np.nan, noise)
    if not (is_finite := np.isfinite(errors)).any():
        raise ValueError("noise is NaN or infinite at every value that is not masked.")
    median = np.median(errors[is_finite])
    peak_value = np.abs(values[errors <= MAX_NOISE_RATIO * median]).max()
    return np.where(errors <= max(MAX_NOISE_RATIO * median, peak_value), values, np.nan)
