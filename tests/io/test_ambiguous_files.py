"""Files that are easy to misread give either the right values or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from sklar import ColumnSchema, fit, from_vinecopulib, read_table
from sklar.io.arrays import read_array, reading

GROUPED_CSV = "shop,sales,staff\nA,10.5,1\nB,20,2\n{0},30.5,3\nC,7,4\nD,9,8\n{0},16,12\nGrand Total,46.5,15\n"


def create_workbook(rows_by_sheet, hidden=()):
    pytest.importorskip("python_calamine")
    workbook, stream = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("label", ["Subtotal", "Total", "North total", "Sub-total 2024"])
def test_subtotals_are_skipped(label):
    frame = read_table(GROUPED_CSV.format(label).encode())
    assert frame.sales.to_dict() == {0: 10.5, 1: 20, 2: 7, 3: 9}
    assert "rows 4, 7" in frame.attrs["notes"][-1]


@pytest.mark.parametrize("label", ["Subtotal", "Total"])
def test_inconsistent_subtotals_are_an_error(label):
    with pytest.raises(ValueError, match="rows 4, 7 denote totals"):
        read_table(GROUPED_CSV.format(label).replace("30.5", "31").encode())


def test_category_named_total_is_kept():
    assert len(read_table(b"kind,age\nTotal,61\nPartial,70\nTotal,55\nPartial,48\nTotal,66\n")) == 5


@pytest.mark.parametrize("labels", [("Total", "Average", "Std dev"), ("Mean", "SD", "Min", "Max")])
def test_footer_statistics_are_skipped(labels):
    text = "name,x\nAda,1\nBo,2\nCy,4\n" + "".join(f"{label},7\n" for label in labels)
    assert read_table(text.encode()).x.tolist() == [1, 2, 4]


@pytest.mark.parametrize("row", ["4         6", "4         6  ", "     5    6"])
def test_blank_cell_between_spaces_is_an_error(row):
    with pytest.raises(ValueError, match="fewer than 3 cells in row 3"):
        read_table(f"a    b    c\n1    2    3\n{row}\n7    8    9\n2    5    1\n".encode())


@pytest.mark.parametrize("digit_count", [17, 18, 19, 20])
@pytest.mark.parametrize("missing_cell", ["", "?"])
def test_long_identifiers_stay_distinct(digit_count, missing_cell):
    identifiers = [str(10**digit_count - offset) for offset in (1, 2, 3)]
    text = "id,x\n" + "".join(f"{cell},1\n" for cell in [*identifiers, missing_cell])
    assert read_table(text.encode()).id.tolist()[:3] == identifiers


def test_long_nullable_parquet_identifiers_stay_distinct(tmp_path):
    pq.write_table(pa.table({"id": [10**17 + 1, 10**17 + 2, None]}), tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").id.nunique() == 2


@pytest.mark.parametrize("cell", ["14/01/55", "14.01.30", "14-Jan-68", "1/14/55 10:30"])
def test_ambiguous_century_is_an_error(cell):
    with pytest.raises(ValueError, match="in row 2, whose century is ambiguous"):
        read_table(f"born,x\n{cell},1\n{cell},2\n".encode())


def test_schema_rejects_an_ambiguous_century():
    with pytest.raises(ValueError, match="century of '14/01/55' is ambiguous"):
        ColumnSchema("born", "datetime").encode(["14/01/99", "14/01/55"])


def test_stray_word_among_numbers_is_named_with_its_remedies():
    frame = pd.DataFrame({"x": ["1.5", "2.5", "oops", *map(str, range(9))], "y": np.arange(12.0) ** 2})
    with pytest.raises(ValueError, match=r"'x' has 'oops' in row 3.*missing=.*exclude=.*schema="):
        fit(frame)


def test_zero_padded_codes_stay_text_but_months_are_numbers():
    frame = read_table(b"zip,month,x\n02134,01,0\n94110,12,007.5\n10001,07,100\n")
    assert frame.to_dict("list") == {
        "zip": ["02134", "94110", "10001"],
        "month": [1, 12, 7],
        "x": [0, 7.5, 100],
    }


@pytest.mark.parametrize(
    "index", [["u", "v"], pd.CategoricalIndex(["u", "v"]), pd.to_datetime(["2024-01-03", "2024-01-14"])]
)
def test_unnamed_parquet_index_is_read_as_in_csv(index):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 4]}, index)
    pd.testing.assert_frame_equal(read_table(frame.to_parquet()), read_table(frame.to_csv().encode()))


def test_cbor_model_is_rejected_by_name(tmp_path):
    pytest.importorskip("pyvinecopulib").Bicop().to_file(str(tmp_path / "model.cbor"))
    with pytest.raises(ValueError, match=r"is CBOR.*model\.json"):
        from_vinecopulib(tmp_path / "model.cbor")


def test_unambiguous_centuries_are_parsed():
    frame = read_table(b"born,x\n14/01/29,1\n14/01/69,2\n14/01/2055,3\n")
    assert frame.born.dt.year.tolist() == [2029, 1969, 2055]


def test_note_and_hidden_sheets_are_not_read():
    sheets = {"old": [["x", "y"], [9, 9]], "note": [["Read me"], ["Draft"]], "data": [["x", "y"], [1, 2]]}
    workbook = create_workbook(sheets, hidden=["old"])
    assert read_table(workbook).x.tolist() == [1]
    assert read_table(workbook, sheet="old").x.tolist() == [9]


def test_spreadsheet_errors_are_alike_in_csv_and_xlsx():
    rows = [["x", "y"], [1, 2], [2, "#DIV/0!"], [3, 5], [4, "#N/A"], [5, 1]]
    for data in (
        create_workbook({"data": rows}),
        pd.DataFrame(rows).to_csv(index=False, header=False).encode(),
    ):
        with pytest.raises(ValueError, match="'#DIV/0!' in row 3"):
            read_table(data)
        assert_array_equal(read_table(data, missing="#DIV/0!").y, [2, np.nan, 5, np.nan, 1])


@pytest.mark.parametrize("max_bytes", [0, 2**28])
def test_tiff_blocks_form_one_stack(tmp_path, monkeypatch, max_bytes):
    tifffile = pytest.importorskip("tifffile")
    monkeypatch.setattr(reading, "MAX_IN_MEMORY_BYTES", max_bytes)
    stack = np.arange(8 * 5 * 6, dtype=np.uint16).reshape(8, 5, 6)
    for block in (stack[:2], stack[2:7], stack[7]):
        tifffile.imwrite(tmp_path / "a.tif", block, append=True)
    assert_array_equal(read_array(tmp_path / "a.tif").values, stack)
    tifffile.imwrite(tmp_path / "a.tif", stack[0, :2], append=True)
    with pytest.raises(ValueError, match="4 series do not form one stack"):
        read_array(tmp_path / "a.tif")
