"""Cell probabilities of discrete responses, smooth enough in the parameters for finite differences."""

from collections.abc import Sequence

import numpy as np

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.base import Copula
from sklar.copulas.evaluation import index_batch
from sklar.copulas.families.basic import Independence
from sklar.design.information.quadrature import list_mixture_components
from sklar.numerics.folded import interpolate_folded, subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.quadrature import get_tanh_sinh_rule
from sklar.numerics.types import FloatArray

type FoldedColumns = Sequence[FloatArray]

_MAX_LEVELS = {3: 5, 4: 3}  # of the tanh-sinh rule, by the number of discrete responses


class CellIntegrator:
    """Uses a copula's own box probabilities where they are exact, and a product rule in place of Monte Carlo.

    The first call selects the rule and later calls reuse it, so that its error cancels in finite differences.
    """

    _level = 0

    def compute_probabilities(
        self, copula: Copula, lower: FoldedColumns, upper: FoldedColumns, given: FoldedColumns
    ) -> FloatArray:
        """Compute P(lower < U <= upper) for the last columns, given the first. Columns and batch are flat."""
        if len(lower) < 3 or (not given and has_exact_cdf(copula)):
            return copula.folded.volume(lower, upper, given)
        if len(lower) not in _MAX_LEVELS:
            raise ValueError(
                f"A design can have at most {max(_MAX_LEVELS)} discrete responses, not {len(lower)}, unless all are "
                f"discrete and the copula is Archimedean."
            )
        if self._level:
            return _integrate_sequentially(copula, lower, upper, given, self._level)
        self._level, probabilities = 2, _integrate_sequentially(copula, lower, upper, given, 2)
        while self._level < _MAX_LEVELS[len(lower)]:
            refined = _integrate_sequentially(copula, lower, upper, given, self._level + 1)
            if np.all(np.abs(refined - probabilities) < 2e-8 * np.sqrt(probabilities) + 1e-12):
                break
            self._level, probabilities = self._level + 1, refined
        return probabilities


def has_exact_cdf(copula: Copula) -> bool:
    """Return whether the copula's distribution function is computed without simulation."""
    return copula.dim < 3 or all(
        isinstance(c, Archimedean | Independence) for c in list_mixture_components(copula)
    )


def _integrate_sequentially(
    copula: Copula, lower: FoldedColumns, upper: FoldedColumns, given: FoldedColumns, level: int
) -> FloatArray:
    """Integrate the product of each interval's probability given the earlier columns (separation of variables)."""
    nodes, weights = get_tanh_sinh_rule(level, 2.8)
    weights, interval_count = weights / weights.sum(), len(lower)
    probabilities = np.empty(lower[0].size)
    for (block,) in split_into_blocks(probabilities.shape, nodes.size ** (interval_count - 1)):
        conditions, product = [column[block] for column in given], np.ones(1)
        for j in range(interval_count):
            marginal = index_batch(copula, block).marginal(range(len(conditions) + 1)).folded
            low, high = (
                marginal.h(*conditions, bound[j][block]) if conditions else bound[j][block]
                for bound in (lower, upper)
            )
            product = product * subtract_folded(high, low)
            if j < interval_count - 1:
                node_shape = (-1, *[1] * (j + 1))
                levels = interpolate_folded(low, high, nodes.reshape(node_shape))
                conditions.append(marginal.h_inverse(*conditions, levels) if conditions else levels)
                product = product * weights.reshape(node_shape)
        probabilities[block] = np.nansum(product.reshape(-1, product.shape[-1]), axis=0)
    return probabilities
