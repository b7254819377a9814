import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from sklar import read_table, write_table
from sklar.io.tables import to_csv, writing


@given(st.lists(st.tuples(st.floats(), st.integers(-(2**63), 2**63 - 1)), min_size=1, max_size=4))
def test_numbers_round_trip_exactly(rows):
    frame = pd.DataFrame(rows, columns=["x", "n"])
    actual = read_table(to_csv(frame))
    assert_array_equal(actual.x, frame.x)
    assert actual.n.tolist() == frame.n.tolist()


def test_text_is_escaped_and_round_trips():
    texts = [
        "=1+1",
        "@SUM(A1)",
        "-x",
        "+y",
        "'=z",
        "'tis",
        "NA",
        "007",
        'a "b", c',
        "x;=1",
        "two\nlines",
        "-1",
    ]
    frame = pd.DataFrame({"=name": texts, "n": range(len(texts))})
    assert to_csv(frame).startswith(b"'=name,n\n'=1+1,0\n'@SUM(A1),1\n'-x,2\n'+y,3\n''=z,4\n'tis,5\n'NA,6\n")
    assert_frame_equal(read_table(to_csv(frame)), frame)


def test_nullable_types_and_empty_rows():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, None], dtype="Int64"),
            "day": pd.to_datetime(["2024-01-02", None, None]),
            "kind": pd.Categorical(["a", "b", None]),
        }
    )
    assert to_csv(frame) == b"n,day,kind\n1,2024-01-02,a\n,,b\nNA,NA,NA\n"
    assert to_csv(frame[:0]) == b"n,day,kind\n"


@pytest.mark.parametrize("create_frame", [pl.DataFrame, pa.table])
def test_polars_and_arrow_frames_are_written(create_frame):
    assert to_csv(create_frame({"x": [1.5, None], "name": ["a", "=b"]})) == b"x,name\n1.5,a\n,'=b\n"


def test_files_and_standard_output_agree_across_blocks(tmp_path, capsysbinary, monkeypatch):
    monkeypatch.setattr(writing, "CELLS_PER_BLOCK", 10)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["a", "b"])
    write_table(frame, tmp_path / "a.csv")
    write_table(frame)
    assert capsysbinary.readouterr().out == (tmp_path / "a.csv").read_bytes()
    assert_array_equal(np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1), frame)


@pytest.mark.parametrize(
    "dtype", [">f8", np.longdouble, pd.SparseDtype(float), "Float64", "float32"], ids=str
)
def test_every_float_dtype_is_written(tmp_path, dtype):
    write_table(pd.DataFrame({"a": [1.5, np.nan], "b": [2, 3]}).astype({"a": dtype}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "a,b\n1.5,2\n,3\n"
