"""A multinomial logistic regression on the table model's splines, with a cross-validated ridge penalty."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sklar.autofit.autoregressive.ridge import SplineDesign
from sklar.classify.stacked.encoding import EncodedRows, FeatureEncoding
from sklar.joint.autoregressive.location_scale import evaluate_splines
from sklar.joint.autoregressive.variables import Predictors
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.values import Value, frozen

_PENALTIES = (4.0 ** np.arange(3, -5, -1)).tolist()
_ITERATION_COUNT = 6  # for each penalty, from the solution for the one before
_INTERCEPT_PRECISION = 1e-3
_MAX_LOGIT_STEP = 8.0


@frozen
class AdditiveModel(Value):
    """For each class, a sum over the features of a slope and a linear spline, or of a coefficient for the label.

    Args:
        offsets: The index of each feature's first term, followed by the term count.
        coefficients: Shape `(terms, classes)`. The first term is the intercept.
    """

    offsets: IntArray
    coefficients: FloatArray

    def __post_init__(self) -> None:
        self._set_fields(
            offsets=np.asarray(self.offsets, int), coefficients=np.asarray(self.coefficients, float)
        )
        if self.coefficients.ndim != 2 or self.offsets[-1:].tolist() != [len(self.coefficients)]:
            raise ValueError("coefficients must have one row for each term.")

    def compute_logliks(self, rows: EncodedRows) -> FloatArray:
        """Compute each row's log-likelihood in each class, up to a constant; shape `(classes, rows)`."""
        return evaluate_splines(
            rows.standardized, rows.positions, self.offsets.copy(), self.coefficients.copy()
        )


def fit_additive_model(
    encoding: FeatureEncoding, rows: EncodedRows, labels: IntArray, folds: IntArray
) -> tuple[AdditiveModel, FloatArray]:
    """Return the average of the folds' models, and each row's log-likelihoods from the model that excluded it."""
    design = SplineDesign.from_parents(
        encoding.variables, Predictors(rows.codes, rows.standardized, rows.positions)
    )
    matrix, precision = _build_design_matrix(rows, design.offsets), design.precision.copy()
    precision[0, 0] = _INTERCEPT_PRECISION
    # In this basis the penalty and the Gram matrix are both diagonal, which preconditions every fit.
    penalty_scales, basis = linalg.eigh(precision, matrix.T @ matrix + precision)
    log_frequencies = np.log(np.bincount(labels) / labels.size)
    solver = _FoldSolver.from_rows(matrix @ basis, penalty_scales, labels, folds, log_frequencies)
    best_loss, indices = np.inf, np.arange(labels.size)
    for penalty in _PENALTIES:
        raise_if_cancelled()
        solver.minimize_loss(penalty)
        logits = solver.logits[folds, :, indices].T
        loss = -np.log(_compute_probabilities(logits)[labels, indices] + 1e-30).mean()
        if loss > best_loss:
            break
        best_loss, best_logits, coefficients = loss, logits, solver.coefficients.mean(axis=0)
    return AdditiveModel(design.offsets, basis @ coefficients.T), best_logits - log_frequencies[:, None]


@dataclass
class _FoldSolver:
    """Preconditioned conjugate gradients for all folds at once, in single precision.

    Attributes:
        matrix: The design, of shape `(rows, terms)`, whose Gram matrix is `diag(1 - penalty_scales)`.
        penalty_scales: Each term's prior precision at a penalty of 1.
        targets: The class indicators, of shape `(classes, rows)`.
        is_training: Shape `(folds, 1, rows)`.
        coefficients: Shape `(folds, classes, terms)`.
        logits: Shape `(folds, classes, rows)`.
    """

    matrix: Array
    penalty_scales: Array
    targets: Array
    is_training: Array
    coefficients: Array
    logits: Array

    @classmethod
    def from_rows(
        cls,
        matrix: FloatArray,
        penalty_scales: FloatArray,
        labels: IntArray,
        folds: IntArray,
        offsets: FloatArray,
    ) -> _FoldSolver:
        """Start from zero coefficients, at which the logits are `offsets`."""
        shape = folds.max() + 1, offsets.size
        arrays = (
            matrix,
            penalty_scales.clip(1e-12, 1),
            np.eye(offsets.size)[:, labels],
            folds != np.arange(shape[0])[:, None, None],
            np.zeros((*shape, matrix.shape[1])),
            np.broadcast_to(offsets[:, None], (*shape, labels.size)),
        )
        return cls(*(array.astype(np.float32, order="C") for array in arrays))

    def minimize_loss(self, penalty: float) -> None:
        """Improve the coefficients by a fixed number of Polak-Ribière steps."""
        precisions = penalty * self.penalty_scales
        direction: Array = np.zeros_like(self.coefficients)
        previous = direction
        previous_norm: Array = np.full(1, np.inf, np.float32)
        for _ in range(_ITERATION_COUNT):
            probabilities = _compute_probabilities(self.logits)
            residuals = (self.targets - probabilities) * self.is_training
            gradient = _multiply_folds(residuals, self.matrix) - precisions * self.coefficients
            curvatures = (probabilities * (1 - probabilities)).mean(axis=(0, 2))[:, None]
            scaled = gradient / (curvatures * (1 - self.penalty_scales) + precisions)
            scaled -= scaled.mean(axis=1, keepdims=True)
            direction = (
                scaled + np.maximum(_dot_folds(scaled, gradient - previous) / previous_norm, 0) * direction
            )
            previous, previous_norm = gradient, _dot_folds(scaled, gradient) + 1e-20
            self._take_newton_step(direction, _dot_folds(gradient, direction), probabilities, precisions)

    def _take_newton_step(
        self, direction: Array, slope: Array, probabilities: Array, precisions: Array
    ) -> None:
        change = _multiply_folds(direction, self.matrix.T)
        weighted = probabilities * change
        variances = (weighted * change).sum(axis=1, keepdims=True) - weighted.sum(axis=1, keepdims=True) ** 2
        curvature = _dot_folds(self.is_training, variances) + _dot_folds(direction, precisions * direction)
        limit = _MAX_LOGIT_STEP / (np.abs(change).max(axis=(1, 2), keepdims=True) + 1e-20)
        step = np.clip(slope / (curvature + 1e-20), -limit, limit)
        self.coefficients += step * direction
        self.logits += step * change


def _build_design_matrix(rows: EncodedRows, offsets: IntArray) -> FloatArray:
    segments, indices = rows.positions.astype(int), np.arange(rows.positions.shape[1])
    fractions, starts = rows.positions - segments, offsets[:-1, None]
    matrix = np.zeros((indices.size, offsets[-1]))
    matrix[:, 0] = 1
    matrix[indices, starts] = rows.standardized
    matrix[indices, starts + 1 + segments] = 1 - fractions
    matrix[indices, starts + 2 + segments] = fractions
    return matrix


def _compute_probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-2, keepdims=True))
    return odds / odds.sum(axis=-2, keepdims=True)


def _multiply_folds(arrays: Array, matrix: Array) -> Array:
    """Compute `arrays @ matrix` as one matrix product, which reads `matrix` once."""
    return (arrays.reshape(-1, len(matrix)) @ matrix).reshape(*arrays.shape[:2], -1)


def _dot_folds(first: Array, second: Array) -> Array:
    return (first * second).sum(axis=(1, 2), keepdims=True)
