"""The error of the conditionals' parameters, which all rows of one random completion share.

Without it, multiple imputation from a short table gives slopes that are too flat and intervals that are too narrow.
A cell is drawn by inverting its conditional at a uniform, whose normal score is its *innovation*. The error is a
Bayesian linear regression (Rubin 1987) of that innovation on the row, so it applies to a conditional of any form.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.variables import MAX_SCORE, Variable
from sklar.numerics.types import BoolArray, FloatArray
from sklar.prediction.column_models import PREDICTION_POLICY, ColumnModels
from sklar.prediction.latent_normal import LatentNormal
from sklar.values import Value, frozen

_INFORMATION_BIN_COUNT, _MIN_INFORMATION = 16, 0.05
_MAX_INNOVATION, _MIN_RESIDUAL_VARIANCE = 4.0, 0.1


@dataclass(frozen=True)
class EstimationError:
    """One draw of the error: a cell's innovation is `intercept + slopes @ coordinates + scale * noise`.

    Attributes:
        intercepts: Shape `(columns,)`.
        slopes: Shape `(columns, coordinates)`.
        scales: Shape `(columns,)`.
    """

    intercepts: FloatArray
    slopes: FloatArray
    scales: FloatArray

    def compute_shifts(self, coordinates: FloatArray) -> FloatArray:
        """Return the mean innovations, of shape `(columns, rows)`, at `coordinates` of shape `(rows, coordinates)`."""
        return self.intercepts[:, None] + self.slopes @ coordinates.T


@frozen
class ErrorPosterior(Value):
    """The posterior of each column's regression, on the coordinates of the table's Gaussian copula.

    Args:
        counts: The number of training rows that have each column.
        centers: Those rows' mean coordinates, of shape `(columns, coordinates)`.
        covariances: The covariances of their innovations with the coordinates, in the same shape.
    """

    counts: FloatArray
    centers: FloatArray
    covariances: FloatArray

    def __post_init__(self) -> None:
        self._set_fields(**{name: np.asarray(value, float) for name, value in self._state().items()})
        if self.centers.shape != self.covariances.shape or self.centers.shape[:-1] != self.counts.shape:
            raise ValueError(
                "centers and covariances must have one shape, with a row for each entry of counts."
            )

    @classmethod
    def from_rows(cls, models: ColumnModels, completed: FloatArray, is_observed: BoolArray) -> Self:
        """Summarise the training rows. Both arrays have shape `(columns, rows)`."""
        coordinates = models.latent.standardize(completed)
        centers, covariances = np.zeros((2, len(completed), coordinates.shape[1]))
        for index, rows in enumerate(is_observed):
            if rows.sum() >= PREDICTION_POLICY.min_row_count:  # the means of fewer rows would disclose them
                innovations, observed = (
                    _compute_innovations(models, index, completed[:, rows]),
                    coordinates[rows],
                )
                centers[index] = observed.mean(axis=0)
                covariances[index] = (innovations - innovations.mean()) @ observed / innovations.size
        return cls(is_observed.sum(axis=1, dtype=float), centers, covariances)

    def draw_error(self, latent: LatentNormal, rng: np.random.Generator) -> EstimationError:
        """Draw the error of every column's conditional."""
        counts, dim = np.maximum(self.counts, 2), latent.coordinate_count
        sizes = counts * list(map(_compute_location_information, latent.variables))
        # The prior, which counts as one row for each coordinate, keeps a wide table's regression from overfitting.
        gradients = self.covariances * (counts / (sizes + dim))[:, None]
        means = _exclude_own_coordinates(latent, gradients @ latent.precision)
        noise = rng.standard_normal(means.shape) @ np.linalg.cholesky(latent.precision).T
        variances = np.maximum(1 - (means * gradients).sum(axis=1), _MIN_RESIDUAL_VARIANCE)
        # A conditional is calibrated on held-out rows, so the error is part of its variance, not added to it.
        scales = np.sqrt(variances * counts / rng.chisquare(counts + 2) / (1 + dim / sizes))
        stderrs = scales / np.sqrt(sizes)
        slopes = means + stderrs[:, None] * _exclude_own_coordinates(latent, noise)
        return EstimationError(rng.normal(-(slopes * self.centers).sum(axis=1), stderrs), slopes, scales)


def _exclude_own_coordinates(latent: LatentNormal, slopes: FloatArray) -> FloatArray:
    """Convert each column's regression on all coordinates to its regression on those of the other columns."""
    precision = latent.precision
    return np.array(
        [
            row - precision[:, block] @ np.linalg.solve(precision[block, block], row[block])
            for row, block in zip(slopes, latent.coordinate_blocks, strict=True)
        ]
    )


def _compute_innovations(models: ColumnModels, index: int, rows: FloatArray) -> FloatArray:
    """Return the normal score of each value's conditional distribution function, at the middle of its jump."""
    distribution = models.predict_scores(index, rows)
    scores = models.latent.variables[index].to_score_intervals(IntervalData.from_points(rows[index]))
    below = [
        distribution.sample_interval(np.array([-MAX_SCORE]), np.maximum(end, 1 - MAX_SCORE))[1]
        for end in (scores.lower, scores.upper)
    ]
    return special.ndtri(np.mean(below, axis=0).clip(0, 1)).clip(-_MAX_INNOVATION, _MAX_INNOVATION)


def _compute_location_information(variable: Variable) -> float:
    """Compute the Fisher information of one value about a shift of its normal score, which ties reduce from 1."""
    edges = variable.compute_bin_edges(_INFORMATION_BIN_COUNT)
    densities, masses = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), np.diff(special.ndtr(edges))
    return max(float(np.sum(np.diff(densities) ** 2 / masses.clip(1e-12))), _MIN_INFORMATION)
