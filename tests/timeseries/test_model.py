"""Fitting tables of series, and the model's paths, risk, updates and files."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import sklar
from sklar.timeseries.correlation import DynamicCorrelation
from sklar.timeseries.filters import Autoregression, ColumnFilter, Transform
from sklar.timeseries.garch import Garch
from tests.timeseries.simulated import simulate_prices, simulate_returns

PRICES = simulate_prices(400)
FIT_OPTIONS = {"transform": "log-return", "copulas": "gaussian"}


@pytest.fixture(scope="module")
def series():
    return sklar.fit_time_series(PRICES, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def dynamic_model():
    return sklar.fit_time_series(PRICES[:380], dcc=True, **FIT_OPTIONS).model


def build_model(copula, garch=None, dcc=None):
    column = ColumnFilter(Transform(), Autoregression(0, [], []), garch or Garch(1, 1))
    innovations = sklar.Joint(copula, [stats.norm()] * copula.dim)
    return sklar.TimeSeriesModel([column] * copula.dim, innovations, dynamic_correlation=dcc)


def test_october_2008():
    from arch.data import nasdaq, sp500

    prices = pd.DataFrame({"sp500": sp500.load()["Adj Close"], "nasdaq": nasdaq.load()["Adj Close"]})
    prices = prices[:"2008-10-15"][-1001:]
    risk = sklar.fit_time_series(prices, transform="log-return").model.risk([-50, -50])
    assert risk.value_at_risk == pytest.approx(13.7, rel=0.07)  # from symmetric innovations
    assert "volatility clustering in sp500, nasdaq" in repr(sklar.fit(prices, **FIT_OPTIONS))


def test_sklar_fit_names_only_real_serial_dependence():
    def is_named(table):
        return any("serial dependence" in note for note in sklar.fit(table, copulas="gaussian").notes)

    returns = pd.DataFrame(simulate_returns(1000, alpha=0.08, beta=0.85)[0])
    shuffled = returns.sample(frac=1, random_state=0)
    dates = pd.bdate_range("2020", periods=1000)
    assert is_named(returns)
    assert is_named(shuffled.set_axis(dates[shuffled.index]))
    assert not is_named(shuffled.set_axis(dates))
    assert not is_named(returns.sort_values(0).reset_index(drop=True))


@pytest.mark.parametrize(
    "table",
    [
        PRICES[::-1],
        PRICES.sample(frac=1, random_state=0).reset_index().astype({"date": str}),
        pl.from_pandas(PRICES.reset_index()),
        PRICES.to_numpy() * 1e-7,
        PRICES.asfreq("D").assign(cash=1.0, comment="text"),
        PRICES.assign(year=1950 + np.arange(400) // 12)[::-1].reset_index(drop=True),
    ],
    ids=["newest first", "shuffled text dates", "polars", "scaled array", "padded weekends", "years"],
)
def test_equivalent_tables_give_the_same_paths(series, table):
    paths = sklar.fit_time_series(table, **FIT_OPTIONS).model.sample_paths(5, 3, rng=0)
    np.testing.assert_allclose(paths, series.model.sample_paths(5, 3, rng=0), atol=1e-6)


def test_percent_returns_give_the_risk_of_prices(series):
    model = sklar.fit_time_series(100 * np.log(PRICES).diff()[1:], copulas="gaussian").model
    expected = series.model.risk([-100, -50], n=2**13).value_at_risk
    assert model.risk({"b": -0.5, "a": -1}, n=2**13).value_at_risk == pytest.approx(expected, rel=1e-3)


def test_fit_recovers_volatility_and_risk_despite_missing_prices():
    returns, volatility = simulate_returns(2000, rng=3)
    prices = np.exp(returns.cumsum(axis=0) / 100)
    prices[np.random.default_rng(0).random(prices.shape) < 0.02] = np.nan
    fit = sklar.fit_time_series(prices, transform="log-return", copulas="student")
    assert np.median(np.abs(100 * fit.volatility / volatility[1:-1] - 1)) < 0.06
    scale = np.sqrt(volatility[-1] @ [[1, 0.6], [0.6, 1]] @ volatility[-1] * 5 / 7)
    assert fit.model.risk([-100, -100]).value_at_risk == pytest.approx(scale * stats.t(7).ppf(0.99), rel=0.1)


def test_horizon_risk_of_normal_steps_is_exact():
    risk = build_model(sklar.Gaussian(0.5)).risk([1, 2], 0.99, horizon=10)
    normal = stats.norm(0, np.sqrt(70))
    assert risk.value_at_risk == pytest.approx(normal.ppf(0.99), abs=4 * risk.value_at_risk_stderr)
    assert risk.expected_shortfall == pytest.approx(70 * normal.pdf(normal.ppf(0.99)) / 0.01, rel=0.02)


def test_path_variances_follow_the_garch_forecast():
    model = build_model(sklar.Gaussian(0.5), Garch(4, 0.1, 0.05, 0.1, 0.8))
    variances = model.sample_paths(40_000, 8, rng=0).var(axis=0)[:, 0]
    np.testing.assert_allclose(variances, 1 + 3 * 0.9 ** np.arange(8), rtol=0.04)


def test_risk_agrees_with_paths_and_takes_a_loss_function(series):
    risk = series.model.risk([-1, -1], 0.95, 5, n=2**15)
    losses = -series.model.sample_paths(30_000, 5, rng=0).sum(axis=(1, 2))
    assert risk.value_at_risk == pytest.approx(np.quantile(losses, 0.95), rel=0.04)
    with joblib.parallel_config(n_jobs=1):
        same = series.model.risk(level=0.95, horizon=5, n=2**15, loss=lambda sums: -sums["a"] - sums["b"])
    assert same.value_at_risk == pytest.approx(risk.value_at_risk)


def test_shortfall_is_infinite_if_the_innovations_have_no_mean():
    model = build_model(sklar.Gaussian(0.5))
    model = replace(model, innovations=sklar.Joint(sklar.Gaussian(0.5), [stats.cauchy(), stats.norm()]))
    assert model.risk(n=2**13).expected_shortfall == np.inf
    assert model.risk([0, 1], n=2**13).expected_shortfall < 3


def test_stress_moves_other_columns_and_later_steps():
    model = build_model(sklar.Gaussian(0.5), Garch(1, 0.1, 0.1, 0, 0.8))
    paths = model.sample_paths(20_000, 3, rng=0, given=[{0: -4}, None, {0: (None, -2)}])
    assert (paths[:, 0, 0] == -4).all()
    assert (paths[:, 0, 1].mean(), paths[:, 0, 1].var()) == pytest.approx((-2, 0.75), abs=0.03)
    assert paths[:, 1, 0].var() == pytest.approx(0.1 + 0.1 * 16 + 0.8, rel=0.04)
    assert paths[:, 2, 0].max() <= -2
    assert paths[:, 2, 1].mean() < -0.8


def test_levels_continue_from_the_last_price(series):
    changes, levels = (series.model.sample_paths(4, 3, rng=0, levels=flag) for flag in (False, True))
    np.testing.assert_allclose(levels, PRICES.iloc[-1].to_numpy() * np.exp(changes.cumsum(axis=1)))


def test_update_applies_the_recursion_and_keeps_the_parameters(series):
    old = series.model.filters[0]
    new = series.model.update({"b": np.nan, "a": 0.9 * PRICES["a"].iloc[-1]}).filters[0]
    garch, shock = old.garch, np.log(0.9) - old.mean.intercept
    expected = garch.omega + (garch.alpha + garch.gamma) * shock**2 + garch.beta * garch.variance
    assert new.garch.variance == pytest.approx(expected)
    assert replace(new.garch, variance=garch.variance) == garch


def test_updates_row_by_row_equal_one_update(dynamic_model):
    rows = PRICES[380:].copy()
    rows.iloc[3:6, 0] = rows.iloc[5:7, 1] = np.nan
    model = dynamic_model
    for _, row in rows.iterrows():
        model = model.update(row)
    batch = dynamic_model.update(pl.from_pandas(rows[::-1].reset_index()))
    assert model.last_date == batch.last_date == PRICES.index[-1]
    np.testing.assert_allclose(model.sample_paths(5, 3, rng=0), batch.sample_paths(5, 3, rng=0), atol=1e-12)


def test_update_applies_the_missing_codes_of_the_fit(tmp_path):
    returns = 100 * np.log(PRICES["a"]).diff()[1:]
    sklar.save(sklar.fit_time_series(returns, missing=-999).model, tmp_path / "model.json")
    model = sklar.load(tmp_path / "model.json")
    assert model.update({"a": -999}) == model.update([-999]) == model.update({"a": np.nan})


def test_saved_model_is_equal(dynamic_model, tmp_path):
    sklar.save(dynamic_model, tmp_path / "model.json")
    assert sklar.load(tmp_path / "model.json") == dynamic_model


def test_dcc_parameters_are_recovered():
    dcc = sklar.fit_time_series(
        simulate_returns(2000, 3, dcc=(0.04, 0.94))[0], dcc=True
    ).model.dynamic_correlation
    assert (dcc.a, dcc.b) == pytest.approx((0.04, 0.94), abs=0.015)


def test_dcc_paths_match_a_recursion_with_one_matrix_per_path():
    copula, start = sklar.Gaussian(0.1, dim=3), 0.8 + 0.2 * np.eye(3)
    paths = build_model(copula, dcc=DynamicCorrelation(0.3, 0.6, start)).sample_paths(30_000, 6, rng=0)
    rng, states, expected = np.random.default_rng(1), np.tile(start, (len(paths), 1, 1)), np.empty_like(paths)
    for step in range(6):
        normal = np.matvec(np.linalg.cholesky(states), rng.normal(size=(len(paths), 3)))
        expected[:, step] = z = normal / np.sqrt(np.diagonal(states, axis1=1, axis2=2))
        states = 0.1 * copula.corr + 0.3 * z[:, :, None] * z[:, None] + 0.6 * states
    products, expected_products = (x[..., 0] * x[..., 2] for x in (paths, expected))
    np.testing.assert_allclose(products.mean(axis=0), expected_products.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(np.corrcoef(products.T), np.corrcoef(expected_products.T), atol=0.035)


def test_an_unadjusted_split_is_named():
    prices = PRICES["a"].where(PRICES.index < "2016-03-01", PRICES["a"] / 10)
    assert "standard deviations at 2016-03-01" in repr(sklar.fit_time_series(prices, transform="log-return"))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PRICES, {"transform": None}, "unit root"),
        (PRICES[:9], {"transform": None}, "needs at least 50"),
        (PRICES[:30], {}, "needs at least 50"),
        (pd.concat([PRICES, PRICES[5:6]]), {}, "2015-01-08 occurs more than once"),
        (PRICES - 100, {}, "positive values"),
        (PRICES.assign(b=np.exp(np.arange(400) / 1e4)), {}, "'b' is constant"),
        (PRICES, {"variance": "egarch"}, "variance must be"),
        (PRICES, {"seasonal_periods": 1}, "seasonal_periods must"),
        (PRICES, {"columns": ["z"]}, "columns names 'z'"),
        (PRICES, {"dcc": True, "copulas": "clayton"}, "dcc needs"),
    ],
)
def test_invalid_fit_is_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_time_series(table, **FIT_OPTIONS | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.update(PRICES[-3:]), "pass only later"),
        (lambda model: model.update({"a": 1}), "lacks the column 'b'"),
        (lambda model: model.sample_paths(5, 0), "horizon"),
        (lambda model: model.sample_paths(5, 1, given=[None, {"a": 0}]), "2 steps"),
        (lambda model: model.sample_paths(5, 2, given={"a": [0.1, 0.2]}), "one mapping per step"),
        (lambda model: model.risk({"z": 1}), "weights names 'z'"),
        (lambda model: model.risk(level=99), "level"),
        (lambda model: model.risk(n=100), "exceedances"),
    ],
)
def test_invalid_query_is_refused(series, call, message):
    with pytest.raises(ValueError, match=message):
        call(series.model)
