"""A margin whose density is multiplied by a step function."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.base import Margin
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen


@frozen
class Reweighted(Margin):
    """A distribution with a factor on each of several intervals, from which `Heaped` and `Weekly` are built.

    Args:
        base: The distribution to reweight.
        edges: Increasing values, of shape `(k,)`. Each belongs to the piece below it.
        factors: The positive factor of each piece, of shape `(k + 1,)`, up to a constant.
    """

    base: Margin
    edges: FloatArray
    factors: FloatArray

    _wrapped_field = "base"

    @override
    def support(self) -> tuple[float, float]:
        return self.base.support()

    @property
    def _atom_step(self) -> float:
        return self.base._atom_step

    @cached_property
    def _knots(self) -> tuple[FloatArray, FloatArray, float]:
        """Both tail probabilities at the edges, in increasing order, before and after reweighting; and the total."""
        folded = self.base.to_folded(self.edges)
        before = np.array([np.r_[0, below(folded), 1], np.r_[0, above(folded)[::-1], 1]])
        after = np.c_[np.zeros(2), (np.diff(before) * [self.factors, self.factors[::-1]]).cumsum(axis=1)]
        return before, after / after[:, -1:], float(after[0, -1])

    def _map_probabilities(self, folded: FloatArray, inverse: bool = False) -> FloatArray:
        source, target = self._knots[1::-1] if inverse else self._knots[:2]
        return fold_pair(
            np.interp(below(folded), source[0], target[0]), np.interp(above(folded), source[1], target[1])
        )

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._map_probabilities(self.base._folded(x))

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._map_probabilities(self.base._folded_left(x))

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return self.base._logpdf(x) + np.log(self.factors / self._knots[2])[self.edges.searchsorted(x)]

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self.base._is_atom(x)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self.base._quantile(self._map_probabilities(folded, inverse=True))
