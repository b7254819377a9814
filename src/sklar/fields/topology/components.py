"""Connected components of excursion sets, at one level or at all levels, for a batch of maps on one graph."""

import numpy as np

from sklar.fields.topology.adjacency import Adjacency
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray, IntArray

#: The power of height in threshold-free cluster enhancement (Smith and Nichols 2009).
TFCE_HEIGHT_EXPONENT = 2


def label_components(indices: IntArray, adjacency: Adjacency) -> IntArray:
    """Number from 0 the components of a set, given by its increasing flat indices in a `(map, point)` array."""
    parents, _ = _build_forest(indices, adjacency, np.ones(indices.size))
    is_root = parents < 0
    return _sum_to_roots(parents, is_root * (np.cumsum(is_root) - 1.0)).astype(np.int64)


def compute_tfce(heights: FloatArray, adjacency: Adjacency, areas: FloatArray, exponent: float) -> FloatArray:
    """Integrate extent^`exponent` × level² over the levels from 0 to each point's height, without discretisation.

    The extent is the sum of `areas` over the point's component at that level. Negative heights form components of
    their own, by absolute value, and get negative scores. `heights` has shape `(map, point)`.
    """
    point_count = heights.shape[1]
    order = (np.argsort(heights, axis=1) + point_count * np.arange(len(heights))[:, None]).ravel()
    sorted_heights, scores = heights.take(order), np.zeros(heights.size)
    for sign in (1, -1):
        indices = order[sign * sorted_heights > 0][::-sign]  # in each map, the largest magnitude is first
        parents, extents = _build_forest(indices, adjacency, areas[indices % point_count])
        levels = heights.take(indices)
        primitives = np.append(levels * levels**TFCE_HEIGHT_EXPONENT / (TFCE_HEIGHT_EXPONENT + 1), 0.0)
        scores[indices] = _sum_to_roots(parents, extents**exponent * (primitives[:-1] - primitives[parents]))
    return scores.reshape(heights.shape)


def _build_forest(indices: IntArray, adjacency: Adjacency, areas: FloatArray) -> tuple[IntArray, FloatArray]:
    """Add the points at `indices`, which are grouped by map, in order. `areas` is overwritten.

    Each point becomes the parent of the components that it touches. Return each point's parent as a position in
    `indices`, or -1 for a root, and the total area of its subtree.
    """
    maps, points = np.divmod(indices, adjacency.nodes.size)
    parents, ancestors = np.full(indices.size, -1), np.arange(indices.size)
    positions = np.full(adjacency.node_count, -1, np.int32)
    nodes = adjacency.nodes[points]
    _link_nodes(maps, nodes, adjacency.row_starts, adjacency.offsets, positions, parents, ancestors, areas)
    return parents, areas


@compile_kernel
def _link_nodes(
    maps: IntArray,
    nodes: IntArray,
    row_starts: IntArray,
    offsets: IntArray,
    positions: IntArray,
    parents: IntArray,
    ancestors: IntArray,
    areas: FloatArray,
) -> None:
    """Run union-find with path halving in `ancestors`. `positions` maps each node to its latest position."""
    map_start = 0
    for position in range(nodes.size):
        if maps[position] != maps[map_start]:
            map_start = position
        node = nodes[position]
        row = min(node, row_starts.size - 2)
        for column in range(row_starts[row], row_starts[row + 1]):
            root = positions[node + offsets[column]]  # a negative index wraps into the padding
            if root < map_start:
                continue
            while ancestors[root] != root:
                ancestors[root] = ancestors[ancestors[root]]
                root = ancestors[root]
            if root != position:
                parents[root] = ancestors[root] = position
                areas[position] += areas[root]
        positions[node] = position


@compile_kernel
def _sum_to_roots(parents: IntArray, values: FloatArray) -> FloatArray:
    """Replace each value by the sum along the path to its root. A parent comes after its children."""
    for position in range(parents.size - 1, -1, -1):
        if parents[position] >= 0:
            values[position] += values[parents[position]]
    return values
