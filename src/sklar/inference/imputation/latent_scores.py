"""Sampling the latent normal scores of interval-valued observations under a Gaussian copula."""

from functools import cache

import numpy as np
from scipy.special import logsumexp

from sklar.copulas.correlation import cov2corr
from sklar.copulas.families.student import Student
from sklar.core.intervals import IntervalData
from sklar.inference.correlation_fit import compute_elliptical_scores, make_positive_definite
from sklar.numerics.folded import fold, interpolate_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.special.student import student_score_cdf
from sklar.numerics.truncated_normal import invert_truncated_normal, sample_ghk
from sklar.numerics.types import FloatArray, IntArray
from sklar.numerics.weights import resample_systematically

_EM_ITERATIONS_BY_ROUND = (15, 60)  # each round starts from new draws
_MAX_EM_ROWS, _MAX_EM_ELEMENTS = 4000, 200_000  # summed over the chains
# A large table gets fewer iterations per round, but no fewer than the minimum.
_MAX_ROUND_ELEMENTS, _MIN_ITERATION_LIMIT = 2_000_000, 15
# EM's error falls at each iteration to about the fraction of missing information. With many columns per row, one
# round leaves it below the sampling error.
_MAX_LOSS_FOR_ONE_ROUND, _MAX_ROWS_PER_COLUMN_FOR_ONE_ROUND = 0.15, 20
_SWEEP_BLOCK_SIZE = 16  # the columns whose regressions on all other columns share one matrix product
_PERMUTATION_COUNT = 128
_MAX_SCORE = 8.0  # its normal cdf is still below 1 in double precision


class LatentScoreSampler:
    """Samples normal scores that are constrained to intervals.

    Args:
        intervals: Unfolded probabilities of shape `(dim, rows)`.
        rng: The source of randomness.
    """

    def __init__(self, intervals: IntervalData, rng: np.random.Generator) -> None:
        self.lower, self.upper = normal_score(fold(intervals.lower)), normal_score(fold(intervals.upper))
        self.widths, self.rng = intervals.widths, rng
        # The latent cells, sorted by column.
        self._columns, self._rows = np.nonzero(self.widths)
        self._column_starts = self._columns.searchsorted(np.arange(len(self.widths) + 1)).tolist()
        self._bounds = np.array([self.lower, self.upper])[:, self._columns, self._rows]

    def estimate_correlation(self, exact_scores: FloatArray, is_rough: bool) -> FloatArray:
        """Estimate the correlation matrix by stochastic EM, from the intervals and further exact rows.

        If `is_rough`, only the first round of iterations runs.
        """
        dim, row_count = self.lower.shape
        sample_size, exact_scatter = row_count + exact_scores.shape[1], exact_scores @ exact_scores.T
        chain_count = int(np.clip(min(_MAX_EM_ROWS, _MAX_EM_ELEMENTS // dim) // row_count, 1, 16))
        corr = _shrink_correlation(self._estimate_pairwise_correlation(exact_scores), sample_size)
        converges_fast = (self.widths**2).sum(axis=1).max() < _MAX_LOSS_FOR_ONE_ROUND * sample_size
        is_wide = sample_size <= _MAX_ROWS_PER_COLUMN_FOR_ONE_ROUND * dim
        limit = max(_MAX_ROUND_ELEMENTS // (self.lower.size * chain_count), _MIN_ITERATION_LIMIT)
        iteration_counts = [min(count, limit) for count in _EM_ITERATIONS_BY_ROUND]
        for iteration_count in iteration_counts[: 1 if is_rough or converges_fast or is_wide else None]:
            scores, iterates = self.sample_scores(corr, chain_count)[0], []
            for _ in range(iteration_count):
                self._run_gibbs_sweep(scores, corr)
                flat = scores.reshape(dim, -1)
                corr = _shrink_correlation(cov2corr(exact_scatter + flat @ flat.T / chain_count), sample_size)
                iterates.append(corr)
            corr = np.mean(iterates[iteration_count // 2 :], axis=0)
        return corr

    def sample_scores(self, corr: FloatArray, draw_count: int) -> tuple[FloatArray, FloatArray]:
        """Return scores of shape `(dim, rows, draw_count)` given the intervals, and each row's log-likelihood."""
        dim, row_count = self.lower.shape
        scores, logliks = np.empty((dim, row_count, draw_count)), np.empty(row_count)
        latent_counts = np.count_nonzero(self.widths, axis=0)
        by_count, max_count = latent_counts.argsort(kind="stable"), int(latent_counts.max())
        # Each row has its own Cholesky factor, and each block costs a Python loop over its most latent cells.
        for block in split_into_blocks((row_count,), max(max_count**2, 8 * dim * draw_count) // 64 + 1):
            rows = by_count[block]
            proposals, log_weights = self._sample_ghk(corr, rows, draw_count)
            logliks[rows] = logsumexp(log_weights, axis=1) - np.log(draw_count)
            indices = resample_systematically(log_weights, draw_count, self.rng)
            scores[:, rows] = np.take_along_axis(proposals, indices[None], 2)
        for _ in range(3):  # to decorrelate the duplicates from resampling
            self._run_gibbs_sweep(scores, corr)
        return scores, logliks

    def run_student_gibbs(self, u: FloatArray, copula: Student, sweep_count: int) -> FloatArray:
        """Update folded draws of shape `(dim, rows, draws)` by Gibbs sampling under a Student copula.

        A t vector is a normal vector divided by a latent scale, which is sampled alternately with the scores.
        """
        corr, nu = copula.corr, float(copula.nu)
        bounds = compute_elliptical_scores(normal_cdf(self._bounds), nu)[..., None]
        x, precision = compute_elliptical_scores(u, nu), np.linalg.inv(corr)
        for _ in range(sweep_count):
            squared_distances = (x * np.tensordot(precision, x, 1)).sum(axis=0)
            scale = np.sqrt(
                self.rng.chisquare(nu + len(x), squared_distances.shape) / (nu + squared_distances)
            )
            x *= scale
            self._run_gibbs_sweep(x, corr, bounds * scale[self._rows])
            x /= scale
        updated, cells = u.copy(), (self._columns, self._rows)
        updated[cells] = student_score_cdf(np.arcsinh(x[cells] / np.sqrt(nu)), nu)
        return updated

    def _estimate_pairwise_correlation(self, exact_scores: FloatArray) -> FloatArray:
        """Correlate the intervals' midpoints over pairwise complete rows."""
        midpoints = interpolate_folded(normal_cdf(self.lower), normal_cdf(self.upper), 0.5)
        is_observed = np.hstack([self.widths < 1, np.ones(exact_scores.shape, bool)])
        scores = np.hstack([normal_score(midpoints), exact_scores]) * is_observed
        squares = scores**2 @ is_observed.T + 1e-3
        corr = scores @ scores.T / np.sqrt(squares * squares.T)
        np.fill_diagonal(corr, 1)
        return make_positive_definite(corr)

    def _sample_ghk(self, corr: FloatArray, rows: IntArray, draw_count: int) -> tuple[FloatArray, FloatArray]:
        """Return proposals and log-weights from the GHK simulator, conditioning on narrower intervals first."""
        order = self.widths[:, rows].argsort(axis=0, kind="stable")
        step_count = int(np.count_nonzero(self.widths[:, rows], axis=0).max())
        levels = self._draw_stratified_levels((step_count, rows.size, draw_count))
        sample = sample_ghk(corr, self.lower[:, rows], self.upper[:, rows], order, levels, _MAX_SCORE)
        log_widths = np.log(np.where(self.widths[:, rows] > 0, self.widths[:, rows], 1))
        return sample.scores, sample.log_weights - log_widths.sum(axis=0)[:, None]

    def _run_gibbs_sweep(
        self, scores: FloatArray, corr: FloatArray, bounds: FloatArray | None = None
    ) -> None:
        """Resample each latent score in place, given the rest of its row.

        `bounds`, of shape `(2, latent cells, draws)`, overrides the stored ones.
        """
        raise_if_cancelled()
        (dim, _, draw_count), precision = scores.shape, np.linalg.inv(corr)
        flat, sds = scores.reshape(dim, -1), precision.diagonal() ** -0.5
        coefficients = np.eye(dim) - precision / precision.diagonal()[:, None]
        levels = self._draw_stratified_levels((self._rows.size, draw_count))
        for start in range(0, dim, _SWEEP_BLOCK_SIZE):
            block = slice(start, start + _SWEEP_BLOCK_SIZE)
            within = coefficients[block, block].copy()
            coefficients[block, block] = 0
            for j, outer_means in enumerate(coefficients[block] @ flat, start):
                cells = slice(*self._column_starts[j : j + 2])
                if not (rows := self._rows[cells]).size:
                    continue
                mean = (outer_means + within[j - start] @ flat[block]).reshape(-1, draw_count).take(rows, 0)
                ends = (
                    self._bounds[:, cells, None].repeat(draw_count, 2) if bounds is None else bounds[:, cells]
                )
                z = invert_truncated_normal(mean, sds[j], ends, levels[cells])[0]
                scores[j, rows] = np.minimum(np.maximum(z, -_MAX_SCORE), _MAX_SCORE)

    def _draw_stratified_levels(self, shape: tuple[int, ...]) -> FloatArray:
        """Return folded uniforms, stratified along the last axis to reduce variance."""
        permutations = _get_permutations(shape[-1])
        strata = permutations.take(self.rng.integers(len(permutations), size=shape[:-1]), 0)
        return (strata + self.rng.random(shape)) / shape[-1] - 0.5


def _shrink_correlation(corr: FloatArray, sample_size: int) -> FloatArray:
    """Remove the spread that sampling adds to the eigenvalues (Ledoit and Wolf 2022, quadratic-inverse shrinkage).

    Without it, imputations reproduce that spread, and EM on many columns approaches a singular matrix.
    """
    dim = len(corr)
    identity_weight = min(0.5, (dim / sample_size) ** 4) + 1e-8  # keeps the matrix invertible
    values, vectors = np.linalg.eigh((1 - identity_weight) * corr + identity_weight * np.eye(dim))
    concentration = dim / (dim + sample_size)
    bandwidth = (concentration**2 / dim) ** 0.35
    stieltjes = (1 / (1 - 1j * bandwidth - values[:, None] / values)).mean(axis=0)
    return cov2corr((vectors * values / np.abs(1 - concentration * (1 - stieltjes)) ** 2) @ vectors.T)


@cache
def _get_permutations(size: int) -> FloatArray:
    """Return random permutations of `range(size)` with all their cyclic shifts. Shuffling each time is slower."""
    permutations = np.random.default_rng(0).permuted(
        np.tile(np.arange(size), (_PERMUTATION_COUNT, 1)), axis=1
    )
    return (permutations[:, None] + np.arange(size, dtype=float)[:, None]).reshape(-1, size) % size
