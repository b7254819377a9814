"""A distribution of two columns, tabulated for drawing."""

from dataclasses import dataclass

import numpy as np

from sklar.copulas.base import Copula
from sklar.margins import Margin
from sklar.numerics.types import FloatArray
from sklar.schema.specification import ColumnSchema

_CELL_COUNT = 72
_TAIL_PROBABILITY = 0.003  # the probability left out at each end


@dataclass(frozen=True)
class GridAxis:
    """Cells along one column: their `edges`, and the margin's distribution function there.

    `margin` is None on the copula scale. `column` decodes the edges, if they are not plain numbers.
    """

    edges: FloatArray
    cdf_values: FloatArray
    margin: Margin | None = None
    column: ColumnSchema | None = None

    @classmethod
    def from_margin(cls, margin: Margin | None) -> GridAxis:
        """Divide the bulk of `margin`, or [0, 1] if it is None, into cells."""
        if margin is None:
            edges = np.linspace(0, 1, _CELL_COUNT + 1)
            return cls(edges, edges)
        lower, median, upper = margin.ppf([0.1, 0.5, 0.9])
        low, high = margin.ppf([_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        if half_range := 2 * (upper - lower):  # with a heavy tail, the bulk would get only a few cells
            low, high = max(low, median - half_range), min(high, median + half_range)
        if margin.kind == "discrete":
            return cls._from_discrete_margin(margin, low, high)
        edges = np.linspace(low, high if high > low else low + 1, _CELL_COUNT + 1)
        return cls(edges, np.r_[margin.cdf_left(low), margin.cdf(edges[1:])], margin)

    @classmethod
    def _from_discrete_margin(cls, margin: Margin, low: float, high: float) -> GridAxis:
        """Put the edges midway between atoms, so that no cell is empty or holds an extra atom."""
        cdf_values = np.unique(margin.cdf(np.linspace(low, high, _CELL_COUNT // 2)))
        atoms = np.minimum(margin.ppf(cdf_values), high)
        gaps = (
            margin.ppf(np.minimum(cdf_values[:-1] + 1e-9, 1)) - atoms[:-1] if atoms.size > 1 else np.ones(1)
        )
        edges = np.r_[low - gaps[0] / 2, atoms + np.r_[gaps, gaps[-1]][: atoms.size] / 2]
        return cls(edges, np.r_[margin.cdf_left(low), cdf_values], margin)

    @property
    def centers(self) -> FloatArray:
        """The midpoint of each cell."""
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def is_continuous(self) -> bool:
        """Whether the margin has no atoms."""
        return self.margin is None or self.margin.kind == "continuous"

    @property
    def density(self) -> FloatArray:
        """The probability of each cell, over its width."""
        return np.diff(self.cdf_values) / np.diff(self.edges)


@dataclass(frozen=True)
class BivariateGrid:
    """A bivariate copula on two axes. Its arrays have one row per y."""

    copula: Copula
    x: GridAxis
    y: GridAxis

    @property
    def is_continuous(self) -> bool:
        """Whether there is a density in the ordinary sense."""
        return self.copula.has_density and self.x.is_continuous and self.y.is_continuous

    def compute_cdf(self) -> FloatArray:
        """Evaluate the distribution function at the corners of the cells."""
        return self.copula.cdf(_stack_mesh(self.x.cdf_values, self.y.cdf_values))

    def compute_density(self) -> FloatArray:
        """Evaluate the density at the cells' centres, or if there is none, each cell's probability over its area."""
        if not self.is_continuous:
            masses = np.diff(np.diff(self.compute_cdf(), axis=0), axis=1)
            return np.where(masses > 1e-12, masses, 0) / np.outer(
                np.diff(self.y.edges), np.diff(self.x.edges)
            )
        (u, x_density), (v, y_density) = _evaluate_at_centers(self.x), _evaluate_at_centers(self.y)
        weights = np.outer(y_density, x_density)
        return np.where(weights > 0, self.copula.pdf(_stack_mesh(u, v)), 0) * weights


def _evaluate_at_centers(axis: GridAxis) -> tuple[FloatArray, FloatArray]:
    if axis.margin is None:
        return axis.centers, np.ones(_CELL_COUNT)
    return axis.margin.cdf(axis.centers), axis.margin.pdf(axis.centers)


def _stack_mesh(u: FloatArray, v: FloatArray) -> FloatArray:
    return np.stack(np.meshgrid(u, v), axis=-1)
