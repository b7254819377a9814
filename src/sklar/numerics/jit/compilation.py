"""Kernels and loops that are compiled on their first call. numba is imported only then."""

import functools
from typing import Any

import numpy as np

from sklar.numerics.jit.array_formulas import has_independent_range, run_kernel_on_arrays
from sklar.numerics.jit.interpreter import IS_JIT_DISABLED, current_mode, interpret_loop
from sklar.numerics.jit.registry import IMPLEMENTATIONS, Formula, Implementation


def compile_kernel(function: Formula, **options: Any) -> Any:
    """Compile `function` on its first call, with numba's `options`, and cache the machine code on disk.

    The compiled function releases the GIL, so `map_in_threads` runs it in parallel. numba compiles every array
    function that it calls too, so allocate arrays outside it, and assign elements rather than slices.
    """

    @functools.cache
    def get_dispatcher() -> Formula:
        from sklar.numerics.jit.dispatchers import create_cached_dispatcher

        return create_cached_dispatcher(function, **options)

    @functools.wraps(function)
    def run_kernel(*arguments: Any) -> Any:
        interprets_formulas, size_limit = current_mode.get()
        if interprets_formulas and not IS_JIT_DISABLED and has_independent_range(function):
            return run_kernel_on_arrays(run_kernel, arguments)
        if size_limit and np.size(arguments[0]) < size_limit:
            with np.errstate(all="ignore"):
                return function(*arguments)
        return get_dispatcher()(*arguments)

    IMPLEMENTATIONS[run_kernel] = Implementation(function, options)
    return run_kernel


def compile_loop(formula: Formula, layout: str) -> Formula:
    """Return `loop(out, arguments)`, which fills the flat array `out` with the values of `formula`.

    Args:
        formula: A function of floats, registered by `inlined`.
        layout: A letter for each item of the tuple `arguments`: `s` for a float, `v` for a flat array, and `p`
            for a flat array of pairs, which passes two floats to the formula.

    Returns:
        The loop. If `layout` has a `p`, the loop returns whether any result is NaN.
    """

    @functools.cache
    def get_compiled_loop() -> Formula:
        from sklar.numerics.jit.loops import build_loop

        return build_loop(formula, layout)

    def run_loop(out: Any, arguments: Any) -> bool:
        if current_mode.get().interprets_formulas:
            return interpret_loop(formula, layout, out, arguments)
        return get_compiled_loop()(out, arguments)

    return run_loop
