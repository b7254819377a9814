"""Encoding of models as JSON values."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sklar.io.models.decoding import DTYPES
from sklar.io.models.limits import check_depth
from sklar.io.models.registry import get_serialized_name, is_built_in
from sklar.numerics.types import Array
from sklar.values import Savable


class Encoder:
    """Encodes one model, and collects the user's classes that it holds in `families`."""

    def __init__(self) -> None:
        self.families: set[type] = set()

    def encode(self, value: Any, location: str, depth: int = 0) -> Any:
        """Encode `value` as a JSON node. `location` is its attribute path in the model, for errors."""
        check_depth(depth)

        def encode_items(values: Iterable[object]) -> list[Any]:
            return [self.encode(item, f"{location}[{i}]", depth + 1) for i, item in enumerate(values)]

        def encode_fields(state: Mapping[str, object]) -> dict[str, Any]:
            return {name: self.encode(item, f"{location}.{name}", depth + 1) for name, item in state.items()}

        match value:
            case None | bool() | int() | str():
                return value
            case np.bool_() | np.integer():
                return value.item()
            case float() | np.floating():
                return float(value) if math.isfinite(value) else {"float": str(float(value))}
            case tuple() | list() | range():
                return encode_items(value)
            case Mapping():
                return {"dict": encode_items(value.items())}
            case np.ndarray() if value.dtype.name in DTYPES:
                return {
                    "array": value.dtype.name,
                    "shape": list(value.shape),
                    "values": _encode_numbers(value),
                }
            case np.ndarray() if value.dtype.kind in "UTO":
                dtype = "str" if value.dtype.kind == "U" else "object"
                return {
                    "array": dtype,
                    "shape": list(value.shape),
                    "values": encode_items(value.ravel().tolist()),
                }
            case Savable():
                return self._encode_class(type(value)) | {"state": encode_fields(value._state())}
            case type() if issubclass(value, Savable):
                return {"class": self._encode_class(value)}
        if any(base.__module__.startswith("scipy.stats.") for base in type(value).__mro__):
            from sklar.io.models.scipy_distributions import describe_distribution

            name, parameters = describe_distribution(value, location)
            return {"scipy": name, "parameters": encode_fields(parameters)}
        description = "a function" if callable(value) else f"of type {type(value).__name__}"
        raise ValueError(
            f"{location} is {description}, but a model file holds only numbers, text and other models"
        )

    def _encode_class(self, cls: type) -> dict[str, Any]:
        if is_built_in(cls):
            return {"kind": get_serialized_name(cls)}
        self.families.add(cls)
        return {"family": cls.__name__}


def _encode_numbers(array: Array) -> list[Any]:
    values = array.ravel().tolist()
    for index in np.flatnonzero(~np.isfinite(array)):
        values[index] = str(values[index])
    return values
