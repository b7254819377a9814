"""Splitting delimited text into a grid: chardet detects the encoding, CleverCSV the separator, and Arrow parses."""

import codecs
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sklar.core.errors import OptionError
from sklar.core.notes import OptionNote
from sklar.io.tables.grid import HEAD_ROW_COUNT, Grid, map_batches, validate_shape
from sklar.numerics.parallel.threads import get_thread_count, map_in_threads
from sklar.numerics.types import IntArray
from sklar.schema.patterns import TEXT_TYPE, contains_any, trim_cells

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SEPARATORS = ",;\t|"
_UNIT_SEPARATOR = "\x1f"  # substituted for an empty or non-ASCII separator, which Arrow does not accept
_SAMPLE_BYTES = 2**16
_DIALECT_LINE_COUNT, _DIALECT_CHARACTER_COUNT = 50, 4000
_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN, _MAX_BLOCK_BYTES = 2**20, 2**14, 2**30
_UNCLOSED_FIELD = rb'"[^"]*+(?:""[^"]*+)*+'  # a quoted field, up to its closing quote


def convert_to_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    """Transcode text to UTF-8 without a byte-order mark. By default, detect its `encoding`."""
    is_ascii = data.isascii()
    if encoding is None:
        encoding = _detect_encoding(data, is_ascii)
        if encoding == "cp1252":
            notes.append(
                OptionNote(
                    "Decoded the text as Windows-1252; if characters look wrong, set {encoding}.",
                    encoding=None,
                )
            )
    if (encoding == "ascii" and is_ascii) or (encoding == "utf-8" and _is_valid_utf8(data)):
        return data.removeprefix(codecs.BOM_UTF8)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise OptionError(
            f"Line {line_number} is not valid {encoding}. Correct it, or set {{encoding}}.", encoding=None
        ) from error
    return text.encode().removeprefix(codecs.BOM_UTF8)


def read_text_grid(data: bytes, separator: str | None) -> Grid:
    """Split delimited UTF-8 text. By default, detect its `separator`."""
    if not data:
        raise ValueError("It is empty.")
    if (null_offset := data.find(b"\0")) >= 0:
        line_number = data.count(b"\n", 0, null_offset) + 1
        raise OptionError(
            f"Null character in line {line_number}: the file is corrupt, or needs {{encoding}}.",
            encoding=None,
        )
    if declaration := re.match(rb'"?sep=([^\r\n])"?(?=[\r\n])', data):
        separator, data = separator or declaration[1].decode(), data[declaration.end() :]
    separator = separator or _detect_separator(data)
    if separator.isascii():
        return Grid(*_split_cells(data, separator or _UNIT_SEPARATOR), separator)
    data = data.replace(separator.encode(), _UNIT_SEPARATOR.encode())
    columns, field_counts = _split_cells(data, _UNIT_SEPARATOR)
    columns = [pc.replace_substring(column, _UNIT_SEPARATOR, separator) for column in columns]
    return Grid(columns, field_counts, separator)


def _detect_encoding(data: bytes, is_ascii: bool) -> str:
    """Detect the encoding from the first block that is not ASCII."""
    offsets = range(0, 0 if is_ascii else len(data), _SAMPLE_BYTES)
    start = next((offset for offset in offsets if not data[offset : offset + _SAMPLE_BYTES].isascii()), 0)
    sample = data[start : start + 2 * _SAMPLE_BYTES]
    if encoding := chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]:
        return encoding
    raise OptionError("No text encoding was detected. If it is text, set {encoding}.", encoding=None)


def _is_valid_utf8(data: bytes) -> bool:
    """Validate without decoding, which would take up to four times the memory of `data`."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    with suppress(pa.ArrowInvalid):
        pa.Array.from_buffers(TEXT_TYPE, 1, buffers).validate(full=True)
        return True
    return False


def _iterate_lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def _detect_separator(data: bytes) -> str:
    """Detect the separator in the first lines. Return "" if they have a single column."""
    lines = (line.strip(" \r\n")[:200] for line in _iterate_lines(data) if not line.startswith("#"))
    # A run of spaces aligns columns; it does not delimit empty fields.
    head = [re.sub(" +", " ", line) for line in itertools.islice(filter(None, lines), HEAD_ROW_COUNT)]
    # A space in the name of a file's only column is not a separator.
    candidates = _SEPARATORS + " " * any(" " in line for line in head[1:])
    # Detection takes time in proportion to its input.
    step = max(len(head) // _DIALECT_LINE_COUNT, sum(map(len, head)) // _DIALECT_CHARACTER_COUNT) + 1
    sample = "\n".join(head[::step])
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    if dialect is None or dialect.delimiter is None:
        raise OptionError("No separator was detected: set {separator}.", separator=None)
    return dialect.delimiter


def _split_cells(data: bytes, separator: str) -> tuple[list[pa.Array], IntArray]:
    """Return the trimmed columns, and the number of fields in each row."""
    data = _remove_leading_spaces(data, separator)
    table = _parse_table(data, separator)
    row_count = table.num_rows

    def trim_batch(cells: pa.Array) -> tuple[list[pa.Array], IntArray | int, bool]:
        trimmed = trim_cells(cells)
        return (
            [trimmed.slice(start, row_count) for start in range(0, len(cells), row_count)],
            cells.null_count and np.asarray(cells.is_null()).reshape(-1, row_count).sum(axis=0),
            trimmed is not cells and contains_any(cells, "\r\n"),
        )

    batches, padding_counts, has_line_break = zip(*map_batches(trim_batch, table.columns), strict=True)
    if any(has_line_break):
        _validate_multiline_fields(data, separator)
    return list(itertools.chain(*batches)), np.full(row_count, table.num_columns) - sum(padding_counts)


def _build_field_start_pattern(separator: str) -> bytes:
    return rb"(?<![^%s\r\n])" % re.escape(separator).encode()


def _remove_leading_spaces(data: bytes, separator: str) -> bytes:
    """Remove the spaces before each field if they affect parsing: as empty fields, or before an opening quote."""
    if separator == " ":
        data = re.sub(rb"(?m)^# +", b"#", data)  # otherwise a commented header has an extra field
    elif b'"' not in data or not _count_occurrences(data, ' "'):
        return data
    return re.sub(
        rb'%s(?: *+(%s")| +)' % (_build_field_start_pattern(separator), _UNCLOSED_FIELD), rb"\1", data
    )


def _count_occurrences(data: bytes, pattern: str) -> int:
    """Compute `data.count` for a short pattern several times faster, in blocks that fit in the cache."""
    array = np.frombuffer(data, np.uint8)

    def count_in_block(start: int) -> int:
        size = max(0, min(_MIN_BLOCK_BYTES, len(data) - start - len(pattern) + 1))
        masks = (array[start + offset :][:size] == byte for offset, byte in enumerate(pattern.encode()))
        return int(np.count_nonzero(functools.reduce(np.logical_and, masks)))

    return sum(map_in_threads(count_in_block, range(0, len(data), _MIN_BLOCK_BYTES)))


def _validate_multiline_fields(data: bytes, separator: str) -> None:
    """Raise `ValueError` unless each multi-line field ends at its closing quote: a stray quote merges rows."""
    closing_quote = rb'" *(?![^%s\r\n])' % re.escape(separator).encode()
    pattern = rb"%s%s(%s)?" % (_build_field_start_pattern(separator), _UNCLOSED_FIELD, closing_quote)
    for field in re.finditer(pattern, data):
        if field[1] is None and re.search(rb"[\r\n]", field[0]):
            line_number = len(data[: field.start() + 1].splitlines())
            raise ValueError(f"Unterminated quoted field in line {line_number}.")


def _parse_table(data: bytes, separator: str) -> pa.Table:
    """Parse every field as text, and pad each row with nulls to the length of the longest."""
    column_count = _count_columns(data[:_SAMPLE_BYTES], separator, 1)
    block_size = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * column_count)
    try:
        return _read_csv(data, separator, column_count, block_size)
    except pa.ArrowInvalid:  # a later row has more fields, or is longer than a block
        return _read_csv(data, separator, _count_columns(data, separator, column_count), _MAX_BLOCK_BYTES)


def _count_columns(data: bytes, separator: str, min_count: int) -> int:
    """Return the largest number of fields in a row, or `min_count` if that is larger."""
    field_counts = {min_count}

    def record_long_row(row: pyarrow.csv.InvalidRow) -> str:
        field_counts.add(row.actual_columns)
        return "skip"

    _read_csv(data, separator, min_count, _MAX_BLOCK_BYTES, record_long_row)
    return max(field_counts)


def _read_csv(
    data: bytes,
    separator: str,
    column_count: int,
    block_size: int,
    handle_long_row: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
) -> pa.Table:
    # Checked before parsing, because one long row pads all the others.
    validate_shape(_count_occurrences(data, "\n") or _count_occurrences(data, "\r"), column_count)
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(column_count))),
            block_size=block_size,
            use_threads=len(data) > block_size and get_thread_count() > 1,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in data,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=handle_long_row,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, default_column_type=TEXT_TYPE),
    )
