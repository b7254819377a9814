"""The `given=` argument: parsing, validation, and conversion to the copula scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, override

import numpy as np

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.evaluation import stack_columns
from sklar.core.intervals import FoldedIntervalData, IntervalData
from sklar.numerics.folded import ONE, ZERO, below, fold, interpolate_folded, subtract_folded
from sklar.numerics.parallel.blocks import BlockIndex, slice_broadcast
from sklar.numerics.types import Array, BoolArray, FloatArray, FloatOrArray

#: An atom narrower than this fraction of its distance from 0 or 1 is more accurately treated as a point.
_MIN_RELATIVE_ATOM_WIDTH = 1e-8
_MAX_ELEMENT_COUNT = 5 * 10**8

type _Bounds = tuple[FloatArray, FloatArray]


class ImpossibleCondition(ValueError):
    """The condition in `given` has probability zero under the model, or one too small for floating point."""


class ColumnMargin(Protocol):
    """What conditioning requires of a column's margin. `sklar.margins.Margin` implements it."""

    @property
    def kind(self) -> str:
        """Whether the margin is "continuous", "discrete" or "mixed"."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the array parameters broadcast to."""

    def support(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Return the smallest and the largest possible value."""

    def logpdf(self, x: FloatArray) -> FloatArray:
        """Evaluate the log-density, or the log-probability of an atom."""

    def to_folded(self, x: FloatArray, left: bool = False) -> FloatArray:
        """Evaluate the folded P(X <= x), or P(X < x) if `left`."""

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Evaluate the quantile at a folded probability."""

    def quantize(self, x: FloatArray) -> FloatArray:
        """Round values as the margin records them."""

    def optimize_for_size(self, count: int) -> ColumnMargin:
        """Return an equivalent margin that is fast for `count` values."""


class UniformMargin(ColumnMargin):
    """The margin of a copula by itself."""

    kind = "continuous"
    batch_shape = ()

    @override
    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    @override
    def logpdf(self, x: FloatArray) -> FloatArray:
        return np.where((x >= 0) & (x <= 1), 0, -np.inf)

    @override
    def to_folded(self, x: FloatArray, left: bool = False) -> FloatArray:
        return fold(np.clip(x, 0, 1))

    @override
    def from_folded(self, folded: FloatArray) -> FloatArray:
        return below(folded)

    @override
    def quantize(self, x: FloatArray) -> FloatArray:
        return x

    @override
    def optimize_for_size(self, count: int) -> ColumnMargin:
        return self


@dataclass(frozen=True)
class Condition:
    """A parsed condition.

    Attributes:
        values: The given values by column index, on the data scale.
        ranges: The given intervals by column index, on the data scale.
        intervals: All columns on the copula scale, with shape `(dim, *shape)`. An unconstrained one is missing.
    """

    values: dict[int, FloatArray]
    ranges: dict[int, IntervalData]
    intervals: FoldedIntervalData

    @classmethod
    def from_given(
        cls, given: object, resolver: ColumnResolver, margins: Sequence[ColumnMargin]
    ) -> Condition:
        """Parse a user's `given`, and reject a column that is impossible under its margin."""
        values, ranges = {}, {}
        bounds: list[_Bounds] = [(np.array(ZERO), np.array(ONE))] * resolver.dim
        for j, constraint in ({} if given is None else resolver.parse_mapping(given, "given")).items():
            if isinstance(constraint, tuple | list):
                ranges[j] = _parse_range(constraint, resolver, j)
                bounds[j] = _fold_possible_range(margins[j], ranges[j], resolver.format_label(j))
            elif constraint is not None:
                values[j] = resolver.parse_value(constraint, j, "given")
                bounds[j] = _fold_possible_value(margins[j], values[j], resolver.format_label(j))
        return cls(values, ranges, _stack_bounds(bounds))

    @classmethod
    def from_rows(cls, x: FloatArray, resolver: ColumnResolver, margins: Sequence[ColumnMargin]) -> Condition:
        """Condition each row of `x` on its values that are not NaN."""
        bounds = [_fold_possible_value(m, x[..., j], resolver.format_label(j)) for j, m in enumerate(margins)]
        return cls({}, {}, _stack_bounds(bounds))

    @property
    def lower(self) -> FloatArray:
        """The folded lower bounds, of shape `(dim, *shape)`."""
        return self.intervals.lower

    @property
    def upper(self) -> FloatArray:
        """The folded upper bounds, of shape `(dim, *shape)`."""
        return self.intervals.upper

    def slice_block(self, block: BlockIndex) -> Condition:
        """Return the conditions in one block of `shape`."""
        values = {j: slice_broadcast(value, block) for j, value in self.values.items()}
        ranges = {
            j: IntervalData(slice_broadcast(interval.lower, block), slice_broadcast(interval.upper, block))
            for j, interval in self.ranges.items()
        }
        return Condition(values, ranges, self.intervals[:, *block])

    def to_data_scale(self, index: int, margin: ColumnMargin, u: FloatArray) -> FloatArray:
        """Convert a folded column to the data scale, so that it meets its constraint despite rounding."""
        if index in self.values:
            return np.broadcast_to(self.values[index], u.shape)
        x = margin.from_folded(u)
        if index in self.ranges and margin.kind != "discrete":
            interval = self.ranges[index]
            return np.clip(x, np.nextafter(interval.lower, np.inf), interval.upper)
        return x


def compute_value_interval(margin: ColumnMargin, x: FloatArray) -> _Bounds:
    """Return the folded bounds that a value represents: a point, its whole atom, or (0, 1] for NaN."""
    low = high = margin.to_folded(x)
    if margin.kind != "continuous":
        low = margin.to_folded(x, left=True)
        low = np.where(subtract_folded(high, low) < _MIN_RELATIVE_ATOM_WIDTH * np.abs(high), high, low)
    if (is_missing := np.isnan(x)).any():
        return np.where(is_missing, ZERO, low), np.where(is_missing, ONE, high)
    return low, high


def fold_range(margin: ColumnMargin, low: FloatArray, high: FloatArray) -> _Bounds:
    """Convert the bounds of intervals to the copula scale."""
    margin = margin.optimize_for_size(max(np.size(low), np.size(high)))
    return margin.to_folded(low), margin.to_folded(high)


def broadcast_arguments(arrays: Sequence[Any], arguments: str) -> Sequence[Array]:
    """Broadcast `arrays` together. The error message names their source, `arguments`."""
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = ", ".join(map(str, sorted({np.shape(array) for array in arrays} - {()})))
        raise ValueError(f"The arrays in {arguments} do not broadcast together: {shapes}.") from None


def validate_element_count(count: int, arguments: str) -> None:
    """Reject `arguments` that broadcast to more elements than one call may allocate."""
    if count > _MAX_ELEMENT_COUNT:
        raise ValueError(
            f"The arrays in {arguments} broadcast to {count:,} elements, above the limit of "
            f"{_MAX_ELEMENT_COUNT:,}. Split them over several calls."
        )


def _stack_bounds(bounds: Sequence[_Bounds]) -> FoldedIntervalData:
    columns = broadcast_arguments([bound for pair in bounds for bound in pair], "given")
    validate_element_count(columns[0].size * len(bounds), "given")
    interleaved = stack_columns(columns)
    return FoldedIntervalData(interleaved[::2], interleaved[1::2])


def _fold_possible_value(margin: ColumnMargin, x: FloatArray, label: str) -> _Bounds:
    """Apply `compute_value_interval`, and reject a value that cannot be conditioned on."""
    margin, x, (minimum, maximum) = margin.optimize_for_size(x.size), margin.quantize(x), margin.support()
    if (is_impossible := margin.logpdf(x) == -np.inf).any():
        hint = _describe_possible_values(margin, x, is_impossible)
        raise ImpossibleCondition(f"{label} cannot be {_get_first(x, is_impossible):.10g}: {hint}.")
    low, high = compute_value_interval(margin, x)
    if (underflows := (high == 0) & (subtract_folded(high, low) == 0) & (minimum < x) & (x < maximum)).any():
        raise ImpossibleCondition(
            f"The tail probability of {label} = {_get_first(x, underflows):.10g} under its margin underflows "
            "to 0: check its units."
        )
    return low, high


def _describe_possible_values(margin: ColumnMargin, x: FloatArray, is_impossible: BoolArray) -> str:
    minimum, maximum = (_get_first(bound, is_impossible) for bound in margin.support())
    if not minimum < _get_first(x, is_impossible) < maximum:
        return f"its values lie between {minimum:g} and {maximum:g}"
    previous, following = (
        _get_first(margin.from_folded(interpolate_folded(margin.to_folded(x), end, 1e-12)), is_impossible)
        for end in (ZERO, ONE)
    )
    return f"the nearest possible values are {previous:.10g} and {following:.10g}, or pass a range"


def _parse_range(pair: Sequence[object], resolver: ColumnResolver, index: int) -> IntervalData:
    if len(pair) != 2:
        raise ValueError(
            f"given must hold a value or a range (low, high) for {resolver.format_label(index)}, not {pair!r}: "
            "pass several values as a NumPy array."
        )
    bounds = (-np.inf if pair[0] is None else pair[0]), (np.inf if pair[1] is None else pair[1])
    return IntervalData(
        *broadcast_arguments([resolver.parse_value(b, index, "given") for b in bounds], "given")
    )


def _fold_possible_range(margin: ColumnMargin, interval: IntervalData, label: str) -> _Bounds:
    low, high = fold_range(margin, interval.lower, interval.upper)
    if (is_empty := np.asarray(subtract_folded(high, low) <= 0)).any():
        a, b = _get_first(interval.lower, is_empty), _get_first(interval.upper, is_empty)
        hint = "a range is (low, high), excluding low" if a >= b else "the model gives that no probability"
        raise ImpossibleCondition(f"{label} cannot be above {a:.10g} and at most {b:.10g}: {hint}.")
    return low, high


def _get_first(values: FloatOrArray, mask: BoolArray) -> float:
    return float(np.broadcast_to(values, np.shape(mask))[mask][0])
