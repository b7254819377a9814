"""Piecewise polynomial approximations."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.interpolate import CubicHermiteSpline

from sklar.numerics.interpolation import (
    LogGridPolynomial,
    PiecewiseChebyshev,
    PiecewisePolynomial,
    estimate_hermite_errors,
    find_intervals,
    interpolate_hermite,
)


@given(st.floats(-0.9, 0.9), st.floats(0.1, 20))
@example(kink=3.1805960215616365e-12, frequency=1.0)  # between a breakpoint and the nearest node
@example(kink=0.25 - 1e-9, frequency=20.0)
def test_piecewise_polynomial_is_accurate_and_nan_only_at_a_kink(kink, frequency):
    def function(x):
        return np.sin(frequency * x) + np.abs(x - kink)

    x = np.r_[np.linspace(-0.999, 0.999, 2001), kink + np.linspace(-1e-3, 1e-3, 201)]
    values = PiecewisePolynomial.fit(function, (-1, 1), lambda *_: 1e-12)(x)
    is_nan = np.isnan(values)
    assert (np.abs(x[is_nan] - kink) < 2e-4).all()
    np.testing.assert_allclose(values[~is_nan], function(x[~is_nan]), atol=1e-10, rtol=0)


def test_piecewise_polynomial_stops_bisecting_rounding_noise():
    rng, sizes = np.random.default_rng(0), []

    def function(x):
        sizes.append(x.size)
        return x + 1e-10 * rng.normal(size=x.size)

    PiecewisePolynomial.fit(function, (-1, 1), lambda *_: 1e-13)
    assert sum(sizes) < 3000


def test_piecewise_chebyshev_resolves_a_peak_in_an_array_valued_function():
    def function(x):
        return np.column_stack([np.cos(x), 1 / (1 + (200 * (x - 0.3)) ** 2)])

    fitted = PiecewiseChebyshev.fit(function, lambda series, _: np.abs(series[:, -2:]).max(axis=(1, 2)), 1e-9)
    x = np.linspace(0, 1, 1001)
    np.testing.assert_allclose(fitted(x), function(x), atol=1e-8, rtol=0)


def test_log_grid_polynomial_has_relative_accuracy_and_is_infinite_beyond_its_range():
    fitted, x = LogGridPolynomial.fit(np.log1p, 1.0, 1000.0), np.geomspace(1e-300, 1000, 500)
    np.testing.assert_allclose(fitted(x), np.log1p(x), rtol=1e-13)
    assert fitted(np.array([1e4])) == np.inf


def test_hermite_interpolation_matches_scipy():
    nodes, x = np.geomspace(1, 5, 9), np.linspace(1, 5, 50)
    table = nodes, np.sin(nodes), np.cos(nodes)
    np.testing.assert_allclose(interpolate_hermite(*table, x), CubicHermiteSpline(*table)(x), atol=1e-14)
    assert estimate_hermite_errors(nodes, nodes**3, 3 * nodes**2) == pytest.approx(0, abs=1e-12)


@given(st.lists(st.integers(-5, 5)), st.lists(st.integers(-6, 6), min_size=1))
def test_find_intervals_matches_searchsorted(breakpoints, x):
    breakpoints, x = np.sort(np.array(breakpoints, float)), np.array(x, float)
    np.testing.assert_array_equal(find_intervals(breakpoints, x), breakpoints.searchsorted(x, "right"))
