"""numba's dispatchers: one for each kernel or loop that Python calls, and one for each function that they inline."""

import functools
from typing import Any

import numba
from numba.core.typing.templates import infer_global

from sklar.numerics.jit.cache import MachineCodeCache
from sklar.numerics.jit.generators import register_intrinsics
from sklar.numerics.jit.pipeline import InlinedCompiler
from sklar.numerics.jit.registry import IMPLEMENTATIONS, Formula

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
_INLINED_OPTIONS: dict[str, Any] = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "pipeline_class": InlinedCompiler,
}


def create_cached_dispatcher(function: Formula, **options: Any) -> Any:
    """Return a dispatcher that releases the GIL and caches its machine code on disk."""
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS | options)(function)
    # numba has no public way to replace its cache.
    dispatcher._cache = MachineCodeCache(function, options, on_miss=_register_callees)
    return dispatcher


def _register_callees() -> None:
    register_intrinsics()
    for callee in list(IMPLEMENTATIONS):
        _register_callee(callee)


@functools.cache
def _register_callee(callee: Formula) -> Any:
    """Share one dispatcher among all callers. An `overload` would be compiled again for each caller's options."""
    function, options = IMPLEMENTATIONS[callee]
    dispatcher = numba.njit(**_OPTIONS | options | _INLINED_OPTIONS)(function)
    infer_global(callee, numba.types.Dispatcher(dispatcher))
    return dispatcher  # the type holds only a weak reference
