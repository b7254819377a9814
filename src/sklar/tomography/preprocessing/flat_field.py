"""Flat-field correction: from detector counts to line integrals."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from sklar.numerics.types import FloatArray
from sklar.tomography.validation import validate_real_array

OPEN_BEAM_FRACTION = 0.05  # of the detector, at each end
MAX_EMPTY_VIEW_FRACTION = 0.5


def line_integrals(
    counts: ArrayLike, flats: ArrayLike | None = None, darks: ArrayLike | None = None
) -> FloatArray:
    """Convert one slice's transmitted counts to the sinogram −log((counts − dark) / (flat − dark)).

    A value that is not finite, or not above the dark level, is a dead pixel, and is interpolated from its
    neighbours in the same view. So is every value of a bin that is dead far more often than the bins near it.
    A view whose bins are all dead becomes NaN, which `reconstruct` excludes.

    Args:
        counts: Shape `(view, bin)`.
        flats: Counts with the beam and no object: a number, a row of shape `(bin,)`, or several rows to average.
            By default, the median of the brighter end of the detector.
        darks: Counts with no beam, in the same forms. By default zero.

    Returns:
        The dimensionless line integrals of attenuation, of shape `(view, bin)`.

    Raises:
        ValueError: If the shapes disagree, or every bin is dead in half of the views.
    """
    signal = validate_real_array(counts, "counts")
    if signal.ndim != 2:
        raise ValueError(
            f"counts must be (view, bin), not of shape {signal.shape}. Pass one slice at a time."
        )
    bin_count = signal.shape[1]
    dark = 0.0 if darks is None else _average_frames(darks, "darks", bin_count)
    signal = signal - dark
    beam = _estimate_open_beam(signal) if flats is None else _average_frames(flats, "flats", bin_count) - dark
    with np.errstate(divide="ignore", invalid="ignore"):
        sinogram = np.log(beam) - np.log(signal)
    is_dead = ~np.isfinite(sinogram)
    failure_rates = is_dead.mean(axis=0)
    # Not `ndimage.median_filter`, which is incorrect on rows shorter than its window.
    local_rates = np.median(sliding_window_view(np.pad(failure_rates, 4, "reflect"), 9), axis=1)
    is_dead |= failure_rates > 0.05 + 5 * local_rates
    is_empty = is_dead.all(axis=1)
    if is_empty.mean() >= MAX_EMPTY_VIEW_FRACTION:
        raise ValueError(
            f"{is_empty.sum()} of {len(signal)} views have no bin in which both counts and flats are above the "
            "dark level. Check that flats and darks are not exchanged."
        )
    sinogram[is_empty] = np.nan
    for view_index in np.flatnonzero(is_dead.any(axis=1) & ~is_empty):
        dead_bins, valid_bins = np.flatnonzero(is_dead[view_index]), np.flatnonzero(~is_dead[view_index])
        sinogram[view_index, dead_bins] = np.interp(dead_bins, valid_bins, sinogram[view_index, valid_bins])
    return sinogram


def _average_frames(frames: ArrayLike, name: str, bin_count: int) -> FloatArray:
    rows = validate_real_array(frames, name)
    if rows.ndim > 2 or rows.shape[-1:] not in ((), (bin_count,)):
        raise ValueError(
            f"{name} must be a number, or rows of {bin_count} bins like counts, not {rows.shape}."
        )
    return np.atleast_2d(rows).mean(axis=0)


def _estimate_open_beam(signal: FloatArray) -> float:
    width = max(1, int(OPEN_BEAM_FRACTION * signal.shape[1]))
    return float(max(np.median(np.nan_to_num(end)) for end in (signal[:, :width], signal[:, -width:])))
