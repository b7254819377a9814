"""Exact fits of linear rules and products, with the simplest coefficients that every row allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy import optimize

from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.schema.column import Column
from sklar.schema.constraints.base import Rows
from sklar.schema.constraints.formulas import Formula, LinearRule, ProductRule
from sklar.schema.constraints.lattice import find_shortest_decimal, round_to_step

# The relative errors of arithmetic in double precision, of text with ten digits, and of single precision.
_RELATIVE_ERRORS = (1e-14, 1e-9, 3e-6)
# A finer step is the precision to which all columns were stored, rather than a rounding of one of them.
_MIN_DELIBERATE_STEP = 1e-4
_STEP_TOLERANCE = 1e-6
# The least tolerance of a continuous column, relative to its typical value: it leaves a given value a probability.
_MIN_RELATIVE_TOLERANCE = 1e-9
_MAX_DIGIT_COUNT = 15
# Fractions such as 5/9 are tried after decimals of one digit, and reciprocals such as 1/365 after those of three.
_MAX_DENOMINATOR, _RECIPROCAL_DIGIT_COUNT = 12, 3
# Least-squares residuals that span more than this many times the allowed range rule out an exact fit.
_MAX_RESIDUAL_RATIO = 2.0
_MINIMAX_ITERATION_COUNT, _MINIMAX_BATCH_SIZE = 8, 50


def list_error_limits(column: Column, step: float, values: FloatArray) -> list[FloatArray]:
    """List the errors that rounding may explain in `values` of `column`, for each plausible storage precision."""
    is_single = "32" in (column.schema.dtype or "") and "float" in (column.schema.dtype or "").lower()
    is_inexact = column.schema.is_number and (is_single or step < _MIN_DELIBERATE_STEP)
    magnitudes = np.abs(values) + _find_typical_magnitude(column)
    return [
        step * (0.5 + _STEP_TOLERANCE) + error * magnitudes
        for error in _RELATIVE_ERRORS[: None if is_inexact else 1]
    ]


@np.errstate(all="ignore")
def calibrate_formula(rule: Formula, column: Column, values: Rows) -> Formula:
    """Set the `tolerance` and `is_rounded` of a rule from the complete rows that obey it."""
    output = values[rule.output]
    errors = np.abs(output - rule.evaluate(values))
    limits = list_error_limits(column, rule.step, output)[-1]
    is_valid = errors <= limits
    least = rule.step * _STEP_TOLERANCE or _MIN_RELATIVE_TOLERANCE * _find_typical_magnitude(column)
    tolerance = max(least, 2 * (errors[is_valid].max(initial=0) - rule.step / 2))
    is_rounded = bool(rule.step and (errors > limits - rule.step / 2)[is_valid].any())
    return replace(rule, tolerance=tolerance, is_rounded=is_rounded)


@np.errstate(all="ignore")
def fit_linear_rule(column: Column, step: float, values: Rows) -> Formula | None:
    """Fit `column` as a linear function of the other columns of `values`, or return `None` if none is exact."""
    names = [name for name in values if name != column.name]
    output, inputs = values[column.name], np.array([values[name] for name in names])
    limits = list_error_limits(column, step, output)
    centered = inputs - inputs.mean(axis=1, keepdims=True)
    scales = np.abs(centered).max(axis=1)
    if not (np.isfinite(scales) & (scales > 0)).all():
        return None
    design = centered.T / scales
    estimate = np.linalg.lstsq(design, output - output.mean())[0]
    residuals = output - output.mean() - design @ estimate
    if not np.abs(residuals).max() <= _MAX_RESIDUAL_RATIO * limits[-1].max():
        return None

    def propose_fits() -> Iterator[tuple[FloatArray, FloatArray, bool]]:
        for limit in limits:
            for has_constant in (False, True):
                yield from ((w, limit, has_constant) for w in _propose_weights(estimate / scales))
        unit = limits[-1].max()
        minimax = estimate + unit * _fit_minimax(design, residuals / unit)
        for has_constant in (False, True):
            yield from ((w, limits[-1], has_constant) for w in _propose_weights(minimax / scales))

    for weights, limit, has_constant in propose_fits():
        remainders = output - weights @ inputs
        low, high = (remainders - limit).max(), (remainders + limit).min()
        if (
            weights.all()
            and np.isfinite([low, high]).all()
            and (low <= high if has_constant else low <= 0 <= high)
        ):
            rule = LinearRule(column.name, names, weights.tolist(), _select_constant(low, high, step), step)
            return calibrate_formula(_resolve_ties(rule, low, high, values), column, values)
    return None


@np.errstate(all="ignore")
def fit_product_rule(column: Column, step: float, values: Rows) -> Formula | None:
    """Fit `column` as a product of powers of the other columns of `values`. Exponents are multiples of 1/2."""
    names = [name for name in values if name != column.name]
    output = values[column.name]
    logs = np.log(np.abs([output, *(values[name] for name in names)]))
    logs = logs[:, np.isfinite(logs).all(axis=0)]
    if logs.shape[1] <= len(logs):
        return None
    # The logarithm of a small, rounded output is imprecise.
    row_weights = np.exp(np.minimum(logs[0] - np.median(logs[0]), 0)) if step else np.ones(logs.shape[1])
    design = np.c_[logs[1:].T, np.ones(logs.shape[1])] * row_weights[:, None]
    exponents = np.rint(2 * np.linalg.lstsq(design, logs[0] * row_weights)[0][:-1]) / 2
    factors = {name: exponent for name, exponent in zip(names, exponents, strict=True) if exponent}
    if list(factors.values()) in ([], [1]):  # a multiple of one column is a linear rule
        return None
    rule = ProductRule(column.name, list(factors), list(factors.values()), 1.0, step)
    products: FloatOrArray = rule.evaluate(values)
    if not np.isfinite(products).all():
        return None
    for limit in list_error_limits(column, step, output):
        ends = (output - limit) / products, (output + limit) / products
        low, high = np.minimum(*ends).max(), np.maximum(*ends).min()
        if low <= high and 0 < low * high < np.inf:
            return calibrate_formula(replace(rule, constant=find_shortest_decimal(low, high)), column, values)
    return None


def _find_typical_magnitude(column: Column) -> float:
    values = column.frequencies.values
    return float(np.abs(values[[values.size // 4, -1 - values.size // 4]]).max())


def _propose_weights(estimate: FloatArray) -> Iterator[FloatArray]:
    """Yield distinct roundings of `estimate`, the simplest first."""
    seen = set[Sequence[float]]()
    for digit_count in range(1, _MAX_DIGIT_COUNT + 1):
        proposals = [tuple(float(f"{weight:.{digit_count}g}") for weight in estimate)]
        if digit_count == 1:
            proposals.append(tuple(float(Fraction(w).limit_denominator(_MAX_DENOMINATOR)) for w in estimate))
        elif digit_count == _RECIPROCAL_DIGIT_COUNT:
            proposals.append(
                tuple(np.where(np.abs(estimate) < 1, 1 / np.rint(1 / estimate), np.rint(estimate)))
            )
        for proposal in proposals:
            if proposal not in seen:
                seen.add(proposal)
                yield np.array(proposal)


def _fit_minimax(design: FloatArray, target: FloatArray) -> FloatArray:
    """Minimise the range of the residuals, by linear programs on a growing set of the extreme rows."""
    coefficients, rows = np.zeros(design.shape[1]), np.empty(0, np.intp)
    for _ in range(_MINIMAX_ITERATION_COUNT):
        order = np.argsort(target - design @ coefficients)
        if np.isin(order[[0, -1]], rows).all():
            break
        rows = np.union1d(rows, np.r_[order[:_MINIMAX_BATCH_SIZE], order[-_MINIMAX_BATCH_SIZE:]])
        terms = np.c_[design[rows], np.ones(rows.size)]
        result = optimize.linprog(
            np.r_[np.zeros(terms.shape[1]), 1],
            np.c_[np.r_[terms, -terms], -np.ones(2 * rows.size)],
            np.r_[target[rows], -target[rows]],
            bounds=(None, None),
        )
        if not result.success:
            break
        coefficients = result.x[:-2]
    return coefficients


def _select_constant(low: float, high: float, step: float) -> float:
    """Select the constant that rounds down or up to `step` if it lies from `low` to `high`, or else the shortest."""
    # Just under half a step, so that an exact multiple rounds to itself.
    offset = find_shortest_decimal(*(step * (0.5 - factor * _STEP_TOLERANCE) for factor in (10, 2)))
    candidates = (constant for constant in (0.0, -offset, offset) if low <= constant <= high)
    return next(candidates, find_shortest_decimal(low, high))


def _resolve_ties(rule: LinearRule, low: float, high: float, values: Rows) -> LinearRule:
    """Move a constant off the end of its feasible range if that reproduces ties, as rounding down needs."""
    margin = (high - low) / 4
    if not rule.constant or margin <= 10 * _STEP_TOLERANCE * rule.step or not rule.step:
        return rule
    if np.array_equal(
        round_to_step(rule.evaluate(values), rule.step), round_to_step(values[rule.output], rule.step)
    ):
        return rule
    return replace(rule, constant=find_shortest_decimal(low + margin, high - margin))
