"""The tails of stable laws, where SciPy's cdf drops to zero once a probability is under about 1e-4."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import factorial, gamma

from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

_ORDERS = np.arange(1, 13)


@dataclass(frozen=True)
class StableTail:
    """Bergström's (1952) series for one tail, in powers of (distance from `origin` / `unit`)^-alpha."""

    alpha: float
    origin: float
    unit: float  # negative for the lower tail
    series: np.polynomial.Polynomial

    @classmethod
    def from_parameters(
        cls, side: int, parameterization: str, alpha: float, beta: float, loc: float = 0, scale: float = 1
    ) -> Self | None:
        """Expand the upper tail (`side` 1) or the lower (-1). Return None unless it is a pure power series."""
        if alpha == 2 or side * beta == -1 or (beta and abs(alpha - 1) < 0.005):
            return None
        skew = beta * np.tan(np.pi * alpha / 2)
        sines = np.sin(_ORDERS * (np.pi * alpha / 2 + np.arctan(side * skew)))
        terms = -((-1.0) ** _ORDERS) * gamma(_ORDERS * alpha) / factorial(_ORDERS) * sines / np.pi
        origin = loc - scale * skew * (parameterization == "S0")
        unit = side * scale * np.hypot(1, skew) ** (1 / alpha)
        return cls(alpha, origin, unit, np.polynomial.Polynomial(np.r_[0, terms]))

    @property
    def _max_power(self) -> float:
        """The largest argument of `series` at which its truncation error is negligible."""
        return 0.03 if self.alpha < 1.5 else 0.005

    def sf(self, x: FloatArray) -> FloatArray:
        """Evaluate the probability beyond `x` in this tail, or NaN where the series is inaccurate."""
        power = np.maximum((x - self.origin) / self.unit, 0) ** -self.alpha
        return np.where(power <= self._max_power, self.series(power), np.nan)

    def isf(self, tail: FloatArray) -> FloatArray:
        """Invert `sf`."""
        in_range = (tail > 0) & (tail < self.series(self._max_power))
        target, x = np.log(tail[in_range]), np.full(tail.shape, np.nan)

        def compute_residual(log_power: FloatArray, active_indices: IntArray) -> FloatArray:
            return np.log(self.series(np.exp(log_power))) - target[active_indices]

        log_power = find_monotone_roots(compute_residual, target, -745.0, np.log(self._max_power))
        x[in_range] = self.origin + self.unit * np.exp(-log_power / self.alpha)
        return x
