"""One pass of sequential importance sampling through a network."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np

from sklar.copulas.protocols import SequentialConditional
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.computed_dates import compute_thinning_probabilities, is_in_excluded_slot
from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.autoregressive.variables import MAX_SCORE, Predictors
from sklar.margins import Extended, Margin, Quantized, Weekly
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.numerics.folded import clip_to_interior, fold, interpolate_folded, subtract_folded
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.constraints.base import Interval
from sklar.schema.constraints.formulas import ProductRule
from sklar.schema.constraints.lattice import round_to_step

_MAX_NARROW_WIDTH = 0.99  # in steps


class Sweep:
    """Sequential importance sampling: visit the variables in order, drawing each within its evidence.

    Args:
        network: The model.
        evidence: Shape `(dim, conditions)`: a point, a range `(lower, upper]` or nothing for each variable. Each
            column of the copula must be a point in all conditions or in none.
        particle_count: The number of consecutive particles for each condition.
    """

    def __init__(self, network: Network, evidence: IntervalData, particle_count: int) -> None:
        self._network, self._evidence, self._particle_count = network, evidence, particle_count
        self._size = evidence.lower.shape[1] * particle_count
        #: The values drawn so far, of shape `(dim, particles)`.
        self.values = np.full((network.dim, self._size), np.nan)
        #: The logarithm of the evidence's likelihood given each particle's draws.
        self.log_weights = np.zeros(self._size)
        self._visited: list[int] = []
        self._predictors: dict[int, Predictors] = {}
        self._roots: dict[int, IntervalData] = {}
        self._solutions: dict[int, IntervalData] = {}

    @np.errstate(all="ignore")
    def run(self, indices: Sequence[int], uniforms: Iterable[FloatArray]) -> Sweep:
        """Visit the variables with `indices`, from `Network.find_ancestors`, each with one array of `uniforms`."""
        copula, copula_dim = self._network.copula, self._network.copula_dim
        if copula and (leading := [index for index in indices if index < copula_dim]):
            sequential = copula.folded.create_sequential_conditional(
                copula.folded.get_sampling_order(leading)
            )
        for index, levels in zip(indices, uniforms, strict=False):
            raise_if_cancelled()
            levels = self._choose_solutions(index, self._choose_roots(index, levels))
            if index < copula_dim:
                self._draw_from_copula(index, sequential, levels)
            elif conditional := self._network.conditionals[index]:
                self._draw_from_conditional(index, conditional, levels)
            else:
                self._compute_dependent(index, levels)
            self._visited.append(index)
            self._reject_violations(index)
        self.log_weights = np.fmax(self.log_weights, -np.inf)
        return self

    def predict_scores(
        self, index: int, conditional: Conditional, feasible: IntervalData | None
    ) -> ScoreDistribution:
        """Return a variable's distribution in each particle, before its truncation to the `feasible` scores."""
        parents = [self._network.variables[parent] for parent in conditional.parents]
        predictors = Predictors.concatenate(list(map(self._encode, conditional.parents)), self._size)
        return conditional.evaluate(parents, predictors)

    def _choose_roots(self, index: int, levels: FloatArray) -> FloatArray:
        """Confine each particle to one root where the evidence bounds an even power of a variable away from 0.

        Almost no draw from the hull of both roots would be accepted. Returns the levels within the chosen root.
        """
        name = self._network.names[index]
        for rule in self._network.constraints_by_variable[index]:
            if not (isinstance(rule, ProductRule) and rule.is_even_in(name)):
                continue
            if self._network.variables[index].margin.support()[0] >= 0:
                break
            ranges = {n: self._get_range(self._network.names.index(n), True) for n in rule.columns}
            lower, upper = ({n: ends[side] for n, ends in ranges.items()} for side in (0, 1))
            start, stop = rule.compute_bounds(name, lower | {name: 0.0}, upper)
            is_split, is_negative = (start > 0) & ~self._repeat(self._evidence[index]).is_exact, levels < 0.5
            self._roots[index] = IntervalData(
                np.where(is_split, np.where(is_negative, -stop, start), -np.inf),
                np.where(is_split, np.where(is_negative, -start, stop), np.inf),
            )
            self.log_weights += np.log(2) * is_split
            return np.where(is_split, 2 * levels - ~is_negative, levels)
        return levels

    def _choose_solutions(self, index: int, levels: FloatArray) -> FloatArray:
        """Confine a variable that the draws so far and the later evidence determine only through several formulas.

        Each particle takes one of two separate solutions. Returns the levels within the chosen one.
        """
        network, name = self._network, self._network.names[index]
        is_drawn = index < network.copula_dim or network.conditionals[index]
        if not (system := network.equation_systems.get(name)) or not is_drawn:
            return levels
        indices = list(map(network.names.index, system.columns))
        if self._evidence[index].is_exact.all() or not self._evidence[indices].is_exact.any():
            return levels
        ranges = [[np.broadcast_to(end, self._size) for end in self._get_range(j, True)] for j in indices]
        lowest, highest, error = (
            ends[indices.index(index)] for ends in system.solve(*np.swapaxes(ranges, 0, 1))
        )
        is_split, is_high = np.isfinite(lowest) & (highest - lowest > 2 * error), levels >= 0.5
        self._solutions[index] = IntervalData(
            np.where(is_split & is_high, highest, lowest) - error,
            np.where(is_split & ~is_high, lowest, highest) + error,
        )
        self.log_weights += np.log(2) * is_split
        return np.where(is_split, 2 * levels - is_high, levels)

    def _draw_from_conditional(self, index: int, conditional: Conditional, levels: FloatArray) -> None:
        feasible = self._propagate_bounds(index, with_evidence=False)
        ends = self._network.variables[index].to_score_intervals(feasible) if feasible else None
        distribution = self.predict_scores(index, conditional, ends)
        bounds, scores = self._intersect_evidence(index)
        drawn, probability = distribution.sample_interval(scores.lower, scores.upper, levels)
        if ends:
            probability /= distribution.sample_interval(ends.lower, ends.upper)[1]
        # A value that the constraints determine has a probability of 1, and no density.
        is_free = ~feasible.is_exact if feasible else True
        self._store(index, normal_cdf(drawn), np.log(probability), bounds, scores, is_free)

    def _draw_from_copula(self, index: int, sequential: SequentialConditional, levels: FloatArray) -> None:
        bounds, scores = self._intersect_evidence(index)
        low, high = (
            normal_cdf(np.broadcast_to(end, (1, self._size))) for end in (scores.lower, scores.upper)
        )
        evidence, margin = self._evidence[index], self._network.variables[index].margin
        if evidence.is_exact.all() and not margin.is_atom(evidence.upper).any():
            u = high
            log_probability = np.where(
                scores.is_exact, sequential.condition_on_value(clip_to_interior(u)), -np.inf
            )
        else:
            ends = ((low, scores.lower), (high, scores.upper))
            start, stop = (
                sequential.h(clip_to_interior(u)) if (abs(z) < MAX_SCORE).any() else u for u, z in ends
            )
            log_probability = np.log(np.maximum(subtract_folded(stop, start), 0))
            u = sequential.condition_on_quantile(
                clip_to_interior(interpolate_folded(start, stop, fold(levels)))
            )
            u = normal_cdf(np.clip(normal_score(u), scores.lower, scores.upper))
        # Unlike a conditional, the copula is not renormalised within the constraints: violations are rejected.
        self._store(index, u.ravel(), np.ravel(log_probability), bounds, scores)

    def _compute_dependent(self, index: int, levels: FloatArray) -> None:
        evidence = self._repeat(self._evidence[index])
        feasible = self._propagate_bounds(index, with_evidence=True)
        if feasible is None:
            self.values[index] = evidence.upper
            return
        value = feasible.lower
        tolerance = 1e-9 * np.abs(value)
        is_in_range = (value > evidence.lower) & (value <= evidence.upper)
        is_consistent = np.where(evidence.is_exact, np.abs(value - evidence.upper) <= tolerance, is_in_range)
        is_valid = is_consistent & (value <= feasible.upper + tolerance) & np.isfinite(value)
        margin = self._network.variables[index].margin
        self.values[index] = np.where(is_valid, value, margin.ppf(0.5))
        self.log_weights += np.where(is_valid, 0, -np.inf)
        if isinstance(margin, Weekly):
            self._apply_weekly_cycle(index, margin, levels)

    def _apply_weekly_cycle(self, index: int, margin: Weekly, levels: FloatArray) -> None:
        """Reject the computed dates in excluded slots, or give them a negligible weight if the evidence fixes them."""
        dates, probabilities = self.values[index], np.ones(self._size)
        for other in self._network.list_inputs(index):
            if isinstance(start := self._network.variables[other].margin, Weekly):
                probabilities = compute_thinning_probabilities(start, margin, dates - self.values[other])
        is_excluded = is_in_excluded_slot(margin, dates)
        fixed_weights = probabilities * np.where(is_excluded, NEGLIGIBLE_PROBABILITY, 1)
        is_kept = ~is_excluded & (levels <= probabilities)
        self.log_weights += np.log(np.where(self._is_fixed(index), fixed_weights, is_kept))

    def _is_fixed(self, index: int) -> BoolArray:
        """Test in each particle whether the evidence gives a variable, or all those from which it is computed."""
        is_given, inputs = self._repeat(self._evidence[index]).is_exact, self._network.list_inputs(index)
        return is_given | reduce(np.logical_and, map(self._is_fixed, inputs)) if inputs else is_given

    def _reject_violations(self, index: int) -> None:
        """Check the constraints that bounds cannot enforce, once their last column is drawn."""
        for rule in self._network.constraints_by_variable[index]:
            indices = list(map(self._network.names.index, rule.columns))
            if rule.dependent is None and not rule.has_exact_bounds and set(indices) <= set(self._visited):
                self.log_weights[
                    ~rule.is_satisfied(dict(zip(rule.columns, self.values[indices], strict=True)))
                ] = -np.inf

    def _store(
        self,
        index: int,
        u: FloatArray,
        log_probability: FloatArray,
        bounds: IntervalData,
        scores: IntervalData,
        is_free: BoolArray | bool = True,
    ) -> None:
        """Record the values at the folded quantile levels `u`, and the likelihood of the evidence."""
        margin = self._network.variables[index].margin
        is_point = bounds.is_exact
        values = (
            bounds.upper if is_point.all() else np.clip(margin.from_folded(u), bounds.lower, bounds.upper)
        )
        self.values[index] = np.where(np.isfinite(values), values, margin.ppf(0.5))
        if (has_density := is_point & scores.is_exact & is_free).any():
            log_probability = log_probability + np.where(has_density, margin.logpdf(bounds.upper), 0)
        self.log_weights += np.where(scores.is_exact & ~is_point, -np.inf, log_probability)

    def _intersect_evidence(self, index: int) -> tuple[IntervalData, IntervalData]:
        """Bound a variable by its evidence and by the constraints, as values and as normal scores."""
        variable, evidence = self._network.variables[index], self._evidence[index]
        if evidence.is_missing.all():
            bounds = IntervalData(np.array([-np.inf]), np.array([np.inf]))
            scores = IntervalData(np.array([-MAX_SCORE]), np.array([MAX_SCORE]))
        else:
            lower_scores = np.where(
                evidence.is_exact,
                variable.to_scores(evidence.lower, left=True),
                variable.to_scores(evidence.lower),
            )
            bounds = self._repeat(evidence)
            scores = self._repeat(IntervalData(lower_scores, variable.to_scores(evidence.upper)))
        for implied in filter(
            None,
            [
                self._propagate_bounds(index, with_evidence=True),
                self._solutions.get(index),
                self._roots.get(index),
            ],
        ):
            # Rounding errors in a constraint must not exclude a value that is given.
            slack = 1e-12 * np.abs(np.where(bounds.is_exact, bounds.upper, 0))
            implied = IntervalData(implied.lower - slack, implied.upper + slack)
            implied = _widen_to_step(variable.margin, implied, ~bounds.is_exact)
            bounds = IntervalData(
                np.maximum(bounds.lower, implied.lower), np.minimum(bounds.upper, implied.upper)
            )
            ends = variable.to_score_intervals(implied)
            scores = IntervalData(np.maximum(scores.lower, ends.lower), np.minimum(scores.upper, ends.upper))
        return bounds, scores

    def _propagate_bounds(self, index: int, with_evidence: bool) -> IntervalData | None:
        """Bound a variable by its constraints, given the draws so far and optionally the later evidence."""
        get_range = partial(self._get_range, with_evidence=with_evidence)
        return self._network.compute_feasible_intervals(index, get_range, self._size)

    def _get_range(self, index: int, with_evidence: bool) -> Interval:
        if index in self._visited:
            return self.values[index], self.values[index]
        low, high = self._network.variables[index].margin.support()
        if not with_evidence:
            return low, high
        evidence = self._repeat(self._evidence[index])
        return np.maximum(low, evidence.lower), np.minimum(high, evidence.upper)

    def _repeat(self, by_condition: IntervalData) -> IntervalData:
        if by_condition.lower.size == 1:
            return by_condition
        return IntervalData(
            *(end.repeat(self._particle_count) for end in (by_condition.lower, by_condition.upper))
        )

    def _encode(self, index: int) -> Predictors:
        if index not in self._predictors:
            self._predictors[index] = self._network.variables[index].encode(self.values[index])
        return self._predictors[index]


def _widen_to_step(margin: Margin, closed: IntervalData, is_drawn: BoolArray) -> IntervalData:
    """Replace an interval narrower than the step by all that rounds to the value in it, or by none if it has none."""
    if not (isinstance(margin, Quantized | Extended) and margin.step) or margin.kind == "discrete":
        return closed
    widths = closed.upper - closed.lower
    if not (is_narrow := is_drawn & (widths > 0) & (widths < _MAX_NARROW_WIDTH * margin.step)).any():
        return closed
    nearest = round_to_step((closed.lower + closed.upper) / 2, margin.step)
    radius = np.where((closed.lower <= nearest) & (nearest <= closed.upper), 0.5, -0.5) * margin.step
    return IntervalData(
        *np.where(is_narrow, [nearest - radius, nearest + radius], [closed.lower, closed.upper])
    )
