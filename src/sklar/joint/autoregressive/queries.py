"""Samples, likelihoods and conditional statistics of a network, on the encoded scale."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.importance import ImportanceSampler, Particles, split_into_sweeps
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.resampling import MAX_POOL_SIZE, RowSampler
from sklar.numerics.parallel.jobs import map_jobs_if_several
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.numerics.weights import allocate_particles

#: Reduces the particles of some conditions to an array with one entry per condition along its first axis.
type Reducer = Callable[[Particles], Array]

_MIN_PARTICLE_COUNT = 2**8


def sample_rows(
    network: Network,
    evidence: IntervalData,
    outputs: Sequence[int],
    n: int,
    rng: np.random.Generator,
    quasi: bool,
) -> FloatArray:
    """Draw `n` rows for each condition, with shape `(conditions, outputs, n)`.

    Rows are exact where all weights are equal or zero, and otherwise come from sampling importance resampling.
    """

    def sample_condition(sampler: ImportanceSampler, generator: np.random.Generator) -> FloatArray:
        return RowSampler(sampler, outputs, generator, quasi).sample(n)[None]

    return map_conditions(sample_condition, network, evidence, MAX_POOL_SIZE, rng)


def reduce_particles(
    reducer: Reducer,
    network: Network,
    evidence: IntervalData,
    outputs: Sequence[int],
    particle_count: int,
    rng: np.random.Generator,
) -> Array:
    """Apply `reducer` to each condition's weighted particles, which hold the variables `outputs`."""

    def reduce_block(sampler: ImportanceSampler, generator: np.random.Generator) -> Array:
        return reducer(sampler.adapt(particle_count, generator).sample(outputs, particle_count, generator))

    return map_conditions(reduce_block, network, evidence, particle_count, rng)


def estimate_statistics(
    reducer: Callable[[Particles, np.random.Generator], Array],
    network: Network,
    evidence: IntervalData,
    outputs: Sequence[int],
    particle_count: int,
    rng: np.random.Generator,
    quasi: bool = True,
) -> Array:
    """Apply `reducer` as `reduce_particles` does, with more particles for the conditions whose weights are uneven.

    Each condition's weights are known only up to a factor.
    """

    def reduce_block(sampler: ImportanceSampler, generator: np.random.Generator) -> Array:
        batches = sampler.drop_constant_factors().generate_particles(
            outputs, particle_count, generator, quasi
        )
        conditions, results = zip(
            *((rows, reducer(particles, generator)) for rows, particles in batches), strict=True
        )
        return np.concatenate(results)[np.concatenate(conditions).argsort()]

    return map_conditions(reduce_block, network, evidence, particle_count, rng)


def estimate_log_likelihood(
    network: Network,
    evidence: IntervalData,
    particle_budget: int,
    rng: np.random.Generator,
    is_condition: bool = False,
) -> FloatArray:
    """Return each condition's log-likelihood: exactly if no draw affects it, and otherwise by simulation.

    With `is_condition`, evidence that is impossible raises `ImpossibleCondition`.
    """

    def get_log_likelihood(particles: Particles) -> FloatArray:
        if is_condition:
            particles.check_effective_size()
        return particles.log_likelihood

    is_simulated = ImportanceSampler.from_evidence(network, evidence).is_latent.any(axis=0)
    # Each condition's share of the budget falls with the square root of their number.
    share_count = math.ceil(math.sqrt(is_simulated.sum()))
    counts = {False: 1, True: allocate_particles(particle_budget, share_count, _MIN_PARTICLE_COUNT)}
    result = np.empty(is_simulated.size)
    for flag, count in counts.items():
        if (rows := is_simulated == flag).any():
            result[rows] = reduce_particles(get_log_likelihood, network, evidence[:, rows], [], count, rng)
    return result


def compute_weighted_modes(codes: FloatArray, weights: FloatArray) -> IntArray:
    """Return the most probable label code of each condition, from arrays of shape `(conditions, particles)`."""
    label_count = int(codes.max()) + 1
    cells = codes.astype(np.intp) + label_count * np.arange(len(codes))[:, None]
    totals = np.bincount(cells.ravel(), weights.ravel(), label_count * len(codes))
    return totals.reshape(-1, label_count).argmax(axis=1)


def map_conditions(
    function: Callable[[ImportanceSampler, np.random.Generator], Array],
    network: Network,
    evidence: IntervalData,
    particle_count: int,
    rng: np.random.Generator,
) -> Array:
    """Apply `function` to the samplers of blocks of conditions, and gather its results along their first axis."""
    blocks = list(_split_conditions(network, evidence, particle_count))

    def run_block(job: tuple[IntArray, np.random.Generator]) -> Array:
        return function(ImportanceSampler.from_evidence(network, evidence[:, job[0]]), job[1])

    jobs = list(zip(blocks, rng.spawn(len(blocks)), strict=True))
    results = np.concatenate(list(map_jobs_if_several(run_block, jobs)))
    return results[np.concatenate(blocks).argsort()]


def _split_conditions(network: Network, evidence: IntervalData, particle_count: int) -> Iterator[IntArray]:
    """Yield blocks of similar conditions, in each of which the same columns of the copula have a density."""
    is_point = evidence.is_exact[: network.copula_dim].copy()
    for index, variable in enumerate(network.variables[: network.copula_dim]):
        is_point[index] &= ~variable.margin.is_atom(evidence.upper[index])
    order = np.lexsort(np.vstack([evidence.is_missing[::-1], is_point]))
    changes = np.flatnonzero(np.diff(is_point[:, order]).any(axis=0)) + 1
    for group in np.split(order, changes):
        yield from split_into_sweeps(group, particle_count)
