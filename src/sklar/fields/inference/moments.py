"""The spectral moments of a stationary field, estimated from finite differences."""

import itertools
from collections.abc import Iterator
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.geometry.metric import metric_to_fwhm
from sklar.fields.topology.lattice import apply_mask, split_into_slabs
from sklar.fields.validation import validate_axis_lengths, validate_magnitude, validate_mask
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray
from sklar.results import Result, Table
from sklar.values import frozen

_SLICE_BY_LAG = {1: slice(1, None), 0: slice(None), -1: slice(None, -1)}


@frozen
class SpectralMoments(Result):
    """A stationary field's mean and variance, and the spectral moments of the field scaled to variance 1.

    Args:
        mean: The field's mean.
        variance: The field's variance.
        metric: The `(N, N)` matrix of second moments, in units of 1 / length², for `box_lkc` or `mask_lkc`.
        fourth: The fourth moment along each axis, of shape `(N,)`, in units of 1 / length⁴.
    """

    mean: float
    variance: float
    metric: FloatArray
    fourth: FloatArray

    @property
    def fwhm(self) -> FloatArray:
        """For each axis, the FWHM of the Gaussian kernel that gives white noise the same second moment."""
        return metric_to_fwhm(np.diag(self.metric))

    @override
    def tables(self) -> list[Table]:
        rows = list(zip(itertools.count(), self.fwhm, np.diag(self.metric), self.fourth))
        note = f"Mean {self.mean:.4g}, variance {self.variance:.4g}."
        return [Table("Spectral moments", ["axis", "FWHM", "second", "fourth"], rows, [note])]


def spectral_moments(
    values: ArrayLike, mask: ArrayLike | None = None, *, spacing: ArrayLike = 1.0
) -> SpectralMoments:
    """Estimate the spectral moments of one stationary field from finite differences.

    Differences underestimate derivatives. The bias correction is exact for a Gaussian covariance.

    Args:
        values: The field, with N axes. Non-finite samples are excluded.
        mask: The samples to use, with the shape of `values`. `None` selects every sample.
        spacing: The distance between samples: a scalar or one value per axis.

    Returns:
        The mean, the variance, and the second and fourth spectral moments.

    Raises:
        ValueError: If `values` is constant, or lacks three consecutive finite samples along some axis.
    """
    values = to_real_array(values, "values")
    mask = validate_mask(mask, values.shape)
    return estimate_pooled_moments(values[None], mask, validate_axis_lengths(spacing, values.ndim, "spacing"))


def estimate_pooled_moments(fields: Array, mask: BoolArray, spacing: FloatArray) -> SpectralMoments:
    """Estimate the common spectral moments of the fields along the first axis."""
    validate_magnitude(fields, mask, "values")
    axial_lags, axis_pairs = np.eye(mask.ndim, dtype=int), list(itertools.combinations(range(mask.ndim), 2))
    slab_sums = [_sum_finite_powers(slab[:row_count], 1) for slab, row_count in _iterate_slabs(fields, mask)]
    total, count = np.sum(slab_sums, axis=0)
    mean = total / max(count, 1)
    diagonal_lags = [axial_lags[i] + sign * axial_lags[j] for i, j in axis_pairs for sign in (1, -1)]
    differences = [
        (0, axial_lags[0]),
        *((2, lag) for lag in axial_lags),
        *((1, lag) for lag in [*axial_lags, *diagonal_lags]),
    ]
    mean_squares = _compute_mean_squared_differences(fields, mask, mean, differences)
    (variance,), second_difference_squares, *variograms = np.split(mean_squares, 1 + mask.ndim * np.arange(3))
    if not variance > (1e-14 * mean) ** 2:
        raise ValueError("values is constant inside the mask, so it has no spectral moments.")
    # -2 log(correlation) is the squared length of a lag in the metric. Correlations are clipped below at 0.001.
    axial, diagonal = (-2 * np.log1p(-np.clip(part / (2 * variance), 1e-16, 0.999)) for part in variograms)
    metric = np.diag(axial)
    for (i, j), (sum_square, difference_square) in zip(axis_pairs, diagonal.reshape(-1, 2), strict=True):
        metric[i, j] = metric[j, i] = (sum_square - difference_square) / 4
    attenuation = (2 * np.expm1(-2 * axial) - 8 * np.expm1(-axial / 2)) / (3 * axial**2)
    fourth = second_difference_squares / (variance * np.maximum(attenuation, 1e-9))
    return SpectralMoments(mean, variance, metric / np.outer(spacing, spacing), fourth / spacing**4)


@np.errstate(invalid="ignore")
def _compute_mean_squared_differences(
    fields: Array, mask: BoolArray, mean: float, differences: list[tuple[int, IntArray]]
) -> FloatArray:
    """Compute, for each `(order, lag)`, the mean square of the finite differences of that order along that lag."""
    sums = np.zeros((len(differences), 2))
    for slab, row_count in _iterate_slabs(fields, mask):
        centered = slab - mean
        for index, (order, lag) in enumerate(differences):
            difference = centered[: row_count + order * lag[0]]
            for _ in range(order):
                difference = (
                    difference[*map(_SLICE_BY_LAG.get, lag)] - difference[*map(_SLICE_BY_LAG.get, -lag)]
                )
            sums[index] += _sum_finite_powers(difference, 2)
    if not sums[:, 1].all():
        raise ValueError("values needs three consecutive finite samples along every axis, inside the mask.")
    return sums[:, 0] / sums[:, 1]


def _iterate_slabs(fields: Array, mask: BoolArray) -> Iterator[tuple[FloatArray, int]]:
    """Yield each slab followed by two rows of overlap, and its own row count. A large volume is never copied."""
    for field, slab in itertools.product(fields, split_into_slabs(mask.shape)):
        raise_if_cancelled()
        rows = slice(slab.start, slab.stop + 2)
        yield apply_mask(field[rows], mask[rows]), slab.stop - slab.start


def _sum_finite_powers(values: FloatArray, power: int) -> tuple[float, int]:
    """Return the sum of the finite values to the `power` 1 or 2, and their count."""
    is_finite = np.isfinite(values)
    values = values.ravel() if is_finite.all() else values[is_finite]
    return float(np.einsum("i,i", values, values) if power == 2 else values.sum()), values.size
