"""Copulas whose probabilities come from sequential importance sampling, and their marginals."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.likelihood import estimate_log_likelihood
from sklar.copulas.conditioning.probability import require_possible
from sklar.copulas.conditioning.sampling import sample_conditional
from sklar.copulas.evaluation import flatten_batch, move_off_boundary
from sklar.copulas.protocols import (
    Capability,
    ColumnList,
    Columns,
    ConditionalSampler,
    SamplingMethod,
    SequentialConditional,
)
from sklar.copulas.rotated import CopulaView
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.elementary import fold_logit
from sklar.numerics.folded import ONE, ZERO
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class SequentialCopula(Copula):
    """A copula that can be sampled column by column in some orders only.

    A subclass overrides `_get_sampling_order` and `_create_sequential_conditional`.
    """

    _missing_capabilities = Capability.ANY_SAMPLING_ORDER

    def _estimate_log_likelihood(
        self, lower: Columns, upper: Columns, approximate: bool = False
    ) -> FloatArray:
        """Estimate `FoldedCopula.log_likelihood` for the first `len(lower)` columns."""
        shape, members, flat = flatten_batch(self, [*lower, *upper])
        parent, low, high = members._embed_bounds(np.array(flat[: len(lower)]), np.array(flat[len(lower) :]))
        return estimate_log_likelihood(parent, low, high, approximate).reshape(shape)

    def _embed_bounds(self, lower: FloatArray, upper: FloatArray) -> tuple[Copula, FloatArray, FloatArray]:
        """Return the copula that has the sequential conditional, and the bounds of all its columns."""
        return self, *_pad_bounds(lower, upper, range(len(lower)), self.dim)

    def _integrate_volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        log_density = self._estimate_log_likelihood(given, given, approximate) if len(given) > 1 else 0.0
        return np.exp(
            self._estimate_log_likelihood([*given, *lower], [*given, *upper], approximate) - log_density
        )

    def _compute_conditional_volume(
        self, box: FoldedIntervalData, condition: FoldedIntervalData
    ) -> FloatArray:
        """Use two integrals in all, where `volume` would estimate the density of the fixed columns repeatedly."""
        log_condition = self._estimate_log_likelihood(condition.lower, condition.upper)
        require_possible(log_condition > -np.inf)
        is_empty = ((box.widths <= 0) & (condition.widths > 0)).any(axis=0)
        ratio = np.exp(self._estimate_log_likelihood(box.lower, box.upper) - log_condition)
        return np.where(is_empty, 0, np.minimum(ratio, 1))

    def _h(self, *u: FloatArray) -> FloatArray:
        if self._can_sample_last_column_last():
            return self._condition_on_leading_columns(u).h(u[-1])
        log_below = self._estimate_log_likelihood([*u[:-1], ZERO], u)
        return fold_logit(log_below - self._estimate_log_likelihood(u, [*u[:-1], ONE]))

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        if self._can_sample_last_column_last():
            return self._condition_on_leading_columns(u).condition_on_quantile(u[-1])
        return super()._h_inverse(*u)

    def _can_sample_last_column_last(self) -> bool:
        return self._get_sampling_order(range(self.dim - 1))[-1] == self.dim - 1

    def _condition_on_leading_columns(self, u: ColumnList) -> SequentialConditional:
        order = self._get_sampling_order(range(self.dim - 1))
        conditional = self._create_sequential_conditional(order)
        for column in order[:-1]:
            conditional.condition_on_value(move_off_boundary(u[column]))
        return conditional

    def _marginal(self, columns: list[int]) -> Copula:
        return Integrated(self, columns)


@frozen
class Integrated(CopulaView, SequentialCopula):
    """The result of `vine.marginal(columns)` when those columns do not form a sub-vine.

    Samples are exact. Densities and probabilities integrate the other columns out numerically.

    Args:
        base: The vine.
        columns: Two or more distinct column indices of `base`.

    Raises:
        ValueError: If `base` is not a copula, or `columns` is invalid.
    """

    columns: Sequence[int]

    _boundary_formulas = frozenset({"logpdf"})
    _missing_capabilities = Capability.ANY_SAMPLING_ORDER | Capability.EXACT_CONDITIONALS

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = tuple(self.columns)
        if len(columns) < 2 or len(set(columns) & set(range(self.base.dim))) < len(columns):
            raise ValueError(
                f"columns must be two or more distinct indices from 0 to {self.base.dim - 1}, not {columns}."
            )
        self._set_fields(columns=tuple(map(int, columns)))

    def __repr__(self) -> str:
        return f"{self.base!r}.marginal({list(self.columns)})"

    @property
    @override
    def dim(self) -> int:
        return len(self.columns)

    def kendall_tau(self) -> FloatOrArray:
        """Compute Kendall's tau, with the vine's method and accuracy.

        Returns:
            A number for two columns, and otherwise the `(dim, dim)` matrix of all pairs.
        """
        return self._select_pairs(self._embedding[0].kendall_tau())

    def spearman_rho(self) -> FloatOrArray:
        """Compute Spearman's rho, with the vine's method and accuracy.

        Returns:
            A number for two columns, and otherwise the `(dim, dim)` matrix of all pairs.
        """
        return self._select_pairs(self._embedding[0].spearman_rho())

    def tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Compute the tail dependence coefficients, with the vine's method and accuracy.

        Returns:
            The lower and the upper coefficient, each shaped like the result of `kendall_tau`.
        """
        lower, upper = map(self._select_pairs, self._embedding[0].tail_dependence())
        return lower, upper

    _kendall_tau, _spearman_rho, _tail_dependence = kendall_tau, spearman_rho, tail_dependence

    @cached_property
    def _embedding(self) -> tuple[Copula, list[int]]:
        """The smallest marginal of `base` with a sampling order through `columns`, and their indices in it."""
        order = self.base._get_sampling_order(self.columns)
        indices = [order.index(column) for column in self.columns]
        return self.base.marginal(order[: max(indices) + 1]), indices

    def _embed_bounds(self, lower: FloatArray, upper: FloatArray) -> tuple[Copula, FloatArray, FloatArray]:
        parent, indices = self._embedding
        return parent, *_pad_bounds(lower, upper, indices[: len(lower)], parent.dim)

    def _can_sample_last_column_last(self) -> bool:
        return False

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._estimate_log_likelihood(u, u)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        parent, indices = self._embedding
        u = parent._sample(shape, rng)
        return [u[index] for index in indices]

    def _select_conditional_sampler(self, lower: FloatArray, upper: FloatArray) -> ConditionalSampler:
        def sample_parent(n: int, rng: np.random.Generator, quasi: bool) -> FloatArray:
            return sample_conditional(*self._embed_bounds(lower, upper), n, rng, quasi)[self._embedding[1]]

        return ConditionalSampler(SamplingMethod.MARGINALIZATION, sample_parent)

    def _marginal(self, columns: list[int]) -> Copula:
        return self.base.marginal([self.columns[column] for column in columns])

    def _select_pairs(self, measure: Any) -> FloatOrArray:
        parent, indices = self._embedding
        if parent.dim == 2:
            return measure
        matrix = measure[..., indices, :][..., indices]
        return matrix[..., 0, 1][()] if self.dim == 2 else matrix


def _pad_bounds(
    lower: FloatArray, upper: FloatArray, columns: Sequence[int], dim: int
) -> tuple[FloatArray, FloatArray]:
    """Return bounds for `dim` columns, of which all but `columns` are unconstrained."""
    low, high = np.full((dim, lower.shape[1]), ZERO), np.full((dim, lower.shape[1]), ONE)
    low[list(columns)], high[list(columns)] = lower, upper
    return low, high
