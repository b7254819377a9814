"""A filter for each column, with jointly distributed innovations."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.elliptical import Elliptical
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer, validate_sample_size
from sklar.joint.distribution import Joint
from sklar.joint.loss_sample import REPLICATE_COUNT
from sklar.joint.losses import ColumnWeights, LossFunction, parse_loss
from sklar.joint.risk import Risk, compute_risk, validate_levels
from sklar.joint.risk_simulation import choose_replicate_size
from sklar.margins.moments import estimate_tail_shape
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.types import FloatArray, Seed
from sklar.schema.conversion import TableLike
from sklar.timeseries.correlation import (
    CensoredRows,
    DynamicCorrelation,
    build_copula,
    get_degrees_of_freedom,
)
from sklar.timeseries.data import SeriesData, parse_new_rows
from sklar.timeseries.filters import ColumnFilter, FilteredColumn
from sklar.timeseries.innovations import DynamicInnovationSampler, InnovationSampler
from sklar.timeseries.simulation import (
    Scenario,
    StepCondition,
    generate_steps,
    parse_scenario,
    validate_conditions,
)
from sklar.timeseries.time_grid import Steps, TimeGrid
from sklar.values import Value, frozen

MAX_HORIZON = 100_000
_DEFAULT_PATH_COUNT, _MAX_SIMULATED_VALUE_COUNT = 2**17, 2 * 10**10


@frozen
class TimeSeriesModel(Value):
    """Several series, each a conditional mean plus a conditional scale times an innovation, at their last row.

    `fit_time_series` builds it. Values are those after each column's transform, such as log-returns.

    Args:
        filters: The parameters and the state of each column's transform, mean and variance.
        innovations: The distribution of a row's innovations, which also names the columns.
        time_grid: The spacing of the rows, and the time of the last one.
        dynamic_correlation: The DCC recursion, whose long-run correlation is that of `innovations`, or `None`.
        missing_codes: The missing-value codes of each column, as text, which `update` applies. It may be empty.

    Raises:
        ValueError: If the parts differ in their number of columns, or DCC lacks a Gaussian or Student copula.
    """

    filters: Sequence[ColumnFilter]
    innovations: Joint
    time_grid: TimeGrid = field(default_factory=TimeGrid)
    dynamic_correlation: DynamicCorrelation | None = None
    missing_codes: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        self._set_fields(filters=tuple(self.filters), missing_codes=tuple(map(tuple, self.missing_codes)))
        if len(self.missing_codes) not in (0, self.dim):
            raise ValueError(f"missing_codes must be empty, or list the codes of each of {self.dim} columns.")
        if [type(item) for item in self.filters] != [ColumnFilter] * self.innovations.dim:
            raise ValueError(f"filters must hold a filter for each of the {self.dim} columns of innovations.")
        if self.dynamic_correlation and not (
            isinstance(self.innovations.copula, Elliptical)
            and self.dynamic_correlation.state.shape == (self.dim, self.dim)
        ):
            raise ValueError("dynamic_correlation needs a Gaussian or Student copula of its own dimension.")

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.innovations.dim

    @property
    def names(self) -> Sequence[Hashable] | None:
        """The column names, or `None` if the model was fitted to an array."""
        return self.innovations.names

    @property
    def last_date(self) -> pd.Timestamp | None:
        """The date of the last dated row that the model has seen."""
        return None if self.time_grid.last_date is None else pd.Timestamp(self.time_grid.last_date)

    @cached_property
    def copula(self) -> Copula:
        """The copula of the next row."""
        copula = self.innovations.copula
        if self.dynamic_correlation and isinstance(copula, Elliptical):
            return build_copula(self.dynamic_correlation.state, get_degrees_of_freedom(copula))
        return copula

    def sample_paths(
        self,
        n: int,
        horizon: int = 1,
        rng: Seed = None,
        *,
        given: Scenario | None = None,
        levels: bool = False,
    ) -> FloatArray:
        """Simulate the next steps, from the last observed state.

        Args:
            n: The number of paths.
            horizon: The number of steps.
            rng: A seed or a NumPy generator.
            given: A stress scenario. A mapping from columns to a value or a range `(low, high)` conditions the first
                step; a list of such mappings or `None` conditions successive steps. A condition moves the other
                columns in its step, and all later steps. Its values are transformed ones, such as log-returns.
            levels: Whether to invert the transforms, and so return prices rather than log-returns.

        Returns:
            An array of shape `(n, horizon, dim)`, with the columns in the order of `names`.

        Raises:
            ValueError: If `given` has an unknown column or more steps than `horizon`, or the array is too large.
        """
        conditions = self._parse_scenario(given, horizon)
        paths = np.empty((validate_sample_size(n, len(conditions) * self.dim), len(conditions), self.dim))
        steps = self._generate_steps(len(paths), conditions, np.random.default_rng(rng), False) if n else ()
        for step, values in enumerate(steps):
            paths[:, step] = values.T
        for j, column_filter in enumerate(self.filters if levels else ()):
            if column_filter.transform.kind != "none":
                paths[..., j] = column_filter.support.to_levels(
                    column_filter.transform.accumulate_levels(paths[..., j])
                )
        return paths

    def risk(
        self,
        weights: ColumnWeights | None = None,
        level: ArrayLike = 0.99,
        horizon: int = 1,
        given: Scenario | None = None,
        n: int | None = None,
        rng: Seed = None,
        *,
        loss: LossFunction | None = None,
    ) -> Risk:
        """Estimate the value at risk and expected shortfall of Σ weight × column, summed over the next steps.

        Args:
            weights: A number for each column, or a mapping from some columns to numbers; by default all 1. Large sums
                are losses, so give returns negative weights.
            level: The confidence level in (0, 1), or a list of them.
            horizon: The number of steps.
            given: A stress scenario, as in `sample_paths`.
            n: The number of paths: by default 131,072, or enough for 1,000 beyond the highest level.
            rng: A seed or a NumPy generator. The default is a fixed seed, so repeated calls agree.
            loss: Instead of `weights`, a function of a table with each path's column sums over the horizon, which
                returns each path's loss. The table is a pandas frame if the model has names.

        Returns:
            Both measures with their Monte Carlo standard errors, and each column's contribution.

        Raises:
            ValueError: If all weights are 0, a column is unknown, or `n` leaves fewer than 50 paths beyond a level.
        """
        parsed = parse_loss(self._resolver, weights, loss, np.transpose)
        conditions = self._parse_scenario(given, horizon)
        replicate_size = choose_replicate_size(n, float(validate_levels(level).max()), _DEFAULT_PATH_COUNT)
        validate_sample_size(replicate_size * REPLICATE_COUNT, self.dim)
        if (
            value_count := replicate_size * REPLICATE_COUNT * horizon * self.dim
        ) > _MAX_SIMULATED_VALUE_COUNT:
            raise ValueError(
                f"n × horizon × columns is {value_count:,}, and the limit is {_MAX_SIMULATED_VALUE_COUNT:,}: "
                "lower n or horizon."
            )

        def sample_sums(rng: np.random.Generator) -> FloatArray:
            return np.transpose(sum(self._generate_steps(replicate_size, conditions, rng, True)))

        sums = np.concatenate(
            run_replicates(sample_sums, REPLICATE_COUNT, create_reproducible_rng(rng), "Simulating")
        )
        rows = sums if self.names is None else pd.DataFrame(sums, columns=list(self.names), copy=False)
        # A function may bound the loss, and a column that every step conditions may have no tail left.
        tails = [j for j in parsed.columns if loss is None and not all(j in step for step in conditions)]
        shapes = [self._estimate_tail_shape(j, *parsed.get_signs(j)) for j in tails]
        return compute_risk(rows, weights, level, loss=loss, tail_shape=max(shapes, default=0))

    def update(self, rows: TableLike, *, date_order: str | None = None) -> Self:
        """Advance the state through new rows, keeping the parameters.

        Args:
            rows: The rows after the last one seen, before any transform: a table like the fitted one, or one row
                as a mapping, a pandas series or a list. NaN and the fit's `missing` codes are missing. Rows
                without dates are the next steps.
            date_order: `"dmy"` or `"mdy"`, for dates stored as text such as 01/02/2024.

        Returns:
            A new model, whose paths start after the last of `rows`.

        Raises:
            ValueError: If `rows` is empty or lacks a column, or a date is not later than `last_date`.
        """
        data = parse_new_rows(rows, self.names, self.dim, self.missing_codes, date_order)
        return filter_series(self, data)[-1]

    def __repr__(self) -> str:
        columns = self.dim if self.names is None else list(self.names)
        dependence = "DCC " * bool(self.dynamic_correlation) + type(self.innovations.copula).__name__
        return (
            f"TimeSeriesModel(columns={columns}, copula={dependence}, last_date={self.time_grid.last_date})"
        )

    @cached_property
    def _resolver(self) -> ColumnResolver:
        return ColumnResolver(self.dim, None if self.names is None else tuple(self.names))

    def _parse_scenario(self, given: Scenario | None, horizon: int) -> list[StepCondition]:
        conditions = parse_scenario(
            given, self._resolver, validate_integer(horizon, "horizon", 1, MAX_HORIZON)
        )
        validate_conditions(conditions, self.filters, self._resolver)
        return conditions

    def _estimate_tail_shape(self, column: int, sign: int) -> float:
        support = self.filters[column].value_support
        if support.is_nonnegative if sign < 0 else support.maximum < np.inf:
            return 0.0
        return estimate_tail_shape(self.innovations.margins[column], sign) * (2 if support.uses_root else 1)

    def _generate_steps(
        self, path_count: int, conditions: list[StepCondition], rng: np.random.Generator, quasi: bool
    ) -> Iterator[FloatArray]:
        joint, dcc = Joint(self.innovations.copula, self.innovations.margins), self.dynamic_correlation
        sampler = (
            DynamicInnovationSampler(joint, dcc, path_count, rng, quasi)
            if dcc
            else InnovationSampler(joint, path_count, rng, quasi)
        )
        return generate_steps(
            self.filters, self.time_grid.list_next_times(len(conditions)), conditions, sampler
        )


def filter_series[Model: TimeSeriesModel](
    model: Model, data: SeriesData
) -> tuple[list[FilteredColumn], Steps, Model]:
    """Return the one-step forecasts of each column of `data`, their steps, and the model after the last."""
    steps, time_grid = model.time_grid.advance(data.dates, len(data.index))
    outputs = [
        f.filter_column(steps.expand(c), steps.times)
        for f, c in zip(model.filters, data.columns, strict=True)
    ]
    columns, dcc = [column for column, _ in outputs], model.dynamic_correlation
    if dcc and isinstance(copula := model.innovations.copula, Elliptical):
        dcc = dcc.filter_rows(transform_innovations(model.innovations, columns), copula)
    filters = [state for _, state in outputs]
    return columns, steps, replace(model, filters=filters, time_grid=time_grid, dynamic_correlation=dcc)


def transform_innovations(joint: Joint, columns: Sequence[FilteredColumn]) -> CensoredRows:
    """Map the innovations, or the limits of the censored ones, to folded probabilities."""
    is_censored = ~np.isnan([column.limits for column in columns])
    values = np.where(is_censored, [c.limits for c in columns], [c.innovations for c in columns])
    u = [margin.to_folded(z) for margin, z in zip(joint.margins, values, strict=True)]
    return CensoredRows(np.transpose(u), is_censored.T)
