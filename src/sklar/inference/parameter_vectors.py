"""Conversion between named parameters and one vector. A correlation matrix contributes its upper triangle."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import FloatArray

#: Parameter values by name: floats, or arrays for correlation matrices and batches.
type Params = dict[str, Any]


def flatten_params(params: Mapping[str, Any]) -> FloatArray:
    """Concatenate the values, in the order of `label_params`."""
    parts = [v[np.triu_indices(len(v), 1)] if getattr(v, "ndim", 0) else [v] for v in params.values()]
    return np.concatenate([[], *parts])


def label_params(params: Mapping[str, Any], columns: Sequence[Hashable] | None = None) -> list[str]:
    """Label each element of the vector, as in `theta` or `corr[a, b]`."""
    labels = []
    for name, value in params.items():
        if np.ndim(value):
            keys = columns if columns and len(columns) == len(value) else range(len(value))
            labels += [f"{name}[{a}, {b}]" for a, b in itertools.combinations(keys, 2)]
        else:
            labels.append(name)
    return labels


def unflatten_params(vector: FloatArray, like: Mapping[str, Any], diagonal: float = 1) -> Params:
    """Invert `flatten_params`, for the names and shapes of `like`."""
    params: Params = {}
    elements = iter(vector.tolist())
    for name, value in like.items():
        if np.ndim(value):
            upper_triangle = list(itertools.islice(elements, len(value) * (len(value) - 1) // 2))
            params[name] = to_symmetric_matrix(upper_triangle, len(value), diagonal)
        else:
            params[name] = next(elements)
    return params


def to_symmetric_matrix(upper_triangle: ArrayLike, dim: int, diagonal: float = 0) -> FloatArray:
    """Build a symmetric matrix from the entries above its diagonal, in row-major order."""
    matrix, indices = np.full((dim, dim), float(diagonal)), np.triu_indices(dim, 1)
    matrix[indices] = matrix[indices[::-1]] = upper_triangle
    return matrix
