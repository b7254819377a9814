import ast
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sklar
from sklar.core.errors import OptionError
from sklar.core.notes import OptionNote, SerialDependenceNote
from sklar.design import ready
from sklar.lab.copula_controls import (
    CONSTRUCTIONS,
    choose_initial_params,
    format_copula_code,
    load_family_templates,
)
from sklar.lab.design_examples import COPULA_PARAMETERS, EXAMPLES
from sklar.lab.option_labels import format_control
from sklar.lab.rendering import render_html
from sklar.lab.scripts import Script, ScriptResult, run_script
from sklar.lab.tabs import copulas, design, fields, tomography
from sklar.lab.tabs.table import fitting, reading
from sklar.lab.tabs.table.clauses import Clause
from sklar.lab.tabs.table.controls import parse_number
from sklar.lab.tabs.table.query_scripts import build_forecast_script, build_query_script
from sklar.lab.tabs.table.schema_editor import parse_declaration
from sklar.report.formatting import expand_exponents

STUB_FIT_RESULT = ScriptResult(Script(""), {"fit": SimpleNamespace(model=SimpleNamespace(dim=2))})


def build_read_script(name, path, options):
    return reading.build_script(reading.ReadRequest(reading.Source(name, name, path), options))


@pytest.fixture(autouse=True)
def skip_rendering(monkeypatch):
    """Rendering takes most of a view's time, and the browser test covers it."""
    plt.switch_backend("Agg")
    monkeypatch.setattr("sklar.lab.scripts.encode_figure", lambda figure: "")


def run_and_get_variables(script):
    result = run_script(script)
    assert (result.error, result.warnings) == (None, ())
    return result.variables


def test_every_family_is_listed_with_initial_params_in_slider_range():
    assert {"Independence", "Gaussian", "Student", "Clayton", "Tawn", "BB8"} <= load_family_templates().keys()
    for family, template in load_family_templates().items():
        initial_params = choose_initial_params(template)
        assert eval(format_copula_code(family, initial_params, "None")).params == initial_params
        for name, value in initial_params.items():
            low, high = template.declaration(name).typical
            assert low <= value <= high


@pytest.mark.parametrize("construction", CONSTRUCTIONS)
def test_every_construction_is_a_copula(construction):
    copula = eval(format_copula_code("Gumbel", {"theta": 2}, construction))
    assert copula.cdf([0.3, 1]) == pytest.approx(0.3)


def test_with_two_views_mbp_is_the_independence_copula():
    variables = run_and_get_variables(
        tomography.build_script(1, 0, 2, 0, ["MBP", "Copula"], "sklar.Independence()")
    )
    assert variables["errors"]["MBP"] == pytest.approx(variables["errors"]["Copula"], abs=1e-3)


def test_tomography_standard_errors_are_shown_or_explained():
    variables = run_and_get_variables(tomography.build_script(1, 0, 3, 1, ["MBP"], "", shows_stderr=True))
    assert variables["images"]["MBP: standard error"].max() > 0
    assert variables["table"]["MBP"]["expected error"].endswith("%")


@pytest.mark.parametrize("name", EXAMPLES)
def test_design_legend_lists_the_parameters_of_the_model(name):
    documented = ["alpha" if key == COPULA_PARAMETERS else key for key in EXAMPLES[name].parameters]
    model = getattr(ready, name)(*[sklar.Frank(2)] * (COPULA_PARAMETERS in EXAMPLES[name].parameters))
    assert documented == list(model.params)


def test_copula_check_box_selects_all_its_parameters():
    variables = run_and_get_variables(
        design.build_script("binary", "sklar.BB1(1, 2)", "Ds", ["b10", "copula"])
    )
    assert repr(variables["criterion"]) == "Ds('b10', 'theta', 'delta')"
    assert 0 < variables["efficiency"] <= 1
    with pytest.raises(ValueError, match="“Parameters”"):
        design.build_script("binary", "", "Ds", [])


@pytest.mark.parametrize("field", fields.FIELDS)
def test_initial_level_gives_nontrivial_excursion_set(field):
    level = fields.FIELDS[field][1][2]
    assert (
        0.01
        < np.mean(run_and_get_variables(fields.build_script(field, 14, 0, level))["values"] >= level)
        < 0.5
    )


def test_copula_script_computes_tail_dependence():
    variables = run_and_get_variables(copulas.build_script("sklar.Clayton(1)", "Normal", "Poisson (4)"))
    assert (variables["lower"], variables["upper"]) == pytest.approx((0.5, 0))


def test_table_scripts_run_in_sequence(tmp_path):
    path = tmp_path / "upload.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=(40, 2)), delimiter=",", header="a,b", comments="")
    fit_result = run_script(fitting.build_script(run_script(build_read_script("data.csv", path, {})), {}))
    assert fit_result.error is None
    assert run_and_get_variables(build_query_script(fit_result, [], [], 10, 0))["simulation"].shape == (10, 2)


def test_query_takes_labels_and_dates(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "upload.csv"
    kinds, days = rng.choice(["a", "b"], 200), np.datetime64("2024-01-01") + rng.integers(0, 200, 200)
    pd.DataFrame({"kind": kinds, "day": days, "x": rng.normal(10 * (kinds == "b"))}).to_csv(path, index=False)
    fit_result = run_script(fitting.build_script(run_script(build_read_script("data.csv", path, {})), {}))
    assert fit_result.error is None
    kind, day, x = fit_result.variables["fit"].schema.columns
    given = [Clause.from_text(x, ">", " 8"), Clause.from_text(day, "≤", "2024-03-01")]
    script = build_query_script(fit_result, given, [Clause.from_text(kind, "=", "b")], 10, 0)
    variables = run_and_get_variables(script)
    assert variables["probability"] > 0.9
    assert variables["simulation"]["day"].max() <= pd.Timestamp("2024-03-01")
    with pytest.raises(ValueError, match="Enter a finite number after 'x >'"):
        Clause.from_text(x, ">", "nan")


def test_reader_error_names_control_instead_of_flag(tmp_path):
    path = tmp_path / "upload.csv"
    path.write_text("day,price\n01/02/2024,1\n03/04/2024,2\n")
    error = run_script(build_read_script("prices.csv", path, {})).error
    assert "“Date order" in error
    assert "--" not in error


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("decimal", ",", "“Decimal mark: Comma”"),
        ("header", 0, "“Header row: 0”"),
        ("sheet", None, "“Sheet”"),
        ("exclude", ["a", "b"], "“Exclude columns: a, b”"),
        ("margins", "empirical", "margins='empirical' (in Python)"),
    ],
)
def test_option_is_formatted_as_its_control(name, value, expected):
    assert format_control(name, value) == expected


def test_script_error_is_library_message():
    result = run_script(Script("import sklar; sklar.Gumbel(0)"))
    assert result.error == "Gumbel needs theta in [1, inf), not 0."


@pytest.mark.filterwarnings("default")
def test_warnings_are_recorded():
    assert run_script(Script("import warnings; warnings.warn('rough')")).warnings == ("rough",)


@pytest.mark.slow
@given(st.text(min_size=1))
def test_user_text_enters_script_only_as_string_literal(text):
    def build_scripts(name):
        read_script = build_read_script(name, None, {"missing": [name], "sheet": name})
        fit_script = fitting.build_script(
            ScriptResult(read_script), {"exclude": [name], "censored": {name: name}}, [name]
        )
        return [
            fit_script,
            build_query_script(STUB_FIT_RESULT, [Clause(name, "=", 1)], [Clause(name, ">", 1)], 10, 0),
            build_forecast_script(STUB_FIT_RESULT, [Clause(name, "=", 1)], [Clause(name, "×", 1)], 5, 10, 0),
        ]

    for script, reference in zip(build_scripts(text), build_scripts("plain"), strict=True):
        tree = ast.parse(reference.standalone_code)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = node.value.replace("plain", text)
        assert ast.dump(ast.parse(script.standalone_code)) == ast.dump(tree)


def test_two_bounds_on_a_column_make_a_range():
    clauses = [Clause("a", ">", 0), Clause("b", "=", 0), Clause("a", "≤", 2.5)]
    assert "given = {'b': 0, 'a': (0, 2.5)}" in build_query_script(STUB_FIT_RESULT, clauses, [], 10, 0).code


@pytest.mark.parametrize(
    ("clauses", "row_count", "seed", "message"),
    [
        ([Clause("a", ">", 1), Clause("a", ">", 2)], 10, 0, "twice"),
        ([Clause("a", "=", 1), Clause("a", ">", 0)], 10, 0, "both a value and a range"),
        ([], 10**9, 0, "from 1 to 10,000,000"),
        ([], None, 0, "an integer"),
        ([], 10, -1, "seed"),
    ],
)
def test_invalid_query_is_rejected(clauses, row_count, seed, message):
    with pytest.raises(ValueError, match=message):
        build_query_script(STUB_FIT_RESULT, clauses, [], row_count, seed)


def test_query_probability_matches_conditional_normal():
    model = sklar.Joint(sklar.Gaussian(0.6), [stats.norm(), stats.norm()], ["a", "b"])
    fit_result = ScriptResult(Script(""), {"fit": SimpleNamespace(model=model)})
    variables = run_and_get_variables(
        build_query_script(fit_result, [Clause("a", "=", 1)], [Clause("b", "≤", 0)], 10, 0)
    )
    assert variables["probability"] == pytest.approx(stats.norm.cdf(0, 0.6, 0.8))
    assert list(variables["simulation"]["a"]) == [1] * 10


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (OptionNote("If so, set {missing}.", missing=-99), "If so, set “Missing-value codes: -99”."),
        (OptionError("Make it nominal with {schema}.", schema=None), "Make it nominal with “Schema”."),
        (SerialDependenceNote("Use {time_series}.", time_series=None), "Use “Model: Time series”."),
        ("A column named the option header.", "A column named the option header."),
    ],
)
def test_notes_name_controls(message, expected):
    assert render_html("Note:", message) == f"<p>Note: {expected}</p>"
    assert render_html(pickle.loads(pickle.dumps(message))) == f"<p>{expected}</p>"


def test_large_amounts_have_thousands_separators():
    frame = pd.DataFrame({"year": [2007, 2008], "loss": [1016440.3, np.nan], "mixed": ["<b>", 2_500_000]})
    frame["day"] = pd.to_datetime(["2024-01-31", None])
    assert re.findall("<td>(.*)</td>", render_html(frame)) == [
        *("2007", "1,016,440", "&lt;b&gt;", "2024-01-31"),
        *("2008", "", "2,500,000", ""),
    ]
    assert expand_exponents("norm(loc=1.01644e+06) of '1e+06'") == "norm(loc=1,016,440) of '1e+06'"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,016,440", 1016440),
        ("-2.5", -2.5),
        ("1,5", None),
        ("0,125", None),
        ("inf", None),
        ("9" * 400, None),
    ],
)
def test_number_is_parsed_unless_ambiguous(text, expected):
    assert parse_number(text) == expected


def test_schema_row_is_parsed():
    assert parse_declaration({"type": "", "labels": "S < M", "step": " "}) == {
        "type": "ordinal",
        "labels": ["S", "M"],
    }
    assert parse_declaration({"lower": "2020-01-01", "step": "0"}) == {"lower": "2020-01-01", "step": 0}


def test_packaged_example_equals_the_shipped_one():
    shipped = Path(__file__).parents[2] / "examples" / "penguins.csv"
    assert (Path(sklar.__file__).parent / "lab" / "penguins.csv").read_bytes() == shipped.read_bytes()
