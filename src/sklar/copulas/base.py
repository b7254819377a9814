"""The base class of all copulas. Its public methods own shapes and validation; `hooks` has those of a family."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas import checked, measures
from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.copulas.evaluation import fill_with_samples
from sklar.copulas.factories import Factory, resolve_factory
from sklar.copulas.hooks import CopulaHooks, get_class_capabilities
from sklar.copulas.protocols import (
    Capability,
)
from sklar.copulas.unchecked import FoldedCopula
from sklar.core.validation import validate_integer
from sklar.numerics.elementary import exp
from sklar.numerics.types import FloatArray, FloatOrArray, Seed
from sklar.values import frozen

MAX_COLUMN_COUNT = 5000


@frozen
class Copula(CopulaHooks):
    """A joint distribution with uniform margins.

    Points have shape `(..., dim)` and lie in the closed unit cube. Scalar parameters may be arrays that
    broadcast against `...`; results then have the broadcast shape.

    Attributes:
        dim: The number of columns.
        exchangeable: Whether the distribution is invariant under permutations of the columns.
        has_density: Whether the distribution is absolutely continuous.
        rotations: The rotations, in degrees, that leave the family. Model selection tries them.
    """

    if TYPE_CHECKING:

        @property
        def dim(self) -> int:
            """The number of columns."""

    else:
        dim = 2

    # Subclasses replace these by constants or by properties. If an exchangeable family's `dim` varies, it is a field.
    exchangeable: ClassVar[Any] = False
    has_density: ClassVar[Any] = True
    rotations: ClassVar[Any] = (90, 180, 270)

    def __post_init__(self) -> None:
        if "dim" in vars(self):
            self._set_fields(dim=validate_dim(self.dim, self._min_dim))
        super().__post_init__()

    def cdf(self, u: ArrayLike) -> FloatArray:
        """Evaluate the distribution function, P(U <= u).

        Args:
            u: Points of shape `(..., dim)` in the closed unit cube.

        Returns:
            Probabilities of shape `...`.

        Raises:
            ValueError: If `u` has the wrong shape, or a value that is NaN or outside [0, 1].
        """
        return checked.evaluate_checked(self, "cdf", u)

    def sf(self, u: ArrayLike) -> FloatArray:
        """Evaluate the survival function, P(all U > u), with relative accuracy in the upper tail.

        Args:
            u: Points of shape `(..., dim)` in the closed unit cube.

        Returns:
            Probabilities of shape `...`.

        Raises:
            ValueError: If `u` has the wrong shape, or a value that is NaN or outside [0, 1].
        """
        return checked.evaluate_checked(self, "sf", u)

    def logpdf(self, u: ArrayLike) -> FloatArray:
        """Evaluate the log-density. On the boundary it is the limit from the interior.

        Args:
            u: Points of shape `(..., dim)` in the closed unit cube.

        Returns:
            Natural logarithms of shape `...`, which may be infinite.

        Raises:
            ValueError: If `u` is invalid, as for `cdf`, or the copula has no density.
        """
        return checked.evaluate_checked(self, "logpdf", u)

    def pdf(self, u: ArrayLike) -> FloatArray:
        """Evaluate the density.

        Args:
            u: Points of shape `(..., dim)` in the closed unit cube.

        Returns:
            Densities of shape `...`.

        Raises:
            ValueError: If `u` is invalid, as for `cdf`, or the copula has no density.
        """
        return exp(self.logpdf(u))[()]

    def volume(self, lower: ArrayLike, upper: ArrayLike) -> FloatArray:
        """Compute P(lower < U <= upper), with relative accuracy however small the box.

        Args:
            lower: The lower corners, of shape `(..., dim)`.
            upper: The upper corners, which broadcast against `lower`.

        Returns:
            Probabilities of shape `...`.

        Raises:
            ValueError: If a corner is invalid, as for `cdf`, or `lower` exceeds `upper`.
        """
        return checked.compute_volume(self, lower, upper)

    def probability(self, lower: Any = None, upper: Any = None, given: Any = None) -> FloatArray:
        """Compute P(lower < U <= upper | given).

        Args:
            lower: Points of shape `(..., dim)`, or a mapping from column indices to bounds. `None` is unbounded.
            upper: The upper bounds, in the same forms.
            given: The condition, as in `sample`.

        Returns:
            Probabilities, in the shape that the bounds, the condition and the parameters broadcast to.

        Raises:
            ImpossibleCondition: If `given` has probability zero.
            ValueError: If an argument names an unknown column, holds NaN or does not broadcast.
        """
        return ConditionalQuery.from_copula(self).probability(lower, upper, given)

    def h(self, u: ArrayLike, given: int = 0) -> FloatArray:
        """Evaluate a bivariate copula's conditional distribution function.

        Args:
            u: Points of shape `(..., 2)` in the closed unit square.
            given: The conditioning column: 0 for P(U2 <= u2 | U1 = u1), or 1 for P(U1 <= u1 | U2 = u2).

        Returns:
            Probabilities of shape `...`.

        Raises:
            ValueError: If `dim` is not 2, `given` is not 0 or 1, or `u` is invalid.
        """
        return checked.evaluate_conditional(self, "h", u, given)

    def h_inverse(self, u: ArrayLike, given: int = 0) -> FloatArray:
        """Evaluate a bivariate copula's conditional quantile function, the inverse of `h`.

        Args:
            u: Shape `(..., 2)`. Column `given` holds the conditioning value, and the other the probability.
            given: The conditioning column, 0 or 1.

        Returns:
            Quantiles of shape `...`.

        Raises:
            ValueError: If `dim` is not 2, `given` is not 0 or 1, or `u` is invalid.
        """
        return checked.evaluate_conditional(self, "h_inverse", u, given)

    def rosenblatt(self, u: ArrayLike) -> Any:
        """Apply the Rosenblatt transform: each column's distribution function given the earlier ones.

        Args:
            u: Points of shape `(..., dim)` in the closed unit cube, as an array or a data frame.

        Returns:
            Values of the same shape and type, which are independent uniforms if `u` follows the copula.

        Raises:
            ValueError: If `u` is invalid, as for `cdf`.
        """
        return checked.transform_points(self, FoldedCopula.rosenblatt, u, "u")

    def inverse_rosenblatt(self, w: ArrayLike) -> Any:
        """Invert `rosenblatt`, which turns independent uniforms into a sample of the copula.

        Args:
            w: Points of shape `(..., dim)` in the closed unit cube, as an array or a data frame.

        Returns:
            Points of the same shape and type.

        Raises:
            ValueError: If `w` is invalid, as for `cdf`.
        """
        return checked.transform_points(self, FoldedCopula.inverse_rosenblatt, w, "w")

    def sample(self, n: int, rng: Seed = None, quasi: bool = False, given: Any = None) -> FloatArray:
        """Draw random points.

        Args:
            n: The number of points.
            rng: A seed or a NumPy generator.
            quasi: Whether to use a scrambled Sobol' sequence.
            given: A mapping from column indices to a value, or to an interval `(low, high)` with `None` for an
                open end. Arrays broadcast against the batch.

        Returns:
            Points of shape `(n, *batch_shape, dim)`.

        Raises:
            ImpossibleCondition: If `given` has probability zero.
            ValueError: If `n` is not a non-negative integer within the size limit, or `given` is malformed.
        """
        if quasi or given is not None:
            return np.ascontiguousarray(ConditionalQuery.from_copula(self).sample(n, rng, quasi, given))
        return fill_with_samples(self, type(self)._fill_sample, n, self.dim, rng)

    def kendall_tau(self) -> FloatOrArray:
        """Compute Kendall's tau.

        Returns:
            A number for two columns, and otherwise the `(dim, dim)` matrix of all pairs. Batch axes come first.
        """
        return self._compute_pairwise(lambda pair: pair._kendall_tau())

    def spearman_rho(self) -> FloatOrArray:
        """Compute Spearman's rho.

        Returns:
            A number for two columns, and otherwise the `(dim, dim)` matrix of all pairs. Batch axes come first.
        """
        return self._compute_pairwise(lambda pair: pair._spearman_rho())

    def tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Compute the tail dependence coefficients.

        Returns:
            The lower and the upper coefficient, each shaped like the result of `kendall_tau`.
        """
        lower = self._compute_pairwise(lambda pair: pair._tail_dependence()[0])
        return lower, self._compute_pairwise(lambda pair: pair._tail_dependence()[1])

    @classmethod
    def from_tau(cls, tau: ArrayLike, **others: object) -> Self:
        """Construct the member of the family with a given Kendall's tau, as in `Student.from_tau(0.5, nu=4)`.

        Args:
            tau: Kendall's tau. An array gives a batch.
            **others: Constructor arguments, which must fix all parameters but one.

        Returns:
            The copula with the remaining parameter solved for.

        Raises:
            ValueError: If the family does not reach `tau`, or the number of free parameters is not one.
        """
        return measures.construct_from_measure(cls, "kendall_tau", tau, others)

    @classmethod
    def from_rho(cls, rho: ArrayLike, **others: object) -> Self:
        """Construct the member of the family with a given Spearman's rho.

        Args:
            rho: Spearman's rho. An array gives a batch.
            **others: Constructor arguments, which must fix all parameters but one.

        Returns:
            The copula with the remaining parameter solved for.

        Raises:
            ValueError: If the family does not reach `rho`, or the number of free parameters is not one.
        """
        return measures.construct_from_measure(cls, "spearman_rho", rho, others)

    def rotate(self, degrees: int) -> Copula:
        """Rotate the copula anticlockwise.

        Args:
            degrees: A multiple of 90. At 90 the density is c(v, 1 - u), and 180 gives the survival copula.

        Returns:
            A member of the same family if it is closed under the rotation, and otherwise a `Rotated`.

        Raises:
            ValueError: If `degrees` is not a multiple of 90, or of 180 for more than two columns.
        """
        if degrees not in range(-360, 361, 90):
            raise ValueError(f"degrees must be 0, 90, 180 or 270, not {degrees!r}.")
        if degrees % 180 and self.dim != 2:
            raise ValueError(f"degrees must be 0 or 180 for a copula of {self.dim} columns, not {degrees!r}.")
        return self._rotate(int(degrees) % 360) if degrees % 360 else self

    def __matmul__(self, other: Copula) -> Copula:
        """Compute the Markov *-product: the copula of two steps of a chain, which follow these copulas."""
        if not isinstance(other, Copula):
            return NotImplemented
        return resolve_factory(Factory.MARKOV_PRODUCT)(self, other)

    def marginal(self, columns: Iterable[int]) -> Copula:
        """Select and reorder columns.

        Args:
            columns: Distinct indices from 0 to `dim - 1`.

        Returns:
            The copula of those columns, in that order.

        Raises:
            ValueError: If `columns` is empty, repeats an index or has one out of range.
        """
        indices = [operator.index(column) for column in columns]
        if indices == list(range(self.dim)):
            return self
        count = len(indices)
        if not indices or len(set(indices)) < count or not 0 <= min(indices) <= max(indices) < self.dim:
            raise ValueError(f"columns must be distinct indices from 0 to {self.dim - 1}, not {indices}.")
        if count == 1:
            return resolve_factory(Factory.INDEPENDENCE)(dim=1)
        if self.exchangeable:
            return self if count == self.dim else self._from_state(self._state() | {"dim": count})
        return self._marginal(indices)

    @cached_property
    def folded(self) -> FoldedCopula:
        """The unchecked formulas on folded columns, for code that builds on the copula."""
        return FoldedCopula(self)

    @cached_property
    def capabilities(self) -> Capability:
        """The `sklar.copulas.protocols.Capability` flags: what is computed without a slow generic fallback."""
        capabilities = get_class_capabilities(type(self))
        required = Capability.ANY_SAMPLING_ORDER | Capability.EXACT_CONDITIONALS
        components = (part for part in self.get_components().values() if isinstance(part, Copula))
        if all(required in component.capabilities for component in components):
            return capabilities
        return capabilities & ~Capability.EXACT_CONDITIONALS


def validate_dim(dim: object, min_dim: int = 2) -> int:
    """Return `dim` as a column count from `min_dim` to `MAX_COLUMN_COUNT`."""
    if type(dim) is int and min_dim <= dim <= MAX_COLUMN_COUNT:
        return dim
    return validate_integer(dim, "dim", min_dim, MAX_COLUMN_COUNT)
