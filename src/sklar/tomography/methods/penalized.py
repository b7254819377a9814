"""Non-negative least squares with a penalty on the gradient's norm (`tv`) or squared norm (`smooth`).

Both use the primal-dual algorithm of Chambolle and Pock (2011). A ramp filter preconditions the residual, which
leaves the solution unchanged and reduces the iteration count about fivefold.
"""

from functools import cache, cached_property
from typing import Literal

import numpy as np
from scipy import fft

from sklar.core.validation import validate_positive
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.validation import validate_iterations

RELAXATION = 1.8
DEFAULT_ITERATIONS = 200
TUNING_ITERATIONS, MAX_TUNING_BIN_COUNT, MAX_TUNING_STEPS = 80, 256, 6
SURE_PERTURBATION = 0.3  # in standard errors: the finite-difference step that measures the degrees of freedom


def reconstruct_tv(
    data: Measurements,
    weight: float | None = None,
    iterations: int = DEFAULT_ITERATIONS,
    nonnegative: bool = True,
) -> ImageEstimate:
    """Solve least squares with a total variation penalty, which suits objects with sharp edges."""
    return PenalizedLeastSquares(data, "tv", nonnegative).reconstruct(weight, iterations)


def reconstruct_smooth(
    data: Measurements,
    weight: float | None = None,
    iterations: int = DEFAULT_ITERATIONS,
    nonnegative: bool = True,
) -> ImageEstimate:
    """Solve least squares with a Tikhonov penalty on the gradient."""
    return PenalizedLeastSquares(data, "smooth", nonnegative).reconstruct(weight, iterations)


def choose_tuning_factor(data: Measurements) -> int:
    """Return the downsampling factor at which the penalty's weight is selected."""
    return -(-min(data.sinogram.shape[1], max(data.geometry.shape)) // MAX_TUNING_BIN_COUNT)


class PenalizedLeastSquares:
    """The minimisation of |A f − b|² / 2 plus a penalty.

    With K rays through a pixel and noise σ, the `tv` penalty is weight × σ √K × Σ |∇f|, and `smooth` is
    weight × K × Σ |∇f|² / 2.
    """

    def __init__(self, data: Measurements, penalty: Literal["tv", "smooth"], nonnegative: bool) -> None:
        self.data, self.penalty, self.nonnegative = data, penalty, nonnegative
        self.estimate_risk = cache(self._compute_sure)

    def reconstruct(self, weight: float | None = None, iterations: int = DEFAULT_ITERATIONS) -> ImageEstimate:
        """Solve with this `weight`, by default the one with the smallest estimated risk."""
        iterations = validate_iterations(iterations)
        if not self.data.peak_value:
            return ImageEstimate(self.penalty, np.zeros(self.data.geometry.shape))
        weight = self.select_weight() if weight is None else validate_positive(weight, "weight")
        image = self._run_chambolle_pock(self.data.sinogram, weight, iterations)
        return ImageEstimate(self.penalty, image, {"weight": weight, "iterations": iterations})

    def select_weight(self) -> float:
        """Find a local minimum of the risk on a geometric grid of weights. Large scans are downsampled first."""
        factor = choose_tuning_factor(self.data)
        if factor > 1:
            coarse_problem = PenalizedLeastSquares(
                self.data.downsample(factor), self.penalty, self.nonnegative
            )
            return coarse_problem.select_weight() * factor ** (0.5 if self.penalty == "tv" else 2)
        # The risk ignores errors in the null space, which grow at low weights: hence a lower bound.
        min_weight, ratio = (0.225, 2.0) if self.penalty == "tv" else (0.06, 3.0)
        weight = min_weight * ratio
        if self.estimate_risk(weight * ratio) >= self.estimate_risk(weight):
            return min(min_weight, weight, key=self.estimate_risk)
        for _ in range(MAX_TUNING_STEPS):
            if self.estimate_risk(weight * ratio) >= self.estimate_risk(weight):
                break
            weight *= ratio
        return weight

    @cached_property
    def _preconditioner(self) -> FloatArray:
        """A filter H on the views' DCT coefficients that approximates (A Aᵀ)⁻¹, with ‖H A Aᵀ‖ just below 1."""
        data, projector, gain = self.data, self.data.weighted_projector, self.data.preconditioner_gains
        image: FloatArray = np.random.default_rng(0).standard_normal(data.geometry.shape)
        norm = 1.0
        for _ in range(12):  # power iteration
            filtered = fft.idct(gain * fft.dct(projector.forward(image / norm)))
            image = projector.backward(filtered) * data.support
            norm = float(np.linalg.norm(image))
        return gain / (1.15 * norm)

    def _compute_sure(self, weight: float) -> float:
        """Compute Stein's unbiased risk estimate, χ² plus twice the degrees of freedom, with one random probe."""
        data = self.data
        signs = np.random.default_rng(0).choice([-1.0, 1.0], data.sinogram.shape)
        image = self._run_chambolle_pock(data.sinogram, weight, TUNING_ITERATIONS)
        perturbed_sinogram = (
            data.sinogram + SURE_PERTURBATION * np.where(data.is_measured, data.standard_errors, 0) * signs
        )
        change = self._run_chambolle_pock(perturbed_sinogram, weight, TUNING_ITERATIONS) - image
        degrees_of_freedom = (
            np.sum(data.projector.forward(change) * signs / data.standard_errors) / SURE_PERTURBATION
        )
        return data.compute_chi_square(image) + 2 * float(degrees_of_freedom)

    def _run_chambolle_pock(self, sinogram: FloatArray, weight: float, iterations: int) -> FloatArray:
        data, shape, ray_count = self.data, self.data.geometry.shape, self.data.rays_per_pixel
        projector = data.weighted_projector
        weighted_sinogram = projector.weights * sinogram
        if self.penalty == "tv":
            max_dual_norm, dual_ridge = weight * data.effective_noise * np.sqrt(ray_count), 0.0
            # The step sizes balance the magnitude of the image against that of the dual variables.
            object_width = np.abs(sinogram).sum() / ray_count / data.peak_value
            step = min(0.04 * data.peak_value / object_width / max_dual_norm, 1.0)
        else:
            max_dual_norm, dual_ridge = np.inf, 1 / (weight * ray_count)
            step = min(0.2 * dual_ridge, 0.3)
        dual_steps, lower_bound = self._preconditioner * 0.7 / step, 0.0 if self.nonnegative else -np.inf
        image, feasible, extrapolated = np.zeros((3, *shape))
        penalty_dual, data_dual = np.zeros((2, *shape)), np.zeros(sinogram.shape)
        for _ in range(iterations):
            data_gradient = projector.backward(fft.idct(data_dual, norm="ortho"))
            _update_primal(
                image, data_gradient, penalty_dual, data.support, lower_bound, step, feasible, extrapolated
            )
            _update_penalty_dual(penalty_dual, extrapolated, 0.3 / (8 * step), dual_ridge, max_dual_norm)
            residuals = fft.dct(projector.forward(extrapolated) - weighted_sinogram, norm="ortho")
            data_dual += RELAXATION * dual_steps * (residuals - data_dual) / (1 + dual_steps)
        return feasible.copy()


@compile_kernel
def _update_primal(
    image: FloatArray,
    data_gradient: FloatArray,
    dual: FloatArray,
    support: BoolArray,
    lower_bound: float,
    step: float,
    feasible: FloatArray,
    extrapolated: FloatArray,
) -> None:
    """Take a projected gradient step into `feasible`, extrapolate it into `extrapolated`, and relax `image`."""
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            preceding = (dual[0, i - 1, j] if i else 0.0) + (dual[1, i, j - 1] if j else 0.0)
            gradient = data_gradient[i, j] + preceding - dual[0, i, j] - dual[1, i, j]
            value = max(image[i, j] - step * gradient, lower_bound) * support[i, j]
            feasible[i, j], extrapolated[i, j] = value, 2 * value - image[i, j]
            image[i, j] += RELAXATION * (value - image[i, j])


@compile_kernel
def _update_penalty_dual(
    dual: FloatArray, image: FloatArray, step: float, ridge: float, max_norm: float
) -> None:
    """Take a proximal step on the penalty's dual variable: a vector per pixel, of length at most `max_norm`."""
    row_count, column_count = image.shape
    shrinkage = 1 / (1 + step * ridge)
    for i in range(row_count):
        for j in range(column_count):
            down = shrinkage * (dual[0, i, j] + step * (image[min(i + 1, row_count - 1), j] - image[i, j]))
            right = shrinkage * (
                dual[1, i, j] + step * (image[i, min(j + 1, column_count - 1)] - image[i, j])
            )
            scale = 1 / max(1.0, np.sqrt(down * down + right * right) / max_norm)
            dual[0, i, j] += RELAXATION * (scale * down - dual[0, i, j])
            dual[1, i, j] += RELAXATION * (scale * right - dual[1, i, j])
