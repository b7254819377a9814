"""Late binding of the few concrete copulas that `Copula` itself returns.

`Copula.rotate`, `Copula.marginal` and `@` construct subclasses of `Copula`, which `base` cannot import. It names a
`Factory` instead, whose import path is resolved on first use. This table is the only such reference in the package;
all other behaviour that depends on the class is a hook that the subclass overrides.
"""

import pkgutil
from collections.abc import Callable
from enum import StrEnum
from functools import cache
from typing import Any


class Factory(StrEnum):
    """Import paths of callables that return a copula."""

    INDEPENDENCE = "sklar.copulas.families.basic:Independence"
    ROTATED = "sklar.copulas.rotated:Rotated"
    TRANSPOSED = "sklar.copulas.rotated:Transposed"
    MARKOV_PRODUCT = "sklar.copulas.constructions.product:compute_markov_product"


@cache
def resolve_factory(factory: Factory) -> Callable[..., Any]:
    """Import the callable that `factory` names."""
    return pkgutil.resolve_name(factory)
