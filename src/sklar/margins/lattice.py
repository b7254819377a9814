"""Quantile searches and cumulative sums for distributions on a lattice of unit spacing."""

from collections.abc import Callable

import numpy as np

from sklar.margins.base import to_sort_key
from sklar.numerics.types import BoolArray, FloatArray

_MIN_ATOMS_BEFORE_POWER_TAIL, _MAX_ATOM_COUNT = 2**16, 2**22


def search_lattice_quantiles(
    to_folded: Callable[[FloatArray], FloatArray], folded: FloatArray, start: FloatArray
) -> FloatArray:
    """Find the first of start, start + 1, ... at which the cdf reaches each probability, by exponential search."""
    target = to_sort_key(folded)

    def is_below_target(x: FloatArray) -> BoolArray:
        return to_sort_key(to_folded(x)) < target

    low, high = start - 1, start
    while (is_below := is_below_target(high) & (high < 1e300)).any():
        low, high = np.where(is_below, high, low), np.where(is_below, high + 2 * (high - low), high)
    while (is_unresolved := high - low > np.maximum(1, 2 * np.spacing(high))).any():
        middle = low + (high - low) // 2
        is_below = is_below_target(middle)
        low, high = (
            np.where(is_unresolved & is_below, middle, low),
            np.where(is_unresolved & ~is_below, middle, high),
        )
    return high


class CumulativeMassTable:
    """Both tails of a distribution that defines only a pmf, which SciPy would sum again for every value.

    The masses are summed until they end, underflow, or follow a power law, which is then extrapolated.
    """

    def __init__(self, pmf: Callable[[FloatArray], FloatArray], low: float, high: float) -> None:
        self.pmf, self.low, self.high = pmf, low, high
        masses, self.tail_mass = np.empty(0), 0.0
        while masses.size <= high - low and not (masses.sum() > 1 - 1e-9 and masses[-1] == 0):
            if (
                masses.size >= _MIN_ATOMS_BEFORE_POWER_TAIL
                and high == np.inf
                and (exponent := _estimate_tail_exponent(masses))
            ):
                remainder = 1 - masses.sum()
                self.tail_mass = remainder if remainder > 1e-8 else masses[-1] * masses.size / (exponent - 1)
                break
            if masses.size >= _MAX_ATOM_COUNT:
                raise ValueError(
                    f"A margin with more than {_MAX_ATOM_COUNT:,} atoms must define its own cdf."
                )
            offsets = np.arange(masses.size, min(max(256, 2 * masses.size), high - low + 1))
            masses = np.r_[masses, np.nan_to_num(pmf(low + offsets), posinf=2)]
        if not abs(masses.sum() + self.tail_mass - 1) < 1e-3:
            raise ValueError("A margin's masses do not sum to 1: check whether its pmf overflows.")
        self.last_mass = masses[-1]
        self.lower_sums = np.r_[0, masses.cumsum()]
        self.upper_sums = np.r_[masses[::-1].cumsum()[::-1], 0] + self.tail_mass

    def cdf(self, x: FloatArray) -> FloatArray:
        """Evaluate P(X <= x)."""
        counts = self._count_atoms(x)
        return np.where(counts < self.lower_sums.size, self._look_up(self.lower_sums, counts), 1 - self.sf(x))

    def sf(self, x: FloatArray) -> FloatArray:
        """Evaluate P(X > x)."""
        counts = self._count_atoms(x)
        tail = self._look_up(self.upper_sums, counts)
        if self.tail_mass and (in_tail := counts >= self.upper_sums.size).any():
            ratio = self.pmf(x[in_tail]) / self.last_mass * counts[in_tail] / (self.upper_sums.size - 1)
            tail[in_tail] = self.tail_mass * np.nan_to_num(ratio, posinf=0)
        return tail

    def _count_atoms(self, x: FloatArray) -> FloatArray:
        """Count the atoms up to and including `x`."""
        return np.floor(x - self.low) + 1

    def _look_up(self, sums: FloatArray, counts: FloatArray) -> FloatArray:
        return sums[np.clip(counts, 0, sums.size - 1).astype(np.intp)]


def _estimate_tail_exponent(masses: FloatArray) -> float | None:
    """Return the exponent with which the last masses decay, if it is constant over two doublings."""
    early, late = -np.diff(np.log2(masses[masses.size // np.array([4, 2, 1]) - 1]))
    tolerance = (
        1e-3 if masses.size < _MAX_ATOM_COUNT else 0.1
    )  # at the size limit, accept an approximate tail
    return late if late > 1 and abs(late - early) < tolerance else None
