"""Delimited text is split as the standard library splits it, at any size and on any number of threads."""

import csv
import io
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from sklar import read_table
from sklar.io.tables import delimited, grid, number_blocks
from sklar.schema.text_columns import TextColumnParser

ROWS = st.lists(st.lists(st.text('a1é ,;"\n', max_size=4), min_size=1, max_size=4), min_size=1, max_size=4)


@settings(max_examples=40, derandomize=True)
@given(ROWS, st.sampled_from(",;\t§"), st.sampled_from(["\n", "\r\n"]))
def test_ragged_quoted_rows_round_trip(rows, separator, line_terminator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, lineterminator=line_terminator).writerows(rows)
    result = delimited.read_text_grid(stream.getvalue().encode(), separator)
    for index, row in enumerate(rows):
        actual = [column[index].as_py() for column in result.columns[: len(row)]]
        assert actual == [cell.strip() for cell in row]
        assert result.field_counts[index] == len(row) or not any(actual)


def test_quoted_field_may_follow_spaces():
    frame = read_table(b'name, x\n "a, ""b""", 1\n  "c,d", 2\n')
    assert frame.to_dict("list") == {"name": ['a, "b"', "c,d"], "x": [1, 2]}


def test_unterminated_quote_in_last_row_is_an_error():
    with pytest.raises(ValueError, match="Unterminated quoted field in line 3"):
        read_table(b'a,b\n1,x\n2,"y\n')


@pytest.fixture
def small_blocks(monkeypatch):
    for name in ("_SAMPLE_BYTES", "_MIN_BLOCK_BYTES", "_BLOCK_BYTES_PER_COLUMN"):
        monkeypatch.setattr(delimited, name, 64)
    monkeypatch.setattr(grid, "_MIN_THREADED_ROW_COUNT", 1)
    monkeypatch.setattr(grid, "_BATCH_CELL_COUNT", 1)
    monkeypatch.setenv("SKLAR_NUM_THREADS", "2")


@pytest.mark.usefixtures("small_blocks")
class TestSeveralBlocks:
    HEAD = b"name,x\n" + b"a,1.5\nb,2\n" * 200

    def test_values_and_notes_are_in_order(self):
        rng = np.random.default_rng(0)
        expected = pd.DataFrame(
            {
                "zip": [f"{number:05d}" for number in range(400)],
                "x": np.append(rng.normal(size=399), np.nan),
                "label": rng.choice(["Süd", "two\nlines", "a,b"], 400),
                "time": pd.date_range("2024", periods=400, freq="7h", unit="us"),
                "is_paid": rng.random(400) < 0.5,
                "id": [str(10**20 + number) for number in range(400)],
            }
        )
        actual = read_table(expected.to_csv(index=False).encode())
        assert_frame_equal(actual, expected, check_exact=True)
        assert [note.split("'")[1] for note in actual.attrs["notes"]] == ["zip", "id"]

    @pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
    def test_encoding_is_detected_from_a_late_row(self, encoding):
        assert read_table(self.HEAD + "Süd,3\n".encode(encoding)).name.iloc[-1] == "Süd"

    def test_mixed_encodings_are_an_error(self):
        with pytest.raises(ValueError, match="Line 403 is not valid utf-8"):
            read_table(self.HEAD.replace(b"\n", "\nSüd,3\n".encode(), 1) + "Süd,3\n".encode("cp1252"))

    def test_row_may_be_longer_than_a_block(self):
        assert len(read_table(self.HEAD + b"c" * 999 + b",3\nd,4\n").name.iloc[-2]) == 999

    @pytest.mark.parametrize(
        ("row", "message"), [(b"c,3,4\n", "row 402 has 3 cells"), (b"c,0x1F\n", "'0x1F' in row 402")]
    )
    def test_late_invalid_row_is_named(self, row, message):
        with pytest.raises(ValueError, match=message):
            read_table(self.HEAD + row)


CELL_POOLS = [
    ["1", "-20", "+3", "0", "07"],
    ["1.5", "-2.25", "3", "1e-3"],
    ["1.234", "5.678"],
    ["1,5", "-2,25", "3"],
    ["1,234", "5,678"],
    ["1", "2", "", "NA"],
    ["1.5", "", "nan", "-"],
    ["007", "123"],
    ["9007199254740993", "1", ""],
    ["12345678901234567891", "1"],
    ["1E5", "2e3"],
    ["2024-01-31", "2024-02-01"],
    ["20240131", "20240201"],
    ["a", "e", ""],
]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(CELL_POOLS), min_size=2, max_size=6),
    st.sampled_from([None, ".", ","]),
    st.randoms(),
)
def test_blocks_of_columns_are_parsed_as_single_columns_are(pools, decimal, random):
    names = [f"c{index}" for index in range(2 * len(pools) - 1)] + ["date"]
    rows = [names, *([random.choice(pool) for pool in pools * 2] for _ in range(4))]
    data = "\n".join(map(";".join, rows)).encode()

    def read_with_threshold(column_count):
        with mock.patch.object(number_blocks, "MIN_COLUMN_COUNT", column_count):
            try:
                frame = read_table(data, decimal=decimal, separator=";", header=1, missing={"c1": 1})
            except ValueError as error:
                return str(error)
        return frame.to_csv(), frame.dtypes.to_dict(), frame.attrs

    assert read_with_threshold(1) == read_with_threshold(99)


def test_wide_table_is_read_in_blocks_below_a_long_preamble(monkeypatch):
    rng = np.random.default_rng(0)
    expected = pd.DataFrame(rng.normal(size=(60, 900)).round(3)).add_prefix("x")
    expected = expected.mask(expected > 2).assign(x5=rng.integers(0, 9, 60), x7=rng.choice(["a", "b"], 60))
    parse_column = mock.create_autospec(
        TextColumnParser.parse_column, side_effect=TextColumnParser.parse_column
    )
    monkeypatch.setattr(TextColumnParser, "parse_column", parse_column)
    actual = read_table(("# setting: 1\n" * 60 + expected.to_csv(index=False, na_rep="NA")).encode())
    assert actual.equals(expected)
    assert parse_column.call_count == 1
    actual.iloc[0, :7] = 0  # the frame is writable
