"""A fast path for discrete responses: all cell probabilities as differences of one table of the cdf."""

from functools import cached_property

import numpy as np

from sklar.design.information.cell_probabilities import has_exact_cdf
from sklar.design.information.outcomes import OutcomeGrid
from sklar.joint.distribution import Joint
from sklar.numerics.types import FloatArray


class CdfTableOutcomes(OutcomeGrid):
    """Outcomes whose small probabilities have only absolute accuracy, because of cancellation.

    That suffices for finding a design, which depends on the settings where a parameter's effect is large.
    """

    @cached_property
    def _is_table_accurate(self) -> bool:
        """Whether the differences agree with the exact cell probabilities, and no response is always rare."""
        if self.continuous or self.minority_probabilities.max(axis=1).min() < 1e-3:
            return False
        return has_exact_cdf(self.joint.copula) and bool(
            np.abs(self._base_probabilities - self.weights).max() < 1e-14
        )

    @cached_property
    def _base_probabilities(self) -> FloatArray:
        return self._compute_cell_probabilities(self.joint)

    def _compute_log_ratios(self, joint: Joint) -> FloatArray:
        if not self._is_table_accurate:
            return super()._compute_log_ratios(joint)
        ratios = self._compute_cell_probabilities(joint) / self._base_probabilities
        return np.where(self.weights > 1e-12, np.log(ratios), 0)

    def _compute_cell_probabilities(self, joint: Joint) -> FloatArray:
        edges = [margin.to_folded(self.values[j]) for j, margin in enumerate(joint.margins)]
        table = joint.copula.folded.cdf(*(u[:, *[None] * (joint.dim - 1 - j)] for j, u in enumerate(edges)))
        for axis in range(joint.dim):
            table = np.diff(table, axis=axis)
        return np.broadcast_to(table, self.shape).ravel()[self.flat_indices]
