"""Samplers of Gaussian fields on a grid. Each is built once, and then called with a random generator."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, reduce

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import fft

from sklar.fields.geometry.metric import FOUR_LN_2
from sklar.fields.simulation.covariances import Covariance, GaussianCovariance, VaryingCovariance
from sklar.fields.simulation.filters import (
    MAX_EMBEDDING_SIZE,
    CirculantFilter,
    NoiseFilter,
    build_filter,
    compute_torus_shape,
)
from sklar.fields.validation import Shape
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray

type FieldSampler = Callable[[np.random.Generator], FloatArray]


def sample_white_noise(generator: np.random.Generator, *shape: int) -> FloatArray:
    """Return `generator.standard_normal(shape)`. A compiled loop gives the same numbers in a third of the time."""
    if math.prod(shape) < 4096:  # the overhead of passing the generator to numba would dominate
        return generator.standard_normal(shape)
    noise = np.empty(shape)
    with generator.bit_generator.lock:
        _fill_with_normals(generator, noise.reshape(-1))
    return noise


@compile_kernel
def _fill_with_normals(generator: np.random.Generator, out: FloatArray) -> None:
    for i in range(out.size):
        out[i] = generator.standard_normal()


@lru_cache(maxsize=4)
def get_stationary_sampler(covariance: Covariance, shape: Shape, spacing: tuple[float, ...]) -> FieldSampler:
    """Return a cached sampler whose covariance is accurate at every lag of the grid."""
    transform = covariance.to_isotropic(len(shape)) * spacing
    if isinstance(covariance, GaussianCovariance) and covariance.rotation is None:
        # This covariance is separable, so each axis is filtered in turn.
        filters = [get_axis_filter(n, scale) for n, scale in zip(shape, np.diag(transform), strict=True)]
        return partial(_sample_separable_field, filters)
    noise_filter = build_filter(covariance.correlation, transform, shape)
    return lambda generator: noise_filter(sample_white_noise(generator, noise_filter.input_size))


@lru_cache(maxsize=32)
def get_axis_filter(length: int, scale: float) -> NoiseFilter:
    """Return the cached one-dimensional filter of a Gaussian covariance whose FWHM is `1 / scale` samples."""
    return build_filter(GaussianCovariance(1.0).correlation, np.array([[scale]]), (length,))


def _sample_separable_field(filters: list[NoiseFilter], generator: np.random.Generator) -> FloatArray:
    values = sample_white_noise(generator, *[axis_filter.input_size for axis_filter in filters])
    for axis_filter in filters:
        # Each pass filters the first axis and moves it to the end, so the original axis order is restored.
        values = axis_filter(values.reshape(axis_filter.input_size, -1).T).reshape(*values.shape[1:], -1)
    return np.ascontiguousarray(values)


class ScaleSpaceSampler:
    """A sampler of one white noise smoothed by Gaussian kernels of several FWHMs, each scaled to variance 1.

    Attributes:
        correlations: The correlation matrix between the widths, at one point.
    """

    def __init__(self, widths: FloatArray, shape: Shape, spacing: FloatArray) -> None:
        torus_shape = compute_torus_shape(shape, np.ceil(3.3 * widths.max() / spacing))
        if math.prod(torus_shape) * len(widths) > 4 * MAX_EMBEDDING_SIZE:
            raise ValueError(
                f"fwhm={widths.max():g} needs too large a circulant embedding for shape={shape}."
            )
        axis_spectra = []
        for m, step in zip(torus_shape, spacing, strict=True):
            kernels = np.exp(-FOUR_LN_2 * np.outer(step / widths, fft.fftfreq(m) * m) ** 2)
            axis_spectra.append(fft.fft(kernels).real ** 2 / (m * np.sum(kernels**2, axis=1, keepdims=True)))
        self.correlations = reduce(np.multiply, [np.sqrt(power) @ np.sqrt(power).T for power in axis_spectra])
        axis_spectra[-1] = axis_spectra[-1][:, : torus_shape[-1] // 2 + 1]
        spectra = [reduce(np.multiply.outer, factors) for factors in zip(*axis_spectra, strict=True)]
        self._filter = CirculantFilter(spectra[np.argmin(widths)], torus_shape, shape)
        self._amplitudes = [self._filter.compute_amplitudes(spectrum) for spectrum in spectra]

    def __call__(self, generator: np.random.Generator) -> FloatArray:
        """Sample an array of shape `(len(widths), *shape)`."""
        noise = self._filter.to_coefficients(sample_white_noise(generator, self._filter.input_size))
        return np.stack(
            [self._filter.synthesize_field(noise * amplitudes) for amplitudes in self._amplitudes]
        )


def build_varying_sampler(covariance: VaryingCovariance, shape: Shape, spacing: FloatArray) -> FieldSampler:
    """Build a sampler that evaluates scale space at each point's width, by Chebyshev interpolation in log width."""
    if covariance.fwhm.shape != shape:
        raise ValueError(f"fwhm has shape {covariance.fwhm.shape}, but the field has shape {shape}.")
    log_widths = np.log(covariance.fwhm)
    midpoint, half_range = (log_widths.max() + log_widths.min()) / 2, max(np.ptp(log_widths) / 2, 1e-9)
    degree = math.ceil(2 + 7 * half_range)
    nodes = chebpts1(degree + 1)
    weights = chebvander((log_widths - midpoint) / half_range, degree) @ np.linalg.inv(
        chebvander(nodes, degree)
    )
    sampler = ScaleSpaceSampler(np.exp(midpoint + half_range * nodes), shape, spacing)
    weights /= np.sqrt(np.sum(weights @ sampler.correlations * weights, axis=-1, keepdims=True))
    return lambda generator: np.einsum("...w,w...->...", weights, sampler(generator))
