"""Rotated and transposed copulas."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.sampling import sample_conditional
from sklar.copulas.protocols import (
    ColumnList,
    Columns,
    ConditionalSampler,
    FormulaName,
    FusedKernel,
    SamplingMethod,
)
from sklar.numerics.folded import ZERO
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen


@frozen
class CopulaView(Copula):
    """Another copula with its columns selected, permuted or reflected. Its parameters keep their names."""

    base: Copula

    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def __post_init__(self) -> None:
        if not isinstance(self.base, Copula):
            raise ValueError(f"base must be a copula, not {self.base!r}.")
        super().__post_init__()

    @property
    @override
    def dim(self) -> int:
        return self.base.dim

    @property
    @override
    def has_density(self) -> bool:
        return self.base.has_density

    @override
    def get_components(self) -> dict[str, Any]:
        return {"": self.base}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        return self._from_state(self._state() | {"base": components[""]})


@frozen
class Rotated(CopulaView):
    """The result of `copula.rotate(degrees)` for a family that is not closed under that rotation.

    Args:
        base: The copula to rotate.
        degrees: The anticlockwise angle: 90, 180 or 270 for two columns, and otherwise 180.

    Raises:
        ValueError: If `base` is not a copula, or `degrees` is not one of those angles.
    """

    degrees: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degrees not in ((90, 180, 270) if self.dim == 2 else (180,)):
            raise ValueError(f"A copula of {self.dim} columns cannot be rotated by {self.degrees!r} degrees.")

    def __repr__(self) -> str:
        return f"{self.base!r}.rotate({self.degrees})"

    def unrotated(self, u: Columns) -> list[FloatArray]:
        """Map folded columns to the coordinates of `base`.

        Args:
            u: One folded array per column.

        Returns:
            The folded columns at which `base` has the density that this copula has at `u`.
        """
        return self._reflect_columns(u)[:: 1 if self.degrees == 180 else -1]

    @property
    def _boundary_formulas(self) -> frozenset[str]:  # type: ignore[override]
        return self._unreflected._boundary_formulas | {"cdf"}

    @property
    def _limit_tolerance(self) -> float:  # type: ignore[override]
        return self._unreflected._limit_tolerance

    @cached_property
    def _unreflected(self) -> Copula:
        """The copula that differs from this one only by reflections of columns."""
        return self.base if self.degrees == 180 else self.base._transposed

    @cached_property
    def _is_reflected(self) -> tuple[bool, ...]:
        return {90: (True, False), 270: (False, True)}.get(self.degrees, (True,) * self.dim)

    def _reflect_columns(self, u: Columns) -> list[FloatArray]:
        return [-column if flag else column for column, flag in zip(u, self._is_reflected, strict=True)]

    def _create_fused_kernel(self, name: FormulaName) -> FusedKernel | None:
        kernel = self._unreflected._create_fused_kernel(name)
        return None if kernel is None else kernel.reflect_columns(*self._is_reflected)

    def _bind_logpdf(self, u: Columns, parameter_names: Sequence[str]) -> Callable[..., FloatArray] | None:
        return self.base._bind_logpdf(self.unrotated(u), parameter_names)

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self._unreflected._logpdf(*self._reflect_columns(u))

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self._volume([np.array(ZERO)] * self.dim, u, [], False)

    def _h(self, *u: FloatArray) -> FloatArray:
        value = self._unreflected._h(*self._reflect_columns(u))
        return -value if self._is_reflected[-1] else value

    def _h_inverse(self, *u: FloatArray) -> FloatArray:
        value = self._unreflected._h_inverse(*self._reflect_columns(u))
        return -value if self._is_reflected[-1] else value

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        return self._reflect_columns(self._unreflected._sample(shape, rng))

    def _prefers_pair_sampler(self, shape: tuple[int, ...]) -> bool:
        return self._unreflected._prefers_pair_sampler(shape)

    def _select_conditional_sampler(self, lower: FloatArray, upper: FloatArray) -> ConditionalSampler:
        is_reflected = np.array(self._is_reflected)[:, None]
        low, high = np.where(is_reflected, -upper, lower), np.where(is_reflected, -lower, upper)

        def sample_reflected(n: int, rng: np.random.Generator, quasi: bool) -> FloatArray:
            u = sample_conditional(self._unreflected, low, high, n, rng, quasi)
            return np.where(is_reflected[..., None], -u, u)

        return ConditionalSampler(SamplingMethod.REFLECTION, sample_reflected)

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        sides = zip(lower, upper, self._is_reflected[len(given) :], strict=True)
        low, high = zip(*((-b, -a) if is_reflected else (a, b) for a, b, is_reflected in sides), strict=True)
        return self._unreflected.folded.volume(low, high, [-column for column in given], approximate)

    def _marginal(self, columns: list[int]) -> Copula:
        return self.base.marginal(columns).rotate(360 - self.degrees)

    def _rotate(self, degrees: int) -> Copula:
        return self.base.rotate((self.degrees + degrees) % 360)

    def _compute_pairwise(self, measure: Callable[[Copula], FloatOrArray]) -> FloatOrArray:
        if self.dim > 2 and self.base.exchangeable:
            return self.base._compute_pairwise(lambda pair: measure(pair.rotate(180)))
        return super()._compute_pairwise(measure)

    def _kendall_tau(self) -> FloatOrArray:
        return self.base.kendall_tau() * (1 if self.degrees == 180 else -1)

    def _spearman_rho(self) -> FloatOrArray:
        return self.base.spearman_rho() * (1 if self.degrees == 180 else -1)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        return self.base.tail_dependence()[::-1] if self.degrees == 180 else super()._tail_dependence()


@frozen
class Transposed(CopulaView):
    """The result of `copula.marginal([1, 0])` for a family that is not closed under swapping its columns.

    Args:
        base: A bivariate copula.

    Raises:
        ValueError: If `base` is not a copula of two columns.
    """

    _boundary_formulas = frozenset({"logpdf"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim != 2:
            raise ValueError(
                f"{type(self.base).__name__} has {self.dim} columns, but does not implement _marginal."
            )

    def __repr__(self) -> str:
        return f"{self.base!r}.marginal([1, 0])"

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return self.base.folded.logpdf(*u[::-1])

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self.base._cdf(*u[::-1])

    def _marginal(self, columns: list[int]) -> Copula:
        return self.base


def format_family_name(model: object) -> str:
    """Return the class name of a model, followed by the angle if it is rotated."""
    if isinstance(model, Rotated):
        return f"{format_family_name(model.base)} {model.degrees}°"
    return type(model).__name__
