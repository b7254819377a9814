"""Rules that compute a column from others by arithmetic: linear combinations and products of powers."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from sklar.numerics.types import BoolArray, FloatOrArray
from sklar.schema.constraints import interval_arithmetic as intervals
from sklar.schema.constraints.base import (
    Bounds,
    Constraint,
    Interval,
    Rows,
    format_name,
    format_number,
    validate_names,
    validate_numbers,
)
from sklar.schema.constraints.lattice import round_down, round_to_step, round_up
from sklar.values import frozen

_MAX_FACTOR_LENGTH = 10


@frozen
class Formula(Constraint):
    """A column that equals an expression in other columns, rounded to the column's step.

    Args:
        output: The dependent column.
        inputs: The columns in the expression.
        weights: The coefficient or exponent of each input.
        constant: The constant term or factor.
        step: The step of `output`, or 0 if it is continuous.
        tolerance: The floating-point error allowed in a given value of `output`, besides half of `step`.
        is_rounded: Whether the rounding changes values, and so is printed.
    """

    output: Hashable
    inputs: Sequence[Hashable]
    weights: Sequence[float]
    constant: float
    step: float = 0.0
    tolerance: float = 0.0
    is_rounded: bool = False

    def __post_init__(self) -> None:
        inputs = validate_names(self.inputs, min_count=1)
        validate_names([self.output, *inputs])
        weights = validate_numbers(self.weights, "weights", len(inputs))
        (constant,) = validate_numbers([self.constant], "constant", 1)
        step, tolerance = validate_numbers([self.step, self.tolerance], "(step, tolerance)", 2, least=0)
        if not all(weights):
            raise ValueError(f"weights must be nonzero, not {weights}.")
        if type(self.is_rounded) is not bool or (self.is_rounded and not step):
            raise ValueError("is_rounded must be a boolean, and False if step is 0.")
        self._set_fields(inputs=inputs, weights=weights, constant=constant, step=step, tolerance=tolerance)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The dependent column, then the inputs."""
        return self.output, *self.inputs

    @property
    def dependent(self) -> Hashable:
        """The column that the expression computes."""
        return self.output

    @property
    def max_error(self) -> float:
        """The greatest difference allowed between `output` and the unrounded expression."""
        return self.step / 2 + self.tolerance

    def __str__(self) -> str:
        expression = self._format_expression()
        if self.is_rounded:
            decimals = round(-math.log10(self.step))
            is_decimal = math.isclose(self.step, 10.0**-decimals)
            precision = str(decimals) if is_decimal else f"step={format_number(self.step)}"
            expression = f"round({expression}, {precision})"
        return f"{format_name(self.output)} == {expression}"

    def evaluate(self, values: Bounds) -> FloatOrArray:
        """Evaluate the expression, without rounding."""
        raise NotImplementedError

    def differentiate(self, values: Bounds) -> Sequence[FloatOrArray]:
        """Evaluate the expression's derivative in each input."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def is_satisfied(self, values: Rows) -> BoolArray:
        """Test each row of `values`. A tie may be rounded either way."""
        return np.abs(values[self.output] - self.evaluate(values)) <= self.max_error

    @np.errstate(all="ignore")
    def compute_bounds(self, column: Hashable, lower: Bounds, upper: Bounds) -> Interval:
        """Bound `output` by the expression, or an input by inverting the expression and its rounding."""
        low, high = round_up(lower[self.output], self.step), round_down(upper[self.output], self.step)
        if column != self.output:
            return self._bound_input(column, (low - self.max_error, high + self.max_error), lower, upper)
        if not all(np.array_equal(lower[name], upper[name]) for name in self.inputs):
            start, stop = self._bound_expression(lower, upper)
            return round_up(start - self.max_error, self.step), round_down(stop + self.max_error, self.step)
        exact = self.evaluate(lower)
        rounded = round_to_step(exact, self.step)
        # A given value, or the end of a continuous range, replaces a result that differs by rounding error only.
        nearest = np.where(low == high, low, rounded) if self.step else np.clip(exact, low, high)
        value = np.where(np.abs(nearest - exact) <= self.max_error, nearest, rounded)
        return value, value

    def _format_expression(self) -> str:
        raise NotImplementedError

    def _bound_expression(self, lower: Bounds, upper: Bounds, omitted: int | None = None) -> Interval:
        """Bound the expression without the input at index `omitted`."""
        raise NotImplementedError

    def _bound_input(self, column: Hashable, result: Interval, lower: Bounds, upper: Bounds) -> Interval:
        """Bound the input `column`, given that the expression lies in `result`."""
        raise NotImplementedError


@frozen
class LinearRule(Formula):
    """`output` is `constant` plus the sum of `inputs` times `weights`, as in `gross == net + tax`."""

    def evaluate(self, values: Bounds) -> FloatOrArray:
        """Evaluate the linear combination, without rounding."""
        terms = (weight * values[name] for name, weight in zip(self.inputs, self.weights, strict=True))
        return sum(terms, 0.0) + self.constant

    def differentiate(self, values: Bounds) -> Sequence[FloatOrArray]:
        """Return the weights, which are the derivatives at any `values`."""
        return self.weights

    def _format_expression(self) -> str:
        terms = [
            (weight < 0, _format_multiple(format_name(name), abs(weight)))
            for name, weight in zip(self.inputs, self.weights, strict=True)
        ]
        terms += [(self.constant < 0, format_number(abs(self.constant)))] * bool(self.constant)
        (is_negative, first), *others = sorted(terms, key=lambda term: term[0])
        return "-" * is_negative + first + "".join(f" {'+-'[sign]} {text}" for sign, text in others)

    def _bound_expression(self, lower: Bounds, upper: Bounds, omitted: int | None = None) -> Interval:
        low: FloatOrArray = self.constant
        high: FloatOrArray = self.constant
        for index, (name, weight) in enumerate(zip(self.inputs, self.weights, strict=True)):
            if index != omitted:
                start, stop = intervals.scale_interval((lower[name], upper[name]), weight)
                low, high = low + start, high + stop
        return low, high

    def _bound_input(self, column: Hashable, result: Interval, lower: Bounds, upper: Bounds) -> Interval:
        index = self.inputs.index(column)
        low, high = self._bound_expression(lower, upper, index)
        return intervals.scale_interval((result[0] - high, result[1] - low), 1 / self.weights[index])


@frozen
class ProductRule(Formula):
    """`output` is `constant` times the product of `inputs` to the powers `weights`, as in `rate == count / time`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.constant:
            raise ValueError("constant must be nonzero in a product.")

    @np.errstate(all="ignore")
    def evaluate(self, values: Bounds) -> FloatOrArray:
        """Evaluate the product, without rounding."""
        result: FloatOrArray = self.constant
        for name, exponent in zip(self.inputs, self.weights, strict=True):
            power = np.power(values[name], abs(exponent))
            result = result * power if exponent > 0 else result / power
        return result

    @np.errstate(all="ignore")
    def differentiate(self, values: Bounds) -> Sequence[FloatOrArray]:
        """Evaluate the product's derivative in each input, which is NaN where that input is 0."""
        product = self.evaluate(values)
        return [
            np.divide(power * product, values[name])
            for name, power in zip(self.inputs, self.weights, strict=True)
        ]

    def is_even_in(self, column: Hashable) -> bool:
        """Test whether `column` is an input whose sign does not affect the product."""
        return column in self.inputs and self.weights[self.inputs.index(column)] % 2 == 0

    def _format_expression(self) -> str:
        factors, divisors = [format_number(self.constant)] * (self.constant != 1), list[str]()
        for name, exponent in zip(self.inputs, self.weights, strict=True):
            power = format_name(name) + f" ** {format_number(abs(exponent))}" * (abs(exponent) != 1)
            (factors if exponent > 0 else divisors).append(power)
        return " / ".join([" * ".join(factors) or "1", *divisors])

    def _bound_expression(self, lower: Bounds, upper: Bounds, omitted: int | None = None) -> Interval:
        result: Interval = self.constant, self.constant
        for index, (name, exponent) in enumerate(zip(self.inputs, self.weights, strict=True)):
            if index != omitted:
                power = intervals.compute_power((lower[name], upper[name]), abs(exponent))
                result = (intervals.multiply_intervals if exponent > 0 else intervals.divide_intervals)(
                    result, power
                )
        return result

    def _bound_input(self, column: Hashable, result: Interval, lower: Bounds, upper: Bounds) -> Interval:
        index = self.inputs.index(column)
        exponent, others = self.weights[index], self._bound_expression(lower, upper, index)
        numerator, denominator = (result, others) if exponent > 0 else (others, result)
        power = intervals.solve_product(
            numerator, denominator, is_nonnegative=np.greater_equal(lower[column], 0)
        )
        return intervals.compute_root(power, abs(exponent), lower[column])


def _format_multiple(name: str, factor: float) -> str:
    """Format a positive multiple of a column, as a quotient if that is much shorter: `x / 3`."""
    if factor == 1:
        return name
    text, divisor = format_number(factor), np.rint(1 / factor)
    if len(text) > _MAX_FACTOR_LENGTH and divisor and 1 / divisor == factor:
        return f"{name} / {format_number(divisor)}"
    return f"{text} * {name}"
