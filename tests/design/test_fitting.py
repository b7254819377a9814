import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sklar
from sklar import design
from sklar.margins import ParametricMargin
from tests.design.models import build_polynomial_model

LOGISTIC = design.Model(
    lambda x, p: stats.Binomial(n=1, p=special.expit(p["a"] + p["b"] * x)), {"a": 0, "b": 0}
)
LINE = build_polynomial_model(1).with_params(b=[1, 0.5])


def build_normal_margin(mean, scale=1):
    return ParametricMargin("norm", {"loc": mean, "scale": scale})


def test_logistic_fit_matches_the_two_by_two_table():
    trials = {"dose": np.repeat([0, 1], 20), "cured": np.repeat([0, 1, 0, 1], [15, 5, 8, 12])}
    fit = design.fit_model(LOGISTIC, trials, "dose")
    assert fit.model.guess == pytest.approx(np.log([5 / 15, 12 / 8 * 15 / 5]), abs=1e-4)
    assert fit.stderr["b"] == pytest.approx(np.sqrt(1 / 15 + 1 / 5 + 1 / 8 + 1 / 12), rel=1e-4)
    assert (fit.schedule.factors, fit.schedule.counts.tolist()) == (("dose",), [20, 20])
    assert design.fit_model(LOGISTIC, trials, "dose", fixed="b").model.params == {
        "a": pytest.approx(special.logit(17 / 40), abs=1e-4),
        "b": 0,
    }


def test_fit_from_a_distant_guess_plans_a_second_stage():
    model = design.Model(
        lambda x, p: build_normal_margin(p["e0"] + p["top"] * x / (p["half"] + x), p["sd"]),
        {"e0": 0, "top": 4, "half": 1.5, "sd": 1},
        (0, 10),
    )
    truth = model.with_params(e0=3.6, top=-14, half=3.8)
    trials = design.simulate(truth, design.Schedule([0, 1, 10], [30] * 3), rng=0)
    fit = design.fit_model(model, trials)
    group_means = trials.groupby("x").y.transform("mean")
    assert fit.loglik == pytest.approx(
        stats.norm(group_means, np.std(trials.y - group_means)).logpdf(trials.y).sum()
    )
    second_stage = design.augment(fit.model, fit.schedule, 10**6)
    half = fit.model.params["half"]
    assert second_stage.points == pytest.approx([0, 10 * half / (10 + 2 * half), 10], abs=1e-2)


def test_boundary_estimate_with_missing_responses():
    def response(x, p):
        return sklar.Joint(
            sklar.Gumbel(p["theta"]), [build_normal_margin(p[name]) for name in "ab"], ["u", "v"]
        )

    y = np.random.default_rng(0).multivariate_normal([1, 2], [[1, -0.7], [-0.7, 1]], 40)
    y[:15, 1] = np.nan
    trials = pd.DataFrame({"v": y[:, 1], "x": 0, "u": y[:, 0], "site": "A"})
    fit = design.fit_model(design.Model(response, {"a": 0, "b": 0, "theta": 2}), trials)
    assert fit.model.guess == pytest.approx([*np.nanmean(y, axis=0), 1], abs=1e-4)
    assert fit.stderr["b"] == pytest.approx(1 / 5, rel=1e-3)
    assert "theta is on the boundary" in repr(fit)


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ({"x": [0, 1, 2, 3], "y": [0, 0, 1, 1]}, "do not bound the estimate"),
        ({"x": [1, 1, 1], "y": [0, 1, 0]}, "a, b cannot be estimated separately"),
        ({"x": [0, 1], "y": [0, 2]}, "Row 1 of trials"),
        ({"dose": [0, 1], "y": [0, 1]}, "no column 'x': set factors="),
        (np.zeros((3, 2)), "data frame or a dict"),
    ],
)
def test_invalid_trials_raise(trials, message):
    with pytest.raises(ValueError, match=message):
        design.fit_model(LOGISTIC, trials)


def test_delta_method_for_a_ratio():
    # M is the identity, so the variance of one trial is the squared norm of the gradient (-2, 4).
    plan, functions = design.Design([-1, 1]), {"root": lambda p: -p["b"][0] / p["b"][1]}
    assert design.standard_errors(LINE, plan, 500, functions=functions) == {"root": pytest.approx(0.2)}
    assert design.runs_needed(LINE, plan, {"root": 0.2001, "b": 1}, functions=functions) == 500
    errors = design.standard_errors(
        LINE.with_params(b=[1e-17, 1]), plan, 2, functions={"sum": lambda p: sum(p["b"])}
    )
    assert errors == {"sum": pytest.approx(1, rel=1e-6)}


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_power_matches_simulated_least_squares(alternative):
    x = np.repeat([-1, 0.5], [6, 14])
    y = 1 + 0.5 * x + np.random.default_rng(0).standard_normal((20_000, 20))
    z = (np.polyfit(x, y.T, 1)[0] - 0.1) * x.std() * np.sqrt(20)
    pvalues = {
        "two-sided": 2 * special.ndtr(-np.abs(z)),
        "greater": special.ndtr(-z),
        "less": special.ndtr(z),
    }
    power = design.compute_power(LINE, design.Schedule(x), "b[1]", null=0.1, alternative=alternative)
    assert power == pytest.approx(np.mean(pvalues[alternative] < 0.05), abs=0.01)


def test_sample_size_and_joint_power():
    plan = design.Design([-1, 1])
    expected = np.ceil((special.ndtri(0.975) + special.ndtri(0.9)) ** 2 / 0.1**2)
    assert design.compute_sample_size(LINE, plan, lambda p: p["b"][1], 0.9, null=0.4) == expected
    assert design.compute_power(LINE, plan, "b", 5) == pytest.approx(
        stats.ncx2.sf(stats.chi2.isf(0.05, 2), 2, 6.25)
    )
    with pytest.raises(ValueError, match="too close to null"):
        design.compute_sample_size(LINE, plan, "b[1]", null=0.5)
    with pytest.raises(ValueError, match="linearly dependent"):
        design.compute_power(LINE, plan, lambda p: [p["b"][0], 2 * p["b"][0]], 5)


def test_named_responses_are_not_matched_by_position():
    with pytest.raises(ValueError, match="no column 'efficacy'"):
        design.fit_model(design.ready.binary(), {"x": [0, 1], "tox": [0, 1], "eff": [1, 0]})


def test_stages_are_joined_by_the_names_of_their_factors():
    first = design.Schedule([[1, 10]], factors=["dose", "hours"])
    assert (first + design.Schedule([[10, 1]], factors=["hours", "dose"])).counts.tolist() == [2]
    assert design.augment(LINE, design.Schedule([1], factors=["dose"]), 4, [-1, 0, 1]).factors == ("dose",)
