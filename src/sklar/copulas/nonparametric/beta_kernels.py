"""Mixtures of products of beta distributions: the base of Bernstein and empirical beta copulas.

Kernel k of degree m is the distribution of the (k + 1)-th smallest of m uniforms. A *factor* holds one value of
each kernel at each point, with shape (m, points).
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import betainc, gammaln

from sklar.copulas.evaluation import flatten_batch
from sklar.copulas.piecewise import PiecewiseSmoothCopula
from sklar.copulas.protocols import ColumnList
from sklar.numerics.elementary import exp, fold_logit, log, log_below, logit
from sklar.numerics.elementwise import elementwise
from sklar.numerics.folded import fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import frozen


@frozen
class BetaKernelCopula(PiecewiseSmoothCopula):
    """A subclass supplies `_degrees`, `_contract_factors` and `_sample_kernel_indices`."""

    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    @property
    def _degrees(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _contract_factors(self, factors: Sequence[FloatArray]) -> FloatArray:
        """Compute the weight of each kernel of the last column, given one factor for each other column."""
        raise NotImplementedError

    def _sample_kernel_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> Sequence[IntArray]:
        raise NotImplementedError

    @property
    def degrees_of_freedom(self) -> float:
        """The effective number of parameters: the trace of the smoother, less the margin constraints."""
        traces = np.array([_compute_smoother_trace(degree) for degree in self._degrees])
        return float(traces.prod() - 1 - (traces - 1).sum())

    def _evaluate_blockwise(self, formula: Callable[..., FloatArray], u: ColumnList) -> FloatArray:
        shape, _, columns = flatten_batch(self, u)
        values = np.empty(columns[0].size)

        @np.errstate(all="ignore")
        def fill_block(block: BlockIndex) -> None:
            values[block] = formula(*(column[block] for column in columns))

        map_in_threads(fill_block, split_into_blocks(values.shape, min(max(self._degrees), 4096)))
        return values.reshape(shape)

    def _sum_mixture(self, factors: Sequence[FloatArray]) -> FloatArray:
        """Compute Σ mass × Π factor, given one factor for every column."""
        return _dot_columns(self._contract_factors(factors[:-1]), factors[-1])

    def _cdf(self, *u: FloatArray) -> FloatArray:
        cdf = self._evaluate_blockwise(
            lambda *x: self._sum_mixture([*map(_compute_kernel_cdfs, x, self._degrees, strict=True)]), u
        )
        return np.minimum(cdf, 1)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return log(self._evaluate_blockwise(lambda *x: self._sum_mixture(self._compute_pdf_factors(x)), u))

    def _compute_pdf_factors(self, columns: ColumnList) -> list[FloatArray]:
        """Compute the kernel densities of the leading columns."""
        return [*map(compute_kernel_pdfs, columns, self._degrees, strict=False)]

    def _accumulate_conditional_weights(self, given: ColumnList) -> tuple[FloatArray, FloatArray]:
        """Sum the conditional weights of the last column's kernels before each k, and from k on."""
        weights = self._contract_factors(self._compute_pdf_factors(given))
        weights[:, ~weights.any(axis=0)] = 1  # outside the support the conditional distribution is arbitrary
        return _compute_prefix_sums(weights), _compute_prefix_sums(weights[::-1].copy())[::-1]

    def _h(self, *u: FloatArray) -> FloatArray:
        def compute_cdf(*x: FloatArray) -> FloatArray:
            cdf, sf = _compute_tail_masses(x[-1], *self._accumulate_conditional_weights(x[:-1]))
            return fold_pair(cdf / (cdf + sf), sf / (cdf + sf))

        return self._evaluate_blockwise(compute_cdf, u)

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        def compute_quantile(*x: FloatArray) -> FloatArray:
            (prefix, suffix), target = self._accumulate_conditional_weights(x[:-1]), logit(x[-1])

            def compute_residual(z: FloatArray, active: IntArray) -> FloatArray:
                points = slice(None) if active.size == target.size else active
                cdf, sf = _compute_tail_masses(fold_logit(z), prefix[:, points], suffix[:, points])
                return log(cdf / sf) - target[active]

            count_below = np.count_nonzero(prefix * np.exp(-target / 2) < suffix * np.exp(target / 2), axis=0)
            start = np.log((count_below + 0.01) / (len(prefix) - count_below + 0.01))
            return fold_logit(find_monotone_roots(compute_residual, start, -744.0, 744.0))

        return self._evaluate_blockwise(compute_quantile, u)

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        def compute_volume(*x: FloatArray) -> FloatArray:
            pdfs, degrees = self._compute_pdf_factors(x[: len(given)]), self._degrees[len(given) :]
            masses = map(
                _compute_kernel_masses, x[len(given) : self.dim], x[self.dim :], degrees, strict=True
            )
            volume = self._sum_mixture([*pdfs, *masses])
            if not given:
                return volume
            total = self._sum_mixture([*pdfs, *(np.ones((degree, volume.size)) for degree in degrees)])
            return volume / np.where(total > 0, total, 1)

        return self._evaluate_blockwise(compute_volume, [*given, *lower, *upper])

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> list[FloatArray]:
        return [
            _sample_beta(k.ravel() + 1.0, m + 1.0, rng).reshape(shape)
            for k, m in zip(self._sample_kernel_indices(shape, rng), self._degrees, strict=True)
        ]

    def _kendall_tau(self) -> float:
        # Gauss-Legendre is exact with one node per kernel. Kernels have width about degree^(-1/2), so fewer suffice.
        degree, (u_degree, v_degree) = max(self._degrees), self._degrees
        nodes, weights = get_gauss_legendre_rule(min(degree, 20 + 6 * int(np.sqrt(degree))))
        chunks = np.array_split(np.arange(nodes.size), 1 + nodes.size * degree // 2**23)
        functions, total = (_compute_kernel_cdfs, compute_kernel_pdfs), 0.0
        for rows in chunks:
            u_cdf, u_pdf = (self._contract_factors([f(nodes[rows], u_degree)]).T for f in functions)
            for columns in chunks:
                v_cdf, v_pdf = (f(nodes[columns], v_degree) for f in functions)
                total += float(weights[rows] @ ((u_cdf @ v_cdf) * (u_pdf @ v_pdf)) @ weights[columns])
        return 4 * total - 1

    def _spearman_rho(self) -> float:
        return (
            12 * self._sum_mixture([np.arange(1, m + 1)[:, None] / (m + 1) - 0.5 for m in self._degrees])[0]
        )

    def _tail_dependence(self) -> tuple[float, float]:
        return 0.0, 0.0


def compute_kernel_pdfs(u: FloatArray, degree: int) -> FloatArray:
    """Compute the factor of the kernels' densities."""
    return _compute_binomial_pmf(u, degree - 1, float(degree))


def _compute_kernel_cdfs(u: FloatArray, degree: int) -> FloatArray:
    return _compute_prefix_sums(_compute_binomial_pmf(-u, degree))[-2:0:-1]


def _compute_kernel_masses(lower: FloatArray, upper: FloatArray, degree: int) -> FloatArray:
    """Compute the factor of the kernels' probabilities of (lower, upper], avoiding cancellation."""
    if not upper.any() and np.signbit(upper).all():
        return _compute_kernel_cdfs(-lower, degree)[::-1]
    lower_cdfs = _compute_kernel_cdfs(lower, degree)
    masses = np.where(
        lower_cdfs < 0.5,
        _compute_kernel_cdfs(upper, degree) - lower_cdfs,
        (_compute_kernel_cdfs(-lower, degree) - _compute_kernel_cdfs(-upper, degree))[::-1],
    )
    width = subtract_folded(upper, lower)
    if (is_narrow := width * degree < 0.02 * np.abs(lower)).any():
        mean_pdfs = sum(
            weight * compute_kernel_pdfs(interpolate_folded(lower[is_narrow], upper[is_narrow], node), degree)
            for node, weight in zip(*get_gauss_legendre_rule(3), strict=True)
        )
        masses[:, is_narrow] = mean_pdfs * width[is_narrow]
    return np.maximum(masses, 0)


def _compute_tail_masses(
    u: FloatArray, prefix: FloatArray, suffix: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute a mixture's mass below and above `u`, from the prefix and suffix sums of its kernel weights."""
    pmf = _compute_binomial_pmf(u, len(prefix) - 1)
    return _dot_columns(pmf, prefix), _dot_columns(pmf, suffix)


def _dot_columns(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.einsum("kp,kp->p", first, second)


def _compute_binomial_pmf(u: FloatArray, trial_count: int, scale: float = 1.0) -> FloatArray:
    """Compute `scale` times the probability of each success count (rows) for each folded `u` (columns)."""
    logs = np.maximum([log_below(u), log_below(-u), np.ones(u.size), np.full(u.size, np.log(scale))], -1e100)
    return exp(_get_log_pmf_coefficients(trial_count) @ logs)


@lru_cache(maxsize=16)
def _get_log_pmf_coefficients(trial_count: int) -> FloatArray:
    """Return the binomial log-pmf's coefficients of log u, log(1 - u), 1 and log scale."""
    k = np.arange(trial_count + 1.0)
    log_binomials = gammaln(trial_count + 1) - gammaln(k + 1) - gammaln(k[::-1] + 1)
    return np.column_stack([k, k[::-1], log_binomials, np.ones(k.size)])


@compile_kernel
def _compute_prefix_sums(terms: FloatArray) -> FloatArray:
    """Compute cumulative sums along axis 0, starting with a row of zeros."""
    sums = np.zeros((len(terms) + 1, terms.shape[1]))
    for k in range(len(terms)):
        for i in range(terms.shape[1]):
            sums[k + 1, i] = sums[k, i] + terms[k, i]
    return sums


def _sample_beta(a: FloatArray, total: float, rng: np.random.Generator) -> FloatArray:
    """Draw folded values from Beta(a, total - a), by Cheng's (1978) rejection from a logistic proposal."""
    draws = _propose_beta(a, total, rng.random(a.size), rng.random(a.size))
    rejected = np.flatnonzero(np.isnan(draws))
    if rejected.size:
        draws[rejected] = _sample_beta(a[rejected], total, rng)
    return draws


@elementwise
def _propose_beta(a: float, total: float, p: float, acceptance_uniform: float) -> float:
    """Return the proposal at quantile `p`, or NaN if it is rejected."""
    b = total - a
    inverse_scale = np.sqrt((2 * a * b - total) / (total - 2)) if min(a, b) > 1 else 1.0
    v = log(p / (1 - p)) / inverse_scale
    w = a * exp(v)
    is_accepted = total * log(total / (b + w)) + (a + inverse_scale) * v > log(4 * p * p * acceptance_uniform)
    return fold_pair(w, b) / (b + w) if is_accepted else np.nan


def _compute_smoother_trace(degree: int) -> float:
    """Sum each kernel's probability of its own bin."""
    k = np.arange(degree)
    return np.sum(betainc(k + 1, degree - k, (k + 1) / degree) - betainc(k + 1, degree - k, k / degree))
