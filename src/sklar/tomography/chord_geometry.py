"""The pixels, the boundary and the geometry matrix of a measurement along chords."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklar.core.validation import validate_positive
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.tomography.geometry import compute_pixel_coordinates
from sklar.tomography.validation import ShapeLike, validate_finite_array, validate_image_shape
from sklar.values import frozen

#: Left, right, bottom and top.
type Extent = tuple[float, float, float, float]
type MatrixLike = ArrayLike | sparse.sparray | sparse.spmatrix

DEFAULT_SIDE_LENGTH, MAX_PIXEL_COUNT, MAX_CHORD_COUNT = 64, 512**2, 20_000
SAMPLES_PER_PIXEL = 3


@frozen
class ImageDomain:
    """A rectangle of pixels, with row 0 at the top, and the mask of those inside the boundary."""

    extent: Extent
    mask: BoolArray

    @classmethod
    def from_arguments(
        cls,
        boundary: ArrayLike | None,
        extent: ArrayLike | None,
        shape: ShapeLike | None,
        chords: FloatArray | None,
    ) -> Self:
        """Validate the public arguments. Without `chords`, the default unit of length is a pixel."""
        mask = np.asarray(boundary) if _is_mask(boundary) else None
        outline = None if boundary is None or mask is not None else _validate_outline(boundary)
        if mask is not None:
            if shape is not None and validate_image_shape(shape) != mask.shape:
                raise ValueError(
                    f"boundary is a mask of shape {mask.shape}, but the image has shape {shape}."
                )
            if extent is None and chords is not None:
                raise ValueError("boundary is a mask, so extent must give its (left, right, bottom, top).")
            shape = mask.shape
        if extent is None:
            extent = _find_default_extent(outline, chords, shape)
        bounds = _validate_extent(extent)
        sides = _choose_shape(bounds, shape)
        if mask is None:
            mask = _rasterize_outline(outline, *compute_pixel_coordinates(bounds, sides))
        if not mask.any():
            raise ValueError(f"boundary contains no pixel of the extent {bounds}.")
        return cls(bounds, mask.astype(bool))

    @property
    def pixel_sides(self) -> FloatArray:
        """The width and the height of a pixel."""
        return np.diff(self.extent)[::2] / self.mask.shape[::-1]

    def build_chord_matrix(self, chords: FloatArray) -> sparse.csr_array:
        """Build the matrix of line integrals, of shape (chord, pixel), of the bilinearly interpolated image."""
        counts = np.array(self.mask.shape[::-1])
        # In pixels from the top left corner, as (column, row).
        endpoints = (chords.reshape(-1, 2, 2) - self.extent[::3]) / self.pixel_sides * [1, -1]
        starts, ends = endpoints[:, 0], endpoints[:, 1]
        steps = np.where(ends == starts, 1e-12, ends - starts)
        crossings = np.sort([-starts / steps, (counts - starts) / steps], axis=0)
        entries, exits = crossings[0].max(axis=1).clip(0, 1), crossings[1].min(axis=1).clip(0, 1)
        spans = np.maximum(exits - entries, 0)
        sample_counts = np.ceil(SAMPLES_PER_PIXEL * spans * np.hypot(*steps.T)).astype(int)
        rows = np.repeat(np.arange(len(chords)), sample_counts)
        fractions = (
            np.arange(len(rows)) - (sample_counts.cumsum() - sample_counts)[rows] + 0.5
        ) / sample_counts[rows]
        points = starts[rows] + (entries[rows] + fractions * spans[rows])[:, None] * steps[rows] - 0.5
        lengths = (spans * np.hypot(*(chords[:, 2:] - chords[:, :2]).T))[rows] / sample_counts[rows]
        return self._interpolate_samples(points, lengths, rows, len(chords))

    def _interpolate_samples(
        self, points: FloatArray, lengths: FloatArray, rows: IntArray, row_count: int
    ) -> sparse.csr_array:
        """Add, to each sample's row, its length times the bilinear weights of its point (column, row)."""
        counts, matrix = np.array(self.mask.shape[::-1]), sparse.csr_array((row_count, self.mask.size))
        for corner in np.ndindex(2, 2):
            nodes = np.floor(points) + corner
            columns = nodes.clip(0, counts - 1).astype(int) @ [1, counts[0]]
            weights = lengths * np.prod(1 - np.abs(points - nodes), axis=1) * self.mask.flat[columns]
            matrix += sparse.csr_array((weights, (rows, columns)), matrix.shape)
        return matrix


def validate_chords(chords: ArrayLike) -> FloatArray:
    """Require segments of positive length, of shape (chord, 4) or (chord, 2, 2). Return the former."""
    array = validate_finite_array(chords, "chords")
    if array.shape[1:] not in ((4,), (2, 2)):
        raise ValueError(f"chords must have shape (chord, 4), with rows x0, y0, x1, y1, not {array.shape}.")
    if len(array) > MAX_CHORD_COUNT:
        raise ValueError(f"chords has {len(array):,} rows, and the limit is {MAX_CHORD_COUNT:,}.")
    array = array.reshape(-1, 4)
    if len(indices := np.flatnonzero(np.all(array[:, :2] == array[:, 2:], axis=1))):
        raise ValueError(
            f"chords[{indices[0]}] has length zero: both ends are {array[indices[0], :2].tolist()}."
        )
    return array


def validate_matrix(matrix: MatrixLike, shape: ShapeLike | None) -> tuple[sparse.csr_array, tuple[int, int]]:
    """Convert a geometry matrix to shape (signal, pixel), and return it with the image's shape."""
    if isinstance(matrix, sparse.sparray | sparse.spmatrix):
        rows = sparse.csr_array(matrix)
        validate_finite_array(np.r_[rows.data, 0], "matrix")
    else:
        array = validate_finite_array(matrix, "matrix")
        if array.ndim not in (2, 3):
            raise ValueError(
                f"matrix must be (signal, pixel) or (signal, row, column), not of shape {array.shape}."
            )
        shape = array.shape[1:] if shape is None and array.ndim == 3 else shape
        rows = sparse.csr_array(array.reshape(len(array), -1))
    sides = validate_image_shape(round(rows.shape[1] ** 0.5) if shape is None else shape)
    if sides[0] * sides[1] != rows.shape[1]:
        raise ValueError(
            f"matrix has {rows.shape[1]} columns, not one per pixel of {sides}: set shape=(rows, columns)."
        )
    if rows.shape[0] > MAX_CHORD_COUNT:
        raise ValueError(f"matrix has {rows.shape[0]:,} rows, and the limit is {MAX_CHORD_COUNT:,}.")
    return rows.astype(float), sides


def validate_gains(gains: ArrayLike | None, count: int) -> FloatArray:
    """Require one positive number, or `count` of them. None is 1."""
    array = validate_finite_array(1 if gains is None else gains, "gains")
    if array.shape not in ((), (count,)) or array.min() <= 0:
        raise ValueError(
            f"gains must be {count} positive numbers, but has shape {array.shape} and minimum {array.min():g}."
        )
    return np.broadcast_to(array, count)


def get_mask_shape(boundary: ArrayLike | None) -> tuple[int, ...] | None:
    """Return the shape of `boundary` if it is a mask of pixels."""
    return np.shape(boundary) if boundary is not None and _is_mask(boundary) else None


def _is_mask(boundary: ArrayLike | None) -> bool:
    array = np.asarray(boundary)
    return array.ndim == 2 and (
        array.dtype == bool or (array.shape[1] > 2 and bool(np.isin(array, (0, 1)).all()))
    )


def _validate_outline(boundary: ArrayLike) -> FloatArray:
    """Convert a radius to a 0-d array, and a polygon to its vertices."""
    if np.ndim(boundary) == 0:
        return np.array(validate_positive(np.asarray(boundary).item(), "boundary"))
    vertices = validate_finite_array(boundary, "boundary")
    if vertices.shape[1:] != (2,) or len(vertices) < 3:
        raise ValueError(
            f"boundary must be a radius, a (vertex, 2) polygon or a boolean mask, not of shape {vertices.shape}."
        )
    return vertices


def _find_default_extent(
    outline: FloatArray | None, chords: FloatArray | None, shape: ShapeLike | None
) -> FloatArray:
    if chords is None:
        return np.outer(validate_image_shape(shape)[::-1], [-0.5, 0.5]).ravel()
    if outline is not None and outline.ndim == 0:
        return outline * np.array([-1, 1, -1, 1])
    points = chords.reshape(-1, 2) if outline is None else outline
    return np.column_stack([points.min(axis=0), points.max(axis=0)]).ravel()


def _validate_extent(extent: ArrayLike) -> Extent:
    bounds = validate_finite_array(extent, "extent")
    if bounds.shape != (4,) or np.diff(bounds)[::2].min() <= 0:
        raise ValueError(f"extent must be (left, right, bottom, top) of a rectangle, not {bounds.tolist()}.")
    return tuple(bounds.tolist())


def _choose_shape(extent: Extent, shape: ShapeLike | None) -> tuple[int, int]:
    """Validate `shape`. By default the pixels are nearly square."""
    lengths = np.diff(extent)[::-2]
    default = tuple(np.ceil(DEFAULT_SIDE_LENGTH * lengths / lengths.max()).astype(int).tolist())
    sides = validate_image_shape(default if shape is None else shape)
    if sides[0] * sides[1] > MAX_PIXEL_COUNT:
        raise ValueError(f"shape {sides} has over {MAX_PIXEL_COUNT:,} pixels, the limit for chords.")
    return sides


def _rasterize_outline(outline: FloatArray | None, x: FloatArray, y: FloatArray) -> BoolArray:
    """Return the mask of points inside a circle about the origin, or inside a polygon by the even-odd rule."""
    if outline is None or outline.ndim == 0:
        return np.hypot(x, y) < (np.inf if outline is None else outline)
    mask = np.zeros(x.shape, bool)
    for (x0, y0), (x1, y1) in zip(outline, np.roll(outline, 1, axis=0), strict=True):
        mask ^= ((y0 > y) != (y1 > y)) & (((x - x0) * (y1 - y0) < (x1 - x0) * (y - y0)) == (y1 > y0))
    return mask
