"""The base class of field models, which derives expectations and thresholds from EC densities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from sklar.core.validation import validate_integer, validate_probability
from sklar.fields.geometry.shapes import compute_flag_coefficient, get_lkc_dimension
from sklar.fields.models.hitting_sets import HittingSet
from sklar.fields.simulation.covariances import CovarianceLike
from sklar.fields.simulation.realizations import ComponentSampler, simulate_from_components
from sklar.fields.validation import MAX_DIMENSION, ShapeLike, validate_levels, validate_lkc
from sklar.numerics.types import FloatArray, Seed

#: An elementwise function of an array of levels.
type LevelFunction = Callable[[FloatArray], FloatArray]


class Field:
    """A pointwise function of independent Gaussian fields with mean 0, variance 1 and a common covariance.

    A model supplies `_density`, `_isf` and `_combine`.

    Attributes:
        symmetric: Whether the negated field has the same distribution, which two-sided tests require.
    """

    symmetric: ClassVar[bool] = False

    @property
    def max_dimension(self) -> float:
        """The largest dimension in which the field is bounded. In higher ones its denominator has zeros."""
        return np.inf

    def sf(self, u: ArrayLike) -> FloatArray:
        """Evaluate the marginal survival function.

        Args:
            u: Levels of any shape.

        Returns:
            P(field ≥ u) at one point, with the shape of `u`.

        Raises:
            ValueError: If a level is NaN.
        """
        return self.ec_density(u, 0)

    def isf(self, p: ArrayLike) -> FloatArray:
        """Evaluate the inverse of the marginal survival function.

        Args:
            p: Upper tail probabilities of any shape.

        Returns:
            The levels u for which P(field ≥ u) = p at one point, with the shape of `p`.

        Raises:
            ValueError: If `p` is outside [0, 1].
        """
        p = np.asarray(p, dtype=float)
        if not ((p >= 0) & (p <= 1)).all():
            raise ValueError(f"p must lie between 0 and 1, not {p}.")
        return self._isf(p)[()]

    def ec_density(self, u: ArrayLike, d: int) -> FloatArray:
        """Evaluate ρ_d(u): the expected Euler characteristic of {field ≥ u} per unit of the region's L_d.

        Args:
            u: Levels of any shape.
            d: The order, from 0 to 100.

        Returns:
            An array with the shape of `u`.

        Raises:
            ValueError: If a level is NaN or `d` is out of range.
        """
        return self._density(validate_levels(u), validate_integer(d, "d", 0, MAX_DIMENSION))[()]

    def minkowski_functionals(self, u: ArrayLike, order: int) -> FloatArray:
        """Compute the Gaussian Minkowski functionals of {field ≥ u}.

        Args:
            u: Levels of any shape.
            order: The highest order, from 0 to 100.

        Returns:
            M_0..M_order, of shape `(order + 1, *u.shape)`.

        Raises:
            ValueError: If a level is NaN or `order` is out of range.
        """
        return self.above(u).minkowski_functionals(order)

    def expected_ec(self, u: ArrayLike, lkc: ArrayLike) -> FloatArray:
        """Compute the expected Euler characteristic of {field ≥ u} in a region.

        Args:
            u: Levels of any shape.
            lkc: The region's L0..LN.

        Returns:
            An array with the shape of `u`.

        Raises:
            ValueError: If N exceeds `max_dimension`.
        """
        return self.expected_lkc(u, lkc)[0]

    def expected_lkc(self, u: ArrayLike, lkc: ArrayLike, *, high_level: bool = False) -> FloatArray:
        """Compute the expected LKCs of {field ≥ u} in a region, by the Gaussian kinematic formula.

        Args:
            u: Levels of any shape.
            lkc: The region's L0..LN.
            high_level: Whether to keep only the leading term for large `u`, which uses only the volume LN.

        Returns:
            L0..LN in the field's metric, of shape `(N + 1, *u.shape)`.

        Raises:
            ValueError: If N exceeds `max_dimension`.
        """
        lkc = validate_lkc(lkc)
        validate_dimension(self, get_lkc_dimension(lkc), strict=False)
        if not high_level:
            return self.above(u).expected_lkc(lkc)
        densities = self.above(u).ec_densities(ndim := lkc.size - 1)
        return np.stack(
            [compute_flag_coefficient(ndim, i) * lkc[-1] * densities[ndim - i] for i in range(ndim + 1)]
        )

    def threshold(self, lkc: ArrayLike, alpha: float = 0.05, *, poisson: bool = False) -> float:
        """Compute the level that the field's maximum over a region exceeds with probability `alpha`.

        For a field that is sampled on a grid, `corrected_threshold` can be lower.

        Args:
            lkc: The region's L0..LN.
            alpha: The family-wise error rate, between 0 and 1.
            poisson: Whether to solve 1 - exp(-expected EC) = alpha, as SPM does, and not expected EC = alpha.

        Returns:
            The largest root of that equation.

        Raises:
            ValueError: If N is not less than `max_dimension`, or the equation has no root.
        """
        alpha = validate_probability(alpha, "alpha")
        validate_dimension(self, get_lkc_dimension(validate_lkc(lkc)), strict=True)
        target = -np.log1p(-alpha) if poisson else alpha
        return find_last_crossing(self, lambda u: self.expected_ec(u, lkc), target)

    def pvalue(self, u: ArrayLike, lkc: ArrayLike, *, poisson: bool = False) -> FloatArray:
        """Approximate the probability that the field's maximum over a region is at least `u`.

        Args:
            u: Levels of any shape.
            lkc: The region's L0..LN.
            poisson: Whether to use 1 - exp(-expected EC), as SPM does, and not the expected EC.

        Returns:
            Probabilities with the shape of `u`. They are accurate below about 0.1.

        Raises:
            ValueError: If N is not less than `max_dimension`.
        """
        count = self.expected_maxima(u, lkc)
        return -np.expm1(-count) if poisson else np.minimum(count, 1.0)

    def expected_maxima(self, u: ArrayLike, lkc: ArrayLike) -> FloatArray:
        """Compute the non-increasing envelope of the expected EC, which approximates the number of maxima above `u`.

        Args:
            u: Levels of any shape.
            lkc: The region's L0..LN.

        Returns:
            The largest expected EC at any level from `u` upwards, and at least `sf(u)`, with the shape of `u`.

        Raises:
            ValueError: If N is not less than `max_dimension`.
        """
        validate_dimension(self, get_lkc_dimension(validate_lkc(lkc)), strict=True)
        envelope = np.maximum.accumulate(self.expected_ec(self._level_grid, lkc)[::-1])[::-1]
        max_above = np.append(envelope, 0.0)[np.searchsorted(self._level_grid, u)]
        return np.maximum(np.maximum(self.expected_ec(u, lkc), max_above), self.sf(u))

    def above(self, u: ArrayLike) -> HittingSet:
        """Build the hitting set {field ≥ u}.

        Args:
            u: Levels of any shape.

        Returns:
            The hitting set, whose results have one entry per level.

        Raises:
            ValueError: If a level is NaN.
        """
        levels = validate_levels(u)
        return HittingSet(lambda order: self._compute_density_replicates(levels, order))

    def below(self, u: ArrayLike) -> HittingSet:
        """Build the hitting set {field ≤ u}.

        Args:
            u: Levels of any shape.

        Returns:
            The hitting set, whose results have one entry per level.

        Raises:
            ValueError: If a level is NaN.
        """
        above = self.above(u)

        def compute_complement(order: int) -> FloatArray:
            return np.stack([(d == 0) - (-1) ** d * rho for d, rho in enumerate(above.replicates(order))])

        return HittingSet(compute_complement)

    def between(self, low: ArrayLike, high: ArrayLike, *, closed: bool = False) -> HittingSet:
        """Build the hitting set [low, high), whose LKCs are those above `low` minus those above `high`.

        Args:
            low: Lower limits of any shape.
            high: Upper limits that broadcast against `low`.
            closed: Whether to include the boundary at `high`. Set it to predict the EC of the binary image
                `(low <= values) & (values <= high)`.

        Returns:
            The hitting set, whose results have one entry per interval.

        Raises:
            ValueError: If `low` exceeds `high`, or a limit is NaN.
        """
        low, high = np.broadcast_arrays(validate_levels(low), validate_levels(high))
        if (low > high).any():
            raise ValueError(f"low must not exceed high, but low={low} and high={high}.")

        def compute_difference(order: int) -> FloatArray:
            pairs = zip(self.above(low).replicates(order), self.above(high).replicates(order), strict=True)
            return np.stack([a - (-1 if closed else 1) ** d * b for d, (a, b) in enumerate(pairs)])

        return HittingSet(compute_difference)

    def transformed(self, forward: LevelFunction, inverse: LevelFunction) -> Field:
        """Apply an increasing map to the field: `Gaussian().transformed(np.exp, np.log)` is lognormal.

        Args:
            forward: A strictly increasing, elementwise function of arrays.
            inverse: The inverse of `forward`.

        Returns:
            The model of `forward(field)`.

        Raises:
            ValueError: If `forward` is not increasing, or `inverse` is not its inverse.
        """
        return TransformedField(self, forward, inverse)

    def gaussianised(self) -> Field:
        """Map the field to standard normal margins.

        Returns:
            The model of the field's normal scores, which in general is not a Gaussian field.
        """
        return TransformedField(self, lambda u: -ndtri(self.sf(u)), lambda z: self.isf(ndtr(-z)))

    def simulate(
        self,
        shape: ShapeLike,
        covariance: CovarianceLike | None = None,
        *,
        fwhm: ArrayLike | None = None,
        n: int | None = None,
        spacing: ArrayLike = 1.0,
        rng: Seed = None,
    ) -> FloatArray:
        """Simulate the field on a grid, without wrap-around.

        Args:
            shape: The number of samples along each axis.
            covariance: The covariance of the Gaussian components: a `Covariance`, a `VaryingCovariance`, or a
                correlation function of distance.
            fwhm: Instead of `covariance`, the FWHM of a Gaussian kernel that smooths white noise, in the units
                of `spacing`: a scalar or one value per axis.
            n: The number of independent realisations. `None` returns one, without a leading axis.
            spacing: The distance between samples: a scalar or one value per axis.
            rng: A seed or generator.

        Returns:
            An array of shape `shape`, or `(n, *shape)`.

        Raises:
            ValueError: As for `fields.simulate`, or if the degrees of freedom are not integers up to 100,000.
        """
        return simulate_from_components(self._combine, shape, covariance, fwhm, n, spacing, rng)

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        """Evaluate ρ_d(u). A model that computes all orders together overrides `_compute_density_replicates`."""
        return self._compute_density_replicates(u, d)[-1].mean(axis=-1)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        """Compute one realisation, calling `draw` once for each Gaussian component."""
        raise NotImplementedError

    def _isf(self, p: FloatArray) -> FloatArray:
        return np.vectorize(lambda tail: find_last_crossing(self, self.sf, tail), otypes=[float])(p)

    def _compute_density_replicates(self, u: FloatArray, order: int) -> FloatArray:
        """Compute ρ_0..ρ_order with shape `(order + 1, *u.shape, replicate)`."""
        return np.stack([self._density(u, d) for d in range(order + 1)])[..., None]

    @cached_property
    def _level_grid(self) -> FloatArray:
        """Increasing levels, spaced finely enough to bracket every root of the expected EC."""
        levels = self._isf(ndtr(-np.r_[np.arange(-5, 9, 0.0625), np.arange(9, 37.0)]))
        return np.unique(levels[np.abs(levels) < 1e140])


def validate_field(field: object) -> Field:
    """Return `field`, which must be a model instance and not, for example, a model class."""
    if not isinstance(field, Field):
        raise ValueError(f"field must be a model such as Gaussian() or T(19), not {field!r}.")
    return field


def validate_dimension(field: Field, ndim: int, *, strict: bool) -> None:
    """Require `ndim <= field.max_dimension`, or with `strict` the strict inequality that a threshold needs."""
    if ndim > field.max_dimension or (strict and ndim == field.max_dimension):
        raise ValueError(
            f"Too few degrees of freedom: in {ndim} dimension{'s' * (ndim != 1)} the field {field} is "
            "unbounded or has no finite threshold. More images are needed."
        )


def combine_components(field: Field, draw: ComponentSampler) -> FloatArray:
    """Compute one realisation of `field` from the Gaussian components that `draw` returns."""
    return field._combine(draw)


def find_last_crossing(field: Field, curve: LevelFunction, target: float) -> float:
    """Find the largest level of `field` at which `curve` equals `target`, by grid search and Brent's method."""
    from scipy.optimize import brentq

    levels = field._level_grid
    indices = np.flatnonzero(curve(levels) >= target)
    if not indices.size or indices[-1] == levels.size - 1:
        raise ValueError(
            f"The expected Euler characteristic of {field} does not cross {target:g} at any level."
        )
    low, high = np.arcsinh(levels[indices[-1] : indices[-1] + 2])
    padding = 1e-9 * (high - low)  # for a root within rounding error of an endpoint
    root = brentq(lambda s: curve(np.sinh(s)) - target, low - padding, high + padding, xtol=1e-14)
    return float(np.sinh(root))


@dataclass(frozen=True)
class TransformedField(Field):
    """An increasing function of a field, which has the same excursion sets at transformed levels."""

    field: Field
    forward: LevelFunction
    inverse: LevelFunction

    def __post_init__(self) -> None:
        grid = self.field._level_grid
        levels = grid[grid.size // 8 : grid.size // 2]
        with np.errstate(all="ignore"):
            mapped = self.forward(levels)
            if not ((np.diff(mapped) > 0).all() and np.allclose(self.inverse(mapped), levels, atol=1e-6)):
                raise ValueError("forward must be strictly increasing, and inverse(forward(u)) must equal u.")

    def __repr__(self) -> str:
        return f"Transformed({self.field})"

    @property
    @override
    def max_dimension(self) -> float:
        return self.field.max_dimension

    def _compute_density_replicates(self, u: FloatArray, order: int) -> FloatArray:
        with np.errstate(all="ignore"):
            levels = self.inverse(u)
        if (is_out_of_range := np.isnan(levels)).any():
            # A level outside the range of `forward`, such as -1 for exp, is below or above every value.
            levels = np.where(
                is_out_of_range, np.where(u < self._isf(np.array(0.5)), -np.inf, np.inf), levels
            )
        return self.field._compute_density_replicates(np.asarray(levels), order)

    def _isf(self, p: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.asarray(self.forward(self.field._isf(p)))

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return self.forward(self.field._combine(draw))

    @cached_property
    def _level_grid(self) -> FloatArray:
        with np.errstate(all="ignore"):
            levels = self.forward(self.field._level_grid)
        return np.unique(levels[np.isfinite(levels)])
