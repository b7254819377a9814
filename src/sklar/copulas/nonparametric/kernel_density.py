"""A binned transformation kernel estimate of a bivariate copula density."""

from functools import lru_cache

import numpy as np

from sklar.numerics.folded import fold
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import FloatArray

#: The knots are evenly spaced normal scores up to this one. The two outermost are moved to 0 and 1.
MAX_KNOT_SCORE = 3.25
CANDIDATE_BANDWIDTHS = np.geomspace(0.075, 1, 12)
_BIN_CENTERS = np.linspace(-6, 6, 161)  # of the whitened scores
_TIE_SEED = 0x71E5  # unlikely to be the seed that simulated the data


class BinnedKernelEstimator:
    """A Gaussian kernel estimate on a histogram of the normal scores' sum and difference, each of unit variance."""

    def __init__(self, u: FloatArray, weights: FloatArray) -> None:
        self.masses = weights / weights.sum()
        scores = np.array(
            [_compute_untied_scores(column, self.masses, seed) for seed, column in enumerate(u.T)]
        )
        rotated = np.array([[1, 1], [1, -1]]) / np.sqrt(2) @ scores
        self.scales = np.sqrt(rotated**2 @ self.masses + 1e-3)
        bins = np.rint(
            (rotated / self.scales[:, None] - _BIN_CENTERS[0]) / (_BIN_CENTERS[1] - _BIN_CENTERS[0])
        )
        bins = np.clip(bins.astype(int), 0, _BIN_CENTERS.size - 1)
        self.occupied = slice(bins.min(), bins.max() + 1)
        self.bins, size = bins - bins.min(), np.ptp(bins) + 1
        self.cells = self.bins[0] * size + self.bins[1]
        self.histogram = np.bincount(self.cells, self.masses, size**2).reshape(size, size)
        # Mixing in independence, with the weight of one row, keeps the density positive at any new point.
        self.independence_weight = self.masses @ self.masses
        self.background = self.independence_weight * np.exp(-(scores**2).sum(axis=0) / 2) * self.scales.prod()

    def score_leave_one_out(self, bandwidth: float) -> float:
        """Compute the mean leave-one-out log-likelihood, up to a constant."""
        estimates, self_terms = self._evaluate_at_rows(bandwidth)
        return self.masses @ np.log(np.maximum(estimates - self_terms, 0) + self.background)

    def compute_degrees_of_freedom(self, bandwidth: float) -> float:
        """Sum the rows' leverages, less one for normalisation. The minimum is 1, for the correlation."""
        estimates, self_terms = self._evaluate_at_rows(bandwidth)
        return max(float(np.sum(self_terms / (estimates + self.background))) - 1, 1.0)

    def evaluate_at_knots(self, bandwidth: float) -> FloatArray:
        """Evaluate the copula density, on enough knots to resolve the kernel's minor axis."""
        size = int(np.clip(2 * MAX_KNOT_SCORE / (bandwidth * self.scales.min()), 30, 100))
        scores, (i, j) = np.linspace(-MAX_KNOT_SCORE, MAX_KNOT_SCORE, size), np.indices((size, size))
        # The knots' sums and differences take few values, and the kernel is separable in them.
        diagonal = np.sqrt(2) * np.linspace(-MAX_KNOT_SCORE, MAX_KNOT_SCORE, 2 * size - 1)
        x, y = (
            _compute_kernel_matrix(diagonal / scale, bandwidth)[:, self.occupied] for scale in self.scales
        )
        density = (x @ self.histogram @ y.T)[i + j, i - j + size - 1] / self.scales.prod()
        return density * np.exp((scores[i] ** 2 + scores[j] ** 2) / 2) + self.independence_weight

    def _evaluate_at_rows(self, bandwidth: float) -> tuple[FloatArray, FloatArray]:
        """Return the estimate at each row, and that row's own contribution to it."""
        kernel = _get_bin_kernel_matrix(bandwidth)[self.occupied, self.occupied]
        self_terms = self.masses * kernel.diagonal().take(self.bins).prod(axis=0)
        return (kernel @ self.histogram @ kernel.T).take(self.cells), self_terms


@lru_cache(maxsize=2 * CANDIDATE_BANDWIDTHS.size)
def _get_bin_kernel_matrix(bandwidth: float) -> FloatArray:
    return _compute_kernel_matrix(_BIN_CENTERS, bandwidth)


def _compute_kernel_matrix(points: FloatArray, bandwidth: float) -> FloatArray:
    """Compute √(2π) times the density at each point (rows) of each bin's kernel (columns)."""
    z = (points[:, None] - np.sqrt(1 - bandwidth**2) * _BIN_CENTERS) / bandwidth
    return np.exp(-np.minimum(z**2 / 2, 200)) / bandwidth


def _compute_untied_scores(column: FloatArray, masses: FloatArray, seed: int) -> FloatArray:
    """Compute normal scores of the ranks. Ties are broken at random, or they would appear as density spikes."""
    order = np.argsort(column)
    if not np.diff(column[order]).all():
        order = np.lexsort([np.random.default_rng([_TIE_SEED, seed]).random(column.size), column])
    scores = np.empty(column.size)
    scores[order] = normal_score(fold(np.clip(masses[order].cumsum() - masses[order] / 2, 1e-9, 1 - 1e-9)))
    return scores
