import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import sklar
from sklar import plots
from sklar.inference.named_model import estimate_tail_concentration
from sklar.plots.style import format_column_label, set_axis_range

NAMES = [r"$\frac_{$", "_<script>", "вес"]
MODEL = sklar.Joint(sklar.Clayton(2, dim=3), [stats.expon(), stats.norm(), stats.poisson(3)], NAMES)
ROWS = MODEL.sample(5000, rng=1)


def get_lines_by_label(ax):
    return {line.get_label(): line.get_data() for line in ax.lines}


def test_qq_plot_of_a_long_column_keeps_both_extremes(ax):
    expected, observed = plots.qq(MODEL, ROWS[NAMES[::-1]], column=NAMES[0], ax=ax).lines[-1].get_data()
    sorted_values = np.sort(ROWS[NAMES[0]])
    assert observed.size <= 400
    assert (observed[0], observed[-1]) == (sorted_values[0], sorted_values[-1])
    np.testing.assert_allclose(expected, stats.expon.ppf((sorted_values.searchsorted(observed) + 1) / 5001))


def test_censored_values_count_in_the_ranks_of_the_others(ax):
    x = stats.expon.ppf(sklar.Gaussian(0.3).sample(1500, rng=2))
    limit = np.random.default_rng(3).exponential(1.5, 1500)
    table = pd.DataFrame(
        {"t": np.minimum(x[:, 0], limit), "s": x[:, 1], "is_censored": x[:, 0] > limit}, [7] * 1500
    )
    fit = sklar.fit(table, censored={"t": "is_censored"}, margins=stats.expon(), copulas="gaussian")
    expected, observed = plots.qq(fit, column="t", ax=ax).lines[-1].get_data()
    assert np.median(observed / expected) == pytest.approx(1, abs=0.1)  # 0.6 if they were only dropped
    data, _ = plots.simulation(fit, ax=Figure().subplots()).child_axes
    assert len(data.collections[1].get_offsets()) == table["is_censored"].sum()


def test_tail_concentration_matches_the_copula_diagonal(ax):
    curves = get_lines_by_label(plots.tail_concentration(MODEL, ROWS, columns=[0, 1], ax=ax))
    q, probability = curves["model"]
    diagonal = (2 * q**-2 - 1) ** -0.5
    np.testing.assert_allclose(
        probability, np.where(q <= 0.5, diagonal / q, (1 - 2 * q + diagonal) / (1 - q))
    )
    assert np.median(np.abs(np.interp(curves["data"][0], q, probability) - curves["data"][1])) < 0.03


@pytest.mark.parametrize("degrees", [90, 270])
def test_negative_dependence_uses_opposite_tails(degrees, ax):
    copula = sklar.Gumbel(3).rotate(degrees)
    curves = get_lines_by_label(plots.tail_concentration(copula, copula.sample(5000, rng=0), ax=ax))
    end = 0 if degrees == 90 else -1
    assert curves["model"][1][end] == pytest.approx(2 - 2 ** (1 / 3), abs=0.01)
    assert curves["data"][1][end] > 0.5


def test_simulation_is_subsampled_seeded_and_within_axis_limits(ax):
    data, simulated = plots.simulation(MODEL, ROWS, columns=NAMES[:2], rng=4, ax=ax).child_axes
    repeated = plots.simulation(MODEL, ROWS, columns=NAMES[:2], rng=4, ax=Figure().subplots()).child_axes[1]
    points = simulated.collections[0].get_offsets()
    np.testing.assert_array_equal(points, repeated.collections[0].get_offsets())
    assert np.isin(data.collections[0].get_offsets()[:, 0], ROWS[NAMES[0]]).all()
    assert data.get_title() == "Data, 2,000 of 5,000 rows"
    assert data.get_xlim()[0] < points[:, 0].min() < points[:, 0].max() < data.get_xlim()[1]


def test_correlations_account_for_ties(ax):
    expected, observed = plots.correlations(MODEL, ROWS, ax=ax).collections[0].get_offsets().T
    np.testing.assert_allclose(observed, ROWS.corr("spearman").to_numpy()[np.triu_indices(3, 1)])
    np.testing.assert_allclose(expected, observed, atol=0.03)


@pytest.mark.parametrize(
    "plot", [plots.simulation, plots.qq, partial(plots.tail_concentration, columns=(0, 1))]
)
def test_names_are_not_parsed_as_mathtext(plot, ax):
    plot(MODEL, ROWS[:100], ax=ax).figure.savefig(image := io.StringIO(), format="svg")
    assert NAMES[0] in image.getvalue()


@pytest.mark.parametrize("exponent", range(1, 7))
def test_skewed_axis_with_zeros_has_no_tick_in_its_linear_part(exponent, ax):
    set_axis_range(ax, "y", np.r_[0, np.geomspace(0.2, 50, 100)] * 10**exponent, skewed=True)
    assert ax.get_yticks()[ax.get_yticks() > 0].min() == 10**exponent


@given(st.text("a$_ \n\t\0体\u202e", min_size=20))
def test_column_label_is_one_short_printable_line(name):
    assert format_column_label(name).isprintable()
    assert len(format_column_label(name)) <= 30


@given(st.integers(20, 200), st.booleans())
def test_perfect_dependence_has_tail_concentration_one(row_count, is_negative):
    x = np.arange(row_count, dtype=float)
    assert (
        estimate_tail_concentration(np.c_[x, -x if is_negative else x], np.array([0.11, 0.33]), is_negative)
        == 1
    ).all()
