"""Nonparametric tests of independence, exchangeability and radial symmetry."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.gumbel import Gumbel
from sklar.core.intervals import IntervalData
from sklar.inference.hypothesis_tests.ranks import (
    ColumnGroup,
    RankTable,
    compute_empirical_cdf,
    describe_column_groups,
    list_column_groups,
    select_complete_rows,
)
from sklar.inference.hypothesis_tests.replication import HypothesisTest, collect_replicates, plan_replicates
from sklar.inference.imputation.imputer import MonteCarloImputer
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.inference.selection import select
from sklar.numerics.types import IntArray, Seed

_IMPUTATION_FAMILIES = (Gaussian, Clayton, Gumbel, Frank)


def independence_test(
    x: ArrayLike, *, replicates: int | None = None, pairs: bool | None = None, rng: Seed = None
) -> HypothesisTest:
    """Test whether the columns are independent, against any form of dependence.

    The statistic is the Cramér-von Mises distance between the empirical distribution and the product of its margins.
    Replicates permute each column, so the test is exact, with or without ties.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. Rows with NaN are dropped.
        replicates: The number of permutations, as in `gof`.
        pairs: Whether to sum the statistic over all pairs of columns, as in `gof`.
        rng: A seed or generator.

    Returns:
        The statistic and p-value.

    Raises:
        ValueError: If `x` has fewer than 10 complete rows or a constant column, or another argument is invalid.
    """
    rng = np.random.default_rng(rng)
    ranks, count, notes = _prepare_test(x, replicates, rng, _estimate_pairwise_cost)
    groups = list_column_groups(ranks.dim, ranks.row_count, pairs)

    def compute_statistic(points: IntArray) -> float:
        differences = (
            compute_empirical_cdf(points[group], points[group])
            - (points[group] / ranks.row_count).prod(axis=0)
            for group in groups
        )
        return float(sum(difference @ difference for difference in differences))

    null, _ = collect_replicates(
        lambda rng: compute_statistic(rng.permuted(ranks.upper, axis=1)), count, rng, "Permutations"
    )
    title, notes = "Independence: Cramér-von Mises, by permutation", notes + describe_column_groups(groups)
    return HypothesisTest(title, compute_statistic(ranks.upper), null, ranks.row_count, notes)


def exchangeability_test(x: ArrayLike, *, replicates: int | None = None, rng: Seed = None) -> HypothesisTest:
    """Test whether the copula is invariant under permutations of its columns: C(u, v) = C(v, u).

    Archimedean copulas and bivariate elliptical ones are. Above two columns the statistic compares the copula with
    one transposition and one cyclic shift, which generate all permutations.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. Rows with NaN are dropped.
        replicates: The number of randomisations, as in `gof`.
        rng: A seed or generator. It also breaks ties.

    Returns:
        The statistic and p-value.

    Raises:
        ValueError: If `x` has fewer than 10 complete rows or a constant column, or another argument is invalid.
    """
    rng = np.random.default_rng(rng)
    ranks, count, notes = _prepare_test(x, replicates, rng, _estimate_joint_cost)
    columns = list(range(ranks.dim))
    permutations = [[1, 0, *columns[2:]]] + [[*columns[1:], 0]] * (ranks.dim > 2)

    def compute_statistic(points: IntArray) -> float:
        return sum(_compute_distance(points, points[permutation], [columns]) for permutation in permutations)

    def permute_within_rows(points: IntArray, rng: np.random.Generator) -> IntArray:
        return rng.permuted(points, axis=0)

    return _run_randomization_test(
        "Exchangeability", ranks, compute_statistic, permute_within_rows, count, rng, notes
    )


def radial_symmetry_test(
    x: ArrayLike, *, replicates: int | None = None, pairs: bool | None = None, rng: Seed = None
) -> HypothesisTest:
    """Test whether the copula equals its survival copula, as elliptical copulas and the bivariate Frank copula do.

    Args:
        x: Raw data or pseudo-observations, of shape `(rows, dim)`. Rows with NaN are dropped.
        replicates: The number of randomisations, as in `gof`.
        pairs: Whether to sum the statistic over all pairs of columns, as in `gof`.
        rng: A seed or generator. It also breaks ties.

    Returns:
        The statistic and p-value.

    Raises:
        ValueError: If `x` has fewer than 10 complete rows or a constant column, or another argument is invalid.
    """
    rng = np.random.default_rng(rng)
    ranks, count, notes = _prepare_test(x, replicates, rng, _estimate_pairwise_cost)
    n, groups = ranks.row_count, list_column_groups(ranks.dim, ranks.row_count, pairs)

    def compute_statistic(points: IntArray) -> float:
        return _compute_distance(points, n + 1 - points, groups)

    def reflect_random_rows(points: IntArray, rng: np.random.Generator) -> IntArray:
        return np.where(rng.random(n) < 0.5, points, n + 1 - points)

    notes += describe_column_groups(groups)
    return _run_randomization_test(
        "Radial symmetry", ranks, compute_statistic, reflect_random_rows, count, rng, notes
    )


def _run_randomization_test(
    name: str,
    ranks: RankTable,
    compute_statistic: Callable[[IntArray], float],
    randomize_rows: Callable[[IntArray, np.random.Generator], IntArray],
    count: int,
    rng: np.random.Generator,
    notes: list[str],
) -> HypothesisTest:
    """Each replicate applies the symmetry to random rows, and ranks them again (Beare and Seo 2020)."""
    tie_pattern, latent = ranks.extract_tie_pattern(), _impute_latent_ranks(ranks, rng)

    def run_replicate(rng: np.random.Generator) -> float:
        randomized = randomize_rows(latent, rng) + rng.random(latent.shape)  # the jitter breaks the new ties
        return compute_statistic(tie_pattern.apply_tie_pattern(randomized).break_ties(rng))

    statistic = compute_statistic(ranks.break_ties(rng))
    null, _ = collect_replicates(run_replicate, count, rng, "Randomisations")
    notes = notes + ["Ties were broken at random, in the data and in every replicate."] * ranks.has_ties
    return HypothesisTest(
        f"{name}: Cramér-von Mises, by randomisation", statistic, null, ranks.row_count, notes
    )


def _impute_latent_ranks(ranks: RankTable, rng: np.random.Generator) -> IntArray:
    """Break ties under a fitted copula if they are heavy, since uniform jitter would give a checkerboard copula."""
    if not ranks.find_discrete_columns().any():
        return ranks.break_ties(rng)
    with np.errstate(all="ignore"):
        imputer = MonteCarloImputer(IntervalData(*ranks.to_probability_bounds()), rng)
        u = imputer.impute_rows(imputation_count=1)[0]
        for _ in range(2):
            model = select(pseudo_obs(u), _IMPUTATION_FAMILIES).best.model
            u = imputer.impute_rows(model, imputation_count=1)[0]
    return RankTable.from_table(u).break_ties(rng)


def _compute_distance(points: IntArray, image: IntArray, groups: list[ColumnGroup]) -> float:
    """Compute the Cramér-von Mises distance between the empirical copulas of `points` and of `image`."""
    differences = (
        compute_empirical_cdf(points[group], points[group])
        - compute_empirical_cdf(image[group], points[group])
        for group in groups
    )
    return float(sum(difference @ difference for difference in differences))


def _prepare_test(
    x: ArrayLike, replicates: int | None, rng: np.random.Generator, estimate_cost: Callable[[int, int], float]
) -> tuple[RankTable, int, list[str]]:
    table, notes = select_complete_rows(x, "x")
    table, count, subsample_notes = plan_replicates(
        table, replicates, partial(estimate_cost, table.shape[1]), rng
    )
    return RankTable.from_table(table), count, notes + subsample_notes


def _estimate_pairwise_cost(dim: int, row_count: int) -> float:
    return dim * (dim - 1) / 2 * (30 + 0.3 * row_count)


def _estimate_joint_cost(dim: int, row_count: int) -> float:
    return (
        _estimate_pairwise_cost(2, row_count) if dim == 2 else 500 + row_count * dim * (1 + 2e-4 * row_count)
    )
