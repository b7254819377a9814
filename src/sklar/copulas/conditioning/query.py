"""Conditional samples, quantiles and probabilities on the data scale, for a copula with or without margins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.conditioning.condition import (
    ColumnMargin,
    Condition,
    ImpossibleCondition,
    UniformMargin,
    broadcast_arguments,
    fold_range,
    validate_element_count,
)
from sklar.copulas.conditioning.probability import require_possible
from sklar.copulas.conditioning.quantiles import compute_folded_quantiles
from sklar.copulas.conditioning.sampling import sample_columns
from sklar.copulas.evaluation import evaluate_in_blocks, flatten_batch, stack_columns
from sklar.copulas.protocols import Conditionable
from sklar.core.intervals import FoldedIntervalData
from sklar.core.validation import validate_sample_size
from sklar.numerics.types import Array, FloatArray, Seed


@dataclass(frozen=True)
class ConditionalQuery:
    """A copula with the margin and the name of each column."""

    copula: Conditionable
    margins: Sequence[ColumnMargin]
    resolver: ColumnResolver

    @classmethod
    def from_copula(cls, copula: Conditionable) -> Self:
        """Use uniform margins and unnamed columns."""
        return cls(copula, [UniformMargin()] * copula.dim, ColumnResolver(copula.dim))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the parameters of the copula and the margins broadcast to."""
        return np.broadcast_shapes(self.copula.batch_shape, *{margin.batch_shape for margin in self.margins})

    def parse_given(self, given: object) -> Condition:
        """Parse and validate a user's `given`."""
        return self._validate_fixed_count(Condition.from_given(given, self.resolver, self.margins))

    def parse_incomplete_rows(self, x: FloatArray) -> Condition:
        """Convert each row of `x` to a validated condition on its values that are not NaN."""
        return self._validate_fixed_count(Condition.from_rows(x, self.resolver, self.margins))

    def flatten_condition(
        self, condition: Condition
    ) -> tuple[tuple[int, ...], Conditionable, FloatArray, FloatArray]:
        """Broadcast the condition and the batch. Return that shape, the flat copula, and bounds `(dim, rows)`."""
        arrays = [condition.lower[0], np.empty(self.batch_shape)]
        template = broadcast_arguments(arrays, "given and the parameters")[0]
        shape, copula, (_, *bounds) = flatten_batch(
            self.copula, [template, *condition.lower, *condition.upper]
        )
        return shape, copula, np.array(bounds[: copula.dim]), np.array(bounds[copula.dim :])

    def sample_folded(
        self, n: int, rng: Seed, quasi: bool, condition: Condition, columns: Sequence[int]
    ) -> FloatArray:
        """Draw `columns` on the copula scale, with shape `(len(columns), n, *shape)`."""
        shape, copula, lower, upper = self.flatten_condition(condition)
        n = validate_sample_size(n, math.prod(shape) * copula.dim)
        with np.errstate(all="ignore"):
            u = sample_columns(copula, lower, upper, columns, n, np.random.default_rng(rng), quasi)
        require_possible(~np.isnan(u[0]))
        return u.swapaxes(1, 2).reshape(len(columns), n, *shape)

    def sample(self, n: int, rng: Seed, quasi: bool, given: object) -> FloatArray:
        """Draw rows of shape `(n, *shape, dim)`."""
        condition = self.parse_given(given)
        columns = self.sample_folded(n, rng, quasi, condition, range(self.resolver.dim))
        for j, margin in enumerate(self.margins):
            columns[j] = condition.to_data_scale(j, margin, columns[j])
        return np.moveaxis(columns, 0, -1)

    def compute_quantiles(
        self, w: FloatArray, condition: Condition, columns: list[int], n: int
    ) -> dict[int, FloatArray]:
        """Compute quantiles of shape `(len(w), *shape)` at folded levels `w`, from `n` draws if not exactly."""
        shape, copula, lower, upper = self.flatten_condition(condition)
        validate_element_count(math.prod(shape) * len(columns) * w.size, "the levels and given")
        with np.errstate(all="ignore"):
            u = compute_folded_quantiles(copula, lower, upper, columns, w, n)
        require_possible(~np.isnan(u))
        folded = u.swapaxes(1, 2).reshape(len(columns), w.size, *shape)
        return {
            j: condition.to_data_scale(j, self.margins[j], column)
            for j, column in zip(columns, folded, strict=True)
        }

    def probability(self, lower: object, upper: object, given: object) -> FloatArray:
        """Compute P(lower < X <= upper | given)."""
        condition = self.parse_given(given)
        lows = self.resolver.parse_partial_row(lower, "lower")
        highs = self.resolver.parse_partial_row(upper, "upper")
        arrays = [condition.lower[0], *lows.values(), *highs.values(), np.empty(self.batch_shape)]
        shape = broadcast_arguments(arrays, "lower, upper, given and the parameters")[0].shape
        columns = sorted({*lows, *highs, *condition.values, *condition.ranges}) or [0]
        validate_element_count(math.prod(shape) * len(columns), "lower, upper and given")
        sides = [
            self._intersect_side(j, lows.get(j, -np.inf), highs.get(j, np.inf), condition) for j in columns
        ]
        low, high, is_compatible = (
            np.moveaxis(stack_columns(part), 0, -1) for part in zip(*sides, strict=True)
        )
        copula = self.copula.marginal(columns)
        if condition.values or condition.ranges:
            bounds = [np.moveaxis(bound[columns], 0, -1) for bound in (condition.lower, condition.upper)]
            result = evaluate_in_blocks(copula, _compute_conditional_block, [low, high, *bounds])
            result = result * is_compatible.all(axis=-1)
        else:
            result = evaluate_in_blocks(copula, _compute_unconditional_block, [low, high])
        return np.broadcast_to(result, shape).copy()[()]

    def _intersect_side(
        self, j: int, low: Any, high: Any, condition: Condition
    ) -> tuple[Array, Array, Array]:
        """Intersect (low, high] with the constraint on column `j`.

        Returns the folded bounds, and a mask that is false where a given value lies outside (low, high].
        """
        if np.any(low > high):
            raise ValueError(f"lower exceeds upper for {self.resolver.format_label(j)}: swap them.")
        if j in condition.values:
            value = condition.values[j]
            return condition.lower[j], condition.upper[j], (low < value) & (value <= high)
        if j in condition.ranges:
            interval = condition.ranges[j]
            low, high = (np.clip(bound, interval.lower, interval.upper) for bound in (low, high))
        return *fold_range(self.margins[j], low, high), np.array(True)

    def _validate_fixed_count(self, condition: Condition) -> Condition:
        """Reject exact values in several columns if the copula has no density to weight them by."""
        if not self.copula.has_density and (condition.intervals.is_exact.sum(axis=0) > 1).any():
            raise ImpossibleCondition(
                f"{self.copula!r} has no density, so given can fix the value of only one column: "
                "pass ranges for the others."
            )
        return condition


def _compute_unconditional_block(copula: Conditionable, lower: FloatArray, upper: FloatArray) -> FloatArray:
    return copula.folded.volume(np.moveaxis(lower, -1, 0), np.moveaxis(upper, -1, 0))


def _compute_conditional_block(copula: Conditionable, *bounds: FloatArray) -> FloatArray:
    """Take the lower and upper bounds of the box, then those of the condition, each of shape `(..., dim)`."""
    shape, members, flat = flatten_batch(copula, [column for b in bounds for column in np.moveaxis(b, -1, 0)])
    box, condition = (FoldedIntervalData(*pair) for pair in np.reshape(flat, (2, 2, copula.dim, -1)))
    return members._compute_conditional_volume(box, condition).reshape(shape)
