"""The sequential conditional of a copula that has no specialised one."""

from collections.abc import Sequence
from typing import override

import numpy as np

from sklar.copulas.protocols import Conditionable, SequentialConditional
from sklar.numerics.types import FloatArray


class MarginalConditional(SequentialConditional):
    """Evaluates the marginal copula of the columns so far, which every copula can supply."""

    def __init__(self, copula: Conditionable, order: Sequence[int]) -> None:
        self.copula, self.order = copula, order
        self.values: list[FloatArray] = []

    @override
    def h(self, u: FloatArray) -> FloatArray:
        return self._get_leading_marginal(1).folded.h(*self.values, u)

    @override
    def condition_on_value(self, u: FloatArray) -> FloatArray:
        previous = self._compute_joint_logpdf()
        self.values.append(u)
        return self._compute_joint_logpdf() - previous

    @override
    def condition_on_quantile(self, w: FloatArray) -> FloatArray:
        self.values.append(self._get_leading_marginal(1).folded.h_inverse(*self.values, w))
        return self.values[-1]

    def _get_leading_marginal(self, extra_count: int) -> Conditionable:
        return self.copula.marginal(self.order[: len(self.values) + extra_count])

    def _compute_joint_logpdf(self) -> FloatArray:
        if len(self.values) < 2:
            return np.zeros(())
        return self._get_leading_marginal(0).folded.logpdf(*self.values)
