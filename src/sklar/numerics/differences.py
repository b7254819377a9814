"""Central finite differences whose stencils stay within box bounds."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray

type Objective = Callable[[FloatArray], float]
type VectorFunction = Callable[[FloatArray], FloatArray]

DEFAULT_STEP = 1e-4


def compute_jacobian(
    function: VectorFunction, point: FloatArray, low: FloatArray, high: FloatArray
) -> FloatArray:
    """Compute the transposed Jacobian: row i holds the derivatives with respect to coordinate i."""
    offsets = 1e-5 * np.eye(point.size)
    forward, backward = np.minimum(point + offsets, high), np.maximum(point - offsets, low)
    return np.array(
        [(function(a) - function(b)) / (a - b).sum() for a, b in zip(forward, backward, strict=True)]
    )


def compute_hessian(
    objective: Objective, point: FloatArray, low: FloatArray, high: FloatArray, step: float = DEFAULT_STEP
) -> FloatArray:
    """Compute the Hessian of a scalar function."""
    return compute_quadratic_model(
        lambda points: np.array(list(map(objective, points))), point, low, high, step
    )[2]


def compute_quadratic_model(
    objective: VectorFunction,
    points: FloatArray,
    low: FloatArray,
    high: FloatArray,
    step: FloatOrArray = DEFAULT_STEP,
    forward_mixed: bool = False,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the value, gradient and Hessian of one function, or of each function in a batch.

    Args:
        objective: Called once, with the stencil on a new first axis. The first stencil point is the centre, which
            is the point itself unless that is within `step` of a bound.
        points: One point of shape `(k,)`, or one for each of n functions with shape `(n, k)`.
        low: Lower bounds, shape `(k,)`.
        high: Upper bounds, shape `(k,)`.
        step: The stencil spacing: a scalar, or one for each function with shape `(n, 1)`.
        forward_mixed: Use forward differences for the mixed derivatives. This saves k(k - 1)/2 evaluations, but is
            only first-order accurate, which is not enough on the narrow ridges of a likelihood.

    Returns:
        Values, gradients and Hessians, with shapes `(...)`, `(..., k)` and `(..., k, k)`.
    """
    dim, steps = points.shape[-1], np.minimum(step, (high - low) / 2)
    stencil, pair_indices = _build_stencil(dim, forward_mixed)
    centers = np.minimum(np.maximum(points, low + steps), high - steps)
    offsets = steps * (stencil if points.ndim == 1 else stencil[:, None])
    values = objective(np.minimum(np.maximum(centers + offsets, low), high)).T
    line_count = dim * (dim + 1) // 2
    center, forward, backward = (
        values[..., :1],
        values[..., 1 : 1 + line_count],
        values[..., 1 + line_count :],
    )
    if forward_mixed:
        increments = forward - center
        second_differences = increments[..., :dim] + backward - center
        hessians = increments[..., pair_indices] - increments[..., :dim, None] - increments[..., None, :dim]
    else:
        along_lines = forward + backward - 2 * center
        second_differences = along_lines[..., :dim]
        hessians = (
            along_lines[..., pair_indices] - along_lines[..., :dim, None] - along_lines[..., None, :dim]
        ) / 2
    np.einsum("...ii->...i", hessians)[:] = second_differences
    hessians /= steps[..., None, :] * steps[..., None]
    gradients, shifts = (forward[..., :dim] - backward[..., :dim]) / (2 * steps), points - centers
    if not shifts.any():
        return center[..., 0], gradients, hessians
    changes = np.matvec(hessians, shifts)
    return center[..., 0] + np.vecdot(gradients + changes / 2, shifts), gradients + changes, hessians


def restrict_to_coordinates[T](
    function: Callable[[FloatArray], T], point: FloatArray, selection: BoolArray | IntArray | slice
) -> Callable[[FloatArray], T]:
    """Return `function` of the selected coordinates, with the others fixed at `point`."""

    def evaluate_restricted(coordinates: FloatArray) -> T:
        full_point = point.copy()
        full_point[selection] = coordinates
        return function(full_point)

    return evaluate_restricted


def compute_partial_jacobian(
    function: VectorFunction, point: FloatArray, mask: BoolArray, low: FloatArray, high: FloatArray
) -> FloatArray:
    """Apply `compute_jacobian` to the coordinates in `mask`."""
    return compute_jacobian(
        restrict_to_coordinates(function, point, mask), point[mask], low[mask], high[mask]
    )


def compute_partial_hessian(
    objective: Objective,
    point: FloatArray,
    mask: BoolArray,
    low: FloatArray,
    high: FloatArray,
    step: float = 3 * DEFAULT_STEP,
) -> FloatArray:
    """Apply `compute_hessian` to the coordinates in `mask`."""
    return compute_hessian(
        restrict_to_coordinates(objective, point, mask), point[mask], low[mask], high[mask], step
    )


def is_negative_definite(matrix: FloatArray) -> bool:
    """Return whether a symmetric matrix is finite and has only negative eigenvalues."""
    return bool(np.isfinite(matrix).all() and (np.linalg.eigvalsh(matrix) < 0).all())


@lru_cache(maxsize=16)
def _build_stencil(dim: int, forward_mixed: bool) -> tuple[IntArray, IntArray]:
    """Build the stencil offsets, and the index of the diagonal direction that each pair of axes spans.

    The offsets are the centre, the forward directions (axes, then diagonals) and the backward directions.
    """
    axes, (first, second) = np.eye(dim, dtype=np.int8), np.triu_indices(dim, 1)
    directions = np.concatenate([axes, axes[first] + axes[second]])
    pair_indices = np.zeros((dim, dim), int)
    pair_indices[first, second] = pair_indices[second, first] = np.arange(dim, len(directions))
    center = np.zeros((1, dim), np.int8)
    return np.concatenate([center, directions, -axes if forward_mixed else -directions]), pair_indices
