"""The formulas of the common families at location 0 and scale 1, under SciPy's names.

They need only `scipy.special`: importing `scipy.stats` takes longer than fitting a small table.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import exp, expm1, inf, log, log1p
from scipy import special as sp

from sklar.core.parameters import Interval
from sklar.margins.parameters import POSITIVE, PROBABILITY, REAL
from sklar.numerics.folded import fold_pair
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray

#: Takes a standardised value or a probability, and then the shape parameters.
type Formula = Callable[..., Any]


class MarginFamily(NamedTuple):
    """A family's declared parameters and its formulas.

    Discrete families have no `ppf` or `isf`, and symmetric ones need no `sf` or `isf`. `variable_support` maps
    the shape parameters to the ends of a support that depends on them, within `support`.
    """

    label: str
    domains: Mapping[str, Interval]
    support: tuple[float, float]
    logpdf: Formula
    cdf: Formula
    sf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    variable_support: Formula | None = None

    @property
    def parameter_domains(self) -> dict[str, Interval]:
        """The domains of the parameters that a fit estimates: all but a `scale` that bounds the support."""
        return {
            name: domain for name, domain in self.domains.items() if name != "scale" or self.support[1] == inf
        }

    @property
    def is_discrete(self) -> bool:
        """Whether the values are counts."""
        return self.ppf is None

    @property
    def is_symmetric(self) -> bool:
        """Whether the density is symmetric about `loc`."""
        return self.sf is None

    def freeze(self, parameters: Mapping[str, FloatOrArray]) -> FrozenFamily:
        """Bind the formulas to parameter values, which are NumPy scalars or arrays, without validating them."""
        shapes = [parameters[name] for name in self.domains if name not in ("loc", "scale")]
        return FrozenFamily(self, shapes, parameters.get("loc"), parameters.get("scale"))


class FrozenFamily(NamedTuple):
    """A family with parameter values. It skips every avoidable array operation, since they dominate small calls."""

    family: MarginFamily
    shapes: list[Any]
    loc: FloatOrArray | None
    scale: FloatOrArray | None

    def to_folded(self, x: FloatArray) -> FloatArray:
        """Evaluate the folded cdf, with each tail from the formula that is precise there."""
        family: Any = self.family
        z = self._standardize(x)
        if family.is_symmetric:
            return np.copysign(family.cdf(-np.abs(z), *self.shapes), -z)
        clipped = np.maximum(z, -1) if family.is_discrete else self._clip_to_support(z)
        p = family.cdf(clipped, *self.shapes)
        q = 1 - p
        if np.count_nonzero(in_tail := q < 0.1):
            q[in_tail] = family.sf(clipped[in_tail], *self._select_shapes(in_tail))
        return fold_pair(p, q)

    def from_folded(self, folded: FloatArray) -> FloatArray:
        """Invert `to_folded`, for a continuous family."""
        tail, is_upper = np.abs(folded), np.signbit(folded)
        family: Any = self.family
        if family.is_symmetric:
            z = np.copysign(family.ppf(tail, *self.shapes), -folded)
        else:
            z = np.empty(folded.shape)
            for mask, formula in ((~is_upper, family.ppf), (is_upper, family.isf)):
                z[mask] = formula(tail[mask], *self._select_shapes(mask))
        return self._unstandardize(z)

    def logpdf(self, x: FloatArray) -> FloatArray:
        """Evaluate the log-density, or the log-mass of a discrete family."""
        z = self._standardize(x)
        clipped = self._clip_to_support(z)
        # Where a power overflows the formula gives NaN, and the density is far below the smallest float.
        log_density = np.fmax(self.family.logpdf(clipped, *self.shapes), -inf)
        if clipped is not z:
            is_possible = z == (np.floor(clipped) if self.family.is_discrete else clipped)
            log_density = np.where(is_possible, log_density, -inf)
        return log_density if self.scale is None else log_density - log(self.scale)

    def support(self) -> tuple[FloatOrArray, FloatOrArray]:
        """Return the ends of the support."""
        family = self.family
        ends = (
            family.variable_support(*self.shapes) if family.variable_support else map(float, family.support)
        )
        low, high = (
            self._unstandardize(end) if np.any(np.isfinite(end) & (end != 0)) else end for end in ends
        )
        return low, high

    def _unstandardize(self, z: FloatOrArray) -> Any:
        x = z if self.scale is None else z * self.scale
        return x if self.loc is None else x + self.loc

    def _select_shapes(self, mask: BoolArray) -> list[FloatOrArray]:
        return [np.broadcast_to(shape, mask.shape)[mask] if shape.ndim else shape for shape in self.shapes]

    def _standardize(self, x: FloatArray) -> FloatArray:
        z = x if self.loc is None else x - self.loc
        return z if self.scale is None else z / self.scale

    def _clip_to_support(self, z: FloatArray) -> FloatArray:
        low, high = self.family.support
        z = z if low == -inf else np.maximum(z, low)
        return z if high == inf else np.minimum(z, high)


def _declare_positive(*names: str) -> dict[str, Interval]:
    return dict.fromkeys(names, POSITIVE)


def _define_symmetric(
    label: str, shapes: tuple[str, ...], logpdf: Formula, cdf: Formula, ppf: Formula
) -> MarginFamily:
    return MarginFamily(
        label, _declare_positive(*shapes) | _LOCATION_SCALE, (-inf, inf), logpdf, cdf, ppf=ppf
    )


def _define_by_hazard(
    label: str, shapes: tuple[str, ...], log_hazard: Formula, cumulative_hazard: Formula, inverse: Formula
) -> MarginFamily:
    """Define a positive family. `inverse` is the inverse of `cumulative_hazard`."""
    return MarginFamily(
        label,
        _declare_positive(*shapes, "scale"),
        (0, inf),
        logpdf=lambda z, *shape: log_hazard(z, *shape) - cumulative_hazard(z, *shape),
        cdf=lambda z, *shape: -expm1(-cumulative_hazard(z, *shape)),
        sf=lambda z, *shape: exp(-cumulative_hazard(z, *shape)),
        ppf=lambda p, *shape: inverse(-log1p(-p), *shape),
        isf=lambda q, *shape: inverse(-log(q), *shape),
    )


def _xlogy(power: FloatOrArray, z: FloatArray) -> FloatArray:
    """Compute log(z^power), with 0^0 = 1. Unlike SciPy's, it takes each logarithm once for a batch of powers."""
    return np.where(power == 0, 0.0, power * log(z))


def _to_gumbel_variate(z: FloatArray, c: FloatOrArray) -> FloatArray:
    """Map a generalised extreme value variate to a Gumbel one, which is infinite outside the support."""
    return np.where(c == 0, z, -log1p(np.maximum(-c * z, -1)) / c)


def _compute_extreme_value_logpdf(z: FloatArray, c: FloatOrArray) -> FloatArray:
    y = _to_gumbel_variate(z, c)
    return np.where(np.isinf(y), -inf, (c - 1) * y - exp(-y))


@np.errstate(divide="ignore")
def _compute_extreme_value_support(c: FloatOrArray) -> tuple[FloatArray, FloatArray]:
    return np.where(c < 0, 1 / c, -inf)[()], np.where(c > 0, 1 / c, inf)[()]


_LOCATION_SCALE = {"loc": REAL, "scale": POSITIVE}
_LOG_SQRT_2PI = log(2 * np.pi) / 2

FAMILIES = {
    "norm": _define_symmetric("normal", (), lambda z: -z * z / 2 - _LOG_SQRT_2PI, sp.ndtr, sp.ndtri),
    "logistic": _define_symmetric(
        "logistic", (), lambda z: -abs(z) - 2 * log1p(exp(-abs(z))), sp.expit, sp.logit
    ),
    "t": _define_symmetric(
        "Student t",
        ("df",),
        logpdf=lambda z, df: (
            log(sp.poch(df / 2, 0.5) / np.sqrt(np.pi * df)) - (df + 1) / 2 * log1p(z * z / df)
        ),
        cdf=lambda z, df: sp.stdtr(df, z),
        ppf=lambda p, df: sp.stdtrit(df, p),
    ),
    "gumbel_r": MarginFamily(
        "Gumbel",
        _LOCATION_SCALE,
        (-inf, inf),
        logpdf=lambda z: -z - exp(-z),
        cdf=lambda z: exp(-exp(-z)),
        sf=lambda z: -expm1(-exp(-z)),
        ppf=lambda p: -log(-log(p)),
        isf=lambda q: -log(-log1p(-q)),
    ),
    "genextreme": MarginFamily(
        "GEV",
        {"c": REAL} | _LOCATION_SCALE,
        (-inf, inf),
        logpdf=_compute_extreme_value_logpdf,
        cdf=lambda z, c: exp(-exp(-_to_gumbel_variate(z, c))),
        sf=lambda z, c: -expm1(-exp(-_to_gumbel_variate(z, c))),
        ppf=lambda p, c: -sp.boxcox(-log(p), c),
        isf=lambda q, c: -sp.boxcox(-log1p(-q), c),
        variable_support=_compute_extreme_value_support,
    ),
    "expon": _define_by_hazard("exponential", (), lambda z: 0.0, lambda z: z, lambda h: h),
    "lognorm": MarginFamily(
        "lognormal",
        _declare_positive("s", "scale"),
        (0, inf),
        logpdf=lambda z, s: np.where(z > 0, -((log(z) / s) ** 2) / 2 - log(s * z) - _LOG_SQRT_2PI, -inf),
        cdf=lambda z, s: sp.ndtr(log(z) / s),
        sf=lambda z, s: sp.ndtr(-log(z) / s),
        ppf=lambda p, s: exp(s * sp.ndtri(p)),
        isf=lambda q, s: exp(-s * sp.ndtri(q)),
    ),
    "gamma": MarginFamily(
        "gamma",
        _declare_positive("a", "scale"),
        (0, inf),
        logpdf=lambda z, a: _xlogy(a - 1, z) - z - sp.gammaln(a),
        cdf=lambda z, a: sp.gammainc(a, z),
        sf=lambda z, a: sp.gammaincc(a, z),
        ppf=lambda p, a: sp.gammaincinv(a, p),
        isf=lambda q, a: sp.gammainccinv(a, q),
    ),
    "weibull_min": _define_by_hazard(
        "Weibull", ("c",), lambda z, c: log(c) + _xlogy(c - 1, z), np.power, lambda h, c: h ** (1 / c)
    ),
    "lomax": _define_by_hazard(
        "Lomax", ("c",), lambda z, c: log(c / (1 + z)), lambda z, c: c * log1p(z), lambda h, c: expm1(h / c)
    ),
    "fisk": _define_by_hazard(
        "log-logistic",
        ("c",),
        log_hazard=lambda z, c: log(c) + _xlogy(c - 1, z) - log1p(z**c),
        cumulative_hazard=lambda z, c: log1p(z**c),
        inverse=lambda h, c: expm1(h) ** (1 / c),
    ),
    "beta": MarginFamily(
        "beta",
        _declare_positive("a", "b", "scale"),
        (0, 1),
        logpdf=lambda z, a, b: _xlogy(a - 1, z) + _xlogy(b - 1, 1 - z) - sp.betaln(a, b),
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: sp.betainc(b, a, 1 - z),
        ppf=lambda p, a, b: sp.betaincinv(a, b, p),
        isf=lambda q, a, b: sp.betainccinv(a, b, q),
    ),
    "poisson": MarginFamily(
        "Poisson",
        {"mu": POSITIVE},
        (0, inf),
        logpdf=lambda k, mu: k * log(mu) - mu - sp.gammaln(k + 1),
        cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
        sf=lambda k, mu: sp.gammainc(k + 1, mu),
    ),
    "nbinom": MarginFamily(
        "negative binomial",
        {"n": POSITIVE, "p": PROBABILITY},
        (0, inf),
        logpdf=lambda k, n, p: n * log(p) + k * log1p(-p) - log(n + k) - sp.betaln(n, k + 1),
        cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
        sf=lambda k, n, p: sp.betainc(k + 1, n, 1 - p),
    ),
}
