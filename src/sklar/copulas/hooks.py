"""The methods that a family overrides, and their numerical defaults. docs/adding-a-family.md describes them."""

# `CopulaHooks` is a base of `Copula` only, so its methods declare `self: Copula`, which mypy rejects.
# mypy: disable-error-code="misc"

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sklar.copulas import fallbacks, measures
from sklar.copulas.closed_form import get_closed_form
from sklar.copulas.conditioning.probability import compute_conditional_volume
from sklar.copulas.conditioning.sequential import MarginalConditional
from sklar.copulas.evaluation import flatten_batch, unfold_columns
from sklar.copulas.factories import Factory, resolve_factory
from sklar.copulas.protocols import (
    Capability,
    ColumnList,
    Columns,
    ConditionalSampler,
    FormulaName,
    FusedKernel,
    SequentialConditional,
)
from sklar.core.intervals import FoldedIntervalData
from sklar.core.parameters import Parametric
from sklar.numerics.folded import ZERO
from sklar.numerics.generator import sample_folded_uniforms
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.copulas.base import Copula

#: A smaller sample does not amortise the compilation of a specialised sampler's loops.
MIN_SPECIALIZED_SAMPLE_SIZE = 2**15

_CAPABILITY_HOOKS = {
    Capability.CDF: "_cdf",
    Capability.KENDALL_TAU: "_kendall_tau",
    Capability.INVERSE_ROSENBLATT: "_inverse_rosenblatt",
}


@frozen
class CopulaHooks(Parametric):
    """The extension interface of `Copula`.

    Formulas take folded columns in the open cube, which broadcast against each other and the batch. A bivariate
    family needs only `_logpdf`; every other hook that it overrides replaces a numerical fallback.
    """

    #: The formulas, out of cdf, logpdf, h and h_inverse, that are also valid on the boundary.
    _boundary_formulas: ClassVar[Any] = frozenset()
    #: The error of the formulas on a log scale, within which a limit at the boundary counts as converged.
    _limit_tolerance: ClassVar[float] = 1e-10
    _min_dim: ClassVar[int] = 2
    #: The capabilities that the class lacks although it overrides or inherits their hooks.
    _missing_capabilities: ClassVar[Capability] = Capability(0)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _stacked_logpdf(self, columns: FloatArray) -> FloatArray:
        """Evaluate `_logpdf` of a copula without a batch at one array of shape `(dim, ...)`, where `dim` is not 2."""
        return self._logpdf(*columns)

    def _cdf(self: Copula, *u: FloatArray) -> FloatArray:
        shape, members, upper = flatten_batch(self, u)
        lower = [np.full(column.shape, ZERO) for column in upper]
        return members._integrate_volume(lower, upper, [], False).reshape(shape)

    def _h(self: Copula, *u: FloatArray) -> FloatArray:
        return fallbacks.integrate_h(self, u)

    def _h_inverse(self: Copula, *u: FloatArray) -> FloatArray:
        return fallbacks.invert_h(self, u)

    def _rosenblatt(self: Copula, *u: FloatArray) -> Columns:
        return [u[0], *(self.marginal(range(k)).folded.h(*u[:k]) for k in range(2, self.dim + 1))]

    def _inverse_rosenblatt(self: Copula, *w: FloatArray) -> Columns:
        u = [w[0]]
        for k in range(1, self.dim):
            u.append((self if k + 1 == self.dim else self.marginal(range(k + 1))).folded.h_inverse(*u, w[k]))
        return u

    def _sample(self: Copula, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        if self._prefers_pair_sampler(shape):
            return self._sample_pair(shape, rng)
        w = sample_folded_uniforms((self.dim, *shape), rng)
        if self.dim == 2 and type(self)._h_inverse is not CopulaHooks._h_inverse:
            return [w[0], self._h_inverse(w[0], w[1])]  # interior levels need no boundary tests
        return self._inverse_rosenblatt(*w)

    def _fill_sample(self: Copula, out: FloatArray, rng: np.random.Generator) -> None:
        """Draw plain points into the contiguous array `out`, of shape `(..., dim)`."""
        kernel, is_large = self._get_fused_kernel("h_inverse"), out.size >= 2 * MIN_SPECIALIZED_SAMPLE_SIZE
        if kernel is None or (is_large and self._prefers_pair_sampler(out.shape[:-1])):
            with np.errstate(all="ignore"):
                self._fill_unfused_sample(out, rng)
        else:
            values, has_nan = kernel(rng.random(out=out))  # type: ignore[type-var]
            out[..., 1] = self.h_inverse(out) if has_nan else values

    def _fill_unfused_sample(self, out: FloatArray, rng: np.random.Generator) -> None:
        unfold_columns(self._sample(out.shape[:-1], rng), out)

    def _sample_pair(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Draw a large bivariate sample by a method that is faster than inverting h."""
        raise NotImplementedError

    def _prefers_pair_sampler(self: Copula, shape: tuple[int, ...]) -> bool:
        has_sampler = type(self)._sample_pair is not CopulaHooks._sample_pair
        return has_sampler and self.dim == 2 and math.prod(shape) >= MIN_SPECIALIZED_SAMPLE_SIZE

    def _volume(
        self: Copula, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        """Compute `FoldedCopula.volume` for a flat batch, and two or more sides that all have positive width."""
        has_cdf = Capability.CDF in get_class_capabilities(type(self))
        if given or self.dim > fallbacks.MAX_CORNER_SUM_SIDES or not has_cdf:
            return self._integrate_volume(lower, upper, given, approximate)
        volume, largest_term = fallbacks.sum_over_corners(self.folded.cdf, lower, upper)
        return fallbacks.recompute_cancelled_volumes(
            self, volume, largest_term, lower, upper, given, approximate
        )

    def _integrate_volume(
        self: Copula, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        """Compute `_volume` without subtracting distribution functions."""
        return fallbacks.integrate_volume(self, lower, upper, given, approximate)

    def _marginal(self: Copula, columns: list[int]) -> Copula:
        return resolve_factory(Factory.TRANSPOSED)(self)

    def _rotate(self: Copula, degrees: int) -> Copula:
        return resolve_factory(Factory.ROTATED)(self, degrees)

    def _kendall_tau(self: Copula) -> FloatOrArray:
        return measures.integrate_kendall_tau(self)

    def _spearman_rho(self: Copula) -> FloatOrArray:
        return measures.integrate_spearman_rho(self)

    def _tail_dependence(self: Copula) -> tuple[FloatOrArray, FloatOrArray]:
        return measures.estimate_tail_coefficient(self, 1), measures.estimate_tail_coefficient(self, -1)

    def _compute_pairwise(self: Copula, measure: Callable[[Copula], FloatOrArray]) -> FloatOrArray:
        """Apply a bivariate measure that accepts batches; above two columns, to every pair."""
        return measures.compute_pairwise(self, measure)

    def _describe_domain_context(self: Copula) -> str:
        return f" in {self.dim} dimensions" if self.dim > 2 else ""

    # Hooks for conditioning.

    def _get_sampling_order(self: Copula, first: Sequence[int]) -> list[int]:
        """Return an order of all columns that the sequential conditional accepts, with `first` as early as it can."""
        return list(dict.fromkeys([*first, *range(self.dim)]))

    def _create_sequential_conditional(self: Copula, order: Sequence[int]) -> SequentialConditional:
        return MarginalConditional(self, order)

    def _select_conditional_sampler(self, lower: FloatArray, upper: FloatArray) -> ConditionalSampler | None:
        """Return a specialised sampler for bounds of shape `(dim, rows)`, or `None` for the sequential one."""
        return None

    def _compute_conditional_volume(
        self: Copula, box: FoldedIntervalData, condition: FoldedIntervalData
    ) -> FloatArray:
        """Compute P(box | condition) for a flat batch. `condition` contains `box` and fixes the same columns."""
        return compute_conditional_volume(self, box, condition)

    # Fast paths through compiled closed forms.

    def _create_fused_kernel(self: Copula, name: FormulaName) -> FusedKernel | None:
        """Return the kernel that evaluates the formula `name` on plain points, if there is a closed form."""
        closed_form = get_closed_form(type(self), "_cdf" if name == "sf" else f"_{name}")
        if closed_form is None or self.dim != 2 or self.batch_shape or not self.has_density:
            return None
        return closed_form.create_kernel(self, is_survival=name == "sf")

    def _get_fused_kernel(self, name: FormulaName) -> FusedKernel | None:
        """Cache the kernels, because creating one takes as long as a small evaluation."""
        if name not in (kernels := self._fused_kernels):
            kernels[name] = self._create_fused_kernel(name)
        return kernels[name]

    def _bind_logpdf(self, u: Columns, parameter_names: Sequence[str]) -> Callable[..., FloatArray] | None:
        closed_form = get_closed_form(type(self), "_logpdf")
        if closed_form is None or len(u) != 2 or closed_form.parameters != list(parameter_names):
            return None
        return partial(closed_form.formula, *u)

    @cached_property
    def _fused_kernels(self) -> dict[FormulaName, FusedKernel | None]:
        return {}

    @cached_property
    def _transposed(self: Copula) -> Copula:
        return self.marginal([1, 0])


def _compute_class_capabilities(family: type[CopulaHooks]) -> Capability:
    missing = family._missing_capabilities
    for capability, hook in _CAPABILITY_HOOKS.items():
        if getattr(family, hook) is getattr(CopulaHooks, hook):
            missing |= capability
    return ~missing


get_class_capabilities: Callable[..., Capability] = cache(_compute_class_capabilities)
