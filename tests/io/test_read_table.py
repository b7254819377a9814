import csv
import datetime
import gzip
import io

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from sklar import read_table
from sklar.cli.table_options import table_options
from sklar.io.arrays import read_array
from sklar.io.tables import grid, reading

HEADER = "date,site,loss,count\n"
BODY = "2024-01-03,Nord,1234.5,3\n2024-01-14,Süd,-20.75,1200\n2024-02-25,Ost,0.125,7\n"
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "date": pd.to_datetime(["2024-01-03", "2024-01-14", "2024-02-25"]).as_unit("us"),
        "site": ["Nord", "Süd", "Ost"],
        "loss": [1234.5, -20.75, 0.125],
        "count": [3, 1200, 7],
    }
)
TEXT_BY_FORMAT = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "   "),
    "savetxt": "# made by a script\n# " + CLEAN.replace(",", " "),
    "commented header": "# " + CLEAN,
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234").replace("1200", "1 200"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "accounts": CLEAN.replace("-20.75", "($20.75)").replace("1234.5", "$1234.5"),
    "trailing minus": CLEAN.replace("-20.75", "20.75-"),
    "typeset minus": CLEAN.replace("-20.75", "−20.75"),
    "separator line": "sep=;\n" + GERMAN,
    "title": "Claims, by site\n\n" + GERMAN,
    "padded title": "Claims,,,\n,,,\nExported,2024-05-01,,\nRows:,3,,\n" + CLEAN,
    "groups": "Where,,What,\n" + CLEAN,
    "units": HEADER + ",,EUR,[1]\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": HEADER + BODY.replace("\n", ",\n"),
    "total": CLEAN + "Total,,1213.875,1210\n",
    "footnote": CLEAN + "\nSource: our own records\n",
    "joined": CLEAN.replace("2024-02", HEADER + "2024-02"),
    "day first": CLEAN.replace("2024-01-03", "3/1/2024").replace("2024-01-14", "14/01/2024"),
    "month first": CLEAN.replace("2024-01-03", "1/3/24").replace("2024-01-14", "1/14/24 12:00 AM"),
    "dotted": CLEAN.replace("2024-01-03", "03.01.2024"),
    "month names": CLEAN.replace("2024-01-03", "3-Jan-24").replace("2024-01-14", '"January 14, 2024"'),
    "combining accent": CLEAN.replace("ü", "u\u0308"),
}


def read_text(text, /, **options):
    return read_table(text.encode(), **options)


def read_column(*cells, **options):
    return read_text("key;x\n" + "".join(f"k;{cell}\n" for cell in cells), **options)["x"]


@pytest.mark.parametrize("format_name", TEXT_BY_FORMAT)
def test_every_format_gives_the_same_table(format_name):
    assert_frame_equal(read_text(TEXT_BY_FORMAT[format_name]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings(encoding):
    assert_frame_equal(read_table(GERMAN.encode(encoding)), EXPECTED)


def test_sources(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    EXPECTED.to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    for source in [tmp_path / "a.csv.gz", str(tmp_path / "a.parquet"), "-"]:
        assert_frame_equal(read_table(source), EXPECTED)
    assert list(read_table("цена;b\n1;2\n".encode("cp1251"), encoding="cp1251")) == ["цена", "b"]


def test_workbooks(tmp_path):
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        EXPECTED.to_excel(workbook, sheet_name="claims", index=False, startrow=2, startcol=1)
        workbook.sheets["claims"]["A1"] = "Claims"
        other = pd.DataFrame({"x": [1.234, 5.678, 1.5], "y": [1, "n.d", 4], "t": [datetime.time(8)] * 3})
        other.to_excel(workbook, sheet_name="other", index=False)
    assert_frame_equal(read_table(tmp_path / "a.xlsx", sheet="claims"), EXPECTED)
    with pytest.raises(ValueError, match=r"Several sheets have data.*'claims', 'other'"):
        read_table(tmp_path / "a.xlsx")
    for decimal in (None, ","):
        assert list(read_table(tmp_path / "a.xlsx", sheet=2, text="y", decimal=decimal).x) == list(other.x)
    with pytest.raises(ValueError, match=r"'n\.d' in row 3"):
        read_table(tmp_path / "a.xlsx", sheet="other")
    with pytest.raises(ValueError, match="only 'claims', 'other'"):
        read_table(tmp_path / "a.xlsx", sheet="none")


def test_skipped_rows_are_noted():
    assert read_text(CLEAN).attrs["notes"] == []
    assert read_text("Claims\n" + TEXT_BY_FORMAT["total"]).attrs["notes"] == [
        "Skipped row 1, above the data ('Claims').",
        "Skipped row 6, below the data ('Total').",
    ]


def test_unlabelled_sum_is_skipped_but_rows_named_like_totals_are_kept():
    values = np.random.default_rng(0).uniform(size=(8, 2))
    frame = pd.DataFrame([*values, values.sum(axis=0)], columns=["a", "b"])
    assert_array_equal(read_text(frame.to_csv(index=False)), values)
    assert len(read_text("method,x\nmean,1\nridge,2\nmean,3\n")) == 3
    assert len(read_text("name,x\nAda,1\nBo,2\nMax,3\n")) == 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["12,34,567", "1'000.5"], [1234567, 1000.5]),
        (["0.7%", "12 %"], [0.007, 0.12]),
        (["+3", "9007199254740993"], [3, 2**53 + 1]),
        (["1", "n/a", "-", ".", "?", "None", "", "#N/A"], [1] + [np.nan] * 7),
        (["-Inf", "1E+3"], [-np.inf, 1000]),
        (["TRUE", "false"], [True, False]),
        (["None", "Some", "7"], ["None", "Some", "7"]),
    ],
)
def test_cells_are_parsed(cells, expected):
    assert_array_equal(read_column(*cells), expected)


@pytest.mark.parametrize(
    ("cells", "message", "options", "expected_first"),
    [
        (["1.234", "56"], r"'1\.234' in row 2.*decimal=", {"decimal": ","}, 1234),
        (["1,234", "56"], r"'1,234' in row 2.*decimal=", {"decimal": ","}, 1.234),
        (
            ["01/02/2024"],
            "'01/02/2024' in row 2.*date_order=",
            {"date_order": "dmy"},
            pd.Timestamp("2024-02"),
        ),
        (["1", "2", "<0.5"], r"'x' has '<0\.5' in row 4", {"missing": "<0.5"}, 1),
        (["1", "2", "4+"], r"'4\+' in row 4", {"text": ["x"]}, "1"),
        (["1.5", "2.5", "3,5"], "'3,5' in row 4", {"columns": ["key"]}, "1.5"),
        (["5%", "6%", "7"], "'7' in row 4", {"text": "x"}, "5%"),
        (["$5", "$6", "€7"], "'€7' in row 4", {"text": "x"}, "$5"),
        (["5", "6", "10²"], "'10²' in row 4", {"text": "x"}, "5"),
        (["2024-02-01", "2024-02-02", "2024-02-30"], "'2024-02-30' in row 4", {"text": "x"}, "2024-02-01"),
    ],
)
def test_ambiguous_cell_is_named_and_an_option_resolves_it(cells, message, options, expected_first):
    with pytest.raises(ValueError, match=message):
        read_column(*cells)
    assert read_column(*cells, **options)[0] == expected_first


def test_column_of_mixed_codes_is_text_unless_required():
    cells = [*range(10), "A1", "B2", "C3", "D4"]
    assert "'A1' in row 12" in read_column(*cells).attrs["notes"][0]
    with pytest.raises(ValueError, match="'A1' in row 12"):
        read_column(*cells, columns=["x"])


def test_times_with_offsets_are_converted_to_utc():
    times = read_column("2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00")
    assert times[1] - times[0] == pd.Timedelta(hours=1)


def test_missing_codes_match_by_value_and_by_column():
    text = "a;b\n-99,0;-99\n1,5;2\n"
    assert read_text(text, missing=-99).count().tolist() == [1, 1]
    assert read_text(text, missing={"a": ["-99"]}).count().tolist() == [1, 2]
    with pytest.raises(ValueError, match="missing names 'c', which is not among the columns 'a', 'b'"):
        read_text(text, missing={"c": 0})


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2.5\n3,4.5\n", ["x1", "x2"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["x1", "x2"], 2),
        ("Title\na,1,2.5\nb,3,4.5\n", ["x1", "x2", "x3"], 2),
        (",2.5\n3,4.5\n5,6\n", ["x1", "x2"], 3),
        ("0,1\n3,4\n1,0\n", ["x1", "x2"], 3),
        ("0,1\n0.3,0.4\n0.1,0.7\n", ["0", "1"], 2),
        ("land,2019,2020\nA,5,6\nB,7,8\n", ["land", "2019", "2020"], 2),
        ("a,a,,b\n1,2,3,4\n", ["a", "a_2", "x3", "b"], 1),
        ('"","a","b"\n"1",2,3\n"2",4,5\n', ["a", "b"], 2),
        ('"a" "b"\n"Fiat 128" 2 3\n"Volvo" 4 5\n', ["a", "b"], 2),
        (",a\n2024-01-01,2\n2024-01-02,3\n", ["date", "a"], 2),
        ("a,b\nx,y\nz,w\n", ["a", "b"], 2),
        ("angle\n0\n22.5\n", ["angle"], 2),
        ("a,b,c\nNA,NA,NA\n1,,\n1,2\n1,2,3\n", ["a", "b", "c"], 4),
        ('a,b\n1,"two\nlines"\n2,x\n', ["a", "b"], 2),
    ],
)
def test_header_is_detected(text, names, rows):
    table = read_text(text)
    assert (list(table), len(table)) == (names, rows)


def test_header_row_can_be_given():
    assert read_text("t\n10,35\n1,2\n", header=2, separator=",").to_dict("list") == {"10": [1], "35": [2]}
    assert len(read_text("0,1\n0.3,0.4\n", header=0)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("x\n1,5\n2,5\n", "row 2 has 2 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "Unterminated quoted field in line 2"),
        ('a,b\n0,w\n1,"x\n2,y\n3,"z\n', "Unterminated quoted field in line 3"),
        ("price,count\n4,50,3\n2,75,4\n9,10,1\n", "row 2 has 3 cells"),
        ("a,b\n1.2\0\0" + "34,5\n" * 900, "Null character in line 2"),
        ("PK\x03\x04", "Cannot read upload"),
    ],
)
def test_malformed_input_error_names_its_cause(text, message):
    pytest.importorskip("python_calamine")
    with pytest.raises(ValueError, match=message):
        read_text(text, name="upload")


def test_one_column_may_have_a_space_in_its_name():
    assert read_text("total cost\n1.5\n2.5\n").to_dict("list") == {"total cost": [1.5, 2.5]}


@pytest.mark.parametrize("cells", [("45294", "45305"), ("20240103", "20240114")])
def test_numbers_under_the_name_date_are_dates(cells):
    frame = read_text("Trade date,paid_to_date\n" + "".join(f"{cell},{cell}\n" for cell in cells) + ",1e4\n")
    assert list(frame["Trade date"]) == [*EXPECTED.date[:2], pd.NaT]
    assert frame.paid_to_date.dtype.kind in "if"
    assert "as dates" in frame.attrs["notes"][0]
    assert list(read_text("date,x\n1987,2\n1990,3\n").date) == [1987, 1990]


def test_size_limits_are_enforced(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    monkeypatch.setattr(grid, "MAX_COLUMN_COUNT", 3)
    for data in [gzip.compress(b"1\n" * 1000), CLEAN.encode()]:
        with pytest.raises(ValueError, match="exceeds the limit"):
            read_table(data)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'12,,;.\n\n"a -#', "NA", "Total", "2024-01-02", "1/2/2024"])).map("".join))
def test_any_text_gives_a_table_or_a_deliberate_error(text):
    try:
        result = read_text(text)
    except ValueError as error:
        result = error.__cause__
    assert type(result).__name__ in ("DataFrame", "ValueError", "OptionError", "AmbiguousColumnError")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1.5,2,7\n3,4.5,1\n", None),
        ("a;b;c\n1,5;2;7\n3;4,5;1\n", None),
        ("s1,1.5,2,7\ns2,3,4.5,1\n", ["s1", "s2"]),
        (",0,1,2\n0,1.5,2.0,7.0\n1,3.0,4.5,1.0\n", [0, 1]),
        ("Angle (deg),a,b,c\n0,1.5,2,7\n90,3,4.5,1\n", [0, 90]),
        ("tilt,-1,0,1\n0,1.5,2,7\n90,3,4.5,1\n", [0, 90]),
    ],
)
def test_table_is_read_as_a_matrix(tmp_path, text, labels):
    (tmp_path / "a.csv").write_text(text)
    array_file = read_array(tmp_path / "a.csv")
    assert_array_equal(array_file.values, [[1.5, 2, 7], [3, 4.5, 1]])
    assert labels == (None if array_file.row_labels is None else list(array_file.row_labels))


def test_right_aligned_columns_with_decimal_commas_are_split_at_spaces():
    frame = pd.DataFrame({"name": ["a", "bbb", "cccccc"] * 20, "x": np.geomspace(1, 1e6, 60).round(2)})
    assert_frame_equal(read_text(frame.to_string(index=False, decimal=",")), frame)


def test_separator_is_detected_below_a_long_preamble():
    preamble = "".join(f"key{index}={index}\n" for index in range(70))
    assert read_text(preamble + (HEADER + BODY * 80).replace(",", "\t")).shape == (240, 4)


def test_undetectable_separator_is_an_error():
    with pytest.raises(ValueError, match="No separator was detected: set separator="):
        read_text(",;")


def test_command_options_reach_the_reader():
    @click.command()
    @table_options
    @click.argument("path")
    def count_values(path, table):
        click.echo(read_table(path, **table).count().tolist())

    arguments = ["-", "--missing", "a=-99", "--missing", "7", "--separator", "tab"]
    assert (
        CliRunner().invoke(count_values, arguments, input="a\tb\n-99\t-99\n7\t1\n2\t2\n").output == "[1, 3]\n"
    )


def test_file_object_is_rejected_with_a_hint():
    with pytest.raises(ValueError, match=r"file\.read\(\)"):
        read_table(io.StringIO(CLEAN))


def test_padded_quotes_and_long_cells_are_read_below_a_title():
    frame = read_text(f'Title\nname,x\n"a" ,1\n{"b" * 200_000},2\nc,3\n')
    assert (list(frame.name.str.len()), list(frame.x)) == ([1, 200_000, 1], [1, 2, 3])
    assert csv.field_size_limit() < 200_000


def test_parquet_shape_is_validated_before_decompression(monkeypatch):
    monkeypatch.setattr(grid, "MAX_CELL_COUNT", 1000)
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_table(pd.DataFrame({"a": np.zeros(1001)}).to_parquet())
