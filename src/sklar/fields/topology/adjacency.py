"""The neighbours of each point of a grid or a mesh."""

import itertools
import math

import numpy as np

from sklar.fields.topology.triangulation import Mesh
from sklar.numerics.types import BoolArray, IntArray


class Adjacency:
    """The graph on the points of a mask, which are indexed in row-major order.

    Each point is a node, and its neighbours are at offsets from that node. A mesh has one row of offsets per vertex.
    A grid has a single row, and its nodes index a padded grid, so that no offset reaches the opposite face.

    Args:
        mask: The points, of the grid's shape or with an entry for each vertex.
        mesh: The mesh, whose edges connect the points. `None` means a grid.
        connectivity: On a grid, the largest number of axes along which neighbours differ. The default connects
            through faces and edges, which is SPM's 18-connectivity.

    Attributes:
        nodes: The node of each point.
        node_count: The number of nodes, including those outside the mask.
        offsets: The rows of offsets, concatenated.
        row_starts: The start of each row in `offsets`, and the end of the last.
    """

    def __init__(self, mask: BoolArray, mesh: Mesh | None, connectivity: int = 2) -> None:
        if mesh:
            starts, ends = mesh.corners["edges"]
            sources, differences = np.r_[starts, ends], np.r_[ends - starts, starts - ends]
            order = np.argsort(sources, kind="stable")
            self.offsets = differences[order]
            self.row_starts = np.searchsorted(sources[order], np.arange(mask.size + 1))
        else:
            mask = np.pad(np.atleast_1d(mask.squeeze()), (0, 1))
            self.offsets = _list_grid_offsets(mask.shape, connectivity)
            self.row_starts = np.array([0, self.offsets.size])
        self.nodes, self.node_count = np.flatnonzero(mask), mask.size
        self.max_degree = int(np.diff(self.row_starts).max())

    def find_neighbors(self, points: IntArray) -> IntArray:
        """Return point indices of shape `(max_degree, len(points))`, with -1 for a missing neighbour."""
        nodes = self.nodes[points]
        rows = np.minimum(nodes, self.row_starts.size - 2)
        positions = self.row_starts[rows] + np.arange(self.max_degree)[:, None]
        neighbor_nodes = nodes + self.offsets.take(positions, mode="clip")
        neighbors = np.searchsorted(self.nodes, neighbor_nodes)
        is_in_mask = self.nodes.take(neighbors, mode="clip") == neighbor_nodes
        return np.where(is_in_mask & (positions < self.row_starts[rows + 1]), neighbors, -1)


def _list_grid_offsets(shape: tuple[int, ...], connectivity: int) -> IntArray:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.sort(
        [
            sum(steps)
            for axis_count in range(1, connectivity + 1)
            for subset in itertools.combinations(strides, axis_count)
            for steps in itertools.product(*[(-stride, stride) for stride in subset])
        ]
    )
