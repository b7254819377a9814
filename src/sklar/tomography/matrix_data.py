"""Measurements whose geometry is a matrix, such as line integrals along arbitrary chords."""

from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicHermiteSpline

from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import compute_pixel_centers, make_centered_grid
from sklar.tomography.measurements import Measurements, Projector
from sklar.values import frozen

#: With fewer values, the data do not resolve edges or more than a few peaks.
MIN_DENSE_VALUE_COUNT = 128
CATMULL_ROM_KERNEL = CubicHermiteSpline([0, 1, 2], [1, 0, 0], [0, -0.5, 0])
PILOT_ITERATIONS, PILOT_PIXEL_COUNT = 30, 1000


@frozen
class MatrixGeometry:
    """A `matrix` of shape (value, pixel), with entries of order 1. It is a projector, and frames share it."""

    matrix: sparse.csr_array
    support: BoolArray
    pixel_size: float
    _coarse_geometries: dict[int, MatrixGeometry] = field(default_factory=dict, init=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.support.shape[0], self.support.shape[1]

    @cached_property
    def transpose(self) -> sparse.csr_array:
        """The matrix of shape (pixel, value)."""
        return sparse.csr_array(self.matrix.T)

    @cached_property
    def magnitudes(self) -> MatrixGeometry:
        """The geometry with the absolute values of the matrix."""
        return replace(self, matrix=abs(self.matrix))

    @cached_property
    def is_nonnegative_row(self) -> BoolArray:
        """The mask of values to which no pixel contributes negatively."""
        return self.matrix.min(axis=1).toarray() >= 0

    def forward(self, image: FloatArray) -> FloatArray:
        """Predict the values of `image`, as one row."""
        return (self.matrix @ image.ravel())[None]

    def backward(self, values: FloatArray) -> FloatArray:
        """Apply the adjoint of `forward`."""
        return (self.transpose @ values.ravel()).reshape(self.shape)

    def downsample(self, factor: int) -> MatrixGeometry:
        """Return the geometry of pixels `factor` times as wide, between which the image is bicubic."""
        if factor not in self._coarse_geometries:
            vertical, horizontal = (_build_cubic_interpolator(side, factor) for side in self.shape)
            matrix = (
                self.matrix @ sparse.kron(sparse.csr_array(vertical), horizontal, format="csr") / factor**2
            )
            support = abs(vertical.T) @ self.support @ abs(horizontal) > 0
            self._coarse_geometries[factor] = MatrixGeometry(matrix, support, self.pixel_size * factor)
        return self._coarse_geometries[factor]


def _build_cubic_interpolator(length: int, factor: int) -> FloatArray:
    """Build the matrix from a concentric grid with `factor` times the spacing to one of `length` points."""
    nodes = make_centered_grid(-(-length // factor))
    distances = np.abs(np.clip(make_centered_grid(length) / factor, nodes[0], nodes[-1])[:, None] - nodes)
    weights = CATMULL_ROM_KERNEL(np.minimum(distances, 2))
    return weights / weights.sum(axis=1, keepdims=True)


@frozen
class MatrixData(Measurements):
    """One row of values. The object's moments come from a rough non-negative reconstruction."""

    geometry: MatrixGeometry

    @property
    def projector(self) -> Projector:
        """The matrix."""
        return self.geometry

    def build_matrix(self, points: FloatArray, side: float = 1.0) -> sparse.sparray:
        """Select the matrix's column for the pixel that holds each of `points`, whatever the `side`."""
        row_count, column_count = self.geometry.shape
        columns, rows = (
            np.rint(points * [1, -1] + [(column_count - 1) / 2, (row_count - 1) / 2]).astype(int).T
        )
        return self.geometry.transpose[rows * column_count + columns].T

    def downsample(self, factor: int) -> Self:
        """Merge `factor` pixels along each side into one that holds their mass. The values do not change."""
        return self if factor == 1 else replace(self, geometry=self.geometry.downsample(factor))

    @property
    def support(self) -> BoolArray:
        """The mask of pixels inside the boundary."""
        return self.geometry.support

    @property
    def boundary_mask(self) -> BoolArray:
        """The mask of pixels inside the boundary."""
        return self.geometry.support

    @property
    def is_sparsely_sampled(self) -> bool:
        """Whether there are too few values to resolve edges or more than a few peaks."""
        return self.sinogram.size < MIN_DENSE_VALUE_COUNT

    @cached_property
    def rays_per_pixel(self) -> float:
        """The mean sum of a column's magnitudes."""
        return float(self.geometry.magnitudes.matrix.sum() / self.support.sum())

    @property
    def has_positive_mass(self) -> bool:
        """Whether the values correlate with those of a uniform image by over three standard errors."""
        template = self.geometry.forward(self.support.astype(float)) / self.standard_errors
        score = np.sum(template * self.sinogram / self.standard_errors)
        return bool(score > 3 * np.linalg.norm(template) and self._pilot[1].any())

    @cached_property
    def has_negative_signal(self) -> bool:
        """Whether a value that only adds pixels is more negative than noise explains."""
        return bool(
            np.any(
                self.geometry.is_nonnegative_row
                & (self.sinogram < -4 * self.standard_errors - 0.02 * self.peak_value)
            )
        )

    @cached_property
    def mass(self) -> float:
        """The sum of the rough reconstruction."""
        return float(self._pilot[1].sum())

    @cached_property
    def centroid(self) -> FloatArray:
        """The centre of mass of the rough reconstruction."""
        if self.mass <= 0:
            raise ValueError("This method fits a density, so it needs signals whose sum is positive.")
        return self._pilot[1] @ self._pilot[0] / self.mass

    @cached_property
    def covariance(self) -> FloatArray:
        """The covariance matrix of the rough reconstruction."""
        offsets = self._pilot[0] - self.centroid
        return offsets.T * self._pilot[1] @ offsets / self.mass + np.eye(2)

    @cached_property
    def rms_radius(self) -> float:
        """The square root of the mean of the variances of x and y."""
        return float(np.sqrt(self.covariance.trace() / 2))

    @cached_property
    def _pilot(self) -> tuple[FloatArray, FloatArray]:
        """The centres of the measured coarse pixels, and their masses after a few MLEM iterations."""
        factor = int(np.ceil(np.sqrt(self.support.sum() / PILOT_PIXEL_COUNT)))
        geometry, weights = self.geometry.downsample(factor).magnitudes, self.weighted_projector.weights
        values, sensitivities = weights * np.maximum(self.sinogram, 0), geometry.backward(weights)
        is_covered = sensitivities > 0
        image, sensitivities = is_covered.astype(float), np.where(is_covered, sensitivities, 1)
        for _ in range(PILOT_ITERATIONS):
            image *= geometry.backward(values / (geometry.forward(image) + 1e-12)) / sensitivities
        return compute_pixel_centers(geometry.shape)[is_covered] * factor, image[is_covered]
