"""The constraints and the cost of a design problem, in the solver's terms.

A limit on a mean or a maximum weight becomes a column of *excess*: a function of the setting whose mean under the
design must not be positive. Minimum weights become a fixed part of the design.
"""

from collections.abc import Sequence

import numpy as np

from sklar.design.constraints import (
    Constraint,
    MeanLimit,
    Region,
    SettingQuantity,
    WeightLimit,
    evaluate_quantity,
    get_quantity_name,
    validate_quantity,
)
from sklar.design.model import Model
from sklar.design.spaces import Box, Candidates, DesignSpace
from sklar.design.validation import to_finite_array
from sklar.numerics.types import BoolArray, FloatArray

MAX_LIMITED_POINT_COUNT = 500
#: The numbers of cells in the first scan of an interval for its region, and in each refinement of an end.
_SCAN_CELL_COUNT, _REFINEMENT_CELL_COUNTS = 10_000, (1000, 1000)

type Constraints = Constraint | Sequence[Constraint]


class Restrictions:
    """Constraints that must hold under each of `models`, and a cost that is averaged over them.

    `space` is narrowed to the regions if it is finite, or if they leave one interval. Otherwise `has_region` is true.
    """

    def __init__(
        self,
        models: Sequence[Model],
        space: DesignSpace,
        constraints: Constraints,
        cost: SettingQuantity | None,
    ) -> None:
        self.models, self.constraints = models, _validate_constraints(constraints)
        self.cost = None if cost is None else validate_quantity(cost, "cost")
        self.mean_limits = [item for item in self.constraints if isinstance(item, MeanLimit)]
        self._regions = [item for item in self.constraints if isinstance(item, Region)]
        self.space = space
        narrowed = self._narrow_space() if self._regions else space
        self.space, self.has_region = narrowed or space, narrowed is None
        self._minima: dict[tuple[float, ...], float] = {}
        self._maxima: dict[tuple[float, ...], float] = {}
        for limit in self.constraints:
            if isinstance(limit, WeightLimit):
                self._add_weight_limit(limit)
        self.minimum_settings, self.minimum_weights = self._to_arrays(self._minima)
        self._maximum_settings, self._maximum_weights = self._to_arrays(self._maxima)
        if (total := self.minimum_weights.sum()) > 1 + 1e-12:
            raise ValueError(f"The minimum weights of the constraints sum to {total:g}, which exceeds 1.")

    @property
    def is_smooth(self) -> bool:
        """Whether the sensitivity depends on no user function other than the models, and so has no jumps."""
        quantities = [self.cost, *(limit.quantity for limit in self.mean_limits)]
        return not (self.has_region or any(map(callable, quantities)))

    def contains(self, x: FloatArray) -> BoolArray:
        """Mark the settings in every region. A region is evaluated only at settings that earlier ones allow."""
        allowed = np.ones(len(x), bool)
        for region in self._regions:
            for model in self.models:
                if allowed.any():
                    allowed[allowed] = _test_region(
                        region, evaluate_quantity(region.quantity, model, x[allowed])
                    )
        return allowed

    def require_allowed(self, allowed: BoolArray) -> BoolArray:
        """Return a result of `contains`, or raise a `ValueError` if it marks no setting."""
        if not allowed.any():
            raise ValueError(
                f"No setting of {self.space} was found in the region {', '.join(map(repr, self._regions))}: "
                f"widen the region, or narrow the space around it."
            )
        return allowed

    def evaluate_excess(self, x: FloatArray) -> FloatArray:
        """Compute the excess over each limit, shape `(len(x), limits)`."""
        columns = [np.empty((len(x), 0))]
        for limit in self.mean_limits:
            for values in self._evaluate_finite(limit.quantity, x):
                columns += [] if limit.minimum is None else [limit.minimum - values]
                columns += [] if limit.maximum is None else [values - limit.maximum]
        if self._maxima:
            is_equal = x.reshape(len(x), 1, -1) == self._maximum_settings.reshape(len(self._maxima), -1)
            columns.append(is_equal.all(axis=-1) - self._maximum_weights)
        return np.column_stack(columns)

    def evaluate_costs(self, x: FloatArray) -> FloatArray:
        """Compute the cost of a trial at each setting, which is 1 by default."""
        if self.cost is None:
            return np.ones(len(x))
        costs = self._evaluate_finite(self.cost, x).mean(axis=0)
        if costs.min() <= 0:
            raise ValueError(
                f"cost must be positive, but is {costs.min():g} at x = {x[costs.argmin()]}: add the fixed cost of "
                f"a trial."
            )
        return costs

    def compute_means(self, x: FloatArray, weights: FloatArray) -> dict[str, float]:
        """Compute the mean cost and each limited mean. Of several models, report the one nearest to a limit."""
        means = {} if self.cost is None else {"cost": float(weights @ self.evaluate_costs(x))}
        for index, limit in enumerate(self.mean_limits):
            values = self._evaluate_finite(limit.quantity, x) @ weights
            name = get_quantity_name(limit.quantity)
            name = name if name not in means and name != "<lambda>" else f"limit {index + 1}"
            bounds = [bound for bound in (limit.minimum, limit.maximum) if bound is not None]
            means[name] = float(values[np.abs(values[:, None] - bounds).min(axis=1).argmin()])
        return means

    def _narrow_space(self) -> DesignSpace | None:
        """Return the allowed settings as a space, or `None` if they are neither finite nor one interval."""
        if isinstance(space := self.space, Candidates):
            return space.select(self.require_allowed(self.contains(space.points)))
        if not isinstance(space, Box) or space.dim > 1:
            return None
        x = np.linspace(space.low[0], space.high[0], _SCAN_CELL_COUNT + 1)
        indices = np.flatnonzero(self.contains(x))
        if indices.size < 2 or np.ptp(indices) >= indices.size:
            return None
        padded = np.pad(x, 1, "edge")
        low, high = (
            self._find_region_end(padded[index + 1], padded[index + 1 + step])
            for index, step in [(indices[0], -1), (indices[-1], 1)]
        )
        return Box(**{space.factors[0]: (low, high)})

    def _find_region_end(self, inside: float, outside: float) -> float:
        """Find the last allowed setting on the way from `inside` to `outside`."""
        for cell_count in _REFINEMENT_CELL_COUNTS * bool(inside != outside):
            x = np.linspace(inside, outside, cell_count + 1)
            index = np.append(self.contains(x[1:-1]), False).argmin()
            inside, outside = x[index : index + 2]
        return inside

    def _evaluate_finite(self, quantity: SettingQuantity, x: FloatArray) -> FloatArray:
        values = [evaluate_quantity(quantity, model, x) for model in self.models]
        return to_finite_array(values, f"The result of {get_quantity_name(quantity)}")

    def _add_weight_limit(self, limit: WeightLimit) -> None:
        if isinstance(self.space, Box) and (limit.points is None or limit.maximum is not None):
            raise ValueError(
                f"The constraint {limit} needs a space of candidates, not {self.space}. To limit the weight on a "
                f"range of settings, use a MeanLimit on a function that is 1 there and 0 elsewhere."
            )
        for key in map(tuple, self._resolve_points(limit).tolist()):
            if limit.minimum:
                self._minima[key] = max(limit.minimum, self._minima.get(key, 0))
            if limit.maximum is not None:
                self._maxima[key] = min(limit.maximum, self._maxima.get(key, 1))
        if len(self._maxima) > MAX_LIMITED_POINT_COUNT:
            raise ValueError(
                f"At most {MAX_LIMITED_POINT_COUNT} candidates can have a maximum weight, not {len(self._maxima):,}."
            )

    def _resolve_points(self, limit: WeightLimit) -> FloatArray:
        """Return the settings of the space that `limit` refers to, a row each."""
        space = self.space
        if limit.points is None:
            return space.to_settings(space.places()).reshape(-1, space.dim)
        points = to_finite_array(limit.points, "points of a WeightLimit")
        if not points.size or points.ndim > 2 or (space.dim > 1 and points.shape[-1:] != (space.dim,)):
            raise ValueError(
                f"points of a WeightLimit must be settings of {space.factors}, not {points.tolist()}."
            )
        points = points.reshape(-1, space.dim)
        nearest = space.find_nearest(points)
        is_valid = np.isclose(nearest, points, rtol=1e-9, atol=1e-12 * np.abs(points).max()).all(axis=1)
        is_valid &= self.contains(nearest if space.dim > 1 else nearest[:, 0])
        if not is_valid.all():
            raise ValueError(
                f"points of a WeightLimit must be allowed settings of the space ({space}), but "
                f"{points[~is_valid][0].squeeze().tolist()} is not."
            )
        return nearest

    def _to_arrays(self, limits: dict[tuple[float, ...], float]) -> tuple[FloatArray, FloatArray]:
        shape = (-1, self.space.dim) if self.space.dim > 1 else (-1,)
        return np.array(list(limits), float).reshape(shape), np.array(list(limits.values()), float)


def _validate_constraints(constraints: Constraints) -> tuple[Constraint, ...]:
    items = tuple(constraints) if isinstance(constraints, list | tuple) else (constraints,)
    valid = tuple(item for item in items if isinstance(item, MeanLimit | Region | WeightLimit))
    if len(valid) < len(items):
        raise ValueError(
            f"constraints must be a design.MeanLimit, Region or WeightLimit, or a list of them, not {constraints!r}."
        )
    return valid


def _test_region(region: Region, values: FloatArray) -> BoolArray:
    if region.minimum is None and region.maximum is None:
        if (is_numeric := (values != 0) & (values != 1)).any():
            raise ValueError(
                f"Without minimum= or maximum=, the function of a Region must return booleans, not "
                f"{values[is_numeric][0]:g}."
            )
        return values == 1
    low = -np.inf if region.minimum is None else region.minimum
    high = np.inf if region.maximum is None else region.maximum
    return (values >= low) & (values <= high)
