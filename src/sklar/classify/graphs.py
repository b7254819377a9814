"""A class's dependence graph, as a table and as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.rotated import format_family_name
from sklar.copulas.vines.vine import Vine
from sklar.results import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_PLOTTED_PARTIAL_CORRELATION = 0.005


def build_edge_table(copula: Gaussian | Vine | None, names: Sequence[str]) -> Table:
    """Tabulate a vine's edges, or a Gaussian copula's pairs by decreasing absolute partial correlation."""
    if isinstance(copula, Vine):
        return copula.table(names)
    columns = ["first", "second", "correlation", "partial correlation"]
    if copula is None:
        return Table("Independent features", columns)
    rows = [
        [names[i], names[j], copula.corr[i, j], value] for i, j, value in _rank_partial_correlations(copula)
    ]
    return Table(f"Gaussian copula of {copula.dim} columns", columns, rows)


def plot_class_graph(
    copula: Gaussian | Vine | None, names: Sequence[str], label: str, ax: Axes | None
) -> Axes:
    """Plot a vine's first tree, or a Gaussian copula's strongest partial correlations."""
    from sklar.plots.graphs import GraphEdge, plot_circular_graph

    if copula is None:
        edges, description = [], "independent features"
    elif isinstance(copula, Gaussian):
        strongest = _rank_partial_correlations(copula)[: copula.dim * 3 // 2]
        edges = [
            GraphEdge(i, j, value)
            for i, j, value in strongest
            if abs(value) > _MIN_PLOTTED_PARTIAL_CORRELATION
        ]
        description = "strongest partial correlations"
    else:
        edges = [
            GraphEdge(
                edge.first, edge.second, float(edge.copula.kendall_tau()), format_family_name(edge.copula)
            )
            for edge in copula.edges[: copula.dim - 1]
            if not edge.independent
        ]
        description = f"Kendall's tau in the {'first ' * (len(copula.trees) > 1)}tree"
    return plot_circular_graph(names, edges, f"Class {label}: {description}", ax)


def _rank_partial_correlations(copula: Gaussian) -> list[tuple[int, int, float]]:
    """List each correlated pair of features with its partial correlation given all others, strongest first."""
    precision = np.linalg.inv(copula.corr)
    partial = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    pairs = [(i, j, partial[i, j]) for i, j in np.transpose(np.triu(copula.corr, 1).nonzero()).tolist()]
    return sorted(pairs, key=lambda pair: -abs(pair[2]))
