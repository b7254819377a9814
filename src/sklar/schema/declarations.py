"""Parsing the `schema=` argument, and checking a column against what it declares."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklar.core.errors import OptionError
from sklar.schema.arguments import validate_column_names
from sklar.schema.column import Column
from sklar.schema.field_validation import MONTH_RESOLUTIONS, NOUNS_BY_TYPE, Label, validate_labels
from sklar.schema.specification import ColumnSchema, Schema

type SchemaSpec = Schema | Mapping[Hashable, str | ColumnSchema | Mapping[str, Any]] | None

IDENTIFIER_TYPE = "identifier"
_TYPE_NAMES = (*NOUNS_BY_TYPE, IDENTIFIER_TYPE)
_KEYS = ("type", "labels", "lower", "upper", "step")
_STEP_TOLERANCE = 1e-3  # as a fraction of the step, so that a third may be recorded as 0.3333


@dataclass(frozen=True)
class Declaration:
    """What the user declared about one column. A field that is `None` or empty is inferred.

    Attributes:
        source: The `ColumnSchema` that gave the fields, on whose encoded scale the bounds and the step are.
    """

    type: str | None = None
    labels: tuple[Label, ...] = ()
    lower: Any = None
    upper: Any = None
    step: Any = None
    source: ColumnSchema | None = None

    def apply_range(self, schema: ColumnSchema) -> ColumnSchema:
        """Return `schema` with the declared bounds and step."""
        lower, upper, step, source = self.lower, self.upper, self.step, self.source
        is_date = source is not None and source.type == "datetime"
        if (
            source
            and is_date
            and (source.resolution, source.time_zone) != (schema.resolution, schema.time_zone)
        ):
            lower, upper = (
                end if end is None or np.isinf(end) else source.decode([end])[0] for end in (lower, upper)
            )
            step = (
                None
                if source.resolution in MONTH_RESOLUTIONS and schema.resolution not in MONTH_RESOLUTIONS
                else step
            )
        schema = replace(schema, lower=lower, upper=upper, step=step)
        if schema.resolution not in MONTH_RESOLUTIONS:
            return schema
        # A bound within a month moves inwards, to the nearest possible value.
        return replace(
            schema,
            lower=schema.lower and np.ceil(schema.lower),
            upper=schema.upper and np.floor(schema.upper),
        )


def parse_schema_spec(spec: SchemaSpec, names: Iterable[Hashable]) -> dict[Hashable, Declaration]:
    """Return the declaration of each column that `spec` mentions, all of which must be among `names`."""
    if isinstance(spec, Schema):
        spec = {column.name: column for column in spec.columns}
    if not isinstance(spec, Mapping | None):
        raise ValueError(
            f"schema must be a Schema or a dict by column, such as {{'zip': 'nominal'}}, not {spec!r}."
        )
    validate_column_names(spec or (), names, "schema")
    return {name: _parse_entry(entry, f"schema[{name!r}]") for name, entry in (spec or {}).items()}


def validate_declared_range(column: Column) -> None:
    """Raise `ValueError` if a value is outside the bounds of the column's schema, or off its step."""
    schema, values = column.schema, column.values
    problems = []
    if schema.lower is not None:
        problems.append((values < schema.lower, f"below the lower bound {schema.format_value(schema.lower)}"))
    if schema.upper is not None:
        problems.append((values > schema.upper, f"above the upper bound {schema.format_value(schema.upper)}"))
    if schema.step and len(column.frequencies):
        mode = column.frequencies.values[column.frequencies.counts.argmax()]
        counts = np.where(column.censored, 0, values - mode) / schema.step
        is_off_step = np.abs(counts - counts.round()) > _STEP_TOLERANCE + 1e-14 * np.abs(values / schema.step)
        problems.append((is_off_step, f"not a whole number of steps from {schema.format_value(mode)}"))
    for is_invalid, problem in problems:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise OptionError(
                f"Column {column.name!r} has {schema.format_value(values[row])} in row {row + 1}, which is "
                f"{problem}: correct the value, or the column's entry in {{schema}}.",
                schema=None,
            )


def _parse_entry(entry: object, argument: str) -> Declaration:
    if isinstance(entry, ColumnSchema):
        return Declaration(entry.type, entry.labels, entry.lower, entry.upper, entry.step, entry)
    fields = {"type": entry} if isinstance(entry, str) else entry
    if not isinstance(fields, Mapping):
        raise ValueError(f"{argument} must be a type name, a dict or a ColumnSchema, not {entry!r}.")
    if unknown := [key for key in fields if key not in _KEYS]:
        raise ValueError(
            f"{argument} has the key {unknown[0]!r}, which is not among {', '.join(map(repr, _KEYS))}."
        )
    if (column_type := fields.get("type")) not in (None, *_TYPE_NAMES):
        raise ValueError(
            f"{argument} has the type {column_type!r}, which is not among {', '.join(map(repr, _TYPE_NAMES))}."
        )
    labels = (
        () if fields.get("labels") is None else validate_labels(fields["labels"], f"The labels of {argument}")
    )
    if labels and column_type not in (None, "nominal", "ordinal", "boolean"):
        raise ValueError(f"{argument} has labels, which need the type 'nominal' or 'ordinal'.")
    return Declaration(**{**fields, "labels": labels})
