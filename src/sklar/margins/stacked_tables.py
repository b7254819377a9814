"""The lookup tables of a joint distribution's margins, evaluated in one pass over all columns.

On a few rows, a call per margin would cost mostly the overhead of its array operations.
"""

import sys
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sklar.margins.base import Margin, fill_nan_from
from sklar.margins.lookup_tables import AxisTransform, ContinuousTable, to_axis_coordinate, to_axis_value
from sklar.margins.scipy_like import SciPyLikeMargin
from sklar.numerics.elementary import fold_logit, logit
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.polynomial_stack import PolynomialStack
from sklar.numerics.types import FloatArray


class StackedTables:
    """Evaluates unbatched margins on arrays of shape `(column, row)`. The caller sets NumPy's error state.

    Only continuous margins with a closed form are stacked, since a table of any other takes too long to fill.

    Attributes:
        columns: The index of the stacked columns among all columns.
        other_columns: The indices of the columns that the caller must evaluate margin by margin.
    """

    def __init__(self, margins: Sequence[Margin], is_enabled: bool = True) -> None:
        tables = {j: table for j, m in enumerate(margins) if is_enabled and (table := _find_table(m))}
        self._tables = list(tables.values())
        self.other_columns = [j for j in range(len(margins)) if j not in tables]
        self.columns = list(tables) if self.other_columns else slice(None)

    def __len__(self) -> int:
        return len(self._tables)

    def evaluate(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the folded cdfs and the log-densities at `x`, which has no NaN."""
        axes, log_odds, logpdfs = self._value_tables
        coordinates = np.array(x, order="C")
        _transform_rows_in_place(coordinates, axes, False)
        folded, log_densities = fold_logit(log_odds(coordinates)), logpdfs(coordinates)
        for j in _find_rows_with_gaps(folded + log_densities):
            fill_nan_from(folded[j], x[j], self._tables[j].exact._folded)
            fill_nan_from(log_densities[j], x[j], self._tables[j].exact._logpdf)
        return folded, log_densities

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Return the quantiles at folded probabilities."""
        axes, polynomials, highs = self._quantile_tables
        x = polynomials(logit(folded))
        _transform_rows_in_place(x, axes, True)
        np.minimum(x, highs, out=x)
        for j in _find_rows_with_gaps(x):
            fill_nan_from(x[j], folded[j], self._tables[j].exact._quantile)
        return x

    @cached_property
    def _value_tables(self) -> tuple[FloatArray, PolynomialStack, PolynomialStack]:
        return (
            _stack_axes([table._axis for table in self._tables]),
            PolynomialStack([table._log_odds_polynomial for table in self._tables]),
            PolynomialStack([table._logpdf_polynomial for table in self._tables]),
        )

    @cached_property
    def _quantile_tables(self) -> tuple[FloatArray, PolynomialStack, FloatArray]:
        return (
            _stack_axes([table._quantile_axis for table in self._tables]),
            PolynomialStack([table._quantile_polynomial for table in self._tables]),
            np.array([[table._axis.high] for table in self._tables], float),
        )


def _find_table(margin: Margin) -> ContinuousTable | None:
    """Return the table that a continuous closed-form margin uses for large inputs."""
    if not (isinstance(margin, SciPyLikeMargin) and margin._closed_form and margin.kind == "continuous"):
        return None
    table = getattr(margin.optimize_for_size(sys.maxsize), "_lookup_table", None)
    return table if isinstance(table, ContinuousTable) else None


def _stack_axes(axes: Sequence[AxisTransform]) -> FloatArray:
    return np.array([(axis.low, axis.high, axis.center, axis.spread) for axis in axes], float)


def _find_rows_with_gaps(values: FloatArray) -> list[int]:
    is_nan = np.isnan(values)
    return np.flatnonzero(is_nan.any(axis=1)).tolist() if np.count_nonzero(is_nan) else []


@compile_kernel
def _transform_rows_in_place(x: FloatArray, axes: FloatArray, is_inverse: bool) -> None:
    """Apply each row's axis transform: `to_axis_coordinate`, or `to_axis_value` if `is_inverse`."""
    for j in range(x.shape[0]):
        axis = axes[j, 0], axes[j, 1], axes[j, 2], axes[j, 3]
        for i in range(x.shape[1]):
            x[j, i] = to_axis_value(x[j, i], *axis) if is_inverse else to_axis_coordinate(x[j, i], *axis)
