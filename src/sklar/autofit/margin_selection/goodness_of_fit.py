"""Finding the parametric family with the lowest BIC among those within sampling error of a column."""

import numpy as np
from scipy.special import rel_entr

from sklar.inference.margin_fit.censoring import estimate_information_fraction
from sklar.inference.margin_fit.likelihood import FamilyFit, MarginLikelihood
from sklar.inference.margin_fit.parametric import (
    compute_penalty,
    create_likelihoods,
    list_candidate_families,
    truncate_to_bounds,
)
from sklar.inference.margin_fit.semiparametric import compute_min_tail_index
from sklar.inference.margin_fit.structure import MarginStructure
from sklar.margins import Margin
from sklar.margins.families import FAMILIES
from sklar.numerics.folded import above, below
from sklar.schema.column import Column

# Critical values of √n times the Kolmogorov distance, and of the Berk-Jones statistic, which is sensitive to the
# tails. A correctly specified family exceeds either in a few percent of samples.
_MAX_KOLMOGOROV_STATISTIC = 1.0
_MAX_BERK_JONES_STATISTIC = 6.0
# The mass that a family must have within the bounds, or only its tail is fitted. Counts may be zero-truncated.
_MIN_MASS_BY_KIND = {"continuous": 0.6, "discrete": 0.1}
_TAIL_INDEX_PARAMETERS = {"t": "df", "lomax": "c", "fisk": "c"}
_REFERENCE_RANK = 10  # a finite end must be as far above the maximum as this order statistic is below it
_MAX_BIN_COUNT, _FIT_TOLERANCE = 300, 1e-2
_MIN_DISTINCT_COUNT = 3
_MIN_DISTINCT_FOR_SPIKE = 25  # the mode of a narrower distribution may exceed its neighbours by far
_MIN_ROW_COUNT = 6  # the parameters of fewer rows would come close to determining them


def select_family(
    column: Column, structure: MarginStructure, counts_only: bool = False
) -> tuple[str, Margin] | None:
    """Return the name of the best family that fits the remainder and its truncated distribution, or `None`."""
    if len(structure.remainder) < _MIN_DISTINCT_COUNT or structure.remainder.total < _MIN_ROW_COUNT:
        return None
    if _has_spike(structure):
        return None
    families = [
        name for name in list_candidate_families(structure) if FAMILIES[name].is_discrete or not counts_only
    ]
    likelihoods = create_likelihoods(column, structure, families, _MAX_BIN_COUNT)
    best, best_score = None, -np.inf
    # The likeliest family comes first, so that the searches of the others stop early.
    for likelihood in sorted(likelihoods, key=lambda each: -_score_start(each, structure)):
        penalty, min_mass = compute_penalty(likelihood, structure), _MIN_MASS_BY_KIND[likelihood.start.kind]
        fit = likelihood.maximize_if_viable(_FIT_TOLERANCE, best_score + penalty, min_mass)
        if fit is None or not fit.loglik - penalty > best_score:
            continue
        base = truncate_to_bounds(fit.margin, structure, min_mass)
        if (
            base
            and not _has_implausible_tail(fit, structure)
            and passes_goodness_of_fit(base, structure, column)
        ):
            best, best_score = (fit.family, base), fit.loglik - penalty
    return best


def _score_start(likelihood: MarginLikelihood, structure: MarginStructure) -> float:
    loglik = likelihood.compute_logliks(np.zeros((1, len(likelihood.start.parameter_domains))))[0]
    return float(loglik) - compute_penalty(likelihood, structure)


def _has_spike(structure: MarginStructure) -> bool:
    """Return whether one of many values so exceeds its neighbours that no smooth cdf can pass the test."""
    counts = structure.remainder.counts
    if counts.size < _MIN_DISTINCT_FOR_SPIKE:
        return False
    excess = counts[2:-1] - np.maximum(counts[1:-2], counts[3:])
    return bool(excess.max() > 2 * _MAX_KOLMOGOROV_STATISTIC * np.sqrt(counts.sum()))


def _has_implausible_tail(fit: FamilyFit, structure: MarginStructure) -> bool:
    """Return whether the upper tail is heavier than the sample can show, or ends where a new record would lie."""
    remainder, params = structure.remainder, fit.margin.params
    min_index = compute_min_tail_index(remainder.total)
    if fit.family == "genextreme":
        reference, maximum = remainder.quantile([max(1 - _REFERENCE_RANK / remainder.total, 0), 1])
        return bool(-params["c"] * min_index > 1 or fit.margin.support()[1] - maximum < maximum - reference)
    name = _TAIL_INDEX_PARAMETERS.get(fit.family)
    return name is not None and bool(params[name] < min_index)


def passes_goodness_of_fit(base: Margin, structure: MarginStructure, column: Column) -> bool:
    """Test `base` against the column's remainder, by the Kolmogorov and Berk-Jones statistics."""
    remainder, half_step = structure.remainder, structure.step / 2
    indices = remainder.find_bin_starts(3000)
    folded = base.to_folded(
        np.r_[remainder.values[indices] - half_step, remainder.values[indices] + half_step]
    )
    ecdf = np.r_[0, remainder.cumulative_counts][np.r_[indices, indices + 1]] / remainder.total
    sample_size = remainder.total * estimate_information_fraction(column, structure)
    kolmogorov = np.sqrt(sample_size) * np.abs(ecdf - below(folded)).max()
    berk_jones = sample_size * (rel_entr(ecdf, below(folded)) + rel_entr(1 - ecdf, above(folded))).max()
    return bool(kolmogorov <= _MAX_KOLMOGOROV_STATISTIC and berk_jones <= _MAX_BERK_JONES_STATISTIC)
