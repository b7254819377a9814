"""Paths of counts and of non-negative quantities, and gaps between dates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import sklar
from sklar.timeseries.correlation import CensoredRows, DynamicCorrelation
from sklar.timeseries.garch import Garch
from sklar.timeseries.support import compute_truncated_quantiles
from sklar.timeseries.time_grid import TimeGrid

SIMPLE = {"max_order": 1, "variance": "constant", "seasonal_periods": ()}
NOISE = np.random.default_rng(0).standard_normal((1500, 2)) @ np.array([[1, 0.8], [0, 0.6]])
LATENT = signal.lfilter([0.8], [1, -0.6], NOISE, axis=0)
RAIN = np.maximum(LATENT - 0.3, 0) ** 2


@pytest.fixture(scope="module")
def rain_model():
    return sklar.fit_time_series(RAIN[:, 0], **SIMPLE).model


@pytest.mark.parametrize(
    "to_values",
    [
        lambda z: stats.poisson(0.7).cdf(range(20)).searchsorted(stats.norm.cdf(z)),
        lambda z: np.maximum(z - 0.3, 0) ** 2,
        lambda z: (z + 2.5) ** 2,
    ],
    ids=["counts", "rain", "positive"],
)
def test_paths_keep_the_support_and_the_distribution(to_values):
    model = sklar.fit_time_series(to_values(LATENT[:, 0]), **SIMPLE).model
    paths = model.sample_paths(4000, 15, rng=0)[:, -2:, 0]
    expected = to_values(signal.lfilter([0.8], [1, -0.6], np.random.default_rng(1).standard_normal(100_000)))
    assert paths.min() >= 0
    assert (paths % 1 == 0).all() == (expected % 1 == 0).all()
    assert np.mean(paths == 0) == pytest.approx(np.mean(expected == 0), abs=0.04)
    assert paths.mean() == pytest.approx(expected.mean(), rel=0.15)
    assert np.corrcoef(paths.T)[0, 1] == pytest.approx(pd.Series(expected).autocorr(), abs=0.1)


@pytest.mark.parametrize(
    "to_values",
    [np.exp, lambda z: stats.gamma(0.7).ppf(np.maximum(stats.norm.cdf(z) - 0.6, 0) / 0.4)],
    ids=["lognormal", "rain"],
)
def test_skewed_series_have_the_true_forecasts_and_the_sample_quantiles(to_values):
    latent = signal.lfilter([0.6], [1, -0.8], np.random.default_rng(2).standard_normal(3000))
    model, levels = sklar.fit_time_series(to_values(latent)).model, np.array([0.9, 0.99])
    paths = model.sample_paths(2000, 60, rng=0)[:, 20:]
    assert np.quantile(paths, levels) == pytest.approx(np.quantile(to_values(latent), levels), rel=0.1)
    forecast = model.update(to_values(np.ones(12))).sample_paths(20_000, rng=0)
    expected = to_values(0.8 + 0.6 * stats.norm.ppf(levels))
    assert np.quantile(forecast, levels) == pytest.approx(expected, rel=0.1)


def test_rain_that_is_no_gaussian_autoregression_keeps_its_quantiles():
    rng = np.random.default_rng(0)
    is_wet = LATENT[:, 0] > 0  # spells persist, but amounts are independent
    rain = is_wet * rng.gamma(0.8, 6, is_wet.size)
    paths = sklar.fit_time_series(rain).model.sample_paths(2000, 60, rng=0)[:, 10:]
    assert np.quantile(paths, [0.9, 0.99]) == pytest.approx(np.quantile(rain, [0.9, 0.99]), rel=0.1)


def test_normalization_keeps_separate_seasonal_levels_apart():
    is_weekend = np.arange(714) % 7 >= 5
    sales = np.where(is_weekend, 10, 100) * np.exp(0.05 * NOISE[:714, 0])
    paths = sklar.fit_time_series(sales[:700]).model.sample_paths(1000, 14, rng=0)[..., 0]
    expected = np.where(is_weekend[700:], 10, 100) * np.exp(0.05 * stats.norm.ppf([[0.05], [0.95]]))
    np.testing.assert_allclose(np.quantile(paths, [0.05, 0.95], axis=0), expected, rtol=0.05)


def test_expected_products_of_a_censored_row_match_the_truncated_normal():
    rows = CensoredRows(np.array([[stats.norm.cdf(-0.3), stats.norm.cdf(-1)]]), np.array([[True, False]]))
    copula = sklar.Gaussian(0.6)
    ((products, _),) = DynamicCorrelation(0.1, 0.8, copula.corr).generate_steps(rows, copula)
    score = stats.truncnorm(-np.inf, 0.3 / 0.8, -0.6, 0.8)
    np.testing.assert_allclose(products, [[score.moment(2), -score.mean()], [-score.mean(), 1]])


def test_dcc_of_censored_columns_follows_their_latent_correlation():
    signs = np.where(np.arange(600) // 100 % 2, 1, -1)  # the correlation alternates, and ends at 0.8
    rain = np.maximum(NOISE[:600] * np.c_[np.ones(600), signs], 0) ** 2
    model = sklar.fit_time_series(rain, dcc=True, copulas=["gaussian"], **SIMPLE).model
    assert model.copula.rho == pytest.approx(0.8, abs=0.2)


def test_censored_columns_keep_their_latent_dependence():
    model = sklar.fit_time_series(RAIN[:600], copulas=["gaussian"], **SIMPLE).model
    assert model.copula.rho == pytest.approx(0.8, abs=0.06)
    assert model.filters[0].mean.coefficients[0] == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("transform", ["diff", "log-return"])
def test_levels_of_transformed_counts_are_counts(transform):
    counts = np.round(1 + 3 * np.abs(NOISE[:200, 0].cumsum()))
    model = sklar.fit_time_series(counts, transform=transform, **SIMPLE).model
    levels = model.sample_paths(200, 100, rng=0, levels=True)
    assert levels.min() >= 0
    assert (levels % 1 == 0).all()
    if transform == "diff":
        np.testing.assert_array_equal(counts[-1] + model.sample_paths(200, 100, rng=0).cumsum(axis=1), levels)


def test_a_dry_day_is_a_condition_and_a_negative_one_is_refused(rain_model):
    dry, wet = (rain_model.sample_paths(1000, 2, rng=0, given={0: value}) for value in (0, 2))
    assert (dry[:, 0] == 0).all()
    assert np.mean(dry[:, 1] == 0) == pytest.approx(np.mean(RAIN[1:, 0][RAIN[:-1, 0] == 0] == 0), abs=0.05)
    assert np.mean(wet[:, 1] == 0) < 0.3
    with pytest.raises(ValueError, match="non-negative"):
        rain_model.sample_paths(1, given={0: -1})


def test_updates_with_zeros_do_not_depend_on_batching(rain_model, tmp_path):
    rows = np.array([0, 0, 1.5, 0, 0, 0])
    whole, split = rain_model.update(rows), rain_model.update(rows[:4]).update(rows[4:])
    assert whole.filters[0].mean.lags == pytest.approx(split.filters[0].mean.lags, abs=1e-7)
    assert not rain_model.update([-1.0]).filters[0].support.is_nonnegative
    sklar.save(whole, tmp_path / "model.json")
    assert sklar.load(tmp_path / "model.json") == whole


def test_backtest_of_counts_forecasts_counts():
    counts = np.random.default_rng(0).poisson(3, 210)
    result = sklar.backtest_risk(counts, level=0.95, window=200, **SIMPLE)
    assert set(result.value_at_risk) <= {stats.poisson(3).ppf(0.95), 7}


def test_truncated_quantiles_match_scipy():
    lower, upper, uniforms = np.array([-np.inf, -1, 40]), np.array([-50, 2, 41]), np.full(3, 0.3)
    quantiles = compute_truncated_quantiles(uniforms, np.zeros(3), 1.0, lower, upper)
    np.testing.assert_allclose(quantiles, stats.truncnorm.ppf(uniforms, lower, upper))


@pytest.mark.parametrize(
    ("frequency", "absent_count"), [("B", 30), ("D", 2), ("h", 5), ("MS", 1), ("D", 300)]
)
def test_absent_dates_equal_empty_rows(frequency, absent_count):
    dates = pd.date_range("2001-01-01", periods=200 + absent_count, freq=frequency)
    prices = pd.Series(np.exp(NOISE[: dates.size, 0].cumsum() / 100), dates)
    prices.iloc[150 : 150 + absent_count] = np.nan
    options = SIMPLE | {"transform": "log-return"}
    empty, absent = (sklar.fit_time_series(table, **options) for table in (prices, prices.dropna()))
    assert absent.model.filters == empty.model.filters
    assert absent.data.index.equals(prices.dropna().index[1:])
    earlier = sklar.fit_time_series(prices[:150], **options).model
    earlier = replace(earlier, filters=[replace(earlier.filters[0], garch=Garch(1, 0.1, 0.1, 0, 0.8))])
    rows = prices[150 : 151 + absent_count]
    assert earlier.update(rows.dropna()) == earlier.update(rows)


def test_closures_are_single_steps():
    hours = pd.date_range("2024-01-01", periods=2000, freq="h", tz="Europe/Paris")
    weekday_hours = hours[hours.day_of_week < 5]
    trading_hours = weekday_hours[(weekday_hours.hour > 8) & (weekday_hours.hour < 17)]
    holidays = pd.bdate_range("2024-01-01", periods=300).delete([20, 100, 101, 102, 103])
    for dates in (
        weekday_hours,
        trading_hours,
        holidays,
        pd.date_range("2024-03-01", periods=2000, freq="h", tz="CET"),
    ):
        assert TimeGrid.from_dates(dates).advance(dates, dates.size)[0].times.size == dates.size
    gapped = trading_hours[trading_hours.month != 2]
    steps, _ = TimeGrid.from_dates(gapped).advance(gapped, gapped.size)
    assert steps.times.size == pytest.approx(trading_hours.size, rel=0.05)


@pytest.mark.parametrize(
    ("to_levels", "maximum"),
    [(lambda z: 1.0 * (z > 0), 1), (lambda z: np.minimum(85 + 12 * z, 100).round(1), 100)],
    ids=["flag", "percentage"],
)
def test_paths_reach_an_upper_limit_as_often_as_the_data(to_levels, maximum):
    levels = to_levels(LATENT[:, 0])
    paths = sklar.fit_time_series(levels, **SIMPLE).model.sample_paths(4000, 15, rng=0)[:, -1]
    assert paths.max() == maximum
    assert np.mean(paths == maximum) == pytest.approx(np.mean(levels == maximum), abs=0.04)
