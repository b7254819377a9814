"""Conditional sampling: the choice of algorithm, and the sequential and mixture samplers."""

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from sklar.copulas.conditioning.importance import (
    SequentialImportanceSampler,
    create_importance_samplers,
    find_constrained_columns,
)
from sklar.copulas.conditioning.smc import AccuracyWarning, SMCSampler, choose_particle_count
from sklar.copulas.evaluation import index_batch, stack_columns
from sklar.copulas.protocols import Conditionable, ConditionalSampler, SamplingMethod
from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads, raise_if_cancelled
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

type MixtureTerms = Sequence[tuple[FloatOrArray, Conditionable]]

_PILOT_PARTICLE_COUNT = 256
_MIN_ACCEPTANCE_RATE = 0.08
_MAX_PARTICLE_COUNT = 4096
_CHAIN_COUNT = 4
#: Rejuvenations between two outputs of an SMC sampler. They leave a correlation of at most 0.3³.
_THINNING_INTERVAL = 3


def select_conditional_sampler(
    copula: Conditionable, lower: FloatArray, upper: FloatArray
) -> ConditionalSampler:
    """Return the copula's specialised sampler for bounds of shape `(dim, rows)`, or else the sequential one."""
    return copula._select_conditional_sampler(lower, upper) or ConditionalSampler(
        SamplingMethod.SEQUENTIAL, partial(sample_sequentially, copula, lower, upper)
    )


def sample_conditional(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, n: int, rng: Generator, quasi: bool = False
) -> FloatArray:
    """Draw folded points of shape `(dim, rows, n)`. A row whose condition is impossible is NaN."""
    return select_conditional_sampler(copula, lower, upper).sample(n, rng, quasi)


def sample_columns(
    copula: Conditionable,
    lower: FloatArray,
    upper: FloatArray,
    columns: Sequence[int],
    n: int,
    rng: Generator,
    quasi: bool,
) -> FloatArray:
    """Apply `sample_conditional` for `columns` only, to the marginal of those and the constrained columns."""
    needed = sorted({*columns, *find_constrained_columns(lower, upper)})
    u = sample_conditional(copula.marginal(needed), lower[needed], upper[needed], n, rng, quasi)
    return u if needed == list(columns) else u[np.searchsorted(needed, columns)]


def sample_sequentially(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, n: int, rng: Generator, quasi: bool
) -> FloatArray:
    """Draw the latent values that the importance weight depends on, and then the other columns directly."""
    u = np.empty((*lower.shape, n))
    for rows, sampler in create_importance_samplers(copula, lower, upper):
        latent = np.empty((sampler.row_count, sampler.latent_count, n))
        if sampler.latent_count and n:
            for block, block_sampler in sampler.split_rows(choose_particle_count(sampler)):
                latent[block] = normal_cdf(_sample_latent_scores(block_sampler, n, rng))
        _complete_particles(sampler, latent, rng, quasi, u, rows)
    return u


def create_mixture_sampler(terms: MixtureTerms, lower: FloatArray, upper: FloatArray) -> ConditionalSampler:
    """Return the sampler of a mixture with the (weight, member) pairs `terms`."""
    return ConditionalSampler(SamplingMethod.MIXTURE, partial(_sample_mixture, terms, lower, upper))


def _sample_mixture(
    terms: MixtureTerms, lower: FloatArray, upper: FloatArray, n: int, rng: Generator, quasi: bool
) -> FloatArray:
    """Allocate the points to the members by their posterior probabilities given the condition."""
    log_joint = [np.log(weight) + member.folded.log_likelihood(lower, upper) for weight, member in terms]
    log_posterior = np.fmax(stack_columns(log_joint), -np.inf)
    cumulative = np.exp(log_posterior - log_posterior.max(axis=0)).cumsum(axis=0)
    uniforms = (rng.permutation(n) + rng.random(n)) / n if quasi else rng.random((lower.shape[1], n))
    labels = (uniforms * cumulative[-1, :, None] >= cumulative[..., None]).sum(axis=0)
    u = np.full((*lower.shape, n), np.nan)
    for k, (_, member) in enumerate(terms):
        is_selected = (labels == k) & (cumulative[-1, :, None] > 0)
        if (rows := np.flatnonzero(is_selected.any(axis=1))).size:
            counts = is_selected[rows].sum(axis=1, keepdims=True)
            members, bounds = index_batch(member, rows), (lower[:, rows], upper[:, rows])
            points = sample_conditional(members, *bounds, counts.max(), rng, quasi)
            u[:, is_selected] = points[:, np.arange(counts.max()) < counts]
    return u


def _complete_particles(
    sampler: SequentialImportanceSampler,
    latent: FloatArray,
    rng: Generator,
    quasi: bool,
    out: FloatArray,
    rows: IntArray,
) -> None:
    """Propagate the `latent` uniforms and fresh ones through all columns, into `rows` of `out`."""
    dim, _, n = out.shape
    free_count = dim - len(sampler.fixed) - sampler.latent_count
    sobol_points = sample_sobol(n, free_count, rng)[:, None] if quasi and free_count else None
    # A step costs a few Python calls however few the points, so blocks shrink only for very many columns.
    blocks = split_into_blocks((sampler.row_count, n), max(8, dim // 32))

    def fill_block(job: tuple[BlockIndex, Generator]) -> None:
        (row_slice, point_slice), block_rng = job
        leading = latent[row_slice, :, point_slice].swapaxes(0, 1)
        trailing: FloatArray
        if sobol_points is None:
            trailing = block_rng.random((free_count, *leading.shape[1:])) - 0.5
        else:
            trailing = sobol_points[..., point_slice]
        with np.errstate(all="ignore"):
            uniforms = [*np.nan_to_num(leading, nan=0.5), *trailing]
            columns, log_weight = sampler.select_rows(row_slice).propagate_particles(uniforms, dim)
        is_impossible = (log_weight == -np.inf) | np.isnan(leading).any(axis=0)
        for j, column in columns.items():
            values = np.where(is_impossible, np.nan, column) if is_impossible.any() else column
            out[j, rows[row_slice], point_slice] = values

    map_in_threads(fill_block, zip(blocks, rng.spawn(len(blocks)), strict=True))


def _sample_latent_scores(sampler: SequentialImportanceSampler, n: int, rng: Generator) -> FloatArray:
    """Draw scores of shape `(rows, latent, n)`: by rejection where the acceptance rate allows, and else by SMC."""
    scores, rates = np.empty((sampler.row_count, sampler.latent_count, n)), np.zeros(sampler.row_count)
    if np.isfinite(log_bound := sampler.compute_log_weight_bound()).any():
        pilot = rng.standard_normal((1, sampler.latent_count, _PILOT_PARTICLE_COUNT))
        rates = np.exp(sampler.compute_log_weights(pilot) - log_bound).mean(axis=-1)
    use_rejection = rates >= _MIN_ACCEPTANCE_RATE
    if use_rejection.any():
        scores[use_rejection] = _sample_by_rejection(
            sampler.select_rows(use_rejection), log_bound[use_rejection], n, rates[use_rejection].min(), rng
        )
    if not use_rejection.all():
        scores[~use_rejection] = _sample_by_smc(sampler.select_rows(~use_rejection), n, rng)
    return scores


def _sample_by_rejection(
    sampler: SequentialImportanceSampler,
    log_bound: FloatArray,
    n: int,
    acceptance_rate: float,
    rng: Generator,
) -> FloatArray:
    scores, counts = np.empty((sampler.row_count, sampler.latent_count, n)), np.zeros(sampler.row_count, int)
    while (rows := np.flatnonzero(counts < n)).size:
        raise_if_cancelled()
        batch_size = min(math.ceil((n - counts.min()) / acceptance_rate) + 16, max(16, 2**14 // rows.size))
        proposals = rng.standard_normal((rows.size, sampler.latent_count, batch_size))
        log_weights = sampler.select_rows(rows).compute_log_weights(proposals)
        is_accepted = log_weights + rng.standard_exponential((rows.size, batch_size)) > log_bound[rows]
        output_indices = counts[rows, None] + is_accepted.cumsum(axis=1) - 1
        row, attempt = np.nonzero(is_accepted & (output_indices < n))
        scores[rows[row], :, output_indices[row, attempt]] = proposals[row, :, attempt]
        counts[rows] = output_indices[:, -1] + 1
    return scores


def _sample_by_smc(sampler: SequentialImportanceSampler, n: int, rng: Generator) -> FloatArray:
    """Temper one population, and collect successive populations from a few copies that run on threads."""
    particle_count = max(
        choose_particle_count(sampler), min(max(n, 1024), _MAX_PARTICLE_COUNT) // sampler.row_count
    )
    smc = SMCSampler(sampler, particle_count, rng)
    smc.widen_initial_particles()
    smc.run_tempering(rng, np.flatnonzero(smc.is_feasible))
    population_count = math.ceil(n / particle_count)
    populations: list[FloatArray] = []
    chain_rngs = rng.spawn(min(_CHAIN_COUNT, population_count))
    chains = [_generate_populations(smc.copy(), chain_rng) for chain_rng in chain_rngs]
    while remaining_count := population_count - len(populations):
        populations += map_in_threads(next, chains[:remaining_count])
    scores = np.concatenate(populations, axis=-1)[..., :n]
    scores[~smc.is_feasible] = np.nan
    return scores


def _generate_populations(smc: SMCSampler, rng: Generator) -> Iterator[FloatArray]:
    rows = np.flatnonzero(smc.is_feasible)
    while True:
        with np.errstate(all="ignore"):
            has_mixed = [
                smc.rejuvenate_particles(rows, rng, min_moved_fraction=0.9) for _ in range(_THINNING_INTERVAL)
            ]
        if not any(has_mixed):
            message = (
                "The sampler did not mix under the condition in given, so the sampled rows are correlated."
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        # Shuffle, because resampling leaves the copies of one ancestor adjacent.
        yield smc.scores[..., rng.permutation(smc.particle_count)]
