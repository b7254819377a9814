"""`sklar fit` and `sklar sample`, as a user runs them."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import sklar
from sklar.cli import main
from sklar.numerics.jit.interpreter import interpret_formulas


def run_cli(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


@pytest.fixture(scope="module")
def claims_path(tmp_path_factory):
    joint = sklar.Joint(sklar.Gumbel(2), [stats.lognorm(1, scale=100), stats.poisson(4)], ["loss", "calls"])
    frame = joint.sample(300, rng=0).assign(region="north")
    frame["capped"], frame["loss"] = (frame.loss > 400).astype(int), frame.loss.clip(upper=400)
    path = tmp_path_factory.mktemp("claims") / "claims.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def model_path(claims_path):
    path = claims_path.with_suffix(".json")
    result = run_cli(
        "fit", claims_path, "--censored", "loss=capped", "--margin", "loss=lognormal", "--model", path
    )
    assert result.exit_code == 0, result.stderr
    assert "loss is censored" in result.stdout
    return path


@pytest.mark.slow
def test_saved_model_equals_the_library_fit(claims_path, model_path):
    options = {"censored": {"loss": "capped"}, "margins": {"loss": "lognormal"}}
    saved, table = sklar.load(model_path), sklar.read_table(claims_path)
    with interpret_formulas():
        assert saved == sklar.fit(table, **options).model
    compiled = sklar.fit(table, **options).model
    pd.testing.assert_frame_equal(saved.sample(100, rng=0), compiled.sample(100, rng=0), rtol=1e-7)


def test_sample_writes_repeatable_csv(model_path, tmp_path):
    text = run_cli("sample", model_path, "-n", 100, "--seed", 3).stdout
    expected = sklar.load(model_path).sample(100, rng=3)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), expected)
    run_cli("sample", model_path, "-n", 100, "--seed", 3, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize(("row_count", "tolerance"), [(50, 1e-13), (1000, 1e-13), (40_000, 0)])
def test_sample_equals_the_library_sample_up_to_rounding_if_small(model_path, row_count, tolerance):
    rows = json.loads(run_cli("sample", model_path, "-n", row_count, "--seed", 3, "--json").stdout)
    expected = sklar.load(model_path).sample(row_count, rng=3)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, rtol=tolerance, atol=0)


def test_sample_given_values_and_ranges(model_path):
    text = run_cli("sample", model_path, "--given", "calls=9", "--given", "loss=200:", "--seed", 0).stdout
    rows = pd.read_csv(io.StringIO(text))
    assert (rows.calls == 9).all()
    assert (rows.loss > 200).all()


def test_fit_reads_standard_input_and_prints_json(claims_path):
    result = run_cli(
        "fit", "-", "--columns", "calls, loss", "--copula", "frank", "--json", stdin=claims_path.read_text()
    )
    margins = next(table for table in json.loads(result.stdout)["tables"] if table["title"] == "Margins")
    assert [row["column"] for row in margins["rows"]] == ["calls", "loss"]


def test_a_column_kept_as_text_is_nominal(claims_path):
    assert "capped  nominal" in run_cli("fit", claims_path, "--text", "capped", "--copula", "frank").stdout


@pytest.mark.slow
def test_fit_writes_a_report(claims_path, tmp_path):
    run_cli(
        "fit",
        claims_path,
        "--columns",
        "loss,calls",
        "--copula",
        "frank",
        "--report",
        tmp_path / "report.html",
    )
    assert "claims.csv" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_prices_require_a_transform(tmp_path):
    walks = np.exp(np.random.default_rng(0).normal(0, 0.01, (80, 2)).cumsum(axis=0))
    pd.DataFrame(walks, pd.date_range("2024-01-01", periods=80, name="date"), ["a", "b"]).to_csv(
        tmp_path / "p.csv"
    )
    assert "--transform" in run_cli("fit", tmp_path / "p.csv").stderr
    assert (
        "log-returns of every column"
        in run_cli("fit", tmp_path / "p.csv", "--transform", "log-return").stdout
    )


def test_date_order_reaches_the_fit_for_an_excluded_column(tmp_path):
    days = [f"{day:02}/{month:02}/2024" for month in range(1, 7) for day in range(1, 7)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 2)), columns=["a", "b"]).assign(day=days)
    arguments = ["fit", "-", "--exclude", "day", "--transform", "diff", "--copula", "frank"]
    assert "Set --date-order to" in run_cli(*arguments, stdin=frame.to_csv(index=False)).stderr
    assert "35 rows" in run_cli(*arguments, "--date-order", "dmy", stdin=frame.to_csv(index=False)).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "CLAIMS", "--model", "CLAIMS"], "would overwrite"),
        (["fit", "CLAIMS", "--type", "region=number"], "'region'"),
        (["sample", "CLAIMS"], "Cannot read"),
        (["sample", "MODEL", "--given", "cost=1"], "among loss, calls"),
        (["sample", "MODEL", "--given", "loss=high"], "with numbers"),
        (["sample", "MODEL", "--given", "calls=2.5"], "calls"),
    ],
)
def test_errors_are_one_line(claims_path, model_path, arguments, message):
    result = run_cli(
        *({"CLAIMS": claims_path, "MODEL": model_path}.get(argument, argument) for argument in arguments)
    )
    assert result.exit_code == 1
    assert not result.stdout
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.slow
def test_fit_and_sample_do_not_import_slow_modules(claims_path, tmp_path):
    script = (
        "import sys; from sklar.cli import main\n"
        "main(['fit', sys.argv[1], '--model', sys.argv[2]], standalone_mode=False)\n"
        "main(['sample', sys.argv[2]], standalone_mode=False)\n"
        "assert not {'scipy.stats', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script, claims_path, tmp_path / "m.json"], check=True, capture_output=True
    )
