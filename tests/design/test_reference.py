import numpy as np
import pytest

from benchmarks.areas._design_cases import REFERENCE, build_criterion, build_model, get_family
from sklar import Clayton, Frank, Gumbel, Joe, design
from sklar.design import ready
from tests.design.errors import compute_relative_error

LOSSES = REFERENCE["losses"]


def parametrize_over_section(section):
    return pytest.mark.parametrize("case", REFERENCE[section], ids=lambda case: case["name"])


def build_search_model(spec):
    """Use the ready mixture, which caches its inversions of tau. `test_information` covers the other form."""
    if spec["kind"] != "binary_mixture":
        return build_model(spec)
    return ready.binary_mixture([get_family(name) for name in spec["copula"]]).with_params(
        **spec["parameters"]
    )


def compute_loss(model, candidate, optimum):
    """Compute the efficiency loss of `candidate` under the criterion of `optimum`, in percent."""
    return 100 * (1 - design.efficiency(model, candidate, optimum))


@parametrize_over_section("fisher")
def test_information(case):
    assert (
        compute_relative_error(build_model(case["model"]).information(case["x"]), np.array(case["matrix"]))
        < 1e-7
    )


@parametrize_over_section("cases")
def test_optimal_design(case):
    model = build_search_model(case["model"])
    optimum = design.optimal(model, model.space, build_criterion(case["criterion"]))
    assert optimum.points == pytest.approx(case["support"], abs=2e-4 * model.space[1])
    assert optimum.weights == pytest.approx(case["weights"], abs=2e-4)
    assert optimum.value == pytest.approx(case["criterion_value"], abs=1e-5)
    assert 0.99999 <= optimum.efficiency_bound <= 1
    assert (optimum.singular, optimum.threshold) == (case["singular"], case["s"])
    sensitivities = optimum.sensitivity([*np.linspace(*model.space, 333), *optimum.points])
    assert sensitivities[:333].max() < case["s"] / 0.99999
    assert sensitivities[333:] == pytest.approx(case["s"], rel=1e-5)


@parametrize_over_section("cases")
def test_candidates(case):
    model = build_search_model(case["model"])
    optimum = design.optimal(model, np.linspace(*model.space, 101), build_criterion(case["criterion"]))
    assert optimum.value == pytest.approx(case["criterion_value_on_101_point_grid"], abs=1e-5)
    assert optimum.efficiency_bound >= 0.99999


def test_ready_models_are_the_reference_models():
    models = {
        "fedorov_clayton18": ready.fedorov(Clayton(18)),
        "binary_clayton2": ready.binary(),
        "mixture_joe_frank": ready.binary_mixture([Joe, Frank]),
        "weibull_khoudraji": ready.weibull(),
    }
    for case in (case for case in REFERENCE["fisher"] if case["name"] in models):
        model = models[case["name"]]
        assert model.params == pytest.approx(case["model"]["parameters"])
        assert compute_relative_error(model.information(case["x"]), np.array(case["matrix"])) < 1e-7


def test_ignoring_dependence_in_fedorovs_model():
    model, independence_design = ready.fedorov(Clayton(18)), design.optimal(ready.fedorov())
    for name, criterion in [("D_loss", design.D()), ("Ds_loss", design.Ds(*model.names[:6]))]:
        actual_loss = compute_loss(model, independence_design, design.optimal(model, criterion=criterion))
        assert actual_loss == pytest.approx(
            LOSSES["fedorov_independence_design_under_clayton18"][name], abs=0.002
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "weight", "tau_index"),
    [("joe-frank", 0.9, 0), ("clayton-gumbel", 0.1, 0), ("joe-clayton", 0.5, 2)],
)
def test_mixture_losses(pair, weight, tau_index):
    model = ready.binary_mixture(
        [get_family(name) for name in pair.split("-")], (0.3, 0.9, 0.95)[tau_index], weight
    )
    expected = LOSSES["mixture_Ds_loss_of_D_design"]["values"][pair][str(weight)][tau_index]
    optimum = design.optimal(model, criterion=design.Ds("alpha2"))
    assert compute_loss(model, design.optimal(model), optimum) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_cross_efficiency():
    pairs = [(Joe, Frank), (Clayton, Gumbel), (Joe, Clayton), (Frank, Gumbel)]
    table = design.cross_efficiency(
        [ready.binary_mixture(pair) for pair in pairs], criterion=design.Ds("alpha2")
    )
    assert table.loss == pytest.approx(np.array(LOSSES["mixture_cross_Ds_loss"]["values"]), abs=0.05)


@pytest.mark.slow
def test_weibull_losses():
    native, expected = ready.weibull_native(), LOSSES["weibull"]
    optimum = design.optimal(native)
    assert optimum.points == pytest.approx(expected["native_D_design"]["support"], abs=2e-4)
    assert optimum.value == pytest.approx(expected["native_D_design"]["criterion_value"], abs=1e-5)
    for row in expected["values"][2:4]:
        model = ready.weibull(*row["alpha"])
        d_optimum, ds_optimum = (
            design.optimal(model),
            design.optimal(model, criterion=design.Ds(*ready.ASYMMETRY)),
        )
        assert compute_loss(model, d_optimum, ds_optimum) == pytest.approx(
            row["Ds_loss_of_D_design"], abs=0.05
        )
        assert compute_loss(native, d_optimum, optimum) == pytest.approx(
            row["D_loss_under_native_model"], abs=0.05
        )
    assert design.efficiency(model, optimum, d_optimum) == 0
