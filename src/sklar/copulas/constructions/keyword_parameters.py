"""Copulas whose parameters are keyword arguments of a user's function."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, Self, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.core.parameters import Interval, Parameter

#: The `(low, high)` range of some parameters, with None for no bound.
type ParameterBounds = Mapping[str, tuple[float | None, float | None]]

#: The limit on distinct parameter sets in a batch. Each is validated, and may be tabulated, separately.
MAX_PARAMETER_SET_COUNT = 10_000


class KeywordParameterCopula(Copula):
    """A subclass's `__init__` calls `_initialize`, and its `_validate` rejects values that give no copula."""

    def _initialize(
        self, settings: dict[str, Any], bounds: ParameterBounds | None, values: dict[str, Any]
    ) -> None:
        """Store the constructor's own arguments `settings` and the parameter `values` as attributes."""
        if reserved := [name for name in values if hasattr(type(self), name) or name.startswith("_")]:
            raise ValueError(f"A parameter cannot be called {reserved[0]!r}, which is a reserved name.")
        if bounds and not (isinstance(bounds, Mapping) and all(map(_is_pair, bounds.values()))):
            raise ValueError(
                f"bounds must map names to pairs, such as {{'theta': (1, None)}}, not {bounds!r}."
            )
        if unknown := [name for name in bounds or {} if name not in values]:
            raise ValueError(f"bounds names {unknown[0]!r}: give its value too, as {unknown[0]}=….")
        self._set_fields(**settings, **values, bounds=dict(bounds) if bounds else None)
        self._set_fields(_setting_names=(*settings, "bounds"), _parameter_names=tuple(values))
        self.__post_init__()
        with np.errstate(all="ignore"):
            self._validate()

    def _validate(self) -> None:
        raise NotImplementedError

    def _state(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in (*vars(self)["_setting_names"], *self._get_own_parameter_names())
        }

    def __repr__(self) -> str:
        text = super().__repr__()
        for function in filter(callable, self._state().values()):
            text = text.replace(repr(function), getattr(function, "__name__", repr(function)))
        return text

    @override
    def map_batch(self, change: Callable[[Any], Any]) -> Self:
        if not self.batch_shape:
            return self
        return self._copy_unchecked(
            **{name: change(value) for name, value in self._get_own_array_parameters().items()}
        )

    def _copy_unchecked(self, **changes: object) -> Self:
        """Copy without validation, for changes that cannot invalidate the copula."""
        copy = object.__new__(type(self))
        vars(copy).update(
            self._state() | changes,
            _setting_names=vars(self)["_setting_names"],
            _parameter_names=self._get_own_parameter_names(),
        )
        return copy

    def _get_own_parameter_names(self) -> tuple[str, ...]:
        return vars(self)["_parameter_names"]

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        low, high = (vars(self)["bounds"] or {}).get(name, (None, None))
        low, high = -inf if low is None else low, inf if high is None else high
        value = getattr(self, name)
        center = float(np.mean(value)) if np.asarray(value).dtype.kind in "fiu" else 0.0
        half_width = max(abs(center), 0.2) / 2
        typical = max(center - half_width, (low + center) / 2), min(center + half_width, (high + center) / 2)
        return Parameter(Interval(low, high), typical)

    def _list_distinct_params(self) -> tuple[list[dict[str, float]], Any]:
        """List the distinct parameter sets in the batch, and each batch element's index into that list."""
        if not self.batch_shape:
            return [{name: float(value) for name, value in self.params.items()}], 0
        table = np.stack(np.broadcast_arrays(*self.params.values()), axis=-1).reshape(-1, len(self.params))
        rows, labels = np.unique(table, axis=0, return_inverse=True)
        if len(rows) > MAX_PARAMETER_SET_COUNT:
            raise ValueError(
                f"A batch may have at most {MAX_PARAMETER_SET_COUNT:,} distinct parameter sets, "
                f"not {len(rows):,}: round them."
            )
        distinct = [dict(zip(self.params, row, strict=True)) for row in rows.tolist()]
        return distinct, labels.reshape(self.batch_shape)


def _is_pair(value: Any) -> bool:
    return np.shape(value) == (2,)
