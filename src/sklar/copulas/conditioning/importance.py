"""Sequential importance sampling of a copula conditioned on point and interval constraints.

A particle visits the columns in a sampling order. It sets each fixed column, and draws every other within its
bounds. Its weight is the product of the conditional densities of the fixed columns and the conditional probabilities
of the bounded ones. The weighted particles have the conditional distribution, and their mean weight is the
likelihood of the condition.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklar.copulas.evaluation import group_rows_by_pattern, index_batch, move_off_boundary
from sklar.copulas.protocols import Conditionable, SequentialConditional
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.elementary import log
from sklar.numerics.folded import interpolate_folded, subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class SequentialImportanceSampler:
    """A sampler for rows with the same fixed and bounded columns. The bounds have shape `(dim, rows, 1)`."""

    copula: Conditionable
    lower: FloatArray
    upper: FloatArray
    order: list[int]
    fixed: frozenset[int]
    bounded: frozenset[int]

    @property
    def row_count(self) -> int:
        """The number of conditions."""
        return self.lower.shape[1]

    @cached_property
    def weighted_step_count(self) -> int:
        """The number of steps up to the last constrained column. Later steps do not change the weight."""
        constrained = self.fixed | self.bounded
        return max((step + 1 for step, column in enumerate(self.order) if column in constrained), default=0)

    @property
    def latent_count(self) -> int:
        """The number of draws that the weight depends on. With none, every particle is an exact sample."""
        return sum(column not in self.fixed for column in self.order[: max(self.weighted_step_count - 1, 0)])

    @cached_property
    def particle_cost(self) -> int:
        """The approximate number of pair copulas evaluated for one weight."""
        depth = 1 + len(self.copula.get_components()) // self.copula.dim
        return self.weighted_step_count * (2 + min(depth, self.weighted_step_count // 2))

    def select_rows(self, rows: IntArray | BoolArray | slice) -> SequentialImportanceSampler:
        """Return the sampler for a subset of the rows."""
        copula = index_batch(self.copula, rows)
        return replace(self, copula=copula, lower=self.lower[:, rows], upper=self.upper[:, rows])

    def split_rows(self, particle_count: int) -> Iterator[tuple[slice, SequentialImportanceSampler]]:
        """Yield blocks of rows and their samplers, sized for `particle_count` particles per row."""
        blocks = split_into_blocks((self.row_count,), 4 * particle_count)
        return ((rows, self.select_rows(rows)) for (rows,) in blocks)

    def propagate_particles(
        self, uniforms: Iterable[FloatArray], step_count: int
    ) -> tuple[dict[int, FloatArray], FloatArray]:
        """Return the columns of the first steps, and the log-weight. Each draw consumes one folded uniform."""
        conditional, remaining = self.copula._create_sequential_conditional(self.order), iter(uniforms)
        columns, log_weight = {}, np.zeros((self.row_count, 1))
        for column in self.order[:step_count]:
            low, high = self.lower[column], self.upper[column]
            if column in self.fixed:
                columns[column] = high
                log_weight = log_weight + conditional.condition_on_value(move_off_boundary(high))
                continue
            uniform = next(remaining, None)
            if column in self.bounded:
                levels = transform_interval(conditional, low, high)
                log_weight = log_weight + compute_log_masses(levels)
                if uniform is not None:
                    columns[column] = clip_to_interval(
                        condition_within(conditional, levels, uniform), low, high
                    )
            elif uniform is not None:
                columns[column] = conditional.condition_on_quantile(move_off_boundary(uniform))
        return columns, np.fmax(log_weight, -np.inf)

    def compute_log_weights(self, scores: FloatArray) -> FloatArray:
        """Weight the particles whose latent draws have the normal `scores`, of shape `(rows, latent, n)`."""
        log_weight = self.propagate_particles(normal_cdf(scores).swapaxes(0, 1), self.weighted_step_count)[1]
        return np.broadcast_to(log_weight, (self.row_count, scores.shape[-1])).copy()

    def weight_points(self, points: FloatArray) -> FloatArray:
        """Compute each row's log-weights at the same folded uniforms, of shape `(latent, n)`."""
        log_weights = self.propagate_particles(points[:, None], self.weighted_step_count)[1]
        return np.broadcast_to(log_weights, (self.row_count, points.shape[1]))

    def compute_log_weight_bound(self) -> FloatArray:
        """Return an upper bound of the log-weights. It is infinite if a fixed column follows a draw."""
        if not self.fixed.issuperset(self.order[: len(self.fixed)]):
            return np.full((self.row_count, 1), np.inf)
        return self.propagate_particles([], min(len(self.fixed) + 1, self.weighted_step_count))[1]


def transform_interval(
    conditional: SequentialConditional, low: FloatArray, high: FloatArray
) -> FoldedIntervalData:
    """Evaluate the next column's conditional distribution function at both bounds."""
    return FoldedIntervalData(*(conditional.h(bound) if bound.any() else bound for bound in (low, high)))


def compute_log_masses(levels: FoldedIntervalData) -> FloatArray:
    """Compute the log-probability of a result of `transform_interval`."""
    return log(np.maximum(levels.widths, 0))


def condition_within(
    conditional: SequentialConditional, levels: FoldedIntervalData, uniform: FloatArray
) -> FloatArray:
    """Draw the next column within a result of `transform_interval`, and condition on that draw."""
    return conditional.condition_on_quantile(
        move_off_boundary(interpolate_folded(levels.lower, levels.upper, uniform))
    )


def create_importance_samplers(
    copula: Conditionable, lower: FloatArray, upper: FloatArray
) -> Iterator[tuple[IntArray, SequentialImportanceSampler]]:
    """Yield rows and a sampler for each constraint pattern. Bounds have shape `(dim, rows)`; the batch is flat."""
    widths = subtract_folded(upper, lower)
    for rows, fixed, bounded in group_rows_by_constraints(lower, upper):
        narrowest_first = sorted(bounded, key=lambda column: np.log(widths[column, rows]).mean())
        members = index_batch(copula, rows[:, None])
        order = members._get_sampling_order(fixed + narrowest_first)
        bounds = lower[:, rows, None], upper[:, rows, None]
        yield rows, SequentialImportanceSampler(members, *bounds, order, frozenset(fixed), frozenset(bounded))


def group_rows_by_constraints(
    lower: FloatArray, upper: FloatArray
) -> Iterator[tuple[IntArray, list[int], list[int]]]:
    """Yield the rows, the fixed columns and the bounded columns of each constraint pattern."""
    is_fixed = subtract_folded(upper, lower) == 0
    is_bounded = ~is_fixed & ((lower != 0) | (upper != 0))
    dim, all_rows = len(lower), np.arange(lower.shape[1])
    for flagged, rows in group_rows_by_pattern(
        np.vstack([is_fixed, is_bounded]), np.ones(all_rows.size, bool)
    ):
        yield all_rows[rows], [j for j in flagged if j < dim], [j - dim for j in flagged if j >= dim]


def find_constrained_columns(lower: FloatArray, upper: FloatArray) -> list[int]:
    """Return the columns that are fixed or bounded in any row."""
    return np.flatnonzero(~FoldedIntervalData(lower, upper).is_missing.all(axis=1)).tolist()


def clip_to_interval(u: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    """Move a folded draw that rounding put outside (low, high] back into it."""
    u = np.where(subtract_folded(u, high) > 0, high, u)
    return np.where(subtract_folded(u, low) > 0, u, interpolate_folded(low, high, 1e-6))
