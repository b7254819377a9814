"""Fan-beam scans, and their rebinning to parallel views.

In the view at β the source is at D (sin β, −cos β), and the bins run along (cos β, sin β). The ray at the angle γ
from the central one is the parallel ray θ = β − γ, r = D sin γ.
"""

from typing import Literal

import numpy as np
from scipy import ndimage

from sklar.core.validation import validate_choice, validate_positive
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.geometry import ANGLE_TOLERANCE, ScanGeometry, make_centered_grid
from sklar.values import frozen

MAX_FAN_ANGLE = np.deg2rad(80)  # from the central ray
MAX_INTERPOLATED_STEPS = 3.5  # a wider gap between source angles, in typical steps, is not interpolated
AXIS_SEARCH_POINT_COUNT, AXIS_VIEW_COUNT = 33, 48
MAX_AXIS_MISMATCH = 0.2  # the variance of the difference of opposite rays, relative to that of unrelated rays
MIN_AXIS_OFFSET = 0.15  # bins


@frozen
class FanBeam:
    """The geometry of a fan-beam scanner, for the `fan` argument of `reconstruct`.

    Lengths are in the unit of `pixel_size`, which is then the width of a bin on the detector.

    Args:
        source_distance: The distance from the source to the rotation axis.
        detector_distance: The distance from the source to the detector.
        detector: `"flat"` for equally spaced bins on a line, or `"curved"` for bins on an arc about the source.

    Raises:
        ValueError: If a distance is not positive, the detector is nearer than the axis, or `detector` is unknown.
    """

    source_distance: float
    detector_distance: float
    detector: Literal["flat", "curved"] = "flat"

    def __post_init__(self) -> None:
        for name in ("source_distance", "detector_distance"):
            object.__setattr__(self, name, validate_positive(getattr(self, name), name))
        validate_choice(self.detector, "detector", ("flat", "curved"))
        if self.detector_distance < self.source_distance:
            raise ValueError(
                f"detector_distance={self.detector_distance:g} is below source_distance={self.source_distance:g}. "
                "Both are measured from the source: add source_distance to a distance from the axis."
            )

    @property
    def magnification(self) -> float:
        """The width of a bin divided by that of a pixel of the image."""
        return self.detector_distance / self.source_distance


def rebin_to_parallel(
    sinogram: FloatArray, weights: FloatArray, geometry: ScanGeometry, fan: FanBeam
) -> tuple[FloatArray, FloatArray, ScanGeometry]:
    """Resample a fan-beam scan to half a turn of parallel views, averaging the two measurements of each line.

    Args:
        sinogram: Finite values of shape `(view, bin)`.
        weights: The inverse variance of each value, which is zero where it is masked.
        geometry: The source angles, the central ray's bin, and the width of a bin on the detector.
        fan: The scanner.

    Returns:
        The views, with NaN for lines that were not measured; their inverse variances; and their geometry.
    """
    orbit, radius = _SourceOrbit(geometry.angles), fan.detector_distance / geometry.pixel_size
    max_fan_angle = float(_to_fan_angles(np.array(geometry.detector_radius - 0.5), radius, fan))
    r = make_centered_grid(2 * int(radius * np.sin(max_fan_angle)) + 1)
    fan_angles = np.arcsin(r / radius)
    positions = geometry.center + _to_detector_positions(fan_angles, radius, fan)
    # A weight that falls to zero at the detector's ends hides any mismatch between the two sides of an offset scan.
    end_distances = np.minimum(positions + 0.5, geometry.bin_count - 0.5 - positions)
    coverage = np.clip(end_distances / (0.05 * geometry.bin_count), 0, 1)
    columns = _interpolate_cubic(orbit.sort_views(sinogram).T, positions[:, None]).T
    column_weights = orbit.sort_views(weights).take(np.rint(positions).astype(int), axis=1, mode="clip")

    angles = np.linspace(0, 2 * np.pi, 2 * max(1, round(np.pi / orbit.step)), endpoint=False)
    indices, is_covered = orbit.locate_angles(angles[:, None] + fan_angles)
    values = _interpolate_cubic(columns, indices)
    precisions = np.take_along_axis(column_weights, np.rint(indices).astype(int), axis=0) * is_covered

    def add_opposite_rays(rays: FloatArray) -> FloatArray:
        return rays[: len(rays) // 2] + rays[len(rays) // 2 :, ::-1]

    shares = precisions * coverage
    total_shares = add_opposite_rays(shares)
    views = add_opposite_rays(shares * values) / np.where(total_shares > 0, total_shares, np.nan)
    pixel_size = geometry.pixel_size / fan.magnification
    parallel = ScanGeometry(angles[: len(views)], len(r), geometry.shape, (len(r) - 1) / 2, pixel_size)
    return views, add_opposite_rays(precisions * (coverage > 0)), parallel


def estimate_fan_center(sinogram: FloatArray, geometry: ScanGeometry, fan: FanBeam) -> float:
    """Find the central ray's bin, as that at which the lines that are measured twice agree best."""
    orbit, radius = _SourceOrbit(geometry.angles), fan.detector_distance / geometry.pixel_size
    views = ndimage.gaussian_filter1d(orbit.sort_views(sinogram), 1.5)
    view_indices = orbit.select_redundant_views(AXIS_VIEW_COUNT)
    bins = np.arange(0, geometry.bin_count, -(-geometry.bin_count // 128))
    rays = views[view_indices][:, bins]

    def compute_mismatch(center: float) -> float:
        fan_angles = _to_fan_angles(bins - center, radius, fan, validate=False)
        indices, is_valid = orbit.locate_angles(orbit.angles[view_indices, None] + np.pi - 2 * fan_angles)
        mirror_bins = np.broadcast_to(2 * center - bins, indices.shape)
        is_valid &= (mirror_bins >= 0) & (mirror_bins <= geometry.bin_count - 1)
        if is_valid.sum() < len(bins):
            return np.inf
        opposite = ndimage.map_coordinates(views, [indices[is_valid], mirror_bins[is_valid]], order=1)
        variance = opposite.var() + rays[is_valid].var()
        return (
            float(np.mean((opposite - rays[is_valid]) ** 2) / variance) if variance > min_variance else np.inf
        )

    min_variance = 1e-3 * rays.var()
    center, span, count = geometry.center, 0.47 * geometry.bin_count, AXIS_SEARCH_POINT_COUNT
    while span > 0.02:
        candidates = center + np.linspace(-span, span, count)
        center, span, count = min(candidates, key=compute_mismatch), 2 * span / (count - 1), 7
    mismatch = compute_mismatch(center)
    is_significant = mismatch < min(MAX_AXIS_MISMATCH, 0.95 * compute_mismatch(geometry.center))
    return (
        round(center, 2)
        if is_significant and abs(center - geometry.center) > MIN_AXIS_OFFSET
        else geometry.center
    )


def _to_fan_angles(positions: FloatArray, radius: float, fan: FanBeam, validate: bool = True) -> FloatArray:
    """Convert distances from the central ray to angles γ. `radius` is the detector's distance, all in bins."""
    angles = np.arctan(positions / radius) if fan.detector == "flat" else positions / radius
    if validate and np.abs(angles).max() > MAX_FAN_ANGLE:
        raise ValueError(
            f"With detector_distance={fan.detector_distance:g}, the fan reaches "
            f"{np.degrees(np.abs(angles).max()):.3g}° from its central ray, and the limit is "
            f"{np.degrees(MAX_FAN_ANGLE):g}°. Set pixel_size to the width of a bin, in the unit of the distances."
        )
    return angles


def _to_detector_positions(fan_angles: FloatArray, radius: float, fan: FanBeam) -> FloatArray:
    return radius * (np.tan(fan_angles) if fan.detector == "flat" else fan_angles)


def _interpolate_cubic(rows: FloatArray, indices: FloatArray) -> FloatArray:
    """Interpolate each column of `rows` at its fractional row `indices`, by a Catmull-Rom spline."""
    floors = np.floor(indices).astype(int)
    t, columns = indices - floors, np.arange(rows.shape[1])
    a, b, c, d = (rows[np.clip(floors + k, 0, len(rows) - 1), columns] for k in (-1, 0, 1, 2))
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


class _SourceOrbit:
    """The distinct source angles in ascending order, starting after the widest gap, and continued if they close."""

    def __init__(self, angles: FloatArray) -> None:
        wrapped = np.sort(angles % (2 * np.pi))
        gaps = np.diff(wrapped, append=wrapped[0] + 2 * np.pi)
        self._start = wrapped[gaps.argmax()] + gaps.max() / 2
        relative = (angles - self._start) % (2 * np.pi)
        self._order = np.argsort(relative)
        self._first_indices = np.flatnonzero(np.diff(relative[self._order], prepend=-1) > ANGLE_TOLERANCE)
        distinct = relative[self._order][self._first_indices] + self._start
        self.step = float(np.median(gaps[gaps > ANGLE_TOLERANCE]))
        self._max_gap = MAX_INTERPOLATED_STEPS * max(self.step, np.quantile(gaps, 0.9))
        overlap = 2 * int(gaps.max() <= self._max_gap)
        turns, self._indices = np.divmod(np.arange(-overlap, len(distinct) + overlap), len(distinct))
        self.angles: FloatArray = distinct[self._indices] + 2 * np.pi * turns

    def sort_views(self, views: FloatArray) -> FloatArray:
        """Return one view for each of `angles`: the mean of those that were measured there."""
        counts = np.diff(self._first_indices, append=len(views))
        return (np.add.reduceat(views[self._order], self._first_indices) / counts[:, None])[self._indices]

    def locate_angles(self, angles: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the fractional index of each angle, and whether views on both sides are near enough."""
        angles = (angles - self._start) % (2 * np.pi) + self._start
        indices = np.interp(angles, self.angles, np.arange(len(self.angles)))
        is_narrow = np.diff(self.angles, append=self.angles[-1]) <= self._max_gap
        is_inside = (angles >= self.angles[0] - self.step / 2) & (angles <= self.angles[-1] + self.step / 2)
        return indices, is_inside & is_narrow[indices.astype(int)]

    def select_redundant_views(self, count: int) -> IntArray:
        """Return up to `count` views, among those with the most rays that are measured again from the other side."""
        last_angle = max(self.angles[-1] - np.pi, self.angles[0] + np.pi / 12)
        return np.unique(np.linspace(0, np.searchsorted(self.angles, last_angle) - 1, count).astype(int))
