"""The selection and estimation of one column's filter, against arch and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, signal, stats

import sklar
from sklar.timeseries.garch import fit_garch
from sklar.timeseries.skew_student import SkewStudent
from tests.timeseries.simulated import GJR_PARAMETERS, simulate_returns

TIMES = np.arange(1100)
NOISE = np.random.default_rng(0).normal(size=TIMES.size)


def fit_filter(values, **options):
    return sklar.fit_time_series(values, **options).model.filters[0]


def test_gjr_estimates_and_forecast_match_arch():
    from arch import arch_model

    returns = simulate_returns(2000, dim=1)[0][:, 0]
    reference = arch_model(returns, mean="zero", o=1, dist="t").fit(disp="off")
    initial = fit_garch(returns)
    variances, final = initial.filter_shocks(returns)
    estimates = [getattr(initial, name) for name in GJR_PARAMETERS]
    np.testing.assert_allclose(estimates, reference.params[:4], atol=2e-3)
    np.testing.assert_allclose(variances[100:], reference.conditional_volatility[100:] ** 2, rtol=0.01)
    assert final.variance == pytest.approx(reference.forecast().variance.iloc[-1, 0], rel=0.01)


def test_short_memory_maximum_is_found(shared_data):
    returns = pd.read_csv(shared_data / "rdj.csv")["INTC"].to_numpy()[150:1150]
    garch = fit_garch(returns - returns.mean())
    assert (garch.gamma, garch.beta) == pytest.approx((0.18, 0.76), abs=0.03)  # arch's estimates


def test_white_noise_rarely_gets_a_dynamic_filter():
    # Over 150 seeds the two rates are 14% and 2%.
    filters = [fit_filter(values) for values in np.random.default_rng(1).normal(size=(15, 300))]
    assert sum(f.garch.name != "constant" for f in filters) <= 3
    assert sum(bool(f.mean.order or f.mean.seasonality.periods or f.log_scale.periods) for f in filters) <= 2


def test_autoregression_forecasts_its_mean_and_spread():
    values = 5 + signal.lfilter([1], [1, -0.5, 0.3], NOISE)
    model = sklar.fit_time_series(values).model
    np.testing.assert_allclose(model.filters[0].mean.coefficients, [0.5, -0.3], atol=0.06)
    paths = model.sample_paths(20_000, 2, rng=0)[..., 0]
    assert paths[:, 0].mean() == pytest.approx(4 + 0.5 * values[-1] - 0.3 * values[-2], abs=0.15)
    np.testing.assert_allclose(paths.std(axis=0), [1, np.sqrt(1.25)], rtol=0.08)


@pytest.mark.parametrize(
    ("index", "period"),
    [
        (pd.date_range("2001", periods=TIMES.size, freq="D"), 365.25),
        (pd.date_range("2001", periods=TIMES.size, freq="h"), 24),
        (pd.bdate_range("2001", periods=TIMES.size), 5),
        (pd.period_range("1901", periods=TIMES.size, freq="M"), 12),
        (None, 9),
    ],
)
def test_seasonal_mean_continues_into_the_paths(index, period):
    def compute_cycle(times):
        return 10 * np.sin(2 * np.pi * times / period + 1)

    series = pd.Series(compute_cycle(TIMES) + signal.lfilter([1], [1, -0.5], NOISE), index)
    # Absent dates must not shift the phase.
    model = sklar.fit_time_series(series if index is None else series.drop(index[300:303])).model
    assert model.filters[0].mean.seasonality.periods == (period,)
    means = model.sample_paths(2000, 30, rng=0)[:, 5:, 0].mean(axis=0)
    np.testing.assert_allclose(means, compute_cycle(TIMES.size + np.arange(5, 30)), atol=0.5)


def test_seasonal_scale_continues_into_the_paths():
    scales = np.tile([1, 1, 1, 1, 1, 3, 3], 160)
    paths = sklar.fit_time_series(NOISE * scales[: TIMES.size]).model.sample_paths(4000, 14, rng=0)
    np.testing.assert_allclose(paths.std(axis=0)[:, 0], scales[TIMES.size :][:14], rtol=0.2)


def test_options_fix_the_filter():
    fitted = fit_filter(NOISE[:300], variance="garch", seasonal_periods=[6.5], max_order=0)
    assert (fitted.garch.name, fitted.mean.seasonality.periods, fitted.mean.order) == ("GARCH", (6.5,), 0)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(2.1, 100), st.floats(-0.9, 0.9), st.floats(-12, -0.5))
def test_skew_student_functions_agree(df, skew, log_probability):
    margin, probability = SkewStudent(df, skew, 0.3, 2.0), 10**log_probability
    assert margin.cdf(margin.ppf(probability)) == pytest.approx(probability, rel=1e-8)
    assert margin.sf(margin.isf(probability)) == pytest.approx(probability, rel=1e-8)
    assert margin.cdf(0.3) == pytest.approx((1 - skew) / 2)
    assert margin.cdf(1) - margin.cdf(-1) == pytest.approx(integrate.quad(margin.pdf, -1, 1, points=[0.3])[0])


def test_skew_student_extends_student_and_is_recovered():
    x = np.linspace(-9, 9, 7)
    np.testing.assert_allclose(SkewStudent(4, 0, 1, 2).logpdf(x), stats.t(4, 1, 2).logpdf(x))
    fitted = SkewStudent.fit(SkewStudent(5, -0.3).sample(8000, rng=0))
    assert (1 / fitted.df, fitted.skew) == pytest.approx((0.2, -0.3), abs=0.035)


def test_innovations_that_no_skewed_t_fits_get_a_semiparametric_margin():
    values = NOISE + 6 * np.random.default_rng(1).integers(2, size=NOISE.size)
    assert sklar.fit_time_series(values).margins[0].family == "semiparametric"
