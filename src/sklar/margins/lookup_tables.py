"""Lookup tables that replace a margin's formulas on large inputs. Gaps in a table fall back to the formulas."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklar.margins.base import Margin, fill_nan_from, to_sort_key
from sklar.numerics.elementary import asinh, exp, expm1, fold_logit, log, logit
from sklar.numerics.elementwise import inlined
from sklar.numerics.interpolation import ArrayFunction, PiecewisePolynomial, ToleranceFunction
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

_TAIL_PROBABILITY = 1e-7  # the probability beyond each end of a table, where the exact margin is used
_VALUE_TOLERANCE, _MAX_ROUNDING_ERROR, _QUANTILE_TOLERANCE = 2e-13, 2e-12, 1e-11
_QUADRATURE_ERROR = 1e-7  # in a probability that SciPy integrates numerically


@inlined
def to_axis_coordinate(x: Any, low: float, high: float, center: float, spread: float) -> Any:
    """Map an array, or a float in compiled code, from the support to the real line."""
    if low > -np.inf:
        return log((x - low) / (high - x if high < np.inf else spread))
    if high < np.inf:
        return log(spread / (high - x))
    return asinh((x - center) / spread)


@inlined
def to_axis_value(coordinate: Any, low: float, high: float, center: float, spread: float) -> Any:
    """Invert `to_axis_coordinate`."""
    if low > -np.inf:
        return low + ((high - low) / (1 + exp(-coordinate)) if high < np.inf else spread * exp(coordinate))
    if high < np.inf:
        return high - spread * exp(-coordinate)
    return center + spread * 0.5 * (expm1(coordinate) - expm1(-coordinate))


@dataclass(frozen=True)
class AxisTransform:
    """A map from the support to the real line that makes power laws, at a bound or in a tail, linear."""

    low: float
    high: float
    center: float
    spread: float

    def to_coordinate(self, x: FloatArray) -> FloatArray:
        """Map values to the real line."""
        return to_axis_coordinate(x, self.low, self.high, self.center, self.spread)

    def to_value(self, coordinate: FloatArray) -> FloatArray:
        """Invert `to_coordinate`."""
        return to_axis_value(coordinate, self.low, self.high, self.center, self.spread)

    def propagate_error(
        self, coordinate: FloatArray, relative_error: float, floor: float = 0.0
    ) -> FloatArray:
        """Compute the change in `coordinate` when its value x changes by `relative_error` × (|x| + `floor`)."""
        x = self.to_value(coordinate)
        step = relative_error * (np.abs(x) + floor)
        return np.abs(self.to_coordinate(x + step) - self.to_coordinate(x - step)) / 2

    def estimate_rounding_error(self, coordinate: FloatArray) -> FloatArray:
        """Bound the change in `coordinate` that rounding its value can cause."""
        return self.propagate_error(coordinate, 4 * np.finfo(float).eps)


@dataclass(frozen=True)
class ContinuousTable:
    """Piecewise polynomials for the log-density, the log-odds and the quantiles, each fitted on first use.

    A margin that `is_numerical` has no formula for its quantiles, so they are solved from the log-odds polynomial.
    Its other functions may be quadratures, so their polynomials need be no more accurate than their noise.
    """

    exact: Margin
    is_numerical: bool

    def to_folded(self, x: FloatArray) -> FloatArray:
        """Evaluate the folded cdf."""
        return fill_nan_from(
            fold_logit(self._log_odds_polynomial(self._axis.to_coordinate(x))), x, self.exact._folded
        )

    def logpdf(self, x: FloatArray) -> FloatArray:
        """Evaluate the logarithm of the density or mass."""
        return fill_nan_from(self._logpdf_polynomial(self._axis.to_coordinate(x)), x, self.exact._logpdf)

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Evaluate the quantiles at folded probabilities."""
        x = np.minimum(
            self._quantile_axis.to_value(self._quantile_polynomial(logit(folded))), self._axis.high
        )
        return fill_nan_from(x, folded, self._compute_quantiles)

    @cached_property
    def _reference_quantiles(self) -> FloatArray:
        return self.exact._quantile(np.array([_TAIL_PROBABILITY, 0.25, 0.5, -0.25, -_TAIL_PROBABILITY]))

    @cached_property
    def _axis(self) -> AxisTransform:
        _, lower, median, upper, _ = self._reference_quantiles
        return AxisTransform(*self.exact.support(), median, upper - lower)

    @cached_property
    def _quantile_axis(self) -> AxisTransform:
        """A transform with at most one bound, so that quantiles which round to the other stay finite."""
        return replace(self._axis, high=np.inf) if self._axis.low > -np.inf else self._axis

    @cached_property
    def _coordinate_range(self) -> tuple[float, float]:
        first, last = np.clip(self._axis.to_coordinate(self._reference_quantiles[[0, -1]]), -100, 100)
        return first, last if np.isinf(self._axis.high) else min(last, 30)

    @cached_property
    def _log_odds_polynomial(self) -> PiecewisePolynomial:
        return self._fit_polynomial(
            lambda x: logit(self.exact._folded(x)), lambda _, log_odds: _estimate_log_odds_noise(log_odds)
        )

    @cached_property
    def _logpdf_polynomial(self) -> PiecewisePolynomial:
        return self._fit_polynomial(self.exact._logpdf, lambda *_: _QUADRATURE_ERROR)

    def _fit_polynomial(
        self, exact: ArrayFunction, noise_tolerance: ToleranceFunction
    ) -> PiecewisePolynomial:
        def compute_tolerance(coordinates: FloatArray, values: FloatArray) -> FloatArray:
            rounding_error = np.fmin(self._axis.estimate_rounding_error(coordinates), _MAX_ROUNDING_ERROR)
            return (_VALUE_TOLERANCE + rounding_error) * (1 + np.abs(values))

        def evaluate_at_coordinates(coordinates: FloatArray) -> FloatArray:
            return exact(self._axis.to_value(coordinates))

        return PiecewisePolynomial.fit(
            evaluate_at_coordinates,
            self._coordinate_range,
            compute_tolerance,
            noise_tolerance if self.is_numerical else None,
        )

    @cached_property
    def _quantile_polynomial(self) -> PiecewisePolynomial:
        axis = self._quantile_axis

        def compute_tolerance(_: FloatArray, coordinates: FloatArray) -> FloatArray:
            error = np.fmin(
                axis.propagate_error(coordinates, _QUANTILE_TOLERANCE, axis.spread / 200), _QUANTILE_TOLERANCE
            )
            return error + axis.estimate_rounding_error(coordinates)

        def compute_noise_tolerance(log_odds: FloatArray, coordinates: FloatArray) -> FloatArray:
            return (
                _estimate_log_odds_noise(log_odds)
                * (np.ptp(coordinates, axis=1) / np.ptp(log_odds, axis=1))[:, None]
            )

        def evaluate_at_log_odds(log_odds: FloatArray) -> FloatArray:
            return axis.to_coordinate(self._compute_quantiles(fold_logit(log_odds)))

        interval = np.log(2 * _TAIL_PROBABILITY), -np.log(2 * _TAIL_PROBABILITY)
        return PiecewisePolynomial.fit(
            evaluate_at_log_odds,
            interval,
            compute_tolerance,
            compute_noise_tolerance if self.is_numerical else None,
        )

    def _compute_quantiles(self, folded: FloatArray) -> FloatArray:
        return self._solve_for_quantiles(folded) if self.is_numerical else self.exact._quantile(folded)

    def _solve_for_quantiles(self, folded: FloatArray) -> FloatArray:
        """Invert the log-odds polynomial by root finding."""
        in_range = np.abs(folded) >= _TAIL_PROBABILITY
        targets, (coordinates, log_odds) = logit(folded[in_range]), self._initial_guess_grid

        def compute_residual(coordinates: FloatArray, active_indices: IntArray) -> FloatArray:
            return logit(self.to_folded(self._axis.to_value(coordinates))) - targets[active_indices]

        x = np.full(folded.shape, np.nan)
        x[in_range] = self._axis.to_value(
            find_monotone_roots(
                compute_residual,
                np.asarray(np.interp(targets, log_odds, coordinates)),
                *self._coordinate_range,
            )
        )
        return fill_nan_from(x, folded, self.exact._quantile)

    @cached_property
    def _initial_guess_grid(self) -> tuple[FloatArray, FloatArray]:
        """A fine grid of coordinates and their log-odds, which gives the root finder its starting points."""
        coordinates = np.linspace(*self._coordinate_range, 2**13)
        log_odds = np.clip(logit(self.to_folded(self._axis.to_value(coordinates))), -745, 745)
        return coordinates, np.fmax.accumulate(log_odds)


def _estimate_log_odds_noise(log_odds: FloatArray) -> FloatArray:
    """Propagate a quadrature's error in a probability to its log-odds."""
    return np.minimum(_QUADRATURE_ERROR / np.abs(fold_logit(log_odds)), 0.01)


@dataclass(frozen=True)
class LatticeTable:
    """The probabilities of the atoms from `first` to `last`, which have unit spacing."""

    exact: Margin
    first: float
    last: float

    def to_folded(self, x: FloatArray) -> FloatArray:
        """Evaluate the folded cdf."""
        return fill_nan_from(
            self._look_up(self._folded_cdf_values, np.floor(x - self.first) + 1), x, self.exact._folded
        )

    def logpdf(self, x: FloatArray) -> FloatArray:
        """Evaluate the logarithm of the density or mass."""
        index = x - self.first + 1
        return fill_nan_from(
            self._look_up(self._log_masses, np.where(index % 1, -1, index)), x, self.exact._logpdf
        )

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Evaluate the quantiles at folded probabilities."""
        index = self._sort_keys.searchsorted(to_sort_key(folded))
        x = np.where((index > 0) & (index < self._sort_keys.size), self.first + (index - 1), np.nan)
        return fill_nan_from(x, folded, self.exact._quantile)

    @cached_property
    def _atoms(self) -> FloatArray:
        """The atoms, preceded by `first` - 1."""
        return self.first + np.arange(-1, self.last - self.first + 1)

    @cached_property
    def _folded_cdf_values(self) -> FloatArray:
        return self.exact.to_folded(self._atoms)

    @cached_property
    def _sort_keys(self) -> FloatArray:
        return to_sort_key(self._folded_cdf_values)

    @cached_property
    def _log_masses(self) -> FloatArray:
        return self.exact.logpdf(self._atoms)

    def _look_up(self, table: FloatArray, index: FloatArray) -> FloatArray:
        in_range = (index >= 0) & (index < table.size)
        return np.where(in_range, table[np.where(in_range, index, 0).astype(np.intp)], np.nan)
