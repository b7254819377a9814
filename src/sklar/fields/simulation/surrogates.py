"""Phase-randomised surrogates: Gaussian fields with the periodogram of one observed field."""

import numpy as np
from scipy import fft, ndimage

from sklar.numerics.types import BoolArray, FloatArray

_PHASE_FACTORS = np.exp(2j * np.pi * (np.arange(256) + 0.5) / 256).astype(np.complex64)


class SurrogateSampler:
    """A sampler that keeps the modulus of each Fourier coefficient of `scores` and randomises its phase.

    No covariance family is assumed. The surrogates are periodic, which does not affect their Euler curves.
    """

    def __init__(self, scores: FloatArray) -> None:
        self.shape = scores.shape
        self._fft_shape = tuple(fft.next_fast_len(length, real=True) for length in self.shape)
        self._power = np.abs(fft.rfftn(_apply_taper(scores), self._fft_shape)) ** 2
        self._power.flat[0] = 0.0
        *leading_lengths, last_length = self._fft_shape
        frequencies = np.ix_(*map(fft.fftfreq, leading_lengths), fft.rfftfreq(last_length))
        # `irfftn` counts the zero and Nyquist frequencies once, not twice, and drops their imaginary parts.
        self._is_self_conjugate = 2 * np.arange(last_length // 2 + 1) % last_length == 0
        weights = self._compute_variance_fractions(self._power)
        moments = np.array([[np.sum(weights * a * b) for a in frequencies] for b in frequencies])
        precision = np.linalg.pinv(moments)
        squares = sum(
            precision[i, j] * a * b for i, a in enumerate(frequencies) for j, b in enumerate(frequencies)
        )
        # Relative to the lowest frequency with power, which therefore does not underflow at any smoothing.
        self._squared_radius = np.maximum(squares - np.min(squares, where=self._power > 0, initial=np.inf), 0)

    def compute_amplitudes(self, smoothing: float) -> FloatArray:
        """Compute the amplitudes of a unit-variance field with about `1 + smoothing` times the data's FWHM²."""
        fractions = self._compute_variance_fractions(
            self._power * np.exp(-smoothing * self._squared_radius / 2)
        )
        return np.sqrt(fractions * np.where(self._is_self_conjugate, 2.0, 0.5)).astype(np.float32)

    def sample_field(self, amplitudes: FloatArray, generator: np.random.Generator) -> FloatArray:
        """Sample one surrogate, with `amplitudes` from `compute_amplitudes`."""
        coefficients = _PHASE_FACTORS.take(generator.integers(256, size=amplitudes.shape, dtype=np.uint8))
        coefficients *= amplitudes
        return fft.irfftn(coefficients, self._fft_shape, norm="forward", overwrite_x=True)[
            *map(slice, self.shape)
        ]

    def _compute_variance_fractions(self, power: FloatArray) -> FloatArray:
        variances = power * np.where(self._is_self_conjugate, 0.5, 1.0)
        return variances / variances.sum()


def _apply_taper(scores: FloatArray) -> FloatArray:
    """Inpaint missing values and taper the edges, since a discontinuity leaks power to high frequencies."""
    is_missing = np.isnan(scores)
    filled = _inpaint_biharmonic(scores, is_missing) if is_missing.any() else scores
    weight = 1.0 - is_missing
    widths = [length // 12 * 2 + 1 for length in scores.shape]
    for _ in range(3):  # three box filters approximate a Gaussian filter, at a cost independent of its width
        weight = ndimage.uniform_filter(weight, widths, mode="constant")
    taper = np.clip(2 * weight / weight.max() - 1, 0, 1) ** 2
    return (filled - np.average(filled, weights=taper)) * taper


def _inpaint_biharmonic(scores: FloatArray, is_missing: BoolArray) -> FloatArray:
    """Minimise the squared Laplacian by conjugate gradients. The interior of a large gap need not converge."""
    from scipy.sparse.linalg import LinearOperator, cg

    def apply_bilaplacian(values: FloatArray) -> FloatArray:
        return ndimage.laplace(ndimage.laplace(values))[is_missing]

    def scatter_to_grid(unknowns: FloatArray) -> FloatArray:
        values = np.zeros(is_missing.shape)
        values[is_missing] = unknowns
        return values

    observed, count = np.where(is_missing, 0.0, scores), np.count_nonzero(is_missing)
    system = LinearOperator((count, count), lambda x: apply_bilaplacian(scatter_to_grid(x)), dtype=float)
    return observed + scatter_to_grid(cg(system, -apply_bilaplacian(observed), rtol=1e-4, maxiter=40)[0])
