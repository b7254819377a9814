"""User-defined fields and hitting sets, whose EC densities are integrated numerically."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from sklar.core.validation import validate_positive
from sklar.fields.models.base import Field
from sklar.fields.models.crofton import REPLICATE_COUNT, ComponentFunction, CroftonIntegrator
from sklar.fields.models.hitting_sets import HittingSet
from sklar.fields.simulation.realizations import ComponentSampler
from sklar.numerics.parallel.jobs import track_progress
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray


@dataclass(frozen=True)
class Custom(Field):
    """A user-defined function of independent Gaussian fields, such as `Custom(lambda g: g[0] * g[1], 2)`.

    Expectations are computed by quasi-Monte Carlo, and `above(u).stderr(lkc)` gives their standard error.

    Args:
        function: Maps `g` of shape `(components, ...)` to values of shape `(...)`. It must have two continuous
            derivatives.
        components: The number of Gaussian fields, from 1 to 32.
        lines: The number of integration lines, from 256 to 2²⁰. More lines reduce the standard error.

    Raises:
        ValueError: If `function` returns NaN or another shape, or a count is out of range.
    """

    function: ComponentFunction
    components: int
    lines: int = 16_384

    def __post_init__(self) -> None:
        self._integrator  # noqa: B018 (reports an invalid function now, not at first use)

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', 'function')}, components={self.components})"

    @cached_property
    def _integrator(self) -> CroftonIntegrator:
        return CroftonIntegrator(self.function, self.components, self.lines)

    def _compute_density_replicates(self, u: FloatArray, order: int) -> FloatArray:
        densities = np.empty((order + 1, u.size, REPLICATE_COUNT))
        for i, level in enumerate(track_progress(u.ravel().tolist(), "Levels", u.size)):
            raise_if_cancelled()
            crossings = self._integrator.find_crossings(level)
            densities[0, i] = self._integrator.estimate_probability(crossings)
            densities[1:, i] = self._integrator.estimate_densities(crossings, order)
        return densities.reshape(order + 1, *u.shape, REPLICATE_COUNT)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return self.function(np.stack([draw() for _ in range(self.components)]))

    @cached_property
    def _level_grid(self) -> FloatArray:
        """The levels at normal scores from -2 to 6."""
        return np.unique(self._integrator.estimate_upper_quantiles(ndtr(-np.arange(-2, 6.1, 0.5))))


def distance_set(
    distance: ComponentFunction, components: int, *, reach: float = 1.0, lines: int = 16_384
) -> HittingSet:
    """Build a hitting set, which may have corners, from its distance function.

    Args:
        distance: Maps `g` of shape `(components, ...)` to its Euclidean distance from the set, which is zero
            inside the set.
        components: The number of Gaussian fields, from 1 to 32.
        reach: A distance within which every point has a unique nearest point in the set. Any value is valid for
            a convex set.
        lines: The number of integration lines, from 256 to 2²⁰. More lines reduce the standard error.

    Returns:
        The hitting set. Its `stderr` gives the integration error.

    Raises:
        ValueError: If `distance` returns NaN or another shape, `reach` is not positive, or a count is out of range.
    """
    radius = validate_positive(reach, "reach") / 2
    integrator = CroftonIntegrator(lambda g: -distance(g), components, lines)

    def compute_density_replicates(order: int) -> FloatArray:
        # The boundary of the tube has no corners, and its normals lead back to the boundary of the set.
        densities = integrator.estimate_densities(integrator.find_crossings(-radius), order, radius)
        return np.vstack([integrator.estimate_probability(integrator.find_crossings(-1e-12)), densities])

    return HittingSet(compute_density_replicates)
