"""The edges of each tree: given, or selected greedily (Dißmann, Brechmann, Czado and Kurowicka 2013)."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sklar.copulas.vines.recursion import TreeInputs, VineColumn
from sklar.copulas.vines.vine import Vine
from sklar.inference.observations import get_subsample_index
from sklar.inference.parameter_vectors import to_symmetric_matrix
from sklar.inference.vines.graphs import (
    EdgeList,
    find_maximum_spanning_path,
    find_maximum_spanning_star,
    find_maximum_spanning_tree,
)
from sklar.inference.vines.pair_selection import PairCopulaSelector
from sklar.numerics.folded import below
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.ranks import compute_kendall_matrix
from sklar.numerics.types import FloatArray, IntArray

#: An edge without its copula: two columns, and the bit mask of its conditioning set.
type EdgeKey = tuple[int, int, int]
type EdgeWeightFunction = Callable[[Sequence[VineColumn], PairCopulaSelector], FloatArray]

_MAX_ROW_COUNT = 100_000  # enough to resolve any difference between edge weights that affects the fit
_INFORMATION_POINT_COUNT = 1024


class StructureRule(Protocol):
    """A rule that gives each tree's edges."""

    def select_edges(self, inputs: TreeInputs, index: int, selector: PairCopulaSelector) -> list[EdgeKey]:
        """Return the edges of the tree at `index`, from 0, whose inputs are `inputs`."""


@dataclass(frozen=True)
class FixedStructure:
    """The trees of a given vine."""

    vine: Vine

    def select_edges(self, inputs: TreeInputs, index: int, selector: PairCopulaSelector) -> list[EdgeKey]:
        """Return the edges of the vine's tree at `index`."""
        return [(edge.first, edge.second, edge.mask) for edge in self.vine.tiers[index]]


@dataclass(frozen=True)
class GreedyStructure:
    """Trees of maximum weight. `offsets[i, j]`, times the greatest weight, is added to that of columns i and j."""

    find_spanning_edges: Callable[[FloatArray], EdgeList]
    compute_weights: EdgeWeightFunction
    offsets: FloatArray | None = None

    def select_edges(self, inputs: TreeInputs, index: int, selector: PairCopulaSelector) -> list[EdgeKey]:
        """Span each group of inputs with a common conditioning set, since only those can be joined."""
        groups = defaultdict(list)
        for column, mask in inputs.conditional_keys:
            groups[mask].append(column)
        inputs.precompute(
            [(column, mask) for mask, group in groups.items() if len(group) > 1 for column in group]
        )
        keys = []
        for mask, group in groups.items():
            edges = [(0, 1)][: len(group) - 1]
            if len(group) > 2:
                weights = self.compute_weights([inputs[column, mask] for column in group], selector)
                if self.offsets is not None:
                    weights = weights + np.abs(np.triu(weights, 1)).max() * self.offsets[np.ix_(group, group)]
                edges = self.find_spanning_edges(weights)
            keys += [(group[a], group[b], mask) for a, b in edges]
        return keys


def _compute_tau_weights(columns: Sequence[VineColumn], selector: PairCopulaSelector) -> FloatArray:
    """Compute |tau|, times the square root of each pair's sample size if values are missing."""
    table, weights = _sample_midpoints(columns, selector.weights)
    tau, is_observed = np.abs(np.nan_to_num(compute_kendall_matrix(table, weights))), ~np.isnan(table)
    return tau if is_observed.all() else tau * np.sqrt((is_observed.T * weights) @ is_observed)


def _compute_rho_weights(columns: Sequence[VineColumn], selector: PairCopulaSelector) -> FloatArray:
    """Compute the absolute correlation of the probabilities, times the square root of each pair's sample size."""
    table, weights = _sample_midpoints(columns, selector.weights)
    is_observed, centered = ~np.isnan(table), np.nan_to_num(table - 0.5)
    squares = (centered.T**2 * weights) @ is_observed
    rho = np.nan_to_num((centered.T * weights) @ centered / np.sqrt(squares * squares.T))
    return np.abs(rho) * np.sqrt((is_observed.T * weights) @ is_observed)


def _compute_loglik_weights(columns: Sequence[VineColumn], selector: PairCopulaSelector) -> FloatArray:
    """Compute the log-likelihood of each pair's selected copula."""
    estimates = selector.select_copulas(list(itertools.combinations(columns, 2)))
    logliks = [estimate.score + selector.penalty * estimate.degrees_of_freedom for estimate in estimates]
    return to_symmetric_matrix(np.nan_to_num(logliks, neginf=0), len(columns))


def _compute_information_weights(columns: Sequence[VineColumn], selector: PairCopulaSelector) -> FloatArray:
    """Compute each pair's histogram mutual information times its sample size, minus its mean under independence."""
    table, weights = _sample_midpoints(columns, selector.weights)
    bins = int(np.clip(round(len(table) ** (1 / 3)), 2, 16))
    codes = np.nan_to_num(np.minimum(table.T * bins, bins - 1), nan=bins).astype(int)

    def compute_information(x: IntArray, y: IntArray) -> float:
        counts = np.bincount(x * (bins + 1) + y, weights, (bins + 1) ** 2).reshape(bins + 1, -1)[:-1, :-1]
        x_counts, y_counts, is_occupied = counts.sum(axis=1), counts.sum(axis=0), counts > 0
        ratios = counts[is_occupied] * x_counts.sum() / np.outer(x_counts, y_counts)[is_occupied]
        bias = (np.count_nonzero(x_counts) - 1) * (np.count_nonzero(y_counts) - 1) / 2
        return float(counts[is_occupied] @ np.log(ratios) - bias)

    return to_symmetric_matrix(
        [compute_information(x, y) for x, y in itertools.combinations(codes, 2)], len(columns)
    )


def _compute_copula_information_weights(
    columns: Sequence[VineColumn], selector: PairCopulaSelector
) -> FloatArray:
    """Compute the mutual information of each pair's selected copula: its mean log-density under itself."""
    estimates = selector.select_copulas(list(itertools.combinations(columns, 2)))
    points = below(sample_sobol(_INFORMATION_POINT_COUNT, 2, 0)).T
    copulas = (estimate.create_copula() for estimate in estimates)
    information = [np.ma.masked_invalid(c.logpdf(c.inverse_rosenblatt(points))).mean() for c in copulas]
    return to_symmetric_matrix(information, len(columns))


def _sample_midpoints(columns: Sequence[VineColumn], weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a subsample of the midpoints as `(rows, columns)`, with NaN for missing values, and its weights."""
    rows, midpoints = get_subsample_index(weights.size, _MAX_ROW_COUNT), []
    for sample in (column[rows] for column in columns):
        values = below(sample.data.midpoints)
        midpoints.append(values if sample.observed is None else np.where(sample.observed, values, np.nan))
    return np.transpose(midpoints), weights[rows]


SPANNING_FUNCTIONS = {
    "regular": find_maximum_spanning_tree,
    "c": find_maximum_spanning_star,
    "d": find_maximum_spanning_path,
}
EDGE_WEIGHT_FUNCTIONS: dict[str, EdgeWeightFunction] = {
    "tau": _compute_tau_weights,
    "rho": _compute_rho_weights,
    "loglik": _compute_loglik_weights,
    "information": _compute_information_weights,
    "copula-information": _compute_copula_information_weights,
}
