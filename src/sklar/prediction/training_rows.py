"""The margins of a table's columns, and the rows from which their conditionals are estimated."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from sklar.autofit.autoregressive.network import MAX_TERM_COUNT
from sklar.autofit.autoregressive.ordering import create_network_template
from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.joint.autoregressive.variables import Variable
from sklar.margins import EmpiricalMargin, Margin
from sklar.numerics.order_statistics import tabulate_quantiles
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column

_MAX_TRAINING_CELLS, _MIN_TRAINING_ROWS = 4_000_000, 5000
_MAX_QUANTILE_COUNT = 1000
_TERMS_BESIDES_SEGMENTS = 3


class TrainingRows(NamedTuple):
    """Each column's margin and knots, and shuffled values of shape `(columns, rows)` with NaN for missing cells."""

    variables: list[Variable]
    values: FloatArray

    @classmethod
    def from_columns(
        cls, columns: Sequence[Column], targets: Container[int], rng: np.random.Generator
    ) -> Self:
        """Fit the margins to all rows, and subsample a very large table. `targets` index the predicted columns."""

        def fit_margin(index: int) -> Margin:
            column = columns[index]
            if index in targets or column.schema.labels:
                return fit_column_margin(column, None).margin
            # A predictor's margin only positions its knots.
            return EmpiricalMargin(
                tabulate_quantiles(column.values, min(column.observed_count, _MAX_QUANTILE_COUNT))
            )

        names, row_count = (
            [column.name for column in columns],
            max(_MAX_TRAINING_CELLS // len(columns), _MIN_TRAINING_ROWS),
        )
        margins = dict(
            zip(names, map_jobs(fit_margin, range(len(names)), "Margins", len(names)), strict=True)
        )
        rows = rng.permutation(columns[0].values.size)[:row_count]
        template = create_network_template(columns, margins, (), len(rows))
        variables = [template.variables[template.names.index(name)] for name in names]
        return cls(variables, np.array([column.values[rows] for column in columns]))


def coarsen_splines(variables: Sequence[Variable]) -> list[Variable]:
    """Reduce the segments of a wide table's splines, so that all columns fit in `MAX_TERM_COUNT` terms."""
    limit = max(MAX_TERM_COUNT // len(variables) - _TERMS_BESIDES_SEGMENTS, 0)
    return [replace(variable, segment_count=min(variable.segment_count, limit)) for variable in variables]
