"""Value at risk, expected shortfall and their Euler contributions, from simulated rows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnResolver, validate_numbers
from sklar.core.frames import Frame, get_labels, is_frame
from sklar.joint.loss_sample import REPLICATE_COUNT, LossSample, RiskMeasures
from sklar.joint.losses import ColumnWeights, LossFunction, parse_loss
from sklar.margins.moments import INFINITE_MEAN_SHAPE
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.results import Result, Table
from sklar.values import frozen

_HEADER = ("level", "value at risk", "VaR stderr", "expected shortfall", "ES stderr")
_INFINITE_VARIANCE_SHAPE = 0.5
_INFINITE_MEAN_NOTE = "The loss has an infinite mean, so the expected shortfall is infinite."
_INFINITE_VARIANCE_NOTE = (
    "The loss has an infinite variance, so the shortfall is likely too low by more than its stderr."
)


@frozen
class Risk(Result):
    """Value at risk and expected shortfall of a loss, as `Joint.risk` returns them.

    Each measure is in the units of the loss and has the shape of `level`.

    Args:
        level: The confidence level, or an array of them.
        value_at_risk: The quantile of the loss at `level`.
        value_at_risk_stderr: Its Monte Carlo standard error.
        expected_shortfall: The mean of the largest fraction 1 - `level` of losses.
        expected_shortfall_stderr: Its Monte Carlo standard error.
        n: The number of simulated rows.
        notes: Warnings about tails with an infinite mean or variance.
        contributions: The Euler contribution of each weighted column, or of each named component of the loss, by
            name. Each has the four attributes above, and they add up to the measures of the loss.
    """

    level: FloatOrArray
    value_at_risk: FloatOrArray
    value_at_risk_stderr: FloatOrArray
    expected_shortfall: FloatOrArray
    expected_shortfall_stderr: FloatOrArray
    n: int
    notes: Sequence[str] = ()
    contributions: Mapping[Hashable, RiskMeasures] = field(default_factory=dict)

    @override
    def tables(self) -> list[Table]:
        levels = [f"{level:.10g}" for level in np.ravel(self.level)]

        def list_rows(measures: Risk | RiskMeasures) -> list[tuple[Any, ...]]:
            columns = (np.ravel(getattr(measures, name)).tolist() for name in RiskMeasures._fields)
            return list(zip(levels, *columns, strict=True))

        title = f"Risk of the loss, from {self.n:,} rows (stderr is Monte Carlo error)"
        parts = [(str(name), *row) for name, part in self.contributions.items() for row in list_rows(part)]
        return [
            Table(title, _HEADER, list_rows(self), self.notes),
            *[Table("Euler contributions", ("component", *_HEADER), parts)] * (len(self.contributions) > 1),
        ]


def compute_risk(
    rows: ArrayLike | Frame,
    weights: ColumnWeights | None = None,
    level: ArrayLike = 0.99,
    *,
    loss: LossFunction | None = None,
    tail_shape: float = 0.0,
) -> Risk:
    """Compute the value at risk, the expected shortfall and their Euler contributions from equally likely rows.

    Args:
        rows: Simulated or observed rows of shape `(n, dim)`, or a frame, in random order. Standard errors come from
            16 consecutive batches, which may be independent quasi-random replicates.
        weights: A number for each column, or a mapping from some columns to numbers; by default all 1. Large sums
            are losses, so give returns negative weights.
        level: The confidence level in (0, 1), or a list of them.
        loss: Instead of `weights`, a function of `rows` that returns each row's loss, or a mapping or frame of
            components that add up to it.
        tail_shape: The Pareto shape (1 / tail index) of the loss, if it is known. From 1, the shortfall is infinite.

    Returns:
        Both measures and each component's contribution, with standard errors.

    Raises:
        ValueError: If a row is not finite, all weights are 0, or no row lies beyond a level.
    """
    levels, (resolver, values) = validate_levels(level), _parse_rows(rows)
    parsed, row_count = parse_loss(resolver, weights, loss, lambda _: rows), values.shape[1]
    if row_count < max(REPLICATE_COUNT, (1 - 1e-9) / (1 - levels.max())):
        raise ValueError(f"rows has {row_count:,} rows, too few for level={levels.max():.15g}.")
    if not np.isfinite(values := values[parsed.columns]).all():
        raise ValueError("rows must hold finite numbers: drop or impute the missing ones.")
    sample = LossSample.from_equally_likely(*parsed.evaluate(values), float(levels.min()))
    return summarize_losses(sample, levels, row_count, tail_shape)


def summarize_losses(
    sample: LossSample, levels: FloatArray, row_count: int, tail_shape: float, totals_only: bool = False
) -> Risk:
    """Build the result at `levels` of any shape. `tail_shape` is that of a tail that `sample` does not cover."""
    notes = [_INFINITE_VARIANCE_NOTE] * (tail_shape >= _INFINITE_VARIANCE_SHAPE)

    def estimate_measures(level: float) -> FloatArray:
        if not totals_only:
            return sample.estimate_measures(level)
        value_at_risk, shortfall = sample.estimate_totals(level)
        return np.array([[value_at_risk, np.nan, shortfall, np.nan]])

    with np.errstate(invalid="ignore", over="ignore"):
        measures = np.stack([estimate_measures(level) for level in levels.ravel().tolist()], axis=-1)
    if tail_shape >= INFINITE_MEAN_SHAPE or np.isinf(sample.losses[0]):
        measures[:, 2:], notes = np.nan, [_INFINITE_MEAN_NOTE]
        measures[0, 2], measures[0, 3] = np.inf, 0
    total, *parts = (RiskMeasures(*part) for part in measures.reshape(-1, 4, *levels.shape))
    return Risk(levels[()], *total, row_count, notes, dict(zip(sample.names, parts, strict=not totals_only)))


def validate_levels(level: ArrayLike) -> FloatArray:
    """Return the confidence levels of a risk measure as an array of any shape."""
    levels = validate_numbers(level, "level")
    if not (levels.size and ((levels > 0) & (levels < 1)).all()):
        raise ValueError(f"level must lie strictly between 0 and 1, as in 0.99, not {level!r}.")
    return levels


def _parse_rows(rows: ArrayLike | Frame) -> tuple[ColumnResolver, FloatArray]:
    """Return the lookup of the columns, and the values with shape `(dim, n)`."""
    if is_frame(rows) or isinstance(rows, Mapping):
        names = tuple(get_labels(rows) or ())
        resolver = ColumnResolver(len(names), names)
        return resolver, resolver.parse_points(rows, "rows").T
    values = validate_numbers(rows, "rows")
    if values.ndim not in (1, 2):
        raise ValueError(f"rows must have the shape (n, dim), not {values.shape}.")
    columns = np.atleast_2d(values.T)
    return ColumnResolver(len(columns)), columns
