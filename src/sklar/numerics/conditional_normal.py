"""The conditional distribution of a centred normal vector, for rows that miss different coordinates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklar.numerics.types import FloatArray, IntArray

_MAX_BLOCK_ELEMENT_COUNT = 2**21


class ConditionalNormal(NamedTuple):
    """The distributions of the missing coordinates in rows that miss equally many.

    Attributes:
        rows: The indices of the rows.
        columns: Each row's missing coordinates in increasing order, of shape `(rows, missing)`.
        mean: Their conditional mean, of shape `(rows, missing, 1)`.
        factor: A triangular square root of their conditional covariance, of shape `(rows, missing, missing)`.
    """

    rows: IntArray
    columns: IntArray
    mean: FloatArray
    factor: FloatArray


def condition_normal(precision: FloatArray, x: FloatArray) -> Iterator[ConditionalNormal]:
    """Condition on the values that are not NaN in each incomplete row of `x`, of shape `(rows, dim)`."""
    is_missing = np.isnan(x)
    counts = is_missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        group, block_size = np.flatnonzero(counts == count), max(1, _MAX_BLOCK_ELEMENT_COUNT // count**2)
        for rows in np.split(group, range(block_size, group.size, block_size)):
            columns = np.nonzero(is_missing[rows])[1].reshape(-1, count)
            products = np.take_along_axis(np.where(is_missing[rows], 0, x[rows]) @ precision, columns, 1)
            factor = np.linalg.inv(np.linalg.cholesky(precision[columns[..., None], columns[:, None]])).mT
            yield ConditionalNormal(rows, columns, -factor @ (factor.mT @ products[..., None]), factor)


def complete_normal(precision: FloatArray, x: FloatArray, noise: FloatArray) -> FloatArray:
    """Replace each NaN of `x`, of shape `(rows, dim)`, by conditional draws.

    `noise` holds standard normal values, or zeros for the conditional mean. It broadcasts to the shape of the
    result, `(rows, dim, draws)`.
    """
    completed = x[..., None].repeat(noise.shape[-1], axis=-1)
    noise = np.broadcast_to(noise, completed.shape)
    for rows, columns, mean, factor in condition_normal(precision, x):
        completed[rows[:, None], columns] = mean + factor @ noise[rows[:, None], columns]
    return completed
