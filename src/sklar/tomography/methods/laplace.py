"""The posterior mode of nonlinear least squares with a Gaussian prior, and the Laplace approximation there."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray
from sklar.values import frozen

#: Values, and a function that computes their Jacobian on demand.
type ValuesWithJacobian = tuple[FloatArray, Callable[[], FloatArray]]
#: Maps parameters to standardised residuals, whose Jacobian has shape (parameter, residual).
type ResidualFunction = Callable[[FloatArray], ValuesWithJacobian]

MAX_STEP_LENGTH = 2.0  # in prior standard deviations; prevents overflow at trial parameters
COST_TOLERANCE = 0.03
MATERN_NU = 4.0
LINEARIZATION_STEP = 5e-4  # in posterior standard deviations


@frozen
class GaussianPrior:
    """A multivariate normal prior on the parameters."""

    mean: FloatArray
    precision: FloatArray

    @classmethod
    def from_stds(cls, stds: FloatArray) -> Self:
        """Create a prior of independent parameters with mean zero and these standard deviations."""
        return cls(np.zeros(len(stds)), np.diag(stds**-2.0))


def compute_matern_stds(wavenumbers: FloatArray, correlation_length: float) -> FloatArray:
    """Compute the standard deviations of a unit-variance Matérn process's cosine coefficients.

    `wavenumbers` has shape (coefficient, axis).
    """
    squared_norms = np.sum((wavenumbers * correlation_length) ** 2, axis=1)
    power = (1 + squared_norms / (2 * MATERN_NU)) ** -(MATERN_NU + wavenumbers.shape[1] / 2)
    return np.sqrt(power * 2.0 ** np.count_nonzero(wavenumbers, axis=1) / power.sum())


@frozen
class PosteriorMode:
    """A local maximum of the posterior. `degrees_of_freedom` is the effective number of parameters."""

    params: FloatArray
    chi_square: float
    degrees_of_freedom: float
    log_evidence: float
    #: The Gauss-Newton Hessian, and the iterate at which it was computed: the one before `params`.
    precision: FloatArray
    linearization_params: FloatArray

    def sample_images(
        self, render_image: Callable[[FloatArray], FloatArray], count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Draw images from the Laplace approximation, with `render_image` linearised.

        Unlike those of the nonlinear model, these draws fit the data, though they may be slightly negative.
        """
        factor = np.linalg.cholesky(self.precision, upper=True)
        steps = LINEARIZATION_STEP * solve_triangular(factor, rng.standard_normal((len(factor), count))).T
        image, reference = render_image(self.params), render_image(self.linearization_params)
        changes = np.array([render_image(self.linearization_params + step) - reference for step in steps])
        return image + changes / LINEARIZATION_STEP


def run_levenberg_marquardt(
    compute_residuals: ResidualFunction,
    prior: GaussianPrior,
    start: FloatArray,
    max_iterations: int,
    pruning_cost: float = np.inf,
) -> PosteriorMode:
    """Minimise χ² plus the prior's quadratic form. Stop early if the cost is unlikely to reach `pruning_cost`.

    SciPy's `least_squares` is 3 to 5 times slower on these problems.
    """

    def evaluate_cost(params: FloatArray) -> tuple[float, FloatArray, Callable[[], FloatArray]]:
        residuals, compute_jacobian = compute_residuals(params)
        offset = params - prior.mean
        return float(residuals @ residuals + offset @ prior.precision @ offset), residuals, compute_jacobian

    params, damping, inverse_stds = start, 1e-2, np.sqrt(np.diag(prior.precision))
    cost, residuals, compute_jacobian = evaluate_cost(params)
    hessian, linearization_params = prior.precision, params
    for _ in range(max_iterations):
        raise_if_cancelled()
        jacobian, linearization_params = compute_jacobian(), params
        hessian = jacobian @ jacobian.T + prior.precision
        gradient = jacobian @ residuals + prior.precision @ (params - prior.mean)
        decrease = 0.0
        while decrease <= 0 and damping < 1e4:
            _, step, error_code = lapack.dposv(hessian + np.diag(damping * hessian.diagonal()), gradient)
            trial_params = params - step / max(1, np.abs(step * inverse_stds).max() / MAX_STEP_LENGTH)
            trial = None if error_code else evaluate_cost(trial_params)
            if trial and trial[0] < cost:
                decrease, params, damping = cost - trial[0], trial_params, damping / 8
                cost, residuals, compute_jacobian = trial
            else:
                damping = max(8 * damping, 1e-6)
        if decrease < COST_TOLERANCE + 1e-4 * cost or (
            damping < 1e-4 and cost - 10 * decrease > pruning_cost
        ):
            break
    log_determinant_ratio = np.linalg.slogdet(hessian)[1] - np.linalg.slogdet(prior.precision)[1]
    degrees_of_freedom = len(params) - np.trace(np.linalg.solve(hessian, prior.precision))
    log_evidence = -(cost + log_determinant_ratio) / 2
    return PosteriorMode(
        params,
        float(residuals @ residuals),
        float(degrees_of_freedom),
        float(log_evidence),
        hessian,
        linearization_params,
    )
