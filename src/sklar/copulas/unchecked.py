"""The unchecked entry point: a copula's formulas on the closed cube, for models and estimators to build on.

Arguments are folded columns (see `sklar.numerics.folded`): float arrays that broadcast against each other and
against the copula's batch. Nothing here validates input, starts threads or suppresses NumPy's warnings.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import TYPE_CHECKING

import numpy as np

from sklar.copulas.closed_form import get_closed_form
from sklar.copulas.evaluation import flatten_batch, group_rows_by_pattern, index_batch, move_off_boundary
from sklar.copulas.protocols import ColumnList, Columns, FormulaName, SequentialConditional
from sklar.numerics.elementary import logit
from sklar.numerics.folded import MIN_PROBABILITY, ONE, ZERO, below, subtract_folded
from sklar.numerics.types import BoolArray, FloatArray

if TYPE_CHECKING:
    from sklar.copulas.base import Copula

#: A limit at the boundary is inferred from the values at these two distances from it.
_LIMIT_DISTANCES = (1e-150, MIN_PROBABILITY)


@dataclass(frozen=True, slots=True)
class FoldedCopula:
    """The type of `copula.folded`. It extends the copula's hooks from the open cube to its boundary."""

    copula: Copula

    def cdf(self, *u: FloatArray) -> FloatArray:
        """Evaluate the distribution function, as a plain probability."""
        if not _touches_boundary(u):
            return self.copula._cdf(*u)
        minimum = reduce(np.minimum, map(below, u))
        is_trivial = (minimum == 0) | (sum(column != 0 for column in u) <= 1)
        if not self.copula.batch_shape and is_trivial.any():
            cdf, rows = np.array(minimum), ~is_trivial
            if rows.any():
                cdf[rows] = self.cdf(*(column[rows] for column in np.broadcast_arrays(*u)))
            return cdf
        columns = u if "cdf" in self.copula._boundary_formulas else _move_columns_off_boundary(u)
        return np.where(is_trivial, minimum, self.copula._cdf(*columns))

    def sf(self, *u: FloatArray) -> FloatArray:
        """Evaluate the probability that every column exceeds its value."""
        return self.volume(u, [ONE] * len(u))

    def logpdf(self, *u: FloatArray) -> FloatArray:
        """Evaluate the log-density. A corner without a limit takes the limit along the diagonal."""
        if not self.copula.has_density:
            raise ValueError(f"{self.copula!r} has no density: use cdf, volume or sample.")
        if "logpdf" in self.copula._boundary_formulas or not _touches_boundary(u):
            return self.copula._logpdf(*u)
        far, near = (self.copula._logpdf(*_move_columns_off_boundary(u, d)) for d in _LIMIT_DISTANCES)
        # A density cannot be infinite along a whole face, whatever the trend.
        is_unbounded = (sum(column == 0 for column in u) > 1) & (near > far)
        return np.where(self._has_converged(far, near), near, np.where(is_unbounded, np.inf, -np.inf))

    def interior_logpdf(self, *u: FloatArray) -> FloatArray:
        """Evaluate `logpdf` without its tests. The copula must have a density, and no value may be 0 or 1."""
        return self.copula._logpdf(*u)

    def stacked_logpdf(self, columns: FloatArray) -> FloatArray:
        """Evaluate `logpdf` at an array of shape `(dim, ...)`, which is faster than at separate columns."""
        if not self.copula.has_density or np.count_nonzero(columns == 0):
            return self.logpdf(*columns)
        return self.stacked_interior_logpdf(columns)

    def stacked_interior_logpdf(self, columns: FloatArray) -> FloatArray:
        """Evaluate `interior_logpdf` at an array of shape `(dim, ...)`."""
        copula = self.copula
        if len(columns) == 2:
            return copula._logpdf(columns[0], columns[1])  # unpacking an array ends in a slow IndexError
        family: type = type(copula)
        if copula.batch_shape or not _has_stacked_logpdf(family):
            return copula._logpdf(*columns)
        return copula._stacked_logpdf(columns)

    def bind_logpdf(self, u: Columns, parameter_names: Sequence[str]) -> Callable[..., FloatArray] | None:
        """Return the log-density at interior columns `u` as a function of one float per name in `parameter_names`.

        It saves constructing a copula for each trial of a search, and does not validate the parameters. The result
        is `None` unless the family has a bivariate closed form in exactly those parameters.
        """
        return self.copula._bind_logpdf(u, parameter_names)

    def h(self, *u: FloatArray) -> FloatArray:
        """Evaluate the folded distribution function of the last column given the others."""
        return self._evaluate_conditional(self.copula._h, "h", u)

    def h_inverse(self, *u: FloatArray) -> FloatArray:
        """Evaluate the folded quantile of the last column given the others. The last argument is the level."""
        return self._evaluate_conditional(self.copula._h_inverse, "h_inverse", u)

    def rosenblatt(self, *u: FloatArray) -> Columns:
        """Evaluate each column's distribution function given the earlier ones."""
        return self.copula._rosenblatt(*u)

    def inverse_rosenblatt(self, *w: FloatArray) -> Columns:
        """Return the columns whose Rosenblatt transform is `w`."""
        return self.copula._inverse_rosenblatt(*w)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Draw columns of the given `shape`, which ends in the batch shape."""
        return self.copula._sample(shape, rng)

    def volume(
        self, lower: Columns, upper: Columns, given: Columns = (), approximate: bool = False
    ) -> FloatArray:
        """Compute P(lower < U <= upper) for the last columns, given values of the first, with relative accuracy.

        Where that needs quasi-Monte Carlo, `approximate` limits it to 64 points: enough for one term of a likelihood.
        """
        given_count, side_count = len(given), len(lower)
        shape, copula, flat = flatten_batch(self.copula, [*given, *lower, *upper])
        split = given_count + side_count
        given, lower, upper = flat[:given_count], flat[given_count:split], flat[split:]
        widths = [subtract_folded(high, low) for low, high in zip(lower, upper, strict=True)]
        is_unbounded = [(a == 0) & (b == 0) & (w == 1) for a, b, w in zip(lower, upper, widths, strict=True)]
        volume = np.zeros(flat[0].size)
        for bounded, rows in group_rows_by_pattern(~np.array(is_unbounded), np.min(widths, axis=0) > 0):
            if not bounded:
                volume[rows] = 1
                continue
            face = index_batch(copula, rows).marginal(
                [*range(given_count), *(given_count + j for j in bounded)]
            )
            low, high = ([bounds[j][rows] for j in bounded] for bounds in (lower, upper))
            values = [column[rows] for column in given]
            if len(bounded) == 1:
                volume[rows] = subtract_folded(face.folded.h(*values, *high), face.folded.h(*values, *low))
            else:
                volume[rows] = face._volume(low, high, values, approximate)
        return np.clip(volume, 0, 1).reshape(shape)

    def log_likelihood(self, lower: Columns, upper: Columns, approximate: bool = False) -> FloatArray:
        """Compute the log-likelihood of rows whose values are exact (lower == upper) or lie in (lower, upper].

        It is the density of the exact values times the probability of the others given them. Atoms and
        censored values are intervals, and a missing value is (0, 1].
        """
        dim = len(lower)
        shape, copula, flat = flatten_batch(self.copula, [*lower, *upper])
        lower, upper = np.array(flat[:dim]), np.array(flat[dim:])
        total = np.zeros(flat[0].size)
        for exact, rows in group_rows_by_pattern(
            subtract_folded(upper, lower) == 0, np.ones(total.size, bool)
        ):
            members, inexact = index_batch(copula, rows), [j for j in range(dim) if j not in exact]
            low, high = lower[:, rows], upper[:, rows]
            if len(exact) > 1:
                total[rows] = members.marginal(exact).folded.logpdf(*high[exact])
            if inexact:
                reordered = members.marginal(exact + inexact).folded
                total[rows] += np.log(reordered.volume(low[inexact], high[inexact], high[exact], approximate))
        return total.reshape(shape)

    def get_sampling_order(self, first: Sequence[int]) -> list[int]:
        """Return an order of all columns for `create_sequential_conditional`, with `first` as early as possible."""
        return self.copula._get_sampling_order(first)

    def create_sequential_conditional(self, order: Sequence[int]) -> SequentialConditional:
        """Start a pass through the columns in `order`, each conditional on those before it."""
        return self.copula._create_sequential_conditional(order)

    def _has_converged(self, far: FloatArray, near: FloatArray) -> BoolArray:
        return (far == near) | (np.abs(far - near) < self.copula._limit_tolerance)

    def _evaluate_conditional(
        self, formula: Callable[..., FloatArray], name: FormulaName, u: ColumnList
    ) -> FloatArray:
        if not _touches_boundary(u):
            return formula(*u)
        *given, last = u
        interior = np.where(last == 0, 0.5, last)
        if name in self.copula._boundary_formulas or not _touches_boundary(given):
            value = formula(*given, interior)
        else:
            far, near = (formula(*_move_columns_off_boundary(given, d), interior) for d in _LIMIT_DISTANCES)
            far_logit, near_logit = logit(far), logit(near)
            divergent_limit = np.where(near_logit > far_logit, ONE, ZERO)
            value = np.where(self._has_converged(far_logit, near_logit), near, divergent_limit)
        return np.where(last == 0, last, value)


def _touches_boundary(columns: ColumnList) -> bool:
    for column in columns:  # noqa: SIM110 (a generator would cost as much as a small evaluation)
        if np.count_nonzero(column == 0):
            return True
    return False


def _move_columns_off_boundary(columns: ColumnList, distance: float = MIN_PROBABILITY) -> list[FloatArray]:
    return [move_off_boundary(np.asarray(column), distance) for column in columns]


@cache
def _has_stacked_logpdf(family: type) -> bool:
    """Return whether no subclass overrides `_logpdf` after `_stacked_logpdf`, except by a bivariate closed form."""
    for base in family.__mro__:
        if "_stacked_logpdf" in vars(base):
            return True
        if "_logpdf" in vars(base) and not get_closed_form(base, "_logpdf"):
            break
    return False
