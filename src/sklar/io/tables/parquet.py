"""Reading Parquet. Typed columns keep their types, and string columns are left for the text parser."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklar.io.tables.grid import validate_shape
from sklar.io.tables.layout import make_names_unique
from sklar.schema.numbers import MAX_EXACT_INTEGER
from sklar.schema.patterns import TEXT_TYPE, trim_cells

_UNNAMED_INDEX_PREFIX = "__index_level_"  # pandas stores an index without a name under this prefix


def read_parquet_columns(data: bytes, notes: list[str]) -> tuple[dict[str, pa.Array | pd.Series], bool]:
    """Return the columns by name, and whether the first holds row names.

    An unnamed pandas index comes first, as in a CSV file that pandas writes. A numeric one is omitted.
    """
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    validate_shape(file.metadata.num_rows, file.metadata.num_columns)
    table = file.read()
    if not table.num_rows:
        raise ValueError("It has no rows of data.")
    names, columns, index_levels = [], [], []
    for name, column in zip(table.column_names, map(_convert_column, table.columns), strict=True):
        if not name.startswith(_UNNAMED_INDEX_PREFIX):
            names.append(name)
            columns.append(column)
        elif isinstance(column, pa.Array) or column.dtype.kind not in "iuf":
            index_levels.append(column)
    names = make_names_unique([""] * len(index_levels) + names, notes)
    return dict(zip(names, index_levels + columns, strict=True)), len(index_levels) == 1 and bool(columns)


def _convert_column(column: pa.ChunkedArray) -> pa.Array | pd.Series:
    if column.type in (pa.string(), pa.string_view(), TEXT_TYPE) or _has_long_integers(column):
        return trim_cells(column.cast(TEXT_TYPE).combine_chunks())
    if pa.types.is_decimal(column.type):
        column = column.cast(TEXT_TYPE).cast(pa.float64())  # a direct cast is not correctly rounded
    return column.to_pandas(date_as_object=False)


def _has_long_integers(column: pa.ChunkedArray) -> bool:
    """Return whether converting a column to pandas would make floats of integers that floats cannot represent."""
    is_nullable_integer = pa.types.is_integer(column.type) and column.null_count
    if not (is_nullable_integer or (pa.types.is_decimal(column.type) and column.type.scale == 0)):
        return False
    return any(abs(bound or 0) > MAX_EXACT_INTEGER for bound in pc.min_max(column).as_py().values())
