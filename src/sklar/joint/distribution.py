"""A copula joined to its margins."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import ColumnSelection
from sklar.copulas.evaluation import sample_in_blocks, stack_columns
from sklar.core.frames import Frame
from sklar.core.validation import validate_sample_size
from sklar.joint.conversion import (
    merge_imputed_values,
)
from sklar.joint.density import JointDensity
from sklar.joint.equalities import compute_probability_with_equalities
from sklar.joint.imputation import ImputationMethod, impute_rows
from sklar.joint.masking import MissingnessPattern, sample_with_missing_cells
from sklar.joint.parts import Given, PartialRows, Rows
from sklar.joint.summaries import tabulate_means, tabulate_quantiles
from sklar.joint.tail_queries import JointTailQueries
from sklar.margins import Margin
from sklar.margins.adapter import SciPyDistribution
from sklar.numerics.types import FloatArray, Seed
from sklar.schema.specification import Schema
from sklar.values import Value, frozen

__all__ = ["Given", "Joint", "PartialRows", "Rows"]


@frozen
class Joint(JointDensity, JointTailQueries):
    """The distribution with a given copula and given margins, which may be continuous, discrete or mixed.

    Array parameters of the copula and of the margins broadcast against each other and against the rows.

    Args:
        copula: The dependence between the columns. A labelled correlation matrix is matched to `names` by label.
        margins: A SciPy distribution, or one of `sklar.margins`, for each column: a list, or a mapping by name,
            whose keys are the default `names`. It is stored as a tuple in the order of `names`.
        names: Distinct column names. With them, samples are pandas frames and input frames are matched by name.
        missingness: The pattern of missing cells that `sklar.fit` found, for `sample(include_missing=True)`.
        schema: The columns of the table that `sklar.fit` read, whose dtypes the samples take.

    Raises:
        ValueError: If `margins` or `names` lacks one entry per column, `names` differs from the keys of `margins`
            or the labels of a correlation matrix, or the parameters do not broadcast.
    """

    if TYPE_CHECKING:  # the constructor also takes a mapping, which the field never holds

        def __init__(
            self,
            copula: Copula,
            margins: Sequence[Margin | SciPyDistribution] | Mapping[Any, Margin | SciPyDistribution],
            names: Sequence[Hashable] | None = None,
            missingness: MissingnessPattern | None = None,
            schema: Schema | None = None,
        ) -> None: ...

    def probability(
        self,
        lower: PartialRows | None = None,
        upper: PartialRows | None = None,
        given: Given | None = None,
        equal: PartialRows | None = None,
    ) -> FloatArray:
        """Compute P(lower < X <= upper | given), with relative accuracy however small it is.

        Args:
            lower: Exclusive lower bounds: a mapping from some columns to numbers, or rows with None for no bound.
            upper: Inclusive upper bounds, in the same form.
            given: The condition, as in `sample`.
            equal: The values that some columns must have. A value that is not an atom has probability 0.

        Returns:
            The probability, in the shape to which the arrays in the arguments and `batch_shape` broadcast.

        Raises:
            ValueError: If a column is unknown, a bound is NaN, or `lower` exceeds `upper`.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        if equal is None:
            return self._query.probability(lower, upper, given)
        return compute_probability_with_equalities(self._query, self.margins, lower, upper, given, equal)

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
            quasi: Whether to use a scrambled Sobol' sequence, which is most uniform when `n` is a power of two.
            given: Maps a column's name or position to a value, or to a range `(low, high)` that excludes `low` and
                includes `high`, with None for an open end. NumPy arrays in it broadcast against `batch_shape`.
            include_missing: Whether to reproduce the fitted table's pattern of missing cells, in the columns not given.

        Returns:
            An array of shape `(n, *batch_shape, dim)`, or a pandas frame if the model has names and no batch.

        Raises:
            ValueError: If `n` is negative or exceeds the limit on a sample's size.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        if include_missing and self.missingness:
            return self._to_table(
                sample_with_missing_cells(self._query, self.missingness, n, rng, quasi, given)
            )
        if quasi or given is not None or self._has_batched_margins:
            return self._to_table(self._query.sample(n, rng, quasi, given))

        tables = self._get_stacked_tables(validate_sample_size(n, self.dim))

        def sample_block(copula: Copula, shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
            columns = stack_columns(copula.folded.sample(shape, rng))
            if tables:
                columns[tables.columns] = tables.from_folded(columns[tables.columns])
            return columns.transpose(*range(1, len(shape) + 1), 0)

        rows = sample_in_blocks(self.copula, sample_block, n, self.dim, rng)
        for j in tables.other_columns:  # unblocked, so that the margin can use a lookup table of its own
            rows[..., j] = self.margins[j].from_folded(rows[..., j])
        return self._to_table(rows)

    def mean(
        self, given: Given | None = None, n: int | None = None, *, columns: ColumnSelection = None
    ) -> Frame | FloatArray:
        """Compute each column's conditional mean, by quadrature of its quantile function.

        Args:
            given: The condition, as in `sample`.
            n: The number of quasi-random rows for each condition, where there is no closed form. By default the
                conditions share 65,536, or 8,192 if `given` holds values, and each gets at least 128.
            columns: The columns to summarise, by name or position; by default all.

        Returns:
            The means, labelled as the quantiles of one `q` are. A mean is infinite if one tail is too heavy to have
            one, and NaN if both are.

        Raises:
            ImpossibleCondition: If `given` has probability or density 0.
        """
        return tabulate_means(self._query, given, n, columns)

    def quantile(
        self,
        q: ArrayLike,
        given: Given | None = None,
        n: int | None = None,
        *,
        columns: ColumnSelection = None,
    ) -> Frame | FloatArray:
        """Compute each column's conditional quantiles.

        Args:
            q: Probabilities of any shape.
            given: The condition, as in `sample`.
            n: The number of quasi-random rows for each condition, where there is no closed form. By default the
                conditions share 65,536, or 8,192 if `given` holds values, and each gets at least 128.
            columns: The columns to summarise, by name or position; by default all.

        Returns:
            An array of shape `(*q.shape, *batch_shape, dim)`. With names and one condition, a pandas series for one
            `q` and a frame indexed by `q` for a list. If `columns` is passed or `given` is a frame, several conditions
            give a frame too, indexed by the condition, or by `q` and the condition.

        Raises:
            ValueError: If `q` is outside [0, 1].
            ImpossibleCondition: If `given` has probability or density 0.
        """
        return tabulate_quantiles(self._query, q, given, n, columns)

    def impute(
        self,
        x: Rows,
        method: ImputationMethod = "median",
        rng: Seed = None,
        *,
        columns: ColumnSelection = None,
    ) -> Frame | FloatArray:
        """Impute each missing value from the rest of its row.

        Args:
            x: Rows of shape `(..., dim)`, or a frame, with NaN or null for missing values.
            method: The conditional "median" or "mean", or "draw" for a random completion of each row. Only draws
                preserve the spread and the dependence of the columns.
            rng: A seed or a NumPy generator, for "draw".
            columns: The columns to impute, by name or position; by default all. The others keep their missing values.

        Returns:
            A completed copy of `x`. A frame keeps its type, its index and its other columns.

        Raises:
            ValueError: If `method` is unknown.
            ImpossibleCondition: If the observed values of a row have density 0.
        """
        imputed = impute_rows(self._query, self._resolver.parse_points(x), method, rng, columns)
        return merge_imputed_values(x, imputed, self.names)

    def marginal(self, columns: Iterable[Hashable]) -> Joint:
        """Select the distribution of some columns.

        Args:
            columns: Distinct names or positions, in the order of the result.

        Returns:
            The joint distribution of those columns.

        Raises:
            ValueError: If `columns` is empty, or a column is unknown or repeated.
        """
        if not (indices := self._resolver.resolve_indices(columns, "columns")):
            raise ValueError("columns must name at least one column.")
        names = None if self.names is None else [self.names[j] for j in indices]
        return Joint(
            self.copula.marginal(indices), [self.margins[j] for j in indices], names, schema=self.schema
        )

    def __repr__(self) -> str:
        return Value.__repr__(
            Joint(self.copula, self.margins, self.names) if self.missingness or self.schema else self
        )
