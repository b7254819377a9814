"""Numerical methods that derive one formula from another, for families without a closed form. Columns are folded."""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.protocols import ColumnList
from sklar.numerics.elementary import fold_logit, logit
from sklar.numerics.folded import ONE, ZERO, fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.qmc import FallbackEstimator, Integrand, estimate_qmc_means
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

if TYPE_CHECKING:
    from sklar.copulas.base import Copula

#: The largest number of sides for which the 2^sides corners of a box are enumerated.
MAX_CORNER_SUM_SIDES = 12
#: A sum over corners below this fraction of its largest term has lost too many digits.
CANCELLATION_THRESHOLD = 1e-5
_MAX_LOGIT = 744.0
_ROUGH_POINT_COUNT = 64


def integrate_h(copula: Copula, u: ColumnList) -> FloatArray:
    """Compute h by integrating the density on both sides of the last column, so each tail keeps its precision."""
    shape, copula, (*given, last) = flatten_batch(copula, u)

    def integrate_to(end: float) -> FloatArray:
        def evaluate_density(nodes: FloatArray, rows: IntArray) -> FloatArray:
            points = [column[rows] for column in given] + [interpolate_folded(last[rows], end, nodes)]
            return np.exp(index_batch(copula, rows).folded.logpdf(*points))

        return integrate_unit_interval(evaluate_density, last.size) * np.abs(subtract_folded(last, end))

    low, high = integrate_to(ZERO), integrate_to(ONE)
    return fold_pair(low / (low + high), high / (low + high)).reshape(shape)


def invert_h(copula: Copula, u: ColumnList) -> FloatArray:
    """Compute h_inverse by root finding on the logit scale, where conditional distributions are nearly linear."""
    shape, copula, (*given, w) = flatten_batch(copula, u)
    target = logit(w)

    def compute_residual(z: FloatArray, rows: IntArray) -> FloatArray:
        h = index_batch(copula, rows)._h(*[column[rows] for column in given], fold_logit(z))
        return logit(h) - target[rows]

    return fold_logit(find_monotone_roots(compute_residual, target, -_MAX_LOGIT, _MAX_LOGIT)).reshape(shape)


def sum_over_corners(
    cdf: Callable[..., FloatArray], lower: ColumnList, upper: ColumnList
) -> tuple[FloatArray, FloatArray]:
    """Compute box probabilities by inclusion-exclusion. Return them and the largest term of each sum."""
    largest_term = cdf(*upper)
    total = largest_term.astype(float)
    signed_bounds = [
        [(1, high), (-1, low)][: 1 + is_bounded_below(low)] for low, high in zip(lower, upper, strict=True)
    ]
    for corner in itertools.islice(itertools.product(*signed_bounds), 1, None):
        signs, point = zip(*corner, strict=True)
        total += math.prod(signs) * cdf(*point)
    return total, largest_term


def recompute_cancelled_volumes(
    copula: Copula,
    volume: FloatArray,
    largest_term: FloatArray,
    lower: ColumnList,
    upper: ColumnList,
    given: ColumnList,
    approximate: bool,
) -> FloatArray:
    """Replace, in place, the sums over corners that suffer catastrophic cancellation by integrals."""
    if (rows := np.flatnonzero(~(volume >= CANCELLATION_THRESHOLD * largest_term))).size:
        boxes = select_box_rows(rows, lower, upper, given)
        volume[rows] = index_batch(copula, rows)._integrate_volume(*boxes, approximate)
    return volume


def is_bounded_below(low: FloatArray) -> bool:
    """Return whether the lower bound of a side is positive in any row."""
    return bool(np.any((low != 0) | np.signbit(low)))


def select_box_rows(
    rows: Any, lower: ColumnList, upper: ColumnList, given: ColumnList
) -> tuple[ColumnList, ColumnList, ColumnList]:
    """Index flat boxes and their conditioning columns by `rows`."""
    low, high, values = ([column[rows] for column in columns] for columns in (lower, upper, given))
    return low, high, values


def integrate_volume(
    copula: Copula, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
) -> FloatArray:
    """Compute box probabilities as the mean product of the sides' conditional probabilities."""
    if len(lower) == 2 and not given:
        return _integrate_rectangle(copula, lower, upper)
    marginals = [copula.marginal(range(len(given) + side + 1)) for side in range(len(lower))]

    def multiply_conditionals(fractions: FloatArray, rows: IntArray) -> FloatArray:
        values, product = [column[rows] for column in given], np.ones((fractions.shape[1], rows.size))
        for side, marginal in enumerate(marginals):
            conditional = index_batch(marginal, rows).folded
            low, high = (conditional.h(*values, bounds[side][rows]) for bounds in (lower, upper))
            product *= subtract_folded(high, low)
            if side < len(fractions):
                values.append(conditional.h_inverse(*values, interpolate_folded(low, high, fractions[side])))
        return product

    return average_conditional_product(multiply_conditionals, lower[0].size, len(lower), approximate)


def average_conditional_product(
    integrand: Integrand,
    row_count: int,
    side_count: int,
    approximate: bool,
    fallback_estimator: FallbackEstimator | None = None,
) -> FloatArray:
    """Integrate over all sides but the last: by quadrature for two sides, and otherwise by quasi-Monte Carlo."""
    if side_count == 2 and not approximate:
        return integrate_unit_interval(lambda nodes, rows: integrand(nodes[None], rows), row_count)
    point_count = _ROUGH_POINT_COUNT if approximate else None
    return estimate_qmc_means(
        integrand, row_count, side_count - 1, point_count=point_count, fallback_estimator=fallback_estimator
    ).mean


def _integrate_rectangle(copula: Copula, lower: ColumnList, upper: ColumnList) -> FloatArray:
    """Integrate along the narrower side, so that the difference of h is taken across the wider one."""
    widths = [subtract_folded(high, low) for low, high in zip(lower, upper, strict=True)]
    volume = np.empty(widths[0].shape)
    for axis, is_narrower in enumerate([widths[0] <= widths[1], widths[0] > widths[1]]):
        if (rows := np.flatnonzero(is_narrower)).size:
            order = [axis, 1 - axis]
            low, high = ([bounds[side][rows] for side in order] for bounds in (lower, upper))
            members = index_batch(copula, rows).marginal(order)
            volume[rows] = widths[axis][rows] * _average_h_difference(members, low, high)
    return volume


def _average_h_difference(copula: Copula, lower: ColumnList, upper: ColumnList) -> FloatArray:
    def subtract_h(nodes: FloatArray, rows: IntArray) -> FloatArray:
        u, h = interpolate_folded(lower[0][rows], upper[0][rows], nodes), index_batch(copula, rows).folded.h
        return subtract_folded(h(u, upper[1][rows]), h(u, lower[1][rows]))

    return integrate_unit_interval(subtract_h, lower[0].size)
