"""The model of an experiment: the response distribution at each setting, and nominal parameter values."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.design.information.evaluator import compute_accurate_information
from sklar.design.spaces import SpaceLike
from sklar.design.validation import MAX_ELEMENT_COUNT, to_finite_array
from sklar.joint.distribution import Joint
from sklar.margins import Margin
from sklar.margins.adapter import SciPyDistribution
from sklar.numerics.types import FloatArray
from sklar.values import frozen

#: Parameters by name. Each value is a float, or an array if its guess is one.
type ParameterValues = dict[str, Any]

MAX_PARAMETER_COUNT = 100


@frozen
class Model:
    """The distribution of one trial's responses, as a function of the setting and the parameters.

    Args:
        response: `response(x, p)` returns a `Joint`, or for a single response a SciPy distribution or a margin,
            with one distribution per setting. `x` holds n settings, with shape `(n,)` for one factor and
            `(n, factors)` for several. `p` is a dict like `params`.
        params: The guess at which designs are locally optimal: a number or an array for each name.
        space: The default design space, in any form that `optimal` accepts.

    Raises:
        ValueError: If `response` is not callable, or `params` does not hold from 1 to 100 finite numbers.
    """

    response: Callable[[FloatArray, ParameterValues], Joint | Margin | SciPyDistribution]
    params: Mapping[str, Any]
    space: SpaceLike | None = None

    def __post_init__(self) -> None:
        if not callable(self.response):
            raise ValueError(
                f"response must be a function of (x, p) that returns a distribution, not {self.response!r}."
            )
        if not isinstance(self.params, Mapping) or not self.params:
            raise ValueError(
                f"params must be a dict of guesses, such as {{'slope': 1}}, not {self.params!r}."
            )
        arrays = {name: to_finite_array(value, f"params[{name!r}]") for name, value in self.params.items()}
        if not 0 < (count := sum(array.size for array in arrays.values())) <= MAX_PARAMETER_COUNT:
            raise ValueError(f"params must hold from 1 to {MAX_PARAMETER_COUNT} numbers, not {count}.")
        object.__setattr__(self, "params", {name: a if a.ndim else float(a) for name, a in arrays.items()})

    def __repr__(self) -> str:
        guesses = ", ".join(f"{name}={value:.6g}" for name, value in zip(self.names, self.guess, strict=True))
        return f"Model({getattr(self.response, '__name__', 'response')}, {guesses})"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A name for each row of the information matrix. The entries of a vector are named like `beta[0]`."""
        return tuple(
            f"{name}{list(index) or ''}"
            for name, value in self.params.items()
            for index in np.ndindex(np.shape(value))
        )

    @cached_property
    def guess(self) -> FloatArray:
        """The parameters as one vector, in the order of `names`."""
        return np.concatenate([np.ravel(value) for value in self.params.values()])

    def with_params(self, **values: ArrayLike) -> Model:
        """Replace the guesses for some parameters.

        Args:
            **values: The new guesses, by name.

        Returns:
            A model with the same response function and space.

        Raises:
            ValueError: If a name is not in `params`.
        """
        if unknown := [name for name in values if name not in self.params]:
            raise ValueError(f"The model has no parameter {unknown[0]!r}; it has {', '.join(self.params)}.")
        return Model(self.response, {**self.params, **values}, self.space)

    def information(self, x: ArrayLike) -> FloatArray:
        """Compute the Fisher information of one trial at each setting.

        Args:
            x: Settings of shape `(...)` for one factor, or `(..., factors)` for several.

        Returns:
            Shape `(..., p, p)`, in the order of `names`.

        Raises:
            ValueError: If the information for a parameter is infinite, or a size limit is exceeded.
        """
        settings = to_finite_array(x, "x")
        batch_shape = settings.shape[:-1] if self._has_factor_axis(settings) else settings.shape
        matrix_shape = (len(self.names),) * 2
        if not settings.size:
            return np.empty(batch_shape + matrix_shape)
        flat = settings.reshape(-1, *settings.shape[len(batch_shape) :])
        validate_information_size(len(flat), "settings", self)
        return compute_accurate_information(self, flat).reshape(batch_shape + matrix_shape)

    def joint(self, x: FloatArray, values: FloatArray | None = None) -> Joint:
        """Call the response function.

        Args:
            x: Settings of shape `(n,)` or `(n, factors)`.
            values: Parameters of shape `(p,)`; `guess` by default.

        Returns:
            The distribution of the responses, with batch shape `(n,)` or `()`. A single response is named `y`.

        Raises:
            ValueError: If the response function returns anything else.
        """
        with np.errstate(all="ignore"):
            joint = self.response(x.copy(), self.unpack(self.guess if values is None else values))
        if not isinstance(joint, Joint):
            if not hasattr(joint, "cdf") or isinstance(joint, Copula):
                raise ValueError(
                    f"response must return a sklar.Joint or a univariate distribution, not {joint!r}."
                )
            joint = Joint(Independence(1), [joint], ["y"])
        if joint.batch_shape not in ((), (len(x),)):
            raise ValueError(
                f"For x of shape {x.shape}, response must return one distribution per setting, not a batch "
                f"of shape {joint.batch_shape}. With several factors, factor j is x[..., j]."
            )
        return joint

    def unpack(self, values: FloatArray) -> ParameterValues:
        """Convert a parameter vector to a dict.

        Args:
            values: Shape `(p,)`, in the order of `names`.

        Returns:
            A dict with the keys and shapes of `params`.
        """
        params, start = {}, 0
        for name, guess in self.params.items():
            part = values[start : (start := start + np.size(guess))]
            params[name] = part.reshape(np.shape(guess)).copy() if np.ndim(guess) else float(part[0])
        return params

    def positions(self, name: str) -> list[int]:
        """Find a parameter's rows in the information matrix.

        Args:
            name: A key of `params`, or one entry of a vector, such as `beta[1]`.

        Returns:
            Indices into `names`.

        Raises:
            ValueError: If the model has no such parameter.
        """
        indices = [k for k, entry in enumerate(self.names) if entry == name or entry.startswith(f"{name}[")]
        if not indices:
            raise ValueError(f"The model has no parameter {name!r}; it has {', '.join(self.names)}.")
        return indices

    def _has_factor_axis(self, x: FloatArray) -> bool:
        """Test whether the response function returns one distribution for each row of `x`."""
        if not x.ndim or not x.size:
            return False
        rows = x.reshape(-1, x.shape[-1])
        try:
            return self.joint(rows).batch_shape == (len(rows),)
        except Exception as error:
            # Only a function of several factors fails to index a flat x, and then the first error is the cause.
            with suppress(IndexError):
                self.joint(x.ravel())
                return False
            raise error


def get_response_names(joint: Joint) -> list[Hashable]:
    """Return the names of the responses, which default to `y1`, `y2` and so on."""
    return list(joint.names or [f"y{j + 1}" for j in range(joint.dim)])


def validate_information_size(setting_count: int, noun: str, *models: Model) -> None:
    """Raise a `ValueError` if the models' information matrices at all settings would not fit in memory."""
    if setting_count * sum(len(model.names) ** 2 for model in models) > MAX_ELEMENT_COUNT:
        raise ValueError(
            f"{setting_count:,} {noun} times the squared number of parameters exceeds the limit of "
            f"{MAX_ELEMENT_COUNT:,}: use fewer {noun}."
        )
