"""The column-by-column recursion behind a vine's density, Rosenblatt transform and sampler."""

from collections.abc import Sequence
from math import copysign
from typing import NamedTuple

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.protocols import SequentialConditional
from sklar.copulas.vines.structure import ConditionalKey, Edge, group_edges_by_variable
from sklar.numerics.elementwise import elementwise
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatArray


class ConditioningEdge(NamedTuple):
    """An edge from an earlier column, the neighbour, to the current one. Outputs that nothing reads are None."""

    forward: Copula | None  # of (neighbour, current column); None for independence
    backward: Copula
    neighbor_input: ConditionalKey
    is_last_use: bool  # of `neighbor_input`
    column_output: ConditionalKey | None
    neighbor_output: ConditionalKey | None


class VariableStep(NamedTuple):
    """One column's edges to earlier columns, and its own key if a later step reads its value."""

    key: ConditionalKey | None
    edges: list[ConditioningEdge]


def plan_recursion(edges: Sequence[Edge], order: Sequence[int]) -> list[VariableStep]:
    """Plan one step per column. A backward liveness analysis finds unread results and each result's last use."""
    live_keys: set[ConditionalKey] = set()
    steps = []
    for column, group in zip(order[::-1], group_edges_by_variable(edges, order)[::-1], strict=True):
        planned = []
        for edge in group:
            source = edge.inputs[0]
            outputs = [key if key in live_keys else None for key in (edge.output, edge.reversed.output)]
            forward = None if edge.independent else edge.copula
            if forward or any(outputs):
                is_last_use = source not in live_keys
                planned.append(ConditioningEdge(forward, edge.reversed.copula, source, is_last_use, *outputs))
            if forward or outputs[1]:
                live_keys.add(source)
        steps.append(VariableStep((column, 0) if (column, 0) in live_keys else None, planned))
    return steps[::-1]


class VineConditional(SequentialConditional):
    """Conditions on the planned columns in turn. Values are folded, and broadcast against each other."""

    def __init__(self, steps: Sequence[VariableStep]) -> None:
        self._steps, self._position = steps, 0
        self._conditionals: dict[ConditionalKey, FloatArray] = {}

    def h(self, u: FloatArray) -> FloatArray:
        """Evaluate the next column's distribution function given the earlier columns."""
        return np.where(u == 0, u, self._apply_h_functions(u, self._current_edges)[-1])

    def logpdf(self, u: FloatArray) -> FloatArray:
        """Evaluate the next column's log-density given the earlier columns."""
        return self._sum_log_densities(self._apply_h_functions(u, self._current_edges[:-1]))

    def condition_on_value(self, u: FloatArray) -> FloatArray:
        """Condition on the next column being `u`, and return its conditional log-density."""
        edges = self._current_edges
        cdfs = self._apply_h_functions(u, edges if edges and edges[-1].column_output else edges[:-1])
        log_density = self._sum_log_densities(cdfs)
        self._finish_step(cdfs)
        return log_density

    def skip_column(self) -> None:
        """Advance without conditioning. No later step may have an edge to the skipped column."""
        self._position += 1

    def transform(self, u: FloatArray) -> FloatArray:
        """Condition on the next column being `u`, and return its conditional distribution function."""
        cdfs = self._apply_h_functions(u, self._current_edges)
        self._finish_step(cdfs)
        return np.where(u == 0, u, cdfs[-1])

    def condition_on_quantile(self, w: FloatArray) -> FloatArray:
        """Condition on the next column being its conditional `w`-quantile, and return that quantile."""
        cdfs = [u := clip_conditional(w)]
        for edge in reversed(self._current_edges):
            if edge.forward:
                u = clip_conditional(edge.forward._h_inverse(self._conditionals[edge.neighbor_input], u))
            cdfs.append(u)
        self._finish_step(cdfs[::-1])
        return u if np.all(w) else np.where(w == 0, w, u)

    @property
    def _current_edges(self) -> list[ConditioningEdge]:
        return self._steps[self._position].edges

    def _apply_h_functions(self, u: FloatArray, edges: list[ConditioningEdge]) -> list[FloatArray]:
        """List the column's distribution function given none of its neighbours, then one, two and so on."""
        cdfs = [u := clip_conditional(u)]
        for edge in edges:
            if edge.forward:
                u = clip_conditional(edge.forward._h(self._conditionals[edge.neighbor_input], u))
            cdfs.append(u)
        return cdfs

    def _sum_log_densities(self, cdfs: list[FloatArray]) -> FloatArray:
        log_density = np.zeros(cdfs[0].shape)
        for edge, cdf in zip(self._current_edges, cdfs, strict=False):
            if edge.forward:
                log_density = log_density + edge.forward._logpdf(self._conditionals[edge.neighbor_input], cdf)
        return log_density

    def _finish_step(self, cdfs: list[FloatArray]) -> None:
        """Store the results that later steps read, and release those that they do not."""
        conditionals, step = self._conditionals, self._steps[self._position]
        if step.key:
            conditionals[step.key] = cdfs[0]
        for k, edge in enumerate(step.edges):
            if edge.column_output:
                conditionals[edge.column_output] = cdfs[k + 1]
            if edge.neighbor_output:
                neighbor = conditionals[edge.neighbor_input]
                conditionals[edge.neighbor_output] = (
                    clip_conditional(edge.backward._h(cdfs[k], neighbor)) if edge.forward else neighbor
                )
            if edge.is_last_use:
                conditionals.pop(edge.neighbor_input, None)
        self._position += 1


@elementwise
def clip_conditional(u: float) -> float:
    """Apply `clip_to_interior` in one compiled pass. Conditional probabilities reach 0 and 1 by underflow."""
    return copysign(max(abs(u), MIN_PROBABILITY), u)
