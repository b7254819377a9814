"""The loss of a row: a weighted sum of its columns, or a function of them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnResolver, validate_numbers
from sklar.core.frames import get_labels, has_labels
from sklar.numerics.types import FloatArray

#: A weight for each column, or a mapping from some columns to their weights.
type ColumnWeights = ArrayLike | Mapping[Any, float]
#: Maps a table of rows to one loss per row, or to named components that add up to it.
type LossFunction = Callable[[Any], Any]


class Loss(Protocol):
    """A loss that is the sum of named components."""

    @property
    def columns(self) -> Sequence[int]:
        """The indices of the columns that the loss reads."""

    def get_signs(self, column: int) -> tuple[int, ...]:
        """Return the tails of `column` that can raise the loss: 1 for the upper one, -1 for the lower."""

    def evaluate(self, values: FloatArray) -> tuple[Sequence[Hashable], FloatArray]:
        """Map `values` of shape `(len(columns), rows)` to the components' names and values `(components, rows)`."""


@dataclass(frozen=True)
class WeightedSum:
    """The loss Σ weight × column, with a component for each entry of `weights`, which is keyed by column index."""

    weights: Mapping[int, float]
    names: Sequence[Hashable]

    @classmethod
    def from_weights(cls, resolver: ColumnResolver, weights: ColumnWeights | None) -> Self:
        """Validate a user's `weights`."""
        by_index = validate_column_weights(resolver, weights)
        return cls(by_index, [(resolver.names or range(resolver.dim))[j] for j in by_index])

    @property
    def columns(self) -> list[int]:
        """The indices of the columns with a weight."""
        return list(self.weights)

    def get_signs(self, column: int) -> tuple[int, ...]:
        """Return the sign of the weight of `column`."""
        return (1 if self.weights[column] > 0 else -1,)

    def evaluate(self, values: FloatArray) -> tuple[Sequence[Hashable], FloatArray]:
        """Multiply each column by its weight."""
        return self.names, np.array(list(self.weights.values()))[:, None] * values


@dataclass(frozen=True)
class FunctionLoss:
    """A user's `function` of the table that `to_table` builds from values of shape `(len(columns), rows)`."""

    function: LossFunction
    columns: Sequence[int]
    to_table: Callable[[FloatArray], Any]

    def get_signs(self, column: int) -> tuple[int, ...]:
        """Return both signs, since the function is arbitrary."""
        return 1, -1

    def evaluate(self, values: FloatArray) -> tuple[Sequence[Hashable], FloatArray]:
        """Call the function, and validate its output."""
        with np.errstate(over="ignore"):  # an infinite loss is a valid result
            output = self.function(self.to_table(values))
        is_named = isinstance(output, Mapping) or (np.ndim(output) == 2 and has_labels(output))
        names = list(get_labels(output) or []) if is_named else []
        parts = [output[name] for name in names] if is_named else [output]
        components = [validate_numbers(part, "the output of loss") for part in parts]
        row_count, shapes = values.shape[1], [component.shape for component in components]
        if set(shapes) != {(row_count,)}:
            raise ValueError(
                f"loss must return one number per row, or a mapping or frame of such columns: for {row_count:,} "
                f"rows it returned the shape {', '.join(map(str, shapes)) or '()'}."
            )
        if (is_nan := np.isnan(components).any(axis=0)).any():
            raise ValueError(f"loss returned NaN for the row {values[:, is_nan.argmax()].tolist()}.")
        return names or ["loss"], np.array(components)


def parse_loss(
    resolver: ColumnResolver,
    weights: ColumnWeights | None,
    loss: LossFunction | None,
    to_table: Callable[[FloatArray], Any],
) -> Loss:
    """Validate the `weights` and `loss` arguments. `to_table` takes all columns, with shape `(dim, rows)`."""
    if loss is None:
        return WeightedSum.from_weights(resolver, weights)
    if weights is not None:
        raise ValueError("Pass either weights or loss, not both.")
    if not callable(loss):
        raise ValueError(f"loss must be a function of a table of rows, not {loss!r}.")
    return FunctionLoss(loss, range(resolver.dim), to_table)


def validate_column_weights(resolver: ColumnResolver, weights: ColumnWeights | None) -> dict[int, float]:
    """Return the non-zero weights of the loss by column index."""
    if callable(weights):
        raise ValueError(f"weights must hold numbers: pass the function {weights!r} as loss=.")
    column_weights = resolver.parse_partial_row(
        [1.0] * resolver.dim if weights is None else weights, "weights"
    )
    if not all(weight.ndim == 0 and np.isfinite(weight) for weight in column_weights.values()):
        raise ValueError("weights must hold one finite number for each column that it names.")
    if not any(column_weights.values()):
        raise ValueError("weights must give some column a weight other than 0.")
    return {j: float(weight) for j, weight in column_weights.items() if weight}
