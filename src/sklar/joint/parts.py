"""The fields of `Joint`, their validation, and the types of its arguments."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.copulas.elliptical import align_correlation_labels
from sklar.core.frames import Frame
from sklar.joint.conversion import (
    to_output_table,
)
from sklar.joint.masking import MissingnessPattern
from sklar.margins import Margin, as_margin
from sklar.margins.adapter import SciPyDistribution
from sklar.margins.stacked_tables import StackedTables
from sklar.numerics.types import FloatArray
from sklar.schema.specification import Schema
from sklar.values import Value, frozen

# A model is called repeatedly, so it fills lookup tables for fewer rows than a margin alone does.
_MIN_TABLE_ROW_COUNT = 64

#: An array of shape `(..., dim)`, or a frame or a mapping that is matched to the model's names.
type Rows = ArrayLike | Frame
#: Numbers or arrays for some columns, by name or position, or complete rows.
type PartialRows = Mapping[Any, ArrayLike] | Rows
#: Maps a column's name or position to a value, an array of values, or a range `(low, high)`.
type Given = Mapping[Any, Any]


@frozen
class JointParts(Value):
    """A copula and a margin for each of its columns. See `Joint` for the fields."""

    copula: Copula
    margins: Sequence[Margin | SciPyDistribution]
    names: Sequence[Hashable] | None = None
    missingness: MissingnessPattern | None = None
    schema: Schema | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.copula, Copula):
            raise ValueError(f"copula must be a copula, such as sklar.Gumbel(2), not {self.copula!r}.")
        if self.names is not None:
            self._set_names(self.names)
        distributions = self._list_margins(self.margins)
        # A distribution that is listed several times becomes one margin, whose tables serve all its columns.
        converted = {key: as_margin(item) for key, item in {id(item): item for item in distributions}.items()}
        margins = tuple(converted[id(item)] for item in distributions)
        self._set_fields(margins=margins)
        if self.names is not None and len(margins) > 2:
            self._set_fields(copula=align_correlation_labels(self.copula, self.names))
        try:
            self.batch_shape  # noqa: B018
        except ValueError:
            shapes = [self.copula.batch_shape, *(margin.batch_shape for margin in margins)]
            raise ValueError(f"The copula's and margins' parameters do not broadcast: {shapes}.") from None

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.copula.dim

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that array parameters broadcast to: `()` for a single model."""
        return self._query.batch_shape

    def _state(self) -> dict[str, Any]:
        optional = ("missingness", "schema")
        return {
            name: value
            for name, value in super()._state().items()
            if value is not None or name not in optional
        }

    def __reduce__(self) -> tuple[object, ...]:
        return self._from_state, (self._state(),)

    def _to_table(self, rows: FloatArray) -> Frame | FloatArray:
        if self.schema and self.names and rows.ndim == 2:
            return self.schema.decode(dict(zip(self.names, rows.T, strict=True)))
        return to_output_table(rows, self.margins, self.names)

    @cached_property
    def _resolver(self) -> ColumnResolver:
        return ColumnResolver(self.dim, None if self.names is None else tuple(self.names))

    @cached_property
    def _query(self) -> ConditionalQuery:
        return ConditionalQuery(self.copula, self.margins, self._resolver)

    @cached_property
    def _has_batched_margins(self) -> bool:
        return any(margin.batch_shape for margin in self.margins)

    def _get_stacked_tables(self, row_count: int) -> StackedTables:
        """Return the lookup tables for a call on `row_count` rows: none for a few rows or a batch."""
        return self._stacked_tables if row_count >= _MIN_TABLE_ROW_COUNT else self._empty_tables

    @cached_property
    def _stacked_tables(self) -> StackedTables:
        return StackedTables(self.margins, is_enabled=not self.batch_shape)

    @cached_property
    def _empty_tables(self) -> StackedTables:
        return StackedTables(self.margins, is_enabled=False)

    def _set_names(self, labels: object) -> None:
        items = self._validate_per_column(labels, "names")
        names = [name.item() if isinstance(name, np.generic) else name for name in items]
        if len(set(names)) < len(names):
            raise ValueError(f"names must all differ, not {names}.")
        self._set_fields(names=tuple(names))

    def _list_margins(self, margins: object) -> list[Any]:
        """List `margins` in column order. The keys of a mapping become `names` if that is None."""
        if isinstance(margins, list | tuple) or not isinstance(margins, Mapping):
            return self._validate_per_column(margins, "margins")
        keys = self._validate_per_column(list(margins), "margins")
        if self.names is None:
            self._set_names(keys)
            return list(margins.values())
        if set(keys) != set(self.names):
            raise ValueError(f"margins has the keys {keys}, but names is {list(self.names)}.")
        return [margins[name] for name in self.names]

    def _validate_per_column(self, items: object, argument: str) -> list[Any]:
        if isinstance(items, str | dict) or not (isinstance(items, Sized) and isinstance(items, Iterable)):
            raise ValueError(f"{argument} must be a list with an entry for each column, not {items!r}.")
        if len(items) != self.dim:
            raise ValueError(f"The copula has {self.dim} columns, but there are {len(items)} {argument}.")
        return list(items)
