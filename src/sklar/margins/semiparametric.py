"""A smooth curve through the sample's quantiles, with generalised Pareto tails beyond them."""

from functools import cached_property
from types import ModuleType
from typing import override

import numpy as np

from sklar.margins.base import Margin
from sklar.numerics.folded import fold
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen


@frozen
class ParetoTail(Value):
    """The generalised Pareto law of the excess over a threshold: P(Y > y) = (1 + shape y / scale)^(-1/shape).

    Args:
        scale: The scale of the excess, positive.
        shape: The tail index, non-negative. 0 gives an exponential tail.
        bound: A finite end of the support, which the tail approaches without reaching it. See `excess`.

    Raises:
        ValueError: If `scale` or `shape` is outside its range.
    """

    scale: float
    shape: float = 0.0
    bound: float | None = None

    def __post_init__(self) -> None:
        if not (0 < self.scale < np.inf and 0 <= self.shape < np.inf):
            raise ValueError(
                f"scale must be positive and shape non-negative, not {self.scale} and {self.shape}."
            )
        bound = None if self.bound is None or np.isinf(self.bound) else float(self.bound)
        self._set_fields(scale=float(self.scale), shape=float(self.shape), bound=bound)

    def excess(self, x: FloatArray, threshold: float) -> FloatArray:
        """Compute the excess Y of values in the tail.

        Args:
            x: Values beyond `threshold`, of any shape.
            threshold: The start of the tail.

        Returns:
            |x - threshold|, or -log((bound - x) / (bound - threshold)) if there is a `bound`.
        """
        if self.bound is None:
            return np.abs(x - threshold)
        return -np.log(np.maximum((self.bound - x) / (self.bound - threshold), 0))

    def logsf(self, x: FloatArray, threshold: float) -> FloatArray:
        """Evaluate the log-probability of a larger excess.

        Args:
            x: Values beyond `threshold`, of any shape.
            threshold: The start of the tail.

        Returns:
            log P(Y > `excess(x, threshold)`).
        """
        y = self.excess(x, threshold) / self.scale
        return -np.log1p(self.shape * y) / self.shape if self.shape else -y

    def _logpdf(self, x: FloatArray, threshold: float) -> FloatArray:
        log_sf = self.logsf(x, threshold)
        log_jacobian = 0 if self.bound is None else np.log(np.abs(self.bound - x))
        return np.where(
            log_sf > -np.inf, (1 + self.shape) * log_sf - np.log(self.scale) - log_jacobian, -np.inf
        )

    def _isf(self, q: FloatArray, threshold: float, direction: int) -> FloatArray:
        y = self.scale * (np.expm1(-self.shape * np.log(q)) / self.shape if self.shape else -np.log(q))
        if self.bound is None:
            return threshold + direction * y
        distance = abs(self.bound - threshold) * np.exp(-y)
        return self.bound - direction * np.maximum(distance, np.spacing(abs(self.bound)) * (q > 0))


@frozen
class Semiparametric(Margin):
    """A spline through given quantiles, with generalised Pareto tails outside them.

    Between knots the log-odds of the cdf follow a monotone rational quadratic spline (Gregory and
    Delbourgo 1982), which has a continuous slope and an inverse in closed form.

    Args:
        knots: Two or more strictly increasing values.
        probabilities: The cdf at each knot, strictly increasing within (0, 1).
        lower: The tail below the first knot.
        upper: The tail above the last knot.

    Raises:
        ValueError: If `knots` or `probabilities` do not increase strictly, or a tail's bound is among the knots.
    """

    knots: FloatArray
    probabilities: FloatArray
    lower: ParetoTail
    upper: ParetoTail

    def __post_init__(self) -> None:
        x, p = np.asarray(self.knots, float), np.asarray(self.probabilities, float)
        if x.ndim != 1 or x.size < 2 or p.shape != x.shape or not (np.diff(np.r_[0, p, 1]) > 0).all():
            raise ValueError(
                "probabilities must increase strictly between 0 and 1, one for each of 2 or more knots."
            )
        if not (isinstance(self.lower, ParetoTail) and isinstance(self.upper, ParetoTail)):
            raise ValueError("lower and upper must each be a ParetoTail.")
        low, high = self.support()
        if not (np.isfinite(x).all() and (np.diff(np.r_[low, x, high]) > 0).all()):
            raise ValueError("knots must increase strictly between the bounds of the tails.")
        self._set_fields(knots=x, probabilities=p)

    @override
    def support(self) -> tuple[float, float]:
        low, high = self.lower.bound, self.upper.bound
        return -np.inf if low is None else low, np.inf if high is None else high

    def __repr__(self) -> str:
        return f"Semiparametric({self.knots.size} knots, lower={self.lower!r}, upper={self.upper!r})"

    @cached_property
    def _log_odds(self) -> FloatArray:
        return _import_elementary().logit(fold(self.probabilities))

    @cached_property
    def _spline(self) -> FloatArray:
        """For each piece its width, its increment, and its slopes at both ends relative to the secant's."""
        width, increment = np.diff(self.knots), np.diff(self._log_odds)
        log_secant = np.log(increment) - np.log(width)
        weight = increment[1:] / (increment[1:] + increment[:-1])
        slope = np.r_[log_secant[0], weight * log_secant[:-1] + (1 - weight) * log_secant[1:], log_secant[-1]]
        # The clip keeps a narrow cluster of values from distorting the neighbouring pieces.
        end_slopes = np.exp(np.clip([slope[:-1] - log_secant, slope[1:] - log_secant], -1.5, 1.5))
        return np.vstack([width, increment, end_slopes])

    def _evaluate_spline(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-odds of the cdf and their derivative."""
        piece = self.knots[1:-1].searchsorted(x)
        width, increment, left_slope, right_slope = self._spline.take(piece, axis=1)
        t = np.clip((x - self.knots[piece]) / width, 0, 1)
        t_product = t * (1 - t)
        denominator = 1 + (left_slope + right_slope - 2) * t_product
        slope = (right_slope * t**2 + 2 * t_product + left_slope * (1 - t) ** 2) / denominator**2
        return self._log_odds[piece] + increment * (
            t**2 + left_slope * t_product
        ) / denominator, slope * increment / width

    def _list_tails(self) -> list[tuple[ParetoTail, float, float, int]]:
        """List each tail with its threshold, its probability and its direction."""
        return [
            (self.lower, self.knots[0], self.probabilities[0], -1),
            (self.upper, self.knots[-1], 1 - self.probabilities[-1], 1),
        ]

    def _folded(self, x: FloatArray) -> FloatArray:
        folded = _import_elementary().fold_logit(self._evaluate_spline(x)[0])
        for tail, threshold, mass, direction in self._list_tails():
            in_tail = direction * (x - threshold) > 0
            folded[in_tail] = -direction * fold(mass * np.exp(tail.logsf(x[in_tail], threshold)))
        return folded

    def _logpdf(self, x: FloatArray) -> FloatArray:
        log_odds, slope = self._evaluate_spline(x)
        log_density = np.log(slope) - np.log(2 + 2 * np.cosh(log_odds))
        for tail, threshold, mass, direction in self._list_tails():
            in_tail = direction * (x - threshold) > 0
            log_density[in_tail] = np.log(mass) + tail._logpdf(x[in_tail], threshold)
        return log_density

    def _quantile(self, folded: FloatArray) -> FloatArray:
        log_odds = _import_elementary().logit(folded)
        piece = self._log_odds[1:-1].searchsorted(log_odds)
        width, increment, left_slope, right_slope = self._spline.take(piece, axis=1)
        y = np.clip((log_odds - self._log_odds[piece]) / increment, 0, 1)
        b = left_slope - y * (left_slope + right_slope - 2)
        x = self.knots[piece] + width * 2 * y / (b + np.sqrt(b**2 + 4 * (1 - b) * y))
        for tail, threshold, mass, direction in self._list_tails():
            in_tail = np.flatnonzero(
                log_odds < self._log_odds[0] if direction < 0 else log_odds > self._log_odds[-1]
            )
            tail_probability = -direction * folded[in_tail]
            x[in_tail] = tail._isf(
                (tail_probability + np.signbit(tail_probability)) / mass, threshold, direction
            )
        return x


def _import_elementary() -> ModuleType:
    """Import the elementary functions lazily, so that loading a margin does not import numba."""
    from sklar.numerics import elementary

    return elementary
