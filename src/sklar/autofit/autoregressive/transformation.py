"""Estimation of the latent scale, as the one on which the regression reproduces the variable's margin."""

import numpy as np

from sklar.joint.autoregressive.score_distribution import NormalMixture
from sklar.joint.autoregressive.transformation import Transformation
from sklar.joint.autoregressive.variables import MAX_SCORE
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, IntArray

_SCORE_KNOTS = np.r_[-5, -4, -3.5, np.linspace(-3, 3, 31), 3.5, 4, 5]
_LATENT_GRID = np.sinh(np.linspace(-2.7, 2.7, 64))
_MAX_ROW_COUNT = 1500
_MIN_SLOPE = 0.02
_TAIL_SCORE = 2.5


def fit_transformation(weights: FloatArray, mean: FloatArray, scale: FloatArray) -> Transformation:
    """Map each normal score to the same quantile of the rows' mixtures pooled.

    A long table is represented by rows at equally spaced quantiles of the mean.
    """
    rows: IntArray = np.argsort(mean)
    if rows.size > _MAX_ROW_COUNT:
        rows = rows[((np.arange(_MAX_ROW_COUNT) + 0.5) * rows.size / _MAX_ROW_COUNT).astype(int)]
    mixture = NormalMixture.from_regular_component(weights, mean[rows], scale[rows])
    cdf = normal_cdf((_LATENT_GRID[:, None, None] - mixture.means) / mixture.scales)
    pooled = fold_pair(*(np.mean(tail(cdf), axis=-1) @ weights for tail in (below, above)))
    grid_scores = np.clip(normal_score(pooled), -MAX_SCORE, MAX_SCORE)
    latent = np.asarray(np.interp(_SCORE_KNOTS, grid_scores, _LATENT_GRID))
    latent = latent[0] + np.r_[0, np.maximum(np.diff(latent), _MIN_SLOPE * np.diff(_SCORE_KNOTS)).cumsum()]
    reach = MAX_SCORE - _SCORE_KNOTS[-1]
    return Transformation(
        np.r_[-MAX_SCORE, _SCORE_KNOTS, MAX_SCORE], np.r_[latent[0] - reach, latent, latent[-1] + reach]
    )


def widen_tails(transformation: Transformation, calibrated: Transformation) -> Transformation:
    """Take the outer knots from `calibrated` where they lie further out, so that extreme scores are not too likely."""
    scores, latent = transformation.scores, transformation.latent
    outer = np.where(scores > 0, np.maximum(latent, calibrated.latent), np.minimum(latent, calibrated.latent))
    return Transformation(scores, np.where(np.abs(scores) > _TAIL_SCORE, outer, latent))
