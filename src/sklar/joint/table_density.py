"""The densities and probabilities of `TableModel`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sklar.core.seeds import create_reproducible_rng
from sklar.joint.autoregressive import queries
from sklar.joint.autoregressive.evidence import to_point_evidence
from sklar.joint.autoregressive.probability import estimate_probability
from sklar.joint.parts import Given, PartialRows, Rows
from sklar.joint.table_parts import TableModelParts
from sklar.numerics.types import FloatArray

_LIKELIHOOD_PARTICLE_BUDGET = 2**15


class TableModelDensity(TableModelParts):
    """The methods of `TableModel` that evaluate a density or a probability."""

    def logpdf(self, x: Rows) -> FloatArray:
        """Evaluate the logarithm of `pdf`.

        Args:
            x: A frame, a mapping by column, or rows of shape `(..., dim)`. A missing cell is integrated out.

        Returns:
            One value per row; -inf for an unknown label, a value outside the bounds or a broken constraint.

        Raises:
            ValueError: If `x` lacks a column.
        """
        values = self._parser.parse_rows(x)
        rows = values.reshape(len(values), -1)
        evidence, rng = to_point_evidence(rows), create_reproducible_rng(None)
        result = queries.estimate_log_likelihood(self.network, evidence, _LIKELIHOOD_PARTICLE_BUDGET, rng)
        return (result - self._log_normalizer).reshape(values.shape[1:])[()]

    def pdf(self, x: Rows) -> FloatArray:
        """Evaluate the joint density, which is a probability mass in labels and in other atoms.

        Args:
            x: As in `logpdf`. A column that a constraint determines adds no factor if its constraint holds.

        Returns:
            One value per row.
        """
        return np.exp(self.logpdf(x))

    def probability(
        self,
        lower: PartialRows | None = None,
        upper: PartialRows | None = None,
        given: Given | None = None,
        equal: Mapping[Any, Any] | None = None,
    ) -> FloatArray:
        """Estimate P(lower < X <= upper, X = equal | given).

        Args:
            lower: Exclusive lower bounds on ordered columns, by name or position.
            upper: Inclusive upper bounds, in the same form.
            given: The condition, as in `sample`.
            equal: The labels or other values that some columns must have.

        Returns:
            The probability, in the shape to which the arrays in the arguments broadcast.

        Raises:
            ValueError: If a column or a label is unknown, or a nominal column has a bound.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        parser = self._parser
        bounds = parser.parse_bounds(lower, "lower"), parser.parse_bounds(upper, "upper")
        return estimate_probability(
            parser, *bounds, parser.parse_equalities(equal), parser.parse_given(given)
        )

    def cdf(self, x: Rows) -> FloatArray:
        """Estimate the joint distribution function of the ordered columns.

        Args:
            x: As in `logpdf`. A missing cell or a nominal column sets no bound.

        Returns:
            P(all X <= x) for each row.
        """
        return estimate_probability(self._parser, {}, self._parse_corners(x, np.inf), {}, {})

    def sf(self, x: Rows) -> FloatArray:
        """Estimate the joint survival function of the ordered columns.

        Args:
            x: As in `cdf`.

        Returns:
            P(all X > x) for each row.
        """
        return estimate_probability(self._parser, self._parse_corners(x, -np.inf), {}, {}, {})

    @cached_property
    def _log_normalizer(self) -> float:
        """The log-probability that a sweep satisfies all constraints, which is almost always 0."""
        evidence, rng = (
            to_point_evidence(np.full((self.network.dim, 1), np.nan)),
            create_reproducible_rng(None),
        )
        return float(
            queries.estimate_log_likelihood(self.network, evidence, _LIKELIHOOD_PARTICLE_BUDGET, rng)[0]
        )

    def _parse_corners(self, x: Rows, default: float) -> dict[int, FloatArray]:
        values = np.nan_to_num(self._parser.parse_rows(x), nan=default, posinf=np.inf, neginf=-np.inf)
        return {
            index: values[index] for index in self._indices if not self.network.variables[index].is_nominal
        }
