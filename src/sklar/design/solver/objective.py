"""The criteria of one or several models as a single concave function of a design."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sklar.design.criteria import CriterionFunction
from sklar.numerics.types import FloatArray, IntArray

#: For each model, information matrices of shape `(settings, p, p)`, or one of shape `(p, p)`.
type ModelMatrices = list[FloatArray]


@dataclass(frozen=True)
class SettingTerms:
    """The information and the excess over each limit at n settings, both per unit cost.

    Weights on these terms are shares of the total cost, which makes a problem with costs linear in the weights.
    """

    matrices: ModelMatrices
    excess: FloatArray  # (n, limits)
    costs: FloatArray  # (n,)

    def __len__(self) -> int:
        return len(self.costs)

    def select(self, indices: IntArray) -> SettingTerms:
        """Select some of the settings."""
        return SettingTerms([m[indices] for m in self.matrices], self.excess[indices], self.costs[indices])

    def concatenate(self, other: SettingTerms) -> SettingTerms:
        """Append the settings of `other`."""
        return SettingTerms(
            [np.concatenate(pair) for pair in zip(self.matrices, other.matrices, strict=True)],
            np.concatenate([self.excess, other.excess]),
            np.concatenate([self.costs, other.costs]),
        )


@dataclass(frozen=True)
class Sensitivity:
    """A linearisation of the Lagrangian, with non-negative `multipliers` for the limits.

    No feasible design's objective exceeds `value` + log(maximum sensitivity).
    """

    value: float
    gradients: Sequence[FloatArray]
    multipliers: FloatArray

    def __call__(self, terms: SettingTerms) -> FloatArray:
        """Evaluate the sensitivity at each setting."""
        return self.compute_gains(terms.matrices) - terms.excess @ self.multipliers

    def compute_gains(self, matrices: ModelMatrices) -> FloatArray:
        """Evaluate the part of the sensitivity that comes from the information."""
        gains = (m.reshape(len(m), -1) @ g.ravel() for m, g in zip(matrices, self.gradients, strict=True))
        return np.asarray(sum(gains))


@dataclass(frozen=True)
class DesignObjective:
    """The mean under `prior` of the criteria minus `offsets`, or without a prior their minimum.

    Matrices are whitened, so that the uniform design on the space has the identity. `ridge` times that design is
    added to every other, which lets Newton's method approach singular optima.
    """

    criteria: Sequence[CriterionFunction]
    prior: FloatArray | None
    offsets: FloatArray
    ridge: float

    def compute_information(self, matrices: ModelMatrices, weights: FloatArray) -> ModelMatrices:
        """Compute each model's information under `weights`, including the ridge."""
        return [sum_weighted(m, weights) + self.ridge * np.eye(m.shape[-1]) for m in matrices]

    def combine_values(self, criterion_values: ArrayLike) -> FloatArray:
        """Compute the objective from the criterion values, whose last axis runs over the models."""
        values = np.asarray(criterion_values) - self.offsets
        if self.prior is None:
            return np.asarray(values.min(axis=-1))
        return np.asarray(values[..., self.prior > 0] @ self.prior[self.prior > 0])

    def linearize(
        self, information: ModelMatrices, model_weights: FloatArray, multipliers: FloatArray
    ) -> Sensitivity:
        """Linearise the weighted sum of the criteria at non-singular information matrices."""
        values, gradients = zip(
            *map(CriterionFunction.linearize, self.criteria, information, strict=True), strict=True
        )
        weighted_gradients = [
            weight * gradient for weight, gradient in zip(model_weights, gradients, strict=True)
        ]
        return Sensitivity(model_weights @ (values - self.offsets), weighted_gradients, multipliers)


def sum_weighted(matrices: FloatArray, weights: FloatArray) -> FloatArray:
    """Sum the weighted matrices along the first axis."""
    return (weights @ matrices.reshape(len(matrices), -1)).reshape(matrices.shape[1:])
