"""Conversion between SciPy distributions and a name with parameters.

SciPy's random variables (`stats.Normal` and its transformations) expose their parameters as attributes, and their
structure through `repr`, which SciPy documents as an expression that rebuilds them.
"""

import ast
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from sklar.io.models.limits import check_broadcast_size, check_element_count

type Description = tuple[str, dict[str, Any]]

_FAMILY_TYPES = stats.rv_continuous | stats.rv_discrete
_FAMILIES = {name: family for name, family in vars(stats).items() if isinstance(family, _FAMILY_TYPES)}
_MAX_IRWIN_HALL_TERMS = 10_000
_RANDOM_VARIABLE_PARAMETERS = {
    "Normal": ("mu", "sigma"),
    "Uniform": ("a", "b"),
    "Logistic": (),
    "Binomial": ("n", "p"),
}
_make_distribution = functools.cache(stats.make_distribution)
# `of` is the random variable that a construction transforms.
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "rv_histogram": lambda heights, edges, **shift: stats.rv_histogram((heights, edges), density=True)(
        **shift
    ),
    "make_distribution": lambda family, **shapes: _make_distribution(_FAMILIES[family])(**shapes),
    "Mixture": lambda components, weights: stats.Mixture(list(components), weights=weights),
    "truncate": lambda of, lb, ub: stats.truncate(of, lb, ub),
    "order_statistic": lambda of, r, n: stats.order_statistic(of, r=r, n=n),
    "shift_and_scale": lambda of, loc, scale: of * scale + loc,
    "abs": lambda of: stats.abs(of),
    "exp": lambda of: stats.exp(of),
    "log": lambda of: stats.log(of),
    "one_over": lambda of: 1 / of,
    "power": lambda of, exponent: of**exponent,
    "exponential": lambda of, base: base**of,
}
_FUNCTION_PARAMETERS = {
    "truncate": ("lb", "ub"),
    "order_statistic": ("r", "n"),
    "abs": (),
    "exp": (),
    "log": (),
}


def describe_distribution(distribution: object, location: str) -> Description:
    """Return the name and parameters for `build_distribution`. `location` names the value in an error."""
    if isinstance(distribution, _FAMILY_TYPES):
        distribution = distribution.freeze()
    describe = _describe_frozen if hasattr(distribution, "dist") else _describe_random_variable
    description = describe(distribution)
    if description is None:
        raise ValueError(
            f"{location} is a distribution defined by functions of your own, which a model file cannot hold; "
            "use one of SciPy's families, or a subclass of sklar.margins.Margin"
        )
    return description


def build_distribution(name: str, parameters: dict[str, Any]) -> Any:
    """Construct the SciPy distribution that a model file describes."""
    if "of" in parameters and not _is_random_variable(parameters["of"]):
        raise ValueError('"of" must be a new-style distribution')
    if name not in ("rv_histogram", "poisson_binom", "Mixture"):  # their arrays do not broadcast
        check_broadcast_size(
            np.shape(value.support()[0] if _is_random_variable(value) else value)
            for value in parameters.values()
        )
    if name in _CONSTRUCTORS:
        return _CONSTRUCTORS[name](**parameters)
    if name in _RANDOM_VARIABLE_PARAMETERS:
        return getattr(stats, name)(**parameters)
    if name not in _FAMILIES:
        raise ValueError("SciPy has no such family")
    if name == "irwinhall":  # its formulas build a spline with a knot for each term
        check_element_count(int(np.max(parameters["n"])), _MAX_IRWIN_HALL_TERMS)
    parameterization = parameters.pop("parameterization", None) if name == "levy_stable" else None
    distribution = _FAMILIES[name](**parameters)
    if parameterization:
        distribution.dist.parameterization = parameterization
    return distribution


def _describe_frozen(distribution: Any) -> Description | None:
    family = distribution.dist
    names = [*_list_shapes(family), "loc", "scale"]
    parameters = dict(zip(names, distribution.args, strict=False)) | distribution.kwds
    if type(family) is stats.rv_histogram:
        _, edges = next(value for value in vars(family).values() if _is_histogram(value))
        edges = np.asarray(edges)
        return "rv_histogram", {
            "heights": family.pdf(edges[:-1] / 2 + edges[1:] / 2),
            "edges": edges,
            **parameters,
        }
    if family.name == "levy_stable":  # a setting, but one that changes what the parameters mean
        parameters["parameterization"] = family.parameterization
    return (family.name, parameters) if _is_scipy_family(family) else None


def _describe_random_variable(variable: object) -> Description | None:
    cls = type(variable)
    if not cls.__module__.startswith("scipy.stats."):
        return None
    if cls is stats.Mixture:
        return "Mixture", _read_attributes(variable, "components", "weights")
    for name, parameter_names in _RANDOM_VARIABLE_PARAMETERS.items():
        if isinstance(variable, getattr(stats, name)):
            is_standard = repr(variable).endswith("()")
            return name, {} if is_standard else _read_attributes(variable, *parameter_names)
    if (operand := _find_operand(variable)) is not None:
        return _describe_transformation(variable, operand)
    # The methods of a class from `make_distribution` are bound to the family that it wraps.
    owners = (getattr(method, "__self__", None) for method in vars(cls).values())
    if family := next(filter(_is_scipy_family, owners), None):
        return "make_distribution", {
            "family": family.name,
            **_read_attributes(variable, *_list_shapes(family)),
        }
    return None


def _describe_transformation(variable: object, operand: object) -> Description | None:
    with np.printoptions(floatmode="unique"):
        expression = repr(variable)
    match ast.parse(expression, mode="eval").body:
        case ast.Call(func=ast.Name(id=name)) if name in _FUNCTION_PARAMETERS:
            return name, {"of": operand, **_read_attributes(variable, *_FUNCTION_PARAMETERS[name])}
        # SciPy scales 1/X to get a/X.
        case ast.BinOp(op=ast.Div(), left=left) if _parse_number(left) is not None:
            return "one_over", {"of": operand}
        # A scaled reciprocal prints as a*1/(X).
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            return "shift_and_scale", {"of": operand, **_read_attributes(variable, "loc", "scale")}
        case ast.BinOp(op=ast.Pow(), right=right) if (exponent := _parse_number(right)) is not None:
            # SciPy takes the absolute value before an even power.
            return "power", {"of": operand if exponent % 2 else _find_operand(operand), "exponent": exponent}
        case ast.BinOp(op=ast.Pow(), left=left) if (base := _parse_number(left)) is not None:
            return "exponential", {"of": operand, "base": base}
    return None


def _parse_number(node: ast.expr) -> Any:
    """Evaluate a literal such as `2`, `np.float64(2.0)` or `array([2., 3.])`. Return `None` for other nodes."""
    match node:
        case ast.Call(func=ast.Attribute() | ast.Name(id="array"), args=[argument]):
            node = argument
    try:
        value = np.asarray(ast.literal_eval(node))
    except ValueError:
        return None
    return value[()] if value.dtype.kind in "iuf" else None


def _find_operand(variable: Any) -> Any:
    return next(filter(_is_random_variable, vars(variable).values()), None)


def _read_attributes(variable: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(variable, name) for name in names}


def _list_shapes(family: Any) -> list[str]:
    return (family.shapes or "").replace(",", " ").split()


def _is_random_variable(value: object) -> bool:
    return hasattr(value, "icdf")


def _is_histogram(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and np.size(value[1]) == np.size(value[0]) + 1


def _is_scipy_family(family: object) -> bool:
    if not isinstance(family, _FAMILY_TYPES):
        return False
    known = _FAMILIES.get(family.name)
    return known is not None and type(family) is type(known) and (family.a, family.b) == (known.a, known.b)
