"""Optimal designs with their equivalence-theorem certificate."""

from typing import TYPE_CHECKING, Any, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.seeds import create_reproducible_rng
from sklar.design.criteria import Criterion
from sklar.design.designs import Design, Schedule
from sklar.design.solver.exact import find_exact_design
from sklar.design.solver.exchange import ExchangeSolution
from sklar.design.solver.support import Support
from sklar.design.spaces import DesignSpace
from sklar.design.validation import to_finite_array, validate_run_count
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray, Seed
from sklar.results import Table
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@frozen
class OptimizedSchedule(Schedule):
    """An exact design, as `OptimalDesign.optimize_schedule` returns it.

    Args:
        schedule: The settings and their run counts.
        value: The criterion value, on the scale of the approximate design's.
        efficiency_bound: A lower bound on the efficiency relative to any design, exact or approximate.
        means: The mean cost of a trial, and the mean of the quantity of each `MeanLimit`, by name.
    """

    value: float
    efficiency_bound: float
    means: dict[str, float]

    def __init__(self, schedule: Schedule, value: float, efficiency_bound: float, means: dict[str, float]):
        super().__init__(schedule.points, schedule.counts, schedule.factors)
        self._set_fields(value=value, efficiency_bound=efficiency_bound, means=means)

    @override
    def tables(self) -> list[Table]:
        notes = _format_notes(self.value, self.efficiency_bound, self.means)
        return [self._build_table(f"Schedule of {self.runs} runs", "runs", self.counts, notes)]


@frozen
class OptimalDesign(Design):
    """A design with its certificate of optimality, as `optimal` and `augment` return it.

    By the equivalence theorem, `sensitivity` is at most `threshold` on the space, with equality at the points.

    Args:
        points: The support points, shape `(k,)` or `(k, factors)`.
        weights: The proportion of the trials at each point, shape `(k,)`.
        factors: The factors' names.
        value: The criterion value.
        efficiency_bound: A lower bound on the efficiency relative to any design on the space.
        threshold: The maximum sensitivity of an exactly optimal design.
        singular: Whether the design estimates the criterion's parameters but not all the model's.
        criterion: The criterion that was optimised.
        space: The design space.
        means: The mean cost of a trial, and the mean of the quantity of each `MeanLimit`, by name.
    """

    value: float
    efficiency_bound: float
    threshold: int
    singular: bool
    criterion: Criterion
    space: DesignSpace
    means: dict[str, float]
    _title: str
    _solution: ExchangeSolution

    @override
    def round(self, runs: int) -> Schedule:
        """Round to an exact design on the same points, by efficient rounding and within the constraints.

        Args:
            runs: The total number of trials.

        Returns:
            The schedule of `Design.round`, with runs moved among its points if it violates a constraint.

        Raises:
            ValueError: If `runs` is less than the number of points, or too small to satisfy the constraints.
        """
        schedule = super().round(runs)
        if not self._solution.grid.problem.restrictions.constraints:
            return schedule
        settings, counts, _ = self._improve_counts(schedule.counts, None)
        return Schedule(settings, counts, self.factors)

    def optimize_schedule(self, runs: int, rng: Seed = None) -> OptimizedSchedule:
        """Find an exact design by exchange, under the same criterion, constraints and cost.

        Args:
            runs: The total number of trials, which may be less than the number of points.
            rng: A seed or a NumPy generator for the restarts; a fixed seed by default.

        Returns:
            A schedule on any settings of the space, whose criterion value is at least that of `round(runs)`.

        Raises:
            ValueError: If no schedule was found that estimates the criterion's parameters within the constraints,
                or `runs` differs from that given to `augment`.
        """
        runs, solution = validate_run_count(runs), self._solution
        if (new_run_count := solution.grid.problem.new_run_count) not in (0, runs):
            raise ValueError(f"runs must be {new_run_count}, as in the call of augment, not {runs}.")
        if runs >= len(self.weights):
            counts = super().round(runs).counts
        else:
            counts = np.bincount(np.argsort(-self.weights)[:runs], minlength=len(self.weights))
        settings, counts, support = self._improve_counts(counts, create_reproducible_rng(rng))
        return OptimizedSchedule(
            Schedule(settings, counts, self.factors),
            _compute_value(solution, support),
            solution.compute_efficiency_bound(support.value),
            solution.grid.problem.restrictions.compute_means(settings, counts / runs),
        )

    def sensitivity(self, x: ArrayLike) -> FloatOrArray:
        """Evaluate the sensitivity function d(x): the marginal gain in the criterion from weight at x.

        Under constraints it includes their Lagrange multipliers, and with a cost it is per unit cost.

        Args:
            x: Settings of shape `(...)` for one factor, or `(..., factors)` for several.

        Returns:
            Shape `(...)`, on the scale of `threshold`; NaN outside the region.

        Raises:
            ValueError: If the last axis of `x` does not match the factors.
        """
        settings, factor_shape = to_finite_array(x, "x"), self.points.shape[1:]
        batch_shape = settings.shape[: settings.ndim - len(factor_shape)]
        if settings.shape != batch_shape + factor_shape:
            raise ValueError(
                f"x must have shape (..., {factor_shape[0]}), a column per factor, not {settings.shape}."
            )
        if not settings.size:
            return np.empty(batch_shape)
        return self._compute_sensitivity(settings.reshape(-1, *factor_shape)).reshape(batch_shape)[()]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the sensitivity function and its threshold, with the support points and their weights.

        Args:
            ax: The axes to draw on; a new figure by default.

        Returns:
            The axes: a curve for one factor, or a map over the first two factors.
        """
        from sklar.design.plots import plot_sensitivity

        title = f"Sensitivity for {str(self.criterion).removesuffix('()')}"
        return plot_sensitivity(self, self.space, self._compute_sensitivity, self.threshold, title, ax)

    @override
    def tables(self) -> list[Table]:
        notes = _format_notes(self.value, self.efficiency_bound, self.means)
        if constraints := self._solution.grid.problem.restrictions.constraints:
            notes.append(f"Subject to {'; '.join(map(repr, constraints))}.")
        if self.singular:
            notes.append("Singular: the criterion's parameters are estimable, but not all the model's.")
        title = f"{self._title} for {self.criterion} on {self.space}"
        return [self._build_table(title, "weight", self.weights, notes)]

    def _compute_sensitivity(self, x: FloatArray) -> FloatArray:
        grid, values = self._solution.grid, np.full(len(x), np.nan)
        if (allowed := grid.problem.restrictions.contains(x)).any():
            terms = grid.whiten(grid.problem.evaluate_settings(x[allowed]))
            values[allowed] = self.threshold * self._solution.sensitivity(terms)
        return values

    def _improve_counts(
        self, counts: IntArray, rng: np.random.Generator | None
    ) -> tuple[FloatArray, IntArray, Support]:
        settings, counts, support = find_exact_design(self._solution, self.points, counts, rng)
        if support.value == -np.inf:
            raise ValueError(
                f"With runs={counts.sum()}, no schedule was found that estimates the criterion's parameters and "
                f"satisfies any constraints: use more runs{'' if rng else ', or optimize_schedule(runs)'}."
            )
        return settings, counts, support


@frozen
class RobustDesign(OptimalDesign):
    """A design for several models, as `bayesian` and `maximin` return it.

    Args:
        points: The support points, shape `(k,)` or `(k, factors)`.
        weights: The proportion of the trials at each point, shape `(k,)`.
        factors: The factors' names.
        value: The prior mean of the criterion, or for a maximin design the minimum efficiency.
        efficiency_bound: A lower bound on the efficiency relative to any design on the space.
        threshold: The maximum sensitivity of an exactly optimal design.
        singular: Whether the information matrix of any model is singular.
        criterion: The criterion that was optimised.
        space: The design space.
        means: The mean cost of a trial, and the mean of the quantity of each `MeanLimit`, by name.
        efficiencies: The efficiency under each model, relative to that model's locally optimal design.
        shares: Each model's weight in the sensitivity: the prior, or for a maximin design the least favourable one.
    """

    efficiencies: dict[str, float]
    shares: dict[str, float]

    @override
    def tables(self) -> list[Table]:
        rows = [[name, self.shares[name], efficiency] for name, efficiency in self.efficiencies.items()]
        return [*super().tables(), Table("Under each model", ["model", "share", "efficiency"], rows)]


def build_result_fields(solution: ExchangeSolution, criterion: Criterion) -> dict[str, Any]:
    """Build the fields that `OptimalDesign` and `RobustDesign` compute in the same way."""
    problem, support = solution.grid.problem, solution.support
    points, weights = problem.add_fixed_points(support.settings, support.weights)
    return {
        "points": points,
        "weights": weights,
        "factors": solution.grid.space.factors,
        "value": _compute_value(solution, support),
        "efficiency_bound": solution.compute_efficiency_bound(support.value),
        "threshold": _get_threshold(solution),
        "singular": support.is_singular,
        "criterion": criterion,
        "space": solution.grid.space,
        "means": problem.restrictions.compute_means(points, weights),
        "_solution": solution,
    }


def _get_threshold(solution: ExchangeSolution) -> int:
    degrees = {criterion.degree for criterion in solution.grid.criteria}
    return degrees.pop() if len(degrees) == 1 else 1


def _compute_value(solution: ExchangeSolution, support: Support) -> float:
    """Convert the objective to the prior mean of the criterion, or without a prior to the minimum efficiency."""
    objective = solution.objective
    if objective.prior is None:
        return min(float(np.exp(support.value)), 1.0)
    return _get_threshold(solution) * float(support.value + objective.prior @ objective.offsets)


def _format_notes(value: float, efficiency_bound: float, means: dict[str, float]) -> list[str]:
    bound = np.floor(efficiency_bound * 1e7) / 1e7
    notes = [f"Criterion value {value:.7g}; efficiency at least {bound:.7f}."]
    if means:
        notes.append(f"Means: {', '.join(f'{name} {mean:.4g}' for name, mean in means.items())}.")
    return notes
