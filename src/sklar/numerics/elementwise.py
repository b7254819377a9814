"""Scalar formulas that run as vectorised machine code over arrays.

A formula marked `@elementwise` is written for floats, with ordinary `if`s. Called from Python it broadcasts like
a ufunc; called from another formula or a kernel it is inlined. Unlike `numba.vectorize`, the loop sees scalar
arguments as constants and arrays as contiguous, which lets LLVM hoist the former and use SIMD on the latter.
"""

import functools
from typing import Any

import numpy as np

from sklar.numerics.jit.compilation import compile_loop
from sklar.numerics.jit.intrinsics import evaluate_polynomial, select, sum_quadrature
from sklar.numerics.jit.registry import Formula, inlined

__all__ = ["elementwise", "evaluate_polynomial", "inlined", "select", "sum_quadrature"]

_FLOAT = np.dtype(float)
_MIN_ROW_SIZE = 1024  # long enough to amortise a call from Python for each row


def elementwise(scalar_function: Formula) -> Formula:
    """Make a function of floats callable on arrays from Python, and on floats from compiled code."""
    loops: dict[str, Formula] = {}

    @functools.wraps(scalar_function)
    def apply_to_arrays(*arguments: Any) -> Any:
        shape, layout = None, ""
        flat_arguments: list[Any] = []
        for value in arguments:
            if type(value) is float and layout:
                layout += "s"
                flat_arguments.append(value)
            elif type(value) is np.ndarray and value.dtype == _FLOAT and shape in (None, value.shape):
                shape, layout = value.shape, layout + "v"
                flat_arguments.append(value.ravel())
            else:
                return _broadcast_and_apply(apply_to_arrays, arguments)
        if layout not in loops:
            loops[layout] = compile_loop(apply_to_arrays, layout)
        out = np.empty(shape or ())
        loops[layout](out.ravel(), tuple(flat_arguments))
        return out

    inlined(scalar_function, apply_to_arrays)
    return apply_to_arrays


def _broadcast_and_apply(formula: Formula, arguments: tuple[Any, ...]) -> Any:
    """Apply `formula` row by row if a batch of parameters is constant along long rows, and else all at once.

    A batch then shares the loop of a single parameter, in which the work on that parameter is hoisted.
    """
    shape = np.broadcast(*arguments).shape
    is_batch = [False, *(np.shape(value)[-1:] == (1,) for value in arguments[1:])]
    if not (any(is_batch) and shape[-1] >= _MIN_ROW_SIZE):
        return formula(*_broadcast_arguments(arguments, shape))
    views = [np.broadcast_to(np.asarray(value, float), shape) for value in arguments]
    columns = [
        view[..., 0].ravel().tolist()
        if is_constant or (index and isinstance(value, float))
        else [view[row] for row in np.ndindex(shape[:-1])]
        for index, (value, view, is_constant) in enumerate(zip(arguments, views, is_batch, strict=True))
    ]
    out = np.empty(shape)
    for out_row, *row in zip(out.reshape(-1, shape[-1]), *columns, strict=True):
        out_row[:] = formula(*row)
    return out


def _broadcast_arguments(arguments: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """Convert the arguments to floats and to float arrays of this `shape`.

    The first argument and arrays with no dimensions are broadcast too, so that only parameters are constants
    of the loop: each mix of floats and arrays is compiled on its own.
    """
    return [
        float(value)
        if index and isinstance(value, float)
        else _broadcast_copy(np.asarray(value, float), shape)
        for index, value in enumerate(arguments)
    ]


def _broadcast_copy(value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if value.shape == shape:
        return value
    full = np.empty(shape)
    full[...] = value
    return full
