"""Parallel views as measurements: a sinogram with its geometry, its noise model and summary statistics."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import ndimage, sparse

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.measurements import Measurements, Projector, split_variances
from sklar.tomography.preprocessing.noise import (
    compute_rms_difference,
    estimate_heteroscedastic_variances,
    estimate_noise,
)
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.tomography.radon import Radon

DISCRETIZATION_ERROR_RATIO = 1 / 3  # to the RMS fourth difference that edges cause, measured on ellipses


@frozen
class ProjectionData(Measurements):
    """Parallel views, whose bins are as wide as pixels. Masked bins hold interpolated values."""

    geometry: ScanGeometry

    @classmethod
    def from_measurement(
        cls, sinogram: FloatArray, geometry: ScanGeometry, noise: FloatOrArray | None
    ) -> Self:
        """Create the data from views with NaN at masked bins. If `noise` is None, estimate a noise model."""
        is_masked, is_noise_given = np.isnan(sinogram), noise is not None
        if noise is None and not geometry.is_densely_sampled:
            variances = estimate_heteroscedastic_variances(sinogram)
            noise = None if variances is None else np.sqrt(variances)
        noise = estimate_noise(sinogram) if noise is None else noise
        if np.ndim(noise) == 0 and not is_masked.any():
            return cls(sinogram, geometry, float(noise))
        variances = np.where(is_masked, np.inf, np.square(noise))
        return cls(
            fill_masked_bins(sinogram, geometry), geometry, *split_variances(variances, is_noise_given)
        )

    @cached_property
    def radon(self) -> Radon:
        """The Radon transform, with lengths in pixels."""
        # Deferred, so that FBP never imports numba.
        from sklar.tomography.radon import create_pixel_unit_radon

        return create_pixel_unit_radon(self.geometry)

    @property
    def projector(self) -> Projector:
        """The Radon transform."""
        return self.radon

    def build_matrix(self, points: FloatArray, side: float = 1.0) -> sparse.sparray:
        """Build the matrix from unit masses, on squares of this `side` at `points`, to the flattened views."""
        from sklar.tomography.radon import build_system_matrix

        return build_system_matrix(self.geometry, points, side)

    @property
    def bin_centers(self) -> FloatArray:
        """The coordinate r of each bin, with the sinogram's shape."""
        return np.broadcast_to(self.geometry.bin_centers, self.sinogram.shape)

    @property
    def bin_widths(self) -> FloatArray:
        """The length over which each bin averages its view."""
        return np.broadcast_to(1.0, self.sinogram.shape)

    @property
    def bin_spacings(self) -> FloatArray:
        """Each bin's quadrature weight in an integral over its view."""
        return np.broadcast_to(1.0, self.sinogram.shape)

    @property
    def measured_sinogram(self) -> FloatArray:
        """The sinogram with NaN at masked bins."""
        return np.where(self.is_measured, self.sinogram, np.nan)

    @property
    def measured_radius(self) -> float:
        """Half the length of a typical view's measured bins."""
        return float(np.median(np.sum(self.bin_spacings * self.is_measured, axis=1))) / 2

    @property
    def rays_per_pixel(self) -> float:
        """The number of views."""
        return len(self.sinogram)

    @property
    def preconditioner_gains(self) -> FloatArray:
        """A ramp filter, which levels off at the frequencies where the views are independent."""
        frequencies = np.maximum(np.arange(self.sinogram.shape[1]), 2 / np.pi)
        return 1 / (1 + 2 * len(self.sinogram) / (np.pi * frequencies))

    @cached_property
    def view_sums(self) -> FloatArray:
        """The integral of each view."""
        return np.sum(self.sinogram * self.bin_spacings, axis=1)

    @cached_property
    def mass(self) -> float:
        """The sum of the image, which each untruncated view measures."""
        return float(self.view_sums.mean())

    @cached_property
    def discretization_error(self) -> float:
        """The RMS difference between oblique views of an object with sharp edges and those of its pixel image."""
        if self.geometry.direction_count < 3:
            return 0.0
        edge_variance = max(self._compute_rms_difference() ** 2 - self.noise**2, 0)
        return DISCRETIZATION_ERROR_RATIO * float(np.sqrt(edge_variance))

    def _compute_rms_difference(self) -> float:
        return compute_rms_difference(self.measured_sinogram)

    @property
    def _view_sum_noise(self) -> float:
        return self.noise * float(np.sqrt(np.sum(self.bin_spacings**2) / len(self.sinogram)))

    @property
    def has_positive_mass(self) -> bool:
        """Whether the mass exceeds three of its standard errors."""
        return self.mass > 3 * self._view_sum_noise / np.sqrt(len(self.sinogram))

    @property
    def has_negative_signal(self) -> bool:
        """Whether the views are more negative than noise explains, so that the object is negative too."""
        smoothed = ndimage.uniform_filter1d(self.weighted_sinogram, 5)
        return bool(smoothed.min() < -3 * self.noise - 0.02 * self.peak_value)

    @cached_property
    def has_equal_view_sums(self) -> bool:
        """Whether the views' sums agree within the noise, which shows that none is truncated."""
        return bool(self.view_sums.std() <= 2.5 * self._view_sum_noise + 0.01 * abs(self.mass))

    @property
    def is_mass_measured(self) -> bool:
        """Whether the views' sums agree."""
        return self.has_equal_view_sums

    @cached_property
    def support(self) -> BoolArray:
        """The mask of pixels that may be non-zero."""
        mask = self.geometry.field_of_view
        return mask if self.has_equal_view_sums and mask.any() else np.ones(mask.shape, bool)

    @cached_property
    def signal_mask(self) -> BoolArray:
        """The mask of bins with significant signal."""
        scores = self.sinogram / np.where(self.is_measured, self.standard_errors, self.effective_noise)
        # The narrow window detects small peaks, and the wide one faint tails.
        z = np.maximum(*(ndimage.uniform_filter1d(scores, width) * np.sqrt(width) for width in (3, 11)))
        return (z > min(4.3, z.max() / 2)) & (self.sinogram > 0)

    def find_visual_hull(self, points: FloatArray, padding: float) -> BoolArray:
        """Return the mask of `points` that project within `padding` of the signal in every view."""
        mask = np.ones(points.shape[:-1], bool)
        views = zip(
            self.geometry.directions, self.bin_centers, self.signal_mask, self.is_measured, strict=True
        )
        for direction, centers, has_signal, is_measured in views:
            if has_signal.any():
                (low, high), r = centers[has_signal][[0, -1]], points @ direction
                # A view bounds the object only on a side where it has measured an empty bin.
                empty_centers = centers[is_measured & ~has_signal]
                mask &= (r > low - padding) | ~np.any(empty_centers < low)
                mask &= (r < high + padding) | ~np.any(empty_centers > high)
        return mask

    @cached_property
    def centroid(self) -> FloatArray:
        """The object's centre of mass, (x, y)."""
        return np.linalg.lstsq(self.geometry.directions, self.view_moments[0])[0]

    @cached_property
    def rms_radius(self) -> float:
        """The square root of the views' mean variance."""
        return float(np.sqrt(self.view_moments[1].mean()))

    @property
    def covariance(self) -> FloatArray:
        """The object's covariance matrix, which three directions determine."""
        (cos, sin), variances = self.geometry.directions.T, self.view_moments[1]
        xx, xy, yy = np.linalg.lstsq(np.column_stack([cos**2, 2 * cos * sin, sin**2]), variances)[0]
        eigenvalues, eigenvectors = np.linalg.eigh([[xx, xy], [xy, yy]])
        return eigenvectors * np.maximum(eigenvalues, 0.02 * variances.mean()) @ eigenvectors.T

    @cached_property
    def view_moments(self) -> tuple[FloatArray, FloatArray]:
        """The mean and the variance of r in each view."""
        if self.mass <= 0:
            raise ValueError("This method fits a density, so it needs views whose sum is positive.")
        weights = self.sinogram * self.signal_mask * self.bin_spacings + 1e-12 * self.peak_value
        means = np.average(self.bin_centers, 1, weights)
        return means, np.average((self.bin_centers - means[:, None]) ** 2, 1, weights) + 1 / 12

    @cached_property
    def residual_errors(self) -> FloatArray:
        """The noise plus the projector's blur, which even the true image shows where the views curve."""
        curvature = np.diff(ndimage.gaussian_filter1d(self.sinogram, 1), 2, prepend=0, append=0)
        return np.hypot(self.standard_errors, curvature / (10 * np.maximum(self.bin_spacings, 1) ** 2))

    def downsample(self, factor: int) -> Self:
        """Merge every `factor` bins into one. Each pixel of the coarser image holds the mass of those it merges."""
        if factor == 1:
            return self
        counts = self.merge_bins(self.is_measured.astype(float), factor)
        variances = self.merge_bins(np.where(self.is_measured, self.standard_errors**2, 0), factor)
        # Interpolated bins repeat their neighbours' noise. A merged bin is masked if they are most of it.
        variances = np.where(
            3 * counts >= factor, variances * factor**3 / self._count_merged_bins(factor), np.inf
        ) / (np.maximum(counts, factor / 3) ** 2)
        noise, relative_variances = split_variances(variances)
        effects = self.nuisance_effects
        return replace(
            self._downsample_geometry(factor),
            sinogram=self.merge_bins(self.sinogram, factor),
            noise=noise,
            relative_variances=relative_variances,
            relative_noise_floor=Measurements.relative_noise_floor,
            nuisance_effects=None if effects is None else self.merge_bins(effects, factor),
        )

    def merge_bins(self, values: FloatArray, factor: int) -> FloatArray:
        """Convert `values` of shape (..., view, bin) to the bins and the unit of `downsample(factor)`."""
        group_size = self._count_merged_bins(factor)
        group_count = values.shape[-1] // group_size
        groups = values[..., : group_count * group_size].reshape(*values.shape[:-1], group_count, group_size)
        return groups.sum(axis=-1) * (factor / group_size)

    def _count_merged_bins(self, factor: int) -> int:
        return factor

    def _downsample_geometry(self, factor: int) -> Self:
        return replace(self, geometry=self.geometry.downsample(factor))


def fill_masked_bins(sinogram: FloatArray, geometry: ScanGeometry) -> FloatArray:
    """Interpolate NaN along the detector. A view that is all NaN copies the one with the nearest angle."""
    filled, is_masked, indices = sinogram.copy(), np.isnan(sinogram), np.arange(sinogram.shape[1])
    is_empty = is_masked.all(axis=1)
    for view in np.flatnonzero(is_masked.any(axis=1) & ~is_empty):
        filled[view] = np.interp(indices, indices[~is_masked[view]], sinogram[view, ~is_masked[view]])
    for view in np.flatnonzero(is_empty):
        filled[view] = filled[~is_empty][
            np.argmax(geometry.directions[~is_empty] @ geometry.directions[view])
        ]
    return filled
