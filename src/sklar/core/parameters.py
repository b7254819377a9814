"""Parameter declarations, which validation, batching, fitting and the shared tests all read."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf
from typing import Any, Literal, Self, overload

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import Value, frozen


@dataclass(frozen=True)
class Interval:
    """The domain of a scalar parameter.

    Args:
        low: The lower bound, which may be `-inf`.
        high: The upper bound, which may be `inf`.
        closed: The finite bounds that belong to the domain: "both", "low", "high" or "neither".
    """

    low: FloatOrArray
    high: FloatOrArray
    closed: Literal["both", "low", "high", "neither"] = "both"

    @property
    def has_low(self) -> bool:
        """Whether the lower bound belongs to the domain."""
        return self.closed in ("both", "low") and bool(np.all(self.low > -inf))

    @property
    def has_high(self) -> bool:
        """Whether the upper bound belongs to the domain."""
        return self.closed in ("both", "high") and bool(np.all(self.high < inf))

    @overload
    def contains(self, x: float) -> bool: ...

    @overload
    def contains(self, x: FloatArray) -> BoolArray: ...

    def contains(self, x: Any) -> bool | BoolArray:
        """Test membership. NaN and infinite values are never members.

        Args:
            x: A number or an array.

        Returns:
            A boolean, or a mask of the shape of `x`.
        """
        is_above_low = x >= self.low if self.closed in ("both", "low") else x > self.low
        is_below_high = x <= self.high if self.closed in ("both", "high") else x < self.high
        return is_above_low & is_below_high & (abs(x) < inf)

    def __str__(self) -> str:
        low, high = (f"{end:g}" if np.ndim(end) == 0 else "…" for end in (self.low, self.high))
        return f"{'[' if self.has_low else '('}{low}, {high}{']' if self.has_high else ')'}"


@dataclass(frozen=True)
class Parameter:
    """The declaration of one parameter; see `parameter`. The `domain` of a correlation matrix is `None`."""

    domain: Interval | None
    typical: tuple[float, float] = (-1, 1)
    null: float | None = None


def parameter(domain: Interval, typical: tuple[float, float], null: float | None = None) -> Any:
    """Declare a scalar parameter of a family.

    Args:
        domain: The valid values.
        typical: The range in which searches start.
        null: The value at which the parameter adds no dependence, if any. It may be a limit outside `domain`.

    Returns:
        A dataclass field, to assign to the parameter's name in the class body.
    """
    return dataclasses.field(metadata={"parameter": Parameter(domain, typical, null)})


@frozen
class Parametric(Value):
    """A value with named parameters: those it declares, and those of its components."""

    def __post_init__(self) -> None:
        earlier: dict[str, Any] = {}
        for name in self._get_own_parameter_names():
            domain = self._declare_parameter(name, earlier).domain
            if domain is not None:
                earlier[name] = self._validate_parameter(name, domain)
        self._set_fields(**earlier)
        try:
            self.batch_shape  # noqa: B018
        except ValueError:
            shapes = ", ".join(f"{name} {np.shape(value)}" for name, value in self.params.items())
            raise ValueError(f"The parameters' shapes do not broadcast together: {shapes}.") from None

    @property
    def params(self) -> dict[str, Any]:
        """The parameters by name. Those of a component have its prefix, as in `base.theta`."""
        values = {name: getattr(self, name) for name in self._get_own_parameter_names()}
        components = self.get_components().items()
        return {
            prefix + name: value
            for prefix, component in components
            for name, value in component.params.items()
        } | values

    def with_params(self, **values: object) -> Self:
        """Return a copy with some parameters replaced.

        Args:
            **values: The new values, under the names in `params`.

        Returns:
            A validated model of the same class.

        Raises:
            ValueError: If a name is unknown, or a value is outside its domain.
        """
        changed = {name: values.pop(name) for name in self._get_own_parameter_names() if name in values}
        components = self.get_components()
        for prefix, component in components.items():
            component_values = {
                name: values.pop(prefix + name) for name in component.params if prefix + name in values
            }
            components[prefix] = component.with_params(**component_values) if component_values else component
        if values:
            listed = ", ".join(self.params) or "none"
            raise ValueError(
                f"{type(self).__name__} has no parameter {next(iter(values))!r}; it has {listed}."
            )
        return self._rebuild(changed, components)

    def declaration(self, name: str, earlier: Mapping[str, Any] | None = None) -> Parameter:
        """Look up the declaration of a parameter.

        Args:
            name: A key of `params`.
            earlier: Values of the parameters before it, on which its domain may depend. By default, `params`.

        Returns:
            An object with `domain`, `typical` and `null`, as passed to `sklar.parameter`.

        Raises:
            ValueError: If `name` is unknown.
        """
        earlier = self.params if earlier is None else earlier
        if name in self._get_own_parameter_names():
            return self._declare_parameter(name, earlier)
        for prefix, component in self.get_components().items():
            if name.startswith(prefix) and name.removeprefix(prefix) in component.params:
                component_values = {
                    key: earlier.get(prefix + key, value) for key, value in component.params.items()
                }
                return component.declaration(name.removeprefix(prefix), component_values)
        raise ValueError(f"{type(self).__name__} has no parameter {name!r}.")

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that array parameters broadcast to: `()` for a single model."""
        shapes = [np.shape(value) for value in self._get_own_array_parameters().values()]
        shapes += [
            component.batch_shape for component in self.get_components().values() if component.batch_shape
        ]
        return np.broadcast_shapes(*shapes) if shapes else ()

    @classmethod
    def template(cls, **given: object) -> Self:
        """Construct a member of the family without choosing all its parameters.

        Args:
            **given: Constructor arguments, or prefixed parameters of components.

        Returns:
            A model whose other parameters are at the midpoints of their typical ranges.
        """
        typical = {name: sum(declaration.typical) / 2 for name, declaration in _get_declarations(cls).items()}
        nested = {name: given.pop(name) for name in list(given) if "." in name}
        return cls(**typical | given).with_params(**nested) if nested else cls(**typical | given)

    def map_batch(self, change: Callable[[Any], Any]) -> Self:
        """Slice or reshape the batch.

        Args:
            change: The function to apply to every array parameter.

        Returns:
            A model with the transformed parameters, or this model if it has no batch.
        """
        if not self.batch_shape:
            return self
        changed = {name: change(value) for name, value in self._get_own_array_parameters().items()}
        return self._rebuild(
            changed, {key: component.map_batch(change) for key, component in self.get_components().items()}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._state(),)

    # Hooks for a subclass whose parameters are not simply its declared fields.

    def _get_own_parameter_names(self) -> tuple[str, ...]:
        return tuple(_get_declarations(type(self)))

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        """Declare a parameter of this class, whose domain may depend on `dim` or on `earlier` values."""
        return _get_declarations(type(self))[name]

    def get_components(self) -> dict[str, Any]:
        """List the parametric models that this one is built from.

        Returns:
            The components by the prefix of their parameter names, such as `"base."`.
        """
        return {f"{name}.": value for name, value in self._state().items() if isinstance(value, Parametric)}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        """Construct a copy with new `values` of this class's parameters, and new `components`."""
        return self._from_state(
            self._state() | values | {prefix[:-1]: component for prefix, component in components.items()}
        )

    def _get_own_array_parameters(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self._get_own_parameter_names()}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def _validate_parameter(self, name: str, domain: Interval) -> FloatOrArray:
        value = getattr(self, name)
        if type(value) is not float:
            value = np.asarray(value)
            if value.dtype.kind not in "fiu":
                raise ValueError(
                    f"{name} must be a number or an array of numbers, not {getattr(self, name)!r}."
                )
            value = value.astype(float) if value.ndim else float(value)
        is_valid = domain.contains(value)
        if is_valid is not True and not np.all(is_valid):
            invalid = np.broadcast_to(value, np.shape(is_valid))[~np.asarray(is_valid)].flat[0]
            raise ValueError(
                f"{type(self).__name__} needs {name} in {domain}{self._describe_domain_context()}, not {invalid:g}."
            )
        return value

    def get_block_width(self, dim: int) -> int:
        """Size the blocks of a large evaluation. A model that takes many small steps prefers more points per block.

        Args:
            dim: The number of floats in one point.

        Returns:
            The number of floats that one point counts for, at most `dim`.
        """
        return (
            min([dim, *(component.get_block_width(dim) for component in self.get_components().values())])
            if dim > 8
            else dim
        )

    def _describe_domain_context(self) -> str:
        """Return what the domains depend on, as a suffix for error messages such as " in 3 dimensions"."""
        return ""


def _read_declarations(family: Any) -> dict[str, Parameter]:
    fields = dataclasses.fields(family)
    return {field.name: field.metadata["parameter"] for field in fields if "parameter" in field.metadata}


_get_declarations: Callable[[Any], dict[str, Parameter]] = cache(_read_declarations)
