"""The interface of a constraint, through which a model propagates bounds from column to column."""

import keyword
import math
import unicodedata
from collections.abc import Hashable, Iterable, Mapping

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import Value, frozen

#: Closed bounds on each column's encoded value, as scalars or as arrays with one entry per row.
type Bounds = Mapping[Hashable, FloatOrArray]
#: The ends of a closed interval, which is empty where the first exceeds the second.
type Interval = tuple[FloatOrArray, FloatOrArray]
#: Each column's encoded values, with one entry per row.
type Rows = Mapping[Hashable, FloatArray]


@frozen
class Constraint(Value):
    """A rule on the encoded values of some columns. It holds numbers and names only, never code."""

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names of the columns that the rule involves."""
        raise NotImplementedError

    @property
    def dependent(self) -> Hashable | None:
        """The column that the others determine, or `None` if the rule only restricts them."""
        return None

    @property
    def has_exact_bounds(self) -> bool:
        """Whether `compute_bounds` alone enforces the rule. If not, rows must also pass `is_satisfied`."""
        return True

    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`, which has no missing value in `columns`."""
        raise NotImplementedError

    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound one column by interval arithmetic on the others.

        Args:
            column: One of `columns`.
            lower: The lowest possible value of each column, which may be -inf.
            upper: The highest possible value of each column. It equals `lower` for a known value.

        Returns:
            The ends of a closed interval that holds every value of `column` that can satisfy the rule. When all
            the others are known, both ends are the value of `dependent`. For a rule without one, every value
            in the interval then satisfies it, if `has_exact_bounds` and the others were within their own bounds.
        """
        raise NotImplementedError


def format_name(name: Hashable) -> str:
    """Return a column's name as a rule spells it: in backticks unless it is an identifier."""
    text = str(name)
    is_keyword = keyword.iskeyword(text) or text == "iff"
    if text.isidentifier() and not is_keyword and unicodedata.is_normalized("NFKC", text):
        return text
    return f"`{text.replace('`', '``')}`"


def format_number(value: float) -> str:
    """Return the shortest text that parses as `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def validate_names(names: Iterable[Hashable], min_count: int = 2) -> tuple[Hashable, ...]:
    """Return `names` as a tuple, or raise `ValueError` unless at least `min_count` are given and all differ."""
    result = tuple(names)
    if isinstance(names, str) or not min_count <= len(result) == len(set(result)):
        raise ValueError(f"A constraint needs {min_count} or more columns, each named once, not {names!r}.")
    return result


def validate_numbers(
    values: Iterable[float], name: str, count: int, least: float = -math.inf
) -> tuple[float, ...]:
    """Return `values` as a tuple, or raise `ValueError` unless they are `count` finite numbers from `least` up."""
    result = tuple(map(float, values))
    if len(result) != count or not all(math.isfinite(value) and value >= least for value in result):
        bound = f" and at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"{name} must have length {count} and be finite{bound}, not {result[:10]}.")
    return result
