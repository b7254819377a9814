"""The two-parameter Archimedean families of Joe (1997): Clayton's or Joe's generator of a transformed argument."""

from functools import cached_property
from math import inf

import numpy as np

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.closed_form import closed_form
from sklar.copulas.families.bb_formulas import (
    bb8_log_psi_inverse,
    compute_clayton_log_sum,
    compute_joe_inverses,
    compute_joe_log_curvature,
    compute_log_norm,
    compute_shifted_log_sum,
    invert_log_norm,
    invert_log_power,
    log_scaled_complement,
    solve_bb1_conditional,
    solve_bb6_conditional,
)
from sklar.copulas.families.clayton import Clayton, clayton_log_psi_inverse
from sklar.copulas.families.gumbel import compute_upper_tail_coefficient
from sklar.copulas.families.joe import Joe, joe_psi, solve_joe_conditional
from sklar.copulas.generators import MIN_PARAMETER
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import (
    exp,
    expm1,
    fold_exp,
    log,
    log1mexp,
    log1p,
    log_below,
    log_inverse_cloglog,
    log_softplus,
    logaddexp,
    softplus,
)
from sklar.numerics.folded import below, fold, fold_pair
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class ComposedArchimedean(Archimedean):
    """A bivariate generator ψ(t) = f(g(t)), where f is the generator of `_outer_copula` and g is concave."""

    @property
    def _outer_copula(self) -> Archimedean:
        raise NotImplementedError

    def _compute_log_inner_derivatives(self, log_t: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the logarithms of g, g' and -g''."""
        raise NotImplementedError

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        log_inner, log_first_derivative, log_second_derivative = self._compute_log_inner_derivatives(log_t)
        value = self._outer_copula._log_psi(log_inner, order) + order * log_first_derivative
        return (
            value
            if order < 2
            else logaddexp(value, self._outer_copula._log_psi(log_inner, 1) + log_second_derivative)
        )


@frozen
class OuterPowerArchimedean(ComposedArchimedean):
    """The inner function g(t) = t^(1/delta), which adds upper tail dependence."""

    theta: FloatOrArray
    delta: FloatOrArray

    def _compute_log_inner_derivatives(self, log_t: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        alpha = 1 / self.delta
        log_first_derivative = np.log(alpha) + (alpha - 1) * log_t
        return alpha * log_t, log_first_derivative, log_first_derivative + np.log(1 - alpha) - log_t

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return self.delta * self._outer_copula._log_psi_inverse(u)


@frozen
class BB1(OuterPowerArchimedean):
    """The Clayton-Gumbel copula, with dependence in both tails: ψ(t) = (1 + t^(1/delta))^(-1/theta).

    Args:
        theta: Clayton's parameter, above 0.
        delta: Gumbel's parameter, at least 1.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(0, inf, "neither"), typical=(0.1, 4), null=0)
    delta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 4), null=1)

    @cached_property
    def _outer_copula(self) -> Archimedean:
        return Clayton(self.theta)

    @closed_form
    def _cdf(u: float, v: float, theta: float, delta: float) -> float:
        log_s, _ = compute_log_norm(
            clayton_log_psi_inverse(u, theta), clayton_log_psi_inverse(v, theta), delta
        )
        return exp(-softplus(log_s) * (1 / max(theta, MIN_PARAMETER)))

    @closed_form
    def _logpdf(u: float, v: float, theta: float, delta: float) -> float:
        theta = max(theta, MIN_PARAMETER)
        log_s, log_partials = compute_log_norm(
            clayton_log_psi_inverse(u, theta), clayton_log_psi_inverse(v, theta), delta
        )
        log_second_derivative = logaddexp(log1p(theta * delta), log(theta * (delta - 1)) - log_s)
        return (
            log_second_derivative
            + log_partials
            - (1 / theta + 2) * softplus(log_s)
            - (1 + theta) * (log_below(u) + log_below(v))
        )

    @closed_form
    def _h_inverse(u: float, w: float, theta: float, delta: float) -> float:
        theta = max(theta, MIN_PARAMETER)
        log_x = clayton_log_psi_inverse(u, theta)
        g = solve_bb1_conditional(log_x, -log_below(w), 1 + 1 / theta, delta - 1)
        return fold_exp(-softplus(invert_log_norm(log_x, g, delta)) * (1 / theta))

    def _kendall_tau(self) -> FloatOrArray:
        return (self.theta / (self.theta + 2) + (self.delta - 1)) / self.delta

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 2 ** (-1 / (self.theta * self.delta)), compute_upper_tail_coefficient(self.delta)


@frozen
class BB6(OuterPowerArchimedean):
    """The Joe-Gumbel copula, with upper tail dependence: ψ(t) = 1 - (1 - exp(-t^(1/delta)))^(1/theta).

    Args:
        theta: Joe's parameter, at least 1.
        delta: Gumbel's parameter, at least 1.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 4), null=1)
    delta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 4), null=1)

    @cached_property
    def _outer_copula(self) -> Archimedean:
        return Joe(self.theta)

    @closed_form
    def _cdf(u: float, v: float, theta: float, delta: float) -> float:
        log_x, log_y, _ = compute_joe_inverses(log_below(-u), log_below(-v), theta)
        return below(joe_psi(compute_log_norm(log_x, log_y, delta)[0], theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float, delta: float) -> float:
        log_x, log_y, log_jacobian = compute_joe_inverses(log_below(-u), log_below(-v), theta)
        log_s, log_partials = compute_log_norm(log_x, log_y, delta)
        return (
            compute_joe_log_curvature(log_s, theta, softplus(log(delta - 1) - log_s))
            + log_partials
            - log_jacobian
        )

    @closed_form
    def _h_inverse(u: float, w: float, theta: float, delta: float) -> float:
        log_x = invert_log_power(theta * log_below(-u))
        g = solve_bb6_conditional(log_x, -log_below(w), (theta - 1) / theta, delta - 1)
        return joe_psi(invert_log_norm(log_x, g, delta), theta)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, compute_upper_tail_coefficient(self.theta * self.delta)


@frozen
class BB7(ComposedArchimedean):
    """The Joe-Clayton copula, with one parameter per tail: ψ(t) = 1 - (1 - (1 + t)^(-1/delta))^(1/theta).

    Args:
        theta: The upper tail parameter, at least 1.
        delta: The lower tail parameter, above 0.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.05, 6), null=1)
    delta: FloatOrArray = parameter(Interval(0, inf, "neither"), typical=(0.1, 8), null=0)

    @cached_property
    def _outer_copula(self) -> Archimedean:
        return Joe(self.theta)

    def _compute_log_inner_derivatives(self, log_t: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        log_delta, log1p_t = np.log(self.delta), softplus(log_t)
        return log_softplus(log_t) - log_delta, -log1p_t - log_delta, -2 * log1p_t - log_delta

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        log_inner = self._outer_copula._log_psi_inverse(u) + np.log(self.delta)
        return exp(log_inner) + log_inverse_cloglog(log_inner)

    @closed_form
    def _cdf(u: float, v: float, theta: float, delta: float) -> float:
        log_x, log_y, _ = compute_joe_inverses(log_below(-u), log_below(-v), theta)
        return below(joe_psi(compute_clayton_log_sum(log_x, log_y, delta)[0], theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float, delta: float) -> float:
        log_x, log_y, log_jacobian = compute_joe_inverses(log_below(-u), log_below(-v), theta)
        log_s, log_partials = compute_clayton_log_sum(log_x, log_y, delta)
        return compute_joe_log_curvature(log_s, theta, log1p(delta)) + log_partials - log_jacobian

    @closed_form
    def _h_inverse(u: float, w: float, theta: float, delta: float) -> float:
        # The root of order 1 + delta of h has the form of Joe's h, in the increment d of Joe's argument x.
        log_a, order = theta * log_below(-u), 1 + delta
        log_b = solve_joe_conditional(log_a, log_below(w) * (1 / order), (theta - 1) / theta / order)
        log_scaled_d = invert_log_power(log_b) + log(delta)
        log_t = exp(log_scaled_d) + log_inverse_cloglog(log_scaled_d) - delta * log1mexp(log_a)
        return joe_psi(log_softplus(log_t) - log(delta), theta)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 2 ** (-1 / self.delta), compute_upper_tail_coefficient(self.theta)


@frozen
class BB8(Archimedean):
    """The Joe-Frank copula: ψ(t) = f(t + f⁻¹(delta)) / delta, where f is Joe's generator.

    Args:
        theta: Joe's parameter, at least 1.
        delta: In (0, 1]. At 1 the copula is Joe's.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(1, inf), typical=(1.2, 10), null=1)
    delta: FloatOrArray = parameter(Interval(0, 1, "high"), typical=(0.3, 1))

    @cached_property
    def _outer_copula(self) -> Archimedean:
        return Joe(self.theta)

    @cached_property
    def _log_shift(self) -> FloatOrArray:
        with np.errstate(all="ignore"):
            value = self._outer_copula._log_psi_inverse(fold(self.delta))
        return value if value.ndim else float(value)

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        return self._outer_copula._log_psi(logaddexp(log_t, self._log_shift), order) - np.log(self.delta)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return bb8_log_psi_inverse(u, self.theta, self.delta, exp(self._log_shift))

    @closed_form
    def _cdf(u: float, v: float, theta: float, delta: float, _log_shift: float) -> float:
        log_x, log_y, _ = compute_joe_inverses(
            log_scaled_complement(u, delta), log_scaled_complement(v, delta), theta
        )
        return min(
            below(joe_psi(compute_shifted_log_sum(log_x, log_y, _log_shift), theta)) / delta,
            below(u),
            below(v),
        )

    @closed_form
    def _logpdf(u: float, v: float, theta: float, delta: float, _log_shift: float) -> float:
        log_x, log_y, log_jacobian = compute_joe_inverses(
            log_scaled_complement(u, delta), log_scaled_complement(v, delta), theta
        )
        return (
            log(delta)
            + compute_joe_log_curvature(compute_shifted_log_sum(log_x, log_y, _log_shift), theta, 0.0)
            - log_jacobian
        )

    @closed_form
    def _h_inverse(u: float, w: float, theta: float, delta: float, _log_shift: float) -> float:
        # h is Joe's at delta u, in the same value of the inverse generator.
        log_b = solve_joe_conditional(
            theta * log_scaled_complement(u, delta), log_below(w), (theta - 1) / theta
        )
        log_complement = log_inverse_cloglog(logaddexp(invert_log_power(log_b), _log_shift)) * (1 / theta)
        log_growth = softplus(max(log_b, -1e300) - theta * log1p(-delta) - exp(_log_shift)) * (1 / theta)
        lower_mass, upper_mass = -expm1(log_complement), -exp(log_complement) * expm1(-log_growth)
        return fold_pair(lower_mass, upper_mass) / (lower_mass + upper_mass)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, np.where(self.delta == 1, compute_upper_tail_coefficient(self.theta), 0.0)
