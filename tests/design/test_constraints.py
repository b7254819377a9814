import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

from sklar import design
from sklar.design import MeanLimit, Region, WeightLimit, ready
from tests.design.models import (
    build_decay_model,
    build_polynomial_model,
    build_quadratic_surface_model,
    build_regression_model,
)

LINE, QUADRATIC = build_polynomial_model(1), build_polynomial_model(2)


def compute_log_determinants(x, weights, costs):
    """Compute log det(M / mean cost) of a quadratic regression, for each row of `weights`."""
    features = np.vander(x, 3)
    information = np.einsum("...i,ia,ib->...ab", weights, features, features)
    return np.linalg.slogdet(information)[1] - 3 * np.log(weights @ costs)


def test_toxicity_limit_satisfies_the_equivalence_theorem():
    model, x = ready.binary(), np.linspace(0, 10, 201)
    optimum = design.optimal(model, constraints=MeanLimit("toxicity", maximum=0.2))
    assert optimum.weights @ special.expit(optimum.points / 2 - 2) == pytest.approx(0.2, abs=1e-7)
    assert optimum.means == {"toxicity": pytest.approx(0.2, abs=1e-7)}
    assert "mean of toxicity <= 0.2" in repr(optimum)
    # The design is optimal if any non-negative multiplier keeps the Lagrangian's derivative below p = 5.
    gains = np.einsum("nab,ab->n", model.information(x), np.linalg.inv(optimum.information(model)))
    excess = special.expit(x / 2 - 2) - 0.2
    result = optimize.linprog([1, 0], np.c_[-np.ones(x.size), -excess], -gains)
    assert result.fun == pytest.approx(5, rel=2e-4)
    assert optimum.efficiency_bound >= 0.99999


@pytest.mark.parametrize("seed", range(4))
def test_combined_constraints_match_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    x, max_weight, min_weight = np.sort(rng.uniform(-1, 1, 10)), rng.uniform(0.2, 0.4), 0.02 * (seed % 2)
    limit = np.exp(x).mean() - 0.1
    constraints = [
        MeanLimit(lambda x, p: np.exp(x), maximum=limit),
        WeightLimit(minimum=min_weight, maximum=max_weight),
    ]
    optimum = design.optimal(QUADRATIC, x, constraints=constraints, cost=lambda x, p: 300 + 200 * x)
    expected = optimize.minimize(
        lambda weights: -compute_log_determinants(x, weights, 300 + 200 * x),
        np.full(10, 0.1),
        method="SLSQP",
        bounds=[(min_weight, max_weight)] * 10,
        constraints=[
            optimize.LinearConstraint(np.ones(10), 1, 1),
            optimize.LinearConstraint(np.exp(x), ub=limit),
        ],
        tol=1e-12,
    )
    assert optimum.value == pytest.approx(-expected.fun, abs=3e-5)
    assert optimum.weights == pytest.approx(expected.x[expected.x > 1e-5], abs=2e-3)
    assert optimum.efficiency_bound >= 0.99999


def test_cost_allocates_by_the_square_root_rule():
    optimum = design.optimal(LINE, criterion=design.Ds("b[1]"), cost=lambda x, p: 5 + 4 * x)
    assert optimum.points == pytest.approx([-1, 1])
    assert optimum.weights == pytest.approx([0.75, 0.25], abs=1e-6)
    assert optimum.means == {"cost": pytest.approx(3)}


def test_limit_on_an_indicator_puts_a_point_at_its_jump():
    optimum = design.optimal(LINE, constraints=MeanLimit(lambda x, p: x > 0.5, maximum=0))
    assert optimum.points == pytest.approx([-1, 0.5], abs=1e-5)
    assert optimum.value == pytest.approx(2 * np.log(0.75), abs=1e-5)


def test_equality_limit_on_a_continuous_response():
    optimum = design.optimal(LINE.with_params(b=[0, 1]), constraints=MeanLimit("y", minimum=0.5, maximum=0.5))
    assert optimum.weights == pytest.approx([0.25, 0.75], abs=1e-6)


def test_minimum_weights_on_an_interval():
    optimum = design.optimal(LINE, constraints=[WeightLimit(0, minimum=0.2), WeightLimit(1, minimum=0.1)])
    assert optimum.points.tolist() == [-1, 0, 1]
    assert optimum.weights == pytest.approx([0.4, 0.2, 0.4], abs=1e-6)


def test_model_is_not_evaluated_outside_the_region():
    model = design.Model(lambda x, p: stats.expon(scale=p["a"] + p["b"] * x), {"a": 0, "b": 1})
    optimum = design.optimal(model, (-1, 1), constraints=Region(lambda x, p: x, minimum=1 / 3))
    assert optimum.points == pytest.approx([1 / 3, 1], abs=1e-5)
    assert optimum.points.min() >= 1 / 3
    assert np.isnan(optimum.sensitivity(0))


@pytest.mark.parametrize(
    ("is_allowed", "expected"),
    [
        (lambda x, p: (x > -1 / 3) & (x < 1 / 7), [-1 / 3, -2 / 21, 1 / 7]),
        (lambda x, p: (x < -0.6) | (x > 1 / 7), [-1, 1 / 7, 1]),
    ],
)
def test_region_of_one_or_two_intervals(is_allowed, expected):
    optimum = design.optimal(QUADRATIC, constraints=Region(is_allowed))
    assert optimum.points == pytest.approx(expected, abs=1e-4)
    assert is_allowed(optimum.points, {}).all()


def test_interaction_model_on_a_triangle_has_scheffes_design():
    region = Region(lambda x, p: x @ [1 / 0.9, 1 / 0.7] <= 1)
    model = build_regression_model(lambda x, p: x @ p["b"] + p["c"] * x.prod(axis=1), {"b": [1, 1], "c": 1})
    optimum = design.optimal(model, [(0, 1)] * 2, constraints=region)
    expected = [(0, 0.7), (0.45, 0.35), (0.9, 0)]
    assert np.unique(optimum.points.round(2), axis=0) == pytest.approx(np.array(expected))
    assert optimum.weights == pytest.approx(1 / 3, abs=1e-4)
    assert optimum.plot(Figure().subplots()).get_ylabel() == "x2"


def test_maximin_design_satisfies_a_region_under_every_model():
    models = [build_decay_model(1), build_decay_model(2)]
    optimum = design.maximin(models, np.arange(11) / 10, constraints=Region("y", minimum=np.exp(-0.61)))
    assert optimum.points == pytest.approx([0.3])


def test_augmentation_limits_only_the_new_trials():
    existing, limit = design.Schedule([1], [30]), MeanLimit(lambda x, p: x, minimum=0)
    optimum = design.augment(LINE, existing, 10, [-1, 0, 1], constraints=limit)
    assert optimum.weights == pytest.approx([0.5, 0.5], abs=1e-6)
    assert optimum.optimize_schedule(10).value == pytest.approx(np.log(1 - 0.75**2))
    with pytest.raises(ValueError, match="runs must be 10"):
        optimum.optimize_schedule(12)


@pytest.mark.parametrize(("seed", "run_count"), [(0, 3), (1, 4), (2, 5), (3, 7)])
def test_exact_design_matches_enumeration(seed, run_count):
    x = np.sort(np.random.default_rng(seed).uniform(-1, 1, 8))
    limit = MeanLimit(lambda x, p: x, maximum=x.mean())
    optimum = design.optimal(QUADRATIC, x, constraints=limit, cost=lambda x, p: 2 - x)
    selections = itertools.combinations_with_replacement(range(8), run_count)
    weights = np.array([np.bincount(selection, minlength=8) for selection in selections]) / run_count
    expected = compute_log_determinants(x, weights[weights @ x <= x.mean()], 2 - x).max()
    schedule = optimum.optimize_schedule(run_count)
    assert schedule.runs == run_count
    assert schedule.value == pytest.approx(expected, abs=1e-6)
    assert schedule.efficiency_bound == pytest.approx(np.exp((expected - optimum.value) / 3), abs=1e-5)


def test_exact_design_leaves_the_approximate_support():
    # Box and Draper's six-run design for a quadratic surface has det(XᵀX) = 267.7; the 3 × 3 grid attains 256.
    schedule = design.optimal(build_quadratic_surface_model(), [(-1, 1)] * 2).optimize_schedule(6)
    assert np.exp(schedule.value) * 6**6 == pytest.approx(267.7, abs=0.1)


def test_exact_design_keeps_a_singular_optimum():
    optimum = design.optimal(QUADRATIC, criterion=design.C([1, 1 / 3, 1 / 9]))
    assert optimum.optimize_schedule(5).value == pytest.approx(0, abs=1e-6)


def test_rounding_and_exchange_satisfy_the_constraints():
    constraints = [MeanLimit(lambda x, p: x, maximum=-0.3), WeightLimit(0, minimum=0.11)]
    optimum = design.optimal(LINE, [-1, 0, 1], constraints=constraints)
    assert design.Design(optimum.points, optimum.weights).round(11).counts.tolist() == [6, 2, 3]
    for schedule in (optimum.round(11), optimum.optimize_schedule(11)):
        assert schedule.counts.tolist() == [7, 2, 2]
    with pytest.raises(ValueError, match="take all of runs=1"):
        optimum.optimize_schedule(1)
    with pytest.raises(ValueError, match="runs=1, no schedule"):
        design.optimal(LINE, [-1, 0, 1]).optimize_schedule(1)


@pytest.mark.parametrize(
    ("build_options", "message"),
    [
        (lambda: {"constraints": MeanLimit("y")}, "needs minimum= or maximum="),
        (lambda: {"constraints": MeanLimit("y", minimum=2, maximum=1)}, "exceeds maximum=1"),
        (lambda: {"constraints": MeanLimit("toxicity", maximum=1)}, "no response 'toxicity'"),
        (lambda: {"constraints": MeanLimit(lambda x, p: x, maximum=-2)}, "No design .* satisfies"),
        (lambda: {"constraints": MeanLimit(lambda x, p: x, maximum=-1)}, "can estimate"),
        (lambda: {"constraints": MeanLimit(lambda x, p: np.log(x), maximum=1)}, "must be finite"),
        (lambda: {"constraints": Region(lambda x, p: x)}, "must return booleans"),
        (lambda: {"constraints": Region(lambda x, p: x > 2)}, "No setting"),
        (lambda: {"constraints": WeightLimit(maximum=0.3)}, "No design .* satisfies"),
        (lambda: {"constraints": WeightLimit(minimum=0.4)}, "sum to 1.2"),
        (lambda: {"constraints": WeightLimit(0.5, minimum=0.1)}, "0.5 is not"),
        (lambda: {"constraints": WeightLimit(0, maximum=0.1), "space": (-1, 1)}, "space of candidates"),
        (lambda: {"constraints": [len]}, "constraints must be"),
        (lambda: {"cost": lambda x, p: x + 1}, "cost must be positive, but is 0 at x = -1"),
    ],
)
def test_invalid_constraints_raise(build_options, message):
    with pytest.raises(ValueError, match=message):
        design.optimal(LINE, **{"space": [-1, 0, 1], **build_options()})


def test_region_that_leaves_a_parameter_inestimable_raises():
    model = build_regression_model(lambda x, p: p["a"] + p["b"] * (x > 0), {"a": 0, "b": 1})
    with pytest.raises(ValueError, match=r"^b cannot be estimated"):
        design.optimal(model, [-1, 0, 1], constraints=Region(lambda x, p: x <= 0))
