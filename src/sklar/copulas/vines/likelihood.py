"""The likelihood of rows with discrete, censored or missing values under a vine."""

from collections.abc import Sequence

import numpy as np

from sklar.copulas.vines.recursion import VineColumn, compute_pair_log_ratios, iterate_edge_inputs
from sklar.copulas.vines.structure import Edge, group_edges_by_variable
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.elementary import logsumexp
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray

# A missing value is summed over these normal scores. The rule resolves correlations up to about 0.995.
_NODE_SCORES = np.linspace(-6, 6, 96)
_LOG_NODE_WEIGHTS = -(_NODE_SCORES**2) / 2 - np.log(np.exp(-(_NODE_SCORES**2) / 2).sum())


def sum_edge_log_ratios(trees: Sequence[Sequence[Edge]], data: FoldedIntervalData) -> FloatArray:
    """Sum the edges' terms of the recursion by differences, for `data` of shape (dim, rows)."""
    edge_inputs = iterate_edge_inputs(trees, split_columns(data))
    return np.asarray(sum(compute_pair_log_ratios(*inputs) for inputs in edge_inputs))


def compute_markov_tree_log_likelihood(
    tree: Sequence[Edge], order: Sequence[int], data: FoldedIntervalData
) -> FloatArray:
    """Sum out missing values by the sum-product algorithm, from the leaves to the root `order[0]`."""
    columns, total = split_columns(data), data.log_widths.sum(axis=0)
    missing = [np.zeros(total.size, bool) if c.observed is None else ~c.observed for c in columns]
    # For each missing value, the log-likelihood of its subtree at each quadrature node.
    messages = [np.zeros((_NODE_SCORES.size, np.count_nonzero(rows))) for rows in missing]
    nodes = VineColumn.from_points(normal_cdf(_NODE_SCORES)[:, None])
    for (edge,) in group_edges_by_variable(tree, order)[:0:-1]:
        parent, child = columns[edge.first], columns[edge.second]
        parent_missing, child_missing = missing[edge.first], missing[edge.second]
        parent_messages, child_messages = messages[edge.first], messages[edge.second]
        total += compute_pair_log_ratios(edge.copula, parent, child)
        if (rows := parent_missing & ~child_missing).any():
            parent_messages[:, rows[parent_missing]] += compute_pair_log_ratios(
                edge.copula, nodes, child[rows]
            )
        if (rows := child_missing & ~parent_missing).any():
            log_transitions = _compute_log_transitions(edge, parent[rows], nodes)
            total[rows] += logsumexp(log_transitions + child_messages[:, rows[child_missing]])
        if (rows := child_missing & parent_missing).any():
            transitions = np.exp(_compute_log_transitions(edge, nodes[:, 0], nodes))
            incoming = child_messages[:, rows[child_missing]]
            shift = np.nan_to_num(incoming.max(axis=0))
            parent_messages[:, rows[parent_missing]] += shift + np.log(
                transitions.T @ np.exp(incoming - shift)
            )
    root = order[0]
    total[missing[root]] += logsumexp(_LOG_NODE_WEIGHTS[:, None] + messages[root])
    return total


def split_columns(data: FoldedIntervalData) -> list[VineColumn]:
    """Split data of shape (dim, ...) into the inputs of the first tree."""
    return [VineColumn.from_intervals(data[j]) for j in range(len(data.upper))]


def _compute_log_transitions(edge: Edge, parent: VineColumn, nodes: VineColumn) -> FloatArray:
    """Compute the log-probability of each node (rows) given each value of the parent (columns)."""
    log_ratios = np.maximum(compute_pair_log_ratios(edge.copula, parent, nodes), -1e300)
    log_masses = log_ratios + _LOG_NODE_WEIGHTS[:, None]
    return log_masses - logsumexp(log_masses)
