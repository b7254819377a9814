"""The fields of the classical test statistics."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar, override

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sklar.core.validation import validate_integer, validate_positive
from sklar.fields.models import ec_densities
from sklar.fields.models.base import Field
from sklar.fields.models.hitting_sets import HittingSet
from sklar.fields.simulation.realizations import ComponentSampler
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray

#: Above these values, the EC densities lose precision.
MAX_DEGREES_OF_FREEDOM = {"k": 1e9, "df": 1e15}
MAX_SIMULATED_DEGREES_OF_FREEDOM = 100_000
MAX_VARIATE_COUNT = 200


@dataclass(frozen=True)
class Gaussian(Field):
    """The Gaussian field of mean 0 and variance 1."""

    symmetric: ClassVar[bool] = True

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        return ec_densities.compute_gaussian_density(u, d) if d else special.ndtr(-u)

    def _isf(self, p: FloatArray) -> FloatArray:
        return -special.ndtri(p)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return draw()


@dataclass(frozen=True)
class T(Field):
    """Student's t field.

    Args:
        df: The degrees of freedom, in (0, 1e15]: n - 1 for one sample of n images.

    Raises:
        ValueError: If `df` is out of range.
    """

    df: float
    symmetric: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _validate_degrees_of_freedom(self.df, "df")

    @property
    @override
    def max_dimension(self) -> float:
        return self.df

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        return ec_densities.compute_t_density(u, d, self.df) if d else special.stdtr(self.df, -u)

    def _isf(self, p: FloatArray) -> FloatArray:
        return np.sign(0.5 - p) * np.sqrt(_f_isf(2 * np.minimum(p, 1 - p), 1, self.df))

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return draw() / np.sqrt(_sample_chi2(draw, self.df) / self.df)


@dataclass(frozen=True)
class Chi2(Field):
    """The chi-square field: the sum of the squares of `k` Gaussian fields.

    Args:
        k: The degrees of freedom, in (0, 1e9].

    Raises:
        ValueError: If `k` is out of range.
    """

    k: float

    def __post_init__(self) -> None:
        _validate_degrees_of_freedom(self.k, "k")

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        return (
            ec_densities.compute_chi2_density(u, d, self.k) if d else special.chdtrc(self.k, np.maximum(u, 0))
        )

    def _isf(self, p: FloatArray) -> FloatArray:
        return special.chdtri(self.k, p)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return _sample_chi2(draw, self.k)


@dataclass(frozen=True)
class F(Field):
    """The F field: the ratio of two independent chi-square fields, each divided by its degrees of freedom.

    Args:
        k: The numerator's degrees of freedom, in (0, 1e9].
        df: The denominator's degrees of freedom, in (0, 1e15].

    Raises:
        ValueError: If `k` or `df` is out of range.
    """

    k: float
    df: float

    def __post_init__(self) -> None:
        _validate_degrees_of_freedom(self.k, "k")
        _validate_degrees_of_freedom(self.df, "df")

    @property
    @override
    def max_dimension(self) -> float:
        return self.df

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        return ec_densities.compute_f_density(u, d, self.k, self.df) if d else _f_sf(u, self.k, self.df)

    def _isf(self, p: FloatArray) -> FloatArray:
        return _f_isf(p, self.k, self.df)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return _sample_chi2(draw, self.k) / _sample_chi2(draw, self.df) * (self.df / self.k)


@dataclass(frozen=True)
class Hotelling(Field):
    """Hotelling's T² field.

    At one point it is a multiple of an F variable, but as a field it is less smooth than that F field.

    Args:
        p: The number of variates, from 1 to 200.
        df: The error degrees of freedom, greater than `p - 1` and at most 1e15.

    Raises:
        ValueError: If `p` or `df` is out of range.
    """

    p: int
    df: float

    def __post_init__(self) -> None:
        if (
            _validate_degrees_of_freedom(self.df, "df")
            <= validate_integer(self.p, "p", 1, MAX_VARIATE_COUNT) - 1
        ):
            raise ValueError(
                f"Too few degrees of freedom: p={self.p} needs df of at least {self.p}, not {self.df}."
            )

    @property
    @override
    def max_dimension(self) -> float:
        return self._denominator_df

    @property
    def _denominator_df(self) -> float:
        return self.df - self.p + 1

    @property
    def _f_scale(self) -> float:
        """The ratio of T² to the F variable with `p` and `_denominator_df` degrees of freedom."""
        return self.p * self.df / self._denominator_df

    def _density(self, u: FloatArray, d: int) -> FloatArray:
        if d:
            return ec_densities.compute_hotelling_density(u, d, self.p, self.df)
        return _f_sf(u / self._f_scale, self.p, self._denominator_df)

    def _isf(self, p: FloatArray) -> FloatArray:
        return self._f_scale * _f_isf(p, self.p, self._denominator_df)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        effect = _sample_vector(draw, self.p)
        scatter = sample_wishart(draw, self.p, self.df)
        return self.df * (effect.mT @ np.linalg.solve(scatter, effect))[..., 0, 0]


@dataclass(frozen=True, init=False)
class Conjunction(Field):
    """The minimum of independent fields with a common metric, which exceeds a level where all of them do.

    A tuple of levels has one level per field: `Conjunction(T(20), Chi2(3)).ec_density((2.5, 7), d=2)`. Lists and
    arrays contain levels that are common to all the fields.

    Args:
        *parts: Field models, or sequences of them.

    Raises:
        ValueError: If `parts` is empty or contains anything but field models.
    """

    parts: tuple[Field, ...]

    def __init__(self, *parts: Field | Sequence[Field]) -> None:
        fields = [field for part in parts for field in (part if isinstance(part, Sequence) else [part])]
        if not fields or not all(isinstance(field, Field) for field in fields):
            raise ValueError(
                f"parts must be one or more fields, as in Conjunction(T(19), T(19)), not {parts!r}."
            )
        object.__setattr__(self, "parts", tuple(fields))

    @property
    @override
    def max_dimension(self) -> float:
        return min(part.max_dimension for part in self.parts)

    @override
    def above(self, u: ArrayLike) -> HittingSet:
        if not isinstance(u, tuple):
            return super().above(u)
        if len(u) != len(self.parts):
            raise ValueError(
                f"A tuple u must have one level for each of the {len(self.parts)} fields, not {len(u)}."
            )
        return reduce(operator.and_, [part.above(level) for part, level in zip(self.parts, u, strict=True)])

    @override
    def ec_density(self, u: ArrayLike, d: int) -> FloatArray:
        return self.above(u).ec_densities(d)[-1]

    def _compute_density_replicates(self, u: FloatArray, order: int) -> FloatArray:
        return self.above((u,) * len(self.parts)).replicates(order)

    def _combine(self, draw: ComponentSampler) -> FloatArray:
        return reduce(np.minimum, (part._combine(draw) for part in self.parts))

    @cached_property
    def _level_grid(self) -> FloatArray:
        return np.unique(np.concatenate([part._level_grid for part in self.parts]))


def _validate_degrees_of_freedom(value: float, name: str) -> float:
    if validate_positive(value, name) > (limit := MAX_DEGREES_OF_FREEDOM[name]):
        raise ValueError(
            f"{name} must be at most {limit:g}, not {value:g}. Use the limiting field, Gaussian or Chi2."
        )
    return value


def _f_sf(u: FloatArray, k: float, df: float) -> FloatArray:
    return special.fdtrc(k, df, np.clip(u, 0, 1e300 / k))


def _f_isf(p: FloatArray, k: float, df: float) -> FloatArray:
    """Invert the beta variable and its complement separately, so that neither loses precision near 1."""
    with np.errstate(divide="ignore", over="ignore"):
        return df / k * special.betainccinv(k / 2, df / 2, p) / special.betaincinv(df / 2, k / 2, p)


def _iterate_components(draw: ComponentSampler, df: float) -> Iterator[FloatArray]:
    """Yield one component per degree of freedom."""
    name = "To simulate a field, its degrees of freedom"
    for _ in range(validate_integer(df, name, 1, MAX_SIMULATED_DEGREES_OF_FREEDOM)):
        raise_if_cancelled()
        yield draw()


def _sample_vector(draw: ComponentSampler, size: int) -> FloatArray:
    return np.stack([draw() for _ in range(int(size))], axis=-1)[..., None]


def sample_wishart(draw: ComponentSampler, size: int, df: float) -> FloatArray:
    """Sample a field of Wishart matrices, of shape `(..., size, size)`."""
    vectors = _iterate_components(lambda: _sample_vector(draw, size), df)
    return np.asarray(sum(vector * vector.mT for vector in vectors))


def _sample_chi2(draw: ComponentSampler, df: float) -> FloatArray:
    return reduce(operator.iadd, _iterate_components(lambda: draw() ** 2, df))
