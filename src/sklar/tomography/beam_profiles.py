"""Beam profiles as parallel views of normalised phase space, in which the beam is roughly round.

A monitor behind the transfer matrix R measures R₁₁ x + R₁₂ x′: a view of (x, x′) with its own direction and scale.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.measurements import mask_uninformative_values, split_variances
from sklar.tomography.preprocessing.noise import estimate_heteroscedastic_variances, estimate_masked_noise
from sklar.tomography.profile_data import ProfileData
from sklar.tomography.validation import validate_finite_array, validate_masked_array, validate_noise
from sklar.values import frozen

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 5, 100_000
PIXELS_PER_STD = 7.0
MIN_HALF_WIDTH, MAX_HALF_WIDTH = 7.0, 16.0  # of the image, in the rough standard deviations
#: The image covers a halo up to this radius, and up to this multiple of the radius of the scans.
MAX_HALO_RADIUS, MAX_HALO_EXTRAPOLATION = 10.0, 1.5
MOMENT_THRESHOLD = 0.05  # as a fraction of a profile's height
MIN_EIGENVALUE_RATIO = 1e-3
#: The sampling variance of the logarithm of a noise estimate, times the sample count.
LOG_NOISE_VARIANCE_PER_SAMPLE = 2.0


class ProfileSummary(NamedTuple):
    """Rough statistics of a profile above its baseline. `radius` is the largest distance of signal from `mean`."""

    integral: float
    mean: float
    std: float
    radius: float


@frozen
class Profile:
    """Samples at increasing `positions`, with NaN where masked. Each averages over `width`. `errors` may be NaN."""

    values: FloatArray
    positions: FloatArray
    errors: FloatArray
    width: float

    @classmethod
    def from_arguments(
        cls, index: int, values: ArrayLike, positions: ArrayLike, noise: ArrayLike | None, width: float | None
    ) -> Self:
        """Validate and sort the profile at this `index` of the public arguments."""
        samples = validate_masked_array(values, f"profiles[{index}]")
        nodes = validate_finite_array(positions, f"positions[{index}]")
        if samples.ndim != 1 or nodes.shape != samples.shape:
            raise ValueError(
                f"profiles[{index}] has shape {samples.shape}, but positions[{index}] has {nodes.shape}: they must "
                "be vectors of one length."
            )
        if len(samples) > MAX_SAMPLE_COUNT:
            raise ValueError(
                f"profiles[{index}] has {len(samples):,} values, and the limit is {MAX_SAMPLE_COUNT:,}."
            )
        errors, order = validate_noise(noise, samples.shape), np.argsort(nodes)
        samples = mask_uninformative_values(samples, errors)
        if (count := np.isfinite(samples).sum()) < MIN_SAMPLE_COUNT:
            raise ValueError(f"profiles[{index}] needs at least {MIN_SAMPLE_COUNT} values, but has {count}.")
        if not (steps := np.diff(nodes[order])).all():
            raise ValueError(
                f"positions[{index}] repeats {nodes[order][steps.argmin()]:g}: average the values there."
            )
        errors = np.broadcast_to(np.nan if errors is None else errors, samples.shape)
        return cls(
            samples[order], nodes[order], errors[order], float(steps.min()) if width is None else width
        )

    @property
    def filled_values(self) -> FloatArray:
        """The values, interpolated where they are masked."""
        is_measured = ~np.isnan(self.values)
        return np.interp(self.positions, self.positions[is_measured], self.values[is_measured])

    def estimate_noise(self) -> float:
        """Estimate the standard deviation of independent noise."""
        scale = np.nanmax(np.abs(self.values)) or 1
        nodes = self.positions[None] / np.diff(self.positions).mean()
        return scale * estimate_masked_noise(self.values[None] / scale, np.ones(nodes.shape, bool), nodes)

    def compute_summary(self, index: int) -> ProfileSummary:
        """Compute moments that a background and noise do not dominate."""
        window, end_length = 1 + 2 * (len(self.values) // 100), max(1, len(self.values) // 20)
        smoothed = ndimage.uniform_filter1d(self.filled_values, window)
        heights = smoothed - min(np.median(smoothed[:end_length]), np.median(smoothed[-end_length:]))
        if heights.max() <= -heights.min():
            raise ValueError(
                f"profiles[{index}] has no positive peak. If its polarity is negative, negate it."
            )
        noise_threshold = min(4 * self.estimate_noise() / np.sqrt(window), heights.max() / 2)
        spacings = np.gradient(self.positions)
        weights = heights * spacings * (heights > max(MOMENT_THRESHOLD * heights.max(), noise_threshold))
        mean = np.average(self.positions, weights=weights)
        std = np.sqrt(np.average((self.positions - mean) ** 2 + spacings**2 / 12, weights=weights))
        radius = np.abs(self.positions - mean)[heights > max(noise_threshold, heights.max() / 500)].max()
        return ProfileSummary(weights.sum(), float(mean), std, radius)

    def merge_samples(self, max_spacing: float) -> Profile:
        """Average as many consecutive samples as fit in `max_spacing`."""
        size = int(
            min(max_spacing / float(np.diff(self.positions).max()), len(self.values) / MIN_SAMPLE_COUNT)
        )
        if size < 2:
            return self
        values, filled, positions, errors = (
            array[: len(array) // size * size].reshape(-1, size)
            for array in (self.values, self.filled_values, self.positions, self.errors)
        )
        counts = np.isfinite(values).sum(axis=1)
        merged_errors = np.hypot.reduce(np.where(np.isnan(values), 0, errors), axis=1) / np.maximum(counts, 1)
        width = np.sqrt(self.width**2 + 12 * positions.var(axis=1).mean())
        return Profile(
            np.where(counts, filled.mean(axis=1), np.nan), positions.mean(axis=1), merged_errors, width
        )


@frozen
class NormalizedViews:
    """Profiles as `data`. A point p of its image is at `origin` + `transform` p in (x, x′).

    A value of `data` is the profile's divided by its `value_units`, and a pixel is `length_units` long on its monitor.
    """

    data: ProfileData
    origin: FloatArray
    transform: FloatArray
    value_units: FloatArray
    length_units: FloatArray

    @classmethod
    def from_profiles(cls, profiles: Sequence[Profile], rows: FloatArray, has_free_gains: bool) -> Self:
        """Convert `profiles` whose monitors measure `rows` · (x, x′)."""
        integrals, means, stds, radii = np.array([p.compute_summary(i) for i, p in enumerate(profiles)]).T
        transform = _fit_beam_ellipse(rows / stds[:, None])
        vectors = rows @ transform
        length_units = np.hypot(*vectors.T)
        # Least squares in pixels, as for the offsets, so that the corrected beam is centred in the image.
        origin = transform @ np.linalg.lstsq(vectors / length_units[:, None], means / length_units)[0]
        value_units = (
            (integrals if has_free_gains else integrals.mean()) / length_units / (2.5 * PIXELS_PER_STD)
        )
        merged = [
            profile.merge_samples(1.5 * unit) for profile, unit in zip(profiles, length_units, strict=True)
        ]
        centers = (_stack_positions(merged) - (rows @ origin)[:, None]) / length_units[:, None]
        values = _stack_rows([profile.values for profile in merged], np.nan) / value_units[:, None]
        filled = _stack_rows([profile.filled_values for profile in merged], 0.0) / value_units[:, None]
        variances = np.where(
            np.isnan(values), np.inf, _estimate_variances(merged, values, centers, value_units)
        )
        side = _choose_side_length(
            np.max(radii / stds), np.median(np.ptp(centers, axis=1)) / 2 / PIXELS_PER_STD
        )
        angles = np.arctan2(vectors[:, 1], vectors[:, 0])
        geometry = ScanGeometry(angles, 2 * side, (side, side), side - 0.5)
        widths = np.maximum([[p.width] for p in merged] / length_units[:, None], 1e-3) * np.ones(values.shape)
        data = ProfileData(filled, geometry, *split_variances(variances), centers=centers, widths=widths)
        return cls(data, origin, transform, value_units, length_units)


def _fit_beam_ellipse(rows: FloatArray) -> FloatArray:
    """Fit a covariance under which the views along `rows` have unit variance. Return a pixel's axes."""
    scales = np.abs(rows).max(axis=0) + np.finfo(float).tiny
    directions, factor = np.linalg.qr(rows / scales)
    u, v = directions.T
    (uu, uv, vv), _, rank, _ = np.linalg.lstsq(
        np.column_stack([u * u, 2 * u * v, v * v]), np.ones(len(rows)), 1e-9
    )
    if rank < 3 or np.linalg.cond(factor) > 1e9:
        raise ValueError(
            "transfer_matrices must give three different ratios R12 / R11, since fewer do not determine the "
            "emittance."
        )
    eigenvalues, eigenvectors = np.linalg.eigh([[uu, uv], [uv, vv]])
    root = np.linalg.solve(
        factor, eigenvectors * np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE_RATIO * eigenvalues[1]))
    )
    return np.linalg.cholesky(root @ root.T) / scales[:, None] / PIXELS_PER_STD


def _choose_side_length(signal_radius: float, scan_radius: float) -> int:
    """Cover the signal, and a halo below the noise if the scans are wide. The radii are in standard deviations."""
    half_width = max(1.3 * signal_radius, min(MAX_HALO_EXTRAPOLATION * scan_radius, MAX_HALO_RADIUS))
    return 2 * int(PIXELS_PER_STD * np.clip(half_width, MIN_HALF_WIDTH, MAX_HALF_WIDTH))


def _stack_rows(rows: Sequence[FloatArray], fill_value: float) -> FloatArray:
    length = max(map(len, rows))
    return np.array([np.pad(row, (0, length - len(row)), constant_values=fill_value) for row in rows])


def _stack_positions(profiles: Sequence[Profile]) -> FloatArray:
    """Continue shorter profiles' positions with their last spacing."""
    indices, rows = np.arange(max(len(p.positions) for p in profiles)), []
    for positions in (profile.positions for profile in profiles):
        rows.append(
            np.r_[positions, positions[-1] + (positions[-1] - positions[-2]) * (1 + indices)][indices]
        )
    return np.array(rows)


def _estimate_variances(
    profiles: Sequence[Profile], values: FloatArray, centers: FloatArray, value_units: FloatArray
) -> FloatArray:
    """Return the given variances of `values`, or else a level for each profile, which may grow with the signal."""
    errors = _stack_rows([profile.errors for profile in profiles], 0) / value_units[:, None]
    if not np.isnan(errors[~np.isnan(values)]).any():
        return errors**2
    log_levels = np.log(np.maximum([profile.estimate_noise() for profile in profiles], 1e-9 * value_units))
    # Short profiles give poor estimates, so they are shrunk as far as their scatter is sampling error.
    sampling_variances = LOG_NOISE_VARIANCE_PER_SAMPLE / np.isfinite(values).sum(axis=1)
    excess_variance = max(log_levels.var(ddof=1) - sampling_variances.mean(), 0)
    log_levels += (
        (log_levels.mean() - log_levels) * sampling_variances / (sampling_variances + excess_variance)
    )
    variances = (np.exp(log_levels) / value_units)[:, None] ** 2
    count_variances = estimate_heteroscedastic_variances(values, centers)
    return variances if count_variances is None else np.maximum(variances, count_variances)
