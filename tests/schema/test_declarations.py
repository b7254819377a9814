"""The `schema=` argument overrides inferred types, labels, bounds and steps."""

import numpy as np
import pandas as pd
import pytest

from sklar import ColumnSchema, Schema
from sklar.autofit.preparation import TableOptions, prepare_table

ROW_COUNT = 40


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "score": rng.integers(0, 200, ROW_COUNT) / 2,
            "region": np.resize([30, 10, 10, 20], ROW_COUNT).astype("int32"),
            "size": np.resize(["M", "S", "L", "M"], ROW_COUNT),
            "flag": np.resize([0, 1, 1], ROW_COUNT),
            "code": np.resize(["01", "02", "10"], ROW_COUNT),
            "start": pd.to_datetime(np.resize(["2020-01-01", "2020-06-01", "2021-03-01"], ROW_COUNT)),
            "packed": np.resize([20200131, 20211215, 20200704], ROW_COUNT),
        }
    )


def prepare(frame, schema, **options):
    return prepare_table(frame, TableOptions(schema=schema, **options))


def test_undeclared_bounds_and_steps_stay_unset(frame):
    schema = prepare(frame, {"score": {"upper": 100, "step": 0.5}}).schema
    assert [(c.lower, c.upper, c.step) for c in schema.columns] == [(None, 100, 0.5), *[(None,) * 3] * 6]
    assert schema["region"].is_number


@pytest.mark.parametrize(
    ("name", "entry", "column_type", "labels"),
    [
        ("region", "nominal", "nominal", (10, 30, 20)),
        ("region", "ordinal", "ordinal", (10, 20, 30)),
        ("region", {"labels": [40, 30, 20, 10]}, "nominal", (10, 30, 20, 40)),
        ("size", {"type": "ordinal", "labels": ["XS", "S", "M", "L"]}, "ordinal", ("XS", "S", "M", "L")),
        ("size", ColumnSchema("size", "ordinal", ("S", "M", "L")), "ordinal", ("S", "M", "L")),
        ("code", "nominal", "nominal", ("01", "02", "10")),
        (
            "start",
            "nominal",
            "nominal",
            ("2020-01-01 00:00:00", "2020-06-01 00:00:00", "2021-03-01 00:00:00"),
        ),
    ],
)
def test_declared_labels_keep_the_values_and_the_dtype(frame, name, entry, column_type, labels):
    table = prepare(frame, {name: entry})
    assert (table.schema[name].type, table.schema[name].labels) == (column_type, labels)
    pd.testing.assert_frame_equal(table.to_frame(), frame)
    assert prepare(frame, table.schema).schema == table.schema


def test_a_declared_type_converts_the_values(frame):
    schema = {"flag": "boolean", "code": "number", "packed": "datetime", "score": "identifier"}
    table = prepare(frame, schema)
    assert table.omitted == {"score": "declared an identifier"}
    assert table.to_frame().loc[1, ["flag", "code", "packed"]].tolist() == [
        True,
        2,
        pd.Timestamp("2021-12-15"),
    ]
    assert table.to_frame().flag.dtype == bool


def test_date_bounds_mean_the_same_at_any_resolution(frame):
    bounds = {"lower": "2019-01-01", "upper": pd.Timestamp("2022-01-01")}
    monthly = prepare(frame, {"start": bounds}).schema["start"]
    daily = frame.assign(start=frame.start + pd.Timedelta(days=3))
    schemas = [
        monthly,
        prepare(frame, {"start": ColumnSchema("start", "datetime", **bounds)}).schema["start"],
        prepare(frame, {"start": bounds | {"step": "12h"}}).schema["start"],
        prepare(daily, {"start": monthly}).schema["start"],
    ]
    assert [schema.resolution for schema in schemas] == ["month", "month", "hour", "day"]
    for schema in schemas:
        assert list(schema.decode([schema.lower, schema.upper])) == list(map(pd.Timestamp, bounds.values()))


def test_an_earlier_schema_keeps_its_resolution(frame):
    earlier = ColumnSchema("start", "datetime", step=1, resolution="hour")
    assert prepare(frame, {"start": earlier}).schema["start"].resolution == "hour"


def test_a_whole_schema_also_selects_the_columns(frame):
    table = prepare(frame, Schema([ColumnSchema("score"), ColumnSchema("region", "nominal")]))
    assert table.schema.names == ("score", "region")
    assert set(table.omitted.values()) == {"not in the schema"}


def test_bounds_apply_to_the_transformed_values(frame):
    options = {"columns": ["score", "region"], "transform": "diff"}
    assert (
        prepare(frame[["score", "region"]], {"region": {"upper": 10}}, **options).schema["region"].upper == 10
    )


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"region": {"lower": 15}}, "'region' has 10 in row 2, which is below the lower bound 15"),
        (
            {"start": {"upper": "2020-12-31"}},
            "'start' has 2021-03-01 in row 3, which is above the upper bound 2020-12-01",
        ),
        ({"region": {"step": 20}}, "'region' has 20 in row 4, which is not a whole number of steps"),
        ({"size": {"labels": ["S", "M"]}}, "'size' has 'L' in row 3, which is not among its labels"),
        ({"region": "boolean"}, "'region' has 30 in row 1"),
        ({"size": "ordinal"}, "'size' have no order of their own"),
        ({"size": "number"}, "'size' must be numbers"),
        ({"start": "number"}, "'start' must be numbers"),
        ({"score": "datetime"}, "'score' must be dates"),
        ({"size": {"lower": 0}}, "'size' is invalid: lower needs numbers"),
        ({"size": "text"}, r"schema\['size'\] has the type 'text'"),
        ({"score": {"min": 0}}, r"schema\['score'\] has the key 'min'"),
        ({"score": (0, 100)}, r"schema\['score'\] must be a type name"),
        ({"score": {"type": "number", "labels": [1]}}, "has labels"),
        ({"other": "number"}, "schema names 'other'"),
        ("nominal", "schema must be a Schema or a dict"),
    ],
)
def test_an_invalid_declaration_names_its_cause(frame, schema, message):
    with pytest.raises(ValueError, match=message):
        prepare(frame, schema)
