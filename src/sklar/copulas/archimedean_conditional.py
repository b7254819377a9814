"""The sequential conditional of an Archimedean copula with three or more columns."""

from typing import TYPE_CHECKING, override

import numpy as np

from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.protocols import SequentialConditional
from sklar.numerics.elementary import fold_exp, log, log_below, logaddexp, logit
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

if TYPE_CHECKING:
    from sklar.copulas.archimedean import Archimedean

_MAX_LOG_T = 1e6


class ArchimedeanConditional(SequentialConditional):
    """Stores `log_sum`, the logarithm of Σ ψ⁻¹(u_i) over the earlier columns, which is a sufficient statistic."""

    def __init__(self, copula: Archimedean) -> None:
        self.copula, self.step = copula, 0
        self.log_sum: FloatArray = np.array(-np.inf)

    @override
    def h(self, u: FloatArray) -> FloatArray:
        if not self.step:
            return u
        log_term = self.copula._log_psi_inverse(np.where(u == 0, 0.5, u))
        return np.where(u == 0, u, self.copula._compute_derivative_ratio(self.log_sum, log_term, self.step))

    @override
    def condition_on_value(self, u: FloatArray) -> FloatArray:
        copula = self.copula
        log_term = copula._log_psi_inverse(u)
        previous = copula._log_psi(self.log_sum, self.step) if self.step else 0.0
        self._add_term(log_term)
        return (
            copula._log_psi(self.log_sum, self.step) - previous - copula._log_margin_derivative(u, log_term)
        )

    @override
    def condition_on_quantile(self, w: FloatArray) -> FloatArray:
        log_term = self._solve_for_term(w) if self.step else self.copula._log_psi_inverse(w)
        self._add_term(log_term)
        return fold_exp(self.copula._log_psi(log_term))

    def _solve_for_term(self, w: FloatArray) -> FloatArray:
        """Find log ψ⁻¹ of the next column's conditional quantile at level `w`."""
        shape, members, (log_sum, w) = flatten_batch(self.copula, [self.log_sum, w])
        target = logit(w)

        def compute_residual(log_term: FloatArray, rows: IntArray) -> FloatArray:
            h = index_batch(members, rows)._compute_derivative_ratio(log_sum[rows], log_term, self.step)
            return target[rows] - logit(h)

        # If the frailty's posterior is concentrated, the term is exponential with the hazard at the current sum.
        log_hazard = members._log_psi(log_sum, self.step + 1) - members._log_psi(log_sum, self.step)
        start = np.nan_to_num(log(-log_below(w)) - log_hazard)
        return find_monotone_roots(compute_residual, start, -_MAX_LOG_T, _MAX_LOG_T).reshape(shape)

    def _add_term(self, log_term: FloatArray) -> None:
        self.log_sum = logaddexp(self.log_sum, log_term) if self.step else log_term
        self.step += 1
