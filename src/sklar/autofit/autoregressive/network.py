"""Estimation of a network's conditionals, one variable at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from sklar.autofit.autoregressive.conditional import ConditionalSample, fit_conditional
from sklar.autofit.policy import SelectionPolicy
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.variables import Predictors, Variable
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import Array, BoolArray, FloatArray
from sklar.schema.constraints.base import Interval

MAX_TERM_COUNT = 800
# Boosting holds a probability for each row and label, so a variable with many labels is fitted to fewer rows.
_MAX_TARGET_CELLS = 10_000_000
_MIN_OBSERVED_FRACTION = 0.95
_MAX_SCREENING_ROWS, _SCREENING_LEVEL_COUNT = 3000, 6
# In nats beyond the logarithm of the candidate count, which the best of that many reaches by chance.
_MIN_PARENT_INFORMATION = 4.0


class NetworkFit(NamedTuple):
    """A network, and for each variable and row the held-out log-likelihood relative to the variable's margin.

    `gains` is 0 for a value that is not modelled or not observed, and NaN if the row was never held out.
    """

    network: Network
    gains: FloatArray


def fit_conditionals(
    template: Network,
    values: FloatArray,
    is_target: BoolArray,
    policy: SelectionPolicy,
    rng: np.random.Generator,
    excluded_parents: Sequence[Sequence[int]] | None = None,
    use_trees: bool = True,
) -> NetworkFit:
    """Estimate each conditional of `template` that is not `None`.

    Args:
        template: The variables in sampling order, with the constraints and any copula.
        values: Complete rows in random order, of shape `(dim, rows)`.
        is_target: The values whose likelihood counts. The others serve only as predictors.
        policy: The significance that a dependence needs.
        rng: The source of subsamples.
        excluded_parents: For each variable, the earlier ones on which it must not depend.
        use_trees: Whether to boost trees after the location and scale.
    """
    encoded = [variable.encode(row) for variable, row in zip(template.variables, values, strict=True)]
    levels = np.array(list(map(_coarsen_codes, template.variables, encoded, strict=True)))
    indices = [index for index, conditional in enumerate(template.conditionals) if conditional]

    def fit_variable(job: tuple[int, np.random.Generator]) -> tuple[Conditional, FloatArray]:
        index, variable_rng = job
        feasible = _find_truncation(template, index, values)
        # A value that the constraints determine says nothing about the conditional.
        rows = np.flatnonzero(is_target[index] & ~feasible.is_exact if feasible else is_target[index])
        max_row_count = _MAX_TARGET_CELLS // template.variables[index].basis_size
        rows, unused_rows = rows[:max_row_count], rows[max_row_count:]
        candidates = [k for k in range(index) if not excluded_parents or k not in excluded_parents[index]]
        parents = _screen_parents(
            template.variables, levels, index, candidates, rows[:_MAX_SCREENING_ROWS], policy
        )
        predictors = Predictors.concatenate([encoded[k] for k in parents], values.shape[1]).select_rows(rows)
        gains = np.zeros(values.shape[1])
        gains[unused_rows] = np.nan
        with np.errstate(all="ignore"):
            sample = ConditionalSample(
                template.variables[index],
                values[index, rows],
                {k: template.variables[k] for k in parents},
                predictors,
                feasible[rows] if feasible else None,
                rows.size >= _MIN_OBSERVED_FRACTION * values.shape[1],
            )
            conditional, gains[rows] = fit_conditional(sample, policy, variable_rng if use_trees else None)
        return conditional, gains

    conditionals, gains = list(template.conditionals), np.zeros(values.shape)
    jobs = list(zip(indices, rng.spawn(len(indices)), strict=True))[::-1]  # the slowest first
    for (index, _), result in zip(jobs, map_jobs(fit_variable, jobs, "Conditionals", len(jobs)), strict=True):
        conditionals[index], gains[index] = result
    return NetworkFit(replace(template, conditionals=conditionals), gains)


def _find_truncation(network: Network, index: int, values: FloatArray) -> IntervalData | None:
    """Return the closed interval to which the constraints confine a variable in each row, given the earlier ones."""

    def get_range(other: int) -> Interval:
        return (values[other], values[other]) if other < index else network.variables[other].margin.support()

    if not (feasible := network.compute_feasible_intervals(index, get_range, values.shape[1])):
        return None
    # Rounding errors in a constraint, and imputed predictors, must not exclude the observed value.
    return IntervalData(np.fmin(feasible.lower, values[index]), np.fmax(feasible.upper, values[index]))


def _screen_parents(
    variables: Sequence[Variable],
    levels: Array,
    index: int,
    candidates: list[int],
    rows: Array,
    policy: SelectionPolicy,
) -> list[int]:
    """Keep the candidates most associated with a variable, up to the limits on parents and regression terms."""
    sizes = np.array([variables[k].basis_size for k in candidates], int)
    if len(candidates) <= policy.max_parent_count and sizes.sum() <= MAX_TERM_COUNT:
        return candidates
    information = _compute_adjusted_information(levels[index, rows], levels[candidates].take(rows, axis=1))
    order = np.argsort(-information, kind="stable")[: policy.max_parent_count]
    order = order[information[order] > np.log(len(candidates)) + _MIN_PARENT_INFORMATION]
    return sorted(candidates[k] for k in order[sizes[order].cumsum() <= MAX_TERM_COUNT])


def _coarsen_codes(variable: Variable, predictors: Predictors) -> Array:
    """Return each row's label, or its level among a few ordered ones."""
    codes = predictors.codes[0].astype(np.int16)
    return codes if variable.is_nominal else codes * _SCREENING_LEVEL_COUNT // (codes.max(initial=0) + 1)


def _compute_adjusted_information(target: Array, candidates: Array) -> FloatArray:
    """Return each candidate's log-likelihood ratio of association with `target`, less its mean under independence."""
    level_counts, width = candidates.max(axis=1, initial=0) + 1, int(target.max(initial=0)) + 1
    starts = level_counts.cumsum() - level_counts
    # The contingency tables are stacked: a row for each level of each candidate.
    cells = (candidates + starts[:, None]) * width + target
    counts = np.bincount(cells.ravel(), minlength=level_counts.sum() * width).reshape(-1, width)
    totals, target_totals = counts.sum(axis=1), np.bincount(target, minlength=width)
    terms = special.rel_entr(counts, np.outer(totals, target_totals) / max(target.size, 1)).sum(axis=1)
    degrees = (np.add.reduceat(np.sign(totals), starts) - 1) * (np.count_nonzero(target_totals) - 1)
    return np.add.reduceat(terms, starts) - degrees / 2
