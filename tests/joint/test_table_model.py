"""Every method of a `TableModel` describes one distribution."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import sklar
from sklar.io.models import to_json

SAMPLE_SIZE = 100_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = rng.choice(["north", "south", "west"], 1200, p=[0.5, 0.3, 0.2])
    x = rng.normal(np.select([group == "north", group == "south"], [0, 4], 8), 1)
    y = np.where(group == "south", -1, 1) * x + rng.normal(0, 1, x.size)
    return pd.DataFrame({"x": x, "y": y, "group": group, "is_large": x + rng.normal(0, 2, x.size) > 4})


@pytest.fixture(scope="module")
def model(table):
    return sklar.fit(table).model


@pytest.fixture(scope="module")
def rows(model):
    return model.sample(SAMPLE_SIZE, rng=0, quasi=True)  # a reference with less noise than random rows


def assert_frequency(probability, is_event):
    stderr = np.sqrt(probability * (1 - probability) / is_event.size)
    assert is_event.mean() == pytest.approx(probability, abs=4 * stderr + 1e-3)


def test_masses_of_labels_sum_to_one_and_match_frequencies(model, rows):
    cells = pd.DataFrame(
        itertools.product(["north", "south", "west"], [False, True]), columns=["group", "is_large"]
    )
    masses = model.marginal(["group", "is_large"]).pdf(cells)
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    for mass, (group, is_large) in zip(masses, cells.to_numpy(), strict=True):
        assert_frequency(mass, (rows.group == group) & (rows.is_large == is_large))


def test_density_integrates_to_the_probability(model):
    x, y = np.linspace(3, 5, 161), np.linspace(-5, -3.5, 161)
    density = model.pdf({"x": x[:, None], "y": y[None, :], "group": "south", "is_large": True})
    expected = model.probability(
        {"x": 3, "y": -5}, {"x": 5, "y": -3.5}, equal={"group": "south", "is_large": True}
    )
    assert integrate.trapezoid(integrate.trapezoid(density, y), x) == pytest.approx(expected, rel=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "query"),
    [
        (None, "x == x"),
        ({"group": "west"}, "group == 'west'"),
        ({"y": (2, 7), "is_large": False}, "2 < y <= 7 and not is_large"),
        ({"y": -2.0}, "abs(y + 2) < 0.1"),
    ],
)
def test_conditional_answers_match_the_filtered_sample(model, rows, given, query):
    subset = rows.query(query)
    assert_frequency(model.probability(lower={"x": 1}, given=given), subset.x > 1)
    assert_frequency(model.probability(equal={"group": "north"}, given=given), subset.group == "north")
    assert stats.ks_2samp(model.sample(6000, rng=1, given=given).x, subset.x).pvalue > 1e-3
    assert model.mean(given, 2**14)["x"] == pytest.approx(subset.x.mean(), abs=4 * stats.sem(subset.x) + 0.01)
    assert_frequency(0.3, subset.x <= model.quantile(0.3, given, 2**14)["x"])
    risk = model.risk({"x": 1}, level=0.9, given=given, n=2**13)
    assert (subset.x > risk.value_at_risk).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.slow
def test_return_periods_match_the_sample(model, rows):
    levels, is_above = {"x": 6, "y": 7}, pd.concat([rows.x > 6, rows.y > 7], axis=1)
    periods = [model.return_period(levels, kind) for kind in ("or", "kendall", "and")]
    assert_frequency(1 / periods[0], is_above.any(axis=1))
    assert_frequency(1 / periods[2], is_above.all(axis=1))
    assert periods == sorted(periods)


@pytest.mark.slow
def test_label_posterior_matches_bayes_rule_of_the_true_model(model, table):
    x = table.x.to_numpy()[:200]
    joint = stats.norm.pdf(x[:, None], [0, 4, 8]) * [0.5, 0.3, 0.2]
    posterior = model.probability(equal={"group": "south"}, given={"x": x})
    assert np.abs(posterior - joint[:, 1] / joint.sum(axis=1)).mean() < 0.04


@pytest.mark.slow
def test_copula_of_the_numeric_columns_keeps_its_far_tail():
    values = sklar.Student(0.6, 4, dim=3).sample(1500, rng=0)
    table = pd.DataFrame(stats.norm.ppf(values), columns=["a", "b", "c"]).assign(site="only")
    fit = sklar.fit(table)
    joint = sklar.Joint(fit.copula, fit.model.margins[:3], ["a", "b", "c"])
    assert isinstance(fit.copula, sklar.Student)
    for arguments in [{"lower": {"b": 4, "c": 4}}, {"upper": {"a": -2}, "given": {"c": -3, "b": (None, 0)}}]:
        assert fit.model.probability(**arguments) == pytest.approx(joint.probability(**arguments), rel=0.01)
    assert_allclose(fit.model.logpdf(table[:20]), joint.logpdf(table[:20]), rtol=1e-7)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("method", ["median", "mean", "draw"])
def test_imputation_recovers_cells_and_keeps_the_rest(model, table, library, method):
    complete = table[:60].assign(note="kept")
    incomplete = complete.assign(
        x=complete.x.mask(complete.index < 30), group=complete.group.mask(complete.index >= 30)
    )
    imputed = model.impute(library(incomplete), method, rng=0)
    assert type(imputed) is type(library(incomplete))
    assert np.abs(np.array(imputed["x"]) - complete.x)[:30].mean() < 1
    assert (np.array(imputed["group"]) == complete.group).mean() > 0.95
    for name in ("y", "is_large", "note"):
        assert_array_equal(imputed[name], complete[name])


def test_unknown_label_is_impossible_but_does_not_stop_imputation(model):
    row = {"x": 8.0, "y": np.nan, "group": "east", "is_large": True}
    assert model.logpdf(row) == -np.inf
    assert model.impute(row) == row | {"y": pytest.approx(8, abs=0.5)}
    with pytest.raises(sklar.ImpossibleCondition, match=r"'east'.*'north'"):
        model.sample(1, given={"group": "east"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lower": {"group": "north"}}, "no order: use equal="),
        ({"given": {"group": ["north", "south"]}}, "range"),
        ({"equal": {"z": 1}}, "equal names 'z'"),
        ({"lower": {"x": 2}, "upper": {"x": 1}}, "lower exceeds upper"),
        ({"given": {"x": np.nan}}, "missing value"),
    ],
)
def test_invalid_arguments_name_the_cause(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.probability(**arguments)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: sklar.load(to_json(m))]
)
def test_copies_give_the_same_draws(model, duplicate):
    pd.testing.assert_frame_equal(duplicate(model).sample(50, rng=0), model.sample(50, rng=0))


def test_draws_do_not_depend_on_the_thread_count(model, monkeypatch):
    samples = []
    for count in "12":
        monkeypatch.setenv("SKLAR_NUM_THREADS", count)
        samples.append(model.sample(40_000, rng=0))
    pd.testing.assert_frame_equal(*samples)


def test_joint_takes_equalities_on_atoms():
    rain = sklar.margins.PointMasses([0], [0.6], stats.gamma(2))
    rounded = sklar.margins.Rounded(stats.norm(), 0.1)
    joint = sklar.Joint(
        sklar.Independence(dim=3), [rain, stats.poisson(2), rounded], ["rain", "calls", "level"]
    )
    expected = 0.6 * stats.poisson.pmf([0, 3], 2) * (stats.norm.cdf(0.35) - stats.norm.cdf(0.25))
    assert_allclose(joint.probability(equal={"rain": 0, "calls": np.array([0, 3]), "level": 0.3}), expected)
    assert (
        joint.probability(equal={"rain": 1.5})
        == joint.probability(lower={"calls": 3}, equal={"calls": 3})
        == 0
    )
    assert joint.probability(equal={"rain": 1.5}, given={"rain": 1.5}) == 1


def test_conditions_in_a_frame_give_labelled_results_for_the_selected_columns(model, table):
    given = table[["y", "group"]][10:110]
    quantiles = model.quantile([0.1, 0.9], given, columns="x")
    assert (list(quantiles), list(quantiles.loc[0.9].index)) == (["x"], list(given.index))
    center = (
        np.select([given.group == "north", given.group == "south"], [given.y, 4 - given.y], 8 + given.y) / 2
    )
    assert np.abs(quantiles.loc[0.9].x - center - stats.norm.ppf(0.9) / 2**0.5).mean() < 0.15
    assert model.impute(given.assign(x=np.nan, is_large=None), columns="x").isna().sum().to_dict() == {
        "y": 0,
        "group": 0,
        "x": 0,
        "is_large": 100,
    }
    with pytest.raises(ValueError, match="columns names 'group', which does not hold ordered values"):
        model.quantile(0.5, columns="group")


def test_values_stored_as_text_are_read_as_fit_reads_them(model, table):
    rows = table[:5].round(3).assign(y=lambda frame: frame.y.mask(frame.index == 0))
    text = rows.assign(
        x=rows.x.map("{:.3f}".format).str.replace(".", ","),
        y=rows.y.map(str).replace("nan", "NA"),
        is_large=rows.is_large.map({True: "TRUE", False: "FALSE"}),
    )
    assert_array_equal(model.logpdf(text), model.logpdf(rows))
    imputed = model.impute(text)
    assert imputed.y[1:].equals(text.y[1:])
    assert float(imputed.y[0]) == pytest.approx(model.impute(rows).y[0])
    assert model.probability(lower={"y": "0"}, given={"x": "1,5"}) == model.probability(
        lower={"y": 0}, given={"x": 1.5}
    )
    with pytest.raises(ValueError, match="'x'"):
        model.sample(1, given={"x": "large"})
