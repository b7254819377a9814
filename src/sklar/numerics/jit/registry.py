"""The functions that compiled code can call. Registering one does not import numba."""

from collections.abc import Callable
from typing import Any, NamedTuple

type Formula = Callable[..., Any]

#: numba's options for formulas: a product and a sum may be rounded as one operation.
FORMULA_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}}


class Implementation(NamedTuple):
    """The Python function to compile, and numba's options for it."""

    function: Formula
    options: dict[str, Any]


#: By the object that compiled code names.
IMPLEMENTATIONS: dict[Formula, Implementation] = {}

#: The library functions that replace the most common formulas where NumPy evaluates them.
NUMPY_EQUIVALENTS: dict[Formula, Formula] = {}


def inlined(scalar_function: Formula, wrapper: Formula | None = None) -> Formula:
    """Let compiled code inline a function of floats. Calls from Python are unchanged.

    Args:
        scalar_function: The implementation.
        wrapper: The object that compiled code names, if it is not `scalar_function` itself.
    """
    IMPLEMENTATIONS[wrapper or scalar_function] = Implementation(scalar_function, FORMULA_OPTIONS)
    return scalar_function
