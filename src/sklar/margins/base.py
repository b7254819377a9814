"""The interface that every margin shares. Subclasses hold only formulas, on folded probabilities."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.parameters import Interval
from sklar.core.validation import fill_masked, validate_sample_size, validate_sample_weights
from sklar.margins.moments import compute_tail_mean, estimate_local_tail_shape
from sklar.numerics.folded import ZERO, above, below, fold
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import Array, BoolArray, FloatArray, FloatOrArray, Seed
from sklar.values import Value, frozen

type MarginKind = Literal["continuous", "discrete", "mixed"]

_BLOCK_SIZE = 1 << 15
_ROUNDING_ERROR = 4 * np.finfo(float).eps


@frozen
class Margin(Value):
    """The distribution of one column.

    Methods take arrays of any shape, broadcast them against `batch_shape`, and pass NaN through.
    Both tails keep their relative accuracy. A subclass supplies `support`, `_folded`, `_logpdf` and
    `_quantile`; one with atoms adds `kind`, `_folded_left` and `_is_atom`.
    """

    #: The field that holds a margin on the same scale, to which `kind`, `whole`, `quantize` and
    #: `optimize_for_size` delegate.
    _wrapped_field: ClassVar[str | None] = None

    @property
    def kind(self) -> MarginKind:
        """Whether no value ("continuous"), every value ("discrete") or some values ("mixed") are atoms."""
        return getattr(self, self._wrapped_field).kind if self._wrapped_field else "continuous"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the parameters: `()` for a single distribution."""
        return ()

    @property
    def whole(self) -> bool:
        """Whether every possible value is an integer."""
        return getattr(self, self._wrapped_field).whole if self._wrapped_field else False

    @property
    def params(self) -> dict[str, FloatOrArray]:
        """The parameters of the family that this margin is or wraps, by SciPy's names; empty if there is none."""
        name = self._find_parametric_field()
        return getattr(self, name).params if name else {}

    @property
    def parameter_domains(self) -> Mapping[str, Interval]:
        """The domain of each of `params` that a fit estimates. Those that bound the support are left out."""
        name = self._find_parametric_field()
        return getattr(self, name).parameter_domains if name else {}

    def with_params(self, **values: FloatOrArray) -> Self:
        """Copy the margin with some parameters changed, keeping its rounding, truncation and point masses.

        Args:
            **values: New values for any of `params`.

        Returns:
            A margin of the same class.

        Raises:
            ValueError: If a name is not in `params`, or a value is outside its domain.
        """
        if unknown := values.keys() - self.params.keys():
            known = ", ".join(self.params) or "none"
            raise ValueError(f"{self!r} has no parameter {min(unknown)!r}; it has {known}.")
        return self._replace_params(values) if values else self

    def support(self) -> tuple[Any, Any]:
        """Return the ends of the support.

        Returns:
            The lowest and the highest possible value: floats, or arrays that broadcast to `batch_shape`.
        """
        raise NotImplementedError

    def cdf(self, x: ArrayLike) -> FloatArray:
        """Evaluate the distribution function.

        Args:
            x: Values of any shape.

        Returns:
            P(X <= x).
        """
        return below(self.to_folded(x))[()]

    def sf(self, x: ArrayLike) -> FloatArray:
        """Evaluate the survival function.

        Args:
            x: Values of any shape.

        Returns:
            P(X > x).
        """
        return above(self.to_folded(x))[()]

    def cdf_left(self, x: ArrayLike) -> FloatArray:
        """Evaluate the left limit of the distribution function.

        Args:
            x: Values of any shape.

        Returns:
            P(X < x).
        """
        return below(self.to_folded(x, left=True))[()]

    def sf_left(self, x: ArrayLike) -> FloatArray:
        """Evaluate the left limit of the survival function.

        Args:
            x: Values of any shape.

        Returns:
            P(X >= x).
        """
        return above(self.to_folded(x, left=True))[()]

    def logpdf(self, x: ArrayLike) -> FloatArray:
        """Evaluate the logarithm of `pdf`.

        Args:
            x: Values of any shape.

        Returns:
            The log-mass at an atom and the log-density elsewhere; -inf outside the support.
        """
        return self._evaluate(self._logpdf, x)

    def pdf(self, x: ArrayLike) -> FloatArray:
        """Evaluate the density or the probability mass.

        Args:
            x: Values of any shape.

        Returns:
            The mass at an atom and the density elsewhere.
        """
        return np.exp(self.logpdf(x))

    def is_atom(self, x: ArrayLike) -> BoolArray:
        """Test which values have positive probability.

        Args:
            x: Values of any shape.

        Returns:
            Whether P(X = x) > 0; false at NaN.
        """
        return self._evaluate(self._is_atom, x) == 1

    def ppf(self, p: ArrayLike) -> FloatArray:
        """Evaluate the quantile function.

        Args:
            p: Lower-tail probabilities of any shape.

        Returns:
            The smallest x with P(X <= x) >= p.

        Raises:
            ValueError: If a probability is outside [0, 1].
        """
        return self.from_folded(fold(self._validate_probabilities(p, "p", 1 - _ROUNDING_ERROR)))

    def isf(self, q: ArrayLike) -> FloatArray:
        """Evaluate the inverse survival function.

        Args:
            q: Upper-tail probabilities of any shape.

        Returns:
            The smallest x with P(X > x) <= q.

        Raises:
            ValueError: If a probability is outside [0, 1].
        """
        return self.from_folded(-fold(self._validate_probabilities(q, "q", 1 + _ROUNDING_ERROR)))

    def to_folded(self, x: ArrayLike, left: bool = False) -> FloatArray:
        """Evaluate the distribution function with full precision in both tails.

        Args:
            x: Values of any shape.
            left: Whether to take p = P(X < x) instead of p = P(X <= x).

        Returns:
            Folded probabilities: p itself up to 1/2, and -(1 - p) above.
        """
        return self._evaluate(self._folded_left if left else self._folded, x)

    def from_folded(self, folded: ArrayLike) -> FloatArray:
        """Evaluate the quantile function with full precision in both tails.

        Args:
            folded: Folded probabilities of any shape, as `to_folded` returns.

        Returns:
            The quantiles.
        """
        return self._evaluate(self.optimize_for_size(np.size(folded), inverse=True)._quantile, folded)

    def sample(self, n: int, rng: Seed = None) -> FloatArray:
        """Draw random values by inversion.

        Args:
            n: The number of draws.
            rng: A seed or a NumPy generator.

        Returns:
            An array of shape `(n, *batch_shape)`.

        Raises:
            ValueError: If `n` is not a non-negative integer, or exceeds the limit on a sample's size.
        """
        shape = (validate_sample_size(n, math.prod(self.batch_shape)), *self.batch_shape)
        return self.from_folded(np.random.default_rng(rng).random(shape) - 0.5)

    def mean(self) -> FloatArray:
        """Compute the mean, by quadrature of the quantile function.

        Returns:
            The mean, of shape `batch_shape`: infinite if one tail is too heavy to have one, and NaN if both are.
        """
        return compute_tail_mean(self, ZERO)

    @property
    def tail_shapes(self) -> tuple[FloatArray, FloatArray]:
        """The generalised Pareto shapes of the lower and the upper tail, between probabilities of 1e-3 and 1e-7.

        A power tail with index α has the shape 1 / α, an exponential tail 0, and a lighter or bounded one a negative
        shape, which is -inf if the tail ends in an atom.
        """
        return estimate_local_tail_shape(self, -1), estimate_local_tail_shape(self, 1)

    def quantize(self, x: FloatArray) -> FloatArray:
        """Round values to the step of a `Rounded` margin that this margin is or wraps.

        Args:
            x: Values of any shape.

        Returns:
            The values as they would be recorded. Atoms, and values of a margin with step 1 or none, are unchanged.
        """
        if self._wrapped_field is None:
            return x
        return np.where(self.is_atom(x), x, getattr(self, self._wrapped_field).quantize(x))

    def optimize_for_size(self, count: int, inverse: bool = False) -> Margin:
        """Select the fastest representation of this distribution, which for large inputs uses lookup tables.

        Args:
            count: The number of values to be evaluated.
            inverse: Whether quantiles are to be evaluated, rather than probabilities or densities.

        Returns:
            This margin, or an equal one.
        """
        if self._wrapped_field is None:
            return self
        wrapped = getattr(self, self._wrapped_field)
        optimized = wrapped.optimize_for_size(count, inverse)
        if optimized is wrapped:
            return self
        # The copy is kept, since it builds tables of its own.
        copy = self._optimized_copies.get(id(optimized))
        if copy is None or getattr(copy, self._wrapped_field) is not optimized:
            copy = self._optimized_copies[id(optimized)] = replace(self, **{self._wrapped_field: optimized})
        return copy

    @cached_property
    def _optimized_copies(self) -> dict[int, Margin]:
        """The results of `optimize_for_size`, by the identity of the margin that they wrap."""
        return {}

    # The formulas get float arrays without NaN: flat ones, unless the margin has a batch of parameters.

    def _folded(self, x: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _folded_left(self, x: FloatArray) -> FloatArray:
        return self._folded(x)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _quantile(self, folded: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return np.zeros(x.shape, bool)

    @property
    def _atom_step(self) -> float:
        """The step of a rounded margin, whose multiples have all its probability, or 0."""
        return 0.0

    def _find_parametric_field(self) -> str | None:
        """Return the name of the first field that holds a margin with parameters."""
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return next((name for name, value in values if isinstance(value, Margin) and value.params), None)

    def _replace_params(self, values: Mapping[str, FloatOrArray]) -> Self:
        name = self._find_parametric_field()
        assert name is not None
        return replace(self, **{name: getattr(self, name)._replace_params(values)})

    def _evaluate(self, formula: Callable[[FloatArray], Array], values: ArrayLike) -> Array:
        def evaluate_block(block: FloatArray) -> Array:
            with np.errstate(all="ignore"):
                if np.count_nonzero(missing := np.isnan(block)):
                    return np.where(missing, np.nan, formula(np.where(missing, 0.5, block)))
                return formula(block)

        x = np.asarray(fill_masked(values), dtype=float)
        if self.batch_shape:
            return evaluate_block(np.broadcast_to(x, np.broadcast_shapes(x.shape, self.batch_shape)))
        flat = x.reshape(-1)
        if flat.size <= _BLOCK_SIZE:
            return evaluate_block(flat).reshape(x.shape)[()]
        blocks = [flat[start : start + _BLOCK_SIZE] for start in range(0, flat.size, _BLOCK_SIZE)]
        return np.concatenate(map_in_threads(evaluate_block, blocks)).reshape(x.shape)

    def _validate_probabilities(self, values: ArrayLike, name: str, rounding_factor: float) -> FloatArray:
        p = np.asarray(fill_masked(values), dtype=float)
        if (outside := (p < 0) | (p > 1)).any():
            raise ValueError(f"{name} must lie between 0 and 1, not {p[outside].flat[0]}.")
        # Without the factor, rounding error in cdf(x) would move ppf(cdf(x)) to the next atom.
        return p if self.kind == "continuous" else np.where(p < 1, np.minimum(p * rounding_factor, 1), p)


def fill_nan_from(
    values: FloatArray, arguments: FloatArray, exact: Callable[[FloatArray], FloatArray]
) -> FloatArray:
    """Replace, in place, the NaN entries of approximate `values` with `exact(arguments)`."""
    if (is_nan := np.isnan(values)).any():
        values[is_nan] = exact(arguments[is_nan])
    return values


def to_sort_key(folded: FloatArray) -> FloatArray:
    """Map folded probabilities to keys that increase with the probability."""
    with np.errstate(divide="ignore", over="ignore"):
        return -1 / folded


def sort_weighted_sample(data: ArrayLike, weights: ArrayLike | None) -> tuple[FloatArray, FloatArray]:
    """Validate a sample, and return its values of positive weight in increasing order, with their weights."""
    values = np.asarray(fill_masked(data), dtype=float)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"A margin needs one column with at least one value, not shape {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("A margin needs finite values: remove the missing and infinite ones.")
    if weights is None:
        return np.sort(values), np.ones(values.size)
    weights = validate_sample_weights(weights, values.size)
    order = np.argsort(values, kind="stable")
    order = order[weights[order] > 0]
    return values[order], weights[order]
