"""A Gaussian kernel density, binned once and then evaluated from a table."""

from functools import cached_property
from typing import NamedTuple, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.margins.base import Margin, sort_weighted_sample, to_sort_key
from sklar.numerics.folded import fold, fold_pair
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.values import frozen

_CELLS_PER_BANDWIDTH = 6
_GRID_RADIUS = 5 * _CELLS_PER_BANDWIDTH  # in cells from the nearest value
_KERNEL_RADIUS = 6 * _CELLS_PER_BANDWIDTH
_MAX_NODE_COUNT = 1 << 24
# Linear binning adds a variance of 1/6 cell², which is subtracted from the kernel's.
_KERNEL = np.exp(
    -0.5 * np.arange(-_KERNEL_RADIUS, _KERNEL_RADIUS + 1) ** 2 / (_CELLS_PER_BANDWIDTH**2 - 1 / 6)
)


class LogLinearSegments(NamedTuple):
    """A piecewise log-linear density: one entry per interval between nodes, plus one per tail."""

    peak_end: FloatArray  # the end with the higher density
    peak_log_density: FloatArray
    slope: FloatArray
    outer_end: FloatArray  # the end further from the median
    outer_log_density: FloatArray
    tail_probability: FloatArray  # the probability beyond the outer end
    is_upper: BoolArray
    sort_keys: FloatArray

    def logpdf(self, x: FloatArray, index: IntArray) -> FloatArray:
        """Evaluate the log-density at `x`, which lies in the segments `index`."""
        return self.peak_log_density.take(index) + self.slope.take(index) * (x - self.peak_end.take(index))

    def to_folded(self, x: FloatArray, index: IntArray) -> FloatArray:
        """Evaluate the folded cdf at `x`, which lies in the segments `index`."""
        peak = np.maximum(self.logpdf(x, index), self.outer_log_density.take(index))
        width = np.abs(x - self.outer_end.take(index))
        tail = self.tail_probability.take(index) + _integrate_log_linear(peak, self.slope.take(index), width)
        return np.where(self.is_upper.take(index), -tail, fold(np.minimum(tail, 1)))


@frozen
class KernelDensity(Margin):
    """A Gaussian kernel density estimate. Create one with `KernelDensity.fit(data)`.

    The log-density is linear between `nodes`, so the density, cdf and quantiles agree exactly. Five bandwidths
    from the data it continues as an exponential tail, and is never zero between the bounds.

    Args:
        nodes: Two or more strictly increasing points.
        log_density: The log-density at each node, up to a constant.
        bandwidth: The kernel's standard deviation, in the data's units. It sets the decay rate of the tails.
        lower: The lower bound of the support.
        upper: The upper bound of the support.

    Raises:
        ValueError: If the nodes are not increasing or not within the bounds, or `bandwidth` is not positive.
    """

    nodes: FloatArray
    log_density: FloatArray
    bandwidth: float
    lower: float = -np.inf
    upper: float = np.inf

    def __post_init__(self) -> None:
        nodes, log_densities = np.asarray(self.nodes, float), np.asarray(self.log_density, float)
        has_valid_shape = nodes.ndim == 1 and nodes.size > 1 and log_densities.shape == nodes.shape
        if not (
            has_valid_shape and np.isfinite(nodes + log_densities).all() and (nodes[1:] > nodes[:-1]).all()
        ):
            raise ValueError(
                "nodes must be strictly increasing, with a finite log_density at each: use KernelDensity.fit(data)."
            )
        if not (self.lower <= nodes[0] and nodes[-1] <= self.upper and self.bandwidth > 0):
            raise ValueError("nodes must lie between lower and upper, and bandwidth must be positive.")
        self._set_fields(nodes=nodes, log_density=log_densities)
        self._set_fields(bandwidth=float(self.bandwidth), lower=float(self.lower), upper=float(self.upper))

    @classmethod
    def fit(
        cls,
        data: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        bandwidth: float | None = None,
        min_bandwidth: float = 0.0,
        lower: float = -np.inf,
        upper: float = np.inf,
    ) -> Self:
        """Estimate the density of one column, reflecting the kernels at the bounds.

        Args:
            data: Finite values of shape `(n,)`.
            weights: Non-negative weights of shape `(n,)`; by default equal.
            bandwidth: The kernel's standard deviation, in the data's units; by default Silverman's rule.
            min_bandwidth: A floor on the bandwidth. A constant column needs this or `bandwidth`.
            lower: The lower bound of the support.
            upper: The upper bound of the support.

        Returns:
            The estimate.

        Raises:
            ValueError: If the data are not finite or not within the bounds, or the bandwidth is 0 or too small.
        """
        x, weights = sort_weighted_sample(data, weights)
        if not (lower <= x[0] and x[-1] <= upper and lower < upper):
            raise ValueError(f"data spans [{x[0]:g}, {x[-1]:g}], outside lower={lower:g}, upper={upper:g}.")
        width = max(
            _compute_silverman_bandwidth(x, weights) if bandwidth is None else bandwidth, min_bandwidth
        )
        if not 0 < width < np.inf:
            raise ValueError("bandwidth must be positive; constant data need bandwidth= or min_bandwidth=.")
        if np.isfinite(lower) or np.isfinite(upper):
            low, high = x - lower < 6 * width, upper - x < 6 * width
            weights = np.concatenate([weights[low][::-1], weights, weights[high][::-1]])
            x = np.concatenate([2 * lower - x[low][::-1], x, 2 * upper - x[high][::-1]])
        nodes, log_densities = _compute_binned_log_density(x, weights, width)
        if lower > nodes[0] or upper < nodes[-1]:
            clipped = np.unique(np.clip(nodes, lower, upper))
            nodes, log_densities = clipped, np.interp(clipped, nodes, log_densities)
        return cls(nodes, log_densities, width, lower, upper)

    @override
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def __repr__(self) -> str:
        bounds = [
            f", {name}={end:g}" for name in ("lower", "upper") if np.isfinite(end := getattr(self, name))
        ]
        return f"KernelDensity(bandwidth={self.bandwidth:.4g}{''.join(bounds)})"

    @cached_property
    def _segments(self) -> LogLinearSegments:
        x, y, decay = self.nodes, self.log_density, _GRID_RADIUS / _CELLS_PER_BANDWIDTH / self.bandwidth
        edges = np.concatenate([[self.lower], x, [self.upper]])
        edge_log_densities = np.concatenate(
            [[y[0] - decay * (x[0] - self.lower)], y, [y[-1] - decay * (self.upper - x[-1])]]
        )
        slope = np.concatenate([[decay], np.diff(y) / np.diff(x), [-decay]])
        slope[slope == 0] = 1e-30 / self.bandwidth
        peak = np.maximum(edge_log_densities[:-1], edge_log_densities[1:])
        mass = _integrate_log_linear(peak - y.max(), slope, np.diff(edges))
        total = mass.sum()
        log_normalizer = y.max() + np.log(total)
        before = np.concatenate([[0], mass.cumsum() / total])
        after = np.concatenate([mass[::-1].cumsum()[::-1] / total, [0]])
        is_upper = before[:-1] > 0.5
        return LogLinearSegments(
            peak_end=np.where(slope > 0, edges[1:], edges[:-1]),
            peak_log_density=peak - log_normalizer,
            slope=slope,
            outer_end=np.where(is_upper, edges[1:], edges[:-1]),
            outer_log_density=np.where(is_upper, edge_log_densities[1:], edge_log_densities[:-1])
            - log_normalizer,
            tail_probability=np.where(is_upper, after[1:], before[:-1]),
            is_upper=is_upper,
            sort_keys=to_sort_key(fold_pair(before, after)[1:-1]),
        )

    def _logpdf(self, x: FloatArray) -> FloatArray:
        log_density = self._segments.logpdf(x, self.nodes.searchsorted(x))
        return np.where((x < self.lower) | (x > self.upper), -np.inf, log_density)

    def _folded(self, x: FloatArray) -> FloatArray:
        folded = self._segments.to_folded(x, self.nodes.searchsorted(x))
        return np.where(x <= self.lower, 0.0, np.where(x >= self.upper, -0.0, folded))

    def _quantile(self, folded: FloatArray) -> FloatArray:
        segments = self._segments
        index = segments.sort_keys.searchsorted(to_sort_key(folded))
        is_upper, slope = segments.is_upper[index], segments.slope[index]
        tail = np.where(is_upper == np.signbit(folded), np.abs(folded), 1 - np.abs(folded))
        # Within a segment the density changes by the slope times the probability covered.
        density_change = np.where(is_upper, -slope, slope) * np.maximum(
            tail - segments.tail_probability[index], 0
        )
        outer_density = np.exp(segments.outer_log_density[index])
        x = np.where(
            density_change < outer_density,
            segments.outer_end[index]
            + np.log1p(np.maximum(density_change / outer_density, 1e-16 - 1)) / slope,
            segments.peak_end[index]
            + (np.log(outer_density + density_change) - segments.peak_log_density[index]) / slope,
        )
        ends = np.where(np.signbit(folded), self.upper, self.lower)
        return np.where(folded == 0, ends, np.clip(x, self.lower, self.upper))


def _integrate_log_linear(peak: FloatArray, slope: FloatArray, width: FloatArray) -> FloatArray:
    """Integrate a log-linear density over an interval whose higher end has log-density `peak`."""
    rate = np.abs(slope)
    return np.exp(peak) * -np.expm1(-rate * width) / rate


def _compute_silverman_bandwidth(x: FloatArray, weights: FloatArray) -> float:
    if x[0] == x[-1]:
        return 0.0
    fraction, span = weights / weights.sum(), x[-1] - x[0]
    deviation = span * np.sqrt(fraction @ ((x - fraction @ x) / span) ** 2)
    low, high = np.interp([0.25, 0.75], fraction.cumsum() - fraction / 2, x)
    spread = min(deviation, (high - low) / 1.349) or deviation
    return float(0.9 * spread * (fraction @ fraction) ** 0.2)


def _compute_binned_log_density(
    x: FloatArray, weights: FloatArray, bandwidth: float
) -> tuple[FloatArray, FloatArray]:
    """Return nodes and unnormalised log-densities. Each cluster has its own grid, so outliers cost little."""
    starts = np.concatenate([[True], np.diff(x) > 2.1 * _KERNEL_RADIUS / _CELLS_PER_BANDWIDTH * bandwidth])
    cluster, origin = starts.cumsum() - 1, x[starts]
    step = np.maximum(bandwidth / _CELLS_PER_BANDWIDTH, 4 * np.spacing(np.abs(origin)))
    position = (x - origin[cluster]) / step[cluster]
    lengths = position[np.append(starts[1:], True)].astype(np.intp) + 2 * _KERNEL_RADIUS + 2
    if (size := lengths.sum()) > _MAX_NODE_COUNT:
        raise ValueError(
            f"bandwidth={bandwidth:g} is too small: the grid would exceed {_MAX_NODE_COUNT:,} nodes."
        )
    origin_indices = lengths.cumsum() - lengths + _KERNEL_RADIUS
    cell = position.astype(np.intp)
    right_weights = weights * (position - cell)
    cell += origin_indices[cluster]
    binned = np.bincount(cell, weights - right_weights, size) + np.bincount(cell + 1, right_weights, size)
    density = np.convolve(binned, _KERNEL, "same")
    kept = np.flatnonzero(np.convolve(binned, np.ones(2 * _GRID_RADIUS + 1), "same"))
    node_cluster = (origin_indices - _KERNEL_RADIUS).searchsorted(kept, "right") - 1
    nodes = origin[node_cluster] + (kept - origin_indices[node_cluster]) * step[node_cluster]
    log_densities = np.log(density[kept]) - np.log(step[node_cluster])

    # In a gap between clusters the density decays from both sides, to a node at the midpoint.
    gap = np.flatnonzero(np.diff(kept) > 1)
    half_width = (nodes[gap + 1] - nodes[gap]) / 2
    gap_log_densities = (
        np.minimum(log_densities[gap], log_densities[gap + 1])
        - half_width * _GRID_RADIUS / _CELLS_PER_BANDWIDTH / bandwidth
    )
    nodes, first = np.unique(np.concatenate([nodes, nodes[gap] + half_width]), return_index=True)
    return nodes, np.concatenate([log_densities, gap_log_densities])[first]
