"""Decoding of untrusted JSON values into models."""

import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sklar.io.models.limits import MAX_ELEMENT_COUNT, check_broadcast_size, check_depth, check_element_count
from sklar.io.models.registry import resolve_serialized_name
from sklar.numerics.types import Array
from sklar.values import Savable

_MAX_EMPTY_ROW_COUNT = 5000
_MAX_NDIM = 32
_SCIPY_DEPTH_COST = 5  # each distribution around another can double the cost of evaluating it
_NON_FINITE_LITERALS = ("inf", "-inf", "nan")
# Each numeric array type, with the JSON values that it may hold.
DTYPES: dict[str, set[type]] = {
    "bool": {bool},
    **{f"{name}{bits}": {int} for name in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": {int, float, str} for bits in (16, 32, 64)},
}


class Decoder:
    """Builds models of the built-in kinds and of the user's `families`, through their validating constructors."""

    def __init__(self, families: Mapping[str, type[Savable]]) -> None:
        self.families = families

    def decode(self, node: Any, depth: int = 0) -> Any:
        """Decode one JSON node at the given nesting `depth`."""
        check_depth(depth)

        def decode_items(nodes: list[Any]) -> tuple[Any, ...]:
            return tuple(self.decode(item, depth + 1) for item in nodes)

        def decode_fields(nodes: dict[str, Any], depth_cost: int = 1) -> dict[str, Any]:
            return {name: self.decode(item, depth + depth_cost) for name, item in nodes.items()}

        match node:
            case None | int() | float() | str():
                return node
            case list():
                return decode_items(node)
            case {"float": literal} if literal in _NON_FINITE_LITERALS:
                return float(literal)
            case {"dict": list(pairs)}:
                return _call_constructor("dict", dict, decode_items(pairs))
            case {"array": str(dtype), "shape": list(shape), "values": list(values)}:
                return _call_constructor(
                    "array", _build_array, dtype, shape, decode_items(values) if dtype == "object" else values
                )
            case {"state": dict(state)}:
                cls = self._resolve_class(node)
                return _call_constructor(cls.__name__, _build_model, cls, decode_fields(state))
            case {"class": reference}:
                return self._resolve_class(reference)
            case {"scipy": str(name), "parameters": dict(parameters)}:
                from sklar.io.models.scipy_distributions import build_distribution

                arguments = decode_fields(parameters, _SCIPY_DEPTH_COST)
                return _call_constructor(
                    f"SciPy distribution {name[:60]!r}", build_distribution, name, arguments
                )
        raise ValueError(f"the entry {reprlib.repr(node)} is damaged")

    def _resolve_class(self, node: object) -> type[Savable]:
        match node:
            case {"kind": str(name)}:
                return resolve_serialized_name(name)
            case {"family": str(name)} if name in self.families:
                return self.families[name]
            case {"family": str(name)}:
                raise ValueError(
                    f"it holds {name[:60]!r}, a family that is not part of sklar; "
                    "pass its class in sklar.load(path, families=[...])"
                )
        raise ValueError(f"the entry {reprlib.repr(node)} has no kind")


def _build_model(cls: type[Savable], state: dict[str, Any]) -> Savable:
    check_broadcast_size(value.shape for value in state.values() if isinstance(value, np.ndarray))
    return cls._from_state(state)


def _call_constructor(description: str, build: Callable[..., Any], *arguments: Any) -> Any:
    """Convert any exception to `ValueError`, since a damaged file can pass a constructor any type."""
    try:
        with np.errstate(all="ignore"):
            return build(*arguments)
    except Exception as error:
        raise ValueError(f"its {description} is not valid: {str(error) or type(error).__name__}") from error


def _build_array(dtype: str, shape: list[Any], values: Any) -> Array:
    if len(shape) > _MAX_NDIM or not all(type(length) is int and length >= 0 for length in shape):
        raise ValueError(f"{reprlib.repr(shape)} is not a valid shape")
    # The rows of an empty array take no space in the file, but a constructor may iterate over them.
    check_element_count(
        math.prod(filter(None, shape)), MAX_ELEMENT_COUNT if all(shape) else _MAX_EMPTY_ROW_COUNT
    )
    if math.prod(shape) != len(values):
        raise ValueError(f"{len(values):,} values do not fill the shape {shape}")
    if dtype == "object":
        return np.fromiter(values, object, len(values)).reshape(shape)
    types = set(map(type, values))
    if dtype == "str" and types <= {str}:
        check_element_count(len(values) * max(map(len, values), default=0))  # each is padded to the longest
    elif dtype not in DTYPES or not types <= DTYPES[dtype]:
        raise ValueError(f"its values are not of type {dtype[:60]!r}")
    elif str in types and not all(
        value in _NON_FINITE_LITERALS for value in values if isinstance(value, str)
    ):
        raise ValueError("it has text among its numbers")
    return np.array(values, dtype).reshape(shape)
