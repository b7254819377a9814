"""The families that `sklar.fit` chooses among."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self, override

import numpy as np

from sklar.core.parameters import Interval
from sklar.core.validation import validate_choice
from sklar.margins.base import MarginKind
from sklar.margins.families import FAMILIES, FrozenFamily
from sklar.margins.scipy_like import SciPyLikeMargin, format_scipy_call
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen


@frozen
class ParametricMargin(SciPyLikeMargin):
    """A common distribution under SciPy's names: `ParametricMargin("gamma", {"a": 2, "scale": 3})`.

    It equals `to_scipy()`, but is faster to import and to call.

    Args:
        family: One of norm, logistic, t, gumbel_r, genextreme, expon, lognorm, gamma, weibull_min, lomax, fisk, beta,
            poisson and nbinom.
        parameters: Every parameter of the family: its shapes, `scale` if it is continuous, and `loc` if its support
            is the real line. Values may be arrays that broadcast together.

    Raises:
        ValueError: If the family is unknown, or a parameter is missing, unknown or outside its domain.
    """

    family: str
    parameters: Mapping[str, Any]

    def __post_init__(self) -> None:
        validate_choice(self.family, "family", FAMILIES)
        domains = FAMILIES[self.family].domains
        if not isinstance(self.parameters, Mapping) or set(self.parameters) != set(domains):
            raise ValueError(f"The parameters of {self.family} are {', '.join(domains)}.")
        values = {name: np.array(self.parameters[name], float)[()] for name in domains}
        for name, value in values.items():
            if not domains[name].contains(value).all():
                raise ValueError(f"{name} of {self.family} must lie in {domains[name]}, not {value}.")
        self._set_fields(parameters=MappingProxyType(values))
        self.batch_shape  # noqa: B018 (raises if the parameters do not broadcast)

    @cached_property
    @override
    def kind(self) -> MarginKind:
        return "discrete" if FAMILIES[self.family].is_discrete else "continuous"

    @cached_property
    @override
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast(*self.parameters.values()).shape

    @property
    @override
    def params(self) -> dict[str, FloatOrArray]:
        return dict(self.parameters)

    @property
    @override
    def parameter_domains(self) -> Mapping[str, Interval]:
        return FAMILIES[self.family].parameter_domains

    @override
    def support(self) -> tuple[FloatOrArray, FloatOrArray]:
        return self._closed_form.support()

    def to_scipy(self) -> Any:
        """Convert to the same distribution from `scipy.stats`.

        Returns:
            A frozen distribution, with its moments and other methods.
        """
        import scipy.stats

        return getattr(scipy.stats, self.family)(**self.parameters)

    def __repr__(self) -> str:
        return format_scipy_call(self.family, self.parameters)

    def __reduce__(self) -> tuple[object, ...]:
        return ParametricMargin, tuple(self._state().values())

    def _replace_params(self, values: Mapping[str, FloatOrArray]) -> Self:
        return type(self)(self.family, {**self.parameters, **values})

    def _state(self) -> dict[str, Any]:
        return {"family": self.family, "parameters": dict(self.parameters)}

    @cached_property
    def _closed_form(self) -> FrozenFamily:
        return FAMILIES[self.family].freeze(self.parameters)
