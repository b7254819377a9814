import numpy as np
import pytest
from scipy import signal

import sklar
from sklar import plots


def test_rank_autocorrelations_of_an_autoregression(ax):
    x = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=20_000))
    x[::7] = np.nan
    expected = 6 / np.pi * np.arcsin(0.6 ** np.arange(1, 11) / 2)
    np.testing.assert_allclose(sklar.serial_dependence(x).level[:, 0], expected, atol=0.03)
    bars = plots.serial(x, ax=ax).containers[0]
    np.testing.assert_allclose([bar.get_height() for bar in bars], expected, atol=0.03)


def test_volatility_clustering_affects_only_the_spread():
    rng = np.random.default_rng(1)
    x = rng.normal(size=2000) * np.repeat(rng.choice([1, 2], 40), 50)
    assert sklar.serial_dependence(x).dependent()[:, 0].tolist() == [False, True]


@pytest.mark.parametrize("kind", ["continuous", "missing", "counts"])
def test_independent_rows_are_rejected_at_the_nominal_rate(kind):
    rng = np.random.default_rng(2)
    x = rng.poisson(2, (200, 2000)) if kind == "counts" else rng.normal(size=(200, 2000))
    x = np.where(rng.random(x.shape) < 0.3 * (kind == "missing"), np.nan, x)
    np.testing.assert_allclose((sklar.serial_dependence(x).pvalues < 0.05).mean(axis=1), 0.05, atol=0.02)


def test_constant_and_missing_columns_are_not_flagged():
    result = sklar.serial_dependence(np.c_[np.ones(40), np.full(40, np.nan), np.arange(40) % 2])
    assert result.dependent().tolist() == [[False, False, True], [False, False, False]]


def test_invalid_input_raises():
    with pytest.raises(ValueError, match="at least 10 rows"):
        sklar.serial_dependence(np.ones((3, 2)))
    with pytest.raises(ValueError, match="lags must be"):
        sklar.serial_dependence(np.ones((30, 2)), lags=20)
