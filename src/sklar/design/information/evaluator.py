"""Selection of finite-difference steps and quadrature rules for a model, with convergence checks.

*Score moments* are E[S Sᵀ], where S holds the scores followed by a 1: the information, bordered by the mean scores.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from sklar.design.information.cdf_table import CdfTableOutcomes
from sklar.design.information.outcomes import (
    MAX_OUTCOME_COUNT,
    OutcomeGrid,
    count_atoms,
    split_responses_by_kind,
    validate_outcome_count,
)
from sklar.design.information.quadrature import PILOT_RULE, RULE_SEQUENCES, STEP_REDUCTION, NormalScoreRule
from sklar.design.information.shared_copula import SharedCopulaIntegrator
from sklar.design.information.stencils import (
    FOURTH_ORDER,
    SECOND_ORDER,
    DifferenceScheme,
    InfiniteInformationError,
    Stencil,
    StepAssessment,
    select_stencil,
)
from sklar.design.information.support_boundary import has_steep_boundary, moves_boundary
from sklar.joint.distribution import Joint
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, IntArray

_TOLERANCE = 1e-6
_MAX_OUTCOMES_PER_BATCH = 400_000
_MAX_SETTINGS_PER_CALL = 2500  # of the response function
_PROBE_COUNT = 2  # of settings


class ResponseModel(Protocol):
    """The part of `design.Model` that determines the Fisher information."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each scalar parameter."""

    @property
    def guess(self) -> FloatArray:
        """The parameter vector at which the information is evaluated."""

    def joint(self, x: FloatArray, values: FloatArray | None = None) -> Joint:
        """Build the response distribution at the settings `x`."""


class FisherInformationEvaluator:
    """The information of one trial, as a function of a flat batch of settings.

    `calibrate` selects the steps and the quadrature rule for its batch. Plain calls then reuse the shortest steps and
    the finest rule so far, and call the response function once for each point of each parameter's stencil.
    """

    def __init__(self, model: ResponseModel, scheme: DifferenceScheme) -> None:
        self.model, self.scheme = model, scheme
        self.steps = np.zeros(len(model.names))  # 0 for a parameter that has no effect
        self.rule = PILOT_RULE
        self._outcome_class: type[OutcomeGrid] = CdfTableOutcomes if scheme is SECOND_ORDER else OutcomeGrid
        self._is_calibrated = False
        self._shared_integrator: SharedCopulaIntegrator | None = None

    def __call__(self, x: FloatArray) -> FloatArray:
        """Compute the information at `x`, shape `(len(x), p, p)`. The first call calibrates."""
        if not self._is_calibrated:
            return self.calibrate(x)
        with np.errstate(all="ignore"):
            return self._extract_information(self._compute_moments(x))

    def calibrate(self, x: FloatArray) -> FloatArray:
        """Adapt the steps and the rule to the settings `x`, and return the information there."""
        steps, rule = self.steps, self.rule
        with np.errstate(all="ignore"):
            information = self._extract_information(self._select_steps_and_rule(x))
        self.steps = np.where(steps * self.steps > 0, np.minimum(steps, self.steps), steps + self.steps)
        self.rule, self._is_calibrated = max(rule, self.rule, key=lambda rule: rule.radius), True
        return information

    def _extract_information(self, moments: FloatArray) -> FloatArray:
        information, means = moments[:, :-1, :-1], np.abs(moments[:, :-1, -1])
        # Scores have mean zero unless the support depends on the parameter.
        is_biased = (means > 0.05 * _sqrt_diagonal(information)) & (means * self.steps > 1e-10)
        if is_biased.any():
            raise InfiniteInformationError.from_parameter(self.model.names[is_biased.any(axis=0).argmax()])
        return (information + information.mT) / 2

    def _select_steps_and_rule(self, x: FloatArray) -> FloatArray:
        """Set `steps` and `rule`, and return the score moments at `x`."""
        joint = self.model.joint(x)
        dim, atom_count = len(split_responses_by_kind(joint)[0]), count_atoms(joint)
        rules = _list_feasible_rules(dim, atom_count)
        pilot_outcome_count = atom_count * PILOT_RULE.estimate_node_count(dim)
        capacity = min(_MAX_SETTINGS_PER_CALL, max(3, _MAX_OUTCOMES_PER_BATCH // 8 // pilot_outcome_count))
        pilot = x if len(x) <= capacity else x[_select_pilot_indices(x, capacity)]
        pilot_joint = joint if pilot is x else self.model.joint(pilot)
        self._validate_copula_support(pilot_joint, pilot)
        outcomes = self._outcome_class(pilot_joint, len(pilot), PILOT_RULE)
        rounding_error = outcomes.estimate_rounding_error()
        if rounding_error > 1e-13:
            self.scheme = FOURTH_ORDER

        def assess_step(index: int, step: float) -> StepAssessment:
            return outcomes.assess_stencil(self._build_stencil(pilot, index, step))

        stencils = [
            select_stencil(partial(assess_step, index), name, guess, self.scheme)
            for index, (name, guess) in enumerate(zip(self.model.names, self.model.guess, strict=True))
        ]
        self.steps = np.array([stencil.step if stencil else 0.0 for stencil in stencils])
        if dim:
            return self._refine_quadrature(x, rules, rounding_error)
        moments = outcomes.compute_moments(stencils) if pilot is x else self._compute_moments(x)
        changes = self.steps * _sqrt_diagonal(moments).max(axis=0)[:-1]
        if self._outcome_class is CdfTableOutcomes and changes.min() < self.scheme.min_change / 2:
            self._outcome_class = OutcomeGrid  # some parameter acts only through rare cells, if at all
            return self._select_steps_and_rule(x)
        return moments

    def _validate_copula_support(self, joint: Joint, x: FloatArray) -> None:
        """Raise an `InfiniteInformationError` if a parameter moves a steep boundary of the copula's support."""
        continuous = split_responses_by_kind(joint)[0]
        if len(continuous) < 2 or not has_steep_boundary(copula := joint.copula.marginal(continuous)):
            return
        names = [
            name
            for index, (name, guess) in enumerate(zip(self.model.names, self.model.guess, strict=True))
            if moves_boundary(
                joint, self._build_stencil(x, index, 1e-4 * (abs(guess) or 1)).joints[0], continuous
            )
        ]
        if names:
            raise InfiniteInformationError.from_copula(copula, names)

    def _refine_quadrature(
        self, x: FloatArray, rules: Sequence[NormalScoreRule], rounding_error: float
    ) -> FloatArray:
        """Use finer rules and shorter steps until the information converges, and return the score moments."""
        self.rule = rules[0]
        moments, active = self._compute_moments(x), np.arange(len(x))
        min_steps = np.minimum(self.steps, 3e7 * rounding_error / _sqrt_diagonal(moments).max(axis=0)[:-1])
        # The number of consecutive refinements that increased the information.
        increase_counts = np.zeros(len(self.steps), int)
        deferred = active[:0]
        for level, rule in enumerate(rules[1:]):
            self.rule, self.steps = rule, np.maximum(self.steps * STEP_REDUCTION, min_steps)
            changes = self._update_moments(moments, x, active)
            diagonal_changes = np.diagonal(changes, axis1=1, axis2=2)
            errors = np.abs(changes).max(axis=(1, 2))
            increase_counts = np.where(diagonal_changes.max(axis=0) > 0.01, increase_counts + 1, 0)
            active = active[np.argsort(-errors)[: np.count_nonzero(errors > _TOLERANCE)]]
            if not active.size:
                break
            # Fine rules are slow, so test for divergence on a few settings.
            if level and increase_counts.any():
                active, deferred = active[:_PROBE_COUNT], np.append(deferred, active[_PROBE_COUNT:])
        if increase_counts.max() >= 3:
            raise InfiniteInformationError.from_parameter(self.model.names[increase_counts.argmax()])
        if deferred.size:
            self._update_moments(moments, x, deferred)
        if (error := errors.max()) > 5 * _TOLERANCE:
            name = self.model.names[np.abs(diagonal_changes).max(axis=0).argmax()]
            message = (
                f"The Fisher information for {name} may be accurate only to a relative error of {error:.0e}."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return moments

    def _update_moments(self, moments: FloatArray, x: FloatArray, indices: IntArray) -> FloatArray:
        """Recompute `moments[indices]` in place, and return the relative changes in the information."""
        previous = moments[indices, :-1, :-1]
        moments[indices] = self._compute_moments(x[indices])
        deviations = _sqrt_diagonal(moments)[:, :-1]
        # Rounding limits the relative accuracy of entries far below their maximum over the settings.
        scales = np.maximum(deviations[indices], 0.03 * deviations.max(axis=0)) + 1e-150
        return (moments[indices, :-1, :-1] - previous) / (scales[:, :, None] * scales[:, None])

    def _compute_moments(self, x: FloatArray) -> FloatArray:
        raise_if_cancelled()
        if len(x) > _MAX_SETTINGS_PER_CALL:
            return self._compute_moments_in_batches(x, _MAX_SETTINGS_PER_CALL)
        joint = self.model.joint(x)
        dim = len(split_responses_by_kind(joint)[0])
        stencils = None
        if dim == joint.dim > 1 and not joint.copula.batch_shape:
            stencils = self._build_stencils(x)
            if (moments := self._compute_shared_copula_moments(joint, stencils, len(x))) is not None:
                return moments
        outcome_count = count_atoms(joint) * self.rule.estimate_node_count(dim)
        if len(x) > 1 and len(x) * outcome_count > _MAX_OUTCOMES_PER_BATCH:
            return self._compute_moments_in_batches(x, max(1, _MAX_OUTCOMES_PER_BATCH // outcome_count))
        return self._outcome_class(joint, len(x), self.rule).compute_moments(
            stencils or self._build_stencils(x)
        )

    def _compute_moments_in_batches(self, x: FloatArray, size: int) -> FloatArray:
        return np.concatenate(
            [self._compute_moments(x[start : start + size]) for start in range(0, len(x), size)]
        )

    def _compute_shared_copula_moments(
        self, joint: Joint, stencils: Sequence[Stencil | None], setting_count: int
    ) -> FloatArray | None:
        if any(stencil.joints[0].copula.batch_shape for stencil in stencils if stencil):
            return None
        integrator = self._shared_integrator
        if not integrator or integrator.rule != self.rule or integrator.copula != joint.copula:
            integrator = self._shared_integrator = SharedCopulaIntegrator(joint.copula, self.rule)
        return integrator.compute_moments(joint.margins, stencils, setting_count)

    def _build_stencils(self, x: FloatArray) -> list[Stencil | None]:
        return [
            self._build_stencil(x, index, step) if step else None for index, step in enumerate(self.steps)
        ]

    def _build_stencil(self, x: FloatArray, index: int, step: float) -> Stencil:
        def build_joint(value: float) -> Joint:
            values = self.model.guess.copy()
            values[index] = value
            return self.model.joint(x, values)

        name, guess = self.model.names[index], self.model.guess[index]
        return Stencil.from_guess(build_joint, name, guess, step, self.scheme.order)


def compute_accurate_information(model: ResponseModel, x: FloatArray, retry_count: int = 3) -> FloatArray:
    """Compute the information at each setting, recalibrating on the settings where a parameter's effect is weak."""
    evaluator = FisherInformationEvaluator(model, FOURTH_ORDER)
    information = evaluator(x)
    deviations = _sqrt_diagonal(information)
    is_weak = (
        (deviations > 0)
        & (deviations * evaluator.steps < 1e-8)
        & (deviations < 0.01 * deviations.max(axis=0))
    )
    indices = np.flatnonzero(is_weak.any(axis=1))
    if retry_count and indices.size:
        # Each parameter has its strongest effect at some setting, so halving the batch always makes progress.
        for subset in [indices] if indices.size < len(x) else np.array_split(indices, 2):
            information[subset] = compute_accurate_information(model, x[subset], retry_count - 1)
    return information


def _list_feasible_rules(dim: int, atom_count: int) -> list[NormalScoreRule]:
    """List the rules for `dim` continuous responses that stay within `MAX_OUTCOME_COUNT`, from coarse to fine."""
    if dim > max(RULE_SEQUENCES):
        raise ValueError(f"A design can have at most {max(RULE_SEQUENCES)} continuous responses, not {dim}.")
    rules = RULE_SEQUENCES.get(dim, [PILOT_RULE] * 2)
    if atom_count == 1:
        return rules
    validate_outcome_count(atom_count * rules[1].estimate_node_count(dim))
    return [rule for rule in rules if atom_count * rule.estimate_node_count(dim) <= MAX_OUTCOME_COUNT]


def _sqrt_diagonal(matrices: FloatArray) -> FloatArray:
    return np.sqrt(np.abs(np.diagonal(matrices, axis1=-2, axis2=-1)))


def _select_pilot_indices(x: FloatArray, count: int) -> IntArray:
    """Select `count` random settings, and those with each factor's minimum and maximum."""
    columns = x.reshape(len(x), -1)
    sample = np.random.default_rng(0).choice(len(x), count, replace=False)
    return np.unique([*columns.argmin(axis=0), *columns.argmax(axis=0), *sample])
