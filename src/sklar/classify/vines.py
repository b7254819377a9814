"""Trees, chains and vines of pair copulas, one for each class."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from sklar.classify.margins import ClassMargins, estimate_resolutions
from sklar.classify.training_set import TrainingSet
from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.copulas.vines.recursion import VineColumn, compute_pair_log_ratios, iterate_edge_inputs
from sklar.copulas.vines.vine import Vine
from sklar.inference.vines.fit import fit_vine
from sklar.numerics.folded import ONE, ZERO, below
from sklar.numerics.types import BoolArray, FloatArray

_MIN_CLASS_ROW_COUNT = 5  # a smaller class has independent features
# Per class, for selecting the edges; their copulas are then fitted to all rows.
_MAX_STRUCTURE_ROW_COUNT = 10_000
_MIN_EDGE_TERM = -30.0  # a floor on each log-density, so that no single pair of values rules a class out


@dataclass(frozen=True, eq=False)
class VineSpec:
    """The arguments of `fit_vine` for each class."""

    families: Sequence[type[Copula] | Copula]
    structure: Literal["regular", "d"] = "regular"
    truncation: int | None = 1
    edge_weight: Any = "loglik"
    rotations: bool = False
    options: Mapping[Any, Mapping[str, Any]] = field(default_factory=dict)

    def __str__(self) -> str:
        graph = "vine" if self.truncation != 1 else "chain" if self.structure == "d" else "tree"
        return (
            f"{graph} of {', '.join(f.__name__ if isinstance(f, type) else repr(f) for f in self.families)}"
        )

    def fit_copulas(self, data: TrainingSet, margins: ClassMargins) -> list[Vine | None]:
        """Fit each class's copula."""
        resolutions = estimate_resolutions(data.x)
        return [
            self._fit_class(subset, partial(margins.to_folded, k), resolutions)
            for k, subset in enumerate(data.class_subsets)
        ]

    def _fit_class(
        self, data: TrainingSet, to_folded: Callable[[FloatArray], FloatArray], resolutions: FloatArray
    ) -> Vine | None:
        if len(data) < _MIN_CLASS_ROW_COUNT:
            return None
        # Ties would look like perfect dependence, so each value is jittered within its rounding interval.
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, data.x.shape)
        u = below(to_folded(data.x + resolutions * jitter)).T.clip(1e-15, 1 - 1e-15)
        # A constant or empty column is replaced by noise for the fit, and its edges are made independent afterwards.
        head = slice(_MAX_STRUCTURE_ROW_COUNT)
        is_constant = ~(_has_variation(data.x[head]) & _has_variation(u[head]))
        u[:, is_constant] = 0.5 + 0.99 * jitter[:, is_constant]
        vine = self._fit_vine(u[head], data.weights[head], self.structure)
        if len(u) > _MAX_STRUCTURE_ROW_COUNT:
            vine = self._fit_vine(u, data.weights, vine)
        return Vine(
            [
                [
                    (i, j, Independence() if is_constant[i] or is_constant[j] else copula)
                    for i, j, copula in tree
                ]
                for tree in vine.trees
            ]
        )

    def _fit_vine(
        self, u: FloatArray, weights: FloatArray, structure: Literal["regular", "d"] | Vine
    ) -> Vine:
        return fit_vine(
            u,
            self.families,
            structure=structure,
            truncation=self.truncation,
            edge_weight=self.edge_weight,
            rotations=self.rotations,
            weights=None if (weights == 1).all() else weights,
            # The weights count observations, but those of a training fold can sum to 1 or less.
            weight_type="frequency" if weights.sum() > 1 + 1e-6 else "sampling",
            options=self.options,
            progress=False,
        ).model


def compute_edge_terms(vine: Vine, folded: FloatArray) -> FloatArray:
    """Compute each edge's log-density at `folded`, shape `(features, rows)`. It is 0 if it needs a missing value."""
    columns = [
        VineColumn.from_points(np.where(missing, 0.5, u), ~missing)
        if missing.any()
        else VineColumn.from_points(u)
        for u, missing in zip(folded, np.isnan(folded), strict=True)
    ]
    terms = [compute_pair_log_ratios(*inputs) for inputs in iterate_edge_inputs(vine.tiers, columns)]
    return np.fmax(terms, _MIN_EDGE_TERM)


def compute_log_density(vine: Vine, folded: FloatArray) -> FloatArray:
    """Sum the edges' terms, with missing values integrated out."""
    total = compute_edge_terms(vine, folded).sum(axis=0)
    endpoints = [node for edge in vine.edges if not edge.independent for node in (edge.first, edge.second)]
    degrees = np.bincount(endpoints, minlength=vine.dim)
    # In a single tree, dropping its only edge already integrates a leaf out.
    rows = np.isnan(folded[degrees > (len(vine.trees) == 1)]).any(axis=0)
    if len(vine.trees) > 1:
        rows |= np.isnan(folded[degrees == 0]).any(axis=0)
    if rows.any():
        # Any value will do for a feature that is independent of the others.
        points = np.where(degrees[:, None] > 0, folded[:, rows], 0.5)
        lower, upper = (np.nan_to_num(points, nan=bound) for bound in (ZERO, ONE))
        exact = vine.folded.log_likelihood(lower, upper)
        total[rows] = np.where(exact > total[rows] + _MIN_EDGE_TERM * vine.dim, exact, total[rows])
    return total


def _has_variation(table: FloatArray) -> BoolArray:
    return np.fmax.reduce(table) > np.fmin.reduce(table)
