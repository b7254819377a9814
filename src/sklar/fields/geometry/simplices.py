"""The LKCs of a triangulation from the lengths of its edges (Taylor and Worsley 2007)."""

import itertools
from collections.abc import Callable
from math import pi, sqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from sklar.fields.topology.triangulation import ArrayIndex, Triangulation
from sklar.numerics.elementwise import evaluate_polynomial
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray

# arctan(t)/t as a polynomial in t² on [0, 1]. Unlike the C library's arctangent, it compiles to vector code.
_ARCTAN_COEFFICIENTS = tuple(
    Chebyshev.interpolate(lambda s: np.arctan(s**0.5) / s**0.5, 15, domain=[0, 1])
    .convert(kind=Polynomial)
    .coef.tolist()
)


def compute_triangulation_lkc[Family](
    triangulation: Triangulation[Family],
    vertex_count: int,
    compute_squared_lengths: Callable[[Family, ArrayIndex, ArrayIndex], FloatArray],
) -> FloatArray:
    """Compute L0..L3. Each simplex F adds (-1)^(dim F - j) times its j-th intrinsic volume to Lj.

    `compute_squared_lengths(family, start, end)` returns NaN for edges outside the region.
    """
    lkc = np.array([vertex_count, 0.0, 0.0, 0.0])
    squared_lengths: dict[Family, FloatArray] = {}
    for family, corners in triangulation.corners.items():
        if len(corners) == 2:
            squares = np.maximum(compute_squared_lengths(family, *corners), 0.0)
            squared_lengths[family] = np.full(triangulation.slots(family), np.nan)
            squared_lengths[family][: squares.size] = squares
            lengths = np.sqrt(squares[squares >= 0])
            lkc[:2] += -lengths.size, lengths.sum()
            continue
        edges = [triangulation.face(family, pair) for pair in itertools.combinations(range(len(corners)), 2)]
        compute_volumes = _compute_triangle_volumes if len(corners) == 3 else _compute_tetrahedron_volumes
        edge_squares = [squared_lengths[edge_family][index] for edge_family, index in edges]
        volumes = np.empty((len(corners), edge_squares[0].size))
        compute_volumes(volumes, *edge_squares)
        lkc[: len(corners)] += volumes.sum(axis=1) * (-1.0) ** np.arange(len(corners))[::-1]
    return lkc


@compile_kernel
def _compute_triangle_volumes(volumes: FloatArray, d01: FloatArray, d02: FloatArray, d12: FloatArray) -> None:
    """Store the intrinsic volumes of triangles from squared edge lengths, or zeros where one is NaN."""
    for i in range(d01.size):
        a, b, c = d01[i], d02[i], d12[i]
        is_present = a + b + c >= 0
        half_perimeter = (sqrt(a) + sqrt(b) + sqrt(c)) / 2
        area = _clipped_sqrt(4 * a * b - (a + b - c) ** 2) / 4
        volumes[0, i] = is_present
        volumes[1, i] = half_perimeter if is_present else 0.0
        volumes[2, i] = area if is_present else 0.0


@compile_kernel
def _compute_tetrahedron_volumes(
    volumes: FloatArray,
    d01: FloatArray,
    d02: FloatArray,
    d03: FloatArray,
    d12: FloatArray,
    d13: FloatArray,
    d23: FloatArray,
) -> None:
    """Store the intrinsic volumes of tetrahedra from squared edge lengths, or zeros where one is NaN."""
    for i in range(d01.size):
        # The Gram matrix of the edges at vertex 0.
        g11, g22, g33 = d01[i], d02[i], d03[i]
        g12, g13, g23 = (g11 + g22 - d12[i]) / 2, (g11 + g33 - d13[i]) / 2, (g22 + g33 - d23[i]) / 2
        # Its cofactors are inner products of the face normals, each of length twice its face's area.
        n11, n22, n33 = g22 * g33 - g23 * g23, g11 * g33 - g13 * g13, g11 * g22 - g12 * g12
        n12, n13, n23 = g13 * g23 - g12 * g33, g12 * g23 - g13 * g22, g12 * g13 - g11 * g23
        n01, n02, n03 = -(n11 + n12 + n13), -(n12 + n22 + n23), -(n13 + n23 + n33)
        n00 = -(n01 + n02 + n03)
        det = _clipped_sqrt(g11 * n11 + g12 * n12 + g13 * n13)  # of the edge vectors: six times the volume
        curvature = _compute_edge_curvature(g11, det, n23) + _compute_edge_curvature(g22, det, n13)
        curvature += _compute_edge_curvature(g33, det, n12) + _compute_edge_curvature(d12[i], det, n03)
        curvature += _compute_edge_curvature(d13[i], det, n02) + _compute_edge_curvature(d23[i], det, n01)
        half_surface = (_clipped_sqrt(n00) + _clipped_sqrt(n11) + _clipped_sqrt(n22) + _clipped_sqrt(n33)) / 4
        is_present = n00 == n00
        volumes[0, i] = is_present
        volumes[1, i] = curvature / (2 * pi) if is_present else 0.0
        volumes[2, i] = half_surface if is_present else 0.0
        volumes[3, i] = det / 6 if is_present else 0.0


@compile_kernel
def _compute_edge_curvature(squared_length: float, det: float, normal_product: float) -> float:
    """Compute an edge's length times the angle between the normals of its two faces."""
    length = sqrt(squared_length)
    sine, cosine = det * length, abs(normal_product)  # both times the lengths of the normals
    is_steep = sine > cosine
    ratio = (cosine if is_steep else sine) / ((sine if is_steep else cosine) + MIN_PROBABILITY)
    angle = ratio * evaluate_polynomial(ratio * ratio, _ARCTAN_COEFFICIENTS)
    angle = pi / 2 - angle if is_steep else angle
    return length * (pi - angle if normal_product < 0 else angle)


@compile_kernel
def _clipped_sqrt(square: float) -> float:
    return sqrt(square if square > 0 else 0.0)
