"""Archimedean copulas defined by a user's generator."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial, reduce
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.base import Copula, validate_dim
from sklar.copulas.constructions.generator_table import TABULATION_GRID, GeneratorTable
from sklar.copulas.constructions.jets import Jet
from sklar.copulas.constructions.keyword_parameters import KeywordParameterCopula, ParameterBounds
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.families.basic import Independence
from sklar.copulas.protocols import ColumnList, Columns
from sklar.numerics.elementary import fold_exp, fold_logit, log, logaddexp, logit, softplus
from sklar.numerics.folded import below, subtract_folded
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

#: Above this many columns, a formula's derivatives lose too much precision.
MAX_GENERATOR_DIM = 10


class TabulatedArchimedean(KeywordParameterCopula, Archimedean):
    """An Archimedean copula evaluated from one `GeneratorTable` per distinct parameter set."""

    _limit_tolerance = 1e-4

    def _build_table(self, params: dict[str, float]) -> GeneratorTable:
        raise NotImplementedError

    @cached_property
    def _tables(self) -> tuple[list[GeneratorTable], Any]:
        """The distinct tables, and each batch element's index into them."""
        parameter_sets, labels = self._list_distinct_params()
        return [self._build_table(params) for params in parameter_sets], labels

    def _validate(self) -> None:
        self._tables  # noqa: B018

    @override
    def map_batch(self, change: Callable[[Any], Any]) -> Self:
        if not self.batch_shape:
            return self
        mapped, (tables, labels) = super().map_batch(change), self._tables
        vars(mapped)["_tables"] = tables, change(labels)
        return mapped

    @override
    def marginal(self, columns: Iterable[int]) -> Copula:
        dim = Independence(self.dim).marginal(columns).dim
        if dim in (1, self.dim):
            return self if dim > 1 else Independence(1)
        return self._copy_unchecked(dim=dim, _tables=self._tables)

    @property
    @override
    def has_density(self) -> bool:
        return all(table.zero_order > self.dim - 0.999 for table in self._tables[0])

    def _evaluate_tables(
        self, formula: Callable[[GeneratorTable, FloatArray], FloatArray], x: FloatArray
    ) -> FloatArray:
        tables, labels = self._tables
        if not self.batch_shape:
            return formula(tables[0], x.ravel()).reshape(x.shape)
        x, labels = np.broadcast_arrays(x, labels)
        values = np.empty(x.shape)
        for label in np.unique(labels):
            values[labels == label] = formula(tables[label], x[labels == label])
        return values

    def _log_psi(self, log_t: FloatArray, order: int = 0) -> FloatArray:
        return self._evaluate_tables(lambda table, x: table.log_psi(x, order), log_t)

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray:
        return self._evaluate_tables(GeneratorTable.log_psi_inverse, u)

    def _integrate_volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        """Integrate over the narrowest side first: nodes along a wide side would miss the narrow one's mass."""
        low, high = np.array(lower), np.array(upper)
        order = np.argsort(subtract_folded(high, low), axis=0)
        lower, upper = (list(np.take_along_axis(bounds, order, axis=0)) for bounds in (low, high))
        return super()._integrate_volume(lower, upper, given, approximate)

    def _tail_dependence(self) -> tuple[FloatOrArray, FloatOrArray]:
        tables, labels = self._tables
        lower, upper = np.transpose([table.tail_dependence for table in tables])
        return lower[labels], upper[labels]


class FromGenerator(TabulatedArchimedean):
    """The Archimedean copula C(u) = ψ(Σ φ(u_i)), from either the generator φ or its inverse ψ.

    Write the function with NumPy's arithmetic and elementary functions. Its inverse and derivatives are computed
    automatically.

        FromGenerator(lambda u, theta: (1 / u - 1) ** theta, theta=2, bounds={"theta": (1, None)})

    Args:
        phi: The generator `phi(u, **params)`, which decreases to `phi(1) = 0`.
        psi: Its inverse `psi(t, **params)`, which decreases from `psi(0) = 1`. Give exactly one of the two.
        dim: The number of columns, from 2 to 10.
        bounds: The range `(low, high)` within which a fit estimates each parameter, with None for no bound.
        **params: The parameters, passed to the function as keywords. Arrays give a batch.

    Raises:
        ValueError: If the function gives no copula of `dim` columns. The message says where it fails.
    """

    phi: Any
    psi: Any

    def __init__(
        self,
        phi: Callable[..., Any] | None = None,
        *,
        psi: Callable[..., Any] | None = None,
        dim: int = 2,
        bounds: ParameterBounds | None = None,
        **params: ArrayLike,
    ) -> None:
        if (phi is None) == (psi is None) or not callable(phi or psi):
            raise ValueError(
                "FromGenerator takes one function: phi, with phi(1) = 0, or psi=, with psi(0) = 1."
            )
        if validate_dim(dim) > MAX_GENERATOR_DIM:
            raise ValueError(f"dim must be at most {MAX_GENERATOR_DIM} for a user's generator, not {dim}.")
        self._initialize({"phi": phi, "psi": psi, "dim": dim}, bounds, params)

    def _build_table(self, params: dict[str, float]) -> GeneratorTable:
        if self.psi is None:
            return _tabulate_phi(partial(self.phi, **params), self.dim)
        return _tabulate_psi(partial(self.psi, **params), self.dim)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        """Apply ψ to a uniform point on a simplex of random radius: one root per row. McNeil and Nešlehová (2009)."""
        _, batch, (uniforms,) = flatten_batch(self, [rng.random(shape) - 0.5])
        target = logit(uniforms)

        def compute_residual(log_radius: FloatArray, active: IntArray) -> FloatArray:
            log_psi = index_batch(batch, active)._log_psi
            terms = [log_psi(log_radius, k) + k * log_radius - math.lgamma(k + 1) for k in range(self.dim)]
            return target[active] - logit(fold_exp(np.minimum(reduce(logaddexp, terms), 0)))

        log_radius = find_monotone_roots(
            compute_residual, batch._log_psi_inverse(uniforms), -1e9, 1e9
        ).reshape(shape)
        exponentials = rng.standard_exponential((self.dim, *shape))
        return self._psi(log_radius + log(exponentials / exponentials.sum(axis=0)))


def _tabulate_phi(phi: Callable[..., Any], dim: int) -> GeneratorTable:
    u = below(fold_logit(TABULATION_GRID[TABULATION_GRID < 30][::-1]))
    step = np.minimum(u, 1 - u)
    t = _expand_taylor_series(phi, u, step, dim + 1)
    near_one = _expand_taylor_series(phi, np.array([1, 1 - 1e-16]), np.ones(2), 0).terms[0]
    at_one = near_one[0] if np.isfinite(near_one[0]) else near_one[1]
    if abs(at_one) > 1e-9 * abs(t.terms[0][np.abs(u - 0.5).argmin()]):
        raise ValueError(
            f"phi(1) must be 0, not {at_one:g}. If the function decreases from 1 at 0, pass it as psi=."
        )
    if (t.terms[0] < -1e-9).any():
        raise ValueError(
            "The generator gives no copula: phi must be positive below 1, and decrease to 0 at 1."
        )
    # Each derivative of ψ is the previous one's derivative in u, divided by φ'. Scaling by |φ'| avoids overflow.
    slope_magnitude = np.abs(t.terms[1])
    inverse_slope = -slope_magnitude / t.differentiate()
    derivatives = [inverse_slope]
    for _ in range(dim):
        derivatives.append(derivatives[-1].differentiate() * inverse_slope)
    scaled = np.array([u / step, *(jet.terms[0] for jet in derivatives)])
    log_derivatives = (
        np.log(step) + np.log(np.abs(scaled)) - np.arange(dim + 2)[:, None] * np.log(slope_magnitude)
    )
    log_derivatives[0] = np.log(u)
    log_t = np.log(_correct_cancellation(phi, u, t))
    return GeneratorTable(log_t, np.log(u) - np.log1p(-u), log_derivatives, np.sign(scaled))


def _correct_cancellation(phi: Callable[..., Any], u: FloatArray, t: Jet) -> FloatArray:
    """Return φ at decreasing `u`. Near 1 a textbook formula cancels but its derivative does not, so integrate that."""
    value, linear_term, quadratic_term = t.terms[:3]
    nodes, weights = get_gauss_legendre_rule(6)
    count = np.count_nonzero((u > 1e-3) & (value < 1e-4))
    if count < 2:
        return value
    widths = -np.diff(u[:count])
    points = u[1:count] + below(nodes)[:, None] * widths
    increments = -weights @ _expand_taylor_series(phi, points, np.ones(points.shape), 1).terms[1] * widths
    # The initial value is exact if φ is a power of 1 - u.
    initial = np.nan_to_num(-linear_term[0] / (1 - 2 * quadratic_term[0] / linear_term[0]))
    integral = np.r_[initial, increments].cumsum()
    is_inaccurate = np.abs(value[:count] / integral - 1) > 1e-12 + 1e-15 / (1 - u[:count])
    return np.r_[np.where(is_inaccurate, integral, value[:count]), value[count:]]


def _tabulate_psi(psi: Callable[..., Any], dim: int) -> GeneratorTable:
    if abs((at_zero := _expand_taylor_series(psi, np.zeros(1), np.ones(1), 0).terms[0].item()) - 1) > 1e-9:
        raise ValueError(
            f"psi(0) must be 1, not {at_zero:g}. If the function decreases to 0 at 1, pass it as phi."
        )
    log_t = _choose_log_nodes(
        lambda log_t: _expand_taylor_series(psi, np.exp(log_t), np.exp(log_t), 0).terms[0]
    )
    terms = np.array(_expand_taylor_series(psi, np.exp(log_t), -np.exp(log_t), dim + 1).terms)
    log_factorials = np.array([[math.lgamma(order + 1)] for order in range(dim + 2)])
    log_derivatives = np.log(np.abs(terms)) + log_factorials - np.arange(dim + 2)[:, None] * log_t
    return GeneratorTable(log_t, log_derivatives[0] - np.log1p(-terms[0]), log_derivatives, np.sign(terms))


def _choose_log_nodes(psi: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Choose values of log t that are densest where ψ crosses 1/2, or next to its root if it has one."""
    grid = TABULATION_GRID
    values = psi(grid)
    if not (values < 0.01).any():
        raise ValueError("The generator gives no copula: psi must decrease from 1 at 0 towards 0.")
    first_zero = np.argmax(~(values > 0))
    if not first_zero or values[first_zero - 1] < 1e-100:  # underflow, not a root
        return grid + grid[np.argmax(values < 0.5)]
    root = find_monotone_roots(
        lambda x, _: np.where(psi(x) > 0, -np.inf, np.inf),
        grid[[first_zero]],
        grid[first_zero - 1],
        grid[first_zero],
    )
    return root - softplus(-grid[grid < 25])


def _expand_taylor_series(function: Callable[..., Any], x: FloatArray, step: FloatArray, order: int) -> Jet:
    """Expand `function(x + step ε)` up to ε^order."""
    try:
        terms = function(Jet([x, step, *[0.0] * order][: order + 1])).terms
    except (TypeError, AttributeError) as error:
        raise ValueError(
            "The generator must be a formula in its argument and keywords, written with NumPy's arithmetic "
            f"and elementary functions (np.log, not math.log; np.maximum, not np.where): {str(error)[:90]}"
        ) from error
    return Jet([np.broadcast_to(term, x.shape) for term in terms])
