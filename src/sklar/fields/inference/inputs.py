"""The images of a test as arrays, from arrays or nibabel images, and the grid or mesh on which they lie."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.errors import OptionError
from sklar.core.frames import is_frame
from sklar.core.validation import to_real_array
from sklar.fields.topology.lattice import count_dimensions
from sklar.fields.topology.triangulation import Mesh
from sklar.fields.validation import Shape, validate_mask
from sklar.io.arrays import ArrayFile
from sklar.io.arrays.neuroimages import from_image, get_surface, is_nibabel_image
from sklar.numerics.types import Array, BoolArray, FloatArray
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd
    from nibabel.filebasedimages import FileBasedImage

type ImageLike = ArrayLike | FileBasedImage | ArrayFile
type StackLike = ImageLike | Sequence[FileBasedImage]
type MeshLike = Mesh | FileBasedImage | tuple[ArrayLike, ArrayLike]

_AFFINE_TOLERANCE = 1e-3


@frozen
class SearchRegion:
    """The points of a grid or a mesh that are tested. `source` has the geometry of nibabel input, without values."""

    mask: BoolArray
    mesh: Mesh | None
    source: ArrayFile

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return 2 if self.mesh else count_dimensions(self.mask.shape)

    @property
    def areas(self) -> FloatArray:
        """The extent of each point: 1 on a grid, and on a mesh a third of the area of its triangles."""
        if self.mesh:
            return self.mesh.vertex_areas[self.mask]
        return np.broadcast_to(1.0, int(np.count_nonzero(self.mask)))

    def restrict(self, is_kept: BoolArray) -> SearchRegion:
        """Return the region of the points that `is_kept`, of shape `(point,)`, selects."""
        return dataclasses.replace(self, mask=self.scatter(is_kept, False))

    def scatter(self, values: Array, fill_value: float = np.nan) -> Array:
        """Convert values of shape `(..., point)` to shape `(..., *mask.shape)`, with `fill_value` outside."""
        shape = (*values.shape[:-1], *self.mask.shape)
        if values.shape[-1] == self.mask.size:
            return values.reshape(shape)
        grid = np.full(shape, fill_value, values.dtype)
        grid[..., self.mask] = values
        return grid


def load_map(image: ImageLike, name: str, min_ndim: int = 1) -> ArrayFile:
    """Convert an array or a nibabel image to a real array with its geometry."""
    file = from_image(image) if is_nibabel_image(image) else image  # type: ignore[arg-type]
    file = file if isinstance(file, ArrayFile) else ArrayFile(file)
    return dataclasses.replace(file, values=to_real_array(file.values, name, min_ndim))


def load_stack(images: StackLike, name: str, is_vector: bool = False) -> ArrayFile:
    """Convert an array, a nibabel image or a list of them to an array whose first axis indexes the images."""
    parts: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
    if any(isinstance(part, str | os.PathLike) for part in parts):
        raise ValueError(
            f"{name} must be arrays or images, not file names. Read each file with nibabel.load."
        )
    if not any(map(is_nibabel_image, parts)):
        stack = load_map(images, name, 2)  # type: ignore[arg-type]
        return dataclasses.replace(stack, row_labels=_get_row_labels(images)) if is_frame(images) else stack
    files = [load_map(part, name) for part in parts]
    for index, file in enumerate(files):
        validate_geometry(file, files[0], f"{name}[{index}]")
    stacks = [get_image_stack(file, is_vector) for file in files]
    if len(shapes := {stack.shape[1:] for stack in stacks}) > 1:
        raise ValueError(f"The images in {name} must have the same shape, not {sorted(shapes)}.")
    return dataclasses.replace(files[0], values=np.concatenate(stacks) if len(stacks) > 1 else stacks[0])


def _get_row_labels(frame: Any) -> pd.Series | None:
    """Return the index of a pandas frame, unless it consists of unnamed row numbers."""
    index = getattr(frame, "index", None)
    return None if index is None or (index.name is None and index.dtype.kind == "i") else index.to_series()


def validate_row_order(labels: Iterable[object], other_labels: Iterable[object], arguments: str) -> None:
    """Reject two tables that have the same row labels in different orders, since rows are matched by position."""
    first, second = ([str(label) for label in column] for column in (labels, other_labels))
    if first != second and sorted(first) == sorted(second):
        index = np.not_equal(first, second).argmax()
        raise ValueError(
            f"{arguments} list the same subjects in different orders: at index {index}, {first[index]!r} and "
            f"{second[index]!r}. Sort both in the same way."
        )


def get_image_stack(file: ArrayFile, is_vector: bool) -> Array:
    """View a NIfTI or GIFTI file's values with the images on the first axis, and any components on the last."""
    values = file.values
    if file.affine is None:  # GIFTI data arrays are images, or else the components of one image
        return values.T[None] if is_vector else np.atleast_2d(values)
    return np.moveaxis(values, 3, 0) if values.ndim > 3 + is_vector else values[None]


def load_groups(first: StackLike, second: StackLike, is_vector: bool = False) -> tuple[ArrayFile, list[int]]:
    """Concatenate two groups of images, and return the size of each."""
    stack, other = _load_matching_stacks(first, second, is_vector)
    values = np.concatenate([stack.values, other.values])
    return dataclasses.replace(stack, values=values), [len(stack.values), len(other.values)]


def load_differences(first: StackLike, second: StackLike, is_vector: bool = False) -> ArrayFile:
    """Load two stacks of paired images, and return `first - second`."""
    stack, other = _load_matching_stacks(first, second, is_vector)
    if stack.values.shape != other.values.shape:
        raise ValueError(
            f"first and second must have the same shape, not {stack.values.shape} and {other.values.shape}."
        )
    if stack.row_labels is not None and other.row_labels is not None:
        validate_row_order(stack.row_labels, other.row_labels, "The paired tables")
    with np.errstate(invalid="ignore"):
        return dataclasses.replace(stack, values=np.subtract(stack.values, other.values, dtype=float))


def _load_matching_stacks(
    first: StackLike, second: StackLike, is_vector: bool
) -> tuple[ArrayFile, ArrayFile]:
    stack, other = load_stack(first, "first", is_vector), load_stack(second, "second", is_vector)
    validate_geometry(other, stack, "second")
    if (shape := stack.values.shape[1:]) != (other_shape := other.values.shape[1:]):
        raise ValueError(
            f"The images in first and second must have the same shape, not {shape} and {other_shape}."
        )
    return stack, other


def load_region(
    source: ArrayFile, shape: Shape, mask: ImageLike | None, mesh: MeshLike | None
) -> SearchRegion:
    """Validate `mask` and `mesh` for the images of `source`, which each have this shape."""
    if mesh is None and source.gifti_metadata is not None:
        raise OptionError("GIFTI data need the surface on which they lie: set {mesh}.", mesh=None)
    surface = None if mesh is None else _load_mesh(mesh)
    if surface:
        surface.check(shape, "Each image")
    values = None
    if mask is not None:
        file = load_map(mask, "mask")
        validate_geometry(file, source, "mask")
        values = file.values
    return SearchRegion(validate_mask(values, shape), surface, dataclasses.replace(source, values=None))


def validate_geometry(file: ArrayFile, reference: ArrayFile, name: str) -> None:
    """Reject an image whose affine or anatomical structure differs from that of `reference`."""
    affine, expected = file.affine, reference.affine
    if (
        affine is not None
        and expected is not None
        and not np.allclose(affine, expected, atol=_AFFINE_TOLERANCE)
    ):
        raise ValueError(f"{name} has a different affine from the first image. Resample it to the same grid.")
    structures = [(item.gifti_metadata or {}).get("AnatomicalStructurePrimary") for item in (file, reference)]
    if all(structures) and structures[0] != structures[1]:
        raise ValueError(f"{name} is on {structures[0]}, but the first image is on {structures[1]}.")


def _load_mesh(mesh: MeshLike) -> Mesh:
    if isinstance(mesh, Mesh):
        return mesh
    if is_nibabel_image(mesh):
        return Mesh(*get_surface(mesh))  # type: ignore[arg-type]
    if isinstance(mesh, tuple | list) and len(mesh) == 2:
        return Mesh(*mesh)
    raise ValueError(
        f"mesh must be a Mesh, a GIFTI surface or a pair (vertices, triangles), not a {type(mesh).__name__}."
    )
