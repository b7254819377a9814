"""The distribution of a table with columns of any type."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import get_args

import numpy as np

from sklar.copulas.conditioning.columns import ColumnSelection
from sklar.core.frames import Frame
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_choice, validate_sample_size
from sklar.joint.autoregressive import queries
from sklar.joint.autoregressive.imputation import impute_values
from sklar.joint.imputation import ImputationMethod, count_imputation_particles
from sklar.joint.parts import Given, Rows
from sklar.joint.table_cells import fill_table
from sklar.joint.table_density import TableModelDensity
from sklar.joint.table_summaries import TableModelSummaries
from sklar.joint.table_tail_queries import TableModelTailQueries
from sklar.numerics.types import FloatArray, Seed
from sklar.values import frozen


@frozen
class TableModel(TableModelDensity, TableModelSummaries, TableModelTailQueries):
    """The distribution of a table's numbers, labels and dates, as `sklar.fit` returns it.

    Each column has a distribution given the columns before it, within the table's constraints. The density of a
    complete row and unconditional draws are exact; other answers come from importance sampling with a fixed seed.

    Args:
        schema: The columns' types and constraints.
        network: The conditional distributions, on the encoded scale.
        names: The columns of the model, in order. A marginal has fewer than `network`.
        missingness: The pattern of missing cells, or `None` if the data had none.
        returns_arrays: Whether samples and statistics are arrays, as for a model of an array of numbers.
    """

    def __repr__(self) -> str:
        return f"TableModel(names={list(self.names)})"

    def sample(
        self,
        n: int,
        rng: Seed = None,
        quasi: bool = False,
        given: Given | None = None,
        include_missing: bool = False,
    ) -> Frame | FloatArray:
        """Draw random rows.

        Args:
            n: The number of rows.
            rng: A seed or a NumPy generator.
            quasi: Whether to use a scrambled Sobol' sequence.
            given: Maps a column's name or position to a value, or to a range `(low, high)` that excludes `low` and
                includes `high`, with None for an open end.
            include_missing: Whether to reproduce the data's pattern of missing cells, in the columns not given.

        Returns:
            A frame with the dtypes of the fitted table.

        Raises:
            ValueError: If `n` is negative or too large, or `given` holds arrays.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        n, rng = validate_sample_size(n, self.network.dim), np.random.default_rng(rng)
        condition = self._parser.parse_given(given)
        shape, (evidence,) = self._parser.stack_evidence(condition)
        if shape:
            raise ValueError(
                "sample takes one condition: loop over the arrays in given, or use impute with 'draw'."
            )
        missingness = self.missingness if include_missing else None
        indices = list(range(self.network.dim)) if missingness else self._indices
        values = queries.sample_rows(self.network, evidence, indices, n, rng, quasi)[0]
        if missingness:
            given_values = values[list(condition)]
            missingness.mask_values(values, self.network.names, rng)
            values[list(condition)] = given_values
        frame = self.schema.decode(
            {name: values[indices.index(self._parser.get_index(name))] for name in self.names}
        )
        return self._format_output(frame)

    def impute(
        self,
        x: Rows,
        method: ImputationMethod = "median",
        rng: Seed = None,
        *,
        columns: ColumnSelection = None,
    ) -> Frame:
        """Impute each missing cell from the rest of its row.

        Args:
            x: As in `logpdf`. A cell that the model rules out, such as an unknown label, stays and is ignored.
            method: The conditional "median" or "mean", where labels get their mode, or "draw" for a random
                completion of each row. Only draws preserve the spread, the dependence and every constraint.
            rng: A seed or a NumPy generator, for "draw".
            columns: The columns to impute, by name or position; by default all. The others keep their missing cells.

        Returns:
            A completed copy of `x`. A frame keeps its type, its index and its other columns.

        Raises:
            ValueError: If `method` is unknown, or `x` lacks a column.
        """
        validate_choice(method, "method", get_args(ImputationMethod.__value__))
        values = self._parser.parse_rows(x).reshape(self.network.dim, -1)
        indices = [self._indices[position] for position in self._parser.resolver.select_indices(columns)]
        is_requested = np.isnan(values) & np.isin(range(len(values)), indices)[:, None]
        rows = np.flatnonzero(is_requested.any(axis=0))
        generator = np.random.default_rng(rng) if method == "draw" else create_reproducible_rng(None)
        known, particle_count = (
            self._parser.keep_possible_values(values[:, rows]),
            count_imputation_particles(rows.size),
        )
        values[:, rows] = impute_values(
            self.network, known, method, particle_count, generator, is_requested=is_requested[:, rows]
        )
        schemas = [self.schema[name] for name in self.names]
        return fill_table(
            x, self.names, schemas, values[self._indices], is_requested[self._indices], method == "mean"
        )

    def marginal(self, columns: Iterable[Hashable]) -> TableModel:
        """Select the distribution of some columns.

        Args:
            columns: Distinct names or positions, in the order of the result.

        Returns:
            The model of those columns, which integrates the others out.

        Raises:
            ValueError: If `columns` is empty, or a column is unknown or repeated.
        """
        positions = self._parser.resolver.select_indices(columns)
        return replace(self, names=[self.names[position] for position in positions])
