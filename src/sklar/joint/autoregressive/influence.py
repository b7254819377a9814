"""How strongly each variable of a network depends on each of its parents."""

from collections.abc import Mapping, Sequence

import numpy as np

from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.variables import Predictors
from sklar.numerics.types import FloatArray


def compute_influences(network: Network, values: FloatArray, indices: Sequence[int]) -> FloatArray:
    """Measure how much a variable's conditional distribution changes when one parent takes another row's value.

    Args:
        network: The model.
        values: Independent draws from it, of shape `(network.dim, rows)`.
        indices: The variables to measure.

    Returns:
        The mean total variation distance, from 0 to 1, with a row for each variable and a column for each parent in
        `indices`. It is NaN where the second variable is not a parent of the first.
    """
    influences = np.full((len(indices), len(indices)), np.nan)
    encoded = {index: variable.encode(values[index]) for index, variable in enumerate(network.variables)}
    other_rows = np.roll(np.arange(values.shape[1]), 1)
    for row, index in enumerate(indices):
        if not ((conditional := network.conditionals[index]) and conditional.parents):
            continue
        original = _compute_bin_probabilities(network, conditional, encoded)
        for column, parent in enumerate(indices):
            if parent in conditional.parents:
                permuted = encoded | {parent: encoded[parent].select_rows(other_rows)}
                differences = _compute_bin_probabilities(network, conditional, permuted) - original
                influences[row, column] = np.abs(differences).sum(axis=1).mean() / 2
    return influences


def _compute_bin_probabilities(
    network: Network, conditional: Conditional, encoded: Mapping[int, Predictors]
) -> FloatArray:
    parts = [encoded[parent] for parent in conditional.parents]
    parents = [network.variables[parent] for parent in conditional.parents]
    masses = conditional.evaluate(parents, Predictors.concatenate(parts, parts[0].codes.shape[1])).masses
    return masses / masses.sum(axis=1, keepdims=True)
