"""The pattern of missing cells, given the complete row."""

from collections.abc import Hashable, Sequence

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.importance import SWEEP_SIZE
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.sweep import Sweep
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import Value, frozen

# Boosting never reaches a probability of exactly 0 or 1. Below this fraction of the column's overall rate, a
# probability counts as 0, so that structural gaps are reproduced exactly.
_NEGLIGIBLE_RATE_FRACTION = 0.02


@frozen
class MissingnessModel(Value):
    """Missing-at-random indicators, each given the other columns' values and the earlier indicators.

    Args:
        network: The columns, which are always given, followed by one indicator for each group of `incomplete`.
        incomplete: For each indicator, the names of the columns that are missing in exactly the same rows.
    """

    network: Network
    incomplete: Sequence[Sequence[Hashable]]

    def __post_init__(self) -> None:
        self._set_fields(incomplete=tuple(map(tuple, self.incomplete)))
        if not isinstance(self.network, Network) or not set().union(*self.incomplete) <= set(self.columns):
            raise ValueError("incomplete must name columns of network.")

    def __repr__(self) -> str:
        return f"MissingnessModel(incomplete={list(self.incomplete)})"

    @property
    def columns(self) -> Sequence[Hashable]:
        """The names of the columns on which the indicators may depend."""
        return self.network.names[: self.network.dim - len(self.incomplete)]

    def mask_values(self, values: FloatArray, names: Sequence[Hashable], rng: np.random.Generator) -> None:
        """Set cells of `values`, of shape `(columns, rows)`, to NaN in place. `names` labels its first axis."""
        network, column_count = self.network, len(self.columns)
        inputs = list(map(names.index, self.columns))
        rates = np.array([variable.margin.sf(0) for variable in network.variables[column_count:]])
        cutoffs = np.r_[np.zeros(column_count), _NEGLIGIBLE_RATE_FRACTION * np.minimum(rates, 1 - rates)]

        def draw_indicators(job: tuple[int, np.random.Generator]) -> BoolArray:
            given = values[inputs, job[0] : job[0] + SWEEP_SIZE]
            unknown = np.full((len(self.incomplete), given.shape[1]), np.inf)
            evidence = IntervalData(np.vstack([given, -unknown]), np.vstack([given, unknown]))
            uniforms = (job[1].uniform(cutoff, 1 - cutoff, given.shape[1]) for cutoff in cutoffs)
            return Sweep(network, evidence, 1).run(range(network.dim), uniforms).values[column_count:] > 0

        starts = range(0, values.shape[1], SWEEP_SIZE)
        masks = map_in_threads(draw_indicators, zip(starts, rng.spawn(len(starts)), strict=True))
        for start, mask in zip(starts, masks, strict=True):
            for group, is_missing in zip(self.incomplete, mask, strict=True):
                values[np.ix_(list(map(names.index, group)), start + np.flatnonzero(is_missing))] = np.nan
