"""Reconstruction from arbitrary lines of sight, or from a geometry matrix."""

from collections.abc import Collection

from numpy.typing import ArrayLike
from scipy import sparse

from sklar.numerics.types import FloatArray
from sklar.tomography.chord_geometry import (
    ImageDomain,
    MatrixLike,
    get_mask_shape,
    validate_chords,
    validate_gains,
    validate_matrix,
)
from sklar.tomography.chord_results import ChordReconstruction, ChordSeries
from sklar.tomography.chord_system import ChordSystem
from sklar.tomography.methods.registry import GENERAL_METHODS, configure_method
from sklar.tomography.validation import ShapeLike, validate_corrections, validate_masked_array

MAX_FRAME_COUNT, MAX_SERIES_PIXEL_COUNT = 100_000, 2**29


def reconstruct_chords(
    signals: ArrayLike,
    chords: ArrayLike | None = None,
    method: str = "auto",
    *,
    matrix: MatrixLike | None = None,
    gains: ArrayLike | None = None,
    boundary: ArrayLike | None = None,
    extent: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    noise: ArrayLike | None = None,
    corrections: bool | Collection[str] = True,
    **options: object,
) -> ChordReconstruction | ChordSeries:
    """Reconstruct an emission, or a series of frames, from integrals along any lines of sight.

    Args:
        signals: Shape `(chord,)` or `(frame, chord)`. NaN and masked signals are excluded.
        chords: The ends of each line of sight, as rows (x0, y0, x1, y1). Give either these or `matrix`.
        method: One of `METHODS`, except the backprojections.
        matrix: A dense or sparse geometry matrix that maps the flattened image, with row 0 at the top, to the
            signals. Its shape is `(chord, pixel)` or `(chord, row, column)`.
        gains: The positive factor from each integral to its signal, such as an étendue. By default 1.
        boundary: Where the emission may be non-zero: the radius of a circle about the origin, a polygon of shape
            `(vertex, 2)`, or a boolean mask of the pixels. By default everywhere.
        extent: The image's left, right, bottom and top coordinates. By default the bounding box of `boundary`, or
            else of `chords`. With `matrix`, by default pixels of width 1 about the origin.
        shape: The image's side length, or `(rows, columns)`. By default the longer side has 64 pixels.
        noise: The standard deviation of the signals: a number, or an array that broadcasts to their shape. By
            default one level per frame is estimated.
        corrections: Whether to correct `"gain"`, as in `reconstruct`. `auto` and the density methods then estimate
            the relative gains of cameras among `chords` that disagree, and include their error in `stderr`.
        **options: The options of `method`, as in `reconstruct`.

    Returns:
        A `ChordReconstruction`, or a `ChordSeries` for several frames.

    Raises:
        ValueError: If the shapes do not match, a value is infinite, a frame has fewer than three signals from
            chords that cross the image, a series has over 100,000 frames or 2²⁹ pixels, or an option
            is invalid for `method`.
    """
    run_method = configure_method(method, options, GENERAL_METHODS)
    correction_names = validate_corrections(corrections)
    segments = None if chords is None else validate_chords(chords)
    domain, rows = _build_forward_model(segments, matrix, boundary, extent, shape)
    values = validate_masked_array(signals, "signals")
    if values.ndim not in (1, 2) or values.shape[-1] != rows.shape[0]:
        raise ValueError(
            f"signals must have shape (chord,) or (frame, chord), with {rows.shape[0]} chords, not {values.shape}."
        )
    if values.ndim == 2 and len(values) > (
        limit := min(MAX_FRAME_COUNT, MAX_SERIES_PIXEL_COUNT // domain.mask.size)
    ):
        raise ValueError(
            f"signals has {len(values):,} frames, and the limit for shape={domain.mask.shape} is {limit:,}."
        )
    if method in ("sirt", "mlem", "maxent") and rows.min() < 0:
        raise ValueError(f"method {method!r} needs a non-negative matrix, but its minimum is {rows.min():g}.")
    system = ChordSystem(domain, sparse.diags_array(validate_gains(gains, rows.shape[0])) @ rows)
    frames = system.prepare_frames(values, noise)
    if "gain" in correction_names and run_method.fits_faults and segments is not None:
        system.estimate_camera_gains(segments, frames)
    if values.ndim == 1:
        return system.reconstruct_frame(frames[0], run_method)
    return system.reconstruct_series(frames, run_method)


def _build_forward_model(
    chords: FloatArray | None,
    matrix: MatrixLike | None,
    boundary: ArrayLike | None,
    extent: ArrayLike | None,
    shape: ShapeLike | None,
) -> tuple[ImageDomain, sparse.csr_array]:
    """Return the pixels, and the matrix from those inside the boundary to the integrals."""
    if chords is not None and matrix is None:
        domain = ImageDomain.from_arguments(boundary, extent, shape, chords)
        return domain, domain.build_chord_matrix(chords)
    if chords is not None or matrix is None:
        raise ValueError("Give exactly one of chords and matrix.")
    rows, sides = validate_matrix(matrix, get_mask_shape(boundary) if shape is None else shape)
    domain = ImageDomain.from_arguments(boundary, extent, sides, None)
    return domain, rows @ sparse.diags_array(domain.mask.ravel().astype(float))
