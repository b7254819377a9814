"""Writing CSV that round-trips through `read_table` and is safe from formula injection."""

import functools
import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklar.core.frames import Frame, to_pandas
from sklar.io.atomic import atomic_path
from sklar.io.tables.grid import map_columns
from sklar.numerics.parallel.threads import get_thread_count, map_in_threads
from sklar.schema.patterns import TEXT_TYPE, escape_formulas, escape_text, match_cells

CELLS_PER_BLOCK = 2**16


def write_table(frame: Frame, path: str | os.PathLike[str] | None = None) -> None:
    """Write a frame, without its index, as UTF-8 CSV. A file is replaced atomically.

    Floats keep every digit. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe,
    which `read_table` removes.

    Args:
        frame: A pandas, Polars or Arrow frame.
        path: The file to write, or `None` or `"-"` for standard output.

    Raises:
        ValueError: If `frame` is not a frame or has no columns, or the directory of `path` does not exist.
    """
    write_table_blocks([frame], path)


def write_table_blocks(
    frames: Iterable[Frame], path: str | os.PathLike[str] | None, verbatim_columns: Collection[str] = ()
) -> None:
    """Write frames with the same columns as one table, as `write_table` does, consuming one frame at a time.

    In `verbatim_columns`, only formulas are escaped.
    """
    blocks = (
        block
        for index, frame in enumerate(frames)
        for block in _encode_blocks(frame, index == 0, verbatim_columns)
    )
    if path is None or os.fspath(path) == "-":
        sys.stdout.flush()
        binary_stream = getattr(sys.stdout, "buffer", None)  # a notebook's output accepts only text
        for block in blocks:
            binary_stream.write(block) if binary_stream else sys.stdout.write(block.decode())
        sys.stdout.flush()
        return
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.writelines(blocks)


def to_csv(frame: Frame) -> bytes:
    """Return the bytes that `write_table` would write."""
    return b"".join(_encode_blocks(frame))


def _encode_blocks(
    table: Frame, has_header: bool = True, verbatim_columns: Collection[str] = ()
) -> Iterator[bytes]:
    if (frame := to_pandas(table)) is None:
        raise ValueError(f"frame must be a pandas, Polars or Arrow frame, not {type(table).__name__}.")
    if not frame.shape[1]:
        raise ValueError("frame has no columns to write.")
    if has_header:
        yield (
            ",".join(
                _quote_cells(escape_text(pa.array(map(str, frame.columns), pa.string()))).to_pylist()
            ).encode()
            + b"\n"
        )
    columns = map_columns(_to_arrow, (column for _, column in frame.items()), len(frame))
    is_verbatim = [name in verbatim_columns for name in frame.columns]
    block_size = max(CELLS_PER_BLOCK // len(columns), 100)
    batch_size = 4 * get_thread_count() if len(frame) > block_size else 1
    for starts in itertools.batched(range(0, len(frame), block_size), batch_size, strict=False):
        blocks = [[column[start : start + block_size] for column in columns] for start in starts]
        yield from map_in_threads(functools.partial(_encode_lines, is_verbatim=is_verbatim), blocks)


def _encode_lines(columns: list[pa.Array], is_verbatim: list[bool]) -> bytes:
    lines = pc.binary_join_element_wise(
        *map(_format_cells, columns, is_verbatim, strict=True), ",", null_handling="replace"
    )
    # `read_table` would skip a row of empty cells.
    if pc.any(is_empty := pc.equal(lines, "," * (len(columns) - 1))).as_py():
        lines = pc.if_else(is_empty, ",".join(["NA"] * len(columns)), lines)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return b"".join([text[0].as_buffer(), b"\n"])


def _to_arrow(column: pd.Series) -> pa.Array:
    """Convert numbers and booleans to their Arrow types, and everything else to text."""
    if column.dtype.kind not in "biuf":
        return pa.array(column.astype(str).to_numpy(object), TEXT_TYPE, mask=column.isna().to_numpy())
    if isinstance(column.dtype, np.dtype | pd.SparseDtype):
        values = column.to_numpy()
        dtype = f"{values.dtype.kind}{min(values.itemsize, 8)}"  # Arrow needs native byte order and at most 64 bits
        return pa.array(np.ascontiguousarray(values, dtype), from_pandas=True)
    return pa.chunked_array([pa.array(column)]).combine_chunks()


def _format_cells(values: pa.Array, is_verbatim: bool) -> pa.Array:
    cells = values.cast(pa.string())
    if values.type != TEXT_TYPE:
        return cells
    return _quote_cells(escape_formulas(cells) if is_verbatim else escape_text(cells))


def _quote_cells(cells: pa.Array) -> pa.Array:
    # Spreadsheets in many locales split at semicolons, which could start a formula inside a cell.
    needs_quotes = match_cells(cells, r'(?s).*[",;\t\r\n|].*')
    if not needs_quotes.any():
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, cells)
