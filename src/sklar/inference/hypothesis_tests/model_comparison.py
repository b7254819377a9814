"""Vuong's and Clarke's tests of which of two copulas is closer to the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.rotated import format_family_name
from sklar.core.validation import validate_choice
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Estimator, Fit, export_scalars
from sklar.inference.hypothesis_tests.goodness_of_fit import resolve_rank_estimator
from sklar.inference.hypothesis_tests.ranks import RankTable, select_complete_rows
from sklar.inference.hypothesis_tests.replication import collect_replicates, validate_replicate_count
from sklar.inference.observations import Index, Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.refit import get_copula_columns
from sklar.inference.standard_errors import compute_influence_stderr, compute_rank_corrected_scores
from sklar.numerics.types import BoolArray, FloatArray, Seed
from sklar.results import Result, Table
from sklar.values import frozen

type Correction = Literal["none", "akaike", "schwarz"]

_NEGLIGIBLE_LOG_RATIO = 1e-9
_MAX_LOG_RATIO = 1e100  # replaces the infinite ratio of a row with density zero, so that a variance exists


@frozen
class ModelComparison(Result):
    """A two-sided test of the hypothesis that two copulas are equally close to the data.

    Args:
        title: The name of the test, with its correction.
        names: The names of the first and the second copula.
        estimate: The mean (Vuong) or median (Clarke) of the rows' log-likelihood ratios, first over second.
        stderr: The standard error of `estimate`.
        n: The number of rows that were tested.
        notes: Messages about dropped rows and failed replicates, and Clarke's count of rows.
    """

    title: str
    names: tuple[str, str]
    estimate: float
    stderr: float
    n: int
    notes: Sequence[str] = ()

    @property
    def statistic(self) -> float:
        """`estimate` over `stderr`, which is standard normal under the hypothesis."""
        if self.stderr == 0:
            return math.copysign(math.inf, self.estimate) if self.estimate else 0.0
        return self.estimate / self.stderr

    @property
    def pvalue(self) -> float:
        """The two-sided p-value."""
        return math.erfc(abs(self.statistic) / math.sqrt(2))

    def tables(self) -> list[Table]:
        """Tabulate the estimate, the statistic and the p-value.

        Returns:
            One table of one row.
        """
        columns = ["first", "second", "estimate", "std. error", "statistic", "p-value", "rows"]
        row = [*self.names, self.estimate, self.stderr, self.statistic, self.pvalue, self.n]
        return [Table(self.title, columns, [row], ["A positive statistic favours the first.", *self.notes])]

    def to_dict(self) -> dict[str, Any]:
        """Export the test as values that `json.dumps` accepts.

        Returns:
            The `tables`, and the attributes `estimate`, `stderr`, `statistic`, `pvalue` and `n`.
        """
        names = ("estimate", "stderr", "statistic", "pvalue", "n")
        return super().to_dict() | export_scalars({name: getattr(self, name) for name in names})


def vuong_test(
    u: ArrayLike, first: Fit | Copula, second: Fit | Copula, *, correction: Correction = "none"
) -> ModelComparison:
    """Test whether two non-nested copulas have the same expected log-likelihood (Vuong 1989).

    The standard error allows for the ranks, as in Chen and Fan (2006).

    Args:
        u: The rows, of shape `(rows, dim)`, raw or on the copula scale: only their ranks are used.
        first: A `Fit`, whose parameters are estimated again from the ranks, or a copula to test as it stands.
        second: The other fit or copula.
        correction: "akaike" subtracts 1 from a log-likelihood for each estimated parameter, and "schwarz" subtracts
            half the logarithm of the row count.

    Returns:
        The statistic, which is positive if `first` is closer, and its p-value.

    Raises:
        ValueError: If an argument is invalid, or a row has density zero under either copula.
    """
    problem, notes = _ComparisonProblem.from_arguments(u, first, second, correction)
    with np.errstate(all="ignore"):
        data, models = problem.fit_models()
        log_ratios = problem.compute_log_ratios(models, data)
        if (row_count := np.count_nonzero(~np.isfinite(log_ratios))) > 0:
            raise ValueError(
                f"{row_count} rows of u have density zero under first or second: use clarke_test."
            )
        influence = compute_rank_corrected_scores(
            data, lambda rows: problem.compute_log_ratios(models, rows)[None]
        )
    stderr = compute_influence_stderr(influence, data).item() / data.row_count
    return problem.create_result("Vuong's test", models, log_ratios.mean(), stderr, notes)


def clarke_test(
    u: ArrayLike,
    first: Fit | Copula,
    second: Fit | Copula,
    *,
    correction: Correction = "none",
    replicates: int = 100,
    rng: Seed = None,
) -> ModelComparison:
    """Test whether each of two copulas has the higher density on half of the population (Clarke 2007).

    That is, the median log-likelihood ratio is zero. Clarke's binomial distribution for the count of positive ratios
    ignores that ranks and parameters are estimated, and rejects far too often. The statistic here is the median over
    its standard error, which comes from resampling the rows, and ranking and fitting each resample.

    Args:
        u: The rows, of shape `(rows, dim)`, raw or on the copula scale: only their ranks are used.
        first: A `Fit`, whose parameters are estimated again from the ranks, or a copula to test as it stands.
        second: The other fit or copula.
        correction: "none", "akaike" or "schwarz", as in `vuong_test`. The penalty is divided equally among the rows.
        replicates: The number of resamples.
        rng: A seed or generator.

    Returns:
        The statistic, which is positive if `first` is closer, and its p-value.

    Raises:
        ValueError: If an argument is invalid.
    """
    problem, notes = _ComparisonProblem.from_arguments(u, first, second, correction)
    row_count = len(problem.table)

    def compute_log_ratios(rows: Index) -> tuple[FloatArray, list[Copula]]:
        data, models = problem.fit_models(rows)
        log_ratios = np.nan_to_num(problem.compute_log_ratios(models, data))
        return np.clip(log_ratios, -_MAX_LOG_RATIO, _MAX_LOG_RATIO), models

    medians, failure_notes = collect_replicates(
        lambda rng: float(np.median(compute_log_ratios(rng.integers(row_count, size=row_count))[0])),
        validate_replicate_count(replicates),
        np.random.default_rng(rng),
        "Bootstrap",
    )
    with np.errstate(all="ignore"):
        log_ratios, models = compute_log_ratios(slice(None))
    notes += [*failure_notes, f"{np.count_nonzero(log_ratios > 0):,} rows favour the first."]
    return problem.create_result("Clarke's test", models, np.median(log_ratios), medians.std(ddof=1), notes)


class _Competitor(NamedTuple):
    fit_model: Callable[[Observations], Copula]
    parameter_count: float

    @classmethod
    def from_argument(cls, model: Fit | Copula, name: str, u: ArrayLike, table: FloatArray) -> _Competitor:
        if not isinstance(model, Fit | Copula):
            raise ValueError(f"{name} must be a Fit or a copula, not {model!r}.")
        copula = model.model if isinstance(model, Fit) else model
        if isinstance(copula, Copula) and not (
            copula.dim == table.shape[1] and copula.has_density and not copula.batch_shape
        ):
            raise ValueError(
                f"{name} must be one copula of {table.shape[1]} columns with a density, not {copula!r}."
            )
        if isinstance(model, Copula):
            return cls(lambda _: model, 0)
        if is_nonparametric(type(copula)) and model.estimator:
            return cls(partial(_fit_model, model.estimator), model.degrees_of_freedom)
        estimator = resolve_rank_estimator(model, u, table)
        if isinstance(copula, Copula):
            return cls(estimator.reestimate, model.degrees_of_freedom)
        # The degrees of freedom of a joint model include its margins, which the ranks replace.
        return cls(estimator.reestimate, ParameterSpace(estimator.template, estimator.fixed).low.size)


@dataclass(frozen=True)
class _ComparisonProblem:
    """The complete rows, the two competitors, and the penalty on each row's log-likelihood ratio."""

    table: FloatArray
    is_discrete: BoolArray
    competitors: tuple[_Competitor, _Competitor]
    correction: str
    row_penalty: float

    @classmethod
    def from_arguments(
        cls, u: ArrayLike, first: Fit | Copula, second: Fit | Copula, correction: str
    ) -> tuple[_ComparisonProblem, list[str]]:
        columns = [list(names) for model in (first, second) if (names := get_copula_columns(model))]
        if columns and columns[0] != columns[-1]:
            raise ValueError(
                f"first and second must have the same columns, not {columns[0]} and {columns[1]}."
            )
        table, notes = select_complete_rows(u, "u", columns[0] if columns else None)
        penalties = {"none": 0.0, "akaike": 1.0, "schwarz": math.log(len(table)) / 2}
        penalty = penalties[validate_choice(correction, "correction", penalties)]
        a, b = (
            _Competitor.from_argument(first, "first", u, table),
            _Competitor.from_argument(second, "second", u, table),
        )
        row_penalty = penalty * (a.parameter_count - b.parameter_count) / len(table)
        return cls(
            table, RankTable.from_table(table).find_discrete_columns(), (a, b), correction, row_penalty
        ), notes

    def fit_models(self, rows: Index = slice(None)) -> tuple[Observations, list[Copula]]:
        data = RankTable.from_table(self.table[rows]).to_observations(self.is_discrete)
        return data, [competitor.fit_model(data) for competitor in self.competitors]

    def compute_log_ratios(self, models: Sequence[Copula], data: Observations) -> FloatArray:
        log_ratios = np.subtract(*map(data.compute_row_logliks, models))
        return np.where(np.abs(log_ratios) < _NEGLIGIBLE_LOG_RATIO, 0, log_ratios) - self.row_penalty

    def create_result(
        self,
        name: str,
        models: Sequence[Copula],
        estimate: SupportsFloat,
        stderr: SupportsFloat,
        notes: list[str],
    ) -> ModelComparison:
        title = (
            name if self.correction == "none" else f"{name}, with the {self.correction.title()} correction"
        )
        first_name, second_name = map(format_family_name, models)
        return ModelComparison(
            title, (first_name, second_name), float(estimate), float(stderr), len(self.table), notes
        )


def _fit_model(estimator: Estimator, data: Observations) -> Copula:
    return estimator.fit(data).model
