"""Simulation of fields on grids, at scattered points and in scale space."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array, validate_integer
from sklar.fields.geometry.metric import is_symmetric
from sklar.fields.simulation.covariances import (
    Covariance,
    CovarianceLike,
    GaussianCovariance,
    RadialCovariance,
    VaryingCovariance,
)
from sklar.fields.simulation.filters import MAX_CHOLESKY_SIZE, CholeskyFilter, compute_correlation_matrix
from sklar.fields.simulation.samplers import (
    FieldSampler,
    ScaleSpaceSampler,
    build_varying_sampler,
    get_stationary_sampler,
)
from sklar.fields.validation import Shape, ShapeLike, validate_axis_lengths, validate_shape
from sklar.numerics.parallel.jobs import map_jobs_if_several
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, IntArray, Seed

#: Returns a new, independent Gaussian component on each call.
type ComponentSampler = Callable[[], FloatArray]

MAX_SAMPLE_COUNT = 2**32
MAX_WIDTH_COUNT = 1000
_SAMPLES_PER_JOB = 2**18


def simulate(
    shape: ShapeLike,
    covariance: CovarianceLike | None = None,
    *,
    fwhm: ArrayLike | None = None,
    n: int | None = None,
    spacing: ArrayLike = 1.0,
    rng: Seed = None,
) -> FloatArray:
    """Simulate a Gaussian field of mean 0 and variance 1 on a grid, without wrap-around.

    `Field.simulate` simulates the other models, as in `Chi2(5).simulate((64, 64), fwhm=8)`.

    Args:
        shape: The number of samples along each axis.
        covariance: A `Covariance`, a `VaryingCovariance`, or a correlation function of distance.
        fwhm: Instead of `covariance`, the FWHM of a Gaussian kernel that smooths white noise, in the units of
            `spacing`: a scalar or one value per axis.
        n: The number of independent realisations. `None` returns one, without a leading axis.
        spacing: The distance between samples: a scalar or one value per axis.
        rng: A seed or generator.

    Returns:
        An array of shape `shape`, or `(n, *shape)`.

    Raises:
        ValueError: Unless exactly one of `covariance` and `fwhm` is set; if the covariance is not positive
            definite or its range is too long for the grid; or if the result would exceed 2³² samples.
    """
    return simulate_from_components(lambda draw: draw(), shape, covariance, fwhm, n, spacing, rng)


def simulate_from_components(
    combine: Callable[[ComponentSampler], FloatArray],
    shape: ShapeLike,
    covariance: CovarianceLike | None,
    fwhm: ArrayLike | None,
    n: int | None,
    spacing: ArrayLike,
    rng: Seed,
) -> FloatArray:
    """Simulate the field that `combine` computes from Gaussian components. See `simulate` for the other arguments."""
    shape = _validate_output_shape(shape, n)
    spacing = validate_axis_lengths(spacing, len(shape), "spacing")
    if isinstance(covariance, VaryingCovariance) and fwhm is None:
        sampler = build_varying_sampler(covariance, shape, spacing)
    else:
        sampler = get_stationary_sampler(
            _resolve_stationary_covariance(covariance, fwhm), shape, tuple(spacing)
        )
    return _sample_realizations(lambda generator: combine(lambda: sampler(generator)), shape, n, rng)


def simulate_scale_space(
    shape: ShapeLike, fwhm: ArrayLike, *, n: int | None = None, spacing: ArrayLike = 1.0, rng: Seed = None
) -> FloatArray:
    """Simulate one white noise smoothed by Gaussian kernels of several widths, each to variance 1.

    If the widths are evenly spaced in their logarithm, `scale_space_lkc` predicts the result's Euler curve.

    Args:
        shape: The number of samples along each axis.
        fwhm: Up to 1,000 kernel widths, in the units of `spacing`.
        n: The number of independent realisations. `None` returns one, without a leading axis.
        spacing: The distance between samples: a scalar or one value per axis.
        rng: A seed or generator.

    Returns:
        An array of shape `(len(fwhm), *shape)`, or `(n, len(fwhm), *shape)`.

    Raises:
        ValueError: If a width is not positive or is too large for the grid, or the result would be too large.
    """
    width_count = validate_integer(np.size(fwhm), "The number of widths", 1, MAX_WIDTH_COUNT)
    widths, shape = validate_axis_lengths(fwhm, width_count, "fwhm"), validate_shape(shape)
    output_shape = _validate_output_shape((width_count, *shape), n)
    sampler = ScaleSpaceSampler(widths, shape, validate_axis_lengths(spacing, len(shape), "spacing"))
    return _sample_realizations(sampler, output_shape, n, rng)


def simulate_at(
    points: ArrayLike,
    covariance: Covariance | Callable[[FloatArray, FloatArray], FloatArray],
    *,
    n: int | None = None,
    rng: Seed = None,
) -> FloatArray:
    """Simulate a Gaussian field of mean 0 at scattered points, such as the vertices of a mesh.

    Args:
        points: Coordinates of shape `(V, D)`, with V at most 4,096.
        covariance: A `Covariance`, or a function C(x, y) of two broadcastable arrays of shape `(..., D)`.
        n: The number of independent realisations. `None` returns one, without a leading axis.
        rng: A seed or generator.

    Returns:
        An array of shape `(V,)`, or `(n, V)`.

    Raises:
        ValueError: If `points` is invalid, or the covariance matrix is not symmetric and positive semidefinite.
    """
    points = to_real_array(points, "points", 2).astype(float)
    if points.ndim != 2 or len(points) > MAX_CHOLESKY_SIZE:
        raise ValueError(
            f"points must have shape (V, D) with V at most {MAX_CHOLESKY_SIZE}, not {points.shape}."
        )
    if not np.isfinite(points).all() or not callable(covariance):
        raise ValueError("points must be finite, and covariance a Covariance or a function C(x, y).")
    if isinstance(covariance, Covariance):
        isotropic_points = points @ covariance.to_isotropic(points.shape[1]).T
        matrix = compute_correlation_matrix(isotropic_points, covariance.correlation)
    else:
        matrix = np.asarray(covariance(points[:, None], points[None]), dtype=float)
        if matrix.shape != (len(points),) * 2 or not is_symmetric(matrix):
            raise ValueError(
                "covariance(x, y) must be symmetric, with one finite value for each pair of points."
            )
    cholesky = CholeskyFilter(matrix, _validate_output_shape(len(points), n))
    return _sample_realizations(
        lambda generator: cholesky(generator.standard_normal(cholesky.input_size)), cholesky.shape, n, rng
    )


def _resolve_stationary_covariance(covariance: CovarianceLike | None, fwhm: ArrayLike | None) -> Covariance:
    if covariance is None and fwhm is not None:
        return GaussianCovariance(fwhm)
    if fwhm is not None or not callable(covariance):
        raise ValueError("Pass either fwhm or a covariance such as Matern(2.5, length=8).")
    return covariance if isinstance(covariance, Covariance) else RadialCovariance(covariance)


def _validate_output_shape(shape: ShapeLike, n: int | None) -> Shape:
    shape = validate_shape(shape)
    if np.prod(shape, dtype=float) * (1 if n is None else validate_integer(n, "n")) > MAX_SAMPLE_COUNT:
        raise ValueError(
            f"At most {MAX_SAMPLE_COUNT:,} samples can be simulated at once. Reduce {shape=} or {n=}."
        )
    return shape


def _sample_realizations(sampler: FieldSampler, shape: Shape, n: int | None, rng: Seed) -> FloatArray:
    """Stack `n` realisations, sampled in parallel batches whose seeds do not depend on the worker count."""
    generator = np.random.default_rng(rng)
    if n is None:
        return np.ascontiguousarray(sampler(generator))
    realizations = np.empty((int(n), *shape))
    batch_size = max(1, _SAMPLES_PER_JOB // int(np.prod(shape)))
    batches = [realizations[start : start + batch_size] for start in range(0, int(n), batch_size)]

    def sample_batch(job: tuple[int, IntArray]) -> list[FloatArray]:
        count, seed = job
        batch_generator, samples = np.random.default_rng(seed), []
        for _ in range(count):
            raise_if_cancelled()
            samples.append(sampler(batch_generator))
        return samples

    jobs = list(zip(map(len, batches), generator.integers(2**63, size=(len(batches), 2)), strict=True))
    outputs = map_jobs_if_several(sample_batch, jobs, "Simulating")
    for batch, samples in zip(batches, outputs, strict=True):
        np.stack(samples, out=batch)
    return realizations
