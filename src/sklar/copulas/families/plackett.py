"""The Plackett copula."""

from math import copysign, inf, sqrt

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.closed_form import closed_form
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import log
from sklar.numerics.elementwise import inlined
from sklar.numerics.folded import above, below, fold_pair, subtract_folded
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@frozen
class Plackett(Copula):
    """The Plackett (1965) copula, whose four quadrants have the same odds ratio at every point.

    Args:
        theta: The odds ratio, above 0. One is independence.

    Raises:
        ValueError: If a parameter is outside its domain.
    """

    theta: FloatOrArray = parameter(Interval(0, inf, "neither"), typical=(0.02, 80), null=1)

    exchangeable = True
    rotations = ()
    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    @closed_form
    def _cdf(u: float, v: float, theta: float) -> float:
        b, root = (
            _compute_scaled_sum(subtract_folded(-v, u), below(u) + below(v), theta),
            _compute_h_terms(u, v, theta)[1],
        )
        if b > 0:
            return below(u) * (2 * sqrt(theta) * below(v) / (b + root))
        return (root - b) * sqrt(theta) / (2 * (1 - theta))

    @closed_form
    def _logpdf(u: float, v: float, theta: float) -> float:
        concordant, discordant = (
            below(u) * below(v) + above(u) * above(v),
            below(u) * above(v) + above(u) * below(v),
        )
        root = _compute_h_terms(u, v, theta)[1]
        return log(_compute_scaled_sum(concordant, discordant, theta) / root / (root * root))

    @closed_form
    def _h(u: float, v: float, theta: float) -> float:
        numerator, root = _compute_h_terms(u, v, theta)
        return copysign(2 * below(v) * above(v) / (root * (root + abs(numerator))), numerator)

    @closed_form
    def _h_inverse(u: float, w: float, theta: float) -> float:
        left, right = (
            _compute_scaled_sum(above(u), below(u), theta),
            _compute_scaled_sum(below(u), above(u), theta),
        )
        variance, b = below(w) * above(w), (above(w) - below(w)) / 2
        squared_sum = (abs(b) + sqrt(b * b + left * right * variance)) ** 2
        p, q = (left * left * variance, squared_sum) if b > 0 else (squared_sum, right * right * variance)
        return fold_pair(p, q) / (p + q)

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else Plackett(1 / self.theta)

    def _spearman_rho(self) -> FloatOrArray:
        x = np.log(self.theta)
        series = x / 3 - x**3 / 90 + x**5 / 2520
        return np.where(np.abs(x) < 0.03, series, 1 / np.tanh(x / 2) - x / (2 * np.sinh(x / 2) ** 2))

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0


@inlined
def _compute_h_terms(u: float, v: float, theta: float) -> tuple[float, float]:
    """Compute the terms of h = (1 - numerator / root) / 2."""
    numerator = _compute_scaled_sum(subtract_folded(-v, u), subtract_folded(u, v), theta)
    return numerator, sqrt(numerator * numerator + 4 * below(v) * above(v))


@inlined
def _compute_scaled_sum(x: float, y: float, theta: float) -> float:
    """Compute (x + theta y) / sqrt(theta), whose square cannot overflow."""
    return x * (1 / sqrt(theta)) + y * sqrt(theta)
