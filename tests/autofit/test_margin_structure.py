"""Heaps, steps, bounds, outliers and disclosure in automatic margins."""

import re

import numpy as np
import pandas as pd
import pytest

import sklar
from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.inference.margin_fit.outliers import detect_outliers
from sklar.schema.column import Column
from sklar.schema.frequency_table import FrequencyTable
from sklar.schema.specification import ColumnSchema

DAY, MONDAY = 86_400, 1_704_067_200


def fit_with_schema(values, family=None, **fields):
    return fit_column_margin(
        Column("x", np.asarray(values, float), schema=ColumnSchema("x", **fields)), family
    )


def sample_heaped_prices(rng, size):
    steps = rng.choice([1, 100, 5000], size, p=[0.2, 0.5, 0.3])
    prices = (rng.lognormal(11, 0.4, size) / steps).round() * steps
    return np.where(rng.random(size) < 0.03, 49_999, prices)


def test_heaps_and_shared_values_are_reproduced():
    rng = np.random.default_rng(0)
    margin = sklar.fit_margin(sample_heaped_prices(rng, 3000)).margin
    draws, expected = margin.sample(50_000, rng=0), sample_heaped_prices(rng, 50_000)
    for step in (100, 1000, 5000, 49_999):
        assert (draws % step == 0).mean() == pytest.approx((expected % step == 0).mean(), abs=0.025)
    assert np.isfinite(margin.logpdf(expected)).all()


def test_smooth_columns_get_no_heaps():
    rng = np.random.default_rng(0)
    columns = [rng.normal(50, 8, 500).round(1) for _ in range(6)]
    columns += [(rng.normal(50, 4, 1000) + 25 * (rng.random(1000) < 0.4)).round() for _ in range(6)]
    assert sum(bool(re.search("heaps|point masses|%", sklar.fit_margin(x).description)) for x in columns) <= 1


@pytest.mark.parametrize("size", [1, 2, 5, 9, 30, 200])
def test_no_singleton_value_is_saved(size, tmp_path):
    rng = np.random.default_rng(size)
    salaries = (rng.lognormal(0, 0.1, size) * rng.choice([35_000, 95_000], size)).round(2)
    sklar.save(sklar.fit_margin(np.r_[salaries, np.zeros(20)]).margin, path := tmp_path / "margin.json")
    stored = np.array(re.findall(r"\d+\.?\d*(?:e-?\d+)?", path.read_text()), float)
    assert np.abs(stored[:, None] - salaries).min() > 0.01


def test_the_singleton_maximum_of_counts_is_not_saved(tmp_path):
    sklar.save(
        sklar.fit_margin([0] * 60 + [1] * 5 + [2] * 30 + [17]).margin, path := tmp_path / "margin.json"
    )
    assert not re.search(r"\b(16\.5|17(\.[05])?)(?![\d.])", path.read_text())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("family", [None, "lognormal"])
def test_a_fine_step_rounds_samples_of_a_continuous_margin(dtype, family):
    choice = sklar.fit_margin(np.random.default_rng(0).lognormal(4, 1, 400).round(2).astype(dtype), family)
    draws = choice.margin.sample(1000, rng=0)
    assert (choice.step, choice.margin.kind) == (0.01, "continuous")
    assert draws.tolist() == [float(f"{x:.2f}") for x in draws]


@pytest.mark.parametrize(
    ("values", "unseen"),
    [
        ([1] * 50 + [2] * 30 + [4] * 9, [0, 3, 5, 11]),
        (np.arange(500) % 24, [24, 100]),
        (np.repeat(np.arange(23, 60), np.arange(60, 23, -1)) / 100, [0, 0.21, 1.5]),
    ],
)
def test_unseen_values_are_possible_but_not_sampled(values, unseen):
    margin = sklar.fit_margin(values).margin
    assert np.isfinite(margin.logpdf(unseen)).all()
    assert not np.isin(margin.sample(20_000, rng=0), unseen).any()


@pytest.mark.parametrize(
    ("lower", "upper", "decimals"),
    [(0, 360, 1), (0, 360, 0), (0, 2 * np.pi, 20), (-np.pi, np.pi, 20), (-180, 180, 2)],
)
def test_an_angle_stays_within_its_circle(lower, upper, decimals):
    turns = np.random.default_rng(0).vonmises(0.5, 1, 400) / (2 * np.pi) % 1
    choice = sklar.fit_margin((lower + (upper - lower) * turns).round(decimals))
    assert (choice.lower, choice.upper) == (lower, upper)


def test_bounds_do_not_depend_on_the_name():
    scores = np.random.default_rng(0).normal(60, 10, 200).round(1)
    first, second = (sklar.fit_margin(pd.Series(scores, name=name)) for name in ("score", "score_pct"))
    assert first.margin == second.margin


@pytest.mark.parametrize(
    "sample_column",
    [
        lambda rng: rng.gamma(2, 30, 200).round(2),
        lambda rng: (100 * rng.beta(2, 1, 200)).round(),
        lambda rng: np.where(rng.random(200) < 0.1, -99, rng.poisson(9, 200)),
        lambda rng: rng.integers(1, 6, 200),
        lambda rng: np.r_[rng.random(99), 1e4],
    ],
)
def test_declaring_the_reported_domain_gives_the_same_margin(sample_column):
    choice = fit_with_schema(x := sample_column(np.random.default_rng(0)))
    assert (
        fit_with_schema(x, lower=choice.lower, upper=choice.upper, step=choice.step).margin == choice.margin
    )


@pytest.mark.parametrize("family", [None, "normal"])
def test_a_declared_domain_is_honoured(family):
    x = np.random.default_rng(0).normal(5, 2, 300).clip(1.3, 8.7)
    choice = fit_with_schema(x, family, lower=1, upper=9, step=0.5)
    assert (choice.lower, choice.upper, choice.step) == (1, 9, 0.5)
    assert (choice.margin.sample(500, rng=0) % 0.5 == 0).all()
    with pytest.raises(ValueError, match="declared upper bound of 8"):
        fit_with_schema(x, family, upper=8)


def test_weekly_dates_keep_their_weekday():
    x = MONDAY + 7 * DAY * np.random.default_rng(0).poisson(30, 200)
    choice = fit_with_schema(x, type="datetime", resolution="day")
    assert (choice.lower, choice.step) == (-np.inf, 7 * DAY)
    assert ((choice.margin.sample(500, rng=0) - MONDAY) % (7 * DAY) == 0).all()


def test_labels_and_constants_get_their_frequencies():
    margin = fit_with_schema([0, 0, 0, 1], type="nominal", labels=("a", "b", "unused")).margin
    np.testing.assert_allclose(margin.pdf([0, 1, 2]), [0.75, 0.25, 1e-9], rtol=1e-6)
    assert fit_with_schema([3.5] * 9).margin.pdf(3.5) == 1


@pytest.mark.parametrize("typo", [1700, -170, 1.7e9])
def test_a_typo_is_named_and_not_simulated(typo):
    heights = np.random.default_rng(0).normal(170, 9, 50).round(1)
    heights[7] = typo
    choice = sklar.fit_margin(heights)
    draws = choice.margin.sample(20_000, rng=0)
    assert f"{typo:.12g} in row 8" in choice.notes[0]
    assert np.abs(draws - 170).max() < 60
    assert -200 < choice.margin.logpdf(typo) < -20
    assert choice.margin.to_folded(typo) != 0


@pytest.mark.parametrize(
    ("sample_column", "min_rate", "max_rate"),
    [
        (lambda rng: np.r_[rng.normal(170, 9, 49), 1700], 0.97, 1),
        (lambda rng: np.r_[rng.normal(170, 9, 49), 17], 0.8, 1),
        (lambda rng: rng.pareto(1, 50) + 1, 0, 0.02),
        (lambda rng: rng.pareto(1.5, 500), 0, 0.02),
        (lambda rng: rng.standard_cauchy(200), 0, 0.02),
        (lambda rng: rng.lognormal(0, 2, 100), 0, 0.02),
    ],
    ids=["high typo", "low typo", "pareto", "lomax", "cauchy", "lognormal"],
)
def test_the_rate_of_outliers(sample_column, min_rate, max_rate):
    rng = np.random.default_rng(0)
    rate = np.mean(
        [detect_outliers(FrequencyTable.from_values(sample_column(rng)), 0).any() for _ in range(200)]
    )
    assert min_rate <= rate <= max_rate


@pytest.mark.parametrize("seed", range(4))
def test_shared_values_on_one_side_do_not_shift_the_margin(seed):
    """Logarithms of readings with one decimal below 10, and with four above."""
    readings = np.random.default_rng(seed).lognormal(np.log(10), 0.4, 1000)
    values = np.log10(np.where(readings < 10, readings.round(1), readings.round(4))).round(6)
    grid = np.unique(values)
    ecdf = np.searchsorted(np.sort(values), grid, side="right") / values.size
    assert np.abs(sklar.fit_margin(values).margin.cdf(grid) - ecdf).max() < 1.36 / np.sqrt(values.size)
