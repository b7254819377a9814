"""Selecting, validating and transforming the columns and rows to model."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sklar.autofit.screening import MIN_VALUE_COUNT, screen_numbers, screen_values
from sklar.autofit.transforms import (
    MAX_DUPLICATE_DATE_FRACTION,
    TransformSpec,
    apply_transform,
    check_unit_roots,
    describe_serial_dependence,
    resolve_transforms,
)
from sklar.core.errors import OptionError
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.arguments import validate_column_names
from sklar.schema.censoring import CensoringSpec, create_censored_column, parse_censoring_spec
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint
from sklar.schema.conversion import FrameParser
from sklar.schema.dates import convert_numeric_dates
from sklar.schema.declarations import (
    IDENTIFIER_TYPE,
    Declaration,
    SchemaSpec,
    parse_schema_spec,
    validate_declared_range,
)
from sklar.schema.frame_columns import parse_frame_column
from sklar.schema.identifiers import detect_time_index
from sklar.schema.inference import encode_column
from sklar.schema.missing import MissingSpec, detect_missing_codes, resolve_missing_codes
from sklar.schema.specification import ColumnSchema, Schema
from sklar.schema.time_axis import TimeAxis, argsort_by_time, find_time_axis

MIN_ROW_COUNT = 10
MAX_COLUMN_COUNT = 500


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `sklar.fit` that determine the modelled data. `margin_names` are the keys of `margins`."""

    columns: Sequence[Hashable] | None = None
    exclude: Sequence[Hashable] = ()
    margin_names: Sequence[Hashable] = ()
    missing: MissingSpec = None
    transform: TransformSpec = None
    censored: Mapping[Hashable, CensoringSpec] = field(default_factory=dict)
    decimal: str | None = None
    date_order: str | None = None
    schema: SchemaSpec = None

    @cached_property
    def required_names(self) -> set[Hashable]:
        """The columns that an option names explicitly, which are exempt from identifier detection."""
        return {*(self.columns or ()), *self.margin_names, *self.censored, *(self.schema or ())}

    @cached_property
    def targets_by_source(self) -> dict[Hashable, Hashable]:
        """The censored column that each flag column, or column of upper bounds, belongs to."""
        return {parse_censoring_spec(spec)[1]: name for name, spec in self.censored.items()}


@dataclass
class PreparedTable:
    """The encoded columns to model and their row labels, with a record of what was omitted and transformed."""

    index: pd.Index
    columns: list[Column] = field(default_factory=list)
    omitted: dict[Hashable, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    transforms: dict[Hashable, str] = field(default_factory=dict)
    declared_constraints: Sequence[Constraint] = ()

    @property
    def schema(self) -> Schema:
        """The columns' schemas, with the constraints of a declared `Schema` that involve only these columns."""
        names = {column.name for column in self.columns}
        constraints = [rule for rule in self.declared_constraints if names.issuperset(rule.columns)]
        return Schema([column.schema for column in self.columns], constraints)

    def to_frame(self) -> pd.DataFrame:
        """Decode the columns to their own dtypes."""
        return self.schema.decode({c.name: c.values for c in self.columns}).set_axis(self.index)

    def keep_rows(self, rows: BoolArray | IntArray) -> None:
        """Keep only these rows."""
        self.index = self.index[rows]
        self.columns = [column.select_rows(rows) for column in self.columns]

    def omit_columns(self, reasons: Mapping[Hashable, str]) -> None:
        """Omit the columns that have a reason."""
        self.omitted |= reasons
        self.columns = [column for column in self.columns if column.name not in self.omitted]


def prepare_table(frame: pd.DataFrame, options: TableOptions) -> PreparedTable:
    """Select, encode, validate and transform the columns of `frame`."""
    declarations = parse_schema_spec(options.schema, frame.columns)
    names = _select_names(frame, options)
    table = PreparedTable(frame.index, omitted=_list_declared_omissions(names, declarations, options))
    names = [name for name in names if name not in table.omitted]
    parser = FrameParser(frame, options.decimal, options.date_order)
    parsed = _parse_columns(frame, names, parser, declarations, options)
    table.notes = [*frame.attrs.get("notes", ()), *parser.notes]
    table.declared_constraints = options.schema.constraints if isinstance(options.schema, Schema) else ()
    for name in names:
        declaration = declarations.get(name, Declaration())
        is_required = name in options.required_names
        if name not in options.censored and (reason := screen_values(parsed[name], declaration, is_required)):
            table.omitted[name] = reason
        else:
            table.columns.append(_create_column(frame[name], parsed, declaration, options))
    map_in_threads(lambda column: column.frequencies, table.columns)  # fills each column's cache
    table.omit_columns(screen_numbers(table.columns, options.required_names))
    _validate_max_column_count(len(table.columns))
    axis = find_time_axis(frame, parsed, parser, is_required=bool(options.transform))
    _transform_columns(table, axis, options)
    _validate_min_column_count(table)
    _drop_empty_rows(table)
    table.notes += [note for c in table.columns if c.schema.is_number for note in detect_missing_codes(c)]
    table.omitted = {name: table.omitted[name] for name in frame.columns if name in table.omitted}
    return table


def _select_names(frame: pd.DataFrame, options: TableOptions) -> list[Hashable]:
    validate_column_names(options.exclude, frame.columns, "exclude")
    validate_column_names(options.columns or (), frame.columns, "columns")
    _validate_row_count(len(frame))
    requested = frame.columns if options.columns is None else dict.fromkeys(options.columns)
    names = [name for name in requested if name not in options.exclude]
    validate_column_names([*options.margin_names, *options.censored], names, "margins or censored")
    # Fail before the slow parsing step, on the assumption that at most half the numeric columns get omitted.
    _validate_max_column_count(
        sum(dtype.kind in "biuf" for dtype in frame.dtypes[frame.columns.isin(names)]) // 2
    )
    return names


def _list_declared_omissions(
    names: list[Hashable], declarations: Mapping[Hashable, Declaration], options: TableOptions
) -> dict[Hashable, str]:
    reasons = dict.fromkeys(options.exclude, "excluded")
    for name in names:
        if name in declarations and declarations[name].type == IDENTIFIER_TYPE:
            if name in options.margin_names or name in options.censored:
                raise ValueError(f"schema omits {name!r} as an identifier, but margins or censored names it.")
            reasons[name] = "declared an identifier"
        elif name not in options.required_names:
            if name in options.targets_by_source:
                reasons[name] = f"records the censoring of {options.targets_by_source[name]}"
            elif isinstance(options.schema, Schema):
                reasons[name] = "not in the schema"
    return reasons


def _parse_columns(
    frame: pd.DataFrame,
    names: list[Hashable],
    parser: FrameParser,
    declarations: Mapping[Hashable, Declaration],
    options: TableOptions,
) -> dict[Hashable, pd.Series]:
    """Parse the columns `names`, and those that record censoring."""
    codes = resolve_missing_codes(options.missing, frame.columns)
    validate_column_names(options.targets_by_source, frame.columns, "censored")
    numeric, parsed = {*options.margin_names, *options.censored, *options.targets_by_source}, {}
    for name in dict.fromkeys([*names, *options.targets_by_source]):
        declaration = declarations.get(name, Declaration())
        is_numeric = name in numeric or declaration.type == "number"
        values = parse_frame_column(frame[name], parser, codes[name], declaration, is_numeric)
        is_typed = is_numeric or declaration.labels or declaration.type not in (None, "datetime")
        parsed[name] = values if is_typed else convert_numeric_dates(name, values, parser.notes)
    return parsed


def _create_column(
    original: pd.Series, parsed: Mapping[Hashable, pd.Series], declaration: Declaration, options: TableOptions
) -> Column:
    def read_numbers(name: Hashable) -> FloatArray:
        return ColumnSchema(name).encode(parsed[name])

    name = original.name
    column = encode_column(parsed[name], declaration, original)
    if name in options.margin_names and column.schema.labels:
        raise ValueError(f"Column {name!r} holds labels, so margins cannot give it a family.")
    if name in options.censored:
        if not column.schema.is_number:
            raise ValueError(f"Column {name!r} does not hold numbers, so it cannot be censored.")
        column = replace(
            create_censored_column(name, options.censored[name], read_numbers), schema=column.schema
        )
        if not column.observed_count:
            raise ValueError(f"Column {name!r} cannot be modelled: empty.")
    column.validate_finite()
    return column


def _transform_columns(table: PreparedTable, axis: TimeAxis | None, options: TableOptions) -> None:
    """Apply the requested transforms, and check the result against the declared bounds and steps."""
    requested = resolve_transforms(options.transform, table.columns)
    if options.transform and axis:
        optional = (
            c for c in table.columns if c.name not in options.required_names and c.name not in requested
        )
        axes = (
            c
            for c in optional
            if c.name == axis.name or (c.schema.is_number and detect_time_index(c) is not None)
        )
        table.omit_columns({column.name: "the time axis" for column in axes})
    order = argsort_by_time(axis.times if axis else None, len(table.index))
    table.notes += check_unit_roots(
        [c for c in table.columns if c.name not in requested], order, axis is not None
    )
    table.transforms = {name: kind for name, kind in requested.items() if kind != "none"}
    if table.transforms and axis and (np.diff(axis.times[order]) == 0).mean() > MAX_DUPLICATE_DATE_FRACTION:
        raise ValueError(
            f"Over {MAX_DUPLICATE_DATE_FRACTION:.0%} of the dates are duplicates, "
            "but transform needs one row per date."
        )
    table.columns = [apply_transform(c, requested.get(c.name, "none"), order) for c in table.columns]
    for column in table.columns:
        validate_declared_range(column)
    table.notes += describe_serial_dependence(table.columns, order, axis.times[order] if axis else None)
    if table.transforms:
        table.keep_rows(order[1:])
        if sparse := [c for c in table.columns if c.observed_count < MIN_VALUE_COUNT]:
            raise ValueError(
                f"Column {sparse[0].name!r} has too few values after the transform: {sparse[0].observed_count}."
            )


def _drop_empty_rows(table: PreparedTable) -> None:
    is_empty = np.logical_and.reduce([np.isnan(column.values) for column in table.columns])
    if empty_count := int(is_empty.sum()):
        table.keep_rows(~is_empty)
        table.notes.append(
            f"Dropped {empty_count:,} row{'s' * (empty_count > 1)} with no value in any modelled column."
        )
    _validate_row_count(len(table.index))


def _validate_row_count(row_count: int) -> None:
    if row_count < MIN_ROW_COUNT:
        raise ValueError(
            f"The table has too few rows: {row_count}, where a fit needs at least {MIN_ROW_COUNT}."
        )


def _validate_max_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise OptionError(
            f"The table exceeds the limit of {MAX_COLUMN_COUNT:,} columns: select some with {{columns}}.",
            columns=None,
        )


def _validate_min_column_count(table: PreparedTable) -> None:
    if len(table.columns) < 2:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in list(table.omitted.items())[:10])
        raise ValueError(
            f"Dependence needs at least two columns, and this table has {len(table.columns)}"
            + (f" after omitting the others ({reasons})." if reasons else ".")
        )
