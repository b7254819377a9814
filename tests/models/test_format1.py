import json
import subprocess
import sys

import pytest
from scipy.integrate import quad

import sklar
from sklar.io.models import to_json
from sklar.io.models.registry import get_serialized_name, resolve_serialized_name
from tests.models.fixtures import (
    FIXTURE_DIRECTORY,
    evaluate_model,
    index_built_in_kinds,
    list_concrete_classes,
    list_kinds_without_fixture,
)

FIXTURE_PATHS = sorted(FIXTURE_DIRECTORY.glob("*.json"))


@pytest.mark.parametrize(
    "path", [path for path in FIXTURE_PATHS if path.stem != "Integrated"], ids=lambda path: path.stem
)
def test_fixture_loads_and_reproduces_its_stored_values(path):
    saved, model = json.loads(path.read_bytes()), sklar.load(path)
    assert get_serialized_name(type(model)) == saved["model"]["kind"]
    assert evaluate_model(model) == {
        name: pytest.approx(expected, rel=1e-8) for name, expected in saved["answers"].items()
    }
    assert to_json(sklar.load(to_json(model))) == to_json(model)


def test_vine_marginal_fixture_loads_the_same_model():
    """Its cdf is a quasi-Monte Carlo estimate, so stored and current values are compared with quadrature."""
    path, first, second = FIXTURE_DIRECTORY / "Integrated.json", sklar.Gumbel(2.0), sklar.Frank(3.0)
    model = sklar.load(path)
    assert model == sklar.Vine([[(0, 1, first), (1, 2, second)]]).marginal([2, 0])
    assert sklar.load(to_json(model)) == model

    def cdf(last, start):
        return quad(lambda t: first.h([start, t], given=1) * second.h([t, last]), 0, 1)[0]

    expected = pytest.approx([cdf(0.2, 0.57), cdf(0.5, 0.87), cdf(0.9, 0.27)], rel=1e-4)
    assert json.loads(path.read_bytes())["answers"]["cdf"] == expected
    assert evaluate_model(model)["cdf"] == expected


def test_fixtures_load_in_a_fresh_process():
    code = "import sklar, sys\nfor path in sys.argv[1:]: sklar.load(path)"
    assert subprocess.run([sys.executable, "-c", code, *FIXTURE_PATHS], capture_output=True).stderr == b""


def test_every_kind_has_a_fixture():
    assert list_kinds_without_fixture() == [], "run: python tests/models/fixtures.py"


def test_no_two_kinds_share_a_name():
    index_built_in_kinds()
    for cls in list_concrete_classes():
        assert resolve_serialized_name(get_serialized_name(cls)) is cls
