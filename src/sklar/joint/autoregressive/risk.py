"""Risk measures of a network's columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.core.frames import Frame
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive import queries
from sklar.joint.autoregressive.evidence import Evidence, EvidenceParser
from sklar.joint.autoregressive.importance import Particles
from sklar.joint.autoregressive.probability import estimate_probability
from sklar.joint.losses import ColumnWeights, Loss, LossFunction, WeightedSum, parse_loss
from sklar.joint.risk import Risk
from sklar.joint.risk_simulation import simulate_risk
from sklar.joint.row_samplers import TailEvents
from sklar.margins import Margin
from sklar.numerics.types import FloatArray, Seed


@dataclass(frozen=True)
class NetworkRowSampler:
    """The `RowSampler` of a network. Columns are indexed by their position in `parser.names`."""

    parser: EvidenceParser
    condition: Evidence

    @property
    def margins(self) -> list[Margin]:
        """The margin of each column."""
        return [
            self.parser.network.variables[self.parser.get_index(name)].margin for name in self.parser.names
        ]

    @property
    def is_conditional(self) -> bool:
        """Whether the condition restricts any column."""
        return bool(self.condition)

    def get_range(self, column: int) -> tuple[float, float]:
        """Return the bounds that the condition sets on `column`."""
        interval = self.condition.get(self._get_index(column))
        return (-np.inf, np.inf) if interval is None else (float(interval.lower), float(interval.upper))

    def sample_columns(self, columns: Sequence[int], n: int, rng: np.random.Generator) -> FloatArray:
        """Draw `n` rows."""
        _, (evidence,) = self.parser.stack_evidence(self.condition)
        indices = list(map(self._get_index, columns))
        return queries.sample_rows(self.parser.network, evidence, indices, n, rng, True)[0]

    def sample_events(
        self, columns: Sequence[int], n: int, rng: np.random.Generator, events: TailEvents
    ) -> tuple[FloatArray, FloatArray]:
        """Draw `n` weighted particles in each event."""
        bounds = IntervalData(*events.intersect_range(*self.get_range(events.column)))
        _, (evidence,) = self.parser.stack_evidence(self.condition | {self._get_index(events.column): bounds})

        def stack_weights(particles: Particles) -> FloatArray:
            return np.stack([*particles.values, particles.weights], axis=1)

        indices = list(map(self._get_index, columns))
        stacked = queries.reduce_particles(stack_weights, self.parser.network, evidence, indices, n, rng)
        return stacked[:, :-1].swapaxes(0, 1), stacked[:, -1]

    def compute_probabilities(self, events: TailEvents) -> FloatArray:
        """Estimate the probability of each event, under the condition."""
        lower, upper = (
            {self._get_index(events.column): end} for end in events.intersect_range(-np.inf, np.inf)
        )
        return estimate_probability(self.parser, lower, upper, {}, self.condition)

    def _get_index(self, column: int) -> int:
        return self.parser.get_index(self.parser.names[column])


def estimate_risk(
    parser: EvidenceParser,
    weights: ColumnWeights | None,
    loss: LossFunction | None,
    level: ArrayLike,
    given: Mapping[Any, Any] | None,
    n: int | None,
    rng: Seed,
    format_output: Callable[[Frame], Frame],
    totals_only: bool = False,
) -> Risk:
    """Estimate the risk measures. `format_output` converts decoded rows for `loss`. See `TableModel.risk`."""
    condition = parser.parse_given(given)
    if parser.stack_evidence(condition)[0]:
        raise ValueError("risk takes one condition: loop over the arrays in given.")

    def decode_rows(values: FloatArray) -> Frame:
        return format_output(parser.schema.decode(dict(zip(parser.names, values, strict=True))))

    parsed = (
        _parse_weighted_sum(parser, weights)
        if loss is None
        else parse_loss(parser.resolver, weights, loss, decode_rows)
    )
    return simulate_risk(NetworkRowSampler(parser, condition), parsed, level, n, rng, totals_only)


def _parse_weighted_sum(parser: EvidenceParser, weights: ColumnWeights | None) -> Loss:
    """Validate `weights`, whose positions count only the columns of numbers."""
    names = tuple(name for name in parser.names if parser.schema[name].is_number)
    if isinstance(weights, Mapping) and (
        invalid := set(weights).intersection(parser.names).difference(names)
    ):
        raise ValueError(f"weights names {invalid.pop()!r}, which does not hold numbers.")
    parsed = WeightedSum.from_weights(ColumnResolver(len(names), names), weights)
    positions = map(parser.names.index, parsed.names)
    return replace(parsed, weights=dict(zip(positions, parsed.weights.values(), strict=True)))
