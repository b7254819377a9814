"""Joint distributions whose two variables are coordinates along any two directions of the plane."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeIs

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import FloatArray, Seed
from sklar.tomography.geometry import ANGLE_TOLERANCE, to_unit_vectors
from sklar.tomography.validation import validate_angles, validate_points
from sklar.values import Value, frozen

if TYPE_CHECKING:  # at run time these are deferred, since they import `scipy.stats` and numba
    from sklar.copulas.base import Copula
    from sklar.joint.distribution import Joint


class Histogram(NamedTuple):
    """A margin as unnormalised `masses` between `edges`."""

    masses: FloatArray
    edges: FloatArray


@frozen
class Oblique(Value):
    """The distribution of points (x, y) whose coordinates r = x cos θ + y sin θ at two angles follow a `Joint`.

    Args:
        joint: The distribution of the two coordinates.
        angles: The directions θ of the two axes, in radians.

    Raises:
        ValueError: If `angles` are not two non-parallel directions, or `joint` is not a bivariate `Joint`.
    """

    joint: Joint
    angles: FloatArray

    def __post_init__(self) -> None:
        angles = validate_angles(self.angles)
        if len(angles) != 2 or abs(np.sin(angles[1] - angles[0])) < ANGLE_TOLERANCE / 2:
            raise ValueError(f"angles must be two directions that are not parallel, not {angles}.")
        if not is_bivariate_joint(self.joint):
            raise ValueError(f"joint must be a Joint of two variables, not {self.joint!r}.")
        self._set_fields(angles=angles)

    @property
    def copula(self) -> Copula:
        """The copula of the two coordinates."""
        return self.joint.copula

    def pdf(self, points: ArrayLike) -> FloatArray:
        """Evaluate the density.

        Args:
            points: Coordinates (x, y), of shape `(..., 2)`.

        Returns:
            The density per unit area, of shape `(...)`.

        Raises:
            ValueError: If `points` is not finite or has another shape.
        """
        axes = to_unit_vectors(self.angles)
        return np.asarray(self.joint.pdf(validate_points(points) @ axes.T)) * abs(np.linalg.det(axes))

    def sample(self, n: int, rng: Seed = None) -> FloatArray:
        """Draw random points.

        Args:
            n: The number of points.
            rng: A seed or generator.

        Returns:
            Coordinates (x, y), of shape `(n, 2)`.

        Raises:
            ValueError: If `n` is not a non-negative integer.
        """
        return np.asarray(self.joint.sample(n, rng=rng)) @ np.linalg.inv(to_unit_vectors(self.angles)).T


def is_bivariate_joint(model: object) -> TypeIs[Joint]:
    """Return whether `model` is a `Joint` of two variables."""
    from sklar.joint.distribution import Joint

    return isinstance(model, Joint) and model.dim == 2


def build_histogram_joint(
    copula: Copula, histograms: Sequence[Histogram], angles: FloatArray
) -> Joint | Oblique:
    """Join histogram margins along two directions by `copula`. The result is a `Joint` if they are x and y."""
    from scipy.stats import rv_histogram

    from sklar.joint.distribution import Joint

    joint = Joint(copula, [rv_histogram(tuple(histogram), density=False) for histogram in histograms])
    is_axis_aligned = np.allclose(to_unit_vectors(angles), np.eye(2), atol=ANGLE_TOLERANCE)
    return joint if is_axis_aligned else Oblique(joint, angles)
