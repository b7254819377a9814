"""Link functions between a copula parameter and a linear predictor."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sklar.copulas.base import Copula
from sklar.copulas.elliptical import Elliptical
from sklar.core.parameters import Interval
from sklar.numerics.types import FloatArray

#: The name of a link, or its inverse as a function.
type Link = str | Callable[[FloatArray], FloatArray]
#: One link, or a link for each varying parameter.
type LinkSpec = Link | Mapping[str, Link]


class LinkFormula(NamedTuple):
    """A link as it is printed, and its inverse, which maps the linear predictor to the parameter."""

    text: str
    inverse: Callable[[FloatArray], FloatArray]


def create_link_formula(template: Copula, name: str, link: Link) -> LinkFormula:
    """Resolve the link of the parameter `name`. "auto" maps the real line onto the parameter's domain."""
    domain = template.declaration(name).domain
    if domain is None:
        raise ValueError(f"{name} is a matrix, and cannot depend on covariates: use one correlation, rho.")
    if callable(link):
        return LinkFormula(f"link({name})", link)
    formulas = {
        "auto": _create_default_formula(name, domain),
        "identity": LinkFormula(name, np.asarray),
        "log": LinkFormula(f"log({name})", np.exp),
        "logit": LinkFormula(f"logit({name})", expit),
        "atanh": LinkFormula(f"atanh({name})", np.tanh),
    }
    if not isinstance(link, str) or link not in formulas:
        raise ValueError(f"link must be a function or one of {', '.join(formulas)}, not {link!r}.")
    return formulas[link]


def assign_links(template: Copula, fixed: Collection[str], link: LinkSpec) -> dict[str, Link]:
    """Map each parameter that depends on the covariates to its link."""
    free = [name for name in template.params if name not in fixed]
    if isinstance(link, Mapping):
        if not link or not set(link) <= set(free):
            raise ValueError(f"link must name some of the free parameters ({', '.join(free) or 'none'}).")
        return dict(link)
    if len(free) == 1 or (isinstance(template, Elliptical) and free and free[0] != "nu"):
        return {free[0]: link}
    raise ValueError(
        f"link must specify which of the free parameters ({', '.join(free) or 'none'}) depend on the covariates, "
        "as in link={'theta': 'auto'}."
    )


def find_initial_intercept(template: Copula, name: str, formula: LinkFormula) -> float:
    """Return the predictor whose parameter is nearest the template's, outside the link's saturated regions."""
    domain, predictors = template.declaration(name).domain, np.sinh(np.linspace(-4.5, 4.5, 361))
    assert domain is not None
    with np.errstate(all="ignore"):
        values = np.asarray(formula.inverse(predictors), dtype=float)
        is_unsaturated = np.abs(np.gradient(values, predictors)) > 0.05
    usable = np.flatnonzero(domain.contains(values) & (is_unsaturated | ~is_unsaturated.any()))
    if not usable.size:
        raise ValueError(f"The link never takes {name} into its domain {domain}: choose another.")
    return float(predictors[usable[np.abs(values[usable] - template.params[name]).argmin()]])


def _create_default_formula(name: str, domain: Interval) -> LinkFormula:
    low, high = domain.low, domain.high
    if (low, high) == (-1, 1):
        return LinkFormula(f"atanh({name})", np.tanh)
    if np.isfinite(high - low):
        fraction = name if (low, high) == (0, 1) else f"({name} - {low:g}) / {high - low:g}"
        return LinkFormula(f"logit({fraction})", lambda eta: low + (high - low) * expit(eta))
    if np.isfinite(low):
        floor = max(low, 0)  # a negative Clayton parameter would give some rows density zero
        return LinkFormula(
            f"log({name} - {floor:g})" if floor else f"log({name})", lambda eta: floor + np.exp(eta)
        )
    if np.isfinite(high):
        return LinkFormula(f"-log({high:g} - {name})", lambda eta: high - np.exp(-eta))
    return LinkFormula(name, np.asarray)
