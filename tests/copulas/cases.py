"""The families, discovered from the public names, and members of each."""

import dataclasses

import numpy as np

import sklar
from sklar.inference.parameter_space import ParameterSpace

PUBLIC_CLASSES = [getattr(sklar, name) for name in sklar.__all__ if name[0].isupper()]
FAMILIES = [cls for cls in PUBLIC_CLASSES if cls.__module__.startswith("sklar.copulas.families")]
PARAMETRIC_FAMILIES = [family for family in FAMILIES if family.template().params]
MULTIVARIATE_FAMILIES = [
    family for family in FAMILIES if "dim" in {field.name for field in dataclasses.fields(family)}
]

CORR = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])


def create_typical_members(family, **given):
    """Return the members at the two ends of the typical parameter ranges."""
    space = ParameterSpace(family.template(**given))
    return [space.to_model(point) for point in np.unique(space.start_grid[[0, -1]], axis=0)]


BIVARIATE_COPULAS = [copula for family in FAMILIES for copula in create_typical_members(family)] + [
    sklar.Tawn(0.4, 0.9, 3)
]
ROTATED_COPULAS = [
    base.rotate(degrees) for base in (sklar.Clayton(2), sklar.Tawn(0.4, 0.9, 3)) for degrees in (90, 180, 270)
]
TRIVARIATE_COPULAS = [family.template(dim=3) for family in MULTIVARIATE_FAMILIES] + [
    sklar.Gaussian(corr=CORR),
    sklar.Student(corr=CORR, nu=3.5),
    sklar.Gumbel(2, dim=3).rotate(180),
]
