"""The method of moments: inversion of Kendall's tau or Spearman's rho."""

import itertools
from enum import StrEnum
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.measures import solve_for_measure
from sklar.inference.correlation_fit import make_positive_definite
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.parameter_vectors import Params, to_symmetric_matrix
from sklar.inference.standard_errors import compute_influence_stderr, sum_over_higher_ranks
from sklar.numerics.ranks import (
    RankedColumn,
    compute_kendall_matrix,
    compute_net_concordance,
    compute_spearman_matrix,
)
from sklar.numerics.types import FloatArray


class RankMeasure(StrEnum):
    """A rank correlation."""

    TAU = "tau"
    RHO = "rho"

    __repr__ = str.__repr__

    @property
    def method_name(self) -> str:
        """The method of `Copula` that computes it."""
        return "kendall_tau" if self is RankMeasure.TAU else "spearman_rho"

    def evaluate_model(self, model: Copula) -> Any:
        """Compute the measure between the model's first two columns: a float, or an array for a batch."""
        return getattr(model.marginal([0, 1]), self.method_name)()


def invert_measure(
    data: Observations, space: ParameterSpace, measure: RankMeasure
) -> tuple[Copula, tuple[str, ...]]:
    """Match the one free parameter to the sample measure. Return the model, and that name if it is on a boundary."""
    (name,) = space.free_names
    compute_matrix = compute_kendall_matrix if measure is RankMeasure.TAU else compute_spearman_matrix
    values = compute_matrix(data.to_probabilities().T, data.weights)[np.triu_indices(data.dim, 1)]
    if np.isnan(values).any():
        raise ValueError(f"Some pair of columns has too few rows in common to estimate {measure}.")
    if name == "corr":
        corr = to_symmetric_matrix(_to_correlations(space.template, measure, values), data.dim, 1)
        repaired = make_positive_definite(corr)
        return space.template.with_params(corr=repaired), () if repaired is corr else (name,)
    lowest, highest = sorted(map(space.to_model, (space.low, space.high)), key=measure.evaluate_model)
    if measure.evaluate_model(lowest) < values.mean() < measure.evaluate_model(highest):
        return solve_for_measure(space.template, name, measure.method_name, values.mean()), ()
    return highest if values.mean() >= measure.evaluate_model(highest) else lowest, (name,)


def compute_inversion_stderr(data: Observations, space: ParameterSpace, measure: RankMeasure) -> Params:
    """Apply the delta method to the rows' influence on the measure. `space.template` is the fitted model."""
    (name,) = space.free_names
    pairs = itertools.combinations(map(RankedColumn.from_values, data.to_probabilities()), 2)
    influences = (_compute_measure_influence(x, y, data, measure) for x, y in pairs)

    def compute_derivative(name: str, up: Copula, down: Copula) -> Any:
        change = measure.evaluate_model(up) - measure.evaluate_model(down)
        return (up.params[name] - down.params[name]) / change

    if name == "corr":
        rho = space.params[name][np.triu_indices(data.dim, 1)]
        up, down = (_create_pair_copulas(space.template, rho + h * (1 - np.abs(rho))) for h in (1e-4, -1e-4))
        errors = [compute_influence_stderr(influence, data) for influence in influences]
        return {name: to_symmetric_matrix(compute_derivative("rho", up, down) * errors, data.dim)}
    up, down = (space.to_model(np.clip(space.start + h, space.low, space.high)) for h in (1e-4, -1e-4))
    mean_influence = np.asarray(sum(influences)) / (data.dim * (data.dim - 1) / 2)
    return {
        name: float(abs(compute_derivative(name, up, down)) * compute_influence_stderr(mean_influence, data))
    }


def _create_pair_copulas(template: Copula, rho: FloatArray) -> Copula:
    return template.marginal([0, 1]).with_params(rho=rho)


def _to_correlations(template: Copula, measure: RankMeasure, values: FloatArray) -> FloatArray:
    if measure is RankMeasure.TAU:
        return np.sin(np.pi / 2 * values)
    pair = _create_pair_copulas(template, np.zeros(()))
    return solve_for_measure(pair, "rho", measure.method_name, np.clip(values, -1 + 1e-8, 1 - 1e-8)).params[
        "rho"
    ]


def _compute_measure_influence(
    x: RankedColumn, y: RankedColumn, data: Observations, measure: RankMeasure
) -> FloatArray:
    is_observed = (x.levels >= 0) & (y.levels >= 0)
    weights = is_observed * data.row_weights
    fractions = weights / weights.sum()
    if measure is RankMeasure.TAU:
        influence = 2 * compute_net_concordance(x, y, fractions)
    else:
        u, v = (np.nan_to_num(column.compute_intervals(fractions).midranks) for column in (x, y))
        influence = 12 * (
            u * v
            + sum_over_higher_ranks(x, fractions * v, 0.5)
            + sum_over_higher_ranks(y, fractions * u, 0.5)
        )
    return is_observed * (influence - fractions @ influence) / weights.sum()
