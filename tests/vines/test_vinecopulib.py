import json

import numpy as np
import pytest
import pyvinecopulib as pv
from numpy.testing import assert_allclose

import sklar
from sklar import from_vinecopulib, to_vinecopulib
from tests.vines.cases import MIXED_VINE, create_random_vine

PARAMETERS = {"indep": [], "gaussian": [-0.5], "student": [0.4, 5], "frank": [-3]}
ROTATABLE = {
    "clayton": [2],
    "gumbel": [1.7],
    "joe": [2],
    "bb1": [0.5, 1.5],
    "bb6": [1.3, 1.6],
    "bb7": [1.5, 0.8],
    "bb8": [3, 0.7],
    "tawn": [0.3, 0.9, 2.5],
}
CASES = [(name, 0) for name in PARAMETERS] + [
    (name, rotation) for name in ROTATABLE for rotation in (0, 90, 180, 270)
]
U = np.random.default_rng(0).uniform(0.05, 0.95, (20, 7))


def create_reference_pair(name, rotation):
    values = np.array((PARAMETERS | ROTATABLE)[name], float).reshape(-1, 1)
    return pv.Bicop(family=getattr(pv.BicopFamily, name), rotation=rotation, parameters=values)


@pytest.mark.parametrize(("name", "rotation"), CASES)
def test_shared_family_converts_in_both_directions(name, rotation):
    reference, u = create_reference_pair(name, rotation), U[:, :2]
    copula = from_vinecopulib(reference.to_json())
    assert_allclose(copula.pdf(u), reference.pdf(u), rtol=1e-8)
    assert_allclose(copula.h(u), reference.hfunc1(u), rtol=1e-8)
    assert_allclose(
        pv.Bicop.from_json(to_vinecopulib(copula.marginal([1, 0]))).pdf(u[:, ::-1]),
        reference.pdf(u),
        rtol=1e-8,
    )


@pytest.mark.parametrize("tree_count", [1, 3, 6])
def test_random_vinecopulib_vine_imports(tree_count, tmp_path):
    rng = np.random.default_rng(tree_count)
    copulas = [
        [create_reference_pair(*CASES[k]) for k in rng.integers(len(CASES), size=6 - t)]
        for t in range(tree_count)
    ]
    reference = pv.Vinecop.from_structure(
        structure=pv.RVineStructure.sample(7, seeds=[tree_count]), pair_copulas=copulas
    )
    reference.to_file(str(tmp_path / "vine.json"))
    u = reference.inverse_rosenblatt(U)
    assert_allclose(from_vinecopulib(tmp_path / "vine.json").pdf(u), reference.pdf(u), rtol=1e-6)


@pytest.mark.parametrize("tree_count", [1, 2, 4, 6])
def test_random_vine_exports(tree_count, tmp_path):
    copula = create_random_vine(7, tree_count, tree_count)
    to_vinecopulib(copula, tmp_path / "vine.json")
    reference, u = pv.Vinecop.from_file(str(tmp_path / "vine.json")), copula.inverse_rosenblatt(U)
    assert_allclose(reference.pdf(u), copula.pdf(u), rtol=1e-6)
    assert_allclose(reference.rosenblatt(u), U, atol=1e-7)


def test_vine_without_trees_imports_as_independence():
    assert_allclose(from_vinecopulib(pv.Vinecop(7).to_json()).pdf(U), 1)


def test_kernel_estimate_converts_in_both_directions():
    u = sklar.Tawn(0.4, 0.9, 3).sample(500, rng=0)
    reference = pv.Bicop.from_data(u, controls=pv.FitControlsBicop(family_set=[pv.BicopFamily.tll]))
    assert_allclose(from_vinecopulib(reference.to_json()).pdf(u), reference.pdf(u), rtol=1e-3)
    copula = sklar.fit_copula(u, sklar.KernelCopula, bandwidth=0.15).model
    assert_allclose(pv.Bicop.from_json(to_vinecopulib(copula)).pdf(u), copula.pdf(u), rtol=1e-8)


def test_parameter_on_excluded_bound_imports():
    reference = pv.Bicop(family=pv.BicopFamily.bb1, parameters=np.array([[0.0], [2.0]]))
    assert_allclose(
        from_vinecopulib(reference.to_json()).pdf(U[:, :2]), sklar.Gumbel(2).pdf(U[:, :2]), rtol=1e-7
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            sklar.Vine.d_vine([[sklar.Frank(2), sklar.Plackett(2)]]),
            "columns 2 and 1: vinecopulib has no Plackett",
        ),
        (sklar.Clayton(-0.3), r"theta in \[1e-10, 28\]"),
        (sklar.Student(0.3, 1), r"nu in \[2, 50\]"),
        (sklar.Gumbel(2, dim=3), "one vine or bivariate copula"),
        (sklar.Gumbel([2, 3]), "one vine or bivariate copula"),
    ],
)
def test_unsupported_model_raises_without_writing(model, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        to_vinecopulib(model, tmp_path / "vine.json")
    assert not list(tmp_path.iterdir())


def test_corrupt_json_raises():
    text = to_vinecopulib(MIXED_VINE)
    repeated = json.loads(text)
    repeated["structure"]["order"][0] = repeated["structure"]["order"][1]
    for corrupt_text in (
        text[:-9],
        "{}",
        text.replace("Gumbel", "Gamble"),
        text.replace("tree1", "x"),
        json.dumps(repeated),
    ):
        with pytest.raises(ValueError, match="as a vinecopulib model"):
            from_vinecopulib(corrupt_text)
