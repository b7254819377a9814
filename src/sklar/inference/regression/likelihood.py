"""Log-likelihoods as functions of coordinates: of a copula alone, or of margins and copula."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.condition import compute_value_interval
from sklar.core.intervals import FoldedIntervalData
from sklar.inference.maximum_likelihood import create_closed_form_objective
from sklar.inference.observations import UNBATCHED_ROW_COUNT, Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.parameter_vectors import Params
from sklar.inference.regression.spaces import CoordinateSpace, MarginSpace
from sklar.joint.distribution import Joint
from sklar.margins import Margin
from sklar.numerics.folded import subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column

_MARGIN_CACHE_SIZE = 8  # finite differences change one or two coordinates at a time, so most margins repeat


class _TransformedColumn(NamedTuple):
    values: FoldedIntervalData
    row_logliks: FloatArray


class Likelihood(ABC):
    """A log-likelihood over concatenated spaces, of which the last is the copula's. The caller sets `np.errstate`."""

    def __init__(
        self, spaces: Sequence[CoordinateSpace], row_count: int, weights: FloatArray | None = None
    ) -> None:
        self.spaces, self.row_count, self.weights = list(spaces), row_count, weights
        self.low = np.concatenate([space.low for space in spaces])
        self.high = np.concatenate([space.high for space in spaces])
        self.start = np.concatenate([space.start for space in spaces])
        self.coordinate_names = [name for space in spaces for name in space.coordinate_names]
        offsets = np.cumsum([0, *(space.low.size for space in spaces)]).tolist()
        #: The position of each space's coordinates within a point.
        self.slices = list(itertools.starmap(slice, itertools.pairwise(offsets)))

    def to_params(self, point: FloatArray) -> Params:
        """Return the free parameters at a point."""
        parts = (space.to_params(point[part]) for space, part in zip(self.spaces, self.slices, strict=True))
        return {name: value for params in parts for name, value in params.items()}

    @abstractmethod
    def to_model(self, point: FloatArray) -> Copula | Joint:
        """Return the model at a point."""

    @abstractmethod
    def compute_row_logliks(self, point: FloatArray) -> FloatArray:
        """Compute each row's log-likelihood."""

    def compute_loglik(self, point: FloatArray) -> float:
        """Compute the log-likelihood, or -inf where it is undefined."""
        return self._sum_logliks(self.compute_row_logliks, point)

    def compute_loglik_batch(self, points: FloatArray) -> FloatArray:
        """Compute the log-likelihood at each row of `points`."""
        return np.array([self.compute_loglik(point) for point in points])

    def _sum_logliks(
        self, compute_row_logliks: Callable[[FloatArray], FloatArray], point: FloatArray
    ) -> float:
        try:
            row_logliks = compute_row_logliks(point)
        except ValueError:  # a link or a fixed parameter can lead outside a family's domain
            return -np.inf
        total = float(row_logliks.sum() if self.weights is None else self.weights @ row_logliks)
        return total if total < np.inf else -np.inf


class CopulaLikelihood(Likelihood):
    """The likelihood of observations on the copula scale, relative to independence."""

    def __init__(self, data: Observations, space: CoordinateSpace) -> None:
        super().__init__([space], data.row_count, data.weights)
        self.data = data

    def to_model(self, point: FloatArray) -> Copula:
        """Return the copula at a point."""
        return self.spaces[0].to_model(point)

    def compute_row_logliks(self, point: FloatArray) -> FloatArray:
        """Compute each row's log-likelihood."""
        return _compute_copula_logliks(self.data, self.to_model(point))

    def compute_loglik_batch(self, points: FloatArray) -> FloatArray:
        """Avoid a model for each point, since on few rows building one dominates the cost."""
        space, data = self.spaces[0], self.data
        if objective := self._closed_form_objective:
            # In this order the last parameter changes least often, and a family can reuse what depends on it alone.
            order, logliks = np.lexsort(points.T), np.empty(len(points))
            logliks[order] = [objective(point) for point in points[order].tolist()]
            return np.where(logliks < np.inf, logliks, -np.inf)
        is_batchable = isinstance(space, ParameterSpace) and space.supports_batches and not data.has_intervals
        if not is_batchable or len(points) < 2 or data.row_count >= UNBATCHED_ROW_COUNT:
            return super().compute_loglik_batch(points)
        try:
            batches = (points[block][:, None] for block in split_into_blocks((len(points),), data.upper.size))
            logliks = np.concatenate(
                [self.compute_row_logliks(batch) @ data.row_weights for batch in batches]
            )
        except ValueError:  # some point is outside the family's domain
            return super().compute_loglik_batch(points)
        return np.where(logliks < np.inf, logliks, -np.inf)

    @cached_property
    def _closed_form_objective(self) -> Callable[[Any], float] | None:
        space = self.spaces[0]
        return create_closed_form_objective(space, self.data) if isinstance(space, ParameterSpace) else None


class JointLikelihood(Likelihood):
    """The likelihood of raw columns, whose values are exact, censored or missing."""

    def __init__(
        self, columns: Sequence[Column], margin_spaces: Sequence[MarginSpace], copula_space: CoordinateSpace
    ) -> None:
        spaces: list[CoordinateSpace] = [*margin_spaces, copula_space]
        super().__init__(spaces, columns[0].values.size)
        self.columns, self.margin_spaces = columns, margin_spaces
        self._caches: list[dict[bytes, _TransformedColumn]] = [{} for _ in columns]

    def to_model(self, point: FloatArray) -> Joint:
        """Return the joint distribution at a point."""
        *margins, copula = (
            space.to_model(point[part]) for space, part in zip(self.spaces, self.slices, strict=True)
        )
        names = [column.name for column in self.columns]
        return Joint(copula, margins, None if names == list(range(len(names))) else names)

    def compute_row_logliks(self, point: FloatArray) -> FloatArray:
        """Compute each row's log-likelihood."""
        marginal = sum(
            self.compute_margin_row_logliks(j, point[part]) for j, part in enumerate(self.slices[:-1])
        )
        copula = self.spaces[-1].to_model(point[self.slices[-1]])
        return marginal + _compute_copula_logliks(self.to_observations(point), copula)

    def compute_margin_row_logliks(self, j: int, margin_point: FloatArray) -> FloatArray:
        """Compute each row's log-likelihood under margin `j` alone."""
        return self._get_transformed_column(j, margin_point).row_logliks

    def compute_margin_loglik(self, j: int, margin_point: FloatArray) -> float:
        """Compute the log-likelihood of margin `j`, or -inf where it is undefined."""
        return self._sum_logliks(partial(self.compute_margin_row_logliks, j), margin_point)

    def to_observations(self, point: FloatArray) -> Observations:
        """Transform the rows to the copula scale by the margins at a point."""
        columns = [
            self._get_transformed_column(j, point[part]).values for j, part in enumerate(self.slices[:-1])
        ]
        upper = np.array([column.upper for column in columns])
        if not any(column.has_intervals for column in columns):
            return Observations.from_points(upper)
        return Observations(FoldedIntervalData(np.array([column.lower for column in columns]), upper))

    def _get_transformed_column(self, j: int, margin_point: FloatArray) -> _TransformedColumn:
        """Look the column up in a least-recently-used cache."""
        cache, key = self._caches[j], margin_point.tobytes()
        column = cache.pop(key, None) or _transform_column(
            self.columns[j], self.margin_spaces[j].to_model(margin_point)
        )
        cache[key] = column
        if len(cache) > _MARGIN_CACHE_SIZE:
            del cache[next(iter(cache))]
        return column


def _compute_copula_logliks(data: Observations, copula: Copula) -> FloatArray:
    """Compute each row's log-likelihood relative to independence. The copula may be a batch with a member per row."""
    if not data.has_intervals:
        return copula.folded.logpdf(*data.upper)
    if not copula.batch_shape:
        return data.compute_row_logliks(copula)
    return (
        copula.folded.log_likelihood(data.values.lower, data.upper, approximate=True)
        - data.independence_logliks
    )


def _transform_column(column: Column, margin: Margin) -> _TransformedColumn:
    lower, upper = compute_value_interval(margin, column.values)
    logliks = np.where(np.isnan(column.values), 0, margin.logpdf(column.values))
    if (censored := column.censored).any():
        lower, upper = lower.copy(), upper.copy()
        intervals = column.censored_intervals
        lower[censored], upper[censored] = margin.to_folded([intervals.lower, intervals.upper])
        logliks[censored] = np.log(subtract_folded(upper[censored], lower[censored]))
    return _TransformedColumn(FoldedIntervalData(lower, upper), logliks)
