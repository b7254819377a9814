"""Statistics of many conditional distributions from weighted particles, and the choice of their sampler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from sklar.copulas.conditioning.gaussian_proposal import (
    GaussianProposalSampler,
    WeightedRows,
    create_gaussian_samplers,
)
from sklar.copulas.conditioning.importance import (
    create_importance_samplers,
    find_constrained_columns,
    group_rows_by_constraints,
)
from sklar.copulas.conditioning.sampling import sample_columns
from sklar.copulas.evaluation import index_batch
from sklar.copulas.protocols import Capability, Conditionable
from sklar.numerics.folded import ONE, ZERO
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray, IntArray

#: Maps particles to statistics of shape `(columns, rows, statistics)`. It may draw from the generator.
type Reducer = Callable[[WeightedRows, np.random.Generator], FloatArray]

# Each pattern of constraints costs a sequential sampler milliseconds of set-up, however few rows share it.
_MAX_PATTERN_COUNT = 32


@runtime_checkable
class _Marginal(Protocol):
    """Some columns of a larger copula, such as those of a vine that form no sub-vine."""

    base: Conditionable
    columns: Sequence[int]


@dataclass(frozen=True)
class ConditionalParticles:
    """The distributions of `columns` under conditions whose folded bounds have shape `(dim, rows)`."""

    copula: Conditionable
    lower: FloatArray
    upper: FloatArray
    columns: list[int]

    @property
    def is_sequential(self) -> bool:
        """Whether to use the sequential sampler: if it needs no weights, or the Gaussian proposal does not apply."""
        copula, lower, upper, _ = self._select_copula()
        if (
            copula.batch_shape
            or not copula.has_density
            or Capability.EXACT_CONDITIONALS not in copula.capabilities
        ):
            return True
        if has_many_patterns(lower, upper):
            return False
        return not any(
            sampler.latent_count for _, sampler in create_importance_samplers(copula, lower, upper)
        )

    def reduce(
        self, reducer: Reducer, width: int, count: int, rng: np.random.Generator, quasi: bool
    ) -> FloatArray:
        """Compute `width` statistics from about `count` particles for each row. An impossible row is NaN."""
        result, rows = (
            np.full((len(self.columns), self.lower.shape[1], width), np.nan),
            np.arange(self.lower.shape[1]),
        )
        if rows.size and not self.is_sequential:
            copula, lower, upper, indices = self._select_copula()

            def reduce_block(job: tuple[GaussianProposalSampler, np.random.Generator]) -> IntArray:
                finished: list[IntArray] = [rows[:0]]
                with np.errstate(all="ignore"):
                    for particles in job[0].generate_particles(count, job[1], quasi):
                        result[:, particles.rows] = reducer(
                            particles._replace(u=particles.u[indices]), job[1]
                        )
                        finished.append(particles.rows)
                return np.concatenate(finished)

            samplers = list(create_gaussian_samplers(copula, lower, upper))
            finished = map_in_threads(reduce_block, zip(samplers, rng.spawn(len(samplers)), strict=True))
            rows = np.setdiff1d(rows, np.concatenate(finished))
        for (block,) in split_into_blocks(rows.shape, max(1, count // 8)) if rows.size else ():
            particles = self._sample_sequentially(rows[block], count, rng, quasi)
            if particles.rows.size:
                result[:, particles.rows] = reducer(particles, rng)
        return result

    def _sample_sequentially(
        self, rows: IntArray, count: int, rng: np.random.Generator, quasi: bool
    ) -> WeightedRows:
        """Draw unweighted particles for those of `rows` that are possible."""
        bounds = self.lower[:, rows], self.upper[:, rows]
        u = sample_columns(index_batch(self.copula, rows), *bounds, self.columns, count, rng, quasi)
        is_possible = ~np.isnan(u).any(axis=(0, 2))
        return WeightedRows(rows[is_possible], u[:, is_possible], np.zeros((is_possible.sum(), count)))

    def _select_copula(self) -> tuple[Conditionable, FloatArray, FloatArray, list[int]]:
        """Return the smallest copula with an explicit density, its bounds, and the indices of `columns` in it."""
        needed = sorted({*self.columns, *find_constrained_columns(self.lower, self.upper)})
        copula = self.copula if len(needed) == self.copula.dim else self.copula.marginal(needed)
        indices = list(range(len(needed)))
        if isinstance(copula, _Marginal):
            indices, copula = list(copula.columns), copula.base
        lower, upper = (np.full((copula.dim, self.lower.shape[1]), end) for end in (ZERO, ONE))
        lower[indices], upper[indices] = self.lower[needed], self.upper[needed]
        return copula, lower, upper, [indices[needed.index(column)] for column in self.columns]


def has_many_patterns(lower: FloatArray, upper: FloatArray) -> bool:
    """Return whether the rows differ too much in their constrained columns to be handled pattern by pattern."""
    return sum(1 for _ in group_rows_by_constraints(lower, upper)) > _MAX_PATTERN_COUNT
