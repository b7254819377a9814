"""Evaluation of scalar formulas, and of kernels with an `independent_range`, on whole arrays by NumPy.

A formula runs unchanged, with an array for each float. If the elements disagree at an `if`, the call starts again
on each of the two groups.
"""

import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from types import BuiltinFunctionType, CellType, FunctionType
from typing import Any, NoReturn

import numpy as np

from sklar.numerics.jit.intrinsics import select
from sklar.numerics.jit.registry import IMPLEMENTATIONS, NUMPY_EQUIVALENTS, Formula

_RANGE_NAME = "independent_range"
_loop_depth = ContextVar("_loop_depth", default=0)


class _DivergenceError(Exception):
    """The elements where `mask` is set must be evaluated separately from the others."""

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask


class _Lanes(np.ndarray):
    """An array in the role of one number."""

    def __bool__(self) -> bool:
        true_count = np.count_nonzero(self)
        if 0 < true_count < self.size:
            raise _DivergenceError(np.asarray(self, bool))
        return bool(true_count)

    def __float__(self) -> NoReturn:
        """Bisect for a function that takes no arrays. Single elements are passed as scalars."""
        raise _DivergenceError(np.arange(self.size) < self.size // 2)

    __int__ = __index__ = __float__
    # Like a float, it is never modified in place.
    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__, __itruediv__ = np.ndarray.__mul__, np.ndarray.__truediv__  # type: ignore[assignment]


@np.errstate(all="ignore")
def evaluate_on_arrays(formula: Formula, arguments: list[Any]) -> Any:
    """Apply a registered `formula` to floats and to flat arrays of equal, non-zero length."""
    return _vectorize(formula)(*map(_to_operand, arguments))


@np.errstate(all="ignore")
def run_kernel_on_arrays(kernel: Formula, arguments: tuple[Any, ...]) -> Any:
    """Run a registered `kernel` for which `has_independent_range` holds."""
    return _vectorize(kernel)(*(a.view(_Lanes) if isinstance(a, np.ndarray) else a for a in arguments))


def has_independent_range(function: Formula) -> bool:
    """Return whether `function` loops over an `independent_range`."""
    return _RANGE_NAME in function.__code__.co_names


def _to_operand(value: Any) -> Any:
    """Convert to `_Lanes`, or to a NumPy scalar, which unlike a float follows IEEE 754 on division by zero."""
    if not isinstance(value, np.ndarray):
        return np.float64(value) if type(value) is float else value
    return value.view(_Lanes) if value.size > 1 else value.flat[0]


@functools.cache
def _vectorize(formula: Formula) -> Formula:
    """Copy the formula's function, with each function that it names replaced by one that takes arrays."""
    if formula in NUMPY_EQUIVALENTS:
        return NUMPY_EQUIVALENTS[formula]
    function: Any = IMPLEMENTATIONS[formula].function
    namespace = {"min": min, "max": max, **function.__globals__, _RANGE_NAME: _yield_all_indices}
    callees = {name: _translate(namespace[name]) for name in function.__code__.co_names if name in namespace}
    cells = tuple(CellType(_translate(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, namespace | callees, None, function.__defaults__, cells)
    return functools.partial(_call_by_branch, copy)


def _translate(value: Any) -> Any:
    if not isinstance(value, FunctionType | BuiltinFunctionType):
        return value
    if value in IMPLEMENTATIONS:
        return _vectorize(value)
    if value.__module__ == math.__name__ and isinstance(ufunc := vars(np).get(value.__name__), np.ufunc):
        return ufunc
    return _BRANCH_FREE_FUNCTIONS.get(value, value)


def _call_by_branch(function: Formula, *arguments: Any) -> Any:
    try:
        return _to_operand(function(*arguments))
    except _DivergenceError as error:
        mask = error.mask
    groups = mask.nonzero()[0], (~mask).nonzero()[0]
    parts = [_call_by_branch(function, *_take_elements(arguments, indices)) for indices in groups]
    return _merge_elements(groups, *parts)


def _take_elements(value: Any, indices: np.ndarray) -> Any:
    if isinstance(value, tuple):
        return tuple(_take_elements(item, indices) for item in value)
    return _to_operand(value[indices]) if isinstance(value, _Lanes) else value


def _merge_elements(groups: tuple[np.ndarray, np.ndarray], first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(_merge_elements(groups, *pair) for pair in zip(first, second, strict=True))
    merged = np.empty(len(groups[0]) + len(groups[1]), np.result_type(first, second))
    merged[groups[0]], merged[groups[1]] = first, second
    return merged.view(_Lanes)


def _yield_all_indices(stop: int) -> Iterator[np.ndarray]:
    """Yield one array, on an axis of its own so that it broadcasts against the indices of enclosing loops."""
    depth = _loop_depth.get()
    with _loop_depth.set(depth + 1):
        yield np.arange(stop).reshape(-1, *[1] * depth)


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return _to_operand(np.where(condition, if_true, if_false))


# `np.minimum` and `np.maximum` differ from the built-in functions for NaN and for zeros of opposite sign.
_BRANCH_FREE_FUNCTIONS: dict[Formula, Formula] = {
    select: _select,
    min: lambda *values: functools.reduce(lambda x, y: _select(y < x, y, x), values),
    max: lambda *values: functools.reduce(lambda x, y: _select(y > x, y, x), values),
}
