"""Compiled bivariate formulas as methods, and the fused kernels that apply them to plain points."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from math import nan
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sklar.copulas.evaluation import split_evenly
from sklar.copulas.fallbacks import CANCELLATION_THRESHOLD
from sklar.numerics.elementary import unfold
from sklar.numerics.elementwise import elementwise, inlined, select
from sklar.numerics.folded import subtract_folded
from sklar.numerics.jit.compilation import compile_loop
from sklar.numerics.jit.registry import Formula
from sklar.numerics.parallel.blocks import BLOCK_SIZE
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray, FloatOrArray

_CLOSED_FORM_BY_METHOD: WeakKeyDictionary[Callable[..., FloatArray], ClosedForm] = WeakKeyDictionary()


def closed_form(scalar: Formula, parameters: Sequence[str] | None = None) -> Any:
    """Compile a bivariate formula into the method `_logpdf`, `_cdf`, `_h` or `_h_inverse`.

    Args:
        scalar: A function of two folded floats and then the family's parameters, without `self`.
        parameters: The copula's attributes to pass as parameters. By default, the names in the signature.

    Returns:
        An object that becomes the method when the class is created. Above two columns it calls the inherited one.
    """
    return ClosedForm(scalar, list(parameters or list(inspect.signature(scalar).parameters)[2:]))


def get_closed_form(family: type, method_name: str) -> ClosedForm | None:
    """Return the closed form behind a method of `family`, or `None` for an ordinary method."""
    return _CLOSED_FORM_BY_METHOD.get(getattr(family, method_name))


class ClosedFormKernel(NamedTuple):
    """The `FusedKernel` of one copula's closed form."""

    loop: Formula
    parameter_values: tuple[FloatOrArray, ...]
    #: 1 for the probability below the point, and -1 for the probability above it.
    orthant_sign: float
    #: The factor of each folded column: -1 where a rotation reflects it.
    column_signs: tuple[float, float] = (1.0, 1.0)

    def reflect_columns(self, first: bool, second: bool) -> ClosedFormKernel:
        """Return the kernel of the copula with the flagged columns reflected."""
        a, b = self.column_signs
        return self._replace(column_signs=(-a if first else a, -b if second else b))

    def __call__(self, points: FloatArray) -> tuple[FloatArray, bool]:
        """Return the values, and whether any is NaN: a point outside the open square, or a sum that cancels."""
        loop, values, orthant_sign, signs = self
        out = np.empty(points.shape[:-1])
        flat = out.ravel()
        if flat.size <= BLOCK_SIZE:
            return out, loop(flat, (points.ravel(), *signs, orthant_sign, *values))
        rows = points.reshape(-1, 2)
        return out, any(
            map_in_threads(
                lambda block: loop(flat[block], (rows[block].ravel(), *signs, orthant_sign, *values)),
                split_evenly(flat.size, BLOCK_SIZE),
            )
        )


class ClosedForm:
    """An elementwise formula and the names of its parameters. In a class body it replaces itself by a method."""

    def __init__(self, scalar: Formula, parameters: list[str]) -> None:
        self.formula, self.parameters = elementwise(scalar), parameters

    def __set_name__(self, family: Any, name: str) -> None:
        def method(copula: Any, *u: FloatArray) -> FloatArray:
            if len(u) != 2:
                return getattr(super(family, copula), name)(*u)
            return self.formula(np.asarray(u[0]), np.asarray(u[1]), *self._get_parameter_values(copula))

        self._unfold_result = _RESULT_UNFOLDERS[name]
        _CLOSED_FORM_BY_METHOD[method] = self
        setattr(family, name, method)

    def create_kernel(self, copula: object, is_survival: bool) -> ClosedFormKernel:
        """Bind the fused loop to a copula that is not a batch. `is_survival` turns a cdf into the sf."""
        values = tuple(self._get_parameter_values(copula))
        return ClosedFormKernel(self._fused_loop, values, -1.0 if is_survival else 1.0)

    def _get_parameter_values(self, copula: object) -> list[FloatOrArray]:
        return [getattr(copula, parameter) for parameter in self.parameters]

    @cached_property
    def _fused_loop(self) -> Formula:
        formula, unfold_result = self.formula, self._unfold_result

        @inlined
        def evaluate_point(
            p: float, q: float, u_sign: float, v_sign: float, orthant_sign: float, *values: float
        ) -> float:
            u, v = u_sign * _fold_interior(p), v_sign * _fold_interior(q)
            result = unfold_result(formula(u, v, *values), u, v, orthant_sign * u_sign, orthant_sign * v_sign)
            return select((p > 0) & (p < 1) & (q > 0) & (q < 1), result, nan)

        return compile_loop(evaluate_point, "psss" + "s" * len(self.parameters))


@inlined
def _fold_interior(p: float) -> float:
    """Compute `fold` in fewer instructions, for `p` below 1."""
    return p - select(p > 0.5, 1.0, 0.0)


# These map a formula's value at folded (u, v) to the plain result. A negative sign marks a reflected column.


@inlined
def _unfold_logpdf(logpdf: float, u: float, v: float, u_sign: float, v_sign: float) -> float:
    return logpdf


@inlined
def _unfold_conditional(h: float, u: float, v: float, u_sign: float, v_sign: float) -> float:
    return unfold(v_sign * h)


@inlined
def _unfold_cdf(cdf: float, u: float, v: float, u_sign: float, v_sign: float) -> float:
    """Return the probability of the quadrant that lies above the point in each reflected column."""
    equal_sign_margin = select(u_sign < 0, subtract_folded(-u, v), 0.0)
    margin = select(u_sign == v_sign, equal_sign_margin, unfold(select(u_sign < 0, v, u)))
    total = margin + u_sign * v_sign * cdf
    return select(total >= CANCELLATION_THRESHOLD * cdf, total, nan)


_RESULT_UNFOLDERS = {
    "_logpdf": _unfold_logpdf,
    "_h": _unfold_conditional,
    "_h_inverse": _unfold_conditional,
    "_cdf": _unfold_cdf,
}
