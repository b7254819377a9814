"""Reparameterisations for optimisers: linear near a closed bound of the domain, logarithmic near an open one."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from sklar.core.parameters import Interval, Parameter
from sklar.numerics.folded import MIN_PROBABILITY

_MAX_COORDINATE = 23.0  # a search reaches about 1e-10 from an open bound, and magnitudes up to 1e10
_MIN_NULL_DISTANCE = 1e-7  # the closest approach to a null value that lies outside the domain


@dataclass(frozen=True)
class SearchScale:
    """An increasing bijection between search coordinates and the values of one parameter.

    Attributes:
        value: Maps coordinates to parameter values.
        coordinate: The inverse of `value`.
        low: The smallest coordinate.
        high: The largest coordinate.
    """

    value: Callable[[Any], Any]
    coordinate: Callable[[Any], Any]
    low: float
    high: float


def create_search_scale(declaration: Parameter) -> SearchScale:
    """Return the search scale for a scalar parameter's domain."""
    domain = declaration.domain
    assert domain is not None
    if declaration.null == inf:
        return SearchScale(
            lambda z: 1 / np.expm1(-z), lambda x: -np.log1p(1 / np.float64(x)), -5.0, -_MIN_NULL_DISTANCE
        )
    if not domain.has_low and np.all(declaration.null == domain.low):
        domain = Interval(domain.low + _MIN_NULL_DISTANCE, domain.high, "both" if domain.has_high else "low")
    a, b = domain.low, domain.high
    if np.all(b == inf):
        if np.all(a == -inf):
            return SearchScale(np.sinh, np.arcsinh, -_MAX_COORDINATE, _MAX_COORDINATE)
        if domain.has_low:
            return SearchScale(lambda z: a + np.expm1(z), lambda x: np.log1p(x - a), 0, _MAX_COORDINATE)
        return SearchScale(
            lambda z: a + np.exp(z), lambda x: np.log(x - a), -_MAX_COORDINATE, _MAX_COORDINATE
        )
    if np.all(a == -inf):
        if domain.has_high:
            return SearchScale(lambda z: b - np.expm1(-z), lambda x: -np.log1p(b - x), -_MAX_COORDINATE, 0)
        return SearchScale(
            lambda z: b - np.exp(-z), lambda x: -np.log(b - x), -_MAX_COORDINATE, _MAX_COORDINATE
        )
    unit = _UNIT_SCALES[domain.has_low, domain.has_high]
    return SearchScale(
        lambda z: np.minimum(a + (b - a) * unit.value(z), b),
        lambda x: unit.coordinate((x - a) / np.maximum(b - a, MIN_PROBABILITY)),
        unit.low,
        unit.high,
    )


_UNIT_SCALES = {
    (True, True): SearchScale(np.asarray, np.asarray, 0, 1),
    (True, False): SearchScale(lambda z: -np.expm1(-z), lambda p: -np.log1p(-p), 0, _MAX_COORDINATE),
    (False, True): SearchScale(np.exp, np.log, -_MAX_COORDINATE, 0),
    (False, False): SearchScale(lambda z: (1 + np.tanh(z)) / 2, lambda p: np.arctanh(2 * p - 1), -11.5, 11.5),
}
