"""Filtered backprojection, with the backprojection computed by a non-uniform FFT.

By the projection-slice theorem a view's spectrum is a line through the image's spectrum, so the backprojection
is one non-uniform Fourier sum, which takes O(n² log n) operations instead of O(n³).
"""

from collections.abc import Callable

import finufft
import numpy as np
from scipy import fft

from sklar.core.validation import validate_choice, validate_positive
from sklar.numerics.parallel.threads import get_thread_count
from sklar.numerics.types import FloatArray, IntArray
from sklar.tomography.geometry import ScanGeometry

#: The windows that multiply the ramp filter, as functions of frequency divided by the cutoff.
FILTERS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "ramp": np.ones_like,
    "shepp-logan": lambda f: np.sinc(f / 2),
    "cosine": lambda f: np.cos(np.pi * f / 2),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(np.pi * f),
    "hann": lambda f: 0.5 + 0.5 * np.cos(np.pi * f),
}
NUFFT_TOLERANCE = 1e-3
MIN_THREADED_SIZE = 2**14  # below this, threads only add start-up time and vary the last digit
MIN_OFFSET_RADIUS = 0.55  # from the axis to the far end, in detector widths
PADDING_BIN_COUNT = 8  # keeps the periodic wrap-around of a filtered view outside the field of view


def compute_filtered_backprojection(
    sinogram: FloatArray, geometry: ScanGeometry, filter: str, cutoff: float
) -> FloatArray:
    """Compute the image, zero outside the field of view.

    `sinogram` must be within the range of float32. It may continue equally far beyond both ends of the detector.
    A stack of sinograms gives a stack of images.
    """
    margin = (sinogram.shape[-1] - geometry.bin_count) // 2
    weights = _compute_ray_weights(geometry, np.arange(sinogram.shape[-1]) - margin - geometry.center)
    views = np.multiply(sinogram, weights, out=np.empty(sinogram.shape, np.float32))
    period = fft.next_fast_len(int(2 * geometry.detector_radius) + 2 * PADDING_BIN_COUNT, real=True)
    first_bin = round(geometry.center) - period // 2
    filtered = apply_ramp_filter(views, filter, cutoff, np.arange(period) + first_bin + margin)
    image = _backproject_by_nufft(filtered, geometry.center - first_bin, geometry) * geometry.field_of_view
    return np.multiply(image, np.pi, dtype=float)


def apply_ramp_filter(views: FloatArray, filter: str, cutoff: float, bin_indices: IntArray) -> FloatArray:
    """Filter the views by the windowed ramp |ω|, and sample them at `bin_indices`, which may lie off the detector."""
    max_lag = max(bin_indices[-1], views.shape[-1] - 1 - bin_indices[0])
    length = fft.next_fast_len(int(2 * max_lag + 2), real=True)
    # Sampling |ω| itself would lose the mean of the image; the transform of the band-limited kernel does not.
    lags = np.minimum(np.arange(length), length - np.arange(length))
    kernel = np.where(lags % 2, -1 / (np.pi * np.maximum(lags, 1)) ** 2, 0.25 * (lags == 0))
    response = fft.rfft(kernel).real * _evaluate_window(filter, cutoff, fft.rfftfreq(length))
    spectra = fft.rfft(views, length, workers=get_thread_count())
    spectra *= response.astype(views.dtype)
    return fft.irfft(spectra, length, workers=get_thread_count()).take(bin_indices, axis=-1, mode="wrap")


def select_filter(sinogram: FloatArray, geometry: ScanGeometry, noise: float) -> tuple[str, float]:
    """Select the filter and cutoff with the smallest estimated squared error: squared bias plus variance."""
    sampled_views = sinogram[:: max(1, len(sinogram) // 16)]
    frequencies = np.arange(geometry.bin_count) / (2 * geometry.bin_count)
    view_power = np.mean(fft.dct(sampled_views, norm="ortho") ** 2, axis=0) - noise**2
    signal_power = geometry.bin_count * frequencies * view_power
    noise_gain = np.pi**2 * geometry.detector_radius**2 * np.sum(geometry.compute_view_weights() ** 2)
    noise_power = noise_gain * (noise * frequencies) ** 2
    pixel_response = _compute_pixel_response(frequencies)

    def estimate_error(filter_and_cutoff: tuple[str, float]) -> float:
        gain = _evaluate_window(*filter_and_cutoff, frequencies) * pixel_response
        return float((1 - gain) ** 2 @ signal_power + gain**2 @ noise_power)

    low_pass_filters = [("hann", round(0.8**k, 2)) for k in range(1, 12)]
    return min([(name, 1.0) for name in FILTERS] + low_pass_filters, key=estimate_error)


def is_offset_turn(geometry: ScanGeometry) -> bool:
    """Return whether the axis is well off centre in a turn that is full, or nearly so, which widens the field."""
    is_offset = geometry.detector_radius > MIN_OFFSET_RADIUS * geometry.bin_count
    return bool(is_offset and geometry.compute_angular_gaps(2 * np.pi).max() < np.pi / 4)


def _evaluate_window(filter: str, cutoff: float, frequencies: FloatArray) -> FloatArray:
    """Evaluate a filter's window at `frequencies` in cycles per bin."""
    validate_choice(filter, "filter", FILTERS)
    if not 1e-6 <= validate_positive(cutoff, "cutoff") <= 1:
        raise ValueError(
            f"cutoff must be a fraction of the Nyquist frequency, from 1e-6 to 1, not {cutoff!r}."
        )
    relative_frequencies = 2 * frequencies / cutoff
    return np.where(relative_frequencies <= 1, FILTERS[filter](relative_frequencies), 0.0)


def _compute_pixel_response(frequencies: FloatArray) -> FloatArray:
    """Damp ringing slightly more than a pixel average (exponent 1), and less than linear interpolation (2)."""
    return np.sinc(frequencies) ** 1.25


def _compute_ray_weights(geometry: ScanGeometry, r: FloatArray) -> FloatArray:
    """Compute redundancy weights at the positions `r`, which count each line once however often it was measured."""
    overlap_radius = geometry.bin_count - geometry.detector_radius
    taper_width = min(overlap_radius, geometry.detector_radius - overlap_radius)
    if not geometry.is_full_turn or taper_width < 1:
        return geometry.compute_view_weights()[:, None]
    # With an offset axis, a full turn measures the inner lines twice and the outer ones once.
    long_side = np.sign(geometry.bin_count - 1 - 2 * geometry.center)
    r = r * long_side
    taper = np.sin(np.pi / 2 * np.clip((np.abs(r) - overlap_radius) / taper_width + 1, 0, 1)) ** 2
    return np.outer(geometry.compute_view_weights(2 * np.pi), 1 + np.sign(r) * taper)


def _backproject_by_nufft(views: FloatArray, center: float, geometry: ScanGeometry) -> FloatArray:
    """Sum the views' trigonometric interpolants at each pixel's r."""
    period = views.shape[-1]
    frequencies = fft.rfftfreq(period)
    # Real views need only half of the spectrum, counted twice.
    gain = np.where(frequencies % 0.5 == 0, 1, 2) * _compute_pixel_response(frequencies) / period
    omega = (2 * np.pi * frequencies).astype(np.float32)
    cos, sin = geometry.directions.T
    # FINUFFT's modes are integers, whereas the pixels along an even side are at half-integers.
    row_offset, column_offset = (0.5 * (side % 2 == 0) for side in geometry.shape)
    phase = np.outer((cos * column_offset - sin * row_offset).astype(np.float32), omega)
    spectra = np.empty(phase.shape, np.complex64)
    spectra.real, spectra.imag = np.cos(phase), np.sin(phase)
    spectra *= (gain * np.exp(2j * np.pi * frequencies * center)).astype(np.complex64)
    spectra = spectra * fft.rfft(views, workers=get_thread_count())
    row_omega, column_omega = (np.outer(axis.astype(np.float32), omega).ravel() for axis in (-sin, cos))
    return finufft.nufft2d1(
        row_omega,
        column_omega,
        spectra.reshape(*views.shape[:-2], -1),
        geometry.shape,
        eps=NUFFT_TOLERANCE,
        isign=1,
        nthreads=get_thread_count() if phase.size > MIN_THREADED_SIZE else 1,
        showwarn=0,  # FINUFFT miscounts the cores, and warns on standard error
        upsampfac=1.25,
    ).real
