"""Array file formats, and the contents of an array file."""

from collections.abc import Collection, Mapping
from dataclasses import field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklar.numerics.types import FloatArray
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = {
    "npy": (".npy",),
    "npz": (".npz",),
    "tiff": (".tif", ".tiff"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nxs"),
    "nifti": (".nii", ".nii.gz"),
    "gifti": (".gii", ".gii.gz"),
    "csv": (".csv",),
    "table": (".tsv", ".txt", ".dat", ".xlsx", ".xls", ".ods", ".parquet"),
    "png": (".png",),
}


@frozen
class ArrayFile:
    """An array and its file's metadata.

    Args:
        values: The array, in the file's axis order. It may be a read-only memory map, or a lazy array.
        affine: A NIfTI file's voxel-to-world matrix, of shape `(4, 4)`.
        spacing: A NIfTI file's voxel size along each of up to three spatial axes, from `affine`, in its units.
        column_names: A table's header, if it has one.
        row_labels: A table's first column, named by its header, if that column labels the rows.
        nifti_header: A NIfTI file's header, as nibabel reads it.
        notes: A table's skipped rows and conversions.
        gifti_metadata: The anatomical structure of a GIFTI file, which may be empty. `None` for other formats.
        attributes: The text attributes of an HDF5 dataset, such as `units`.
    """

    values: Any
    affine: FloatArray | None = None
    spacing: tuple[float, ...] | None = None
    column_names: tuple[str, ...] | None = None
    row_labels: pd.Series | None = None
    nifti_header: Any = None
    notes: tuple[str, ...] = ()
    gifti_metadata: Mapping[str, str] | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)


def infer_format(path: Path, formats: Collection[str], operation: str) -> str:
    """Return the member of `formats` that the suffix of `path` denotes. `operation` is for the error message."""
    for name in formats:
        if path.name.lower().endswith(SUFFIXES[name]):
            return name
    suffixes = ", ".join(suffix for name in formats for suffix in SUFFIXES[name])
    raise ValueError(f"Cannot {operation} {path}: its suffix must be one of {suffixes}.")
