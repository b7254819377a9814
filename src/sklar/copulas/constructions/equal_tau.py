"""Mixtures whose members share one Kendall's tau, as in Perrone, Rappold and Müller (2017)."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, cast, override

import numpy as np

from sklar.copulas import measures
from sklar.copulas.base import Copula
from sklar.copulas.constructions.mixture import ConvexCombination
from sklar.copulas.rotated import Rotated
from sklar.core.parameter_scales import create_search_scale
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.types import FloatOrArray
from sklar.values import frozen

_MAX_ABS_TAU = 1 - 1e-6


@frozen
class EqualTauMixture(ConvexCombination):
    """A mixture of one-parameter families that all have the same Kendall's tau, and differ only in shape.

    The parameters are `tau` and `weight0`, …. Kendall's tau is not linear in the copula, so the mixture's own is
    close to `tau` but not equal to it.

    Args:
        families: Classes, such as `Clayton`, or instances, such as `Clayton(1).rotate(180)` or `Gumbel(2, dim=3)`.
        tau: Kendall's tau of every member. An array gives a batch.
        weights: One probability per family, summing to one; equal by default. Each may be an array.

    Raises:
        ValueError: If a family does not have exactly one parameter, the dimensions differ, a family cannot attain
            `tau`, or `weights` is invalid.
    """

    families: Sequence[Copula | type[Copula]]
    tau: Any = parameter(Interval(-1, 1), typical=(0.1, 0.8), null=0)
    weights: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.families, Sequence) or not self.families:
            raise ValueError(f"families must be a list, such as [Clayton, Gumbel], not {self.families!r}.")
        self._set_fields(families=tuple(self.families))
        if len(dims := {_validate_family(family).dim for family in self.families}) > 1:
            raise ValueError(f"families must all have the same number of columns, not {sorted(dims)}.")
        self._store_weights(len(self.families))
        super().__post_init__()

    def __repr__(self) -> str:
        text = super().__repr__()
        for family in self.families:
            text = text.replace(repr(family), getattr(family, "__name__", repr(family)))
        return text

    @cached_property
    def members(self) -> Sequence[Copula]:
        """Each family's member with Kendall's tau `tau`."""
        return tuple(_create_member(family, self.tau) for family in self.families)

    @override
    def map_batch(self, change: Callable[[Any], Any]) -> Self:
        mapped = super().map_batch(change)
        # Slicing the members avoids solving for their parameters again.
        vars(mapped)["members"] = tuple(member.map_batch(change) for member in self.members)
        return mapped

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        if name != "tau":
            return super()._declare_parameter(name, earlier)
        lows, highs = zip(*map(_compute_tau_range, cast(Sequence[Hashable], self.families)), strict=True)
        low, high = max(lows), min(highs)
        return Parameter(Interval(low, high), (0.9 * low + 0.1 * high, 0.2 * low + 0.8 * high), null=0)

    @override
    def get_components(self) -> dict[str, Any]:
        return {}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        return type(self)(self.families, values.get("tau", self.tau), self._update_weights(values))

    def _describe_domain_context(self) -> str:
        return " for these families"


def _validate_family(family: Copula | type[Copula]) -> Copula:
    template = family.template() if isinstance(family, type) and issubclass(family, Copula) else family
    if not isinstance(template, Copula) or len(template.params) != 1 or template.batch_shape:
        raise ValueError(
            f"families must have exactly one parameter each, which tau determines, unlike {family!r}."
        )
    return template


def _create_member(family: Copula | type[Copula], tau: FloatOrArray) -> Copula:
    if isinstance(family, Rotated):
        return _create_member(family.base, tau if family.degrees == 180 else -tau).rotate(family.degrees)
    if isinstance(family, Copula):
        return measures.solve_for_measure(family, next(iter(family.params)), "kendall_tau", tau)
    return family.from_tau(tau)


@lru_cache(maxsize=128)
def _compute_tau_range(family: Copula | type[Copula]) -> tuple[float, float]:
    """Compute the minimum and maximum Kendall's tau of a family."""
    template = _validate_family(family)
    (name,) = template.params
    scale = create_search_scale(template.declaration(name))
    extremes = template.with_params(**{name: scale.value(np.array([scale.low, scale.high], dtype=float))})
    low, high = np.clip(np.sort(extremes.marginal([0, 1]).kendall_tau()), -_MAX_ABS_TAU, _MAX_ABS_TAU)
    return float(low), float(high)
