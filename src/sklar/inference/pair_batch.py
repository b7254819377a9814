"""Pairs of vine columns, stacked so that one call of a formula evaluates them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.vines.recursion import VineColumn, compute_pair_log_ratios, intersect_observed
from sklar.core.intervals import FoldedIntervalData
from sklar.inference.observations import Index, Observations, find_unique_rows
from sklar.inference.weights import WeightType
from sklar.numerics.elementary import logsumexp
from sklar.numerics.folded import below
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray, IntArray

type VineColumnPair = tuple[VineColumn, VineColumn]

_BATCH_SIZE = 2**14  # enough elements to amortise a call, and few enough to stay in the CPU cache
# The search of short pairs is bound by the interpreter, so larger groups gain more than threads would.
_MAX_SHORT_ROW_COUNT, _SHORT_GROUP_SIZE = 1000, 128
NEGLIGIBLE_WIDTH = 1e-2  # a search replaces an interval of this relative width by its midpoint


@dataclass(frozen=True)
class PairBatch:
    """Two stacks of columns of shape `(pairs, rows)`, and a weight for each row.

    With a `particle_count` above 1, each row has that many consecutive values, over which its likelihood is averaged.
    """

    first: VineColumn
    second: VineColumn
    weights: FloatArray
    particle_count: int = 1

    @classmethod
    def from_pairs(cls, pairs: Sequence[VineColumnPair], weights: FloatArray) -> PairBatch:
        """Stack one group from `group_into_batches`. Repeated rows of two discrete columns are merged."""
        first, second = (
            _concatenate_columns([pair[k][None] for pair in pairs]).collapse_narrow_intervals(
                NEGLIGIBLE_WIDTH
            )
            for k in (0, 1)
        )
        u, v = first.data, second.data
        if not (u.has_intervals and v.has_intervals):
            return cls(first, second, weights)
        observed = intersect_observed(first, second)
        rows, inverse = find_unique_rows([u.lower[0], u.upper[0], v.lower[0], v.upper[0]])
        merged = np.bincount(inverse, weights if observed is None else weights * observed[0])
        rows = rows[merged > 0]
        return cls(VineColumn(u[:, rows]), VineColumn(v[:, rows]), merged[merged > 0])

    def __len__(self) -> int:
        return len(self.first.data.upper)

    def __getitem__(self, index: Any) -> PairBatch:
        return PairBatch(self.first[index], self.second[index], self.weights, self.particle_count)

    @property
    def row_count(self) -> int:
        """The number of rows in each pair."""
        return self.weights.size

    @cached_property
    def observed_weights(self) -> FloatArray:
        """Each value's weight in each pair, which is zero where it is missing."""
        weights = self.weights.repeat(self.particle_count) / self.particle_count
        if (observed := intersect_observed(self.first, self.second)) is None:
            return np.broadcast_to(weights, self.first.data.upper.shape)
        return weights * observed

    @cached_property
    def approximate_tau(self) -> FloatArray:
        """Each pair's Kendall's tau without sorting: that of the Gaussian copula with the same Spearman's rho."""
        u, v = (below(column.data.midpoints) - 0.5 for column in (self.first, self.second))
        uv, uu, vv = (np.vecdot(a * b, self.observed_weights) for a, b in ((u, v), (u, u), (v, v)))
        rho = np.nan_to_num(uv / np.sqrt(uu * vv))
        return np.arcsin(np.clip(2 * np.sin(np.pi / 6 * rho), -1, 1)) * (2 / np.pi)

    def rotate_pairs(self, indices: IntArray, quarter_turns: IntArray) -> PairBatch:
        """Select the pairs `indices`, and rotate them clockwise by `quarter_turns`, which must be sorted.

        A family's likelihood for a rotated pair equals that of the rotated family for the original pair.
        """
        firsts, seconds = [], []
        for turn_count in sorted(set(quarter_turns.tolist())):
            selected = indices[quarter_turns == turn_count]
            first, second = self.first[selected], self.second[selected]
            for _ in range(turn_count):
                first, second = second, -first
            firsts.append(first)
            seconds.append(second)
        return PairBatch(
            _concatenate_columns(firsts), _concatenate_columns(seconds), self.weights, self.particle_count
        )

    def select_rows(self, rows: Index) -> PairBatch:
        """Return the given rows of every pair."""
        values = rows
        if self.particle_count > 1:
            values = np.arange(self.row_count * self.particle_count).reshape(self.row_count, -1)[rows].ravel()
        return PairBatch(
            self.first[..., values], self.second[..., values], self.weights[rows], self.particle_count
        )

    def compute_logliks(self, copula: Copula) -> FloatArray:
        """Compute each pair's log-likelihood. The copula's parameters broadcast against `(pairs, 1)`."""
        if self.row_count <= 2 * _BATCH_SIZE:
            log_ratios = compute_pair_log_ratios(copula, self.first, self.second)
            if self.particle_count > 1:
                particles = log_ratios.reshape(*log_ratios.shape[:-1], self.row_count, -1)
                log_ratios = logsumexp(np.moveaxis(particles, -1, 0).copy()) - np.log(self.particle_count)
            return log_ratios @ self.weights

        def evaluate_block(block: tuple[slice, ...]) -> FloatArray:
            with np.errstate(all="ignore"):
                return self.select_rows(block[0]).compute_logliks(copula)

        return np.sum(map_in_threads(evaluate_block, split_into_blocks((self.row_count,), 4)), axis=0)


def group_into_batches(pairs: Sequence[VineColumnPair]) -> list[list[int]]:
    """Group the indices of the pairs for stacking. A pair that has intervals forms a group of one."""
    exact = [k for k, (a, b) in enumerate(pairs) if not (a.data.has_intervals or b.data.has_intervals)]
    row_count = pairs[0][0].data.upper.size if pairs else 1
    group_size = _SHORT_GROUP_SIZE if row_count <= _MAX_SHORT_ROW_COUNT else max(1, _BATCH_SIZE // row_count)
    group_count = -(-len(exact) // group_size)
    singletons = [[k] for k in sorted({*range(len(pairs))} - {*exact})]
    return [exact[k::group_count] for k in range(group_count)] + singletons


def compute_unit_mean_weights(data: Observations) -> FloatArray:
    """Scale the row weights to a mean of 1."""
    return data.row_weights * (data.row_count / data.sample_size)


def to_observations(
    pair: Sequence[VineColumn], weights: FloatArray | None, weight_type: WeightType = "sampling"
) -> Observations:
    """Convert the rows in which both columns are observed."""
    values = FoldedIntervalData(
        np.array([c.data.lower for c in pair]), np.array([c.data.upper for c in pair])
    )
    observed = intersect_observed(*pair)
    return Observations(values, weights, weight_type).select(slice(None) if observed is None else observed)


def _concatenate_columns(columns: Sequence[VineColumn]) -> VineColumn:
    if len(columns) == 1:
        return columns[0]
    lower = upper = np.concatenate([c.data.upper for c in columns])
    if any(c.data.has_intervals for c in columns):
        lower = np.concatenate([c.data.lower for c in columns])
    if all(c.observed is None for c in columns):
        return VineColumn(FoldedIntervalData(lower, upper))
    masks = [np.ones(c.data.upper.shape, bool) if c.observed is None else c.observed for c in columns]
    return VineColumn(FoldedIntervalData(lower, upper), np.concatenate(masks))
