"""The rank-based transform of a field to standard normal margins."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sklar.core.validation import to_real_array
from sklar.fields.validation import validate_mask
from sklar.numerics.ranks import RankIntervals
from sklar.numerics.types import FloatArray


def gaussianise(values: ArrayLike, mask: ArrayLike | None = None) -> FloatArray:
    """Replace values by their normal scores Φ⁻¹(rank / (n + 1)), with average ranks for ties.

    Only the margins become Gaussian. The excursion sets, which `identify` compares, do not change.

    Args:
        values: The field, of any shape.
        mask: The samples to rank, with the shape of `values`. `None` selects every sample.

    Returns:
        Scores with the shape of `values`, which are NaN outside `mask` and where `values` is NaN.

    Raises:
        ValueError: If `mask` is empty or has another shape.
    """
    values = to_real_array(values, "values")
    mask = validate_mask(mask, values.shape) & ~np.isnan(values)
    _, inverse_indices, tie_counts = np.unique(values[mask], return_inverse=True, return_counts=True)
    upper_ranks = np.cumsum(tie_counts)
    ranks = RankIntervals(upper_ranks - tie_counts, upper_ranks, inverse_indices.size)
    scores = np.full(values.shape, np.nan)
    scores[mask] = ndtri(ranks.to_pseudo_observations())[inverse_indices]
    return scores
