"""Cameras among chords, and their relative gains. A camera's chords meet in a pinhole, or are parallel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import linalg

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.chord_geometry import Extent
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.log_smooth import fit_log_smooth_models
from sklar.tomography.methods.mixture import fit_small_mixtures
from sklar.tomography.methods.model_selection import (
    downsample_for_fitting,
    select_by_evidence,
    upsample_estimate,
)
from sklar.values import frozen

MIN_CHORDS_PER_CAMERA, MAX_CAMERA_COUNT = 6, 16
MAX_SEARCH_COUNT = 128  # of chords that are searched for a pinhole, and of points on each
PINHOLE_TOLERANCE = 3e-3  # as a fraction of the image's diagonal
#: The prior standard deviation of a log gain's error: during calibration, and in the posterior of each frame.
CALIBRATION_STD, GAIN_STD = 0.5, 0.15
MAX_ITERATIONS, MAX_STEP, GAIN_TOLERANCE = 6, 0.5, 0.03
MIN_LOG_BAYES_FACTOR = 5.0
#: The iteration diverges past this if no emission explains the signals, as with a spike on one chord.
MAX_GAIN_RATIO = 25.0

#: Maps a gain for each chord to one frame's signals, divided by those gains.
type DataBuilder = Callable[[FloatArray], Measurements]


@frozen
class Cameras:
    """The `pinholes` in homogeneous coordinates relative to `extent`, and each camera's gain."""

    extent: Extent
    pinholes: FloatArray
    gains: FloatArray

    @classmethod
    def from_chords(cls, chords: FloatArray, extent: Extent) -> Self:
        """Find the points in which the most chords meet, one at a time, in the order of their first chords."""
        lines, pinholes = _convert_to_lines(chords, extent), list[FloatArray]()
        # Among many chords, a few meet in some point by chance.
        min_count = max(MIN_CHORDS_PER_CAMERA, len(chords) / (2 * MAX_CAMERA_COUNT))
        for _ in range(MAX_SEARCH_COUNT):
            if len(lines) < min_count or len(pinholes) == MAX_CAMERA_COUNT:
                break
            point, is_member = _find_common_point(lines)
            if is_member.sum() >= min_count:
                pinholes.append(point)
                lines = lines[~is_member]
            else:
                lines = lines[1:]
        return cls(extent, np.reshape(pinholes, (-1, 3)), np.ones(len(pinholes)))

    def assign_chords(self, chords: FloatArray) -> IntArray:
        """Return the index of each chord's camera, or the number of cameras if it has none."""
        distances = np.abs(_convert_to_lines(chords, self.extent) @ self.pinholes.T)
        return np.c_[distances, np.full(len(chords), PINHOLE_TOLERANCE)].argmin(axis=1)

    def get_chord_gains(self, chords: FloatArray) -> FloatArray:
        """Return the gain of each chord's camera, or 1 if it has none."""
        return np.r_[self.gains, 1][self.assign_chords(chords)]

    def attach_gain_errors(
        self, data: Measurements, chords: FloatArray, std: float = GAIN_STD
    ) -> Measurements:
        """Add the gains' relative errors, of standard deviation `std`, to `data` as nuisance parameters."""
        contrasts = np.pad(self._build_contrasts(std), ((0, 0), (0, 1)))[:, self.assign_chords(chords)]
        return replace(data, nuisance_effects=contrasts[:, None] * data.sinogram)

    def update_gains(self, data: Measurements, image: FloatArray, std: float) -> Self:
        """Apply the posterior mean of the errors that `attach_gain_errors` added to `data`, given its `image`."""
        errors = data.estimate_nuisance(image) @ self._build_contrasts(std)
        return self.with_log_gains(np.log(self.gains) - np.log1p(-np.clip(errors, -MAX_STEP, MAX_STEP)))

    def with_log_gains(self, log_gains: FloatArray) -> Self:
        """Return the cameras with these gains, scaled to a geometric mean of 1."""
        return replace(self, gains=np.exp(log_gains - log_gains.mean()))

    def _build_contrasts(self, std: float) -> FloatArray:
        """Build the change in each gain per nuisance parameter. A common change would only scale the image."""
        return std * linalg.null_space(np.ones((1, len(self.gains)))).T


def calibrate_cameras(chords: FloatArray, extent: Extent, frames: Sequence[DataBuilder]) -> Cameras | None:
    """Estimate the cameras' gains as their median over `frames`. Return None unless they clearly differ."""
    cameras = Cameras.from_chords(chords, extent)
    if len(cameras.gains) < 2:
        return None
    gains, log_bayes_factors = zip(*(_fit_gains(cameras, chords, frame) for frame in frames), strict=True)
    if np.median(log_bayes_factors) <= MIN_LOG_BAYES_FACTOR:
        return None
    return cameras.with_log_gains(np.median(np.log(gains), axis=0))


def _fit_gains(cameras: Cameras, chords: FloatArray, build_data: DataBuilder) -> tuple[FloatArray, float]:
    """Return one frame's gains by Gauss-Newton iteration, and their log Bayes factor against equal gains."""
    data = build_data(np.ones(len(chords)))
    if data.has_negative_signal or not data.has_positive_mass:
        return cameras.gains, 0.0
    _, null_log_evidence = _fit_pilot(data)
    for _ in range(MAX_ITERATIONS):
        data = cameras.attach_gain_errors(
            build_data(cameras.get_chord_gains(chords)), chords, CALIBRATION_STD
        )
        image, log_evidence = _fit_pilot(data)
        previous_gains, cameras = cameras.gains, cameras.update_gains(data, image, CALIBRATION_STD)
        if cameras.gains.max() > MAX_GAIN_RATIO * cameras.gains.min():
            return np.ones(len(cameras.gains)), 0.0
        if np.allclose(cameras.gains, previous_gains, rtol=GAIN_TOLERANCE):
            break
    return cameras.gains, log_evidence - null_log_evidence


def _fit_pilot(data: Measurements) -> tuple[FloatArray, float]:
    """Return the image and the log evidence of the best small mixture or log-smooth density."""
    coarse = downsample_for_fitting(data)
    best = select_by_evidence([*fit_small_mixtures(coarse), *fit_log_smooth_models(coarse)])
    log_evidence = best.log_evidence - coarse.nuisance_log_determinant / 2
    return upsample_estimate(best.estimate, coarse, data).image, log_evidence


def _find_common_point(lines: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the point of the first line that lies on the most lines, and the mask of those."""
    points = np.cross(lines[0], lines[1 : MAX_SEARCH_COUNT + 1])
    points /= np.linalg.norm(points, axis=1, keepdims=True) + np.finfo(float).tiny
    is_member = (np.abs(points @ lines.T) < PINHOLE_TOLERANCE) & points.any(axis=1, keepdims=True)
    index = is_member.sum(axis=1).argmax()
    return points[index], is_member[index]


def _convert_to_lines(chords: FloatArray, extent: Extent) -> FloatArray:
    """Convert to rows (a, b, c) with a² + b² = 1, such that a x + b y + c = 0 in diagonals from the image's centre."""
    bounds = np.reshape(extent, (2, 2))
    ends = (chords.reshape(-1, 2, 2) - bounds.mean(axis=1)) / np.linalg.norm(np.diff(bounds))
    lines = np.cross(*np.pad(ends, ((0, 0), (0, 0), (0, 1)), constant_values=1).swapaxes(0, 1))
    return lines / np.hypot(lines[:, :1], lines[:, 1:2])
