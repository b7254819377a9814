import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import special, stats

from benchmarks.areas._design_cases import build_three_factor_model
from sklar import design
from sklar.design import ready
from tests.design.models import (
    build_decay_model,
    build_polynomial_model,
    build_quadratic_surface_model,
    build_regression_model,
)


@pytest.mark.parametrize(("degree", "low", "high"), [(1, -1, 1), (7, -1, 1), (3, 0, 1e6), (2, 1e-6, 3e-6)])
def test_polynomials_have_lobatto_points(degree, low, high):
    optimum = design.optimal(build_polynomial_model(degree), (low, high))
    roots = np.polynomial.Legendre.basis(degree).deriv().roots()
    assert (2 * optimum.points - low - high) / (high - low) == pytest.approx([-1, *roots, 1], abs=2e-4)
    assert optimum.weights == pytest.approx(1 / (degree + 1), abs=1e-6)


def test_a_optimal_quadratic():
    optimum = design.optimal(build_polynomial_model(2), criterion=design.A())
    assert optimum.weights == pytest.approx([0.25, 0.5, 0.25], abs=1e-5)
    assert optimum.value == pytest.approx(-np.log(8))


def test_extrapolation_uses_chebyshev_points():
    optimum = design.optimal(build_polynomial_model(3), criterion=design.C(1.5 ** np.arange(4)))
    assert optimum.points == pytest.approx([-1, -0.5, 0.5, 1], abs=1e-4)
    assert optimum.value == pytest.approx(-2 * np.log(special.eval_chebyt(3, 1.5)))


@settings(max_examples=6)
@given(st.floats(-1, 1))
def test_interpolation_has_the_variance_of_one_observation(x):
    model, criterion = build_polynomial_model(3), design.C(x ** np.arange(4))
    optimum = design.optimal(model, criterion=criterion)
    assert optimum.value == pytest.approx(0, abs=1e-5)
    assert optimum.efficiency_bound >= 0.99999
    assert design.efficiency(model, optimum, design.Design([x]), criterion) == pytest.approx(1, abs=1e-5)


def test_c_optimal_design_for_the_median_dose_is_that_dose():
    optimum = design.optimal(ready.binary(), criterion=design.C(lambda p: -p["b10"] / p["b11"]))
    assert optimum.singular
    assert optimum.points == pytest.approx([1])


def test_information_varying_on_a_scale_far_below_the_interval():
    model = build_regression_model(lambda x, p: p["top"] * x / (p["half"] + x), {"top": 200, "half": 1e-3})
    assert design.optimal(model, (0, 100)).points == pytest.approx([1e-3, 100], rel=1e-3)
    wide, narrow = (design.optimal(ready.binary(), space) for space in [(-1000, 1e4), (-10, 20)])
    assert wide.value == pytest.approx(narrow.value, abs=1e-6)


def test_quadratic_surface_on_a_box_and_on_candidates():
    optimum = design.optimal(build_quadratic_surface_model(), {"dose": (-1, 1), "hours": (-1, 1)})
    assert optimum.factors == ("dose", "hours")
    assert np.unique(optimum.weights.round(3)) == pytest.approx([0.080, 0.096, 0.146])
    grid = pd.DataFrame([(a, b) for a in range(-2, 3) for b in range(-2, 3)], columns=["dose", "hours"]) / 2
    candidate_optimum = design.optimal(build_quadratic_surface_model(), grid)
    assert candidate_optimum.points == pytest.approx(optimum.points, abs=1e-3)
    for result in (optimum, candidate_optimum):
        assert result.plot(Figure().subplots()).get_ylabel() == "hours"


@pytest.mark.slow
def test_three_factors_satisfy_the_equivalence_theorem():
    model = build_three_factor_model("binary")
    optimum = design.optimal(model)
    x = np.random.default_rng(0).uniform(-1.3, 1.3, (2000, 3)).clip(-1, 1)
    sensitivities = np.einsum("nab,ab->n", model.information(x), np.linalg.inv(optimum.information(model)))
    assert sensitivities.max() < 10 / optimum.efficiency_bound < 10.0001
    assert optimum.sensitivity(x[:200]) == pytest.approx(sensitivities[:200], rel=1e-3)


def test_two_factors_need_few_model_calls_and_satisfy_the_equivalence_theorem():
    calls = []

    def compute_response(x, p):
        calls.append(len(x))
        return stats.bernoulli(special.expit(p["a"] + x @ p["b"]))

    model = design.Model(compute_response, {"a": 0.5, "b": [2, -1.5]}, [(-1, 1)] * 2)
    optimum = design.optimal(model)
    assert len(calls) < 50
    x = np.random.default_rng(0).uniform(-1.3, 1.3, (2000, 2)).clip(-1, 1)
    sensitivities = np.einsum("nab,ab->n", model.information(x), np.linalg.inv(optimum.information(model)))
    assert sensitivities.max() < 3.00003


def test_parameter_that_acts_in_a_small_part_of_a_box_is_found():
    def mean(x, p):
        return p["a"] + p["b"] * np.maximum(1 - np.sum((x - 0.125) ** 2, axis=1) / 0.1**2, 0) ** 2

    optimum = design.optimal(build_regression_model(mean, {"a": 0, "b": 1}), [(-1, 1)] * 2)
    assert optimum.value == pytest.approx(np.log(1 / 4), abs=1e-5)


def test_nearby_support_points_are_merged():
    optimum = design.optimal(ready.weibull(0.5, 0.4, 0.4), criterion=design.Ds(*ready.ASYMMETRY))
    assert optimum.points == pytest.approx([0, 0.313, 0.56, 0.874, 1], abs=1e-3)
    assert optimum.efficiency_bound >= 0.99999


def test_candidates_over_the_memory_limit_raise():
    with pytest.raises(ValueError, match="fewer candidates"):
        design.optimal(build_polynomial_model(99), np.linspace(-1, 1, 100_000))


def test_bound_holds_when_it_is_loose():
    loose_optimum, optimum = (
        design.optimal(ready.binary(), efficiency=efficiency) for efficiency in (0.9, 0.999999)
    )
    assert 0.9 <= loose_optimum.efficiency_bound <= design.efficiency(ready.binary(), loose_optimum, optimum)


def test_bayesian_decay_samples_at_the_inverse_mean_rate():
    optimum = design.bayesian(
        {"slow": build_decay_model(1), "fast": build_decay_model(2)}, (0, 5), prior={"fast": 3, "slow": 1}
    )
    assert optimum.points == pytest.approx([1 / 1.75], abs=1e-3)
    assert optimum.value == pytest.approx(-2 * np.log(1.75) - 2)


def test_maximin_decay_equalises_the_efficiencies():
    optimum = design.maximin([build_decay_model(1), build_decay_model(1.5), build_decay_model(2)], (0, 5))
    assert optimum.points == pytest.approx([np.log(2)], abs=1e-3)
    assert optimum.value == pytest.approx((np.log(2) * np.e / 2) ** 2, rel=1e-5)
    assert optimum.shares["1"] == 0
    assert "Maximin" in repr(optimum)


def test_augmentation_adds_the_missing_support_point():
    optimum = design.augment(build_polynomial_model(2), design.Schedule([-1, 1], [10, 10]), 10)
    assert optimum.points == pytest.approx([0], abs=1e-4)
    assert optimum.value == pytest.approx(np.log(4 / 27))


def test_unidentified_parameters_are_named():
    model = build_regression_model(lambda x, p: p["a"] * p["b"] * x + p["c"], {"a": 2, "b": 3, "c": 1})
    with pytest.raises(ValueError, match=r"^a, b cannot be estimated separately"):
        design.optimal(model)
    assert design.optimal(model, criterion=design.Ds("c")).value == pytest.approx(0, abs=1e-6)
    with pytest.raises(ValueError, match=r"^unused cannot be estimated"):
        design.optimal(
            build_regression_model(lambda x, p: p["a"] * x + p["unused"] ** 2, {"a": 1, "unused": 0})
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": (1, 0)}, "low < high"),
        ({"space": (0, np.inf)}, "must be finite"),
        ({"space": []}, "must be a vector"),
        ({"space": [(0, 1)] * 2}, "one distribution per setting"),
        ({"criterion": design.D}, "criterion must be"),
        ({"criterion": design.Ds("beta")}, "no parameter 'beta'"),
        ({"criterion": design.DA([1, 0])}, "a row for each"),
        ({"criterion": design.C({"alpha": 0})}, "depends on the parameters"),
        ({"efficiency": 1}, "between 0 and 1"),
    ],
)
def test_invalid_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        design.optimal(ready.binary(), **options)


def test_models_with_different_candidates_need_an_explicit_space():
    models = [
        design.Model(build_decay_model(1).response, {"rate": 1}, points) for points in ([0, 1, 2], [0, 1, 3])
    ]
    with pytest.raises(ValueError, match="different spaces"):
        design.maximin(models)
