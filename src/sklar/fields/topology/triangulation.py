"""Triangle meshes and triangulated grids, with one interface.

Simplices are grouped into families of equal dimension. `corners[family]` has one index into the vertices for each
corner, and `face(family, kept)` locates the faces spanned by the corners `kept`. On a grid every index is a
slice, so indexing copies nothing.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.topology.lattice import count_dimensions
from sklar.fields.validation import Shape
from sklar.numerics.types import Array, FloatArray, IntArray

type ArrayIndex = slice | IntArray
#: A vertex of the unit cube.
type Offset = tuple[int, ...]
#: A simplex in the unit cube: vertices that start at the origin and increase coordinatewise.
type KuhnSimplex = tuple[Offset, ...]


class Triangulation[Family](Protocol):
    """Families of simplices of dimension 1 and higher."""

    @property
    def corners(self) -> Mapping[Family, Sequence[ArrayIndex]]:
        """The vertex indices of each corner, by family, in order of dimension."""

    def face(self, family: Family, kept: tuple[int, ...]) -> tuple[Family, ArrayIndex]:
        """Return the family of the faces spanned by the corners `kept`, and their indices in it."""

    def slots(self, family: Family) -> int:
        """Return the length of a per-simplex array that the indices from `face` can address."""


class Mesh:
    """A triangle mesh.

    Args:
        vertices: Coordinates of shape `(V, D)`.
        triangles: Zero-based vertex indices of shape `(T, 3)`. Duplicate triangles count once.

    Raises:
        ValueError: If a coordinate is not finite, or a triangle does not index three distinct vertices.
    """

    def __init__(self, vertices: ArrayLike, triangles: ArrayLike) -> None:
        self.vertices = to_real_array(vertices, "vertices", 2).astype(float)
        triangles = to_real_array(triangles, "triangles", 2)
        vertex_count = len(self.vertices)
        if self.vertices.ndim != 2 or not np.isfinite(self.vertices).all():
            raise ValueError("vertices must be finite, with a row of coordinates for each vertex.")
        if triangles.shape[1:] != (3,) or not np.isin(triangles, np.arange(vertex_count)).all():
            raise ValueError(
                f"triangles must have three columns of vertex indices from 0 to {vertex_count - 1}."
            )
        self.triangles = np.unique(np.sort(triangles.astype(np.int64), axis=1), axis=0)
        if (np.diff(self.triangles, axis=1) == 0).any():
            raise ValueError("Each row of triangles must have three distinct vertex indices.")
        corner_pairs = list(itertools.combinations(range(3), 2))
        edge_keys = np.stack(
            [self.triangles[:, a] * vertex_count + self.triangles[:, b] for a, b in corner_pairs]
        )
        unique_keys, edge_indices = np.unique(edge_keys, return_inverse=True)
        self.corners = {"edges": np.divmod(unique_keys, vertex_count), "triangles": tuple(self.triangles.T)}
        self._edge_indices = dict(zip(corner_pairs, edge_indices.reshape(3, -1), strict=True))

    def __repr__(self) -> str:
        return f"Mesh({len(self.vertices)} vertices, {len(self.triangles)} triangles)"

    @cached_property
    def vertex_areas(self) -> FloatArray:
        """A third of the area of the triangles at each vertex, of shape `(V,)`."""
        first, second = self.vertices[self.triangles.T[1:]] - self.vertices[self.triangles.T[0]]
        gram = np.vecdot(first, first) * np.vecdot(second, second) - np.vecdot(first, second) ** 2
        thirds = np.sqrt(np.maximum(gram, 0)) / 6
        return np.bincount(self.triangles.ravel(), np.repeat(thirds, 3), len(self.vertices))

    def face(self, family: str, kept: tuple[int, ...]) -> tuple[str, ArrayIndex]:
        """Locate, for each simplex of a family, the edge between two of its corners.

        Args:
            family: "edges" or "triangles".
            kept: The two corners, in increasing order.

        Returns:
            The family "edges", and an index into it with one entry per simplex.
        """
        return "edges", (self._edge_indices[kept[0], kept[1]] if family == "triangles" else slice(None))

    def slots(self, family: str) -> int:
        """Count the simplices of a family.

        Args:
            family: "edges" or "triangles".

        Returns:
            The number of edges or of triangles.
        """
        return len(self.corners[family][0])

    def check(self, shape: Shape, name: str) -> None:
        """Check that a field has one value per vertex.

        Args:
            shape: The shape of the field.
            name: The name of the argument, for the error message.

        Raises:
            ValueError: If `shape` is not `(V,)`.
        """
        if shape != (len(self.vertices),):
            raise ValueError(
                f"{name} must have a value at each of {len(self.vertices)} vertices, not shape {shape}."
            )


class KuhnTriangulation:
    """Kuhn's triangulation of a grid: N! simplices per cube, conforming across the cubes' faces.

    A family consists of all translates of one `KuhnSimplex`. Vertex values are stored flat and padded with NaN,
    so a simplex that extends beyond the grid has a NaN corner.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._padded_shape = tuple(length + (length > 1) for length in shape)
        self._strides = [math.prod(self._padded_shape[axis + 1 :]) for axis in range(len(shape))]
        offsets = list(itertools.product(*[range(min(length, 2)) for length in shape]))
        self._simplex_count = math.prod(self._padded_shape) - int(np.dot(offsets[-1], self._strides))
        self.corners: dict[KuhnSimplex, list[slice]] = {}
        families: list[KuhnSimplex] = [(offsets[0],)]
        while families := [
            (*family, offset)
            for family in families
            for offset in offsets
            if _is_successor(offset, family[-1])
        ]:
            self.corners |= {family: [self._to_slice(offset) for offset in family] for family in families}

    def flatten_values(self, values: Array) -> FloatArray:
        """Convert values of shape `(..., *shape)` to padded floats of shape `(..., vertex)`."""
        leading_shape = values.shape[: values.ndim - len(self.shape)]
        padded = np.full((*leading_shape, *self._padded_shape), np.nan)
        padded[tuple(map(slice, values.shape))] = values
        return padded.reshape(*leading_shape, -1)

    def face(self, family: KuhnSimplex, kept: tuple[int, ...]) -> tuple[KuhnSimplex, slice]:
        """Return the family of the faces spanned by the corners `kept`, and their indices in it."""
        origin = family[kept[0]]
        simplex = tuple(tuple(a - b for a, b in zip(family[corner], origin, strict=True)) for corner in kept)
        return simplex, self._to_slice(origin)

    def slots(self, family: KuhnSimplex) -> int:
        """Return the number of padded vertices, each of which is the origin of one simplex per family."""
        return math.prod(self._padded_shape)

    def _to_slice(self, offset: Offset) -> slice:
        start = sum(a * b for a, b in zip(offset, self._strides, strict=True))
        return slice(start, start + self._simplex_count)


def _is_successor(offset: Offset, other: Offset) -> bool:
    """Return whether `offset` is greater than `other` in the coordinatewise partial order."""
    return offset != other and all(a >= b for a, b in zip(offset, other, strict=True))


def validate_triangulable(shape: Shape, name: str) -> None:
    """Reject a grid whose LKCs would need solid angles in four or more dimensions."""
    if count_dimensions(shape) > 3:
        raise ValueError(f"{name} supports up to three dimensions, but the field has shape {shape}.")
