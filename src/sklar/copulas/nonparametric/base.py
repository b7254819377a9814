"""The base class of copulas that are estimated directly from data, with no parameters to optimise."""

import inspect
from typing import Self

from sklar.copulas.base import Copula
from sklar.numerics.types import FloatArray
from sklar.values import frozen


@frozen
class NonparametricCopula(Copula):
    """A subclass implements `_estimate`, whose further keywords become options of `fit_copula`."""

    @classmethod
    def _estimate(cls, u: FloatArray, weights: FloatArray | None = None) -> Self:
        raise NotImplementedError


def estimate_nonparametric[C: NonparametricCopula](
    family: type[C], u: FloatArray, weights: FloatArray | None = None, **options: object
) -> C:
    """Estimate a copula from validated pseudo-observations of shape (rows, dim), with no missing values."""
    return family._estimate(u, weights, **options)


def list_estimator_options(family: type[NonparametricCopula]) -> list[str]:
    """List the names of the `options` that `estimate_nonparametric` accepts for `family`."""
    return list(inspect.signature(family._estimate).parameters)[2:]
