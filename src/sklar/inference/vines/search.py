"""Random search over vine structures with a hold-out, after Vatter and Nagler (2025).

They draw structures uniformly. With parametric pair copulas few such draws rival the greedy trees, so a candidate here
is the greedy structure under randomly offset edge weights. Large offsets give an arbitrary structure.
"""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sklar.copulas.vines.vine import Vine
from sklar.inference.observations import Observations
from sklar.inference.vines.estimator import create_vine
from sklar.inference.vines.latent import LatentCells
from sklar.inference.vines.selection import SelectedVine, VineSelector
from sklar.inference.vines.structure import FixedStructure, GreedyStructure
from sklar.numerics.parallel.jobs import map_jobs, track_progress
from sklar.numerics.types import FloatArray, Seed

MAX_STRUCTURE_COUNT = 10_000

_MIN_ROW_COUNT = 20
_HOLDOUT_FRACTION = 0.25
_ROUND_SIZE = 8  # candidates that are fitted in parallel
_EXPLORATION_FRACTION = 1 / 3  # of the candidates are independent draws; the rest mutate the best so far
_OFFSET_SCALE_RANGE = (0.15, 3.0)
_MIN_MUTATION_SCALE = 0.4
_REFITTED_CANDIDATE_COUNT = 4


class _Candidate(NamedTuple):
    score: float
    vine: Vine
    offsets: FloatArray


def search_structures(
    data: Observations,
    selector: VineSelector,
    rule: GreedyStructure,
    structure_count: int,
    rng: Seed,
    progress: bool,
) -> SelectedVine:
    """Refit the best few candidates and the greedy structure to all rows, and return the best by the criterion."""
    if data.row_count < _MIN_ROW_COUNT:
        raise ValueError(
            f"structure_count={structure_count} needs at least {_MIN_ROW_COUNT} rows, and u has {data.row_count}."
        )
    rng = np.random.default_rng(0 if rng is None else rng)
    holdout_rows, training_rows = np.split(
        rng.permutation(data.row_count), [int(_HOLDOUT_FRACTION * data.row_count)]
    )
    evaluate = partial(
        _evaluate_offsets, selector, rule, data.select(training_rows), data.select(holdout_rows)
    )
    best_candidates = [evaluate(np.zeros((data.dim, data.dim)))]
    for start in track_progress(range(1, structure_count, _ROUND_SIZE), "Searching" if progress else None):
        offsets = [
            _sample_offsets(data.dim, rng)
            if index <= _EXPLORATION_FRACTION * structure_count
            else _mutate_offsets(best_candidates[0], rng)
            for index in range(start, min(start + _ROUND_SIZE, structure_count))
        ]
        distinct = {
            candidate.score: candidate for candidate in [*best_candidates, *map_jobs(evaluate, offsets)]
        }
        best_candidates = sorted(distinct.values(), key=attrgetter("score"), reverse=True)[
            :_REFITTED_CANDIDATE_COUNT
        ]
    refits = map_jobs(
        partial(_refit_structure, selector, data), [candidate.vine for candidate in best_candidates]
    )
    return max([selector.select_vine(data, rule), *refits], key=attrgetter("score"))


def _evaluate_offsets(
    selector: VineSelector,
    rule: GreedyStructure,
    training: Observations,
    holdout: Observations,
    offsets: FloatArray,
) -> _Candidate:
    """Add the hold-out's log-likelihood to the training rows' penalised one: alone, it is too noisy to rank by."""
    selected = selector.select_vine(training, replace(rule, offsets=offsets))
    vine = create_vine(selected.trees)
    with np.errstate(all="ignore"):
        return _Candidate(selected.score + LatentCells(holdout).estimate_loglik(vine), vine, offsets)


def _refit_structure(selector: VineSelector, data: Observations, vine: Vine) -> SelectedVine:
    return replace(selector, max_tree_count=len(vine.trees)).select_vine(data, FixedStructure(vine))


def _sample_offsets(dim: int, rng: np.random.Generator) -> FloatArray:
    scale = np.exp(rng.uniform(*np.log(_OFFSET_SCALE_RANGE)))
    return _mirror_upper_triangle(rng.normal(0, scale, (dim, dim)))


def _mutate_offsets(parent: _Candidate, rng: np.random.Generator) -> FloatArray:
    """Shift the offsets of a few pairs, and give the lowest weight to one edge, most often of an early tree."""
    shape, edges = parent.offsets.shape, parent.vine.edges
    shifts = rng.normal(0, max(float(parent.offsets.std()), _MIN_MUTATION_SCALE), shape)
    offsets = parent.offsets + _mirror_upper_triangle(shifts * (rng.random(shape) < 1 / len(shifts)))
    edge_weights = np.array([edge.tree for edge in edges]) ** -2.0
    edge = edges[rng.choice(len(edges), p=edge_weights / edge_weights.sum())]
    offsets[edge.first, edge.second] = offsets[edge.second, edge.first] = offsets.min() - 1
    return offsets


def _mirror_upper_triangle(matrix: FloatArray) -> FloatArray:
    upper = np.triu(matrix, 1)
    return upper + upper.T
