"""The GJR-GARCH(1, 1) variance, and its estimation by the likelihood of Student's t."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from sklar.core.validation import validate_positive
from sklar.numerics.elementwise import inlined
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.optimize import MaximizationResult, maximize_vectorized
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen

VARIANCE_MODELS = ("constant", "garch", "gjr")
#: The weights of the first squared shocks in the initial variance.
_BACKCAST_WEIGHTS = 0.94 ** np.arange(75)
_MIN_RELATIVE_VARIANCE = 1e-6

# The coordinates of the search, for shocks of unit variance: 10 / nu, log(omega), -log(1 - persistence), ten times
# the shocks' share of the persistence, and the asymmetry of that share. Each simpler model has a prefix of them.
# A share of 0 is excluded: the variance would then only drift from its initial value.
_LOW = np.array([0.02, -16.0, 0.0, 0.05, -1.0])
_HIGH = np.array([4.4, 3.0, 7.0, 10.0, 1.0])
_COORDINATE_COUNTS = {"constant": 2, "garch": 4, "gjr": 5}
_START_GRIDS = [
    np.array(
        [(1.3, -decay, decay, share, asymmetry) for decay, share in pairs for asymmetry in (-0.5, 0, 0.8)]
    )
    for pairs in (product((0.7, 1.5, 2.2), (0.7, 2, 5)), product((3, 4, 5), (0.2, 0.5, 1.2)))
]
_LOGLIK_TOLERANCE = 1e-3


@frozen
class Garch(Value):
    """The variance that follows a shock e: omega + (alpha + gamma [e < 0]) e² + beta × variance.

    Args:
        variance: The variance of the next shock.
        omega: The constant term.
        alpha: The weight of a squared shock.
        gamma: The additional weight of a negative one.
        beta: The weight of the previous variance.
    """

    variance: float
    omega: float
    alpha: float = 0.0
    gamma: float = 0.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        for name in ("variance", "omega", "alpha", "beta"):
            value = validate_positive(getattr(self, name), name, allow_zero=name in ("alpha", "beta"))
            self._set_fields(**{name: value})
        validate_positive(self.alpha + self.gamma, "alpha + gamma", allow_zero=True)

    @property
    def name(self) -> str:
        """The simplest of "constant", "GARCH" and "GJR" that has these parameters."""
        return "GJR" if self.gamma else "GARCH" if self.alpha or self.beta else "constant"

    @property
    def persistence(self) -> float:
        """The fraction of an excess variance that is expected to remain after one step."""
        return self.alpha + self.gamma / 2 + self.beta

    def update_variances(self, variances: FloatArray, shocks: FloatArray) -> FloatArray:
        """Advance the variance of each path by one step."""
        return _update_variance(variances, shocks, self.omega, self.alpha, self.gamma, self.beta)

    def filter_shocks(self, shocks: FloatArray) -> tuple[FloatArray, Self]:
        """Return the variance of each of `shocks` given the earlier ones, and the model after the last."""
        parameters = np.array([[self.omega], [self.alpha], [self.gamma], [self.beta]])
        variances = _run_recursion(shocks, parameters, self.variance)[:, 0]
        return variances[:-1], replace(self, variance=variances[-1])


def fit_garch(shocks: FloatArray, models: tuple[str, ...] = VARIANCE_MODELS) -> Garch:
    """Fit the best of `models` by AIC, positioned before the first of `shocks`.

    Args:
        shocks: Residuals of mean 0, with NaN for missing ones.
        models: Some of `VARIANCE_MODELS`.
    """
    observed = shocks[~np.isnan(shocks)]
    scale = np.abs(observed).mean() * np.sqrt(np.pi / 2)  # unlike the variance, robust to one outlier
    first = (observed[: _BACKCAST_WEIGHTS.size] / scale) ** 2
    initial = max(np.average(first, weights=_BACKCAST_WEIGHTS[: first.size]), _MIN_RELATIVE_VARIANCE)
    objective = partial(_compute_logliks, shocks / scale, initial)
    # The likelihood often has one maximum at a short memory and one at a long memory.
    starts, fits = [grid[objective(grid).argmax()] for grid in _START_GRIDS], list[MaximizationResult]()
    for count in sorted(map(_COORDINATE_COUNTS.__getitem__, models), reverse=True):
        if count == _COORDINATE_COUNTS["constant"]:
            starts = [np.array([starts[0][0], 0])]
        box = _LOW[:count], _HIGH[:count]
        maxima = (maximize_vectorized(objective, start[:count], *box, _LOGLIK_TOLERANCE) for start in starts)
        fits.append(max(maxima, key=lambda fit: fit.value))
        starts = [fits[-1].point]
    best = max(fits, key=lambda fit: fit.value - fit.point.size)
    omega, alpha, gamma, beta = _to_parameters(best.point[None])[:, 0].tolist()
    return Garch(
        (initial if alpha or gamma or beta else omega) * scale**2, omega * scale**2, alpha, gamma, beta
    )


def _to_parameters(points: FloatArray) -> FloatArray:
    """Map points of shape `(m, k)` to omega, alpha, gamma and beta, with shape `(4, m)`."""
    omitted = np.zeros((_LOW.size - points.shape[1], len(points)))
    _, log_omega, decay, share, asymmetry = np.concatenate([points.T, omitted])
    persistence = -np.expm1(-decay)
    reaction = persistence * share / 10
    beta = np.maximum(persistence - reaction, 0)
    return np.array([np.exp(log_omega), reaction * (1 - asymmetry), 2 * reaction * asymmetry, beta])


def _compute_logliks(shocks: FloatArray, initial: float, points: FloatArray) -> FloatArray:
    """Compute the log-likelihood at each of `points` under Student's t with unit variance."""
    is_observed, nu = ~np.isnan(shocks), 10 / points[:, 0]
    variances = _run_recursion(shocks, _to_parameters(points), initial)[:-1][is_observed]
    constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi) / 2
    variances *= nu - 2
    log_variances = np.log(variances).sum(axis=0)
    variances += shocks[is_observed, None] ** 2
    return len(variances) * constant + (nu * log_variances - (nu + 1) * np.log(variances).sum(axis=0)) / 2


@inlined
def _update_variance(variance: Any, shock: Any, omega: float, alpha: float, gamma: float, beta: float) -> Any:
    return omega + (alpha + gamma * (shock < 0)) * shock * shock + beta * variance


@compile_kernel
def _run_recursion(shocks: FloatArray, parameters: FloatArray, initial: float) -> FloatArray:
    """Return variances of shape `(shocks + 1, m)` for `parameters` of shape `(4, m)`."""
    variances = np.empty((shocks.size + 1, parameters.shape[1]))
    omega, alpha, gamma, beta = parameters[0], parameters[1], parameters[2], parameters[3]
    for k in range(omega.size):
        variances[0, k] = initial
    for t in range(shocks.size):
        shock, current, following = shocks[t], variances[t], variances[t + 1]
        for k in range(omega.size):
            if np.isnan(shock):  # take the expectation over the missing shock
                following[k] = omega[k] + (alpha[k] + gamma[k] / 2 + beta[k]) * current[k]
            else:
                following[k] = _update_variance(current[k], shock, omega[k], alpha[k], gamma[k], beta[k])
    return variances
