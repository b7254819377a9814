"""Log-Gaussian process densities: on the plane (`log-smooth`), or on nested ellipses (`elliptical`).

Each is an isotropic Gaussian times the exponential of a Gaussian process in a cosine basis. They suit rings,
flat tops and halos, where a Gaussian mixture fits the views but has spurious modes.
"""

from functools import partial

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import compute_pixel_centers
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.cosine_basis import CosineBasis
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.laplace import (
    GaussianPrior,
    ValuesWithJacobian,
    compute_matern_stds,
    run_levenberg_marquardt,
)
from sklar.tomography.methods.model_selection import ScoredEstimate, fit_best_model
from sklar.tomography.methods.support_grid import SupportGrid, get_smooth_grid

MAX_ITERATIONS = 30
PLANAR_BASIS_SIZE, RADIAL_BASIS_SIZE = 240, 24
PLANAR_FUNCTIONS_PER_VALUE = 2  # for sparse samples
#: (correlation length in RMS radii, standard deviation) of the process, smoothest first.
PLANAR_HYPERPARAMETERS = [(2.0, 3.0), (1.4, 3.0), (1.0, 3.0), (1.0, 1.5), (0.7, 1.5)]
#: The same for the radial profile, then the standard deviations of the tilt's linear and quadratic coefficients.
ELLIPTICAL_HYPERPARAMETERS = [
    (1.6, 4.0, 0.3, 0.01),
    (1.6, 4.0, 0.3, 0.1),
    (0.8, 3.0, 0.3, 0.01),
    (0.8, 3.0, 0.3, 0.1),
]
#: For sparse samples. The last suits a crescent, for which other densities fit two cameras with a wrong image.
SPARSE_ELLIPTICAL_HYPERPARAMETERS = [(1.6, 4.0, 0.3, 0.03), (0.8, 3.0, 0.3, 0.03), (0.8, 3.0, 1.0, 0.15)]
MAX_PROFILE_RADIUS = 7.0  # in RMS radii


def reconstruct_log_smooth(data: Measurements) -> ImageEstimate:
    """Fit a density with a smooth logarithm."""
    return fit_best_model(fit_log_smooth_models, data)


def reconstruct_elliptical(data: Measurements) -> ImageEstimate:
    """Fit a density that is constant on nested ellipses, up to a small polynomial tilt of its logarithm."""
    return fit_best_model(fit_elliptical_models, data)


def fit_log_smooth_models(data: Measurements) -> list[ScoredEstimate]:
    """Fit one model for each of `PLANAR_HYPERPARAMETERS`, or for every other one if the samples are sparse."""
    grid = get_smooth_grid(data)
    size = (
        PLANAR_FUNCTIONS_PER_VALUE * max(data.sinogram.size, 32)
        if data.is_sparsely_sampled
        else PLANAR_BASIS_SIZE
    )
    basis = CosineBasis.from_points(grid.pixel_points, 0.5, size)
    point_basis = np.column_stack(
        [_evaluate_monomials(grid.points, 2), basis.evaluate_functions(grid.points)]
    )
    render_image = partial(_render_log_smooth_image, grid, basis)
    normal_logpdf = _evaluate_normal_logpdf(grid.points)

    def compute_residuals(params: FloatArray) -> ValuesWithJacobian:
        return grid.compute_residuals(normal_logpdf + point_basis @ params, lambda: point_basis)

    candidates = []
    params: FloatArray = np.zeros(point_basis.shape[1])
    for length, std in PLANAR_HYPERPARAMETERS[:: 2 if data.is_sparsely_sampled else 1]:
        prior = GaussianPrior.from_stds(
            np.r_[np.ones(6), std * compute_matern_stds(basis.wavenumbers, length)]
        )
        mode = run_levenberg_marquardt(compute_residuals, prior, params, MAX_ITERATIONS)
        params = mode.params
        settings = {"correlation_length": length * data.rms_radius * data.geometry.pixel_size}
        candidates.append(ScoredEstimate.from_mode(mode, render_image, data, "log-smooth", settings))
    return candidates


def _render_log_smooth_image(grid: SupportGrid, basis: CosineBasis, params: FloatArray) -> FloatArray:
    data, points = grid.data, grid.pixel_points
    pixel_grid = (compute_pixel_centers(data.geometry.shape) - data.centroid) / data.rms_radius
    process = basis.evaluate_series(params[6:], pixel_grid)[grid.pixel_mask]
    return grid.render_image(
        _evaluate_normal_logpdf(points) + _evaluate_monomials(points, 2) @ params[:6] + process
    )


def fit_elliptical_models(data: Measurements) -> list[ScoredEstimate]:
    """Fit one model for each set of hyperparameters."""
    grid = get_smooth_grid(data)
    wavenumbers = np.pi * np.arange(RADIAL_BASIS_SIZE) / MAX_PROFILE_RADIUS
    evaluate_at_points, evaluate_at_pixels = (
        partial(_evaluate_elliptical_model, points, _evaluate_monomials(points, 3)[:, 1:], wavenumbers)
        for points in (grid.points, grid.pixel_points)
    )

    render_image = partial(grid.render_model, evaluate_at_pixels)

    def compute_residuals(params: FloatArray) -> ValuesWithJacobian:
        return grid.compute_residuals(*evaluate_at_points(params))

    candidates = []
    params: FloatArray = np.zeros(4 + 9 + RADIAL_BASIS_SIZE)
    hyperparameters = (
        SPARSE_ELLIPTICAL_HYPERPARAMETERS if data.is_sparsely_sampled else ELLIPTICAL_HYPERPARAMETERS
    )
    for length, std, linear_std, quadratic_std in hyperparameters:
        profile_stds = std * compute_matern_stds(wavenumbers[:, None], length)
        tilt_stds = np.repeat([linear_std, quadratic_std, quadratic_std / 2], [2, 3, 4])
        prior = GaussianPrior.from_stds(np.r_[0.3, 0.3, 0.5, 0.5, tilt_stds, profile_stds])
        mode = run_levenberg_marquardt(compute_residuals, prior, params, MAX_ITERATIONS)
        params = mode.params
        candidates.append(ScoredEstimate.from_mode(mode, render_image, data, "elliptical"))
    return candidates


def _evaluate_elliptical_model(
    points: FloatArray, monomials: FloatArray, wavenumbers: FloatArray, params: FloatArray
) -> ValuesWithJacobian:
    """Evaluate the log-density. `params` holds the centre, the elongation (b, c), the tilt and the radial profile."""
    center = params[:2]
    b, c = params[2:4]
    tilt = params[4 : -len(wavenumbers)]
    profile = params[-len(wavenumbers) :]
    q, offsets = np.sqrt(1 + b**2 + c**2), points - center
    scaled_offsets = offsets @ np.array([[q - b, -c], [-c, q + b]])
    rho = np.sqrt(np.sum(scaled_offsets * offsets, axis=1) + 1e-9)  # the Mahalanobis distance
    phases = np.outer(np.minimum(rho, MAX_PROFILE_RADIUS), wavenumbers).astype(np.float32)
    radial_basis = np.cos(phases)

    def compute_jacobian() -> FloatArray:
        # The chain rule through ρ² gives the derivatives with respect to the centre and the elongation.
        outer_derivative = -(1 + np.sin(phases) @ (wavenumbers * profile) / rho) / 2
        x, y = offsets.T
        inner_derivatives = [
            *(-2 * scaled_offsets.T),
            (x * x + y * y) * b / q + y * y - x * x,
            (x * x + y * y) * c / q - 2 * x * y,
        ]
        return np.column_stack([*(outer_derivative * inner_derivatives), monomials, radial_basis])

    return -(rho**2) / 2 - np.log(2 * np.pi) + monomials @ tilt + radial_basis @ profile, compute_jacobian


def _evaluate_normal_logpdf(points: FloatArray) -> FloatArray:
    return -np.sum(points**2, axis=1) / 2 - np.log(2 * np.pi)


def _evaluate_monomials(points: FloatArray, degree: int) -> FloatArray:
    """Return 1, x, y, x², xy, y², … as columns."""
    x, y = points.T
    return np.column_stack([x ** (n - k) * y**k for n in range(degree + 1) for k in range(n + 1)])
