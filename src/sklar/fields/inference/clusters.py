"""Peaks and clusters of a statistic map."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from sklar.fields.geometry.metric import lkc_to_resels
from sklar.fields.inference.inputs import SearchRegion
from sklar.fields.models.base import Field, validate_field
from sklar.fields.topology.adjacency import Adjacency
from sklar.fields.topology.components import compute_tfce, label_components
from sklar.fields.validation import validate_levels, validate_lkc
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, IntArray

#: The power of extent in TFCE, as in FSL: for volumes, and for curves and surfaces.
_VOLUME_EXTENT_EXPONENT, _SURFACE_EXTENT_EXPONENT = 0.5, 1.0
_TABULATED_SCORES = np.r_[np.arange(0, 9, 1 / 32), np.arange(9, 37, 0.5)]


class Peak(NamedTuple):
    """A local maximum of a statistic map, or in a two-sided test also a local minimum.

    Args:
        location: The array index.
        height: The value of the statistic.
        pvalue: The corrected p-value of the height.
        permutation_pvalue: The corrected p-value by permutation, or `None` if no permutations were run.
    """

    location: tuple[int, ...]
    height: float
    pvalue: float
    permutation_pvalue: float | None = None


class Cluster(NamedTuple):
    """A connected component of the samples at which a statistic map exceeds a level.

    Args:
        label: The cluster's value in `Findings.labels`.
        size: The number of samples.
        pvalue: The family-wise corrected p-value: by permutation that of the extent, or of the mass or the largest
            TFCE score under those corrections. Without permutations it is that of the highest peak.
        peaks: The local extrema, highest first.
        extent: The first and last index along each axis.
        permutation_pvalue: The corrected p-value of the size, or on a mesh of the area, or `None` if no
            permutations were run.
        mass: The sum of the heights in excess of the cluster-forming threshold, on a mesh weighted by area.
        mass_pvalue: The corrected p-value of the mass, or `None` if no permutations were run.
        area: The area on a mesh, or `None` on a grid.
    """

    label: int
    size: int
    pvalue: float
    peaks: tuple[Peak, ...]
    extent: tuple[tuple[int, int], ...]
    permutation_pvalue: float | None = None
    mass: float = 0.0
    mass_pvalue: float | None = None
    area: float | None = None

    @property
    def peak(self) -> Peak:
        """The highest peak."""
        return self.peaks[0]


def cluster_pvalue(field: Field, lkc: ArrayLike, level: float, resels: ArrayLike) -> FloatArray:
    """Compute SPM's corrected p-value for the size of a cluster in a stationary field.

    It is a heuristic, and can be too small.

    Args:
        field: The null distribution of the statistic, such as `T(19)`.
        lkc: The search region's L0..LN.
        level: The cluster-forming threshold.
        resels: Cluster sizes of any shape, in resels.

    Returns:
        P-values with the shape of `resels`.

    Raises:
        ValueError: If a size is negative, the region has no volume, or `level` is not in the upper tail.
    """
    field, lkc, resels = validate_field(field), validate_lkc(lkc), np.asarray(resels, dtype=float)
    if validate_levels(level).ndim or not (resels >= 0).all():
        raise ValueError(
            f"level must be a scalar and resels non-negative, but level={level} and resels={resels}."
        )
    ndim = lkc.size - 1
    if not ndim or not (cluster_count := lkc[-1] * field.ec_density(level, ndim)) > 0:
        raise ValueError(
            f"lkc must have a positive volume, and level={level} must be in the upper tail of {field}."
        )
    mean_size = lkc_to_resels(lkc)[-1] * field.sf(level) / cluster_count
    # The number of clusters is Poisson, and their size to the power 2 / ndim is exponential.
    tail_probability = np.exp(-((math.gamma(ndim / 2 + 1) * resels / mean_size) ** (2 / ndim)))
    return -np.expm1(-float(field.expected_maxima(level, lkc)) * tail_probability)


class ClusterSearch:
    """Measures clusters in the same way in the observed map and in each permuted one.

    Args:
        region: The points. Maps are arrays of shape `(map, point)`.
        field: The null distribution of the statistic.
        level: The cluster-forming threshold.
        two_sided: Whether negative values form clusters too.
        uses_tfce: Whether `compute_maxima` measures TFCE scores, and not clusters.
    """

    def __init__(
        self, region: SearchRegion, field: Field, level: float, two_sided: bool, uses_tfce: bool = False
    ) -> None:
        self.adjacency, self.areas = Adjacency(region.mask, region.mesh), region.areas
        self.field, self.level, self.two_sided, self.uses_tfce = field, level, two_sided, uses_tfce
        self.extent_exponent = _VOLUME_EXTENT_EXPONENT if region.ndim > 2 else _SURFACE_EXTENT_EXPONENT

    def label_clusters(self, indices: IntArray, values: FloatArray) -> IntArray:
        """Label points beyond the level from 0, positive clusters first. `indices` are flat and increasing."""
        is_negative, labels = (values < 0) & self.two_sided, np.full(indices.size, -1)
        for is_in_tail in (~is_negative, is_negative):
            if is_in_tail.any():
                labels[is_in_tail] = labels.max() + 1 + label_components(indices[is_in_tail], self.adjacency)
        return labels

    def measure_clusters(self, indices: IntArray, values: FloatArray, labels: IntArray) -> FloatArray:
        """Compute the extents and the masses of labelled clusters, of shape `(2, cluster)`."""
        areas = self.areas[indices % self.areas.size]
        excess = (np.abs(values) if self.two_sided else values) - self.level
        return np.array([np.bincount(labels, areas), np.bincount(labels, areas * excess)])

    def compute_tfce(self, maps: FloatArray) -> FloatArray:
        """Compute signed TFCE scores. A non-negative statistic, such as F, enters as its normal score."""
        heights = maps if self.field.symmetric else np.interp(maps, *self._normal_score_table)
        heights = heights if self.two_sided else np.maximum(heights, 0)
        return compute_tfce(heights, self.adjacency, self.areas, self.extent_exponent)

    def compute_maxima(self, indices: IntArray, values: FloatArray, map_count: int) -> FloatArray:
        """Compute each map's largest cluster extent, cluster mass and TFCE score, of shape `(3, map)`.

        `indices` and `values` give the points beyond the level, or for TFCE beyond zero.
        """
        maxima, point_count = np.zeros((3, map_count)), self.areas.size
        if self.uses_tfce:
            maps = np.zeros((map_count, point_count))
            maps.put(indices, values)
            for (rows,) in split_into_blocks((map_count,), point_count):
                raise_if_cancelled()
                maxima[2, rows] = np.abs(self.compute_tfce(maps[rows])).max(axis=1)
            return maxima
        labels = self.label_clusters(indices, values)
        for largest, measures in zip(maxima, self.measure_clusters(indices, values, labels), strict=False):
            np.maximum.at(largest, indices // point_count, measures[labels])
        return maxima

    @cached_property
    def _normal_score_table(self) -> tuple[FloatArray, FloatArray]:
        """Levels of the statistic from its median upwards, and their normal scores."""
        levels = self.field.isf(ndtr(-_TABULATED_SCORES))
        return levels[np.isfinite(levels)], _TABULATED_SCORES[np.isfinite(levels)]


def find_peaks(heights: FloatArray, labels: IntArray, adjacency: Adjacency) -> IntArray:
    """Find the points that no neighbour in their cluster exceeds, highest first. A plateau counts once."""
    points, is_maximum = np.arange(heights.size), np.empty(heights.size, bool)
    for (block,) in split_into_blocks(heights.shape, adjacency.max_degree):
        neighbors = adjacency.find_neighbors(points[block])
        is_higher = (
            (neighbors >= 0) & (labels[neighbors] == labels[block]) & (heights[neighbors] > heights[block])
        )
        is_maximum[block] = ~is_higher.any(axis=0)
    plateaus = label_components(maxima := np.flatnonzero(is_maximum), adjacency)
    # Adjacent maxima of opposite signs are in different clusters.
    peaks = maxima[np.unique(np.c_[plateaus, labels[maxima]], axis=0, return_index=True)[1]]
    return peaks[np.argsort(-heights[peaks], kind="stable")]
