"""Detection of the layout of a table of profiles: one view per row or per column, with optional labels."""

import re
from typing import TYPE_CHECKING

import numpy as np

from sklar.io.arrays import ArrayFile
from sklar.numerics.types import FloatArray
from sklar.tomography.scan_io.angles import NUMBER_PATTERN, parse_angle_labels
from sklar.tomography.validation import validate_finite_array

if TYPE_CHECKING:
    import pandas as pd

type RowLabels = pd.Series | FloatArray | None

ANGLE_COLUMN_PATTERN = re.compile(r"(?i)angle|theta|θ|deg|rad(ian)?s?\b")
POSITION_COLUMN_PATTERN = re.compile(r"(?i)position|bin")
VIEW_HEADING_PATTERN = re.compile(rf"(?i)^{NUMBER_PATTERN}$|\d\s*_?(deg|°)|(angle|theta|θ|deg)\D{{0,3}}\d")
#: Names that are valid only for the first column.
LABEL_COLUMN_PATTERN = re.compile(r"(?i)(angle|theta|position)s?\D*")


def extract_sinogram(file: ArrayFile, angles: FloatArray | None) -> tuple[FloatArray, FloatArray | None]:
    """Return the values as `(view, bin)`, with the given `angles` or else those in the table's labels, in degrees."""
    values = np.asarray(file.values)
    labels: RowLabels = file.row_labels
    label_heading = "" if file.row_labels is None else str(file.row_labels.name)
    if name := next(filter(LABEL_COLUMN_PATTERN.fullmatch, file.column_names or ()), None):
        raise ValueError(f"The table's {name!r} column must be its first.")
    if labels is not None and ANGLE_COLUMN_PATTERN.search(label_heading):
        return values, parse_angle_labels(labels, label_heading) if angles is None else angles
    if angles is None:
        angles = _parse_header_angles(file.column_names or ())
        if angles is None:
            has_positions = POSITION_COLUMN_PATTERN.match(label_heading)
            return _transpose_profiles(values, labels) if has_positions else values, None
    else:
        values = _drop_angle_labels(values, angles)
        if len(values) == len(angles):
            return values, angles
    if labels is None and values.shape[1] == len(angles) + 1 and _is_evenly_spaced(values[:, 0]):
        labels, values = values[:, 0], values[:, 1:]
    return _transpose_profiles(values, labels) if values.shape[1] == len(angles) else values, angles


def _parse_header_angles(names: tuple[str, ...]) -> FloatArray | None:
    """Parse the angles in the column names, after a first column of positions if there is one."""
    names = names if not names or VIEW_HEADING_PATTERN.search(names[0]) else names[1:]
    return parse_angle_labels(names) if names and all(map(VIEW_HEADING_PATTERN.search, names)) else None


def _drop_angle_labels(values: FloatArray, angles: FloatArray) -> FloatArray:
    """Drop a first row or column that equals `angles`, since the reader takes purely numeric labels as data."""
    for labels, remainder in [(values[0], values[1:]), (values[:, 0], values[:, 1:])]:
        if len(labels) == len(angles) > 1 and np.allclose(labels, angles):
            return remainder
    return values


def _transpose_profiles(values: FloatArray, positions: RowLabels) -> FloatArray:
    """Convert one profile per column to `(view, bin)`, with the bins sorted by `positions` if those are numeric."""
    if positions is None or positions.dtype.kind not in "iuf":
        return values.T
    if not _is_evenly_spaced(np.sort(validate_finite_array(positions, "The column of positions"))):
        raise ValueError("The positions in the first column must be evenly spaced: resample the profiles.")
    return values[np.argsort(np.asarray(positions))].T


def _is_evenly_spaced(positions: FloatArray) -> bool:
    steps = np.diff(positions)
    return bool(steps.any() and np.allclose(steps, steps.mean(), rtol=0.1, atol=0))
