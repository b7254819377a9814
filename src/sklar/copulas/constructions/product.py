"""The Markov *-product of Darsow, Nguyen and Olsen (1992): two steps of a chain, marginalised over the middle."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self, cast, override

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.discretized_chain import (
    DiscretizedMarkovChain,
    EndpointFunction,
    compute_endpoint_mass,
    compute_endpoint_pdf,
)
from sklar.copulas.constructions.mixture import ConvexCombination, Mixture
from sklar.copulas.constructions.product_quadrature import integrate_adaptively, integrate_from_boundary
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.families.basic import Comonotone, Countermonotone, Independence
from sklar.copulas.families.cubic import FGM, CubicSection
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.nonparametric.bernstein import Bernstein
from sklar.copulas.nonparametric.beta_kernels import compute_kernel_pdfs
from sklar.copulas.nonparametric.checkerboard import Checkerboard
from sklar.copulas.nonparametric.grid_lookup import compute_bin_overlaps
from sklar.copulas.nonparametric.tabular import compute_bin_edges
from sklar.copulas.piecewise import (
    PiecewiseSmoothCopula,
    find_ridges,
    find_support_limits,
    get_breakpoints,
    integrate_kendall_tau,
    integrate_product_rho,
    map_over_batch,
)
from sklar.copulas.protocols import ColumnList, Columns
from sklar.numerics.elementary import log
from sklar.numerics.folded import ONE, ZERO, fold_pair
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import frozen

_DEFAULT_MAX_LOGIT, _EXTENDED_MAX_LOGIT = 14.0, 40.0  # probabilities of about 1e-6 and 1e-17
# The functions of the two ends whose expected product is a box probability, the density, and the h-function.
_VOLUME = compute_endpoint_mass, compute_endpoint_mass
_DENSITY = compute_endpoint_pdf, compute_endpoint_pdf
_CONDITIONAL = compute_endpoint_pdf, compute_endpoint_mass


def compute_markov_product(first: Copula, second: Copula) -> Copula:
    """Compute `first @ second`: in closed form if one is known, and otherwise as a `Product`."""
    if first.dim != 2 or second.dim != 2:
        raise ValueError(f"@ requires copulas of two columns, not {first.dim} and {second.dim}.")
    if (closed_form := _find_closed_form(first, second)) is not None:
        return closed_form
    (*prefix, left), (right, *suffix) = (
        c.factors if isinstance(c, Product) else [c] for c in (first, second)
    )
    merged = _find_closed_form(left, right) if prefix or suffix else None
    return Product([*prefix, *([left, right] if merged is None else [merged]), *suffix])


def _find_closed_form(first: Copula, second: Copula) -> Copula | None:
    match first, second:
        case (Independence(), _) | (_, Independence()):
            return Independence()
        case (Comonotone(), other) | (other, Comonotone()):
            return other
        case Countermonotone(), _:
            return second.marginal([1, 0]).rotate(90)
        case _, Countermonotone():
            return first.marginal([1, 0]).rotate(270)
        case Gaussian(), Gaussian():
            return Gaussian(first.rho * second.rho)
        case FGM() | CubicSection(), FGM() | CubicSection():
            alpha, beta = first.alpha * second.alpha / 5, first.beta * second.beta / 3
            return CubicSection(alpha, beta) if np.any(alpha) else FGM(beta)
        case Checkerboard(), Checkerboard():
            bin_count, edges = first.masses.shape[1], compute_bin_edges(len(second.masses))
            if bin_count == len(second.masses):
                return Checkerboard(first.masses @ second.to_bistochastic())
            overlaps = compute_bin_overlaps(edges[:-1], edges[1:], bin_count)
            return Checkerboard(first.masses @ overlaps @ second.to_bistochastic())
        case Bernstein(), Bernstein():
            degrees = first.masses.shape[1], len(second.masses)
            nodes, weights = get_gauss_legendre_rule(max(degrees))
            left, right = (compute_kernel_pdfs(nodes, degree) for degree in degrees)
            return Bernstein(first.masses @ (left * weights) @ right.T @ second.masses)
        case (ConvexCombination(), _) | (_, ConvexCombination()):
            return _distribute_over_mixtures(first, second)
    return None


def _distribute_over_mixtures(first: Copula, second: Copula) -> Copula:
    """Expand the product, which is bilinear. Merging equal members keeps powers of a mixture small."""
    weights: dict[Copula, FloatOrArray] = {}
    terms = (
        c._list_weighted_members() if isinstance(c, ConvexCombination) else [(1.0, c)]
        for c in (first, second)
    )
    for (v, left), (w, right) in itertools.product(*terms):
        member = compute_markov_product(left, right)
        weights[member] = weights.get(member, 0.0) + v * w
    return Mixture(list(weights), list(weights.values()))


@frozen
class Product(PiecewiseSmoothCopula):
    """The Markov product (A @ B)(u, v) = ∫ ∂₂A(u, t) ∂₁B(t, v) dt, which `@` returns if no closed form is known.

    Samples are exact. Other values come from quadrature, with a relative error under 1e-8 for smooth factors and
    about 1e-5 for those with kinks. The parameters are `factor0.theta`, ….

    Args:
        factors: The bivariate copulas of two or more consecutive steps.

    Raises:
        ValueError: If there are fewer than two factors, or one is not a bivariate copula.
    """

    factors: Sequence[Copula]

    _boundary_formulas = frozenset({"logpdf", "h", "h_inverse"})

    def __post_init__(self) -> None:
        factors = tuple(self.factors) if isinstance(self.factors, Sequence) else ()
        if len(factors) < 2 or not all(isinstance(factor, Copula) and factor.dim == 2 for factor in factors):
            raise ValueError(f"factors must list two or more copulas of two columns, not {self.factors!r}.")
        self._set_fields(factors=factors)
        super().__post_init__()

    def __repr__(self) -> str:
        return f"({' @ '.join(map(repr, self.factors))})"

    @property
    @override
    def has_density(self) -> bool:
        return any(factor.has_density for factor in self.factors)

    @override
    def get_components(self) -> dict[str, Any]:
        return {f"factor{k}.": factor for k, factor in enumerate(self.factors)}

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        return type(self)(list(components.values()))

    @cached_property
    def _halves(self) -> tuple[Copula, Copula]:
        """The factors split in the middle, which minimises the nesting depth of the integrals."""
        middle = len(self.factors) // 2
        return _join_factors(self.factors[:middle]), _join_factors(self.factors[middle:])

    @cached_property
    def _is_smooth(self) -> bool:
        return all(
            c.has_density and not find_support_limits(c) and not get_breakpoints(c, 0).size
            for c in self.factors
        )

    @cached_property
    def _grid(self) -> DiscretizedMarkovChain | None:
        is_applicable = self._is_smooth and not self.batch_shape
        return (
            DiscretizedMarkovChain.from_factors(self.factors, _DEFAULT_MAX_LOGIT) if is_applicable else None
        )

    @cached_property
    def _extended_grid(self) -> DiscretizedMarkovChain | None:
        """A grid that extends further into the tails, which saves time only if the integrals would nest."""
        is_applicable = self._grid and len(self.factors) > 2
        return (
            DiscretizedMarkovChain.from_factors(self.factors, _EXTENDED_MAX_LOGIT) if is_applicable else None
        )

    def _cdf(self, *u: FloatArray) -> FloatArray:
        return self._compute_expectation(_VOLUME, [(ZERO, u[0]), (ZERO, u[1])])

    def _volume(
        self, lower: ColumnList, upper: ColumnList, given: ColumnList, approximate: bool
    ) -> FloatArray:
        return self._compute_expectation(_VOLUME, list(zip(lower, upper, strict=True)))

    def _logpdf(self, *u: FloatArray) -> FloatArray:
        shape, batch, (first, second) = flatten_batch(self, u)
        is_interior, values = (first != 0) & (second != 0), np.empty(first.size)
        for rows, formula in (
            (is_interior, Product._compute_interior_pdf),
            (~is_interior, Product._compute_boundary_pdf),
        ):
            if rows.any():
                values[rows] = formula(index_batch(batch, rows), first[rows], second[rows])
        return log(values).reshape(shape)

    def _compute_boundary_pdf(self, u: FloatArray, v: FloatArray) -> FloatArray:
        """Take the larger of the limits from the two ends, since each misses mass that concentrates at the other."""
        directions: list[tuple[Any, FloatArray, FloatArray]] = [(self, u, v), (self._transposed, v, u)]
        directions = [
            direction for direction in directions if _join_factors(direction[0].factors[1:]).has_density
        ]
        values = np.zeros(u.size)
        for chain, start, end in directions:
            if (rows := (start == 0) | (len(directions) == 1)).any():
                limits = index_batch(chain, rows)._compute_expectation(_DENSITY, [[start[rows]], [end[rows]]])
                values[rows] = np.maximum(values[rows], limits)
        return values

    def _compute_interior_pdf(self, u: FloatArray, v: FloatArray) -> FloatArray:
        first, second = self._halves
        if not second.has_density or (
            first.has_density and find_support_limits(second) and not find_support_limits(first)
        ):
            return cast(Product, self._transposed)._compute_interior_pdf(v, u)
        return self._compute_expectation(_DENSITY, [[u], [v]])

    def _h(self, *u: FloatArray) -> FloatArray:
        shape, batch, (first, second) = flatten_batch(self, u)
        cdf = batch._compute_expectation(_CONDITIONAL, [[first], [ZERO, second]])
        sf = 1 - cdf
        if (rows := np.flatnonzero(sf < 1e-2)).size:
            sf[rows] = index_batch(batch, rows)._compute_expectation(
                _CONDITIONAL, [[first[rows]], [second[rows], ONE]]
            )
        return fold_pair(cdf, sf).reshape(shape)

    def _compute_expectation(
        self, functions: Sequence[EndpointFunction], arguments: Sequence[Columns]
    ) -> FloatArray:
        """Integrate the product of one function per end; the ends are independent given the intermediate values."""
        shape, batch, columns = flatten_batch(self, [*arguments[0], *arguments[1]])

        def select_arguments(rows: BoolArray) -> list[list[FloatArray]]:
            selected = [column[rows] for column in columns]
            return [selected[: len(arguments[0])], selected[len(arguments[0]) :]]

        result = np.empty(columns[0].size)
        remaining = np.ones(result.size, bool)
        if functions[0] is compute_endpoint_pdf and (rows := columns[0] == 0).any():
            first, *rest = index_batch(batch, rows).factors
            (start,), last_arguments = select_arguments(rows)
            result[rows] = integrate_from_boundary(
                first, _join_factors(rest), functions[1], start, last_arguments
            )
            remaining = ~rows
        for is_extended in (False, True):  # each grid is built only if points remain
            if remaining.any() and (grid := self._extended_grid if is_extended else self._grid):
                rows = remaining & grid.is_in_range(columns)
                result[rows], remaining = (
                    grid.compute_expectation(functions, select_arguments(rows)),
                    remaining & ~rows,
                )
        if remaining.any():
            tolerance = 1e-9 if self._is_smooth and len(self.factors) == 2 else 1e-7
            halves = index_batch(batch, remaining)._halves
            result[remaining] = integrate_adaptively(
                *halves, functions, select_arguments(remaining), tolerance
            )
        return result.reshape(shape)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        u, v = self.factors[0]._sample(shape, rng)
        for factor in self.factors[1:]:
            v = factor.folded.h_inverse(v, rng.random(shape) - 0.5)
        return [u, v]

    def _marginal(self, columns: list[int]) -> Copula:
        return Product([factor._transposed for factor in self.factors[::-1]])

    def _kendall_tau(self) -> FloatOrArray:
        return map_over_batch(
            lambda c: c._grid.kendall_tau() if c._grid else integrate_kendall_tau(c, 1e-4), self
        )

    def _spearman_rho(self) -> FloatOrArray:
        return map_over_batch(
            lambda c: c._grid.spearman_rho() if c._grid else integrate_product_rho(*c._halves), self
        )

    def _get_breakpoints(self, column: int) -> FloatArray:
        return get_breakpoints(self.factors[-column], column)

    def _find_ridges(self, u: FloatArray) -> list[FloatArray]:
        first, second = self._halves
        return [v for t in find_ridges(first, u) for v in find_ridges(second, t)]


def _join_factors(factors: Sequence[Copula]) -> Copula:
    return Product(factors) if len(factors) > 1 else factors[0]
