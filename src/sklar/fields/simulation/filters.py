"""Linear filters that map white noise to a stationary Gaussian field: circulant embedding and pivoted Cholesky."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.linalg import lapack

from sklar.fields.simulation.covariances import CorrelationFunction
from sklar.fields.validation import Shape
from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import get_thread_count, raise_if_cancelled
from sklar.numerics.types import FloatArray

type ComplexArray = NDArray[np.complex128]

#: The maximum absolute difference between the simulated and the requested covariance.
COVARIANCE_TOLERANCE = 1e-6
MAX_EMBEDDING_SIZE = 2**28
MAX_CHOLESKY_SIZE = 4096
#: Grids of up to this many samples always use the Cholesky factor.
_SMALL_GRID_SIZE = 400


class NoiseFilter(Protocol):
    """A linear map from `input_size` independent normals along the last axis to a field along the last axes."""

    input_size: int

    def __call__(self, noise: FloatArray) -> FloatArray:
        """Filter `noise`, which may be overwritten."""


def build_filter(correlation: CorrelationFunction, transform: FloatArray, shape: Shape) -> NoiseFilter:
    """Build a circulant embedding without wrap-around, or else the Cholesky factor of a small grid.

    `transform` maps lags in samples to isotropic coordinates.
    """
    size = math.prod(shape)
    if size > _SMALL_GRID_SIZE:
        padding = np.minimum(_compute_correlation_range(correlation, transform, shape), shape)
        max_size = min(MAX_EMBEDDING_SIZE, 64 * size if size <= MAX_CHOLESKY_SIZE else max(64 * size, 2**25))
        while math.prod(torus_shape := compute_torus_shape(shape, padding)) <= max_size:
            raise_if_cancelled()
            spectrum = fft.rfftn(_evaluate_on_torus(correlation, transform, torus_shape)).real / math.prod(
                torus_shape
            )
            if -2 * spectrum[spectrum < 0].sum() <= COVARIANCE_TOLERANCE / 2:
                return CirculantFilter(np.maximum(spectrum, 0), torus_shape, shape)
            padding = np.ceil(np.add(shape, padding) * 1.4) - shape
    if size > MAX_CHOLESKY_SIZE:
        raise ValueError(
            f"covariance cannot be simulated on a grid of shape {shape}: it is not positive definite in {len(shape)} "
            "dimensions, or its range is too long for the grid. Reduce its length scale or increase spacing."
        )
    points = np.indices(shape).reshape(len(shape), -1).T @ transform.T
    return CholeskyFilter(compute_correlation_matrix(points, correlation), shape)


def compute_correlation_matrix(points: FloatArray, correlation: CorrelationFunction) -> FloatArray:
    """Compute the correlations between points in isotropic coordinates, in blocks of rows."""
    from scipy.spatial.distance import cdist

    def compute_rows(block: BlockIndex) -> FloatArray:
        # A grid has few distinct distances.
        distances, inverse_indices = np.unique(cdist(points[block], points), return_inverse=True)
        return correlation(distances)[inverse_indices]

    return np.vstack([compute_rows(block) for block in split_into_blocks((len(points),), len(points))])


def compute_torus_shape(shape: Shape, padding: FloatArray) -> Shape:
    """Pad each axis of length greater than 1, and round it up to a fast FFT length."""
    pairs = zip(shape, padding, strict=True)
    return tuple(fft.next_fast_len(int(n - 1 + pad), real=True) if n > 1 else 1 for n, pad in pairs)


def _compute_correlation_range(
    correlation: CorrelationFunction, transform: FloatArray, shape: Shape
) -> FloatArray:
    """Compute for each axis the lag, in samples, beyond which the correlation is negligible."""
    distances = np.linspace(0, np.linalg.norm(np.abs(transform) @ shape) * 2, 8 * max(shape))
    last_index = np.flatnonzero(np.abs(correlation(distances)) > COVARIANCE_TOLERANCE / 4)[-1]
    return np.ceil((distances[last_index] + distances[1]) * np.linalg.norm(np.linalg.inv(transform), axis=1))


def _evaluate_on_torus(
    correlation: CorrelationFunction, transform: FloatArray, torus_shape: Shape
) -> FloatArray:
    lags = [np.rint(fft.fftfreq(m) * m).astype(int) for m in torus_shape]
    # With an axis-aligned transform, one orthant determines the others.
    is_axis_aligned = np.count_nonzero(transform) == len(torus_shape)
    grid = np.ix_(*[np.arange(m // 2 + 1) for m in torus_shape] if is_axis_aligned else lags)
    squared_distances = sum(
        sum(a * lag for a, lag in zip(row, grid, strict=True) if a) ** 2 for row in transform
    )
    values = correlation(np.sqrt(squared_distances))
    return values[np.ix_(*map(np.abs, lags))] if is_axis_aligned else values


class CholeskyFilter:
    """Multiplication by a pivoted Cholesky factor of the covariance matrix, truncated at its numerical rank."""

    def __init__(self, matrix: FloatArray, shape: Shape) -> None:
        variance = np.abs(matrix.diagonal()).max()
        # Pivots as small as the matrix's rounding error, as in single precision, amplify it. Then truncate earlier.
        for pivot_tolerance in (1e-10, COVARIANCE_TOLERANCE / 2):
            self.factor, error = _compute_pivoted_cholesky(matrix, variance * pivot_tolerance)
            if error <= variance * COVARIANCE_TOLERANCE:
                break
        else:
            raise ValueError(f"covariance is not positive definite at these {len(matrix)} points.")
        self.input_size, self.shape = len(self.factor), shape

    def __call__(self, noise: FloatArray) -> FloatArray:
        """Filter `noise` of shape `(..., input_size)`."""
        return (noise @ self.factor).reshape(*noise.shape[:-1], *self.shape)


def _compute_pivoted_cholesky(matrix: FloatArray, min_pivot: float) -> tuple[FloatArray, float]:
    """Return the truncated factor, and the largest absolute entry of the residual matrix."""
    with single_threaded_blas:  # the pivots, and so the field for a seed, must not depend on the thread count
        permuted_factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=min_pivot)
    factor, remaining = np.triu(permuted_factor[:rank]).take(np.argsort(pivots), axis=1), pivots[rank:] - 1
    residual = matrix[np.ix_(remaining, remaining)] - factor[:, remaining].T @ factor[:, remaining]
    return factor, np.abs(residual).max(initial=0)


class CirculantFilter:
    """Circulant embedding: a stationary field on a torus, cropped to `shape`.

    `spectrum` is the variance at the frequencies of `rfftn`. Noise is interpreted as Fourier coefficients, which
    saves the forward transform. High frequencies whose total variance is negligible receive no noise.
    """

    def __init__(self, spectrum: FloatArray, torus_shape: Shape, shape: Shape) -> None:
        self.torus_shape, self.shape, self.passbands = torus_shape, shape, []
        negligible_variance = COVARIANCE_TOLERANCE / 100 / len(torus_shape)
        for axis, m in enumerate(torus_shape):
            frequency = np.minimum(np.arange(m), m - np.arange(m))[: spectrum.shape[axis]]
            variance = np.bincount(
                frequency, np.moveaxis(spectrum, axis, 0).reshape(frequency.size, -1).sum(1)
            )
            tail_variance = np.cumsum(variance[::-1])[::-1]
            self.passbands.append(np.flatnonzero(tail_variance[frequency] >= negligible_variance))
        self.amplitudes = self.compute_amplitudes(spectrum)
        self.input_size = 2 * self.amplitudes.size

    def compute_amplitudes(self, spectrum: FloatArray) -> FloatArray:
        """Compute the passband's amplitudes. `irfft` counts all but the zero and Nyquist frequencies twice."""
        is_self_conjugate = 2 * self.passbands[-1] % self.torus_shape[-1] == 0
        return np.sqrt(spectrum[np.ix_(*self.passbands)] * np.where(is_self_conjugate, 1.0, 0.5))

    def __call__(self, noise: FloatArray) -> FloatArray:
        """Filter `noise` of shape `(..., input_size)`, overwriting it."""
        coefficients = self.to_coefficients(noise)
        coefficients *= self.amplitudes
        return self.synthesize_field(coefficients)

    def to_coefficients(self, noise: FloatArray) -> ComplexArray:
        """View pairs of real normals as complex Fourier coefficients."""
        return noise.ravel().view(complex).reshape(*noise.shape[:-1], *self.amplitudes.shape)

    def synthesize_field(self, values: ComplexArray) -> FloatArray:
        """Apply the inverse FFT to one axis at a time, cropping each before the next. `values` is overwritten."""
        options = {"norm": "forward", "overwrite_x": True, "workers": get_thread_count()}
        for axis in range(-len(self.shape), -1):
            trailing = (slice(None),) * (-axis - 1)
            if values.shape[axis] < (length := self.torus_shape[axis]):
                padded = np.zeros((*values.shape[:axis], length, *values.shape[axis + 1 :]), values.dtype)
                np.moveaxis(padded, axis, 0)[self.passbands[axis]] = np.moveaxis(values, axis, 0)
                values = padded
            values = fft.ifft(values, axis=axis, **options)[..., : self.shape[axis], *trailing]
        return fft.irfft(values, self.torus_shape[-1], **options)[..., : self.shape[-1]]
