"""The null distribution of a map's largest height, cluster and TFCE score, by permutations or sign flips."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from sklar.core.seeds import create_reproducible_rng
from sklar.fields.inference.clusters import ClusterSearch
from sklar.fields.inference.contrasts import LinearContrast
from sklar.fields.inference.pointwise import Hypothesis, compute_statistic, sum_products
from sklar.fields.models.base import Field
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import Array, FloatArray, IntArray, Seed
from sklar.values import frozen

#: A job computes a batch of maps with about this many values in all.
_BATCH_VALUE_COUNT = 2**22
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 1024
#: The smallest variance of a group relative to the largest, which bounds the weights of the null model's fit.
_MIN_RELATIVE_VARIANCE = 1e-8
#: Screening saves time only if exceedances of the cluster-forming threshold have a lower probability than this.
_MAX_SCREENED_PROBABILITY = 0.01
#: Screening uses cutoffs of at least this height, and this relative margin for rounding errors in float32.
_MIN_CUTOFF, _SCREENING_MARGIN = 1e-12, 1e-3
#: The first cutoffs come from the points at this stride.
_PILOT_STRIDE = 32
#: Screening holds one float32 array, so its blocks can be this many times larger.
_SCREENED_BLOCK_FACTOR = 4

#: The indices of maps and of points, and the statistic for each pair.
type _Candidates = tuple[IntArray, IntArray, FloatArray]


@frozen
class PermutationDistribution:
    """The maxima of the statistic map under each random permutation.

    Args:
        maxima: The largest height.
        largest_clusters: The largest cluster extent: a number of samples, or on a mesh an area.
        alpha: The family-wise error rate.
        largest_masses: The largest cluster mass.
        largest_tfce: The largest TFCE score, or `None` unless the correction is TFCE.
    """

    maxima: FloatArray
    largest_clusters: FloatArray
    alpha: float
    largest_masses: FloatArray
    largest_tfce: FloatArray | None = None

    @property
    def threshold(self) -> float:
        """The level that a peak must exceed to have a permutation p-value of at most `alpha`."""
        rank = int(self.alpha * (self.maxima.size + 1) + 1e-9)
        return float(np.sort(self.maxima)[-rank]) if rank else np.inf


def compute_permutation_pvalues(null_values: FloatArray, observed: FloatArray) -> FloatArray:
    """Count the data as one of the permutations, and a tie within rounding error as an exceedance."""
    below_counts = np.searchsorted(np.sort(null_values), observed - 1e-9 * np.abs(observed))
    return (1 + null_values.size - below_counts) / (1 + null_values.size)


class FreedmanLaneSampler:
    """Freedman and Lane's scheme, which permutes the residuals of the model without the effect.

    Their signs are flipped instead if that model has no intercept, as in a one-sample test, or if there are
    variance groups. A permutation would mix the groups' variances, and give too low a threshold when the smaller
    group has the larger variance, even with Welch's statistic.
    """

    def __init__(self, hypothesis: Hypothesis, field: Field, null_residuals: FloatArray) -> None:
        contrast = hypothesis.contrast
        self.field, self.rank, self.is_multivariate = field, contrast.rank, hypothesis.is_multivariate
        nuisance = contrast.nuisance_basis
        has_intercept = np.allclose(nuisance @ nuisance.sum(axis=0), 1.0)
        self.flips_signs = contrast.has_variance_groups or not has_intercept
        self.null_residuals = null_residuals
        scaled = np.sqrt(contrast.error_weights)[:, None, None]
        self.total = np.concatenate(
            [
                sum_products(scaled * self.null_residuals[..., block], self.is_multivariate)
                for (block,) in split_into_blocks(null_residuals.shape[2:], null_residuals[..., 0].size)
            ],
            axis=-1,
        )
        self.effect_weight = contrast.error_weights.min()
        subtracted, added = _factor_error_form(contrast, self.effect_weight, is_centered=not self.flips_signs)
        self.projections = np.vstack([contrast.effect_basis.T, subtracted, added])
        self.added_start = self.rank + len(subtracted)

    def sample_exceedances(
        self, count: int, generator: np.random.Generator, level: float, two_sided: bool
    ) -> tuple[FloatArray, IntArray, FloatArray]:
        """Compute `count` random maps where they matter: at their maxima, and at heights of at least `level`.

        Returns:
            Each map's largest height, and the increasing flat indices and the values of the exceedances in an
            array of shape `(count, point)`.
        """
        rows, (_, column_count, point_count) = (
            self._sample_projections(count, generator),
            self.null_residuals.shape,
        )
        pilot_maps = self._compute_maps(rows, slice(0, None, _PILOT_STRIDE))
        maxima = (np.abs(pilot_maps) if two_sided else pilot_maps).max(axis=1)
        is_screened = not self.is_multivariate and self.field.sf(level) < _MAX_SCREENED_PROBABILITY
        find_candidates = self._screen_candidates if is_screened else self._compute_candidates
        block_width = math.ceil(count * column_count / (_SCREENED_BLOCK_FACTOR if is_screened else 1))
        index_blocks, value_blocks = [], []
        for (block,) in split_into_blocks((point_count,), block_width):
            raise_if_cancelled()
            maps, points, values = find_candidates(rows, block, np.minimum(maxima, level))
            heights = np.abs(values) if two_sided else values
            np.maximum.at(maxima, maps, heights)
            is_exceedance = heights >= level
            index_blocks.append((maps * point_count + points)[is_exceedance])
            value_blocks.append(values[is_exceedance])
        order = np.argsort(indices := np.concatenate(index_blocks), kind="stable")
        return maxima, indices[order], np.concatenate(value_blocks)[order]

    def _sample_projections(self, count: int, generator: np.random.Generator) -> FloatArray:
        """Permute or flip `projections` instead of the data. The result has shape `(row, map, image)`."""
        image_count = len(self.null_residuals)
        if self.flips_signs:
            return self.projections[:, None] * generator.choice([-1.0, 1.0], (count, image_count))
        return self.projections[:, generator.permuted(np.tile(np.arange(image_count), (count, 1)), axis=1)]

    def _compute_maps(self, rows: FloatArray, points: slice) -> FloatArray:
        """Compute the statistics of every map, with shape `(map, point)`."""
        coefficients = np.tensordot(rows, self.null_residuals[..., points], 1)
        error = self._compute_error(coefficients, self.total[..., None, points])
        return compute_statistic(self.field, coefficients[: self.rank], error)

    def _compute_candidates(self, rows: FloatArray, block: slice, cutoffs: FloatArray) -> _Candidates:
        """Find where in `block` the absolute value of each map reaches its cutoff."""
        values = self._compute_maps(rows, block)
        indices = np.flatnonzero(np.abs(values) >= cutoffs[:, None])
        maps, points = np.divmod(indices, values.shape[1])
        return maps, block.start + points, values.take(indices)

    def _screen_candidates(self, rows: FloatArray, block: slice, cutoffs: FloatArray) -> _Candidates:
        """Find a superset of `_compute_candidates` for a t or F statistic, at a fraction of the cost.

        The statistic reaches its cutoff only if a weighted sum of the squared coefficients reaches `total`.
        """
        ratios = np.maximum(cutoffs, _MIN_CUTOFF) ** (1 + self.field.symmetric) * self.rank
        scaled = rows[: self.added_start].astype(np.float32)
        scaled[: self.rank] *= np.sqrt(self.effect_weight + 1 / ratios)[:, None]
        data = self._normalized_residuals[..., block]
        squares = np.tensordot(scaled, data, 1)
        np.square(squares, out=squares)
        sums, *terms = (column for row in squares for column in row.swapaxes(0, 1))
        for term in terms:
            sums += term
        maps, points = np.divmod(np.flatnonzero(sums >= 1 - _SCREENING_MARGIN), data.shape[-1])
        points += block.start
        coefficients = np.einsum("rpn,nip->rip", rows[:, maps], self.null_residuals[..., points])
        error = self._compute_error(coefficients, self.total[points])
        return maps, points, compute_statistic(self.field, coefficients[: self.rank], error)

    @cached_property
    def _normalized_residuals(self) -> Array:
        normalized = np.empty(self.null_residuals.shape, np.float32)
        return np.divide(self.null_residuals, np.sqrt(self.total), out=normalized, casting="same_kind")

    def _compute_error(self, coefficients: FloatArray, total: FloatArray) -> FloatArray:
        """Update `total`, which no permutation changes, to the error term of the refitted model."""
        parts = (
            coefficients[: self.rank],
            coefficients[self.rank : self.added_start],
            coefficients[self.added_start :],
        )
        effect, subtracted, added = (sum_products(part, self.is_multivariate) for part in parts)
        error = total - self.effect_weight * effect - subtracted + added
        return error if self.is_multivariate else np.maximum(error, 1e-16 * total, out=error)


def compute_null_residuals(
    contrast: LinearContrast, effects: FloatArray, residuals: FloatArray
) -> FloatArray:
    """Convert the full model's residuals, of shape `(image, column, point)`, to those without the effect."""
    null_residuals, nuisance = np.tensordot(contrast.effect_basis, effects, 1), contrast.nuisance_basis
    null_residuals += residuals
    if contrast.has_variance_groups:
        # Weighted least squares keeps the noise of a variable group out of the other groups' residuals.
        weighted = nuisance.T / _estimate_group_variances(contrast, residuals)[contrast.groups]
        estimator = np.linalg.solve(weighted @ nuisance, weighted)
        null_residuals -= np.tensordot(nuisance, np.tensordot(estimator, null_residuals, 1), 1)
    return null_residuals


def _estimate_group_variances(contrast: LinearContrast, residuals: FloatArray) -> FloatArray:
    """Estimate each variance group's variance relative to the sum, averaged over the points."""
    indicators = np.eye(contrast.group_dfs.size)[contrast.groups] / contrast.group_dfs
    variances = np.einsum("ng,nip,nip->gip", indicators, residuals, residuals)
    fractions = np.mean(variances / variances.sum(axis=0), axis=(1, 2))
    return np.maximum(fractions, _MIN_RELATIVE_VARIANCE)


def _factor_error_form(
    contrast: LinearContrast, effect_weight: float, is_centered: bool
) -> tuple[FloatArray, FloatArray]:
    """Find the few rows A and B for which the error term of y is yᵀWy - `effect_weight` |Uᵀy|² - |Ay|² + |By|².

    W has the error weights on its diagonal, and U is the effect's basis. If y has mean zero, `is_centered` saves a row.
    """
    weights, basis = contrast.error_weights[:, None], contrast.basis
    span = orth(np.hstack([basis, weights / weights.max() * basis]), rcond=1e-10)
    vectors = span - span.mean(axis=0) if is_centered else span
    residuals, effects = vectors - basis @ (basis.T @ vectors), contrast.effect_basis.T @ vectors
    form = vectors.T @ (weights * vectors) - residuals.T @ (weights * residuals)
    eigenvalues, eigenvectors = np.linalg.eigh(form - effect_weight * effects.T @ effects)
    rows, tolerance = (span @ eigenvectors * np.sqrt(np.abs(eigenvalues))).T, 1e-13 * weights.max()
    return rows[eigenvalues > tolerance], rows[eigenvalues < -tolerance]


def run_permutations(
    sampler: FreedmanLaneSampler, search: ClusterSearch, count: int, alpha: float, rng: Seed
) -> PermutationDistribution:
    """Run `count` random permutations in batches. The result depends on `rng`, and not on the backend."""
    batch_size = int(
        np.clip(_BATCH_VALUE_COUNT // sampler.null_residuals[0].size, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
    )
    sizes = np.diff([*range(0, count, batch_size), count])
    seeds = np.random.SeedSequence(create_reproducible_rng(rng).integers(2**63, size=2)).spawn(sizes.size)

    def run_batch(batch: tuple[int, np.random.SeedSequence]) -> FloatArray:
        size, seed = batch
        level = 0.0 if search.uses_tfce else search.level
        maxima, indices, values = sampler.sample_exceedances(
            size, np.random.default_rng(seed), level, search.two_sided
        )
        return np.vstack([maxima, search.compute_maxima(indices, values, size)])

    batches = map_jobs(run_batch, zip(sizes, seeds, strict=True), "Permutation batches", sizes.size)
    heights, extents, masses, scores = np.hstack(list(batches))
    return PermutationDistribution(heights, extents, alpha, masses, scores if search.uses_tfce else None)
