"""Gaussian mixtures on the plane, whose projections have a closed form."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_sample_size
from sklar.numerics.types import FloatArray, Seed
from sklar.tomography.validation import validate_finite_array, validate_points
from sklar.values import Value, frozen

# Deferred at run time, so that the ellipse phantoms and `relative_error` never import numba.
if TYPE_CHECKING:
    from sklar.numerics.gaussian_mixture import GaussianComponents


@frozen
class GaussianMixture(Value):
    """A mixture of k Gaussian densities on the plane.

    Args:
        weights: Non-negative, of shape `(k,)`. They are normalised to sum to one.
        means: Shape `(k, 2)`.
        covariances: Symmetric positive definite matrices, of shape `(k, 2, 2)`.

    Raises:
        ValueError: If an argument is not finite or violates these conditions.
    """

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray

    def __post_init__(self) -> None:
        from sklar.numerics.gaussian_mixture import validate_mixture_shapes

        weights, means, covariances = (
            validate_finite_array(getattr(self, name), name) for name in ("weights", "means", "covariances")
        )
        validate_mixture_shapes(weights, means, covariances, dim=2)
        if weights.min() < 0 or weights.sum() == 0:
            raise ValueError(f"weights must be non-negative and not all zero, not {weights}.")
        is_asymmetric = np.abs(covariances - covariances.mT).max() > 1e-9 * np.abs(covariances).max()
        if is_asymmetric or np.linalg.eigvalsh(covariances).min() <= 0:
            raise ValueError("covariances must be symmetric and positive definite.")
        if abs(weights.sum() - 1) > 1e-12:
            weights = weights / weights.sum()
        self._set_fields(weights=weights, means=means, covariances=covariances)

    def pdf(self, points: ArrayLike) -> FloatArray:
        """Evaluate the density.

        Args:
            points: Coordinates (x, y), of shape `(..., 2)`.

        Returns:
            The density per unit area, of shape `(...)`.

        Raises:
            ValueError: If `points` is not finite or has another shape.
        """
        return self._components.pdf(*np.moveaxis(validate_points(points), -1, 0))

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
        return self._components.sample(validate_sample_size(n, 2), np.random.default_rng(rng))

    @cached_property
    def _components(self) -> GaussianComponents:
        return build_components(self)


def build_components(mixture: GaussianMixture) -> GaussianComponents:
    """Build the mixture's unchecked form, which evaluates sparse grids and projections."""
    from sklar.numerics.gaussian_mixture import GaussianComponents

    return GaussianComponents.from_covariances(mixture.weights, mixture.means, mixture.covariances)
