"""The vectorised generator against NumPy's SFC64 and against its target distributions."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from sklar.numerics.generator import STREAM_COUNT, VectorizedGenerator


def create_generator(seed=0):
    return VectorizedGenerator(np.random.PCG64(seed))


@pytest.mark.parametrize("stream", [0, 17, STREAM_COUNT - 1])
def test_each_stream_is_sfc64(stream):
    words = np.random.PCG64(0).random_raw(3 * STREAM_COUNT).reshape(3, -1)[:, stream]
    reference = np.random.SFC64()
    reference.state = reference.state | {"state": {"state": np.append(words, np.uint64(0))}}
    expected = ((reference.random_raw(100) >> 12) + 0.5) * 2.0**-52
    assert_array_equal(create_generator().random((100, STREAM_COUNT))[:, stream], expected)


@pytest.mark.parametrize(
    ("method", "arguments", "distribution"),
    [
        ("random", (), stats.uniform),
        ("standard_normal", (), stats.norm),
        ("standard_exponential", (), stats.expon),
        *(("standard_gamma", (shape,), stats.gamma(shape)) for shape in (0.5, 1.0, 3.7, 1e9, 1e25)),
    ],
)
def test_variates_are_independent_with_the_target_distribution(method, arguments, distribution):
    draw = partial(getattr(create_generator(), method), *arguments)
    values = np.concatenate([draw((2, 20_001)), draw((1, 20_001))])
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.001
    levels = distribution.cdf(values) - 0.5
    correlations = np.corrcoef([*levels, *levels**2])
    assert np.abs(correlations - np.eye(6)).max() < 0.03


@pytest.mark.parametrize("options", [{}, {"size": 5}, {"size": 5000, "dtype": np.float32}])
def test_other_calls_match_numpy(options):
    assert_array_equal(create_generator().random(**options), np.random.default_rng(0).random(**options))
