"""Iterative methods on the projector and its adjoint: minimum norm, SIRT, MLEM and maximum entropy."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, lsqr

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import compute_pixel_centers
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.validation import validate_finite_array, validate_iterations

DEFAULT_MAX_ITERATIONS = 500
# The discrepancy principle stops at this χ² per value, or at the higher one if the iteration has stalled.
TARGET_REDUCED_CHI_SQUARE, STALLED_REDUCED_CHI_SQUARE = 0.5, 1.3
MIN_CHI_SQUARE_DECREASE = 0.3  # an iteration that gains less has stalled


@runtime_checkable
class PriorDensity(Protocol):
    """Any model of a density on the plane."""

    def pdf(self, points: FloatArray, /) -> ArrayLike:
        """Evaluate the density at `points` of shape (..., 2)."""


def reconstruct_min_norm(data: Measurements, iterations: int = 200) -> ImageEstimate:
    """Compute the minimum-norm least-squares image by LSQR. It may be negative."""
    projector, values, mask = data.weighted_projector, data.weighted_sinogram, data.boundary_mask
    operator = LinearOperator(
        (values.size, mask.size),
        lambda image: projector.forward(image.reshape(mask.shape)).ravel(),
        lambda residuals: projector.backward(residuals.reshape(values.shape)).ravel(),
        dtype=float,
    )
    image, _, iteration_count, *_ = lsqr(
        operator, values.ravel(), atol=1e-12, btol=1e-12, iter_lim=validate_iterations(iterations)
    )
    return ImageEstimate("min-norm", image.reshape(data.geometry.shape), {"iterations": iteration_count})


def reconstruct_sirt(
    data: Measurements, iterations: int | None = None, nonnegative: bool = True
) -> ImageEstimate:
    """Run the simultaneous iterative reconstruction technique, which adds the backprojected residual."""
    ray_weights = _compute_reciprocal(data.weighted_projector.forward(data.support.astype(float)))
    pixel_weights = data.support * _compute_reciprocal(
        data.weighted_projector.backward(np.ones(data.sinogram.shape))
    )

    def update_image(image: FloatArray, predicted: FloatArray) -> FloatArray:
        image = image + pixel_weights * data.weighted_projector.backward(
            ray_weights * (data.weighted_sinogram - predicted)
        )
        return np.maximum(image, 0) if nonnegative else image

    return _run_iterations("sirt", data, update_image, np.zeros(data.geometry.shape), iterations)


def reconstruct_mlem(data: Measurements, iterations: int | None = None) -> ImageEstimate:
    """Run the EM algorithm for Poisson counts, which multiplies by the backprojected ratio of data to fit."""
    # A known background shifts noisy values above zero, whereas clipping them would add mass.
    background = max(-float(data.weighted_sinogram.min()), 0)
    counts = data.weighted_sinogram + background
    pixel_weights = _compute_reciprocal(data.weighted_projector.backward(np.ones(data.sinogram.shape)))

    def update_image(image: FloatArray, predicted: FloatArray) -> FloatArray:
        ratios = counts * _compute_reciprocal(predicted + background, 1e-9 * data.peak_value)
        return image * pixel_weights * np.maximum(data.weighted_projector.backward(ratios), 0)

    initial_image = data.support * max(data.mass, 0) / data.support.sum()
    return _run_iterations("mlem", data, update_image, initial_image, iterations)


@single_threaded_blas
def reconstruct_maxent(
    data: Measurements,
    prior: ArrayLike | PriorDensity | None = None,
    iterations: int = DEFAULT_MAX_ITERATIONS,
) -> ImageEstimate:
    """Minimise the relative entropy to `prior` among the images that fit the views within their noise.

    The solution is the prior times the exponential of backprojected Lagrange multipliers. Updating one view at a
    time would fit the noise too, so all multipliers are found together, by L-BFGS on the convex dual problem.
    """
    max_iterations = validate_iterations(iterations)
    prior_image = _build_prior_image(data, prior)
    if data.mass <= 0:
        return ImageEstimate("maxent", np.zeros(data.geometry.shape), {"iterations": 0})
    observed = data.weighted_sinogram / data.peak_value
    noise = max(data.noise, data.discretization_error) / data.peak_value
    prior_image *= data.mass / data.peak_value / prior_image.sum()
    is_active_ray = data.weighted_projector.forward(prior_image) > 0
    # Noise on rays that miss the object cannot be fitted; counting it would allow a diffuse background.
    target_norm = noise * np.sqrt(is_active_ray.sum())
    # If no image fits that closely, the dual is unbounded below; a small ridge penalty restores a minimum.
    ridge = 0.02 * noise
    preconditioner = is_active_ray / np.sqrt(np.maximum(observed, 0) + noise + 1e-4)
    fallback_gap, fallback_image = np.inf, prior_image

    def compute_image(multipliers: FloatArray) -> FloatArray:
        return prior_image * np.exp(np.minimum(data.weighted_projector.backward(multipliers), 200))

    def evaluate_dual(scaled_multipliers: FloatArray) -> tuple[float, FloatArray]:
        nonlocal fallback_gap, fallback_image
        multipliers = preconditioner * scaled_multipliers.reshape(observed.shape)
        image, norm = compute_image(multipliers), np.sqrt(np.sum(multipliers**2) + 1e-2)
        residuals = (data.weighted_projector.forward(image) - observed) * is_active_ray
        if (gap := abs(np.linalg.norm(residuals) - target_norm)) < fallback_gap:
            fallback_gap, fallback_image = gap, image
        value = image.sum() - np.sum(multipliers * observed) + target_norm * norm + ridge * norm**2 / 2
        return value, (preconditioner * (residuals + (target_norm / norm + ridge) * multipliers)).ravel()

    options = {"maxiter": max_iterations, "ftol": 1e-15, "gtol": 1e-9 + 1e-3 * noise}
    solution = minimize(evaluate_dual, np.zeros(observed.size), jac=True, method="L-BFGS-B", options=options)
    if solution.success and noise:
        image = compute_image(preconditioner * solution.x.reshape(observed.shape))
    else:  # the iteration diverges on views that are inconsistent by more than the stated noise
        image = fallback_image
    return ImageEstimate("maxent", image * data.peak_value, {"iterations": int(solution.nit)})


def _build_prior_image(data: Measurements, prior: ArrayLike | PriorDensity | None) -> FloatArray:
    if prior is None:
        return data.support.astype(float)
    if isinstance(prior, PriorDensity):
        prior = prior.pdf(compute_pixel_centers(data.geometry.shape) * data.geometry.pixel_size)
    image = validate_finite_array(prior, "prior")
    if image.shape != data.geometry.shape or image.min() < 0 or not image.any():
        raise ValueError(f"prior must be a non-negative image of shape {data.geometry.shape}, not all zero.")
    return image / image.max() * data.boundary_mask


def _run_iterations(
    method: str,
    data: Measurements,
    update_image: Callable[[FloatArray, FloatArray], FloatArray],
    image: FloatArray,
    iterations: int | None,
) -> ImageEstimate:
    """Apply `update_image` the given number of times, or if that is None, stop by the discrepancy principle."""
    max_iterations = DEFAULT_MAX_ITERATIONS if iterations is None else validate_iterations(iterations)
    variance, previous_error, iteration_count = max(data.noise, data.discretization_error) ** 2, np.inf, 0
    while iteration_count < max_iterations:
        predicted = data.weighted_projector.forward(image)
        squared_error = np.sum((predicted - data.weighted_sinogram) ** 2)
        is_stalled = previous_error - squared_error <= MIN_CHI_SQUARE_DECREASE * variance
        threshold = STALLED_REDUCED_CHI_SQUARE if is_stalled else TARGET_REDUCED_CHI_SQUARE
        if iterations is None and squared_error <= threshold * variance * data.is_measured.sum():
            break
        image, previous_error = update_image(image, predicted), squared_error
        iteration_count += 1
    return ImageEstimate(method, image, {"iterations": iteration_count})


def _compute_reciprocal(values: FloatArray, threshold: float = 1e-9) -> FloatArray:
    """Return 1 / `values` above `threshold`, and zero elsewhere."""
    return np.divide(1, values, where=values > threshold, out=np.zeros(values.shape))
