"""Regression features of a table's columns, and the selection of the relevant ones."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.column import Column

_KNOT_SCORES = np.linspace(-3.5, 3.5, 57)
_MAX_LABEL_COUNT, _MAX_FEATURE_COUNT = 60, 60
_MIN_RESIDUAL_VARIANCE = 1e-8  # a standardised feature with less is collinear with the selected ones


class FeatureEncoder:
    """Encodes columns as regression features, each of which is 0 for a missing cell.

    A nominal column has an indicator per frequent label. Any other has its normal score, and the score's centred
    absolute value for a relation that is not monotone.

    Attributes:
        column_indices: The index of each feature's column.
        is_nonlinear: Whether each feature is an absolute value.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = list(columns)
        self._terms = [(j, term) for j, column in enumerate(columns) for term in _list_terms(column)]
        self.column_indices = np.array([j for j, _ in self._terms], int)
        self.is_nonlinear = np.array(
            [term > 0 and not columns[j].schema.is_nominal for j, term in self._terms]
        )

    def replace_column(self, index: int, completed: Column) -> None:
        """Encode a column from now on with its imputed values."""
        self._columns[index] = completed

    def encode_rows(self, rows: IntArray, features: IntArray | None = None) -> FloatArray:
        """Return an array of shape `(features, rows)`, by default of all features."""
        terms = self._terms if features is None else [self._terms[k] for k in features]
        encoded = np.empty((len(terms), rows.size))
        bases = {j: _compute_base_values(self._columns[j], rows) for j in {j for j, _ in terms}}
        for k, (j, term) in enumerate(terms):
            if self._columns[j].schema.is_nominal:
                encoded[k] = bases[j] == term
            else:
                encoded[k] = np.nan_to_num(np.abs(bases[j]) - np.sqrt(2 / np.pi) if term else bases[j])
        return encoded


def compute_association_scores(
    indicators: BoolArray, features: FloatArray, is_observed: BoolArray
) -> FloatArray:
    """Compute √n times the correlation of each indicator with each feature, over the feature's observed rows."""
    flags, counts = indicators.astype(float), np.maximum(is_observed.sum(axis=1), 1)
    centered = (features - (features.sum(axis=1) / counts)[:, None]) * is_observed
    rates = flags @ is_observed.T.astype(float) / counts
    variances = rates * (1 - rates) * (centered**2).sum(axis=1)
    return flags @ centered.T / np.sqrt(np.where(variances > _MIN_RESIDUAL_VARIANCE, variances, np.inf))


def _list_terms(column: Column) -> list[int]:
    """List a nominal column's frequent label codes, or else 0 for the score and 1 for its absolute value."""
    frequencies = column.frequencies
    if column.schema.is_nominal:
        return [int(code) for code in frequencies.values[:_MAX_LABEL_COUNT]]
    return [0, 1][: max(len(frequencies) - 1, 0)]


def _compute_base_values(column: Column, rows: IntArray) -> FloatArray:
    """Return the label codes, or the normal scores of the midranks interpolated between quantiles."""
    if column.schema.is_nominal:
        return column.values[rows]
    table = column.frequencies
    knots = np.unique(table.cumulative_counts[:-1].searchsorted(special.ndtr(_KNOT_SCORES) * table.total))
    midranks = (table.cumulative_counts[knots] - table.counts[knots] / 2) / table.total
    return np.interp(column.values[rows], table.values[knots], special.ndtri(midranks))


def select_features(features: FloatArray, targets: FloatArray, is_forced: BoolArray) -> list[int]:
    """Select features by forward stepwise regression: the forced ones, then those that improve the extended BIC."""
    row_count, selected = targets.size, list[int]()
    centered = np.vstack([features, targets])
    centered -= centered.mean(axis=1, keepdims=True)
    centered /= np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), _MIN_RESIDUAL_VARIANCE)
    gram, penalty = centered @ centered.T, np.log(row_count * max(len(features), 1))
    for _ in range(min(_MAX_FEATURE_COUNT, int(np.sqrt(row_count)))):
        variances = gram.diagonal()[:-1]
        is_free = variances > _MIN_RESIDUAL_VARIANCE
        explained = gram[-1, :-1] ** 2 / np.where(is_free, variances, np.inf)
        is_eligible = is_free & is_forced
        if not is_eligible.any():
            is_eligible = is_free & (row_count * explained > penalty * gram[-1, -1])
        if not is_eligible.any():
            break
        selected.append(best := int(np.where(is_eligible, explained, -1).argmax()))
        gram = gram - np.outer(gram[best], gram[best]) / gram[best, best]
    return selected
