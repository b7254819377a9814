"""The maximum-weight spanning tree, star and path of a complete graph, given as a symmetric matrix of weights."""

import itertools

import numpy as np

from sklar.numerics.types import FloatArray

type EdgeList = list[tuple[int, int]]

_MAX_EXACT_NODE_COUNT = 12
_RESTART_COUNT = 16


def find_maximum_spanning_tree(weights: FloatArray) -> EdgeList:
    """Run Prim's algorithm, which on these dense matrices is 4 to 5 times as fast as `scipy.sparse.csgraph`."""
    size, edges = len(weights), []
    best_weights, parents, is_outside = weights[0].copy(), np.zeros(size, int), np.arange(size) > 0
    for _ in range(size - 1):
        node = int(np.flatnonzero(is_outside)[best_weights[is_outside].argmax()])
        edges.append((int(parents[node]), node))
        is_outside[node] = False
        improved = weights[node] > best_weights
        best_weights[improved], parents[improved] = weights[node, improved], node
    return edges


def find_maximum_spanning_star(weights: FloatArray) -> EdgeList:
    """Join every node to the one of greatest total weight."""
    root = int((weights.sum(axis=1) - weights.diagonal()).argmax())
    return [(root, node) for node in range(len(weights)) if node != root]


def find_maximum_spanning_path(weights: FloatArray) -> EdgeList:
    """Find the best Hamiltonian path: exactly up to 12 nodes, and otherwise by 2-opt from several greedy paths."""
    if len(weights) <= _MAX_EXACT_NODE_COUNT:
        return list(itertools.pairwise(_run_held_karp(weights)))
    starts = np.argsort(weights.sum(axis=1))[:_RESTART_COUNT]
    paths = (_apply_two_opt(weights, _build_greedy_path(weights, start)) for start in starts)
    return list(itertools.pairwise(max(paths, key=lambda path: weights[path[:-1], path[1:]].sum())))


def _run_held_karp(weights: FloatArray) -> list[int]:
    """`best[subset, end]` is the weight of the best path that visits `subset` and stops at `end`."""
    size = len(weights)
    bits, subsets = 1 << np.arange(size), np.arange(2**size)
    best = np.full((subsets.size, size), -np.inf)
    best[bits, np.arange(size)] = 0
    for count, end in itertools.product(range(1, size), range(size)):
        prefixes = subsets[(np.bitwise_count(subsets) == count) & (subsets & bits[end] == 0)]
        best[prefixes | bits[end], end] = (best[prefixes] + weights[end]).max(axis=1)
    path, subset = [int(best[-1].argmax())], subsets[-1]
    while subset := subset ^ bits[path[-1]]:
        path.append(int((best[subset] + weights[path[-1]]).argmax()))
    return path


def _build_greedy_path(weights: FloatArray, start: int) -> list[int]:
    path, visited_penalty = [start], np.zeros(len(weights))
    for _ in range(len(weights) - 1):
        visited_penalty[path[-1]] = np.inf
        path.append(int((weights[path[-1]] - visited_penalty).argmax()))
    return path


def _apply_two_opt(weights: FloatArray, path: list[int]) -> list[int]:
    """Reverse segments while that adds weight. A dummy node of weight zero at both ends lets the ends change."""
    size, padded = len(path), np.pad(weights, (0, 1))
    tour, improved = np.array([size, *path, size]), True
    while improved:
        improved = False
        for i in range(1, size):
            ends, successors = tour[i + 1 : -1], tour[i + 2 :]
            gains = padded[tour[i - 1], ends] + padded[tour[i], successors] - padded[ends, successors]
            if gains.max() > padded[tour[i - 1], tour[i]] + 1e-9 * np.abs(gains).max():
                stop = i + 2 + gains.argmax()
                tour[i:stop], improved = tour[i:stop][::-1].copy(), True
    return tour[1:-1].tolist()
