"""Scale estimates that ignore outliers."""

import numpy as np

from sklar.numerics.types import FloatArray

NORMAL_MEDIAN_MAGNITUDE = 0.6745


def compute_robust_std(values: FloatArray) -> float:
    """Estimate the standard deviation of `values` about zero from their median magnitude."""
    return float(np.median(np.abs(values))) / NORMAL_MEDIAN_MAGNITUDE
