"""The trees of a vine."""

from collections.abc import Hashable, Sequence

from matplotlib.axes import Axes

from sklar.copulas.rotated import format_family_name
from sklar.copulas.vines.vine import Vine
from sklar.core.validation import validate_integer
from sklar.inference.fit import Fit
from sklar.inference.named_model import Model, NamedModel
from sklar.plots.graphs import GraphEdge, plot_tree
from sklar.plots.style import format_column_label

_MAX_COLUMN_COUNT = 1000


def vine(model: Model | Fit, tree: int = 1, *, ax: Axes | None = None) -> Axes:
    """Draw one tree of a vine.

    An edge's width shows its Kendall's tau: blue if positive, orange if negative, and dotted for independence.
    Up to 12 edges are labelled with their family and tau, and up to 40 nodes with their names.

    Args:
        model: A `Vine`, or a `Joint` or a fit whose copula is one.
        tree: The number of the tree, counted from 1.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the copula is not a vine, has over 1,000 columns, or has no such tree.
    """
    named_model = NamedModel.from_copula(model)
    copula = named_model.copula
    if not isinstance(copula, Vine):
        family = "absent" if copula is None else format_family_name(copula)
        raise ValueError(f"Only a vine has trees, but the copula of model is {family}.")
    tree = validate_integer(tree, "tree", 1, len(copula.trees))
    if copula.dim > _MAX_COLUMN_COUNT:
        raise ValueError(f"Cannot plot a tree of over {_MAX_COLUMN_COUNT:,} columns: use the vine's table().")
    labels = _format_node_labels(copula, tree, named_model.names)
    node_indices = {mask: index for index, mask in enumerate(labels)}
    edges = []
    for edge in copula.edges:
        if edge.tree == tree:
            first, second = (node_indices[mask | 1 << column] for column, mask in edge.inputs)
            tau = float(edge.copula.kendall_tau())
            edges.append(GraphEdge(first, second, tau, format_family_name(edge.copula), edge.independent))
    return plot_tree(
        list(labels.values()), edges, f"Tree {tree} of {len(copula.trees)}", ax, compact=tree > 1
    )


def _format_node_labels(copula: Vine, tree: int, names: Sequence[Hashable]) -> dict[int, str]:
    """Map the bit mask of each node's columns to its label. The nodes of a tree are the edges of the one before."""
    column_labels = [format_column_label(name, 20) for name in names]
    if tree == 1:
        return {1 << j: label for j, label in enumerate(column_labels)}
    labels = {}
    for edge in (edge for edge in copula.edges if edge.tree == tree - 1):
        given = ", ".join(column_labels[j] for j in edge.given) if tree <= 4 else f"{tree - 2} columns"
        pair = [column_labels[edge.first], column_labels[edge.second]]
        label = ("\n" if len("".join(pair)) > 10 else ", ").join(pair) + f"\ngiven {given}" * (tree > 2)
        labels[edge.mask | 1 << edge.first | 1 << edge.second] = label
    return labels
