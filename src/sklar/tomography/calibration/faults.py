"""The estimated instrument faults of a few views, and their correction.

A measured view is gain × view((r − offset) / magnification) / magnification + background + noise. Each estimate is
uncertain, so the corrected data also carry its linear effect as a nuisance parameter, over which every fit integrates.
"""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from scipy import linalg, ndimage

from sklar.numerics.types import FloatArray
from sklar.tomography.calibration.noise_spectrum import NoiseSpectrum
from sklar.tomography.measurements import split_variances
from sklar.tomography.profile_data import map_view_coordinates
from sklar.tomography.projection_data import ProjectionData
from sklar.values import frozen

#: The prior standard deviation of each estimate's error: a fraction of the peak, pixels, or a log ratio.
PRIOR_STDS = {"background": 0.02, "gain": 0.1, "offset": 0.5, "magnification": 0.04}
LOGARITHMIC_KINDS = ("gain", "magnification")
INDIVIDUAL_BACKGROUND_SHARE = 0.3
MIN_STUDENT_DEGREES_OF_FREEDOM = 4


@frozen
class InstrumentFaults:
    """The faults that were found. `values` holds those of each view by kind, as logarithms for `LOGARITHMIC_KINDS`."""

    values: dict[str, FloatArray] = field(default_factory=dict)
    noise_spectrum: NoiseSpectrum | None = None

    def add_values(self, kind: str, values: FloatArray) -> Self:
        """Add `values` to the estimates of this `kind`, which start at zero."""
        return replace(self, values=self.values | {kind: self.values.get(kind, 0) + values})

    def correct_data(self, data: ProjectionData) -> ProjectionData:
        """Remove the faults from `data`, and attach their nuisance parameters."""
        if not self.values and not self.noise_spectrum:
            return data
        zeros = np.zeros(len(data.sinogram))
        backgrounds, offsets, log_magnifications = (
            self.values.get(kind, zeros) for kind in ("background", "offset", "magnification")
        )
        gains = np.exp(self.values.get("gain", zeros) - log_magnifications)
        errors = data.noise * np.sqrt(np.where(data.is_measured, data.relative_variances, 0))
        if self.noise_spectrum:
            # A smooth signal competes only with low frequencies, so white noise of their power is equivalent.
            errors = data.standard_errors * np.sqrt(self.noise_spectrum.long_run_variance)
        noise, variances = split_variances(np.where(data.is_measured, (errors / gains[:, None]) ** 2, np.inf))
        # A placeholder of zero pads a short view, and has no background.
        is_padding = ~data.is_measured & (data.sinogram == 0)
        sinogram = (data.sinogram - backgrounds[:, None] * ~is_padding) / gains[:, None]
        data = replace(data, sinogram=sinogram, noise=noise, relative_variances=variances)
        if self.values.keys() & {"offset", "magnification"}:
            data = map_view_coordinates(data, offsets, np.exp(log_magnifications))
        effects = [
            _build_contrasts(data, kind)[..., None] * _compute_unit_effects(data, kind)
            for kind in self.values
        ]
        return replace(data, nuisance_effects=np.concatenate(effects)) if effects else data

    def update_values(self, corrected: ProjectionData, image: FloatArray) -> Self:
        """Add the nuisance parameters' posterior means, given the `image` that was fitted to `corrected`."""
        if corrected.nuisance_effects is None:
            return self
        params = corrected.estimate_nuisance(image)
        faults, gains = self, np.exp(self.values.get("gain", 0))
        for kind in self.values:
            contrasts = _build_contrasts(corrected, kind)
            changes, params = params[: len(contrasts)] @ contrasts, params[len(contrasts) :]
            faults = faults.add_values(kind, changes * (gains if kind == "background" else 1))
        return faults

    def compute_pattern_covariance(self, data: ProjectionData, kind: str) -> FloatArray | None:
        """Compute the covariance of the coefficients of `build_consistent_patterns`, which no view can reveal."""
        if kind not in self.values:
            return None
        patterns = build_consistent_patterns(data, kind)
        degrees_of_freedom = max(len(patterns) - patterns.shape[1], 1)
        variance = np.sum(self.values[kind] ** 2) / degrees_of_freedom
        # Student's t allows for the few values from which their variance is estimated.
        variance /= 1 - 2 / max(degrees_of_freedom, MIN_STUDENT_DEGREES_OF_FREEDOM)
        return variance * np.linalg.pinv(patterns.T @ patterns)

    def compute_marginal_noise(self, corrected: ProjectionData) -> float:
        """Compute the noise's standard deviation in one bin, which `correct_data` raises if it is correlated."""
        return corrected.noise / (
            np.sqrt(self.noise_spectrum.correlation_length) if self.noise_spectrum else 1
        )

    def to_findings(
        self, value_units: FloatArray | float, length_units: FloatArray | float
    ) -> dict[str, Any]:
        """Convert to a result's `findings`, given the size of the data's units of value and of length."""
        units = {"offset": length_units, "background": value_units}
        findings: dict[str, Any] = {
            f"{kind}s": np.exp(values) if kind in LOGARITHMIC_KINDS else values * units[kind]
            for kind, values in self.values.items()
        }
        if self.noise_spectrum:
            findings["noise_correlation_length"] = self.noise_spectrum.correlation_length
        return findings


def build_consistent_patterns(data: ProjectionData, kind: str) -> FloatArray:
    """Return, as columns, the faults of this `kind` that only scale, translate or stretch the image."""
    view_count, (cos, sin) = len(data.sinogram), data.geometry.directions.T
    return {
        "background": np.zeros((view_count, 1)),
        "gain": np.ones((view_count, 1)),
        "offset": data.geometry.directions,
        "magnification": np.column_stack([cos**2, 2 * cos * sin, sin**2]),
    }[kind]


def _build_contrasts(data: ProjectionData, kind: str) -> FloatArray:
    """Build the change in each view's fault per standard deviation of each nuisance parameter, (parameter, view)."""
    if kind == "background":  # mostly common to the views
        view_count = len(data.sinogram)
        shares = np.vstack([np.ones(view_count), INDIVIDUAL_BACKGROUND_SHARE * np.eye(view_count)])
        return PRIOR_STDS[kind] * data.peak_value * shares
    return PRIOR_STDS[kind] * linalg.null_space(build_consistent_patterns(data, kind).T, rcond=1e-6).T


def _compute_unit_effects(data: ProjectionData, kind: str) -> FloatArray:
    """Compute the derivative of each view with respect to its fault of this `kind`."""
    if kind == "background":
        return np.ones(data.sinogram.shape)
    radii = data.rms_radius / np.median(data.bin_spacings, axis=1)
    smoothed = np.array(
        [
            ndimage.gaussian_filter1d(view, radius / 12, mode="nearest")
            for view, radius in zip(data.sinogram, radii, strict=True)
        ]
    )
    if kind == "gain":
        return data.signal_mask * smoothed
    slopes = np.gradient(smoothed, axis=1) / data.bin_spacings
    return -(slopes if kind == "offset" else smoothed + data.bin_centers * slopes) * data.signal_mask
