"""Copulas with polynomial sections: the cubic family and its special case, FGM."""

from collections.abc import Mapping
from dataclasses import replace
from math import copysign, sqrt
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.closed_form import closed_form
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.elementary import log
from sklar.numerics.elementwise import inlined
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@frozen
class PolynomialCopula(Copula):
    """C = uv [1 + (1 - u)(1 - v)(beta + alpha (1 - 2u)(1 - 2v))].

    The formulas are in Bernstein form, which keeps relative accuracy where the density vanishes at a corner.
    """

    exchangeable = True
    rotations = ()
    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    @closed_form
    def _cdf(u: float, v: float, alpha: float, beta: float) -> float:
        first = _evaluate_quadratic(v, 1 + alpha + beta, 2 - alpha + beta, 1.0)
        second = _evaluate_quadratic(v, 2 - alpha + beta, 4 + beta + alpha, 2.0)
        return below(u) * _evaluate_quadratic(u, first, second, 1.0) * below(v)

    @closed_form
    def _logpdf(u: float, v: float, alpha: float, beta: float) -> float:
        diagonal, antidiagonal, edge = 1 + alpha + beta, 1 + alpha - beta, 2 - 4 * alpha
        middle = _evaluate_quadratic(v, edge, 4 + 16 * alpha, edge)
        density = _evaluate_quadratic(
            u,
            _evaluate_quadratic(v, diagonal, edge, antidiagonal),
            middle,
            _evaluate_quadratic(v, antidiagonal, edge, diagonal),
        )
        return log(max(density, 0.0))

    @closed_form
    def _h(u: float, v: float, alpha: float, beta: float) -> float:
        return fold_pair(
            _compute_conditional_cdf(u, v, alpha, beta), _compute_conditional_cdf(-u, -v, alpha, beta)
        )

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0


@frozen
class CubicSection(PolynomialCopula):
    """The copula with cubic sections of Nelsen, Quesada and Rodríguez (1997).

    C = uv [1 + (1 - u)(1 - v)(beta + alpha (1 - 2u)(1 - 2v))].

    Args:
        alpha: In [-1, 2].
        beta: Three times Spearman's rho. |beta| ≤ alpha + 1 for alpha ≤ 1/2, and otherwise
            beta² ≤ 6 alpha - 3 alpha².

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    alpha: FloatOrArray = parameter(Interval(-1, 2), typical=(-0.5, 1.5), null=0)
    beta: FloatOrArray = parameter(Interval(-sqrt(3), sqrt(3)), typical=(-0.5, 0.5), null=0)

    def _declare_parameter(self, name: str, earlier: Mapping[str, Any]) -> Parameter:
        declaration = super()._declare_parameter(name, earlier)
        if name == "alpha":
            return declaration
        alpha = earlier["alpha"]
        max_beta = np.where(alpha <= 0.5, alpha + 1, np.sqrt(np.abs(3 * alpha * (2 - alpha))))[()]
        return replace(declaration, domain=Interval(-max_beta, max_beta))

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else CubicSection(self.alpha, -self.beta)

    def _kendall_tau(self) -> FloatOrArray:
        return self.beta * (2 / 9 + 2 * self.alpha / 225)

    def _spearman_rho(self) -> FloatOrArray:
        return self.beta / 3


@frozen
class FGM(PolynomialCopula):
    """The Farlie-Gumbel-Morgenstern copula, C = uv [1 + theta (1 - u)(1 - v)].

    Args:
        theta: In [-1, 1]. Zero is independence.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(-1, 1), typical=(-0.9, 0.9), null=0)

    alpha = 0.0

    @property
    def beta(self) -> FloatOrArray:
        """`theta`, under its name in `CubicSection`."""
        return self.theta

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        sign = copysign(1, w)
        # The density at the nearer end.
        end_density = (1 + theta) * above(sign * u) + (1 - theta) * below(sign * u)
        distance = (
            2 * abs(w) / (end_density + sqrt(end_density * end_density + 4 * (1 - end_density) * abs(w)))
        )
        return sign * fold_pair(distance, 1 - distance)

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else FGM(-self.theta)

    def _kendall_tau(self) -> FloatOrArray:
        return 2 * self.theta / 9

    def _spearman_rho(self) -> FloatOrArray:
        return self.theta / 3


@inlined
def _evaluate_quadratic(u: float, start: float, middle: float, end: float) -> float:
    return (start * above(u) + middle * below(u)) * above(u) + end * below(u) * below(u)


@inlined
def _compute_conditional_cdf(u: float, v: float, alpha: float, beta: float) -> float:
    first = _evaluate_quadratic(v, 1 + alpha + beta, 2 - alpha + beta, 1.0)
    second = _evaluate_quadratic(v, 2 - 4 * alpha, 4 + 4 * alpha, 2.0)
    third = _evaluate_quadratic(v, 1 + alpha - beta, 2 - alpha - beta, 1.0)
    return below(v) * max(_evaluate_quadratic(u, first, second, third), 0.0)
