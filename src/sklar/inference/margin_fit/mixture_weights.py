"""Selecting the components of a mixture of fixed distributions, and fitting their weights."""

import numpy as np

from sklar.numerics.types import FloatArray

_EM_ITERATIONS = 40
# The leave-one-out log-likelihood that a component must add. Chance exceeds it about once in 1,000 components.
_MIN_COMPONENT_GAIN = 5.0
_TRIAL_WEIGHTS = np.array([0.003, 0.02, 0.1, 0.4])


def select_components(likelihoods: FloatArray, counts: FloatArray) -> tuple[FloatArray, float]:
    """Add components to the first while each gains enough. Return all weights and the penalised log-likelihood."""
    active = [0]
    weights: FloatArray = np.ones(1)
    log_likelihood = float(counts @ np.log(likelihoods[0]))
    # A component gains only on the rows that it can produce, so it is scored on those.
    members = {k: rows for k in range(1, len(likelihoods)) if (rows := np.flatnonzero(likelihoods[k])).size}
    while members:
        mixture, trials = weights @ likelihoods[active], []
        for k, rows in members.items():
            odds = (_TRIAL_WEIGHTS / (1 - _TRIAL_WEIGHTS))[:, None] * (likelihoods[k, rows] / mixture[rows])
            gains = np.log1p(odds) @ counts[rows] + counts.sum() * np.log1p(-_TRIAL_WEIGHTS)
            trials.append((gains.max(), k, _TRIAL_WEIGHTS[gains.argmax()]))
        gain, k, weight = max(trials)
        if gain <= 0:
            break
        trial, value = _run_em(likelihoods[[*active, k]], counts, np.r_[(1 - weight) * weights, weight])
        if value < log_likelihood + _MIN_COMPONENT_GAIN:
            break
        active, weights, log_likelihood = [*active, k], trial, value
        del members[k]
    return np.bincount(active, weights, len(likelihoods)), log_likelihood - _MIN_COMPONENT_GAIN * (
        len(active) - 1
    )


def _run_em(likelihoods: FloatArray, counts: FloatArray, weights: FloatArray) -> tuple[FloatArray, float]:
    """Fit mixture weights. The base gets half a row more, so that no value becomes impossible."""
    for _ in range(_EM_ITERATIONS):
        weights = weights * (likelihoods @ (counts / (weights @ likelihoods)))
        weights[0] += 0.5
        weights /= weights.sum()
    return weights, float(counts @ np.log(weights @ likelihoods))
