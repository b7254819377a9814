"""Sparse regressions whose residuals are no larger than rounding errors."""

import math
from collections.abc import Collection

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, IntArray

# A regression keeps at least this many residual degrees of freedom.
_MIN_SPARE_ROW_COUNT = 8
# Where all columns together have too few complete rows, each is regressed on at most this many others.
_MAX_NEIGHBOR_COUNT = 30
# Residual variances, as fractions of a column's variance: the resolution of a correlation matrix, and the
# greatest that rounding may explain.
_MIN_VARIANCE, _MAX_VARIANCE = 1e-11, 0.1
_RIDGE = 1e-13
# A row is weighted down to this many median absolute deviations.
_MAX_SCORE = 30.0
# The F statistic that a term needs once the residuals are small enough.
_MIN_F_STATISTIC = 25.0


class Block:
    """The correlations of some columns in their complete rows.

    Args:
        indices: The columns.
        values: Their complete rows, in shape `(columns, rows)`.
        errors: The greatest rounding error of each value.
    """

    def __init__(self, indices: IntArray, values: FloatArray, errors: FloatArray) -> None:
        is_varying = np.ptp(values, axis=1) > 0
        self.indices: list[int] = indices[is_varying].tolist()
        self._row_count = values.shape[1]
        deviations = values[is_varying] - np.median(values[is_varying], axis=1, keepdims=True)
        scales = _compute_nonzero_medians(np.abs(deviations))[:, None]
        scores = deviations / scales
        # Weights leave an exact relation intact, and keep an outlier from dominating the other rows.
        weights = _MAX_SCORE / np.abs(scores).max(axis=0, initial=_MAX_SCORE)
        scores = scores * weights
        centered = scores - np.outer(scores @ weights / (weights @ weights), weights)
        norms = np.linalg.norm(centered, axis=1, keepdims=True)
        self._correlations = (centered / norms) @ (centered / norms).T
        limits = ((errors[is_varying] * weights / scales / norms) ** 2).sum(axis=1)
        self._limits = np.clip(limits, _MIN_VARIANCE, _MAX_VARIANCE)
        eigenvalues, eigenvectors = np.linalg.eigh(self._correlations)
        self._variances = 1 / (eigenvectors**2 / np.maximum(eigenvalues, _RIDGE)).sum(axis=1)

    def select_terms(self, output: int, excluded: Collection[int] = ()) -> list[int]:
        """Select few columns that predict `output` up to its rounding, or none if there are no such columns."""
        if output not in self.indices:
            return []
        target = self.indices.index(output)
        spare_fraction = (self._row_count - len(self.indices)) / self._row_count
        if self._variances[target] > max(self._limits[target] * spare_fraction, _MIN_VARIANCE):
            return []
        terms = self._add_terms(target, np.isin(self.indices, [output, *excluded], invert=True))
        while terms:
            inverse = np.linalg.inv(self._correlations[np.ix_(terms, terms)])
            coefficients = np.linalg.solve(
                self._correlations[np.ix_(terms, terms)], self._correlations[terms, target]
            )
            variance = float(1 - coefficients @ self._correlations[terms, target])
            losses = coefficients**2 / inverse.diagonal()
            if (
                self._is_needed(losses.min(), variance, len(terms))
                or variance + losses.min() > self._limits[target]
            ):
                return sorted(self.indices[k] for k in terms)
            del terms[losses.argmin()]
        return []

    def _add_terms(self, target: int, is_allowed: BoolArray) -> list[int]:
        """Select terms forwards, by a Cholesky factorisation that pivots on the reduction of the residuals."""
        covariances, variances = self._correlations[target].copy(), np.ones(len(self.indices))
        factors = np.empty_like(self._correlations)
        terms: list[int] = []
        while (is_allowed := is_allowed & (variances > _MIN_VARIANCE)).any():
            gains = np.where(is_allowed, covariances**2 / np.maximum(variances, _MIN_VARIANCE), -1)
            best, count = int(gains.argmax()), len(terms)
            residual = variances[target]
            if residual <= self._limits[target] and not self._is_needed(
                gains[best], residual - gains[best], count
            ):
                break
            factor = self._correlations[best] - factors[:count, best] @ factors[:count]
            factors[count] = factor = factor / math.sqrt(variances[best])
            covariances -= factor * factor[target]
            variances -= factor**2
            is_allowed[best] = False
            terms.append(best)
        return terms if variances[target] <= self._limits[target] else []

    def _is_needed(self, gain: float, variance: float, term_count: int) -> bool:
        return gain > max(_MIN_VARIANCE, _MIN_F_STATISTIC * variance / (self._row_count - term_count - 1))


def create_blocks(values: FloatArray, errors: FloatArray) -> dict[int, Block]:
    """Choose for each row of `values` a block of columns that has enough complete rows to regress it on the others.

    Args:
        values: Shape `(columns, rows)`, with NaN for missing values.
        errors: The greatest rounding error of each value.
    """
    is_observed = ~np.isnan(values)
    blocks: dict[bytes, Block] = {}

    def get_block(indices: IntArray) -> Block:
        if (key := indices.tobytes()) not in blocks:
            rows = is_observed[indices].all(axis=0)
            blocks[key] = Block(indices, values[indices][:, rows], errors[indices][:, rows])
        return blocks[key]

    usable = np.flatnonzero(is_observed.sum(axis=1) >= 2 + _MIN_SPARE_ROW_COUNT)
    complete_count = is_observed[usable].all(axis=0).sum()
    # A few complete rows may be special ones, in which other relations hold or some columns are constant.
    if usable.size and complete_count >= max(usable.size + _MIN_SPARE_ROW_COUNT, values.shape[1] / 4):
        return dict.fromkeys(usable.tolist(), get_block(usable))
    result = {}
    for index, similarities in zip(usable.tolist(), _compute_similarities(values[usable]), strict=True):
        members, rows = [index], is_observed[index]
        for other in usable[np.argsort(-similarities, kind="stable")[: 2 * _MAX_NEIGHBOR_COUNT]].tolist():
            shared = rows & is_observed[other]
            has_enough_rows = np.count_nonzero(shared) >= 2 * len(members) + _MIN_SPARE_ROW_COUNT
            if other != index and has_enough_rows and len(members) <= _MAX_NEIGHBOR_COUNT:
                members.append(other)
                rows = shared
        if len(members) > 1:
            result[index] = get_block(np.sort(members))
    return result


def _compute_nonzero_medians(magnitudes: FloatArray) -> FloatArray:
    """Compute the median of each row's positive values, of which there must be one."""
    counts, descending = np.count_nonzero(magnitudes, axis=1), np.sort(magnitudes, axis=1)[:, ::-1]
    return descending[np.arange(counts.size), [(counts - 1) // 2, counts // 2]].mean(axis=0)


def _compute_similarities(values: FloatArray) -> FloatArray:
    """Return absolute correlations, with each missing value replaced by its column's mean."""
    scaled = values / np.fmax(np.nanmax(np.abs(values), axis=1, keepdims=True), np.finfo(float).tiny)
    centered = np.nan_to_num(scaled - np.nanmean(scaled, axis=1, keepdims=True))
    centered /= np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), np.finfo(float).tiny)
    return np.abs(centered @ centered.T)
