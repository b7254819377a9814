"""A Gaussian copula of a whole table, which completes the predictors of any row in closed form."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Self

import numpy as np
from scipy import special

from sklar.joint.autoregressive.variables import Variable
from sklar.numerics.conditional_normal import complete_normal
from sklar.numerics.types import FloatArray, IntArray
from sklar.prediction.clusters import Clusters, estimate_precision
from sklar.prediction.histogram import invert_histograms
from sklar.values import Value, frozen

_MAX_INDICATOR_COUNT = 12
_EM_ITERATION_COUNT, _MAX_EM_ROW_COUNT = 10, 4000
_MIN_SCALE = 1e-3
_MAX_SCORE = 4.0


@frozen
class LatentNormal(Value):
    """A normal distribution of each ordered variable's normal score, and of indicators of the frequent labels.

    Args:
        variables: The margins.
        mean: The mean of each coordinate.
        scale: Its standard deviation.
        precision: The inverse covariance of the standardised coordinates.
        clusters: A mixture on the same coordinates, from which `draw_missing` draws instead; or `None`.
    """

    variables: Sequence[Variable]
    mean: FloatArray
    scale: FloatArray
    precision: FloatArray
    clusters: Clusters | None = None

    def __post_init__(self) -> None:
        self._set_fields(variables=tuple(self.variables))
        size = self._offsets[-1]
        if (np.shape(self.mean), np.shape(self.scale), np.shape(self.precision)) != (
            (size,),
            (size,),
            (size, size),
        ):
            raise ValueError(f"mean, scale and precision must describe {size} coordinates.")
        if self.clusters and not (
            isinstance(self.clusters, Clusters) and len(self.clusters.precision) == size
        ):
            raise ValueError(f"clusters must be a Clusters of {size} coordinates.")

    @classmethod
    def from_values(cls, variables: Sequence[Variable], values: FloatArray, rng: np.random.Generator) -> Self:
        """Fit shuffled `values`, of shape `(variables, rows)` with NaN for missing cells, by stochastic EM."""
        coordinates = np.ma.masked_invalid(_encode_coordinates(variables, values))
        mean, scale = coordinates.mean(axis=0).filled(0), coordinates.std(axis=0).filled(1).clip(_MIN_SCALE)
        z = (coordinates.data - mean) / scale
        precision: FloatArray = np.eye(len(mean))
        for rows in [z[:_MAX_EM_ROW_COUNT]] * (_EM_ITERATION_COUNT * bool(np.isnan(z).any())) + [z]:
            completed = complete_normal(precision, rows, rng.standard_normal((*rows.shape, 1)))[..., 0]
            precision = estimate_precision(completed)
        return cls(variables, mean, scale, precision)

    def add_clusters(self, values: FloatArray, rng: np.random.Generator) -> Self:
        """Return a copy with a mixture fitted to the same `values`."""
        z = self.standardize(values[:, :_MAX_EM_ROW_COUNT])
        return replace(self, clusters=Clusters.from_rows(z, self.precision, rng))

    @property
    def coordinate_count(self) -> int:
        """The dimension of the normal distribution."""
        return len(self.mean)

    @cached_property
    def coordinate_blocks(self) -> list[slice]:
        """The coordinates of each variable."""
        return list(starmap(slice, pairwise(self._offsets)))

    def standardize(self, values: FloatArray) -> FloatArray:
        """Convert `values` of shape `(variables, rows)` to standardised coordinates, of shape `(rows, coordinates)`."""
        return (_encode_coordinates(self.variables, values) - self.mean) / self.scale

    def complete(self, values: FloatArray, noise: FloatArray) -> FloatArray:
        """Draw the missing `values` given the rest of their row, with shape `(variables, rows, draws)`.

        `noise` is standard normal and broadcasts to `(rows, coordinates, draws)`.
        """
        return self._complete(values, noise, partial(complete_normal, self.precision))

    def draw_missing(self, values: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return a copy of `values`, of shape `(variables, rows)`, with one draw for each missing cell."""
        noise = rng.standard_normal((values.shape[1], self.coordinate_count, 1))
        complete = (
            partial(self.clusters.complete, rng)
            if self.clusters
            else partial(complete_normal, self.precision)
        )
        return self._complete(values, noise, complete)[..., 0]

    def _complete(
        self, values: FloatArray, noise: FloatArray, complete: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> FloatArray:
        """Complete `values` by a function that, like `complete_normal`, takes their coordinates and noise."""
        z = self.standardize(values)
        noise = np.broadcast_to(noise, (*z.shape, noise.shape[-1]))
        both = complete(z, np.concatenate([np.zeros((*z.shape, 1)), noise], axis=-1))
        completed = values[..., None].repeat(noise.shape[-1], axis=-1)
        for index in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
            rows, block = np.isnan(values[index]), self.coordinate_blocks[index]
            if self.variables[index].is_nominal:
                means = self.mean[block] + self.scale[block] * both[rows, block, 0]
                levels = _choose_label_levels(self.variables[index], means, noise[rows, block.start])
            else:
                levels = special.ndtr(np.clip(both[rows, block.start, 1:], -_MAX_SCORE, _MAX_SCORE))
            completed[index, rows] = self.variables[index].margin.ppf(levels)
        return completed

    @cached_property
    def _offsets(self) -> IntArray:
        return np.cumsum([0, *map(_count_coordinates, self.variables)])


def _count_coordinates(variable: Variable) -> int:
    return int(np.clip(variable.margin.support()[1], 1, _MAX_INDICATOR_COUNT)) if variable.is_nominal else 1


def _encode_coordinates(variables: Sequence[Variable], values: FloatArray) -> FloatArray:
    blocks = []
    for variable, row in zip(variables, values, strict=True):
        if variable.is_nominal:
            block = row == np.arange(_count_coordinates(variable))[:, None]
        else:
            block = variable.encode(np.nan_to_num(row)).scores
        blocks.append(np.where(np.isnan(row), np.nan, block))
    return np.ascontiguousarray(np.vstack(blocks).T)


def _choose_label_levels(variable: Variable, means: FloatArray, noise: FloatArray) -> FloatArray:
    """Draw levels of the margin, taking the indicators' conditional `means` as the labels' probabilities."""
    masses = np.maximum(np.column_stack([means, 1 - means.sum(axis=1)]), 1e-6)
    edges = np.r_[0, variable.margin.cdf(np.arange(means.shape[1])), 1]
    return invert_histograms(masses, edges, special.ndtr(noise))
