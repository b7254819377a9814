"""Family-wise error thresholds: the lowest of several bounds on the maximum of a sampled field."""

import math
from collections.abc import Mapping
from enum import StrEnum
from functools import partial, reduce
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_integer, validate_probability
from sklar.fields.geometry.shapes import get_lkc_dimension
from sklar.fields.models.base import Field, LevelFunction, find_last_crossing, validate_field
from sklar.fields.validation import validate_levels, validate_lkc
from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.values import frozen


class BoundMethod(StrEnum):
    """The bounds on the family-wise error rate. Each equals, and prints as, the string that the manual lists."""

    BONFERRONI = "Bonferroni"
    EULER_CHARACTERISTIC = "Euler characteristic"
    LOCAL_MAXIMA = "discrete local maxima"

    def __repr__(self) -> str:
        return repr(self.value)


@frozen
class Threshold(Result):
    """A threshold that controls the family-wise error rate, from `corrected_threshold`.

    Args:
        field: The null distribution of the statistic.
        alpha: The family-wise error rate.
        two_sided: Whether the threshold applies to the absolute value of the statistic.
        candidates: The threshold from each bound, by the bound's name.
        counts: For each bound, a function from levels to the expected number of peaks above them.
        poisson: Whether the Euler characteristic bound is 1 - exp(-expected EC).
    """

    field: Field
    alpha: float
    two_sided: bool
    candidates: Mapping[str, float]
    counts: Mapping[str, LevelFunction]
    poisson: bool = False

    @property
    def method(self) -> str:
        """The name of the bound with the lowest threshold. Ties select the simplest bound."""
        lowest = min(self.candidates.values())
        return next(
            method for method, level in self.candidates.items() if level <= lowest + 1e-9 * abs(lowest)
        )

    @property
    def value(self) -> float:
        """The level that the maximum exceeds with probability at most `alpha`."""
        return self.candidates[self.method]

    def __float__(self) -> float:
        return self.value

    def expected_peaks(self, u: ArrayLike) -> FloatArray:
        """Compute the expected number of peaks at or above `u`, in one tail.

        Args:
            u: Levels of any shape.

        Returns:
            The minimum over the bounds, with the shape of `u`.

        Raises:
            ValueError: If a level is NaN.
        """
        return reduce(np.minimum, [count_peaks(validate_levels(u)) for count_peaks in self.counts.values()])

    def pvalue(self, u: ArrayLike) -> FloatArray:
        """Compute the corrected p-value of a peak.

        Args:
            u: Peak heights of any shape.

        Returns:
            P-values with the shape of `u`.

        Raises:
            ValueError: If a height is NaN.
        """
        levels = np.abs(validate_levels(u)) if self.two_sided else validate_levels(u)
        bounds = {
            method: (1 + self.two_sided) * count_peaks(levels) for method, count_peaks in self.counts.items()
        }
        if self.poisson:
            bounds[BoundMethod.EULER_CHARACTERISTIC] = -np.expm1(-bounds[BoundMethod.EULER_CHARACTERISTIC])
        return np.minimum(reduce(np.minimum, bounds.values()), 1.0)

    @override
    def tables(self) -> list[Table]:
        sides = "two-sided" if self.two_sided else "one-sided"
        title = f"Threshold {self.value:.4g} by {self.method}: {self.field}, {sides}, alpha {self.alpha:g}"
        rows = [[str(method), level, method == self.method] for method, level in self.candidates.items()]
        return [Table(title, ["bound", "threshold", "used"], rows)]


def corrected_threshold(
    field: Field,
    lkc: ArrayLike,
    points: int,
    alpha: float = 0.05,
    *,
    two_sided: bool = False,
    poisson: bool = False,
    local_maxima: LevelFunction | None = None,
) -> Threshold:
    """Compute the lower of the Euler characteristic and Bonferroni thresholds for a sampled field.

    Args:
        field: The null distribution of the statistic, such as `T(19)`.
        lkc: The search region's L0..LN.
        points: The number of samples in the search region.
        alpha: The family-wise error rate, between 0 and 1.
        two_sided: Whether to threshold the absolute value of the statistic.
        poisson: Whether to use 1 - exp(-expected EC) as the probability, which gives SPM's thresholds.
        local_maxima: An optional third bound: a function from an array of levels to the expected number of
            discrete local maxima above each.

    Returns:
        The threshold, with the candidate from each bound.

    Raises:
        ValueError: If `two_sided` is set for an asymmetric field, or `alpha` or `points` is out of range.
    """
    field, lkc = validate_field(field), validate_lkc(lkc)
    alpha, points = validate_probability(alpha, "alpha"), validate_integer(points, "points", 1, 10**18)
    if two_sided and not field.symmetric:
        raise ValueError(f"A two-sided test needs a Gaussian or t field; {field} has a single tail.")
    tail_count = 1 + two_sided
    counts: dict[str, LevelFunction] = {
        BoundMethod.BONFERRONI: partial(_compute_expected_exceedances, field, points)
    }
    candidates: dict[str, float] = {BoundMethod.BONFERRONI: float(field.isf(alpha / tail_count / points))}
    target = (-math.log1p(-alpha) if poisson else alpha) / tail_count
    if has_euler_bound := _has_euler_threshold(field, lkc, target):
        counts[BoundMethod.EULER_CHARACTERISTIC] = count_maxima = partial(field.expected_maxima, lkc=lkc)
        candidates[BoundMethod.EULER_CHARACTERISTIC] = find_last_crossing(field, count_maxima, target)
    if local_maxima:
        counts[BoundMethod.LOCAL_MAXIMA] = local_maxima
        candidates[BoundMethod.LOCAL_MAXIMA] = find_last_crossing(field, local_maxima, alpha / tail_count)
    return Threshold(field, alpha, two_sided, candidates, counts, poisson and has_euler_bound)


def _has_euler_threshold(field: Field, lkc: FloatArray, target: float) -> bool:
    """Return whether the expected EC falls to `target`. It decays very slowly if df barely exceeds the dimension."""
    excess_df = field.max_dimension - get_lkc_dimension(lkc)
    return excess_df >= 1 or (excess_df > 0 and bool(field.expected_maxima(field.isf(1e-60), lkc) < target))


def _compute_expected_exceedances(field: Field, point_count: int, u: FloatArray) -> FloatArray:
    return point_count * field.sf(u)
