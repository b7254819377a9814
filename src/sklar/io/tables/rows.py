"""Sampling, selecting and reporting the rows of a grid."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa

from sklar.io.tables.grid import map_batches
from sklar.numerics.types import Array, BoolArray, IntArray
from sklar.schema.patterns import (
    DATE_PATTERN,
    MISSING_PATTERN,
    NUMBER_PATTERN,
    flag_filled_cells,
    match_cells,
)


class RowSample:
    """The grid rows `rows`, with masks that classify each cell as a value (number or date), as text or as neither."""

    def __init__(self, columns: list[pa.Array], rows: IntArray) -> None:
        row_count = len(columns[0])

        def take_batch_rows(batch: pa.Array) -> pa.Array:
            return batch.take(np.add.outer(np.arange(0, len(batch), row_count), rows).ravel())

        self._texts = pa.concat_arrays(map_batches(take_batch_rows, columns))
        self.rows, self._shape = rows, (len(columns), len(rows))
        self.cells = self._reshape(self._texts.to_numpy(zero_copy_only=False))
        self.is_filled = self._reshape(flag_filled_cells(self._texts))
        self.filled_counts = self.is_filled.sum(axis=1)

    @cached_property
    def is_value(self) -> BoolArray:
        """The mask of the numbers and dates."""
        return self._reshape(match_cells(self._texts, f"{NUMBER_PATTERN}|{DATE_PATTERN}"))

    @cached_property
    def is_text(self) -> BoolArray:
        """The mask of the cells that are neither values nor missing."""
        is_text = ~self.is_value.T.ravel()
        is_text[is_text.copy()] = ~match_cells(self._texts.filter(is_text), MISSING_PATTERN)
        return self._reshape(is_text)

    def _reshape(self, values: Array) -> Array:
        return values.reshape(self._shape).T

    def get_first_cell(self, index: int) -> str:
        """Return the first non-empty cell of a row."""
        return str(self.cells[index, self.is_filled[index].argmax()])


def note_skipped_rows(notes: list[str], location: str, rows: IntArray, labels: Iterable[str]) -> None:
    """Add a note that lists `rows`, if there are any, and quotes the first of `labels`."""
    if rows.size:
        notes.append(f"Skipped {format_rows(rows)}, {location} ({next(iter(labels))[:40]!r}).")


def format_rows(rows: IntArray) -> str:
    """List the first few of the 0-based `rows` by their 1-based numbers."""
    suffix = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5] + 1))}{suffix}"


def take_rows(columns: Iterable[pa.Array], rows: IntArray) -> list[pa.Array]:
    """Select sorted rows of each column, without copying if they are contiguous."""
    if rows.size and rows[-1] - rows[0] + 1 == rows.size:
        start, row_count = int(rows[0]), rows.size
        return [column.slice(start, row_count) for column in columns]
    indices = pa.array(rows)
    return [column.take(indices) for column in columns]
