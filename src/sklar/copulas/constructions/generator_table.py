"""An Archimedean generator ψ and its derivatives, by cubic Hermite interpolation of tabulated values.

A user's formula overflows or cancels in the tails, so the table keeps only the range on which values and
derivatives are consistent. It extrapolates with a power of t near ψ = 1, and with a generalised Pareto tail near
ψ = 0, which is exact for power laws, exponentials and generators that reach zero.
"""

import numpy as np

from sklar.numerics.elementary import (
    exp,
    expm1,
    fold_logit,
    log,
    log1mexp,
    log1p,
    log_below,
    logaddexp,
    logit,
    softplus,
)
from sklar.numerics.interpolation import estimate_hermite_errors, interpolate_hermite
from sklar.numerics.types import BoolArray, FloatArray

#: The nodes, as log-odds of u or as log t: dense near 0, and extending to ±700.
TABULATION_GRID = 2.0 * np.sinh(np.linspace(-6.55, 6.55, 2621))

_ZERO_LOG_RATIO = -1e4  # the log-ratio to the previous derivative that represents a zero derivative
_SIGN_CHECK_MARGIN = 1e-4  # nearer to 0 or 1 than this, a wrong sign is attributed to rounding


class GeneratorTable:
    """An interpolant of ψ and its derivatives.

    Args:
        log_t: The nodes, increasing.
        log_odds: The log-odds of ψ at the nodes.
        log_derivatives: log |ψ^(k)|, with one row for each order k from 0 to dim + 1.
        signs: The signs of (-1)^k ψ^(k), of the same shape.

    Raises:
        ValueError: If ψ gives no copula of dim columns, or is not smooth.
    """

    def __init__(
        self, log_t: FloatArray, log_odds: FloatArray, log_derivatives: FloatArray, signs: FloatArray
    ) -> None:
        self.dim = len(log_derivatives) - 2
        log_derivatives, signs, is_zero = _zero_rounding_noise(log_derivatives, signs)
        _validate_monotonicity(signs[:-1], log_odds)
        # Order 0 is stored as log-odds, which are precise in both tails.
        values = np.vstack([log_odds, log_derivatives[1:-1]])
        slopes = -signs[:-1] * signs[1:] * exp(log_t + log_derivatives[1:] - log_derivatives[:-1])
        slopes[0] *= 1 + exp(log_odds)
        is_valid = np.asarray(np.isfinite(log_derivatives).all(axis=0) & (signs[:-1] > 0).all(axis=0))
        errors = np.where(is_zero[:-1, 1:-1], 0, estimate_hermite_errors(log_t, values, slopes))
        accurate = _find_accurate_range(np.where(is_valid[1:-1], errors, np.nan), log_odds)
        self.log_t, self.log_derivatives = log_t[accurate].copy(), log_derivatives[:, accurate]
        self._values, self._slopes = values[:, accurate], slopes[:, accurate]
        self._fit_extrapolation(signs[2, accurate][-1])

    def _fit_extrapolation(self, curvature_sign: float) -> None:
        smooth_slopes = np.r_[-1, np.zeros(self.dim)]  # those of a generator that is smooth at t = 0
        first_slopes = self._slopes[:, 0]
        self._left_slopes = np.where(np.abs(first_slopes - smooth_slopes) < 1e-4, smooth_slopes, first_slopes)
        log_value, log_first, log_second = self.log_derivatives[:3, -1]
        shape = curvature_sign * np.exp(log_value + log_second - 2 * log_first) - 1
        self._tail_shape, self._log_tail_scale = shape if abs(shape) > 1e-6 else 1e-25, log_value - log_first
        #: The order of ψ's root, or infinity if it has none.
        self.zero_order = -1 / shape if shape < -1e-6 else np.inf
        if self.zero_order < self.dim - 1.001:
            raise ValueError(
                f"The generator gives a copula of at most {int(self.zero_order + 1.001)} columns, not {self.dim}: "
                f"its inverse ψ has a root of order {self.zero_order:.3g}, below dim - 1."
            )

    @property
    def tail_dependence(self) -> tuple[float, float]:
        """The lower and upper tail dependence coefficients."""
        lower = 2 ** (-1 / self._tail_shape) if self._tail_shape > 1e-3 else 0.0
        return lower, max(2 - 2 ** -self._left_slopes[0], 0.0)

    def log_psi(self, log_t: FloatArray, order: int) -> FloatArray:
        """Evaluate log |ψ^(order)(t)|."""
        clipped = np.clip(log_t, self.log_t[0], self.log_t[-1])
        values = interpolate_hermite(self.log_t, self._values[order], self._slopes[order], clipped)
        if self._left_slopes[order]:
            values += self._left_slopes[order] * np.minimum(log_t - clipped, 0)
        values = values if order else -softplus(-values)
        if (in_tail := log_t > clipped).any():
            decay = self._compute_tail_decay(log_t[in_tail])
            extrapolated = self.log_derivatives[order, -1] - (1 + order * self._tail_shape) * decay
            values[in_tail] = np.where(decay < np.inf, extrapolated, -np.inf)
        return values

    def log_psi_inverse(self, u: FloatArray) -> FloatArray:
        """Evaluate log ψ⁻¹(u), for folded `u`."""
        log_odds = logit(u)
        clipped = np.clip(log_odds, self._values[0, -1], self._values[0, 0])
        log_t = interpolate_hermite(-self._values[0], self.log_t, -1 / self._slopes[0], -clipped)
        log_t += np.maximum(log_odds - clipped, 0) / self._left_slopes[0]
        if (in_tail := log_odds < clipped).any():
            exponent = self._tail_shape * np.maximum(self.log_derivatives[0, -1] - log_below(u[in_tail]), 0)
            log_excess = np.maximum(exponent, 0) + log(-expm1(-np.abs(exponent)) / abs(self._tail_shape))
            log_t[in_tail] = logaddexp(self.log_t[-1], self._log_tail_scale + log_excess)
        return log_t

    def _compute_tail_decay(self, log_t: FloatArray) -> FloatArray:
        """Compute the decrease of log ψ from the last node to `log_t`."""
        shape = self._tail_shape
        log_excess = log_t + log1mexp(self.log_t[-1] - log_t) - self._log_tail_scale + np.log(abs(shape))
        return (softplus(log_excess) if shape > 0 else log1p(-exp(np.minimum(log_excess, 0)))) / shape


def _zero_rounding_noise(logs: FloatArray, signs: FloatArray) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Set to zero each derivative that is below the rounding error of lower orders, and all higher orders."""
    logs, signs, is_zero = logs.copy(), signs.copy(), np.zeros(logs.shape, bool)
    for order in range(2, len(logs)):
        is_noise = logs[order] - logs[order - 1] < logs[order - 1] - logs[order - 2] - 20
        mask = is_zero[order] = is_zero[order - 1] | is_noise
        logs[order, mask], signs[order, mask] = logs[order - 1, mask] + _ZERO_LOG_RATIO, 1
    return logs, signs, is_zero


def _find_accurate_range(errors: FloatArray, log_odds: FloatArray) -> slice:
    """Find the run of nodes around ψ = 1/2 on which the interpolation errors are small."""
    # Extrapolation has an error of about the distance to 0 or 1, so keep nodes whose error is below that.
    tolerance = np.clip(np.abs(fold_logit(log_odds[1:-1])), 1e-8 * np.abs(log_odds[1:-1]), 1e-5)
    failures = np.flatnonzero(~np.r_[False, (errors[0] < tolerance) & (errors.max(axis=0) < 1e-4), False])
    next_failure = int(failures.searchsorted(np.nan_to_num(np.abs(log_odds), nan=np.inf).argmin()))
    start, stop = failures[max(next_failure - 1, 0)] + 1, failures[next_failure]
    for end in (start, stop - 1):
        if stop - start < 8 or abs(log_odds[end]) < 4.5:
            u = exp(-softplus(-log_odds[end]))
            raise ValueError(
                f"The generator has a kink, overflows or loses precision near u = {u:.3g}. "
                "It must be smooth; np.expm1 and np.log1p reduce cancellation."
            )
    return slice(start, stop)


def _validate_monotonicity(signs: FloatArray, log_odds: FloatArray) -> None:
    """Require ψ to be d-monotone: its first d derivatives alternate in sign. McNeil and Nešlehová (2009)."""
    for order, is_wrong in enumerate((signs < 0) & (np.abs(log_odds) < -np.log(_SIGN_CHECK_MARGIN))):
        if is_wrong.any():
            u = exp(-softplus(-log_odds[is_wrong]))
            location = f"for u from {u.min():.3g} to {u.max():.3g}"
            if order <= 2:
                requirement = ("positive", "decreasing", "convex")[order]
                raise ValueError(f"The generator gives no copula: it is not {requirement} {location}.")
            raise ValueError(
                f"The generator gives a copula of at most {order - 1} columns, not {len(signs) - 1}: "
                f"derivative {order} of its inverse ψ has the wrong sign {location}."
            )
