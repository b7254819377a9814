"""The vine copula."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import methodcaller
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import (
    evaluate_in_blocks,
    flatten_batch,
    fold_columns,
    index_batch,
    validate_points,
)
from sklar.copulas.integrated import SequentialCopula
from sklar.copulas.protocols import Columns
from sklar.copulas.rotated import format_family_name
from sklar.copulas.unchecked import FoldedCopula
from sklar.copulas.vines.cell_probabilities import estimate_cell_log_likelihood, flag_inexact_rows
from sklar.copulas.vines.likelihood import (
    compute_markov_tree_log_likelihood,
    split_columns,
    sum_edge_log_ratios,
)
from sklar.copulas.vines.measures import estimate_kendall_matrix, estimate_tail_matrices
from sklar.copulas.vines.recursion import compute_pair_log_ratios, iterate_edge_inputs
from sklar.copulas.vines.sequential import VariableStep, VineConditional, plan_recursion
from sklar.copulas.vines.structure import Edge, TreeSpecification, find_sampling_order, validate_trees
from sklar.core.intervals import FoldedIntervalData
from sklar.core.validation import validate_integer
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.results import Table
from sklar.values import frozen


@frozen
class Vine(SequentialCopula):
    """A regular vine: a multivariate copula built from bivariate ones. Bedford and Cooke (2002).

        Vine([[(0, 1, Gumbel(2)), (1, 2, Frank(3))], [(0, 2, Gaussian(0.2))]])

    Parameters are named after their edge, as in `"0,2.rho"`. `rosenblatt` conditions the columns in `order`.

    Args:
        trees: The edges of each tree as `(first, second, copula)`. The first tree spans the columns. An edge of a
            later tree joins the unshared columns of two edges that share a node in the previous tree, given
            their shared columns. Omitted trees are independence, so one tree alone is a Markov tree.

    Raises:
        ValueError: If `trees` is not a regular vine of bivariate copulas.
    """

    trees: TreeSpecification

    def __post_init__(self) -> None:
        edges_by_tree = validate_trees(self.trees)
        triples = tuple(tuple((e.first, e.second, e.copula) for e in tree) for tree in edges_by_tree)
        self._set_fields(trees=triples, _edges_by_tree=tuple(map(tuple, edges_by_tree)))
        super().__post_init__()

    @classmethod
    def c_vine(cls, copulas: Sequence[Sequence[Copula]], order: Iterable[int] | None = None) -> Self:
        """Build a canonical vine, in which every tree is a star.

        Args:
            copulas: `copulas[t][k]` joins `order[t]` to `order[t + k + 1]`, given `order[:t]`.
            order: A permutation of the columns; by default 0, 1, 2, ….

        Returns:
            A vine of `len(copulas[0]) + 1` columns.

        Raises:
            ValueError: If `order` is not a permutation, or a tree has the wrong number of copulas.
        """
        return cls._from_order(copulas, order, is_canonical=True)

    @classmethod
    def d_vine(cls, copulas: Sequence[Sequence[Copula]], order: Iterable[int] | None = None) -> Self:
        """Build a D-vine, in which every tree is a path. With one tree it is a Markov chain.

        Args:
            copulas: `copulas[t][k]` joins `order[k]` to `order[t + k + 1]`, given the columns between them.
            order: A permutation of the columns; by default 0, 1, 2, ….

        Returns:
            A vine of `len(copulas[0]) + 1` columns.

        Raises:
            ValueError: If `order` is not a permutation, or a tree has the wrong number of copulas.
        """
        return cls._from_order(copulas, order, is_canonical=False)

    @property
    @override
    def dim(self) -> int:
        return len(self.trees[0]) + 1

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """The edges, tree by tree. Each has `tree`, `first`, `second`, `given` and `copula`."""
        return tuple(edge for tree in self.tiers for edge in tree)

    @property
    def tiers(self) -> tuple[tuple[Edge, ...], ...]:
        """The `edges`, grouped by tree."""
        return vars(self)["_edges_by_tree"]

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The order in which `rosenblatt` conditions the columns: 0, 1, 2, … if the trees allow it."""
        return tuple(self._get_sampling_order(range(self.dim)))

    @property
    def summary(self) -> str:
        """A one-line description with the numbers of columns and trees."""
        return f"Vine of {self.dim} columns in {len(self.trees)} tree{'s' * (len(self.trees) > 1)}"

    @cached_property
    @override
    def has_density(self) -> bool:
        return all(edge.copula.has_density for edge in self.edges)

    @cached_property
    def folded(self) -> FoldedCopula:
        """The unchecked formulas on folded columns, for code that builds on the copula."""
        return self._pair_copula.folded if self.dim == 2 else _FoldedVine(self)

    def kendall_tau(self) -> FloatOrArray:
        """Compute Kendall's tau: exactly for pairs in the first tree, and to 0.001–0.005 by simulation for others.

        Returns:
            Shape `(*batch_shape, dim, dim)`, or `batch_shape` for two columns.
        """
        return self._compute_measure_matrix(
            methodcaller("kendall_tau"), lambda vine: estimate_kendall_matrix(vine._sample_for_measures())
        )

    def spearman_rho(self) -> FloatOrArray:
        """Compute Spearman's rho: exactly for pairs in the first tree, and by simulation for others.

        Returns:
            Shape `(*batch_shape, dim, dim)`, or `batch_shape` for two columns.
        """
        return self._compute_measure_matrix(
            methodcaller("spearman_rho"), lambda vine: np.asarray(np.corrcoef(vine._sample_for_measures().T))
        )

    def tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Compute tail dependence: exactly for pairs in the first tree, and by simulation for others.

        Returns:
            The lower and the upper coefficients, each shaped like the result of `kendall_tau`.
        """
        lower, upper = self._compute_measure_matrix(
            methodcaller("tail_dependence"), lambda vine: estimate_tail_matrices(vine.edges, vine.dim)
        )
        return lower, upper

    def truncate(self, trees: int) -> Self:
        """Replace the later trees by independence.

        Args:
            trees: The number of trees to keep.

        Returns:
            The vine of the first `trees` trees.

        Raises:
            ValueError: If `trees` is not a positive integer.
        """
        return type(self)(self.trees[: validate_integer(trees, "trees", 1)])

    def edge_terms(self, u: ArrayLike) -> FloatArray:
        """Decompose the log-density into one term per edge.

        Args:
            u: Points of shape `(..., dim)` in the unit cube. NaN marks a missing value.

        Returns:
            Terms of shape `(..., len(edges))`, in nats. A term that depends on a missing value is zero.

        Raises:
            ValueError: If the vine has no density, or `u` has the wrong shape or range.
        """

        def compute_terms(vine: Vine, u: FloatArray) -> FloatArray:
            data = FoldedIntervalData(*(fold_columns(np.where(np.isnan(u), bound, u)) for bound in (0, 1)))
            terms = (
                compute_pair_log_ratios(*x) for x in iterate_edge_inputs(vine.tiers, split_columns(data))
            )
            return np.stack(np.broadcast_arrays(*terms), axis=-1)

        if not self.has_density:
            raise ValueError(f"{self!r} has no density: use cdf, volume or sample.")
        return evaluate_in_blocks(self, compute_terms, [validate_points(u, self.dim)], len(self.edges))

    def table(self, names: Sequence[object] | None = None) -> Table:
        """Tabulate the edges.

        Args:
            names: One label per column, shown instead of its index.

        Returns:
            One row per edge: its tree, columns, conditioning set, family, parameters and Kendall's tau.

        Raises:
            ValueError: If `names` does not have `dim` entries.
        """
        labels = list(range(self.dim) if names is None else names)
        if len(labels) != self.dim:
            raise ValueError(f"names must hold {self.dim} names, one per column, not {len(labels)}.")
        rows = [
            [
                edge.tree,
                labels[edge.first],
                labels[edge.second],
                ", ".join(str(labels[column]) for column in edge.given),
                format_family_name(edge.copula),
                ", ".join(f"{name} {x:.4g}" for name, x in edge.copula.params.items() if not np.ndim(x)),
                None if edge.copula.batch_shape else edge.copula.kendall_tau(),
            ]
            for edge in self.edges
        ]
        return Table(self.summary, ["tree", "first", "second", "given", "copula", "parameters", "tau"], rows)

    def __repr__(self) -> str:
        return super().__repr__() if len(self.edges) <= 10 else f"<{self.summary}>"

    @property
    def _pair_copula(self) -> Copula:
        """The only copula of a vine of two columns, oriented as (0, 1)."""
        (edge,) = self.edges
        return (edge.reversed if edge.first else edge).copula

    @classmethod
    def _from_order(
        cls, copulas: Sequence[Sequence[Copula]], order: Iterable[int] | None, is_canonical: bool
    ) -> Self:
        if (
            not copulas
            or not isinstance(copulas, Sequence)
            or not all(isinstance(tree, Sequence) for tree in copulas)
        ):
            raise ValueError("copulas must be a list of trees, each a list of copulas, as in [[a, b], [c]].")
        dim = len(copulas[0]) + 1
        columns = list(range(dim) if order is None else order)
        if sorted(columns) != list(range(dim)) or any(t + len(tree) >= dim for t, tree in enumerate(copulas)):
            raise ValueError(
                f"order must be a permutation of the columns 0 to {dim - 1}, and each tree must have one copula "
                "fewer than the previous tree."
            )
        return cls(
            [
                [(columns[t if is_canonical else k], columns[t + k + 1], c) for k, c in enumerate(tree)]
                for t, tree in enumerate(copulas)
            ]
        )

    def _get_sampling_order(self, first: Sequence[int]) -> list[int]:
        return find_sampling_order(self.edges, self.dim, first)

    def _create_sequential_conditional(self, order: Sequence[int]) -> VineConditional:
        return VineConditional(self._get_recursion_plan(tuple(order)))

    @cached_property
    def _get_recursion_plan(self) -> Callable[[tuple[int, ...]], list[VariableStep]]:
        edges = self.edges
        return lru_cache(maxsize=8)(lambda order: plan_recursion(edges, order))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        conditional = self._create_sequential_conditional(self.order)
        return sum(conditional.condition_on_value(u[column]) for column in self.order)  # type: ignore[return-value]

    def _rosenblatt(self, *u: FloatArray) -> Columns:
        return self._transform_in_order(VineConditional.transform, u)

    def _inverse_rosenblatt(self, *w: FloatArray) -> Columns:
        return self._transform_in_order(VineConditional.condition_on_quantile, w)

    def _transform_in_order(
        self, step: Callable[[VineConditional, FloatArray], FloatArray], values: Sequence[FloatArray]
    ) -> list[FloatArray]:
        conditional = self._create_sequential_conditional(self.order)
        results = {column: step(conditional, values[column]) for column in self.order}
        return [results[column] for column in range(self.dim)]

    def _marginal(self, columns: list[int]) -> Copula:
        if set(self._get_sampling_order(columns)[: len(columns)]) != set(columns):
            return super()._marginal(columns)
        index = {column: position for position, column in enumerate(columns)}
        trees = [
            [(index[a], index[b], copula) for a, b, copula in tree if a in index and b in index]
            for tree in self.trees[: len(columns) - 1]
        ]
        sub_vine = Vine(trees)
        return sub_vine._pair_copula if sub_vine.dim == 2 else sub_vine

    def _compute_measure_matrix(
        self, compute_exact: Callable[[Copula], Any], estimate_all: Callable[[Vine], FloatArray]
    ) -> Any:
        """Estimate a measure for all pairs, then overwrite the first tree's pairs with exact values."""
        if self.dim == 2:
            return compute_exact(self._pair_copula)
        shape, batch, _ = flatten_batch(self, [])
        matrices = []
        for vine in (index_batch(batch, k) for k in range(math.prod(shape))):
            matrices.append(matrix := estimate_all(vine))
            for first, second, copula in vine.trees[0]:
                matrix[..., first, second] = matrix[..., second, first] = compute_exact(copula)
        return np.stack(matrices, axis=-3).reshape(*matrix.shape[:-2], *shape, self.dim, self.dim)

    def _sample_for_measures(self) -> FloatArray:
        return self.sample(2**15, rng=0, quasi=True)

    def _kendall_tau(self) -> FloatOrArray:
        return self._pair_copula._kendall_tau()

    def _spearman_rho(self) -> FloatOrArray:
        return self._pair_copula._spearman_rho()

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return self._pair_copula._tail_dependence()

    @override
    def get_block_width(self, dim: int) -> int:
        # Each formula reads two columns at a time, so blocks need many rows whatever the dimension.
        return min(dim, 8)

    @override
    def get_components(self) -> dict[str, Any]:
        return {edge.prefix: edge.copula for edge in self.edges}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        return type(self)([[(a, b, components[f"{a},{b}."]) for a, b, _ in tree] for tree in self.trees])


@dataclass(frozen=True, slots=True)
class _FoldedVine(FoldedCopula):
    """The value of `Vine.folded`, with a likelihood that uses the vine's recursion."""

    copula: Vine

    def log_likelihood(self, lower: Columns, upper: Columns, approximate: bool = False) -> FloatArray:
        """Integrate over intervals and missing values.

        With `approximate`, integrals use fixed points, and narrow intervals the recursion by differences.
        """
        shape, vine, flat = flatten_batch(self.copula, [*lower, *upper])
        data = FoldedIntervalData(np.array(flat[: vine.dim]), np.array(flat[vine.dim :]))
        is_exact, has_missing = data.is_exact.all(axis=0), data.is_missing.any(axis=0)
        is_integrated = flag_inexact_rows(vine.edges, data, approximate)
        total = np.empty(flat[0].size)
        if (rows := is_integrated).any():
            total[rows] = estimate_cell_log_likelihood(index_batch(vine, rows), data[:, rows], approximate)
        if (rows := is_exact).any():
            total[rows] = index_batch(vine, rows).folded.logpdf(*data.upper[:, rows])
        if (rows := ~is_exact & ~has_missing & ~is_integrated).any():
            total[rows] = sum_edge_log_ratios(index_batch(vine, rows).tiers, data[:, rows])
            total[rows] += data[:, rows].log_widths.sum(axis=0)
        if (rows := has_missing & ~is_integrated).any():
            total[rows] = _integrate_out_missing(index_batch(vine, rows), data[:, rows], approximate)
        return total.reshape(shape)


def _integrate_out_missing(vine: Vine, data: FoldedIntervalData, approximate: bool) -> FloatArray:
    if not vine.batch_shape and all(edge.independent for edge in vine.edges[vine.dim - 1 :]):
        return compute_markov_tree_log_likelihood(vine.tiers[0], vine.order, data)
    return FoldedCopula(vine).log_likelihood(data.lower, data.upper, approximate)
