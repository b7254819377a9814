"""Piecewise polynomial approximations of functions of one variable.

| Form | Breakpoints | For |
|---|---|---|
| `PiecewisePolynomial` | adaptive bisection | a scalar function evaluated at millions of points |
| `PiecewiseChebyshev` | adaptive quadrisection | an expensive array-valued function on [0, 1] |
| `LogGridPolynomial` | fixed, four per octave | a nearly linear function on [0, ∞), to relative accuracy |
| `interpolate_hermite` | given | tabulated values and slopes |
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import floor, log2
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev
from numpy.polynomial.polynomial import polyvander

from sklar.numerics.elementwise import elementwise
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

type ArrayFunction = Callable[[FloatArray], FloatArray]
#: Maps points and the function's values there to the largest acceptable absolute errors.
type ToleranceFunction = Callable[[FloatArray, FloatArray], FloatOrArray]

_TERM_COUNT = 12
_NODES = chebyshev.chebpts1(_TERM_COUNT)

_CENTERED_NODES = _NODES / 2  # on a piece of unit width
_TEST_POINTS = np.array([-0.5, 0.0, 0.5])
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(_CENTERED_NODES))
_CELL_COUNT = 2**14  # a cell is the narrowest possible piece
_INITIAL_PIECE_COUNT, _MAX_PIECES_PER_LEVEL = 16, 512
_MAX_ROUNDING_ERROR = 1e-8

_SERIES_DEGREE = 18
_SERIES_NODES = chebyshev.chebpts2(_SERIES_DEGREE + 1)
_VALUES_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_SERIES_NODES, _SERIES_DEGREE))
_INITIAL_PANEL_COUNT, _MAX_PANEL_COUNT, _MAX_SUBDIVISIONS = 6, 200, 11
_MAX_SERIES_NOISE = 1e-4


@dataclass(frozen=True)
class PiecewisePolynomial:
    """A scalar function interpolated at Chebyshev nodes on dyadic pieces, with constant-time lookup.

    It evaluates to NaN outside its interval and wherever no polynomial met the tolerance.
    """

    start: float
    cell_width: float
    piece_indices: IntArray  # per cell; piece 0 is all NaN
    pieces: FloatArray  # rows of centre and inverse width, both in cells, then coefficients by falling degree

    @classmethod
    def fit(
        cls,
        function: ArrayFunction,
        interval: tuple[float, float],
        tolerance: ToleranceFunction,
        noise_tolerance: ToleranceFunction | None = None,
    ) -> Self:
        """Bisect each piece until the errors at its ends and centre are within `tolerance`.

        Errors within `noise_tolerance` are accepted too, once bisection has stopped reducing them.
        """
        start, cell_width = interval[0], (interval[1] - interval[0]) / _CELL_COUNT
        piece_indices, pieces = np.zeros(_CELL_COUNT, np.uint16), [np.full((1, 2 + _TERM_COUNT), np.nan)]
        width = _CELL_COUNT // _INITIAL_PIECE_COUNT
        parent_error: FloatOrArray = np.inf
        centers = np.arange(width / 2, _CELL_COUNT, width)
        while width and 0 < centers.size <= _MAX_PIECES_PER_LEVEL:
            raise_if_cancelled()
            points = start + cell_width * (centers[:, None] + width * np.r_[_CENTERED_NODES, _TEST_POINTS])
            values = function(points.ravel()).reshape(points.shape)
            coefficients, errors = _interpolate_pieces(values)
            tested, error = (points[:, _TERM_COUNT:], values[:, _TERM_COUNT:]), errors.max(axis=1)
            accepted = (errors <= tolerance(*tested)).all(axis=1)
            if noise_tolerance:
                accepted |= (error > parent_error / 8) & (errors <= noise_tolerance(*tested)).all(axis=1)
            new_indices = sum(map(len, pieces)) + np.arange(accepted.sum())
            piece_indices.reshape(-1, width)[(centers[accepted] // width).astype(int)] = new_indices[:, None]
            inverse_widths = np.full(centers.size, 1 / width)
            pieces.append(np.column_stack([centers, inverse_widths, coefficients])[accepted])
            # A tiny error that bisection does not reduce is the function's rounding noise if both halves fail.
            # If only one does, the cause is local, such as a kink next to its end, and bisection isolates it.
            is_stalled = (error > parent_error / 2) & (error < _MAX_ROUNDING_ERROR)
            is_noise = is_stalled & ~accepted.reshape(-1, 2).any(axis=1).repeat(2)
            bisected = ~accepted & ~is_noise & np.isfinite(values).any(axis=1)
            centers = (centers[bisected, None] + [-width / 4, width / 4]).ravel()
            width, parent_error = width // 2, error[bisected].repeat(2)
        return cls(start, cell_width, piece_indices, np.concatenate(pieces))

    def __call__(self, x: FloatArray) -> FloatArray:
        """Evaluate at `x`, of any shape."""
        positions = ((x - self.start) / self.cell_width).ravel()
        _evaluate_pieces_in_place(positions, self.piece_indices, self.pieces)
        return positions.reshape(x.shape)


def _interpolate_pieces(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients through each row's values at the nodes, and their errors at the test points."""
    offset = values[:, :1]  # subtracted first, which keeps rounding error out of a nearly constant piece
    residuals = values[:, :_TERM_COUNT] - offset
    coefficients = residuals @ _INVERSE_VANDERMONDE.T
    # The matrix is ill-conditioned, and one step of iterative refinement recovers the lost digits.
    coefficients += (residuals - coefficients @ np.vander(_CENTERED_NODES).T) @ _INVERSE_VANDERMONDE.T
    coefficients[:, -1:] += offset
    predicted = coefficients @ np.vander(_TEST_POINTS, _TERM_COUNT).T
    return coefficients, np.abs(predicted - values[:, _TERM_COUNT:])


@compile_kernel
def _evaluate_pieces_in_place(positions: FloatArray, piece_indices: IntArray, pieces: FloatArray) -> None:
    """Overwrite `positions`, measured in cells, with the values there, by second-order Horner evaluation."""
    for i in range(positions.size):
        is_inside = 0 <= positions[i] < _CELL_COUNT
        piece = piece_indices[int(positions[i])] if is_inside else piece_indices.dtype.type(0)
        t = (positions[i] - pieces[piece, 0]) * pieces[piece, 1]
        odd, even = pieces[piece, 2], pieces[piece, 3]
        for k in range(4, 2 + _TERM_COUNT, 2):
            odd, even = odd * (t * t) + pieces[piece, k], even * (t * t) + pieces[piece, k + 1]
        positions[i] = odd * t + even


@dataclass(frozen=True)
class PiecewiseChebyshev:
    """An array-valued function on [0, 1] as one Chebyshev series per panel."""

    breakpoints: FloatArray
    coefficients: FloatArray  # shape (panel, degree, *value_shape)
    node_mean: FloatArray  # the mean value over all nodes, which are densest where the function varies most

    @classmethod
    def fit(
        cls,
        function: ArrayFunction,
        estimate_errors: Callable[[FloatArray, FloatArray], FloatArray],
        tolerance: float,
    ) -> Self:
        """Split panels in four until each series converges, with one call of `function` per level.

        Args:
            function: Maps points of shape `(n,)` to values of shape `(n, *value_shape)`.
            estimate_errors: Maps `coefficients` and `node_mean` to one relative truncation error per panel.
            tolerance: The largest acceptable error. A small error that splitting does not halve passes as noise.
        """
        edges = np.arange(_INITIAL_PANEL_COUNT + 1) / _INITIAL_PANEL_COUNT
        pending, accepted = np.column_stack([edges[:-1], edges[1:]]), np.empty((0, 2))
        parent_errors = np.full(len(pending), np.inf)
        accepted_values: list[FloatArray] = []
        for level in range(_MAX_SUBDIVISIONS + 1):
            raise_if_cancelled()
            nodes = pending[:, :1] + np.diff(pending) * (_SERIES_NODES + 1) / 2
            values = function(np.clip(nodes.ravel(), 0, 1))
            values = values.reshape(*nodes.shape, *values.shape[1:])
            node_mean = np.concatenate([*accepted_values, values]).mean(axis=(0, 1))
            errors = estimate_errors(_to_chebyshev_series(values), node_mean)
            is_noise = (errors > parent_errors / 2) & (errors < _MAX_SERIES_NOISE)
            split = (errors > tolerance) & ~is_noise
            panel_count = len(accepted) + len(pending) + 3 * split.sum()
            split &= level < _MAX_SUBDIVISIONS and panel_count <= _MAX_PANEL_COUNT
            accepted = np.concatenate([accepted, pending[~split]])
            accepted_values.append(values[~split])
            if not split.any():
                break
            edges = np.linspace(pending[split, 0], pending[split, 1], 5, axis=1)
            pending = np.column_stack([edges[:, :-1].ravel(), edges[:, 1:].ravel()])
            parent_errors = errors[split].repeat(4)
        order = accepted[:, 0].argsort()
        coefficients = _to_chebyshev_series(np.concatenate(accepted_values)[order])
        return cls(np.append(accepted[order, 0], 1), coefficients, node_mean)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Evaluate at `x` of shape `(n,)`, giving shape `(n, *value_shape)`."""
        panel = np.clip(self.breakpoints.searchsorted(x, side="right") - 1, 0, len(self.coefficients) - 1)
        t = 2 * (x - self.breakpoints[panel]) / np.diff(self.breakpoints)[panel] - 1
        basis = np.cos(np.arccos(np.clip(t, -1, 1))[:, None] * np.arange(_SERIES_DEGREE + 1))
        values = np.empty((len(x), *self.node_mean.shape))
        for k in np.unique(panel):
            values[panel == k] = np.tensordot(basis[panel == k], self.coefficients[k], 1)
        return values


def _to_chebyshev_series(values: FloatArray) -> FloatArray:
    return np.einsum("kn,pn...->pk...", _VALUES_TO_SERIES, values)


@dataclass(frozen=True)
class LogGridPolynomial:
    """A function f on [0, ∞) with f(0) = 0, stored as polynomials for f(x) / x.

    The pieces are the quarters of each octave of 1 + x / `unit`. Beyond the last piece the value is infinite.
    """

    unit: float
    coefficients: FloatArray  # shape (..., piece, degree); only a single function can be evaluated

    @classmethod
    def fit(cls, function: ArrayFunction, unit: float, max_x: float) -> Self:
        """Interpolate `function` on [0, `max_x`]. It may prepend axes to its argument's, to fit several at once."""
        octave, quarter = np.divmod(np.arange(4 * floor(log2(1 + max_x / unit) + 1))[:, None], 4)
        x = unit * (2.0**octave * (1 + (quarter + (_NODES + 1) / 2) / 4) - 1)
        ratios = function(x) / x
        # Subtracted first, which keeps rounding error out of a nearly constant piece.
        offset = ratios[..., :1]
        residuals = (ratios - offset).reshape(-1, _TERM_COUNT)
        coefficients = np.linalg.solve(polyvander(_NODES, _TERM_COUNT - 1), residuals.T).T.reshape(
            ratios.shape
        )
        coefficients[..., :1] += offset
        return cls(unit, coefficients)

    def combine_linearly(self, weights: FloatArray) -> Self:
        """Return the weighted sum of the functions along the first axis."""
        combined = weights @ self.coefficients.reshape(len(weights), -1)
        return type(self)(self.unit, combined.reshape(self.coefficients.shape[1:]))

    def __call__(self, x: FloatArray) -> FloatArray:
        """Evaluate at `x`, of any shape."""
        out = np.empty(x.size)
        _evaluate_log_grid(out, x.ravel(), self.unit, self.coefficients)
        return out.reshape(x.shape)


@partial(compile_kernel, fastmath={"contract"})
def _evaluate_log_grid(out: FloatArray, x: FloatArray, unit: float, coefficients: FloatArray) -> None:
    """Evaluate into `out`. The exponent and two leading mantissa bits of 1 + x / unit index the piece."""
    for i in range(x.size):
        bits = np.int64(np.float64(1.0 + x[i] / unit).view(np.uint64))
        piece = (bits >> 50) - 4 * 1023
        if 0 <= piece < coefficients.shape[0]:
            t = (bits & (2**50 - 1)) * 2.0**-49 - 1.0
            even, odd = coefficients[piece, _TERM_COUNT - 2], coefficients[piece, _TERM_COUNT - 1]
            for k in range(_TERM_COUNT - 4, -1, -2):
                even = even * (t * t) + coefficients[piece, k]
                odd = odd * (t * t) + coefficients[piece, k + 1]
            out[i] = x[i] * (even + t * odd)
        else:
            out[i] = x[i] * np.inf


def interpolate_hermite(
    nodes: FloatArray, values: FloatArray, slopes: FloatArray, x: FloatArray
) -> FloatArray:
    """Evaluate at `x` the cubic Hermite spline with `values` and `slopes` at increasing `nodes`."""
    left = find_intervals(nodes[1:-1], x)
    endpoints = (side.take(left) for array in (nodes, values, slopes) for side in (array, array[1:]))
    return _evaluate_hermite_cubic(x, *endpoints)


def estimate_hermite_errors(nodes: FloatArray, values: FloatArray, slopes: FloatArray) -> FloatArray:
    """Compute the leave-one-out error at each interior node, or NaN where the nodes do not increase.

    `values` and `slopes` have shape `(..., node)`.
    """
    neighbors = (side for array in (nodes, values, slopes) for side in (array[..., :-2], array[..., 2:]))
    errors = np.abs(_evaluate_hermite_cubic(nodes[1:-1], *neighbors) - values[..., 1:-1])
    return np.where((nodes[:-2] < nodes[1:-1]) & (nodes[1:-1] < nodes[2:]), errors, np.nan)


@elementwise
def _evaluate_hermite_cubic(
    x: float, x0: float, x1: float, y0: float, y1: float, slope0: float, slope1: float
) -> float:
    dx, dy = x1 - x0, y1 - y0
    t = (x - x0) / dx
    correction = (1 - t) * (slope0 * dx - dy) - t * (slope1 * dx - dy)
    return y0 + t * (dy + (1 - t) * correction)


def find_intervals(breakpoints: FloatArray, x: FloatArray) -> IntArray:
    """Compute `breakpoints.searchsorted(x, "right")`, several times faster when `x` is unordered."""
    row_starts = np.array([0, breakpoints.size])
    return find_intervals_by_row(breakpoints, row_starts, np.reshape(x, (1, -1))).reshape(np.shape(x))


def find_intervals_by_row(breakpoints: FloatArray, row_starts: IntArray, x: FloatArray) -> IntArray:
    """Apply `find_intervals` to each row `x[i]` and `breakpoints[row_starts[i] : row_starts[i + 1]]`."""
    indices = np.zeros(x.shape, np.int64)
    _run_binary_searches(indices, breakpoints, row_starts, np.array(x, float, order="C"))
    return indices


@compile_kernel
def _run_binary_searches(out: IntArray, breakpoints: FloatArray, row_starts: IntArray, x: FloatArray) -> None:
    """Advance the branchless binary searches of a whole row in lockstep."""
    for row in range(x.shape[0]):
        length = row_starts[row + 1] - row_starts[row] + 1
        while length > 1:
            half = length >> 1
            pivot = row_starts[row] + half - 1
            for i in range(x.shape[1]):
                out[row, i] += half * (breakpoints[np.uint64(pivot + out[row, i])] <= x[row, i])
            length -= half
