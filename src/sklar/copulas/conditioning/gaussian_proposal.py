"""Importance sampling of many conditions at once, from the Gaussian copula with the same normal-score correlations.

Each particle costs one evaluation of the copula's density, whichever columns its row constrains. Rows whose weights
are uneven get an adapted proposal and more particles.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, cast, runtime_checkable

import numpy as np

from sklar.copulas.conditioning.proposal import ImportanceProposal, temper_log_weights
from sklar.copulas.conditioning.sampling import sample_conditional
from sklar.copulas.evaluation import move_off_boundary
from sklar.copulas.protocols import Conditionable
from sklar.numerics.conditional_normal import complete_normal
from sklar.numerics.folded import ONE, ZERO, subtract_folded
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.truncated_normal import sample_ghk
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.numerics.weights import compute_effective_sample_size, normalize_log_weights

_CORRELATION_SAMPLE_SIZE, _MIN_EIGENVALUE = 2048, 1e-10
_MAX_SCORE, _DISTANT_SCORE, _MAX_DISTANT_FRACTION = 37.0, 30.0, 0.01
# The draw within a narrower interval of normal scores hardly affects the weight, so its proposal is not adapted.
_MIN_ADAPTED_WIDTH = 0.5
_INITIAL_NU, _MAX_INITIAL_SCALE = 4.0, 10.0
_MIN_WIDE_SCALE, _MIN_WIDE_SIZE = 1.5, 512
_PILOT_SIZE, _PILOT_COUNT, _DOUBLING_COUNT = 256, 3, 6
_MIN_EFFICIENCY, _MAX_EFFICIENCY_FOR_ADAPTATION = 0.5, 0.7
_PARTICLES_PER_SWEEP, _MAX_FACTOR_ELEMENTS, _MAX_PARTICLE_COUNT = 2**14, 2**21, 2**16


@runtime_checkable
class _HasCorrelation(Protocol):
    @property
    def corr(self) -> FloatArray: ...


class WeightedRows(NamedTuple):
    """Folded points of shape `(dim, rows, particles)` for the conditions `rows`, and their log-weights."""

    rows: IntArray
    u: FloatArray
    log_weights: FloatArray


@dataclass(frozen=True)
class GaussianProposalSampler:
    """A sampler for conditions with about equally many wide intervals. The bounds are folded, of shape `(dim, rows)`.

    Attributes:
        copula: A single copula with a density.
        corr: The correlation matrix of the proposal.
        lower: The lower bounds.
        upper: The upper bounds.
        rows: The indices by which the conditions are reported.
        order: Each row's columns in sampling order, of shape `(dim, rows)`. The wide intervals come last.
        adapted_count: The number of final steps whose proposal is adapted. They include the wide intervals.
    """

    copula: Conditionable
    corr: FloatArray
    lower: FloatArray
    upper: FloatArray
    rows: IntArray
    order: IntArray
    adapted_count: int

    def generate_particles(self, count: int, rng: np.random.Generator, quasi: bool) -> Iterator[WeightedRows]:
        """Yield the rows as they reach an effective sample size of half of `count`. Some rows may never do so."""
        active = np.arange(self.rows.size)
        proposal = ImportanceProposal.create_heavy_tailed(active.size, self.adapted_count)
        scales = self._compute_initial_scales()
        proposal.factor[:] *= scales[:, None, None]
        sizes = [_PILOT_SIZE] * _PILOT_COUNT * (count > 2 * _PILOT_SIZE)
        sizes += [
            count << k for k in range(_DOUBLING_COUNT) if count << k <= max(_MAX_PARTICLE_COUNT, 2 * count)
        ]
        for size in sizes:
            # A wide proposal needs more particles to reach every mode before it is adapted.
            is_deferred = (scales[active] > _MIN_WIDE_SCALE) & (count <= size < _MIN_WIDE_SIZE)
            remaining, active = [active[is_deferred]], active[~is_deferred]
            step = max(1, _PARTICLES_PER_SWEEP // size)
            shared_noise = (
                _draw_antithetic_scores(self.copula.dim, size, rng) if quasi and active.size else None
            )
            for start in range(0, active.size, step):
                raise_if_cancelled()
                block = active[start : start + step]
                shape = (block.size, self.copula.dim, size)
                noise = (
                    rng.standard_normal(shape)
                    if shared_noise is None
                    else np.broadcast_to(shared_noise, shape)
                )
                u, adapted, log_weights = self._propose(proposal, block, noise)
                effective_sizes = compute_effective_sample_size(log_weights)
                is_reachable = _test_reachability(adapted, log_weights)
                if (is_done := is_reachable & (effective_sizes >= _MIN_EFFICIENCY * count)).any():
                    yield WeightedRows(self.rows[block[is_done]], u[:, is_done], log_weights[is_done])
                is_uneven = (
                    ~is_done
                    & (effective_sizes > 0)
                    & (effective_sizes < _MAX_EFFICIENCY_FOR_ADAPTATION * size)
                )
                if is_uneven.any():
                    proposal.fit(
                        block[is_uneven], adapted[is_uneven], temper_log_weights(log_weights[is_uneven])
                    )
                remaining.append(block[~is_done & is_reachable])
            active = np.concatenate(remaining)

    def _compute_initial_scales(self) -> FloatArray:
        """Scale each proposal as a Student t's conditional: heavy tails give a contradiction distant modes."""
        lower, upper = normal_score(self.lower.T), normal_score(self.upper.T)
        is_wide, precision = upper - lower > _MIN_ADAPTED_WIDTH, np.linalg.inv(self.corr)
        scores = np.where(is_wide, np.nan, upper.clip(-_MAX_SCORE, _MAX_SCORE))
        completed = complete_normal(precision, scores, np.zeros(1))[..., 0]
        squared_distances = ((completed @ precision) * completed).sum(axis=1)
        ratios = (_INITIAL_NU + squared_distances) / (_INITIAL_NU + (~is_wide).sum(axis=1))
        return np.sqrt(ratios).clip(1, _MAX_INITIAL_SCALE)

    def _propose(
        self, proposal: ImportanceProposal, block: IntArray, noise: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the points, the adapted steps' scores and the log-weights, for noise of shape `(rows, dim, n)`."""
        # The last step takes the first coordinate of the noise, where quasi-random points are most uniform.
        adapted = proposal.to_scores(block, noise[:, : self.adapted_count])
        log_ratios = proposal.compute_log_ratio(block, noise[:, : self.adapted_count], adapted)
        levels = normal_cdf(np.concatenate([adapted, noise[:, self.adapted_count :]], axis=1)).swapaxes(0, 1)[
            ::-1
        ]
        lower, upper = normal_score(self.lower[:, block]), normal_score(self.upper[:, block])
        sample = sample_ghk(self.corr, lower, upper, self.order[:, block], levels, _MAX_SCORE)
        u = normal_cdf(sample.scores)
        log_densities = self.copula.folded.logpdf(*move_off_boundary(u).reshape(len(u), -1)).reshape(
            u.shape[1:]
        )
        log_weights = sample.log_weights + log_ratios + log_densities - sample.log_densities
        # Beyond `_MAX_SCORE` a level underflows, and the point is not where `log_ratios` assumes.
        is_valid = np.isfinite(log_weights) & (np.abs(adapted) < _MAX_SCORE).all(axis=1)
        return u, adapted, np.where(is_valid, log_weights, -np.inf)


def create_gaussian_samplers(
    copula: Conditionable, lower: FloatArray, upper: FloatArray
) -> Iterator[GaussianProposalSampler]:
    """Split the conditions, with bounds of shape `(dim, rows)`, into blocks that share a sampler."""
    corr = _estimate_score_correlation(cast(Hashable, copula))
    is_wide = normal_score(upper) - normal_score(lower) > _MIN_ADAPTED_WIDTH
    order, counts = (
        (is_wide + subtract_folded(upper, lower)).argsort(axis=0, kind="stable"),
        is_wide.sum(axis=0),
    )
    counts = np.minimum(
        2 ** np.ceil(np.log2(np.maximum(counts, 1))).astype(int), copula.dim
    )  # for fewer groups
    block_size = int(np.clip(_MAX_FACTOR_ELEMENTS // copula.dim**2, 1, 1024))
    for count in np.unique(counts).tolist():
        group = np.flatnonzero(counts == count)
        for rows in np.split(group, range(block_size, group.size, block_size)):
            bounds = lower[:, rows], upper[:, rows]
            yield GaussianProposalSampler(copula, corr, *bounds, rows, order[:, rows], count)


@lru_cache(maxsize=8)
def _estimate_score_correlation(copula: Conditionable) -> FloatArray:
    if isinstance(copula, _HasCorrelation):
        corr = copula.corr
    else:
        bounds = np.full((copula.dim, 1), ZERO), np.full((copula.dim, 1), ONE)
        size = max(_CORRELATION_SAMPLE_SIZE, 16 * copula.dim)
        u = sample_conditional(copula, *bounds, size, np.random.default_rng(0), quasi=True)[:, 0]
        corr = np.corrcoef(np.clip(normal_score(u), -_MAX_SCORE, _MAX_SCORE))
    return (1 - _MIN_EIGENVALUE) * corr + _MIN_EIGENVALUE * np.eye(copula.dim)


def _test_reachability(adapted: FloatArray, log_weights: FloatArray) -> BoolArray:
    """Test whether each row's weight stays clear of `_MAX_SCORE`, beyond which its target may have a mode."""
    is_distant = (np.abs(adapted) > _DISTANT_SCORE).any(axis=1)
    return (normalize_log_weights(log_weights) * is_distant).sum(axis=1) < _MAX_DISTANT_FRACTION


def _draw_antithetic_scores(dim: int, count: int, rng: np.random.Generator) -> FloatArray:
    """Return quasi-random normal scores in opposite pairs, so that a symmetric distribution's centre is exact."""
    scores = normal_score(sample_sobol((count + 1) // 2, dim, rng))
    return np.hstack([scores, -scores])[:, :count]
