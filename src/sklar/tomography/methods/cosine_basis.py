"""The cosine basis in which Gaussian processes on the plane are expanded."""

from typing import Self

import numpy as np

from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen

MAX_ORDER = 48


@frozen
class CosineBasis:
    """Products of cosines on a rectangle with this lower `corner` and these `sides`. `orders` is (function, axis)."""

    corner: FloatArray
    sides: FloatArray
    orders: IntArray

    @classmethod
    def from_points(cls, points: FloatArray, margin: float, size: int) -> Self:
        """Select the `size` smoothest functions on the bounding box of `points`, widened by `margin`."""
        sides, orders = np.ptp(points, axis=0) + 2 * margin, np.indices((MAX_ORDER, MAX_ORDER)).reshape(2, -1)
        indices = np.argsort(np.hypot(*(orders / sides[:, None])), kind="stable")[:size]
        return cls(points.min(axis=0) - margin, sides, orders.T[indices])

    @property
    def wavenumbers(self) -> FloatArray:
        """Each function's wavenumbers along x and y."""
        return np.pi * self.orders / self.sides

    def evaluate_functions(self, points: FloatArray) -> FloatArray:
        """Evaluate every function at `points`. The result has shape (point, function)."""
        x_factors, y_factors = (self._evaluate_cosines(points[:, k], k)[:, self.orders[:, k]] for k in (0, 1))
        return x_factors * y_factors

    def evaluate_series(self, coefficients: FloatArray, grid: FloatArray) -> FloatArray:
        """Sum the series with `coefficients` of shape (..., function) on a `grid` of shape (row, column, 2)."""
        table = np.zeros((*coefficients.shape[:-1], *self.orders.max(axis=0)[::-1] + 1))
        table[..., self.orders[:, 1], self.orders[:, 0]] = coefficients
        return self._evaluate_cosines(grid[:, 0, 1], 1) @ table @ self._evaluate_cosines(grid[0, :, 0], 0).T

    def _evaluate_cosines(self, coordinates: FloatArray, axis: int) -> FloatArray:
        phases = np.pi * (coordinates - self.corner[axis]) / self.sides[axis]
        return np.cos(np.outer(phases, np.arange(self.orders[:, axis].max() + 1)))
