"""The grammar of declared rules. Text is parsed into names and numbers, and is never evaluated."""

import ast
import math
import re
from dataclasses import dataclass, field
from typing import Literal

from sklar.core.errors import OptionError

_QUOTED = re.compile(r"""`((?:[^`]|``)*)`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_PLACEHOLDER = "_quoted_token_"
_MAX_DECIMALS = 300
_EXAMPLES = (
    "'low <= high', 'gross == net + tax', 'amount == round(price * quantity, 2)', "
    "'amount == 0 iff count == 0', 'state determined by zip' or 'one_hot(a, b, c)'"
)


@dataclass(frozen=True)
class Statement:
    """A parsed rule, whose columns are still names.

    Attributes:
        kind: The kind of rule.
        names: The columns. They increase along an inequality, and otherwise the preferred dependent is first.
        is_strict: For each link of an inequality, whether it excludes equality.
        weights: The coefficient or exponent of each column, in an equation whose other side is `constant`.
        constant: The value of the weighted sum, or of the product of powers.
        step: The step to which an equation rounds its first column, if it gives one.
        values: The value that each column is compared with in an equivalence or a group; `None` if it is omitted.
    """

    kind: Literal["inequality", "linear", "product", "lookup", "equivalence", "one_hot", "at_most_one"]
    names: list[str]
    is_strict: list[bool] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    constant: float = 0.0
    step: float | None = None
    values: list[object] = field(default_factory=list)


class _UnsupportedExpression(ValueError):
    """An expression outside the grammar."""


def parse_statement(text: str) -> Statement:
    """Parse one rule, or raise `ValueError`."""
    try:
        statement = _Parser(text).parse()
    except SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError:
        raise ValueError(
            f"it is not a rule such as {_EXAMPLES}. Quote a name that is not an identifier in backticks."
        ) from None
    if not 2 <= len(statement.names) == len(set(statement.names)):
        raise OptionError(
            "a rule needs two or more columns, each named once. Bound a single column with {schema}.",
            schema=None,
        )
    return statement


#: The weight of each column, and the constant term or factor.
type _Terms = tuple[dict[str, float], float]


class _Parser:
    def __init__(self, text: str) -> None:
        self._names: dict[str, str] = {}
        self._strings: dict[str, object] = {}
        self._text = _QUOTED.sub(self._replace_quoted, text)

    def parse(self) -> Statement:
        if len(parts := re.split(r"\siff\s", self._text)) > 1:
            names, values = zip(
                *(self._read_condition(_parse_expression(part)) for part in parts), strict=True
            )
            if None in values:
                raise _UnsupportedExpression
            return Statement("equivalence", list(names), values=list(values))
        if len(parts := re.split(r"\sdetermined\s+by\s", self._text)) == 2:
            columns = [parts[0], *re.split(r",|\sand\s", parts[1])]
            return Statement("lookup", [self._read_name(_parse_expression(column)) for column in columns])
        match _parse_expression(self._text):
            case ast.Call(ast.Name("one_hot" | "at_most_one" as function), [_, *_] as arguments, []):
                names, values = zip(*map(self._read_condition, arguments), strict=True)
                return Statement(
                    "one_hot" if function == "one_hot" else "at_most_one", list(names), values=list(values)
                )
            case ast.Compare(left, [ast.Eq()], [right]):
                return self._read_equation(left, right)
            case ast.Compare(left, operators, others):
                columns = [
                    self._read_name(node) for node in (left, *others) if not isinstance(node, ast.Constant)
                ]
                is_strict = [isinstance(operator, ast.Lt | ast.Gt) for operator in operators]
                if len(columns) < 2 or len(columns) > len(operators):
                    if all(isinstance(operator, ast.Lt | ast.LtE) for operator in operators):
                        return Statement("inequality", columns, is_strict)
                    if all(isinstance(operator, ast.Gt | ast.GtE) for operator in operators):
                        return Statement("inequality", columns[::-1], is_strict[::-1])
        raise _UnsupportedExpression

    def _replace_quoted(self, match: re.Match[str]) -> str:
        placeholder = f"{_PLACEHOLDER}{match.start()}"
        if match[1] is None:
            self._strings[placeholder] = ast.literal_eval(match[0])
        else:
            self._names[placeholder] = match[1].replace("``", "`")
        return f" {placeholder} "

    def _read_name(self, node: ast.expr) -> str:
        if not isinstance(node, ast.Name) or node.id in self._strings:
            raise _UnsupportedExpression
        return self._names.get(node.id, node.id)

    def _read_condition(self, node: ast.expr) -> tuple[str, object]:
        match node:
            case ast.Compare(left, [ast.Eq()], [ast.Name(name)]) if name in self._strings:
                return self._read_name(left), self._strings[name]
            case ast.Compare(left, [ast.Eq()], [ast.Constant(int() as value)]):
                return self._read_name(left), value
            case ast.Compare(left, [ast.Eq()], [right]):
                return self._read_name(left), self._read_number(right)
        return self._read_name(node), None

    def _read_equation(self, left: ast.expr, right: ast.expr) -> Statement:
        if isinstance(right, ast.Name) and not isinstance(left, ast.Name):
            left, right = right, left
        step = None
        match right:
            case ast.Call(ast.Name("round"), [inner], [ast.keyword("step", argument)]):
                right, step = inner, self._read_number(argument)
            case ast.Call(ast.Name("round"), [inner, *rest], []) if len(rest) < 2:
                decimals = self._read_number(rest[0]) if rest else 0
                right, step = inner, float(f"1e{-int(decimals)}") if abs(decimals) < _MAX_DECIMALS else 0
        if step is not None and not (step > 0 and isinstance(left, ast.Name)):
            raise _UnsupportedExpression
        try:
            weights, constant = self._read_sum(ast.BinOp(left, ast.Sub(), right))
            statement = Statement(
                "linear", [*weights], weights=[*weights.values()], constant=-constant, step=step
            )
        except _UnsupportedExpression:
            weights, constant = self._read_product(ast.BinOp(left, ast.Div(), right))
            factor = self._read_product(right)[1] if isinstance(left, ast.Name) else 1 / constant
            statement = Statement(
                "product", [*weights], weights=[*weights.values()], constant=factor, step=step
            )
        if not all(statement.weights) or not all(
            map(math.isfinite, [*statement.weights, statement.constant])
        ):
            raise _UnsupportedExpression
        return statement

    def _read_number(self, node: ast.expr) -> float:
        weights, constant = self._read_sum(node)
        if weights:
            raise _UnsupportedExpression
        return constant

    def _read_sum(self, node: ast.expr) -> _Terms:
        """Expand a linear expression."""
        # A long sum nests to the left, so that operand is read in a loop.
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            operands.append((node.right, -1.0 if isinstance(node.op, ast.Sub) else 1.0))
            node = node.left
        weights, constant = dict[str, float](), 0.0
        for operand, sign in [(node, 1.0), *reversed(operands)]:
            terms, offset = self._read_term(operand)
            weights |= {name: weights.get(name, 0) + sign * weight for name, weight in terms.items()}
            constant += sign * offset
        return weights, constant

    def _read_term(self, node: ast.expr) -> _Terms:
        match node:
            case ast.Constant(int() | float() as value):
                return {}, float(value)
            case ast.BinOp(_, ast.Add() | ast.Sub()):
                return self._read_sum(node)
            case ast.UnaryOp(ast.USub(), operand):
                terms, factor = self._read_term(operand), -1.0
            case ast.BinOp(left, ast.Div(), right):
                terms, factor = self._read_term(left), 1 / self._read_number(right)
            case ast.BinOp(left, ast.Mult(), right):
                scalar, terms = sorted(map(self._read_term, (left, right)), key=lambda terms: len(terms[0]))
                if scalar[0]:
                    raise _UnsupportedExpression
                factor = scalar[1]
            case _:
                return {self._read_name(node): 1.0}, 0.0
        return {name: factor * weight for name, weight in terms[0].items()}, factor * terms[1]

    def _read_product(self, node: ast.expr) -> _Terms:
        """Expand a product of powers."""
        match node:
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                (first, a), (second, b) = self._read_product(left), self._read_product(right)
                sign = 1 if isinstance(operator, ast.Mult) else -1
                exponents = {name: first.get(name, 0) + sign * second.get(name, 0) for name in first | second}
                return exponents, a * b if sign > 0 else a / b
            case ast.BinOp(left, ast.Pow(), right):
                (exponents, factor), power = self._read_product(left), self._read_number(right)
                return {name: power * exponent for name, exponent in exponents.items()}, math.pow(
                    factor, power
                )
            case ast.UnaryOp(ast.USub(), operand):
                exponents, factor = self._read_product(operand)
                return exponents, -factor
            case ast.Name():
                return {self._read_name(node): 1.0}, 1.0
        return {}, self._read_number(node)


def _parse_expression(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body
