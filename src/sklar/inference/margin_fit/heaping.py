"""Fitting heaps: a smooth base rounded to several steps, and point masses on the values that rows share.

The components are selected by leave-one-out likelihood, so a column without heaps gets none.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklar.inference.margin_fit.domain import MIN_SHARED_COUNT
from sklar.inference.margin_fit.mixture_weights import select_components
from sklar.inference.margin_fit.structure import MarginStructure
from sklar.margins import Heaped, Margin, PointMasses, Rounded
from sklar.margins.grid import Grid
from sklar.margins.heaped import compute_heap_edges, compute_heap_range, compute_interval_probabilities
from sklar.numerics.folded import MIN_PROBABILITY, fold, interpolate_folded, subtract_folded
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.frequency_table import FrequencyTable
from sklar.schema.specification import ColumnSchema

_DECIMAL_STEPS = (1, 2, 2.5, 5)
_TIME_STEPS = (1, 10, 60, 300, 600, 900, 1800, 3600, 21_600, 86_400)
_MONTH_STEPS = (3, 6, 12)
_MIN_HEAPED_PROBABILITY = 0.5  # the part of the base that a step's heaps must cover
_MAX_ROW_COUNT = 6000  # of the likelihood; more distinct values are thinned
_MAX_REDISTRIBUTED_COUNT = 20_000
_UNROUNDED_WIDTH = 1e-12  # relative to the range: the interval that an unrounded value stands for


@dataclass(frozen=True)
class HeapFit:
    """A mixture for `structure.remainder`.

    Args:
        structure: The column.
        base: The smooth distribution, before any rounding.
        steps: The steps to which `base` is rounded.
        step_weights: The probability of each step.
        shared: The shared values, with probabilities for counts.
        shared_fractions: For each value of the remainder, the leave-one-out probability of a point mass.
        log_likelihood: The leave-one-out log-likelihood, less a penalty for each component.
    """

    structure: MarginStructure
    base: Margin
    steps: FloatArray
    step_weights: FloatArray
    shared: FrequencyTable
    shared_fractions: FloatArray
    log_likelihood: float

    @property
    def is_heaped(self) -> bool:
        """Whether there is any component besides the base."""
        return bool(self.steps.size or len(self.shared))

    @property
    def base_weight(self) -> float:
        """The probability of the base at the column's own step."""
        return float(1 - self.step_weights.sum() - self.shared.counts.sum())

    def build_margin(self) -> Margin:
        """Combine the components with the structure's point masses."""
        masses, rounded = self.structure.point_masses, _round_base(self.structure, self.base)
        total = masses.counts.sum() + self.structure.remainder.total
        share = self.structure.remainder.total / total
        atoms = FrequencyTable.from_values(
            np.r_[masses.values, self.shared.values], np.r_[masses.counts / total, share * self.shared.counts]
        )
        if not self.steps.size:
            return PointMasses(atoms.values, atoms.counts, rounded)
        return Heaped(rounded, self.steps, share * self.step_weights, atoms.values, atoms.counts)

    def remove_heaps(self) -> MarginStructure:
        """Return the expected counts before heaping, to which the base can be refitted."""
        remainder, rounded = self.structure.remainder, _round_base(self.structure, self.base)
        likelihoods = _compute_likelihoods(rounded, self.structure, remainder.values, self.steps)
        counts = likelihoods * np.r_[self.base_weight, self.step_weights][:, None]
        counts *= remainder.counts * (1 - self.shared_fractions) / counts.sum(axis=0)
        is_heaped = _is_within_heaps(rounded, remainder.values, self.steps)
        values, weights = [remainder.values], [counts[0] + (counts[1:] * ~is_heaped).sum(axis=0)]
        for step, heap_counts in zip(self.steps, counts[1:] * is_heaped, strict=True):
            # Each heap is spread over equally spaced quantiles of the base within its interval.
            centers, masses = remainder.values[heap_counts > 0], heap_counts[heap_counts > 0]
            sizes = np.ceil(masses * min(2, _MAX_REDISTRIBUTED_COUNT / remainder.total)).astype(int)
            heaps = np.repeat(np.arange(sizes.size), sizes)
            fractions = (np.arange(heaps.size) - (sizes.cumsum() - sizes)[heaps] + 0.5) / sizes[heaps]
            start = rounded.to_folded(centers - step / 2, left=True)[heaps]
            stop = rounded.to_folded(centers + step / 2)[heaps]
            values.append(rounded.from_folded(interpolate_folded(start, stop, fold(fractions))))
            weights.append((masses / sizes)[heaps])
        table = FrequencyTable.from_values(np.concatenate(values), np.concatenate(weights))
        return replace(self.structure, remainder=table[np.isfinite(table.values)])


class HeapModel:
    """The candidate components of one column.

    Args:
        structure: The column.
        schema: Its type, which determines what a round number is.
    """

    def __init__(self, structure: MarginStructure, schema: ColumnSchema) -> None:
        self.structure, self.schema, self.remainder = structure, schema, structure.remainder

    def fit(self, base: Margin, previous: HeapFit | None = None) -> HeapFit:
        """Select components by forward selection, and fit their weights by EM.

        Args:
            base: The smooth distribution, before any rounding.
            previous: An earlier fit, whose heaps are expected and so are no excess of a shared value.
        """
        (rows, row_counts), rounded = self._rows, _round_base(self.structure, base)
        smooth = _compute_likelihoods(rounded, self.structure, self.remainder.values[rows], self._steps)
        shared = np.flatnonzero(self.remainder.counts >= MIN_SHARED_COUNT)
        steps = previous.steps if previous else np.empty(0)
        weights = np.r_[previous.base_weight, previous.step_weights] if previous else np.ones(1)
        expected = weights @ _compute_likelihoods(
            rounded, self.structure, self.remainder.values[shared], steps
        )
        masses, held_out = np.zeros((2, 2, len(self.remainder)))
        masses[:, shared], held_out[:, shared] = _estimate_shared_masses(
            self.remainder.counts[shared], self.remainder.total * expected
        )
        weights, log_likelihood = select_components(np.vstack([smooth, held_out[:, rows]]), row_counts)
        is_used, shared_weights = weights[1:-2] > 0, weights[-2:]
        steps, fractions = self._steps[is_used], shared_weights @ held_out
        if (indices := np.flatnonzero(fractions)).size:
            likelihoods = _compute_likelihoods(rounded, self.structure, self.remainder.values[indices], steps)
            fractions[indices] /= fractions[indices] + np.r_[weights[0], weights[1:-2][is_used]] @ likelihoods
        atoms = FrequencyTable(self.remainder.values, shared_weights @ masses)
        return HeapFit(
            self.structure,
            base,
            steps,
            weights[1:-2][is_used],
            atoms[atoms.counts > 0],
            fractions,
            log_likelihood,
        )

    def compute_log_likelihood(self, base: Margin) -> float:
        """Compute the log-likelihood of `base` alone, on the scale of `HeapFit.log_likelihood`."""
        (rows, counts), rounded = self._rows, _round_base(self.structure, base)
        likelihoods = _compute_likelihoods(rounded, self.structure, self.remainder.values[rows], np.empty(0))
        return float(counts @ np.log(likelihoods[0]))

    @cached_property
    def _rows(self) -> tuple[IntArray, FloatArray]:
        """The indices of the values in the likelihood, and their counts."""
        remainder = self.remainder
        if len(remainder) <= _MAX_ROW_COUNT:
            return np.arange(len(remainder)), remainder.counts
        ranks = (np.arange(_MAX_ROW_COUNT) + 0.5) * remainder.total / _MAX_ROW_COUNT
        indices, counts = np.unique(remainder.cumulative_counts.searchsorted(ranks), return_counts=True)
        return indices, counts.astype(float)

    @cached_property
    def _steps(self) -> FloatArray:
        """The round multiples of the column's step, up to the spread of the values."""
        step, spread = self.structure.domain.step, np.ptp(self.remainder.quantile([0.15, 0.85]))
        if not step or spread <= step:
            return np.empty(0)
        if self.schema.is_number:
            exponents = range(int(np.floor(np.log10(step))), int(np.floor(np.log10(spread))) + 1)
            steps = np.array([float(f"{digits}e{e}") for e in exponents for digits in _DECIMAL_STEPS])
        else:
            steps = np.array(
                _MONTH_STEPS if "month" in (self.schema.resolution or "") else _TIME_STEPS, float
            )
        return steps[(steps > 1.5 * step) & (steps <= spread) & Grid(step).contains(steps)]


def _round_base(structure: MarginStructure, base: Margin) -> Margin:
    """Round `base` to the column's step. Heaps are atoms, so even a fine step is discrete."""
    domain = structure.domain
    if structure.is_discrete or not domain.step:
        return structure.round_base(base)
    return Rounded(base, domain.step, domain.lower, domain.upper)


def _compute_likelihoods(
    rounded: Margin, structure: MarginStructure, values: FloatArray, steps: FloatArray
) -> FloatArray:
    """Compute the probability of each value under the base, and under its rounding to each step."""
    width = 1.0 if structure.domain.step else _UNROUNDED_WIDTH * np.ptp(structure.remainder.values[[0, -1]])
    likelihoods = np.zeros((1 + steps.size, values.size))
    likelihoods[0] = np.maximum(width * rounded.pdf(values), MIN_PROBABILITY**0.5)
    if not steps.size:
        return likelihoods
    lower, upper = compute_heap_edges(*compute_heap_range(rounded, steps), steps)
    heaped = subtract_folded(rounded.to_folded(upper), rounded.to_folded(lower))
    # `Heaped` scales its heaps to the probability between the edges, where an atom counts fully or not at all.
    scales = heaped / compute_interval_probabilities(rounded, lower, upper)
    is_usable = (heaped >= _MIN_HEAPED_PROBABILITY)[:, None]
    is_inside = _is_within_heaps(rounded, values, steps)
    likelihoods[1:] = likelihoods[0] * (is_usable & ~is_inside)
    is_multiple = (
        np.abs(values - np.rint(values / steps[:, None]) * steps[:, None]) < structure.domain.step / 2
    )
    rows, columns = np.nonzero(is_multiple & is_inside & is_usable)
    masses = compute_interval_probabilities(
        rounded, values[columns] - steps[rows] / 2, values[columns] + steps[rows] / 2
    )
    likelihoods[1 + rows, columns] = np.maximum(masses, 0) * scales[rows]
    return likelihoods


def _is_within_heaps(rounded: Margin, values: FloatArray, steps: FloatArray) -> BoolArray:
    """Return a mask of shape `(steps, values)`: whether each step rounds each value."""
    lower, upper = compute_heap_edges(*compute_heap_range(rounded, steps), steps)
    return (lower[:, None] < values) & (values <= upper[:, None])


def _estimate_shared_masses(counts: FloatArray, expected: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return two distributions on the shared values, and the probability of each value without one of its rows.

    The first discounts each count by 1, and so follows all the counts. The second keeps only significant excesses.
    """
    discounts = np.array([np.ones(counts.size), 1 + expected + 2 * np.sqrt(expected)])
    full, reduced = (np.maximum(c - discounts, 0) * (c >= MIN_SHARED_COUNT) for c in (counts, counts - 1))
    totals = full.sum(axis=1, keepdims=True)
    return full / np.maximum(totals, MIN_PROBABILITY), reduced / np.maximum(
        totals - full + reduced, MIN_PROBABILITY
    )
