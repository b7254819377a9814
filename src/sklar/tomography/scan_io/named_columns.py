"""Tables of chords, beam profiles and transfer matrices, whose columns are identified by their names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.io.arrays import list_array_keys, read_array
from sklar.numerics.types import FloatArray

if TYPE_CHECKING:
    import pandas as pd

CHORD_COLUMNS, MATRIX_COLUMNS = ["x0", "y0", "x1", "y1"], ["r11", "r12", "r21", "r22"]
PROFILE_COLUMNS, GAIN_COLUMNS = ["profile", "position", "value"], ["gain", "gains", "etendue"]
#: A unit in brackets, or a character that only separates words.
IGNORED_NAME_PATTERN = re.compile(r"[(\[].*[)\]]|[\s_]")


def is_table(path: Path) -> bool:
    """Return whether `path` is in none of the binary array formats."""
    return path.suffix.lower() not in (".npy", ".tif", ".tiff") and not list_array_keys(path)


def read_chord_table(path: str) -> dict[str, FloatArray]:
    """Read `"chords"` and any `"gains"` by their columns' names. Return neither if the names are absent."""
    if (frame := _read_if_named(Path(path), CHORD_COLUMNS)) is None:
        return {}
    arrays = {"chords": _to_numbers(frame, CHORD_COLUMNS, path)}
    if name := next((name for name in GAIN_COLUMNS if name in frame), None):
        arrays["gains"] = _to_numbers(frame, [name], path)[:, 0]
    return arrays


def read_profile_table(path: Path, options: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the profiles' labels in the order of their first rows, and their values, positions and any noise."""
    frame = _read_frame(path, options)
    if missing_names := [name for name in PROFILE_COLUMNS if name not in frame]:
        raise ValueError(
            f"{path} needs the columns {', '.join(PROFILE_COLUMNS)}, but lacks {', '.join(missing_names)}. "
            "For a profile in each row, set --positions."
        )
    if unlabeled_count := frame["profile"].isna().sum():
        raise ValueError(f"{path} has {unlabeled_count} rows whose profile is empty: label every row.")
    labels, groups = zip(*frame.groupby("profile", sort=False), strict=True)
    columns = {"profiles": "value", "positions": "position", "noise": "noise"}
    return list(map(str, labels)), {
        name: [_to_numbers(group, [column], path)[:, 0] for group in groups]
        for name, column in columns.items()
        if column in frame
    }


def read_transfer_matrices(path: str, labels: Sequence[str] | None) -> FloatArray:
    """Read a row R11, R12, R21, R22 per profile. Rows with a `profile` column are matched to the profiles' `labels`."""
    if (frame := _read_if_named(Path(path), MATRIX_COLUMNS)) is None:
        return np.asarray(read_array(path).values)
    rows = _to_numbers(frame, MATRIX_COLUMNS, path)
    if labels is None or "profile" not in frame:
        return rows
    row_labels = list(map(str, frame["profile"]))
    for label in labels:
        if (count := row_labels.count(label)) != 1:
            raise ValueError(f"{path} must have one row for the profile {label!r}, but has {count}.")
    return rows[list(map(row_labels.index, labels))]


def _read_if_named(path: Path, names: list[str]) -> pd.DataFrame | None:
    """Read `path` if it is a table that has all of these columns."""
    frame = _read_frame(path, {}) if is_table(path) else None
    return frame if frame is not None and set(names) <= set(frame) else None


def _read_frame(path: Path, options: Mapping[str, Any]) -> pd.DataFrame:
    """Read a table, with the columns' names in lower case and without units."""
    from sklar.io.tables import read_table

    frame = read_table(path, **options).rename(
        columns=lambda name: IGNORED_NAME_PATTERN.sub("", str(name)).lower()
    )
    if frame.columns.has_duplicates:
        raise ValueError(
            f"{path} has several columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    return frame


def _to_numbers(frame: pd.DataFrame, names: list[str], path: str | Path) -> FloatArray:
    for name in names:
        if frame[name].dtype.kind not in "iuf":
            raise ValueError(f"The column {name!r} of {path} must hold only numbers.")
    return frame[names].to_numpy(float, na_value=np.nan)
