import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import sklar
from sklar import design
from sklar.design import ready
from sklar.margins import ParametricMargin


def build_linear_response(x, p):
    means = p["a"] + p["b"] * x, p["b"] * x**2
    return sklar.Joint(
        sklar.Clayton(p["theta"]), [ParametricMargin("norm", {"loc": m, "scale": 1}) for m in means]
    )


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=8), st.integers(0, 1000))
def test_no_exchange_of_a_run_improves_the_rounding(weights, extra_runs):
    approximate_design = design.Design(range(len(weights)), weights)
    counts = approximate_design.round(len(weights) + extra_runs).counts
    assert counts.sum() == len(weights) + extra_runs
    assert counts.min() >= 1
    assert np.max((counts - 1) / approximate_design.weights) <= np.min(
        counts / approximate_design.weights
    ) * (1 + 1e-12)


def test_schedules_merge_concatenate_and_save(tmp_path):
    schedule = design.Schedule([2, 0, 2], factors=["dose"]) + design.Schedule([0, 1.5], [4, 1])
    schedule.to_csv(tmp_path / "runs.csv")
    assert (tmp_path / "runs.csv").read_text() == "dose,runs\n0,5\n1.5,1\n2,2\n"


def test_standard_errors_and_runs_from_a_singular_design():
    model, approximate_design = ready.fedorov(), design.Design([0, 0.5, 1], [1, 2, 1])
    assert design.standard_errors(model, approximate_design, 400, names=["b1"]) == {"b1": pytest.approx(0.1)}
    assert design.standard_errors(model, approximate_design.round(400), names="b1") == {
        "b1": pytest.approx(0.1)
    }
    assert design.runs_needed(model, approximate_design, {"b1": 0.1}) == 400
    with pytest.raises(ValueError, match=r"^b4, b5, b6 cannot be estimated separately from this design"):
        design.standard_errors(model, approximate_design, 400)


@pytest.mark.slow
def test_refitted_estimates_vary_as_predicted():
    model = design.Model(build_linear_response, {"a": 1, "b": 2, "theta": 3}, (0, 2))
    schedule = design.optimal(model).round(400)
    rehearsal = design.rehearse(model, schedule, 200, rng=0)
    predicted = list(design.standard_errors(model, schedule).values())
    assert rehearsal.estimates.std(axis=0) == pytest.approx(predicted, rel=0.15)
    assert rehearsal.pvalue > 0.01
    assert design.rehearse(model, design.Schedule([0, 2], [2, 2]), 30, rng=0).pvalue < 0.01


def test_simulated_trials_follow_the_model():
    schedule = design.Schedule([1, 4], [4000, 4000])
    trials = design.simulate(ready.binary(), schedule, rng=0)
    assert trials.equals(design.simulate(ready.binary(), schedule, rng=0))
    means = trials.groupby("x").mean()
    assert [means.efficacy[1], means.toxicity[4]] == pytest.approx([0.5, 0.5], abs=0.03)


def test_optimal_design_prints_exports_and_plots():
    optimum = design.optimal(ready.binary())
    assert "efficiency at least 0.9999" in repr(optimum)
    assert json.loads(json.dumps(optimum.to_dict()))["tables"][0]["rows"][0]["x"] == 0
    assert optimum.plot(Figure().subplots()).lines[0].get_ydata().max() == pytest.approx(5, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: design.Design([0, 1], [1]), "weights must have one value per row"),
        (lambda: design.Design([0, 1, 2]).round(2), "at least 3"),
        (lambda: design.Design([0, 1]).round(2.5), "runs must be"),
        (lambda: design.Schedule([0, 1], [0.5, 0.5]), "counts must be integers"),
        (lambda: design.DA(np.eye(3)[:2]), "transpose"),
        (lambda: design.simulate(ready.binary(), design.Design([0])), r"round\(runs\)"),
        (lambda: design.runs_needed(ready.binary(), design.Design([0, 5]), {"alpha": 0}), "positive"),
        (lambda: design.maximin([ready.binary(), ready.fedorov()]), "different spaces"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_oversized_or_non_finite_input_raises_before_computing():
    model, three_point_design = design.ready.binary(), design.Design([0, 3, 7])
    for call, message in [
        (lambda: model.information(np.broadcast_to(1.0, 10**9)), "at most"),
        (lambda: design.runs_needed(model, three_point_design, {"b10": 1e-300}), "larger errors"),
        (lambda: design.rehearse(model, three_point_design.round(30), replicates=10**9), "replicates"),
        (lambda: design.Design([1, 2], [1e308, 1e308]), "weights"),
        (lambda: design.Design(np.ma.masked_equal([1, 2], 2)), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
