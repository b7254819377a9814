"""An error measure for information matrices."""

import numpy as np


def compute_relative_error(actual, expected):
    """Compute the largest error of an entry, relative to the geometric mean of its two diagonal entries."""
    scales = np.sqrt(np.diagonal(expected, axis1=-2, axis2=-1))
    return np.max(
        np.abs(actual - expected) / (scales[..., None] * scales[..., None, :] + np.finfo(float).tiny)
    )
