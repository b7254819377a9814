"""The metric that a field induces on its domain, and conversions to FWHM and resels.

The metric is the covariance matrix of the field's gradient. Its entries λ2 are second spectral moments.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_integer
from sklar.fields.validation import MAX_DIMENSION, validate_axis_lengths, validate_lengths, validate_lkc
from sklar.numerics.types import Array, FloatArray

FOUR_LN_2 = 4 * math.log(2)


def fwhm_to_metric(fwhm: ArrayLike) -> FloatArray:
    """Convert the FWHM of a Gaussian kernel to the second spectral moment of the white noise that it smooths.

    Args:
        fwhm: Positive widths of any shape. NaN and infinity may mark points outside a mask.

    Returns:
        λ2 = 4 ln 2 / fwhm², with the shape of `fwhm`, in units of 1 / length².

    Raises:
        ValueError: If a finite width is not positive.
    """
    return FOUR_LN_2 / np.square(_validate_masked_lengths(fwhm, "fwhm"))


def metric_to_fwhm(metric: ArrayLike) -> FloatArray:
    """Convert second spectral moments to the FWHM of the Gaussian kernel that produces them.

    Args:
        metric: Positive values λ2 of any shape, in units of 1 / length². NaN and infinity are allowed.

    Returns:
        √(4 ln 2 / λ2), with the shape of `metric`.

    Raises:
        ValueError: If a finite value is not positive.
    """
    return np.sqrt(FOUR_LN_2 / _validate_masked_lengths(metric, "metric"))


def _validate_masked_lengths(values: ArrayLike, name: str) -> FloatArray:
    """Return positive floats, allowing the NaN or infinity that a map has outside its mask."""
    array = np.asarray(values, dtype=float)
    validate_lengths(array[array < np.inf], name)
    return array


def resels_to_lkc(resels: ArrayLike) -> FloatArray:
    """Convert the resel counts that SPM prints to LKCs.

    Args:
        resels: R0..RN, of shape `(N + 1,)`.

    Returns:
        L0..LN, where Lj = Rj (4 ln 2)^(j/2).

    Raises:
        ValueError: If `resels` is not a finite vector.
    """
    resels = validate_lkc(resels)
    return resels * FOUR_LN_2 ** (np.arange(resels.size) / 2)


def lkc_to_resels(lkc: ArrayLike) -> FloatArray:
    """Convert LKCs to SPM's resel counts.

    Args:
        lkc: L0..LN, of shape `(N + 1,)`.

    Returns:
        R0..RN, where Rj = Lj / (4 ln 2)^(j/2).

    Raises:
        ValueError: If `lkc` is not a finite vector.
    """
    lkc = validate_lkc(lkc)
    return lkc / FOUR_LN_2 ** (np.arange(lkc.size) / 2)


def build_metric_matrix(ndim: int, fwhm: ArrayLike | None, metric: ArrayLike | None) -> FloatArray:
    """Build the `(ndim, ndim)` matrix of a constant metric. With neither argument it is the identity."""
    validate_integer(ndim, "The number of dimensions", 0, MAX_DIMENSION)
    if fwhm is not None:
        if metric is not None:
            raise ValueError("Pass fwhm or metric, not both.")
        return np.diag(fwhm_to_metric(validate_axis_lengths(fwhm, ndim, "fwhm")))
    matrix = np.asarray(1.0 if metric is None else metric, dtype=float)
    if matrix.ndim < 2:
        return np.diag(validate_axis_lengths(matrix, ndim, "metric"))
    if matrix.shape != (ndim, ndim) or not is_positive_definite(matrix):
        raise ValueError(f"metric must be a symmetric, positive definite {ndim}×{ndim} matrix.")
    return matrix


def is_symmetric(matrices: Array) -> bool:
    """Return whether every matrix is finite and symmetric, to a tolerance relative to the largest entry."""
    magnitude = np.abs(matrices).max()
    return bool(np.isfinite(magnitude) and np.allclose(matrices, matrices.mT, atol=1e-12 * magnitude))


def is_positive_definite(matrices: Array) -> bool:
    """Return whether every matrix is finite, symmetric and positive definite."""
    return is_symmetric(matrices) and bool((np.linalg.eigvalsh(matrices) > 0).all())
