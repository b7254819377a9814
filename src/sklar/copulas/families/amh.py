"""The Ali-Mikhail-Haq copula."""

from collections.abc import Mapping
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
from scipy.special import hyp2f1

from sklar.copulas.archimedean import Archimedean, MpmathGenerator
from sklar.copulas.closed_form import closed_form
from sklar.copulas.generators import MIN_PARAMETER, log_series_derivative, sample_log_geometric
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.elementary import exp, log, log_inverse_cloglog, log_softplus, logaddexp, logit, softplus
from sklar.numerics.elementwise import inlined
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class AMH(Archimedean):
    """The Ali-Mikhail-Haq (1978) copula, for weak dependence: ψ(t) = (1 - theta) / (exp(t) - theta).

    Kendall's tau lies between -0.18 and 1/3.

    Args:
        theta: In [-1, 1] for two columns, and otherwise in [0, 1). Zero is independence.
        dim: The number of columns.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(-1, 1), typical=(-0.9, 0.95), null=0)
    dim: int = 2

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        declaration = super()._declare_parameter(name, earlier)
        return (
            declaration
            if self.dim == 2
            else replace(declaration, domain=Interval(0, 1, "low"), typical=(0.1, 0.95))
        )

    @property
    def _log_theta(self) -> FloatOrArray:
        return np.log(np.maximum(self.theta, MIN_PARAMETER))

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        log_complement = np.log1p(-self.theta)
        if order == 0:
            return -softplus(exp(log_t) + log_inverse_cloglog(log_t) - log_complement)
        shifted = logaddexp(log_t, np.log(-self._log_theta))
        return log_complement - self._log_theta + log_series_derivative(shifted, order, -1.0)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return log_softplus(np.log1p(-self.theta) - logit(u))

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
        return sample_log_geometric(np.log(-self._log_theta), shape, rng)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator:
        theta = mp.mpf(self.theta)
        return lambda t: (1 - theta) / (mp.exp(t) - theta), lambda u: mp.log(theta + (1 - theta) / u)

    # The numerators are written as sums of positive terms, which takes one form for each sign of theta.

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        return below(u) * (below(v) / _compute_denominator(u, v, theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        d = _compute_denominator(u, v, theta)
        if theta < 0:
            return log(((1 + theta) * (2 - d) - 2 * theta * (above(u) + above(v))) / (d * d * d))
        numerator = (_compute_linear_factor(u, theta) / d) * (
            _compute_linear_factor(v, theta) / d
        ) + theta * (below(u) / d) * (below(v) / d)
        return log(numerator / d)

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        d, quadratic_factor = _compute_denominator(u, v, theta), 1 - theta + theta * below(u) * (1 + above(u))
        if theta < 0:
            complement_factor = (1 + theta - 2 * theta * above(u) - theta * above(v) * quadratic_factor) / (
                d * d
            )
        else:
            complement_factor = (_compute_linear_factor(u, theta) / d) ** 2 + theta * (below(v) / d) * (
                quadratic_factor / d
            )
        return fold_pair(
            (below(v) / d) * (_compute_linear_factor(v, theta) / d), above(v) * complement_factor
        )

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        linear_factor = _compute_linear_factor(u, theta)
        b = (
            (1 - theta) / linear_factor - 2 * below(w)
            if w > 0
            else ((1 - theta) / linear_factor - 2) + 2 * above(w)
        )
        root = sqrt(b * b + 4 * below(w) * above(w))
        p, q = (
            (2 * below(w) * linear_factor, b + root) if b > 0 else ((root - b) * linear_factor, 2 * above(w))
        )
        return fold_pair(p, q) / (p + q)

    def _kendall_tau(self) -> FloatOrArray:
        return 2 / 9 * self.theta * hyp2f1(1, 1, 4, self.theta)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return np.where(self.theta == 1, 0.5, 0.0), 0.0


@inlined
def _compute_linear_factor(u: float, theta: float) -> float:
    """Compute 1 - theta (1 - u)."""
    return 1 - theta + theta * below(u)


@inlined
def _compute_denominator(u: float, v: float, theta: float) -> float:
    """Compute 1 - theta (1 - u)(1 - v)."""
    return 1 - theta + theta * (below(u) + below(v) * above(u))
