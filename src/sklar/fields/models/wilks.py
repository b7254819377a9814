"""The field of Wilks's likelihood ratio, the statistic of MANOVA and of canonical correlation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from sklar.core.validation import validate_positive
from sklar.fields.models.base import Field
from sklar.fields.models.statistics import F, Hotelling, sample_wishart
from sklar.fields.simulation.realizations import ComponentSampler
from sklar.numerics.types import FloatArray

#: The limit on -ln Λ, below which 1 / Λ and its products stay finite.
_MAX_LOG_RATIO = 300.0


@dataclass(frozen=True)
class Wilks(Field):
    """Wilks's Λ field on Bartlett's chi-square scale, -(df - (p - k + 1) / 2) ln Λ.

    If `p` or `k` is 1, it is an increasing function of an F or a T² field, and its EC densities are exact.
    Otherwise they are those of Rao's F approximation, scaled to the variance of the gradient of ln Λ, and hold at
    high levels only.

    Args:
        p: The number of variates, from 1 to 200.
        k: The degrees of freedom of the hypothesis, at least 1.
        df: The error degrees of freedom, greater than `p - 1` and at most 1e15.

    Raises:
        ValueError: If `p`, `k` or `df` is out of range.
    """

    p: int
    k: float
    df: float

    def __post_init__(self) -> None:
        Hotelling(self.p, self.df)  # has the same limits on p and df
        if validate_positive(self.k, "k") < 1:
            raise ValueError(f"k must be at least 1, not {self.k}.")

    @property
    @override
    def max_dimension(self) -> float:
        return self.df - self.p + 1

    @property
    def scale(self) -> float:
        """Bartlett's factor: the statistic is `-scale` ln Λ."""
        return self.df - (self.p - self.k + 1) / 2

    @cached_property
    def _rao_exponent(self) -> float:
        """The power s for which Λ^(1/s) is approximately a beta variable, and exactly if `p` or `k` is 1 or 2."""
        if min(self.p, self.k) == 1:
            return 1.0
        return math.sqrt(((self.p * self.k) ** 2 - 4) / (self.p**2 + self.k**2 - 5))

    @cached_property
    def _rao_field(self) -> F:
        return F(self.p * self.k, self._rao_exponent * self.scale - self.p * self.k / 2 + 1)

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        log_ratio = np.clip(u / self.scale, 0, _MAX_LOG_RATIO)
        if self.k == 1:
            return np.asarray(Hotelling(self.p, self.df).ec_density(self.df * np.expm1(log_ratio), d))
        rao, exponent = self._rao_field, self._rao_exponent
        density = rao.ec_density(np.expm1(log_ratio / exponent) * rao.df / rao.k, d)
        # The squared gradient of ln Λ has the mean 4 tr(E⁻¹H) / (df + k - p - 1). At high levels one eigenvalue
        # of E⁻¹H dominates, so that the trace is 1 / Λ - 1. The same formula gives that of the F field.
        log_ratio = np.maximum(log_ratio, 1e-12)
        variance = np.expm1(log_ratio) / (self.df + self.k - self.p - 1)
        rao_variance = exponent**2 * np.expm1(log_ratio / exponent) / (rao.df + rao.k - 2)
        with np.errstate(divide="ignore"):
            return np.sign(density) * np.exp(
                np.log(np.abs(density)) + d / 2 * np.log(variance / rao_variance)
            )

    def _isf(self, p: FloatArray) -> FloatArray:
        rao = self._rao_field
        return self.scale * self._rao_exponent * np.log1p(rao.isf(p) * rao.k / rao.df)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        error = sample_wishart(draw, self.p, self.df)
        total = error + sample_wishart(draw, self.p, self.k)
        return self.scale * (np.linalg.slogdet(total)[1] - np.linalg.slogdet(error)[1])
