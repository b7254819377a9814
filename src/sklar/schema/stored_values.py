"""Reading a fitted column's values in any form that `sklar.fit` accepts, such as numbers stored as text."""

from typing import Any

import numpy as np
import pandas as pd

from sklar.numerics.types import FloatArray
from sklar.schema.codecs.series import to_series
from sklar.schema.conversion import FrameParser
from sklar.schema.dates import convert_numeric_dates
from sklar.schema.specification import ColumnSchema
from sklar.schema.text_columns import AmbiguousColumnError

_PARSED_TYPES = ("number", "boolean", "datetime")


def encode_stored_values(column: ColumnSchema, values: Any, table: pd.DataFrame | None = None) -> FloatArray:
    """Apply `column.encode`, after parsing text and numeric dates.

    Args:
        column: The fitted column.
        values: A scalar, a list, an array or a series.
        table: The frame that holds `values`, whose other columns are evidence for an ambiguous decimal mark.
    """
    flat, shape = to_series(values)
    flat = flat.rename(column.name)
    if column.type in _PARSED_TYPES and pd.api.types.infer_dtype(flat) in (
        "string",
        "mixed",
        "mixed-integer",
    ):
        try:
            flat = FrameParser(flat.to_frame() if table is None else table).parse_column(
                flat, is_required=True
            )
        except AmbiguousColumnError as error:
            problem = str(error).partition(". ")[0].partition(": ")[0]
            raise ValueError(f"{problem}: convert the column to the type {column.type!r}.") from None
    if column.type == "datetime":
        flat = convert_numeric_dates(column.name, flat.infer_objects(), [])
    return np.reshape(column.encode(flat), shape)


def parse_stored_numbers(values: Any, name: str) -> FloatArray:
    """Convert numbers stored as text to floats of the same shape. Error messages call them `name`."""
    return encode_stored_values(ColumnSchema(name), values)
