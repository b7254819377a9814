"""Covariance and correlation matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf

from sklar.core.frames import wrap_like_input
from sklar.core.validation import to_float_array
from sklar.numerics.types import FloatArray

_TOLERANCE = 1e-6  # accepts a matrix computed in single precision
_MIN_EIGENVALUE = 1e-14


def cov2corr(cov: ArrayLike) -> Any:
    """Convert a covariance matrix to a correlation matrix.

    Args:
        cov: A symmetric matrix of shape `(dim, dim)`, as an array or a data frame.

    Returns:
        The correlation matrix, of the same type and with the same labels.

    Raises:
        ValueError: If `cov` is not square, finite and symmetric, has a variance that is not positive, or implies
            a correlation outside [-1, 1].
    """
    matrix = _validate_square(cov, "cov")
    variances = np.diag(matrix)
    if (variances <= 0).any():
        raise ValueError(f"cov has no positive variance in column {np.argmax(variances <= 0)}: remove it.")
    scaled = matrix / np.outer(np.sqrt(variances), np.sqrt(variances))
    return wrap_like_input(cov, _symmetrize_correlation(scaled, "cov"))


def corr2cov(corr: ArrayLike, std: ArrayLike) -> Any:
    """Convert a correlation matrix to a covariance matrix.

    Args:
        corr: A symmetric matrix of shape `(dim, dim)` with a unit diagonal, as an array or a data frame.
        std: The standard deviations, of shape `(dim,)`.

    Returns:
        The covariance matrix, of the same type and with the same labels as `corr`.

    Raises:
        ValueError: If `corr` is invalid, or `std` has the wrong shape or a negative or non-finite value.
    """
    matrix = validate_symmetric_correlation(corr, "corr")
    scales = to_float_array(std, "std")
    if scales.shape != matrix.shape[:1] or not np.all((scales >= 0) & (scales < np.inf)):
        raise ValueError(f"std must hold {len(matrix)} finite, non-negative standard deviations.")
    return wrap_like_input(corr, matrix * np.outer(scales, scales))


def find_nearest_correlation(corr: ArrayLike) -> Any:
    """Find the positive semidefinite correlation matrix that is nearest in the Frobenius norm.

    It minimises the dual of the projection problem (Malick 2004), which has one variable for each diagonal entry.

    Args:
        corr: A symmetric matrix with a unit diagonal and entries in [-1, 1], as an array or a data frame.

    Returns:
        A matrix of the same type and with the same labels. It is singular unless `corr` is valid already.

    Raises:
        ValueError: If `corr` is not such a matrix.
    """
    from scipy.optimize import minimize

    matrix = validate_symmetric_correlation(corr, "corr")
    if _is_semidefinite(matrix):
        return wrap_like_input(corr, matrix)

    def project(shifts: FloatArray) -> FloatArray:
        values, vectors = np.linalg.eigh(matrix + np.diag(shifts))
        return (vectors * np.maximum(values, 0)) @ vectors.T

    def evaluate_dual(shifts: FloatArray) -> tuple[float, FloatArray]:
        projection = project(shifts)
        return float((projection**2).sum() / 2 - shifts.sum()), np.diag(projection) - 1

    options = {"ftol": 0, "gtol": 1e-10}
    result = minimize(evaluate_dual, np.zeros(len(matrix)), jac=True, method="L-BFGS-B", options=options)
    return wrap_like_input(corr, cov2corr(project(result.x)))


def validate_symmetric_correlation(corr: ArrayLike, name: str) -> FloatArray:
    """Return `corr` as an exactly symmetric matrix with a unit diagonal, which need not be positive semidefinite."""
    return _symmetrize_correlation(_validate_square(corr, name), name)


def validate_correlation(corr: ArrayLike) -> tuple[FloatArray, bool]:
    """Return `corr` as an exactly symmetric, positive semidefinite correlation matrix, and whether it is singular."""
    matrix = validate_symmetric_correlation(corr, "corr")
    factor, failed_order = dpotrf(matrix, lower=1)
    if failed_order and not _is_semidefinite(matrix):
        raise ValueError(
            f"corr must be positive semidefinite, but has the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}: "
            "correct it, or use sklar.find_nearest_correlation(corr)."
        )
    return matrix, bool(failed_order or np.diag(factor).min() ** 2 < _MIN_EIGENVALUE)


def complete_correlation(pairs: FloatArray, dim: int, nearest: bool) -> FloatArray:
    """Build a copula's matrix from its upper triangle. If it is invalid, raise or take the `nearest` valid one."""
    matrix, (rows, columns) = np.eye(dim), np.triu_indices(dim, 1)
    matrix[rows, columns] = matrix[columns, rows] = pairs
    if not (nearest or _is_semidefinite(matrix)):
        raise ValueError(
            "No elliptical copula has these correlations: its matrix would have the eigenvalue "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}. Correct them, or pass nearest=True for the nearest valid matrix."
        )
    return find_nearest_correlation(matrix)


def regularize_correlation(matrix: FloatArray) -> FloatArray:
    """Shrink a positive semidefinite matrix just enough that each of its permutations has a Cholesky factor."""
    shift = max(_MIN_EIGENVALUE * len(matrix) - np.linalg.eigvalsh(matrix)[0], 0)
    return (matrix + shift * np.eye(len(matrix))) / (1 + shift)


def factorize_correlation(matrix: FloatArray) -> FloatArray:
    """Return the Cholesky factor of a correlation matrix that may be singular."""
    return np.linalg.cholesky(regularize_correlation(matrix))


def apply_matrix(matrix: FloatArray, columns: FloatArray) -> FloatArray:
    """Multiply `columns` along their first axis by a matrix, or by a batch of matrices."""
    if matrix.ndim > 2:
        return np.einsum("...ij,j...->i...", matrix, columns)
    return (matrix @ columns.reshape(len(columns), -1)).reshape(len(matrix), *columns.shape[1:])


def _is_semidefinite(matrix: FloatArray) -> bool:
    return bool(np.linalg.eigvalsh(matrix)[0] > -_TOLERANCE)


def _validate_square(values: ArrayLike, name: str) -> FloatArray:
    matrix = to_float_array(values, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must hold finite numbers only.")
    return matrix


def _symmetrize_correlation(matrix: FloatArray, name: str) -> FloatArray:
    """Remove rounding errors from the symmetry, diagonal and range of `matrix`, and reject larger errors."""
    if np.abs(matrix - matrix.T).max() > _TOLERANCE:
        raise ValueError(f"{name} must be symmetric.")
    if np.abs(np.diag(matrix) - 1).max() > _TOLERANCE:
        raise ValueError(f"{name} must have ones on its diagonal: convert a covariance with sklar.cov2corr.")
    if np.abs(matrix).max() > 1 + _TOLERANCE:
        raise ValueError(
            f"{name} implies a correlation of {matrix.flat[np.abs(matrix).argmax()]:g}, beyond ±1."
        )
    matrix = np.clip((matrix + matrix.T) / 2, -1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix
