"""Comparison of a field's observed Euler curve with the expected one."""

from typing import TYPE_CHECKING, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array, validate_integer
from sklar.fields.geometry.excursions import lkc_curves
from sklar.fields.geometry.metric import is_positive_definite
from sklar.fields.geometry.regions import mask_lkc
from sklar.fields.inference.identification import Identification
from sklar.fields.inference.moments import estimate_pooled_moments
from sklar.fields.models.base import Field
from sklar.fields.models.statistics import Gaussian
from sklar.fields.topology.euler import euler_curve
from sklar.fields.topology.lattice import apply_mask, split_into_slabs
from sklar.fields.validation import validate_axis_lengths, validate_levels, validate_mask
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray
from sklar.results import Result, Table
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEVEL_COUNT = 10**6
_PLOT_LEVEL_COUNT = 200
#: The column names of L1..LN, by N.
_LKC_NAMES = {1: ["length"], 2: ["half perimeter", "area"], 3: ["twice mean width", "half surface", "volume"]}


@frozen
class EulerSummary(Result):
    """An observed Euler curve, and the expected curve of a Gaussian field with the same moments.

    Args:
        levels: The levels, of shape `(L,)`.
        ec: The observed Euler characteristic at each level; for a stack, its mean.
        expected: The Gaussian expectation at each level, or `None` if the smoothness cannot be estimated.
        measures: L1..LN of the excursion sets, of shape `(N, L)`, or `None` if they were not requested.
        notes: Lines that are printed below the table.
        identification: An optional result of `identify` for the same field, printed after the curve.
    """

    levels: FloatArray
    ec: IntArray | FloatArray
    expected: FloatArray | None
    measures: FloatArray | None = None
    notes: tuple[str, ...] = ()
    identification: Identification | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the observed and expected curves.

        Args:
            ax: The axes to draw on. `None` creates a figure.

        Returns:
            The axes.
        """
        from sklar.fields.plots import draw_euler_curves

        return draw_euler_curves(self.levels, self.ec, self.expected, "Gaussian field", ax)

    @override
    def tables(self) -> list[Table]:
        columns = {"level": self.levels, "EC": self.ec}
        if self.expected is not None:
            columns["Gaussian EC"] = self.expected
        if self.measures is not None:
            columns |= zip(_LKC_NAMES[len(self.measures)], self.measures, strict=True)
        curve = Table("Euler curve", list(columns), list(zip(*columns.values(), strict=True)), self.notes)
        return [curve, *(self.identification.tables() if self.identification else [])]


def euler_summary(
    values: ArrayLike,
    levels: int | ArrayLike = 21,
    mask: ArrayLike | None = None,
    *,
    stack: bool = False,
    measures: bool = False,
    spacing: ArrayLike = 1.0,
) -> EulerSummary:
    """Compare a field's Euler curve with that of a Gaussian field of the same mean, variance and smoothness.

    Args:
        values: One field of shape `shape`, or with `stack` several of shape `(n, *shape)`.
        levels: The levels, or the number of levels to space evenly over the range of `values`.
        mask: The search region, of shape `shape`. `None` selects every sample.
        stack: Whether the first axis indexes fields, whose curves are then averaged.
        measures: Whether to add the volume, the surface area and the other LKCs of the excursion sets.
        spacing: The distance between samples: a scalar or one value per axis. It sets the units of `measures`.

    Returns:
        The observed and expected curves.

    Raises:
        ValueError: If `values` has no finite sample in the mask, or `measures` is set above three dimensions.
    """
    values = to_real_array(values, "values", 1 + stack)
    fields = values if stack else values[None]
    mask = validate_mask(mask, fields.shape[1:])
    spacing = validate_axis_lengths(spacing, mask.ndim, "spacing")
    low, high, is_all_finite = _compute_finite_range(fields, mask)
    if np.ndim(levels) == 0:
        levels = np.linspace(low, high, validate_integer(levels, "levels", 2, MAX_LEVEL_COUNT))
    else:
        levels = validate_levels(levels).ravel()
    axes = [axis for axis, length in enumerate(mask.shape) if length > 1] or [0]
    shape = [mask.shape[axis] for axis in axes]
    fields, mask, spacing = fields.reshape(-1, *shape), mask.reshape(shape), spacing[axes]
    ec = np.array([euler_curve(field, levels, mask) for field in fields])
    lkcs = (
        np.mean([lkc_curves(field, levels, mask, spacing=spacing)[1:] for field in fields], 0)
        if measures
        else None
    )
    expected, note = _fit_gaussian_curve(fields, mask, is_all_finite, levels, spacing)
    notes = [f"Mean of {len(fields)} fields."] * (len(fields) > 1) + [note]
    return EulerSummary(levels, ec.mean(axis=0) if len(ec) > 1 else ec[0], expected, lkcs, tuple(notes))


def plot_euler_curve(
    values: ArrayLike,
    field: Field | None = None,
    lkc: ArrayLike | None = None,
    *,
    levels: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the observed Euler curve of a field against the expected curve of a model.

    Args:
        values: The observed field, with up to 16 axes.
        field: The model. The default is `Gaussian()`.
        lkc: The search region's L0..LN. `None` fits a Gaussian field's mean, variance and smoothness to `values`.
        levels: The levels to plot. The default is 200 levels over the range of `values`.
        mask: The search region, with the shape of `values`. `None` selects every sample.
        ax: The axes to draw on. `None` creates a figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `field` is not Gaussian and `lkc` is `None`, or `values` has no finite sample in the mask.
    """
    from sklar.fields.plots import draw_euler_curves

    if lkc is None:
        if field not in (None, Gaussian()):
            raise ValueError(f"The expectation for {field} needs lkc, such as box_lkc(sides, fwhm=8).")
        return euler_summary(values, _PLOT_LEVEL_COUNT if levels is None else levels, mask).plot(ax)
    values, field = to_real_array(values, "values"), field or Gaussian()
    if levels is None:
        low, high, _ = _compute_finite_range(values[None], validate_mask(mask, values.shape))
        levels = np.linspace(low, high, _PLOT_LEVEL_COUNT)
    levels = validate_levels(levels).ravel()
    return draw_euler_curves(
        levels, euler_curve(values, levels, mask), field.expected_ec(levels, lkc), repr(field), ax
    )


def _compute_finite_range(fields: Array, mask: BoolArray) -> tuple[float, float, bool]:
    """Return the minimum and maximum finite values in `mask`, and whether all the values in it are finite."""
    low, high, count = np.inf, -np.inf, 0
    for field in fields:
        for slab in split_into_slabs(mask.shape):
            values = apply_mask(field[slab], mask[slab])
            values = values[np.isfinite(values)]
            low, high = float(values.min(initial=low)), float(values.max(initial=high))
            count += values.size
    if not count:
        raise ValueError("values has no finite number inside the mask.")
    return low, high, count == len(fields) * np.count_nonzero(mask)


def _fit_gaussian_curve(
    fields: Array, mask: BoolArray, is_all_finite: bool, levels: FloatArray, spacing: FloatArray
) -> tuple[FloatArray | None, str]:
    """Return the expected EC of the moment-matched Gaussian field, or `None`, and a note that describes it."""
    try:
        moments = estimate_pooled_moments(fields, mask, spacing)
    except ValueError as error:
        return None, f"No Gaussian curve: {error}"
    metric = moments.metric if is_positive_definite(moments.metric) else np.diag(moments.metric)
    regions = [mask] if is_all_finite else (mask & np.isfinite(field) for field in fields)
    lkcs = [mask_lkc(region, spacing=spacing, metric=metric) for region in regions if region.any()]
    lkc = np.sum(lkcs, axis=0) / (1 if is_all_finite else len(fields))
    widths = " × ".join(f"{width:.3g}" for width in moments.fwhm)
    note = f"Gaussian field of mean {moments.mean:.4g}, variance {moments.variance:.4g} and FWHM {widths}."
    return Gaussian().expected_ec((levels - moments.mean) / np.sqrt(moments.variance), lkc), note
