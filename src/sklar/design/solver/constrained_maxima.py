"""Local maxima of a sensitivity function that has jumps, or a region known only by a membership test.

The information is smooth and expensive, so a trust-region method replaces it by a local quadratic regression. The
costs, limits and region are cheap, and stay exact: differential evolution maximises the resulting surrogate.
"""

from dataclasses import dataclass

import numpy as np

from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.objective import Sensitivity
from sklar.numerics.types import FloatArray, IntArray

_MAX_ITERATION_COUNT = 20
_MAX_GENERATION_COUNT = 80
_CHILD_COUNT = 6  # of each member of a population
_OVERSAMPLING = 8  # of random points, to allow for those outside the region


@dataclass(frozen=True)
class _Surrogates:
    """The sensitivity in n trust regions, with the gain from information replaced by a quadratic in each."""

    grid: InformationGrid
    sensitivity: Sensitivity
    centers: FloatArray
    radii: FloatArray
    coefficients: FloatArray

    def evaluate(self, indices: IntArray, points: FloatArray) -> FloatArray:
        """Evaluate the surrogates `indices` at points of shape `(indices, m, dim)`; -inf outside the region."""
        grid, allowed = self.grid, self.grid.contains(points)
        values = np.full(allowed.shape, -np.inf)
        if allowed.any():
            monomials = _expand_quadratic(points, self.centers[indices], self.radii[indices])
            gains = np.matvec(monomials, self.coefficients[indices])[allowed]
            excess, costs = grid.problem.evaluate_restrictions(grid.space.to_settings(points[allowed]))
            values[allowed] = (gains - excess @ (self.sensitivity.multipliers / grid.excess_scales)) / costs
        return values

    def maximize(
        self, population: FloatArray, tolerance: float, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Run current-to-best differential evolution. Return the maximisers, the maxima and the values at the centres.

        A child competes only with its parent, or else the population would collapse early on a curved boundary.
        """
        (count, size, _), population = population.shape, population.copy()
        low, high = (np.clip(self.centers + sign * self.radii[:, None], 0, 1)[:, None] for sign in (-1, 1))
        active = np.arange(count)
        values = self.evaluate(active, population)
        center_values = values[:, 0].copy()
        for _ in range(_MAX_GENERATION_COUNT):
            members, best = population[active], population[active, values[active].argmax(axis=1), None]
            parents = np.tile(members, (1, _CHILD_COUNT, 1))
            first, second = rng.integers(size, size=(2, _CHILD_COUNT * size))
            attraction, mutation = rng.random((2, _CHILD_COUNT * size, 1))
            steps = attraction * (best - parents) + (0.2 + 1.3 * mutation) * (
                members[:, first] - members[:, second]
            )
            children = np.clip(parents + steps, low[active], high[active])
            all_values = np.concatenate([values[active], self.evaluate(active, children)], axis=1)
            winners = all_values.reshape(len(active), -1, size).argmax(axis=1) * size + np.arange(size)
            rows = np.arange(len(active))[:, None]
            population[active] = np.concatenate([members, children], axis=1)[rows, winners]
            values[active] = all_values[rows, winners]
            ordered = np.sort(values[active], axis=1)
            spreads = ordered[:, -1] - ordered[:, size // 2]
            if not (active := active[spreads > np.maximum(tolerance, (1 - ordered[:, -1]) / 30)]).size:
                break
        return population[np.arange(count), values.argmax(axis=1)], values.max(axis=1), center_values


def find_constrained_maxima(
    grid: InformationGrid, sensitivity: Sensitivity, starts: FloatArray, tolerance: float
) -> FloatArray:
    """Search from `starts`, accurately enough to tell how far the maxima exceed 1.

    The result holds the best evaluated point of each search, and its last proposal, which is usually better.
    """
    rng, dim = np.random.default_rng(0), starts.shape[1]
    points, radii, active = starts.copy(), grid.get_cell_sizes(starts), np.arange(len(starts))
    best_points, best_values = starts.copy(), np.full(len(starts), -np.inf)
    for iteration in range(1, _MAX_ITERATION_COUNT + 1):
        centers, scales = points[active], radii[active]
        samples = sample_neighborhoods(grid, centers, scales, (dim + 1) * (dim + 2), rng)
        surrogates, values = _fit_surrogates(grid, sensitivity, samples, scales)
        is_worse = values[:, 0] < best_values[active] - tolerance
        improved = values.max(axis=1) > best_values[active]
        best_points[active[improved]] = samples[improved, values[improved].argmax(axis=1)]
        best_values[active] = np.maximum(best_values[active], values.max(axis=1))
        min_gain = max(tolerance, (best_values.max() - 1) / 10) / 3
        trials, predictions, center_values = surrogates.maximize(samples, min_gain / 3, rng)
        is_inside = np.abs(trials - centers).max(axis=1) < 0.9 * scales
        points[active] = np.where(is_worse[:, None], best_points[active], trials)
        radii[active] = np.minimum(scales * np.where(is_inside | is_worse, 0.25, 2), 0.5)
        # A search far below 1 need only show that it will not reach 1. Others need a second, smaller region.
        is_finished = predictions - center_values < np.maximum(min_gain, is_inside * (1 - predictions) / 3)
        active = active[~is_finished | is_worse | ((iteration == 1) & (predictions > 0.99))]
        # Once a value exceeds 1 + `tolerance` the design is known not to be optimal, and accuracy matters less.
        if not active.size or (best_values.max() > 1 + tolerance and iteration >= min(dim, 2)):
            break
    return np.concatenate([best_points, points])


def sample_neighborhoods(
    grid: InformationGrid, centers: FloatArray, radii: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Sample `count` points of the region near each centre, shape `(centres, count, dim)`. The first is the centre."""
    shape = (len(centers), _OVERSAMPLING * count, centers.shape[1])
    offsets = rng.uniform(-1, 1, shape)
    # In a narrow corner few random directions stay inside the region, but those towards its grid points do.
    directions = grid.points[rng.integers(len(grid.points), size=(len(centers), count))] - centers[:, None]
    lengths = np.maximum(np.abs(directions).max(axis=-1, keepdims=True), radii[:, None, None])
    offsets[:, -count:] = directions / lengths * np.abs(offsets[:, -count:, :1])
    offsets[:, 0] = 0
    samples = np.abs(centers[:, None] + radii[:, None, None] * offsets)
    samples = np.minimum(samples, 2 - samples)
    allowed = grid.contains(samples)
    samples = np.where(allowed[..., None], samples, centers[:, None])
    return np.take_along_axis(samples, np.argsort(~allowed, axis=1, kind="stable")[:, :count, None], axis=1)


def _expand_quadratic(points: FloatArray, centers: FloatArray, radii: FloatArray) -> FloatArray:
    """Compute the monomials of degree up to 2 in the offsets from the centres."""
    offsets = (points - centers[:, None]) / radii[:, None, None]
    extended = np.concatenate([np.ones((*offsets.shape[:2], 1)), offsets], axis=-1)
    rows, columns = np.nonzero(np.tri(extended.shape[-1]))
    return extended[..., rows] * extended[..., columns]


def _fit_surrogates(
    grid: InformationGrid, sensitivity: Sensitivity, samples: FloatArray, radii: FloatArray
) -> tuple[_Surrogates, FloatArray]:
    """Fit a surrogate to each row of `samples`, and return the surrogates and the sensitivity at the samples."""
    terms, centers = grid.evaluate_whitened(samples.reshape(-1, samples.shape[-1])), samples[:, 0]
    gains = (sensitivity.compute_gains(terms.matrices) * terms.costs).reshape(samples.shape[:2])
    coefficients = np.matvec(np.linalg.pinv(_expand_quadratic(samples, centers, radii), 1e-8), gains)
    return _Surrogates(grid, sensitivity, centers, radii, coefficients), sensitivity(terms).reshape(
        gains.shape
    )
