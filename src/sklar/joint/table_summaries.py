"""The conditional means and quantiles of `TableModel`."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnSelection
from sklar.core.frames import Frame
from sklar.joint.autoregressive.summaries import estimate_means, estimate_quantiles
from sklar.joint.parts import Given
from sklar.joint.summaries import index_statistics, validate_quantile_levels
from sklar.joint.table_cells import decode_statistics
from sklar.joint.table_parts import TableModelParts
from sklar.numerics.types import FloatArray
from sklar.schema.specification import ColumnSchema


class TableModelSummaries(TableModelParts):
    """The methods of `TableModel` that summarise each column."""

    def mean(
        self, given: Given | None = None, n: int | None = None, *, columns: ColumnSelection = None
    ) -> Frame | FloatArray:
        """Estimate the conditional mean of each column of numbers or dates.

        Args:
            given: The condition, as in `sample`. Its arrays broadcast.
            n: The number of quasi-random rows for each condition; by default as in `Joint.quantile`.
            columns: The columns to summarise, by name or position; by default all.

        Returns:
            A series by column, or a frame with one row per condition if `given` holds arrays.

        Raises:
            ImpossibleCondition: If `given` has probability or density 0.
        """
        names = self._select_names(columns, lambda column: not column.labels, "numbers or dates")
        shape, means = estimate_means(self._parser, names, given, n)
        return self._label_statistics(names, means, np.zeros(()), shape, given)

    def quantile(
        self,
        q: ArrayLike,
        given: Given | None = None,
        n: int | None = None,
        *,
        columns: ColumnSelection = None,
    ) -> Frame | FloatArray:
        """Estimate the conditional quantiles of each ordered column.

        Args:
            q: A probability, or a list of them.
            given: The condition, as in `sample`. Its arrays broadcast.
            n: The number of quasi-random rows for each condition; by default as in `Joint.quantile`.
            columns: The columns to summarise, by name or position; by default all.

        Returns:
            A series by column for one `q` and one condition. Otherwise a frame indexed by `q`, by the condition's
            position or its label in a frame `given`, or by both.

        Raises:
            ValueError: If `q` is outside [0, 1].
            ImpossibleCondition: If `given` has probability or density 0.
        """
        levels = validate_quantile_levels(q)
        names = self._select_names(columns, lambda column: not column.is_nominal, "ordered values")
        shape, quantiles = estimate_quantiles(self._parser, names, levels.ravel(), given, n)
        return self._label_statistics(names, quantiles, levels, shape, given)

    def _select_names(
        self, columns: ColumnSelection, is_supported: Callable[[ColumnSchema], bool], contents: str
    ) -> list[Hashable]:
        """List the selected columns, or by default all that are supported."""
        names = [self.names[position] for position in self._parser.resolver.select_indices(columns)]
        unsupported = [name for name in names if not is_supported(self.schema[name])]
        if unsupported and columns is not None:
            raise ValueError(f"columns names {unsupported[0]!r}, which does not hold {contents}.")
        return [name for name in names if name not in unsupported]

    def _label_statistics(
        self,
        names: Sequence[Hashable],
        values: FloatArray,
        levels: FloatArray,
        shape: tuple[int, ...],
        given: object,
    ) -> Frame | FloatArray:
        import pandas as pd

        columns = {
            name: decode_statistics(self.schema[name], x.ravel())
            for name, x in zip(names, values, strict=True)
        }
        frame = pd.DataFrame(columns, pd.RangeIndex(levels.size * math.prod(shape)))
        frame = frame.set_axis(index_statistics(levels, shape, given))
        return self._format_output(frame if shape or levels.ndim else frame.iloc[0].rename(None))
