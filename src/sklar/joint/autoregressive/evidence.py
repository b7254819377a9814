"""Parsing of conditions, bounds and rows into evidence on a network's encoded variables."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.conditioning.condition import ImpossibleCondition, validate_element_count
from sklar.core.frames import Frame, get_labels, to_pandas
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.network import Network
from sklar.numerics.folded import subtract_folded
from sklar.numerics.types import FloatArray
from sklar.schema.specification import ColumnSchema, Schema

#: Maps a variable's index in the network to its evidence, whose arrays broadcast against the others'.
type Evidence = dict[int, IntervalData]


@dataclass(frozen=True)
class EvidenceParser:
    """Reads arguments that refer to the columns `names` of a model. Each `argument` is named in errors."""

    schema: Schema
    network: Network
    names: Sequence[Hashable]

    @property
    def resolver(self) -> ColumnResolver:
        """The lookup of columns by name or position."""
        return ColumnResolver(len(self.names), tuple(self.names))

    def get_index(self, name: Hashable) -> int:
        """Return the index in the network of the column `name`."""
        return self.network.names.index(name)

    def parse_given(self, given: Mapping[Any, Any] | None) -> Evidence:
        """Read values and ranges `(low, high)`, and raise if one is impossible by itself."""
        evidence = {}
        for column, value in self._iterate_entries(given, "given"):
            index = self.get_index(column.name)
            margin = self.network.variables[index].margin
            if isinstance(value, tuple | list):
                if len(value) != 2 or column.is_nominal:
                    raise ValueError(
                        f"given holds {value!r} for {column.name!r}. A tuple or list is a range (low, high) of an "
                        "ordered column; pass several values as a NumPy array."
                    )
                low, high = (
                    np.array(default) if end is None else self._encode(column, end, "given")
                    for end, default in zip(value, (-np.inf, np.inf), strict=True)
                )
                is_possible = subtract_folded(margin.to_folded(high), margin.to_folded(low)) > 0
            else:
                low = high = margin.quantize(self._encode(column, value, "given"))
                is_possible = margin.logpdf(low) > -np.inf
            if not np.all(is_possible):
                raise ImpossibleCondition(
                    f"given holds {value!r} for {column.name!r}, which has probability 0."
                )
            evidence[index] = IntervalData(*np.broadcast_arrays(low, high))
        return evidence

    def parse_bounds(self, bounds: Any, argument: str) -> dict[int, FloatArray]:
        """Read a bound on some ordered columns, from a mapping or from rows with `None` for no bound."""
        parsed = {}
        for column, value in self._iterate_entries(bounds, argument):
            if column.is_nominal:
                raise ValueError(
                    f"{argument} bounds {column.name!r}, whose labels have no order: use equal=."
                )
            parsed[self.get_index(column.name)] = self._encode(column, value, argument)
        return parsed

    def parse_equalities(self, equal: Mapping[Any, Any] | None) -> dict[int, FloatArray]:
        """Read the values that some columns must equal."""
        entries = self._iterate_entries(equal, "equal")
        return {
            self.get_index(column.name): self._encode(column, value, "equal") for column, value in entries
        }

    def parse_rows(self, x: Any) -> FloatArray:
        """Encode a frame, a mapping or rows as shape `(variables, *rows)`, with NaN for missing and hidden cells."""
        if (labels := get_labels(x)) is None:
            x = dict(zip(self.names, self._split_rows(x, "x"), strict=True))
        elif missing := [name for name in self.names if labels.count(name) != 1]:
            raise ValueError(
                f"x needs one column named {missing[0]!r}, but has {', '.join(map(repr, labels))}."
            )
        frame = to_pandas(x)
        columns = np.broadcast_arrays(
            *(_encode_values(self.schema[name], x[name], frame) for name in self.names)
        )
        return self.network.stack_values(dict(zip(self.names, columns, strict=True)))

    def keep_possible_values(self, values: FloatArray) -> FloatArray:
        """Round encoded values, of shape `(variables, rows)`, to their steps, with NaN where a margin rules one out."""
        margins = [variable.margin for variable in self.network.variables]
        rounded = [margin.quantize(row) for margin, row in zip(margins, values, strict=True)]
        return np.array(
            [np.where(m.logpdf(row) == -np.inf, np.nan, row) for m, row in zip(margins, rounded, strict=True)]
        )

    def stack_evidence(self, *parts: Evidence) -> tuple[tuple[int, ...], list[IntervalData]]:
        """Broadcast several sets of evidence. Return their common shape, and each as `(variables, conditions)`."""
        try:
            shape = np.broadcast_shapes(
                *(interval.lower.shape for part in parts for interval in part.values())
            )
        except ValueError as error:
            raise ValueError(f"The arrays in the bounds and in given do not broadcast: {error}") from None
        validate_element_count(self.network.dim * math.prod(shape), "the bounds and given")
        stacked = []
        for part in parts:
            lower, upper = (np.full((self.network.dim, math.prod(shape)), end) for end in (-np.inf, np.inf))
            for index, interval in part.items():
                lower[index].reshape(shape)[...], upper[index].reshape(shape)[...] = (
                    interval.lower,
                    interval.upper,
                )
            stacked.append(IntervalData(lower, upper))
        return shape, stacked

    def _iterate_entries(self, entries: Any, argument: str) -> list[tuple[ColumnSchema, Any]]:
        if entries is None:
            return []
        if get_labels(entries) is None and argument in ("lower", "upper", "levels"):
            entries = dict(zip(self.names, self._split_rows(entries, argument), strict=True))
        by_position = self.resolver.parse_mapping(entries, argument)
        return [(self.schema[self.names[j]], value) for j, value in by_position.items() if value is not None]

    def _split_rows(self, rows: Any, argument: str) -> list[Any]:
        array = rows if isinstance(rows, np.ndarray) else np.asarray(rows, dtype=object)
        if array.shape[-1:] != (len(self.names),):
            raise ValueError(f"{argument} must have {len(self.names)} columns, but has shape {array.shape}.")
        return list(np.moveaxis(array, -1, 0))

    def _encode(self, column: ColumnSchema, value: Any, argument: str) -> FloatArray:
        encoded = _encode_values(column, value)
        if np.isnan(encoded).any():
            raise ValueError(
                f"{argument} holds a missing value for {column.name!r}: omit the column instead."
            )
        if column.labels and (encoded < 0).any():
            known = ", ".join(map(repr, column.labels[:10])) + ", ..." * (len(column.labels) > 10)
            error_type = ImpossibleCondition if argument == "given" else ValueError
            raise error_type(f"{argument} holds {value!r} for {column.name!r}, whose labels are {known}.")
        return encoded


def _encode_values(column: ColumnSchema, values: Any, frame: Frame | None = None) -> FloatArray:
    if column.is_number and (
        type(values) in (int, float) or getattr(values, "dtype", None) is np.dtype(float)
    ):
        return np.asarray(values, float)
    from sklar.schema.stored_values import encode_stored_values  # imports pandas

    return encode_stored_values(column, values, frame)


def to_point_evidence(values: FloatArray) -> IntervalData:
    """Convert encoded values to evidence in which NaN is missing."""
    return IntervalData.from_points(values).mark_missing(np.isnan(values))
