"""The columns of a wide table on which the two structures of dependence are compared."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from sklar.inference.pseudo_observations import pseudo_obs
from sklar.numerics.types import IntArray
from sklar.schema.column import Column

_LEVEL_COUNT = 4


def select_least_gaussian_columns(columns: Sequence[Column], rows: IntArray, count: int) -> list[Column]:
    """Select the pairs whose mutual information most exceeds what their correlation explains, up to `count` columns."""
    u = np.transpose(pseudo_obs(np.transpose([column.values[rows] for column in columns])))
    is_level = (np.floor(u * _LEVEL_COUNT)[:, None] == np.arange(_LEVEL_COUNT)[:, None]).reshape(
        -1, rows.size
    )
    indicators = is_level.astype(np.float32)
    counts = (indicators @ indicators.T).reshape(len(columns), _LEVEL_COUNT, len(columns), _LEVEL_COUNT)
    totals = np.maximum(counts.sum(axis=(1, 3), keepdims=True), 1)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=3, keepdims=True) / totals
    information = (special.rel_entr(counts, expected) / totals).sum(axis=(1, 3))
    scores = np.nan_to_num(special.ndtri(u))
    scores /= np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-12)
    excess = information + np.log1p(-np.minimum((scores @ scores.T) ** 2, 1 - 1e-12)) / 2
    np.fill_diagonal(excess, -np.inf)
    pairs = np.unravel_index(np.argsort(-excess, axis=None, kind="stable")[: 4 * count**2], excess.shape)
    selected = list(dict.fromkeys(np.column_stack(pairs).ravel().tolist()))[:count]
    return [columns[index] for index in sorted(selected)]
