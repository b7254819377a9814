"""Functions of the parameters, linearised at the model's guess for the delta method."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklar.design.model import Model, ParameterValues
from sklar.design.validation import to_finite_array
from sklar.numerics.types import FloatArray

#: The name of a parameter, or a function of the dict of parameters. Either may stand for a vector.
type ParameterQuantity = Callable[[ParameterValues], ArrayLike] | str

_RELATIVE_STEP = 1e-5
_MIN_RELATIVE_CHANGE = 1e-9  # below this, rounding error affects a difference


def linearize_quantity(quantity: ParameterQuantity, model: Model, name: str) -> tuple[FloatArray, FloatArray]:
    """Return the s values of a quantity at the guess, and their gradients of shape `(p, s)`."""
    if isinstance(quantity, str):
        indices = model.positions(quantity)
        return model.guess[indices], np.eye(len(model.names))[:, indices]
    if not callable(quantity):
        raise ValueError(f"{name} must be the name of a parameter or a function of p, not {quantity!r}.")
    values = to_finite_array(quantity(model.unpack(model.guess)), name).ravel()
    gradients = compute_gradient(quantity, model, name).reshape(len(model.names), -1)
    if not values.size or not gradients.any(axis=0).all():
        raise ValueError(f"{name} must depend on the parameters, but its gradient at the guess is zero.")
    return values, gradients


def compute_gradient(function: Callable[[ParameterValues], ArrayLike], model: Model, name: str) -> FloatArray:
    """Differentiate at the guess by central differences. The first axis of the result runs over the parameters."""
    rows = []
    for guess, direction in zip(model.guess, np.eye(len(model.names)), strict=True):
        # A guess such as 1e-12 may be on the parameter's scale, or may stand for 0 and need a longer step.
        for step in _RELATIVE_STEP * np.geomspace(
            abs(guess) or 1, max(abs(guess), 1), 4 if 0 < abs(guess) < 1 else 1
        ):
            with np.errstate(all="ignore"):
                pair = [function(model.unpack(model.guess + sign * step * direction)) for sign in (1, -1)]
            forward, backward = to_finite_array(pair, f"{name} near the guess")
            if np.any(np.abs(forward - backward) > _MIN_RELATIVE_CHANGE * np.abs(forward)):
                break
        rows.append((forward - backward) / (2 * step))
    return np.array(rows)
