"""Digests of everything that a function's machine code depends on."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Hashable
from functools import cache
from importlib import resources
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

from sklar.numerics.jit.registry import IMPLEMENTATIONS

# Functions and modules of these packages are identified by name, since the digest covers their versions.
_VERSIONED_PACKAGES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


class _UntrackedDependencyError(Exception):
    """The function depends on an object whose changes the digest would not reflect."""


def compute_fingerprint(function: Callable[..., Any]) -> str | None:
    """Digest the bytecode of `function` and of every function and constant that it reaches.

    Returns:
        A hexadecimal digest, or `None` if any of that code is recursive or defined outside sklar. A user's
        function can be implemented elsewhere through `numba.extending.overload`, which no traversal finds.
    """
    try:
        description = _describe_value(function, ())
    except _UntrackedDependencyError, RecursionError:
        return None
    return hashlib.blake2s(_digest_toolchain() + repr(description).encode(), digest_size=16).hexdigest()


@cache
def _digest_toolchain() -> bytes:
    """Digest the compilers' versions and this package's source, which holds the code generators."""
    versions = repr((sys.version, numba.__version__, llvmlite.__version__, np.__version__)).encode()
    paths = resources.files(__package__).iterdir()  # without an anchor, it inspects the whole call stack
    sources = sorted(path.read_bytes() for path in paths if path.name.endswith(".py"))
    return hashlib.blake2s(b"".join([versions, *sources])).digest()


def _describe_value(value: Any, attribute_names: tuple[str, ...]) -> object:
    """Reduce `value` to built-in types. Of a module, only the `attribute_names` are followed."""
    match value:
        case None | int() | float() | complex() | str() | bytes() | slice() | np.generic() | np.dtype():
            return repr(value)
        case np.ndarray():
            return value.dtype.str, value.shape, value.tobytes()
        case tuple() | list():
            return [_describe_value(item, attribute_names) for item in value]
        case set() | frozenset():
            return sorted(map(repr, value))
        case dict():
            return _describe_value(list(value.items()), attribute_names)
        case CodeType():
            return value.co_code, value.co_names, _describe_value(value.co_consts, ())
        case numba.types.Type() | np.ufunc() | BuiltinFunctionType():
            return str(value)
        case ModuleType():
            return _describe_module(value, attribute_names)
    if not isinstance(value, Hashable):
        raise _UntrackedDependencyError
    return _describe_callable(value)


def _describe_module(module: ModuleType, attribute_names: tuple[str, ...]) -> object:
    if not _is_own_module(module.__name__):
        return module.__name__
    return _describe_value([vars(module).get(name) for name in attribute_names], attribute_names)


@cache
def _describe_callable(value: Any) -> object:
    function = inspect.unwrap(value)
    if not isinstance(function, FunctionType | type):
        raise _UntrackedDependencyError
    name = f"{function.__module__}.{function.__qualname__}"
    if not _is_own_module(name) or _is_in_toolchain(function):
        return name
    if isinstance(function, type):
        return name, getattr(function, "_fields", None)  # compiled code indexes a named tuple by position
    names = _collect_names(function.__code__)
    dependencies = [
        function.__code__,
        function.__defaults__,
        value in IMPLEMENTATIONS and IMPLEMENTATIONS[value].options,
        *map(function.__globals__.get, names),
        *(cell.cell_contents for cell in function.__closure__ or ()),
    ]
    return name, hashlib.blake2s(repr(_describe_value(dependencies, names)).encode()).digest()


def _is_in_toolchain(value: Any) -> bool:
    """Return whether `value` is defined at the top level of a module that `_digest_toolchain` covers."""
    module = sys.modules[value.__module__]
    return module.__package__ == __package__ and getattr(module, value.__name__, None) is value


def _collect_names(code: CodeType) -> tuple[str, ...]:
    """List the global and attribute names that `code` and its nested functions use."""
    nested = (_collect_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return sum(nested, code.co_names)


def _is_own_module(dotted_name: str) -> bool:
    package = dotted_name.partition(".")[0]
    if package != "sklar" and package not in _VERSIONED_PACKAGES:
        raise _UntrackedDependencyError
    return package == "sklar"
