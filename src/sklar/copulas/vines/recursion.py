"""The tree-by-tree recursion of a vine on exact, interval and missing observations.

An edge contributes the log-ratio of its pair's likelihood to the likelihood under independence. For intervals,
differences replace derivatives, as in Panagiotelis, Czado and Joe (2012). An edge contributes zero to a row in
which any of its conditioned or conditioning variables is missing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.copulas.vines.sequential import clip_conditional
from sklar.copulas.vines.structure import ConditionalKey, Edge
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.folded import ONE, ZERO, fold_pair
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import BoolArray, FloatArray

_MIN_THREADED_SIZE = 5000


@dataclass(frozen=True)
class VineColumn:
    """One input of a pair copula. Where `observed` is false, `data` holds a placeholder; None means all observed."""

    data: FoldedIntervalData
    observed: BoolArray | None = None

    @staticmethod
    def from_points(u: FloatArray, observed: BoolArray | None = None) -> VineColumn:
        """Wrap exact folded values, without clipping them."""
        return VineColumn(FoldedIntervalData(u, u), observed)

    @staticmethod
    def from_intervals(data: FoldedIntervalData) -> VineColumn:
        """Mask the missing values of `data`, and clip its exact values to the open unit interval."""
        if not data.has_intervals:
            return VineColumn.from_points(clip_conditional(data.upper))
        missing = data.is_missing
        column = VineColumn(data.replace_with_points(missing, 0.5), ~missing if missing.any() else None)
        return column.collapse_narrow_intervals()

    def collapse_narrow_intervals(self, relative_width: float = 1e-6) -> VineColumn:
        """Replace by its midpoint each interval of at most this width relative to its distance from 0 and 1.

        The error is of the order of `relative_width` squared.
        """
        if not self.data.has_intervals:
            return self
        midpoints = self.data.midpoints
        is_narrow = self.data.widths <= relative_width * np.abs(midpoints) + 1e-290
        midpoints = clip_conditional(midpoints)
        if is_narrow.all():
            return VineColumn.from_points(midpoints, self.observed)
        return VineColumn(self.data.replace_with_points(is_narrow, midpoints), self.observed)

    def __neg__(self) -> VineColumn:
        """Return the column of 1 - u."""
        return VineColumn(-self.data, self.observed)

    def __getitem__(self, index: Any) -> VineColumn:
        return VineColumn(self.data[index], None if self.observed is None else self.observed[index])


def intersect_observed(first: VineColumn, second: VineColumn) -> BoolArray | None:
    """Return the mask of rows in which both columns are observed, or None for all rows."""
    if first.observed is None or second.observed is None:
        return second.observed if first.observed is None else first.observed
    return first.observed & second.observed


def compute_pair_log_ratios(copula: Copula, first: VineColumn, second: VineColumn) -> FloatArray:
    """Compute each row's log-likelihood under a bivariate copula, relative to independence."""
    u, v = first.data, second.data
    if u.has_intervals or v.has_intervals:
        log_ratios = copula.folded.log_likelihood((u.lower, v.lower), (u.upper, v.upper), approximate=True)
        for data in (u, v):
            log_ratios = log_ratios - data.log_widths if data.has_intervals else log_ratios
    else:
        log_ratios = copula._logpdf(u.upper, v.upper)
    observed = intersect_observed(first, second)
    return log_ratios if observed is None else np.where(observed, log_ratios, 0.0)


def apply_h_function(copula: Copula, given: VineColumn, target: VineColumn) -> VineColumn:
    """Transform `target` by its conditional distribution function given the column `given`."""
    u, v, observed = given.data, target.data, intersect_observed(given, target)
    if isinstance(copula, Independence):
        return VineColumn(v, observed)
    if not u.has_intervals and not v.has_intervals:
        return VineColumn.from_points(clip_conditional(copula._h(u.upper, v.upper)), observed)
    lower, upper = (copula.folded.h(u.upper, bound) for bound in (v.lower, v.upper))
    if u.has_intervals:
        bounds = [ZERO, v.lower, v.upper, ONE]
        mass_below, mass_within, mass_above = (
            copula.folded.volume([u.lower, bounds[k]], [u.upper, bounds[k + 1]]) for k in range(3)
        )
        total = mass_below + mass_within + mass_above
        lower = np.where(total > 0, fold_pair(mass_below, mass_within + mass_above) / total, lower)
        upper = np.where(total > 0, fold_pair(mass_below + mass_within, mass_above) / total, upper)
    return VineColumn(FoldedIntervalData(lower, upper), observed).collapse_narrow_intervals()


class TreeInputs:
    """The conditional pseudo-observations available to the edges of one tree, each computed on first use."""

    def __init__(
        self,
        computed: dict[ConditionalKey, VineColumn],
        pending: dict[ConditionalKey, tuple[Copula, VineColumn, VineColumn]],
    ) -> None:
        self._computed, self._pending = computed, pending

    @classmethod
    def from_columns(cls, columns: Iterable[VineColumn]) -> Self:
        """Create the inputs of the first tree."""
        return cls({(j, 0): column for j, column in enumerate(columns)}, {})

    def __getitem__(self, key: ConditionalKey) -> VineColumn:
        if key not in self._computed:
            self._computed[key] = apply_h_function(*self._pending.pop(key))
        return self._computed[key]

    @property
    def conditional_keys(self) -> list[ConditionalKey]:
        """The keys of all available inputs, sorted."""
        return sorted([*self._computed, *self._pending])

    def precompute(self, keys: Sequence[ConditionalKey]) -> None:
        """Compute these inputs in threads, if the columns are long enough to benefit."""
        if self._pending and next(iter(self._pending.values()))[1].data.upper.size > _MIN_THREADED_SIZE:
            map_in_threads(np.errstate(all="ignore")(self.__getitem__), keys)

    def get_edge_inputs(self, edge: Edge) -> tuple[VineColumn, VineColumn]:
        """Return the two arguments of an edge's copula."""
        first, second = edge.inputs
        return self[first], self[second]

    def propagate_through(self, tree: Iterable[Edge]) -> TreeInputs:
        """Return the inputs of the tree after `tree`."""
        directed_edges = [directed for edge in tree for directed in (edge, edge.reversed)]
        return TreeInputs({}, {e.output: (e.copula, *self.get_edge_inputs(e)) for e in directed_edges})


def iterate_edge_inputs(
    trees: Sequence[Sequence[Edge]], columns: Iterable[VineColumn]
) -> Iterator[tuple[Copula, VineColumn, VineColumn]]:
    """Yield each edge's copula and its two arguments, tree by tree."""
    inputs = TreeInputs.from_columns(columns)
    for tree in trees:
        for edge in tree:
            yield edge.copula, *inputs.get_edge_inputs(edge)
        inputs = inputs.propagate_through(tree)
