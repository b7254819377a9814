"""Conversion between arrays and nibabel's images: NIfTI volumes, and GIFTI surfaces and vertex data."""

import os
from typing import TYPE_CHECKING

import numpy as np

from sklar.core.extras import import_optional
from sklar.io.arrays.formats import ArrayFile
from sklar.io.errors import wrap_read_errors
from sklar.numerics.types import Array

if TYPE_CHECKING:
    from nibabel.filebasedimages import FileBasedImage
    from nibabel.gifti import GiftiImage
    from nibabel.nifti1 import Nifti1Image
    from nibabel.spatialimages import SpatialImage

_SURFACE_INTENTS = ("NIFTI_INTENT_POINTSET", "NIFTI_INTENT_TRIANGLE")
_SPARSE_INTENT = "NIFTI_INTENT_NODE_INDEX"


def is_nibabel_image(value: object) -> bool:
    """Return whether `value` is one of nibabel's images, without importing nibabel."""
    return any(cls.__module__ == "nibabel.filebasedimages" for cls in type(value).__mro__)


def from_image(image: FileBasedImage) -> ArrayFile:
    """Return the values and geometry of a volume or of GIFTI vertex data. A volume's values stay lazy."""
    nibabel = import_optional("nibabel", "imaging")
    if isinstance(image, nibabel.gifti.GiftiImage):
        return _from_gifti(image)
    if not isinstance(image, nibabel.spatialimages.SpatialImage):
        raise ValueError(f"A {type(image).__name__} is neither a volume nor GIFTI data.")
    return _from_volume(image)


def _from_volume(image: SpatialImage) -> ArrayFile:
    affine = image.header.get_best_affine() if image.affine is None else image.affine
    # The affine defines the geometry, and pixdim may disagree with it. An unused axis may have a zero column.
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    spacing = tuple(float(step or zoom) for step, zoom in zip(steps, image.header.get_zooms(), strict=False))
    # Axes of length 1 after the third are placeholders, such as the time axis of a vector-valued volume.
    shape = (*image.shape[:3], *(length for length in image.shape[3:] if length != 1))
    values = image.dataobj if shape == image.shape else image.dataobj.reshape(shape)  # type: ignore[attr-defined]
    is_nifti = isinstance(image, import_optional("nibabel", "imaging").Nifti1Pair)
    return ArrayFile(values, affine=affine, spacing=spacing, nifti_header=image.header if is_nifti else None)


def _from_gifti(image: GiftiImage) -> ArrayFile:
    """Return values of shape `(vertex,)` for one map, or `(map, vertex)` for several."""
    if image.get_arrays_from_intent(_SPARSE_INTENT):
        raise ValueError("The GIFTI data are sparse (NODE_INDEX), but a value at every vertex is needed.")
    geometry = [array for intent in _SURFACE_INTENTS for array in image.get_arrays_from_intent(intent)]
    maps = [array.data.reshape(len(array.data), -1).T for array in image.darrays if array not in geometry]
    if not maps:
        raise ValueError("The GIFTI image has no vertex data. A surface belongs in the mesh argument.")
    if len(vertex_counts := {array.shape[1] for array in maps}) > 1:
        raise ValueError(f"The GIFTI data arrays differ in length: {sorted(vertex_counts)}.")
    values = np.concatenate(maps)
    structure = {key: value for key, value in image.meta.items() if key.startswith("AnatomicalStructure")}
    return ArrayFile(values[0] if len(values) == 1 else values, gifti_metadata=structure)


def get_surface(image: FileBasedImage) -> tuple[Array, Array]:
    """Return the vertex coordinates and the triangles of a GIFTI surface."""
    if isinstance(image, import_optional("nibabel", "imaging").gifti.GiftiImage):
        points, triangles = map(image.get_arrays_from_intent, _SURFACE_INTENTS)
        if len(points) == len(triangles) == 1:
            return points[0].data, triangles[0].data
    raise ValueError("A mesh must be a GIFTI surface, with one POINTSET array and one TRIANGLE array.")


def read_surface(path: str | os.PathLike[str]) -> tuple[Array, Array]:
    """Read the vertex coordinates and the triangles of a GIFTI surface file."""
    with wrap_read_errors(path, "a surface"):
        return get_surface(import_optional("nibabel", "imaging").load(path))


def to_nifti(values: Array, like: ArrayFile | None) -> Nifti1Image:
    """Build a NIfTI image with the affine, coordinate space and units of `like`."""
    nibabel = import_optional("nibabel", "imaging")
    affine = np.eye(4) if like is None or like.affine is None else like.affine
    header = None if like is None else like.nifti_header
    # NIfTI-1 stores each axis length as int16, and the affine as float32.
    is_nifti2 = max(values.shape) > np.iinfo(np.int16).max or isinstance(header, nibabel.Nifti2Header)
    image = (nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image)(values, affine, dtype=values.dtype)
    if header is not None:
        # Copy only the geometry: the source's scaling and intent describe other values.
        image.set_sform(*header.get_sform(coded=True))
        image.set_qform(*header.get_qform(coded=True))
        image.header.set_xyzt_units(xyz=header.get_xyzt_units()[0])
    return image


def to_gifti(values: Array, like: ArrayFile | None) -> GiftiImage:
    """Build a GIFTI image with a float32 data array for each row, and the anatomical structure of `like`."""
    gifti = import_optional("nibabel", "imaging").gifti
    arrays = [gifti.GiftiDataArray(row.astype(np.float32)) for row in np.atleast_2d(values)]
    return gifti.GiftiImage(darrays=arrays, meta=gifti.GiftiMetaData((like and like.gifti_metadata) or {}))
