"""Environmental contours and design events, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import sklar

NORMAL = sklar.Joint(sklar.Gaussian(0.7), [stats.norm()] * 2)
STORMS = sklar.Joint(sklar.Gumbel(2), {"height": stats.weibull_min(1.5, scale=2.8), "wind": stats.gamma(6)})


@pytest.mark.parametrize(
    ("kind", "radius"),
    [("iform", stats.norm.isf(1e-5)), ("highest-density", np.sqrt(stats.chi2.isf(1e-5, 2)))],
)
def test_contour_of_a_normal_pair_is_its_ellipse(kind, radius):
    x, y = sklar.compute_contour(NORMAL, 100, kind, events_per_year=1000).points.to_numpy().T
    np.testing.assert_allclose(np.hypot(x, (y - 0.7 * x) / np.sqrt(0.51)), radius, rtol=1e-3)


@pytest.mark.parametrize("kind", ["and", "or", "kendall"])
def test_curve_has_its_return_period_and_the_design_event_is_its_mode(kind):
    contour = sklar.compute_contour(STORMS, 50, kind, events_per_year=20)
    points, event = contour.points, contour.design_event
    np.testing.assert_allclose(STORMS.return_period(points.iloc[::60], kind, 20), 50, rtol=0.005)
    assert STORMS.return_period(event, kind, 20) == pytest.approx(50, rel=0.005)
    np.testing.assert_allclose(event, sklar.find_design_event(STORMS, 50, kind, 20), rtol=0.01)


def test_design_event_of_independent_normals_is_on_the_diagonal():
    event = sklar.find_design_event(sklar.Joint(sklar.Independence(dim=3), [stats.norm()] * 3), 1000, "or")
    np.testing.assert_allclose(event, stats.norm.ppf(0.999 ** (1 / 3)), atol=0.01)


@pytest.mark.slow
def test_table_model_has_contours_and_the_risk_of_a_loss_function():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    table = pd.DataFrame({"x": x, "y": x**2 + rng.normal(size=400)})
    model = sklar.fit(table.assign(side=rng.choice(["left", "right"], 400))).model
    rows = model.sample(2**14, rng=0, quasi=True)
    points = sklar.compute_contour(model, 20, "or", columns=["x", "y"]).points
    for corner in points.iloc[:: len(points) // 4].to_numpy():
        assert (rows[["x", "y"]] > corner).any(axis=1).mean() == pytest.approx(0.05, abs=0.005)

    def compute_loss(frame):
        return frame["y"].where(frame["side"] == "left", 0)

    expected = sklar.compute_risk(compute_loss(rows), level=0.9).expected_shortfall
    assert model.risk(loss=compute_loss, level=0.9, n=2**13).expected_shortfall == pytest.approx(
        expected, rel=0.05
    )
    with pytest.raises(ValueError, match="'side' does not"):
        sklar.compute_contour(model, 20, columns=["x", "side"])


def test_plot_draws_the_curve_and_its_design_event():
    contour = sklar.compute_contour(STORMS, 50, "and")
    ax = sklar.plots.contours(contour, STORMS.sample(50, rng=0), ax=Figure().subplots())
    assert ax.get_xlabel() == "height"
    np.testing.assert_array_equal(ax.lines[-1].get_xydata()[0], contour.design_event)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.compute_contour(STORMS, 0.5), "longer than"),
        (lambda: sklar.compute_contour(STORMS, [10, 100]), "one number"),
        (lambda: sklar.compute_contour(STORMS, 50, columns=["wind"]), "select 2 columns"),
        (lambda: sklar.find_design_event(sklar.Gumbel(2), 50), "must be a Joint"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
