"""The skewed Student's t distribution, the usual margin of a financial series' innovations."""

from functools import partial
from typing import Self, override

import numpy as np

from sklar.core.validation import validate_positive
from sklar.margins.base import Margin
from sklar.numerics.elementary import asinh
from sklar.numerics.folded import above, below, fold, fold_pair
from sklar.numerics.optimize import maximize_vectorized
from sklar.numerics.special.student import log_student_normalizer, student_score, student_score_cdf
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

MIN_DEGREES_OF_FREEDOM = 2.1  # of a fit, so that its variance is finite
# The coordinates of the search: 10 / df, skew, loc and log(scale).
_START = np.array([1.3, 0.0, 0.0, -0.15])
_LOW, _HIGH = np.array([0.02, -0.9, -3.0, -4.0]), np.array([10 / MIN_DEGREES_OF_FREEDOM, 0.9, 3.0, 2.0])
_LOGLIK_TOLERANCE = 1e-3
_SKEW_PRIOR_SD = 0.07  # about the spread among daily returns, and the standard error from 400 values


@frozen
class SkewStudent(Margin):
    """Student's t with the scale `scale` (1 - `skew`) below its mode and `scale` (1 + `skew`) above (Hansen 1994).

    Args:
        df: The degrees of freedom, above 0.
        skew: The asymmetry, in (-1, 1). The probability below the mode is (1 - `skew`) / 2.
        loc: The mode.
        scale: The mean of the two scales.
    """

    df: float
    skew: float = 0.0
    loc: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not (abs(self.skew) < 1 and np.isfinite(self.loc)):
            raise ValueError(f"skew must lie in (-1, 1) and loc be finite, not {self.skew} and {self.loc}.")
        self._set_fields(df=validate_positive(self.df, "df"), scale=validate_positive(self.scale, "scale"))

    @classmethod
    def fit(cls, innovations: FloatArray) -> Self:
        """Fit finite values of about unit scale by maximum likelihood, with a penalty that shrinks `skew` to 0."""
        objective = partial(_compute_log_posteriors, innovations)
        tail, skew, loc, log_scale = maximize_vectorized(
            objective, _START, _LOW, _HIGH, _LOGLIK_TOLERANCE
        ).point
        return cls(10 / tail, float(skew), float(loc), np.exp(log_scale))

    @override
    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def __repr__(self) -> str:
        return (
            f"SkewStudent(df={self.df:.3g}, skew={self.skew:.2g}, loc={self.loc:.2g}, scale={self.scale:.3g})"
        )

    def _logpdf(self, x: FloatArray) -> FloatArray:
        return _compute_logpdf(x, self.df, self.skew, self.loc, self.scale)

    def _folded(self, x: FloatArray) -> FloatArray:
        side = np.copysign(1.0, x - self.loc)
        stretch = 1 + side * self.skew
        scores = asinh(-np.abs(x - self.loc) / (stretch * self.scale * np.sqrt(self.df)))
        return -side * fold(stretch * np.abs(student_score_cdf(scores, self.df)))

    def _quantile(self, folded: FloatArray) -> FloatArray:
        lower, upper = below(folded) / (1 - self.skew), above(folded) / (1 + self.skew)
        variates = np.sinh(student_score(fold_pair(lower, upper), self.df))
        return self.loc + self.scale * np.sqrt(self.df) * (1 + np.sign(variates) * self.skew) * variates


def _compute_logpdf(
    x: FloatArray, df: FloatOrArray, skew: FloatOrArray, loc: FloatOrArray, scale: FloatOrArray
) -> FloatArray:
    width = scale * np.sqrt(df)
    variates = (x - loc) / np.where(x < loc, width * (1 - skew), width * (1 + skew))
    return log_student_normalizer(df) - np.log(width) - (df + 1) / 2 * np.log1p(variates**2)


def _compute_log_posteriors(x: FloatArray, points: FloatArray) -> FloatArray:
    tail, skew, loc, log_scale = points.T[..., None]
    log_prior = -((skew[:, 0] / _SKEW_PRIOR_SD) ** 2) / 2
    return _compute_logpdf(x, 10 / tail, skew, loc, np.exp(log_scale)).sum(axis=1) + log_prior
