"""Regression models whose optimal designs are the classical ones."""

import numpy as np

from sklar import design
from sklar.margins import ParametricMargin


def build_regression_model(mean, params):
    """Build a model of one normal response with unit variance."""
    return design.Model(
        lambda x, p: ParametricMargin("norm", {"loc": mean(x, p), "scale": 1}), params, (-1, 1)
    )


def build_polynomial_model(degree):
    return build_regression_model(
        lambda x, p: np.polynomial.polynomial.polyval(x, p["b"]), {"b": np.zeros(degree + 1)}
    )


def build_quadratic_surface_model():
    return build_regression_model(
        lambda x, p: np.c_[x**2, x, x.prod(axis=1)] @ p["b"] + p["a"], {"a": 0, "b": np.ones(5)}
    )


def build_decay_model(rate):
    return build_regression_model(lambda x, p: np.exp(-p["rate"] * x), {"rate": rate})
