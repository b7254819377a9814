"""The evidence for an inequality: the rows that would break it under a Gaussian copula fitted to the pair."""

import math

import numpy as np
from scipy import special

from sklar.autofit.constraint_detection.significance import NULL_CORRELATION, compute_required_evidence
from sklar.autofit.constraint_detection.table import SearchTable
from sklar.numerics.types import FloatArray

_SCREENING_ROW_COUNT = 64
_MAX_TEST_ROW_COUNT = 30_000
# Beyond this many ordered pairs, only those with enough approximate evidence are tested.
_MAX_UNSCREENED_PAIR_COUNT = 200
# The approximate evidence is taken to be at least this fraction of the evidence.
_APPROXIMATION_RATIO = 0.6
_QUADRATURE_SCORES = np.linspace(-4, 4, 41)
_QUADRATURE_WEIGHTS = special.softmax(-(_QUADRATURE_SCORES**2) / 2)
_MAX_FISHER_Z, _BISECTION_COUNT = 8.0, 11
_MAX_CORRELATION = math.tanh(_MAX_FISHER_Z)
# A Fibonacci lattice of independent normal pairs.
_LATTICE_SCORES = special.ndtri((np.arange(1597) * np.array([[1], [987]]) % 1597 + 0.5) / 1597)


def screen_pairs(table: SearchTable) -> tuple[list[tuple[int, int]], float]:
    """Find the comparable pairs that are ordered in the subsample.

    Returns:
        The indices of each pair's lesser and greater column, the closest pairs first, and the evidence they need.
    """
    indices = [k for k in table.searchable if not table.columns[k].schema.is_nominal]
    if len(indices) < 2:
        return [], math.inf
    kinds = [(table.columns[k].schema.type, table.columns[k].schema.labels) for k in indices]
    kind_codes = np.array(list(map(kinds.index, kinds)))
    is_comparable = (kind_codes[:, None] == kind_codes) & ~np.eye(len(indices), dtype=bool)
    evidence = _approximate_violation_counts(table, indices)
    # Tarone's correction: a pair cannot be a false detection if it has too little evidence, and hardly if it has
    # enough for Bonferroni's. Only the pairs between count as candidates.
    least, most = compute_required_evidence(1), compute_required_evidence(is_comparable.sum())
    is_borderline = is_comparable & (evidence > _APPROXIMATION_RATIO * least) & (evidence < most)
    required = compute_required_evidence(is_borderline.sum())
    sample = table.sample[indices]
    head = sample[:, :_SCREENING_ROW_COUNT]
    is_ordered = is_comparable & np.array([~(row > head).any(axis=1) for row in head])
    if is_ordered.sum() > _MAX_UNSCREENED_PAIR_COUNT:
        is_ordered &= evidence > _APPROXIMATION_RATIO * required
    centers = [table.columns[k].frequencies.quantile([0, 0.5, 1]).mean() for k in indices]
    pairs = [(i, j) for i, j in np.argwhere(is_ordered).tolist() if not (sample[i] > sample[j]).any()]
    pairs.sort(key=lambda pair: centers[pair[1]] - centers[pair[0]])
    return [(indices[i], indices[j]) for i, j in pairs], required


def estimate_violation_count(low: FloatArray, high: FloatArray, required: float) -> float:
    """Estimate the rows with `low > high` under the null, or return 0 if they cannot exceed `required`."""
    if np.array_equal(low == 0, high == 0):  # shared zeros are evidence of an equivalence instead
        low, high = low[low != 0], high[low != 0]
    stride = low.size // _MAX_TEST_ROW_COUNT + 1
    pair = np.array([low[::stride], high[::stride]])
    count = pair.shape[1]
    sorted_low, sorted_high = np.sort(pair)
    below_counts = sorted_high.searchsorted(sorted_low)
    # Only the rows in which the two ranges overlap can break the rule.
    if count <= required or min(np.count_nonzero(below_counts), below_counts[-1]) <= required:
        return 0.0
    scores = np.array(list(map(_compute_scores, pair)))
    if not np.ptp(scores, axis=1).all():
        return 0.0
    correlation = _estimate_latent_correlation(np.sort(scores), np.corrcoef(scores)[0, 1])
    if min(np.unique(values).size for values in pair) == 2:
        correlation = min(correlation, NULL_CORRELATION)
    limits = special.ndtri(below_counts / count) - correlation * _create_score_grid(count)
    return float(special.ndtr(limits / math.sqrt(1 - correlation**2)).sum())


def _approximate_violation_counts(table: SearchTable, indices: list[int]) -> FloatArray:
    """Approximate `estimate_violation_count` for all pairs at once, ignoring ties and patterns of missing values."""
    scores = np.zeros(table.sample[indices].shape)
    for row, values in zip(scores, table.sample[indices], strict=True):
        row[~np.isnan(values)] = _compute_scores(values[~np.isnan(values)])
    squares = scores**2 @ ~np.isnan(table.sample[indices]).T
    correlations = scores @ scores.T / np.maximum(np.sqrt(squares * squares.T), np.finfo(float).tiny)
    correlations = np.clip(correlations, -_MAX_CORRELATION, _MAX_CORRELATION)
    frequencies = [table.columns[k].frequencies for k in indices]
    quantiles = np.array([counts.quantile(special.ndtr(_QUADRATURE_SCORES)) for counts in frequencies])
    rates = np.empty_like(correlations)
    for high, (counts, row) in enumerate(zip(frequencies, correlations[..., None], strict=True)):
        limits = special.ndtri(np.r_[0, counts.cumulative_counts] / counts.total)[
            counts.values.searchsorted(quantiles)
        ]
        rates[:, high] = (
            special.ndtr((limits - row * _QUADRATURE_SCORES) / np.sqrt(1 - row**2)) @ _QUADRATURE_WEIGHTS
        )
    totals = np.minimum([counts.total for counts in frequencies], _MAX_TEST_ROW_COUNT)
    return rates * np.minimum.outer(totals, totals)


def _create_score_grid(count: int) -> FloatArray:
    return special.ndtri((np.arange(count) + 0.5) / count)


def _compute_scores(values: FloatArray) -> FloatArray:
    """Return normal scores, averaged within ties."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.add.reduceat(_create_score_grid(values.size), counts.cumsum() - counts) / counts)[inverse]


def _estimate_latent_correlation(sorted_scores: FloatArray, observed: float) -> float:
    """Find the correlation of normal variables at which their tied scores have the `observed` correlation."""

    def discretize(row: int, latent: FloatArray) -> FloatArray:
        scores = sorted_scores[row].take(
            (special.ndtr(latent) * sorted_scores.shape[1]).astype(int), mode="clip"
        )
        return scores - scores.mean()

    first, (start, stop) = discretize(0, _LATTICE_SCORES[0]), (-_MAX_FISHER_Z, _MAX_FISHER_Z)
    for _ in range(_BISECTION_COUNT):
        middle = (start + stop) / 2
        second = discretize(1, np.array([math.tanh(middle), 1 / math.cosh(middle)]) @ _LATTICE_SCORES)
        is_too_high = first @ second > observed * math.sqrt((first @ first) * (second @ second))
        start, stop = (start, middle) if is_too_high else (middle, stop)
    return math.tanh(stop)
