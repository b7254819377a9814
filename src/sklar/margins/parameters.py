"""The domains of margin parameters, and the one reparameterisation that every margin fit searches in."""

from collections.abc import Iterable, Mapping
from math import inf

import numpy as np
from scipy.special import expit, logit

from sklar.core.parameters import Interval
from sklar.numerics.types import FloatOrArray

REAL = Interval(-inf, inf, "neither")
POSITIVE = Interval(0, inf, "neither")
PROBABILITY = Interval(0, 1, "neither")

#: The bound on an offset's magnitude. A family that goes further is degenerating into another one.
MAX_PARAMETER_OFFSET = 15.0


def apply_parameter_offsets(
    start: Mapping[str, float], domains: Mapping[str, Interval], offsets: Iterable[FloatOrArray]
) -> dict[str, FloatOrArray]:
    """Map unconstrained offsets, which vary on a scale of about 1, to parameter values.

    An offset is added to the logarithm of a positive parameter, to the log-odds of a probability, and to `loc` in
    units of the starting `scale`.

    Args:
        start: The value of each parameter at offset 0.
        domains: The domains of the parameters to vary, from `Margin.parameter_domains`.
        offsets: A number or an array for each of `domains`, in that order.

    Returns:
        The values of the parameters in `domains`.
    """
    values: dict[str, FloatOrArray] = {}
    for (name, domain), offset in zip(domains.items(), offsets, strict=True):
        if domain == POSITIVE:
            values[name] = start[name] * np.exp(offset)
        elif domain == PROBABILITY:
            values[name] = np.minimum(expit(logit(start[name]) + offset), 1 - 1e-12)
        else:
            values[name] = start[name] + offset * (start["scale"] if name == "loc" else 1)
    return values
