"""Estimation of instrument faults without a model of the object.

The empty ends of each view show its background and its noise. The views of any object have equal sums, and
centroids and variances that lie on sinusoids, so departures from those show gains, offsets and magnifications.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage
from scipy.special import chdtrc, logsumexp

from sklar.numerics.types import FloatArray
from sklar.tomography.calibration.faults import InstrumentFaults, build_consistent_patterns
from sklar.tomography.calibration.noise_spectrum import compute_periodogram, fit_noise_spectrum
from sklar.tomography.projection_data import ProjectionData

SIGNIFICANCE_LEVEL = 1e-4
CORE_LEVEL = 0.1  # as a fraction of a view's height: the bins above it span its core
# In half-widths of the core: where the tails start, their decay length, and the padding of the moments' window.
TAIL_GAP, TAIL_DECAY_LENGTH, WINDOW_PADDING = 0.2, 0.2, 1.0
MIN_TAIL_LENGTH, MAX_TAIL_LENGTH = 4, 512
MAX_TAIL_REDUCED_CHI_SQUARE = 2.0
# The errors of a view's moments that remain without noise, from faint tails and from binning.
MASS_TOLERANCE, CENTROID_TOLERANCE, BINNING_TOLERANCE = 0.005, 0.015, 0.03
RELATIVE_WIDTH_TOLERANCE = 0.015
INTERPOLATION_TOLERANCE = 0.3  # the relative error of a masked bin's interpolated value
#: Standard deviations in pixels, with prior probabilities: of each view's own offset, and of a common one.
VIEW_OFFSET_PRIOR = {0.15: 0.3, 0.5: 0.5, 1.5: 0.15, 5: 0.05}
AXIS_OFFSET_PRIOR = dict.fromkeys([0.5, 1.5, 5, 15], 0.17)


class Estimates(NamedTuple):
    """A quantity of each view. Its variance is infinite where the view does not determine it."""

    values: FloatArray
    variances: FloatArray


class ViewRegions:
    """Each view's core, where the object clearly is, and its tails: up to two runs of indices beyond the core."""

    def __init__(self, data: ProjectionData) -> None:
        self.data = data
        bounds = np.array([self._find_core(view) for view in range(len(data.sinogram))])
        self.half_widths = np.diff(bounds) / 2
        #: From each bin to its view's core, in half-widths of the core. It is negative inside.
        self.distances = np.abs(data.bin_centers - bounds.mean(axis=1, keepdims=True)) / self.half_widths - 1
        is_tail, is_left = data.is_measured & (self.distances > TAIL_GAP), data.bin_centers < bounds[:, :1]
        sides = [is_tail & is_left, is_tail & ~is_left]
        self.is_contained = sides[0].any(axis=1) & sides[1].any(axis=1)
        self.tails = [
            [np.flatnonzero(side[view]) for side in sides if side[view].sum() >= MIN_TAIL_LENGTH]
            for view in range(len(bounds))
        ]

    def _find_core(self, view: int) -> FloatArray:
        data, is_measured = self.data, self.data.is_measured[view]
        values, centers = data.sinogram[view, is_measured], data.bin_centers[view, is_measured]
        margins = data.bin_spacings[view].max() * np.array([-0.5, 0.5])
        if len(values) < 2 * MIN_TAIL_LENGTH:
            return data.bin_centers[view, [0, -1]] + margins
        end_length = max(2, len(values) // 20)
        baseline = min(np.median(values[:end_length]), np.median(values[-end_length:]), key=abs)
        heights = np.abs(ndimage.uniform_filter1d(values, 3) - baseline)
        is_core = heights >= min(
            max(CORE_LEVEL * heights.max(), 2.5 * data.effective_noise), heights.max() / 2
        )
        bounds = centers[is_core][[0, -1]]
        outside = heights[(centers < bounds[0]) | (centers > bounds[1])]
        if len(outside):  # a faint peak may lie there
            threshold = max(7 * np.median(outside), 3 * data.effective_noise)
            is_core |= (heights > threshold) & (
                np.abs(centers - bounds.mean()) > np.ptp(bounds) * (0.5 + TAIL_GAP)
            )
        return centers[is_core][[0, -1]] + margins

    def compute_periodograms(self) -> list[FloatArray]:
        """Compute the periodogram of each tail's standardised values, without its background and its decay."""
        periodograms = []
        for view, tails in enumerate(self.tails):
            for indices in (tail[:MAX_TAIL_LENGTH] for tail in tails):
                weights = 1 / self.data.standard_errors[view, indices]
                trends = np.column_stack([weights, weights * self._compute_decay(view)[indices]])
                periodograms.append(compute_periodogram(weights * self.data.sinogram[view, indices], trends))
        return periodograms

    def estimate_backgrounds(self, data: ProjectionData) -> Estimates:
        """Regress each view's tails on a constant and on a decay from the core."""
        estimates = Estimates(np.zeros(len(self.tails)), np.full(len(self.tails), np.inf))
        for view, tails in enumerate(self.tails):
            if not tails:
                continue
            indices = np.concatenate(tails)
            decays = [np.isin(indices, tail) * self._compute_decay(view)[indices] for tail in tails]
            errors = data.standard_errors[view, indices]
            design = (np.array([np.ones(len(indices)), *decays]) / errors).T
            values = data.sinogram[view, indices] / errors
            solver = np.linalg.pinv(design)
            residual_variance = np.sum((values - design @ (solver @ values)) ** 2) / (
                len(values) - len(solver)
            )
            if residual_variance < MAX_TAIL_REDUCED_CHI_SQUARE + 10 / len(values):
                estimates.values[view], estimates.variances[view] = solver[0] @ values, solver[0] @ solver[0]
        return estimates

    def estimate_moments(
        self, data: ProjectionData, background_variances: FloatArray | float = 0.0
    ) -> dict[str, Estimates]:
        """Estimate each view's log mass, centroid and relative width, under the kind of fault that changes it."""
        weights = data.bin_spacings * (self.distances < WINDOW_PADDING)
        masses = np.sum(weights * data.sinogram, axis=1)
        is_valid = self.is_contained & (masses > 0.5 * np.sum(weights * np.abs(data.sinogram), axis=1))
        masses = np.where(is_valid, masses, 1)
        weights = weights / masses[:, None]
        centroids = np.sum(weights * data.sinogram * data.bin_centers, axis=1)

        def compute_variances(gradients: FloatArray, tolerances: FloatArray | float) -> FloatArray:
            noise = np.sum((gradients * np.where(data.is_measured, data.standard_errors, 0)) ** 2, axis=1)
            gaps = INTERPOLATION_TOLERANCE * np.sum(
                np.abs(gradients * data.sinogram) * ~data.is_measured, axis=1
            )
            total = noise + gaps**2 + gradients.sum(axis=1) ** 2 * background_variances + tolerances**2
            return np.where(is_valid, total, np.inf)

        binning_tolerances = BINNING_TOLERANCE * data.bin_spacings.max(axis=1)
        tolerances = CENTROID_TOLERANCE * self.half_widths[:, 0] / 2 + binning_tolerances
        squared_distances = (data.bin_centers - centroids[:, None]) ** 2
        moments = np.sum(weights * data.sinogram * (squared_distances - data.bin_widths**2 / 12), axis=1)
        # In this unit, a second moment changes as the logarithm of the width.
        moment_unit = 2 * max(np.median(moments), 1)
        moment_gradients = weights * (squared_distances - moments[:, None]) / moment_unit
        return {
            "gain": Estimates(np.log(masses), compute_variances(weights, MASS_TOLERANCE)),
            "offset": Estimates(
                centroids, compute_variances(weights * (data.bin_centers - centroids[:, None]), tolerances)
            ),
            "magnification": Estimates(
                moments / moment_unit, compute_variances(moment_gradients, RELATIVE_WIDTH_TOLERANCE)
            ),
        }

    def _compute_decay(self, view: int) -> FloatArray:
        return np.exp((TAIL_GAP - self.distances[view]) / TAIL_DECAY_LENGTH)


def detect_faults(regions: ViewRegions, kinds: Collection[str]) -> InstrumentFaults:
    """Estimate those faults among `kinds` that are significant."""
    data = regions.data
    spectrum = fit_noise_spectrum(regions.compute_periodograms()) if "noise-correlation" in kinds else None
    faults, background_variances = InstrumentFaults(noise_spectrum=spectrum), np.zeros(len(data.sinogram))
    if "background" in kinds:
        backgrounds = regions.estimate_backgrounds(faults.correct_data(data))
        if (values := _fit_faults(backgrounds, build_consistent_patterns(data, "background"))) is not None:
            is_known = np.isfinite(backgrounds.variances)
            faults = faults.add_values("background", np.where(is_known, values, np.median(values[is_known])))
            background_variances = np.minimum(backgrounds.variances, np.max(values**2))
    for kind, moments in regions.estimate_moments(faults.correct_data(data), background_variances).items():
        if (
            kind in kinds
            and (values := _fit_faults(moments, build_consistent_patterns(data, kind))) is not None
        ):
            faults = faults.add_values(kind, values)
    return faults


def has_independent_offsets(data: ProjectionData) -> bool:
    """Return whether the views' centroids favour an offset of each view over a common offset of the axis."""
    centroids = ViewRegions(data).estimate_moments(data)["offset"]
    if np.isfinite(centroids.variances).sum() < 3:
        return False
    contrasts, residuals, noise = _remove_patterns(centroids, data.geometry.directions)

    def compute_log_evidence(pattern: FloatArray, prior: dict[float, float]) -> float:
        covariances = noise + np.multiply.outer(np.square(list(prior)), pattern)
        costs = np.linalg.solve(covariances, residuals) @ residuals + np.linalg.slogdet(covariances)[1]
        return float(logsumexp(-costs / 2, b=list(prior.values())))

    common = contrasts.sum(axis=0)
    axis_evidence = compute_log_evidence(np.outer(common, common), AXIS_OFFSET_PRIOR)
    return compute_log_evidence(np.eye(len(common)), VIEW_OFFSET_PRIOR) > axis_evidence


def _fit_faults(estimates: Estimates, patterns: FloatArray) -> FloatArray | None:
    """Return the part of `estimates` that is orthogonal to the columns of `patterns`, or None if it is noise."""
    is_known = np.isfinite(estimates.variances)
    if not is_known.any():
        return None
    contrasts, residuals, covariance = _remove_patterns(estimates, patterns)
    chi_square = residuals @ np.linalg.solve(covariance, residuals)
    if not len(residuals) or chdtrc(len(residuals), chi_square) > SIGNIFICANCE_LEVEL:
        return None
    values = np.zeros(len(is_known))
    values[is_known] = contrasts @ residuals
    return values


def _remove_patterns(estimates: Estimates, patterns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the contrasts of the known estimates that cancel `patterns`, with their values and covariance."""
    is_known = np.isfinite(estimates.variances)
    contrasts = linalg.null_space(patterns[is_known].T, rcond=1e-6)
    covariance = contrasts.T * estimates.variances[is_known] @ contrasts
    return contrasts, estimates.values[is_known] @ contrasts, covariance
