"""Reading of chord signals and beam profiles, with their geometry, as arguments of the reconstructions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sklar.io.arrays import list_array_keys, read_array
from sklar.numerics.types import FloatArray
from sklar.tomography.scan_io.named_columns import (
    is_table,
    read_chord_table,
    read_profile_table,
    read_transfer_matrices,
)
from sklar.tomography.validation import validate_noise

type MeasurementKind = Literal["views", "chords", "beam"]

#: For each argument, the names that it may have in an NPZ or HDF5 file.
CHORD_ARRAY_NAMES = {
    "chords": ("chords",),
    "matrix": ("matrix",),
    "gains": ("gains", "etendue"),
    "boundary": ("boundary",),
    "extent": ("extent",),
    "noise": ("noise",),
}
BEAM_ARRAY_NAMES = {name: (name,) for name in ("positions", "noise", "bin_widths")}


def detect_measurement_kind(path: Path, options: Mapping[str, Any]) -> MeasurementKind:
    """Infer what `path` measures from the `options` that were given, or else from the names of its arrays."""
    given = {name for name, value in options.items() if value is not None}
    for names in (given, () if "angles" in given else list_array_keys(path)):
        if "transfer_matrices" in names:
            return "beam"
        if "chords" in names or "matrix" in names:
            return "chords"
    return "views"


def _read_number_or_array(text: str) -> FloatArray:
    """Parse comma-separated numbers, or read the file that `text` names. A single row or column is a vector."""
    try:
        return np.array(text.split(","), float).squeeze()
    except ValueError:
        return np.squeeze(read_array(text).values)


def read_view_noise(path: Path, text: str | None, shape: tuple[int, ...]) -> FloatArray | None:
    """Read the noise of a stack of this `shape`: a number, or an array that is then broadcast to it."""
    noise = _read_arrays(path, {"noise": ("noise",)}, {} if text is None else {"noise": text}).get("noise")
    if noise is None:
        return None
    # A table with a profile in each column has its noise in the same layout.
    is_transposed = noise.shape != shape[1:] and noise.shape[::-1] == shape[1:]
    return np.asarray(validate_noise(noise.T if is_transposed else noise, shape))


def read_chord_arguments(
    path: Path, key: str | None, table: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Read the arguments of `reconstruct_chords`. Files or numbers in `options` override the arrays in `path`."""
    overridden = {"chords", "matrix"} - options.keys() if {"chords", "matrix"} & options.keys() else set()
    names = {name: keys for name, keys in CHORD_ARRAY_NAMES.items() if name not in overridden}
    named_arrays = read_chord_table(options["chords"]) if "chords" in options else {}
    if "gains" in options:
        named_arrays.pop("gains", None)
    arrays = _read_arrays(path, {name: names[name] for name in names.keys() - named_arrays.keys()}, options)
    file = read_array(path, key or ("signals" if "signals" in list_array_keys(path) else None), **table)
    has_time_column = bool(file.column_names and file.column_names[0].lower().startswith(("time", "frame")))
    signals = np.squeeze(file.values[:, 1:] if has_time_column else file.values)
    return {**options, **arrays, **named_arrays, "signals": signals}


def read_beam_arguments(
    path: Path, key: str | None, table: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Read the arguments of `reconstruct_phase_space`, from arrays or from a table with a row per value."""
    arguments = {**options, **_read_arrays(path, BEAM_ARRAY_NAMES, options)}
    labels = None
    if "positions" in arguments:
        key = key or ("profiles" if list_array_keys(path) else None)
        arguments["profiles"] = read_array(path, key, **table).values
    elif is_table(path):
        labels, columns = read_profile_table(path, table)
        arguments = columns | arguments
    else:
        raise ValueError(f"{path} holds no array of positions: add one, or set --positions.")
    if "transfer_matrices" in options:
        matrices = read_transfer_matrices(options["transfer_matrices"], labels)
    else:
        matrices = np.asarray(read_array(path, "transfer_matrices").values)
    return arguments | {
        "transfer_matrices": matrices.reshape(-1, 2, 2) if matrices.shape[1:] == (4,) else matrices
    }


def _read_arrays(
    path: Path, names: Mapping[str, tuple[str, ...]], options: Mapping[str, Any]
) -> dict[str, FloatArray]:
    keys, arrays = list_array_keys(path), {}
    for name, candidates in names.items():
        if name in options:
            arrays[name] = _read_number_or_array(options[name])
        elif key := next((key for key in candidates if key in keys), None):
            arrays[name] = np.asarray(read_array(path, key).values)
    return arrays
