"""The inversion method: the copula of a joint distribution F is F(F₁⁻¹(u₁), …), by Sklar's theorem."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from math import inf
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula, validate_dim
from sklar.copulas.constructions.gaussian_mixture import GaussianMixtureCopula
from sklar.copulas.constructions.jets import compute_mixed_partial
from sklar.copulas.constructions.keyword_parameters import KeywordParameterCopula, ParameterBounds
from sklar.copulas.constructions.validity import check_copula
from sklar.copulas.correlation import cov2corr
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.student import Student
from sklar.copulas.measures import extrapolate_tail_limit
from sklar.copulas.piecewise import integrate_kendall_tau, integrate_spearman_rho
from sklar.joint.distribution import Joint
from sklar.margins import Margin, as_margin
from sklar.margins.adapter import SciPyDistribution
from sklar.numerics.elementary import logit
from sklar.numerics.folded import below, clip_to_interior, fold
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

#: Each column doubles the work of a density.
MAX_COLUMN_COUNT = 6
_LARGE_VALUE = 1e100  # replaces infinity, which would turn many formulas into NaN
_MIN_LOWER_TAIL, _MIN_UPPER_TAIL = 1e-50, 1e-12  # the closest to 0 and to 1 that a cdf is inverted
_RELATIVE_STEP = 2e-3


@runtime_checkable
class GaussianMixtureLike(Protocol):
    """A Gaussian mixture with full covariances, such as that of `sklar.tomography`, which is a higher layer."""

    weights: FloatArray
    means: FloatArray
    covariances: FloatArray


def copula_of(distribution: Any, **options: Any) -> Copula:
    """Extract the copula of a continuous joint distribution.

    Args:
        distribution: A `Joint`; SciPy's frozen `multivariate_normal` or `multivariate_t`; a Gaussian mixture from
            scikit-learn or `sklar.tomography`; or a distribution function F(x1, x2, …).
        **options: Keywords for `Inversion`, if `distribution` is a function.

    Returns:
        The copula, in a named family where there is one, and an `Inversion` for a function.

    Raises:
        ValueError: If `distribution` is none of these, or has `options` without being a function.
    """
    if callable(distribution):
        return Inversion(distribution, **options)
    if options:
        raise ValueError(f"{next(iter(options))}= is for a distribution function only.")
    if isinstance(distribution, Joint):
        return distribution.copula
    class_name = type(distribution).__name__
    if class_name == "multivariate_normal_frozen":
        return Gaussian(corr=cov2corr(distribution.cov))
    if class_name == "multivariate_t_frozen":
        return Student(corr=cov2corr(distribution.shape), nu=distribution.df)
    if isinstance(distribution, GaussianMixtureLike):
        return GaussianMixtureCopula(distribution.weights, distribution.means, distribution.covariances)
    if hasattr(distribution, "covariances_"):  # scikit-learn's, once fitted
        return GaussianMixtureCopula(
            distribution.weights_, distribution.means_, _expand_covariances(distribution)
        )
    raise ValueError(
        "distribution must be a Joint, a multivariate normal or t, a fitted Gaussian mixture, or a "
        f"distribution function F(x1, x2, …), not {distribution!r}."
    )


def _expand_covariances(mixture: Any) -> FloatArray:
    (count, dim), covariances = mixture.means_.shape, mixture.covariances_
    if mixture.covariance_type in ("diag", "spherical"):
        return covariances.reshape(count, -1, 1) * np.eye(dim)
    return np.broadcast_to(covariances, (count, dim, dim))


class Inversion(KeywordParameterCopula):
    """The copula of a continuous distribution function, by inversion of its margins.

    Derivatives are exact for a formula in NumPy's arithmetic and elementary functions, and otherwise come from
    finite differences. Probabilities next to 1 have absolute accuracy only, as the function's own do.

    Args:
        function: The distribution function `function(x1, x2, …, **params)`, which takes arrays.
        margins: Its margins as continuous SciPy distributions. By default they are derived from `function`.
        dim: The number of columns, at most 6; by default the number of `margins`, or 2.
        support: Without `margins`, the range `(low, high)` of every column, on all of which `function` must hold.
            None is an open end. To use a copula's own formula, pass `(0, 1)`.
        bounds: Maps a name in `params` to its range `(low, high)`, with None for an open end.
        **params: The keywords of `function`, which are the copula's parameters.

    Raises:
        ValueError: If `function` is not a continuous distribution function with these margins and support.
    """

    function: Callable[..., Any]
    margins: Sequence[Margin] | None
    support: tuple[float | None, float | None] | None

    def __init__(
        self,
        function: Callable[..., Any],
        margins: Sequence[Margin | SciPyDistribution] | None = None,
        *,
        dim: int | None = None,
        support: tuple[float | None, float | None] | None = None,
        bounds: ParameterBounds | None = None,
        **params: ArrayLike,
    ) -> None:
        if not callable(function):
            raise ValueError(f"function must be a distribution function F(x1, x2, …), not {function!r}.")
        margin_list = None if margins is None else tuple(map(as_margin, margins))
        dim = validate_dim((len(margin_list) if margin_list else 2) if dim is None else dim)
        if dim > MAX_COLUMN_COUNT:
            raise ValueError(f"dim must be at most {MAX_COLUMN_COUNT} for a user's function, not {dim}.")
        if margin_list is not None and (
            len(margin_list) != dim or any(m.kind != "continuous" or m.batch_shape for m in margin_list)
        ):
            raise ValueError(f"margins must list {dim} continuous distributions, one for each column.")
        self._initialize(
            {"function": function, "margins": margin_list, "dim": dim, "support": support}, bounds, params
        )

    def _validate(self) -> None:
        for values in self._list_distinct_params()[0]:
            unbatched = self._copy_unchecked(**values)
            try:
                np.reshape(unbatched._evaluate_on_unit_cube(*np.full((self.dim, 3), 0.4)), 3)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"function must take {self.dim} arrays and its keywords, and give an array of the same "
                    f"shape; np.vectorize makes one from a function of numbers. It failed with: {error}"
                ) from error
            if violations := check_copula(
                unbatched._evaluate_on_unit_cube, self.dim, int(1100 ** (1 / self.dim)), 1e-6
            ).violations:
                raise ValueError(
                    "function is not a continuous distribution function with these margins and support: its "
                    f"copula fails '{violations[0].condition}' at {violations[0].location}, where it has "
                    f"{violations[0].value:.6g} instead of {violations[0].expected}."
                )

    def _evaluate_on_unit_cube(self, *u: FloatArray) -> FloatArray:
        return self._bound_function(
            *(self._compute_marginal_quantile(fold(column), j) for j, column in enumerate(u))
        )

    @property
    def _bound_function(self) -> Callable[..., Any]:
        return partial(self.function, **self.params)

    def _get_support(self, column: int) -> tuple[float, float]:
        low, high = self.margins[column].support() if self.margins else self.support or (None, None)
        low, high = -inf if low is None else low, inf if high is None else high
        return max(low, -_LARGE_VALUE), min(high, _LARGE_VALUE)

    def _evaluate_marginal_cdf(self, x: Any, column: int) -> Any:
        """Evaluate the function with every other argument at its upper bound."""
        upper_bounds = [np.float64(self._get_support(j)[1]) for j in range(self.dim)]
        return self._bound_function(*upper_bounds[:column], x, *upper_bounds[column + 1 :])

    def _compute_marginal_quantile(self, u: FloatArray, column: int) -> FloatArray:
        u = clip_to_interior(u, _MIN_LOWER_TAIL)
        if self.margins:
            return self.margins[column].from_folded(u)
        u = np.where(np.signbit(u), clip_to_interior(u, _MIN_UPPER_TAIL), u)
        shape, flat_copula, (target,) = flatten_batch(self, [logit(u)])
        low, high = self._get_support(column)

        def to_support(z: FloatArray) -> FloatArray:
            if low == -_LARGE_VALUE:
                return np.sinh(z) if high == _LARGE_VALUE else high - np.exp(-z)
            return low + np.exp(z) if high == _LARGE_VALUE else low + (high - low) / (1 + np.exp(-z))

        def compute_residual(z: FloatArray, indices: IntArray) -> FloatArray:
            p = np.clip(index_batch(flat_copula, indices)._evaluate_marginal_cdf(to_support(z), column), 0, 1)
            return np.where(np.isnan(p), np.copysign(inf, z), np.log(p / (1 - p)) - target[indices])

        roots = find_monotone_roots(compute_residual, np.zeros(target.size), -230.0, 230.0)
        return to_support(roots).reshape(shape)

    @cached_property
    def _supports_autodiff(self) -> bool:
        """Whether the function accepts truncated Taylor series as arguments."""
        try:
            compute_mixed_partial(
                self._bound_function,
                [self._compute_marginal_quantile(np.array([0.4]), j) for j in range(self.dim)],
                range(self.dim),
            )
        except TypeError, ValueError, AttributeError:
            return False
        return True

    @cached_property
    def has_density(self) -> bool:
        """Whether the copula has no singular component, tested by integrating one conditional density."""
        _, flat_copula, _ = flatten_batch(self, [])

        def evaluate_density(nodes: FloatArray, indices: IntArray) -> FloatArray:
            return np.exp(
                index_batch(flat_copula, indices)._logpdf(*[np.full((1, 1), 0.43)] * (self.dim - 1), nodes)
            )

        with np.errstate(all="ignore"):
            marginal_density = self.marginal(range(self.dim - 1)).pdf([0.43] * (self.dim - 1))
            integral = integrate_unit_interval(evaluate_density, np.size(marginal_density), 1e-4)
            return bool(np.all(integral > 0.99 * np.ravel(marginal_density)))

    def _differentiate(self, u: Sequence[FloatArray], count: int) -> FloatArray:
        """Compute the copula's mixed partial derivative in its first `count` columns."""
        if not self._supports_autodiff:
            fine, coarse = (self._compute_central_difference(u, count, k * _RELATIVE_STEP) for k in (1, 2))
            return (4 * fine - coarse) / 3  # Richardson extrapolation
        x = [self._compute_marginal_quantile(column, j) for j, column in enumerate(u)]
        value = compute_mixed_partial(self._bound_function, x, range(count))
        for j in range(count):
            marginal_cdf = partial(self._evaluate_marginal_cdf, column=j)
            value = value / (
                self.margins[j].pdf(x[j])
                if self.margins
                else compute_mixed_partial(marginal_cdf, [x[j]], [0])
            )
        return value + np.zeros(np.broadcast_shapes(*map(np.shape, x)))

    def _compute_central_difference(self, u: Sequence[FloatArray], count: int, step: float) -> FloatArray:
        """Approximate `_differentiate`, with steps that are a fraction of the distance to the boundary."""
        step *= 2 ** (count - 1)
        centers = [
            np.where(np.signbit(column), np.minimum(column, -(1e-8 ** (1 / count))), column)
            for column in u[:count]
        ]
        stencil = [
            [self._compute_marginal_quantile(_scale_tail_probability(c, side * step), j) for side in (1, -1)]
            for j, c in enumerate(centers)
        ]
        fixed_values = [self._compute_marginal_quantile(u[j], j) for j in range(count, self.dim)]
        total = 0.0
        for corner in itertools.product((0, 1), repeat=count):
            x = np.broadcast_arrays(*(stencil[j][side] for j, side in enumerate(corner)), *fixed_values)
            total = total + (-1) ** sum(corner) * np.reshape(
                self._bound_function(*x), np.broadcast_shapes(x[0].shape, self.batch_shape)
            )
        return total / reduce(np.multiply, (2 * step * center for center in centers))

    def _cdf(self, *u: FloatArray) -> FloatArray:
        x = np.broadcast_arrays(*(self._compute_marginal_quantile(column, j) for j, column in enumerate(u)))
        return np.clip(self._bound_function(*x), 0, reduce(np.minimum, map(below, u)))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        return np.log(np.maximum(self._differentiate(u, self.dim), 0))

    def _h(self, *u: FloatArray) -> FloatArray:
        value = self._differentiate(u, self.dim - 1)
        if self.dim > 2:
            value = value / self._differentiate([*u[:-1], np.array([-0.0])], self.dim - 1)
        return fold(np.clip(value, 0, 1))

    def _marginal(self, columns: list[int]) -> Copula:
        upper_bounds = tuple(self._get_support(j)[1] for j in range(self.dim))
        margins = self.margins and [self.margins[j] for j in columns]
        function = partial(_evaluate_on_columns, self.function, tuple(columns), upper_bounds)
        return self._copy_unchecked(function=function, margins=margins, dim=len(columns))

    _kendall_tau = integrate_kendall_tau
    _spearman_rho = integrate_spearman_rho

    def _tail_dependence(self) -> tuple[Any, Any]:
        """Apply Aitken's extrapolation to the diagonal's slope, as far into each tail as rounding allows."""
        tail_levels = np.array([[1e-16, 1e-32, 1e-48], [-1e-4, -1e-6, -1e-8]]).T.reshape(
            3, 2, *[1] * len(self.batch_shape)
        )
        cdf = self._cdf(tail_levels, tail_levels)
        a, b, c = np.where(tail_levels > 0, cdf, 1 - 2 * below(tail_levels) + cdf) / np.abs(tail_levels)
        lower, upper = extrapolate_tail_limit(a, b, c, 1e-7)
        return lower, upper


def _scale_tail_probability(u: FloatArray, fraction: float) -> FloatArray:
    """Multiply a folded probability's distance from its nearer end by 1 + `fraction`."""
    return fold(np.abs(u) * (1 + fraction)) * np.copysign(1, u)


def _evaluate_on_columns(
    function: Callable[..., Any],
    columns: tuple[int, ...],
    upper_bounds: tuple[float, ...],
    /,
    *x: Any,
    **params: Any,
) -> Any:
    arguments = dict(enumerate(map(np.float64, upper_bounds))) | dict(zip(columns, x, strict=True))
    return function(*arguments.values(), **params)
