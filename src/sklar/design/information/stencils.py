"""Finite differences in one parameter, with a step adapted to its scale and kept inside its domain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sklar.copulas.base import Copula
from sklar.joint.distribution import Joint
from sklar.numerics.types import FloatArray

_ROUNDING_ERROR = 1e-12  # a change of log-likelihood that rounding alone can cause


@dataclass(frozen=True)
class DifferenceScheme:
    """An order of accuracy, with the targets for choosing its step."""

    order: int
    target_nonlinearity: float  # the ratio of the second difference to the first
    min_change: float  # in log-likelihood


SECOND_ORDER = DifferenceScheme(order=2, target_nonlinearity=5e-5, min_change=1e-7)
FOURTH_ORDER = DifferenceScheme(order=4, target_nonlinearity=2e-3, min_change=1e-5)


class InfiniteInformationError(ValueError):
    """The Fisher information for a parameter does not exist."""

    @classmethod
    def from_parameter(cls, name: str) -> Self:
        """Build the error for a parameter whose own guess or role is the cause."""
        return cls(
            f"The Fisher information for {name} is infinite at this guess. This can happen on the boundary of a "
            f"parameter's domain, or when the support depends on the parameter. Use a guess in the interior, "
            f"or fix {name} by leaving it out of params."
        )

    @classmethod
    def from_copula(cls, copula: Copula, names: Sequence[str]) -> Self:
        """Build the error for parameters that move a steep boundary of the copula's support."""
        return cls(
            f"The Fisher information is infinite, or nearly so, because of the copula {copula!r}: its density "
            f"falls steeply to zero at a boundary inside the unit cube, and that boundary moves with "
            f"{', '.join(names)}. Use weaker dependence, or a copula with full support, such as Frank or a "
            "rotated family."
        )


@dataclass(frozen=True)
class Stencil:
    """The response distributions at a few values of one parameter, which lie `offsets` steps from the guess."""

    joints: Sequence[Joint]
    offsets: FloatArray
    step: float

    @classmethod
    def from_guess(
        cls, build_joint: Callable[[float], Joint], name: str, guess: float, step: float, order: int
    ) -> Self:
        """Build a central stencil if the model accepts values on both sides, and otherwise a one-sided one."""
        forward = np.arange(1, order + 1)
        central = np.concatenate([-forward[: order // 2], forward[: order // 2]])
        for length in step * 0.03 ** np.arange(8):
            length = max(length, 4 * np.spacing(abs(guess)))
            for offsets in (central, forward, -forward):
                values = guess + length * offsets
                try:
                    return cls(
                        [build_joint(float(value)) for value in values], (values - guess) / length, length
                    )
                except (ValueError, ArithmeticError) as error:
                    last_error = error
        raise ValueError(f"The model accepts no value of {name} near {guess:g}: {last_error}")

    def differentiate(self, changes: Sequence[FloatArray], order: int = 1) -> FloatArray:
        """Compute the first or second derivative of a quantity from its change at each of `joints`."""
        powers = np.vander(self.offsets, len(self.offsets) + 1, increasing=True)[:, 1:]
        weights = np.linalg.inv(powers)[order - 1] * order / self.step**order
        return np.asarray(sum(weight * change for weight, change in zip(weights, changes, strict=True)))

    def compute_score(self, changes: Sequence[FloatArray], order: int = 1) -> FloatArray:
        """Differentiate a log-likelihood.

        A one-sided stencil differences the likelihood ratio: on the boundary of a domain, such as at a mixture
        weight of 0, the likelihood is smooth where its logarithm is not.
        """
        is_one_sided = self.offsets[0] * self.offsets[-1] > 0
        return self.differentiate(
            [np.expm1(change) for change in changes] if is_one_sided else changes, order
        )


class StepAssessment(NamedTuple):
    """The change that a stencil makes in the log-likelihood, and the ratio of its second difference to its first."""

    stencil: Stencil
    change: np.floating  # unlike a Python float, a zero divisor gives inf
    max_nonlinearity: float  # over all settings
    min_nonlinearity: float  # over the settings with a substantial change

    @classmethod
    def from_differences(cls, stencil: Stencil, first: FloatArray, second: FloatArray) -> Self:
        """Summarise the RMS first and second differences at each setting."""
        ratios = np.where(second > _ROUNDING_ERROR, second / np.maximum(first, 0.03 * first.max()), 0)
        return cls(stencil, first.max(), ratios.max(), ratios[first >= 0.03 * first.max()].min())


type StepAssessor = Callable[[float], StepAssessment]


def select_stencil(
    assess_step: StepAssessor, name: str, guess: float, scheme: DifferenceScheme
) -> Stencil | None:
    """Balance truncation error against rounding error. Return `None` if the parameter has no first-order effect."""
    result = _increase_step(assess_step, scheme.target_nonlinearity / 5 * (abs(guess) or 1), scheme)
    result = _decrease_step(assess_step, result, name, scheme)
    return result.stencil if result.change > _ROUNDING_ERROR and result.min_nonlinearity < 0.3 else None


def _increase_step(assess_step: StepAssessor, step: float, scheme: DifferenceScheme) -> StepAssessment:
    """Increase the step until the change exceeds `scheme.min_change`."""
    for _ in range(8):
        stencil, change, nonlinearity, _ = result = assess_step(step)
        # The nonlinearity of a tiny change may be only rounding error.
        max_factor = (
            scheme.target_nonlinearity / nonlinearity if change * max(nonlinearity, 1) > 1e-9 else 1e3
        )
        if change > scheme.min_change or not max_factor > 3 or stencil.step < step / 2:
            break
        step = stencil.step * min(float(10 * scheme.min_change / change), max_factor, 1e3)
        if not change:  # a guess such as 1e-40 says nothing about the parameter's scale
            step = max(step, 1e-12)
    return result


def _decrease_step(
    assess_step: StepAssessor, current: StepAssessment, name: str, scheme: DifferenceScheme
) -> StepAssessment:
    """Decrease the step until the log-likelihood is nearly linear across the stencil."""
    for _ in range(12):
        is_stationary = current.min_nonlinearity > 10 and current.change < 1e-6
        if current.max_nonlinearity < 3 * scheme.target_nonlinearity or is_stationary:
            return current
        shorter = assess_step(
            current.stencil.step * max(scheme.target_nonlinearity / current.max_nonlinearity, 1e-3)
        )
        is_more_linear = shorter.max_nonlinearity < current.max_nonlinearity / 2
        if current.change > 1e-2 or (is_more_linear and shorter.change > _ROUNDING_ERROR):
            current = shorter
        elif abs(shorter.max_nonlinearity / current.max_nonlinearity - 1) < 0.1:
            # Scale invariance indicates a kink, or a root singularity if the slope grows as the step shrinks.
            if 1.5 * shorter.stencil.step / current.stencil.step < shorter.change / current.change < 0.5:
                raise InfiniteInformationError.from_parameter(name)
            return current
        else:
            return _increase_step_above_noise(assess_step, current)
    raise InfiniteInformationError.from_parameter(name)


def _increase_step_above_noise(assess_step: StepAssessor, current: StepAssessment) -> StepAssessment:
    for _ in range(4):
        longer = assess_step(10 * current.stencil.step)
        if not longer.max_nonlinearity < current.max_nonlinearity / 2:
            break
        current = longer
    return current
