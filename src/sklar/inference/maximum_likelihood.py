"""Maximisation of a copula's likelihood over a `ParameterSpace`: for one data set, or for a batch of pairs."""

import math
import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.closed_form import get_closed_form
from sklar.copulas.constructions.mixture import ConvexCombination
from sklar.core.parameter_scales import SearchScale, create_search_scale
from sklar.core.parameters import Parameter
from sklar.inference.observations import UNBATCHED_ROW_COUNT, Observations, RowLoglikFunction
from sklar.inference.pair_batch import PairBatch
from sklar.inference.parameter_space import (
    Bounds,
    ParameterSpace,
    find_declaring_component,
    validate_parameter_count,
)
from sklar.numerics.differences import Objective
from sklar.numerics.optimize import MaximizationResult, maximize, maximize_likelihood_batch
from sklar.numerics.parallel.blocks import BLOCK_SIZE
from sklar.numerics.scalar_optimize import maximize_scalar
from sklar.numerics.types import BoolArray, FloatArray, IntArray

# The first subsample is enough to choose a start, and the second to come within two Newton steps of the maximum.
_SUBSAMPLE_SIZES = (1000, 30_000)
_SINGULAR_COORDINATE = 10.0  # beyond this, a copula is nearly singular


def maximize_likelihood(
    data: Observations, space: ParameterSpace, row_logliks: RowLoglikFunction
) -> MaximizationResult:
    """Maximise from the best starting point, on growing subsamples. Three or more parameters get several starts."""
    validate_parameter_count(space.low.size)
    maximize_from = partial(
        _maximize_univariate if space.low.size == 1 else _maximize_multistart, space, row_logliks
    )
    starts = _choose_starts(data, space)
    for size in _SUBSAMPLE_SIZES:
        if data.row_count > 4 * size:
            starts = maximize_from(data.subsample(size), starts).point[None]
    optimum = maximize_from(data, starts)
    if optimum.value == -inf and starts is not space.start_grid:
        # A start from tau or from a subsample can be a model under which some row is impossible.
        return maximize_from(data, space.start_grid)
    return optimum


def maximize_from_template(data: Observations, space: ParameterSpace) -> MaximizationResult:
    """Maximise from the template alone, which suffices if it was fitted to similar data."""
    return _maximize_multistart(space, Observations.compute_row_logliks, data, space.start[None])


class BatchedPairSearch(ParameterSpace):
    """The maximiser of one bivariate family's likelihood for many pairs at once, in each of `quarter_turns`."""

    def __init__(self, template: Copula, bounds: Bounds, rotations: bool) -> None:
        super().__init__(template, (), bounds)
        self.quarter_turns = np.array([0, *template.rotations] if rotations else [0]) // 90

    def to_rotated_model(self, point: FloatArray, quarter_turns: int) -> Copula:
        """Return the model at a point, rotated."""
        return self.to_model(point).rotate(90 * quarter_turns)

    def find_plausible_rotations(self, batch: PairBatch) -> BoolArray:
        """For each rotation and pair, test whether the pair's tau has the rotation's sign, within a standard error."""
        if 1 not in self.quarter_turns:
            return np.ones((self.quarter_turns.size, len(batch)), bool)
        stderr = 2 / (3 * np.sqrt(batch.observed_weights.sum(axis=1)))
        is_plausible = np.outer((-1) ** self.quarter_turns, batch.approximate_tau) > -stderr
        # Some families reach negative tau without rotation.
        is_plausible[0] |= self.tau_table is not None and self.tau_table[0][0] < -1e-3
        return is_plausible

    def maximize_likelihoods(
        self, batch: PairBatch, thresholds: FloatArray, starts: FloatArray
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return each pair's best point, its log-likelihood, and whether its search converged.

        A search stops early if its maximum is clearly below its threshold. `starts` has a point per pair, or is empty.
        """
        objective = partial(self._compute_logliks, batch)
        start_sets = starts[None] if starts.size else self._choose_starts(batch)
        points, logliks = np.array(start_sets[0]), np.full(len(batch), -np.inf)
        converged = np.zeros(len(batch), bool)
        for start_set in start_sets:
            new_points, new_logliks, new_converged = maximize_likelihood_batch(
                objective, start_set, self.low, self.high, np.maximum(thresholds, logliks), batch.row_count
            )
            improved = new_logliks > logliks
            points[improved], logliks[improved] = new_points[improved], new_logliks[improved]
            converged[improved] = new_converged[improved]
        # A start's support can exclude a row, as that of a Clayton copula with negative theta does.
        if self.tau_table is not None and (failed := np.flatnonzero(np.isneginf(logliks))).size:
            points[failed], logliks[failed], converged[failed] = maximize_likelihood_batch(
                partial(self._compute_logliks, batch[failed]),
                self.invert_tau(np.zeros(failed.size)),
                self.low,
                self.high,
                thresholds[failed],
                batch.row_count,
            )
        return points, logliks, converged

    def _create_scale(self, name: str, declared: Parameter) -> SearchScale:
        """Keep a bounded parameter such as nu on its reciprocal scale, where the likelihood is nearly quadratic."""
        bounded = super()._create_scale(name, declared)
        if name not in self.bounds or declared.null != np.inf:
            return bounded
        free, limits = (
            create_search_scale(declared),
            (bounded.value(bounded.low), bounded.value(bounded.high)),
        )
        return SearchScale(
            lambda z: np.clip(free.value(z), *limits), free.coordinate, *map(free.coordinate, limits)
        )

    def _compute_logliks(self, batch: PairBatch, indices: IntArray, points: FloatArray) -> FloatArray:
        if batch.particle_count == 1 and batch.row_count < UNBATCHED_ROW_COUNT:
            return batch[indices].compute_logliks(self.to_model(points[..., None, :]))
        logliks = [
            [batch[k].compute_logliks(self.to_model(z)) for z in points[:, j]] for j, k in enumerate(indices)
        ]
        return np.transpose(logliks)

    def _choose_starts(self, batch: PairBatch) -> FloatArray:
        """Start by inverting tau, or else at the best grid point: the best three for three or more parameters."""
        if self.tau_table is not None:
            return self.invert_tau(batch.approximate_tau)[None]
        grid = self.start_grid
        logliks = self._compute_logliks(
            batch, np.arange(len(batch)), np.repeat(grid[:, None], len(batch), axis=1)
        )
        return grid[np.argsort(-logliks, axis=0)[: 1 if len(self.free_names) < 3 else 3]]


def _choose_starts(data: Observations, space: ParameterSpace) -> FloatArray:
    """Invert the columns' mean tau for a closed-form family of one parameter, and otherwise return the grid."""
    is_simple_family = space.low.size == len(space.params) == 1 and get_closed_form(
        type(space.template), "_logpdf"
    )
    if not is_simple_family or data.has_intervals or data.weights is not None or space.tau_table is None:
        return space.start_grid
    u = data.subsample(_SUBSAMPLE_SIZES[0]).upper
    centered = u - np.copysign(0.5, u)
    row_sums = np.add.reduce(centered)
    mean_rho = float(row_sums @ row_sums / np.vdot(centered, centered) - 1) / (data.dim - 1)
    tau = math.asin(min(2 * math.sin(math.pi / 6 * mean_rho), 1)) * (2 / math.pi)  # as for a Gaussian copula
    # A family that is not closed under rotation can have several maxima at negative tau, as Clayton's does.
    is_reliable = tau > 0 or not space.template.rotations
    return space.invert_tau(tau)[None] if is_reliable else space.start_grid


def _maximize_multistart(
    space: ParameterSpace, row_logliks: RowLoglikFunction, data: Observations, starts: FloatArray
) -> MaximizationResult:
    objective, start_count = _create_objective(space, row_logliks, data), 1 if space.low.size < 3 else 4
    best_starts = list(starts)
    if len(starts) > start_count:
        best_starts = sorted([space.start, *starts], key=objective, reverse=True)[:start_count]
    is_multimodal = len(best_starts) > 1 and _has_free_mixture_weights(space)
    optima: list[MaximizationResult] = []
    for start in best_starts:
        if is_multimodal or not any(_is_in_basin(start, optimum, objective) for optimum in optima):
            tolerance = 1e-5 * data.sample_size / data.row_count
            optima.append(maximize(objective, start, space.low, space.high, tolerance))
    # A row with equal ranks makes a mixture's likelihood unbounded, as a member of tiny weight becomes singular.
    return max(
        optima, key=lambda best: (np.abs(best.point).max(initial=0) < _SINGULAR_COORDINATE, best.value)
    )


def _has_free_mixture_weights(space: ParameterSpace) -> bool:
    components = (find_declaring_component(space.template, name)[0] for name in space.free_names)
    return any(isinstance(component, ConvexCombination) for component in components)


def _is_in_basin(start: FloatArray, optimum: MaximizationResult, objective: Objective) -> bool:
    """Return whether the objective increases all along the segment from `start` to a converged optimum."""
    values = [*map(objective, np.linspace(start, optimum.point, 4, endpoint=False)), optimum.value]
    return optimum.converged and values == sorted(values)


def _maximize_univariate(
    space: ParameterSpace, row_logliks: RowLoglikFunction, data: Observations, starts: FloatArray
) -> MaximizationResult:
    low, high, grid = space.low.item(), space.high.item(), starts.ravel().tolist()
    if len(grid) == 1:
        grid = [max(grid[0] - 0.03, low), grid[0], min(grid[0] + 0.03, high)]
    objective, infeasible_points = _create_objective(space, row_logliks, data), []

    def compute_loglik(z: float) -> float:
        if (value := objective([z])) == -inf:
            infeasible_points.append(z)
        return value

    z, value = maximize_scalar(compute_loglik, grid, low, high)
    # Next to an infeasible point, the support's edge meets a row and the likelihood may be unbounded.
    return MaximizationResult(np.array([z]), value, all(abs(z - point) > 1e-5 for point in infeasible_points))


def _create_objective(
    space: ParameterSpace, row_logliks: RowLoglikFunction, data: Observations
) -> Callable[[Any], float]:
    def compute_loglik(point: Any) -> float:
        try:
            model = space.to_model(np.asarray(point))
        except ValueError:  # a fixed parameter's domain can depend on a free one
            return -inf
        return data.sum_logliks(row_logliks(data, model)) if model.has_density else -inf

    is_full_likelihood = row_logliks is Observations.compute_row_logliks
    return (is_full_likelihood and create_closed_form_objective(space, data)) or compute_loglik


def create_closed_form_objective(space: ParameterSpace, data: Observations) -> Callable[[Any], float] | None:
    """Evaluate a closed-form density directly, which avoids building a model for each point."""
    if data.dim > 2 or data.has_intervals or data.row_count > BLOCK_SIZE or space.dependent_names:
        return None
    if (logpdf := space.template.folded.bind_logpdf(data.upper, space.free_names)) is None:
        return None
    transforms = [space.get_scale(name).value for name in space.free_names]
    if len(transforms) == 1:
        return lambda z: data.sum_logliks(logpdf(float(transforms[0](z[0]))))
    return lambda z: data.sum_logliks(logpdf(*map(float, map(operator.call, transforms, z, strict=True))))
