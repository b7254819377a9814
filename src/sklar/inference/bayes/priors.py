"""Priors on single coordinates, each specified as the distribution of a monotone function of the coordinate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import asinh, inf

import numpy as np
from scipy.interpolate import CubicSpline

from sklar.copulas.base import Copula
from sklar.inference.parameter_space import ParameterSpace, find_declaring_component
from sklar.inference.regression.spaces import CoordinateSpace
from sklar.margins import Margin, ParametricMargin
from sklar.numerics.folded import MIN_PROBABILITY, subtract_folded
from sklar.numerics.types import FloatArray

type Transform = Callable[[FloatArray], FloatArray]

_NU_PRIOR = ParametricMargin("gamma", {"a": 2, "scale": 10})  # Juárez and Steel (2010)
_VAGUE_PRIOR = ParametricMargin("norm", {"loc": 0, "scale": 2.5})


@dataclass(frozen=True)
class CoordinatePrior:
    """The prior of the coordinate `index` of one space.

    `transform` maps rows of points to a quantity that is monotone in that coordinate. The quantity follows
    `distribution`, truncated to the quantity's range, or is uniform.
    """

    index: int
    transform: Transform
    distribution: Margin | None = None
    description: str = "uniform"

    @property
    def is_vague(self) -> bool:
        """Whether this is the default prior around the starting point."""
        return self.distribution is _VAGUE_PRIOR

    def logpdf(self, points: FloatArray, low: float, high: float) -> FloatArray:
        """Compute the log-density of the coordinate on [low, high], given the earlier coordinates."""
        z = points[:, self.index]
        up, down = np.minimum(z + 1e-6, high), np.maximum(z - 1e-6, low)
        probes = np.tile(points, (4, 1, 1))
        probes[..., self.index] = np.broadcast_arrays(up, down, low, high)
        at_up, at_down, at_low, at_high = self.transform(probes.reshape(-1, points.shape[1])).reshape(4, -1)
        jacobian = np.abs(at_up - at_down) / (up - down) + MIN_PROBABILITY
        if self.distribution is None:
            return np.log(jacobian / np.abs(at_high - at_low))
        mass = np.abs(subtract_folded(*self.distribution.to_folded([at_low, at_high])))
        return self.distribution.logpdf((at_up + at_down) / 2) + np.log(jacobian / mass)


def create_default_prior(space: CoordinateSpace, index: int) -> CoordinatePrior:
    """Return the default prior: for a copula parameter that determines Kendall's tau, uniform on tau."""
    # Within a factor of about 100 of the preliminary estimate, or within five scales of it for a location.
    vague = CoordinatePrior(index, _apply_to_coordinate(index, np.asarray), _VAGUE_PRIOR, "vague")
    if not isinstance(space, ParameterSpace):
        return vague
    name = space.coordinate_names[index]
    declared, scale = space.template.declaration(name), space.get_scale(name)
    if declared.domain is None:
        partial_tau = _apply_to_coordinate(index, lambda z: np.arctan(np.sinh(z)))
        return CoordinatePrior(index, partial_tau, description="uniform on each partial tau")
    if declared.null == inf:
        return CoordinatePrior(
            index, _apply_to_coordinate(index, scale.value), _NU_PRIOR, "gamma(2, scale 10)"
        )
    if tau := _interpolate_tau(space, name):
        return CoordinatePrior(index, _apply_to_coordinate(index, tau), description="uniform on tau")
    if np.isfinite(declared.domain.high - declared.domain.low):
        transform = scale.value if scale.high - scale.low > 1 else np.asarray
        return CoordinatePrior(index, _apply_to_coordinate(index, transform))
    return vague


def create_tau_prior(space: ParameterSpace, distribution: Margin) -> CoordinatePrior:
    """Return the prior under which Kendall's tau follows `distribution`."""
    if len(space.coordinate_names) != 1 or not (tau := _interpolate_tau(space, space.coordinate_names[0])):
        raise ValueError(
            "A prior on tau needs one free copula parameter that changes tau: name the parameters."
        )
    return CoordinatePrior(0, _apply_to_coordinate(0, tau), distribution, f"{distribution!r} on tau")


def create_parameter_prior(space: CoordinateSpace, index: int, distribution: Margin) -> CoordinatePrior:
    """Return the prior under which a scalar parameter follows `distribution`."""
    name = space.coordinate_names[index]
    if np.ndim(space.to_params(space.start)[name]):
        raise ValueError(f"{name} is a matrix: give the prior as a function of the parameters.")
    return CoordinatePrior(
        index,
        lambda points: np.array([space.to_params(z)[name] for z in points]),
        distribution,
        repr(distribution),
    )


def create_sinh_grid(low: float, high: float) -> FloatArray:
    """Return 129 coordinates that are densest near zero, where a model changes fastest."""
    return np.clip(np.sinh(np.linspace(asinh(low), asinh(high), 129)), low, high)


def _interpolate_tau(space: ParameterSpace, name: str) -> Transform | None:
    """Interpolate Kendall's tau along a parameter's coordinate.

    If other parameters are free, it is the tau of the component that declares this one, with the rest neutral.
    """
    family, local_name, scale = space.template, name, space.get_scale(name)
    if len(space.coordinate_names) > 1:
        family, local_name = find_declaring_component(family, name)
        domain = family.declaration(local_name).domain
        if len(family.params) > 1 and domain and domain.has_high:
            return None  # a weight or an asymmetry parameter, not a strength of dependence
        others = (key for key in family.params if key != local_name)
        family = family.with_params(**{key: _get_neutral_value(family, key) for key in others})
    grid = create_sinh_grid(scale.low, scale.high)
    values = tuple(scale.value(grid).tolist())
    taus = _tabulate_tau(family.with_params(**{local_name: values[len(values) // 2]}), local_name, values)
    return CubicSpline(grid, taus) if np.isfinite(taus).all() and abs(taus[-1] - taus[0]) > 1e-3 else None


def _apply_to_coordinate(index: int, function: Transform) -> Transform:
    return lambda points: function(points[:, index])


@lru_cache(maxsize=64)
def _tabulate_tau(family: Copula, name: str, values: tuple[float, ...]) -> FloatArray:
    return np.asarray(family.with_params(**{name: np.array(values)}).marginal([0, 1]).kendall_tau())


def _get_neutral_value(family: Copula, name: str) -> float:
    """Return a value at which a parameter neither adds dependence nor limits that of the others."""
    declared = family.declaration(name)
    if declared.null is None or declared.null == inf or declared.domain is None:
        return float(declared.typical[1])
    return float(declared.null if declared.domain.contains(declared.null) else declared.null + 1e-6)
