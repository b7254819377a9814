"""The rectangular grid of text cells that delimited text and workbooks are read into, and its size limits."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, IntArray
from sklar.values import frozen

MAX_COLUMN_COUNT = 20_000
MAX_CELL_COUNT = 200_000_000
HEAD_ROW_COUNT = 200  # the rows in which the separator and the header are detected
_MIN_THREADED_ROW_COUNT = 20_000
_BATCH_CELL_COUNT = 2**16


@frozen
class Grid:
    """All rows of a file as trimmed text columns. `field_counts` is each row's length before padding."""

    columns: list[pa.Array]
    field_counts: IntArray
    separator: str | None = None


def validate_shape(row_count: int, column_count: int) -> None:
    """Raise `ValueError` if a table has too many columns or cells."""
    if column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_CELL_COUNT:
        raise ValueError(f"It exceeds the limit of {MAX_COLUMN_COUNT:,} columns or {MAX_CELL_COUNT:,} cells.")


def map_columns[Item, Output](
    function: Callable[[Item], Output], columns: Iterable[Item], row_count: int
) -> list[Output]:
    """Apply `function` to each column, on all threads if `row_count` is large enough to gain from them."""
    return map_in_threads(function, columns, is_threaded=row_count >= _MIN_THREADED_ROW_COUNT)


def get_batch_width(row_count: int) -> int:
    """Return the number of columns that `map_batches` concatenates: one if they are long."""
    return max(1, _BATCH_CELL_COUNT // max(row_count, 1))


def map_batches[Output](
    function: Callable[[pa.Array], Output], columns: Sequence[pa.Array] | Sequence[pa.ChunkedArray]
) -> list[Output]:
    """Apply `function` to concatenations of equally long columns, so that a wide table takes few calls."""

    def process_batch(batch: Sequence[pa.Array | pa.ChunkedArray]) -> Output:
        chunks = [chunk for column in batch for chunk in getattr(column, "chunks", [column])]
        return function(pa.concat_arrays(chunks) if len(chunks) > 1 else chunks[0])

    return map_in_threads(
        process_batch, itertools.batched(columns, get_batch_width(len(columns[0])), strict=False)
    )


def map_cells(function: Callable[[pa.Array], Array], columns: Sequence[pa.Array]) -> Array:
    """Apply an elementwise `function` to all cells. The result has the shape (column, row)."""
    return np.concatenate(map_batches(function, columns)).reshape(len(columns), -1)
