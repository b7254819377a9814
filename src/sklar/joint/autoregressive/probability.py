"""Probabilities of events under a network, as ratios of two likelihoods."""

from typing import get_args

import numpy as np

from sklar.copulas.nonparametric.empirical import Empirical
from sklar.core.intervals import IntervalData
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_choice, validate_positive
from sklar.joint.autoregressive import queries
from sklar.joint.autoregressive.evidence import Evidence, EvidenceParser
from sklar.joint.autoregressive.network import Network
from sklar.joint.return_periods import ReturnPeriodKind
from sklar.numerics.types import FloatArray

_PARTICLE_BUDGET, _KENDALL_ROW_COUNT = 2**16, 2**16


def estimate_probability(
    parser: EvidenceParser,
    lower: dict[int, FloatArray],
    upper: dict[int, FloatArray],
    equal: dict[int, FloatArray],
    given: Evidence,
) -> FloatArray:
    """Estimate P(lower < X <= upper, X = equal | given), for encoded values by variable index."""
    network = parser.network
    box = {
        index: IntervalData(*np.broadcast_arrays(lower.get(index, -np.inf), upper.get(index, np.inf)))
        for index in lower.keys() | upper.keys()
    }
    if crossed := [index for index, bounds in box.items() if (bounds.lower > bounds.upper).any()]:
        raise ValueError(f"lower exceeds upper for {network.names[crossed[0]]!r}.")
    points = {index: IntervalData.from_points(values) for index, values in equal.items()}
    shape, (ranges, atoms, condition) = parser.stack_evidence(box, points, given)
    # A given value takes precedence over an equality, and either over a range; each must lie in the others.
    point = np.where(condition.is_exact, condition.upper, atoms.upper)
    is_point = condition.is_exact | atoms.is_exact
    low, high = np.maximum(ranges.lower, condition.lower), np.minimum(ranges.upper, condition.upper)
    is_inside = (ranges.lower < point) & (point <= high) & (condition.is_exact | (condition.lower < point))
    is_possible = np.where(is_point, is_inside & (~atoms.is_exact | (atoms.upper == point)), low < high)
    for index in equal:
        is_possible[index] &= condition.is_exact[index] | network.variables[index].margin.is_atom(
            point[index]
        )
    event = IntervalData(np.where(is_point, point, low), np.where(is_point, point, high))
    rows = is_possible.all(axis=0)
    log_denominator = _estimate_log_likelihood(network, condition, is_condition=True)
    probability = np.zeros(rows.size)
    if rows.any():
        probability[rows] = np.exp(_estimate_log_likelihood(network, event[:, rows]) - log_denominator[rows])
    return np.minimum(probability, 1).reshape(shape)[()]


def estimate_return_period(
    parser: EvidenceParser, levels: dict[int, FloatArray], kind: ReturnPeriodKind, events_per_year: float
) -> FloatArray:
    """Estimate the return period in years, for encoded levels by variable index."""
    validate_choice(kind, "kind", get_args(ReturnPeriodKind.__value__))
    validate_positive(events_per_year, "events_per_year")
    if not levels:
        raise ValueError("levels must hold a number for at least one column.")
    if kind == "and":
        probability = estimate_probability(parser, levels, {}, {}, {})
    elif kind == "or" or len(levels) == 1:  # a sum over the first column that exceeds its level
        items = list(levels.items())
        terms = [
            estimate_probability(parser, dict([item]), dict(items[:k]), {}, {})
            for k, item in enumerate(items)
        ]
        probability = np.sum(terms, axis=0)
    else:
        probability = _estimate_kendall_survival(parser, levels)
    with np.errstate(divide="ignore"):
        return 1 / (events_per_year * probability)


def _estimate_log_likelihood(
    network: Network, evidence: IntervalData, is_condition: bool = False
) -> FloatArray:
    """Estimate each distinct condition once. A fixed seed gives numerator and denominator common random numbers."""
    distinct, inverse = np.unique(np.vstack([evidence.lower, evidence.upper]), axis=1, return_inverse=True)
    conditions, rng = IntervalData(*np.split(distinct, 2)), create_reproducible_rng(None)
    return queries.estimate_log_likelihood(network, conditions, _PARTICLE_BUDGET, rng, is_condition)[
        inverse.ravel()
    ]


def _estimate_kendall_survival(parser: EvidenceParser, levels: dict[int, FloatArray]) -> FloatArray:
    """Estimate P(F(X) > F(levels)) from the empirical distribution function of a large sample."""
    _, (evidence,) = parser.stack_evidence({})
    rng = create_reproducible_rng(None)
    rows = queries.sample_rows(parser.network, evidence, list(levels), _KENDALL_ROW_COUNT, rng, quasi=True)[0]
    ordered = np.sort(rows, axis=1)

    def to_ranks(columns: FloatArray) -> FloatArray:
        ranks = [
            column.searchsorted(values, "right") for column, values in zip(ordered, columns, strict=True)
        ]
        return np.stack(ranks, axis=-1) / _KENDALL_ROW_COUNT

    empirical = Empirical(to_ranks(rows))
    heights = np.sort(empirical.cdf(to_ranks(rows)))
    threshold = empirical.cdf(to_ranks(np.array(np.broadcast_arrays(*levels.values()))))
    return 1 - heights.searchsorted(threshold, "right") / _KENDALL_ROW_COUNT
