"""The reparameterisation of a copula's free parameters as a box, for optimisers, samplers and finite differences."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.protocols import Capability
from sklar.core.parameter_scales import SearchScale, create_search_scale
from sklar.core.parameters import Interval, Parameter
from sklar.inference.parameter_vectors import Params
from sklar.numerics.folded import below
from sklar.numerics.optimize import is_on_boundary
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray

type Bounds = Mapping[str, tuple[float | None, float | None]]
type BoundItems = tuple[tuple[str, tuple[float | None, float | None]], ...]

#: The largest number of coordinates in one optimisation.
MAX_PARAMETER_COUNT = 150
_PARTIAL_CORRELATION_SCALE = SearchScale(
    lambda z: _from_partial_correlations(np.tanh(z)),
    lambda corr: np.arctanh(_to_partial_correlations(corr)),
    -11.5,
    11.5,
)


class ParameterSpace:
    """A box [low, high] of which every point is a valid model. A correlation matrix has a coordinate per pair."""

    def __init__(self, template: Copula, fixed: Collection[str] = (), bounds: Bounds | None = None) -> None:
        self.template, self.bounds, self.params = template, bounds or {}, template.params
        if unknown := [name for name in [*fixed, *self.bounds] if name not in self.params]:
            known = ", ".join(self.params) or "none"
            raise ValueError(f"{type(template).__name__} has no parameter {unknown[0]!r}; it has {known}.")
        if template.batch_shape:
            raise ValueError("A fit starts from one model, not a batch: give each parameter a single value.")
        self.free_names = [name for name in self.params if name not in fixed]
        self.fixed_names = tuple(name for name in self.params if name in fixed)
        nan_params = {name: value * np.nan for name, value in self.params.items()}
        declared = {name: template.declaration(name, self.params) for name in self.free_names}
        #: The parameters whose domain depends on the values of earlier ones.
        self.dependent_names = {
            name for name in self.free_names if template.declaration(name, nan_params) != declared[name]
        }
        self._scales = {name: self._create_scale(name, declared[name]) for name in self.free_names}
        #: The parameter that each coordinate belongs to.
        self.coordinate_names = [
            name for name in self.free_names for _ in range(_count_coordinates(self.params[name]))
        ]
        self.low = np.array([self._scales[name].low for name in self.coordinate_names], float)
        self.high = np.array([self._scales[name].high for name in self.coordinate_names], float)

    @cached_property
    def start(self) -> FloatArray:
        """The template's point."""
        return self.to_point({})

    @cached_property
    def start_grid(self) -> FloatArray:
        """Starting points that cover the parameters' typical ranges, of shape `(points, coordinates)`."""
        scalars = [name for name in self.free_names if type(self.params[name]) is float]
        ranges = {name: self.template.declaration(name).typical for name in scalars}
        first, last = (self.to_point({name: ranges[name][side] for name in scalars}) for side in (0, 1))
        if first.size > 3:
            return first + below(sample_sobol(64, first.size, 0).T) * (last - first)
        fractions = np.linspace(0, 1, (1, 4, 4, 3)[first.size])
        return first + np.array(list(itertools.product(fractions, repeat=first.size))) * (last - first)

    @cached_property
    def tau_table(self) -> tuple[FloatArray, FloatArray] | None:
        """Increasing values of Kendall's tau and their points, if it has a closed form in one parameter."""
        determines_tau = len(self.free_names) == 1 or isinstance(self.template, Elliptical)
        if not determines_tau or Capability.KENDALL_TAU not in self.template.capabilities:
            return None
        points = np.repeat(self.to_point({"nu": 10.0})[None], 101, axis=0)
        points[:, 0] = np.linspace(max(self.low[0], -5), min(self.high[0], 5), len(points))
        taus = self.to_model(points).marginal([0, 1]).kendall_tau()
        return np.sort(taus), points[np.argsort(taus)]

    def invert_tau(self, tau: FloatOrArray) -> FloatArray:
        """Interpolate `tau_table`, to give starting points of shape `(*tau.shape, coordinates)`."""
        assert self.tau_table is not None
        taus, points = self.tau_table
        tau = np.maximum(tau, taus[0] + 0.02)  # steps are tiny near a bound at independence
        return np.array([np.interp(tau, taus, points[:, k]) for k in range(self.low.size)]).T

    @property
    def supports_batches(self) -> bool:
        """Whether every parameter is a scalar, so that one model can hold a batch of points."""
        return all(type(value) is float for value in self.params.values())

    def to_params(self, point: FloatArray) -> Params:
        """Return the free parameters at a point. With `supports_batches`, points of shape `(..., k)` give arrays."""
        params, offset = dict(self.params), 0
        for name in self.free_names:
            count, scale = _count_coordinates(self.params[name]), self.get_scale(name, params)
            if type(self.params[name]) is not float:
                params[name] = scale.value(point[offset : offset + count])
            else:
                value = scale.value(point[..., offset][()])
                params[name] = float(value) if point.ndim == 1 else value
            offset += count
        return {name: params[name] for name in self.free_names}

    def to_model(self, point: FloatArray) -> Copula:
        """Return the model at a point, or the batch of models at several."""
        return self.template.with_params(**self.to_params(point))

    def to_point(self, params: Mapping[str, object]) -> FloatArray:
        """Return the point nearest to `params`, which default to the template's."""
        values = self.params | dict(params)
        with np.errstate(all="ignore"):
            parts = [np.ravel(self.get_scale(n, values).coordinate(values[n])) for n in self.free_names]
        return np.fmin(np.fmax(np.concatenate([[], *parts]), self.low), self.high)

    def get_scale(self, name: str, earlier: Mapping[str, Any] | None = None) -> SearchScale:
        """Return a free parameter's transform, given the values of the earlier parameters."""
        if earlier is None or name not in self.dependent_names:
            return self._scales[name]
        return self._create_scale(name, self.template.declaration(name, earlier))

    def find_boundary_names(self, point: FloatArray) -> tuple[str, ...]:
        """Return the parameters that are on a boundary of the box at `point`."""
        return select_parameter_names(self.coordinate_names, is_on_boundary(point, self.low, self.high))

    def _create_scale(self, name: str, declared: Parameter) -> SearchScale:
        bounded = _apply_bounds(name, declared, *self.bounds[name]) if name in self.bounds else declared
        return create_search_scale(bounded) if declared.domain else _PARTIAL_CORRELATION_SCALE


def find_declaring_component(model: Copula, name: str) -> tuple[Copula, str]:
    """Return the innermost component of `model` that declares a parameter, and the parameter's name there."""
    for prefix, component in model.get_components().items():
        if name.startswith(prefix) and name.removeprefix(prefix) in component.params:
            return find_declaring_component(component, name.removeprefix(prefix))
    return model, name


def select_parameter_names(coordinate_names: Sequence[str], mask: BoolArray) -> tuple[str, ...]:
    """Return the distinct parameters that the coordinates under `mask` belong to."""
    return tuple(dict.fromkeys(itertools.compress(coordinate_names, mask)))


def validate_parameter_count(count: int) -> None:
    """Reject more coordinates than can be optimised and differenced in reasonable time."""
    if count > MAX_PARAMETER_COUNT:
        raise ValueError(
            f"This model has {count} free parameters, and at most {MAX_PARAMETER_COUNT} can be estimated "
            "together: fix some, or fit a Gaussian or Student copula, or a vine by fit_vine, to ranks."
        )


def validate_fixed(fixed: Mapping[str, Any] | None) -> Params:
    """Return the `fixed` argument as a dict."""
    if not isinstance(fixed := fixed or {}, Mapping):
        raise ValueError(f"fixed must map names to values, as in {{'nu': 4}}, not {fixed!r}.")
    return dict(fixed)


def validate_bounds(bounds: Bounds | None) -> BoundItems:
    """Return the items of the `bounds` argument, in hashable form."""
    if not bounds:
        return ()
    if not isinstance(bounds, Mapping) or not all(map(_is_bound_pair, bounds.values())):
        raise ValueError(f"bounds must map names to (low, high), as in {{'nu': (3, None)}}, not {bounds!r}.")
    return tuple((name, (low, high)) for name, (low, high) in bounds.items())


def _is_bound_pair(value: object) -> bool:
    pair = np.array(value, object)
    return pair.shape == (2,) and all(end is None or (isinstance(end, Real) and end == end) for end in pair)


def _count_coordinates(value: FloatOrArray) -> int:
    return 1 if isinstance(value, float) else len(value) * (len(value) - 1) // 2


def _apply_bounds(name: str, declared: Parameter, low: float | None, high: float | None) -> Parameter:
    domain = declared.domain
    if domain is None:
        raise ValueError(f"{name} is a matrix, and takes no bounds.")
    has_low, has_high = domain.has_low, domain.has_high
    new_low, new_high = domain.low, domain.high
    if low is not None and low > domain.low:
        new_low, has_low = low, True
    if high is not None and high < domain.high:
        new_high, has_high = high, True
    if not new_low < new_high:
        raise ValueError(
            f"The bounds of {name} leave no interval of its domain {domain}; use fixed= for a single value."
        )
    closed: Any = (("neither", "high"), ("low", "both"))[has_low][has_high]
    return replace(
        declared,
        domain=Interval(new_low, new_high, closed),
        null=None if declared.null == np.inf else declared.null,
    )


def _from_partial_correlations(partials: FloatArray) -> FloatArray:
    dim = round((1 + np.sqrt(1 + 8 * partials.size)) / 2)
    factor = np.eye(dim)
    factor[np.tril_indices(dim, -1)] = partials
    factor[:, 1:] *= np.sqrt(np.cumprod(1 - factor[:, :-1] ** 2, axis=1))
    return factor @ factor.T


def _to_partial_correlations(corr: FloatArray) -> FloatArray:
    factor, lower = np.linalg.cholesky(corr), np.tril_indices(len(corr), -1)
    return factor[lower] / np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1][lower])
