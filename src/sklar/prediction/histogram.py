"""Predictive distributions as probabilities on a fixed grid, where a mixture of them is a plain average."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.autoregressive.variables import Variable
from sklar.margins import Margin
from sklar.numerics.types import Array, FloatArray
from sklar.numerics.weights import search_cumulative

_MAX_SCORE = 6.0
_LEVEL_MARGIN = 1e-9
_NODES_PER_CELL = 8


@dataclass(frozen=True)
class ScoreGrid:
    """Cells that subdivide the bins of one variable's conditional.

    Attributes:
        margin: The variable's margin.
        is_nominal: Whether its values are the codes of unordered labels.
        scores: The normal scores that bound the cells.
        bin_starts: The index of each bin's first cell.
        max_mean_score: The score at which a mean winsorises the margin, whose extrapolated tail may have no mean.
    """

    margin: Margin
    is_nominal: bool
    scores: FloatArray
    bin_starts: Array
    max_mean_score: float

    @classmethod
    def from_bins(cls, variable: Variable, edges: FloatArray, cell_count: int, row_count: int) -> Self:
        """Add about `cell_count` edges to `edges`, for a variable that was fitted to `row_count` values."""
        added = np.sinh(np.linspace(-1, 1, cell_count + 1)[1:-1] * np.arcsinh(_MAX_SCORE))
        if variable.is_nominal:
            # The last bin may hold several labels, of which the first is the most frequent.
            added = variable.to_scores(np.arange(min(variable.margin.support()[1], edges.size - 1))).round(12)
        scores = np.union1d(edges, added)
        return cls(
            variable.margin,
            variable.is_nominal,
            scores,
            scores.searchsorted(edges[:-1]),
            -special.ndtri(0.5 / row_count),
        )

    def compute_masses(self, distribution: ScoreDistribution) -> Array:
        """Return each row's probability of each cell, with shape `(rows, cells)`."""
        edges = distribution.transformation.to_latent(self.scores)
        masses = distribution.mixture.compute_bin_masses(edges, len(distribution.masses))
        bin_masses = distribution.masses / distribution.masses.sum(axis=1, keepdims=True)
        tilts = bin_masses / np.add.reduceat(masses, self.bin_starts, axis=1)
        masses *= tilts.repeat(np.diff(self.bin_starts, append=masses.shape[1]), axis=1)
        return masses

    def compute_means(self, masses: Array) -> FloatArray:
        """Return the mean of each row's distribution."""
        center = self._cell_means[len(self._cell_means) // 2]  # `masses` sum to 1 in single precision only
        return center + np.einsum("rc,c->r", masses, self._cell_means - center)

    def compute_modes(self, masses: Array) -> FloatArray:
        """Return the most probable label code of each row."""
        return masses.argmax(axis=1).astype(float)

    def compute_quantiles(self, masses: Array, levels: FloatArray) -> FloatArray:
        """Return quantiles of shape `(rows, levels)`, where `levels` is a vector or has that shape."""
        probabilities = invert_histograms(masses, special.ndtr(self.scores), levels)
        return self.margin.ppf(np.clip(probabilities, _LEVEL_MARGIN, 1 - _LEVEL_MARGIN))

    def compute_intervals(self, masses: Array, level: float) -> FloatArray:
        """Return central intervals of shape `(rows, 2)`, whose coverage is as near to `level` as atoms allow.

        An end moves inwards by one atom if most of that atom's probability lies in the tail.
        """
        tail = (1 - level) / 2
        low, median, high = self.compute_quantiles(masses, np.array([tail, 0.5, 1 - tail])).T
        if self.margin.kind == "continuous":
            return np.column_stack([low, high])
        ends = np.column_stack([low, high])
        before, after = self.margin.cdf_left(ends), self.margin.cdf(ends)
        midpoints = (self.evaluate_cdf(masses, before) + self.evaluate_cdf(masses, after)) / 2
        neighbours = self.margin.ppf(
            np.clip([after[:, 0] + _LEVEL_MARGIN, before[:, 1] - _LEVEL_MARGIN], 0, 1)
        )
        low = np.where(midpoints[:, 0] < tail, np.minimum(neighbours[0], median), low)
        high = np.where(midpoints[:, 1] > 1 - tail, np.maximum(neighbours[1], median), high)
        return np.column_stack([low, high])

    def evaluate_cdf(self, masses: Array, margin_levels: FloatArray) -> FloatArray:
        """Evaluate each row's distribution function at its `margin_levels`, of shape `(rows, points)`."""
        positions = np.interp(margin_levels, special.ndtr(self.scores), np.arange(len(self.scores)))
        rows, cells = np.arange(len(masses))[:, None], np.minimum(positions.astype(int), masses.shape[1] - 1)
        return masses.cumsum(axis=1)[rows, cells] - masses[rows, cells] * (cells + 1 - positions)

    @cached_property
    def _cell_means(self) -> FloatArray:
        ends = special.ndtr(self.scores)
        fractions = (np.arange(_NODES_PER_CELL)[:, None] + 0.5) / _NODES_PER_CELL
        limits = special.ndtr([-self.max_mean_score, self.max_mean_score])
        return self.margin.ppf(np.clip(ends[:-1] + fractions * np.diff(ends), *limits)).mean(axis=0)


def invert_histograms(masses: Array, edges: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the quantiles, of shape `(rows, levels)`, of densities that are constant between `edges`."""
    cumulative = np.zeros((len(masses), len(edges)))
    np.cumsum(masses, axis=1, dtype=float, out=cumulative[:, 1:])
    targets = np.clip(levels, _LEVEL_MARGIN, 1 - _LEVEL_MARGIN) * cumulative[:, -1:]
    rows, cells = np.arange(len(masses))[:, None], search_cumulative(cumulative[:, 1:], targets)
    fractions = np.minimum((targets - cumulative[rows, cells]) / masses[rows, cells], 1)
    return edges[cells] + fractions * np.diff(edges)[cells]
