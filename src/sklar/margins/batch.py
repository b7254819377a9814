"""Evaluation of many columns' margins at once. For a few rows, one call per margin would dominate the cost."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sklar.margins.base import Margin
from sklar.margins.kernel_density import KernelDensity, LogLinearSegments
from sklar.margins.parametric import ParametricMargin
from sklar.numerics.interpolation import find_intervals_by_row
from sklar.numerics.types import BoolArray, FloatArray, IntArray

type _GroupEvaluator = Callable[[FloatArray], tuple[FloatArray, FloatArray]]


def evaluate_margins_unchecked(
    margins: Sequence[Margin], columns: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the folded cdfs and log-densities at `columns`, of shape `(column, row)`, without input checks.

    The values must not be NaN, the margins must have no batch, and the caller sets NumPy's error state.
    """
    u, log_densities = np.empty((2, *columns.shape))
    for j, margin in enumerate(margins):
        u[j], log_densities[j] = margin._folded(columns[j]), margin._logpdf(columns[j])
    return u, log_densities


class MarginBatch:
    """The margins of a table's columns, grouped so that each group takes one vectorised call.

    Args:
        margins: One margin per column, or a single margin whose array parameters run over the columns.
        is_used: Which columns to evaluate, of shape `(column,)`. The others give NaN.
    """

    def __init__(self, margins: ParametricMargin | Sequence[Margin], is_used: BoolArray) -> None:
        self._is_used = is_used
        self._groups: list[tuple[IntArray, _GroupEvaluator]] = []
        if isinstance(margins, ParametricMargin):
            self._groups.append((np.arange(is_used.size), partial(_evaluate_margin, margins)))
            return
        densities: dict[int, KernelDensity] = {}
        for j in np.flatnonzero(is_used).tolist():
            margin = margins[j]
            if isinstance(margin, KernelDensity) and margin.support() == (-np.inf, np.inf):
                densities[j] = margin
            else:
                self._groups.append((np.array([j]), partial(_evaluate_margin, margin)))
        if densities:
            self._groups.append((np.array(list(densities)), _KernelDensityGroup(list(densities.values()))))

    def __call__(self, columns: FloatArray) -> FloatArray:
        """Map values of shape `(column, row)` to log-densities and folded cdfs, of shape `(2, column, row)`."""
        values = np.empty((2, *columns.shape))
        for indices, evaluate in self._groups:
            values[0, indices], values[1, indices] = evaluate(columns[indices])
        values[:, ~self._is_used] = np.nan
        return values


def _evaluate_margin(margin: Margin, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
    return margin.logpdf(columns.T).T, margin.to_folded(columns.T).T


class _KernelDensityGroup:
    """Unbounded kernel densities, with their segments concatenated."""

    def __init__(self, margins: Sequence[KernelDensity]) -> None:
        self._nodes = np.concatenate([margin.nodes for margin in margins])
        self._node_starts = np.cumsum([0, *(margin.nodes.size for margin in margins)])
        fields = zip(*(margin._segments for margin in margins), strict=True)
        self._segments = LogLinearSegments(*map(np.concatenate, fields))
        # Each density has one segment more than it has nodes.
        self._segment_starts = (self._node_starts[:-1] + np.arange(len(margins)))[:, None]

    def __call__(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        index = self._segment_starts + find_intervals_by_row(self._nodes, self._node_starts, columns)
        return self._segments.logpdf(columns, index), self._segments.to_folded(columns, index)
