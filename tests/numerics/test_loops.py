"""The loops that apply formulas to arrays, compiled and interpreted."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sklar
from sklar.numerics.elementary import complement_loglog, log, log1p_over
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.jit.compilation import compile_loop


def test_long_loop_invariant_chain_compiles():
    @inlined
    def f(theta):
        return complement_loglog(theta) if theta < 1 else log(theta)

    def apply_chain(x, theta):
        return x * f(f(f(f(f(f(f(f(theta))))))))

    x = np.linspace(0, 1, 37)
    assert_allclose(elementwise(apply_chain)(x, 0.3), apply_chain(x, 0.3), equal_nan=False)


def test_closures_with_different_constants_stay_distinct():
    def make_scaler(factor):
        return elementwise(lambda x: factor * x)

    assert [make_scaler(factor)(1.0) for factor in (2.0, 3.0)] == [2, 3]


def test_formula_without_source_file_compiles():
    namespace = {"np": np}
    exec(compile("def sinh(x): return np.sinh(x)", "<stdin>", "exec"), namespace)
    assert_allclose(elementwise(namespace["sinh"])([0.5, 2]), np.sinh([0.5, 2]))


@pytest.mark.slow
def test_second_process_compiles_nothing():
    code = """
import sklar
from numba.core.event import install_recorder
with install_recorder("numba:compile") as compilations:
    sklar.Gaussian(0.5).cdf([0.3, 0.6]), sklar.Galambos(2).h([[0.3, 0.6], [0, 0.6]])
print(len(compilations.buffer))
"""
    counts = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert int(counts[1]) == 0


def test_loop_fills_exactly_its_output_at_every_size():
    loop = compile_loop(inlined(lambda x, y, scale, z: (x - y) * scale / z), "psv")
    for size in range(50):
        pairs, z = np.arange(2.0 * size).reshape(size, 2) ** 2, np.arange(1.0, size + 1)
        padded = np.full(size + 2, -7.0)
        assert not loop(padded[1:-1], (pairs.ravel(), 2.0, z))
        assert_array_equal(padded, [-7, *((pairs[:, 0] - pairs[:, 1]) * 2 / z), -7])
        z[-1:] = np.nan
        assert loop(padded[1:-1], (pairs.ravel(), 2.0, z)) == (size > 0)


def test_value_does_not_depend_on_its_position_or_the_size():
    x = np.random.default_rng(0).random(101)
    assert_array_equal(log(x), [log(value) for value in x])


@pytest.mark.parametrize(
    "shapes", [[(2, 1500), (3, 1, 1)], [(1500,), (1,)], [(3, 1), (1500,)], [(1500,), (0, 1)]]
)
def test_batch_of_parameters_broadcasts_over_long_rows(shapes):
    rate, x = map(np.random.default_rng(0).random, shapes)
    assert_allclose(log1p_over(rate, x), np.log1p(rate * x) / rate, rtol=1e-14, strict=True)


def test_small_sample_command_does_not_import_numba(tmp_path):
    sklar.save(sklar.Gumbel(2), tmp_path / "model.json")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sklar",
        "sample",
        tmp_path / "model.json",
        "-n",
        "5",
    ]
    process = subprocess.run([*command, "--seed", "0"], capture_output=True, text=True, check=True)
    assert "llvmlite" not in process.stderr
    rows = np.loadtxt(process.stdout.splitlines()[1:], delimiter=",")
    assert_allclose(rows, sklar.Gumbel(2).sample(5, rng=0), rtol=1e-13)
