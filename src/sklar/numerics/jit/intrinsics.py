"""Operations that must reach LLVM as straight-line code, since a branch or an inner loop prevents SIMD.

The interpreter runs these bodies. `generators` has the code that numba emits in their place.
"""

from typing import Any

import numpy as np

from sklar.numerics.jit.registry import Formula

#: The number of elements that `add_vector` adds at once.
VECTOR_SIZE = 16

#: `range`, for a kernel's loop whose iterations are independent and reach no `if`. Where NumPy evaluates formulas,
#: it runs such a kernel too, with all of the loop's indices at once.
independent_range = range


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Evaluate `if_true if condition else if_false` without a branch, so LLVM can hoist loop invariants."""
    return np.float64(if_true if condition else if_false)


def evaluate_polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Evaluate a polynomial whose `coefficients` are in increasing degree."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def sum_quadrature(integrand: Formula, rule: tuple[tuple[float, float], ...], arguments: Any) -> Any:
    """Sum `weight * integrand(node, *arguments)` over `rule`, a tuple of `(node, weight)` pairs, unrolled."""
    return sum(weight * integrand(node, *arguments) for node, weight in rule)


def add_vector(target: Any, target_start: int, source: Any, source_start: int) -> None:
    """Add `VECTOR_SIZE` integers of `source` to `target`, from flat indices into these contiguous arrays."""
    target.reshape(-1)[target_start:][:VECTOR_SIZE] += source.reshape(-1)[source_start:][:VECTOR_SIZE]
