"""Test statistics at each point, from the sums of squares and products of the effect and of the error."""

from typing import Literal

import numpy as np

from sklar.fields.inference.contrasts import LinearContrast
from sklar.fields.models.base import Field
from sklar.fields.models.statistics import F, Hotelling, T
from sklar.fields.models.wilks import Wilks
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen

#: A component is collinear if the others leave less than this fraction of its error variance.
_MIN_RELATIVE_PIVOT = 1e-10


@frozen
class Hypothesis:
    """A contrast between images, applied to each column of a response of shape `(image, column, point)`.

    Args:
        contrast: The design and the contrast.
        statistic: "univariate" gives t or F, and pools the sums of squares of the columns, as in repeated
            measures. "hotelling" and "wilks" treat the columns as the components of a vector.
        column_weights: A matrix that combines the columns of the data into those of the response, if they differ.
        is_spherical: Whether pooled columns are assumed to be uncorrelated, with equal variances.
    """

    contrast: LinearContrast
    statistic: Literal["univariate", "hotelling", "wilks"] = "univariate"
    column_weights: FloatArray | None = None
    is_spherical: bool = False

    @property
    def is_multivariate(self) -> bool:
        """Whether the statistic uses the covariances between the columns."""
        return self.statistic != "univariate"

    def build_field(self, column_count: int, k: float, df: float) -> Field:
        """Build the null distribution from the degrees of freedom of the effect and of the error."""
        if self.statistic == "hotelling":
            return Hotelling(column_count, df)
        if self.statistic == "wilks":
            return Wilks(column_count, k, df)
        return T(df) if self.contrast.is_directional else F(k, df)


def sum_products(rows: FloatArray, is_multivariate: bool) -> FloatArray:
    """Reduce `(row, ..., column, point)` to the matrices `(column, column, ..., point)`, or to their traces."""
    return np.einsum("r...ip,r...jp->ij...p" if is_multivariate else "r...ip,r...ip->...p", rows, rows)


def compute_statistic(field: Field, effects: FloatArray, error: FloatArray) -> FloatArray:
    """Compute the statistic that has the null distribution `field`.

    Args:
        field: A t, F, T² or Wilks field.
        effects: Coefficients in the effect's basis, of shape `(rank, ..., column, point)`.
        error: The error mean square, with the shape that `sum_products` returns.
    """
    if isinstance(field, T):
        return effects[0, ..., 0, :] / np.sqrt(error)
    if not isinstance(field, Hotelling | Wilks):
        return sum_products(effects, False) / (len(effects) * error)
    weight = 1.0 if isinstance(field, Hotelling) else field.k / (len(effects) * field.df)
    total = error + weight * sum_products(effects, True)
    ratio = np.maximum(np.prod(_compute_pivots(total) / _compute_pivots(error), axis=0), 1.0)
    return ratio - 1 if isinstance(field, Hotelling) else field.scale * np.log(ratio)


def has_full_rank(error: FloatArray) -> BoolArray:
    """Return whether each matrix of `error`, of shape `(column, column, point)`, is numerically nonsingular."""
    variances = np.einsum("iip->ip", error)
    return np.asarray((_compute_pivots(error) > _MIN_RELATIVE_PIVOT * variances).all(axis=0))


def _compute_pivots(matrices: FloatArray) -> FloatArray:
    """Run Gaussian elimination on all the matrices at once. The product of the pivots is the determinant."""
    floors = np.maximum(1e-16 * np.einsum("ii...->i...", matrices), 1e-290)
    pivots = np.empty(floors.shape)
    for index, floor in enumerate(floors):
        pivots[index] = np.maximum(matrices[0, 0], floor)
        matrices = matrices[1:, 1:] - matrices[1:, :1] * (matrices[:1, 1:] / pivots[index])
    return pivots
