"""Parsing of arguments that refer to columns by name or by index."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklar.copulas.evaluation import validate_points
from sklar.core.frames import get_labels, has_labels, is_series
from sklar.numerics.types import FloatArray

#: One column or several, by name or position, or `None` for all.
type ColumnSelection = Hashable | Iterable[Hashable] | None


@dataclass(frozen=True)
class ColumnResolver:
    """Maps references to a model's columns to indices. Each `argument` is the parameter name for error messages."""

    dim: int
    names: tuple[Hashable, ...] | None = None

    def format_label(self, index: int) -> str:
        """Return the column's name for an error message."""
        return f"column {index}" if self.names is None else repr(self.names[index])

    def resolve_index(self, column: object, argument: str) -> int:
        """Return the index of a column. An integer name takes precedence over the index."""
        if self.names is not None and column in self.names:
            return self.names.index(column)
        if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < self.dim:
            return int(column)
        listed = "" if self.names is None else f"{', '.join(map(repr, self.names))}, or "
        raise ValueError(f"{argument} names {column!r}, but the columns are {listed}0 to {self.dim - 1}.")

    def resolve_indices(self, columns: Any, argument: str) -> list[int]:
        """Return the indices of one column or of several distinct ones."""
        is_collection = isinstance(columns, Iterable) and not isinstance(columns, str)
        indices = [
            self.resolve_index(column, argument) for column in (columns if is_collection else [columns])
        ]
        for index in indices:
            if indices.count(index) > 1:
                raise ValueError(f"{argument} names {self.format_label(index)} twice.")
        return indices

    def select_indices(self, columns: ColumnSelection) -> list[int]:
        """Return the indices of an argument `columns`, which must not be empty."""
        if columns is None:
            return list(range(self.dim))
        if not (indices := self.resolve_indices(columns, "columns")):
            raise ValueError("columns must name at least one column.")
        return indices

    def parse_mapping(self, values: Any, argument: str) -> dict[int, Any]:
        """Convert a mapping, a pandas row or a frame to a dict keyed by column index."""
        if (labels := get_labels(values)) is None:
            raise ValueError(f"{argument} must map columns to values, as in {{0: 0.5}}, not {values!r}.")
        indices = self.resolve_indices(labels, argument)
        return {index: values[label] for index, label in zip(indices, labels, strict=True)}

    def parse_points(self, x: Any, argument: str = "x") -> FloatArray:
        """Convert rows to shape `(..., dim)`. If both have names, a frame's columns are matched to the model's."""
        if not self._matches_by_label(x):
            return validate_points(x, self.dim, argument)
        labels, names = get_labels(x) or [], self.names or range(self.dim)
        for name in names:
            if labels.count(name) != 1:
                listed = ", ".join(map(repr, labels))
                raise ValueError(f"{argument} needs one column named {name!r}, but has {listed}.")
        columns = [validate_numbers(x[name], f"{name!r} in {argument}") for name in names]
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    def parse_partial_row(self, values: Any, argument: str) -> dict[int, FloatArray]:
        """Convert a mapping or rows of shape `(..., dim)` to numbers by column index. `None` omits a column."""
        if values is None:
            return {}
        if self._matches_by_label(values):
            by_index = self.parse_mapping(values, argument)
        elif isinstance(values, list | tuple) and len(values) == self.dim and any(v is None for v in values):
            by_index = dict(enumerate(values))
        else:
            by_index = dict(enumerate(np.moveaxis(validate_points(values, self.dim, argument), -1, 0)))
        return {j: self.parse_value(value, j, argument) for j, value in by_index.items() if value is not None}

    def parse_value(self, value: object, index: int, argument: str) -> FloatArray:
        """Convert a number or an array for the column `index`, and reject NaN."""
        label = self.format_label(index)
        array = validate_numbers(value, f"{label} in {argument}")
        if np.isnan(array).any():
            raise ValueError(f"{argument} holds NaN for {label}: pass a number, or omit the column.")
        return array

    def _matches_by_label(self, x: object) -> bool:
        return isinstance(x, Mapping) or (self.names is not None and has_labels(x))


def holds_text(values: Any) -> bool:
    """Return whether a scalar, an array or a series has a cell of text."""
    if not (isinstance(values, str | np.ndarray) or is_series(values)):
        return False
    array = np.asarray(values)
    return array.dtype.kind == "U" or (
        array.dtype == object and any(isinstance(cell, str) for cell in array.flat)
    )


def validate_numbers(values: Any, name: str) -> FloatArray:
    """Return real numbers of any shape, including a scalar, as floats. Text is parsed as `sklar.fit` does."""
    if holds_text(values):
        from sklar.schema.stored_values import parse_stored_numbers

        values = parse_stored_numbers(values, name)
    if np.ndim(values) == 0:
        return validate_points([values], None, name)[0]
    return validate_points(values, None, name)
