"""Reading a table of profiles or curves as a matrix."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from sklar.core.notes import MissingHeaderNote
from sklar.io.arrays.formats import ArrayFile
from sklar.io.tables.reading import read_numeric_table

_LABEL_NAME = re.compile(
    r"(?i)(angles?|theta|θ|deg(rees)?|view|id|index|subject|participant|trial|time|t|node|position|bin|frame)"
    r"([ _-]?(id|no|deg(rees)?|rad(ians)?|m?s|%|[(\[].*[)\]]))?"
)


def read_matrix(path: Path, **options: Any) -> ArrayFile:
    """Read the numbers of a table, without its header and without a first column that labels the rows."""
    frame = read_numeric_table(path, **options)
    names = list(frame.columns)
    has_header = names != [f"x{number}" for number in range(1, len(names) + 1)]
    labels = (
        None if isinstance(frame.index, pd.RangeIndex) else frame.index.to_series().reset_index(drop=True)
    )
    if len(names) > 1 and _has_label_column(frame):
        labels = frame.pop(names.pop(0)).reset_index(drop=True)
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"{path} must be numeric after its first column, but column {name!r} is not.")
    return ArrayFile(
        frame.to_numpy(float).copy(order="C"),
        column_names=tuple(names) if has_header else None,
        row_labels=labels,
        notes=tuple(note for note in frame.attrs["notes"] if not isinstance(note, MissingHeaderNote)),
    )


def _has_label_column(frame: pd.DataFrame) -> bool:
    """Return whether the first column is text, is named like a label, or has the only non-numeric name."""
    first, *others = frame.columns
    numeric_names = pd.to_numeric([first, *others], errors="coerce")
    is_only_text_name = pd.isna(numeric_names[0]) and pd.notna(numeric_names[1:]).all()
    return bool(frame[first].dtype.kind not in "biuf" or _LABEL_NAME.fullmatch(first) or is_only_text_name)
