import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import sklar
from sklar import plots
from sklar.plots.style import set_axis_range


def test_dependencies_show_the_total_variation_of_the_true_parent_only():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(["a", "b"], 600) for name in ("cause", "noise")})
    table["effect"] = np.where(rng.random(600) < np.where(table["cause"] == "a", 0.9, 0.1), "yes", "no")
    ax = plots.dependencies(sklar.fit(table))
    names = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    cells = pd.DataFrame(ax.collections[0].get_array().filled(0), names, names)
    cells += cells.T
    # Another row has the other cause half of the time, which moves a probability of 0.9 to 0.1.
    assert cells.loc["effect", "cause"] == pytest.approx(0.4, abs=0.06)
    assert cells["noise"].max() < 0.05


def test_dependencies_need_a_table_model():
    with pytest.raises(ValueError, match="must be a TableModel"):
        plots.dependencies(sklar.Joint(sklar.Frank(2), [stats.norm(), stats.norm()]))


@pytest.mark.parametrize(
    ("low", "high", "is_skewed"),
    [(-99, 7.5e6, False), (1e6, 1e6 + 3, False), (1e-5, 9e-5, False), (1, 1e9, True), (0, 1e7, True)],
)
def test_ticks_of_a_narrow_axis_are_distinct_and_do_not_overlap(low, high, is_skewed):
    ax = Figure((2.5, 1)).subplots()
    set_axis_range(ax, "x", np.array([low, low + (high - low) * 1e-6, high]), is_skewed)
    labels = ax.get_xticklabels()
    assert len({label.get_text() for label in labels}) == len(labels) > 0
    boxes = [label.get_window_extent() for label in labels]
    assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))
