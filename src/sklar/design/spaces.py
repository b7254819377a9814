"""Design spaces: an interval, a box of several factors, or a finite set of candidates."""

import copy
from collections.abc import Mapping, Sequence
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from sklar.core.frames import get_column_names
from sklar.design.validation import to_finite_array
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

type SpaceLike = DesignSpace | ArrayLike | Mapping[str, ArrayLike]

MAX_FACTOR_COUNT = 8
MAX_CANDIDATE_COUNT = 200_000


class DesignSpace:
    """Base class of the design spaces.

    The solver works on coordinates of shape `(n, k)`: points of the unit cube for a box, and a column of indices
    for candidates. `to_settings` converts them to the values of x that the model receives.
    """

    factors: tuple[str, ...]

    @property
    def dim(self) -> int:
        """The number of factors."""
        return len(self.factors)

    def to_settings(self, coordinates: Array) -> FloatArray:
        """Convert the solver's coordinates to values of x.

        Args:
            coordinates: Shape `(n, k)`.

        Returns:
            Shape `(n,)` for one factor, and `(n, factors)` for several.
        """
        raise NotImplementedError

    def has_same_settings(self, other: DesignSpace) -> bool:
        """Compare two spaces, ignoring the factors' names.

        Args:
            other: The other space.

        Returns:
            Whether both allow the same settings.
        """
        raise NotImplementedError

    def find_nearest(self, x: FloatArray) -> FloatArray:
        """Find the nearest setting of the space.

        Args:
            x: Settings of shape `(n, factors)`.

        Returns:
            Settings of the same shape.
        """
        raise NotImplementedError

    def places(self) -> IntArray:
        """List the solver's coordinates of every setting in a finite space.

        Returns:
            The indices of the candidates, shape `(n, 1)`.

        Raises:
            NotImplementedError: If the space is continuous.
        """
        raise NotImplementedError


class Box(DesignSpace):
    """Every setting within a range for each factor: `Box((0, 10))`, or `Box(dose=(0, 10), hours=(1, 4))`.

    Args:
        *ranges: A pair `(low, high)` for each unnamed factor.
        **named: A pair `(low, high)` for each named factor.

    Raises:
        ValueError: If a range is empty or infinite, or there are more than 8 factors.
    """

    def __init__(self, *ranges: ArrayLike, **named: ArrayLike) -> None:
        bounds = to_finite_array([*ranges, *named.values()], "The ranges of the space")
        if bounds.ndim != 2 or bounds.shape[1] != 2 or not np.all(bounds[:, 0] < bounds[:, 1]):
            raise ValueError(
                f"Each factor of the space needs a range (low, high) with low < high, not {bounds.tolist()}. "
                f"For a list of settings, use design.Candidates(points)."
            )
        if len(bounds) > MAX_FACTOR_COUNT:
            raise ValueError(
                f"A box can have at most {MAX_FACTOR_COUNT} factors, not {len(bounds)}: use design.Candidates(points)."
            )
        self.low, self.high = bounds.T
        self.factors = (*_create_factor_names(len(bounds))[: len(ranges)], *named)

    @override
    def to_settings(self, coordinates: Array) -> FloatArray:
        x = np.clip(self.low * (1 - coordinates) + self.high * coordinates, self.low, self.high)
        return x if self.dim > 1 else x[:, 0]

    def to_coordinates(self, x: FloatArray) -> FloatArray:
        """Convert values of x to points of the unit cube.

        Args:
            x: Shape `(n,)` for one factor, and `(n, factors)` for several.

        Returns:
            Shape `(n, factors)`.
        """
        return (x.reshape(-1, self.dim) - self.low) / (self.high - self.low)

    @override
    def has_same_settings(self, other: DesignSpace) -> bool:
        return isinstance(other, Box) and np.array_equal([self.low, self.high], [other.low, other.high])

    @override
    def find_nearest(self, x: FloatArray) -> FloatArray:
        return np.clip(x, self.low, self.high)

    def __repr__(self) -> str:
        return " × ".join(f"[{low:g}, {high:g}]" for low, high in zip(self.low, self.high, strict=True))


class Candidates(DesignSpace):
    """A finite design space.

    Args:
        points: The allowed settings: shape `(n,)` for one factor, and `(n, factors)` or a data frame for several.

    Raises:
        ValueError: If a value is not finite, or there are more than 200,000 settings.
    """

    def __init__(self, points: ArrayLike) -> None:
        settings, self.factors = validate_settings(points, "The candidates")
        if len(settings) > MAX_CANDIDATE_COUNT:
            raise ValueError(
                f"There can be at most {MAX_CANDIDATE_COUNT:,} candidates, not {len(settings):,}."
            )
        self.points = np.unique(settings, axis=0)

    @override
    def to_settings(self, coordinates: Array) -> FloatArray:
        return self.points[coordinates[:, 0]]

    @override
    def has_same_settings(self, other: DesignSpace) -> bool:
        return isinstance(other, Candidates) and np.array_equal(self.points, other.points)

    @override
    def find_nearest(self, x: FloatArray) -> FloatArray:
        rows = self.points.reshape(-1, self.dim)
        return rows[KDTree(rows).query(x)[1]]

    def select(self, mask: BoolArray) -> Candidates:
        """Keep some of the candidates.

        Args:
            mask: Whether to keep each of `points`.

        Returns:
            A space with the same factors.
        """
        return name_factors(Candidates(self.points[mask]), self.factors)

    @override
    def places(self) -> IntArray:
        return np.arange(len(self.points))[:, None]

    def __repr__(self) -> str:
        return f"{len(self.points)} candidates"


def to_design_space(space: SpaceLike | None) -> DesignSpace:
    """Convert a pair to an interval, a list or dict of pairs to a box, and any other table to candidates."""
    if isinstance(space, DesignSpace):
        return space
    if space is None:
        raise ValueError(
            "space is required: an interval such as (0, 10), a list of intervals, or candidates."
        )
    if isinstance(space, Mapping):
        return Box(**{str(name): bounds for name, bounds in space.items()})
    if isinstance(space, list | tuple):
        shape = to_finite_array(space, "space").shape
        if shape == (2,):
            return Box(space)
        if shape[1:] == (2,) and shape[0] <= MAX_FACTOR_COUNT:
            return Box(*space)
    return Candidates(space)


def name_factors[Space: DesignSpace](space: Space, factors: tuple[str, ...]) -> Space:
    """Return the space with the names `factors`, unless it has names other than the default ones."""
    if list(space.factors) != _create_factor_names(space.dim):
        return space
    named = copy.copy(space)
    named.factors = factors
    return named


def validate_settings(
    points: ArrayLike, name: str, factors: Sequence[str] | None = None
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return settings of shape `(n,)` or `(n, factors)`, and the factors' names."""
    settings, names = to_finite_array(points, name), factors or get_column_names(points)
    if settings.ndim not in (1, 2) or not settings.size:
        raise ValueError(
            f"{name} must be a vector, or a table with a column per factor, not shape {settings.shape}."
        )
    count = settings[0].size
    if names and len(names) != count:
        raise ValueError(f"factors must have a name for each of the {count} factors, not {list(names)}.")
    return settings if count > 1 else settings.ravel(), tuple(map(str, names or _create_factor_names(count)))


def _create_factor_names(count: int) -> list[str]:
    return [f"x{k + 1}" for k in range(count)] if count > 1 else ["x"]
