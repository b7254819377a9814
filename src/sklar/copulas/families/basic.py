"""The independence copula and the two Fréchet-Hoeffding bounds."""

from functools import reduce

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.protocols import ColumnList, Columns
from sklar.numerics.folded import ONE, ZERO, below, subtract_folded
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class Independence(Copula):
    """The product copula Π, under which the columns are independent.

    Args:
        dim: The number of columns.
    """

    dim: int = 2

    exchangeable = True
    rotations = ()
    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})
    _min_dim = 1

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return reduce(np.multiply, map(below, u))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return np.zeros(np.broadcast_shapes(*{column.shape for column in u}))

    def _h(self, *u: FloatArray) -> FloatArray:
        return np.broadcast_arrays(*u)[-1].copy()

    _h_inverse = _h

    def _rosenblatt(self, *u: FloatArray) -> Columns:
        return u

    _inverse_rosenblatt = _rosenblatt

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        return reduce(np.multiply, map(subtract_folded, upper, lower, strict=True))

    def _rotate(self, degrees: int) -> Copula:
        return self

    def _kendall_tau(self) -> FloatOrArray:
        return 0.0

    _spearman_rho = _kendall_tau

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0


@frozen
class Comonotone(Copula):
    """The upper Fréchet-Hoeffding bound M, under which all columns are equal. It has no density.

    Args:
        dim: The number of columns.
    """

    dim: int = 2

    exchangeable = True
    has_density = False
    rotations = ()
    _boundary_formulas = frozenset({"h", "h_inverse"})

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return reduce(np.minimum, map(below, u))

    def _h(self, *u: FloatArray) -> FloatArray:
        return np.where(subtract_folded(u[-1], u[0]) >= 0, ONE, ZERO)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        return np.broadcast_arrays(*u)[0].copy()

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        if given:
            is_contained = [
                subtract_folded(self._h(given[0], b), self._h(given[0], a))
                for a, b in zip(lower, upper, strict=True)
            ]
            return reduce(np.minimum, is_contained)
        return reduce(np.minimum, (subtract_folded(high, low) for high in upper for low in lower))

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else Countermonotone()

    def _kendall_tau(self) -> FloatOrArray:
        return 1.0

    _spearman_rho = _kendall_tau

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 1.0, 1.0


@frozen
class Countermonotone(Copula):
    """The lower Fréchet-Hoeffding bound W, under which U2 = 1 - U1. It has two columns and no density."""

    exchangeable = True
    has_density = False
    rotations = ()
    _boundary_formulas = frozenset({"h", "h_inverse"})

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return np.maximum(subtract_folded(u[0], -u[1]), 0)

    def _h(self, *u: FloatArray) -> FloatArray:
        return Comonotone()._h(-u[0], u[1])

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        return Comonotone()._h_inverse(-u[0], u[1])

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        return Comonotone()._volume([-upper[0], lower[1]], [-lower[0], upper[1]], given, approximate)

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else Comonotone()

    def _kendall_tau(self) -> FloatOrArray:
        return -1.0

    _spearman_rho = _kendall_tau

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return 0.0, 0.0
