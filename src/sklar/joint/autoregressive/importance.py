"""Adaptive importance sampling of a network given evidence, by the cross-entropy method.

A sweep turns one uniform per variable into a row. The proposal shifts and scales the normal scores of those
uniforms towards the particles that explained the evidence, and keeps a defensive share of unshifted ones.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from sklar.copulas.conditioning.condition import ImpossibleCondition
from sklar.copulas.conditioning.proposal import temper_log_weights
from sklar.copulas.conditioning.smc import AccuracyWarning
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.sweep import Sweep
from sklar.numerics.folded import below
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.numerics.weights import compute_effective_sample_size, normalize_log_weights

#: The particles in one sweep, few enough for its arrays to stay in the processor's cache.
SWEEP_SIZE = 2**14

_MAX_PILOT_SIZE, _MAX_ADAPTATION_COUNT = 2**12, 6
_MAX_UNPILOTED_COUNT, _MAX_DOUBLING_COUNT = 2**9, 4
_TARGET_EFFICIENCY, _MIN_EFFECTIVE_FRACTION = 0.3, 0.5
_MIN_RELIABLE_SIZE, _MIN_RELIABLE_FRACTION = 100, 1 / 64
_DEFENSIVE_PERIOD = 8
_MIN_SCALE, _MAX_SCALE, _SCALE_INFLATION = 1e-4, 1.2, 1.25


class Particles(NamedTuple):
    """Weighted rows: `values` has shape `(variables, conditions, particles)`, and `log_weights` its last two axes."""

    values: FloatArray
    log_weights: FloatArray

    @property
    def log_likelihood(self) -> FloatArray:
        """The logarithm of each condition's estimated probability or density."""
        return special.logsumexp(self.log_weights, axis=1) - np.log(self.log_weights.shape[1])

    @property
    def weights(self) -> FloatArray:
        """The weights, normalised for each condition; 0 for a condition that no particle satisfies."""
        return normalize_log_weights(self.log_weights)

    def check_effective_size(self) -> None:
        """Raise if no particle satisfies a condition, and warn if few do."""
        if not (smallest := compute_effective_sample_size(self.log_weights).min()):
            raise ImpossibleCondition(
                "given has probability 0 under this model: no simulated row satisfies it."
            )
        if smallest < min(_MIN_RELIABLE_SIZE, _MIN_RELIABLE_FRACTION * self.log_weights.shape[1]):
            message = f"given is so unlikely that the answer rests on about {smallest:.0f} simulated rows."
            warnings.warn(message, AccuracyWarning, stacklevel=2)


@dataclass(frozen=True)
class ImportanceSampler:
    """A proposal for each of some conditions.

    Attributes:
        network: The model.
        evidence: The conditions, of shape `(dim, conditions)`.
        steps: The variables on which the weights depend, in sampling order.
        shift: The mean of each step's normal score, of shape `(steps, conditions, 1)`.
        scale: Its standard deviation.
    """

    network: Network
    evidence: IntervalData
    steps: list[int]
    shift: FloatArray
    scale: FloatArray

    @classmethod
    def from_evidence(cls, network: Network, evidence: IntervalData) -> ImportanceSampler:
        """Create the sampler that proposes from the network itself."""
        steps = network.find_ancestors(np.flatnonzero(~evidence.is_missing.all(axis=1)).tolist())
        shape = (len(steps), evidence.lower.shape[1], 1)
        return cls(network, evidence, steps, np.zeros(shape), np.ones(shape))

    @cached_property
    def is_latent(self) -> BoolArray:
        """For each step and condition, whether the draw can affect the weight."""
        evidence = self.evidence[self.steps]
        is_weighted = ~evidence.is_missing
        is_weighted[[bool(self.network.constraints_by_variable[index]) for index in self.steps]] = True
        is_random = ~evidence.is_exact
        for step, index in enumerate(self.steps):
            if index < self.network.copula_dim:  # an atom stands for an interval of the copula's scale
                is_random[step] |= self.network.variables[index].margin.kind != "continuous"
            elif not self.network.conditionals[index]:
                is_random[step] = False
        is_followed = is_weighted[::-1].cumsum(axis=0)[::-1] > is_weighted
        for step, index in enumerate(
            self.steps
        ):  # a constraint that bounds cannot enforce rejects its last draw
            is_followed[step] |= not all(
                rule.has_exact_bounds for rule in self.network.constraints_by_variable[index]
            )
        return is_random & is_followed

    def drop_constant_factors(self) -> ImportanceSampler:
        """Omit the conditionals whose variable and parents are given: they scale all of a condition's weights alike."""
        network, is_given = self.network, self.evidence.is_exact.all(axis=1)
        conditionals = [
            None
            if conditional and not rules and is_given[[index, *conditional.parents]].all()
            else conditional
            for index, (conditional, rules) in enumerate(
                zip(network.conditionals, network.constraints_by_variable, strict=True)
            )
        ]
        return replace(self, network=replace(network, conditionals=conditionals))

    def adapt(self, particle_count: int, rng: np.random.Generator) -> ImportanceSampler:
        """Fit the proposals from pilot runs, until each has an even enough set of weights."""
        pilot_size, sampler = min(particle_count, _MAX_PILOT_SIZE), self._select(slice(None))
        active = np.flatnonzero(self.is_latent.any(axis=0))
        for _ in range(_MAX_ADAPTATION_COUNT):
            if not active.size:
                break
            base_scores = _draw_sobol_scores(len(self.steps), pilot_size, rng)
            scores, particles = sampler._select(active)._propose(self.steps, base_scores, rng)
            efficiency = compute_effective_sample_size(particles.log_weights) / pilot_size
            is_uneven = (efficiency > 0) & (efficiency < _TARGET_EFFICIENCY)
            active = active[is_uneven]
            sampler._refit(active, scores[:, is_uneven], particles.log_weights[is_uneven])
        return sampler

    def generate_particles(
        self, outputs: Sequence[int], particle_count: int, rng: np.random.Generator, quasi: bool
    ) -> Iterator[tuple[IntArray, Particles]]:
        """Yield conditions and their particles, once the effective sample size is half of `particle_count`.

        The other conditions get an adapted proposal and twice the particles, up to a limit.
        """
        if particle_count > _MAX_UNPILOTED_COUNT:
            yield (
                np.arange(self.shift.shape[1]),
                self.adapt(particle_count, rng).sample(outputs, particle_count, rng, quasi),
            )
            return
        sampler, active = self._select(slice(None)), np.arange(self.shift.shape[1])
        steps = self.network.find_ancestors([*self.steps, *outputs])
        adapted = [steps.index(index) for index in self.steps]
        for doubling_count in range(_MAX_DOUBLING_COUNT + 1):
            size = particle_count << doubling_count
            remaining: list[IntArray] = [active[:0]]
            for block in split_into_sweeps(active, size):
                shape = (len(steps), block.size, size)
                base_scores = (
                    _draw_sobol_scores(len(steps), size, rng) if quasi else rng.standard_normal(shape)
                )
                scores, (values, log_weights) = sampler._select(block)._propose(steps, base_scores, rng)
                is_done = (
                    compute_effective_sample_size(log_weights) >= _MIN_EFFECTIVE_FRACTION * particle_count
                )
                is_done |= doubling_count == _MAX_DOUBLING_COUNT
                if is_done.any():
                    yield block[is_done], Particles(values[list(outputs)][:, is_done], log_weights[is_done])
                is_uneven = ~is_done & np.isfinite(log_weights).any(axis=1)
                sampler._refit(block[is_uneven], scores[adapted][:, is_uneven], log_weights[is_uneven])
                remaining.append(block[~is_done])
            active = np.concatenate(remaining)

    def sample(
        self, outputs: Sequence[int], particle_count: int, rng: np.random.Generator, quasi: bool = True
    ) -> Particles:
        """Draw `particle_count` weighted particles for each condition, and keep the variables `outputs`."""
        steps = self.network.find_ancestors([*self.steps, *outputs])
        condition_count = self.shift.shape[1]
        chunk_size = max(1, SWEEP_SIZE // condition_count)
        sizes = np.diff([*range(0, particle_count, chunk_size), particle_count])
        if quasi:
            scores = np.split(
                _draw_sobol_scores(len(steps), particle_count, rng), sizes.cumsum()[:-1], axis=-1
            )
        generators = rng.spawn(len(sizes))

        def run_chunk(chunk: int) -> Particles:
            shape = (len(steps), condition_count, sizes[chunk])
            base = scores[chunk] if quasi else generators[chunk].standard_normal(shape)
            values, log_weights = self._propose(steps, base, generators[chunk])[1]
            return Particles(values[list(outputs)], log_weights)

        chunks = map_in_threads(run_chunk, range(len(sizes)))
        return Particles(*(np.concatenate(parts, axis=-1) for parts in zip(*chunks, strict=True)))

    def _select(self, conditions: IntArray | slice) -> ImportanceSampler:
        """Return the sampler of some conditions, with its own copy of their proposals."""
        shift, scale = self.shift[:, conditions].copy(), self.scale[:, conditions].copy()
        return replace(self, evidence=self.evidence[:, conditions], shift=shift, scale=scale)

    def _refit(self, conditions: IntArray, scores: FloatArray, log_weights: FloatArray) -> None:
        """Fit the proposals of `conditions`, in place, to their weighted scores."""
        is_latent, (shift, scale) = self.is_latent[:, conditions, None], _fit_proposal(scores, log_weights)
        self.shift[:, conditions], self.scale[:, conditions] = (
            np.where(is_latent, shift, 0),
            np.where(is_latent, scale, 1),
        )

    def _propose(
        self, steps: list[int], base_scores: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, Particles]:
        """Sweep through `steps` with the standard normal `base_scores`. Return the scores, and the particles."""
        condition_count, particle_count = self.shift.shape[1], base_scores.shape[-1]
        scores = np.broadcast_to(base_scores, (len(steps), condition_count, particle_count)).copy()
        log_ratios: FloatArray | float = 0.0
        if self.shift.any() or (self.scale != 1).any():
            rows = [steps.index(index) for index in self.steps]
            is_defensive = rng.random(particle_count) < 1 / _DEFENSIVE_PERIOD
            scores[rows] = proposed = np.where(
                is_defensive, scores[rows], self.shift + self.scale * scores[rows]
            )
            standardized = (proposed - self.shift) / self.scale
            log_adapted = ((proposed**2 - standardized**2) / 2 - np.log(self.scale)).sum(axis=0)
            log_ratios = np.logaddexp(0, log_adapted + np.log(_DEFENSIVE_PERIOD - 1)) - np.log(
                _DEFENSIVE_PERIOD
            )
        uniforms = (below(normal_cdf(row.ravel())) for row in scores)
        sweep = Sweep(self.network, self.evidence, particle_count).run(steps, uniforms)
        shape = (condition_count, particle_count)
        return scores, Particles(
            sweep.values.reshape(-1, *shape), sweep.log_weights.reshape(shape) - log_ratios
        )


def split_into_sweeps(conditions: IntArray, particle_count: int) -> list[IntArray]:
    """Split conditions into blocks that each fill one sweep."""
    size = max(1, SWEEP_SIZE // particle_count)
    return [conditions[start : start + size] for start in range(0, len(conditions), size)]


def _draw_sobol_scores(step_count: int, particle_count: int, rng: np.random.Generator) -> FloatArray:
    """Return quasi-random normal scores that all conditions share, with shape `(steps, 1, particles)`."""
    if not step_count or particle_count == 1:
        return rng.standard_normal((step_count, 1, particle_count))
    return normal_score(sample_sobol(particle_count, step_count, rng))[:, None]


def _fit_proposal(scores: FloatArray, log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Fit a normal distribution to each step's weighted scores, tempering weights that rest on too few particles."""
    log_weights = temper_log_weights(log_weights)
    weights = normalize_log_weights(log_weights)
    mean = (scores * weights).sum(axis=-1, keepdims=True)
    deviation = np.sqrt(((scores - mean) ** 2 * weights).sum(axis=-1, keepdims=True))
    # Noise in the steps that hardly matter would multiply up to uneven weights.
    noise = 2 / np.sqrt(compute_effective_sample_size(log_weights))[:, None]
    is_informed = (np.abs(mean) > noise) | (deviation < 1 - noise)
    return mean * is_informed, np.where(
        is_informed, np.clip(_SCALE_INFLATION * deviation, _MIN_SCALE, _MAX_SCALE), 1
    )
