"""Parallel views whose bins have their own positions and widths."""

from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicHermiteSpline

from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import compute_pixel_centers
from sklar.tomography.measurements import Projector
from sklar.tomography.preprocessing.noise import compute_rms_difference
from sklar.tomography.projection_data import ProjectionData
from sklar.values import frozen

#: The share of a unit bin's mass that lies below a distance from its centre, by Catmull-Rom interpolation.
BIN_CDF = CubicHermiteSpline([-1.5, -0.5, 0.5, 1.5], [0, 0, 1, 1], [0, 0.5, 0.5, 0])
BIN_CDF_RADIUS = 1.5
SUPPORT_PADDING = 0.8  # in RMS radii
MAX_FINE_SPACING = 1.5  # in pixels


@frozen
class ResampledProjector:
    """A projector followed by a `response` matrix, which maps its flattened output to values of this `shape`."""

    projector: Projector
    response: sparse.csr_array
    shape: tuple[int, ...]

    def forward(self, image: FloatArray) -> FloatArray:
        """Predict the values of `image`."""
        return (self.response @ self.projector.forward(image).ravel()).reshape(self.shape)

    def backward(self, values: FloatArray) -> FloatArray:
        """Apply the adjoint of `forward`."""
        return self.projector.backward((values.ravel() @ self.response).reshape(self.shape[0], -1))


@frozen
class ProfileData(ProjectionData):
    """Views that are resampled from the unit bins of `geometry`. Each value is a mass per pixel of length."""

    #: The increasing coordinates r of each view's bins, and their widths. Both have the sinogram's shape.
    centers: FloatArray = field(kw_only=True)
    widths: FloatArray = field(kw_only=True)

    @property
    def bin_centers(self) -> FloatArray:
        """The coordinate r of each bin."""
        return self.centers

    @property
    def bin_widths(self) -> FloatArray:
        """The length over which each bin averages its view."""
        return self.widths

    @cached_property
    def bin_spacings(self) -> FloatArray:
        """Each bin's quadrature weight in an integral over its view."""
        return np.gradient(self.centers, axis=1)

    @cached_property
    def support(self) -> BoolArray:
        """The pixels near the visual hull. Noise in farther ones would bias the image's moments."""
        mask = super().support
        if not self.has_positive_mass or self.has_negative_signal:
            return mask
        hull = mask & self.find_visual_hull(
            compute_pixel_centers(self.geometry.shape), SUPPORT_PADDING * self.rms_radius + 1
        )
        return hull if hull.any() else mask

    @cached_property
    def projector(self) -> Projector:
        """The Radon transform, resampled to the bins."""
        return ResampledProjector(self.radon, self._response, self.sinogram.shape)

    def build_matrix(self, points: FloatArray, side: float = 1.0) -> sparse.sparray:
        """Build the matrix from unit masses, on squares of this `side` at `points`, to the flattened views."""
        return self._response @ super().build_matrix(points, side)

    @cached_property
    def _response(self) -> sparse.csr_array:
        """The matrix from the unit bins of all views to the measured ones."""
        unit_count, (view_count, bin_count) = self.geometry.bin_count, self.sinogram.shape
        centers, widths = (self.centers + self.geometry.center).reshape(-1, 1), self.widths.reshape(-1, 1)
        radius = int(min(float(widths.max()) / 2 + BIN_CDF_RADIUS + 1, unit_count))
        columns = np.rint(centers).astype(int) + np.arange(-radius, radius + 1)
        lower, upper = (
            BIN_CDF(np.clip(centers + sign * widths / 2 - columns, -BIN_CDF_RADIUS, BIN_CDF_RADIUS))
            for sign in (-1, 1)
        )
        weights = (upper - lower) / widths
        rows, offsets = np.nonzero((weights != 0) & (columns >= 0) & (columns < unit_count))
        indices = rows, columns[rows, offsets] + rows // bin_count * unit_count
        return sparse.csr_array((weights[rows, offsets], indices), (len(centers), view_count * unit_count))

    def _compute_rms_difference(self) -> float:
        """Exclude bins that lie so far apart that even a smooth view has large differences."""
        return compute_rms_difference(
            np.where(self.bin_spacings < MAX_FINE_SPACING, self.measured_sinogram, np.nan), self.centers
        )

    def _count_merged_bins(self, factor: int) -> int:
        return max(1, min(round(factor / self.bin_spacings.max()), self.sinogram.shape[1] // 2))

    def _downsample_geometry(self, factor: int) -> Self:
        centers, widths, spacings = (
            self.merge_bins(values, factor) / factor**2
            for values in (self.centers, self.widths, self.bin_spacings)
        )
        # A uniform bin of this width has the variance of the merged ones.
        widths = np.sqrt(widths**2 + (self._count_merged_bins(factor) ** 2 - 1) * spacings**2)
        return replace(self, geometry=self.geometry.downsample(factor), centers=centers, widths=widths)


def map_view_coordinates(
    data: ProjectionData, offsets: FloatArray, magnifications: FloatArray
) -> ProfileData:
    """Replace each view's coordinate r by (r − offset) / magnification, without changing the values."""
    return ProfileData(
        data.sinogram,
        data.geometry,
        data.noise,
        data.relative_variances,
        centers=(data.bin_centers - offsets[:, None]) / magnifications[:, None],
        widths=data.bin_widths / magnifications[:, None],
    )
