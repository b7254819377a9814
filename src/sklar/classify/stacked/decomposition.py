"""The additive terms of a stack's evidence, from its predictions with some features integrated out."""

import numpy as np

from sklar.classify.stacked.model import StackedModel
from sklar.numerics.types import BoolArray, FloatArray

_MAX_PAIRED_FEATURE_COUNT = 20
_DRAW_COUNT = 256  # completions, while every pair is a term; otherwise as many as in prediction


def decompose_evidence(model: StackedModel, row: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Split one row's evidence into terms by `(class, feature)` and `(class, feature, later feature)`.

    Let v(S) be the evidence of the features S. As in a C-vine, the term of feature j is v(j), and that of the pair
    i, j is v(S, i, j) - v(S, i) - v(S, j) + v(S), where S holds the features of stronger evidence than both. Past
    the strongest few, a feature's term is v(S, j) - v(S), which includes its pairs.
    """
    is_observed = ~(np.isnan(row) | model.encoding.is_constant)
    singles, total = np.eye(row.size, dtype=bool)[is_observed], model.compute_logliks(row[None])
    draw_count = _DRAW_COUNT if row.size <= _MAX_PAIRED_FEATURE_COUNT else 1

    def compute_values(subsets: BoolArray) -> FloatArray:
        values = model.compute_logliks(np.where(subsets, row, np.nan), draw_count)
        return np.where((subsets == is_observed).all(axis=1), total, values)

    feature_terms = np.zeros((model.class_count, row.size))
    pair_terms = np.zeros((model.class_count, row.size, row.size))
    single_values = compute_values(singles)
    ranks = np.argsort(-np.ptp(single_values, axis=0), kind="stable")
    order, singles = np.flatnonzero(is_observed)[ranks], singles[ranks]
    prefixes, paired = np.logical_or.accumulate(singles), order[:_MAX_PAIRED_FEATURE_COUNT]
    # Entry j is v(S, j) - v(S), where S holds the features before `position`.
    increments, prefix_value = single_values[:, ranks[: paired.size]], np.zeros_like(total)
    feature_terms[:, paired] = increments
    for position, feature in enumerate(paired):
        prefix_value, later = prefix_value + increments[:, :1], paired[position + 1 :]
        updated = compute_values(prefixes[position] | singles[position + 1 : paired.size]) - prefix_value
        pair_terms[:, np.minimum(feature, later), np.maximum(feature, later)] = updated - increments[:, 1:]
        increments = updated
    feature_terms[:, order[paired.size :]] = np.diff(
        compute_values(prefixes[paired.size :]), prepend=prefix_value
    )
    return feature_terms, pair_terms
