"""The `family` argument: a copula class, or a copula that serves as a template."""

import dataclasses
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, TypeGuard, cast

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.joe import Joe
from sklar.copulas.families.student import Student
from sklar.copulas.nonparametric.base import NonparametricCopula, list_estimator_options
from sklar.core.validation import validate_choice

type Family = type[Copula] | Copula

DEFAULT_FAMILIES = (Independence, Gaussian, Student, Clayton, Gumbel, Frank, Joe)


def is_nonparametric(family: object) -> TypeGuard[type[NonparametricCopula]]:
    """Return whether `family` is a class that is built from the data, not from declared parameters."""
    return isinstance(family, type) and issubclass(family, NonparametricCopula)


def validate_families(families: Iterable[Family]) -> list[Family]:
    """Return the `families` argument as a non-empty list."""
    if not isinstance(families, Iterable) or isinstance(families, str):
        raise ValueError(f"families must be a list such as [sklar.Gaussian, sklar.Gumbel], not {families!r}.")
    if not (families := list(families)):
        raise ValueError("families is empty: name at least one, such as sklar.Gaussian.")
    return families


def validate_family_options(family: Family, options: Collection[str]) -> None:
    """Reject keywords that are not options of a nonparametric family's estimator."""
    for name in options:
        if not is_nonparametric(family) or name not in list_estimator_options(family):
            raise ValueError(f"{getattr(family, '__name__', family)} has no option {name!r}.")


def create_template(family: Family, dim: int, correlation: str = "full") -> Copula:
    """Return a member of `family` with `dim` columns."""
    validate_choice(correlation, "correlation", ("full", "exchangeable"))
    is_class = isinstance(family, type) and issubclass(family, Copula)
    template = _create_typical_member(cast(Any, family), dim, correlation) if is_class else family
    if not isinstance(template, Copula):
        raise ValueError(f"A family is a copula class such as sklar.Gumbel, or a copula, not {family!r}.")
    if template.dim != dim:
        raise ValueError(f"{type(template).__name__} has {template.dim} columns here, and u has {dim}.")
    return template


def create_parametric_template(family: Family, dim: int, correlation: str = "full") -> Copula:
    """Return a member of `family`, which must be parametric and have a density."""
    if is_nonparametric(family) or not (template := create_template(family, dim, correlation)).has_density:
        raise ValueError(
            f"family must be a parametric family with a density, such as sklar.Gumbel, not {family!r}."
        )
    return template


@lru_cache(maxsize=256)
def _create_typical_member(family: Any, dim: int, correlation: str) -> Copula:
    if issubclass(family, Elliptical) and correlation == "full" and dim > 2:
        return family.template(corr=np.eye(dim))
    has_dim_field = any(field.name == "dim" for field in dataclasses.fields(family))
    try:
        return family.template(dim=dim) if has_dim_field else family.template()
    except TypeError:
        raise ValueError(f"Pass a {family.__name__} to start from, not the class itself.") from None
