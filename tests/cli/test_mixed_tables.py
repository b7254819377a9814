"""`sklar fit` and `sklar sample` on a table with labels, booleans, dates and missing cells."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sklar
from sklar.cli import main
from sklar.cli.commands import sample
from sklar.cli.conditions import parse_conditions
from sklar.schema.specification import ColumnSchema

SCHEMA_OPTIONS = ["--type", "zip=nominal", "--order", "size=S,M,L", "--bounds", "score=0:100"]


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def sample_cells(model_path, *arguments):
    result = run_cli("sample", model_path, "--seed", 0, *arguments)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), dtype=str)


@pytest.fixture(scope="module")
def orders_path(tmp_path_factory):
    rng, row_count = np.random.default_rng(0), 200
    low = rng.normal(size=row_count)
    columns = {
        "zip": rng.choice(["00123", "90210"], row_count),
        "size": rng.choice(["S", "M", "L"], row_count),
        "slot": rng.choice(["a:b", "<=50K"], row_count),
        "member": rng.random(row_count) < 0.4,
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, row_count), "D"),
        "score": np.where(np.arange(row_count) % 4, rng.integers(20, 90, row_count), np.nan),
        "low": low,
        "high": low + rng.exponential(size=row_count),
    }
    path = tmp_path_factory.mktemp("orders") / "orders.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def model_path(orders_path):
    path = orders_path.with_suffix(".json")
    result = run_cli("fit", orders_path, *SCHEMA_OPTIONS, "--step", "score=0.5", "--model", path, "--json")
    assert result.exit_code == 0, result.stderr
    assert "Constraints" in [table["title"] for table in json.loads(result.stdout)["tables"]]
    return path


def test_options_override_the_schema(model_path):
    schema = sklar.load(model_path).schema
    assert (schema["zip"].type, set(schema["zip"].labels)) == ("nominal", {"00123", "90210"})
    assert (schema["size"].type, schema["size"].labels) == ("ordinal", ("S", "M", "L"))
    assert (schema["score"].lower, schema["score"].upper, schema["score"].step) == (0, 100, 0.5)


@pytest.mark.parametrize(
    ("options", "is_constrained"),
    [
        (["--no-constraints"], False),
        (["--constraint", "not low <= high"], False),
        (["--no-constraints", "--constraint", "low <= high"], True),
    ],
)
def test_options_select_the_constraints(orders_path, options, is_constrained):
    result = run_cli("fit", orders_path, "--columns", "low,high", "--copula", "gaussian", *options)
    assert result.exit_code == 0, result.stderr
    assert ("Constraints" in result.stdout) is is_constrained


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--type", "zip=words"], "TYPE must be one of"),
        (["--bounds", "score=5"], "LOW:HIGH"),
        (["--step", "score"], "expected a column"),
        (["--type", "size=number", "--order", "size=S,M,L"], "earlier option"),
        (["--bounds", "score=50:"], "below the lower bound 50"),
    ],
)
def test_invalid_schema_options_are_rejected(orders_path, options, message):
    result = run_cli("fit", orders_path, *options)
    assert result.exit_code
    assert message in result.stderr


def test_sample_given_labels_booleans_and_dates(model_path):
    conditions = ["zip=00123", "slot=a:b", "member=true", "size=S:", "day=2024-02-29:2024-03-31"]
    cells = sample_cells(model_path, *(f"--given={condition}" for condition in conditions))
    # The apostrophe keeps the leading zeros in a spreadsheet, and `read_table` removes it.
    assert cells[["zip", "slot", "member"]].drop_duplicates().to_numpy().tolist() == [
        ["'00123", "a:b", "true"]
    ]
    assert set(cells["size"]) == {"M", "L"}
    assert cells["day"].str.fullmatch(r"2024-03-\d\d").all()


def test_missing_cells_are_sampled_on_request(model_path):
    assert sample_cells(model_path).notna().all(axis=None)
    rows = json.loads(run_cli("sample", model_path, "--seed", 0, "--include-missing", "--json").stdout)
    assert np.mean([row["score"] is None for row in rows]) == pytest.approx(0.25, abs=0.05)
    assert {type(row["member"]) for row in rows} == {bool}
    assert {len(row["day"]) for row in rows} == {len("2024-01-01")}


def test_sample_draws_bounded_blocks(model_path, monkeypatch):
    monkeypatch.setattr(sample, "_CELLS_PER_SAMPLE_BLOCK", 800)
    blocks = sample._sample_blocks(sklar.load(model_path), 250, (), 0)
    assert list(map(len, blocks)) == [83, 83, 84]
    cells = sample_cells(model_path, "-n", 250)
    assert len(cells) == cells["low"].astype(float).nunique() == 250
    assert len(json.loads(run_cli("sample", model_path, "-n", 250, "--json").stdout)) == 250


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        (ColumnSchema("a=b"), "-1.5..2", (-1.5, 2)),
        (ColumnSchema("a"), ":0", (None, 0)),
        (ColumnSchema("a", "nominal", ("<=50K", "1:2")), "<=50K", "<=50K"),
        (ColumnSchema("a", "ordinal", ("1", "2", "1:2")), "1:2", "1:2"),
        (ColumnSchema("a", "datetime"), "2024-01-01 09:30", "2024-01-01 09:30"),
        (ColumnSchema("a", "datetime"), "2024-01-01:", ("2024-01-01", None)),
        (ColumnSchema("a", "datetime"), "2024-01-01:2024-02-01", ("2024-01-01", "2024-02-01")),
        (ColumnSchema("a", "time"), "09:30", "09:30"),
        (ColumnSchema("a", "time"), "09:30..17:00", ("09:30", "17:00")),
    ],
)
def test_condition_is_parsed_by_the_type_of_its_column(column, text, expected):
    assert parse_conditions([f"{column.name}={text}"], [column]) == {0: expected}
