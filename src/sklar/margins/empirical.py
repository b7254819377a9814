"""The empirical distribution of a sample."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.base import Margin, MarginKind, sort_weighted_sample
from sklar.margins.search import FoldedSearch
from sklar.numerics.folded import fold_pair
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen


@frozen
class EmpiricalMargin(Margin):
    """The discrete distribution on the given values, in proportion to their weights or frequencies.

    Args:
        values: Finite numbers of shape `(n,)`. They are stored sorted, with duplicates merged.
        weights: Non-negative weights of shape `(n,)`; by default all 1. Values of weight 0 are dropped.

    Raises:
        ValueError: If `values` is empty or not finite, or `weights` is invalid.
    """

    values: FloatArray
    weights: FloatArray = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        values, weights = sort_weighted_sample(self.values, self.weights)
        run_starts = np.flatnonzero(np.r_[True, values[1:] > values[:-1]])
        self._set_fields(values=values[run_starts], weights=np.add.reduceat(weights, run_starts))

    @property
    @override
    def kind(self) -> MarginKind:
        return "discrete"

    @property
    @override
    def whole(self) -> bool:
        return bool((self.values % 1 == 0).all())

    @override
    def support(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    @cached_property
    def _folded_cdf_values(self) -> FloatArray:
        """The folded cdf before the first value and after each."""
        total = self.weights.sum()
        return fold_pair(
            np.r_[0, self.weights.cumsum()] / total, np.r_[self.weights[::-1].cumsum()[::-1], 0] / total
        )

    @cached_property
    def _search(self) -> FoldedSearch:
        return FoldedSearch(self._folded_cdf_values[1:])

    @cached_property
    def _log_masses(self) -> FloatArray:
        return np.log(self.weights / self.weights.sum())

    def _folded(self, x: FloatArray) -> FloatArray:
        return self._folded_cdf_values[self.values.searchsorted(x, "right")]

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._folded_cdf_values[self.values.searchsorted(x)]

    def _logpdf(self, x: FloatArray) -> FloatArray:
        index = self.values[:-1].searchsorted(x)
        return np.where(self.values[index] == x, self._log_masses[index], -np.inf)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        return self.values[self._search.find_indices(folded)]

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self._logpdf(x) > -np.inf
