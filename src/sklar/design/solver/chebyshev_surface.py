"""Interpolation of the information over two factors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from sklar.numerics.types import FloatArray

_NODE_COUNT = 41


@dataclass(frozen=True)
class ChebyshevSurface:
    """A matrix-valued function on the unit square, as a tensor product of Chebyshev series."""

    coefficients: FloatArray  # shape (degree, degree, p, p)
    node_mean: FloatArray

    @classmethod
    def fit(cls, function: Callable[[FloatArray], FloatArray]) -> Self:
        """Interpolate `function`, which maps points of shape `(n, 2)` to matrices, with one call of it."""
        nodes = chebpts2(_NODE_COUNT)
        values = function(
            (np.stack(np.meshgrid(nodes, nodes, indexing="ij"), axis=-1).reshape(-1, 2) + 1) / 2
        )
        inverse = np.linalg.inv(chebvander(nodes, _NODE_COUNT - 1))
        table = values.reshape(_NODE_COUNT, _NODE_COUNT, *values.shape[1:])
        return cls(np.einsum("ai,bj,ijpq->abpq", inverse, inverse, table, optimize=True), values.mean(axis=0))

    def __call__(self, points: FloatArray) -> FloatArray:
        """Evaluate at `points` of shape `(n, 2)`."""
        first, second = chebvander(2 * points.T - 1, _NODE_COUNT - 1)
        return np.tensordot(first[:, :, None] * second[:, None], self.coefficients, 2)
