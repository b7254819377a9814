"""Heavily tied pseudo-observations, which a likelihood must take as intervals.

As exact values, the midranks of two binary columns lie on a line, where a copula's density is unbounded.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sklar.inference.observations import Observations
from sklar.inference.pseudo_observations import pseudo_intervals
from sklar.inference.weights import WeightType
from sklar.numerics.types import BoolArray

# Ties remove a fraction of the ranks' variance, 1 / k**2 for k equal levels, and bias an estimate in proportion.
# Up to this fraction, Kendall's tau has a bias of 0.01 or so.
_MAX_LOST_VARIANCE = 0.06**2
# The limit on that fraction times the square root of the sample size, which compares the bias with a standard error.
# Interval likelihoods cost far more in many columns than in two, so more bias is tolerated there.
_MAX_BIVARIATE_RELATIVE_BIAS, _MAX_RELATIVE_BIAS = 0.03, 0.3
_TIE_SAMPLE_SIZE = 2000


def flag_heavy_ties(data: Observations) -> BoolArray:
    """Mask the columns of exact values whose ties would bias an estimate from their midranks."""
    sample, lost_variances = data.subsample(_TIE_SAMPLE_SIZE), np.zeros(data.dim)
    ordered = np.sort(sample.upper)
    if not np.count_nonzero(is_repeat := ordered[:, 1:] == ordered[:, :-1]):
        return np.zeros(data.dim, bool)
    counts = sample.row_weights if data.weight_type == "frequency" else np.ones(sample.row_count)
    for j in np.flatnonzero(is_repeat.any(axis=1)):
        is_observed = sample.widths[j] < 1
        groups = np.unique(sample.upper[j, is_observed], return_inverse=True)[1]
        totals = np.bincount(groups, counts[is_observed])
        lost_variances[j] = (totals**3 - totals).sum() / max(totals.sum(), 1) ** 3
    relative_limit = _MAX_BIVARIATE_RELATIVE_BIAS if data.dim == 2 else _MAX_RELATIVE_BIAS
    return lost_variances > min(_MAX_LOST_VARIANCE, relative_limit / np.sqrt(data.sample_size))


def create_observations(
    u: ArrayLike,
    lower: ArrayLike | None,
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
) -> Observations:
    """Validate a user's table. Without `lower`, a value of a heavily tied column becomes its jump in the cdf."""
    data = Observations.from_table(u, lower, weights, weight_type)
    if lower is not None or not np.count_nonzero(is_tied := flag_heavy_ties(data)):
        return data
    table, discrete = data.to_probabilities().T, np.flatnonzero(is_tied).tolist()
    bounds = pseudo_intervals(table, discrete, weights=data.weights, weight_type=data.weight_type)
    lower, upper = (np.where(is_tied, bound, table) for bound in bounds)
    return replace(data, values=Observations.from_table(upper, lower).values)
