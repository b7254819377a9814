"""What risk simulation requires of a model, and its implementation for a copula with margins."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from sklar.copulas.conditioning.condition import ColumnMargin, Condition
from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.numerics.types import FloatArray


class TailEvents(NamedTuple):
    """The events that `column` is above each of `thresholds` if `sign` is 1, or at most each if it is -1."""

    column: int
    sign: int
    thresholds: FloatArray

    def intersect_range(self, low: Any, high: Any) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of each event within the range from `low` to `high`."""
        inside = np.clip(self.thresholds, low, high)
        low, high = np.broadcast_arrays(*((inside, high) if self.sign > 0 else (low, inside)))
        return low, high


class RowSampler(Protocol):
    """A model under one condition."""

    @property
    def margins(self) -> Sequence[ColumnMargin]:
        """The margin of each column."""

    @property
    def is_conditional(self) -> bool:
        """Whether the condition restricts any column."""

    def get_range(self, column: int) -> tuple[float, float]:
        """Return the bounds that the condition sets on `column`, which are equal for a value."""

    def sample_columns(self, columns: Sequence[int], n: int, rng: np.random.Generator) -> FloatArray:
        """Draw quasi-random values of shape `(len(columns), n)`."""

    def sample_events(
        self, columns: Sequence[int], n: int, rng: np.random.Generator, events: TailEvents
    ) -> tuple[FloatArray, FloatArray]:
        """Draw `n` rows in each event: values `(len(columns), events, n)`, and weights that sum to 1 by event."""

    def compute_probabilities(self, events: TailEvents) -> FloatArray:
        """Compute the probability of each event, under the condition."""


@dataclass(frozen=True)
class CopulaRowSampler:
    """The `RowSampler` of a copula with margins."""

    query: ConditionalQuery
    condition: Condition

    @classmethod
    def from_given(cls, query: ConditionalQuery, given: Mapping[Hashable, Any] | None) -> Self:
        """Parse a user's `given`, and reject a batch."""
        condition = query.parse_given(given)
        if query.flatten_condition(condition)[0]:
            raise ValueError(
                "risk takes one model and one condition: loop over arrays of parameters or values."
            )
        return cls(query, condition)

    @property
    def margins(self) -> Sequence[ColumnMargin]:
        """The margin of each column."""
        return self.query.margins

    @property
    def is_conditional(self) -> bool:
        """Whether the condition restricts any column."""
        return bool(self.condition.values or self.condition.ranges)

    def get_range(self, column: int) -> tuple[float, float]:
        """Return the bounds that the condition sets on `column`."""
        if (value := self.condition.values.get(column)) is not None:
            return float(value), float(value)
        interval = self.condition.ranges.get(column)
        return (-np.inf, np.inf) if interval is None else (float(interval.lower), float(interval.upper))

    def sample_columns(self, columns: Sequence[int], n: int, rng: np.random.Generator) -> FloatArray:
        """Draw `n` rows."""
        return self._sample(columns, n, rng, self.condition)

    def sample_events(
        self, columns: Sequence[int], n: int, rng: np.random.Generator, events: TailEvents
    ) -> tuple[FloatArray, FloatArray]:
        """Draw `n` equally weighted rows in each event."""
        bounds = events.intersect_range(*self.get_range(events.column))
        condition = self.query.parse_given(self._given | {self._get_name(events.column): bounds})
        values = self._sample(columns, n, rng, condition).swapaxes(1, 2)
        return values, np.full(values.shape[1:], 1 / n)

    def compute_probabilities(self, events: TailEvents) -> FloatArray:
        """Compute the probability of each event, under the condition."""
        lower, upper = (
            {self._get_name(events.column): end} for end in events.intersect_range(-np.inf, np.inf)
        )
        return self.query.probability(lower, upper, self._given)

    def _sample(
        self, columns: Sequence[int], n: int, rng: np.random.Generator, condition: Condition
    ) -> FloatArray:
        values = self.query.sample_folded(n, rng, True, condition, list(columns))
        for row, j in zip(values, columns, strict=True):
            row[...] = condition.to_data_scale(j, self.margins[j], row)
        return values

    @property
    def _given(self) -> dict[Hashable, Any]:
        values = {self._get_name(j): value for j, value in self.condition.values.items()}
        return values | {self._get_name(j): self.get_range(j) for j in self.condition.ranges}

    def _get_name(self, column: int) -> Hashable:
        return (self.query.resolver.names or range(self.query.resolver.dim))[column]
