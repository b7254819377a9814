"""NumPy's evaluation of every family's formulas agrees with their machine code."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.numerics.jit.interpreter import interpret_formulas
from tests.copulas.cases import BIVARIATE_COPULAS, ROTATED_COPULAS, TRIVARIATE_COPULAS

LEVELS = [0, 1e-200, 1e-9, 0.02, 0.3, 0.5, 0.81, 1 - 1e-9, 1]


@pytest.mark.parametrize("copula", [*BIVARIATE_COPULAS, *ROTATED_COPULAS], ids=repr)
def test_bivariate_methods_agree_in_the_tails_and_on_the_boundary(copula):
    points = np.array(list(itertools.product(LEVELS, repeat=2)))
    for method in ["cdf", "h", "h_inverse", *["logpdf"] * copula.has_density]:
        with interpret_formulas():
            interpreted = getattr(copula, method)(points)
        tolerance = 1e-10 if method == "logpdf" else 1e-300
        assert_allclose(interpreted, getattr(copula, method)(points), 1e-9, tolerance, err_msg=method)


@pytest.mark.parametrize("copula", [*BIVARIATE_COPULAS, *TRIVARIATE_COPULAS], ids=repr)
def test_a_seed_gives_the_same_sample(copula):
    with interpret_formulas():
        interpreted = copula.sample(50, rng=0)
    assert_allclose(interpreted, copula.sample(50, rng=0), rtol=1e-10)
