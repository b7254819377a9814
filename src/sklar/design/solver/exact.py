"""Exact designs: iterated local search from a rounded design, on the grid and then between its points."""

from dataclasses import replace

import numpy as np

from sklar.design.solver.constrained_maxima import sample_neighborhoods
from sklar.design.solver.exchange import ExchangeSolution
from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.objective import DesignObjective
from sklar.design.solver.run_exchange import MIN_GAIN, RunExchange
from sklar.design.solver.support import Support, evaluate_support
from sklar.design.spaces import Box
from sklar.numerics.types import FloatArray, IntArray

_RESTART_COUNT = 40
_REFINEMENT_COUNT = 12
_MAX_MERGE_LOSS = 1e-5


def find_exact_design(
    solution: ExchangeSolution, settings: FloatArray, counts: IntArray, rng: np.random.Generator | None
) -> tuple[FloatArray, IntArray, Support]:
    """Improve a rounded design, and return the settings, run counts and evaluation of the result.

    Without `rng`, runs move only among `settings`, and only if the rounded design violates a constraint.
    """
    grid, run_count = solution.grid, int(counts.sum())
    fixed_settings = grid.problem.restrictions.minimum_settings
    fixed_counts = np.ceil(grid.problem.fixed_weights * run_count * (1 - 1e-12)).astype(int)
    if (free_count := run_count - fixed_counts.sum()) < 0:
        raise ValueError(
            f"The minimum weights need {fixed_counts.sum()} runs, which exceeds runs={run_count}."
        )
    if len(fixed_counts):
        try:
            grid = InformationGrid(
                replace(grid.problem, fixed_weights=fixed_counts / run_count), grid.criteria
            )
        except ValueError as error:
            raise ValueError(
                f"The minimum weights take all of runs={run_count}, and leave the criterion's parameters "
                f"inestimable: use more runs."
            ) from error
        counts = _remove_fixed_runs(settings, counts, fixed_settings, fixed_counts)
    objective = replace(solution.objective, criteria=grid.whitened_criteria)

    def evaluate_design(x: FloatArray, runs: IntArray) -> Support:
        return evaluate_support(grid, objective, x, grid.problem.evaluate_settings(x), runs + 0.0)

    # Without free runs the terms do not depend on the setting, so any weights give the value.
    designs = [(settings, counts if free_count else counts + 1)]
    if free_count and (rng is not None or evaluate_design(settings, counts).value == -np.inf):
        designs += _search_designs(grid, objective, settings, counts, rng)
    supports = [evaluate_design(*design) for design in designs]
    # Later designs have fewer points and digits, so they are preferred unless they are worse than the rounded one.
    values = np.array([support.value for support in supports])
    is_acceptable = (values > values[0] + MIN_GAIN) & (values >= values.max() - _MAX_MERGE_LOSS)
    best = np.flatnonzero(is_acceptable).max(initial=0)
    settings, counts = designs[best]
    all_counts = np.concatenate([counts if free_count else 0 * counts, fixed_counts])
    return np.concatenate([settings, fixed_settings]), all_counts, supports[best]


def _remove_fixed_runs(
    settings: FloatArray, counts: IntArray, fixed_settings: FloatArray, fixed_counts: IntArray
) -> IntArray:
    """Subtract the runs that minimum weights require. The largest counts make up any shortfall."""
    required = dict(zip(map(np.ndarray.tobytes, fixed_settings[:, None]), fixed_counts, strict=True))
    free_counts = np.maximum(counts - [required.get(x.tobytes(), 0) for x in settings], 0)
    for _ in range(free_counts.sum() + fixed_counts.sum() - counts.sum()):
        free_counts[free_counts.argmax()] -= 1
    return free_counts


def _search_designs(
    grid: InformationGrid,
    objective: DesignObjective,
    settings: FloatArray,
    counts: IntArray,
    rng: np.random.Generator | None,
) -> list[tuple[FloatArray, IntArray]]:
    """Return successively better designs: on the support, on the grid, and then anywhere in a box."""
    terms = grid.whiten(grid.problem.evaluate_settings(settings))
    counts, _ = RunExchange(objective, terms, np.random.default_rng(0)).improve_counts(counts)
    designs = [(settings, counts)]
    if rng is None:
        return designs
    settings = np.concatenate([settings, grid.space.to_settings(grid.points)])
    search = RunExchange(objective, terms.concatenate(grid.terms), rng)
    counts, score = search.improve_counts(np.pad(counts, (0, len(grid.points))))
    for _ in range(_RESTART_COUNT if grid.is_finite else _RESTART_COUNT // 4):
        trial, trial_score = search.improve_counts(search.perturb(counts))
        if trial_score > score + MIN_GAIN:
            counts, score = trial, trial_score
    designs.append((settings[counts > 0], counts[counts > 0]))
    if isinstance(grid.space, Box):
        points, counts = _refine_points(
            grid, objective, grid.space.to_coordinates(designs[-1][0]), designs[-1][1], rng
        )
        designs += [
            (grid.to_rounded_settings(points, resolution), counts) for resolution in (1e-9, 1e-4, 1e-2)
        ]
    return designs


def _refine_points(
    grid: InformationGrid,
    objective: DesignObjective,
    points: FloatArray,
    counts: IntArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, IntArray]:
    """Move the points off the grid, within shrinking neighbourhoods, and merge those that converge."""
    dim = points.shape[1]
    for level in range(_REFINEMENT_COUNT):
        radii = np.minimum(grid.get_cell_sizes(points) * 8 / dim**2 * 0.6**level, 0.5)
        samples = sample_neighborhoods(grid, points, radii, 12 * dim, rng)
        # Half of the samples keep the coordinates that lie on a face of the box.
        on_face = np.where(points[:, None] % 1 == 0, points[:, None], samples[:, ::2])
        samples[:, ::2] = np.where(grid.contains(on_face)[..., None], on_face, samples[:, ::2])
        neighborhood_ids = np.repeat(np.arange(len(points)), samples.shape[1])
        search = RunExchange(objective, grid.evaluate_whitened(samples.reshape(-1, dim)), rng)
        counts, _ = search.improve_counts(
            np.outer(counts, np.arange(samples.shape[1]) == 0).ravel(), neighborhood_ids
        )
        points, counts = _merge_points(grid, search, samples.reshape(-1, dim), counts)
    return points, counts


def _merge_points(
    grid: InformationGrid, search: RunExchange, points: FloatArray, counts: IntArray
) -> tuple[FloatArray, IntArray]:
    """Return the support, after merging each point into a nearby one where that loses almost nothing."""
    support, min_score = np.flatnonzero(counts), search.compute_score(counts) - _MAX_MERGE_LOSS / 2
    for source, target in support[np.argwhere(grid.compute_cell_distances(points[support]) < 4)]:
        merged = counts.copy()
        merged[source], merged[target] = 0, counts[source] + counts[target]
        if (
            source != target
            and counts[source]
            and counts[target]
            and search.compute_score(merged) > min_score
        ):
            counts = merged
    return points[counts > 0], counts[counts > 0]
