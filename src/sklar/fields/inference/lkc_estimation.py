"""Estimators of a search region's LKCs from residuals or from standard Gaussian fields."""

import math
from typing import Literal

import numpy as np
from numpy.polynomial.hermite_e import herme2poly
from numpy.typing import ArrayLike
from scipy.special import poch

from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import to_real_array, validate_choice, validate_integer
from sklar.fields.geometry.simplices import compute_triangulation_lkc
from sklar.fields.topology.euler import euler_curve
from sklar.fields.topology.lattice import Tile, count_dimensions, sum_over_tiles
from sklar.fields.topology.triangulation import (
    ArrayIndex,
    KuhnTriangulation,
    Mesh,
    Triangulation,
    validate_triangulable,
)
from sklar.fields.validation import MAX_REPLICATE_COUNT, validate_magnitude, validate_mask
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.types import Array, BoolArray, FloatArray, Seed

_NO_VARIANCE_MESSAGE = (
    "residuals are zero or NaN at every point of the mask, so the LKCs cannot be estimated."
)


def estimate_lkc(
    residuals: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    mesh: Mesh | None = None,
    method: Literal["auto", "taylor-worsley", "hermite"] = "auto",
    multipliers: int = 200,
    rng: Seed = None,
) -> FloatArray:
    """Estimate a search region's LKCs from residuals, without assuming stationarity.

    Args:
        residuals: Images of shape `(n, *shape)`, after subtraction of the mean or the fitted model. Points with a
            NaN or with zero variance are excluded.
        mask: The search region, of shape `shape`. `None` selects every point.
        mesh: The triangle mesh that carries the residuals, with N = 2. `None` means a regular grid.
        method: "taylor-worsley" measures the image of the region on the sphere of normalised residuals, in up to
            three dimensions or on a mesh. "hermite" applies Hermite projection to the Euler curves of Gaussian
            multiplier fields, in any dimension. "auto" selects "taylor-worsley" where it applies.
        multipliers: The number of multiplier fields for "hermite".
        rng: A seed or generator for the multipliers. `None` selects a fixed seed.

    Returns:
        L0..LN, of shape `(N + 1,)`.

    Raises:
        ValueError: If n does not exceed N, no point has any variance, or `method` does not support N dimensions.
    """
    residuals = to_real_array(residuals, "residuals", 2)
    shape = residuals.shape[1:]
    region, ndim = validate_mask(mask, shape), 2 if mesh else len(shape)
    if mesh:
        mesh.check(shape, "Each residual")
    validate_choice(method, "method", ("auto", "taylor-worsley", "hermite"))
    validate_magnitude(residuals, region, "residuals")
    if len(residuals) <= (intrinsic_ndim := 2 if mesh else count_dimensions(shape)):
        raise ValueError(
            f"Too few degrees of freedom: {len(residuals)} residuals cannot estimate LKCs in {intrinsic_ndim} "
            "dimensions. The first axis must index the images; for a single field, use spectral_moments."
        )
    if method == "hermite" or (method == "auto" and count_dimensions(shape) > 3):
        multipliers = validate_integer(multipliers, "multipliers", 1, MAX_REPLICATE_COUNT)
        return _estimate_by_multiplier_bootstrap(
            residuals, region, mesh, multipliers, create_reproducible_rng(rng)
        )
    validate_triangulable(shape, "The Taylor-Worsley method")

    def estimate_tile_lkc(tile: Tile) -> FloatArray:
        grid = KuhnTriangulation(region[tile].shape)
        vectors = grid.flatten_values(residuals[:, *tile])
        # A small multiple of the grid's own metric keeps angles defined where neighbours are identical.
        ridges = {family: 1e-12 * sum(family[1]) for family in grid.corners}
        return _estimate_by_taylor_worsley(grid, vectors, grid.flatten_values(region[tile]) > 0, ridges)

    if mesh:
        lkc = _estimate_by_taylor_worsley(
            mesh, residuals.astype(float), region, dict.fromkeys(mesh.corners, 0.0)
        )
    else:
        lkc = sum_over_tiles(estimate_tile_lkc, shape, max(2000, min(80_000, 2**22 // len(residuals))))
    if not lkc.any():
        raise ValueError(_NO_VARIANCE_MESSAGE)
    return np.pad(lkc, (0, ndim))[: ndim + 1]


def hermite_lkc(fields: ArrayLike, mask: ArrayLike | None = None, *, mesh: Mesh | None = None) -> FloatArray:
    """Estimate a search region's LKCs by Hermite projection of the Euler curves of standard Gaussian fields.

    If the mean or the variance is unknown, use `estimate_lkc`.

    Args:
        fields: Gaussian fields with mean 0 and variance 1, of shape `(n, *shape)`. One is enough: `field[None]`.
        mask: The search region, of shape `shape`. `None` selects every point.
        mesh: The triangle mesh that carries the fields, with N = 2. `None` means a regular grid.

    Returns:
        L0..LN, of shape `(N + 1,)`.

    Raises:
        ValueError: If the shapes disagree, or no point of the mask is finite in every field.
    """
    fields = to_real_array(fields, "fields", 2)
    mask = validate_mask(mask, fields.shape[1:]) & np.isfinite(fields).all(axis=0)
    if not mask.any():
        raise ValueError("fields have a NaN or an infinity at every point of the mask.")
    validate_magnitude(fields, mask, "fields")
    return _project_onto_hermite(
        np.mean([_compute_step_moments(field, mask, mesh) for field in fields], axis=0)
    )


def _estimate_by_taylor_worsley[Family](
    triangulation: Triangulation[Family], vectors: FloatArray, mask: BoolArray, ridges: dict[Family, float]
) -> FloatArray:
    """Use the chord lengths between normalised residual vectors. `ridges` is added to their squares."""
    scales = _compute_inverse_norms(vectors, mask)

    def compute_squared_lengths(family: Family, start: ArrayIndex, end: ArrayIndex) -> FloatArray:
        cosines = np.einsum("ij,ij->j", vectors[:, start], vectors[:, end]) * scales[start] * scales[end]
        return 2 - 2 * cosines + ridges[family]

    return compute_triangulation_lkc(triangulation, int(np.sum(scales > 0)), compute_squared_lengths)


def _compute_inverse_norms(vectors: Array, mask: BoolArray) -> FloatArray:
    """Compute reciprocal norms along the first axis, with NaN where a norm is zero, not finite or masked."""
    squares = np.einsum("i...,i...->...", vectors, vectors, dtype=float)
    return np.where(mask & (squares > 1e-290) & (squares < np.inf), squares, np.nan) ** -0.5


def _estimate_by_multiplier_bootstrap(
    residuals: Array, mask: BoolArray, mesh: Mesh | None, multiplier_count: int, rng: Seed
) -> FloatArray:
    scales = _compute_inverse_norms(residuals, mask)
    if not (is_valid := scales > 0).any():
        raise ValueError(_NO_VARIANCE_MESSAGE)
    normalized = np.where(is_valid, residuals, 0.0) * np.where(is_valid, scales, 0.0)

    def sample_step_moments(generator: np.random.Generator) -> FloatArray:
        direction = generator.standard_normal(len(normalized))
        field = np.tensordot(direction / np.linalg.norm(direction), normalized, 1)
        return _compute_step_moments(field, is_valid, mesh)

    moments = np.mean(run_replicates(sample_step_moments, multiplier_count, rng, "Multiplier fields"), axis=0)
    # The norm of a Gaussian multiplier only scales the field, so its exact chi moments replace sampling it.
    half_orders = np.arange(moments.size) / 2
    return _project_onto_hermite(moments * 2**half_orders * poch(len(normalized) / 2, half_orders))


def _compute_step_moments(field: Array, mask: BoolArray, mesh: Mesh | None) -> FloatArray:
    """Sum the powers 0..N of the levels at which the Euler curve jumps, each weighted by minus its jump."""
    levels, bin_width = np.linspace(field[mask].min(), field[mask].max(), 4096, retstep=True)
    decrements = -np.diff(euler_curve(field, levels, mask, mesh=mesh), append=0)
    return decrements @ np.vander(levels + bin_width / 2, (2 if mesh else field.ndim) + 1, increasing=True)


def _project_onto_hermite(moments: FloatArray) -> FloatArray:
    """Convert the result of `_compute_step_moments` to LKCs."""
    projections = [herme2poly(np.eye(d + 1)[d]) @ moments[: d + 1] for d in range(moments.size)]
    return np.array([(2 * math.pi) ** (d / 2) / math.factorial(d) * p for d, p in enumerate(projections)])
