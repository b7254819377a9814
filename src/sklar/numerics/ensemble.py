"""Nearly independent draws from a density of a few variables, whose evaluation is vectorised."""

import math
from collections.abc import Callable

import numpy as np

from sklar.numerics.types import FloatArray

_MIN_WALKER_COUNT, _STEP_COUNT = 32, 80
_STEP_FACTORS = (0.2, 1.0, 1.0, 1.0)  # short steps are accepted on a narrow or curved ridge


def sample_ensemble(
    log_density: Callable[[FloatArray], FloatArray],
    center: FloatArray,
    spread: float,
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the last states of `count` chains of differential evolution MCMC (ter Braak 2006).

    Args:
        log_density: Maps points of shape `(m, k)` to unnormalised log-densities, which may be -inf.
        center: A point of high density, of shape `(k,)`.
        spread: The standard deviation of the starting points around `center`.
        count: The number of draws.
        rng: The source of randomness.

    Returns:
        Points of shape `(count, k)`.
    """
    walker_count = max(count, _MIN_WALKER_COUNT)
    scales = spread * 10 ** rng.uniform(-2, 0, (4 * walker_count, 1))
    trials = center + scales * rng.standard_normal((scales.size, center.size))
    # Start from the widest trials whose density is typical, which adapts the ensemble to a narrow ridge.
    values = log_density(trials)
    deficits = np.maximum(values.max() - values - 2 * center.size, 0)
    best = np.lexsort((-scales[:, 0], deficits))[:walker_count]
    points, values = trials[best], values[best]
    for step in range(_STEP_COUNT):
        factor = _STEP_FACTORS[step % len(_STEP_FACTORS)] * 2.38 / math.sqrt(2 * center.size)
        partners = points[
            (np.arange(walker_count) + rng.integers(1, walker_count, (2, walker_count))) % walker_count
        ]
        proposals = points + factor * (partners[0] - partners[1])
        proposed_values = log_density(proposals)
        is_accepted = proposed_values > values - rng.standard_exponential(walker_count)
        points[is_accepted], values[is_accepted] = proposals[is_accepted], proposed_values[is_accepted]
    return rng.permutation(points)[:count]
