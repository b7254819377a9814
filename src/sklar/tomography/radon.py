"""The Radon transform and its exact adjoint."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import ScanGeometry, compute_pixel_centers
from sklar.tomography.line_projector import LineProjector
from sklar.tomography.validation import (
    ShapeLike,
    validate_finite_array,
    validate_real_array,
    validate_sinogram_shape,
)

MAX_SPARSE_ENTRY_COUNT = 2**29


def project(
    image: ArrayLike,
    angles: ArrayLike,
    *,
    bins: int | None = None,
    center: float | None = None,
    pixel_size: float = 1.0,
) -> FloatArray:
    """Compute the Radon transform: the line integrals of an image, or of each slice of a stack.

    Args:
        image: Shape `(row, column)` or `(slice, row, column)`. The rotation axis passes through its centre.
        angles: The angle of each view, in radians.
        bins: The number of detector bins. By default the image's longer side, so oblique views miss the corners.
        center: The rotation axis as a bin index. By default the centre of the detector.
        pixel_size: The width of a pixel and of a bin.

    Returns:
        The sinogram, of shape `(view, bin)` or `(slice, view, bin)`, in the image's unit times that of length.

    Raises:
        ValueError: If `image` is not finite or has another shape, `angles` look like degrees, or `center` is
            outside the detector.
    """
    images = validate_finite_array(image, "image")
    if images.ndim not in (2, 3):
        raise ValueError(f"image must be (row, column) or (slice, row, column), not of shape {images.shape}.")
    radon = Radon(images.shape[-2:], angles, bins=bins, center=center, pixel_size=pixel_size)
    return _map_slices(radon.forward, images, (len(radon.geometry.angles), radon.geometry.bin_count))


def backproject(
    sinogram: ArrayLike,
    angles: ArrayLike,
    *,
    shape: ShapeLike | None = None,
    center: float | None = None,
    pixel_size: float = 1.0,
) -> FloatArray:
    """Apply the exact adjoint of `project`. For the inverse, use `reconstruct`.

    Args:
        sinogram: Shape `(view, bin)` or `(slice, view, bin)`.
        angles: The angle of each view, in radians.
        shape: The image's side length, or `(rows, columns)`. By default the number of bins.
        center: The rotation axis as a bin index. By default the centre of the detector.
        pixel_size: The width of a pixel and of a bin.

    Returns:
        The unfiltered backprojection, of shape `(row, column)` or `(slice, row, column)`.

    Raises:
        ValueError: If `sinogram` is not finite or does not have one view per angle, `angles` look like degrees,
            or `center` is outside the detector.
    """
    views = validate_finite_array(sinogram, "sinogram")
    bins = validate_sinogram_shape(views.shape, angles)[-1]
    radon = Radon(bins if shape is None else shape, angles, bins=bins, center=center, pixel_size=pixel_size)
    return _map_slices(radon.backward, views, radon.geometry.shape)


class Radon(LinearOperator):
    """The Radon transform for one image shape and set of angles, as a SciPy `LinearOperator` on flat arrays.

    Args:
        shape: The image's side length, or `(rows, columns)`.
        angles: The angle of each view, in radians.
        bins: The number of detector bins. By default the image's longer side.
        center: The rotation axis as a bin index. By default the centre of the detector.
        pixel_size: The width of a pixel and of a bin.

    Raises:
        ValueError: If a size is out of range, `angles` look like degrees, or `center` is outside the detector.
    """

    def __init__(
        self,
        shape: ShapeLike,
        angles: ArrayLike,
        *,
        bins: int | None = None,
        center: float | None = None,
        pixel_size: float = 1.0,
    ) -> None:
        self._initialize(ScanGeometry.from_arguments(angles, bins, shape, center, pixel_size))

    def _initialize(self, geometry: ScanGeometry) -> None:
        self.geometry = geometry
        self._sinogram_shape = (len(geometry.angles), geometry.bin_count)
        super().__init__(float, (int(np.prod(self._sinogram_shape)), int(np.prod(geometry.shape))))
        cos, sin = geometry.directions.T
        uses_rows = np.abs(cos) >= np.abs(sin)
        projectors = [
            LineProjector(geometry, uses_rows, cos, -sin, is_transposed=False),
            LineProjector(geometry, ~uses_rows, -sin, cos, is_transposed=True),
        ]
        self._projectors = [projector for projector in projectors if len(projector.view_indices)]

    def forward(self, image: ArrayLike) -> FloatArray:
        """Project an image.

        Args:
            image: Shape `(row, column)`.

        Returns:
            The sinogram, of shape `(view, bin)`.

        Raises:
            ValueError: If `image` does not have the operator's image shape.
        """
        image = _validate_operand(image, self.geometry.shape, "image")
        sinogram = np.empty(self._sinogram_shape)
        for projector in self._projectors:
            sinogram[projector.view_indices] = projector.project(image)
        return self._scale_output(sinogram, image)

    def backward(self, sinogram: ArrayLike) -> FloatArray:
        """Apply the adjoint of `forward`: the sum of the backprojections of the views.

        Args:
            sinogram: Shape `(view, bin)`.

        Returns:
            The image, of shape `(row, column)`.

        Raises:
            ValueError: If `sinogram` does not have the operator's numbers of views and bins.
        """
        sinogram = _validate_operand(sinogram, self._sinogram_shape, "sinogram")
        image = np.zeros(self.geometry.shape)
        for projector in self._projectors:
            image += projector.backproject(sinogram[projector.view_indices])
        return self._scale_output(image, sinogram)

    def to_sparse(self) -> sparse.csc_array:
        """Build the system matrix.

        Returns:
            A matrix of shape `(views * bins, rows * columns)`, with two entries per pixel and view.

        Raises:
            ValueError: If it would have more than 2²⁹ entries.
        """
        view_count = len(self.geometry.angles)
        if (entry_count := 2 * view_count * self.shape[1]) > MAX_SPARSE_ENTRY_COUNT:
            raise ValueError(
                f"The matrix would have {entry_count:,} entries, and the limit is {MAX_SPARSE_ENTRY_COUNT:,}. "
                "Use the operator itself, which is matrix-free."
            )
        points = compute_pixel_centers(self.geometry.shape).reshape(-1, 2)
        blocks = [
            build_system_matrix(self.geometry, points[block])
            for block in split_into_blocks((len(points),), view_count)
        ]
        matrix = sparse.hstack(blocks, format="csc")
        matrix.data *= self.geometry.pixel_size
        return matrix

    def _scale_output(self, output: FloatArray, operand: FloatArray) -> FloatArray:
        if operand.min() >= 0:  # differences of cumulative sums can round to just below zero
            np.maximum(output, 0, out=output)
        output *= self.geometry.pixel_size
        return output

    def _matvec(self, x: NDArray[np.inexact]) -> NDArray[np.inexact]:
        return _apply_to_complex(self.forward, x.reshape(self.geometry.shape))

    def _rmatvec(self, x: NDArray[np.inexact]) -> NDArray[np.inexact]:
        return _apply_to_complex(self.backward, x.reshape(self._sinogram_shape))


def create_pixel_unit_radon(geometry: ScanGeometry) -> Radon:
    """Create the operator of a validated geometry, with lengths in pixels whatever its `pixel_size`."""
    radon = Radon.__new__(Radon)
    radon._initialize(replace(geometry, pixel_size=1.0))
    return radon


def build_system_matrix(geometry: ScanGeometry, points: FloatArray, side: float = 1.0) -> sparse.csc_array:
    """Build the projection matrix of unit masses on squares centred at `points`, with `side` at most one bin."""
    view_count, bin_count = len(geometry.angles), geometry.bin_count
    widths = side * np.abs(geometry.directions).max(axis=1)
    left_edges = points @ geometry.directions.T + geometry.center + 0.5 - widths / 2
    first_bins = np.floor(left_edges)
    fractions = np.minimum((first_bins + 1 - left_edges) / widths, 1)
    bin_indices = first_bins.astype(int)[..., None] + [0, 1]
    weights = np.stack([fractions, 1 - fractions], axis=-1) * ((bin_indices >= 0) & (bin_indices < bin_count))
    row_indices = np.clip(bin_indices, 0, bin_count - 1) + bin_count * np.arange(view_count)[:, None]
    column_starts = 2 * view_count * np.arange(len(points) + 1)
    entries = weights.ravel(), row_indices.ravel().astype(np.int32), column_starts.astype(np.int32)
    return sparse.csc_array(entries, shape=(view_count * bin_count, len(points)))


def _validate_operand(values: ArrayLike, shape: tuple[int, int], name: str) -> FloatArray:
    array = validate_real_array(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for this operator, not {array.shape}.")
    return array


def _apply_to_complex(
    operator: Callable[[ArrayLike], FloatArray], x: NDArray[np.inexact]
) -> NDArray[np.inexact]:
    """Apply a real linear operator to a real or complex array, and flatten the result."""
    return (operator(x.real) + 1j * operator(x.imag) if np.iscomplexobj(x) else operator(x)).ravel()


def _map_slices(
    operator: Callable[[FloatArray], FloatArray], values: FloatArray, output_shape: tuple[int, int]
) -> FloatArray:
    if values.ndim == 2:
        return operator(values)
    return np.fromiter(map_jobs(operator, values, "Slices", len(values)), (float, output_shape), len(values))
