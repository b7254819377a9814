"""The clusters and peaks of a result, as records and as a printed table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sklar.fields.inference.clusters import Cluster, ClusterSearch, Peak, find_peaks
from sklar.fields.inference.options import FDR_METHODS, Correction
from sklar.fields.inference.permutations import compute_permutation_pvalues
from sklar.fields.topology.triangulation import Mesh
from sklar.numerics.types import FloatArray, IntArray
from sklar.results import Table

if TYPE_CHECKING:
    from sklar.fields.inference.findings import Findings

_MAX_PRINTED_PEAKS_PER_CLUSTER = 3


def list_clusters(findings: Findings, search: ClusterSearch) -> list[Cluster]:
    """Describe the clusters of `findings.labels`, largest first. The region of `search` is their union."""
    is_clustered = findings.labels > 0
    labels, locations = findings.labels[is_clustered] - 1, np.argwhere(is_clustered)
    values, order = findings.statistic[is_clustered], np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(labels.max() + 1))
    extents = np.stack([ufunc.reduceat(locations[order], starts) for ufunc in (np.minimum, np.maximum)], -1)
    areas, masses = search.measure_clusters(np.arange(labels.size), values, labels)
    peaks = _list_peaks(findings, search, locations, labels)
    null = findings.permutations if findings.cluster_threshold is not None else None
    size_pvalues = _list_pvalues(null.largest_clusters if null else None, areas)
    mass_pvalues = _list_pvalues(null.largest_masses if null else None, masses)
    pvalues = mass_pvalues if findings.correction == "mass" else size_pvalues
    if findings.cluster_threshold is None:
        pvalues = np.minimum.reduceat(findings.pvalues[is_clustered][order], starts).tolist()
    clusters = [
        Cluster(
            label=index + 1,
            size=int(size),
            pvalue=peaks[index][0].pvalue if pvalue is None else pvalue,
            peaks=tuple(peaks[index]),
            extent=tuple(map(tuple, extents[index].tolist())),
            permutation_pvalue=size_pvalues[index],
            mass=float(masses[index]),
            mass_pvalue=mass_pvalues[index],
            area=float(areas[index]) if findings.region.mesh else None,
        )
        for index, (size, pvalue) in enumerate(zip(np.bincount(labels), pvalues, strict=True))
    ]
    return sorted(clusters, key=lambda cluster: (-cluster.size, -abs(cluster.peak.height)))


def _list_peaks(
    findings: Findings, search: ClusterSearch, locations: IntArray, labels: IntArray
) -> list[list[Peak]]:
    """List each cluster's peaks, highest first. `locations` and `labels` describe the points in clusters."""
    values, null = findings.statistic[*locations.T], findings.permutations
    heights = np.abs(values) if search.two_sided else values
    indices = find_peaks(heights, labels, search.adjacency)
    pvalues = findings.bounds.pvalue(values[indices]).tolist()
    permutation_pvalues = _list_pvalues(null.maxima if null else None, heights[indices])
    peaks: list[list[Peak]] = [[] for _ in range(labels.max() + 1)]
    for index, pvalue, permutation_pvalue in zip(indices, pvalues, permutation_pvalues, strict=True):
        location = tuple(locations[index].tolist())
        peaks[labels[index]].append(Peak(location, float(values[index]), pvalue, permutation_pvalue))
    return peaks


def _list_pvalues(null_values: FloatArray | None, observed: FloatArray) -> list[float | None]:
    """List the permutation p-values, or `None` for each observed value if there is no null distribution."""
    if null_values is None:
        return [None] * observed.size
    return list(compute_permutation_pvalues(null_values, observed).tolist())


def build_cluster_table(
    clusters: Sequence[Cluster],
    level: float | None,
    correction: Correction,
    mesh: Mesh | None,
    affine: FloatArray | None,
) -> Table:
    """Build a table with a row for each of the highest peaks of the clusters that form at `level`."""
    rows = []
    for number, cluster in enumerate(clusters, 1):
        cluster_cells = _list_cluster_cells(cluster, correction)
        for rank, peak in enumerate(cluster.peaks[:_MAX_PRINTED_PEAKS_PER_CLUSTER]):
            peak_cells = {"peak": peak.height, "peak p": peak.pvalue}
            if peak.permutation_pvalue is not None:
                peak_cells["peak p (perm.)"] = peak.permutation_pvalue
            shown_cells = dict.fromkeys(cluster_cells) if rank else cluster_cells
            rows.append(
                {
                    "cluster": number,
                    **shown_cells,
                    **peak_cells,
                    **_label_coordinates(peak.location, mesh, affine),
                }
            )
    title = "Clusters of significant points" if level is None else f"Clusters beyond {level:.4g}"
    note = "P-values are corrected for the whole search region." if rows else "None."
    return Table(title, list(rows[0]) if rows else [], [list(row.values()) for row in rows], [note])


def _list_cluster_cells(cluster: Cluster, correction: Correction) -> Mapping[str, float | None]:
    cells: dict[str, float | None] = {}
    if cluster.area is None and len(cluster.extent) == 1:
        cells["from"], cells["to"] = cluster.extent[0]
    cells["size"] = cluster.size
    if cluster.area is not None:
        cells["area"] = cluster.area
    if cluster.mass_pvalue is not None:
        cells |= {"extent p": cluster.permutation_pvalue, "mass": cluster.mass, "mass p": cluster.mass_pvalue}
    elif correction == "tfce" or correction in FDR_METHODS:
        cells["TFCE p" if correction == "tfce" else "peak q"] = cluster.pvalue
    return cells


def _label_coordinates(
    location: tuple[int, ...], mesh: Mesh | None, affine: FloatArray | None
) -> dict[str, float]:
    if mesh:
        return {"vertex": location[0], **dict(zip("xyz", mesh.vertices[location[0]], strict=False))}
    names = "ijk" if len(location) <= 3 else [f"i{axis}" for axis in range(len(location))]
    coordinates: dict[str, float] = dict(zip(names, location, strict=False))
    if affine is not None:
        coordinates |= zip("xyz", affine @ [*(*location, 0, 0)[:3], 1], strict=False)
    return coordinates
