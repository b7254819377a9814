"""SciPy's distributions as margins: old-style frozen ones, and those of the new random variable interface."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np

from sklar.core.parameters import Interval
from sklar.margins.base import Margin, MarginKind, fill_nan_from
from sklar.margins.empirical import EmpiricalMargin
from sklar.margins.families import FAMILIES, FrozenFamily
from sklar.margins.lattice import CumulativeMassTable
from sklar.margins.parameters import POSITIVE, REAL
from sklar.margins.pickling import PicklableDistribution
from sklar.margins.scipy_like import SciPyLikeMargin, format_scipy_call
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.margins.stable import StableTail

#: SciPy's distributions have no public base class in common.
type SciPyDistribution = Any

_NEW_STYLE_METHOD_NAMES = {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf"}
# Families that define `_ppf`, but search or integrate inside it.
_NUMERICALLY_INVERTED_FAMILIES = ("ksone", "kstwo", "skewnorm")


def as_margin(distribution: Margin | SciPyDistribution) -> Margin:
    """Convert a SciPy distribution to a margin.

    Args:
        distribution: Any univariate SciPy distribution, such as `scipy.stats.t(4)`, or a margin.

    Returns:
        A margin unchanged, an `EmpiricalMargin` for `rv_discrete(values=...)`, and otherwise a `SciPyMargin`.

    Raises:
        ValueError: If `distribution` is neither, or its parameters are missing or invalid.
    """
    if isinstance(distribution, Margin):
        return distribution
    family: SciPyDistribution = getattr(distribution, "dist", distribution)
    if hasattr(family, "xk"):  # rv_discrete(values=...), whose atoms need not lie on a lattice
        return EmpiricalMargin(family.xk + (distribution.support()[0] - family.xk[0]), family.pk)
    return SciPyMargin(distribution)


@frozen
class SciPyMargin(SciPyLikeMargin):
    """A SciPy distribution with the methods of a margin.

    Args:
        distribution: A univariate SciPy distribution, old or new style. Its parameters may be arrays.

    Raises:
        ValueError: If `distribution` is not one, or its parameters are missing or invalid.
    """

    distribution: SciPyDistribution

    def __post_init__(self) -> None:
        distribution = self.distribution
        if isinstance(distribution, Margin):
            raise ValueError("distribution is already a sklar margin: use it directly.")
        if hasattr(distribution, "freeze") and hasattr(distribution, "numargs"):
            if distribution.numargs:
                name = distribution.name
                raise ValueError(f"The margin {name} needs its parameters: {name}({distribution.shapes}).")
            self._set_fields(distribution=distribution.freeze())
        elif isinstance(distribution, type) or not (
            hasattr(distribution, "support") and hasattr(distribution, "cdf")
        ):
            raise ValueError(
                f"A margin must be a SciPy distribution of one variable, such as scipy.stats.t(4), "
                f"or one of sklar.margins, not {distribution!r}."
            )
        if any(np.isnan(end).any() for end in self.support()):
            raise ValueError(f"The margin {self!r} has parameters outside its family's range.")

    @cached_property
    @override
    def kind(self) -> MarginKind:
        names = {base.__name__ for base in type(self._family).__mro__}
        return "discrete" if names & {"rv_discrete", "DiscreteDistribution"} else "continuous"

    @cached_property
    @override
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.support()))

    @cached_property
    def parameters(self) -> dict[str, FloatOrArray]:
        """The arguments that an old-style distribution was created with, by name; empty for a new-style one."""
        if not self._is_old_style:
            return {}
        names = [*(self._family.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = dict(zip(names, self.distribution.args, strict=False)) | self.distribution.kwds
        return {name: given[name] for name in names if name in given}

    @property
    def params(self) -> dict[str, FloatOrArray]:
        """The shapes, `loc` and `scale` of a continuous old-style distribution; empty for any other."""
        if not self._is_old_style or self.kind == "discrete":
            return {}
        values = self.parameters | {
            "loc": self.parameters.get("loc", 0),
            "scale": self.parameters.get("scale", 1),
        }
        return {name: np.asarray(value, float)[()] for name, value in values.items()}

    @cached_property
    @override
    def parameter_domains(self) -> Mapping[str, Interval]:
        def infer_domain(name: str, value: FloatOrArray) -> Interval:
            """Test a negative value, since SciPy does not publish the domains."""
            try:
                self._replace_params({name: -np.abs(value)})
            except ValueError:
                return POSITIVE if np.all(value > 0) else REAL
            return REAL

        return {
            name: infer_domain(name, value)
            for name, value in self.params.items()
            if not (name == "loc" and self._family.a >= 0)  # there `loc` is the lower bound of the support
        }

    @override
    def support(self) -> tuple[FloatOrArray, FloatOrArray]:
        return self._support

    def __repr__(self) -> str:
        if not self._is_old_style:
            return " ".join(str(self.distribution).split())
        return format_scipy_call(self._family.name, self.parameters)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SciPyMargin) or repr(self) != repr(other):
            return False
        # SciPy's distributions compare by identity, and their printed parameters are rounded.
        x = self.from_folded(np.reshape([0.01, 0.3, -0.3, -0.01], (4,) + (1,) * len(self.batch_shape)))
        return np.array_equal(self.logpdf(x), other.logpdf(x)) and np.array_equal(self.cdf(x), other.cdf(x))

    def __hash__(self) -> int:
        return hash(repr(self))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the distribution alone, without the cached tables."""
        return SciPyMargin, (PicklableDistribution(self.distribution),)

    def _replace_params(self, values: Mapping[str, FloatOrArray]) -> Self:
        return type(self)(self._family(**{**self.params, **values}))

    @property
    def _is_old_style(self) -> bool:
        return hasattr(self.distribution, "dist")

    @property
    def _family(self) -> SciPyDistribution:
        return getattr(self.distribution, "dist", self.distribution)

    @cached_property
    def _support(self) -> tuple[FloatOrArray, FloatOrArray]:
        with np.errstate(invalid="ignore"):
            low, high = self.distribution.support()
        return np.asarray(low, float)[()], np.asarray(high, float)[()]

    @cached_property
    def _lattice_offset(self) -> FloatArray:
        return np.asarray(self.parameters.get("loc", 0.0)) % 1

    @cached_property
    def _closed_form(self) -> FrozenFamily | None:
        name, cls = getattr(self._family, "name", ""), type(self._family)
        if name not in FAMILIES or cls.__name__ != f"{name}_gen" or not cls.__module__.startswith("scipy."):
            return None
        parameters = {name: np.asarray(value, float)[()] for name, value in self.parameters.items()}
        # SciPy also accepts limits, such as infinite degrees of freedom, at which the formulas fail.
        domains = {"loc": REAL, **FAMILIES[name].domains}
        is_valid = all(domains[name].contains(value).all() for name, value in parameters.items())
        return FAMILIES[name].freeze(parameters) if is_valid else None

    @cached_property
    def _needs_quantile_search(self) -> bool:
        if self._closed_form:
            return super()._needs_quantile_search
        if hasattr(self.distribution, "icdf"):
            try:
                self.distribution.icdf(0.5, method="formula")
            except NotImplementedError:
                return True
        return (
            self._uses_generic_method("_ppf")
            or getattr(self._family, "name", None) in _NUMERICALLY_INVERTED_FAMILIES
        )

    @cached_property
    def _may_have_narrow_peaks(self) -> bool:
        """SciPy's named families are smooth. A mixture, a histogram or a user's own density need not be."""
        from scipy import stats

        named_family = getattr(stats, str(getattr(self._family, "name", "")), None)
        return self.kind == "continuous" and type(named_family) is not type(self._family)

    @cached_property
    def _cumulative_masses(self) -> CumulativeMassTable | None:
        low, high = self.support()
        if (
            self.kind == "discrete"
            and self._uses_generic_method("_cdf")
            and not self.batch_shape
            and low > -np.inf
        ):
            return CumulativeMassTable(self.distribution.pmf, float(low), float(high))
        return None

    @cached_property
    def _stable_tails(self) -> dict[str, StableTail | None]:
        """The tail series that each method needs, if this is a stable law."""
        if getattr(self._family, "name", None) != "levy_stable" or self.batch_shape:
            return {}
        from sklar.margins.stable import StableTail  # imports numba

        parameters = {name: float(value) for name, value in self.parameters.items()}
        lower, upper = (
            StableTail.from_parameters(side, self._family.parameterization, **parameters) for side in (-1, 1)
        )
        return {"cdf": lower, "ppf": lower, "sf": upper, "isf": upper}

    def _uses_generic_method(self, method: str) -> bool:
        """Return whether an old-style family inherits SciPy's generic implementation of a subclass hook."""
        owner = next((base.__name__ for base in type(self._family).__mro__ if method in vars(base)), None)
        return owner in ("rv_generic", "rv_continuous", "rv_discrete")

    def _call_method(self, method: str, values: FloatArray) -> FloatArray:
        if method in ("cdf", "sf") and self._cumulative_masses:
            return getattr(self._cumulative_masses, method)(values)
        if tail := self._stable_tails.get(method):
            from_series = tail.sf(values) if method in ("cdf", "sf") else tail.isf(values)
            return fill_nan_from(from_series, values, getattr(self.distribution, method))
        name = method if hasattr(self.distribution, method) else _NEW_STYLE_METHOD_NAMES[method]
        return np.array(getattr(self.distribution, name)(values), dtype=float)
