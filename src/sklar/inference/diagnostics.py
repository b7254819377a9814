"""Comparison of a model with data: the statistics behind the diagnostic plots and the report."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import betaincinv

from sklar.core.frames import get_column_names, get_labels
from sklar.inference.fit import Fit, FitWithData
from sklar.inference.inputs import to_float_table
from sklar.inference.named_model import ColumnPair, NamedModel
from sklar.inference.observations import get_subsample_index
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.numerics.ranks import compute_spearman_matrix
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_MAX_RANKED_ROW_COUNT = 50_000
_MAX_QUANTILE_COUNT = 400


@dataclass(frozen=True)
class ModelComparison(NamedModel):
    """A model with the data that it should describe.

    `values` are on the model's own scale, and `censored` masks those that are only bounds. `u` holds the rows
    `ranked_rows` on the copula scale.
    """

    values: FloatArray
    censored: BoolArray
    u: FloatArray
    ranked_rows: IntArray

    @classmethod
    def from_fit(cls, fit: Any, data: Any = None) -> Self:
        """Pair a model or fit with `data`, which only the result of `sklar.fit` can omit."""
        if isinstance(fit, cls) and data is None:
            return fit
        data_names = None if data is None else get_column_names(data)
        named = NamedModel.from_model(fit, data_names)
        if data is not None:
            return cls._from_values(named, _encode_data(named, data))
        if not isinstance(fit, FitWithData):
            raise ValueError("Only the result of sklar.fit keeps its rows: pass them as data.")
        values = named.encode_rows(fit.data)
        censored = np.zeros(values.shape, bool)
        for name, mask in fit.censored.items():
            censored[:, named.names.index(name)] = mask
        # Only `fit.u` has ranks for censored cells. If a copula is the model, it also has its imputations.
        reused = [name for name in fit.u if named.copula is not None or name in fit.censored]
        rows = fit.ranked_rows if reused else get_subsample_indices(len(values), _MAX_RANKED_ROW_COUNT)
        u = np.empty((rows.size, named.model.dim))
        for index, name in enumerate(named.names):
            u[:, index] = fit.u[name] if name in reused else _rank_randomly(values[rows, index], index)
        return cls(named.model, named.names, values, censored, u, rows)

    def select_copula_columns(self, fit: Fit) -> Self | None:
        """Restrict the comparison of `fit` to the columns of its copula, or return `None` if it has none."""
        if self.copula is not None:
            return self
        if not isinstance(fit, FitWithData) or fit.copula is None or self.margins is None:
            return None
        names = tuple(fit.u.columns)
        indices = [self.names.index(name) for name in names]
        model = Joint(fit.copula, [self.margins[index] for index in indices], names)
        values, censored = self.values[:, indices], self.censored[:, indices]
        return type(self)(model, names, values, censored, fit.u.to_numpy(), fit.ranked_rows)

    @classmethod
    def _from_values(cls, named: NamedModel, values: FloatArray) -> Self:
        if values.shape[1] != named.model.dim:
            raise ValueError(f"The model has {named.model.dim} columns, and data has {values.shape[1]}.")
        if np.isinf(values).any() or np.isfinite(values).sum(axis=0).min() < 3:
            raise ValueError("data needs at least 3 values in each column, and none that is infinite.")
        rows = get_subsample_indices(len(values), _MAX_RANKED_ROW_COUNT)
        u = pseudo_obs(values[rows], ties="random", rng=0)
        values = pseudo_obs(values) if named.margins is None else values
        return cls(named.model, named.names, values, np.zeros(values.shape, bool), u, rows)

    @cached_property
    def correlation_rows(self) -> IntArray:
        """The rows of `u` that `correlations` uses: fewer as the number of pairs grows."""
        return get_subsample_indices(len(self.u), int(np.clip(2e6 / self.model.dim**2, 2000, 20_000)))

    @cached_property
    def correlations(self) -> FloatArray:
        """Spearman's rho between the columns of the data."""
        rows = self.correlation_rows
        return compute_spearman_matrix(
            self.u[rows] if self.censored.any() else self.values[self.ranked_rows[rows]]
        )

    @cached_property
    def model_correlations(self) -> FloatArray:
        """Spearman's rho in a sample from the model, whose discrete margins produce ties like the data's."""
        sample = self.reference_sample
        return compute_spearman_matrix(self._copula_sample[: len(sample)] if self.censored.any() else sample)

    @cached_property
    def pairs(self) -> list[ColumnPair]:
        """Every pair of ordered columns, by decreasing absolute correlation."""
        indices = np.sort(np.array(self.ordered_indices, int))
        first, second = (indices[side] for side in np.triu_indices(indices.size, 1))
        order = np.argsort(-np.nan_to_num(np.abs(self.correlations[first, second])), kind="stable")
        return list(zip(first[order].tolist(), second[order].tolist(), strict=True))

    def list_exact_pairs(self, max_count: int) -> list[ColumnPair]:
        """List the most dependent pairs that have an exact marginal copula."""
        return list(itertools.islice(filter(self._has_exact_marginal, self.pairs), max_count))

    def list_most_dependent_columns(
        self, max_count: int, candidates: Sequence[int] | None = None
    ) -> list[int]:
        """Select from `candidates` the columns of the most dependent pairs and then others, in the table's order."""
        paired = (column for pair in self.pairs for column in pair)
        ranked = dict.fromkeys([*paired, *self.ordered_indices, *range(self.model.dim)])
        return sorted([column for column in ranked if candidates is None or column in candidates][:max_count])

    def compute_label_shares(self, column: int) -> FloatArray:
        """Return each label's share of the observed cells and of a sample from the model, as `(2, labels)`."""
        label_count, shares = len(self.columns[column].labels), []
        for codes in (self.values[:, column], self.reference_sample[:, column]):
            counts = np.bincount(codes[codes >= 0].astype(int), minlength=label_count)
            shares.append(counts / np.count_nonzero(~np.isnan(codes)))
        return np.array(shares)

    def compute_qq_points(self, column: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return a column's sorted values, the margin's quantiles at their ranks, and pointwise 95% limits.

        Censored values are omitted, but count in the ranks of the others. A long column is subsampled, keeping its
        tails.
        """
        if self.margins is None:
            raise ValueError("A copula has no margins to check: give a Joint, or the result of sklar.fit.")
        values = self.values[:, column]
        is_exact = ~(np.isnan(values) | self.censored[:, column])
        if self.censored[:, column].any():
            is_kept = is_exact[self.ranked_rows]
            size = np.count_nonzero(~np.isnan(values[self.ranked_rows]))
            values, levels = np.sort(values[self.ranked_rows[is_kept]]), np.sort(self.u[is_kept, column])
        else:
            size = np.count_nonzero(is_exact)
            values, levels = np.sort(values[is_exact]), np.arange(1, size + 1) / (size + 1)
        indices = _select_quantile_indices(values.size)
        ranks, margin = levels[indices] * (size + 1), self.margins[column]
        limits = betaincinv(ranks, size + 1 - ranks, [[0.025], [0.975]])
        return values[indices], margin.ppf(levels[indices]), margin.ppf(limits)


def get_subsample_indices(row_count: int, max_row_count: int) -> IntArray:
    """Return `get_subsample_index` as an increasing array."""
    return np.arange(row_count)[get_subsample_index(row_count, max_row_count)]


def _encode_data(named: NamedModel, data: Any) -> FloatArray:
    absent = [name for name in named.names if name not in (get_labels(data) or ())]
    if not isinstance(named.model, TableModel):
        return to_float_table(
            data if absent or not get_column_names(data) else data[list(named.names)], "data"
        )
    if absent:
        raise ValueError(f"data must be a frame with the model's columns, but lacks {absent[0]!r}.")
    return named.encode_rows(data)


def _rank_randomly(values: FloatArray, seed: int) -> FloatArray:
    return pseudo_obs(values[:, None], ties="random", rng=seed)[:, 0]


def _select_quantile_indices(size: int) -> IntArray:
    if size <= _MAX_QUANTILE_COUNT:
        return np.arange(size)
    tail = np.geomspace(1, size / 2, _MAX_QUANTILE_COUNT // 3).astype(int) - 1
    return np.unique([tail, size - 1 - tail, np.linspace(0, size - 1, tail.size).astype(int)])
