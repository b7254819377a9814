"""Detection of noise that is correlated between adjacent bins, by Whittle's likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from sklar.numerics.types import FloatArray

MIN_FREQUENCY_COUNT = 24
MIN_LOG_LIKELIHOOD_RATIO = 8.0
#: Below this long-run variance, in units of the assumed one, the assumed noise needs no change.
MIN_LONG_RUN_VARIANCE = 1.3
# The spectra (1 − floor) (1 + (ω length)² / shape)^−shape + floor range from autoregressive to Gaussian.
LENGTHS, SHAPES, FLOORS = np.geomspace(0.3, 6, 28), (1, 30), np.geomspace(1e-4, 0.2, 7)
FREQUENCY_GRID = np.pi * (np.arange(64) + 0.5) / 64


class NoiseSpectrum(NamedTuple):
    """The variance of standardised noise, and its spectral density at frequency zero."""

    variance: float
    long_run_variance: float

    @property
    def correlation_length(self) -> float:
        """The sum of the autocorrelations over all lags: the number of bins per independent value."""
        return self.long_run_variance / self.variance


def compute_periodogram(residuals: FloatArray, trends: FloatArray) -> FloatArray:
    """Return rows of (frequency, power) of consecutive `residuals`, after projecting out the columns of `trends`."""
    basis = np.linalg.qr(fft.dct(trends, axis=0, norm="ortho"))[0]
    coefficients, retained = fft.dct(residuals, norm="ortho"), 1 - np.sum(basis**2, axis=1)
    coefficients -= basis @ (coefficients @ basis)
    indices = np.flatnonzero(retained > 0.5)
    return np.column_stack([np.pi * indices / len(residuals), coefficients[indices] ** 2 / retained[indices]])


def fit_noise_spectrum(periodograms: Sequence[FloatArray]) -> NoiseSpectrum | None:
    """Fit a spectrum to standardised noise. Return None unless it has a significant, short correlation."""
    frequencies, powers = np.concatenate([np.empty((0, 2)), *periodograms]).T
    if len(powers) < MIN_FREQUENCY_COUNT or not powers.any():
        return None
    shapes = _evaluate_spectra(frequencies)
    scales = np.mean(powers / shapes, axis=-1)
    log_ratios = (np.log(powers.mean() / scales) - np.log(shapes).mean(axis=-1)) * len(powers) / 2
    best = np.unravel_index(log_ratios.argmax(), log_ratios.shape)
    # A correlation as long as the grid allows is unmodelled signal.
    if log_ratios[best] < MIN_LOG_LIKELIHOOD_RATIO or best[0] == len(LENGTHS) - 1:
        return None
    spectrum = NoiseSpectrum(
        float(scales[best] * _evaluate_spectra(FREQUENCY_GRID)[best].mean()), float(scales[best])
    )
    return spectrum if spectrum.long_run_variance >= MIN_LONG_RUN_VARIANCE else None


def _evaluate_spectra(frequencies: FloatArray) -> FloatArray:
    """Evaluate the candidate spectra, with shape (length, shape, floor, frequency)."""
    lengths, shapes, floors, frequencies = np.ix_(LENGTHS, SHAPES, FLOORS, frequencies)
    return (1 - floors) * (1 + (2 * np.sin(frequencies / 2) * lengths) ** 2 / shapes) ** -shapes + floors
