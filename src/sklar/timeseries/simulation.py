"""Simulating paths through the columns' filters, under conditions on any step."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.conditioning.condition import ImpossibleCondition
from sklar.core.frames import has_labels, is_frame, to_pandas
from sklar.core.validation import to_float_array
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.timeseries.filters import ColumnFilter
from sklar.timeseries.innovations import InnovationSampler
from sklar.timeseries.support import Support

#: A condition on the first step, or a list with a condition or `None` for each of the first steps.
type Scenario = Mapping[Any, Any] | Sequence[Mapping[Any, Any] | None]
#: A value, or a range whose open ends are infinite.
type Constraint = float | tuple[float, float]
#: The constraints of one step, by column index.
type StepCondition = dict[int, Constraint]


def parse_scenario(given: Scenario | None, resolver: ColumnResolver, horizon: int) -> list[StepCondition]:
    """Return the condition of each of `horizon` steps. A frame has a row per step, with NaN for a free cell."""
    steps: Sequence[Any]
    if is_frame(given) and (frame := to_pandas(given)) is not None:
        steps = [row.dropna() for _, row in frame.iterrows()]
    else:
        steps = given if isinstance(given, list | tuple) else [given]
    if len(steps) > horizon:
        raise ValueError(f"given has conditions for {len(steps)} steps, but horizon is {horizon}.")
    if invalid := [step for step in steps if step is not None and not has_labels(step)]:
        raise ValueError(
            f"given must map columns to values, or list such a mapping per step, not {invalid[0]!r}."
        )
    mappings = [{} if step is None else resolver.parse_mapping(step, "given") for step in steps]
    conditions = [
        {
            j: _parse_constraint(item, resolver.format_label(j))
            for j, item in mapping.items()
            if item is not None
        }
        for mapping in mappings
    ]
    return conditions + [{}] * (horizon - len(steps))


def validate_conditions(
    conditions: Sequence[StepCondition], filters: Sequence[ColumnFilter], resolver: ColumnResolver
) -> None:
    """Reject a constraint that no value in its column's support satisfies."""
    for j, item in chain.from_iterable(condition.items() for condition in conditions):
        support, (low, high) = filters[j].value_support, item if isinstance(item, tuple) else (None, item)
        highest = np.floor(high) if support.is_integer else high
        highest = min(highest, support.maximum)
        if (support.is_nonnegative and high < 0) or (highest != high if low is None else highest <= low):
            kind = "non-negative " * support.is_nonnegative + (
                "integers" if support.is_integer else "numbers"
            )
            kind += f" up to {support.maximum:g}" * (support.maximum < np.inf)
            raise ImpossibleCondition(
                f"given for {resolver.format_label(j)} is {item}, but the column holds only {kind}."
            )


def _parse_constraint(item: Any, label: str) -> Constraint:
    name = f"given for {label}"
    if isinstance(item, tuple) and len(item) == 2:
        ends = [default if end is None else end for end, default in zip(item, (-np.inf, np.inf), strict=True)]
        if (bounds := to_float_array(ends, name)).ndim == 1 and bounds[0] < bounds[1]:
            return float(bounds[0]), float(bounds[1])
    elif (value := to_float_array(item, name)).ndim == 0 and np.isfinite(value):
        return float(value)
    raise ValueError(
        f"{name} must be a finite number or a tuple (low, high) with low < high, not {item!r}. "
        "For several steps, pass a list with one mapping per step."
    )


class _ColumnPaths:
    """The state of one column's filter on every path. It is a scalar until the paths diverge."""

    def __init__(self, column_filter: ColumnFilter, times: FloatArray) -> None:
        self.filter, self.support = column_filter, column_filter.value_support
        self.offsets = column_filter.mean.compute_offsets(times)
        self.seasonal_scales = column_filter.compute_seasonal_scales(times)
        self.lags: list[FloatOrArray] = list(column_filter.mean.lags)
        self.variances: Any = column_filter.garch.variance
        has_restricted_sums = column_filter.transform.kind == "diff" and column_filter.support != Support()
        self.levels: Any = column_filter.transform.last_level if has_restricted_sums else None

    def compute_mean(self, step: int) -> FloatOrArray:
        return sum(
            map(np.multiply, self.filter.mean.coefficients, self.lags, strict=True), self.offsets[step]
        )

    def standardize(self, item: Constraint, step: int) -> Any:
        """Convert a value, or a range, to the innovations that produce it."""
        lower, upper = (
            self.support.compute_threshold(np.array(item))
            if isinstance(item, tuple)
            else self.support.compute_bounds(item)
        )
        mean, scale = self.compute_mean(step), self.seasonal_scales[step] * np.sqrt(self.variances)
        return (upper - mean) / scale if lower == upper else ((lower - mean) / scale, (upper - mean) / scale)

    def advance(self, innovations: FloatArray, step: int, item: Constraint | None) -> FloatArray:
        """Return each path's next value, which satisfies `item`, and update its state."""
        shocks = np.sqrt(self.variances) * innovations
        latent = self.compute_mean(step) + self.seasonal_scales[step] * shocks
        self.variances = self.filter.garch.update_variances(self.variances, shocks)
        self.lags = [latent, *self.lags][:-1]
        values = self.support.to_levels(latent)
        if self.levels is not None:
            values = self.filter.support.to_levels(self.levels + values) - self.levels
        if item is not None:  # undo the rounding error of standardising
            values = np.clip(values, *(item if isinstance(item, tuple) else (item, item)))
        if self.levels is not None:
            self.levels = self.levels + values
        return values


def generate_steps(
    filters: Sequence[ColumnFilter],
    times: FloatArray,
    conditions: Sequence[StepCondition],
    sampler: InnovationSampler,
) -> Iterator[FloatArray]:
    """Yield the values of each step, with shape `(dim, paths)`."""
    columns = [_ColumnPaths(column_filter, times) for column_filter in filters]
    for step, condition in enumerate(conditions):
        raise_if_cancelled()
        innovations = sampler.sample_step(
            {j: columns[j].standardize(item, step) for j, item in condition.items()}
        )
        yield np.array(
            [column.advance(innovations[j], step, condition.get(j)) for j, column in enumerate(columns)]
        )
