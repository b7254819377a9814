"""Reading arrays. Nothing is unpickled, and large files are mapped rather than loaded."""

import dataclasses
import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sklar.core.errors import OptionError
from sklar.core.extras import import_optional
from sklar.io.arrays.formats import SUFFIXES, ArrayFile, infer_format
from sklar.io.arrays.neuroimages import from_image
from sklar.io.errors import wrap_read_errors
from sklar.numerics.types import Array
from sklar.values import frozen

# Compressed data above this size are decompressed into a temporary file, which is memory-mapped.
MAX_IN_MEMORY_BYTES = 2**28
COLOR_IMAGE_MESSAGE = "It is a colour image: convert it to greyscale."


def read_array(
    path: str | os.PathLike[str], key: str | None = None, *, lazy: bool = False, **table_options: object
) -> ArrayFile:
    """Read an array of real numbers from NPY, NPZ, TIFF, HDF5, NIfTI, GIFTI or a table.

    Args:
        path: The file, whose suffix gives the format, or `"-"` for a table on standard input.
        key: The array's name, in an NPZ or HDF5 file that has several.
        lazy: Whether to defer reading, so that a stack of any size can be read slice by slice. `values` then has
            the file's byte order, and supports only `shape`, `ndim`, `dtype`, slicing and `np.asarray`.
        **table_options: Options of `read_table`.

    Returns:
        The array as `values`, with the file's metadata. NIfTI axes of length 1 after the third are removed.

    Raises:
        ValueError: If the suffix or `key` is unknown, the file is corrupt, or the array is empty or not real.
    """
    path = Path(path)
    file_format = _infer_input_format(path)
    if file_format in ("npz", "hdf5"):
        key = _resolve_key(path, key)
    elif key is not None:
        raise ValueError(f"{path} has a single array, so it has no key {key!r}.")
    if file_format in ("csv", "table"):
        from sklar.io.arrays.matrix import read_matrix

        return read_matrix(path, **table_options)
    with wrap_read_errors(path, file_format.upper()):
        array_file = _READERS[file_format](path, key)
        dtype = array_file.values.dtype
        if not lazy and dtype.kind in "biuf":
            values = np.asarray(array_file.values)
            array_file = dataclasses.replace(
                array_file, values=values.astype(values.dtype.newbyteorder("="), copy=False)
            )
    if dtype.kind not in "biuf":
        raise ValueError(f"{path} has values of type {dtype}, but real numbers are needed.")
    if 0 in array_file.values.shape:
        raise ValueError(f"{path} has an empty array.")
    return array_file


def list_array_keys(path: str | os.PathLike[str]) -> list[str]:
    """List the names of the arrays in an NPZ or HDF5 file, such as `exchange/data`. Other formats have none."""
    path = Path(path)
    file_format = _infer_input_format(path)
    if file_format == "npz":
        with wrap_read_errors(path, "NPZ"), zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if file_format == "hdf5":
        h5py = import_optional("h5py", "imaging")
        names: list[str] = []
        with wrap_read_errors(path, "HDF5"), h5py.File(path, "r") as file:
            file.visit_links(names.append)
            return [name for name in names if isinstance(file.get(name), h5py.Dataset)]
    return []


def _infer_input_format(path: Path) -> str:
    return "table" if str(path) == "-" else infer_format(path, [f for f in SUFFIXES if f != "png"], "read")


def _resolve_key(path: Path, key: str | None) -> str:
    keys = list_array_keys(path)
    if key is None and len(keys) == 1:
        return keys[0]
    if key is not None and key.lstrip("/") in keys:
        return key.lstrip("/")
    if not keys:
        raise ValueError(f"{path} has no arrays.")
    problem = "has several arrays" if key is None else f"has no array {key!r}"
    listing = ", ".join(keys[:20]) + (", ..." if len(keys) > 20 else "")
    raise OptionError(f"{path} {problem}: set {{key}} to one of {listing}.", key=None)


def _read_npy(path: Path, _key: str | None = None) -> ArrayFile:
    return ArrayFile(np.lib.format.open_memmap(path, mode="r"))


def _read_npz(path: Path, key: str) -> ArrayFile:
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(f"{key}.npy")
        if member.file_size <= MAX_IN_MEMORY_BYTES:
            with archive.open(member) as stream:
                return ArrayFile(np.lib.format.read_array(stream, allow_pickle=False))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            return _read_npy(Path(archive.extract(member, directory)))


def _read_tiff(path: Path, _key: str | None) -> ArrayFile:
    with import_optional("tifffile", "imaging").TiffFile(path) as file:
        # Each block that was appended to the file is a series. So is a thumbnail.
        blocks = [series for series in file.series if not series.keyframe.is_reduced] or file.series
        if any(_has_color_channels(block) for block in blocks):
            raise ValueError(COLOR_IMAGE_MESSAGE)
        return ArrayFile(
            _read_tiff_block(blocks[0]) if len(blocks) == 1 else _concatenate_tiff_blocks(blocks)
        )


def _has_color_channels(block: Any) -> bool:
    """Return whether a TIFF series has interleaved channels, or planes that are not a stack of grey images."""
    is_grey = block.keyframe.photometric.name in ("MINISBLACK", "MINISWHITE")
    return bool(block.axes.endswith("S") or ("S" in block.axes and not is_grey))


def _read_tiff_block(block: Any) -> Array:
    values: Array = block.asarray(out="memmap" if block.nbytes > MAX_IN_MEMORY_BYTES else None)
    if block.keyframe.photometric.name != "PALETTE":
        return values
    # Writers differ in whether a stack's pages share one palette.
    pages = values.reshape(len(block.pages), -1)
    for page, indices in zip(block.pages, pages, strict=True):
        indices[:] = _look_up_grey_values(indices, page.aspage().colormap)
    return values


def _look_up_grey_values(indices: Array, palette: Array) -> Array:
    """Apply a palette of 16-bit red, green and blue rows, and reduce the result to the depth of `indices`."""
    if np.ptp(palette, axis=0)[indices].any():
        raise ValueError(COLOR_IMAGE_MESSAGE)
    # Some writers store 8-bit values in the palette without scaling them.
    shift = 8 if indices.itemsize == 1 and palette.max() > np.iinfo(np.uint8).max else 0
    return (palette[0] >> shift)[indices]


def _concatenate_tiff_blocks(blocks: list[Any]) -> Array:
    """Concatenate TIFF series, each an image or a stack of images, along the first axis."""
    image_shape, dtype = blocks[0].shape[-2:], blocks[0].dtype
    if any(block.ndim > 3 or block.shape[-2:] != image_shape or block.dtype != dtype for block in blocks):
        listing = ", ".join(dict.fromkeys(f"{block.shape} {block.dtype}" for block in blocks))
        raise ValueError(f"Its {len(blocks)} series do not form one stack of images: {listing}.")
    stops = np.cumsum([block.shape[0] if block.ndim == 3 else 1 for block in blocks])
    shape = (int(stops[-1]), *image_shape)
    values: Array
    if sum(block.nbytes for block in blocks) > MAX_IN_MEMORY_BYTES:
        with tempfile.TemporaryFile() as stream:
            values = np.memmap(stream, dtype, "w+", shape=shape)
    else:
        values = np.empty(shape, dtype)
    for block, destination in zip(blocks, np.split(values, stops[:-1]), strict=True):
        destination[:] = _read_tiff_block(block)
    return values


@frozen
class _LazyHDF5Dataset:
    """An HDF5 dataset that opens its file for each read, so that it can be sent to other processes."""

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        with import_optional("h5py", "imaging").File(self.path, "r") as file:
            return np.asarray(file[self.key][index])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype=dtype)


def _read_hdf5(path: Path, key: str) -> ArrayFile:
    with import_optional("h5py", "imaging").File(path, "r") as file:
        dataset = file[key]
        items = {name: np.ravel(value) for name, value in dataset.attrs.items()}
        # Text is stored as str or bytes, alone or in an array of one.
        attributes = {
            name: item[0].decode(errors="replace") if isinstance(item[0], bytes) else str(item[0])
            for name, item in items.items()
            if item.size == 1 and isinstance(item[0], str | bytes)
        }
        values = _LazyHDF5Dataset(path.resolve(), key, dataset.shape or (), dataset.dtype)
        return ArrayFile(values, attributes=attributes)


def _read_neuroimage(path: Path, _key: str | None) -> ArrayFile:
    return from_image(import_optional("nibabel", "imaging").load(path, mmap="r"))


_READERS: dict[str, Callable[..., ArrayFile]] = {
    "npy": _read_npy,
    "npz": _read_npz,
    "tiff": _read_tiff,
    "hdf5": _read_hdf5,
    "nifti": _read_neuroimage,
    "gifti": _read_neuroimage,
}
