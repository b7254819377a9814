"""Describing the columns of a schema, as a printed table and as JSON values."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sklar.results import Table
from sklar.schema.field_validation import MICROSECONDS_BY_RESOLUTION, MONTH_RESOLUTIONS, to_label

if TYPE_CHECKING:
    from sklar.schema.specification import ColumnSchema

_MAX_PRINTED_LABEL_COUNT = 6


def tabulate_columns(columns: Sequence[ColumnSchema]) -> Table:
    """Tabulate the type, bounds, step and first labels of each column."""
    rows = []
    for column in columns:
        cells = [
            f"{cell:.12g}" if isinstance(cell, float) else cell for cell in _export_range(column).values()
        ]
        rows.append([str(column.name), column.type, *cells, _format_labels(column)])
    return Table("Columns", ("column", "type", "lower", "upper", "step", "labels"), rows)


def export_column(column: ColumnSchema) -> dict[str, Any]:
    """Describe a column by values that `json.dumps` accepts."""
    return {
        "name": to_label(column.name),
        "type": column.type,
        "labels": list(column.labels),
        **_export_range(column),
    }


def _export_range(column: ColumnSchema) -> dict[str, float | str | None]:
    """Return the bounds and the step as numbers, as text for times, or as `None` where there is none."""
    result: dict[str, float | str | None] = dict.fromkeys(["lower", "upper", "step"])
    for field, bound in (("lower", column.lower), ("upper", column.upper)):
        if bound is not None and math.isfinite(bound):
            result[field] = bound if column.is_number else column.format_value(bound)
    if column.step:
        result["step"] = (
            column.step if column.is_number else _format_time_step(column.step, column.resolution)
        )
    return result


def _format_time_step(step: float, resolution: str | None) -> str:
    count, unit = step, "month"
    if resolution not in MONTH_RESOLUTIONS:
        microseconds = round(step * 1e6)
        unit, size = next(item for item in MICROSECONDS_BY_RESOLUTION.items() if not microseconds % item[1])
        count = microseconds / size
    return f"{count:.12g} {unit}{'s' * (count != 1)}"


def _format_labels(column: ColumnSchema) -> str:
    separator = " < " if column.type == "ordinal" else ", "
    hidden_count = len(column.labels) - _MAX_PRINTED_LABEL_COUNT
    listing = separator.join(map(str, column.labels[:_MAX_PRINTED_LABEL_COUNT]))
    return listing + f" and {hidden_count:,} more" * (hidden_count > 0)
