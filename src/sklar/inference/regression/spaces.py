"""The coordinate space that a likelihood needs of a model's component, and its implementation for margins."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import numpy as np

from sklar.inference.parameter_vectors import Params
from sklar.margins import Margin
from sklar.margins.parameters import MAX_PARAMETER_OFFSET, apply_parameter_offsets
from sklar.numerics.types import FloatArray


class CoordinateSpace(Protocol):
    """A box of coordinates that vary on a scale of about 1, each of which belongs to a named parameter."""

    low: FloatArray
    high: FloatArray
    coordinate_names: list[str]

    @property
    def start(self) -> FloatArray:
        """The starting point."""

    def to_params(self, point: FloatArray) -> Params:
        """Return the free parameters at a point."""

    def to_model(self, point: FloatArray) -> Any:
        """Return the model at a point, or raise `ValueError` if there is none."""


class MarginSpace:
    """Offsets from a margin's parameters, which are named `column.name`. Without `is_estimated` there are none."""

    def __init__(
        self,
        margin: Margin,
        column: Hashable,
        fixed: Mapping[str, Any] | None = None,
        is_estimated: bool = True,
    ) -> None:
        self.margin, fixed = margin, fixed or {}
        values = margin.params if is_estimated else {}
        qualified = {name: f"{column}.{name}" for name in values}
        self._start_params = {
            name: float(fixed.get(qualified[name], value)) for name, value in values.items()
        }
        domains = margin.parameter_domains if is_estimated else {}
        self._domains = {name: domain for name, domain in domains.items() if qualified[name] not in fixed}
        #: Every parameter at the start, including fixed ones.
        self.params = {qualified[name]: value for name, value in self._start_params.items()}
        self.coordinate_names = [qualified[name] for name in self._domains]
        self.start: FloatArray = np.zeros(len(self._domains))
        self.low: FloatArray = self.start - MAX_PARAMETER_OFFSET
        self.high: FloatArray = self.start + MAX_PARAMETER_OFFSET

    def to_params(self, point: FloatArray) -> Params:
        """Return the free parameters at a point."""
        return dict(zip(self.coordinate_names, self._apply_offsets(point).values(), strict=True))

    def to_model(self, point: FloatArray) -> Margin:
        """Return the margin at a point."""
        if not self.params:
            return self.margin
        return self.margin.with_params(**self._start_params | self._apply_offsets(point))

    def _apply_offsets(self, point: FloatArray) -> dict[str, float]:
        values = apply_parameter_offsets(self._start_params, self._domains, point)
        return {name: float(value) for name, value in values.items()}
