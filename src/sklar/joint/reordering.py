"""Reordering existing samples so that their ranks follow a copula (Iman and Conover 1982)."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from sklar.copulas.base import Copula
from sklar.copulas.correlation import factorize_correlation
from sklar.copulas.elliptical import align_correlation_labels
from sklar.copulas.families.gaussian import Gaussian
from sklar.core.frames import assign_columns, to_pandas
from sklar.core.validation import to_real_array
from sklar.numerics.types import FloatArray, Seed

_MIN_ROWS_PER_COLUMN = 4  # the scores of fewer rows can be linearly dependent


def reorder_samples(samples: Any, copula: Copula, rng: Seed = None) -> Any:
    """Permute each column of `samples`, so that the columns keep their values and take the dependence of `copula`.

    Args:
        samples: A frame or an array of shape `(n, dim)`, without missing values.
        copula: The dependence. A labelled correlation matrix is matched to a frame's columns by name. For a
            `Gaussian`, the sampling error of the correlations is removed, as in the method of Iman and Conover.
        rng: A seed or a NumPy generator.

    Returns:
        A copy of `samples` with the same type and dtypes, whose rows are in random order.

    Raises:
        ValueError: If `samples` has missing values, or not one column for each of the copula's.
    """
    if not isinstance(copula, Copula) or copula.batch_shape:
        raise ValueError(f"copula must be one copula, such as sklar.Gumbel(2), not {copula!r}.")
    frame = to_pandas(samples)
    table = to_real_array(samples, "samples") if frame is None else frame
    if table.ndim != 2 or table.shape[1] != copula.dim:
        raise ValueError(f"samples must have the shape (n, {copula.dim}), not {table.shape}.")
    if np.isnan(table).any() if frame is None else frame.isna().any(axis=None):
        raise ValueError("samples has missing values: drop or impute them.")
    if frame is not None:
        copula = align_correlation_labels(copula, list(frame.columns))
    ranks = _sample_scores(copula, len(table), np.random.default_rng(rng)).argsort(axis=0).argsort(axis=0)
    if frame is None:
        return np.take_along_axis(np.sort(samples, axis=0), ranks, axis=0)
    columns = zip(frame.items(), ranks.T, strict=True)
    return assign_columns(
        samples, {name: x.sort_values().iloc[order].reset_index(drop=True) for (name, x), order in columns}
    )


def _sample_scores(copula: Copula, n: int, rng: np.random.Generator) -> FloatArray:
    """Draw `n` rows whose ranks follow `copula`."""
    if not isinstance(copula, Gaussian) or n < _MIN_ROWS_PER_COLUMN * copula.dim:
        return copula.sample(n, rng)
    scores = rng.permuted(np.tile(ndtri(np.arange(1, n + 1) / (n + 1)), (copula.dim, 1)), axis=1)
    uncorrelated = solve_triangular(factorize_correlation(np.corrcoef(scores)), scores, lower=True)
    return (factorize_correlation(copula.corr) @ uncorrelated).T
