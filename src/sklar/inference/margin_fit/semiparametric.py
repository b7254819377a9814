"""Fitting a semiparametric margin: interpolated sample quantiles with generalised Pareto tails.

No parameter is an observed value. Each knot averages consecutive order statistics, and the tails are rounded.
"""

import numpy as np
from scipy.special import rel_entr

from sklar.inference.margin_fit.structure import MarginStructure
from sklar.margins import Margin, ParametricMargin, ParetoTail, Semiparametric, Truncated
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatArray, IntArray

_WINDOW_SIZE = 4  # the order statistics that a knot averages, and the fewest exceedances of a tail
_WINDOW_OFFSETS = np.arange(_WINDOW_SIZE) - (_WINDOW_SIZE - 1) / 2
_MAX_CANDIDATE_COUNT = 1500
_MAX_EXCEEDANCE_COUNT = 1500
_INITIAL_KNOT_FACTOR = 1.0  # times the cube root of the sample size
_MIN_KNOT_GAIN = 3.5  # the log-likelihood ratio at which a piece of the spline is split
_MAX_SPLIT_DEPTH = 12
_MIN_EXCESS_VARIATION = (
    0.75  # the coefficient of variation is 1 for an exponential excess, 0.58 for a uniform
)
_SHAPE_PRIOR_SD = 0.5  # of a normal prior centred at 0, which regularises a tail with few exceedances
_DIFFUSE_DEGREES_OF_FREEDOM = 4.0


def fit_smooth_base(structure: MarginStructure, refine: bool = True) -> Margin:
    """Fit a semiparametric distribution to `structure.remainder`, or a diffuse one if it has too few values.

    Args:
        structure: The values and their bounds.
        refine: Whether to add knots wherever the spline misfits. Without them it does not follow heaps.
    """
    x, ranks = _list_candidate_knots(structure)
    total = structure.remainder.total
    is_inner = (ranks >= _WINDOW_SIZE) & (ranks <= total - _WINDOW_SIZE)
    if is_inner.sum() < 2:
        return create_diffuse_base(structure)
    first, last = np.flatnonzero(is_inner)[[0, -1]]
    start, lower_tail = _fit_tail(x, ranks, structure, -1, first, last - 1)
    size, upper_tail = _fit_tail(
        x[::-1], total - ranks[::-1], structure, 1, x.size - 1 - last, x.size - 2 - start
    )
    x, probabilities = x[start : x.size - size], (ranks[start : x.size - size] + 0.5) / (total + 1)
    grid = np.sin(np.linspace(0, np.pi / 2, int(_INITIAL_KNOT_FACTOR * np.cbrt(total)) + 2)) ** 2
    grid = probabilities[0] + grid * np.ptp(probabilities)
    knots = np.unique(
        np.r_[0, np.interp(grid, probabilities, np.arange(x.size)).round().astype(int), x.size - 1]
    )
    margin = Semiparametric(x[knots], probabilities[knots], lower_tail, upper_tail)
    for _ in range(_MAX_SPLIT_DEPTH if refine else 0):
        if not (splits := _find_splits(margin.cdf(x), probabilities, knots, total)).size:
            break
        knots = np.union1d(knots, splits)
        margin = Semiparametric(x[knots], probabilities[knots], lower_tail, upper_tail)
    return margin


def create_diffuse_base(structure: MarginStructure) -> Margin:
    """Cover a few values by Student's t, with a scale and a location so coarse that they reveal none of them."""
    remainder = structure.remainder if len(structure.remainder) else structure.point_masses
    mean = np.average(remainder.values, weights=remainder.counts)
    spread = np.average(np.abs(remainder.values - mean), weights=remainder.counts)
    if len(remainder) == 1:
        distances = np.abs(np.r_[structure.point_masses.values, 0] - mean)
        spread = distances[distances > 0].min(initial=np.inf if distances.any() else 1) / 2
    scale = 2 ** np.round(np.log2(max(spread, structure.domain.step / 2)))
    location = (np.floor(mean / scale) + 0.5) * scale
    base = ParametricMargin("t", {"df": _DIFFUSE_DEGREES_OF_FREEDOM, "loc": location, "scale": scale})
    bounds = structure.lower, structure.upper
    return Truncated(base, *bounds) if np.isfinite(bounds).any() else base


def compute_min_tail_index(sample_size: float) -> float:
    """Return the index of the heaviest power tail that a sample can support. A heavier one has extreme draws."""
    return float(0.5 + 10 / np.sqrt(sample_size))


def _list_candidate_knots(structure: MarginStructure) -> tuple[FloatArray, FloatArray]:
    """Return increasing points of the empirical cdf, each with the count below it."""
    remainder, step = structure.remainder, structure.step
    total, cumulative = remainder.total, np.r_[0, remainder.cumulative_counts]

    def average_window(ranks: FloatArray) -> FloatArray:
        return remainder.interpolate(ranks[:, None] + _WINDOW_OFFSETS, step).mean(axis=1)

    grid = total * np.sin(np.linspace(0, np.pi / 2, _MAX_CANDIDATE_COUNT)) ** 2
    ranks = np.unique(_WINDOW_SIZE * np.round(np.r_[grid[grid <= total / 2]] / _WINDOW_SIZE))
    ranks = np.r_[_WINDOW_SIZE / 2, ranks[(ranks > 0) & (ranks <= total / 2 - _WINDOW_SIZE / 4)]]
    ranks = np.r_[ranks, total - ranks[::-1]]
    # Within a tie the data say nothing about the cdf, so its candidates move to its nearest end.
    ties = cumulative[1:-1].searchsorted(ranks)
    ends = np.where(
        ranks - cumulative[ties] < remainder.counts[ties] / 2, cumulative[ties], cumulative[ties + 1]
    )
    moved = np.unique(np.where(remainder.counts[ties] > _WINDOW_SIZE, ends, ranks))
    if ((moved >= _WINDOW_SIZE) & (moved <= total - _WINDOW_SIZE)).sum() >= 2:
        ranks = moved
    ranks = ranks[(ranks >= _WINDOW_SIZE / 2) & (ranks <= total - _WINDOW_SIZE / 2)]
    # The ends of a wide gap are extrapolated from two windows on each side, or samples would fall into it.
    gaps = _find_gaps(structure)
    ranks = ranks[np.abs(ranks[:, None] - gaps).min(axis=1, initial=np.inf) >= _WINDOW_SIZE / 2]
    x = average_window(ranks)
    for direction in (-1, 1):
        near, far = (average_window(gaps + direction * _WINDOW_SIZE * depth) for depth in (0.5, 1.5))
        x, ranks = np.r_[x, near + 0.6 * (near - far)], np.r_[ranks, gaps + direction / 16]
    order = ranks.argsort()
    x, ranks = x[order], ranks[order]
    is_valid = (x > np.maximum.accumulate(np.r_[structure.lower, x[:-1]])) & (x < structure.upper)
    is_valid &= np.diff(ranks, prepend=0) > 1e-9 * total
    return x[is_valid], ranks[is_valid]


def _find_gaps(structure: MarginStructure) -> FloatArray:
    """Return the count below each of the widest gaps that exceed the range of two windows on either side."""
    remainder, step, depth = structure.remainder, structure.step, 2 * _WINDOW_SIZE
    widths, ranks = np.diff(remainder.values) - step, remainder.cumulative_counts[:-1]
    indices = np.flatnonzero((ranks >= depth) & (ranks <= remainder.total - depth) & (widths > step / 2))
    if indices.size > _MAX_CANDIDATE_COUNT:
        indices = indices[np.argpartition(-widths[indices], _MAX_CANDIDATE_COUNT)[:_MAX_CANDIDATE_COUNT]]
    start, stop = (remainder.interpolate(ranks[indices] + sign * (depth - 0.5), step) for sign in (-1, 1))
    return ranks[indices[widths[indices] > (stop - start) / 2]]


def _fit_tail(
    x: FloatArray,
    ranks: FloatArray,
    structure: MarginStructure,
    direction: int,
    min_index: int,
    max_index: int,
) -> tuple[int, ParetoTail]:
    """Return the threshold's index and the tail at the start of `x`. The tail's size is halved until it fits."""
    remainder, bound = structure.remainder, structure.upper if direction > 0 else structure.lower
    size, max_shape = (
        min(0.1 * remainder.total, 3 * np.sqrt(remainder.total)),
        1 / compute_min_tail_index(remainder.total),
    )
    while True:
        index = min(max(int(ranks.searchsorted(size)), min_index), max_index)
        count = min(round(ranks[index]), _MAX_EXCEEDANCE_COUNT)
        depths = (np.arange(count) + 0.5) * ranks[index] / count
        exceedances = remainder.interpolate(
            remainder.total - depths if direction > 0 else depths, structure.step
        )
        excess = ParetoTail(1, bound=bound).excess(exceedances, x[index])
        tail = _fit_generalized_pareto(excess, bound, max_shape)
        expected = ranks[index] * np.exp(tail.logsf(x[: index + 1], x[index]))
        is_close = np.abs(expected - ranks[: index + 1]).max() < 1.2 * np.sqrt(ranks[index])
        # An exponential tail overshoots values that end abruptly, so it is given as few of them as possible.
        ends_abruptly = excess.std() < _MIN_EXCESS_VARIATION * excess.mean()
        overshoots = ends_abruptly or expected[0] > ranks[0] + 2.5 * np.sqrt(ranks[0])
        if size <= _WINDOW_SIZE or (is_close and not overshoots):
            return index, tail
        size /= 2


def _fit_generalized_pareto(excess: FloatArray, bound: float, max_shape: float) -> ParetoTail:
    """Maximise the penalised profile likelihood over a grid of shape-to-scale ratios (Grimshaw 1993)."""
    excess = np.maximum(excess, MIN_PROBABILITY)
    scale, shape = excess.mean(), 0.0
    # Near a bound the excess is already on a log scale, where an exponential tail is a power law.
    if np.isinf(bound) or scale <= 0.25:
        ratios = np.geomspace(1e-3, 30, 100) / np.median(excess)
        shapes = np.r_[0, np.log1p(ratios[:, None] * excess).mean(axis=1)]
        scales = np.r_[scale, shapes[1:] / ratios]
        log_posteriors = -excess.size * (np.log(scales) + shapes) - (shapes / _SHAPE_PRIOR_SD) ** 2 / 2
        best = np.where(shapes <= max_shape, log_posteriors, -np.inf).argmax()
        scale, shape = scales[best], shapes[best]
    return ParetoTail(float(f"{scale:.2g}"), round(shape, 2), bound)


def _find_splits(fitted: FloatArray, observed: FloatArray, knots: IntArray, total: float) -> IntArray:
    """Return, for each piece that misfits, the candidate at which its count divides least as predicted."""
    pieces = knots[1:-1].searchsorted(np.arange(observed.size), "right")
    start, widths = observed[knots[pieces]], np.diff(observed[knots])[pieces]
    p, q = np.clip((np.array([observed, fitted]) - start) / widths, 1e-12, 1 - 1e-12)
    gains = total * widths * (rel_entr(p, q) + rel_entr(1 - p, 1 - q))
    gains[knots] = 0
    return np.flatnonzero(
        (gains == np.maximum.reduceat(gains, knots[:-1])[pieces]) & (gains > _MIN_KNOT_GAIN)
    )
