"""Selection and estimation of a vine, tree by tree."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.vines.vine import Vine
from sklar.core.validation import validate_choice, validate_integer
from sklar.inference.families import DEFAULT_FAMILIES, Family
from sklar.inference.pseudo_observations import ColumnKeys, pseudo_intervals
from sklar.inference.ties import create_observations
from sklar.inference.vines.candidates import FamilyOptions, PairCandidates
from sklar.inference.vines.criteria import DEFAULT_EDGE_PRIOR, VineCriterion
from sklar.inference.vines.estimator import create_vine_fit
from sklar.inference.vines.result import VineFit
from sklar.inference.vines.search import MAX_STRUCTURE_COUNT, search_structures
from sklar.inference.vines.selection import VineSelector
from sklar.inference.vines.structure import (
    EDGE_WEIGHT_FUNCTIONS,
    SPANNING_FUNCTIONS,
    FixedStructure,
    GreedyStructure,
)
from sklar.inference.weights import WeightType
from sklar.numerics.types import Seed


def fit_vine(
    u: ArrayLike,
    families: Iterable[Family] = DEFAULT_FAMILIES,
    criterion: str = "aic",
    *,
    structure: Literal["regular", "c", "d"] | Vine = "regular",
    structure_count: int = 1,
    truncation: int | Literal["auto"] | None = None,
    edge_weight: Literal["tau", "rho", "loglik", "information", "copula-information"] = "tau",
    edge_prior: float = DEFAULT_EDGE_PRIOR,
    rotations: bool = True,
    discrete: ColumnKeys | None = None,
    lower: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
    options: FamilyOptions | None = None,
    progress: bool = True,
    rng: Seed = None,
) -> VineFit:
    """Select a vine's trees, and each edge's family, rotation and parameters, by Dißmann's algorithm.

    Args:
        u: Pseudo-observations of shape `(rows, dim)`, or raw values with `discrete`. NaN is missing, and each edge
            is fitted to the rows in which all its columns are observed.
        families: Copula classes, or copulas as templates. By default independence, Gaussian, Student, Clayton,
            Gumbel, Frank and Joe.
        criterion: "aic", "bic", "mbicv" or "loglik", which selects each edge's family.
        structure: Each tree is the maximum spanning tree ("regular"), star ("c") or path ("d"). A `Vine` supplies
            its own trees.
        structure_count: The number of structures that a random search compares, the greedy one included. The time
            is proportional to it.
        truncation: The maximum number of trees, or `None` for all. 1 gives a Markov tree, or a Markov chain with
            "d". "auto" stops at the first tree that would not improve the criterion with one parameter per edge.
        edge_weight: The absolute Kendall's tau or Spearman's rho, the log-likelihood of the pair's best copula, or the
            mutual information of the pair's histogram or of its best copula.
        edge_prior: With "mbicv", an edge of tree t is dependent with prior probability `edge_prior ** t`.
        rotations: Whether a class is also fitted in its rotations. A template is never rotated.
        discrete: The names or positions of the discrete columns. Without it or `lower`, a column of `u` is discrete
            if it is heavily tied, as in `fit_copula`.
        lower: Lower bounds of interval observations, as in `fit_copula`.
        weights: Non-negative row weights, of shape `(rows,)`.
        weight_type: "sampling" if only the ratios of `weights` matter, or "frequency" if they count repeats.
        options: Keywords of `fit_copula` by class, as in
            `{Checkerboard: {"bins": 8}, Student: {"bounds": {"nu": (2, 30)}}}`.
        progress: Whether a long fit shows a progress bar on a terminal.
        rng: A seed or generator for the search. The default is a fixed seed.

    Returns:
        The fitted vine, with its log-likelihood and standard errors.

    Raises:
        ValueError: If an argument is invalid, or both `discrete` and `lower` are given.
    """
    if discrete is not None:
        if lower is not None:
            raise ValueError("Give either discrete, with raw values, or lower, with probabilities, not both.")
        lower, u = pseudo_intervals(u, discrete, weights=weights, weight_type=weight_type)
    data = create_observations(u, lower, weights, weight_type)
    rule = _create_structure_rule(structure, edge_weight, data.dim)
    selector = VineSelector(
        PairCandidates(families, rotations, options or {}),
        VineCriterion.from_name(criterion, data.sample_size, edge_prior),
        _validate_truncation(
            truncation, len(structure.trees) if isinstance(structure, Vine) else data.dim - 1
        ),
        stops_early=truncation == "auto",
    )
    structure_count = validate_integer(structure_count, "structure_count", 1, MAX_STRUCTURE_COUNT)
    if structure_count == 1:
        selected = selector.select_vine(data, rule, "Fitting trees" if progress else None)
    elif isinstance(rule, GreedyStructure):
        selected = search_structures(data, selector, rule, structure_count, rng, progress)
    else:
        raise ValueError(f"structure_count must be 1 if structure is a Vine, not {structure_count}.")
    return create_vine_fit(data, selected.trees, selected.loglik)


def _create_structure_rule(
    structure: str | Vine, edge_weight: str, dim: int
) -> FixedStructure | GreedyStructure:
    compute_weights = EDGE_WEIGHT_FUNCTIONS[
        validate_choice(edge_weight, "edge_weight", EDGE_WEIGHT_FUNCTIONS)
    ]
    if not isinstance(structure, Vine):
        find_spanning_edges = SPANNING_FUNCTIONS[validate_choice(structure, "structure", SPANNING_FUNCTIONS)]
        return GreedyStructure(find_spanning_edges, compute_weights)
    if structure.dim != dim:
        raise ValueError(f"structure is a vine of {structure.dim} columns, but u has {dim}.")
    return FixedStructure(structure)


def _validate_truncation(truncation: object, max_tree_count: int) -> int:
    if truncation is None or truncation == "auto":
        return max_tree_count
    if not isinstance(truncation, int | np.integer) or isinstance(truncation, bool) or truncation < 1:
        raise ValueError(f"truncation must be a number of trees from 1, 'auto' or None, not {truncation!r}.")
    return min(int(truncation), max_tree_count)
