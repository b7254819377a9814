"""The density and the distribution functions of `Joint`."""

from collections.abc import Callable

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import evaluate_in_blocks, stack_columns
from sklar.copulas.integrated import SequentialCopula
from sklar.joint.conversion import (
    add_log_densities,
    deduplicate_rows,
    transform_to_copula_scale,
)
from sklar.joint.parts import JointParts, Rows
from sklar.margins import Margin
from sklar.numerics.folded import ONE, ZERO
from sklar.numerics.types import FloatArray


class JointDensity(JointParts):
    """The methods of `Joint` that evaluate complete rows."""

    def logpdf(self, x: Rows) -> FloatArray:
        """Evaluate the logarithm of `pdf`.

        Args:
            x: Rows of shape `(..., dim)`, or a frame. A NaN is missing, and is integrated out.

        Returns:
            One value per row, broadcast against `batch_shape`; -inf outside the support.

        Raises:
            ValueError: If `x` is not numeric or lacks a column.
        """
        points = self._resolver.parse_points(x)
        margins, tables = self._optimize_margins(points), self._get_stacked_tables(points.size // self.dim)

        def evaluate_block(copula: Copula, x: FloatArray) -> FloatArray:
            u, log_margins = transform_to_copula_scale(margins, tables, x)
            folded = copula.folded
            log_copula = (
                folded.log_likelihood(u.lower, u.upper) if u.has_intervals else folded.stacked_logpdf(u.upper)
            )
            return add_log_densities(log_copula, log_margins)

        is_integrated = isinstance(self.copula, SequentialCopula) and not self.batch_shape
        if is_integrated and any(margin.kind != "continuous" for margin in self.margins):
            distinct_rows, indices = deduplicate_rows(points)  # each row costs an integral
            return self._evaluate(evaluate_block, distinct_rows)[indices]
        return self._evaluate(evaluate_block, points)

    def pdf(self, x: Rows) -> FloatArray:
        """Evaluate the joint density, which is a probability mass in the columns that are at an atom.

        Args:
            x: Rows of shape `(..., dim)`, or a frame. A NaN is missing, and is integrated out.

        Returns:
            One value per row, broadcast against `batch_shape`; 0 outside the support.

        Raises:
            ValueError: If `x` is not numeric or lacks a column.
        """
        return np.exp(self.logpdf(x))

    def cdf(self, x: Rows) -> FloatArray:
        """Evaluate the joint distribution function.

        Args:
            x: Rows of shape `(..., dim)`, or a frame. A NaN leaves its column unbounded.

        Returns:
            P(all X <= x) for each row, broadcast against `batch_shape`.

        Raises:
            ValueError: If `x` is not numeric or lacks a column.
        """
        return self._evaluate_orthant_probability(lambda copula, u: copula.folded.cdf(*u), x, ONE)

    def sf(self, x: Rows) -> FloatArray:
        """Evaluate the joint survival function, with relative accuracy in the upper tail.

        Args:
            x: Rows of shape `(..., dim)`, or a frame. A NaN leaves its column unbounded.

        Returns:
            P(all X > x) for each row, broadcast against `batch_shape`.

        Raises:
            ValueError: If `x` is not numeric or lacks a column.
        """
        return self._evaluate_orthant_probability(lambda copula, u: copula.folded.sf(*u), x, ZERO)

    def _optimize_margins(self, points: FloatArray) -> list[Margin]:
        row_count = points.size // self.dim
        return [margin.optimize_for_size(row_count) for margin in self.margins]

    def _evaluate_orthant_probability(
        self, formula: Callable[[Copula, FloatArray], FloatArray], x: Rows, missing_value: float
    ) -> FloatArray:
        points = self._resolver.parse_points(x)
        margins = self._optimize_margins(points)

        def evaluate_block(copula: Copula, x: FloatArray) -> FloatArray:
            u = stack_columns([margin.to_folded(x[..., j]) for j, margin in enumerate(margins)])
            return formula(copula, np.where(np.isnan(u), missing_value, u))

        return self._evaluate(evaluate_block, points)

    def _evaluate(
        self, formula: Callable[[Copula, FloatArray], FloatArray], points: FloatArray
    ) -> FloatArray:
        if not self._has_batched_margins:
            return evaluate_in_blocks(self.copula, formula, [points])
        with np.errstate(all="ignore"):  # a batch of margins cannot be split into blocks
            return formula(self.copula, points)
