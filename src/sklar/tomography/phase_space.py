"""Reconstruction of a beam's phase space from profiles behind known transfer matrices."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_positive
from sklar.numerics.types import FloatArray
from sklar.tomography.beam_profiles import NormalizedViews, Profile
from sklar.tomography.calibration.selection import refine_noise_levels, select_faults
from sklar.tomography.methods.registry import GENERAL_METHODS, configure_method
from sklar.tomography.phase_space_result import PhaseSpaceReconstruction, build_phase_space_result
from sklar.tomography.projection_data import ProjectionData
from sklar.tomography.validation import (
    CORRECTIONS,
    ShapeLike,
    validate_corrections,
    validate_finite_array,
    validate_image_shape,
)

MIN_PROFILE_COUNT, MAX_PROFILE_COUNT = 3, 200


def reconstruct_phase_space(
    profiles: ArrayLike | Sequence[ArrayLike],
    positions: ArrayLike | Sequence[ArrayLike],
    transfer_matrices: ArrayLike,
    method: str = "auto",
    *,
    noise: ArrayLike | Sequence[ArrayLike] | None = None,
    bin_widths: ArrayLike | None = None,
    corrections: bool | Collection[str] = True,
    shape: ShapeLike = 128,
    **options: object,
) -> PhaseSpaceReconstruction:
    """Reconstruct a beam's density in (x, x′), with its emittance and Twiss parameters.

    Units are any consistent ones: positions in mm and R₁₂ in m give x′ in mrad, β in m and the emittance in mm mrad.

    Args:
        profiles: From 3 to 200 profiles, of 5 to 100,000 values each, in any intensity units. NaN and masked values
            are excluded.
        positions: The position of each value on its monitor, in any order and spacing: one vector per profile, or
            one that all share.
        transfer_matrices: Shape `(profile, 2, 2)`: from the plane of the reconstruction to each monitor.
        method: One of `METHODS`, except the backprojections.
        noise: The standard deviation of the values: one number, or a number or a vector for each profile. By
            default it is estimated.
        bin_widths: The length over which a value averages its profile: one number, or one per profile. By default
            the smallest spacing of its positions, as for a camera. For a thin wire, give 0.
        corrections: The instrument faults to correct: all, none, or some of `"background"`, `"gain"`, `"offset"`,
            `"magnification"` and `"noise-correlation"`. Without `"gain"`, the profiles must have equal integrals.
        shape: The image's side length, or `(rows, columns)`.
        **options: The options of `method`, as in `reconstruct`.

    Returns:
        The density, the beam's parameters, and their standard errors.

    Raises:
        ValueError: If the lengths do not match, a profile has no positive peak or fewer than five values, the
            matrices give fewer than three directions, or an option is invalid for `method`.
    """
    run_method = configure_method(method, options, GENERAL_METHODS)
    kinds = validate_corrections(corrections, (*CORRECTIONS, "magnification"))
    sides, rows = validate_image_shape(shape), _validate_transfer_matrices(transfer_matrices)
    if (profile_count := len(profiles) if isinstance(profiles, Collection) else 0) != len(rows):
        raise ValueError(f"profiles has {profile_count} entries, but transfer_matrices has {len(rows)}.")
    widths = _split_by_profile(bin_widths, "bin_widths", len(rows), 0)
    arguments = zip(
        _split_by_profile(profiles, "profiles", len(rows), 1),
        _split_by_profile(positions, "positions", len(rows), 1),
        _split_by_profile(noise, "noise", len(rows), 0),
        [w if w is None else validate_positive(w, "bin_widths", allow_zero=True) for w in widths],
        strict=True,
    )
    measured = [Profile.from_arguments(index, *entries) for index, entries in enumerate(arguments)]
    views = NormalizedViews.from_profiles(measured, rows, has_free_gains="gain" in kinds)
    data: ProjectionData = views.data
    faults = select_faults(data, kinds, has_free_gains="gain" in kinds)
    if noise is None and (data := refine_noise_levels(data, faults)) is not views.data:
        faults = select_faults(data, kinds, has_free_gains="gain" in kinds)
    data = faults.correct_data(data)
    return build_phase_space_result(run_method(data), data, views, faults, sides)


def _validate_transfer_matrices(transfer_matrices: ArrayLike) -> FloatArray:
    """Return each matrix's first row."""
    matrices = validate_finite_array(transfer_matrices, "transfer_matrices")
    if matrices.shape[1:] != (2, 2) or not MIN_PROFILE_COUNT <= len(matrices) <= MAX_PROFILE_COUNT:
        raise ValueError(
            f"transfer_matrices must have shape (profile, 2, 2), with {MIN_PROFILE_COUNT} to {MAX_PROFILE_COUNT} "
            f"profiles, not {matrices.shape}."
        )
    if len(indices := np.flatnonzero(~matrices[:, 0].any(axis=1))):
        raise ValueError(
            f"transfer_matrices[{indices[0]}] has R11 = R12 = 0, so its profile does not depend on the beam."
        )
    return matrices[:, 0]


def _split_by_profile(argument: Any, name: str, count: int, shared_ndim: int) -> list[Any]:
    """List an argument's entry for each profile. A number, or a vector if `shared_ndim` is 1, is shared by all."""
    entries = list(argument) if np.iterable(argument) else None
    if entries is None or (shared_ndim and not any(map(np.iterable, entries))):
        return [argument] * count
    if len(entries) != count:
        raise ValueError(f"{name} has {len(entries)} entries, but there are {count} profiles.")
    return entries
