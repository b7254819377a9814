"""pandas, Polars and Arrow frames behave alike."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from sklar import pseudo_obs
from sklar.core import frames

COLUMNS = {"count": [1, None, 2**60 + 1], "size": [0.5, 1.5, np.nan]}
CONSTRUCTORS = {
    "pandas": lambda columns: pd.DataFrame({name: pd.array(values) for name, values in columns.items()}),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


@pytest.fixture(params=CONSTRUCTORS)
def create_frame(request):
    return CONSTRUCTORS[request.param]


def test_names_and_values_are_read(create_frame):
    table = create_frame(COLUMNS)
    assert frames.get_column_names(table) == frames.get_labels(table) == ["count", "size"]
    assert_array_equal(frames.to_float_array(table, "x"), [[1, 0.5], [np.nan, 1.5], [2.0**60, np.nan]])
    assert frames.get_observed_values(table, 0).tolist() == [1, 2**60 + 1]
    assert frames.get_observed_values(table, 1).tolist() == [0.5, 1.5]
    assert frames.to_pandas(table).shape == (3, 2)
    assert frames.is_series(table["size"])


def test_text_column_is_rejected_by_name(create_frame):
    with pytest.raises(ValueError, match="Column 'city' of x is not numeric"):
        frames.to_float_array(create_frame({"size": [1.0], "city": ["Oslo"]}), "x")


def test_results_keep_the_type_and_names_of_the_input(create_frame):
    table, values = create_frame(COLUMNS), np.arange(6.0).reshape(3, 2)
    for result, expected in [
        (frames.wrap_like_input(table, values), values),
        (frames.wrap_column_matrix(table, values[:2]), values[:2]),
        (frames.take_rows(table, np.array([0, 0])), [[1, 0.5], [1, 0.5]]),
    ]:
        assert type(result) is type(table)
        assert frames.get_column_names(result) == ["count", "size"]
        assert_array_equal(frames.to_float_array(result, "result"), expected)


@pytest.mark.parametrize(("values", "kind"), [([1.0, 2.0, 3.0], "i"), ([1.0, 2.5, 3.0], "f")])
def test_replaced_integer_column_stays_integer_if_its_values_are(create_frame, values, kind):
    result = frames.replace_columns(create_frame(COLUMNS), {"count": np.array(values)})
    assert frames.get_column_names(result) == ["count", "size"]
    assert frames.get_observed_values(result, 0).tolist() == values
    assert frames.get_observed_values(result, 0).dtype.kind == kind


def test_pandas_index_and_non_string_names_are_kept():
    table = pd.DataFrame(np.eye(2), index=["a", "b"], columns=[7, 7])
    pd.testing.assert_frame_equal(frames.wrap_like_input(table, np.eye(2)), table)
    assert frames.get_labels(pd.Series({"a": 1.0})) == ["a"]
    assert frames.get_series_name(pd.Series([1.0], name="age")) == "age"


@pytest.mark.parametrize("table", [pl.LazyFrame(COLUMNS), pa.record_batch(COLUMNS)])
def test_lazy_frames_and_record_batches_convert_to_pandas(table):
    assert list(frames.to_pandas(table).columns) == ["count", "size"]


@pytest.mark.parametrize("value", [np.eye(2), [[1.0]], 0.5, None, range(3), pl.Series([1.0])])
def test_other_values_are_not_frames(value):
    assert not frames.is_frame(value)
    assert not frames.has_labels(value)
    assert frames.to_pandas(value) is None


def test_decimals_are_numbers(create_frame):
    frame = create_frame({"price": [Decimal("1.5"), Decimal("0.2"), None, Decimal(3)], "count": [1, 5, 2, 3]})
    result = pseudo_obs(frame)
    assert type(result) is type(frame)
    assert_array_equal(
        frames.to_float_array(result, "x").T, [[0.5, 0.25, np.nan, 0.75], [0.2, 0.8, 0.4, 0.6]]
    )


def test_nullable_objects_are_numbers():
    frame = pd.DataFrame({"price": [Decimal("1.5"), pd.NA], "is_paid": [None, True]})
    assert_array_equal(frames.to_float_array(frame, "x"), [[1.5, np.nan], [np.nan, 1]])
