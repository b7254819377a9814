"""A contrast in a linear model that is fitted at every point, and the weights of its error term."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space, orth

from sklar.core.errors import OptionError
from sklar.core.validation import to_float_array, to_real_array
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import Array, FloatArray, IntArray

#: Leverages below this value are rounding errors.
_LEVERAGE_TOLERANCE = 1e-9


class LinearContrast:
    """A design matrix and a contrast, reduced to orthonormal bases in the space of images.

    The error term weights each variance group's residual mean square by the group's share of the effect, so that its
    null expectation is that of the effect's mean square, whatever the variances. With one group, or a balanced
    design, it is the pooled variance. Two groups give Welch's t, and a one-way layout gives Brown and Forsythe's F.

    Args:
        design: The design matrix, of shape `(image, regressor)`.
        contrast: A vector of weights for a directional test, or a matrix.
        groups: Each image's variance group, from 0.

    Attributes:
        effect_basis: The tested subspace, of shape `(image, rank)`.
        nuisance_basis: The rest of the design's column space.
        basis: Both bases, side by side.
        rank: The rank of the contrast.
        df: The residual degrees of freedom.
        is_directional: Whether the contrast is a vector.
        group_dfs: Each group's part of `df`.
        group_shares: Each group's share of the effect. They sum to 1.
        error_weights: The weight of each image's squared residual in the error term.
    """

    def __init__(self, design: ArrayLike, contrast: ArrayLike, groups: IntArray) -> None:
        design, weights = _validate_design(design, contrast, len(groups))
        rows = np.atleast_2d(weights)
        # Normalise the columns, so that their units do not affect the numerical rank.
        scales = np.where(design.any(axis=0), np.linalg.norm(design, axis=0), 1.0)
        design, rows = design / scales, rows[rows.any(axis=1)] / scales
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        estimators = rows @ np.linalg.pinv(design, rtol=1e-10)
        if not np.allclose(estimators @ design, rows, atol=1e-6):
            raise ValueError("contrast cannot be estimated: it depends on collinear columns of design.")
        column_space = orth(design, rcond=1e-10)
        if not (df := len(design) - column_space.shape[1]):
            raise ValueError(f"Too few degrees of freedom: design fits all {len(design)} images exactly.")
        # A vector of weights keeps its sign, which is the direction of a one-sided test.
        self.effect_basis = (
            orth(estimators.T) if weights.ndim == 2 else estimators.T / np.linalg.norm(estimators)
        )
        self.nuisance_basis = column_space @ null_space(self.effect_basis.T @ column_space)
        self.basis = np.hstack([self.effect_basis, self.nuisance_basis])
        self.rank: int = self.effect_basis.shape[1]
        self.df, self.is_directional, self.groups = df, weights.ndim < 2, groups
        self.group_dfs = np.bincount(groups, 1 - sum_column_squares(self.basis.T))
        self.group_shares = np.bincount(groups, sum_column_squares(self.effect_basis.T)) / self.rank
        if (is_saturated := self.group_dfs < _LEVERAGE_TOLERANCE).any():
            self._validate_saturated_groups(np.flatnonzero(is_saturated))
        self.error_weights = (self.group_shares / self.group_dfs)[groups]

    def _validate_saturated_groups(self, saturated_groups: IntArray) -> None:
        """Allow a group without residuals only if the contrast does not involve it."""
        for group in saturated_groups:
            if self.group_shares[group] > _LEVERAGE_TOLERANCE:
                raise ValueError(
                    f"The variance group of image {np.argmax(self.groups == group)} has no residual degrees of "
                    "freedom. Merge it with another group."
                )
        self.group_shares[saturated_groups], self.group_dfs[saturated_groups] = 0.0, 1.0

    @property
    def has_variance_groups(self) -> bool:
        """Whether the images may differ in variance."""
        return self.group_dfs.size > 1

    def fit(self, data: Array) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients in `basis` and the residuals of `data`, of shape `(image, column, point)`."""
        residuals = np.array(data, dtype=float, order="C").reshape(len(data), -1)
        coefficients = self.basis.T @ residuals
        for (points,) in split_into_blocks(residuals.shape[1:], len(data)):
            residuals[:, points] -= np.dot(self.basis, coefficients[:, points])
        return coefficients.reshape(-1, *data.shape[1:]), residuals.reshape(data.shape)


def assign_variance_groups(labels: ArrayLike | None, image_count: int) -> IntArray:
    """Convert a label for each image to group indices from 0. `None` gives a single group."""
    if labels is None:
        return np.zeros(image_count, np.int64)
    import pandas as pd

    if (array := np.asarray(labels, dtype=object)).shape != (image_count,):
        raise ValueError(
            f"variance_groups needs a label for each of the {image_count} images, but has shape {array.shape}."
        )
    if ((groups := pd.factorize(array)[0]) < 0).any():
        raise ValueError(f"variance_groups has a missing label at index {np.argmin(groups)}.")
    return groups


def build_two_sample_contrast(sizes: Sequence[int], equal_variance: bool) -> LinearContrast:
    """Build the difference between the means of two groups of images."""
    if not equal_variance and min(sizes) < 2:
        raise OptionError(
            f"Welch's test needs at least 2 images in each group, not {sizes[0]} and {sizes[1]}. "
            "To pool the variances, set {equal_variance}.",
            equal_variance=True,
        )
    groups = np.repeat([0, 1], sizes)
    return LinearContrast(np.eye(2)[groups], [1, -1], 0 * groups if equal_variance else groups)


def build_mean_contrast(image_count: int) -> LinearContrast:
    """Build the contrast that compares the mean of the images with zero."""
    return LinearContrast(np.ones(image_count), [1], np.zeros(image_count, np.int64))


def sum_column_squares(matrix: FloatArray) -> FloatArray:
    """Compute the sum of squares along the first axis, without copying the array."""
    return np.einsum("i...,i...->...", matrix, matrix)


def _validate_design(
    design: ArrayLike, contrast: ArrayLike, image_count: int
) -> tuple[FloatArray, FloatArray]:
    design = to_real_array(to_float_array(design, "design"), "design")
    design = design.reshape(len(design), -1) if design.ndim == 1 else design
    weights = to_real_array(contrast, "contrast", 0).astype(float)
    rows = np.atleast_2d(weights)
    if design.ndim != 2 or len(design) != image_count:
        raise ValueError(
            f"design needs a row for each of the {image_count} images, but has shape {design.shape}."
        )
    if rows.shape[1:] != design.shape[1:]:
        raise ValueError(
            f"contrast needs a weight for each of the {design.shape[1]} columns of design, "
            f"but has shape {weights.shape}."
        )
    if not (np.isfinite(design).all() and np.isfinite(rows).all() and rows.any()):
        raise ValueError("design and contrast must be finite, and contrast must not be all zero.")
    return design, weights
