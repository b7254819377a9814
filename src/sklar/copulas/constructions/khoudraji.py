"""Khoudraji's device: each column is the maximum of powers of a base column and of an independent uniform."""

import itertools
from collections.abc import Callable
from typing import Any, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.piecewise import (
    PiecewiseSmoothCopula,
    find_ridges,
    get_breakpoints,
    integrate_kendall_tau,
    integrate_spearman_rho,
)
from sklar.copulas.protocols import ColumnList, Columns
from sklar.core.parameters import Interval, parameter
from sklar.numerics.elementary import exp, fold_exp, log, log_below, logaddexp
from sklar.numerics.elementwise import elementwise, inlined
from sklar.numerics.folded import ONE, ZERO, above, below, fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray
from sklar.values import frozen

_UNDERFLOW_THRESHOLD = 1e-290


@frozen
class Khoudraji(PiecewiseSmoothCopula):
    """The asymmetric copula C(u, v) = u^a v^b base(u^(1 - a), v^(1 - b)). Khoudraji (1995).

    It is `base` when a = b = 0, independence when either is 1, and not exchangeable when they differ. The
    parameters are `a`, `b` and those of the base, as in `base.theta`.

    Args:
        base: A bivariate copula.
        a: The first column's exponent, in [0, 1]. An array gives a batch.
        b: The second column's exponent, likewise.

    Raises:
        ValueError: If `base` is not bivariate, or an exponent is out of range.
    """

    base: Copula
    a: Any = parameter(Interval(0, 1), typical=(0.02, 0.7))
    b: Any = parameter(Interval(0, 1), typical=(0.02, 0.7))

    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def __post_init__(self) -> None:
        if not isinstance(self.base, Copula) or self.base.dim != 2:
            raise ValueError(f"base must be a copula of two columns, such as Clayton(2), not {self.base!r}.")
        super().__post_init__()

    @property
    @override
    def has_density(self) -> bool:
        return self.base.has_density

    def _to_base_point(self, u: FloatArray, v: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _raise_folded(u, 1.0 - self.a), _raise_folded(v, 1.0 - self.b)

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return _multiply_powers(*u, self.a, self.b) * self.base.folded.cdf(*self._to_base_point(*u))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        s, t = self._to_base_point(*u)
        partials = self.base.folded.h(s, t), self.base._transposed.folded.h(t, s)
        base_logpdf = self.base.folded.logpdf(s, t)
        return _combine_logpdf(s, t, self._compute_mean_h(s, t), *partials, base_logpdf, self.a, self.b)

    def _h(self, *u: FloatArray) -> FloatArray:
        s, t = self._to_base_point(*u)
        mean_h, base_h, v_power = (
            self._compute_mean_h(s, t),
            self.base.folded.h(s, t),
            _raise_folded(u[1], self.b),
        )
        complement = 1 - mean_h
        h = _combine_h(v_power, mean_h, complement, base_h, self.a)
        # Near 1, the subtraction leaves too few digits of the complement.
        if (has_cancelled := np.signbit(h) & (-h < 1e-5 * self.a) & (complement < 1e-5)).any():
            complement = self._integrate_mean_h(above, s, t, complement, has_cancelled)
            h = _combine_h(v_power, mean_h, complement, base_h, self.a)
        return h

    def _compute_mean_h(self, s: FloatArray, t: FloatArray) -> FloatArray:
        """Compute the base's P(T <= t | S <= s), which is the mean of its h over (0, s)."""
        cdf = self.base.folded.cdf(s, t)
        ratio, has_underflowed = cdf / below(s), cdf < _UNDERFLOW_THRESHOLD
        return self._integrate_mean_h(below, s, t, ratio, has_underflowed) if has_underflowed.any() else ratio

    def _integrate_mean_h(
        self,
        tail: Callable[[FloatArray], FloatArray],
        s: FloatArray,
        t: FloatArray,
        values: FloatArray,
        mask: BoolArray,
    ) -> FloatArray:
        """Return `values`, replaced under `mask` by the mean of `tail(h)` of the base over (0, s)."""
        shape, base, (s, t, values, mask) = flatten_batch(self.base, [s, t, values, mask])
        base, s, t, values = index_batch(base, mask), s[mask], t[mask], values.copy()

        def evaluate_tail(nodes: FloatArray, active: IntArray) -> FloatArray:
            return tail(
                index_batch(base, active).folded.h(interpolate_folded(ZERO, s[active], nodes), t[active])
            )

        values[mask] = integrate_unit_interval(evaluate_tail, s.size)
        return values.reshape(shape)

    def _integrate_volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        """A maximum is in an interval if the independent term is, or if that is below and the base's is in it."""
        cases = []
        for low, high, exponent in zip(lower, upper, (self.a, self.b), strict=True):
            start, stop = _raise_folded(low, exponent), _raise_folded(high, exponent)
            base_start, base_stop = _raise_folded(low, 1.0 - exponent), _raise_folded(high, 1.0 - exponent)
            cases.append(
                [(subtract_folded(stop, start), ZERO, base_stop), (below(start), base_start, base_stop)]
            )
        volume = np.zeros(lower[0].shape)
        for (p, s0, s1), (q, t0, t1) in itertools.product(*cases):
            volume += p * q * self.base.folded.volume([s0, t0], [s1, t1])
        return volume

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        s, t = self.base._sample(shape, rng)
        exponentials = rng.standard_exponential((2, *shape))
        return [
            _take_power_maximum(s, exponentials[0], self.a),
            _take_power_maximum(t, exponentials[1], self.b),
        ]

    def _marginal(self, columns: list[int]) -> Copula:
        return Khoudraji(self.base._transposed, self.b, self.a)

    _kendall_tau = integrate_kendall_tau
    _spearman_rho = integrate_spearman_rho

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        base_lower, base_upper = self.base.tail_dependence()
        level = 1e-100
        corner_mass = self.base.folded.volume([-level * (1.0 - self.a), -level * (1.0 - self.b)], [ONE, ONE])
        upper = np.where(self.a == self.b, (1 - self.a) * base_upper, corner_mass / level)
        return np.where((self.a == 0) & (self.b == 0), base_lower, 0.0), np.where(base_upper > 0, upper, 0.0)

    def _get_breakpoints(self, column: int) -> FloatArray:
        exponent = 1 - (self.a, self.b)[column]
        return _raise_folded(get_breakpoints(self.base, column)[:, None], 1 / np.unique(exponent)).ravel()

    def _find_ridges(self, u: FloatArray) -> list[FloatArray]:
        base_ridges = find_ridges(self.base, _raise_folded(u, 1.0 - self.a))
        return [_raise_folded(t, np.divide(1, 1 - self.b)) for t in base_ridges]


@inlined
def _apply_weight(weight: float, value: float) -> float:
    """Multiply, with 0 × inf = 0."""
    return 0.0 if weight == 0 else weight * value


@elementwise
def _raise_folded(u: float, exponent: float) -> float:
    """Raise a folded probability to a power."""
    return u if exponent == 1 else fold_exp(_apply_weight(exponent, log_below(u)))


@elementwise
def _multiply_powers(u: float, v: float, a: float, b: float) -> float:
    return exp(a * log_below(u) + b * log_below(v))


@elementwise
def _combine_h(v_power: float, mean_h: float, complement: float, base_h: float, a: float) -> float:
    cdf = below(v_power) * (a * mean_h + (1 - a) * below(base_h))
    sf = above(v_power) + below(v_power) * (a * max(complement, 0.0) + (1 - a) * above(base_h))
    return fold_pair(cdf, sf)


@elementwise
def _combine_logpdf(
    s: float, t: float, mean_h: float, partial_s: float, partial_t: float, logpdf: float, a: float, b: float
) -> float:
    """Mix the base's density with its means over the two segments and the box between (s, t) and the axes."""
    s, t, density = below(s), below(t), exp(logpdf)
    t_mean = below(partial_s) / t if t > 0 else density
    s_mean = below(partial_t) / s if s > 0 else density
    box_mean = mean_h / t if t > 0 else s_mean
    means = (
        _apply_weight(a * b, box_mean)
        + _apply_weight(a * (1 - b), s_mean)
        + _apply_weight((1 - a) * b, t_mean)
    )
    weight = (1 - a) * (1 - b)
    return logaddexp(log(means), log(weight) + (logpdf if weight > 0 else 0.0))


@elementwise
def _take_power_maximum(s: float, exponential: float, a: float) -> float:
    """Compute max(s^(1 / (1 - a)), w^(1 / a)), where w = exp(-exponential)."""
    return fold_exp(max(log_below(s) / (1 - a), -exponential / a))
