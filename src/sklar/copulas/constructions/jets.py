"""Taylor-mode automatic differentiation of a user's NumPy formula."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from sklar.numerics.types import BoolArray, FloatArray


class Jet(NDArrayOperatorsMixin):
    """A truncated Taylor series Σ terms[k] ε^k, whose terms are arrays or jets in another variable.

    Unsupported operations raise `TypeError`.
    """

    def __init__(self, terms: Sequence[Any]) -> None:
        self.terms = list(terms)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None, **options: Any
    ) -> Any:
        if method != "__call__" or options or (ufunc not in _DERIVATIVES and ufunc not in _OPERATIONS):
            return NotImplemented
        if ufunc in _OPERATIONS:
            return _OPERATIONS[ufunc](*operands)
        return self.compose_with(ufunc, _DERIVATIVES[ufunc])

    def __array__(self, *_: Any, **__: Any) -> FloatArray:
        raise TypeError("a Taylor series is not an array")

    def __array_function__(self, *_: Any) -> Any:
        return NotImplemented

    def differentiate(self) -> Jet:
        """Return the derivative in ε, which has one term fewer."""
        return Jet([k * term for k, term in enumerate(self.terms) if k])

    def compose_with(self, function: Callable[[Any], Any], derivative: Callable[[Any], Any]) -> Jet:
        """Apply `function` to this jet by the chain rule, given its `derivative`."""
        if len(self.terms) <= 2:
            return Jet(
                [function(self.terms[0]), *(derivative(self.terms[0]) * term for term in self.terms[1:])]
            )
        result_derivative = self.differentiate() * derivative(Jet(self.terms[:-1]))
        return Jet(
            [function(self.terms[0]), *(term / k for k, term in enumerate(result_derivative.terms, 1))]
        )


def compute_mixed_partial(
    function: Callable[..., Any], x: Sequence[FloatArray], columns: Sequence[int]
) -> Any:
    """Differentiate `function(*x)` once in each argument whose index is in `columns`."""
    arguments: list[Any] = list(x)
    for column in columns:
        arguments = [Jet([a, float(j == column)]) if j in columns else a for j, a in enumerate(arguments)]
    value = function(*arguments)
    for _ in columns:
        value = value.terms[1] if isinstance(value, Jet) else 0.0
    return value


def _get_terms(x: Any, other: Any) -> list[Any]:
    """Return the terms of a jet, or of a constant padded to the length of the jet `other`."""
    return x.terms if isinstance(x, Jet) else [x] + [0.0] * (len(other.terms) - 1)


def _add(x: Any, y: Any) -> Jet:
    return Jet([a + b for a, b in zip(_get_terms(x, y), _get_terms(y, x), strict=False)])


def _multiply(x: Any, y: Any) -> Jet:
    x, y = (x, y) if isinstance(x, Jet) else (y, x)
    if not isinstance(y, Jet):
        return Jet([term * y for term in x.terms])
    size = min(len(x.terms), len(y.terms))
    return Jet(
        [sum((x.terms[j] * y.terms[k - j] for j in range(k)), x.terms[k] * y.terms[0]) for k in range(size)]
    )


def _divide(x: Any, y: Any) -> Jet:
    if not isinstance(y, Jet):
        return Jet([term / y for term in x.terms])
    terms: list[Any] = []
    for k, numerator in enumerate(_get_terms(x, y)[: len(y.terms)]):
        terms.append((numerator - sum(terms[j] * y.terms[k - j] for j in range(k))) / y.terms[0])
    return Jet(terms)


def _power(x: Any, y: Any) -> Any:
    if isinstance(y, Jet):
        return np.exp(y * np.log(x))
    if not np.any(y):
        return 1.0
    return x.compose_with(lambda base: base**y, lambda base: y * base ** (y - 1.0))


def _get_constant_term(x: Any) -> Any:
    return _get_constant_term(x.terms[0]) if isinstance(x, Jet) else x


def _select_terms(condition: BoolArray, x: Any, y: Any) -> Any:
    if not isinstance(x, Jet) and not isinstance(y, Jet):
        return np.where(condition, x, y)
    return Jet(
        [_select_terms(condition, a, b) for a, b in zip(_get_terms(x, y), _get_terms(y, x), strict=False)]
    )


def _logaddexp(x: Any, y: Any) -> Any:
    return np.maximum(x, y) + np.log1p(np.exp(np.minimum(x, y) - np.maximum(x, y)))


_OPERATIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: _add,
    np.subtract: lambda x, y: _add(x, -y),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.float_power: _power,
    np.positive: lambda x: x,
    np.negative: lambda x: x * -1.0,
    np.absolute: lambda x: x * np.sign(_get_constant_term(x)),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.sqrt: lambda x: x**0.5,
    np.cbrt: lambda x: x ** (1 / 3),
    np.log2: lambda x: np.log(x) / np.log(2),
    np.log10: lambda x: np.log(x) / np.log(10),
    np.maximum: lambda x, y: _select_terms(_get_constant_term(x) >= _get_constant_term(y), x, y),
    np.minimum: lambda x, y: _select_terms(_get_constant_term(x) < _get_constant_term(y), x, y),
    np.logaddexp: _logaddexp,
}

_DERIVATIVES: dict[np.ufunc, Callable[[Any], Any]] = {
    np.exp: np.exp,
    np.expm1: np.exp,
    np.log: lambda x: 1 / x,
    np.log1p: lambda x: 1 / (1 + x),
    np.sin: np.cos,
    np.cos: lambda x: -np.sin(x),
    np.tan: lambda x: np.cos(x) ** -2.0,
    np.sinh: np.cosh,
    np.cosh: np.sinh,
    np.tanh: lambda x: np.cosh(x) ** -2.0,
    np.arcsin: lambda x: ((1 - x) * (1 + x)) ** -0.5,
    np.arccos: lambda x: -(((1 - x) * (1 + x)) ** -0.5),
    np.arctan: lambda x: 1 / (1 + x * x),
    np.arcsinh: lambda x: (1 + x * x) ** -0.5,
    np.arccosh: lambda x: ((x - 1) * (x + 1)) ** -0.5,
    np.arctanh: lambda x: 1 / ((1 - x) * (1 + x)),
    special.expit: lambda x: special.expit(x) * special.expit(-x),
    special.ndtr: lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
    special.erf: lambda x: 2 * np.exp(-x * x) / np.sqrt(np.pi),
    special.erfc: lambda x: -2 * np.exp(-x * x) / np.sqrt(np.pi),
}
