"""Convex mixtures of copulas."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.sampling import create_mixture_sampler
from sklar.copulas.evaluation import flatten_batch, index_batch, stack_columns
from sklar.copulas.families.basic import Comonotone
from sklar.copulas.piecewise import (
    PiecewiseSmoothCopula,
    find_ridges,
    get_breakpoints,
    integrate_concordance,
    map_over_batch,
)
from sklar.copulas.protocols import ColumnList, Columns, ConditionalSampler, FormulaName, FusedKernel
from sklar.core.parameters import Interval, Parameter
from sklar.numerics.elementary import exp, logaddexp
from sklar.numerics.elementwise import elementwise
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

# The key of the last weight among the array parameters. It is sliced with them, since recomputing it would round.
_LAST_WEIGHT = "last"


@frozen
class ConvexCombination(PiecewiseSmoothCopula):
    """The formulas of Σ weight × member. The parameters `weight0`, `weight1`, … determine the last weight."""

    if TYPE_CHECKING:

        @property
        def members(self) -> Sequence[Copula]:
            """The copulas that are mixed."""

        @property
        def weights(self) -> Any:
            """One probability, or array of them, per member."""

    _boundary_formulas = frozenset({"logpdf", "h"})

    @property
    @override
    def dim(self) -> int:
        return self.members[0].dim

    @property
    @override
    def has_density(self) -> bool:
        return all(member.has_density for member in self.members)

    @classmethod
    @override
    def template(cls, **given: object) -> Self:
        weights = {name: given.pop(name) for name in list(given) if name.removeprefix("weight").isdecimal()}
        return super().template(**given).with_params(**weights)

    def _store_weights(self, count: int) -> None:
        weights = _validate_weights([1 / count] * count if self.weights is None else self.weights, count)
        self._set_fields(weights=weights, **{f"weight{k}": weight for k, weight in enumerate(weights[:-1])})

    def _get_own_parameter_names(self) -> tuple[str, ...]:
        return (*super()._get_own_parameter_names(), *(f"weight{k}" for k in range(len(self.weights) - 1)))

    def _declare_parameter(self, name: str, earlier: Mapping[str, Any]) -> Parameter:
        earlier_sum = sum(earlier[f"weight{k}"] for k in range(int(name.removeprefix("weight"))))
        remainder = np.maximum(1 - earlier_sum, 0)
        return Parameter(Interval(0, remainder), typical=(0.1 * np.min(remainder), 0.9 * np.min(remainder)))

    def _validate_parameter(self, name: str, domain: Interval) -> Any:
        return getattr(self, name) if name.startswith("weight") else super()._validate_parameter(name, domain)

    def _get_own_array_parameters(self) -> dict[str, Any]:
        last = self.weights[-1]
        return super()._get_own_array_parameters() | ({_LAST_WEIGHT: last} if np.ndim(last) else {})

    def _update_weights(self, changes: Mapping[str, Any]) -> Sequence[FloatOrArray]:
        """Return the weights after `changes`, with the last one adjusted so that they sum to one."""
        *previous, last = self.weights
        free = [changes.get(f"weight{k}", weight) for k, weight in enumerate(previous)]
        if _LAST_WEIGHT not in changes and not all(map(np.array_equal, free, previous, strict=True)):
            last = np.maximum(1 - sum(map(np.asarray, free)), 0)
        return [*free, changes.get(_LAST_WEIGHT, last)]

    def _compute_posterior_weights(self, given: ColumnList) -> Sequence[FloatOrArray]:
        """Compute each member's probability given the values of the first columns."""
        if len(given) < 2:
            return self.weights
        marginal: Any = self.marginal(range(len(given)))
        logpdfs = [_compute_member_logpdf(member, given) for member in marginal.members]
        total = self._mix_logpdfs(logpdfs)
        return [
            np.where(np.isfinite(total) & (weight > 0), exp(logpdf + np.log(weight) - total), weight)
            for logpdf, weight in zip(logpdfs, self.weights, strict=True)
        ]

    def _mix_logpdfs(self, logpdfs: Sequence[FloatArray]) -> FloatArray:
        """Compute log Σ weight × exp(logpdf)."""
        total: Any = -math.inf
        for logpdf, log_weight in zip(logpdfs, self._log_weights, strict=True):
            total = _add_log_term(logpdf, log_weight, total)
        return total

    @cached_property
    def _weight_array(self) -> FloatArray:
        return np.array(self.weights)

    @cached_property
    def _log_weights(self) -> list[FloatOrArray]:
        with np.errstate(divide="ignore"):
            return [np.log(weight) if np.ndim(weight) else float(np.log(weight)) for weight in self.weights]

    def _list_weighted_members(self, given: ColumnList = ()) -> list[tuple[Any, Copula]]:
        return list(zip(self._compute_posterior_weights(given), self.members, strict=True))

    def _average_members(self, evaluate: Callable[[Copula], Any], given: ColumnList = ()) -> Any:
        return sum(
            w * _zero_undefined(evaluate(member), given) for w, member in self._list_weighted_members(given)
        )

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self._average_members(lambda member: member.folded.cdf(*u))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._mix_logpdfs([_compute_member_logpdf(member, u) for member in self.members])

    def _h(self, *u: FloatArray) -> FloatArray:
        cdf = sf = 0.0
        for weight, member in self._list_weighted_members(u[:-1]):
            h = _zero_undefined(member.folded.h(*u), u[:-1])
            cdf, sf = cdf + weight * below(h), sf + weight * above(h)
        return fold_pair(cdf, sf)

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        return self._average_members(
            lambda member: member.folded.volume(lower, upper, given, approximate), given
        )

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        batch = flatten_batch(self, [np.empty(shape)])[1] if self.batch_shape else self
        uniforms = rng.random(shape).ravel()
        columns, start = np.empty((self.dim, uniforms.size)), 0.0
        for member, stop in zip(batch.members, [*itertools.accumulate(batch.weights[:-1]), 1.0], strict=True):
            rows, start = ((start <= uniforms) & (uniforms < stop)).nonzero()[0], stop
            if rows.size:
                for column, values in zip(
                    columns, index_batch(member, rows)._sample(rows.shape, rng), strict=True
                ):
                    column[rows] = values
        return columns.reshape(self.dim, *shape)

    def _fill_sample(self, out: FloatArray, rng: np.random.Generator) -> None:
        """Draw multinomial counts, sample each member once, and shuffle."""
        if self.batch_shape:
            super()._fill_sample(out, rng)
            return
        points, start = np.empty(out.shape), 0
        for member, count in zip(
            self.members, rng.multinomial(len(out), self._weight_array).tolist(), strict=True
        ):
            if count:
                member._fill_sample(points[start : start + count], rng)
                start += count
        points.take(rng.permutation(len(out)), axis=0, out=out, mode="clip")  # the default mode buffers `out`

    def _select_conditional_sampler(self, lower: FloatArray, upper: FloatArray) -> ConditionalSampler:
        return create_mixture_sampler(self._list_weighted_members(), lower, upper)

    def _create_fused_kernel(self, name: FormulaName) -> FusedKernel | None:
        if name == "h_inverse" or self.batch_shape:
            return None
        terms: list[Any] = [
            (w, member._create_fused_kernel(name)) for w, member in self._list_weighted_members() if w
        ]
        return _MixtureKernel(terms, name == "logpdf") if all(kernel for _, kernel in terms) else None

    def _marginal(self, columns: list[int]) -> Copula:
        return Mixture([member.marginal(columns) for member in self.members], self.weights)

    def _kendall_tau(self) -> FloatOrArray:
        terms = self._list_weighted_members()
        tau = sum(weight**2 * member.kendall_tau() for weight, member in terms)
        for (v, first), (w, second) in itertools.combinations(terms, 2):
            tau = tau + 2 * v * w * map_over_batch(integrate_concordance, first, second)
        return tau

    def _spearman_rho(self) -> FloatOrArray:
        return self._average_members(lambda member: member.spearman_rho())

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        lower = self._average_members(lambda member: member.tail_dependence()[0])
        return lower, self._average_members(lambda member: member.tail_dependence()[1])

    def _get_breakpoints(self, column: int) -> FloatArray:
        return np.concatenate([get_breakpoints(member, column) for member in self.members])

    def _find_ridges(self, u: FloatArray) -> list[FloatArray]:
        return [ridge for member in self.members for ridge in find_ridges(member, u)]


@frozen
class Mixture(ConvexCombination):
    """A finite mixture of copulas.

    The parameters are `member0.theta`, … and `weight0`, …. The last weight is one minus the sum of the others.

    Args:
        members: Copulas with the same number of columns.
        weights: One probability per member, summing to one; equal by default. Each may be an array that
            broadcasts like any parameter.

    Raises:
        ValueError: If the members' dimensions differ, or `weights` is not a probability vector of their length.
    """

    members: Sequence[Copula]
    weights: Any = None

    def __post_init__(self) -> None:
        members = tuple(self.members) if isinstance(self.members, Sequence) else ()
        if not members or not all(isinstance(member, Copula) for member in members):
            raise ValueError(
                f"members must be a list of copulas, such as [Clayton(2), Gumbel(2)], not {self.members!r}."
            )
        if len(dims := {member.dim for member in members}) > 1:
            raise ValueError(f"members must all have the same number of columns, not {sorted(dims)}.")
        self._set_fields(members=members)
        self._store_weights(len(members))
        super().__post_init__()

    @override
    def get_components(self) -> dict[str, Any]:
        return {f"member{k}.": member for k, member in enumerate(self.members)}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        return type(self)(list(components.values()), self._update_weights(values))

    def _rotate(self, degrees: int) -> Copula:
        return Mixture([member.rotate(degrees) for member in self.members], self.weights)


class _MixtureKernel(NamedTuple):
    """A `FusedKernel` that sums the members' weighted kernels, on the log scale if `is_log`."""

    terms: list[tuple[float, FusedKernel]]
    is_log: bool

    def reflect_columns(self, first: bool, second: bool) -> _MixtureKernel:
        return self._replace(terms=[(w, kernel.reflect_columns(first, second)) for w, kernel in self.terms])

    def __call__(self, points: FloatArray) -> tuple[FloatArray, int]:
        total, nan_count = None, 0
        for weight, kernel in self.terms:
            values, count = kernel(points)
            nan_count += count
            if self.is_log:
                values += math.log(weight)
                total = values if total is None else logaddexp(total, values)
            else:
                values *= weight
                total = values if total is None else np.add(total, values, out=total)
        return np.asarray(total), nan_count


@elementwise
def _add_log_term(log_density: float, log_weight: float, total: float) -> float:
    """Add a weighted density on the log scale, with 0 × inf = 0."""
    term = log_weight + log_density
    return logaddexp(total, term if term == term else -np.inf)


def _compute_member_logpdf(member: Copula, u: ColumnList) -> FloatArray:
    """Attribute exactly equal columns to a comonotone member, whatever the other members' densities."""
    if isinstance(member, Comonotone):
        return np.where(np.ptp(stack_columns(u), axis=0) == 0, 1e300, -np.inf)
    return member.folded.logpdf(*u)


def _zero_undefined(values: FloatArray, given: ColumnList) -> FloatArray:
    """Replace the NaN that a member returns for a condition outside its support, where its weight is zero."""
    return np.nan_to_num(values) if len(given) > 1 else values


def _validate_weights(values: Any, count: int) -> tuple[FloatOrArray, ...]:
    try:
        weights = [np.array(weight, dtype=float) for weight in values]
        total = sum(weights)
    except TypeError, ValueError:
        raise ValueError(
            f"weights must be a list of numbers, or of arrays that broadcast together, not {values!r}."
        ) from None
    if len(weights) != count:
        raise ValueError(f"weights must have one entry for each of the {count} members, not {len(weights)}.")
    if not all((weight >= 0).all() for weight in weights):
        raise ValueError("weights must not be negative or missing.")
    if (errors := np.abs(total - 1)).max(initial=0) > 1e-7:
        raise ValueError(
            f"weights must sum to 1, not {np.ravel(total)[errors.argmax()]:.10g}: divide them by their sum."
        )
    if errors.max(initial=0) > 1e-14:  # probably single precision
        weights = [np.asarray(weight / total) for weight in weights]
    for weight in weights:
        weight.flags.writeable = False
    return tuple(weight if weight.ndim else float(weight) for weight in weights)
