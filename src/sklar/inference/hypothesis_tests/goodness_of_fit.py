"""The Cramér-von Mises goodness-of-fit test of a copula family (Genest, Rémillard and Beaudoin 2009)."""

from collections.abc import Sized
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.families.student import Student
from sklar.copulas.rotated import format_family_name
from sklar.copulas.vines.vine import Vine
from sklar.core.validation import validate_choice
from sklar.inference.estimators import LikelihoodEstimator, ParametricEstimator
from sklar.inference.fit import Fit, FitWithData
from sklar.inference.fit_copula import fit_copula
from sklar.inference.hypothesis_tests.distance import CramerVonMisesDistance
from sklar.inference.hypothesis_tests.multiplier import (
    sample_multiplier_statistics,
    validate_multiplier_model,
)
from sklar.inference.hypothesis_tests.ranks import (
    RankTable,
    describe_column_groups,
    list_column_groups,
    select_complete_rows,
)
from sklar.inference.hypothesis_tests.replication import HypothesisTest, collect_replicates, plan_replicates
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.inference.refit import create_likelihood_estimator, get_copula_columns, get_copula_estimator
from sklar.inference.regression.result import JointFit
from sklar.numerics.folded import below
from sklar.numerics.types import FloatArray, Seed

_METHOD_TITLES = {"bootstrap": "parametric bootstrap", "multiplier": "multipliers"}


def gof(
    u: ArrayLike,
    fit: Fit | Copula | type[Copula],
    *,
    method: Literal["bootstrap", "multiplier"] = "bootstrap",
    replicates: int | None = None,
    pairs: bool | None = None,
    rng: Seed = None,
) -> HypothesisTest:
    """Test a fitted family by its Cramér-von Mises distance from the empirical copula, allowing for ties.

    Args:
        u: The rows that were fitted, of shape `(rows, dim)`, raw or on the copula scale: only their ranks are used.
        fit: Any `Fit` of a parametric copula, or a class to fit first. A copula is tested with its own parameters.
        method: "bootstrap" simulates and refits for each replicate. "multiplier" linearises the fit instead, which
            is faster and needs 100 rows or more.
        replicates: The number of replicates, on all rows. By default it is 1,000, but a large problem gets as few as
            99 and a random subsample of its rows, which the result reports.
        pairs: Whether to sum the distances of all pairs of columns instead of using the full copula. The default
            does so above 4 columns or 5,000 rows, and always with multipliers.
        rng: A seed or generator.

    Returns:
        The statistic and p-value, and as `model` the copula estimated from the ranks.

    Raises:
        ValueError: If an argument is invalid, `method` does not support the model, the fit had censored values, or
            the default number of replicates would take several minutes.
    """
    is_multiplier = validate_choice(method, "method", _METHOD_TITLES) == "multiplier"
    rng = np.random.default_rng(rng)
    table, notes = select_complete_rows(u, "u", get_copula_columns(fit))
    estimator = resolve_rank_estimator(fit, u, table)
    if is_multiplier and pairs is False and table.shape[1] > 2:
        raise ValueError("method='multiplier' uses pairs of columns, so it does not support pairs=False.")
    has_discrete_column = bool(RankTable.from_table(table).find_discrete_columns().any())
    estimate_cost = partial(estimate_replicate_cost, estimator, has_discrete_column, is_multiplier)
    table, count, subsample_notes = plan_replicates(table, replicates, estimate_cost, rng)
    ranks = RankTable.from_table(table)
    is_discrete = ranks.find_discrete_columns()
    groups = list_column_groups(ranks.dim, ranks.row_count, is_multiplier or pairs)
    _validate_degrees_of_freedom(ranks, estimator)
    if is_multiplier:
        validate_multiplier_model(estimator.template, estimator.fixed, is_discrete)
        estimator = LikelihoodEstimator(estimator.template, estimator.fixed, estimator.bounds)
        distance = CramerVonMisesDistance(groups, is_discrete)
    else:
        distance = CramerVonMisesDistance.from_model(estimator.template, ranks.row_count, groups, is_discrete)
    with np.errstate(all="ignore"):
        model = estimator.reestimate(ranks.to_observations(is_discrete))
        statistic = distance(ranks, model)
        if is_multiplier:
            space = ParameterSpace(model, estimator.fixed, estimator.bounds)
            null = sample_multiplier_statistics(ranks, is_discrete, space, groups, count, rng)
        else:
            estimator, tie_pattern = replace(estimator, template=model), ranks.extract_tie_pattern()
            replicate = partial(_sample_bootstrap_statistic, estimator, tie_pattern, distance)
            null, failure_notes = collect_replicates(replicate, count, rng, "Bootstrap")
            notes += failure_notes
    notes += subsample_notes + describe_column_groups(groups)
    if ranks.has_ties:
        notes.append("The null distribution allows for the ties in the data.")
    if isinstance(model, Vine):
        notes.append("The vine's trees and families are taken as given, which makes the test conservative.")
    title = f"Goodness of fit of {format_family_name(model)}: Cramér-von Mises, by {_METHOD_TITLES[method]}"
    return HypothesisTest(title, statistic, null, ranks.row_count, notes, model)


def resolve_rank_estimator(fit: Any, data: Any, table: FloatArray) -> ParametricEstimator:
    """Return the estimator of the fit's copula from ranks. `table` holds the complete rows of `data`."""
    if isinstance(fit, type):
        fit = fit_copula(pseudo_obs(table), fit)
    if isinstance(fit, Fit):
        _validate_ranks_match_fit(fit, data)
        estimator = get_copula_estimator(fit)
    elif isinstance(fit, Copula):
        estimator = create_likelihood_estimator(fit, fit.params)
    else:
        raise ValueError(f"fit must be a Fit, a copula class or a copula, not {type(fit).__name__}.")
    if estimator.template.dim != table.shape[1] or estimator.template.batch_shape:
        raise ValueError(
            f"The data have {table.shape[1]} columns, so fit must be one copula of that dimension."
        )
    return estimator


def estimate_replicate_cost(
    estimator: ParametricEstimator, has_discrete_column: bool, is_multiplier: bool, row_count: int
) -> float:
    """Estimate a replicate's cost in microseconds: counting in each pair of columns, plus a fit for the bootstrap."""
    model, n = estimator.template, row_count
    pair_count = model.dim * (model.dim - 1) / 2
    if is_multiplier:
        return 0.06 * n * pair_count
    counting_cost = pair_count * (30 + n * (0.2 if model.dim == 2 else 0.5)) + 0.5 * n * (model.dim - 1)

    def estimate_search_cost(parameter_count: int, dim: int = 2) -> float:
        return parameter_count**2 * (3000 + 2 * n if has_discrete_column else 150 + 0.05 * n * dim**1.5)

    if isinstance(model, Vine):
        return counting_cost + sum(
            200 + estimate_search_cost(len(edge.copula.params)) for edge in model.edges
        )
    if model.dim > 2 and has_discrete_column:
        return counting_cost + pair_count * estimate_search_cost(len(estimator.free_names))
    if "corr" in estimator.free_names:
        return counting_cost + (1500 + 0.05 * n * model.dim) * (10 if isinstance(model, Student) else 1)
    return counting_cost + estimate_search_cost(len(estimator.free_names), model.dim)


def _validate_ranks_match_fit(fit: Fit, data: Sized) -> None:
    is_imputed = isinstance(fit, FitWithData) and data is fit.u
    if isinstance(fit, JointFit | FitWithData) and fit.censored and not is_imputed:
        raise ValueError("This method uses ranks, and the ranks of censored values are unknown.")
    if isinstance(fit, FitWithData) and fit.transforms and len(data) > fit.n:
        raise ValueError("The fit is of differences or log-returns, not of these rows: pass fit.data.")


def _sample_bootstrap_statistic(
    estimator: ParametricEstimator,
    tie_pattern: RankTable,
    distance: CramerVonMisesDistance,
    rng: np.random.Generator,
) -> float:
    sample = estimator.template.folded.sample((tie_pattern.row_count,), rng)
    ranks = tie_pattern.apply_tie_pattern(below(np.array(sample)))
    return distance(ranks, estimator.reestimate(ranks.to_observations(distance.is_discrete)))


def _validate_degrees_of_freedom(ranks: RankTable, estimator: ParametricEstimator) -> None:
    level_counts = [np.unique(column).size for column in ranks.upper]
    if ranks.dim == 2 and (level_counts[0] - 1) * (level_counts[1] - 1) <= len(estimator.free_names):
        raise ValueError(
            f"A table of {level_counts[0]} by {level_counts[1]} values has no more degrees of freedom than the family "
            "has parameters, so there is nothing to test."
        )
