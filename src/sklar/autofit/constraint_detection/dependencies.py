"""The choice of dependent columns: each has one rule, and no column depends on itself."""

import heapq
from collections.abc import Callable, Hashable, Iterable
from itertools import count

import numpy as np

from sklar.autofit.constraint_detection.table import Candidate, Function, SearchTable
from sklar.numerics.types import FloatArray
from sklar.schema.constraints.lattice import round_to_step
from sklar.schema.constraints.lookup import Lookup


class DependencyGraph:
    """An acyclic set of functions. A function that the others imply would close a cycle, so none is redundant."""

    def __init__(self, table: SearchTable) -> None:
        self._table = table
        #: The rule of each dependent column.
        self.functions: dict[Hashable, Function] = {}
        self._is_ancestor = np.eye(len(table.names), dtype=bool)

    def can_add(self, output: int, inputs: Iterable[int]) -> bool:
        """Test whether `output` has no rule yet, and none of `inputs` depends on it."""
        return (
            self._table.names[output] not in self.functions
            and not self._is_ancestor[output, list(inputs)].any()
        )

    def add_function(self, rule: Function) -> None:
        """Add a rule for which `can_add` holds."""
        output, *inputs = (self._table.indices[name] for name in rule.columns)
        self._is_ancestor |= np.outer(self._is_ancestor[:, inputs].any(axis=1), self._is_ancestor[output])
        self.functions[rule.output] = rule

    def add_candidates(
        self, candidates: Iterable[Candidate], is_excluded: Callable[[Candidate], bool]
    ) -> None:
        """Confirm and add candidates in order of rank, replacing those that would close a cycle."""
        sequence = count()
        queue = [(candidate.rank, next(sequence), candidate) for candidate in candidates]
        heapq.heapify(queue)
        while queue:
            candidate = heapq.heappop(queue)[-1]
            if self._table.names[candidate.output] in self.functions or is_excluded(candidate):
                continue
            if self.can_add(candidate.output, candidate.inputs):
                if rule := candidate.confirm():
                    self.add_function(rule)
            elif other := candidate.search_again(
                set(np.flatnonzero(self._is_ancestor[candidate.output]).tolist())
            ):
                heapq.heappush(queue, (other.rank, next(sequence), other))

    def simulate_rows(self) -> dict[Hashable, FloatArray]:
        """Return rows that obey the functions and are otherwise independent, and so obey what the functions imply."""
        values = dict(self._table.independent_sample)
        depths = self._is_ancestor.sum(axis=0)
        for name in sorted(self.functions, key=lambda name: depths[self._table.indices[name]]):
            rule = self.functions[name]
            result = rule.evaluate(values)
            values[name] = np.asarray(
                result if isinstance(rule, Lookup) else round_to_step(result, rule.step)
            )
        return values
