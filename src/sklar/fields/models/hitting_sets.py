"""Hitting sets, and the Gaussian kinematic formula for the points at which a field takes values in one."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gamma

from sklar.core.validation import validate_integer
from sklar.fields.geometry.shapes import compute_flag_coefficient, get_lkc_dimension
from sklar.fields.validation import MAX_DIMENSION, validate_lkc
from sklar.numerics.qmc import average_replicates
from sklar.numerics.types import FloatArray


class HittingSet:
    """A set of values of one or more fields, from `above`, `below`, `between` or `distance_set`.

    For independent fields with a common metric, `a & b` is the set where both conditions hold, such as a rectangle,
    and `a | b` the set where either holds. In the results, `...` is the shape of the levels that define the set.

    Args:
        replicates: Maps `order` to the EC densities ρ_0..ρ_order, of shape `(order + 1, ..., R)`. The last axis
            has R independent numerical estimates; R is 1 for a closed form.
    """

    def __init__(self, replicates: Callable[[int], FloatArray]) -> None:
        self.replicates = replicates

    def __and__(self, other: HittingSet) -> HittingSet:
        def compute_intersection(order: int) -> FloatArray:
            scales = gamma(np.arange(1, order + 2) / 2) / np.sqrt(np.pi)
            a, b = (
                [rho / scales[d] for d, rho in enumerate(part.replicates(order))] for part in (self, other)
            )
            return np.stack(
                [scales[d] * sum(a[i] * b[d - i] for i in range(d + 1)) for d in range(order + 1)]
            )

        return HittingSet(compute_intersection)

    def __or__(self, other: HittingSet) -> HittingSet:
        def compute_union(order: int) -> FloatArray:
            terms = zip(*(part.replicates(order) for part in (self, other, self & other)), strict=True)
            return np.stack([a + b - intersection for a, b, intersection in terms])

        return HittingSet(compute_union)

    def ec_densities(self, order: int) -> FloatArray:
        """Compute the set's EC densities.

        Args:
            order: The highest order, from 0 to 100.

        Returns:
            ρ_0..ρ_order, of shape `(order + 1, ...)`. ρ_0 is the probability of the set.

        Raises:
            ValueError: If `order` is out of range.
        """
        return self.replicates(validate_integer(order, "order", 0, MAX_DIMENSION)).mean(axis=-1)

    def minkowski_functionals(self, order: int) -> FloatArray:
        """Compute the Gaussian Minkowski functionals: the derivatives in the radius of the probability of a tube.

        Args:
            order: The highest order, from 0 to 100.

        Returns:
            M_0..M_order, of shape `(order + 1, ...)`.

        Raises:
            ValueError: If `order` is out of range.
        """
        return np.stack([(2 * np.pi) ** (d / 2) * rho for d, rho in enumerate(self.ec_densities(order))])

    def expected_lkc(self, lkc: ArrayLike) -> FloatArray:
        """Compute the expected LKCs of the part of a region where the field is in this set.

        Args:
            lkc: The region's L0..LN.

        Returns:
            L0..LN in the field's metric, of shape `(N + 1, ...)`. For an isotropic field, dividing Lj by
            λ2^(j/2) gives the Euclidean value.

        Raises:
            ValueError: If `lkc` is not a finite vector.
        """
        return self._apply_kinematic_formula(lkc).mean(axis=-1)

    def expected_ec(self, lkc: ArrayLike) -> FloatArray:
        """Compute the expected Euler characteristic of the part of a region where the field is in this set.

        Args:
            lkc: The region's L0..LN.

        Returns:
            An array with the shape of the levels.

        Raises:
            ValueError: If `lkc` is not a finite vector.
        """
        return self.expected_lkc(lkc)[0]

    def stderr(self, lkc: ArrayLike) -> FloatArray:
        """Compute the standard error of `expected_lkc` that is due to numerical integration.

        Args:
            lkc: The region's L0..LN.

        Returns:
            An array of shape `(N + 1, ...)`, which is zero for closed forms.

        Raises:
            ValueError: If `lkc` is not a finite vector.
        """
        estimates = self._apply_kinematic_formula(lkc)
        return (
            average_replicates(estimates).stderr
            if estimates.shape[-1] > 1
            else np.zeros(estimates.shape[:-1])
        )

    def _apply_kinematic_formula(self, lkc: ArrayLike) -> FloatArray:
        """Compute the expected LKCs from each replicate, with shape `(N + 1, ..., R)`."""
        lkc = validate_lkc(lkc)
        order = get_lkc_dimension(lkc)
        weights = np.zeros((lkc.size, order + 1))
        for i in range(order + 1):
            for j in range(order + 1 - i):
                weights[i, j] = compute_flag_coefficient(i + j, j) * lkc[i + j]
        return np.tensordot(weights, self.replicates(order), 1)
