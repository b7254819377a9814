"""Asymptotic covariance matrices of estimates, in the coordinates of the mask `is_interior`, and draws from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from sklar.inference.observations import Observations
from sklar.inference.parameter_vectors import flatten_params
from sklar.inference.regression.likelihood import CopulaLikelihood, JointLikelihood, Likelihood
from sklar.inference.standard_errors import compute_influence, compute_rank_corrected_scores
from sklar.numerics.differences import compute_partial_hessian, compute_partial_jacobian, is_negative_definite
from sklar.numerics.types import BoolArray, FloatArray


def compute_inverse_information(
    likelihood: Likelihood, point: FloatArray, is_interior: BoolArray
) -> FloatArray:
    """Compute the covariance of the maximum likelihood estimate, from the observed information."""
    hessian = compute_partial_hessian(
        likelihood.compute_loglik, point, is_interior, likelihood.low, likelihood.high
    )
    return np.linalg.inv(-hessian) if is_negative_definite(hessian) else np.full(hessian.shape, np.nan)


def compute_godambe_covariance(
    likelihood: JointLikelihood, point: FloatArray, is_interior: BoolArray
) -> FloatArray:
    """Compute the covariance of the IFM estimate (Joe 2005).

    The copula solves the score equations of the full likelihood, and each margin those of its own.
    """
    box, indices = (likelihood.low, likelihood.high), np.flatnonzero(is_interior)
    sensitivity = compute_partial_hessian(likelihood.compute_loglik, point, is_interior, *box)
    scores = compute_partial_jacobian(likelihood.compute_row_logliks, point, is_interior, *box)
    blocks = [(part.start <= indices) & (indices < part.stop) for part in likelihood.slices]
    for j, (space, part, rows) in enumerate(
        zip(likelihood.margin_spaces, likelihood.slices, blocks, strict=False)
    ):
        if rows.any():
            arguments = point[part], is_interior[part], space.low, space.high
            scores[rows] = compute_partial_jacobian(
                partial(likelihood.compute_margin_row_logliks, j), *arguments
            )
            sensitivity[rows] = 0
            sensitivity[np.ix_(rows, rows)] = compute_partial_hessian(
                partial(likelihood.compute_margin_loglik, j), *arguments
            )
    if not all(is_negative_definite(sensitivity[np.ix_(rows, rows)]) for rows in blocks):
        return np.full(sensitivity.shape, np.nan)
    influence = np.linalg.solve(sensitivity, scores)
    return influence @ influence.T


def compute_rank_covariance(
    likelihood: CopulaLikelihood, point: FloatArray, is_interior: BoolArray
) -> FloatArray:
    """Compute the rank-corrected sandwich covariance of the maximum pseudo-likelihood estimate."""
    influence, _ = compute_rank_influence(likelihood, point, is_interior)
    return influence @ influence.T


def compute_rank_influence(
    likelihood: CopulaLikelihood, point: FloatArray, is_interior: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the rows' centred influence on the interior coordinates, and the Hessian in those coordinates.

    The influence has shape `(coordinates, rows)`, and is NaN unless the Hessian is negative definite.
    """
    data, box = likelihood.data, (likelihood.low, likelihood.high)
    hessian = compute_partial_hessian(likelihood.compute_loglik, point, is_interior, *box)
    if not is_interior.any():
        return np.empty((0, data.row_count)), hessian

    def compute_scores(rows: Observations) -> FloatArray:
        return compute_partial_jacobian(
            CopulaLikelihood(rows, likelihood.spaces[0]).compute_row_logliks, point, is_interior, *box
        )

    influence = compute_influence(hessian, compute_rank_corrected_scores(data, compute_scores))
    return influence - np.average(influence, axis=1, weights=data.weights)[:, None], hessian


@dataclass(frozen=True)
class AsymptoticDistribution:
    """The normal distribution of an estimate in the coordinates of its likelihood.

    Attributes:
        likelihood: The likelihood.
        point: The estimate.
        is_interior: The coordinates that vary.
        compute_covariance: One of this module's functions, which takes the attributes above.
    """

    likelihood: Likelihood
    point: FloatArray
    is_interior: BoolArray
    compute_covariance: Callable[[Any, FloatArray, BoolArray], FloatArray]

    def compute_parameter_covariance(self) -> FloatArray:
        """Convert the covariance to that of the parameters by the delta method, with NaN for those on a boundary."""
        likelihood, is_interior = self.likelihood, self.is_interior
        result = np.full((self.point.size, self.point.size), np.nan)
        if is_interior.any():
            jacobian = compute_partial_jacobian(
                lambda z: flatten_params(likelihood.to_params(z)),
                self.point,
                is_interior,
                likelihood.low,
                likelihood.high,
            )[:, is_interior]
            result[np.ix_(is_interior, is_interior)] = jacobian.T @ self._covariance @ jacobian
        return result

    def sample_points(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw `count` points, clipped to the likelihood's box."""
        if np.isnan(self._covariance).any():
            raise ValueError(
                "The fit has no standard errors, so it has no intervals: fix or remove a parameter."
            )
        points = np.tile(self.point, (count, 1))
        if self.is_interior.any():
            points[:, self.is_interior] = rng.multivariate_normal(
                self.point[self.is_interior], self._covariance, count
            )
        return np.clip(points, self.likelihood.low, self.likelihood.high)

    @cached_property
    def _covariance(self) -> FloatArray:
        with np.errstate(all="ignore"):
            return self.compute_covariance(self.likelihood, self.point, self.is_interior)
