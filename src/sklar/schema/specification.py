"""The types, bounds, steps and constraints of a table's columns."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.schema import field_validation as fields
from sklar.schema.constraints.base import Constraint
from sklar.schema.description import export_column, tabulate_columns
from sklar.schema.field_validation import Label
from sklar.values import Value, frozen

if TYPE_CHECKING:
    import pandas as pd

    from sklar.schema.codecs.series import DecodedArray


@frozen
class ColumnSchema(Value):
    """The type and the possible values of one column, and their encoding as floats.

    A label is encoded as its index in `labels`. A date is encoded as seconds from 1970, or as months at a monthly
    resolution. A time of day or a duration is encoded as seconds.

    Args:
        name: The column's name.
        type: "number", "nominal", "ordinal", "boolean", "datetime", "time" or "duration".
        labels: The labels of a nominal, ordinal or boolean column. Those of an ordinal one are in increasing order.
        lower: The lowest possible value, as it is or encoded. It is stored encoded. -inf is no bound, and `None`
            leaves it to be inferred.
        upper: The highest possible value, in the same form.
        step: The spacing of the possible values, on the encoded scale or as a duration. 0 is a continuous column,
            and `None` leaves it to be inferred.
        dtype: The name of the pandas dtype of decoded values, or of their categories. "date" and "time" are
            Python's objects.
        categories: The categories of a categorical dtype, in its order, or `None` for any other dtype.
        resolution: The unit to which decoded times are rounded: "month", "month end", "day", "hour", "minute",
            "second", "millisecond" or "microsecond".
        time_zone: The time zone of decoded dates.
    """

    name: Hashable
    type: str = "number"
    labels: tuple[Label, ...] = ()
    lower: float | None = None
    upper: float | None = None
    step: float | None = None
    dtype: str | None = None
    categories: tuple[Label, ...] | None = None
    resolution: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        try:
            self._validate_type()
            self._validate_labels()
            self._validate_range()
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"The schema of column {self.name!r} is invalid: {error}") from None

    @property
    def is_nominal(self) -> bool:
        """Whether the column holds labels without an order: it is nominal or boolean."""
        return self.type in ("nominal", "boolean")

    @property
    def is_number(self) -> bool:
        """Whether the column holds numbers, which are encoded as they are."""
        return self.type == "number"

    def encode(self, values: Any) -> FloatArray:
        """Encode values as floats.

        Args:
            values: A scalar, a list, an array, or a pandas, Polars or Arrow series. Dates and times may be text.

        Returns:
            An array of the same shape, with NaN for a missing value and -1 for an unknown label.

        Raises:
            ValueError: If a value is not of the column's type.
        """
        if self.is_number and (
            type(values) in (int, float) or getattr(values, "dtype", None) is np.dtype(float)
        ):
            return np.asarray(values, float)
        from sklar.schema.codecs import labels, numbers, series, times

        flat, shape = series.to_series(values)
        try:
            match self.type:
                case "number":
                    encoded = numbers.encode_numbers(flat)
                case "datetime":
                    encoded = times.encode_datetimes(flat, self.resolution, self.time_zone)
                case "time" | "duration":
                    encoded = times.encode_durations(flat)
                case _:
                    encoded = labels.encode_labels(flat, self.labels, self.dtype)
        except (ValueError, TypeError, OverflowError) as error:
            noun = fields.NOUNS_BY_TYPE[self.type]
            raise ValueError(f"The values of column {self.name!r} must be {noun}: {error}.") from None
        return encoded.reshape(shape)

    def decode(self, values: ArrayLike) -> DecodedArray:
        """Convert encoded values to the column's dtype.

        Args:
            values: Floats, with NaN for missing values.

        Returns:
            A flat NumPy or pandas array, of a nullable dtype if a value is missing. Integers and times are rounded.
        """
        from sklar.schema.codecs import labels, numbers, times

        flat = np.asarray(values, float).reshape(-1)
        match self.type:
            case "number":
                return numbers.decode_numbers(flat, self.dtype or "float64")
            case "datetime":
                dtype = self.dtype or "datetime64[us]"
                return times.decode_datetimes(flat, dtype, self.resolution, self.time_zone)
            case "time":
                return times.decode_times(flat, self.dtype or "time", self.resolution)
            case "duration":
                return times.decode_durations(flat, self.dtype or "timedelta64[us]", self.resolution)
        dtype = self.dtype or ("bool" if self.type == "boolean" else "object")
        return labels.decode_labels(flat, self.labels, dtype, self.categories, self.type == "ordinal")

    def format_value(self, value: float) -> str:
        """Format an encoded value.

        Args:
            value: An encoded value.

        Returns:
            The number, the label, or the date or time as text.
        """
        if self.is_number or not math.isfinite(value):
            return f"{value:.12g}"
        text = str(self.decode([value])[0])
        is_date = self.type == "datetime" and self.resolution in fields.CALENDAR_RESOLUTIONS
        return text.partition(" ")[0] if is_date else text

    def _validate_type(self) -> None:
        hash(self.name)
        if not isinstance(self.type, str) or self.type not in fields.NOUNS_BY_TYPE:
            raise ValueError(
                f"type must be one of {', '.join(map(repr, fields.NOUNS_BY_TYPE))}, not {self.type!r}."
            )
        if self.dtype is not None and not fields.is_valid_dtype(self.dtype, self.type):
            raise ValueError(f"dtype {self.dtype!r} does not suit the type {self.type!r}.")
        resolutions = [*fields.MICROSECONDS_BY_RESOLUTION] * (self.type in fields.TIME_TYPES)
        if self.resolution not in (None, *resolutions, *fields.MONTH_RESOLUTIONS * (self.type == "datetime")):
            raise ValueError(f"resolution {self.resolution!r} does not suit the type {self.type!r}.")
        has_clock = self.type == "datetime" and (self.dtype or "datetime").startswith(
            ("datetime", "timestamp")
        )
        if self.time_zone is not None and not (has_clock and fields.is_valid_time_zone(self.time_zone)):
            raise ValueError(f"time_zone {self.time_zone!r} is unknown, or the column has no timestamps.")

    def _validate_labels(self) -> None:
        self._set_fields(labels=fields.validate_labels(self.labels, "labels"))
        if self.type not in fields.LABEL_TYPES and (self.labels or self.categories is not None):
            raise ValueError(f"labels need the type 'nominal' or 'ordinal', not {self.type!r}.")
        if self.type == "boolean" and not all(isinstance(label, bool) for label in self.labels):
            raise ValueError("the labels of a boolean column must be True or False.")
        if self.categories is not None:
            categories = fields.validate_labels(self.categories, "categories")
            if not set(self.labels) <= set(categories):
                raise ValueError("categories must include all labels.")
            self._set_fields(categories=categories)

    def _validate_range(self) -> None:
        for field in ("lower", "upper", "step"):
            if (value := getattr(self, field)) is None:
                continue
            if self.type in fields.LABEL_TYPES:
                raise ValueError(f"{field} needs numbers, dates or times, not the type {self.type!r}.")
            if self.type in fields.TIME_TYPES and (
                not isinstance(value, Real) or isinstance(value, np.timedelta64)
            ):
                value = (ColumnSchema(self.name, "duration") if field == "step" else self).encode(value)[()]
            if not isinstance(value, Real) or math.isnan(value):
                raise ValueError(f"{field} must be a number, not {value!r}.")
            self._set_fields(**{field: float(value)})
        lower, upper = (
            (-math.inf if self.lower is None else self.lower),
            (math.inf if self.upper is None else self.upper),
        )
        if lower > upper or lower == math.inf or upper == -math.inf:
            raise ValueError(f"no value lies between lower={lower:g} and upper={upper:g}.")
        if self.step is not None and not 0 <= self.step < math.inf:
            raise ValueError(f"step must be finite and not negative, not {self.step:g}.")


@frozen
class Schema(Result, Value):
    """The columns of a table and the constraints between them. `schema[name]` is a column's `ColumnSchema`.

    Args:
        columns: The schema of each column, in order.
        constraints: The rules that hold in every row.
    """

    columns: Sequence[ColumnSchema]
    constraints: Sequence[Constraint] = ()

    def __post_init__(self) -> None:
        for field, cls in (("columns", ColumnSchema), ("constraints", Constraint)):
            items = getattr(self, field)
            if not isinstance(items, tuple | list) or not all(isinstance(item, cls) for item in items):
                raise ValueError(f"{field} must be a list of {cls.__name__} objects.")
            self._set_fields(**{field: tuple(items)})
        names = set(self.names)
        if len(names) < len(self.columns):
            raise ValueError("columns must have distinct names.")
        for rule in self.constraints:
            if unknown := [name for name in rule.columns if name not in names]:
                raise ValueError(f"constraints involve {unknown[0]!r}, which is not among the columns.")

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The names of the columns."""
        return tuple(column.name for column in self.columns)

    def __getitem__(self, name: Hashable) -> ColumnSchema:
        for column in self.columns:
            if column.name == name:
                return column
        raise KeyError(name)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def decode(self, columns: Mapping[Hashable, ArrayLike]) -> pd.DataFrame:
        """Convert encoded columns to a frame.

        Args:
            columns: The encoded values of some columns, by name.

        Returns:
            A pandas frame in which each column has its own dtype.
        """
        import pandas as pd

        arrays = {name: self[name].decode(values) for name, values in columns.items()}
        # Without an explicit dtype, pandas would infer another one for an array of objects.
        series = {name: pd.Series(array, dtype=array.dtype, copy=False) for name, array in arrays.items()}
        return pd.DataFrame(series, copy=False)

    def tables(self) -> list[Table]:
        """List the tables that the schema prints.

        Returns:
            The columns, and the constraints if there are any.
        """
        columns = tabulate_columns(self.columns)
        rules = Table("Constraints", notes=[str(rule) for rule in self.constraints])
        return [columns, rules] if self.constraints else [columns]

    def to_dict(self) -> dict[str, Any]:
        """Export the schema.

        Returns:
            Values that `json.dumps` accepts: "columns" with every label, "constraints" as text, and "tables".
        """
        columns = list(map(export_column, self.columns))
        return {"columns": columns, "constraints": list(map(str, self.constraints))} | super().to_dict()
