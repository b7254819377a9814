"""The checked entry point: validates a user's plain points, and evaluates a copula's formulas on them in blocks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.evaluation import (
    evaluate_in_blocks,
    fold_and_count_boundary,
    fold_columns,
    unfold_columns,
    validate_points,
)
from sklar.copulas.protocols import Columns, FormulaName
from sklar.core.frames import wrap_like_input
from sklar.numerics.elementary import unfold
from sklar.numerics.types import FloatArray

if TYPE_CHECKING:
    from sklar.copulas.base import Copula


def evaluate_checked(copula: Copula, name: FormulaName, u: ArrayLike) -> FloatArray:
    """Evaluate the formula `name` at points of shape `(..., dim)`.

    A fused kernel, if the copula has one, takes all points first. The rest go through `copula.folded`.
    """
    points = validate_points(u, copula.dim)
    if (kernel := copula._get_fused_kernel(name)) is None:
        return _evaluate_unfused(copula, name, points)
    values, has_nan = kernel(points)
    if has_nan:
        rows = np.isnan(values)
        values[rows] = _evaluate_unfused(copula, name, points[rows])
    return values if values.ndim else values[()]


def evaluate_conditional(copula: Copula, name: FormulaName, u: ArrayLike, given: int) -> FloatArray:
    """Evaluate h or h_inverse, conditioned on the column `given`."""
    if copula.dim != 2:
        raise ValueError(
            f"{name} requires a copula of two columns, not {copula.dim}. Use marginal([i, j]) or rosenblatt."
        )
    if given not in (0, 1):
        raise ValueError(f"given must be 0 or 1, the index of the conditioning column, not {given!r}.")
    if not given:
        return evaluate_checked(copula, name, u)
    points = validate_points(u, 2)
    try:
        return evaluate_checked(copula._transposed, name, points[..., ::-1])
    except ValueError:
        fold_columns(points)  # reports a point outside the square in the caller's column order
        raise


def compute_volume(copula: Copula, lower: ArrayLike, upper: ArrayLike) -> FloatArray:
    """Compute the probabilities of boxes with corners of shape `(..., dim)`."""

    def compute_block(members: Copula, lower: FloatArray, upper: FloatArray) -> FloatArray:
        low, high = fold_columns(lower, "lower"), fold_columns(upper, "upper")
        if np.any(lower > upper):
            raise ValueError("lower must not exceed upper in any column: swap them.")
        return members.folded.volume(low, high)

    corners = [validate_points(lower, copula.dim, "lower"), validate_points(upper, copula.dim, "upper")]
    return evaluate_in_blocks(copula, compute_block, corners)


def transform_points(copula: Copula, transform: Callable[..., Columns], points: ArrayLike, name: str) -> Any:
    """Apply a method of `FoldedCopula` that maps columns to columns. A data frame keeps its labels."""

    def transform_block(members: Copula, u: FloatArray) -> FloatArray:
        return unfold_columns(transform(members.folded, *fold_columns(u, name)))

    array = validate_points(points, copula.dim, name)
    return wrap_like_input(points, evaluate_in_blocks(copula, transform_block, [array], copula.dim))


def _evaluate_unfused(copula: Copula, name: FormulaName, points: FloatArray) -> FloatArray:
    def evaluate_block(members: Copula, u: FloatArray) -> FloatArray:
        columns, boundary_count = fold_and_count_boundary(u)
        if name == "logpdf" and members.has_density and not boundary_count:
            return members.folded.stacked_interior_logpdf(columns)
        values = getattr(members.folded, name)(*columns)
        return unfold(values) if name in ("h", "h_inverse") else values

    return evaluate_in_blocks(copula, evaluate_block, [points])
