"""Cross-validated ridge regression on the sparse spline basis of a variable's parents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sklar.joint.autoregressive.conditional import compute_term_offsets
from sklar.joint.autoregressive.location_scale import evaluate_splines
from sklar.joint.autoregressive.variables import Predictors, Variable
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import Array, FloatArray, IntArray

FOLD_COUNT = 5

_PENALTIES = 10.0 ** np.arange(-3, 3.1, 1)
# Prior precisions, relative to that of a score's slope.
_SPLINE_PRECISION, _LABEL_PRECISION, _FLAT_PRECISION = 4.0, 2.0, 1e-4


class RidgeFit(NamedTuple):
    """The coefficients averaged over the folds, and each row's prediction from the fit that excluded it."""

    coefficients: FloatArray
    predictions: FloatArray


@dataclass(frozen=True)
class SplineDesign:
    """A design matrix in sparse form, whose rows are in random order and split into consecutive folds.

    Attributes:
        predictors: The parents' encodings.
        offsets: The index of each parent's first term, followed by the term count.
        precision: The prior precision of the coefficients: a random walk along each spline.
    """

    predictors: Predictors
    offsets: IntArray
    precision: FloatArray

    @classmethod
    def from_parents(cls, parents: Sequence[Variable], predictors: Predictors) -> SplineDesign:
        """Build the design of the encoded values of `parents`."""
        blocks = [np.full((1, 1), _FLAT_PRECISION**2), *map(_build_prior_precision, parents)]
        return cls(predictors, compute_term_offsets(parents), linalg.block_diag(*blocks))

    def add_linear_term(self, values: FloatArray) -> SplineDesign:
        """Append a weakly penalised predictor. Its slope is the third coefficient from the end."""
        old = self.predictors
        new = Predictors(old.codes, np.vstack([old.scores, values]), np.vstack([old.positions, 0 * values]))
        precision = linalg.block_diag(self.precision, np.diag([0.1, 1.0, 1.0]))
        return SplineDesign(new, np.r_[self.offsets, self.offsets[-1] + 3], precision)

    def compute_cross_products(
        self, targets: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return XᵀWX and XᵀWY for each fold. `targets` has shape `(outputs, rows)`."""
        scores, positions = self.predictors.scores, self.predictors.positions
        term_count, max_nonzero_count = self.offsets[-1], 1 + 3 * len(scores)
        lower = np.zeros((FOLD_COUNT, term_count, term_count))
        moments = np.zeros((FOLD_COUNT, term_count, len(targets)))
        buffers = np.zeros(max_nonzero_count, np.uint32), np.ones(max_nonzero_count)
        _accumulate_cross_products(
            lower, moments, scores, positions, self.offsets, targets, weights, *buffers
        )
        return lower + np.tril(lower, -1).swapaxes(1, 2), moments

    def fit_ridge(self, target: FloatArray, weights: FloatArray, min_z_score: float) -> RidgeFit:
        """Select the penalty by cross-validation.

        The fit is a constant unless it outperforms one by `min_z_score` standard errors.
        """
        grams, moments = self.compute_cross_products(target[None], weights)
        gram, moment, row_count = grams.sum(axis=0), moments.sum(axis=0), len(target)
        # One generalised eigendecomposition per fold would cost more than these few Cholesky solves.
        candidates = np.array(
            [
                [_solve(gram - held + penalty * self.precision, moment - part) for penalty in _PENALTIES]
                for held, part in zip(grams, moments, strict=True)
            ]
        )[..., 0]
        errors = np.einsum("kpi,kpi->p", candidates, candidates @ grams - 2 * moments.swapaxes(1, 2))
        best = candidates[:, errors.argmin()]
        scores, positions = self.predictors.scores, self.predictors.positions
        by_fold = evaluate_splines(scores, positions, self.offsets, best.T.copy())
        predictions = by_fold[np.arange(row_count) * FOLD_COUNT // row_count, np.arange(row_count)]
        mean = np.average(target, weights=weights)
        gains = weights * ((target - mean) ** 2 - (target - predictions) ** 2)
        if gains.sum() > min_z_score * gains.std() * np.sqrt(row_count):
            return RidgeFit(best.mean(axis=0), predictions)
        return RidgeFit(np.r_[mean, np.zeros(self.offsets[-1] - 1)], np.full(row_count, mean))


def _solve(matrix: FloatArray, right_side: FloatArray) -> FloatArray:
    return linalg.lapack.dposv(matrix, right_side, lower=True)[1]


def _build_prior_precision(variable: Variable) -> FloatArray:
    identity = np.eye(variable.basis_size - 1)
    if variable.is_nominal:
        return linalg.block_diag(1.0, _LABEL_PRECISION * identity)
    differences = np.diff(identity, axis=0)
    return linalg.block_diag(
        1.0, _SPLINE_PRECISION * differences.T @ differences + identity * _FLAT_PRECISION**0.5
    )


@compile_kernel
def _accumulate_cross_products(
    grams: FloatArray,
    moments: FloatArray,
    scores: FloatArray,
    positions: FloatArray,
    offsets: IntArray,
    targets: FloatArray,
    weights: FloatArray,
    terms: Array,
    values: FloatArray,
) -> None:
    """Accumulate the lower triangle of XᵀWX, and XᵀWY, from each row's non-zero `terms` and their `values`."""
    parent_count, row_count = scores.shape
    for row in range(row_count):
        count, fold = 1, row * FOLD_COUNT // row_count
        for parent in range(parent_count):
            segment = int(positions[parent, row])
            fraction = positions[parent, row] - segment
            for shift, value in (
                (0, scores[parent, row]),
                (1 + segment, 1 - fraction),
                (2 + segment, fraction),
            ):
                terms[count], values[count] = offsets[parent] + shift, value
                count += value != 0
        for first in range(count):
            weighted = weights[row] * values[first]
            for second in range(first + 1):
                grams[fold, terms[first], terms[second]] += weighted * values[second]
            for output in range(len(targets)):
                moments[fold, terms[first], output] += weighted * targets[output, row]
