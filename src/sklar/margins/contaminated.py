"""A margin contaminated with a heavy-tailed component, so that no outlier has a negligible density."""

from typing import override

import numpy as np

from sklar.margins.base import Margin
from sklar.numerics.elementary import logaddexp, logit
from sklar.numerics.elementwise import elementwise
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray
from sklar.values import frozen

_MAX_STANDARDIZED_VALUE = 1e100


def evaluate_contaminant(
    x: FloatArray, center: FloatOrArray, scale: FloatOrArray
) -> tuple[FloatArray, FloatArray]:
    """Return the log-density and folded cdf of Student's t with two degrees of freedom."""
    t = np.clip((x - center) / scale, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)
    root = np.sqrt(2 + t * t)
    return -3 * np.log(root) - np.log(scale), np.copysign(1 / (root * (root + np.abs(t))), -t)


def mixture_logpdf(base: FloatArray, contaminant: FloatArray, weight: FloatOrArray) -> FloatArray:
    """Combine the log-densities of the two components. `weight` is the contaminant's."""
    return logaddexp(base + np.log1p(-weight), contaminant + np.log(weight))


@elementwise
def mixture_cdf(base: float, contaminant: float, weight: float) -> float:
    """Combine the folded cdfs of the two components. `weight` is the contaminant's."""
    p = (1 - weight) * below(base) + weight * below(contaminant)
    q = (1 - weight) * above(base) + weight * above(contaminant)
    return fold_pair(p, q)


@frozen
class ContaminatedMargin(Margin):
    """A mixture of a continuous margin and Student's t with two degrees of freedom.

    Args:
        own: The uncontaminated margin.
        weight: The probability of the t component, in (0, 1].
        centre: The location of the t component.
        scale: The scale of the t component.
    """

    own: Margin
    weight: float
    centre: float
    scale: float

    def __post_init__(self) -> None:
        if not (isinstance(self.own, Margin) and self.own.kind == "continuous"):
            raise ValueError(f"own must be a continuous margin, not {self.own!r}.")
        if not (0 < self.weight <= 1 and np.isfinite(self.centre) and 0 < self.scale < np.inf):
            raise ValueError("weight must lie in (0, 1], centre must be finite and scale positive.")

    @override
    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def _logpdf(self, x: FloatArray) -> FloatArray:
        contaminant, _ = evaluate_contaminant(x, self.centre, self.scale)
        return np.where(np.isinf(x), -np.inf, mixture_logpdf(self.own.logpdf(x), contaminant, self.weight))

    def _folded(self, x: FloatArray) -> FloatArray:
        _, contaminant = evaluate_contaminant(x, self.centre, self.scale)
        folded = mixture_cdf(self.own.to_folded(x), contaminant, self.weight)
        return np.where(np.isinf(x), np.copysign(0, -x), folded)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        target = logit(np.where(folded == 0, 0.5, folded))

        def compute_residual(t: FloatArray, active_indices: IntArray) -> FloatArray:
            return logit(self._folded(self.centre + self.scale * t)) - target[active_indices]

        start = (self.own.from_folded(folded) - self.centre) / self.scale
        t = find_monotone_roots(compute_residual, start, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)
        return np.where(folded == 0, np.copysign(np.inf, -folded), self.centre + self.scale * t)
