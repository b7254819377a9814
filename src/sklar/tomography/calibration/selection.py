"""Selection of the instrument faults that the views support.

Model-free tests find gross faults of any object. If a small Gaussian mixture fits the views, its evidence then
finds faults that are smaller, or that lack empty bins to show them, and its residuals refine every estimate.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sklar.core.seeds import create_reproducible_rng
from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.types import FloatArray
from sklar.tomography.calibration.consistency import ViewRegions, detect_faults
from sklar.tomography.calibration.faults import PRIOR_STDS, InstrumentFaults
from sklar.tomography.calibration.noise_spectrum import compute_periodogram, fit_noise_spectrum
from sklar.tomography.measurements import split_variances
from sklar.tomography.methods.laplace import PosteriorMode
from sklar.tomography.methods.mixture import MixtureSearch
from sklar.tomography.methods.model_selection import downsample_for_fitting, upsample_estimate
from sklar.tomography.projection_data import ProjectionData

MIN_BIN_COUNT = 12
MAX_PILOT_COMPONENT_COUNT, MAX_NOISE_PILOT_COMPONENT_COUNT = 6, 2
#: The most χ² per value of a final fit, and of a first fit of views that show sharp edges.
MAX_PILOT_REDUCED_CHI_SQUARE, MAX_INITIAL_REDUCED_CHI_SQUARE = 1.5, 4.0
MIN_LOG_BAYES_FACTOR, COMPONENT_LIMIT_PENALTY = 5.0, 15.0
MIN_TAIL_BIN_COUNT = 60  # with fewer, the tails may miss a background or a correlation of the noise
MAX_RESIDUAL_CORRELATION_LENGTH = 6.0  # in bins
#: The most by which differences underestimate a variance, and their weight against residuals, in values.
MAX_NOISE_VARIANCE_RATIO, NOISE_PRIOR_COUNT = 2.5, 4
REFINEMENT_COUNT = 2


class PilotFit:
    """A small Gaussian mixture, fitted to `data` after the correction of `faults`. It starts from `modes` if given."""

    def __init__(
        self,
        data: ProjectionData,
        faults: InstrumentFaults,
        modes: list[PosteriorMode] | None = None,
        max_component_count: int = MAX_PILOT_COMPONENT_COUNT,
    ) -> None:
        self.faults, self.corrected = faults, faults.correct_data(data)
        coarse = downsample_for_fitting(self.corrected)
        search = MixtureSearch(coarse, create_reproducible_rng(None))
        self.modes = search.refit_modes(modes) if modes else search.grow_mixtures(max_component_count)
        best = search.build_estimate(self.modes[0])
        self.image = upsample_estimate(best.estimate, coarse, self.corrected).image
        self.log_evidence = best.log_evidence - coarse.nuisance_log_determinant / 2
        chi_square, value_count = coarse.compute_chi_square(best.estimate.image), coarse.is_measured.sum()
        self.reduced_chi_square = chi_square / value_count
        is_at_limit = best.estimate.settings["components"] == max_component_count
        #: The log evidence that a fault could gain merely by absorbing this mixture's misfit.
        self.misfit_penalty = max(chi_square - value_count, 0) / 4 + is_at_limit * COMPONENT_LIMIT_PENALTY

    def compute_residuals(self) -> FloatArray:
        """Compute the whitened residuals, with the sinogram's shape."""
        residuals = self.corrected.sinogram - self.corrected.projector.forward(self.image)
        return self.corrected.whiten_residuals(residuals).reshape(residuals.shape)

    def update_faults(self) -> InstrumentFaults:
        """Refine the estimates of the faults from the residuals."""
        return self.faults.update_values(self.corrected, self.image)


@single_threaded_blas
def select_faults(
    data: ProjectionData, kinds: Collection[str], has_free_gains: bool = False
) -> InstrumentFaults:
    """Estimate the faults among `kinds` that the views support. With `has_free_gains`, gains need no support."""
    if data.sinogram.shape[1] < MIN_BIN_COUNT or not data.peak_value:
        return InstrumentFaults()
    if data.geometry.direction_count < 3:  # then offsets only translate the image
        kinds = set(kinds) - {"offset"}
    if len(data.sinogram) <= 3:  # then magnifications only stretch the image
        kinds = set(kinds) - {"magnification"}
    regions, zeros = ViewRegions(data), np.zeros(len(data.sinogram))
    faults = detect_faults(regions, kinds)
    faults = faults.add_values("gain", zeros) if has_free_gains else faults
    corrected = faults.correct_data(data)
    if data.geometry.direction_count < 3 or not corrected.has_positive_mass:
        return faults
    has_tails = sum(len(tail) for tails in regions.tails for tail in tails) >= MIN_TAIL_BIN_COUNT
    if "noise-correlation" in kinds and not faults.noise_spectrum and not has_tails:
        faults = _detect_residual_correlation(data, faults)
    pilot = PilotFit(data, faults)
    if (
        pilot.reduced_chi_square > MAX_INITIAL_REDUCED_CHI_SQUARE
        and corrected.discretization_error > corrected.noise / 3
    ):
        return faults
    # Without tails, a broad halo can mimic a background, which is the more common of the two.
    thresholds = dict.fromkeys(PRIOR_STDS, MIN_LOG_BAYES_FACTOR) | ({} if has_tails else {"background": -1.0})
    pilot = _add_supported_faults(
        data, pilot, {kind: thresholds[kind] for kind in thresholds if kind in kinds}
    )
    for _ in range(REFINEMENT_COUNT if pilot.faults.values else 0):
        pilot = _refit_pilot(data, pilot, pilot.modes)
    return pilot.faults if pilot.reduced_chi_square <= MAX_PILOT_REDUCED_CHI_SQUARE else faults


@single_threaded_blas
def refine_noise_levels(data: ProjectionData, faults: InstrumentFaults) -> ProjectionData:
    """Rescale each view's estimated noise by the residuals of a pilot fit, which are more precise than differences."""
    if faults.noise_spectrum or not faults.correct_data(data).has_positive_mass:
        return data
    pilot = PilotFit(data, faults)
    if pilot.reduced_chi_square > MAX_NOISE_VARIANCE_RATIO:
        return data
    counts = data.is_measured.sum(axis=1)
    degrees_of_freedom = counts * max(1 - pilot.modes[0].degrees_of_freedom / counts.sum(), 0)
    ratios = (np.sum(pilot.compute_residuals() ** 2, axis=1) + NOISE_PRIOR_COUNT) / (
        degrees_of_freedom + NOISE_PRIOR_COUNT
    )
    noise, variances = split_variances(data.standard_errors**2 * ratios[:, None])
    return replace(data, noise=noise, relative_variances=variances)


def _add_supported_faults(data: ProjectionData, pilot: PilotFit, thresholds: dict[str, float]) -> PilotFit:
    """Add, one at a time, the kinds of fault whose log Bayes factor exceeds their entry of `thresholds`."""
    zeros = np.zeros(len(data.sinogram))
    while untested_kinds := [kind for kind in thresholds if kind not in pilot.faults.values]:
        trials = {
            kind: PilotFit(data, pilot.faults.add_values(kind, zeros), pilot.modes) for kind in untested_kinds
        }
        scores = {
            kind: trial.log_evidence - trial.misfit_penalty - thresholds[kind]
            for kind, trial in trials.items()
        }
        best_kind = max(scores, key=scores.__getitem__)
        if scores[best_kind] < pilot.log_evidence:
            break
        pilot = _refit_pilot(data, trials[best_kind])
    return pilot


def _refit_pilot(data: ProjectionData, pilot: PilotFit, modes: list[PosteriorMode] | None = None) -> PilotFit:
    """Fit again with updated faults, unless those leave no mass to fit."""
    faults = pilot.update_faults()
    return PilotFit(data, faults, modes) if faults.correct_data(data).has_positive_mass else pilot


def _detect_residual_correlation(data: ProjectionData, faults: InstrumentFaults) -> InstrumentFaults:
    """Fit the noise's spectrum to the residuals of a mixture that is too small to absorb it."""
    all_faults = faults
    for kind in ("background", "gain", "offset"):  # other faults would leave correlated residuals too
        all_faults = all_faults.add_values(kind, np.zeros(len(data.sinogram)))
    pilot = PilotFit(data, all_faults, max_component_count=MAX_NOISE_PILOT_COMPONENT_COUNT)
    periodograms = [
        compute_periodogram(view[is_measured], np.ones((is_measured.sum(), 1)))
        for view, is_measured in zip(pilot.compute_residuals(), data.is_measured, strict=True)
        if is_measured.any()
    ]
    spectrum = fit_noise_spectrum(periodograms)
    # Residuals that vary on the object's own scale are its shape, not noise.
    max_length = min(
        pilot.corrected.rms_radius / float(np.median(data.bin_spacings)) / 2, MAX_RESIDUAL_CORRELATION_LENGTH
    )
    return (
        replace(faults, noise_spectrum=spectrum)
        if spectrum and spectrum.correlation_length < max_length
        else faults
    )
