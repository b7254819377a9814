"""Extreme-value copulas, C(u, v) = exp(-ℓ(x, y)) with x = -log u and y = -log v, in terms of ∂ℓ/∂x.

The stable tail dependence function ℓ is homogeneous, so ∂ℓ/∂x depends only on s = log(x / y), and
ℓ = x ∂ℓ/∂x + y ∂ℓ/∂y.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from sklar.copulas import measures
from sklar.copulas.base import Copula
from sklar.copulas.closed_form import closed_form
from sklar.numerics.elementary import exp, fold_exp, log, log1mexp, log_below, logaddexp, softplus
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.jit.registry import Formula
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

# Replaces an infinite log x, and can be multiplied by parameters without overflow.
_MAX_LOG_COORDINATE = 1e200


@frozen
class ExtremeValue(Copula):
    """The base class of bivariate extreme-value copulas. A family overrides `_log_slope` and `_log_curvature`."""

    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def _log_slope(self, s: FloatArray) -> FloatArray:
        """Evaluate log ∂ℓ/∂x, with relative accuracy near zero."""
        raise NotImplementedError

    def _log_curvature(self, s: FloatArray) -> FloatArray:
        """Evaluate the logarithm of the derivative of ∂ℓ/∂x with respect to `s`."""
        raise NotImplementedError

    def _compute_ridge_location(self) -> FloatOrArray:
        """Return the s at which the mass concentrates under strong dependence."""
        return 0.0

    def _transposed_log_slope(self, s: FloatArray) -> FloatArray:
        """Evaluate log ∂ℓ/∂y at s = log(y / x)."""
        return cast(ExtremeValue, self._transposed)._log_slope(s)

    def _compute_log_slopes(self, s: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self._log_slope(s), self._transposed_log_slope(-s)

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self._formulas.cdf(*u)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._formulas.logpdf(*u)

    def _h(self, *u: FloatArray) -> FloatArray:
        return self._formulas.h(*u)

    @property
    def _formulas(self) -> _DistributionFormulas:
        return _create_formulas(self._log_slope, self._transposed_log_slope, self._log_curvature)

    def _kendall_tau(self) -> FloatOrArray:
        def integrand(members: ExtremeValue, s: FloatArray) -> FloatArray:
            log_dx, log_dy = members._compute_log_slopes(s)
            return exp(members._log_curvature(s) - logaddexp(log_dx, log_dy - s))

        return self._integrate_over_line(integrand)

    def _spearman_rho(self) -> FloatOrArray:
        def integrand(members: ExtremeValue, s: FloatArray) -> FloatArray:
            complement = members._compute_pickands_complement(s)
            return (
                3 * complement * (4 - complement) / (2 - complement) ** 2 * exp(-softplus(s) - softplus(-s))
            )

        return self._integrate_over_line(integrand)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 2 * self._compute_pickands_complement(np.zeros(()))

    def _compute_pickands_complement(self, s: FloatArray) -> FloatArray:
        """Compute one minus the Pickands dependence function, 1 - ℓ(x, y) where x + y = 1."""
        log_dx, log_dy = self._compute_log_slopes(s)
        return exp(log1mexp(log_dx) - softplus(-s)) + exp(log1mexp(log_dy) - softplus(s))

    def _integrate_over_line(self, integrand: Callable[[ExtremeValue, FloatArray], FloatArray]) -> FloatArray:
        def symmetrize_integrand(members: ExtremeValue, p: FloatArray) -> FloatArray:
            offset = 2 * log_below(p)
            center = members._compute_ridge_location()
            total = integrand(members, center + offset) + integrand(members, center - offset)
            return 2 * total * exp(-offset / 2)

        return measures.integrate_per_member(self, symmetrize_integrand, level=7)


def compile_extreme_value_formulas(
    log_slope: Formula, transposed_log_slope: Formula, log_curvature: Formula
) -> list[Any]:
    """Return the methods `_log_slope`, `_log_curvature`, `_cdf`, `_logpdf` and `_h`.

    The arguments are elementwise functions of s and the family's parameters.
    """
    parameters = list(inspect.signature(log_slope).parameters)[1:]

    def to_method(formula: Formula) -> Formula:
        return lambda copula, s: formula(s, *(getattr(copula, name) for name in parameters))

    compiled = (
        closed_form(formula, parameters)
        for formula in _create_formulas(log_slope, transposed_log_slope, log_curvature)
    )
    return [to_method(log_slope), to_method(log_curvature), *compiled]


class _DistributionFormulas(NamedTuple):
    cdf: Formula
    logpdf: Formula
    h: Formula


def _create_formulas(
    log_slope: Formula, transposed_log_slope: Formula, log_curvature: Formula
) -> _DistributionFormulas:
    """Return functions that run both interpreted on arrays and compiled on floats."""

    def cdf(u: Any, v: Any, *values: float) -> Any:
        log_x, log_y = _log_coordinate(u), _log_coordinate(v)
        log_dx, log_dy = log_slope(log_x - log_y, *values), transposed_log_slope(log_y - log_x, *values)
        return exp(-exp(log_x + log_dx) - exp(log_y + log_dy))

    def logpdf(u: Any, v: Any, *values: float) -> Any:
        log_x, log_y = _log_coordinate(u), _log_coordinate(v)
        log_dx, log_dy = log_slope(log_x - log_y, *values), transposed_log_slope(log_y - log_x, *values)
        log_factor = logaddexp(log_dx + log_dy, log_curvature(log_x - log_y, *values) - log_y)
        return _saturate_to_infinity(
            _compute_slope_deficit(log_x, log_dx) + _compute_slope_deficit(log_y, log_dy) + log_factor
        )

    def h(u: Any, v: Any, *values: float) -> Any:
        log_x, log_y = _log_coordinate(u), _log_coordinate(v)
        log_dx, log_dy = log_slope(log_x - log_y, *values), transposed_log_slope(log_y - log_x, *values)
        return fold_exp(_compute_slope_deficit(log_x, log_dx) - exp(log_y + log_dy) + log_dx)

    return _DistributionFormulas(cdf, logpdf, h)


@elementwise
def _log_coordinate(u: float) -> float:
    return min(max(log(-log_below(u)), -_MAX_LOG_COORDINATE), _MAX_LOG_COORDINATE)


@inlined
def _compute_slope_deficit(log_x: Any, log_slope: Any) -> FloatArray:
    """Compute x (1 - ∂ℓ/∂x)."""
    return exp(log_x + log1mexp(log_slope))


@elementwise
def _saturate_to_infinity(value: float) -> float:
    """Map a value that derives from `_MAX_LOG_COORDINATE` to infinity."""
    return value * np.inf if abs(value) > 1e150 else value
