"""Detection of linear rules and products, as sparse regressions of the values and of their logarithms."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from sklar.autofit.constraint_detection.formula_fitting import (
    fit_linear_rule,
    fit_product_rule,
    list_error_limits,
)
from sklar.autofit.constraint_detection.regression import Block, create_blocks
from sklar.autofit.constraint_detection.significance import NULL_NOISE, compute_required_evidence
from sklar.autofit.constraint_detection.table import Candidate, Priority, SearchTable
from sklar.schema.column import Column
from sklar.schema.constraints.base import Rows
from sklar.schema.constraints.formulas import Formula, ProductRule
from sklar.schema.constraints.lattice import round_to_step

# The null's noise, relative to the output's spread, for fitted coefficients: a multiple correlation of 0.995.
_FITTED_NULL_NOISE = 0.1
# A formula is lossy if the data's rounding errors are below this fraction of those of independent inputs.
_LOSSY_ERROR_RATIO = 0.75
_NORMAL_INTERQUARTILE_RANGE = 1.349
_MAX_TEST_ROW_COUNT = 10_000

type _Fitter = Callable[[Column, float, Rows], Formula | None]


def find_formula_candidates(table: SearchTable) -> Iterator[Candidate]:
    """Yield for each column a linear rule and a product that hold on the subsample, where there are any."""
    indices = [k for k in table.searchable if not table.is_label[k]]
    if len(indices) < 2:
        return
    values = table.sample[indices]
    errors = np.array(
        [list_error_limits(table.columns[k], table.steps[k], table.sample[k])[-1] for k in indices]
    )
    is_date = np.array([[table.columns[k].schema.type == "datetime"] for k in indices])
    magnitudes = np.where((values == 0) | is_date, np.nan, np.abs(values))
    searches = (fit_product_rule, np.log(magnitudes), errors / magnitudes), (fit_linear_rule, values, errors)
    for fit, transformed, transformed_errors in searches:
        for position, block in create_blocks(transformed, transformed_errors).items():
            # A two-valued column is a step function, or belongs to a one-hot group.
            if table.distinct_counts[indices[position]] > 2 and (
                candidate := _find_candidate(table, indices, position, block, fit, ())
            ):
                yield candidate


def _find_candidate(
    table: SearchTable,
    indices: Sequence[int],
    position: int,
    block: Block,
    fit: _Fitter,
    excluded: Collection[int],
) -> Candidate | None:
    """Fit the column `indices[position]` to the subsample, without the columns in `excluded`."""
    terms = block.select_terms(position, [indices.index(k) for k in excluded if k in indices])
    if not terms:
        return None
    output = indices[position]
    values = table.select_complete([output, *(indices[k] for k in terms)], from_sample=True)
    if not (rule := fit(table.columns[output], table.steps[output], values)):
        return None
    inputs = tuple(table.indices[name] for name in rule.inputs)
    return Candidate(
        _rank_formula(table, rule, values),
        output,
        inputs,
        partial(_confirm_formula, table, output, inputs, fit),
        partial(_find_candidate, table, indices, position, block, fit),
    )


@np.errstate(all="ignore")
def _rank_formula(table: SearchTable, rule: Formula, values: Rows) -> tuple[float, ...]:
    """Prefer a product to a sum, which has more equivalent forms, and then the output with the widest spread."""
    independent = np.asarray(rule.evaluate(table.independent_sample))
    simulated_error = np.nanmean(np.abs(independent - round_to_step(independent, rule.step)))
    observed_error = np.abs(values[rule.output] - rule.evaluate(values)).mean()
    if observed_error + rule.tolerance < _LOSSY_ERROR_RATIO * simulated_error:
        priority = Priority.LOSSY_FORMULA
    else:
        priority = Priority.POSITIVE_FORMULA if min(rule.weights) > 0 else Priority.SIGNED_FORMULA
    output, outputs = table.indices[rule.output], values[rule.output]
    spread = float(np.abs(outputs - outputs.mean()).mean())
    if (
        len(rule.inputs) == 1
    ):  # a conversion: the clearly finer column, or else the later one, is the derived one
        return priority, 1, -float(f"{spread / rule.step:.1g}") if rule.step else -math.inf, -output
    return priority, 0 if isinstance(rule, ProductRule) else 2, -spread, -output


def _confirm_formula(table: SearchTable, output: int, inputs: Sequence[int], fit: _Fitter) -> Formula | None:
    values = table.select_complete([output, *inputs])
    rule = fit(table.columns[output], table.steps[output], values)
    required = compute_required_evidence(1) + (len(inputs) + 1) * math.log(len(table.searchable))
    return rule if rule and _compute_evidence(rule, values) > required else None


def _compute_evidence(rule: Formula, values: Rows) -> float:
    """Return the evidence against a formula with noise, from the rows beyond those that its coefficients can fit."""
    stride = values[rule.output].size // _MAX_TEST_ROW_COUNT + 1
    rows = np.array([values[name][::stride] for name in rule.columns])
    distinct, counts = np.unique(rows[0], return_counts=True)
    if rule.is_rounded or any(abs(weight) != 1 for weight in rule.weights):
        row_count, noise = np.unique(rows, axis=1).shape[1], _FITTED_NULL_NOISE
    else:  # no coefficient was fitted, so repeated rows count too
        row_count, noise = counts.sum() - counts.max(), NULL_NOISE
    spread = np.ptp(np.quantile(distinct, [0.25, 0.75])) / _NORMAL_INTERQUARTILE_RANGE
    # The probability that normal noise leaves a rounded value unchanged is at most 1 / hypot(1, ratio).
    ratio = math.sqrt(2 * math.pi) * noise * spread / (2 * rule.max_error)
    return (row_count - len(rule.columns) - 1) * math.log(math.hypot(1, ratio))
