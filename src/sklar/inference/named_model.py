"""A model with named columns, and the pairwise dependence that plots and the report read from it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.nonparametric.kernel_copula import KernelCopula
from sklar.copulas.vines.vine import Vine
from sklar.core.seeds import create_reproducible_rng
from sklar.inference.fit import Fit, FitWithData
from sklar.inference.fit_copula import fit_copula
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.margins import Margin
from sklar.numerics.types import FloatArray, Seed
from sklar.schema.specification import ColumnSchema

type ColumnPair = tuple[int, int]
type Model = Copula | Joint | TableModel

_REFERENCE_CELL_COUNT = 400_000
_SUPPORT_LEVELS = (1e-9, 1 - 1e-9)


@dataclass(frozen=True)
class NamedModel:
    """One copula, `Joint` or `TableModel`, with the names of its columns. Labels and dates are encoded."""

    model: Model
    names: tuple[Hashable, ...]

    @classmethod
    def from_model(cls, source: Model | Fit, default_names: Sequence[Hashable] | None = None) -> Self:
        """Wrap a model or the model of a `Fit`."""
        model, fit_names = (source.model, source.columns) if isinstance(source, Fit) else (source, None)
        if isinstance(model, TableModel):
            return cls(model, tuple(model.names))
        if not isinstance(model, Copula | Joint):
            raise ValueError(
                f"Expected a copula, a Joint, a TableModel or the fit of one, not {type(model).__name__}."
            )
        if model.batch_shape:
            raise ValueError(f"The parameters hold a batch of shape {model.batch_shape}: give one model.")
        model_names = model.names if isinstance(model, Joint) else None
        return cls(model, tuple(model_names or fit_names or default_names or range(model.dim)))

    @classmethod
    def from_copula(cls, source: Model | Fit) -> Self:
        """Wrap the copula of a model or fit. That of `sklar.fit` covers the numeric columns, if it has one."""
        named = cls.from_model(source)
        if named.copula is not None:
            return named
        if isinstance(source, FitWithData) and source.copula is not None:
            return cls(source.copula, tuple(source.u.columns))
        raise ValueError(
            "model has no copula. Pass the result of sklar.fit, and select its family with copulas=."
        )

    @property
    def copula(self) -> Copula | None:
        """The copula of all columns, or `None` for a `TableModel`."""
        if isinstance(self.model, TableModel):
            return None
        return self.model.copula if isinstance(self.model, Joint) else self.model

    @cached_property
    def margins(self) -> Sequence[Margin] | None:
        """The margin of each column, or `None` for a copula."""
        return None if isinstance(self.model, Copula) else self.model.margins

    @cached_property
    def columns(self) -> list[ColumnSchema]:
        """The schema of each column."""
        if isinstance(self.model, TableModel):
            return [self.model.schema[name] for name in self.names]
        return [ColumnSchema(name) for name in self.names]

    @cached_property
    def ordered_indices(self) -> list[int]:
        """The columns that have ranks: those that are neither nominal nor constant, with the numbers first."""
        if not isinstance(self.model, TableModel):
            return list(range(self.model.dim))
        indices = [
            index
            for index, (column, margin) in enumerate(zip(self.columns, self.model.margins, strict=True))
            if not column.is_nominal and np.ptp(margin.ppf(_SUPPORT_LEVELS)) > 0
        ]
        return sorted(indices, key=lambda index: not self.columns[index].is_number)

    @cached_property
    def pairs(self) -> list[ColumnPair]:
        """The pairs of ordered columns to show by default."""
        indices = self.ordered_indices
        return [(indices[0], indices[1])] if len(indices) > 1 else []

    def get_column_indices(self, columns: Any) -> list[int]:
        """Resolve column names or positions."""
        return ColumnResolver(self.model.dim, self.names).resolve_indices(columns, "columns")

    def get_column_index(self, column: Hashable | None) -> int:
        """Resolve one name or position. `None` is the first ordered column, if there is one."""
        if column is None:
            return next(iter(self.ordered_indices), 0)
        return ColumnResolver(self.model.dim, self.names).resolve_indices([column], "column")[0]

    def get_label_index(self, column: Hashable | None, argument: str) -> int:
        """Resolve the name or position of a column of labels. `None` is the first such column."""
        indices = [index for index, schema in enumerate(self.columns) if schema.labels]
        if column is None and indices:
            return indices[0]
        if column is not None:
            (index,) = ColumnResolver(self.model.dim, self.names).resolve_indices([column], argument)
            if index in indices:
                return index
        choices = ", ".join(repr(self.names[index]) for index in indices) or "none"
        raise ValueError(f"{argument} must be a column of labels, not {column!r}. The model has {choices}.")

    def get_column_pair(self, columns: Any) -> ColumnPair:
        """Resolve the names or positions of two ordered columns. `None` is the first of `pairs`."""
        if columns is None:
            if not self.pairs:
                raise ValueError("This plot needs a model with two ordered columns: use plots.simulation.")
            return self.pairs[0]
        if len(indices := self.get_column_indices(columns)) != 2:
            raise ValueError(f"columns must name two columns, not {columns!r}.")
        for index in indices:
            self.validate_ordered(index)
        return indices[0], indices[1]

    def validate_ordered(self, index: int) -> None:
        """Raise `ValueError` if a column has no ranks."""
        if index not in self.ordered_indices:
            reason = "holds labels without an order" if self.columns[index].is_nominal else "is constant"
            raise ValueError(f"This plot needs ordered columns, but {self.names[index]!r} {reason}.")

    def encode_rows(self, rows: Any) -> FloatArray:
        """Encode the model's columns of a frame or mapping, as shape `(rows, dim)`."""
        return np.column_stack([column.encode(rows[column.name]) for column in self.columns])

    def sample_model(self, row_count: int, rng: Seed = None) -> FloatArray:
        """Draw encoded rows from the model."""
        rows = self.model.sample(row_count, rng=create_reproducible_rng(rng))
        return self.encode_rows(rows) if isinstance(self.model, TableModel) else np.asarray(rows, dtype=float)

    @cached_property
    def reference_sample(self) -> FloatArray:
        """Encoded rows from the model, for the statistics that have no formula."""
        return self.sample_model(int(np.clip(_REFERENCE_CELL_COUNT / self.model.dim, 4000, 20_000)))

    def get_exact_marginal(self, pair: ColumnPair) -> Copula | None:
        """Return the copula of two columns, or `None` if it needs integration over the others."""
        return (
            self.copula.marginal(pair) if self.copula is not None and self._has_exact_marginal(pair) else None
        )

    def estimate_marginal(self, pair: ColumnPair) -> Copula:
        """Return the copula of two columns: exact if possible, and otherwise a kernel estimate from a sample."""
        exact = self.get_exact_marginal(pair)
        return fit_copula(self._copula_sample[:, pair], KernelCopula).model if exact is None else exact

    def has_negative_dependence(self, pair: ColumnPair) -> bool:
        """Return whether one column tends to be above its median when the other is below."""
        return bool(self.compute_tail_concentration(pair, np.array([0.5]), False)[0, 0] < 0.49)

    def compute_tail_concentration(
        self, pair: ColumnPair, levels: FloatArray, is_negative: bool
    ) -> FloatArray:
        """Compute the model's counterpart of `estimate_tail_concentration`."""
        if (copula := self.get_exact_marginal(pair)) is None:
            # The sample of a model without a copula holds ranks already.
            estimate = _count_joint_tails if self.copula is None else estimate_tail_concentration
            return estimate(self._copula_sample[:, pair], levels, is_negative)
        low, high = np.array([0 * levels, levels]), np.array([1 - levels, 1 + 0 * levels])
        corners = [(low, high), (high, low)] if is_negative else [(low, low), (high, high)]
        return np.array([copula.volume(*np.stack(sides, axis=-1)) for sides in corners]) / levels

    def _has_exact_marginal(self, pair: ColumnPair) -> bool:
        if (copula := self.copula) is None:
            return False
        if isinstance(copula, Vine):
            return frozenset(pair) in self._first_tree_pairs
        return copula.dim == 2 or copula.exchangeable or isinstance(copula, Elliptical)

    @cached_property
    def _first_tree_pairs(self) -> set[frozenset[int]]:
        return (
            {frozenset(edge[:2]) for edge in self.copula.trees[0]} if isinstance(self.copula, Vine) else set()
        )

    @cached_property
    def _copula_sample(self) -> FloatArray:
        if self.copula is None:
            return pseudo_obs(self.reference_sample, ties="random", rng=0)
        return self.copula.sample(int(np.clip(1e6 / self.copula.dim, 10_000, 100_000)), rng=0)


def estimate_tail_concentration(u: FloatArray, levels: FloatArray, is_negative: bool) -> FloatArray:
    """Estimate the probability that the second column is in a tail, given that the first is.

    The result has shape `(2, levels)`, for the first column's lower and upper tail. The second column's tail is the
    same one, or the opposite one if `is_negative`.
    """
    ranks = pseudo_obs(u[~np.isnan(u).any(axis=1)], ties="random", rng=0)
    return _count_joint_tails(ranks, levels, is_negative)


def _count_joint_tails(ranks: FloatArray, levels: FloatArray, is_negative: bool) -> FloatArray:
    first, second = ranks[:, 0], 1 - ranks[:, 1] if is_negative else ranks[:, 1]
    fractions = []
    for x, y in ((first, second), (1 - first, 1 - second)):
        joint_counts, first_counts = (
            np.sort(values).searchsorted(levels, "right") for values in (np.maximum(x, y), x)
        )
        fractions.append(joint_counts / np.where(first_counts > 0, first_counts, np.nan))
    return np.array(fractions)
