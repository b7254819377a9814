"""Coordinates of the image pixels and the detector bins.

A view at angle θ measures along r = x cos θ + y sin θ, with x to the right and y up. The rotation axis passes
through the centre of the image. Bins are as wide as pixels.
"""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.validation import (
    ShapeLike,
    validate_angles,
    validate_count,
    validate_finite_array,
    validate_image_shape,
    validate_pixel_size,
)
from sklar.values import frozen

ANGLE_TOLERANCE = 1e-6  # radians; closer angles are the same direction
MAX_ANGULAR_GAP = np.pi / 9  # a wider gap between views is a missing wedge


def make_centered_grid(length: int) -> FloatArray:
    """Return `length` coordinates with unit spacing, symmetric about zero."""
    return np.arange(length) - (length - 1) / 2


def compute_pixel_centers(shape: tuple[int, int]) -> FloatArray:
    """Return the (x, y) coordinates of the pixels, with shape (rows, columns, 2), in pixels."""
    return np.stack(np.meshgrid(make_centered_grid(shape[1]), -make_centered_grid(shape[0])), axis=-1)


def compute_pixel_coordinates(
    extent: tuple[float, float, float, float], shape: tuple[int, ...]
) -> tuple[FloatArray, FloatArray]:
    """Return x and y at each pixel of an image whose left, right, bottom and top coordinates are `extent`."""
    left, right, bottom, top = extent
    x = (left + right) / 2 + make_centered_grid(shape[1]) * ((right - left) / shape[1])
    y = (bottom + top) / 2 - make_centered_grid(shape[0]) * ((top - bottom) / shape[0])
    return np.meshgrid(x, y)


def compute_subpixel_offsets(subdivisions: int) -> FloatArray:
    """Return the centres of a pixel's subpixels relative to its own, with shape (subdivisions², 2)."""
    return compute_pixel_centers((subdivisions, subdivisions)).reshape(-1, 2) / subdivisions


def resample_image(image: FloatArray, shape: tuple[int, ...], spacing: float, order: int = 1) -> FloatArray:
    """Interpolate onto a concentric grid whose pixels are `spacing` times as wide, by a spline of `order`."""
    offset = (np.array(image.shape) - 1 - spacing * (np.array(shape) - 1)) / 2
    return ndimage.affine_transform(image, np.eye(2) * spacing, offset, shape, order=order, mode="nearest")


def to_unit_vectors(angles: FloatArray) -> FloatArray:
    """Return (cos θ, sin θ) for each angle, exact at multiples of π/2."""
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.where(np.abs(vectors) < 1e-15, 0.0, vectors)


@frozen
class ScanGeometry:
    """The geometry of a parallel-beam scan. `center` is the axis as a bin index; lengths are in pixels."""

    angles: FloatArray
    bin_count: int
    shape: tuple[int, int]
    center: float
    pixel_size: float = 1.0

    @classmethod
    def from_arguments(
        cls,
        angles: ArrayLike,
        bins: int | None,
        shape: ShapeLike | None = None,
        center: float | None = None,
        pixel_size: float = 1.0,
    ) -> Self:
        """Validate the public arguments. Either of `bins` and `shape` may be None, and then follows the other."""
        if bins is None:
            bins = max(validate_image_shape(shape))
        bins = validate_count(bins, "The number of bins")
        axis = validate_finite_array((bins - 1) / 2 if center is None else center, "center")
        if axis.ndim or not -0.5 <= axis <= bins - 0.5:
            raise ValueError(f"center must be a position on the detector, 0 to {bins - 1}, not {center!r}.")
        shape = validate_image_shape(bins if shape is None else shape)
        return cls(validate_angles(angles).copy(), bins, shape, float(axis), validate_pixel_size(pixel_size))

    @cached_property
    def directions(self) -> FloatArray:
        """(cos θ, sin θ) for each view."""
        return to_unit_vectors(self.angles)

    @property
    def bin_centers(self) -> FloatArray:
        """The coordinate r of each bin's centre."""
        return np.arange(self.bin_count) - self.center

    @property
    def bin_edges(self) -> FloatArray:
        """The coordinate r of the bins' edges."""
        return np.arange(self.bin_count + 1) - 0.5 - self.center

    @property
    def detector_radius(self) -> float:
        """The distance from the axis to the farther end of the detector."""
        return max(self.center, self.bin_count - 1 - self.center) + 0.5

    def compute_angular_gaps(self, period: float = np.pi) -> FloatArray:
        """Return the angles between adjacent distinct views, modulo `period`."""
        gaps = self._sort_angles(period)[1]
        return gaps[gaps > ANGLE_TOLERANCE]

    @property
    def max_angular_gap(self) -> float:
        """The largest angle between adjacent directions."""
        return float(self.compute_angular_gaps().max())

    @property
    def direction_count(self) -> int:
        """The number of distinct directions: repeated and opposite views count once."""
        return len(self.compute_angular_gaps())

    @cached_property
    def is_densely_sampled(self) -> bool:
        """Whether there are enough directions for filtered backprojection, with no missing wedge."""
        min_direction_count = min(max(self.bin_count / 2, 32), 90)
        return self.direction_count >= min_direction_count and self.max_angular_gap <= MAX_ANGULAR_GAP

    @property
    def is_full_turn(self) -> bool:
        """Whether the views cover 360° densely, so that each has a nearly opposite one."""
        return bool(self.compute_angular_gaps(2 * np.pi).max() < np.pi / 8)

    def compute_view_weights(self, period: float = np.pi) -> FloatArray:
        """Return angular quadrature weights that sum to one. Repeated views divide their weight equally."""
        order, gaps = self._sort_angles(period)
        ends_group = gaps > ANGLE_TOLERANCE
        group_indices = (np.cumsum(ends_group) - ends_group) % ends_group.sum()
        spans = gaps[ends_group]
        # Uncapped, the weight of a missing wedge would go to the two adjacent views and cause streak artefacts.
        spans = np.minimum(spans, max(period / 18, 4 * float(np.median(spans))))
        group_weights = (spans + np.roll(spans, 1)) / np.bincount(group_indices)
        weights = np.empty(len(order))
        weights[order] = group_weights[group_indices]
        return weights / weights.sum()

    @cached_property
    def field_of_view(self) -> BoolArray:
        """The mask of pixels within `detector_radius` in every view: with many views, a disc."""
        y, x = (make_centered_grid(side) for side in self.shape)
        if self.max_angular_gap < np.pi / 45:
            return np.abs(x) < np.sqrt(np.maximum(self.detector_radius**2 - y**2, 0))[:, None]
        cos, sin = self.directions[:: max(1, len(self.angles) // 90)].T
        cos = np.where(cos == 0, 1e-15, cos)
        midpoints, half_widths = np.outer(y, sin / cos), self.detector_radius / np.abs(cos)
        left, right = (midpoints - half_widths).max(axis=1), (midpoints + half_widths).min(axis=1)
        return (x > left[:, None]) & (x < right[:, None])

    def downsample(self, factor: int) -> ScanGeometry:
        """Merge every `factor` bins, and pixels along each side, into one. Remaining bins are dropped."""
        rows, columns = (-(-side // factor) for side in self.shape)
        center = (self.center + 0.5) / factor - 0.5
        bin_count = self.bin_count // factor
        return ScanGeometry(self.angles, bin_count, (rows, columns), center, self.pixel_size * factor)

    def _sort_angles(self, period: float) -> tuple[IntArray, FloatArray]:
        """Return the indices that sort the angles modulo `period`, and the gap after each sorted angle."""
        wrapped = self.angles % period
        order = np.argsort(wrapped)
        return order, np.diff(wrapped[order], append=wrapped[order[0]] + period)


def list_detector_sides(
    sinogram: FloatArray, geometry: ScanGeometry, only_far_side: bool
) -> list[FloatArray]:
    """Return the views with their bins ordered from each end of the detector, or from the one far from the axis."""
    sides = [sinogram, sinogram[:, ::-1]]
    return [sides[int(geometry.center < geometry.bin_count / 2)]] if only_far_side else sides
