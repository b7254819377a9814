"""Splitting a column into point masses and a remainder, within the caps and floors that its values show."""

from dataclasses import replace
from typing import Self

import numpy as np

from sklar.inference.margin_fit.domain import Domain, infer_natural_bounds, infer_soft_limit
from sklar.margins import Margin, PointMasses, Quantized, Rounded
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.frequency_table import FrequencyTable
from sklar.values import frozen

_MIN_CUTOFF_COUNT = 8


@frozen
class MarginStructure:
    """A column split into point masses and a remainder, to which a base distribution is fitted.

    Args:
        point_masses: The values that get a probability of their own.
        remainder: The other values.
        domain: The possible values of the remainder.
        is_discrete: Whether the domain's step is coarse. A fine one is applied to the quantiles only.
        beta_scale: The scale of a beta distribution, if it is not the upper bound of `domain`.
    """

    point_masses: FrequencyTable
    remainder: FrequencyTable
    domain: Domain
    is_discrete: bool
    beta_scale: float | None = None

    @property
    def step(self) -> float:
        """The width of the interval that each value of the remainder stands for."""
        return self.domain.step if self.is_discrete else 0.0

    @property
    def lower(self) -> float:
        """The lower bound of the base distribution: the outer edge of the first rounding interval."""
        return self._find_lower_edge(self.domain.lower)

    @property
    def upper(self) -> float:
        """The upper bound of the base distribution, likewise."""
        return -self._find_lower_edge(-self.domain.upper) + 0.0

    @property
    def proportion_scale(self) -> float | None:
        """The upper bound of values that start at 0, such as 100 for percentages, or `None`."""
        domain = self.domain
        is_proportion = 0 <= domain.lower <= domain.step < domain.upper < np.inf
        return self.beta_scale or (domain.upper if is_proportion else None)

    def merge_frequencies(self) -> FrequencyTable:
        """Tabulate the point masses and the remainder together."""
        parts = (self.point_masses, self.remainder)
        return FrequencyTable.from_values(
            np.hstack([part.values for part in parts]), np.hstack([part.counts for part in parts])
        )

    def round_base(self, base: Margin) -> Margin:
        """Add the rounding to `base`, a distribution for the remainder."""
        if not self.domain.step or base.kind != "continuous":
            return base
        if self.is_discrete:
            return Rounded(base, self.step)
        return Quantized(base, self.domain.step, self.domain.lower, self.domain.upper)

    def build_margin(self, base: Margin) -> Margin:
        """Add the rounding and the point masses to `base`, a distribution for the remainder."""
        masses, rounded = self.point_masses, self.round_base(base)
        if not len(masses):
            return rounded
        return PointMasses(masses.values, masses.counts / (masses.total + self.remainder.total), rounded)

    def move_to_point_masses(self, values: FloatArray) -> Self:
        """Make point masses of those of `values` that are in the remainder."""
        is_moved = np.isin(self.remainder.values, values)
        if not is_moved.any():
            return self
        masses = replace(self, remainder=self.remainder[is_moved]).merge_frequencies()
        return replace(self, point_masses=masses, remainder=self.remainder[~is_moved])

    def _find_lower_edge(self, bound: float) -> float:
        # With a fine step a positive family needs no truncation, since its few quantiles near 0 are clipped.
        return (
            0.0 if not self.is_discrete and 0 <= bound <= self.domain.step else bound - self.domain.step / 2
        )


def infer_structure(frequencies: FrequencyTable, is_point_mass: BoolArray, domain: Domain) -> MarginStructure:
    """Infer the bounds of the remainder within `domain`, given which values are point masses."""
    values, counts, remainder = frequencies.values, frequencies.counts, frequencies[~is_point_mass]
    if not len(remainder):
        return MarginStructure(frequencies, remainder, domain, bool(domain.step))
    domain = restrict_to_subset(domain, remainder, frequencies)
    domain = domain.restrict(upper=infer_soft_limit(frequencies, domain.step))
    if domain.lower == 0 < remainder.values[0]:
        domain = domain.restrict(lower=domain.step)
    if domain.upper == 0 > remainder.values[-1]:
        domain = domain.restrict(upper=-domain.step)
    if is_point_mass[0] or _has_sharp_cutoff(counts[:2], frequencies):
        domain = domain.restrict(lower=values[0] + is_point_mass[0] * domain.step)
    if is_point_mass[-1] or _has_sharp_cutoff(counts[::-1][:2], frequencies):
        domain = domain.restrict(upper=values[-1] - is_point_mass[-1] * domain.step)
    excess, is_discrete = counts * is_point_mass, domain.is_coarse(remainder)
    if is_discrete and is_point_mass.any():
        # A point mass among rounded values takes only its excess over its neighbours, so the remainder is smooth.
        is_interior = is_point_mass & (remainder.values[0] < values) & (values < remainder.values[-1])
        excess -= is_interior * _average_neighbor_counts(frequencies, domain.step)
        remainder = FrequencyTable.from_values(values, counts - excess)
    structure = MarginStructure(FrequencyTable(values, excess)[is_point_mass], remainder, domain, is_discrete)
    return structure.move_to_point_masses(np.array([structure.lower, structure.upper]))


def restrict_to_subset(domain: Domain, subset: FrequencyTable, frequencies: FrequencyTable) -> Domain:
    """Apply the natural bounds of `subset` that only other values violate, such as a code of -99 or a typo."""
    natural = infer_natural_bounds(subset, domain.step)
    return domain.restrict(
        natural.lower if frequencies.values[0] < natural.lower else -np.inf,
        natural.upper if frequencies.values[-1] > natural.upper else np.inf,
    )


def detect_point_masses(frequencies: FrequencyTable, domain: Domain) -> BoolArray:
    """Return a mask of the values that are far more frequent than their neighbours, such as a cap or 0."""
    expected = _average_neighbor_counts(frequencies, domain.step)
    is_significant = frequencies.counts > 1.5 * expected + 4 * np.sqrt(expected + 1)
    # Heaping fits a preference for round numbers with fewer parameters than point masses do.
    min_count = frequencies.tie_threshold * (3 if domain.is_coarse(frequencies) else 1)
    is_eligible = (frequencies.counts >= min_count) | (frequencies.values == 0)
    is_eligible[[0, -1]] = True
    is_point_mass = is_significant & is_eligible
    is_point_mass[0] |= frequencies.values[0] == 0
    return is_point_mass


def _has_sharp_cutoff(outer_counts: FloatArray, frequencies: FrequencyTable) -> bool:
    """Return whether an extreme is about as frequent as the next value, as for the hour of the day."""
    return bool(outer_counts[0] >= max(_MIN_CUTOFF_COUNT, frequencies.tie_threshold, outer_counts[-1] / 2))


def _average_neighbor_counts(frequencies: FrequencyTable, step: float) -> FloatArray:
    """Average the counts one step below and above each value; at the extremes, take the inner one."""
    counts, is_adjacent = frequencies.counts, np.diff(frequencies.values) < 1.5 * step
    averages = (np.r_[0, counts[:-1] * is_adjacent] + np.r_[counts[1:] * is_adjacent, 0]) / 2
    averages[[0, -1]] *= 2
    return averages
