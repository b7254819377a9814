"""Sequential Monte Carlo (SMC) with adaptive tempering, for conditions whose importance weights degenerate.

The particles are the normal scores of an importance sampler's latent draws, so they start as independent standard
normals however strong the dependence. The weights are tempered (Del Moral, Doucet and Jasra 2006), and Metropolis
moves rejuvenate the particles between stages. Arrays have shape `(rows, latent, particles)`, and each row is an
independent problem.
"""

import copy

import numpy as np
from scipy import special

from sklar.copulas.conditioning.importance import SequentialImportanceSampler
from sklar.copulas.conditioning.proposal import ImportanceProposal
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray
from sklar.numerics.weights import compute_effective_sample_size, resample_systematically

_INITIAL_SCALES = (1.0, 4.0, 12.0)
#: Initial particles reach as far as this tail probability, and may miss this fraction of the target's mass.
_REACHED_TAIL_PROBABILITY, _MAX_MISSED_FRACTION = 1e-3, 1e-3
_MAX_STAGE_COUNT = 200
_MAX_MOVE_COUNT = 150
_TARGET_ACCEPTANCE_RATE = 0.35
_MAX_AUTOCORRELATION = 0.3


class AccuracyWarning(RuntimeWarning):
    """A simulation exhausted its budget before it reached its documented accuracy."""


class SMCSampler:
    """A particle population for each row of `target`. With `common_random_numbers`, all rows share their noise."""

    def __init__(
        self,
        target: SequentialImportanceSampler,
        particle_count: int,
        rng: np.random.Generator,
        common_random_numbers: bool = False,
    ) -> None:
        self.target, self.particle_count = target, particle_count
        self.common_random_numbers = common_random_numbers
        self.proposal = ImportanceProposal.create_identity(target.row_count, target.latent_count)
        self.inverse_temperature = np.zeros((target.row_count, 1))
        self.step_size = np.ones((target.row_count, 1))
        self._initialize_particles(rng)

    def widen_initial_particles(self) -> None:
        """Rescale the particles of the rows whose target has mass beyond their reach. Call it before tempering.

        Tempering and Metropolis moves are local, so neither finds a mode far in the initial distribution's tail.
        """
        noise = self.scores / self.initial_scale[..., None]
        max_squared_norm = special.chdtri(self.target.latent_count, _REACHED_TAIL_PROBABILITY)
        for scale in _INITIAL_SCALES[1:]:
            rows = np.flatnonzero(self.is_feasible & (self.initial_scale[:, 0] < scale))
            if not rows.size:
                continue
            scores, current_scale = scale * noise[rows], self.initial_scale[rows]
            log_weights = self.target.select_rows(rows).compute_log_weights(scores)
            is_distant = (scores**2).sum(axis=1) > max_squared_norm * current_scale**2
            log_missed = _estimate_log_mass(scores, np.where(is_distant, log_weights, -np.inf), scale)
            log_reached = _estimate_log_mass(self.scores[rows], self.log_weights[rows], current_scale)
            is_widened = log_missed > log_reached + np.log(_MAX_MISSED_FRACTION)
            widened = rows[is_widened]
            self.scores[widened], self.log_weights[widened] = scores[is_widened], log_weights[is_widened]
            self.initial_scale[widened] = scale

    def run_tempering(self, rng: np.random.Generator, rows: IntArray) -> None:
        """Raise the inverse temperature of `rows` to 1, and fit the proposal to the resulting particles."""
        # Each stage has its own generator, so that a slow row does not shift the random numbers of the others.
        stage_counts = np.zeros(self.target.row_count, int)
        active, (tempering_rng, *refinement_rngs) = rows, rng.spawn(3)
        while (
            active := active[self.inverse_temperature[active, 0] < 1 - 1e-12]
        ).size and stage_counts.max() < _MAX_STAGE_COUNT:
            self._run_stage(active, *tempering_rng.spawn(1))
            stage_counts[active] += 1
        self.is_feasible[active] = False
        # The particles lag behind a target that has moved far, and so does the proposal that is fitted to them.
        lagging = rows[self.is_feasible[rows] & (stage_counts[rows] > 1)]
        log_weights = np.zeros((lagging.size, self.particle_count))
        for refinement_rng in refinement_rngs:
            self.proposal.fit(lagging, self.scores[lagging], log_weights)
            self.rejuvenate_particles(lagging, refinement_rng)
        self.proposal.fit(lagging, self.scores[lagging], log_weights)

    def rejuvenate_particles(
        self, rows: IntArray, rng: np.random.Generator, min_moved_fraction: float = 0.0
    ) -> bool:
        """Move the particles until every autocorrelation is at most 0.3, and `min_moved_fraction` have moved.

        Returns whether every row met both criteria within the budget.
        """
        initial = self._stack_monitored_values(rows)
        for _ in range(_MAX_MOVE_COUNT):
            if not rows.size:
                break
            raise_if_cancelled()
            self._move_particles(rows, rng)
            current = self._stack_monitored_values(rows)
            unmoved_fraction = (current[:, 0] == initial[:, 0]).mean(axis=-1)
            is_correlated = _compute_correlation(initial, current).max(axis=1) > _MAX_AUTOCORRELATION
            is_unmixed = is_correlated | (unmoved_fraction > 1 - min_moved_fraction)
            rows, initial = rows[is_unmixed], initial[is_unmixed]
        return not rows.size

    def compute_initial_efficiency(self) -> FloatArray:
        """Compute each row's effective sample size before tempering, as a fraction of the particle count."""
        efficiency = compute_effective_sample_size(self.log_weights) / self.particle_count
        return np.where(self.initial_scale[:, 0] == 1, efficiency, 0)

    def copy(self) -> SMCSampler:
        """Return a sampler with its own particles and step sizes, and the same proposal."""
        clone = copy.copy(self)
        clone.scores, clone.log_weights = self.scores.copy(), self.log_weights.copy()
        clone.step_size = self.step_size.copy()
        return clone

    def _initialize_particles(self, rng: np.random.Generator) -> None:
        """Draw from the standard normal, or from a wider one where under 5% of the weights are positive."""
        rows, count = np.arange(self.target.row_count), self.particle_count
        noise = np.broadcast_to(self._draw_normal(rows, rng), (rows.size, self.target.latent_count, count))
        self.scores, self.initial_scale = noise.copy(), np.ones((rows.size, 1))
        self.log_weights = np.full((rows.size, count), -np.inf)
        for scale in _INITIAL_SCALES:
            log_weights = self.target.select_rows(rows).compute_log_weights(scale * noise[rows])
            is_better = _count_positive_weights(log_weights) > _count_positive_weights(self.log_weights[rows])
            improved = rows[is_better]
            self.scores[improved], self.log_weights[improved] = (
                scale * noise[improved],
                log_weights[is_better],
            )
            self.initial_scale[improved] = scale
            if not (rows := rows[_count_positive_weights(self.log_weights[rows]) < count / 20]).size:
                break
        self.is_feasible = _count_positive_weights(self.log_weights) > 0

    def _run_stage(self, rows: IntArray, rng: np.random.Generator) -> None:
        log_potential = _compute_log_potential(
            self.scores[rows], self.log_weights[rows], self.initial_scale[rows]
        )
        increment = _find_temperature_increment(log_potential, 1 - self.inverse_temperature[rows])
        self.inverse_temperature[rows] += increment
        self.proposal.fit(rows, self.scores[rows], log_potential * increment)
        self._resample_particles(rows, log_potential * increment, rng)
        self.rejuvenate_particles(rows, rng)

    def _compute_log_target_ratio(
        self, rows: IntArray, noise: FloatArray, scores: FloatArray, log_weights: FloatArray
    ) -> FloatArray:
        """Compute the log of the tempered target's density over the proposal's."""
        log_potential = _compute_log_potential(scores, log_weights, self.initial_scale[rows])
        tempered = log_weights - (1 - self.inverse_temperature[rows]) * log_potential
        tempered = np.where(log_potential > -np.inf, tempered, -np.inf)
        return self.proposal.compute_log_ratio(rows, noise, scores) + tempered

    def _move_particles(self, rows: IntArray, rng: np.random.Generator) -> None:
        """Take one preconditioned Crank-Nicolson step. At step size 1 it is an independence sampler."""
        scores, log_weights = self.scores[rows], self.log_weights[rows]
        noise = self.proposal.to_noise(rows, scores)
        # Occasional short steps move particles in regions that the proposal fits badly.
        step = (self.step_size[rows] * np.where(self._draw_uniform(rows, rng) < 0.1, 0.25, 1))[:, None]
        new_noise = np.sqrt(1 - step**2) * noise + step * self._draw_normal(rows, rng)
        new_scores = self.proposal.to_scores(rows, new_noise)
        new_log_weights = self.target.select_rows(rows).compute_log_weights(new_scores)
        log_ratio = self._compute_log_target_ratio(rows, new_noise, new_scores, new_log_weights)
        log_ratio -= self._compute_log_target_ratio(rows, noise, scores, log_weights)
        is_accepted = np.log(self._draw_uniform(rows, rng)) < log_ratio
        self.scores[rows] = np.where(is_accepted[:, None], new_scores, scores)
        self.log_weights[rows] = np.where(is_accepted, new_log_weights, log_weights)
        rate_error = is_accepted.mean(axis=-1, keepdims=True) - _TARGET_ACCEPTANCE_RATE
        self.step_size[rows] = np.minimum(self.step_size[rows] * np.exp(2 * rate_error), 1)

    def _resample_particles(self, rows: IntArray, log_weights: FloatArray, rng: np.random.Generator) -> None:
        ancestors = resample_systematically(log_weights, self.particle_count, rng, shares_offset=True)
        self.scores[rows] = np.take_along_axis(self.scores[rows], ancestors[:, None], -1)
        self.log_weights[rows] = np.take_along_axis(self.log_weights[rows], ancestors, -1)

    def _stack_monitored_values(self, rows: IntArray) -> FloatArray:
        """Return the values that must decorrelate: each score, and the log-weight."""
        return np.concatenate([self.scores[rows], self.log_weights[rows, None]], axis=1)

    def _draw_normal(self, rows: IntArray, rng: np.random.Generator) -> FloatArray:
        row_count = 1 if self.common_random_numbers else rows.size
        return rng.standard_normal((row_count, self.target.latent_count, self.particle_count))

    def _draw_uniform(self, rows: IntArray, rng: np.random.Generator) -> FloatArray:
        return rng.random((1 if self.common_random_numbers else rows.size, self.particle_count))


def choose_particle_count(target: SequentialImportanceSampler) -> int:
    """Return enough particles to estimate the covariance of the latent draws."""
    return max(256, 64 * target.latent_count)


def _compute_log_potential(scores: FloatArray, log_weights: FloatArray, scale: FloatOrArray) -> FloatArray:
    """Compute the log of the target's density over a normal one with this `scale`, up to a constant."""
    return log_weights - (scores**2).sum(axis=1) * (1 - scale**-2) / 2


def _estimate_log_mass(scores: FloatArray, log_weights: FloatArray, scale: FloatOrArray) -> FloatArray:
    """Estimate the log of the particle count times the target's mass, from normal `scores` with this `scale`."""
    log_ratios = _compute_log_potential(scores, log_weights, scale) + scores.shape[1] * np.log(scale)
    return np.logaddexp.reduce(log_ratios, axis=-1)


def _find_temperature_increment(log_potential: FloatArray, max_increment: FloatArray) -> FloatArray:
    """Bisect for the largest exponent whose effective sample size is half the count of positive weights."""
    min_size = _count_positive_weights(log_potential) / 2
    low, high = np.full(max_increment.shape, -40.0), np.zeros(max_increment.shape)
    for _ in range(10):
        middle = (low + high) / 2
        size = compute_effective_sample_size(log_potential * max_increment * np.exp(middle))
        is_sufficient = (size >= min_size)[:, None]
        low, high = np.where(is_sufficient, middle, low), np.where(is_sufficient, high, middle)
    return max_increment * np.exp(np.where(high == 0, 0, low))


def _count_positive_weights(log_weights: FloatArray) -> IntArray:
    return (log_weights > -np.inf).sum(axis=-1)


def _compute_correlation(a: FloatArray, b: FloatArray) -> FloatArray:
    """Correlate along the last axis, giving 0 for values that vary only by rounding."""
    a, b = a - a.mean(axis=-1, keepdims=True), b - b.mean(axis=-1, keepdims=True)
    return (a * b).mean(axis=-1) / (np.sqrt((a * a).mean(axis=-1) * (b * b).mean(axis=-1)) + 1e-18)
