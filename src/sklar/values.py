"""Immutable values, the base of every model, and the protocol by which a model is saved."""

import dataclasses
from functools import cache
from typing import Any, Self, cast, dataclass_transform

import numpy as np

_MAX_PRINTED_ARRAY_SIZE = 16


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def frozen[Class: type](cls: Class) -> Class:
    """Make a frozen dataclass that keeps its base's `repr` and equality, which support arrays.

    Args:
        cls: A class with annotated fields, such as a subclass of `Copula`.

    Returns:
        The same class, with a generated constructor.
    """
    return cast(Class, dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))


class Savable:
    """An object that `sklar.save` can write. The keys of its `_state` are part of the file format."""

    def _state(self) -> dict[str, Any]:
        """Return numbers, text, arrays, SciPy distributions, other savables, and tuples or dicts of these."""
        raise NotImplementedError

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


@frozen
class Value(Savable):
    """A frozen dataclass that compares, prints and saves by its constructor's arguments."""

    def _state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _list_init_fields(cast(type, type(self)))}

    def _set_fields(self, **values: object) -> None:
        """Store validated fields, from `__post_init__` only. Arrays become read-only copies."""
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                value = value.copy()
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or type(other) is not type(self):
            return False
        return _are_equal(self._state(), other._state())

    def __hash__(self) -> int:
        return hash((type(self), *(value for value in self._state().values() if isinstance(value, float))))

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        arguments = (
            f"{name}={_format_value(value)}"
            for name, value in self._state().items()
            if not _are_equal(value, defaults.get(name))
        )
        return f"{type(self).__name__}({', '.join(arguments)})"


@cache
def _list_init_fields(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls) if field.init)


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_are_equal(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_are_equal, a, b, strict=True))
    return bool(a == b)


def _format_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _MAX_PRINTED_ARRAY_SIZE:
            return f"<array {'×'.join(map(str, value.shape))}>"
        return _format_value(value.tolist())
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_value, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else repr(value)
