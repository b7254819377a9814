"""The meaning of the default `rng=None`.

Functions that return random draws or resampling results pass `rng` to `numpy.random.default_rng`, so `None` gives
fresh entropy. Functions that use random numbers only to approximate a deterministic quantity use this module.
"""

import numpy as np

from sklar.numerics.types import Seed

DEFAULT_SEED = 0


def create_reproducible_rng(rng: Seed) -> np.random.Generator:
    """Return the generator for `rng`, where `None` selects `DEFAULT_SEED` so that repeated calls agree."""
    return np.random.default_rng(DEFAULT_SEED if rng is None else rng)
