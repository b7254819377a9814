"""A design problem: what a trial at each setting contributes to the information, the limits and the cost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklar.design.designs import Schedule
from sklar.design.estimability import EstimableSubspace
from sklar.design.information.evaluator import FisherInformationEvaluator
from sklar.design.information.stencils import SECOND_ORDER
from sklar.design.model import Model
from sklar.design.solver.chebyshev_surface import ChebyshevSurface
from sklar.design.solver.objective import ModelMatrices, SettingTerms, sum_weighted
from sklar.design.solver.restrictions import Restrictions
from sklar.design.spaces import Box, DesignSpace
from sklar.numerics.interpolation import PiecewiseChebyshev
from sklar.numerics.types import Array, FloatArray

# Levels per factor in the pilot grid that calibrates the evaluator, by the number of factors.
_PILOT_LEVEL_COUNTS = {2: 9, 3: 5, 4: 3, 5: 3, 6: 2, 7: 2, 8: 2}
_INTERPOLATION_TOLERANCE = 2e-7


class InformationFunction:
    """One model's information over a space. Over one or two factors it is interpolated, to save model calls.

    A model may be undefined outside a region, so with a region it is evaluated only at the requested settings.
    """

    def __init__(self, model: Model, space: DesignSpace, has_region: bool) -> None:
        self.model, self.space = model, space
        self.evaluate_settings = evaluator = FisherInformationEvaluator(model, SECOND_ORDER)
        self.interpolant: PiecewiseChebyshev | None = None
        self.surface: ChebyshevSurface | None = None
        if not isinstance(space, Box) or has_region:
            return
        if space.dim == 1:
            self.interpolant = PiecewiseChebyshev.fit(
                lambda t: evaluator.calibrate(space.to_settings(t[:, None])),
                _estimate_truncation_errors,
                _INTERPOLATION_TOLERANCE,
            )
            return
        # Refining the quadrature rule on a pilot grid means that the full grid needs only the final rule.
        pilot = build_mesh(np.linspace(0, 1, _PILOT_LEVEL_COUNTS[space.dim]), space.dim)
        evaluator.calibrate(space.to_settings(pilot))
        if not evaluator.steps.all():  # a parameter may act only between the pilot points
            self.evaluate_settings = FisherInformationEvaluator(model, SECOND_ORDER)
        if space.dim == 2 and _has_converged(surface := ChebyshevSurface.fit(self.evaluate_coordinates)):
            self.surface = surface

    def evaluate_coordinates(self, points: Array) -> FloatArray:
        """Evaluate at the solver's coordinates, using the interpolant if there is one."""
        if self.interpolant:
            return self.interpolant(points[:, 0])
        if self.surface:
            return self.surface(points)
        return self.evaluate_settings(self.space.to_settings(points))


@dataclass(frozen=True)
class DesignProblem:
    """The allocation of the *free* trials: those that are neither completed nor required by a minimum weight.

    The terms of a setting are those of the whole experiment with every free trial there. They are linear in the
    design, so the solver treats the free trials as a design of their own.

    Attributes:
        functions: The information of each model.
        restrictions: The constraints, which apply to the new trials.
        fixed_weights: The proportion of the new trials at each of `restrictions.minimum_settings`.
        existing: The completed trials.
        new_run_count: The number of new trials, if some are completed.
    """

    functions: Sequence[InformationFunction]
    restrictions: Restrictions
    fixed_weights: FloatArray
    existing: Schedule | None = None
    new_run_count: int = 0

    @classmethod
    def from_restrictions(
        cls, restrictions: Restrictions, existing: Schedule | None = None, new_run_count: int = 0
    ) -> Self:
        """Build the problem for the models and the space of `restrictions`."""
        space, has_region = restrictions.space, restrictions.has_region
        functions = [InformationFunction(model, space, has_region) for model in restrictions.models]
        return cls(functions, restrictions, restrictions.minimum_weights, existing, new_run_count)

    def select_model(self, index: int) -> Self:
        """Return the problem for one model, under the constraints of all."""
        return replace(self, functions=self.functions[index : index + 1])

    def evaluate_settings(self, x: FloatArray) -> SettingTerms:
        """Compute the terms at the settings `x`, without interpolation."""
        return self.build_terms(x, [function.evaluate_settings(x) for function in self.functions])

    def build_terms(self, x: FloatArray, matrices: ModelMatrices) -> SettingTerms:
        """Combine each model's information at the settings `x` with the fixed trials."""
        excess, costs = self.evaluate_restrictions(x)
        per_cost: ModelMatrices = [m / costs[:, None, None] for m in self.add_fixed_information(matrices)]
        return SettingTerms(per_cost, excess / costs[:, None], costs)

    def evaluate_restrictions(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the excess and the cost per trial of the experiment with every free trial at x."""
        fixed_excess, fixed_cost = self._fixed_restrictions
        excess = self._free_fraction * self.restrictions.evaluate_excess(x) + fixed_excess
        costs = self._new_fraction * self._free_fraction * self.restrictions.evaluate_costs(x) + fixed_cost
        return excess, costs

    def add_fixed_information(self, matrices: ModelMatrices) -> ModelMatrices:
        """Convert the information of a free trial to the mean information of all trials."""
        fraction = self._new_fraction * self._free_fraction
        return [fraction * m + fixed for m, fixed in zip(matrices, self._fixed_information, strict=True)]

    def add_fixed_points(self, settings: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Convert a design of the free trials to a sorted design of all new trials."""
        settings = np.concatenate([settings, self.restrictions.minimum_settings])
        weights = np.concatenate([self._free_fraction * weights, self.fixed_weights])
        settings, inverse = np.unique(settings[weights > 0], axis=0, return_inverse=True)
        return settings, np.bincount(inverse.ravel(), weights[weights > 0]).astype(float)

    @cached_property
    def _free_fraction(self) -> float:
        return max(round(1 - float(self.fixed_weights.sum()), 14), 0)

    @cached_property
    def _new_fraction(self) -> float:
        return self.new_run_count / (self.new_run_count + self.existing.runs) if self.existing else 1

    @cached_property
    def _fixed_restrictions(self) -> tuple[FloatArray | float, float]:
        restrictions, x = self.restrictions, self.restrictions.minimum_settings
        excess: FloatArray | float = 0.0
        cost = 0.0
        if len(x):
            excess = self.fixed_weights @ restrictions.evaluate_excess(x)
            cost = self._new_fraction * float(self.fixed_weights @ restrictions.evaluate_costs(x))
        if existing := self.existing:
            cost += (1 - self._new_fraction) * float(
                existing.weights @ restrictions.evaluate_costs(existing.points)
            )
        return excess, cost

    @cached_property
    def _fixed_information(self) -> ModelMatrices:
        x = self.restrictions.minimum_settings
        totals: ModelMatrices = []
        for function in self.functions:
            total = np.zeros((len(function.model.names),) * 2)
            if len(x):
                total += self._new_fraction * sum_weighted(function.evaluate_settings(x), self.fixed_weights)
            if self.existing:
                total += (1 - self._new_fraction) * self.existing.information(function.model)
            totals.append(total)
        return totals


def build_mesh(levels: FloatArray, dim: int) -> FloatArray:
    """Return every combination of the levels, shape `(len(levels) ** dim, dim)`."""
    return np.stack(np.meshgrid(*[levels] * dim, indexing="ij"), axis=-1).reshape(-1, dim)


def _estimate_truncation_errors(coefficients: FloatArray, mean_information: FloatArray) -> FloatArray:
    """Measure each panel's last two Chebyshev coefficients, whitened by the mean information."""
    basis = EstimableSubspace.from_information(mean_information).basis
    norms = np.abs(basis.T @ coefficients @ basis).max(axis=(2, 3), initial=0)
    return norms[:, -2:].max(axis=1) / np.maximum(norms[:, 0], 1)


def _has_converged(surface: ChebyshevSurface) -> bool:
    """Return whether the series along both factors have converged."""
    series = np.concatenate([surface.coefficients, surface.coefficients.swapaxes(0, 1)])
    return bool(_estimate_truncation_errors(series, surface.node_mean).max() <= _INTERPOLATION_TOLERANCE)
