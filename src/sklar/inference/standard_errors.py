"""Sandwich standard errors that account for margins estimated by ranks.

A row influences the estimate through its own score, and through the ranks of all the rows above it in each column
(Genest, Ghoudi and Rivest 1995). Tied rows count one half.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from sklar.core.intervals import FoldedIntervalData
from sklar.inference.observations import Observations, RowLoglikFunction
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.differences import compute_hessian, is_negative_definite
from sklar.numerics.ranks import RankedColumn
from sklar.numerics.types import FloatArray

#: Computes scores of shape `(parameters, rows)`.
type ScoreFunction = Callable[[Observations], FloatArray]

#: The limit on score evaluations. Larger problems use a subsample of the rows.
MAX_SCORE_EVALUATIONS = 10**8

_STEP = 2e-4


def compute_sandwich_stderr(
    data: Observations,
    space: ParameterSpace,
    row_logliks: RowLoglikFunction = Observations.compute_row_logliks,
) -> dict[str, float]:
    """Compute the standard errors of the free scalar parameters of `space.template`, the fitted model."""
    if not (names := space.free_names):
        return {}
    sample = data.subsample(MAX_SCORE_EVALUATIONS // (500 * len(names) * data.dim))
    point = np.clip(space.start, space.low + _STEP, space.high - _STEP)
    hessian = compute_hessian(
        lambda z: sample.sum_logliks(row_logliks(sample, space.to_model(z))),
        point,
        space.low,
        space.high,
        _STEP,
    )
    neighbors = [(space.to_model(point + h), space.to_model(point - h)) for h in _STEP * np.eye(point.size)]
    jacobian = np.array([[up.params[name] - down.params[name] for up, down in neighbors] for name in names])

    def compute_scores(rows: Observations) -> FloatArray:
        return np.array([row_logliks(rows, up) - row_logliks(rows, down) for up, down in neighbors]) / (
            2 * _STEP
        )

    influence = compute_influence(hessian, compute_rank_corrected_scores(sample, compute_scores))
    errors = compute_influence_stderr(jacobian @ influence, sample) / (2 * _STEP)
    errors *= np.sqrt(sample.sample_size / data.sample_size)
    return dict(zip(names, errors.tolist(), strict=True))


def compute_influence(hessian: FloatArray, corrected_scores: FloatArray) -> FloatArray:
    """Compute each row's influence on each estimate; NaN unless the Hessian is negative definite."""
    return (
        np.linalg.solve(-hessian, corrected_scores)
        if is_negative_definite(hessian)
        else np.nan * corrected_scores
    )


def compute_influence_stderr(influence: FloatArray, data: Observations) -> FloatArray:
    """Compute the standard deviation of the weighted sum of the rows' influences, along the last axis."""
    weights = data.row_weights
    centered = influence - (influence @ weights / weights.sum())[..., None]
    # A frequency weight adds independent copies of a row, whereas a sampling weight scales a single one.
    return np.sqrt(centered**2 @ (weights if data.weight_type == "frequency" else weights**2))


def sum_over_higher_ranks(column: RankedColumn, values: FloatArray, tie_fraction: float) -> FloatArray:
    """For each row, sum `values` over the rows ranked above it, plus `tie_fraction` of the sum over its ties.

    Rows run along the last axis. A row whose value is missing gets the mean of the others.
    """
    is_observed, counts = column.levels >= 0, column.compute_cumulative_weights()
    lower, upper = counts[column.levels], counts[column.levels + 1]
    totals = np.zeros((column.order.size + 1, *values.shape[:-1]))
    np.cumsum(values.T[column.order], axis=0, out=totals[1:])
    sums = (totals[-1] - tie_fraction * totals[lower] - (1 - tie_fraction) * totals[upper]).T
    if is_observed.all():
        return sums
    return np.where(is_observed, sums, sums[..., is_observed].mean(axis=-1, keepdims=True))


def compute_rank_corrected_scores(data: Observations, compute_scores: ScoreFunction) -> FloatArray:
    """Add to each row's scores its effect on the other rows' scores through their ranks."""
    corrected, fractions = compute_scores(data), data.row_weights / data.sample_size
    for j, values in enumerate(data.to_probabilities()):
        column = RankedColumn.from_values(values)
        for derivatives, tie_fraction in _differentiate_scores(data, compute_scores, j):
            corrected += sum_over_higher_ranks(column, fractions * derivatives, tie_fraction)
    return corrected


def _differentiate_scores(
    data: Observations, compute_scores: ScoreFunction, column: int
) -> Iterator[tuple[FloatArray, float]]:
    """Yield the derivatives in a column's exact values, upper bounds and lower bounds, with their tie fractions."""
    lower, upper, is_exact = data.values.lower, data.values.upper, data.widths[column] == 0
    for rows, shifts_lower, shifts_upper, tie_fraction in [
        (is_exact, True, True, 0.5),
        (~is_exact, False, True, 1),
        (~is_exact, True, False, 0),
    ]:
        if not rows.any():
            continue
        edge_distance = np.abs((upper if shifts_upper else lower)[column])
        step = 1e-4 * rows * np.minimum(edge_distance, data.widths[column] + is_exact)
        shift, scores = np.outer(np.arange(data.dim) == column, step), []
        for sign in (1, -1):
            high = _shift_folded(upper, sign * shift) if shifts_upper else upper
            low = high
            if data.has_intervals:
                low = _shift_folded(lower, sign * shift) if shifts_lower else lower
            scores.append(compute_scores(replace(data, values=FoldedIntervalData(low, high))))
        yield np.where(step > 0, (scores[0] - scores[1]) / (2 * step), 0), tie_fraction


def _shift_folded(u: FloatArray, shift: FloatArray) -> FloatArray:
    shifted = np.where(shift == 0, u, u + shift)
    return np.where(np.abs(shifted) > 0.5, shifted - np.sign(shifted), shifted)
