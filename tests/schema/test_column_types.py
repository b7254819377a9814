"""Every type of column is encoded as floats, saved, and decoded to its own dtype."""

import datetime
import json
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sklar
from sklar import ColumnSchema, Schema
from sklar.autofit.preparation import TableOptions, prepare_table
from sklar.io.models.decoding import Decoder
from sklar.io.models.encoding import Encoder
from sklar.schema.conversion import to_dataframe

ROW_COUNT = 60
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROW_COUNT)
CODES = pd.Series(RNG.integers(0, 4, ROW_COUNT))
WORDS = CODES.map(dict(enumerate(["low", "NA", "none", "high"])))
DAYS = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 700, ROW_COUNT), "D"))
DURATIONS = pd.Series(pd.to_timedelta(RNG.integers(0, 86_400_000, ROW_COUNT), "ms"))
STAMPS = DAYS + DURATIONS
COLUMNS = {
    **{
        name: CODES.astype(name)
        for name in ("int32", "uint8", "Int64", "float64", "Float32", "int16[pyarrow]")
    },
    "float32": pd.Series(NOISE, dtype="float32"),
    **{name: WORDS.astype(name) for name in ("str", "string", "object", "category", "large_string[pyarrow]")},
    "mixed objects": CODES.map({0: "a", 1: "b", 2: "c", 3: 7}),
    "unused category": WORDS.astype(pd.CategoricalDtype(["none", "unused", "low", "high", "NA"])),
    "ordered": WORDS.astype(pd.CategoricalDtype(["none", "unused", "low", "high", "NA"], ordered=True)),
    "integer categories": CODES.astype("category"),
    "boolean categories": (CODES > 1).astype("category"),
    "intervals": pd.cut(pd.Series(NOISE), 3),
    "integer intervals": pd.cut(CODES, [-1, 1, 5]),
    "date categories": DAYS[CODES].reset_index(drop=True).astype("category"),
    "zoned categories": STAMPS.dt.tz_localize("Asia/Tokyo")[CODES].reset_index(drop=True).astype("category"),
    "date object categories": DAYS.dt.date[CODES].reset_index(drop=True).astype("category"),
    "period categories": DAYS.dt.to_period("Y").astype("category"),
    **{name: (CODES > 1).astype(name) for name in ("bool", "boolean", "bool[pyarrow]")},
    **{f"days in {unit}": DAYS.dt.as_unit(unit) for unit in ("s", "ns")},
    "date objects": DAYS.dt.date,
    "extreme dates": CODES.map({0: datetime.date.min, 1: datetime.date.max}).fillna(
        datetime.date(2020, 1, 2)
    ),
    "Arrow dates": DAYS.dt.date.astype("date32[pyarrow]"),
    "zoned days": DAYS.dt.tz_localize("Europe/Berlin"),
    "timestamps": STAMPS,
    "zoned timestamps": STAMPS.dt.tz_localize("UTC").dt.tz_convert("America/New_York").dt.as_unit("ms"),
    "fixed offset": STAMPS.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=-5, minutes=-30))),
    "Arrow timestamps": STAMPS.dt.tz_localize("Asia/Tokyo").astype(
        pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))
    ),
    "month starts": DAYS.dt.to_period("M").dt.to_timestamp(),
    "month ends": DAYS + pd.offsets.MonthEnd(),
    **{f"periods of {code}": DAYS.dt.to_period(code) for code in "DWMQ"},
    "times": STAMPS.dt.time,
    "Arrow times": STAMPS.dt.time.astype("time64[us][pyarrow]"),
    "durations": DURATIONS - pd.Timedelta(hours=12),
    "Arrow durations": DURATIONS.astype("duration[ms][pyarrow]"),
    **{
        f"constant {value!r}": pd.Series([value] * ROW_COUNT)
        for value in (1.5, 7, "unknown", True, pd.Timestamp("2020-05-01"))
    },
}


def prepare_column(values, **options):
    return prepare_table(to_dataframe({"x": values, "noise": NOISE}), TableOptions(**options))


def reload_schema(schema):
    return Decoder({}).decode(json.loads(json.dumps(Encoder().encode(schema, "schema"))))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_decoded_to_its_own_values_and_dtype(name):
    table = prepare_column(COLUMNS[name])
    pd.testing.assert_series_equal(table.to_frame().x, COLUMNS[name], check_names=False, check_exact=True)
    assert reload_schema(table.schema) == table.schema
    assert prepare_column(COLUMNS[name], schema=table.schema).schema == table.schema


@pytest.mark.parametrize("name", COLUMNS)
def test_encode_agrees_on_series_lists_and_scalars_and_keeps_missing_values(name):
    values, column = COLUMNS[name], prepare_column(COLUMNS[name]).columns[0]
    np.testing.assert_array_equal(column.schema.encode(values), column.values)
    np.testing.assert_allclose(column.schema.encode([*values[:3], None]), [*column.values[:3], np.nan], 1e-7)
    assert column.schema.encode(values[0]).shape == ()
    decoded = pd.Series(column.schema.decode([column.values[0], np.nan]))
    assert decoded[0] == values[0]
    np.testing.assert_array_equal(column.schema.encode(decoded), [column.values[0], np.nan])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, lambda frame: pl.from_pandas(frame).lazy()])
def test_polars_and_arrow_columns_keep_their_types(convert):
    names = ["int32", "float32", "str", "bool", "zoned timestamps", "times", "durations"]
    frame = pd.DataFrame({name: COLUMNS[name] for name in names})
    frame = frame.assign(count=CODES.astype("Int16").mask(NOISE > 1), flag=COLUMNS["boolean"].mask(NOISE > 1))
    table = prepare_table(to_dataframe(convert(frame)), TableOptions())
    pd.testing.assert_frame_equal(table.to_frame(), frame)
    for column in table.columns:
        for series in (pl.from_pandas(frame)[column.name], pa.table(frame)[column.name]):
            np.testing.assert_array_equal(column.schema.encode(series), column.values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (DAYS.astype(str), DAYS),
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS),
        (STAMPS.astype(object), STAMPS),
        (STAMPS.dt.strftime("%H:%M"), STAMPS.dt.floor("min").dt.time),
        (DURATIONS.astype(str), DURATIONS.dt.as_unit("us")),
        (CODES.astype(object), CODES),
        (CODES.map(Decimal), CODES.astype(float)),
        (CODES.astype(pd.SparseDtype(int)), CODES),
        (CODES.map({0: "0", 1: "1", 2: "2", 3: "3+"}),) * 2,
        (
            pd.Series(pd.arrays.ArrowExtensionArray(pa.array(WORDS).dictionary_encode())),
            WORDS.astype(pd.CategoricalDtype(WORDS.unique())),
        ),
    ],
)
def test_untyped_columns_get_a_dtype(values, expected):
    table = prepare_column(values)
    pd.testing.assert_series_equal(table.to_frame().x, expected, check_names=False)
    np.testing.assert_array_equal(table.schema["x"].encode(values), table.columns[0].values)


def test_codes_follow_frequency_and_not_spelling_or_category_order():
    values = pd.Series(list("bacacb" * 9 + "dddccc"))
    expected = values.map({"c": 0, "b": 1, "a": 2, "d": 3})
    renamed = values.map({"a": "z", "b": "null", "c": "A long answer to a survey question", "d": ""})
    for variant in (values, renamed, values.astype(pd.CategoricalDtype(list("dabc")))):
        np.testing.assert_array_equal(prepare_column(variant).columns[0].values, expected)
    np.testing.assert_array_equal(prepare_column(values).schema["x"].encode([["a", "?"]]), [[2, -1]])


def test_missing_codes_keep_the_dtype():
    assert prepare_column(COLUMNS["int32"], missing=3).schema["x"].decode([1.0]).dtype == np.int32
    for name in ("str", "ordered"):
        table = prepare_column(COLUMNS[name], missing="NA")
        np.testing.assert_array_equal(table.to_frame().x.isna(), WORDS == "NA")
        assert "NA" not in table.schema["x"].labels


def test_decode_rounds_to_the_resolution_and_the_range_of_the_dtype():
    days = prepare_column(COLUMNS["zoned days"]).schema["x"]
    assert days.decode(days.encode("2021-07-01 13:00"))[0] == pd.Timestamp("2021-07-02", tz="Europe/Berlin")
    months = prepare_column(COLUMNS["month ends"]).schema["x"]
    assert months.decode(months.encode("2024-02-20"))[0] == pd.Timestamp("2024-02-29")
    assert ColumnSchema("x", dtype="uint8").decode([-3, 1.6, 300]).tolist() == [0, 2, 255]
    assert ColumnSchema("x", "time", resolution="minute").decode([1e6])[0] == datetime.time(23, 59)


def test_a_time_without_a_zone_is_in_the_zone_of_the_column():
    schema = prepare_column(COLUMNS["zoned timestamps"]).schema["x"]
    spellings = [
        "2021-07-01 08:00",
        "2021-07-01T12:00Z",
        datetime.datetime(2021, 7, 1, 8),
        np.datetime64("2021-07-01T08"),
    ]
    expected = pd.Timestamp("2021-07-01 12:00", tz="UTC").timestamp()
    assert (
        [schema.encode(value) for value in spellings] == schema.encode(spellings).tolist() == [expected] * 4
    )


def test_float32_is_encoded_as_the_decimal_that_it_prints():
    cents = np.arange(1, 100_000) / 100
    np.testing.assert_array_equal(ColumnSchema("x").encode(cents.astype(np.float32)), cents)


@pytest.mark.parametrize(
    ("column_type", "value"), [("number", "x"), ("datetime", "x"), ("datetime", 3.5), ("duration", 3)]
)
def test_encode_names_the_column_of_an_invalid_value(column_type, value):
    with pytest.raises(ValueError, match="values of column 'x' must be"):
        ColumnSchema("x", column_type).encode(value)


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "text"},
        {"type": ("number",)},
        {"labels": ("a",)},
        {"type": "nominal", "labels": ("a", "a")},
        {"type": "nominal", "labels": "ab"},
        {"type": "nominal", "labels": ("a",), "categories": ("b",)},
        {"type": "nominal", "lower": 0},
        {"type": "boolean", "labels": ("a",)},
        {"lower": 2, "upper": 1},
        {"lower": "0"},
        {"upper": np.nan},
        {"step": -1},
        {"dtype": "V1000000000"},
        {"resolution": "day"},
        {"type": "datetime", "time_zone": "Mars/Olympus"},
    ],
)
def test_invalid_fields_are_rejected(fields):
    with pytest.raises(ValueError, match="schema of column 'x' is invalid"):
        ColumnSchema("x", **fields)


def test_a_schema_prints_and_exports_dates_as_dates():
    day = replace(prepare_column(DAYS).schema["x"], lower="2020-01-01", upper=np.inf, step="7D")
    schema = Schema([day, ColumnSchema("y", lower=0, step=0.5), ColumnSchema("z", "ordinal", ("S", "M"))])
    rows = [line.split() for line in str(schema).splitlines()[2:]]
    assert rows == [
        ["x", "datetime", "2020-01-01", "7", "days"],
        ["y", "number", "0", "0.5"],
        ["z", "ordinal", "S", "<", "M"],
    ]
    exported = json.loads(json.dumps(schema.to_dict(), allow_nan=False))["columns"]
    assert [column["lower"] for column in exported] == ["2020-01-01", 0, None]
    with pytest.raises(ValueError, match="distinct names"):
        sklar.Schema([day, day])
