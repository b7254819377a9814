"""A polynomial surrogate of the likelihood, which locates every family's maximum without evaluating its density.

A log-density is expanded once in products of Chebyshev polynomials of the two transformed columns. A pair's
log-likelihood is then linear in its moments, the sums of those products over its rows, so one matrix product gives it
on a whole grid of parameters. The terms of highest degree estimate the error.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from sklar.copulas.elliptical import Elliptical
from sklar.inference.pair_batch import PairBatch
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_TERM_COUNT = 28  # polynomials per column
# The products whose greater degree is in one of two bands estimate the error. The shape is (products, bands).
_DEGREES = np.maximum(*np.indices((_TERM_COUNT,) * 2)).reshape(-1, 1)
_BAND_MASKS = (np.digitize(_DEGREES, [18, 23]) == [1, 2]).astype(np.float32)
_REFLECTION_SIGNS = (-1) ** np.arange(_TERM_COUNT, dtype=np.float32)

# The polynomials' argument is proportional to asinh(z / _SCORE_SCALE), and is 1 at the normal score _MAX_SCORE.
_MAX_SCORE, _SCORE_SCALE = 7.0, 2.0
_MAX_ARGUMENT = float(np.arcsinh(_MAX_SCORE / _SCORE_SCALE))

# Grid points are evenly spaced in asinh(coordinate / _GRID_SCALE), so they are densest near independence.
_GRID_SIZES = {1: (65,), 2: (33, 7)}  # by parameter count
_MAX_COORDINATE, _GRID_SCALE = 4.0, 0.3

# The error bound of a maximum, in nats: a constant, plus multiples of the bands and of fourth differences.
_MIN_ERROR, _BAND_ERROR_FACTOR, _INTERPOLATION_ERROR_FACTOR = 0.03, 5.0, 0.1

# A maximum is located on the polynomial through a window of grid points, at these fractional indices.
_WINDOW = np.arange(6)
_REFINEMENT = 64
_FRACTIONAL_INDICES = np.arange(_REFINEMENT * _WINDOW[-1] + 1) / _REFINEMENT
_INTERPOLATION_WEIGHTS = np.linalg.solve(np.vander(_WINDOW).T, np.vander(_FRACTIONAL_INDICES, _WINDOW.size).T)
_FOURTH_DIFFERENCES = np.diff(np.eye(_WINDOW.size), 4)


class SurrogateMaxima(NamedTuple):
    """For each pair, the surrogate's maximiser, its maximum, and a bound on the error of that maximum."""

    points: FloatArray
    logliks: FloatArray
    errors: FloatArray


@dataclass(frozen=True)
class PairMoments:
    """The moments of each pair by quarter turn, of shape `(4, pairs, products)`."""

    values: FloatArray
    is_in_range: BoolArray  # whether all of a pair's normal scores are within `_MAX_SCORE`

    @classmethod
    def from_batch(cls, batch: PairBatch) -> PairMoments:
        """Compute the moments of a batch without intervals."""
        scores = normal_score(np.stack([batch.first.data.upper, batch.second.data.upper]))
        arguments = np.arcsinh(scores.astype(np.float32) / _SCORE_SCALE) / _MAX_ARGUMENT
        polynomials = np.moveaxis(chebyshev.chebvander(np.clip(arguments, -1, 1), _TERM_COUNT - 1), -1, -2)
        polynomials[0] *= batch.observed_weights.astype(np.float32)[:, None]
        values = np.empty((4, len(batch), _TERM_COUNT, _TERM_COUNT), np.float32)
        np.matmul(polynomials[0], polynomials[1].mT, out=values[0])
        for turn in range(3):  # a quarter turn maps (x, y) to (y, -x), and the odd polynomials change sign
            np.multiply(values[turn].mT, _REFLECTION_SIGNS, out=values[turn + 1])
        return cls(values.reshape(4, len(batch), -1), np.abs(arguments).max(axis=(0, 2)) <= 1)


@dataclass(frozen=True)
class LikelihoodSurrogate:
    """One family's expansion at each point of a parameter grid."""

    axes: list[FloatArray]  # the grid's coordinates along each axis, with `_REFINEMENT` steps per grid step
    coefficients: (
        FloatArray  # (grid points, products) in single precision, with the first axis varying fastest
    )

    def find_maxima(
        self, moments: PairMoments, pair_indices: IntArray, quarter_turns: IntArray
    ) -> SurrogateMaxima:
        """Maximise for the rotated pairs. The error is infinite if a row or the maximum is out of range."""
        values = moments.values[quarter_turns, pair_indices]
        grid_logliks = (self.coefficients @ values.T).T.astype(float, order="C")
        band_terms = (values * self.coefficients[grid_logliks.argmax(axis=1)]) @ _BAND_MASKS
        positions, logliks, differences = _interpolate_maxima(
            grid_logliks.reshape(len(values), -1, _GRID_SIZES[len(self.axes)][0])
        )
        points = np.transpose(
            [
                axis[np.rint(_REFINEMENT * x).astype(int)]
                for x, axis in zip(positions, self.axes, strict=False)
            ]
        )
        errors = (
            _MIN_ERROR
            + _BAND_ERROR_FACTOR * np.abs(band_terms).sum(axis=1)
            + _INTERPOLATION_ERROR_FACTOR * differences
        )
        is_in_range = moments.is_in_range[pair_indices] & (np.abs(points) < 0.9 * _MAX_COORDINATE).all(axis=1)
        return SurrogateMaxima(points, logliks, np.where(is_in_range, errors, np.inf))


@lru_cache(maxsize=32)
def get_likelihood_surrogate(space: ParameterSpace) -> LikelihoodSurrogate | None:
    """Return the cached surrogate of a one-parameter or elliptical family whose density is positive on the grid."""
    low, high = np.clip([space.low, space.high], -_MAX_COORDINATE, _MAX_COORDINATE)
    if (low.size > 1 and not isinstance(space.template, Elliptical)) or (low >= high).any():
        return None
    axes = list(map(_create_grid_axis, low, high, _GRID_SIZES[low.size], strict=True))
    grid = np.stack(np.meshgrid(*(axis[::_REFINEMENT] for axis in axes)), axis=-1).reshape(-1, 1, low.size)
    nodes = chebyshev.chebpts1(_TERM_COUNT)
    u = normal_cdf(_SCORE_SCALE * np.sinh(_MAX_ARGUMENT * nodes))
    log_densities = space.to_model(grid).folded.interior_logpdf(np.repeat(u, u.size), np.tile(u, u.size))
    if not np.isfinite(log_densities).all():
        return None
    transform = np.linalg.inv(chebyshev.chebvander(nodes, _TERM_COUNT - 1))
    coefficients = transform @ log_densities.reshape(-1, u.size, u.size) @ transform.T
    return LikelihoodSurrogate(axes, coefficients.reshape(len(grid), -1).astype(np.float32))


def _create_grid_axis(low: float, high: float, size: int) -> FloatArray:
    first, last = np.arcsinh([low / _GRID_SCALE, high / _GRID_SCALE])
    return np.array(
        [low, *_GRID_SCALE * np.sinh(np.linspace(first, last, _REFINEMENT * (size - 1) + 1)[1:-1]), high]
    )


def _interpolate_maxima(values: FloatArray) -> tuple[list[FloatArray], FloatArray, FloatArray]:
    """Apply `_fit_polynomials` to `values`, of shape `(pairs, second, first)`, along each axis in turn."""
    pair_count, second_size, first_size = values.shape
    first, profile, first_differences = _fit_polynomials(values.reshape(-1, first_size))
    if second_size == 1:
        return [first], profile, first_differences
    second, maxima, second_differences = _fit_polynomials(profile.reshape(pair_count, second_size))
    positions, indices = second + second_size * np.arange(pair_count), np.arange(first.size)
    differences = second_differences + np.interp(positions, indices, first_differences)
    return [np.interp(positions, indices, first), second], maxima, differences


def _fit_polynomials(values: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the fractional index and value of each row's maximum, and the greater fourth difference around it."""
    rows, last_start = np.arange(len(values)), values.shape[1] - _WINDOW.size
    starts = np.minimum(np.maximum(values.argmax(axis=1) - 2, 0), last_start)
    windows = values[rows[:, None], starts[:, None] + _WINDOW]
    interpolated = windows @ _INTERPOLATION_WEIGHTS
    best = interpolated.argmax(axis=1)
    differences = np.maximum(*np.abs(windows @ _FOURTH_DIFFERENCES).T)
    return starts + _FRACTIONAL_INDICES[best], interpolated[rows, best], differences
