"""Selecting a column's margin: frequencies, a parametric family or a spline, with any heaps and soft bounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklar.autofit.margin_selection.goodness_of_fit import passes_goodness_of_fit, select_family
from sklar.inference.margin_fit.censoring import infer_censored_structure
from sklar.inference.margin_fit.domain import MIN_SHARED_COUNT, Domain, infer_domain
from sklar.inference.margin_fit.heaping import HeapModel
from sklar.inference.margin_fit.outliers import detect_outliers
from sklar.inference.margin_fit.posterior import MarginPosterior
from sklar.inference.margin_fit.result import MarginChoice
from sklar.inference.margin_fit.semiparametric import create_diffuse_base, fit_smooth_base
from sklar.inference.margin_fit.structure import (
    MarginStructure,
    detect_point_masses,
    infer_structure,
    restrict_to_subset,
)
from sklar.margins import EmpiricalMargin, Extended, Margin, PointMasses, Semiparametric, Truncated
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.frequency_table import FrequencyTable

_MAX_LEVEL_COUNT = 12
_MAX_RATING = 10
_MAX_FAMILY_POINT_MASSES = 5  # with more, the column is heaped and a family saves no parameters
_KNOT_PENALTY = 2.0  # the in-sample log-likelihood that a selected knot gains by chance


class _Selection(NamedTuple):
    margin: Margin
    family: str
    reason: str
    structure: MarginStructure | None = None


def select_margin(column: Column, original: Column) -> MarginChoice:
    """Select the simplest margin that is within sampling error of the column's distribution.

    Args:
        column: The values to fit. If they are rounded, they are multiples of their step.
        original: The same rows before any offset was subtracted, for the notes.
    """
    domain = infer_domain(column)
    frequencies = domain.round_frequencies(column.frequencies)
    outliers: FloatArray = np.empty(0)
    if column.censored.any():
        margin, family, reason, structure = _select_censored(column)
    elif len(frequencies) == 1:
        return MarginChoice(
            column.name, EmpiricalMargin(frequencies.values), "empirical", "constant", domain.step
        )
    else:
        remainder = frequencies[~detect_point_masses(frequencies, domain)]
        outliers = remainder.values[detect_outliers(remainder, domain.step)] if len(remainder) else outliers
        inliers = frequencies[~np.isin(frequencies.values, outliers)]
        inlier_domain = restrict_to_subset(domain, inliers, frequencies) if outliers.size else domain
        margin, family, reason, structure = _select_exact(column, inliers, inlier_domain)
    margin = _extend_to_domain(margin, domain, outliers)
    outlier_rows = [
        int(row) for x in outliers for row in np.flatnonzero(np.abs(column.values - x) <= domain.step / 2)
    ]
    notes, posterior = (
        _describe_outliers(original, outlier_rows),
        MarginPosterior(column, structure, family, True),
    )
    return MarginChoice(column.name, margin, family, reason, domain.step, notes, posterior)


def _select_censored(column: Column) -> _Selection:
    structure = infer_censored_structure(column, with_point_masses=True)
    if found := select_family(column, structure):
        return _Selection(structure.build_margin(found[1]), found[0], "best family that fits", structure)
    return _Selection(
        structure.build_margin(fit_smooth_base(structure)), "semiparametric", "no family fits", structure
    )


def _select_exact(column: Column, frequencies: FrequencyTable, domain: Domain) -> _Selection:
    minimum, maximum = frequencies.values[[0, -1]]
    has_few_levels = (
        len(frequencies) <= _MAX_LEVEL_COUNT and float(frequencies.counts.min()) >= MIN_SHARED_COUNT
    )
    if has_few_levels and domain.step == 1 and minimum >= 1 and maximum <= _MAX_RATING:
        return _Selection(_fit_levels(frequencies, domain), "empirical", "ordinal scale")
    for structure in _generate_structures(frequencies, domain):
        # A few levels are taken as they are, unless they decay as counts do.
        if (has_few_levels and structure.upper < np.inf) or len(
            structure.point_masses
        ) > _MAX_FAMILY_POINT_MASSES:
            continue
        if not (found := select_family(column, structure, counts_only=has_few_levels)):
            continue
        family, base = found
        heaps = HeapModel(structure, column.schema).fit(base)
        if not heaps.is_heaped:
            return _Selection(structure.build_margin(base), family, "best family that fits", structure)
        # Shared values take their rows from the base, which must still fit the other rows.
        if not _find_interior_masses(structure).size and (
            not len(heaps.shared) or passes_goodness_of_fit(base, heaps.remove_heaps(), column)
        ):
            return _Selection(heaps.build_margin(), family, "best family that fits, with heaps", structure)
    if has_few_levels or not len(structure.remainder):
        return _Selection(_fit_levels(frequencies, domain), "empirical", "few distinct values")
    return _Selection(
        _fit_nonparametric(column, structure, frequencies), "semiparametric", "no family fits", structure
    )


def _generate_structures(frequencies: FrequencyTable, domain: Domain) -> Iterator[MarginStructure]:
    """Yield the structures to try. Rounded values may fit without point masses, so that is tried first."""
    is_point_mass = detect_point_masses(frequencies, domain)
    if is_point_mass.any() and domain.is_coarse(frequencies):
        yield infer_structure(frequencies, np.zeros_like(is_point_mass), domain)
    yield infer_structure(frequencies, is_point_mass, domain)


def _fit_levels(frequencies: FrequencyTable, domain: Domain) -> Margin:
    """Take the frequencies of shared values. The other multiples of the step get a negligible probability."""
    if not domain.step or (domain.upper - domain.lower) / domain.step < len(frequencies) - 0.5:
        return EmpiricalMargin(frequencies.values, frequencies.counts)
    structure = MarginStructure(frequencies, frequencies[:0], domain, is_discrete=True)
    probabilities = frequencies.counts * (1 - NEGLIGIBLE_PROBABILITY) / frequencies.total
    return PointMasses(
        frequencies.values, probabilities, structure.round_base(create_diffuse_base(structure))
    )


def _find_interior_masses(structure: MarginStructure) -> FloatArray:
    values, (minimum, maximum) = structure.point_masses.values, structure.remainder.values[[0, -1]]
    return values[(minimum <= values) & (values <= maximum)]


def _fit_nonparametric(column: Column, structure: MarginStructure, frequencies: FrequencyTable) -> Margin:
    """Fit a spline, with heaps if they predict a held-out row better than further knots do."""
    smooth_base, interior = fit_smooth_base(structure), _find_interior_masses(structure)
    outer = structure.point_masses[~np.isin(structure.point_masses.values, interior)]
    pooled = replace(
        structure, point_masses=outer, remainder=frequencies[~np.isin(frequencies.values, outer.values)]
    )
    model = HeapModel(pooled, column.schema)
    # The first bases have few knots, or they would follow the heaps.
    heaps = model.fit(fit_smooth_base(structure, refine=False))
    for refine in (False, True):
        if heaps.is_heaped:
            heaps = model.fit(fit_smooth_base(heaps.remove_heaps(), refine), heaps)
    if heaps.is_heaped and (
        interior.size
        or heaps.log_likelihood - _penalize_knots(heaps.base)
        > model.compute_log_likelihood(smooth_base) - _penalize_knots(smooth_base)
    ):
        return heaps.build_margin()
    return structure.build_margin(smooth_base)


def _penalize_knots(base: Margin) -> float:
    return _KNOT_PENALTY * base.knots.size if isinstance(base, Semiparametric) else 0.0


def _extend_to_domain(margin: Margin, domain: Domain, outliers: FloatArray) -> Margin:
    """Make the margin's own bounds soft, and give outliers a power tail, in which nothing underflows."""
    if isinstance(margin, EmpiricalMargin):
        return margin
    start, lower_quartile, upper_quartile, stop = margin.from_folded(
        [NEGLIGIBLE_PROBABILITY, 0.25, -0.25, -NEGLIGIBLE_PROBABILITY]
    )
    low, high = margin.support()
    lower = start if start > low and (outliers < start).any() else -np.inf
    upper = stop if stop < high and (outliers > stop).any() else np.inf
    if np.isfinite([lower, upper]).any():
        margin = Truncated(margin, lower, upper)
    elif low <= domain.lower and high >= domain.upper:
        return margin
    spread = max(upper_quartile - lower_quartile, domain.step) or np.ptp(margin.from_folded([1e-6, -1e-6]))
    return Extended(
        margin, 2.0 ** round(float(np.log2(spread or 1))), domain.step, domain.lower, domain.upper
    )


def _describe_outliers(column: Column, rows: list[int]) -> tuple[str, ...]:
    return tuple(
        f"Column {column.name!r} has {column.schema.format_value(column.values[row])} in row {row + 1}, far beyond "
        "its other values. It is treated as an error and excluded from the margin: correct it, or name a family "
        "in margins= to keep it."
        for row in sorted(rows)
    )
