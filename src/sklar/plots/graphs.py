"""Layout and drawing of graphs whose edges carry a signed strength of dependence."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.sparse import coo_array, csgraph
from scipy.spatial.distance import cdist

from sklar.numerics.types import FloatArray, IntArray
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    REFERENCE_COLOR,
    get_literal_text_properties,
    get_or_create_axes,
)

MAX_LABELED_NODES, MAX_LABELED_TREE_EDGES = 40, 12
_MAX_LABELED_CHORDS = 9
_MAX_HORIZONTAL_LABELS = 6  # a circle with more nodes has radial labels
_LABEL_WIDTH = 20  # characters
_MAJORIZATION_ITERATIONS = 60


class GraphEdge(NamedTuple):
    """An edge between two node indices. `strength` lies in [-1, 1], and `family` names its pair copula."""

    first: int
    second: int
    strength: float
    family: str = ""
    is_independent: bool = False


def plot_tree(
    node_labels: Sequence[str],
    edges: Sequence[GraphEdge],
    title: str,
    ax: Axes | None,
    *,
    compact: bool = False,
) -> Axes:
    """Draw a spanning tree whose strengths are Kendall's tau. `compact` selects small node labels."""
    has_edge_labels = len(edges) <= MAX_LABELED_TREE_EDGES
    endpoints = _get_endpoints(edges)
    positions = _compute_tree_layout(endpoints)
    ax = get_or_create_axes(ax, (7, 5) if has_edge_labels else (9, 7))
    for edge, segment in zip(edges, positions[endpoints], strict=True):
        width = (0.8 + 7 * abs(edge.strength)) * (0.4 if len(edges) >= MAX_LABELED_NODES else 1)
        _draw_edge(ax, edge, segment, width)
        if has_edge_labels and not edge.is_independent:
            _draw_edge_label(ax, edge, segment.mean(axis=0), f"τ = {edge.strength:.2f}", "small")
    if len(node_labels) > MAX_LABELED_NODES:
        ax.plot(*positions.T, "o", color="0.25", markersize=2.5)
    else:
        box = {"boxstyle": "round,pad=0.35", "facecolor": "#f3f6f9", "edgecolor": "0.65", "linewidth": 0.8}
        size = "medium" if has_edge_labels and not compact else "small"
        style = {"ha": "center", "va": "center", "color": "k", **get_literal_text_properties()}
        for (x, y), label in zip(positions, node_labels, strict=True):
            ax.text(x, y, label, fontsize=size, bbox=box, **style)
    ax.margins(0.2 if has_edge_labels else 0.1, 0.1)
    ax.autoscale_view()  # a layout measures the labels before it would update the limits
    ax.set_axis_off()
    ax.set_title(title, fontsize="medium")
    return ax


def plot_circular_graph(
    node_labels: Sequence[str], edges: Sequence[GraphEdge], title: str, ax: Axes | None
) -> Axes:
    """Draw the nodes on a circle, in an order that keeps the edges of a tree from crossing."""
    node_count = len(node_labels)
    side = float(np.clip(node_count / 5, 6, 14))
    ax = get_or_create_axes(ax, (side, side))
    angles = (np.argsort(_order_nodes_on_circle(edges, node_count)) + 0.5) * 2 * np.pi / node_count
    positions = np.column_stack([np.sin(angles), np.cos(angles)])
    for edge, segment in zip(edges, positions[_get_endpoints(edges)], strict=True):
        _draw_edge(ax, edge, segment, 0.6 + 6 * abs(edge.strength))
        if len(edges) <= _MAX_LABELED_CHORDS:
            position = 0.56 * segment[0] + 0.44 * segment[1]  # off the midpoint, where diameters cross
            _draw_edge_label(ax, edge, position, f"{edge.strength:.2f}", "x-small")
    ax.scatter(positions[:, 0], positions[:, 1], s=50, color="0.2", zorder=3)
    is_radial = node_count > _MAX_HORIZONTAL_LABELS
    for label, position in zip(node_labels, positions, strict=True):
        _draw_outer_label(ax, label, position, is_radial)
    extent = 1.2 + 0.035 * min(max(map(len, node_labels)), _LABEL_WIDTH) * is_radial
    ax.set_title(title, **get_literal_text_properties())
    ax.update_datalim([(-extent, -extent), (extent, extent)])
    ax.margins(0)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def _get_endpoints(edges: Sequence[GraphEdge]) -> IntArray:
    return np.array([(edge.first, edge.second) for edge in edges], np.int32).reshape(-1, 2)


def _get_edge_color(edge: GraphEdge) -> str:
    return DATA_COLOR if edge.strength >= 0 else MODEL_COLOR


def _draw_edge(ax: Axes, edge: GraphEdge, segment: FloatArray, width: float) -> None:
    if edge.is_independent:
        ax.plot(*segment.T, ":", color=REFERENCE_COLOR, linewidth=1)
    else:
        ax.plot(*segment.T, color=_get_edge_color(edge), linewidth=width, alpha=0.75)


def _draw_edge_label(ax: Axes, edge: GraphEdge, position: FloatArray, strength_text: str, size: str) -> None:
    box = {
        "boxstyle": "round,pad=0.2",
        "facecolor": "white",
        "edgecolor": _get_edge_color(edge),
        "linewidth": 0.5,
    }
    x, y = position
    text = f"{edge.family}\n{strength_text}".strip()
    ax.text(x, y, text, ha="center", va="center", color="0.2", fontsize=size, bbox=box)


def _draw_outer_label(ax: Axes, label: str, position: FloatArray, is_radial: bool) -> None:
    x, y = 1.07 * position
    style: dict[str, Any] = {"ha": "center", "va": "bottom" if y > -0.01 else "top"}
    if is_radial:
        style = {
            "ha": "right" if x < 0 else "left",
            "va": "center",
            "rotation": np.degrees(np.arctan2(y, x)) + 180 * (x < 0),
            "rotation_mode": "anchor",
        }
    ax.text(
        x, y, textwrap.fill(label, _LABEL_WIDTH), fontsize="small", **style, **get_literal_text_properties()
    )


def _order_nodes_on_circle(edges: Sequence[GraphEdge], node_count: int) -> list[int]:
    """Traverse the maximum spanning forest depth first, from a leaf of each of its trees."""
    costs = [2.0 - abs(edge.strength) for edge in edges]
    graph = coo_array((costs, tuple(_get_endpoints(edges).T)), shape=(node_count, node_count))
    forest, order = csgraph.minimum_spanning_tree(graph), []
    for start in np.argsort(np.bincount(np.ravel(forest.nonzero()), minlength=node_count), kind="stable"):
        if start not in order:
            order += csgraph.depth_first_order(forest, start, directed=False)[0].tolist()
    return order


def _compute_tree_layout(endpoints: IntArray) -> FloatArray:
    """Position the nodes by stress majorisation of their path distances, with the principal axis horizontal."""
    node_count = len(endpoints) + 1
    graph = coo_array((np.ones(len(endpoints)), tuple(endpoints.T)), shape=(node_count, node_count))
    distances = csgraph.shortest_path(graph.tocsr(), directed=False)
    if distances.max() == node_count - 1:
        return _compute_serpentine_layout(distances[distances.max(axis=1).argmax()])
    positions = _compute_radial_layout(distances)
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    inverse_laplacian = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
    for _ in range(_MAJORIZATION_ITERATIONS):
        ratios = weights * distances / np.maximum(cdist(positions, positions), 1e-9)
        positions = inverse_laplacian @ (ratios.sum(axis=1)[:, None] * positions - ratios @ positions)
    return positions @ np.linalg.svd(positions, full_matrices=False)[2].T


def _compute_serpentine_layout(path_indices: FloatArray) -> FloatArray:
    """Lay a path down one column and up the next, since labels would overlap on a straight line."""
    row_count = max(3, int(np.ceil(np.sqrt(path_indices.size))))
    column, row = np.divmod(path_indices, row_count)
    return np.c_[column, -np.where(column % 2, row_count - 1 - row, row)]


def _compute_radial_layout(distances: FloatArray) -> FloatArray:
    """Place the nodes in rings around the tree's centre, in depth-first order, so that no edges cross."""
    root = int(distances.max(axis=1).argmin())
    order = csgraph.depth_first_order(distances == 1, root, directed=False, return_predecessors=False)
    angles = 2 * np.pi * order.argsort() / len(distances)
    return distances[root][:, None] * np.c_[np.cos(angles), np.sin(angles)]
