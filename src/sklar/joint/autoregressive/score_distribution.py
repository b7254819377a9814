"""The distribution of a normal score in each row: a mixture of three normals, reweighted bin by bin."""

from dataclasses import dataclass

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.transformation import Transformation
from sklar.numerics.elementwise import inlined, select
from sklar.numerics.folded import MIN_PROBABILITY, interpolate_folded, subtract_folded
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.jit.intrinsics import independent_range
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import Array, FloatArray, IntArray

#: The weights of the regular component, the wider one for outliers, and the margin, if the margin is all there is.
MARGIN_WEIGHTS = (0.0, 0.0, 1.0)

_OUTLIER_VARIANCE_RATIO = 6.0
_ROWS_PER_TILE = 256
# Abramowitz and Stegun 26.2.19, from the highest degree down.
_CDF_COEFFICIENTS = tuple(
    map(np.float32, [5.383e-6, 4.88906e-5, 3.80036e-5, 3.2776263e-3, 2.11410061e-2, 4.9867347e-2])
)


@dataclass(frozen=True)
class NormalMixture:
    """A mixture for each row. `means` and `scales` have shape `(components, rows)`, and `weights` `(components, 1)`."""

    weights: FloatArray
    means: FloatArray
    scales: FloatArray

    @classmethod
    def from_regular_component(
        cls, weights: FloatArray, mean: FloatArray, scale: FloatArray
    ) -> NormalMixture:
        """Derive the other two components by replacing part, or all, of the variance by standard normal noise.

        That keeps a standard normal margin, so outliers do not fatten the variable's tails.
        """
        noise = np.minimum(1, _OUTLIER_VARIANCE_RATIO * scale**2)
        means = [mean, mean * np.sqrt(1 - noise), np.zeros_like(mean)]
        scales = [scale, np.sqrt(scale**2 * (1 - noise) + noise), np.ones_like(scale)]
        return cls(weights[:, None], np.array(means), np.array(scales))

    @classmethod
    def from_standard_normal(cls) -> NormalMixture:
        """Return the one component that all rows share if the score has no regression."""
        return cls(np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1)))

    def compute_likelihoods(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return each weighted component's probability of an interval, or density ratio to N(0, 1) at a point."""
        start, stop = (lower - self.means) / self.scales, (upper - self.means) / self.scales
        likelihoods = subtract_folded(normal_cdf(stop), normal_cdf(start))
        if (is_point := lower == upper).any():
            ratios = np.exp(np.minimum((lower**2 - start**2) / 2, 700)) / self.scales
            likelihoods = np.where(is_point, ratios, likelihoods)
        return self.weights * likelihoods

    def compute_bin_masses(self, edges: FloatArray, row_count: int) -> Array:
        """Return the probability of each bin to about 1e-7, and never 0, with shape `(rows, bins)`."""
        margin_cdf = normal_cdf(edges)
        floor = (self.weights[-1] * subtract_folded(margin_cdf[1:], margin_cdf[:-1])).astype(np.float32)
        if len(self.weights) == 1:
            return np.tile(floor, (row_count, 1))
        parts = (edges, self.weights[:-1, 0], self.means[:-1], 1 / self.scales[:-1])
        masses = np.empty((self.means.shape[1], len(floor)), np.float32)
        cumulative = np.zeros((len(edges), _ROWS_PER_TILE), np.float32)
        _compute_bin_masses(masses, cumulative, *(part.astype(np.float32) for part in parts), floor)
        return masses

    def invert(self, lower: FloatArray, upper: FloatArray, levels: FloatArray) -> FloatArray:
        """Turn uniform `levels` into scores within `(lower, upper]`: each selects a component, then its quantile."""
        starts, stops = (normal_cdf((end - self.means) / self.scales) for end in (lower, upper))
        means, scales = self.means, self.scales
        if len(self.weights) > 1:
            masses = self.weights * subtract_folded(stops, starts)
            shares = (masses / masses.sum(axis=0)).T.astype(np.float32, order="C")
            components, levels = _invert_running_sums(shares, levels)
            chosen = components * len(levels) + np.arange(len(levels))
            starts, stops, means, scales = (part.take(chosen) for part in (starts, stops, means, scales))
        scores = means + scales * normal_score(interpolate_folded(starts, stops, levels))
        return np.clip(scores.ravel(), lower, upper)


@dataclass(frozen=True)
class ScoreDistribution:
    """The `mixture` within each bin, and `masses` of shape `(rows, bins)`, which need not be normalised, between.

    `edges` and `mixture` are on the latent scale of `transformation`.
    """

    transformation: Transformation
    edges: FloatArray
    mixture: NormalMixture
    masses: Array

    def sample_interval(
        self, lower: FloatArray, upper: FloatArray, uniforms: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Draw each row's score within `(lower, upper]` by inversion, if `uniforms` are given.

        Returns:
            The scores, and the intervals' probabilities. Where the ends are equal, the latter is the density at
            that point relative to the standard normal's.
        """
        scores = IntervalData(lower, upper)
        latent = self.transformation.to_latent_intervals(scores)
        drawn, probabilities = self._sample_latent_interval(latent.lower, latent.upper, uniforms)
        drawn = np.clip(self.transformation.to_scores(drawn), lower, upper)
        return drawn, probabilities * self.transformation.compute_density_factors(scores)

    def restrict_masses(self, lower: FloatArray, upper: FloatArray) -> tuple[Array, FloatArray]:
        """Return relative bin masses within the latent interval `(lower, upper]`, and the interval's probability."""
        edges, row_count = self.edges, len(self.masses)
        if (lower <= edges[0]).all() and (upper >= edges[-1]).all():
            return self.masses, np.ones(row_count)
        lower, upper = np.broadcast_to(lower, row_count), np.broadcast_to(upper, row_count)
        last = edges[1:-1].searchsorted(upper)
        first = np.minimum(edges[1:-1].searchsorted(lower, "right"), last)
        first_fractions = self._compute_bin_fractions(first, lower, upper)
        last_fractions = (
            first_fractions if (first == last).all() else self._compute_bin_fractions(last, lower, upper)
        )
        restricted, shares = np.empty_like(self.masses), np.empty(row_count)
        _restrict_masses(restricted, shares, self.masses, first, last, first_fractions, last_fractions)
        return restricted, shares

    def _sample_latent_interval(
        self, lower: FloatArray, upper: FloatArray, uniforms: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        (masses, probabilities), edges, row_count = (
            self.restrict_masses(lower, upper),
            self.edges,
            len(self.masses),
        )
        if uniforms is None or (lower == upper).all():
            return np.broadcast_to(upper, row_count), probabilities
        bins, levels = _invert_running_sums(masses, uniforms)
        low, high = np.maximum(lower, edges.take(bins)), np.minimum(upper, edges.take(bins + 1))
        return np.where(lower == upper, upper, self.mixture.invert(low, high, levels)), probabilities

    def _compute_bin_fractions(self, bins: IntArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the fraction of one bin's mass in each row that lies within the interval."""
        start, stop = self.edges.take(bins), self.edges.take(bins + 1)
        inside = self.mixture.compute_likelihoods(np.maximum(lower, start), np.minimum(upper, stop)).sum(
            axis=0
        )
        return np.where(lower <= upper, inside / self.mixture.compute_likelihoods(start, stop).sum(axis=0), 0)


@inlined
def _approximate_cdf(z: np.float32) -> np.float32:
    """The normal cdf in single precision, at a tenth of the cost of `normal_cdf`."""
    x, base = min(abs(z), np.float32(8)), np.float32(0)
    for coefficient in _CDF_COEFFICIENTS:
        base = (base + coefficient) * x
    tail = np.float32(1) / (base + np.float32(1))
    for _ in range(4):
        tail *= tail
    tail *= np.float32(0.5)
    return abs(np.float32(z >= 0) - tail)


@compile_kernel
def _compute_bin_masses(
    masses: Array,
    cumulative: Array,
    edges: Array,
    weights: Array,
    means: Array,
    precisions: Array,
    floor: Array,
) -> None:
    """Fill `masses`, with `cumulative` as the buffer for one tile's probabilities below each edge."""
    row_count, bin_count = masses.shape
    for start in range(0, row_count, _ROWS_PER_TILE):
        tile = masses[start : start + _ROWS_PER_TILE]
        for index in independent_range(bin_count):
            for row in independent_range(len(tile)):
                cumulative[index + 1, row] = 0
        for component in range(len(weights)):
            mean, precision, weight = (
                means[component, start:],
                precisions[component, start:],
                weights[component],
            )
            for index in independent_range(bin_count):
                edge = edges[index + 1]
                for row in independent_range(len(tile)):  # innermost, for SIMD
                    cumulative[index + 1, row] += weight * _approximate_cdf(
                        (edge - mean[row]) * precision[row]
                    )
        for row in independent_range(len(tile)):
            for index in independent_range(bin_count):
                mass = cumulative[index + 1, row] - cumulative[index, row]
                tile[row, index] = max(mass, np.float32(0)) + floor[index]


@compile_kernel
def _restrict_masses(
    restricted: Array,
    shares: FloatArray,
    masses: Array,
    first: IntArray,
    last: IntArray,
    first_fractions: FloatArray,
    last_fractions: FloatArray,
) -> None:
    """Keep each row's bins from `first` to `last`, the outer two in part, and store their share of the total.

    They are normalised, since a far tail's mass would underflow in single precision.
    """
    for row in independent_range(len(masses)):
        start, stop = first[row], last[row]
        first_mass = first_fractions[row] * masses[row, start]
        last_mass = last_fractions[row] * masses[row, stop]
        total, inside = np.float64(0), first_mass + select(start < stop, last_mass, 0.0)
        for index in range(masses.shape[1]):
            total += masses[row, index]
            inside += masses[row, index] * ((start < index) & (index < stop))
        reciprocal = 1 / max(inside, MIN_PROBABILITY)
        for index in range(masses.shape[1]):
            restricted[row, index] = masses[row, index] * ((start < index) & (index < stop)) * reciprocal
        restricted[row, stop], restricted[row, start] = last_mass * reciprocal, first_mass * reciprocal
        shares[row] = inside / total


def _invert_running_sums(masses: Array, levels: FloatArray) -> tuple[IntArray, FloatArray]:
    """Select an entry of each row in proportion to its mass. Return it, and the level's relative position in it."""
    indices, positions = np.empty(len(masses), np.intp), np.empty(len(masses))
    _select_entries(indices, positions, masses, levels, np.zeros((_ROWS_PER_TILE, masses.shape[1] + 1)))
    return indices, positions


@compile_kernel
def _select_entries(
    indices: IntArray, positions: FloatArray, masses: Array, levels: FloatArray, running: FloatArray
) -> None:
    for start in range(0, len(masses), _ROWS_PER_TILE):
        for offset in independent_range(min(_ROWS_PER_TILE, len(masses) - start)):
            row, total = np.uint64(start + offset), np.float64(0)
            for index in range(masses.shape[1]):
                total += masses[row, index]
                running[offset, index + 1] = total
            level, chosen = min(levels[row], 1 - 1e-15) * total, 0
            for index in range(1, masses.shape[1]):  # counting avoids an unpredictable branch
                chosen += running[offset, index] <= level
            position = (level - running[offset, chosen]) / masses[row, chosen]
            indices[row], positions[row] = chosen, select(position > 1e-16, min(position, 1 - 1e-16), 1e-16)
