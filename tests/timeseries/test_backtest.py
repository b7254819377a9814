"""Rolling forecasts, their tests, the plots and the commands."""

import json
import shlex

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import stats

import sklar
from sklar.cli import main
from sklar.timeseries import backtest_statistics as statistics
from tests.timeseries.simulated import simulate_prices

PRICES, WEIGHTS = simulate_prices(381), {"a": -60, "b": -40}
MODEL_OPTIONS = {"transform": "log-return", "copulas": "gaussian"}
OPTIONS = MODEL_OPTIONS | {"level": 0.95, "window": 300, "refit_interval": 40}


@pytest.fixture(scope="module")
def result():
    return sklar.backtest_risk(PRICES, WEIGHTS, **OPTIONS)


def test_losses_and_scores_match_their_definitions(result):
    losses = np.log(PRICES).diff() @ pd.Series(WEIGHTS)
    pd.testing.assert_series_equal(result.loss, losses[301:], check_freq=False)
    assert result.historical_value_at_risk.iloc[7] == pytest.approx(losses[8:308].quantile(0.95))
    errors = result.loss - result.value_at_risk
    assert result.pinball_loss == pytest.approx(np.maximum(0.95 * errors, -0.05 * errors).mean())
    assert (result.expected_shortfall > result.value_at_risk).all()
    assert len(json.loads(json.dumps(result.to_dict()))["value_at_risk"]) == 80


@pytest.mark.parametrize("dcc", [False, True])
def test_forecast_equals_the_risk_of_the_updated_model(dcc):
    forecasts = sklar.backtest_risk(PRICES[:311], WEIGHTS, dcc=dcc, **OPTIONS).to_frame().iloc[-1]
    model = sklar.fit_time_series(PRICES[:301], dcc=dcc, **MODEL_OPTIONS).model.update(PRICES[301:310])
    risk = model.risk(WEIGHTS, 0.95, n=2**15)
    assert forecasts["value_at_risk"] == pytest.approx(risk.value_at_risk, rel=0.01)
    assert forecasts["expected_shortfall"] == pytest.approx(risk.expected_shortfall, rel=0.01)


def test_forecasts_use_no_later_row_on_any_number_of_workers(result):
    changed = PRICES[:360].copy()
    changed.iloc[350:] *= 0.8
    changed.iloc[355, 0] = np.nan
    with joblib.parallel_config(n_jobs=1):
        other = sklar.backtest_risk(changed[::-1], WEIGHTS, **OPTIONS)
    np.testing.assert_allclose(other.value_at_risk[:50], result.value_at_risk[:50], rtol=1e-12)
    assert other.value_at_risk.iloc[50] > 2 * result.value_at_risk.iloc[50]
    assert other.loss.isna().sum() == 2
    assert np.isfinite([*other.value_at_risk, other.pinball_loss, *other.conditional_coverage]).all()


def test_coverage_tests_equal_g_tests():
    exceedances = np.random.default_rng(0).random(500) < 0.08
    count = exceedances.sum()
    expected = stats.power_divergence([count, 500 - count], [25, 475], lambda_=0)
    assert statistics.run_kupiec_test(exceedances, 0.95) == pytest.approx(tuple(expected))
    expected = stats.chi2_contingency(pd.crosstab(exceedances[:-1], exceedances[1:]), False, lambda_=0)
    assert statistics.run_independence_test(exceedances, np.ones(500, bool)) == pytest.approx(expected[:2])
    assert statistics.run_independence_test(np.zeros(9, bool), np.ones(9, bool)) == (0, 1)


def test_basel_zones_of_250_days():
    zones = [statistics.classify_traffic_light(count, 250, 0.99) for count in (0, 4, 5, 9, 10)]
    assert zones == ["green", "green", "yellow", "yellow", "red"]


@pytest.mark.parametrize(("tail_factor", "is_rejected"), [(1, False), (3, True)])
def test_shortfall_test_detects_a_heavier_tail_beyond_a_right_quantile(tail_factor, is_rejected):
    losses = np.random.default_rng(0).normal(size=1200)
    excess = np.maximum(losses[800:] - stats.norm.ppf(0.95), 0)
    losses[800:] += (tail_factor - 1) * excess
    result = sklar.backtest_risk(losses, level=0.95, window=800, refit_interval=400, variance="constant")
    assert isinstance(result.value_at_risk, np.ndarray)
    assert result.kupiec.pvalue > 0.01
    assert (result.shortfall_test.pvalue < 0.01) == is_rejected


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PRICES, {"window": 380}, "lower window"),
        (PRICES, {"level": 95}, "level"),
        (PRICES, {"refit_interval": 0}, "refit_interval"),
        (PRICES.assign(b=PRICES["b"][280:]), {}, "window before 2016-02-26: Column 'b' has 20 values"),
    ],
)
def test_invalid_backtest_is_refused(table, options, message):
    with pytest.raises(ValueError, match=message):
        sklar.backtest_risk(table, WEIGHTS, **OPTIONS | options)


def test_plots_show_the_forecasts(result):
    ax = sklar.plots.backtest(result, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), result.loss[result.exceedances])
    series = sklar.fit_time_series(PRICES, **MODEL_OPTIONS)
    observed, median = sklar.plots.fan(series, 5, column="b", ax=Figure().subplots()).lines
    np.testing.assert_array_equal(observed.get_ydata(), PRICES["b"][-30:])
    np.testing.assert_allclose(median.get_ydata(), PRICES["b"].iloc[-1], rtol=0.02)


def run_command(command, exit_code=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def read_value_at_risk(command):
    return json.loads(run_command(f"{command} --json"))["tables"][0]["rows"][0]["value at risk"]


def test_commands_match_the_library(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"all": PRICES, "old": PRICES[:-1], "new": PRICES[-1:]}.items():
        rows.to_csv(f"{name}.csv")
    run_command(
        "fit old.csv --transform log-return --time-series --columns b,a --copula gaussian --model m.json"
    )
    run_command("update m.json new.csv --model m.json")
    model = sklar.load("m.json")
    assert (model.names, model.last_date) == (("b", "a"), PRICES.index[-1])
    expected = model.risk(WEIGHTS, horizon=2, given=[None, {"a": (None, 0)}], n=8192).value_at_risk
    assert (
        read_value_at_risk("risk m.json --weights a=-60,b=-40 --horizon 2 --given a=:0@2 -n 8192") == expected
    )
    run_command("paths m.json -n 3 --horizon 2 --seed 0 --levels -o paths.csv")
    paths = pd.read_csv("paths.csv", index_col=["path", "step"])
    np.testing.assert_allclose(paths, model.sample_paths(3, 2, rng=0, levels=True).reshape(6, 2))
    options = "--transform log-return --copula gaussian --level 0.95 --window 300 --refit-interval 40"
    run_command(f"backtest all.csv --weights=-60,-40 {options} -o forecasts.csv")
    np.testing.assert_allclose(pd.read_csv("forecasts.csv", index_col="date"), result.to_frame(), rtol=1e-4)
    assert "need --time-series" in run_command("fit all.csv --dcc", 2)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (
            sklar.Joint(sklar.Gaussian(0.6), [stats.norm()] * 2, ["a", "b"]),
            "--weights b=1 --given a=2",
            3.061,
        ),
        (sklar.Comonotone(), "--weights x1=1,x2=2", 2.97),
        (sklar.margins.as_margin(stats.norm()), "", 2.326),
    ],
)
def test_risk_command_accepts_models_of_independent_rows(model, options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sklar.save(model, "m.json")
    assert read_value_at_risk(f"risk m.json -n 16384 {options}") == pytest.approx(expected, rel=0.01)
    assert "needs a model from sklar fit --time-series" in run_command("risk m.json --horizon 2", 1)
    assert "needs a model from sklar fit --time-series" in run_command("paths m.json", 1)
