"""Parsing the plain numeric columns of a wide table in blocks, since a call per column costs more than its cells."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from sklar.io.tables.grid import get_batch_width, map_batches
from sklar.numerics.types import Array
from sklar.schema.missing import mask_missing_text
from sklar.schema.numbers import MAX_EXACT_INTEGER, has_leading_zero, parse_ungrouped_numbers
from sklar.schema.patterns import view_bytes, view_offsets

MIN_COLUMN_COUNT = 16
# A column's signature has a bit for each class of character in it, and one for missing cells.
_DIGIT, _SIGN, _POINT, _COMMA, _EXPONENT, _OTHER, _MISSING = (1 << bit for bit in range(7))
_CHARACTERS = {_DIGIT: b"0123456789", _SIGN: b"+-", _POINT: b".", _COMMA: b",", _EXPONENT: b"eE"}
_CLASS_BY_BYTE = bytes(
    next((bit for bit, members in _CHARACTERS.items() if byte in members), _OTHER) for byte in range(256)
)


def parse_number_blocks(
    columns: Mapping[str, pa.Array], skipped: Container[str], decimal: str | None
) -> Iterator[pd.DataFrame]:
    """Yield frames of columns that `TextColumnParser` would parse as the same numbers, without a note.

    Columns with the same signature have the same type, so they are parsed as one. The others are left to the caller.

    Args:
        columns: All text columns of a table, by name.
        skipped: The names of the columns to leave to the caller in any case.
        decimal: The decimal mark, or `None` to infer it.
    """
    arrays = list(columns.values())
    if len(arrays) < MIN_COLUMN_COUNT or (batch_width := get_batch_width(row_count := len(arrays[0]))) == 1:
        return
    signatures = np.concatenate(map_batches(lambda cells: _compute_signatures(cells, row_count), arrays))
    numeric_classes = np.bitwise_or.reduce(signatures[signatures & _DIGIT > 0])
    if decimal is None and numeric_classes & _POINT and numeric_classes & _COMMA:
        return  # each column may have its own decimal mark
    groups = defaultdict[int, list[str]](list)
    for name, signature in zip(columns, signatures.tolist(), strict=True):
        if signature & _DIGIT and not signature & _OTHER and name not in skipped:
            groups[signature].append(name)
    for signature, names in groups.items():
        parse_batch = functools.partial(_parse_block, signature=signature, decimal=decimal)
        blocks = map_batches(parse_batch, [columns[name] for name in names])
        for block_names, values in zip(
            itertools.batched(names, batch_width, strict=False), blocks, strict=True
        ):
            if values is not None:
                yield pd.DataFrame(values.reshape(-1, row_count).T, columns=list(block_names))


def _compute_signatures(cells: pa.Array, row_count: int) -> Array:
    masked = mask_missing_text(cells, ())
    cells = masked.fill_null("")  # a null may still have bytes
    classes = np.frombuffer(view_bytes(cells).tobytes().translate(_CLASS_BY_BYTE) + b"\0", np.uint8)
    offsets = view_offsets(cells)[::row_count]
    signatures = np.bitwise_or.reduceat(classes, offsets[:-1] - offsets[0]) * (np.diff(offsets) > 0)
    return signatures | _MISSING * np.asarray(masked.is_null()).reshape(-1, row_count).any(axis=1)


def _parse_block(cells: pa.Array, signature: int, decimal: str | None) -> Array | None:
    """Parse concatenated columns. Return `None` if a cell is invalid, or if one could be an identifier."""
    cells = mask_missing_text(cells, ()) if signature & _MISSING else cells
    values = parse_ungrouped_numbers(cells, decimal)
    if values is None or signature & (_POINT | _COMMA):
        return values
    return (
        None
        if has_leading_zero(cells) or (np.abs(values, dtype=float) >= MAX_EXACT_INTEGER).any()
        else values
    )
