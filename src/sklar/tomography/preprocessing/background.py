"""Estimation of the background from the ends of the detector, where the rays miss the object."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import ScanGeometry, list_detector_sides
from sklar.tomography.preprocessing.robust import compute_robust_std

BINS_PER_END_BIN = 50  # each end is this fraction of the detector
CONTRAST_VIEW_COUNT = 64
MIN_OFFSET_RADIUS = 0.65  # from the axis to the far end, in detector widths
# Fractions of the contrast, which is the height of a typical view above its ends:
MAX_END_DIFFERENCE = 0.01
MAX_END_SLOPE = 0.4  # per detector width
MAX_UNDERSHOOT = 0.03
MIN_BACKGROUND = 0.002
MAX_END_SCATTER = 1.5  # of the ends' differences, relative to what noise causes
# Fractions of the views:
MIN_CLEAR_FRACTION, MIN_CONTAINED_FRACTION = 0.3, 0.97


class Background(NamedTuple):
    """The level of the rays that miss the object."""

    #: One value per view, all zero if the level is not significant or cannot be measured.
    levels: FloatArray
    #: The standard error of a level's difference from the others. It is zero if they are all equal.
    standard_error: float
    #: The bins that the object never covers. There are none if it extends beyond the detector.
    is_empty_bin: BoolArray


class _DetectorEnds:
    """The mean of `width` bins at each end of the views that the object may leave empty, as (end, view)."""

    def __init__(self, sinogram: FloatArray, geometry: ScanGeometry, noise: float) -> None:
        self.sinogram, self.noise = sinogram, noise
        self.width = width = max(2, geometry.bin_count // BINS_PER_END_BIN)
        # With an offset axis, the object covers the near end of the detector by design.
        self.is_offset = geometry.detector_radius > MIN_OFFSET_RADIUS * geometry.bin_count
        sides = list_detector_sides(sinogram, geometry, only_far_side=self.is_offset)
        self.means = np.array([side[:, :width].mean(axis=1) for side in sides])
        self.steps = np.array([side[:, width : 2 * width].mean(axis=1) for side in sides]) - self.means
        self.levels = self.means.mean(axis=0)
        stride = -(-len(sinogram) // CONTRAST_VIEW_COUNT)
        heights = np.abs(sinogram[::stride] - self.levels[::stride, None]).max(axis=1)
        self.contrast = float(np.median(heights))
        self.standard_error = noise / np.sqrt(width)
        self.tolerance = 5 * self.standard_error + MAX_END_DIFFERENCE * self.contrast
        self.are_equal = np.ptp(self.means, axis=0) <= self.tolerance
        #: The mask of views whose ends are equal and flat.
        self.is_clear = self.are_equal & (np.abs(self.steps).max(axis=0) <= self.tolerance)

    @cached_property
    def typical_step(self) -> float:
        """The magnitude of the median change from the ends to the bins next to them."""
        return float(abs(np.median(self.steps[:, self.is_clear])))

    @cached_property
    def median_error(self) -> float:
        """The standard error of a median over the clear views."""
        return 1.25 * self.standard_error / np.sqrt(self.is_clear.sum())

    @property
    def are_empty(self) -> bool:
        """Whether the ends of enough views are flat and equal, unlike those of an object wider than the detector."""
        is_clear, contrast = self.is_clear, self.contrast
        if is_clear.mean() < MIN_CLEAR_FRACTION:
            return False
        # In noisy views, a difference between the ends shows only in the aggregate.
        difference = compute_robust_std(np.ptp(self.means[:, is_clear], axis=0))
        max_difference = MAX_END_SCATTER * np.sqrt(2) * self.standard_error + MAX_END_DIFFERENCE * contrast
        max_step = 4 * self.median_error + MAX_END_SLOPE * contrast * self.width / self.sinogram.shape[1]
        if difference > max_difference or self.typical_step > max_step:
            return False
        if is_clear.all():
            return True
        # Ends that an object covers can be flat by chance, but then the views lie on both sides of them.
        excesses = is_clear @ self.sinogram / is_clear.sum() - self.levels[is_clear].mean()
        max_undershoot = 5 * self.median_error * np.sqrt(self.width) + MAX_UNDERSHOOT * contrast
        return bool(min(excesses.max(), -excesses.min()) <= max_undershoot)

    def find_empty_bins(self) -> BoolArray:
        """Extend both ends for as long as the mean of the views, and then each view, stays at the ends' level."""
        sinogram, tolerance = self.sinogram, MIN_BACKGROUND * self.contrast / 2
        mean_residuals = sinogram.mean(axis=0) - self.levels.mean()
        is_flat = np.abs(mean_residuals) <= 4 * self.noise / np.sqrt(len(sinogram)) + tolerance
        residuals = sinogram[:, is_flat] - self.levels[:, None]
        is_flat[is_flat.copy()] = np.abs(residuals).max(axis=0) <= 5 * self.noise + tolerance
        is_flat[: self.width] = is_flat[-self.width :] = True
        return np.logical_and.accumulate(is_flat) | np.logical_and.accumulate(is_flat[::-1])[::-1]


def estimate_background(sinogram: FloatArray, geometry: ScanGeometry, noise: float) -> Background:
    """Estimate each view's background from the detector's ends, if the object leaves them empty."""
    ends = _DetectorEnds(sinogram, geometry, noise)
    background = Background(np.zeros(len(sinogram)), 0.0, np.zeros(geometry.bin_count, bool))
    if not ends.are_empty:
        return background
    clear_levels, min_level = ends.levels[ends.is_clear], MIN_BACKGROUND * ends.contrast
    level = np.median(clear_levels)
    # The tail of a smooth object is low too, but not flat.
    if abs(level) > max(5 * ends.median_error, 5 * ends.typical_step, min_level):
        background = background._replace(levels=np.full(len(sinogram), level))
    is_typical = np.abs(ends.levels - level) <= ends.tolerance + 4 * clear_levels.std()
    if ends.is_offset or np.mean(ends.are_equal & (ends.is_clear | is_typical)) < MIN_CONTAINED_FRACTION:
        return background
    is_empty_bin = ends.find_empty_bins()
    levels = np.where(ends.are_equal, sinogram @ is_empty_bin / is_empty_bin.sum(), level)
    error = noise / np.sqrt(is_empty_bin.sum())
    if np.abs(levels - levels.mean()).max() > 5 * error + 5 * ends.typical_step + 2 * min_level:
        return Background(levels, error, is_empty_bin)
    return background._replace(is_empty_bin=is_empty_bin)
