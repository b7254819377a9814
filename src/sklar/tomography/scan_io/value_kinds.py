"""Recognition of transmitted counts, whose brightest values lie outside the object."""

import numpy as np

from sklar.core.errors import OptionError
from sklar.numerics.types import Array

END_FRACTION = 0.03  # of the detector
MIN_BIN_COUNT, MIN_VIEW_COUNT = 16, 32
#: The ends' level within the range of the values, above which they are bright and below which they are dark.
MIN_BRIGHT_LEVEL, MAX_DARK_LEVEL = 0.8, 0.25
MAX_OPEN_BEAM_VARIATION = 0.1  # between views, as a fraction of the range


def is_transmission(views: Array, name: str) -> bool:
    """Decide whether a slice of shape `(view, bin)`, in its file's data type, holds transmitted counts.

    Raises:
        OptionError: If the values may be counts, but the data do not settle it.
    """
    values = np.asarray(views, float)
    if values.shape[1] < MIN_BIN_COUNT or not np.isfinite(values).all() or values.min() < 0:
        return False
    low, high = np.quantile(values, [0.02, 0.98])
    if low == high:
        return False
    width = max(1, int(END_FRACTION * values.shape[1]))
    ends = np.array([values[:, :width].mean(axis=1), values[:, -width:].mean(axis=1)])
    dark_level, bright_level = np.sort(np.median(ends, axis=1))
    is_bright = dark_level > low + MIN_BRIGHT_LEVEL * (high - low)
    is_open_beam = is_bright and ends.std(axis=1).max() < MAX_OPEN_BEAM_VARIATION * (high - low)
    is_integer = views.dtype.kind in "iu"
    if is_integer and is_bright:
        return True
    if is_open_beam or (
        is_integer and len(values) >= MIN_VIEW_COUNT and bright_level > MAX_DARK_LEVEL * high
    ):
        raise OptionError(
            f"{name} may hold transmitted counts: its {views.dtype} values are about {bright_level:.5g} at the "
            f"detector's end, where line integrals are near zero. Set {{counts}} to take their logarithm, or "
            "--no-counts to use them as they are.",
            counts=None,
        )
    return False
