"""Seasonal cycles as sums of sinusoids."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen

_PADDING_FACTOR = 64
_MIN_CYCLE_COUNT = 3
_SNAP_TOLERANCE = 0.25  # in cycles over the whole series


@frozen
class Seasonality(Value):
    """A sum of sinusoids of time, which is 0 if there are none.

    Args:
        periods: The period of each seasonal cycle, in steps.
        frequencies: The frequency of each of their harmonics, in cycles per step.
        coefficients: The coefficients of each harmonic's cosine and sine, alternating.
    """

    periods: Sequence[float] = ()
    frequencies: FloatArray = field(default_factory=lambda: np.empty(0))
    coefficients: FloatArray = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        frequencies, coefficients = np.asarray(self.frequencies, float), np.asarray(self.coefficients, float)
        if (
            coefficients.shape != (2 * len(frequencies),)
            or not np.isfinite([*frequencies, *coefficients]).all()
        ):
            raise ValueError("coefficients must hold two finite numbers for each of frequencies.")
        self._set_fields(
            periods=tuple(map(float, self.periods)), frequencies=frequencies, coefficients=coefficients
        )

    def evaluate(self, times: FloatArray) -> FloatArray:
        """Evaluate the sum at `times`, in steps."""
        return build_harmonics(times, self.frequencies) @ self.coefficients


def build_harmonics(times: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Return the cosine and the sine at each frequency, alternating, with shape `(times, 2 * frequencies)`."""
    return np.exp(2j * np.pi * (np.outer(times, frequencies) % 1)).view(float)


def find_dominant_period(values: FloatArray) -> float:
    """Return the period, in rows, at which the periodogram peaks once a first-order autoregression is removed."""
    centered = np.nan_to_num(values - np.nanmean(values))
    whitened = centered[1:] - centered[:-1] * (centered[1:] @ centered[:-1]) / (centered @ centered)
    size = 2 ** (_PADDING_FACTOR * values.size).bit_length() // 2
    first = _MIN_CYCLE_COUNT * size // values.size
    period = size / (first + np.abs(np.fft.rfft(whitened, size)[first:]).argmax())
    is_integer = abs(1 / period - 1 / round(period)) * values.size < _SNAP_TOLERANCE
    return float(round(period) if is_integer else period)
