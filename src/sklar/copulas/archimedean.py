"""Archimedean copulas, C(u) = ψ(Σ ψ⁻¹(u_i)), implemented once in terms of the generator ψ.

The generator takes log t, because t = ψ⁻¹(u) overflows or underflows long before the density does.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sklar.copulas import fallbacks, measures
from sklar.copulas.archimedean_conditional import ArchimedeanConditional
from sklar.copulas.base import Copula
from sklar.copulas.conditioning.frailty import select_frailty_sampler
from sklar.copulas.evaluation import flatten_batch, index_batch, stack_columns, unfold_columns
from sklar.copulas.generators import MAX_LINEAR_EXPONENT
from sklar.copulas.hooks import MIN_SPECIALIZED_SAMPLE_SIZE
from sklar.copulas.protocols import ColumnList, Columns, ConditionalSampler, SequentialConditional
from sklar.numerics.elementary import exp, fold_exp, log, log_below, logaddexp, logsumexp
from sklar.numerics.elementwise import inlined
from sklar.numerics.folded import below
from sklar.numerics.generator import to_exponential_variate
from sklar.numerics.jit.compilation import compile_loop
from sklar.numerics.jit.registry import Formula
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

#: ψ and ψ⁻¹ as functions of mpmath numbers.
type MpmathGenerator = tuple[Callable[[Any], Any], Callable[[Any], Any]]


class LinearGenerator(NamedTuple):
    """An elementwise `formula(t, parameter)` for the plain probability ψ(t), where t is far from overflow."""

    formula: Formula
    parameter: float


#: Corners cost far less here than for a general copula, so the limit is higher than in `fallbacks`.
_MAX_CORNER_SUM_SIDES = 20


@frozen
class Archimedean(Copula):
    """The base class of copulas of the form C(u) = ψ(Σ ψ⁻¹(u_i)).

    A family overrides `_log_psi` and `_log_psi_inverse`, and `_log_frailty` to sample many columns fast.
    """

    exchangeable = True

    def log_generator(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        """Evaluate the generator ψ or one of its derivatives on a log scale, without validation.

        Args:
            log_t: The logarithm of the argument. It broadcasts against the batch.
            order: The order of the derivative, from 0 to `dim`.

        Returns:
            log |ψ^(order)(t)|.
        """
        return self._log_psi(log_t, order)

    def log_generator_inverse(self, u: FloatArray) -> FloatArray:
        """Evaluate the inverse generator on a log scale, without validation.

        Args:
            u: Folded probabilities. They broadcast against the batch.

        Returns:
            log ψ⁻¹(u).
        """
        return self._log_psi_inverse(u)

    # Hooks for the families.

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        """Evaluate log |ψ^(order)(t)|."""
        raise NotImplementedError

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        """Evaluate log ψ⁻¹(u) for folded `u`."""
        raise NotImplementedError

    def _psi(self, log_t: FloatArray) -> FloatArray:
        """Evaluate the folded generator. A family may override this, and derive `_log_psi` of order 0 from it."""
        return fold_exp(self._log_psi(log_t))

    def _get_linear_generator(self) -> LinearGenerator | None:
        """Return ψ without logarithms, which samples many points faster; `None` if the family has no such form."""
        return None

    def _log_frailty(self, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray | None:
        """Draw logarithms from the distribution whose Laplace transform is ψ; `None` if it is unknown."""
        return None

    def _log_margin_derivative(self, u: FloatArray, log_t: FloatArray) -> FloatArray:
        """Evaluate log |ψ'(t)| at t = ψ⁻¹(u), which is cheaper from `u` for some families."""
        return self._log_psi(log_t, 1)

    def _create_mpmath_generator(self, mp: Any) -> MpmathGenerator | None:
        """Return the generator in the mpmath context `mp`, for boxes whose corner sums cancel."""
        return None

    def _stack_log_inverses(self, u: ColumnList) -> FloatArray:
        return self._log_psi_inverse(stack_columns(u, self.batch_shape))

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return exp(np.minimum(self._log_psi(logsumexp(self._stack_log_inverses(u))), 0))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._stacked_logpdf(stack_columns(u, self.batch_shape))

    def _stacked_logpdf(self, columns: FloatArray) -> FloatArray:
        log_sum, log_jacobian = self._sum_generator_terms(columns)
        return self._log_psi(log_sum, len(columns)) - log_jacobian

    def _sum_generator_terms(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return log Σ t and Σ log |ψ'(t)| over the columns' t = ψ⁻¹(u), which some families have cheaper forms of."""
        log_t = self._log_psi_inverse(columns)
        return logsumexp(log_t), self._log_margin_derivative(columns, log_t).sum(axis=0)

    def _h(self, *u: FloatArray) -> FloatArray:
        log_t = self._stack_log_inverses(u)
        return self._compute_derivative_ratio(logsumexp(log_t[:-1]), log_t[-1], len(u) - 1)

    def _compute_derivative_ratio(self, log_sum: FloatArray, log_term: FloatArray, order: int) -> FloatArray:
        """Compute the folded conditional probability ψ^(order)(sum + term) / ψ^(order)(sum)."""
        log_h = self._log_psi(logaddexp(log_sum, log_term), order) - self._log_psi(log_sum, order)
        # Near 1 that difference has cancelled, so integrate its derivative instead.
        if (is_near_one := log_h > -1e-4).any():
            _, members, (sums, terms, rows) = flatten_batch(self, [log_sum, log_term, is_near_one])
            sums, terms, difference = sums[rows], terms[rows], log_h[is_near_one]
            integral = -index_batch(members, rows)._integrate_hazard(sums, terms, order)
            is_accurate = (terms < sums - 3.5) | (np.abs(integral - difference) < 2e-15)
            log_h[is_near_one] = np.where(is_accurate | (difference > -1e-9), integral, difference)
        return fold_exp(log_h)

    def _integrate_hazard(self, log_sum: FloatArray, log_term: FloatArray, order: int) -> FloatArray:
        """Compute -log of the derivative ratio by a short Gauss rule, which needs a nearly constant hazard."""
        nodes, weights = get_gauss_legendre_rule(6)
        log_t = logaddexp(log_sum, log_term + log_below(nodes)[:, None])
        return weights @ exp(self._log_psi(log_t, order + 1) - self._log_psi(log_t, order) + log_term)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Use the Marshall-Olkin algorithm if the frailty distribution is known."""
        if self.dim == 2 or (log_frailty := self._log_frailty(shape, rng)) is None:
            return super()._sample(shape, rng)
        return self._sample_given_frailty(log_frailty, rng)

    def _sample_given_frailty(self, log_frailty: FloatArray, rng: np.random.Generator) -> FloatArray:
        return self._psi(
            log(to_exponential_variate(rng.random((self.dim, *log_frailty.shape)))) - log_frailty
        )

    def _fill_unfused_sample(self, out: FloatArray, rng: np.random.Generator) -> None:
        """Write a large sample in place on a linear scale, which saves a transposition and two logarithms."""
        is_large = out.size >= MIN_SPECIALIZED_SAMPLE_SIZE and self.dim > 2 and not self.batch_shape
        if not is_large or (generator := self._get_linear_generator()) is None:
            super()._fill_unfused_sample(out, rng)
            return
        log_frailty = self._log_frailty(out.shape[:-1], rng)
        assert log_frailty is not None
        if np.abs(log_frailty).max() > MAX_LINEAR_EXPONENT:
            unfold_columns(self._sample_given_frailty(log_frailty, rng), out)
        else:
            arguments = (
                rng.standard_exponential(out.size),
                exp(-log_frailty).repeat(self.dim),
                generator.parameter,
            )
            _compile_scaled_loop(generator.formula)(out.ravel(), arguments)

    def _create_sequential_conditional(self, order: Sequence[int]) -> SequentialConditional:
        return ArchimedeanConditional(self) if self.dim > 2 else super()._create_sequential_conditional(order)

    def _select_conditional_sampler(self, lower: FloatArray, upper: FloatArray) -> ConditionalSampler | None:
        has_frailty = type(self)._log_frailty is not Archimedean._log_frailty
        return select_frailty_sampler(self, lower, upper) if has_frailty else None

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        side_count = sum(map(fallbacks.is_bounded_below, lower))
        if self.dim == 2 or side_count > (
            fallbacks.MAX_CORNER_SUM_SIDES if approximate else _MAX_CORNER_SUM_SIDES
        ):
            return super()._volume(lower, upper, given, approximate)
        volume, largest_term = np.empty((2, lower[0].size))
        for rows in split_into_blocks(volume.shape, 2**side_count):
            boxes = fallbacks.select_box_rows(rows, lower, upper, given)
            volume[rows], largest_term[rows] = index_batch(self, rows)._sum_over_corners(*boxes)
        return fallbacks.recompute_cancelled_volumes(
            self, volume, largest_term, lower, upper, given, approximate
        )

    def _sum_over_corners(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList
    ) -> tuple[FloatArray, FloatArray]:
        """Compute `fallbacks.sum_over_corners`. The corners' values of t are subset sums, built by doubling."""
        order = len(given)
        log_given = logsumexp(self._stack_log_inverses(given)) if given else np.full(lower[0].shape, -np.inf)
        log_t, signs = log_given[None], np.ones(1)
        for low, high in zip(lower, upper, strict=True):
            bounds = [high, low] if fallbacks.is_bounded_below(low) else [high]
            log_t = logaddexp(log_t, self._stack_log_inverses(bounds)[:, None]).reshape(-1, high.size)
            signs = np.outer([1, -1][: len(bounds)], signs).ravel()
        log_scale = self._log_psi(log_given, order) if given else 0.0
        values = np.where(log_t == np.inf, 0, exp(self._log_psi(log_t, order) - log_scale))
        return signs @ values, values[0]

    def _integrate_volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        if self.dim == 2 or self.dim > fallbacks.MAX_CORNER_SUM_SIDES or given or approximate:
            return super()._integrate_volume(lower, upper, given, approximate)
        from mpmath import MPContext

        mp = MPContext()
        if index_batch(self, 0)._create_mpmath_generator(mp) is None:
            return super()._integrate_volume(lower, upper, given, approximate)
        boxes = enumerate(np.transpose([lower, upper]).tolist())
        return np.array([index_batch(self, row)._sum_in_high_precision(sides, mp) for row, sides in boxes])

    def _sum_in_high_precision(self, sides: list[list[float]], mp: Any) -> float:
        """Sum over the corners of one box, raising the precision until two successive results agree."""
        previous = mp.nan
        for mp.dps in (40, 80, 400, 800, 3200):
            generator = self._create_mpmath_generator(mp)
            assert generator is not None
            psi, inverse = generator
            bounds = [[mp.mpf(bound) + int(np.signbit(bound)) for bound in side] for side in sides]
            terms = [
                [(sign, inverse(u)) for sign, u in zip((-1, 1), side, strict=True) if u] for side in bounds
            ]
            corners = (zip(*corner, strict=True) for corner in itertools.product(*terms))
            volume = mp.fsum(mp.fprod(signs) * psi(mp.fsum(t)) for signs, t in corners)
            if abs(volume - previous) < 1e-12 * volume:
                break
            previous = volume
        return float(volume)

    def _kendall_tau(self) -> FloatOrArray:
        """Integrate the difference between the Kendall distribution functions of independence and this copula."""

        def integrand(members: Archimedean, u: FloatArray) -> FloatArray:
            log_t = members._log_psi_inverse(u)
            scaled_derivative = exp(log_t + members._log_margin_derivative(u, log_t))
            # Where |log t| is this large, t |ψ'(t)| is negligible and its two logarithms cancel to rounding error.
            return -below(u) * log_below(u) - np.where(np.abs(log_t) < 1e14, scaled_derivative, 0)

        return measures.refine_near_independence(
            self, lambda members: 4 * measures.integrate_per_member(members, integrand)
        )


@cache
def _compile_scaled_loop(formula: Formula) -> Formula:
    """Return the loop that writes `formula(exponential * scale, parameter)` into a given array."""

    @inlined
    def evaluate_scaled(exponential: float, scale: float, parameter: float) -> float:
        return formula(exponential * scale, parameter)

    return compile_loop(evaluate_scaled, "vvs")
