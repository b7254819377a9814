"""Writing arrays atomically, at once or slice by slice."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sklar.core.extras import import_optional
from sklar.io.arrays.formats import SUFFIXES, ArrayFile, infer_format
from sklar.io.arrays.neuroimages import to_gifti, to_nifti
from sklar.io.atomic import atomic_path
from sklar.numerics.types import Array

_OPTIONAL_MODULES = {"tiff": "tifffile", "hdf5": "h5py", "nifti": "nibabel", "gifti": "nibabel"}
_NDIM_RANGES = {"png": (2, 2), "csv": (1, 2), "tiff": (2, 32), "nifti": (1, 7), "gifti": (1, 2)}


def validate_output_format(path: str | os.PathLike[str], ndim: int | None = None) -> str:
    """Return the format of `path`. Raise if it is unknown, needs a missing extra, or cannot store `ndim` axes."""
    file_format = infer_format(Path(path), [name for name in SUFFIXES if name != "table"], "write")
    if file_format in _OPTIONAL_MODULES:
        import_optional(_OPTIONAL_MODULES[file_format], "imaging")
    min_ndim, max_ndim = _NDIM_RANGES.get(file_format, (0, 32))
    if ndim is not None and not min_ndim <= ndim <= max_ndim:
        raise ValueError(
            f"Cannot write {path}: {file_format.upper()} cannot store a {ndim}-D array. Use .npy."
        )
    return file_format


def write_array(path: str | os.PathLike[str], values: ArrayLike, *, like: ArrayFile | None = None) -> None:
    """Write an array as NPY, NPZ, HDF5, TIFF, NIfTI, GIFTI, CSV or a greyscale PNG.

    NPZ and HDF5 use the key `data`. A PNG maps the smallest finite value to black and the largest to white.

    Args:
        path: The file, whose suffix gives the format.
        values: Real numbers, of any shape that the format can store.
        like: A NIfTI or GIFTI file that was read, whose geometry an output of the same format inherits.

    Raises:
        ValueError: If `values` is empty or not real, the format is unknown or cannot store its shape, or the
            directory does not exist.
    """
    values = np.asarray(values)
    if values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"Cannot write {path}: values must be a non-empty array of real numbers.")
    file_format = validate_output_format(path, values.ndim)
    if values.dtype == bool and file_format in ("tiff", "nifti", "csv"):
        values = values.astype(np.uint8)
    if file_format in ("tiff", "hdf5") and values.ndim > 2:
        write_slices(path, values, values.shape, values.dtype)
        return
    with atomic_path(path) as temporary_path:
        if file_format == "nifti":
            to_nifti(values, like).to_filename(temporary_path)
        elif file_format == "gifti":
            to_gifti(values, like).to_filename(temporary_path)
        elif file_format == "png":
            _write_png(temporary_path, values)
        elif file_format == "tiff":
            import_optional("tifffile", "imaging").imwrite(temporary_path, values, photometric="minisblack")
        elif file_format == "hdf5":
            with import_optional("h5py", "imaging").File(temporary_path, "w") as file:
                file["data"] = values
        elif file_format == "csv":
            np.savetxt(temporary_path, np.atleast_2d(values), fmt="%s", delimiter=",")
        else:
            # Given a path with an upper-case suffix, NumPy would append its own suffix.
            with temporary_path.open("wb") as stream:
                np.save(stream, values) if file_format == "npy" else np.savez_compressed(stream, data=values)


def write_slices(
    path: str | os.PathLike[str],
    slices: Iterable[ArrayLike],
    shape: tuple[int, ...],
    dtype: DTypeLike = np.float32,
) -> None:
    """Write an array of `shape` from its slices along the first axis.

    NPY, TIFF and HDF5 hold one slice in memory at a time; other formats stack all slices first.
    """
    file_format = validate_output_format(path, len(shape))
    shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
    validated_slices = _validate_slices(slices, shape, dtype)
    if file_format not in ("npy", "tiff", "hdf5") or len(shape) < 3:
        write_array(path, np.stack(list(validated_slices)))
        return
    with atomic_path(path) as temporary_path:
        if file_format == "npy":
            with temporary_path.open("wb") as stream:
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(stream, header)
                for array in validated_slices:
                    array.tofile(stream)
        elif file_format == "tiff":
            pages = (page for array in validated_slices for page in array.reshape(-1, *shape[-2:]))
            is_bigtiff = math.prod(shape) * dtype.itemsize > 2**31
            import_optional("tifffile", "imaging").imwrite(
                temporary_path, pages, shape=shape, dtype=dtype, photometric="minisblack", bigtiff=is_bigtiff
            )
            next(pages, None)  # exhausts the iterator, which validates the slice count
        else:
            with import_optional("h5py", "imaging").File(temporary_path, "w") as file:
                dataset = file.create_dataset("data", shape, dtype)
                for index, array in enumerate(validated_slices):
                    dataset[index] = array


def _validate_slices(
    slices: Iterable[ArrayLike], shape: tuple[int, ...], dtype: DTypeLike
) -> Iterator[Array]:
    count = 0
    for count, array in enumerate(slices, 1):
        if np.shape(array) != shape[1:] or count > shape[0]:
            raise ValueError(f"Slice {count}, of shape {np.shape(array)}, does not fit the shape {shape}.")
        yield np.asarray(array, dtype=dtype)
    if count != shape[0]:
        raise ValueError(f"The shape {shape} needs {shape[0]} slices, but there were {count}.")


def _write_png(path: Path, values: Array) -> None:
    from PIL import Image

    finite = values[np.isfinite(values)].astype(float)
    minimum, maximum = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    intensities = np.nan_to_num((values - minimum) / (maximum - minimum or 1.0), posinf=1, neginf=0)
    Image.fromarray(np.rint(255 * intensities).astype(np.uint8)).save(path, format="PNG")
