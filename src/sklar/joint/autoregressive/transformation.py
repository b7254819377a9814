"""The monotone map from a variable's normal score to the latent scale on which its regression is normal."""

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.variables import MAX_SCORE
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen


@frozen
class Transformation(Value):
    """A piecewise linear, increasing map. It is the identity under a Gaussian copula.

    A variable that mixes several clusters is not normal within each on the scale of its own scores, but can be on
    the latent one, as in a Gaussian mixture copula.

    Args:
        scores: The knots, from `-MAX_SCORE` to `MAX_SCORE`.
        latent: The latent value at each knot.
    """

    scores: FloatArray
    latent: FloatArray

    def __post_init__(self) -> None:
        scores, latent = np.asarray(self.scores, float), np.asarray(self.latent, float)
        if (
            scores.ndim != 1
            or scores.shape != latent.shape
            or scores.size < 2
            or not (np.diff([scores, latent]) > 0).all()
        ):
            raise ValueError("scores and latent must be increasing sequences of equal length.")
        self._set_fields(scores=scores, latent=latent)

    def to_latent(self, scores: FloatArray) -> FloatArray:
        """Map normal scores to the latent scale."""
        return np.interp(scores, self.scores, self.latent)

    def to_latent_intervals(self, scores: IntervalData) -> IntervalData:
        """Map both ends of intervals of normal scores."""
        return IntervalData(self.to_latent(scores.lower), self.to_latent(scores.upper))

    def to_scores(self, latent: FloatArray) -> FloatArray:
        """Map latent values back to normal scores."""
        return np.interp(latent, self.latent, self.scores)

    def compute_density_factors(self, scores: IntervalData) -> FloatArray:
        """Return what converts a density ratio to N(0, 1) from the latent scale to the score's; 1 for an interval."""
        if not (is_point := scores.is_exact).any():
            return np.ones(1)
        slopes = (np.diff(self.latent) / np.diff(self.scores))[self.scores[1:-1].searchsorted(scores.upper)]
        log_ratios = (scores.upper**2 - self.to_latent(scores.upper) ** 2) / 2
        return np.where(is_point, slopes * np.exp(np.clip(log_ratios, -600, 600)), 1)


IDENTITY = Transformation(np.array([-MAX_SCORE, MAX_SCORE]), np.array([-MAX_SCORE, MAX_SCORE]))
