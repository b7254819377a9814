"""Vines that the tests share."""

import itertools

import numpy as np

import sklar
from sklar import Clayton, Frank, Gaussian, Gumbel, Independence, Joe, Student, Tawn, Vine

# Neither a C- nor a D-vine, and not one that can be drawn in the order of its columns.
MIXED_VINE = Vine(
    [
        [(3, 0, Gumbel(2)), (3, 1, Clayton(1.5).rotate(90)), (4, 3, Student(0.6, 4)), (2, 4, Frank(-4))],
        [(0, 1, Tawn(0.4, 0.9, 2).rotate(270)), (4, 1, Joe(1.4).rotate(180)), (3, 2, Independence())],
        [(0, 4, Gaussian(-0.3)), (1, 2, Clayton(0.6))],
        [(2, 0, Frank(1.5))],
    ]
)


def sample_structure(dim, tree_count, rng):
    """Draw the `(first, second, given)` of each tree of a random regular vine."""
    nodes, trees = [({j}, {j}) for j in range(dim)], []
    for _ in range(tree_count):
        components, tree, next_nodes = list(range(len(nodes))), [], []
        for a, b in rng.permutation(list(itertools.combinations(range(len(nodes)), 2))):
            (columns_a, parents_a), (columns_b, parents_b) = nodes[a], nodes[b]
            if components[a] != components[b] and (not trees or parents_a & parents_b):
                components = [
                    components[a] if component == components[b] else component for component in components
                ]
                tree.append(
                    (*(columns_a - columns_b), *(columns_b - columns_a), sorted(columns_a & columns_b))
                )
                next_nodes.append((columns_a | columns_b, {a, b}))
        nodes = next_nodes
        trees.append(tree)
    return trees


def create_gaussian_vine(dim, seed):
    """Return a Gaussian copula, and its representation as a random vine of partial correlations."""
    rng = np.random.default_rng(seed)
    corr = np.corrcoef(rng.normal(size=(dim, 2 * dim + 2)))

    def create_edge(a, b, given):
        precision = np.linalg.inv(corr[np.ix_([a, b, *given], [a, b, *given])])
        return a, b, Gaussian(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))

    trees = [[create_edge(*edge) for edge in tree] for tree in sample_structure(dim, dim - 1, rng)]
    return sklar.Gaussian(corr=corr), Vine(trees)


def create_random_vine(dim, tree_count, seed, copulas=tuple(edge.copula for edge in MIXED_VINE.edges)):
    rng = np.random.default_rng(seed)
    trees = sample_structure(dim, tree_count, rng)
    return Vine([[(a, b, copulas[rng.integers(len(copulas))]) for a, b, _ in tree] for tree in trees])


def to_column_pairs(tree):
    return {frozenset(edge[:2]) for edge in tree}
