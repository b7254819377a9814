"""Block maxima and threshold exceedances."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import stats

import sklar

DAYS = pd.date_range("2000-07-01", "2019-12-31")
FLOW = pd.Series(np.random.default_rng(0).exponential(size=len(DAYS)), DAYS, name="flow")


@pytest.mark.parametrize("shape", [-0.3, 0, 0.3, 0.8])
@pytest.mark.parametrize("seed", range(3))
def test_block_maxima_reach_the_maximum_likelihood(shape, seed):
    maxima = stats.genextreme(-shape, 1e4, 20).rvs(40, random_state=seed)
    fit = sklar.fit_block_maxima(maxima)
    reference = stats.genextreme.fit(maxima, -shape, loc=1e4, scale=20)
    assert (
        stats.genextreme(**fit.model.params).logpdf(maxima).sum()
        > -stats.genextreme.nnlf(reference, maxima) - 1e-4
    )
    assert fit.params["shape"] == pytest.approx(-reference[0], abs=0.01)


def test_exceedances_have_the_asymptotic_standard_errors_and_return_level():
    count = 4000
    fit = sklar.fit_exceedances(
        stats.genpareto(0.2, 65, 30).ppf((np.arange(count) + 0.5) / count), 65, years=1000
    )
    assert fit.params == pytest.approx({"shape": 0.2, "scale": 30}, rel=0.02)
    assert fit.stderr == pytest.approx(
        {"shape": 1.2 / count**0.5, "scale": 30 * (2.4 / count) ** 0.5}, rel=0.03
    )
    level = fit.compute_interval(lambda model: model.margin.isf(0.01 / model.events_per_year), replicates=39)
    assert level.lower < 65 + 30 / 0.2 * (400**0.2 - 1) < level.upper < 1.2 * level.estimate


def test_incomplete_blocks_are_omitted_and_periods_invert_levels():
    fit = sklar.fit_block_maxima(FLOW)
    assert fit.events.tolist() == FLOW["2001":].groupby(lambda day: day.year).max().tolist()
    assert "omitted: 2000" in repr(fit)
    assert fit.return_period(fit.return_level([10, 100]).estimate).estimate == pytest.approx([10, 100])
    assert sklar.fit_block_maxima(FLOW.to_numpy(), "M", dates=DAYS).events_per_year == 12
    assert (
        sklar.plots.return_levels(fit, ax=Figure().subplots()).lines[-1].get_ydata().max() == fit.events.max()
    )


def test_rate_excludes_missing_values():
    fit = sklar.fit_exceedances(FLOW.where(DAYS.year >= 2010), 5)
    assert fit.events_per_year == pytest.approx(len(fit.events) / 10, rel=1e-3)


def test_rate_excludes_years_without_rows_only_in_a_regular_record():
    fit = sklar.fit_exceedances(FLOW[(DAYS.year < 2005) | (DAYS.year > 2014)], 5)
    assert fit.events_per_year == pytest.approx(len(fit.events) / 9.5, rel=1e-3)
    peaks = FLOW[FLOW > 6]
    mean_interval = np.diff(peaks.index.to_numpy()).mean() / np.timedelta64(1, "D")
    assert sklar.fit_exceedances(peaks, 6).events_per_year == pytest.approx(365.2425 / mean_interval)


@pytest.mark.parametrize(
    ("data", "dates"),
    [
        (FLOW.set_axis(DAYS.astype(str)), None),
        (FLOW.set_axis(DAYS.date), None),
        (FLOW.to_period("D"), None),
        (pl.DataFrame({"date": DAYS.to_numpy(), "flow": FLOW.to_numpy()}), None),
        (FLOW.to_numpy(), DAYS.strftime("%d/%m/%Y")),
        (FLOW.to_numpy(), DAYS.tz_localize("Asia/Tokyo")),
    ],
    ids=["text index", "date objects", "periods", "polars column", "day-first text", "time zone"],
)
def test_dates_of_any_type_give_the_same_maxima(data, dates):
    maxima = sklar.extract_block_maxima(data, "M", dates=dates)
    assert np.ravel(maxima).tolist() == FLOW.resample("ME").max().tolist()


@pytest.mark.parametrize(
    ("separation", "rows"), [(0, [1, 2, 4, 8]), (1, [2, 4, 8]), (2, [4, 8]), ("48h", [4, 8])]
)
def test_peaks_are_the_rows_of_cluster_maxima(separation, rows):
    table = pd.DataFrame({"row": range(9), "x": [0, 2, 3, 0, 4, 0, np.nan, 1, 2]}, DAYS[:9])
    assert sklar.extract_peaks(table, 1, separation, column="x")["row"].tolist() == rows


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.fit_exceedances(FLOW.to_numpy(), 5), "years="),
        (lambda: sklar.fit_exceedances(FLOW, 500), "0 distinct peaks"),
        (lambda: sklar.fit_exceedances(FLOW, 5).return_period(4), "at least 5"),
        (lambda: sklar.fit_block_maxima(FLOW.to_numpy(), "Y"), "needs an index of dates"),
        (lambda: sklar.fit_block_maxima(FLOW.to_frame()), "one series"),
        (lambda: sklar.fit_block_maxima(FLOW).return_level(1), "longer than"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
