"""Confidence intervals from the nonparametric bootstrap."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from sklar.core.frames import take_rows
from sklar.core.validation import validate_probability, validate_sample_size
from sklar.inference.estimators import ParametricEstimator
from sklar.inference.fit import Fit
from sklar.inference.hypothesis_tests.goodness_of_fit import resolve_rank_estimator
from sklar.inference.hypothesis_tests.ranks import RankTable, select_complete_rows
from sklar.inference.hypothesis_tests.replication import (
    DEFAULT_REPLICATE_COUNT,
    collect_replicates,
    validate_replicate_count,
)
from sklar.inference.parameter_vectors import Params, flatten_params, label_params, unflatten_params
from sklar.inference.refit import get_copula_columns
from sklar.inference.regression.result import JointFit
from sklar.numerics.types import BoolArray, FloatArray, Seed
from sklar.results import Result, Table
from sklar.schema.conversion import to_dataframe
from sklar.values import frozen

type Statistic = Callable[[Any], Any]


@frozen
class Bootstrap(Result):
    """Estimates with their bootstrap standard errors and confidence intervals.

    Args:
        estimates: The estimates from the whole table, by name.
        draws: The estimates from the resamples, of shape `(replicates, parameters)`.
        level: The confidence level of `intervals`.
        columns: The column names, which label the entries of a correlation matrix.
        notes: Messages about dropped rows, failed replicates and boundaries.
    """

    estimates: Mapping[str, Any]
    draws: FloatArray
    level: float
    columns: Sequence[Hashable] | None = None
    notes: Sequence[str] = ()

    @property
    def stderr(self) -> Params:
        """The standard deviation of the replicates, by name."""
        return unflatten_params(self.draws.std(axis=0, ddof=1), self.estimates, diagonal=0)

    @property
    def intervals(self) -> dict[str, tuple[Any, Any]]:
        """Efron's bias-corrected percentile intervals, as `(low, high)` by name."""
        low, high = (unflatten_params(limits, self.estimates) for limits in self._confidence_limits)
        return {name: (low[name], high[name]) for name in self.estimates}

    def tables(self) -> list[Table]:
        """Tabulate the estimates, standard errors and intervals.

        Returns:
            One table, with a row per parameter.
        """
        labels, estimates = label_params(self.estimates, self.columns), flatten_params(self.estimates)
        rows = zip(labels, estimates, flatten_params(self.stderr), *self._confidence_limits, strict=True)
        title = f"{100 * self.level:g}% bias-corrected intervals from {len(self.draws):,} resamples"
        return [Table(title, ["parameter", "estimate", "std. error", "low", "high"], list(rows), self.notes)]

    @cached_property
    def _confidence_limits(self) -> FloatArray:
        limits = []
        for estimate, draws in zip(flatten_params(self.estimates), self.draws.T, strict=True):
            # Replicates equal to the estimate, as on a boundary, are no evidence of bias.
            fraction_below = np.clip(0.5, np.mean(draws < estimate), np.mean(draws <= estimate))
            bias = ndtri(np.clip(fraction_below, 1 / draws.size, 1 - 1 / draws.size))
            levels = ndtr(2 * bias + ndtri([(1 - self.level) / 2, (1 + self.level) / 2]))
            limits.append(np.quantile(draws, levels, method="weibull"))
        return np.transpose(limits)


def bootstrap(
    data: Any,
    fit: Fit | Statistic,
    *,
    level: float = 0.95,
    replicates: int = DEFAULT_REPLICATE_COUNT,
    rng: Seed = None,
) -> Bootstrap:
    """Compute confidence intervals by resampling rows, which need not follow the fitted family.

    Args:
        data: A frame, an array or a dict of columns, with a row per observation.
        fit: The `Fit` of these rows, which is repeated on the ranks of each resample or, after `fit_joint`, on its
            values. Or a function from rows like `data` to a number, an array, a dict of numbers or a `Fit`.
        level: The confidence level, in (0, 1).
        replicates: The number of resamples, from 10 to 1,000,000.
        rng: A seed or generator.

    Returns:
        The estimates, with standard errors and bias-corrected percentile intervals.

    Raises:
        ValueError: If an argument is invalid, the estimate from `data` is not finite, or more than half of the
            replicates fail.
    """
    validate_probability(level, "level", 0.95)
    count, rng = validate_replicate_count(replicates), np.random.default_rng(rng)
    columns = get_copula_columns(fit)
    notes: list[str] = []
    if isinstance(fit, JointFit):
        if fit.refit is None:
            raise ValueError("fit cannot be repeated: pass a function that fits rows and returns the params.")
        data, statistic = to_dataframe(data), partial(_estimate_joint_params, fit.refit)
    elif isinstance(fit, Fit | type):
        table, notes = select_complete_rows(data, "data", columns)
        estimator = resolve_rank_estimator(fit, data, table)
        is_discrete = RankTable.from_table(table).find_discrete_columns()
        data, statistic = table, partial(_estimate_copula_params, estimator, is_discrete)
    elif callable(fit):
        data, statistic = _to_row_indexable(data), partial(_evaluate_statistic, fit)
    else:
        raise ValueError(f"fit must be a Fit, or a function of the rows, not {type(fit).__name__}.")
    if len(data) < 2 or not (estimates := statistic(data)):
        raise ValueError("There is nothing to resample: data needs two or more rows, and fit an estimate.")
    if not np.isfinite(vector := flatten_params(estimates)).all():
        raise ValueError(
            "The statistic of the whole table is NaN or infinite: remove the rows that cause this."
        )
    validate_sample_size(count, vector.size)

    def run_replicate(rng: np.random.Generator) -> FloatArray:
        return flatten_params(statistic(take_rows(data, rng.integers(len(data), size=len(data)))))

    draws, failure_notes = collect_replicates(run_replicate, count, rng, "Bootstrap")
    notes += failure_notes
    if isinstance(fit, Fit):
        notes += [] if fit.converged else ["The fit did not converge."]
        notes += [f"{name} is on a boundary, where the bootstrap is unreliable." for name in fit.boundary]
    return Bootstrap(estimates, draws, level, columns, notes)


def _to_row_indexable(data: Any) -> Any:
    if isinstance(data, Mapping):
        return to_dataframe(data)
    return data if getattr(data, "shape", ()) else np.atleast_1d(data)


def _estimate_joint_params(refit: Callable[[Any], JointFit], rows: Any) -> Params:
    fit = refit(rows)
    return {name: value for name, value in fit.params.items() if name not in fit.fixed}


def _estimate_copula_params(
    estimator: ParametricEstimator, is_discrete: BoolArray, rows: FloatArray
) -> Params:
    with np.errstate(all="ignore"):
        params = estimator.reestimate(RankTable.from_table(rows).to_observations(is_discrete)).params
    return {name: params[name] for name in estimator.free_names}


def _evaluate_statistic(statistic: Statistic, rows: Any) -> Params:
    """Evaluate a user's statistic, and name each number in its result."""
    result = statistic(rows)
    if isinstance(result, Fit):
        return result.params
    values = {}
    for name, value in (result if isinstance(result, Mapping) else {"statistic": result}).items():
        for index, number in np.ndenumerate(np.asarray(value, dtype=float)):
            values[f"{name}{list(index) if index else ''}"] = float(number)
    return values
