"""Which calls are interpreted instead of compiled: all under a debugger, and those of a small job."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from math import inf
from typing import Any, NamedTuple

import numpy as np

from sklar.numerics.jit.array_formulas import evaluate_on_arrays
from sklar.numerics.jit.registry import Formula

#: Whether `NUMBA_DISABLE_JIT` is set, so that all formulas and kernels run in the interpreter.
IS_JIT_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0")

_MAX_KERNEL_SIZE = 2**14
_BLOCK_SIZE = 2**14  # a formula's temporary arrays stay in the processor's cache


class InterpreterMode(NamedTuple):
    """Whether NumPy evaluates formulas, and the size of a first argument below which Python runs a kernel."""

    interprets_formulas: bool
    kernel_size_limit: float


_DEFAULT_MODE = InterpreterMode(IS_JIT_DISABLED, inf if IS_JIT_DISABLED else 0)

#: The mode of the calling thread. The tasks of a parallel call inherit it.
current_mode = ContextVar("current_mode", default=_DEFAULT_MODE)


def interpret_formulas() -> AbstractContextManager[object]:
    """Evaluate formulas by NumPy, which takes about 20 times as long as their machine code.

    Results can differ from compiled ones by rounding, so the decision to enter must depend on the input alone.
    """
    return current_mode.set(current_mode.get()._replace(interprets_formulas=True))


def interpret_small_inputs() -> AbstractContextManager[object]:
    """Like `interpret_formulas`, and also run kernels on small arrays in Python, so that numba is not imported."""
    return current_mode.set(
        InterpreterMode(True, max(current_mode.get().kernel_size_limit, _MAX_KERNEL_SIZE))
    )


def interpret_loop(formula: Formula, layout: str, out: Any, arguments: Any) -> bool:
    """Compute what the loop of `compile_loop` does. A debugger steps through one element at a time."""
    columns: list[Any] = []
    for letter, argument in zip(layout, arguments, strict=True):
        columns.extend(argument.reshape(-1, 2).T if letter == "p" else [argument])
    step = 1 if IS_JIT_DISABLED else _BLOCK_SIZE
    for start in range(0, len(out), step):
        block = slice(start, start + step)
        out[block] = evaluate_on_arrays(
            formula, [c[block] if isinstance(c, np.ndarray) else c for c in columns]
        )
    return "p" in layout and bool(np.isnan(out).any())
