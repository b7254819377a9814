"""Scalar formulas and kernels, evaluated on whole arrays by NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.jit.interpreter import current_mode, interpret_formulas
from sklar.numerics.jit.intrinsics import independent_range
from sklar.numerics.jit.registry import NUMPY_EQUIVALENTS
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.special import normal  # noqa: F401 (registers its equivalents)


@inlined
def sort_pair(x, y):
    return (x, y) if x < y else (y, x)


def count_halvings(x, limit):
    low, high = sort_pair(x, limit)
    count = 0.0
    while high > low and count < 20:
        high *= 0.5
        count += 1
    return count + math.lgamma(x) + max(x, limit)


@compile_kernel
def sum_positive_parts(totals, parts, rows):
    for row in independent_range(len(rows)):
        for column in independent_range(rows.shape[1]):
            parts[column, row] = max(rows[row, column], 0.0)
        for column in range(rows.shape[1]):
            totals[row] += parts[column, row]


@pytest.mark.parametrize("size", [0, 1, 2, 40])
def test_branches_loops_and_scalar_functions_follow_each_element(size):
    x = np.random.default_rng(size).lognormal(0, 3, size)
    original = x.copy()
    with interpret_formulas():
        values = elementwise(count_halvings)(x, 1.5)
    assert_array_equal(values, [count_halvings(value, 1.5) for value in x])
    assert_array_equal(x, original)


def test_min_and_max_treat_nan_and_signed_zeros_as_python_does():
    x, y = np.array([np.nan, 1, 0.0, -0.0]), np.array([1, np.nan, -0.0, 0.0])
    with interpret_formulas():
        results = elementwise(lambda a, b: min(a, b))(x, y), elementwise(lambda a, b: max(a, b))(x, y)
    assert [result.tobytes() for result in results] == [x.tobytes()] * 2


def test_kernel_with_independent_rows_runs_on_arrays():
    rows, totals = np.random.default_rng(0).normal(size=(30, 4)), np.zeros(30)
    with interpret_formulas():
        sum_positive_parts(totals, np.empty((4, 30)), rows)
    assert_allclose(totals, rows.clip(0).sum(axis=1))


@pytest.mark.parametrize("formula", [f for f in NUMPY_EQUIVALENTS if hasattr(f, "__wrapped__")])
def test_numpy_equivalent_agrees_with_the_machine_code(formula):
    sizes = np.array([0, 1e-300, 1e-17, 1e-3, 0.3, 0.5])
    x = np.r_[sizes, -sizes, np.nan]
    with interpret_formulas():
        interpreted = formula(x)
    assert_allclose(interpreted, formula(x), rtol=1e-13)


@pytest.mark.parametrize("map_tasks", [map_in_threads, map_jobs])
def test_tasks_inherit_the_mode_and_do_not_keep_it(map_tasks):
    def list_modes():
        return list(map_tasks(lambda _: current_mode.get().interprets_formulas, range(4)))

    with interpret_formulas():
        assert all(list_modes())
    assert not any(list_modes())
