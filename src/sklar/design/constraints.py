"""Constraints on a design: limits on a mean, on the allowed settings, and on the weights."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import numpy as np
from numpy.typing import ArrayLike

from sklar.design.information.outcomes import compute_margin_mean
from sklar.design.model import Model, ParameterValues, get_response_names
from sklar.design.validation import to_finite_array
from sklar.numerics.types import FloatArray
from sklar.values import frozen

#: A function of `(x, p)` with one value per setting, or the name of a response, which stands for its mean.
type SettingQuantity = Callable[[FloatArray, ParameterValues], ArrayLike] | str


@frozen
class MeanLimit:
    """A limit on the mean of a quantity over all trials: `MeanLimit("toxicity", maximum=0.3)`.

    Args:
        quantity: The name of a response, which stands for its mean at each setting; or a function of `(x, p)`, like
            the model's `response`, that returns a number for each setting.
        minimum: The lowest allowed mean.
        maximum: The highest allowed mean.

    Raises:
        ValueError: If neither limit is given, or `minimum` exceeds `maximum`.
    """

    quantity: SettingQuantity
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        validate_quantity(self.quantity, "quantity")
        _validate_limits(self, is_required=True)

    def __repr__(self) -> str:
        return _format_limits(f"mean of {get_quantity_name(self.quantity)}", self)


@frozen
class Region:
    """The allowed settings: `Region(lambda x, p: x.sum(axis=1) <= 1)`, or `Region("toxicity", maximum=0.4)`.

    Args:
        quantity: A function of `(x, p)` that returns whether each setting is allowed. With `minimum` or `maximum`,
            a quantity as in `MeanLimit`.
        minimum: The lowest allowed value at any setting.
        maximum: The highest allowed value at any setting.

    Raises:
        ValueError: If a response's name comes without a limit, or `minimum` exceeds `maximum`.
    """

    quantity: SettingQuantity
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        _validate_limits(self, is_required=isinstance(validate_quantity(self.quantity, "quantity"), str))

    def __repr__(self) -> str:
        return _format_limits(get_quantity_name(self.quantity), self)


@frozen
class WeightLimit:
    """A limit on the proportion of the trials at each of some settings: `WeightLimit(0, minimum=0.2)`.

    Args:
        points: One setting or several; by default, every candidate of a finite space.
        minimum: The lowest allowed weight at each of them.
        maximum: The highest allowed weight at each of them. It needs a finite space.

    Raises:
        ValueError: If neither limit is given, a limit is outside [0, 1], or `minimum` exceeds `maximum`.
    """

    points: ArrayLike | None = None
    _: KW_ONLY
    minimum: float | None = None
    maximum: float | None = None

    def __post_init__(self) -> None:
        _validate_limits(self, is_required=True)
        for name, limit in [("minimum", self.minimum), ("maximum", self.maximum)]:
            if limit is not None and not 0 <= limit <= 1:
                raise ValueError(f"{name} of a WeightLimit must be a proportion from 0 to 1, not {limit}.")

    def __repr__(self) -> str:
        location = "each candidate" if self.points is None else np.asarray(self.points).tolist()
        return _format_limits(f"weight at {location}", self)


type Constraint = MeanLimit | Region | WeightLimit


def validate_quantity(quantity: SettingQuantity, name: str) -> SettingQuantity:
    """Return `quantity` if it is a string or callable."""
    if not (isinstance(quantity, str) or callable(quantity)):
        raise ValueError(f"{name} must be a function of (x, p) or the name of a response, not {quantity!r}.")
    return quantity


def get_quantity_name(quantity: SettingQuantity) -> str:
    """Return the name of the response or of the function."""
    return quantity if isinstance(quantity, str) else getattr(quantity, "__name__", "function")


def evaluate_quantity(quantity: SettingQuantity, model: Model, x: FloatArray) -> FloatArray:
    """Evaluate at the model's guess, with a value for each of the settings `x`."""
    if isinstance(quantity, str):
        joint = model.joint(x)
        if quantity not in (names := get_response_names(joint)):
            raise ValueError(f"The model has no response {quantity!r}; it has {', '.join(map(str, names))}.")
        values = compute_margin_mean(joint.margins[names.index(quantity)])
        return np.broadcast_to(values, len(x))
    with np.errstate(all="ignore"):
        values = np.asarray(quantity(x.copy(), model.unpack(model.guess)), float)
    if values.shape not in ((), (len(x),)):
        raise ValueError(
            f"For x of shape {x.shape}, {get_quantity_name(quantity)} must return one value per setting, not "
            f"shape {values.shape}."
        )
    return np.broadcast_to(values, len(x))


def _validate_limits(constraint: Constraint, is_required: bool) -> None:
    class_name = type(constraint).__name__
    given = {"minimum": constraint.minimum, "maximum": constraint.maximum}
    limits = {name: to_finite_array(limit, name) for name, limit in given.items() if limit is not None}
    if is_required and not limits:
        raise ValueError(f"{class_name} needs minimum= or maximum=.")
    for name, limit in limits.items():
        if limit.ndim:
            raise ValueError(f"{name} of a {class_name} must be one number, not {limit.tolist()}.")
        object.__setattr__(constraint, name, float(limit))
    if limits.get("minimum", -np.inf) > limits.get("maximum", np.inf):
        raise ValueError(
            f"minimum={constraint.minimum} of a {class_name} exceeds maximum={constraint.maximum}."
        )


def _format_limits(subject: str, constraint: Constraint) -> str:
    prefix = "" if constraint.minimum is None else f"{constraint.minimum:g} <= "
    return prefix + subject + ("" if constraint.maximum is None else f" <= {constraint.maximum:g}")
