"""Plots of a fit with labels, dates and a constant column."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from scipy import stats

import sklar
from sklar import plots

LABELS = [r"$\frac_{$", "_second", "third"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 400, p=[0.6, 0.3, 0.1])
    return pd.DataFrame(
        {
            "group": np.array(LABELS)[codes],
            "site": "north",
            "day": pd.Timestamp("2020-03-01") + pd.to_timedelta(rng.integers(0, 1400, 400), "D"),
            "x": rng.normal(10 * codes),
            "y": rng.normal(-10 * (codes == 1)),
        }
    )


@pytest.fixture(scope="module")
def fit(table):
    return sklar.fit(table)


def get_texts(labels):
    return [label.get_text() for label in labels]


def test_bars_are_the_shares_of_the_labels(fit, table, ax):
    observed, simulated = plots.frequencies(fit, ax=ax).containers
    expected = table["group"].value_counts(normalize=True)[get_texts(ax.get_yticklabels())]
    np.testing.assert_allclose(observed.datavalues, expected)
    np.testing.assert_allclose(simulated.datavalues, expected, atol=0.04)


def test_unknown_labels_in_new_rows_share_a_bar(fit, table, ax):
    rows = table.assign(group=table["group"].where(table.index >= 100, "new"))
    observed, _ = plots.qq(fit.model, rows, column="group", ax=ax).containers
    assert (get_texts(ax.get_yticklabels())[-1], observed.datavalues[-1]) == ("(others)", pytest.approx(0.25))


def test_points_have_the_color_of_their_label(fit, ax):
    plots.simulation(fit, columns=["x", "y"], color_by="group", ax=ax)
    legend = ax.get_legend()
    assert get_texts(legend.get_texts()) == LABELS
    for panel in ax.child_axes:
        (points,) = panel.collections
        for code, handle in enumerate(legend.legend_handles):
            is_member = (points.get_facecolors()[:, :3] == to_rgba(handle.get_color())[:3]).all(axis=1)
            assert np.median(points.get_offsets()[is_member, 0].data) == pytest.approx(10 * code, abs=1)
    ax.figure.savefig(io.BytesIO())  # would raise if a label were parsed as mathtext


def test_date_ticks_are_at_their_dates(fit, ax):
    plots.qq(fit, column="day", ax=ax)
    years = get_texts(ax.get_xticklabels())
    assert {"2021", "2022", "2023"} <= set(years)
    assert list(ax.get_xticks()) == [pd.Timestamp(year).timestamp() for year in years]


def test_correlations_cover_only_the_ordered_columns(fit, table, ax):
    observed = plots.correlations(fit, ax=ax).collections[0].get_offsets()[:, 1]
    expected = stats.spearmanr(table[["day", "x", "y"]].rank()).statistic[np.triu_indices(3, 1)]
    np.testing.assert_allclose(observed, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("plot", "expected_text"),
    [(plots.qq, "x"), (plots.serial, "x"), (plots.tail_concentration, "x and y"), (plots.cdf, "Joint")],
)
def test_default_columns_are_numbers(fit, plot, expected_text, ax):
    assert plot(fit, ax=ax).get_title().startswith(expected_text)


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (plots.vine, "copulas="),
        (partial(plots.tail_concentration, columns=["group", "x"]), "'group' holds labels"),
        (partial(plots.serial, column="group"), "'group' holds labels"),
        (partial(plots.frequencies, column="x"), "column must be a column of labels"),
        (partial(plots.simulation, color_by="day"), "color_by must be a column of labels"),
    ],
)
def test_unsuitable_columns_are_rejected(fit, plot, message, ax):
    with pytest.raises(ValueError, match=message):
        plot(fit, ax=ax)


def test_copula_of_the_numeric_columns_is_plotted_and_tested(fit, table, ax):
    joined = sklar.fit(table.assign(z=table["x"] + stats.norm.rvs(size=400, random_state=1)), copulas="vine")
    assert {"x", "y", "z"} <= set(get_texts(plots.vine(joined, ax=ax).texts))
    joined = sklar.fit(table, copulas="frank")
    test = sklar.gof(table, joined, method="multiplier", replicates=99, rng=0)
    assert test.statistic == sklar.gof(table[["x", "y"]], sklar.Frank, method="multiplier", rng=0).statistic
    with pytest.raises(ValueError, match="fit has no copula"):
        sklar.bootstrap(table, fit)
