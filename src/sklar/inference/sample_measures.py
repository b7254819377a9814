"""Sample estimates of Kendall's tau, Spearman's rho and the tail dependence coefficients."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.nonparametric.rank_intervals import RankPartition, estimate_tail_dependence
from sklar.core.frames import Frame, wrap_column_matrix
from sklar.core.validation import validate_positive
from sklar.inference.inputs import to_ordinal_table, validate_column_count
from sklar.inference.weights import scale_weights_to_sample_size
from sklar.numerics.ranks import compute_kendall_matrix, compute_spearman_matrix
from sklar.numerics.types import FloatArray, FloatOrArray


def kendall_tau(x: ArrayLike, *, weights: ArrayLike | None = None) -> FloatOrArray | Frame:
    """Compute Kendall's tau-b between the columns of a table, each pair from its complete rows.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. NaN is missing.
        weights: Non-negative row weights, of shape `(rows,)`. Their scale has no effect.

    Returns:
        A float for two columns, and otherwise a matrix of shape `(dim, dim)`, labelled if `x` is a frame. A pair
        with a constant column has NaN.

    Raises:
        ValueError: If `x` is not a numeric table of at least two rows and columns, or `weights` is invalid.
    """
    return _wrap_pairwise(x, compute_kendall_matrix(*_validate_inputs(x, weights)))


def spearman_rho(x: ArrayLike, *, weights: ArrayLike | None = None) -> FloatOrArray | Frame:
    """Compute Spearman's rho, the correlation of midranks, each pair of columns from its complete rows.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. NaN is missing.
        weights: Non-negative row weights, of shape `(rows,)`. Their scale has no effect.

    Returns:
        A float for two columns, and otherwise a matrix of shape `(dim, dim)`, labelled if `x` is a frame.

    Raises:
        ValueError: If `x` is not a numeric table of at least two rows and columns, or `weights` is invalid.
    """
    return _wrap_pairwise(x, compute_spearman_matrix(*_validate_inputs(x, weights)))


def tail_dependence(
    x: ArrayLike, level: float | None = None, *, weights: ArrayLike | None = None
) -> tuple[FloatOrArray | Frame, FloatOrArray | Frame]:
    """Estimate the tail dependence coefficients: the fraction of one column's extremes that are extreme in another.

    A coefficient is the limit as `level` tends to 0, so compare several levels. Without tail dependence the
    estimate decreases with the level, sometimes slowly.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. NaN is missing.
        level: The fraction of rows that count as extreme, in (0, 0.5]. The default is 1/√n.
        weights: Non-negative row weights, of shape `(rows,)`. Their scale has no effect.

    Returns:
        The lower and the upper coefficient: each a float for two columns, and otherwise a matrix of shape
        `(dim, dim)`, labelled if `x` is a frame.

    Raises:
        ValueError: If `x` is not a numeric table of at least two rows and columns, or another argument is invalid.
    """
    table, row_weights = _validate_inputs(x, weights)
    if level is not None and validate_positive(level, "level") > 0.5:
        raise ValueError(f"level must be a fraction of the rows above 0 and at most 0.5, not {level!r}.")
    dim, is_observed = table.shape[1], ~np.isnan(table)
    matrices = np.array([np.eye(dim)] * 2)
    for group in [range(dim)] if is_observed.all() else itertools.combinations(range(dim), 2):
        rows = is_observed[:, group].all(axis=1) & (True if row_weights is None else row_weights > 0)
        group_weights, block = (
            None if row_weights is None else row_weights[rows],
            np.ix_([0, 1], group, group),
        )
        if rows.any():
            columns = [RankPartition.from_values(table[rows, j], group_weights) for j in group]
            matrices[block] = estimate_tail_dependence(columns, group_weights, level)
        else:
            matrices[block] = np.nan
    return _wrap_pairwise(x, matrices[0]), _wrap_pairwise(x, matrices[1])


def _validate_inputs(x: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray | None]:
    table = to_ordinal_table(x)
    validate_column_count(table)
    if len(table) < 2:
        raise ValueError(f"x needs at least two rows, not {len(table)}.")
    return table, scale_weights_to_sample_size(weights, len(table))


def _wrap_pairwise(x: ArrayLike, matrix: FloatArray) -> FloatOrArray | Frame:
    return float(matrix[0, 1]) if len(matrix) == 2 else wrap_column_matrix(x, matrix)
