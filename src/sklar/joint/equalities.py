"""Probabilities of events in which some columns must equal given values."""

from collections.abc import Sequence

import numpy as np

from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.margins import Margin
from sklar.numerics.types import BoolArray, FloatArray


def compute_probability_with_equalities(
    query: ConditionalQuery,
    margins: Sequence[Margin],
    lower: object,
    upper: object,
    given: object,
    equal: object,
) -> FloatArray:
    """Compute P(lower < X <= upper, X = equal | given), by converting each equality to the range of its atom."""
    resolver = query.resolver
    lows, highs = resolver.parse_partial_row(lower, "lower"), resolver.parse_partial_row(upper, "upper")
    given_values = query.parse_given(given).values
    is_possible: BoolArray = np.array(True)
    for j, value in resolver.parse_partial_row(equal, "equal").items():
        is_possible = is_possible & (lows.pop(j, -np.inf) < value) & (value <= highs.pop(j, np.inf))
        if j in given_values:
            is_possible = is_possible & (given_values[j] == value)
        else:
            is_possible = is_possible & margins[j].is_atom(value)
            lows[j], highs[j] = _find_lower_neighbour(margins[j], value), value
    names = resolver.names or range(resolver.dim)
    lower, upper = ({names[j]: value for j, value in bound.items()} for bound in (lows, highs))
    return query.probability(lower, upper, given) * is_possible


def _find_lower_neighbour(margin: Margin, atoms: FloatArray) -> FloatArray:
    """Return values below `atoms` with no probability between: the previous atom, or else the previous float."""
    previous = np.nextafter(atoms, -np.inf)
    left_limit = margin.to_folded(atoms, left=True)
    # A rounded margin tolerates rounding errors, and so counts the previous float as the atom itself.
    is_below = margin.to_folded(previous) == left_limit
    return np.where(is_below, previous, np.where(left_limit == 0, -np.inf, margin.from_folded(left_limit)))
