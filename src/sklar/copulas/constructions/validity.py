"""A numerical check of the copula axioms, which reports where a function violates them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.nonparametric.tabular import compute_cell_masses
from sklar.core.validation import validate_integer, validate_positive
from sklar.numerics.types import Array, FloatArray
from sklar.results import Result, Table
from sklar.values import frozen

_MAX_DIM, _MAX_POINT_COUNT = 8, 2**24
_DEFAULT_POINT_COUNT = 2**16
_BOUNDARY_OFFSET = 1e-14  # where the limit is evaluated if a formula is undefined on the boundary


@frozen
class Violation(Result):
    """The worst violation of one condition: `value` instead of `expected`, on the box from `lower` to `upper`."""

    condition: str
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    value: float
    expected: str

    @property
    def location(self) -> str:
        """The point or the box, formatted."""
        if self.lower == self.upper:
            return f"({', '.join(f'{x:.6g}' for x in self.upper)})"
        return " × ".join(f"[{a:.6g}, {b:.6g}]" for a, b in zip(self.lower, self.upper, strict=True))

    @override
    def tables(self) -> list[Table]:
        return CopulaCheck((self,), 0).tables()


@frozen
class CopulaCheck(Result):
    """The result of `check_copula`. It is true if there are no violations.

    Args:
        violations: The worst violation of each failed condition, with its `condition`, the corners `lower` and
            `upper` of its box, and the `value` found there.
        points: The number of grid points evaluated.
    """

    violations: Sequence[Violation]
    points: int

    @property
    def valid(self) -> bool:
        """Whether every condition holds on the grid."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.valid

    @override
    def tables(self) -> list[Table]:
        if self.valid:
            notes = [
                f"Grounded, with uniform margins and no box of negative mass, on {self.points:,} points."
            ]
            return [Table("A copula at the grid's resolution", notes=notes)]
        rows = [[v.condition, v.location, v.value, v.expected] for v in self.violations]
        return [Table("Not a copula", ["condition", "worst at", "value", "expected"], rows)]


def check_copula(
    function: Copula | Callable[..., ArrayLike],
    dim: int = 2,
    bins: int | None = None,
    tolerance: float = 1e-10,
) -> CopulaCheck:
    """Test a function against the definition of a copula on a grid.

    It must be 0 where any argument is 0, have uniform margins, and give no box a negative mass. A failure is
    conclusive; a pass can miss a violation that is narrower than a cell.

    Args:
        function: `function(u, v, …)` of scalars or arrays, or an unbatched copula whose `cdf` is tested.
        dim: The number of arguments, from 2 to 8. A copula supplies its own.
        bins: The approximate number of cells per axis, which are finer near 0 and 1. By default the grid has
            about 65,000 points.
        tolerance: The absolute error allowed in each condition.

    Returns:
        The violations found. The result is true if there are none.

    Raises:
        ValueError: If `function` cannot be called with `dim` numbers, or an argument is out of range.
    """
    if isinstance(function, Copula):
        copula, dim = function, function.dim
        if copula.batch_shape:
            raise ValueError("function must be a single copula, not a batch.")

        def function(*u: FloatArray) -> FloatArray:
            return copula.cdf(np.stack(u, axis=-1))

    if not callable(function):
        raise ValueError(f"function must be a function such as lambda u, v: u * v, not {function!r}.")
    dim = validate_integer(dim, "dim", 2, _MAX_DIM)
    tolerance = validate_positive(tolerance, "tolerance", allow_zero=True)
    nodes = _build_axis_nodes(dim, bins)
    values = _evaluate_on_grid(function, np.array(np.meshgrid(*[nodes] * dim, indexing="ij")))
    return CopulaCheck(tuple(_find_violations(values, nodes, tolerance)), values.size)


def _build_axis_nodes(dim: int, bins: int | None) -> FloatArray:
    max_bins = int(_MAX_POINT_COUNT ** (1 / dim) + 1e-9) - 1
    bins = (
        int(_DEFAULT_POINT_COUNT ** (1 / dim))
        if bins is None
        else validate_integer(bins, "bins", 2, max_bins)
    )
    tail_count = min(bins // 8, 12)
    uniform_nodes = np.linspace(0, 1, bins - 2 * tail_count + 1)
    tail_nodes = uniform_nodes[1] / 2.0 ** np.arange(1, tail_count + 1)
    return np.unique([*uniform_nodes, *tail_nodes, *(1 - tail_nodes)])


def _evaluate_on_grid(function: Callable[..., Any], grid: FloatArray) -> FloatArray:
    values = _call_elementwise(function, grid)
    if (is_undefined := ~np.isfinite(values)).any():
        interior = np.clip(grid[:, is_undefined], _BOUNDARY_OFFSET, 1 - _BOUNDARY_OFFSET)
        values[is_undefined] = _call_elementwise(function, interior)
    return values


def _call_elementwise(function: Callable[..., Any], columns: FloatArray) -> FloatArray:
    """Call `function` on arrays, or point by point if it accepts only scalars (it uses `min` or `if`)."""

    def evaluate_point(point: FloatArray) -> float:
        try:
            return function(*point)
        except ArithmeticError, ValueError:
            return np.nan

    with np.errstate(all="ignore"):
        try:
            values = np.array(function(*columns.copy()), dtype=float)
        except TypeError, ValueError:
            values = np.empty(0)
        if values.shape == columns.shape[1:]:
            return values
        try:
            return np.apply_along_axis(lambda point: float(evaluate_point(point)), 0, columns)
        except TypeError as error:
            raise ValueError(
                f"function must take {len(columns)} arguments and return a number: {error}"
            ) from None


def _find_violations(values: FloatArray, nodes: FloatArray, tolerance: float) -> Iterator[Violation]:
    def to_point(index: Any) -> tuple[float, ...]:
        return tuple(nodes[list(index)].tolist())

    def locate_maximum(errors: Array) -> tuple[Any, ...]:
        return np.unravel_index(np.argmax(errors), errors.shape)

    def describe_point(condition: str, index: tuple[Any, ...], expected: str) -> Violation:
        return Violation(condition, to_point(index), to_point(index), values[index], expected)

    if not np.isfinite(values).all():
        yield describe_point("defined everywhere", locate_maximum(~np.isfinite(values)), "a number")
        return
    face_errors = np.where((np.indices(values.shape) == 0).any(axis=0), np.abs(values), 0)
    if face_errors[index := locate_maximum(face_errors)] > tolerance:
        yield describe_point("zero where an argument is 0", index, "0")
    for axis in range(values.ndim):
        errors = np.abs(np.moveaxis(values, axis, 0).reshape(nodes.size, -1)[:, -1] - nodes)
        if errors.max() > tolerance:
            index = tuple(errors.argmax() if other == axis else -1 for other in range(values.ndim))
            yield describe_point(f"uniform margin {axis}", index, f"{nodes[index[axis]]:.6g}")
    masses = compute_cell_masses(values)
    if masses[index := locate_maximum(-masses)] < -tolerance:
        yield Violation(
            "no negative mass", to_point(index), to_point(np.add(index, 1)), masses[index], "0 or more"
        )
