"""Exact log-likelihoods of rows with intervals, in place of simulated ones, as far as their cost allows."""

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.vines.vine import Vine
from sklar.inference.observations import Observations, find_unique_rows, get_subsample_index
from sklar.numerics.types import FloatArray

# Limits on the evaluations of pair copulas in a vine's integrals, per point, and on the corners of all rows' boxes.
_MAX_PAIR_EVALUATION_COUNT, _MAX_CORNER_COUNT = 300_000, 4_000_000
_MIN_ROW_COUNT = 100


def correct_simulated_logliks(copula: Copula, data: Observations, simulated: FloatArray) -> FloatArray:
    """Replace the `simulated` log-likelihoods of a subsample by exact ones, and shift the others by their bias.

    Proposals from a Gaussian copula undersample another copula's tails, so its simulated likelihood is too low.

    Args:
        copula: A vine, or an Archimedean copula.
        data: The rows.
        simulated: Each row's estimated log-likelihood, relative to independence.
    """
    if isinstance(copula, Vine):
        limit = max(_MAX_PAIR_EVALUATION_COUNT // copula.dim**2, _MIN_ROW_COUNT)
    else:
        # Each column with intervals doubles a row's corners, or the patterns of missing cells.
        limit = max(_MAX_CORNER_COUNT >> int(data.widths.any(axis=1).sum()), _MIN_ROW_COUNT)
    # Equal rows are evaluated once if all their values are intervals.
    is_within_limit = (
        data.widths.all() and find_unique_rows([*data.values.lower, *data.upper])[0].size <= limit
    )
    rows = slice(None) if is_within_limit else get_subsample_index(data.row_count, limit)
    errors = data.select(rows).compute_row_logliks(copula) - simulated[rows]
    is_finite = np.isfinite(errors)
    corrections = np.full(data.row_count, errors[is_finite].sum() / max(is_finite.sum(), 1))
    corrections[rows] = np.where(is_finite, errors, 0)
    return simulated + corrections
