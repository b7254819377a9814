"""The two meanings of row weights."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_choice, validate_sample_weights
from sklar.numerics.types import FloatArray

#: Sampling weights are relative, so only their ratios matter. Frequency weights count repeats of a row.
type WeightType = Literal["sampling", "frequency"]

_MAX_TOTAL_FREQUENCY = 1e100  # so that products of weights stay finite


def scale_weights_to_sample_size(
    weights: ArrayLike | None, row_count: int, weight_type: WeightType = "sampling"
) -> FloatArray | None:
    """Validate row weights, and scale them to sum to the sample size: Kish's effective size for sampling weights."""
    validate_choice(weight_type, "weight_type", ("sampling", "frequency"))
    if weights is None:
        return None
    weights = np.ascontiguousarray(validate_sample_weights(weights, row_count))
    if weight_type == "sampling":
        relative = weights / weights.max()
        return relative * (relative.sum() / (relative @ relative))
    if not 1 < (total := weights.sum()) < _MAX_TOTAL_FREQUENCY:
        raise ValueError(
            f"With weight_type='frequency', weights must sum to more than 1 and less than "
            f"{_MAX_TOTAL_FREQUENCY:g}, not {total:g}. Use weight_type='sampling' for relative weights."
        )
    return weights
