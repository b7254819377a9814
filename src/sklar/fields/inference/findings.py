"""The result of thresholding a statistic map."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.geometry.metric import lkc_to_resels
from sklar.fields.inference.cluster_table import build_cluster_table, list_clusters
from sklar.fields.inference.clusters import Cluster, ClusterSearch, Peak
from sklar.fields.inference.inputs import SearchRegion
from sklar.fields.inference.options import (
    CLUSTER_CORRECTIONS,
    CORRECTION_NAMES,
    FDR_METHODS,
    SPATIAL_CORRECTIONS,
    Correction,
    InferenceSettings,
)
from sklar.fields.inference.permutations import PermutationDistribution, compute_permutation_pvalues
from sklar.fields.inference.thresholds import Threshold
from sklar.fields.models.base import Field
from sklar.io.arrays.neuroimages import to_gifti, to_nifti
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.results import Result, Table, to_json_value
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from nibabel.gifti import GiftiImage
    from nibabel.nifti1 import Nifti1Image


@frozen
class Findings(Result):
    """A statistic map with its significant points, clusters and peaks.

    Args:
        statistic: The map, with NaN at the points that were not tested.
        lkc: The search region's L0..LN.
        bounds: The family-wise threshold from each bound. Its `pvalue` gives the corrected p-value of any height.
        cluster_threshold: The cluster-forming threshold, on the scale of `statistic`, or `None` if the clusters
            are the components of `significant`.
        region: The tested points as `mask`, and the `mesh` on which they lie, if any.
        correction: The correction for multiple testing that defines `pvalues` and `significant`.
        permutations: The permutation distribution, with attributes `maxima`, `largest_clusters`, `largest_masses`,
            `largest_tfce` and `threshold`, or `None` if no permutations were run.
        notes: Lines that are printed below the table of thresholds.
        affine: A `(4, 4)` matrix from array indices to world coordinates, which the tables then include.
    """

    statistic: FloatArray
    lkc: FloatArray
    bounds: Threshold
    cluster_threshold: float | None
    region: SearchRegion
    correction: Correction = "peak"
    permutations: PermutationDistribution | None = None
    notes: tuple[str, ...] = ()
    affine: FloatArray | None = None

    @cached_property
    def threshold(self) -> float:
        """The level from which a point is significant. Under a cluster or TFCE correction, that of "permutation"."""
        if self.correction in FDR_METHODS:
            discovery_count = max(int(np.count_nonzero(self.significant)), 1)
            point_count = np.count_nonzero(self.mask)
            dependence = np.sum(1 / np.arange(1, point_count + 1)) if self.correction == "fdr-by" else 1
            tail_count = (1 + self.bounds.two_sided) * point_count
            return float(self.field.isf(self.bounds.alpha * discovery_count / (tail_count * dependence)))
        if self.correction != "peak" and self.permutations:
            return self.permutations.threshold
        return self.bounds.value

    @property
    def method(self) -> str:
        """The name of the bound that gave the threshold, or of a correction other than "peak"."""
        return CORRECTION_NAMES.get(self.correction, self.bounds.method)

    @property
    def field(self) -> Field:
        """The null distribution of the statistic."""
        return self.bounds.field

    @property
    def mask(self) -> BoolArray:
        """A boolean map of the points that were tested."""
        return self.region.mask

    @property
    def significant(self) -> BoolArray:
        """A boolean map of the points whose corrected p-value is at most alpha."""
        if self.correction == "peak":
            return self._heights >= self.threshold
        return self.pvalues <= self.bounds.alpha

    @property
    def thresholded(self) -> FloatArray:
        """The statistic where it is significant, and zero elsewhere."""
        return np.where(self.significant, self.statistic, 0.0)

    @cached_property
    def uncorrected_pvalues(self) -> FloatArray:
        """A map of the pointwise p-values."""
        return self.region.scatter((1 + self.bounds.two_sided) * self.field.sf(self._heights[self.mask]))

    @cached_property
    def pvalues(self) -> FloatArray:
        """A map of the p-values under `correction`: q-values for FDR, and for clusters that of a point's cluster."""
        heights, null = self._heights[self.mask], self.permutations
        if self.correction in FDR_METHODS:
            from scipy.stats import false_discovery_control

            method = FDR_METHODS[self.correction]
            pvalues = false_discovery_control(self.uncorrected_pvalues[self.mask], method=method)
        elif self.correction in CLUSTER_CORRECTIONS:
            clusters = sorted(self.clusters, key=lambda cluster: cluster.label)
            pvalues = np.array([1.0, *(cluster.pvalue for cluster in clusters)])[self.labels[self.mask]]
        elif null and null.largest_tfce is not None:
            pvalues = compute_permutation_pvalues(null.largest_tfce, np.abs(self.tfce[self.mask]))
        elif null and self.correction == "permutation":
            pvalues = compute_permutation_pvalues(null.maxima, heights)
        else:
            pvalues = np.hstack(
                [self.bounds.pvalue(heights[block]) for block in split_into_blocks(heights.shape, 8)]
            )
        return self.region.scatter(np.atleast_1d(pvalues))

    @cached_property
    def tfce(self) -> FloatArray:
        """A map of the threshold-free cluster enhancement scores, with the sign of the statistic."""
        search = ClusterSearch(self.region, self.field, np.inf, self.bounds.two_sided)
        return self.region.scatter(search.compute_tfce(self.statistic[None, self.mask])[0])

    @cached_property
    def labels(self) -> IntArray:
        """A map of each sample's cluster `label`, with zero outside the clusters."""
        labels = np.zeros(self.statistic.shape, np.int32)
        if (is_clustered := self._is_clustered).any():
            values = self.statistic[is_clustered]
            labels[is_clustered] = 1 + self._cluster_search.label_clusters(np.arange(values.size), values)
        return labels

    @cached_property
    def clusters(self) -> list[Cluster]:
        """The connected components beyond `cluster_threshold`, largest first."""
        return list_clusters(self, self._cluster_search) if self.labels.any() else []

    @property
    def peaks(self) -> list[Peak]:
        """The peaks of all the clusters, highest first."""
        return sorted((p for cluster in self.clusters for p in cluster.peaks), key=lambda p: -abs(p.height))

    def to_image(self, values: ArrayLike | None = None) -> Nifti1Image | GiftiImage:
        """Convert a map to a nibabel image: GIFTI on a mesh, and otherwise NIfTI with the input's geometry.

        Args:
            values: A map such as `statistic`, `pvalues` or `labels`. `None` selects `thresholded`.

        Returns:
            The image, with float32 values.

        Raises:
            ValueError: If `values` does not have the shape of `statistic`.
        """
        array = self.thresholded if values is None else to_real_array(values, "values")
        if array.shape != self.statistic.shape:
            raise ValueError(f"values must have the shape {self.statistic.shape}, not {array.shape}.")
        return (to_gifti if self.region.mesh else to_nifti)(array.astype(np.float32), self.region.source)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the statistic with its significant points in colour.

        A volume shows the slice through the maximum, and a mesh the side on which the maximum lies.

        Args:
            ax: The axes to draw on. `None` creates a figure.

        Returns:
            The axes.
        """
        from sklar.fields.plots import draw_selection

        level = {"tfce": None, "extent": self.cluster_threshold, "mass": self.cluster_threshold}.get(
            self.correction, self.threshold
        )
        ax = draw_selection(
            self.statistic, self.significant, level, self.bounds.two_sided, self.region.mesh, ax
        )
        ax.set_title(f"{self.field}\n{self._describe_decision()}")
        return ax

    @override
    def tables(self) -> list[Table]:
        (bounds,) = self.bounds.tables()
        title, rows = bounds.title, list(bounds.rows)
        if self.correction != "peak":
            title = f"{self._describe_decision()}:{title.partition(':')[2]}"
            rows = [[name, level, False] for name, level, _ in rows]
        if self.permutations:
            rows.append(["permutation", self.permutations.threshold, self.correction == "permutation"])
        resels = ", ".join(f"{count:.4g}" for count in lkc_to_resels(self.lkc))
        extent = f"; resels {resels}" * (self.lkc.size > 1)
        notes = [f"Searched {np.count_nonzero(self.mask):,} points{extent}.", *self.notes]
        clusters = build_cluster_table(
            self.clusters, self.cluster_threshold, self.correction, self.region.mesh, self.affine
        )
        return [Table(title, bounds.columns, rows, notes), clusters]

    @override
    def to_dict(self) -> dict[str, Any]:
        return {
            "threshold": to_json_value(self.threshold),
            "method": str(self.method),
            "significant_count": int(np.count_nonzero(self.significant)),
            "lkc": self.lkc.tolist(),
            **super().to_dict(),
        }

    def _describe_decision(self) -> str:
        if self.correction in SPATIAL_CORRECTIONS:
            return f"{np.count_nonzero(self.significant):,} points significant by {self.method}"
        return f"Threshold {self.threshold:.4g} by {self.method}"

    @property
    def _heights(self) -> FloatArray:
        return np.abs(self.statistic) if self.bounds.two_sided else self.statistic

    @property
    def _is_clustered(self) -> BoolArray:
        if self.cluster_threshold is None:
            return self.significant & (self._heights > 0)
        return self._heights >= self.cluster_threshold

    @cached_property
    def _cluster_search(self) -> ClusterSearch:
        region = self.region.restrict(self._is_clustered[self.mask])
        return ClusterSearch(region, self.field, self.cluster_threshold or 0.0, self.bounds.two_sided)


def build_findings(
    statistic: FloatArray,
    region: SearchRegion,
    lkc: FloatArray,
    bounds: Threshold,
    settings: InferenceSettings,
    notes: list[str],
) -> Findings:
    """Build the result, without permutations, from the statistic at each point of `region`."""
    level = settings.resolve_cluster_level(bounds.field, region.ndim)
    if level is None and settings.correction == "peak":
        level = bounds.value
    values, affine = region.scatter(statistic), None if region.mesh else region.source.affine
    return Findings(values, lkc, bounds, level, region, settings.correction, None, tuple(notes), affine)
