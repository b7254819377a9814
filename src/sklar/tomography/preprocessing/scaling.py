"""Exact rescaling, which makes results independent of the data's unit."""

import math

import numpy as np

from sklar.numerics.types import FloatArray, FloatOrArray


def compute_binary_scale(values: FloatArray) -> float:
    """Return a power of two near the largest magnitude. Dividing by it is exact, and keeps squares in range."""
    return math.ldexp(0.5, math.frexp(max(np.nanmax(values), -np.nanmin(values)))[1])


def normalize_values(
    values: FloatArray, noise: FloatOrArray | None
) -> tuple[FloatArray, FloatOrArray | None, float]:
    """Divide `values` and `noise` by the binary scale of `values`, and return them with that scale."""
    scale = compute_binary_scale(values)
    if noise is None:
        return values / scale, None, scale
    if (min_noise := np.nanmin(noise)) > 1e50 * scale:
        raise ValueError(
            f"noise={min_noise:g} is over 1e50 times the data's peak: pass both in the same unit."
        )
    return values / scale, (np.where(np.isnan(values), 0, noise) if np.ndim(noise) else noise) / scale, scale
