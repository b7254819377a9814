"""Redistributing censored observations over the values that they can take, by Turnbull's estimator."""

from dataclasses import replace

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.inference.margin_fit.domain import infer_domain, tabulate_recorded_values
from sklar.inference.margin_fit.parametric import fit_families, list_candidate_families, truncate_to_bounds
from sklar.inference.margin_fit.structure import MarginStructure, detect_point_masses
from sklar.margins import Margin
from sklar.margins.families import FAMILIES
from sklar.margins.grid import Grid
from sklar.numerics.folded import fold, interpolate_folded
from sklar.schema.column import Column
from sklar.schema.frequency_table import FrequencyTable

_MAX_EM_ITERATIONS = 200
_INVERSE_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


def infer_censored_structure(column: Column, with_point_masses: bool) -> MarginStructure:
    """Infer the structure of a censored column. Its sign gives a bound, but its recorded extremes do not."""
    intervals, exact = column.censored_intervals, column.frequencies
    if not len(exact) and (np.isinf(intervals.lower).all() or np.isinf(intervals.upper).all()):
        raise ValueError(f"Every value of {column.name!r} is censored. Its flag must be 0 for exact values.")
    domain = infer_domain(column)
    exact, recorded = (
        domain.round_frequencies(exact),
        domain.round_frequencies(tabulate_recorded_values(column)),
    )
    initial = MarginStructure(exact[:0], recorded, domain, domain.is_coarse(recorded))
    on_bound = exact[np.isin(exact.values, [initial.lower, initial.upper])]
    is_inside = (initial.lower < recorded.values) & (recorded.values < initial.upper)
    initial = replace(initial, point_masses=on_bound, remainder=recorded[is_inside])
    families = [name for name in list_candidate_families(initial) if not FAMILIES[name].is_discrete]
    fits = fit_families(column, initial, families)
    pilot = next(filter(None, (truncate_to_bounds(fit.margin, initial) for fit in fits)), None)
    if pilot is None:
        raise ValueError(f"Column {column.name!r} has too few distinct uncensored values to fit a margin.")
    frequencies = _estimate_turnbull(exact, intervals, pilot, initial.step)
    point_masses = on_bound
    if with_point_masses and len(exact):
        point_masses = exact[detect_point_masses(exact, domain) | np.isin(exact.values, on_bound.values)]
    is_point_mass = np.isin(frequencies.values, point_masses.values)
    return replace(initial, point_masses=frequencies[is_point_mass], remainder=frequencies[~is_point_mass])


def estimate_information_fraction(column: Column, structure: MarginStructure) -> float:
    """Estimate the effective sample size after redistribution, as a fraction of the row count."""
    if not column.censored.any():
        return 1.0
    remainder, exact = structure.remainder, column.frequencies
    exact_counts = np.ones(len(remainder))
    _, remainder_indices, exact_indices = np.intersect1d(remainder.values, exact.values, return_indices=True)
    exact_counts[remainder_indices] = exact.counts[exact_indices]
    return float(min(1, remainder.total / (remainder.counts**2 / exact_counts).sum()))


def _estimate_turnbull(
    exact: FrequencyTable, intervals: IntervalData, pilot: Margin, step: float
) -> FrequencyTable:
    """Compute the self-consistent estimate of Turnbull (1976), which is Kaplan-Meier's for right censoring.

    Each interval proposes one support point, at a low-discrepancy quantile of `pilot` within it. A proposal is kept
    only if it is outside the range of the exact values, or if its interval contains none.
    """
    lower, upper = intervals.lower, intervals.upper
    fractions = np.empty(lower.size)
    fractions[np.lexsort([upper, lower])] = (0.5 + _INVERSE_GOLDEN_RATIO * np.arange(lower.size)) % 1
    proposals = pilot.from_folded(
        interpolate_folded(pilot.to_folded(lower), pilot.to_folded(upper), fold(fractions))
    )
    proposals = np.where(np.isfinite(proposals), proposals, np.where(np.isfinite(lower), lower, upper))
    grid = Grid(step)
    min_proposal = grid.to_value(grid.to_floor_index(lower) + 1) if step else np.nextafter(lower, np.inf)
    proposals = np.minimum(np.maximum(grid.round(proposals) if step else proposals, min_proposal), upper)

    contains_exact = exact.values.searchsorted(lower, "right") < exact.values.searchsorted(upper, "right")
    is_outside = (proposals < exact.values.min(initial=np.inf)) | (
        proposals > exact.values.max(initial=-np.inf)
    )
    support = FrequencyTable.from_values(np.r_[exact.values, proposals[is_outside | ~contains_exact]])
    exact_counts = np.zeros(len(support))
    exact_counts[support.values.searchsorted(exact.values)] = exact.counts
    starts, stops = support.values.searchsorted([lower, upper], "right")
    counts = support.counts
    for _ in range(_MAX_EM_ITERATIONS):
        cumulative = np.r_[0, counts.cumsum()]
        weights, size = 1 / (cumulative[stops] - cumulative[starts]), cumulative.size
        increments = np.bincount(starts, weights, size) - np.bincount(stops, weights, size)
        previous, counts = counts, exact_counts + counts * increments.cumsum()[:-1]
        if np.abs((counts - previous).cumsum()).max() < 1e-4 * np.sqrt(cumulative[-1]):
            break
    return FrequencyTable(support.values, counts)[counts > 0.01]
