"""The trees of a regular vine, and the orders in which its columns can be sampled.

A set of columns is a bit mask. An edge is identified by its two conditioned columns, since no pair occurs twice
in a vine; its conditioning set follows from the previous tree.
"""

import heapq
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sklar.copulas.base import Copula, validate_dim
from sklar.copulas.families.basic import Independence

#: Identifies a conditional distribution: a column, and the mask of its conditioning set.
type ConditionalKey = tuple[int, int]
#: For each tree, its edges as `(first, second, copula)`.
type TreeSpecification = Sequence[Sequence[tuple[int, int, Copula]]]


@dataclass(frozen=True)
class Edge:
    """The copula of the columns `first` and `second`, in that order, given the columns in the bit mask `mask`."""

    first: int
    second: int
    mask: int
    copula: Copula

    @property
    def prefix(self) -> str:
        """The prefix of its parameters' names in a vine."""
        return f"{self.first},{self.second}."

    @property
    def given(self) -> tuple[int, ...]:
        """The conditioning set."""
        return tuple(j for j, bit in enumerate(f"{self.mask:b}"[::-1]) if bit == "1")

    @property
    def column_mask(self) -> int:
        """The bit mask of its two columns and its conditioning set."""
        return self.mask | 1 << self.first | 1 << self.second

    @property
    def tree(self) -> int:
        """The number of its tree, from 1."""
        return self.mask.bit_count() + 1

    @property
    def independent(self) -> bool:
        """Whether its copula is `Independence`."""
        return isinstance(self.copula, Independence)

    @cached_property
    def reversed(self) -> Edge:
        """The same edge with its columns swapped."""
        return Edge(self.second, self.first, self.mask, self.copula.marginal([1, 0]))

    @property
    def inputs(self) -> tuple[ConditionalKey, ConditionalKey]:
        """The two conditional distributions that are the copula's arguments."""
        return (self.first, self.mask), (self.second, self.mask)

    @property
    def output(self) -> ConditionalKey:
        """The distribution of `second` given `first` and the conditioning set."""
        return self.second, self.mask | 1 << self.first

    def __repr__(self) -> str:
        return f"Edge(first={self.first}, second={self.second}, given={self.given}, copula={self.copula!r})"


def validate_trees(trees: TreeSpecification) -> list[list[Edge]]:
    """Return the edges of each tree, or raise `ValueError` if they do not form a regular vine."""
    try:
        triples = [[(operator.index(a), operator.index(b), c) for a, b, c in tree] for tree in trees]
        dim = validate_dim(len(triples[0]) + 1)
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            "trees must be a list of trees, each a list of (first, second, copula), as in "
            f"[[(0, 1, Gumbel(2)), (1, 2, Frank(3))], [(0, 2, Gaussian(0.2))]]: {error}"
        ) from None
    if len(triples) >= dim:
        raise ValueError(f"A vine of {dim} columns has at most {dim - 1} trees, not {len(triples)}.")
    available_masks, edges = {column: {0} for column in range(dim)}, []
    for tree_number, tree in enumerate(triples, 1):
        if len(tree) != dim - tree_number:
            raise ValueError(
                f"Tree {tree_number} of a vine of {dim} columns needs {dim - tree_number} edges, not {len(tree)}. "
                "Use Independence() for an edge without dependence."
            )
        edges.append([_validate_edge(*triple, available_masks, tree_number) for triple in tree])
        _validate_acyclic(edges[-1])
        available_masks = {column: set() for column in range(dim)}
        for edge in edges[-1]:
            available_masks[edge.first].add(edge.mask | 1 << edge.second)
            available_masks[edge.second].add(edge.mask | 1 << edge.first)
    return edges


def group_edges_by_variable(edges: Iterable[Edge], order: Sequence[int]) -> list[list[Edge]]:
    """List, for each column of `order`, its edges to earlier columns, tree by tree, with itself as `second`."""
    positions = {column: position for position, column in enumerate(order)}
    groups: list[list[Edge]] = [[] for _ in order]
    for edge in edges:
        directed = edge if positions[edge.first] < positions[edge.second] else edge.reversed
        groups[positions[directed.second]].append(directed)
    return groups


def find_sampling_order(edges: Sequence[Edge], dim: int, leading: Sequence[int]) -> list[int]:
    """Find an order whose every prefix is a sub-vine, with the columns `leading` as early as the trees allow.

    The order is built backwards: a column can be last when it has exactly one edge in each tree.
    """
    tree_count, neighbors = edges[-1].tree, defaultdict(set)
    for edge in edges:
        neighbors[edge.first].add(edge.second)
        neighbors[edge.second].add(edge.first)
    priority = {column: dim + column for column in range(dim)} | {
        column: i for i, column in enumerate(leading)
    }
    removable = sorted((-priority[j], j) for j in range(dim) if len(neighbors[j]) == tree_count)
    removed: list[int] = []
    while dim - len(removed) > tree_count + 1:
        column = heapq.heappop(removable)[1]
        removed.append(column)
        for neighbor in neighbors[column]:
            neighbors[neighbor].remove(column)
            if len(neighbors[neighbor]) == tree_count:
                heapq.heappush(removable, (-priority[neighbor], neighbor))
    return order_untruncated_vine(edges, set(range(dim)) - set(removed), priority) + removed[::-1]


def order_untruncated_vine(
    edges: Sequence[Edge], columns: set[int], priority: Mapping[int, float]
) -> list[int]:
    """Order columns whose sub-vine has all its trees: either column of its last edge can be last."""
    removed = []
    for edge in reversed(edges):
        if edge.tree == len(columns) - 1 and edge.first in columns and edge.second in columns:
            removed.append(max(edge.first, edge.second, key=priority.__getitem__))
            columns.remove(removed[-1])
    return [*columns, *removed[::-1]]


def _validate_edge(
    first: int, second: int, copula: object, available_masks: dict[int, set[int]], tree_number: int
) -> Edge:
    name = f"Edge ({first}, {second}) of tree {tree_number}"
    if first == second or first not in available_masks or second not in available_masks:
        raise ValueError(f"{name} must join two different columns from 0 to {len(available_masks) - 1}.")
    if not isinstance(copula, Copula) or copula.dim != 2:
        raise ValueError(f"{name} needs a copula of two columns, not {copula!r}.")
    if not (common_masks := available_masks[first] & available_masks[second]):
        raise ValueError(
            f"{name} violates the proximity condition: it must join the unshared columns of two edges that "
            f"share a node in tree {tree_number - 1}."
        )
    return Edge(first, second, common_masks.pop(), copula)


def _validate_acyclic(tree: list[Edge]) -> None:
    """Detect cycles by union-find."""
    parents: dict[int, int] = {}

    def find_root(node: int) -> int:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = node = parents[parent]
        return node

    for edge in tree:
        a, b = (find_root(edge.mask | 1 << column) for column in (edge.first, edge.second))
        if a == b:
            raise ValueError(f"Edge ({edge.first}, {edge.second}) closes a cycle in tree {edge.tree}.")
        parents[a] = b
